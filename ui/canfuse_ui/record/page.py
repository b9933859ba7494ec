"""The Record page. The recorder is a separate process, which outlives the window."""

import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace
from PySide6.QtCore import QSettings, Qt, Signal
from PySide6.QtWidgets import QScrollArea, QSplitter, QStackedWidget, QTabWidget, QWidget

from canfuse.arrays import Image
from canfuse.drawing.style import ViewStyle
from canfuse.drive.decoding.buses import BusBinding
from canfuse.drive.drive import open_drive
from canfuse.library import list_steering_models
from canfuse.logs.frames import Frames
from canfuse.progress import Progress
from canfuse.recording.devices import DeviceList, list_devices
from canfuse.recording.live.feed import FrameSubscriber
from canfuse.recording.remote import Recording, running_recordings, start_preview, start_recording
from canfuse.recording.settings import RecordSettings
from canfuse.recording.status import RecorderStatus
from canfuse_ui.common.empty_state import EmptyState
from canfuse_ui.common.jobs import JobThread, run_job
from canfuse_ui.common.messages import format_message, join_messages
from canfuse_ui.common.video import VideoView
from canfuse_ui.common.view_options import read_view_style
from canfuse_ui.common.widgets import (
    add_shortcuts,
    call_with_error_dialog,
    create_button,
    create_column,
    create_label,
    create_row,
    format_count,
    join_first_messages,
    show_error,
    wrap_in_widget,
)
from canfuse_ui.record.form import RecordForm
from canfuse_ui.record.live_bus import LiveBusView
from canfuse_ui.record.live_plots import LivePlots
from canfuse_ui.record.live_views import StatusTiles

_FRAME_INTERVAL_S = 0.03
_STATUS_INTERVAL_S = 0.2
_MAX_WARNINGS = 3
_BUTTON_STYLE = """
QPushButton { background: %s; color: white; border-radius: 8px; font-size: 20pt; padding: 18px }
QPushButton:disabled { background: #999 }
"""
_IDLE_TEXT = (
    "Select an adapter and a camera. Preview shows both without recording or transmitting.\n"
    "Closing the window does not end a recording."
)
_NO_FRAMES_TEXT = "Select an adapter and press Preview to see the messages on the bus."

type _ScanResult = tuple[DeviceList, list[Path], list[Recording]]


