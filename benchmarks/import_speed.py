"""The whole `canfuse import` command, beside whole scripts on python-can and on asammdf."""

import shutil
import sys
import tempfile
from pathlib import Path

import canfuse
from benchmarks.decode import get_rav4_dbc_paths, write_mf4, write_repeated_rav4
from benchmarks.harness import LowerBound, UpperBound, run_measured

TARGETS = {
    "import_candump_hour_speedup_over_python_can": LowerBound(15),
    "import_mf4_hour_speedup_over_asammdf": LowerBound(3),
    "import_30_million_frames_peak_gb": UpperBound(0.5),
}
_FRAMES_PER_MINUTE = 98_800
_LONG_LOG_MINUTES = 304  # 30 million frames.


def run_benchmark(seed: int) -> dict[str, float]:
    metrics = {}
    with tempfile.TemporaryDirectory() as name:
        for label, minutes in (("minute", 1), ("hour", 60)):
            log = write_repeated_rav4(Path(name) / "can.log", minutes)
            for key, path, peer, first_channel in (
                ("candump", log, "python-can", 0),
                ("mf4", write_mf4(log), "asammdf", 1),
            ):
                bindings = _list_bindings(first_channel)
                time_s = min(_measure_import(path, bindings, minutes)[0] for _ in range(3))
                peer_command = (sys.executable, "-m", "benchmarks.import_peers", peer, path)
                peer_s = min(run_measured(*peer_command, *bindings)[0] for _ in range(2))
                prefix = f"import_{key}_{label}"
                metrics[f"{prefix}_s"] = time_s
                metrics[f"{prefix}_speedup_over_{peer.replace('-', '_')}"] = peer_s / time_s
        log = write_repeated_rav4(log, _LONG_LOG_MINUTES)
        time_s, peak_mb = _measure_import(log, _list_bindings(0), _LONG_LOG_MINUTES)
    return metrics | {
        "import_30_million_frames_s": time_s,
        "import_30_million_frames_peak_gb": peak_mb / 1e3,
    }


def _list_bindings(first_channel: int) -> list[str]:
    paths = enumerate(get_rav4_dbc_paths().values(), first_channel)
    return [f"can{channel}={path}" for channel, path in paths]


def _measure_import(log: Path, bindings: list[str], minutes: int) -> tuple[float, float]:
    """Return the seconds and peak MB of importing a copy of `log` into a new drive."""
    directory, options = log.with_name("drive"), [f"--dbc={binding}" for binding in bindings]
    result = run_measured(sys.executable, "-m", "canfuse", "import", directory, log, *options)
    drive = canfuse.open_drive(directory)
    assert drive.catalog.can_frames >= minutes * _FRAMES_PER_MINUTE
    assert "steering_deg" in drive.signal_names
    shutil.rmtree(directory)
    return result
