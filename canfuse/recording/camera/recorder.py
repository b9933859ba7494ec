"""Connects a camera source to the video writer and the preview encoder."""

from collections.abc import Callable
from pathlib import Path

from canfuse.recording.camera.preview import PreviewEncoder
from canfuse.recording.camera.sources import CapturedFrame, make_camera_connector
from canfuse.recording.camera.writer import VideoWriter
from canfuse.recording.interfaces.virtual import LiveSimulation
from canfuse.recording.source_monitor import SourceMonitor
from canfuse.recording.source_thread import SourceThread


class VideoRecorder:
    def __init__(
        self,
        spec: str,
        mode: str | None,
        monitor: SourceMonitor,
        simulation: LiveSimulation | None,
        publish_preview: Callable[[float, bytes], None],
        *,
        is_preview: bool = False,
    ) -> None:
        self._is_preview = is_preview
        self.source_thread = SourceThread(
            monitor, make_camera_connector(spec, mode, monitor, simulation), self._on_frames
        )
        self.writer = VideoWriter(monitor)
        self.preview = PreviewEncoder(publish_preview)
        self._is_stopped = False

    @property
    def is_writing(self) -> bool:
        return not self._is_stopped and self.source_thread.thread.is_alive()

    def open(self, directory: Path) -> None:
        self.writer.open(directory)
        self.preview.open()

    def update(self, *, has_space: bool, has_subscriber: bool) -> None:
        self.preview.has_subscriber = has_subscriber
        if self.is_writing and (self.writer.has_failed or not has_space):
            self._is_stopped = True
            self.source_thread.stop()
            self.writer.stop()
            if not has_space:
                self.source_thread.monitor.add_warning(
                    "Video stopped early, since the disk was nearly full."
                )

    def close(self) -> None:
        self.writer.close()
        self.preview.close()

    def _on_frames(self, captured_frames: list[CapturedFrame]) -> None:
        for captured in captured_frames:
            self.source_thread.monitor.record_frames(1, captured.time_s, captured.time_s)
            if not self._is_preview:
                self.writer.add(captured)
            self.preview.add(captured)
