"""Targets, timing and access to the public test data, for all benchmarks."""

import gc
import os
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# The prefix of a command that opens the window.
DISPLAY_WRAPPER = () if os.environ.get("DISPLAY") else (ROOT / "scripts" / "with-screen",)


class MissingDataError(Exception):
    """The benchmark cannot run on this machine, and is skipped with this reason."""


@dataclass(frozen=True)
class LowerBound:
    limit: float

    def format_verdict(self, value: float) -> str:
        return f"{'met' if value >= self.limit else 'MISSED'}: at least {self.limit:g}"


@dataclass(frozen=True)
class UpperBound:
    limit: float

    def format_verdict(self, value: float) -> str:
        return f"{'met' if value <= self.limit else 'MISSED'}: at most {self.limit:g}"


def get_public_data_path(relative: str) -> Path:
    default = ROOT.parent / "shared" / "data"
    path = Path(os.environ.get("CANFUSE_TEST_DATA", default)) / relative
    if not path.exists():
        raise MissingDataError(f"{path} is not there. Set CANFUSE_TEST_DATA to the data directory.")
    return path


def measure_best_time_s(function: Callable[[], object], repeats: int = 3) -> float:
    """Return the minimum time of `function`, without garbage collection, which slows peers most."""
    times_s = []
    for _ in range(repeats):
        gc.collect()
        gc.disable()
        started_s = time.perf_counter()
        function()
        times_s.append(time.perf_counter() - started_s)
        gc.enable()
    return min(times_s)


def run_measured(
    *command: object, env: Mapping[str, str] | None = None, exit_statuses: Collection[int] = (0,)
) -> tuple[float, float]:
    """Return the seconds and peak MB of `command`, whose status must be in `exit_statuses`."""
    # A child inherits its parent's peak RSS, so a small intermediate process starts it.
    script = (
        "import resource, subprocess, sys, time\n"
        "started_s = time.perf_counter()\n"
        "status = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode\n"
        "peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss\n"
        "print(status, time.perf_counter() - started_s, peak)"
    )
    # An installed program has its bytecode; a checkout gets it from the first run.
    env = {**(env or os.environ), "PYTHONDONTWRITEBYTECODE": ""}
    arguments = [sys.executable, "-c", script, *map(str, command)]
    result = subprocess.run(
        arguments, capture_output=True, text=True, check=False, cwd=ROOT, env=env
    )
    if result.returncode or int(result.stdout.split()[0]) not in exit_statuses:
        raise RuntimeError(f"{' '.join(arguments[3:])} failed:\n{result.stderr}")
    _, seconds, peak = result.stdout.split()
    return float(seconds), int(peak) / (1e6 if sys.platform == "darwin" else 1e3)
