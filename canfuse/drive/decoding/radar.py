"""Tracks from a radar's messages, as the vehicle profile describes them."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from canfuse.arrays import Floats, Numbers
from canfuse.bus.dbc import load_dbc
from canfuse.bus.decode import decode_message, matches_length
from canfuse.drive.decoding.parsed_log import ParsedLog, load_parsed_logs, merge_length_histograms
from canfuse.drive.inputs import DriveInputs
from canfuse.logs.frames import Frames, MessageKey
from canfuse.memory import release_free_memory
from canfuse.progress import Progress
from canfuse.scene.poses import CAR_LENGTH_M, CAR_WIDTH_M, Poses
from canfuse.scene.tracks import Tracks
from canfuse.signals.resample import sample_zero_order_hold
from canfuse.signals.series import Signal
from canfuse.threads import iter_in_threads
from canfuse.vehicle.profile import RadarConfig, get_builtin_directory

if TYPE_CHECKING:
    from cantools.database.can import Message

_MIN_MESSAGE_FRACTION = 0.75  # Of a radar's messages. Other buses use a few of the same ids.
_TRACK_TIMEOUT_S = 0.5
_MIN_MOVING_SPEED_MPS = 2.0
_POINT_SIZE_M = 0.6
_MAX_WORKERS = 3  # The small arrays of a slot are decoded with the GIL held.

_SlotSamples = tuple[MessageKey, dict[str, Numbers]]


def decode_radar_tracks(
    inputs: DriveInputs, radars: tuple[RadarConfig, ...], speed: Signal | None, progress: Progress
) -> list[Tracks]:
    """Return one `Tracks` per radar slot that occurs in the logs."""
    logs = load_parsed_logs(inputs, progress)
    tracks: list[Tracks] = []
    for radar in radars:
        slots = _decode_slots(radar, logs, _find_slot_messages(inputs, radar, logs), progress)
        tracks += iter_in_threads(partial(_build_slot_tracks, radar, speed), slots, _MAX_WORKERS)
    return tracks


def _find_slot_messages(
    inputs: DriveInputs, radar: RadarConfig, logs: list[ParsedLog]
) -> dict[MessageKey, Message]:
    if radar.dbc:
        dbcs = [load_dbc(get_builtin_directory() / radar.dbc)]
    else:
        files = [entry.file for entry in inputs.manifest.dbcs] + [inputs.manifest.vehicle_dbc]
        dbcs = [inputs.load_dbc(file) for file in files if file]
    messages = {
        can_id: message
        for dbc in dbcs
        for can_id, message in dbc.messages.items()
        if re.fullmatch(rf"{re.escape(radar.messages)}\d*", message.name)
        and not message.is_multiplexed()
        and {layout.name for layout in message.signals} >= set(radar.signals.values())
    }
    matches = {
        stream: message
        for stream, lengths in merge_length_histograms(logs).items()
        if (message := messages.get(stream.can_id))
        and matches_length(message, lengths.most_common(1)[0][0])
    }
    counts = Counter(stream.bus for stream in matches)
    return {
        stream: message
        for stream, message in matches.items()
        if counts[stream.bus] >= _MIN_MESSAGE_FRACTION * len(messages)
    }


def _decode_slots(
    radar: RadarConfig, logs: list[ParsedLog], slots: dict[MessageKey, Message], progress: Progress
) -> Iterator[dict[str, Numbers]]:
    """Yield the valid samples of each slot, by role."""
    if not slots:
        return
    parts: dict[MessageKey, list[dict[str, Numbers]]] = {}
    progress.start_stage("Decoding radar tracks", sum(log.frame_count for log in logs))

    def read_samples(block: tuple[ParsedLog, int]) -> tuple[int, list[_SlotSamples]]:
        frames = ParsedLog.read_block(*block)
        return len(frames), list(_decode_block(radar, slots, frames))

    blocks = ((log, index) for log in logs for index in range(len(log.block_spans_s)))
    for frame_count, samples in iter_in_threads(read_samples, blocks, _MAX_WORKERS):
        for stream, columns in samples:
            parts.setdefault(stream, []).append(columns)
        progress.add_progress(frame_count)
    for stream in list(parts):
        release_free_memory()
        slot = parts.pop(stream)
        yield {role: np.concatenate([columns[role] for columns in slot]) for role in slot[0]}


def _decode_block(
    radar: RadarConfig, slots: dict[MessageKey, Message], frames: Frames
) -> Iterator[_SlotSamples]:
    for stream, rows in frames.group_by_message():
        for group in decode_message(slots[stream], frames, rows).groups if stream in slots else ():
            if not group.values.keys() >= set(radar.signals.values()):
                continue  # A block of truncated frames.
            values = {role: group.values[name] for role, name in radar.signals.items()}
            rows = np.flatnonzero((values["ahead"] < radar.range_m) & (values.pop("valid", 1) != 0))
            columns = {role: column[rows].astype(np.float32) for role, column in values.items()}
            yield stream, {"time_s": group.time_s[rows], **columns}


def _build_slot_tracks(
    radar: RadarConfig, speed: Signal | None, samples: dict[str, Numbers]
) -> Tracks:
    """Build a slot's tracks. A radar measures an object's nearest point, not its size.

    Objects observed moving get a car's dimensions. The rest, mostly posts and rails, stay points.
    """
    order = np.argsort(samples["time_s"], kind="stable")
    samples = {role: column[order] for role, column in samples.items()}
    time_s = samples["time_s"]
    is_new = (np.diff(time_s, prepend=-np.inf) > _TRACK_TIMEOUT_S) | (samples.get("new", 0) != 0)
    ids = np.cumsum(is_new) - 1
    is_car = np.ones(len(ids), bool)
    if speed and "speed" in samples:
        is_moving = ~(
            np.abs(sample_zero_order_hold(speed, time_s) + samples["speed"]) < _MIN_MOVING_SPEED_MPS
        )
        is_car = np.maximum.accumulate(np.where(is_moving, ids, -1)) == ids
    length_m: Floats = np.where(is_car, CAR_LENGTH_M, _POINT_SIZE_M)
    ahead_m = CAR_LENGTH_M / 2 + samples["ahead"] + length_m / 2
    left_m = -samples["left"] if radar.left.startswith("-") else samples["left"]
    poses = Poses(ahead_m + 1j * left_m, np.zeros(len(ids)))
    return Tracks.from_arrays(
        time_s, ids, poses, length_m, np.where(is_car, CAR_WIDTH_M, _POINT_SIZE_M)
    )
