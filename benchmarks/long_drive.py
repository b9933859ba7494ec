"""A drive of any length, made by repeating one simulated minute."""

import json
import shutil
from datetime import UTC, datetime
from pathlib import Path

import av
import numpy as np
from msgspec.structs import replace

import canfuse
from canfuse.drive.video.clock_mapping import ClockMapping

_MINUTE_S = 60
_SECONDS_DIGITS = np.arange(1, 11)  # Their offsets in `(1714817730.000000)`.
# Much of a real bus is in no DBC. These copies bring the simulator's 280 frames a second to 480.
_UNKNOWN_COPIES = {" 101#": " 301#", " 112#": " 312#"}


def write_long_drive_files(directory: Path, hours: float, seed: int) -> float:
    """Write `can.log` and a clip for each minute, and return the first frame's log time."""
    minutes = max(round(60 * hours), 1)
    scenario = canfuse.Scenario(_MINUTE_S, seed, width=192, height=108, frame_rate_hz=10)
    log, clip = canfuse.simulate(minute := directory / "minute", scenario)
    start_s = json.loads((minute / "truth.json").read_text())["clips"][0]["start_s"]
    _repeat_log(log, start_s, minutes, directory / "can.log")
    for index in range(minutes):
        start_time = datetime.fromtimestamp(start_s + _MINUTE_S * index, UTC)
        _remux_clip(clip, directory / f"{start_time:%Y-%m-%d_%H-%M-%S}.mp4")
    shutil.rmtree(minute)
    return start_s


def align_clips(drive: canfuse.Drive, start_s: float) -> Path:
    """Store each clip's true clock mapping, and return the drive's directory."""
    clips = tuple(
        replace(clip, sync=ClockMapping(start_s=start_s + _MINUTE_S * index))
        for index, clip in enumerate(drive.manifest.clips)
    )
    return drive.update_manifest(lambda manifest: replace(manifest, clips=clips)).directory


def _repeat_log(log: Path, start_s: float, minutes: int, path: Path) -> None:
    lines = []
    for line in log.read_text().splitlines(keepends=True):
        if 0 <= float(line[1 : line.index(")")]) - start_s < _MINUTE_S:
            copies = (line.replace(old, new) for old, new in _UNKNOWN_COPIES.items() if old in line)
            lines += [line, *copies]
    text = np.frombuffer("".join(lines).encode(), np.uint8).copy()
    digit_offsets = np.cumsum([0, *map(len, lines[:-1])])[:, None] + _SECONDS_DIGITS
    seconds, second_indices = np.unique([int(line[1:11]) for line in lines], return_inverse=True)
    with path.open("wb") as file:
        for index in range(minutes):
            digits = (seconds + _MINUTE_S * index).astype("S10").view(np.uint8).reshape(-1, 10)
            text[digit_offsets] = digits[second_indices]
            file.write(text)


def _remux_clip(clip: Path, path: Path) -> None:
    with av.open(clip) as source, av.open(path, "w") as copy:
        copy.metadata["title"] = path.stem  # Import deduplicates identical files.
        stream = copy.add_stream_from_template(source.streams.video[0])
        for packet in source.demux():
            if packet.size:
                packet.stream = stream
                copy.mux(packet)
