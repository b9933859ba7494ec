"""Tracks a source's rate, drops, gaps and warnings, for the live status and the event log."""

import logging
import threading
from collections import Counter, deque

from canfuse.drive.events import Event
from canfuse.hints import Control, Message, Option, render_message
from canfuse.recording.clock import RecordingClock
from canfuse.recording.status import SourceStatus

RECEIVE_TIMEOUT_S = 3.0
_RATE_WINDOW_S = 2.0
_CONTROL_DESCRIPTIONS = {
    "devices": "the device list",
    "obd": "OBD-II polling",
    "vehicle": "the vehicle",
}

_logger = logging.getLogger(__name__)


def _describe_control(control: Control) -> str:
    name = _CONTROL_DESCRIPTIONS.get(control.name, control.name.replace("-", " "))
    return f"{name} {control.value}".rstrip() if isinstance(control, Option) else name


class SourceMonitor:
    """Thread-safe statistics of one source. No method blocks on the disk."""

    def __init__(self, name: str, clock: RecordingClock, events: deque[Event]) -> None:
        self.name = name
        self.clock = clock
        self.timeout_hint = "Check its cable."
        self._events = events
        self._lock = threading.Lock()
        self._frame_count = 0
        self._last_frame_s = clock.get_time_s()
        self._count_samples: deque[tuple[float, int]] = deque([(self._last_frame_s, 0)])
        self._error: str | None = None
        self._has_ended = False
        self._warnings: list[str] = []
        self._drops: Counter[str] = Counter()
        self._stored_drops: Counter[str] = Counter()
        self._overflow_count = self._stored_overflow_count = 0
        self._logged_errors: set[str] = set()  # events.jsonl has each repetition.
        self._messages: dict[str, str] = {}  # By their stored text.

    def start(self) -> None:
        """Restart the receive timeout."""
        self._last_frame_s = self.clock.get_time_s()

    def record_frames(self, count: int, first_s: float, last_s: float) -> None:
        with self._lock:
            if self._error:
                self._error = None
                self._events.append(Event("resume", max(first_s, self._last_frame_s), self.name))
            self._frame_count += count
            self._last_frame_s = max(self._last_frame_s, last_s)

    def record_disconnect(self, cause: str) -> None:
        """Open a gap, which the next frame closes."""
        with self._lock:
            if not self._error:
                self._events.append(
                    Event("gap", self._last_frame_s, self.name, self._strip_controls(cause))
                )
            self._error = cause
            if cause not in self._logged_errors:
                self._logged_errors.add(cause)
                _logger.warning("%s", cause)

    def record_end(self) -> None:
        self._has_ended = True

    def record_drops(self, count: int, cause: str) -> None:
        with self._lock:
            self._drops[cause] += count

    def count_overflows(self, count: int) -> None:
        """Count overflows of the device's buffer. Each loses an unknown number of frames."""
        with self._lock:
            self._overflow_count += count

    def add_warning(self, text: str) -> None:
        """Add a warning that lasts for the rest of the recording."""
        with self._lock:
            if text not in self._warnings:
                self._warnings.append(text)
                stored_text = self._strip_controls(text)
                self._events.append(Event("note", self.clock.get_time_s(), self.name, stored_text))
                _logger.warning("%s", text)

    def restore_controls(self, text: str) -> str:
        """Return `text`, with the original Message if it starts with the stored text of one."""
        for stored_text, message in tuple(self._messages.items()):
            if text.startswith(stored_text):
                return Message(message, text.removeprefix(stored_text))
        return text

    def _strip_controls(self, message: str) -> str:
        """Return the text to store in the drive, which names no front end's option or command."""
        stored_text = render_message(message, _describe_control)
        if stored_text != message:
            self._messages[stored_text] = message
        return stored_text

    def poll(self) -> SourceStatus:
        """Return the status. Call it periodically: it also detects timeouts and logs new drops."""
        now_s = self.clock.get_time_s()
        if now_s - self._last_frame_s > RECEIVE_TIMEOUT_S and not (self._error or self._has_ended):
            self.record_disconnect(Message(t"{self.name} is silent. {self.timeout_hint}"))
        with self._lock:
            for cause, count in (self._drops - self._stored_drops).items():
                self._events.append(Event("drop", now_s, self.name, cause, count))
            self._stored_drops = self._drops.copy()
            if count := self._overflow_count - self._stored_overflow_count:
                self._events.append(Event("overflow", now_s, self.name, count=count))
            self._stored_overflow_count = self._overflow_count
            self._count_samples.append((now_s, self._frame_count))
            while now_s - self._count_samples[1][0] > _RATE_WINDOW_S:
                self._count_samples.popleft()
            start_s, start_count = self._count_samples[0]
            drops = [f"{self.name} has lost frames: {cause}." for cause in +self._drops]
            if self._overflow_count:
                drops.append(f"{self.name} has lost frames in buffer overflows.")
            return SourceStatus(
                self.name,
                self._frame_count,
                (self._frame_count - start_count) / max(now_s - start_s, 0.1),
                self._drops.total(),
                not (self._error or self._has_ended),
                [*filter(None, [self._error]), *drops, *self._warnings],
                self._overflow_count,
            )
