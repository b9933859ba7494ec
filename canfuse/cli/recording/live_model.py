"""`record --model`: a steering model in a subprocess, which is a client of the recorder.

The recorder's process therefore loads no torch, and outlives a failure of the model.
"""

import math
import signal
import threading
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from canfuse.errors import CancelledError, InputError, describe_error
from canfuse.hints import Message, Option
from canfuse.jobs.runner import JobError, run_in_subprocess
from canfuse.ml.registry import read_metadata
from canfuse.ml.steering.metadata import SteeringMetadata
from canfuse.progress import Progress
from canfuse.signals.display import format_quantity
from canfuse.storage.home import resolve_model_path

_POLL_INTERVAL_S = 0.03
_PREDICTION_TIMEOUT_S = 2.0


class LiveModel:
    """The constructor validates `model` from its metadata, so that recording starts at once."""

    def __init__(self, model: str, *, has_camera: bool) -> None:
        self._directory = resolve_model_path(model)
        self.name = self._directory.name
        metadata = read_metadata(self._directory)
        if not isinstance(metadata, SteeringMetadata) or metadata.network.depth:
            raise InputError(
                f"Model '{self.name}' cannot run in the car: it is not a steering model, or it "
                "requires depth images.",
                "Select another model.",
            )
        if not has_camera:
            raise InputError(t"{Option('model', model)} needs a {Option('camera')}.")
        self._network = metadata.network
        self.warnings: list[str] = []
        self._prediction = (-math.inf, math.nan)  # The monotonic time, and the value.
        self._progress = Progress()
        self._thread: threading.Thread | None = None

    def format_prediction(self) -> str | None:
        """Return the latest prediction with its unit, or None without a recent one."""
        time_s, value = self._prediction
        if time.monotonic() - time_s >= _PREDICTION_TIMEOUT_S:
            return None
        if self._network.target == "steering_deg":
            return f"{round(value):+}°"
        return format_quantity(value, self._network.stored_target_unit)

    def start(self, drive_directory: Path) -> None:
        """Start predicting on the recording in `drive_directory`, unless already started."""
        if not self._thread:
            self._thread = threading.Thread(target=self._run, args=(drive_directory,))
            self._thread.start()

    def close(self) -> None:
        self._progress.cancel()
        if self._thread:
            self._thread.join()
        if not (self.warnings or math.isfinite(self._prediction[1])):
            self.warnings.append(
                f"Model '{self.name}' made no prediction. It needs a few seconds to load, camera "
                "frames, and the signals that it was trained with."
            )

    def _run(self, drive_directory: Path) -> None:
        try:
            run_in_subprocess(
                _predict_steering,
                drive_directory,
                self._directory,
                on_prediction=self._store_prediction,
                progress=self._progress,
            )
        except CancelledError:
            pass
        except (InputError, JobError) as error:
            cause = describe_error(error) if isinstance(error, InputError) else str(error)
            self.warnings.append(
                Message(t"Model '{self.name}' stopped, which does not end the recording: {cause}")
            )

    def _store_prediction(self, value: float) -> None:
        self._prediction = (time.monotonic(), value)


def _predict_steering(
    drive_directory: Path,
    model_directory: Path,
    *,
    on_prediction: Callable[[float], None],
    progress: Progress,
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole process group.
    from canfuse.playback.live import open_live_overlay
    from canfuse.recording.remote import Recording

    recording, last_frame_s = Recording(drive_directory), 0.0
    with closing(open_live_overlay(None, model_directory)) as overlay:
        while recording.is_running():
            progress.raise_if_cancelled()
            if (status := recording.status()) and (frame := recording.picture(last_frame_s)):
                last_frame_s = frame.time_s
                overlay.submit_frame(frame.rgb, status)
                if math.isfinite(overlay.predicted_value):
                    on_prediction(overlay.predicted_value)
            time.sleep(_POLL_INTERVAL_S)
