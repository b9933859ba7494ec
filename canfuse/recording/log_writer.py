"""Appends CAN frames and events to the drive on a thread, so that no source blocks on the disk."""

import math
import os
import threading
from bisect import bisect
from collections import deque
from itertools import starmap
from operator import itemgetter
from pathlib import Path
from typing import BinaryIO

from canfuse.drive.events import EVENTS_FILE, Event
from canfuse.logs.frames import format_candump_line
from canfuse.recording.clock import RecordingClock, wait_until
from canfuse.recording.interfaces.config import Frame
from canfuse.storage.documents import to_json

LOG_FILE = "raw/can.log"
SYNC_PERIOD_S = 0.25

_REORDER_WINDOW_S = 0.15  # Frames are delayed this long, to sort them with those of slower buses.
_MAX_PENDING_FRAMES = 1_000_000  # About 200 MB, which covers a disk stall of minutes.
_FRAME_TIME = itemgetter(0)


class LogWriter:
    def __init__(self, clock: RecordingClock) -> None:
        self.events: deque[Event] = deque()
        self.error: OSError | None = None
        self.frames_written = 0
        self.bytes_written = 0
        self._clock = clock
        self._lock = threading.Lock()
        self._pending: list[Frame] = []
        self._closing = threading.Event()

    def add(self, frames: list[Frame]) -> bool:
        """Queue `frames`, or return False if the queue is full."""
        with self._lock:
            if has_space := len(self._pending) < _MAX_PENDING_FRAMES:
                self._pending += frames
        return has_space

    def open(self, directory: Path) -> None:
        self._log_file = (directory / LOG_FILE).open("ab", buffering=0)
        self._event_file = (directory / EVENTS_FILE).open("ab", buffering=0)
        self._thread = threading.Thread(target=self._run, name="log-writer")
        self._thread.start()

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def _run(self) -> None:
        reorder_buffer: list[Frame] = []
        with self._log_file, self._event_file:
            is_last, cycle_start_s = False, -math.inf
            while not is_last:
                timeout_s = cycle_start_s + SYNC_PERIOD_S - self._clock.get_time_s()
                is_last = wait_until(self._closing.is_set, timeout_s, interval_s=0.05)
                cycle_start_s = self._clock.get_time_s()
                with self._lock:
                    frames, self._pending = reorder_buffer + self._pending, []
                frames.sort(key=_FRAME_TIME)
                ready_count = bisect(
                    frames,
                    math.inf if is_last else cycle_start_s - _REORDER_WINDOW_S,
                    key=_FRAME_TIME,
                )
                reorder_buffer = frames[ready_count:]
                self._write(frames[:ready_count])

    def _write(self, frames: list[Frame]) -> None:
        try:
            if frames and not self.error:  # After an error the last line may be truncated.
                text = "".join(starmap(format_candump_line, frames)).encode()
                _append_and_sync(self._log_file, text)
                self.frames_written += len(frames)
                self.bytes_written += len(text)
        except OSError as error:
            self.error = error
        events = [self.events.popleft() for _ in range(len(self.events))]
        try:
            if events:
                _append_and_sync(
                    self._event_file, b"".join(to_json(event) + b"\n" for event in events)
                )
        except OSError as error:
            self.error = self.error or error


def _append_and_sync(file: BinaryIO, text: bytes) -> None:
    remaining = memoryview(text)
    while remaining:
        remaining = remaining[file.write(remaining) :]
    os.fsync(file.fileno())
