"""The bird's-eye view: the road map, other agents and trajectories."""

from canfuse.arrays import Image
from canfuse_ui.common.video import FrameWorker, VideoView
from canfuse_ui.review.session import ReviewSession

_REDRAW_INTERVAL_S = 0.04  # The redraw interval of a drive without video.


class SceneView(VideoView):
    def __init__(self, session: ReviewSession) -> None:
        super().__init__()
        self._session = session
        self._last_request: tuple[float, int, int] | None = None
        self.displayed_time_s: float | None = None
        self.setMinimumSize(120, 180)
        self.setToolTip(
            "Green: the ego vehicle and its actual trajectory. Each model has its own colour.\n"
            "Blue: the route. Amber and red: intent regions from turn signals and brake lights."
        )
        self._worker = FrameWorker(self, self._render_scene)
        self._worker.frame_rendered.connect(self._on_frame_rendered)
        self._worker.failed.connect(self.show_message)
        self._worker.start()
        session.clock.position_changed.connect(self._on_position_changed)
        session.reloaded.connect(self._redraw_scene)
        session.overlay_changed.connect(self._redraw_scene)
        self.resized.connect(self._on_position_changed)
        if not session.playback.scene:
            self.hide()

    def stop(self) -> None:
        self._worker.stop()

    def _render_scene(self, time_s: float, width: int, height: int) -> Image | None:
        playback = self._session.playback  # It may have been replaced since the request.
        return playback.render_scene(time_s, width, height) if playback.scene else None

    def _redraw_scene(self) -> None:
        self.setVisible(self._session.playback.scene is not None)
        self._last_request = None
        self._on_position_changed()

    def _on_position_changed(self) -> None:
        clock = self._session.clock
        if not self._session.playback.scene:
            return
        time_s = (
            clock.time_s - clock.time_s % _REDRAW_INTERVAL_S if clock.is_playing else clock.time_s
        )
        if (frame_index := clock.frame_index) is not None:
            time_s = float(clock.frames.time_s[frame_index])
        if (request := (time_s, *self.get_size_px())) != self._last_request:
            self._last_request = request
            self._worker.request_frame(*request)

    def _on_frame_rendered(self, time_s: float, image: Image | None) -> None:
        if image is not None:
            self.displayed_time_s = time_s
            self.show_image(image)
