"""The time and memory that `estimate` takes after a sync, when it must add every signal."""

import sys
import tempfile
from pathlib import Path

from benchmarks.harness import UpperBound, run_measured
from benchmarks.real_drives import get_original_pair, run_ffmpeg
from canfuse.drive.video.chunks import run_extractors, split_into_chunks
from canfuse.importing.importer import import_files
from canfuse.odometry.motion import MOTION_EXTRACTOR
from canfuse.progress import Progress

TARGETS = {
    "estimate_time_over_duration": UpperBound(0.05),
    "estimate_long_time_over_duration": UpperBound(0.05),
    # Calibration holds at most four minutes of tracks, so the medium drive is at the plateau.
    "estimate_memory_long_over_medium": UpperBound(1.25),
}
_REPETITION_COUNTS = (1, 3, 9)  # Of the 104 s of kitti-07.


def measure_estimate(directory: Path, repetition_count: int) -> tuple[float, float]:
    """Return the command's time over the video's duration, and its peak MB."""
    video, source = directory / f"{repetition_count}.mp4", get_original_pair("kitti-07").clips[0]
    run_ffmpeg("-stream_loop", repetition_count - 1, "-i", source, "-c", "copy", video)
    drive = import_files(video.with_suffix(".drive"), video, link=True).drive
    run_extractors(split_into_chunks(drive.clips[0]), MOTION_EXTRACTOR, "", Progress())
    time_s, peak_mb = run_measured(sys.executable, "-m", "canfuse", "estimate", drive.directory)
    return time_s / drive.clips[0].index.duration_s, peak_mb


def run_benchmark(seed: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as name:
        (short_ratio, _), (_, medium_mb), (long_ratio, long_mb) = (
            measure_estimate(Path(name), count) for count in _REPETITION_COUNTS
        )
    return {
        "estimate_time_over_duration": short_ratio,
        "estimate_long_time_over_duration": long_ratio,
        "estimate_long_peak_mb": long_mb,
        "estimate_memory_long_over_medium": long_mb / medium_mb,
    }
