"""Panning and zooming 20 signals of a ten-hour drive, beside pyqtgraph's peak downsampling."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import canfuse
from benchmarks.harness import DISPLAY_WRAPPER, ROOT, LowerBound

TARGETS = {
    "plots_frames_per_second": LowerBound(30),
    "plots_speedup_over_pyqtgraph": LowerBound(2),
}
_SIGNAL_COUNT = 20
_RATE_HZ = 50
_DURATION_S = 36_000


def run_benchmark(seed: int, duration_s: float = _DURATION_S) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        _write_table(table_path := directory / "log.csv", duration_s, seed)
        drive = canfuse.import_files(directory / "drive", [table_path], link=True).drive
        module = "benchmarks.window_plots_probe"
        output = subprocess.run(
            [*DISPLAY_WRAPPER, sys.executable, "-m", module, drive.directory],
            cwd=ROOT,
            env=os.environ | {"CANFUSE_HOME": str(directory / "home")},
            stdout=subprocess.PIPE,
            check=True,
        ).stdout
    metrics: dict[str, float] = json.loads(output)
    return metrics


def _write_table(path: Path, duration_s: float, seed: int) -> None:
    """Write noisy sines of short periods. Zoomed out they fill their plots, the costliest case."""
    generator = np.random.default_rng(seed)
    time_s = np.arange(round(duration_s * _RATE_HZ)) / _RATE_HZ
    columns = {}
    for index in range(_SIGNAL_COUNT):
        values = np.sin(time_s / generator.uniform(2, 20)) + generator.normal(0, 0.05, len(time_s))
        columns[f"channel_{index}"] = values.astype(np.float32)
    pl.DataFrame({"time_s": time_s, **columns}).write_csv(path, float_precision=3)
