"""Reads a source on its own thread, and reconnects with exponential backoff after an error."""

import logging
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol, runtime_checkable

from canfuse.errors import InputError
from canfuse.hints import Command, Message
from canfuse.recording.clock import wait_until
from canfuse.recording.source_monitor import SourceMonitor

READ_TIMEOUT_S = 0.1
_MIN_BACKOFF_S = 0.25
_MAX_BACKOFF_S = 2.0

_logger = logging.getLogger(__name__)


class EndOfSourceError(Exception):
    """A replayed file or a simulation has reached its end."""


class LiveSource[Batch](Protocol):
    def read(self) -> Batch:
        """Return the received data, blocking briefly if there is none. Raise on a disconnect."""

    def close(self) -> None: ...


@runtime_checkable
class BufferedSource[Batch](Protocol):
    def flush(self) -> Batch:
        """Return what `read` has buffered. It is called once, before `close`."""


class SourceThread[Batch]:
    def __init__(
        self,
        monitor: SourceMonitor,
        connect: Callable[[], LiveSource[Batch]],
        on_batch: Callable[[Batch], None],
    ) -> None:
        self.monitor = monitor
        self.first_error: str | None = None
        self.first_attempt_done = threading.Event()
        self._connect = connect
        self._on_batch = on_batch
        self._stopping = threading.Event()
        # A daemon, since a driver can hang in a call that nothing interrupts.
        self.thread = threading.Thread(target=self._run, name=monitor.name, daemon=True)

    @property
    def is_stopping(self) -> bool:
        return self._stopping.is_set()

    def start(self) -> None:
        self.monitor.start()
        self.thread.start()

    def stop(self) -> None:
        self._stopping.set()

    def _run(self) -> None:
        self._backoff_s = _MIN_BACKOFF_S
        logged_errors: set[str] = set()
        while not self._stopping.is_set():
            try:
                self._read_until_stopped(self._connect())
            except EndOfSourceError:
                break
            # Drivers raise any type, and the other sources must continue.
            except Exception as error:
                message = self._describe_error(error)
                if not (isinstance(error, InputError) or message in logged_errors):
                    logged_errors.add(message)
                    _logger.debug("%s raised an exception", self.monitor.name, exc_info=error)
                if not self.first_attempt_done.is_set():
                    self.first_error = message
                self.monitor.record_disconnect(message)
                self.first_attempt_done.set()
                wait_until(self._stopping.is_set, self._backoff_s)
                self._backoff_s = min(2 * self._backoff_s, _MAX_BACKOFF_S)
        self.monitor.record_end()
        self.first_attempt_done.set()

    def _read_until_stopped(self, source: LiveSource[Batch]) -> None:
        _logger.info("Opened %s", self.monitor.name)
        if not self.first_attempt_done.is_set():
            self.monitor.start()  # The time to open does not count towards the timeout.
            self.first_attempt_done.set()
        try:
            is_last = False
            while not is_last:
                is_last = self._stopping.is_set()  # One more read empties the device's queue.
                batch = source.read()
                self._on_batch(batch)
                if batch:
                    self._backoff_s = _MIN_BACKOFF_S
        finally:
            if isinstance(source, BufferedSource):
                self._on_batch(source.flush())
            with suppress(Exception):
                source.close()

    def _describe_error(self, error: Exception) -> str:
        if isinstance(error, InputError):
            return Message(t"{error}")
        # `strerror` omits the file name, which for a stream is the URL with its password.
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        if isinstance(error, OSError) and (error.errno or 0) > 0:
            cause = os.strerror(error.errno or 0)  # pyserial's text repeats the port name twice.
        elif isinstance(error, NameError):  # python-can's Kvaser module raises it without a driver.
            cause = "its driver is not installed"
        return Message(
            t"{self.monitor.name} cannot be read ({cause.rstrip('.')}). Check its cable, "
            t"its driver and your permissions, and see {Command('devices')}."
        )
