"""Starts and controls a recorder in a detached process, which outlives its client."""

import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import msgspec

from canfuse.arrays import Image
from canfuse.drive.events import read_events
from canfuse.errors import InputError
from canfuse.hints import SerializedMessages, deserialize_messages
from canfuse.recording.clock import wait_until
from canfuse.recording.diagnostics import find_url_passwords, redact_text
from canfuse.recording.ipc import RecorderIpc
from canfuse.recording.settings import RecordSettings
from canfuse.recording.status import RecorderStatus
from canfuse.storage.home import PathLike, list_drives, resolve_drive_path

_RECORDER_MODULE = "canfuse.cli.recording.detached"
PREVIEW_ARGUMENT = "--preview"
_MAX_OUTPUT_LENGTH = 2000


class StartupReply(msgspec.Struct):
    """The JSON line that the recorder process writes once it has started or failed."""

    directory: str = ""
    error: SerializedMessages = []  # The message and the hint of an InputError.


@dataclass(frozen=True)
class PreviewFrame:
    time_s: float  # Log time.
    rgb: Image


class Recording:
    """A handle on the recorder of the drive in `folder`. Only `stop` blocks."""

    def __init__(self, drive: PathLike, process: subprocess.Popen[bytes] | None = None) -> None:
        self.folder = resolve_drive_path(drive)
        self._process = process
        self._ipc = RecorderIpc(self.folder)

    def is_running(self) -> bool:
        """Return whether the recorder is still running."""
        return self._process.poll() is None if self._process else self._ipc.is_open()

    def status(self) -> RecorderStatus | None:
        """Return the latest status, or None after the end.

        While it is polled, the status is updated at 10 Hz and includes `history` and `frames`.
        """
        return self._ipc.read_status() if self.is_running() else None

    def picture(self, after_s: float = 0.0) -> PreviewFrame | None:
        """Return the latest camera image (`time_s`, and `rgb` of shape (height, width, 3)).

        Args:
            after_s: A log time. The result is None if there is no later image.
        """
        import av

        latest = self._ipc.read_preview()
        if latest is None or latest[0] <= after_s:
            return None
        (frame,) = av.CodecContext.create("mjpeg", "r").decode(av.Packet(latest[1]))
        return PreviewFrame(latest[0], frame.to_ndarray(format="rgb24").astype("uint8", copy=False))

    def mark(self, text: str = "") -> None:
        """Add a marker with `text` at the current log time.

        Raises:
            InputError: The recording has ended.
        """
        if not (self.is_running() and self._ipc.put_marker(text)):
            raise InputError(
                f"Cannot add a marker: {self.folder.name} is no longer being recorded."
            )

    def stop(self, wait_s: float = 15.0) -> bool:
        """Request the end of the recording, and return whether the drive is finalized.

        Args:
            wait_s: The timeout in seconds. With 0, the call does not block.
        """
        if self.is_running():
            self._ipc.request_stop()
        if has_ended := wait_until(lambda: not self.is_running(), wait_s, interval_s=0.02):
            self._ipc.remove_directory()  # Polling the lock may have created it again.
        return has_ended

    def ending(self) -> str | None:
        """Return the reason for the end of the recording as a sentence, or None while it runs."""
        if self.is_running():
            return None
        ends = [event.text for event in read_events(self.folder) if event.kind == "end"]
        return ends[-1] if ends else "It was cut off, and may lack its last second."


def start_recording(settings: RecordSettings) -> Recording:
    """Start recording a new drive in a detached process.

    It blocks until the sources are open, which takes seconds.

    Args:
        settings: The sources and options.

    Returns:
        A handle to monitor and stop the recording.

    Raises:
        InputError: The settings are invalid, or a source cannot be opened.
    """
    settings.validate()
    return _start_recorder(settings, [])


def start_preview(settings: RecordSettings) -> Recording:
    """Open the sources as `start_recording` does, but write no drive and transmit nothing.

    Stop the preview before recording, since most devices can be opened only once. It also ends
    after a minute without a call of `status` or `picture`.

    Args:
        settings: The sources. `can` may be empty if there is a camera. OBD-II is never polled.

    Returns:
        A handle for `status`, `picture` and `stop`. Its `folder` is temporary.

    Raises:
        InputError: The settings are invalid, or a source cannot be opened.
    """
    settings.validate(is_preview=True)
    return _start_recorder(settings, [PREVIEW_ARGUMENT])


def _start_recorder(settings: RecordSettings, arguments: list[str]) -> Recording:
    # The recorder copies this file into the drive's diagnostic log once the drive exists.
    with tempfile.TemporaryFile() as startup_output:
        process, reply = _spawn_recorder(settings, arguments, startup_output)
        if reply.directory:
            return Recording(Path(reply.directory), process)
        process.wait()
        startup_output.seek(0)
        output = startup_output.read().decode(errors="replace")
    if reply.error:
        raise InputError(*deserialize_messages(reply.error))
    output = redact_text(output, find_url_passwords(settings.camera))[-_MAX_OUTPUT_LENGTH:]
    raise InputError(
        f"The recorder exited with status {process.returncode} at startup.\n{output}".strip()
    )


def _spawn_recorder(
    settings: RecordSettings, arguments: list[str], stderr: IO[bytes]
) -> tuple[subprocess.Popen[bytes], StartupReply]:
    creation_flags = getattr(subprocess, "DETACHED_PROCESS", 0)
    creation_flags |= getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)
    process = subprocess.Popen(
        [sys.executable, "-P", "-X", "faulthandler", "-m", _RECORDER_MODULE, *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=stderr,
        start_new_session=True,
        creationflags=creation_flags,
    )
    assert process.stdin
    assert process.stdout
    # Not as arguments, which every user can read: a URL may contain a password.
    with suppress(BrokenPipeError), process.stdin:
        process.stdin.write(msgspec.json.encode(settings))
    with process.stdout:
        line = process.stdout.readline()
    return process, msgspec.json.decode(line, type=StartupReply) if line else StartupReply()


def running_recordings() -> list[Recording]:
    """Find the active recordings in the home directory, whichever process started them.

    Returns:
        A handle on each.
    """
    return [recording for recording in map(Recording, list_drives()) if recording.is_running()]
