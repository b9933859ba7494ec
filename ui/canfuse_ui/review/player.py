"""The player: video with the overlay, timeline and signal plots."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QSplitter, QStackedWidget

from canfuse.arrays import Image
from canfuse_ui.common.settings import get_settings
from canfuse_ui.common.video import FrameWorker
from canfuse_ui.common.view_options import STYLE_KEYS, read_view_style
from canfuse_ui.common.widgets import create_column, create_label, wrap_in_widget
from canfuse_ui.plots.panel import PlotPanel
from canfuse_ui.review.session import ReviewSession
from canfuse_ui.review.viewer import Viewer

_MIN_SEEK_PREVIEW_S = 1.0  # A longer seek shows a thumbnail until the frame is decoded.
_FRAME_CACHE_BYTES = 256 << 20
_SPLITTER_SIZES = (560, 440)
_MAX_WIDGET_SIZE_PX = 2**24 - 1  # Qt's QWIDGETSIZE_MAX, which removes a size limit.


class Player(QSplitter):
    def __init__(self, session: ReviewSession) -> None:
        super().__init__(Qt.Orientation.Vertical)
        self.session, self.clock = session, session.clock
        self.displayed_frame_index: int | None = None  # Of the last decoded frame.
        self._last_request: tuple[int | None, int, int] = (None, 0, 0)
        self._seek_index: int | None = None
        self._skips_slow_models = False

        self.viewer = Viewer(session)
        self.video, self.scene = self.viewer.video, self.viewer.scene
        self.transport = self.viewer.transport
        self.timeline = self.transport.timeline
        self.plots = PlotPanel(session)
        self.trim_notice = create_label(wrap=True)
        self.plot_stack = QStackedWidget()
        self.plot_stack.addWidget(self.plots)
        upper_layout = create_column(self.viewer, self.trim_notice)
        upper_layout.setStretchFactor(self.viewer, 1)
        self._upper_pane = wrap_in_widget(upper_layout)
        self.addWidget(self._upper_pane)
        self.addWidget(self.plot_stack)
        self.setCollapsible(0, False)
        self.setSizes(_SPLITTER_SIZES)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)

        self._worker = self._start_worker()
        self.clock.position_changed.connect(self._on_position_changed)
        self.clock.playing_changed.connect(self._on_playing_changed)
        session.reloaded.connect(self._on_reloaded)
        session.overlay_changed.connect(self._redraw_frame)
        get_settings().changed.connect(self._on_setting_changed)
        self.timeline.frame_hovered.connect(self._prefetch_frames)
        self.video.resized.connect(self._on_position_changed)
        self._update_upper_pane()
        self._redraw_frame()

    def stop(self) -> None:
        self.clock.set_playing(False)
        self.viewer.close()
        self.plots.stop()
        self._worker.stop()
        self.scene.stop()

    def _start_worker(self) -> FrameWorker:
        self.video.setVisible(len(self.session.playback.frames) > 0)
        playback = self.session.playback
        playback.style = read_view_style(playback.cameras.others)
        playback.cameras.set_cache_size(_FRAME_CACHE_BYTES)

        def render_frame(frame_index: int, width: int, height: int) -> Image:
            return playback.render(
                frame_index, width, height, skip_slow_models=self._skips_slow_models
            )

        def render_preview(frame_index: int, width: int, height: int) -> Image | None:
            if self._skips_slow_models:
                return None
            return playback.render_without_predictions(frame_index, width, height)

        worker = FrameWorker(
            self, render_frame, playback.close, render_preview, playback.prefetch_frames
        )
        worker.frame_rendered.connect(self._on_frame_rendered)
        worker.failed.connect(self.video.show_message)
        worker.start()
        return worker

    def _update_upper_pane(self) -> None:
        """Show the trim, and leave the height to the plots if there is no video or scene."""
        self.trim_notice.setText(self.session.describe_trim())
        self.trim_notice.setVisible(bool(self.trim_notice.text()))
        has_view = bool(len(self.session.playback.frames) or self.session.playback.scene)
        had_view = self._upper_pane.maximumHeight() == _MAX_WIDGET_SIZE_PX
        notice_px = 2 * self.fontMetrics().height() * bool(self.trim_notice.text())
        compact_px = self.transport.sizeHint().height() + notice_px
        self._upper_pane.setMaximumHeight(_MAX_WIDGET_SIZE_PX if has_view else compact_px)
        if has_view and not had_view:
            self.setSizes(_SPLITTER_SIZES)

    def _on_reloaded(self) -> None:
        self._worker.frame_rendered.disconnect()
        self._worker.stop()
        self._worker.deleteLater()
        self._worker, self.displayed_frame_index = self._start_worker(), None
        self._update_upper_pane()
        self._redraw_frame()

    def _on_setting_changed(self, key: str) -> None:
        if key in STYLE_KEYS and not self.session.is_stopped:
            playback = self.session.playback
            playback.style = read_view_style(playback.cameras.others)
            self._redraw_frame()

    def _prefetch_frames(self, frame_index: int) -> None:
        """Decode around the pointer. During playback, that would move the decoder away."""
        if not self.clock.is_playing:
            self._worker.request_prefetch(frame_index)

    def _redraw_frame(self) -> None:
        self._last_request = (None, 0, 0)
        self._on_position_changed()

    def _on_position_changed(self) -> None:
        clock, playback = self.clock, self.session.playback
        previous_index, frame_index = self._last_request[0], clock.frame_index
        if (request := (frame_index, *self.video.get_size_px())) == self._last_request:
            return
        self._last_request = request
        if frame_index is None:
            self.video.show_message("There is no video at this time.")
            return
        if has_seeked := previous_index is not None and self._is_distant(
            frame_index, previous_index
        ):
            self._seek_index = frame_index
        self._worker.request_frame(frame_index, *self.video.get_size_px())
        self._prefetch_frames(frame_index)
        thumbnail = (
            playback.render_thumbnail(frame_index, *self.video.get_size_px())
            if has_seeked and not playback.is_frame_cached(frame_index)
            else None
        )
        if thumbnail is not None:
            self.video.show_image(thumbnail)

    def _is_distant(self, first_index: int, second_index: int) -> bool:
        time_s = self.session.playback.frames.time_s
        return bool(abs(time_s[first_index] - time_s[second_index]) > _MIN_SEEK_PREVIEW_S)

    def _on_frame_rendered(self, frame_index: int, image: Image) -> None:
        # A frame requested before the last seek would briefly show the old position.
        is_stale = self._seek_index is not None and self._is_distant(frame_index, self._seek_index)
        if self.clock.frame_index is not None and (
            frame_index == self.clock.frame_index or not is_stale
        ):
            self.displayed_frame_index, self._seek_index = frame_index, None
            self.video.show_image(image)

    def _on_playing_changed(self, is_playing: bool) -> None:
        self._skips_slow_models = is_playing
        if not is_playing:
            self._redraw_frame()
