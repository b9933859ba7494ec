"""`canfuse search` over a library of 500 simulated ten-minute drives, with start-up included."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import canfuse
from benchmarks.harness import LowerBound, UpperBound, measure_best_time_s, run_measured
from canfuse.arrays import find_true_runs
from canfuse.search import search_drives

TARGETS = {"search_500_drives_s": UpperBound(2), "search_event_recall": LowerBound(1)}
_EXPRESSION = "accel_long_mps2 < -3.5 and speed_mps > 10"
_RATE_HZ = 100
_DISTINCT_DRIVE_COUNT = 10


def run_benchmark(seed: int, drive_count: int = 500, duration_s: int = 600) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    with tempfile.TemporaryDirectory() as temporary_directory:
        home = Path(temporary_directory)
        directories = [home / "recordings" / f"drive-{index}" for index in range(drive_count)]
        for index, directory in enumerate(directories):
            if index < _DISTINCT_DRIVE_COUNT:
                _create_table(rng, duration_s).write_csv(home / "log.csv", float_precision=3)
                canfuse.import_files(directory, [home / "log.csv"])
            else:
                source = directories[index % _DISTINCT_DRIVE_COUNT]
                shutil.copytree(source, directory, copy_function=os.link)
        command = (sys.executable, "-m", "canfuse", "search", _EXPRESSION, "--json")
        env = {**os.environ, "CANFUSE_HOME": str(home)}
        seconds, peak_mb = min(run_measured(*command, env=env) for _ in range(3))
        matches = search_drives(_EXPRESSION, directories).matches
        loop_s = measure_best_time_s(lambda: _search_with_loop(directories), 1)
    found = {(match.drive, int(match.offset_s // 60)) for match in matches}
    return {
        "search_500_drives_s": seconds,
        "search_peak_mb": peak_mb,
        "search_dataframe_loop_s": loop_s,
        "search_event_recall": len(found) / (drive_count * (duration_s // 60)),
    }


def _create_table(rng: np.random.Generator, duration_s: int) -> pl.DataFrame:
    """Return noisy signals with one hard braking in each minute, so that no drive is skipped."""
    time_s = np.arange(duration_s * _RATE_HZ) / _RATE_HZ
    is_braking = np.abs(time_s % 60 - rng.uniform(10, 50)) < 1
    speed_mps = 20 + 5 * np.sin(time_s / 20) + rng.normal(0, 0.05, len(time_s))
    accel_mps2 = rng.normal(0, 0.3, len(time_s)) - 5 * is_braking
    return pl.DataFrame({"time_s": time_s, "speed_mps": speed_mps, "accel_long_mps2": accel_mps2})


def _search_with_loop(directories: list[Path]) -> None:
    """The baseline: a script that loads each drive as a table, and filters it."""
    for directory in directories:
        table = canfuse.open_drive(directory).to_dataframe(["accel_long_mps2", "speed_mps"], "raw")
        is_match = (table["accel_long_mps2"] < -3.5) & (table["speed_mps"] > 10)
        find_true_runs(is_match.fill_null(False).to_numpy())
