"""Recording from kernel SocketCAN beside `python -m can.logger`, and memory over an hour."""

import ctypes
import json
import os
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from unittest import mock

from benchmarks.harness import ROOT, LowerBound, MissingDataError, UpperBound, get_public_data_path
from canfuse.recording.interfaces.mmsg import CLASSIC_BYTES, FrameBuffers

TARGETS = {
    "record_rate_over_can_logger": LowerBound(2),
    "record_frames_lost": UpperBound(0),
    "record_cpu_share_of_can_logger": UpperBound(0.5),
    "record_hour_memory_growth_mb": UpperBound(10),
}
_RATE_STEP_S = 2.0
_TRIAL_S = 10.0
_BURST = 64  # Far below what a socket queues by default, so that no burst overflows it by itself.
_HOUR_SPEEDUP = 80


def run_benchmark(seed: int) -> dict[str, float]:
    get_public_data_path("drives/rav4-highway/can.log")
    guest: list[str] = []
    if not Path("/sys/class/net/vcan0").exists():
        if not (with_vcan := ROOT.parent / "shared" / "tools" / "with-vcan").exists():
            raise MissingDataError("there is no vcan0. Run: sudo ip link add vcan0 up type vcan")
        guest = [str(with_vcan), "env", f"PYTHONPATH={os.environ.get('PYTHONPATH', '')}"]
    metrics = {}
    for command in (
        [*guest, *_build_command("measure_throughput")],
        _build_command("measure_memory_growth"),
    ):
        metrics |= json.loads(subprocess.check_output(command, cwd=ROOT).splitlines()[-1])
    return {f"record_{name}": value for name, value in metrics.items()}


def measure_throughput(directory: Path) -> dict[str, float]:
    """Find the peer's highest lossless rate in geometric steps, and compare canfuse with it."""
    peer_log = directory / "peer.log"
    sent: dict[int, tuple[int, float]] = {}
    peer = ["can.logger", "-i", "socketcan", "-c", "vcan0", "-f", peer_log]
    with _start_logger(peer, peer_log) as pid:
        for rate_index in count(1):
            before_s = _read_cpu_time_s(pid)
            requested_hz = 1000 * 1.25**rate_index
            sent[rate_index] = _send_frames(rate_index, requested_hz, _RATE_STEP_S)
            is_saturated = _read_cpu_time_s(pid) - before_s > 0.95 * _RATE_STEP_S
            # Its file is buffered, so only a large shortfall shows before it has ended.
            if is_saturated or _count_logged_frames(peer_log)[rate_index] < 0.8 * min(
                sent[rate_index][0], requested_hz * _RATE_STEP_S
            ):
                break
    logged = _count_logged_frames(peer_log)
    lossless_hz = max(
        (hz for rate_index, (frames, hz) in sent.items() if logged[rate_index] == frames), default=0
    )
    if not lossless_hz:
        raise SystemExit("can.logger lost frames at every rate. Run this on a quieter machine.")

    def measure_cpu_us(pid: int, log: Path) -> float:
        before_s = _read_cpu_time_s(pid)
        _send_frames(0x100, lossless_hz, _TRIAL_S)
        return 1e6 * (_read_cpu_time_s(pid) - before_s) / _count_logged_frames(log)[0x100]

    peer_log.unlink()
    with _start_logger(peer, peer_log) as pid:
        peer_us = measure_cpu_us(pid, peer_log)
    log = directory / "drive" / "raw" / "can.log"
    with _start_logger(
        ["canfuse", "record", directory / "drive", "--can", "socketcan:vcan0"], log
    ) as pid:
        canfuse_us = measure_cpu_us(pid, log)
        frames, tested_hz = _send_frames(0x101, 2.1 * lossless_hz, _TRIAL_S)
    return {
        "can_logger_highest_frames_per_s": lossless_hz,
        "tried_frames_per_s": tested_hz,
        "rate_over_can_logger": tested_hz / lossless_hz,
        "frames_lost": frames - _count_logged_frames(log)[0x101],
        "can_logger_cpu_us_per_frame": peer_us,
        "cpu_us_per_frame": canfuse_us,
        "cpu_share_of_can_logger": canfuse_us / peer_us,
    }


