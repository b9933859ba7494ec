"""Importing a table of 248 columns at 1 kHz, the shape of the main paper's data."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import UpperBound, run_measured

COLUMN_COUNT = 248
RATE_HZ = 1000
_TILE_ROW_COUNT = 10_000
_PEER_DURATION_S = 120
_PEER_SCRIPT = "import sys, pandas; pandas.read_csv(sys.argv[1])"

TARGETS = {
    "dense_twenty_minutes_peak_memory_gb": UpperBound(2),
}


def write_dense_table(path: Path, duration_s: int, seed: int) -> Path:
    """Write ten seconds of random walks repeatedly, with a time column that continues."""
    steps = np.random.default_rng(seed).normal(size=(_TILE_ROW_COUNT, COLUMN_COUNT))
    names = ["speed_mps", *(f"signal_{index}" for index in range(1, COLUMN_COUNT))]
    tile = pl.DataFrame(steps.cumsum(axis=0), schema=names, orient="row")
    lines = pl.Series(tile.write_csv(include_header=False, float_precision=3).splitlines())
    with path.open("wb") as file:
        file.write(f"time_s,{','.join(names)}\n".encode())
        for start in range(0, duration_s * RATE_HZ, _TILE_ROW_COUNT):
            rows = pl.DataFrame({"time_s": np.arange(start, start + len(lines)) / RATE_HZ})
            rows.with_columns(lines).write_csv(
                file, include_header=False, float_precision=3, quote_style="never"
            )
    return path


def measure_import(path: Path) -> tuple[float, float]:
    """Return the seconds and peak MB of the whole command."""
    drive = path.with_suffix("")
    return run_measured(sys.executable, "-m", "canfuse", "import", drive, path, "--link")


def run_benchmark(seed: int, duration_s: int = 1200) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as directory:
        short_path = write_dense_table(Path(directory, "short.csv"), _PEER_DURATION_S, seed)
        peer_s, _ = run_measured(sys.executable, "-c", _PEER_SCRIPT, short_path)
        long_path = write_dense_table(Path(directory, "long.csv"), duration_s, seed)
        import_s, peak_mb = measure_import(long_path)
    return {
        "dense_twenty_minutes_peak_memory_gb": peak_mb / 1000,
        "dense_twenty_minutes_import_s": import_s,
        # Per row, since pandas would need over 5 GB for the long table. It stores nothing.
        "dense_table_speedup_over_pandas": peer_s / _PEER_DURATION_S * duration_s / import_s,
    }
