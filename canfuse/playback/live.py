"""The overlay on a running recording's camera, with an optional model's prediction."""

import math
import time
from collections import deque
from typing import TYPE_CHECKING

import av

from canfuse.arrays import Image
from canfuse.drawing.gauges import GaugeValues
from canfuse.drawing.overlay import OverlayGeometry, OverlayValues, draw_overlay
from canfuse.drawing.style import DEFAULT_STYLE
from canfuse.drive.drive import Drive
from canfuse.errors import InputError
from canfuse.ml.steering.data.frames import preprocess_frame
from canfuse.ml.steering.predictor import BackgroundWorker
from canfuse.playback.models import Prediction, split_predictions
from canfuse.playback.renderer import get_overlay_geometry
from canfuse.recording.status import RecorderStatus
from canfuse.storage.home import PathLike
from canfuse.vehicle.kinematics import SteeringModel
from canfuse.vehicle.profile import DEFAULT_STEERING_RATIO, DEFAULT_WHEELBASE_M
from canfuse.video.camera import Camera
from canfuse.video.reader import VideoFrame

if TYPE_CHECKING:
    from canfuse.ml.steering.model import Model

# For a preview, which has no drive.
_DEFAULT_GEOMETRY = OverlayGeometry(
    Camera(), SteeringModel(DEFAULT_WHEELBASE_M, DEFAULT_STEERING_RATIO)
)


class LiveOverlay:
    """Runs inference on a background thread, on the latest frames whenever that thread is idle."""

    def __init__(self, drive: Drive | None, model: Model | None) -> None:
        if model and model.metadata.network.depth:
            raise InputError(
                f"Model '{model.name}' requires depth images, which a camera does not provide.",
                "Select another model.",
            )
        self._geometry = _DEFAULT_GEOMETRY if drive is None else get_overlay_geometry(drive)
        self._model = model
        self._history: deque[tuple[float, Image, list[float]]] = deque()
        self._worker = BackgroundWorker()
        self.predicted_value = math.nan
        self.style = DEFAULT_STYLE

    def close(self) -> None:
        self._worker.close()

    def submit_frame(self, rgb: Image, status: RecorderStatus) -> VideoFrame:
        """Return `rgb` as a frame, and start updating `predicted_value` if there is a model."""
        frame = VideoFrame(av.VideoFrame.from_ndarray(rgb, format="rgb24"), {})
        if self._model:
            self._start_prediction(self._model, frame, status)
        return frame

    def _start_prediction(self, model: Model, frame: VideoFrame, status: RecorderStatus) -> None:
        spec, now_s = model.metadata.network, time.monotonic()
        inputs = [status.signals.get(name, math.nan) for name in spec.inputs]
        self._history.append((now_s, preprocess_frame(frame, spec.crop), inputs))
        while now_s - self._history[0][0] > spec.history_s:
            self._history.popleft()
        time_s, images, signals = zip(*self._history, strict=True)

        def update_prediction() -> None:
            self.predicted_value = float(model.predict_latest(time_s, images, signals)[0])

        if not (self._worker.is_busy() or self._worker.is_throttled()):
            self._worker.start(update_prediction)

    def render(self, rgb: Image, status: RecorderStatus, width: int, height: int) -> Image:
        """Return `rgb` with the overlay, at the largest size that fits in `width` x `height`."""
        frame = self.submit_frame(rgb, status)
        scale = min(width / rgb.shape[1], height / rgb.shape[0])
        image = frame.to_display_rgb(*(max(int(side * scale), 2) for side in rgb.shape[1::-1]))
        model, gauges = self._model, GaugeValues(status.signals)
        predicted_deg, readouts = split_predictions(
            [Prediction(model.name, model.metadata.network, self.predicted_value)] if model else [],
            gauges.get_value,
            self.style.speed_unit,
        )
        overlay_values = OverlayValues(gauges, predicted_deg, readouts=readouts)
        draw_overlay(image, overlay_values, self._geometry, self.style)
        return image


def open_live_overlay(drive: Drive | None, model: PathLike | None) -> LiveOverlay:
    if model is None:
        return LiveOverlay(drive, None)
    from canfuse.ml.steering.model import load_steering_model

    return LiveOverlay(drive, load_steering_model(model))
