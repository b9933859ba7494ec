"""File-based IPC between a recorder and its clients, in the drive's `live/` directory.

Neither side blocks on the other, so either may hang or exit. The directory is removed at the
end.
"""

import secrets
import shutil
import struct
from contextlib import suppress
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from canfuse.hints import SerializedMessages, deserialize_messages, serialize_messages
from canfuse.recording.clock import get_monotonic_time_s
from canfuse.recording.status import RecorderStatus

# A client subscribes by touching the file of this name.
STATUS_TOPIC, FRAMES_TOPIC = "subscribed", "frames-subscribed"
_SUBSCRIPTION_TIMEOUT_S = 3.0
_TIMESTAMP = struct.Struct("<d")
_EncodedStatus = tuple[RecorderStatus, list[SerializedMessages]]


class RecorderIpc:
    def __init__(self, drive_directory: Path) -> None:
        self._directory = drive_directory / "live"
        # The operating system releases it if the recorder crashes.
        self._lock = FileLock(self._directory / "lock", thread_local=False)
        self._subscribed_s = dict.fromkeys((STATUS_TOPIC, FRAMES_TOPIC), -_SUBSCRIPTION_TIMEOUT_S)

    # Methods for the recorder.

    def open(self) -> None:
        self._directory.mkdir()
        self._lock.acquire(timeout=10)

    def close(self) -> None:
        for path in self._directory.glob("*"):
            if path.name != "lock":
                with suppress(OSError):
                    path.unlink()
        self._lock.release()
        self.remove_directory()

    def remove_directory(self) -> None:
        shutil.rmtree(self._directory, ignore_errors=True)

    def publish_status(self, status: RecorderStatus) -> None:
        # Encoding reduces a Message to its text, so the warnings are also sent with their parts.
        warnings = [serialize_messages(messages) for messages in _get_warning_lists(status)]
        self._write_file("status", msgspec.msgpack.encode((status, warnings), enc_hook=str))

    def publish_preview(self, time_s: float, jpeg: bytes) -> None:
        self._write_file("preview", _TIMESTAMP.pack(time_s) + jpeg)

    def publish_frames(self, content: bytes) -> None:
        self._write_file("frames", content)

    def has_subscriber(self, topic: str = STATUS_TOPIC) -> bool:
        with suppress(OSError):
            (self._directory / topic).unlink()
            self._subscribed_s[topic] = get_monotonic_time_s()
        return get_monotonic_time_s() - self._subscribed_s[topic] < _SUBSCRIPTION_TIMEOUT_S

    def is_stop_requested(self) -> bool:
        return (self._directory / "stop").exists()

    def pop_markers(self) -> list[tuple[float, str]]:
        """Remove and return the pending markers as (monotonic time, text), oldest first."""
        markers = []
        for path in self._directory.glob("marker-*"):
            with suppress(OSError, struct.error):
                time_s, text = _split_timestamp(path.read_bytes())
                path.unlink()
                markers.append((time_s, text.decode(errors="replace")))
        return sorted(markers)

    # Methods for a client.

    def is_open(self) -> bool:
        if not self._directory.is_dir():
            return False
        try:
            with self._lock.acquire(timeout=0):
                pass
        except Timeout:
            return True
        except OSError:
            return False
        return False

    def read_status(self) -> RecorderStatus | None:
        if not (content := self._read_file("status")):
            return None
        status, warnings = msgspec.msgpack.decode(content, type=_EncodedStatus)
        for messages, serialized in zip(_get_warning_lists(status), warnings, strict=True):
            messages[:] = deserialize_messages(serialized)
        return status

    def read_preview(self) -> tuple[float, bytes] | None:
        return _split_timestamp(content) if (content := self._read_file("preview")) else None

    def read_frames(self) -> bytes | None:
        return self._read_file("frames", FRAMES_TOPIC)

    def request_stop(self) -> None:
        with suppress(FileNotFoundError):
            (self._directory / "stop").touch()

    def put_marker(self, text: str) -> bool:
        content = _TIMESTAMP.pack(get_monotonic_time_s()) + text.encode(errors="replace")
        return self._write_file(f"marker-{secrets.token_hex(8)}", content)

    def _write_file(self, name: str, content: bytes) -> bool:
        temporary_path = self._directory / f".{name}"
        try:
            temporary_path.write_bytes(content)
            temporary_path.replace(self._directory / name)
        except OSError:
            return False  # The disk is full or, on Windows, the file is being read.
        return True

    def _read_file(self, name: str, topic: str = STATUS_TOPIC) -> bytes | None:
        with suppress(OSError):
            (self._directory / topic).touch()
        with suppress(OSError):
            return (self._directory / name).read_bytes()
        return None


def _get_warning_lists(status: RecorderStatus) -> list[list[str]]:
    return [owner.warnings for owner in (status, *status.buses, status.camera) if owner]


def _split_timestamp(content: bytes) -> tuple[float, bytes]:
    return _TIMESTAMP.unpack_from(content)[0], content[_TIMESTAMP.size :]
