"""Diagnostic logging: the drive's `recorder.log`, and verbose logging to stderr.

Log calls pass no frame payloads or signal values, which may hold a location or a VIN. The text
of a library's exceptions and output is not under canfuse's control, so it is redacted.

This file also runs as a script, the stderr filter, and so imports only the standard library.
"""

import faulthandler
import json
import logging
import os
import re
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from logging.handlers import QueueHandler, QueueListener
from pathlib import Path
from queue import SimpleQueue
from typing import BinaryIO, override
from urllib.parse import unquote

DIAGNOSTIC_LOG_FILE = "recorder.log"
VERBOSE_VARIABLE = "CANFUSE_VERBOSE"  # Enables verbose logging in the window's process.

_STDERR_DESCRIPTOR = 2
_MAX_STARTUP_OUTPUT_BYTES = 1 << 20
_SENSITIVE_TEXT = re.compile(
    r"""
    (?<=://)(?![\w.\-]+(:\d+)?[.,:]?(\s|$))\S+                  # A URL with more than a host.
    | \bb'(\\.|[^'\\])*' | \bb"(\\.|[^"\\])*"                   # A bytes literal.
    | \b(?=[A-Z]*\d)[A-HJ-NPR-Z\d]{17}\b                        # A VIN.
    | \b[\dA-Fa-f]{12,}\b | \b([\dA-Fa-f]{2}\ ){3,}[\dA-Fa-f]{2}\b  # A payload in hex.
    | (?<![\d.])\d{1,3}\.\d{4,}                                 # A latitude or longitude.
    """,
    re.VERBOSE,
)

_logger = logging.getLogger(__name__)
_package_logger = logging.getLogger("canfuse")


def find_url_passwords(url: str | None) -> list[str]:
    """Return the password in `url`, as written and percent-decoded, if it has one."""
    match = re.search(r"://[^:/]*:(.+)@", url or "")
    return [match[1], unquote(match[1])] if match else []


def redact_text(text: str, passwords: Sequence[str] = ()) -> str:
    for password in passwords:
        text = text.replace(password, "[redacted]")
    return _SENSITIVE_TEXT.sub("[redacted]", text)


class RedactingFormatter(logging.Formatter):
    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(name)s: %(message)s")

    @override
    def format(self, record: logging.LogRecord) -> str:
        return redact_text(super().format(record))


def enable_verbose_logging() -> None:
    """Write canfuse's log records to stderr. Further calls have no effect."""
    if any(handler.name == "verbose" for handler in _package_logger.handlers):
        return
    handler = logging.StreamHandler()
    handler.name = "verbose"
    handler.setFormatter(RedactingFormatter())
    _package_logger.addHandler(handler)
    _package_logger.setLevel(logging.DEBUG)


def log_versions(*distributions: str) -> None:
    import platform
    from importlib import metadata

    versions = [f"Python {platform.python_version()}", f"{sys.platform} {platform.machine()}"]
    for name in ("canfuse", *distributions):
        with suppress(metadata.PackageNotFoundError):
            versions.append(f"{name} {metadata.version(name)}")
    _logger.info("Versions: %s", ", ".join(versions))


class _SyncedFileHandler(logging.Handler):
    """Calls fsync after each record. On a full disk the record is discarded without an error."""

    def __init__(self, file: BinaryIO) -> None:
        super().__init__()
        self._file = file

    @override
    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):
            self._file.write(f"{record.getMessage()}\n".encode(errors="backslashreplace"))
            os.fsync(self._file.fileno())


class DiagnosticLog:
    """Queues records from `__enter__` on, and writes them on its own thread after `open`."""

    def __init__(self, *, captures_process: bool = False, captures_stderr: bool = False) -> None:
        """With `captures_process`, also log uncaught exceptions and fatal signals.

        With `captures_stderr`, also redirect file descriptor 2 for the rest of the process.
        """
        self._captures_process = captures_process
        self._captures_stderr = captures_stderr
        self._records: SimpleQueue[logging.LogRecord] = SimpleQueue()
        self._handler = QueueHandler(self._records)
        self._handler.setFormatter(RedactingFormatter())
        self._listener: QueueListener | None = None

    def __enter__(self) -> DiagnosticLog:
        logging.getLogger(__package__).setLevel(logging.DEBUG)
        _package_logger.addHandler(self._handler)
        if self._captures_process:
            threading.excepthook = _log_thread_exception
        log_versions("python-can", "pyserial", "av")
        return self

    def open(self, drive_directory: Path, passwords: Sequence[str] = ()) -> None:
        """Start writing. `passwords` are redacted from the captured output."""
        self._file = (drive_directory / DIAGNOSTIC_LOG_FILE).open("ab", buffering=0)
        if self._captures_stderr:
            self._start_output_filter(passwords)
        if self._captures_process:
            faulthandler.enable(os.dup(self._file.fileno()))  # Stays open until the process exits.
        self._listener = QueueListener(self._records, _SyncedFileHandler(self._file))
        self._listener.start()

    def _start_output_filter(self, passwords: Sequence[str]) -> None:
        """Pipe stdout and stderr to the log through `_filter_output` in a subprocess.

        A thread would lose a driver's last output in a crash, and deadlock if a driver filled the
        pipe while holding the GIL. The subprocess exits at the end of its input.
        """
        self._filter = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__],
            stdin=subprocess.PIPE,
            stdout=self._file,
            stderr=subprocess.DEVNULL,
            creationflags=getattr(subprocess, "DETACHED_PROCESS", 0),
        )
        assert self._filter.stdin
        with self._filter.stdin as pipe:
            pipe.write(f"{json.dumps(list(passwords))}\n".encode())
            with suppress(OSError):  # Only a regular file can be read back.
                os.lseek(_STDERR_DESCRIPTOR, 0, os.SEEK_SET)
                pipe.write(os.read(_STDERR_DESCRIPTOR, _MAX_STARTUP_OUTPUT_BYTES))
            pipe.flush()
            for descriptor in (1, _STDERR_DESCRIPTOR):
                os.dup2(pipe.fileno(), descriptor)

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if error:
            _logger.error("The recorder failed", exc_info=error)
        _package_logger.removeHandler(self._handler)
        if self._listener:
            self._listener.stop()
            self._file.close()


def _log_thread_exception(arguments: threading.ExceptHookArgs) -> None:
    name = arguments.thread.name if arguments.thread else "unknown"
    _logger.critical("Uncaught exception in thread %s", name, exc_info=arguments.exc_value)


def _filter_output() -> None:
    """Copy stdin to stdout, redacted. The first line is a JSON list of passwords."""
    passwords = json.loads(sys.stdin.buffer.readline())
    for line in sys.stdin.buffer:
        with suppress(OSError):  # The disk is full.
            os.write(1, redact_text(line.decode(errors="replace"), passwords).encode())


if __name__ == "__main__":
    _filter_output()