class RecordPage(QWidget):
    """At most one of `recording` and `preview` is set."""

    recorded = Signal(object)  # The drive directory.
    _status_read = Signal(object, object, object, object)  # With the frames and DBC bindings.
    _frame_rendered = Signal(object, object)

    def __init__(self, settings: QSettings) -> None:
        super().__init__()
        self.recording: Recording | None = None
        self.preview: Recording | None = None
        self._previewed: tuple[RecordSettings, str | None] | None = None  # With the model.
        self._size_px = (640, 360)
        self._is_closing = self._is_busy = False
        self.form = RecordForm(settings)
        self.record_button = create_button("Record", self._toggle_recording)
        self.preview_button = create_button(
            "Preview", self._toggle_preview, "Show the camera and the bus without recording"
        )
        self.mark_button = create_button("Add a marker (M)", self._add_marker)
        self.message_label = create_label(wrap=True)
        self.status_tiles, self.video = StatusTiles(), VideoView()
        self.bus, self.plots, self.tabs = LiveBusView(), LivePlots(), QTabWidget()
        self._create_layout()
        self.video.resized.connect(lambda: setattr(self, "_size_px", self.video.get_size_px()))
        self.form.sources_changed.connect(self._update_buttons)
        self._status_read.connect(self._on_status)
        self._frame_rendered.connect(self._on_frame)
        add_shortcuts(self, {"M": self.mark_button.click})
        self._update_controls()
        self._scan_devices()

    def stop(self) -> None:
        """Stop the preview and the live view. A recording continues, and a new window finds it."""
        self._is_closing = True
        if self.preview:
            self.preview.stop(wait_s=0)

    def _create_layout(self) -> None:
        self._settings_widget = wrap_in_widget(
            create_column(self.form, create_button("Rescan devices", self._scan_devices))
        )
        details = QScrollArea(widgetResizable=True)
        details.setFrameShape(QScrollArea.Shape.NoFrame)
        details.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        details.setWidget(
            wrap_in_widget(create_column(self._settings_widget, self.message_label, None))
        )
        sidebar = wrap_in_widget(
            create_column(self.record_button, self.preview_button, self.mark_button, details)
        )
        sidebar.setFixedWidth(300)
        views = QSplitter(Qt.Orientation.Vertical)
        views.addWidget(self.video)
        views.addWidget(self.plots)
        views.setSizes([6500, 3500])
        self.tabs.addTab(views, "Camera and signals")
        self._bus_stack = QStackedWidget()
        self._bus_stack.addWidget(EmptyState("matrix", "No frames yet", _NO_FRAMES_TEXT))
        self._bus_stack.addWidget(self.bus)
        self.tabs.addTab(self._bus_stack, "Bus")
        self.tabs.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        main_layout = create_column(self.status_tiles, self.tabs)
        main_layout.setStretchFactor(self.tabs, 1)
        self.setLayout(create_row(sidebar, main_layout))
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)

    def _scan_devices(self) -> None:
        def list_sources(_: Progress) -> _ScanResult:
            return list_devices(), list_steering_models(), running_recordings()

        run_job(self, "Scanning for devices", list_sources, self._on_devices)

    def _on_devices(self, scan_result: _ScanResult) -> None:
        devices, models, running = scan_result
        self.form.set_choices(devices, models)
        if running and not (self.recording or self.preview or self._is_busy):
            self._on_recording_started(running[0])
        self._update_buttons()

    def _toggle_recording(self) -> None:
        if self.recording:
            self.record_button.setEnabled(False)
            self.recording.stop(wait_s=0)
            return
        self.form.save_settings()
        self._open_sources(start_recording, self._on_recording_started)

    def _toggle_preview(self) -> None:
        if self.preview and self._previewed == self._get_preview_settings():
            self.preview_button.setEnabled(False)
            self.preview.stop(wait_s=0)
            return
        self._previewed = self._get_preview_settings()
        self._open_sources(self._start_preview, self._on_preview_started)

    def _start_preview(self, settings: RecordSettings) -> Recording:
        preview = start_preview(settings)
        if self._is_closing:  # The window has closed meanwhile, and discards this result.
            preview.stop(wait_s=0)
        return preview

    def _get_preview_settings(self) -> tuple[RecordSettings, str | None]:
        return replace(self.form.get_settings(), drive=None), self.form.model.currentData()

    def _open_sources(
        self, start: Callable[[RecordSettings], Recording], on_started: Callable[[Recording], None]
    ) -> None:
        settings, preview = self.form.get_settings(), self.preview
        self.preview, self._is_busy = None, True

        def replace_preview(_: Progress) -> Recording:
            if preview:
                preview.stop()  # Most devices can be opened only once.
            return start(settings)

        self._update_controls()
        job = run_job(self, "Opening the sources", replace_preview, on_started)
        job.finished.connect(self._on_open_finished)

    def _on_open_finished(self) -> None:
        self._is_busy = False
        self._update_controls()

    def _add_marker(self) -> None:
        if self.recording:
            self.recording.mark()

    def _on_recording_started(self, recording: Recording) -> None:
        self.recording = recording
        self._start_live_view(recording)

    def _on_preview_started(self, preview: Recording) -> None:
        self.preview = preview
        self._start_live_view(preview)

    def _start_live_view(self, source: Recording) -> None:
        model, has_drive = self.form.model.currentData(), source is self.recording
        self.bus.clear_frames()
        self._bus_stack.setCurrentIndex(0)
        job = JobThread(
            self, partial(self._poll_source, source, model, has_drive, read_view_style())
        )
        job.succeeded.connect(self._on_ended)
        job.failed.connect(self._on_view_failed)
        job.start()
        self.setFocus()
        self._update_controls()

    def _poll_source(
        self,
        source: Recording,
        model: str | None,
        has_drive: bool,
        style: ViewStyle,
        progress: Progress,
    ) -> Recording:
        """Emit the status, CAN frames and camera frames until `source` ends. Runs on a thread."""
        from canfuse.playback.live import open_live_overlay

        last_frame_s = last_status_s = 0.0
        subscriber = FrameSubscriber(source.folder)
        drive = None
        if has_drive:
            # Its files are still changing. Without it, the overlay has the preview's geometry.
            with suppress(OSError):
                drive = open_drive(source.folder)
        with closing(open_live_overlay(drive, model)) as overlay:
            overlay.style = style
            while source.is_running():
                progress.raise_if_cancelled()
                if status := source.status():
                    if time.monotonic() - last_status_s > _STATUS_INTERVAL_S:
                        last_status_s, batches = time.monotonic(), subscriber.read()
                        self._status_read.emit(source, status, batches, subscriber.bindings)
                    if camera_frame := source.picture(last_frame_s):
                        last_frame_s = camera_frame.time_s
                        image = overlay.render(camera_frame.rgb, status, *self._size_px)
                        self._frame_rendered.emit(source, image)
                time.sleep(_FRAME_INTERVAL_S)
        return source

    def _on_frame(self, source: Recording, image: Image) -> None:
        if source in (self.recording, self.preview):
            self.video.show_image(image)

    def _on_status(
        self,
        source: Recording,
        status: RecorderStatus,
        batches: list[Frames],
        bindings: list[BusBinding],
    ) -> None:
        if source not in (self.recording, self.preview):
            return
        self.bus.add_frames(batches, bindings)
        self._bus_stack.setCurrentIndex(bool(self.bus.table.keys))
        if not self.isVisible():
            return
        self.status_tiles.show_status(status, is_preview=source is self.preview)
        if not status.camera:
            self.video.show_message("No camera is selected.")
        if self._bus_stack.isVisible():
            self.bus.show_status(status)
        else:
            self.plots.show_status(status, self.bus.explorer)
        markers = f"{format_count(status.markers, 'marker')}." if status.markers else ""
        warnings = join_first_messages(status.warnings, _MAX_WARNINGS, "\n\n")
        self.message_label.setText(join_messages([markers, warnings], "\n\n"))
        self._update_preview_text()

    def _on_view_failed(self, message: str) -> None:
        suffix = "\n\nThe recording continues." if self.recording else ""
        show_error(self, "The live view stopped", f"{format_message(message)}{suffix}")
        if (source := self.recording or self.preview) and self.form.model.currentIndex():
            self.form.model.setCurrentIndex(0)
            self._previewed = self._get_preview_settings()
            self._start_live_view(source)
        elif self.preview:
            self.preview.stop(wait_s=0)
            self._on_ended(self.preview)

    def _on_ended(self, source: Recording) -> None:
        if source is self.preview:
            self.preview = None
            self.message_label.clear()
            self._update_controls()
        elif source is self.recording:
            messages = [f"Saved as {source.folder.name}.", source.ending()]
            self.message_label.setText(join_messages(messages, " "))
            self.recording = None
            self.form.name.clear()
            call_with_error_dialog(self, lambda: self.bus.move_autosave(source.folder))
            self._update_controls()
            if not self._is_closing:
                self.recorded.emit(source.folder)

    def _update_preview_text(self) -> None:
        is_current = self._previewed == self._get_preview_settings()
        running_text = "Stop the preview" if is_current else "Update the preview"
        self.preview_button.setText(running_text if self.preview else "Preview")

    def _update_buttons(self) -> None:
        settings, is_idle = self.form.get_settings(), not self._is_busy
        self.record_button.setEnabled(is_idle and bool(self.recording or settings.can))
        self.preview_button.setEnabled(
            is_idle and bool(self.preview or settings.can or settings.camera)
        )
        self._update_preview_text()

    def _update_controls(self) -> None:
        is_recording = self.recording is not None
        self.record_button.setText("Stop" if is_recording else "Record")
        self.record_button.setStyleSheet(_BUTTON_STYLE % ("#555" if is_recording else "#c62828"))
        self.preview_button.setVisible(not is_recording)
        self.mark_button.setVisible(is_recording)
        self.mark_button.setEnabled(is_recording)
        self.plots.setVisible(bool(self.recording or self.preview))
        self._settings_widget.setVisible(not is_recording)  # Frees space for warnings.
        self._update_buttons()
        if self.recording or self.preview:
            self.video.show_message("Waiting for the camera.")
        else:
            self.status_tiles.show_status(None)
            self.video.show_message("Opening the sources…" if self._is_busy else _IDLE_TEXT)