def measure_memory_growth(directory: Path) -> dict[str, float]:
    """Replay the RAV4 minute 60 times, accelerated, through a recorder with a subscriber."""
    from canfuse.recording import recorder
    from canfuse.recording.interfaces import virtual
    from canfuse.recording.remote import Recording
    from canfuse.recording.settings import RecordSettings

    log = get_public_data_path("drives/rav4-highway/can.log")
    minute = list(virtual.iter_log_frames(log))
    hour = (
        ((60 * minute_index + frame[0]) / _HOUR_SPEEDUP, *frame[1:])
        for minute_index in range(60)
        for frame in minute
    )
    with mock.patch("canfuse.recording.interfaces.registry.iter_log_frames", return_value=hour):
        running = recorder.Recorder(
            RecordSettings(can=(f"replay:{log}",), drive=f"{directory}/hour")
        )
    subscriber, sizes_mb = Recording(running.directory), []

    def sample_memory(_: object) -> None:
        subscriber.status()
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        sizes_mb.append(pages * os.sysconf("SC_PAGE_SIZE") / 1e6)

    assert running.run(sample_memory).can_frames == 60 * len(minute)
    sixth = len(sizes_mb) // 6
    early_mb, late_mb = map(statistics.median, (sizes_mb[:sixth], sizes_mb[-sixth:]))
    return {"hour_memory_mb": late_mb, "hour_memory_growth_mb": late_mb - early_mb}


def _build_command(name: str) -> list[str]:
    return [sys.executable, "-m", "benchmarks.record", name]


@contextmanager
def _start_logger(arguments: list[object], log: Path) -> Iterator[int]:
    """Start a logger, and yield the logger's process id once frames are reaching its file."""
    command = [sys.executable, "-m", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as logger:
        try:
            while not (log.exists() and log.stat().st_size):
                assert logger.poll() is None, f"{arguments[0]} did not start"
                _send_frames(0x7FF, 500, 0.5)
            yield logger.pid
        finally:
            logger.send_signal(signal.SIGINT)


def _send_frames(can_id: int, rate_hz: float, seconds: float) -> tuple[int, float]:
    """Return the count and rate of frames sent. cangen, at one system call a frame, is too slow."""
    burst = FrameBuffers(_BURST)
    burst.frames["id"], burst.frames["length"], burst.vectors["size"] = can_id, 8, CLASSIC_BYTES
    sendmmsg, address = ctypes.CDLL(None).sendmmsg, ctypes.c_void_p(burst.messages.ctypes.data)
    with socket.socket(socket.AF_CAN, socket.SOCK_RAW, socket.CAN_RAW) as bus:
        bus.setsockopt(socket.SOL_CAN_RAW, socket.CAN_RAW_FILTER, b"")
        bus.bind(("vcan0",))
        sent, start_s = 0, time.monotonic()
        while (elapsed_s := time.monotonic() - start_s) < seconds:
            due = min(int(elapsed_s * rate_hz) - sent, _BURST)
            sent += max(sendmmsg(bus.fileno(), address, due, 0), 0)
            time.sleep(min(0.001, _BURST / rate_hz / 4))
    time.sleep(0.6)  # For the logger to finish.
    return sent, sent / seconds


def _count_logged_frames(log: Path) -> Counter[int]:
    lines = log.read_text().rpartition("\n")[0].splitlines()
    return Counter(int(line.split()[2][:3], 16) for line in lines)


def _read_cpu_time_s(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        measurement = {
            "measure_throughput": measure_throughput,
            "measure_memory_growth": measure_memory_growth,
        }[sys.argv[1]]
        sys.stdout.write(json.dumps(measurement(Path(temporary_directory))) + "\n")
