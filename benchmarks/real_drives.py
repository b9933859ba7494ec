"""The real drives and random augmentations of them, so that no setting overfits one file."""

import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import get_public_data_path
from canfuse.importing.importer import import_files
from canfuse.video.container import scan_video

# (start_s, rate) of each drive's video.
TRUTHS = {
    "kitti-07": (1317384041.237, 1.0),
    "udacity-hills": (1479425441.183, 1 + 0.035 / 200),
    "thunderhill": (0.0, 1.0),
    "udacity-freeway": (0.0, 1.0),
}


@dataclass(frozen=True)
class SyncPair:
    """A log, its clips, and the true start and rate of each."""

    log: Path
    clips: list[Path]
    truths: list[tuple[float, float]]


def run_ffmpeg(*arguments: object) -> None:
    subprocess.run(["ffmpeg", "-v", "error", "-y", *map(str, arguments)], check=True)


def get_original_pair(name: str) -> SyncPair:
    directory = get_public_data_path(f"drives/{name}")
    return SyncPair(directory / "signals.csv", [directory / "video.mp4"], [TRUTHS[name]])


def create_degraded_pair(name: str, path: Path, rng: np.random.Generator) -> SyncPair:
    """Write a randomly trimmed, cropped, mirrored, rescaled, darkened and re-encoded video."""
    pair = get_original_pair(name)
    index = scan_video(pair.clips[0])
    first_frame, trimmed_count = (int(rng.uniform(0, 0.12) * len(index)) for _ in range(2))
    width_fraction, height_fraction, left, top = *rng.uniform(0.8, 1, 2), *rng.random(2)
    scale, brightness = rng.uniform(0.6, 1.2), rng.uniform(0.45, 1)
    filters = (
        f"trim=start_frame={first_frame}:end_frame={len(index) - trimmed_count}",
        "setpts=PTS-STARTPTS",
        f"crop=iw*{width_fraction}:ih*{height_fraction}:(iw-ow)*{left}:(ih-oh)*{top}",
        "hflip" if rng.random() < 0.5 else "null",
        f"scale=2*trunc(iw*{scale}/2):2*trunc(ih*{scale}/2)",
        f"lutyuv=y=16+(val-16)*{brightness}",
    )
    timing = ("-fps_mode", "passthrough", "-enc_time_base", "1/90000")
    codec = ("-preset", "veryfast", "-crf", rng.integers(20, 29), "-bf", rng.choice((0, 2)))
    run_ffmpeg("-i", pair.clips[0], "-vf", ",".join(filters), *timing, *codec, path)
    start_s, rate = TRUTHS[name]
    return SyncPair(pair.log, [path], [(start_s + rate * index.time_s[first_frame], rate)])


def create_obd_speed_pair(pair: SyncPair, path: Path, rng: np.random.Generator) -> SyncPair:
    """Write a log with only speed, quantised to 1 km/h at 2 Hz, and pair it with the clips."""
    with tempfile.TemporaryDirectory() as directory:
        speed = import_files(Path(directory) / "drive", pair.log, link=True).drive.signal(
            "speed_mps"
        )
        time_s = np.arange(speed.time_s[0] + rng.uniform(0, 0.5), speed.time_s[-1], 0.5)
        speed_kph = np.rint(3.6 * np.interp(time_s, speed.time_s, speed.values))
    pl.DataFrame({"time_s": time_s, "speed_mps": speed_kph / 3.6}).write_csv(path)
    return SyncPair(path, pair.clips, pair.truths)
