"""A preview: a recorder that publishes its status and camera, but writes no drive."""

import shutil
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from typing import override

from msgspec.structs import replace

from canfuse.recording.diagnostics import DiagnosticLog
from canfuse.recording.interfaces.config import Frame
from canfuse.recording.recorder import Recorder, RecordingResult
from canfuse.recording.settings import RecordSettings
from canfuse.recording.source_monitor import SourceMonitor
from canfuse.recording.status import RecorderStatus

_CLIENT_TIMEOUT_S = 60.0  # A preview whose client has crashed must release the devices.


class PreviewRecorder(Recorder):
    """Never polls OBD-II. `directory` is temporary, and holds only the IPC files."""

    is_preview = True

    def __init__(
        self, settings: RecordSettings, diagnostic_log: DiagnosticLog | None = None
    ) -> None:
        directory = tempfile.mkdtemp(prefix="canfuse-preview-")
        try:
            super().__init__(replace(settings, drive=directory, obd=False), diagnostic_log)
        except BaseException:
            shutil.rmtree(directory)
            raise
        self._polled_s = self._clock.get_time_s()
        if settings.obd and self._bus_threads:
            monitor = self._bus_threads[0].monitor
            monitor.timeout_hint = "An OBD port behind a gateway has no traffic of its own."
            monitor.add_warning(
                "A preview sends no OBD-II requests. They start with the recording."
            )

    @override
    def _run_sources(self, on_status: Callable[[RecorderStatus], None]) -> RecordingResult:
        with ExitStack() as stack:
            stack.callback(shutil.rmtree, self.directory, ignore_errors=True)
            stack.callback(self._ipc.close)
            stack.callback(self._stop_sources)
            self._ipc.open()
            self._start_sources()
            self._started_s = self._polled_s = self._clock.get_time_s()
            if self._video:
                self._video.preview.open()
                stack.callback(self._video.preview.close)
            ending = self._run_main_loop(on_status)
        duration_s = self._clock.get_time_s() - self._started_s
        return RecordingResult(self.directory, duration_s, 0, 0, 0, ending, [], 0)

    @override
    def _on_frames(self, monitor: SourceMonitor, frames: list[Frame]) -> None:
        self._decode_queue.append(frames)

    @override
    def _check_disk(self, now_s: float, *, has_subscriber: bool) -> None:
        if has_subscriber:
            self._polled_s = now_s
        if self._video:
            self._video.preview.has_subscriber = has_subscriber

    @override
    def _check_end_conditions(self, end_s: float) -> str | None:
        now_s = self._clock.get_time_s()
        is_over = now_s >= min(end_s, self._polled_s + _CLIENT_TIMEOUT_S)
        threads = self._bus_threads or self._source_threads
        has_ended = not any(source.thread.is_alive() for source in threads)
        is_stopped = self._is_stop_requested or self._ipc.is_stop_requested()
        return "The preview ended." if is_over or has_ended or is_stopped else None
