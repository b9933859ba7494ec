"""A program that forks recorders and kills each at a random time. test_cuts.py runs it.

Each recorder logs every fsync with the file's size. Its replayed bus and camera follow a clock
in shared memory, which therefore gives the time of the last data sent before the kill.
"""

import json
import mmap
import os
import random
import signal
import sys
import threading
import time
from pathlib import Path

from canfuse.cli.startup import import_can_without_asammdf

MAX_PROCESS_COUNT = 8
TICK_S = 0.01


def advance_clock(clock_s):
    """Follow real time, except while the process is starved of CPU, when nothing is sent."""
    previous_s = time.monotonic()
    while True:
        time.sleep(TICK_S)
        now_s = time.monotonic()
        clock_s[0] += min(now_s - previous_s, 2 * TICK_S)
        previous_s = now_s


def run_recorder(directory, log, camera, clock_s):
    from canfuse.recording.clock import RecordingClock
    from canfuse.recording.recorder import Recorder
    from canfuse.recording.settings import RecordSettings

    sync_log = os.open(f"{directory}.synced", os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def log_fsync(descriptor):
        """The power cut is simulated from this log, so the shared disk's latency is omitted."""
        status = os.fstat(descriptor)
        os.write(sync_log, f"{status.st_ino} {status.st_size}\n".encode())

    os.fsync = log_fsync
    clock_s[0] = time.time()
    RecordingClock.get_time_s = lambda _: clock_s[0]
    threading.Thread(target=advance_clock, args=[clock_s], daemon=True).start()
    Recorder(RecordSettings(can=(f"replay:{log}",), drive=str(directory), camera=camera)).run()


def main(parent, count, log, *cameras):
    import_can_without_asammdf()
    import canfuse.recording.recorder  # noqa: F401

    rng, pending, running, spans_s = random.Random(0), list(range(int(count))), {}, {}
    while pending or running:
        if pending and len(running) < MAX_PROCESS_COUNT:
            directory = Path(parent, str(index := pending.pop()))
            clock_s = memoryview(mmap.mmap(-1, 8)).cast("d")
            if not (pid := os.fork()):
                try:
                    run_recorder(directory, log, cameras[index % len(cameras)], clock_s)
                finally:
                    os._exit(1)
            running[pid] = (directory, clock_s, rng.uniform(0, 2.5), None)
        for pid, (directory, clock_s, duration_s, start_s) in list(running.items()):
            assert os.waitpid(pid, os.WNOHANG) == (0, 0), "the recorder exited before the kill"
            if start_s is None:
                if directory.exists():
                    running[pid] = (directory, clock_s, duration_s, clock_s[0])
            elif clock_s[0] > start_s + duration_s:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
                spans_s[directory.name] = (start_s, clock_s[0])
                del running[pid]
        time.sleep(0.005)
    sys.stdout.write(json.dumps(spans_s))


if __name__ == "__main__":
    main(*sys.argv[1:])
