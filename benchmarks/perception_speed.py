"""The time and peak memory of `canfuse perceive` on a CPU, start-up included."""

import sys
from pathlib import Path

from benchmarks.harness import run_measured
from benchmarks.perception_kitti import import_clip


def measure_speed(directory: Path, name: str = "kitti-track-13") -> dict[str, float]:
    """Run on a new drive of clip `name`, and leave its boxes in `directory`."""
    drive = import_clip(directory, name)
    options = ("--device", "cpu", "--boxes", directory / f"{name}.csv")
    seconds, peak_mb = run_measured(
        sys.executable, "-m", "canfuse", "perceive", drive.directory, *options
    )
    return {"time_over_duration": seconds / drive.clips[0].index.duration_s, "peak_mb": peak_mb}
