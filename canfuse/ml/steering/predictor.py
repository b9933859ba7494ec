"""Steering inference during playback, on a background thread if the model is slow."""

import math
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING

import numpy as np

from canfuse.arrays import Image, find_nearest_indices
from canfuse.drawing.overlay import draw_heatmap
from canfuse.drive.drive import Drive
from canfuse.ml.steering.data.examples import sample_inputs
from canfuse.ml.steering.data.frames import preprocess_frame
from canfuse.progress import Progress
from canfuse.video.reader import VideoFrame

if TYPE_CHECKING:
    from canfuse.ml.steering.model import Model

_MAX_SYNCHRONOUS_LATENCY_S = 0.008  # A slower model would lower the playback frame rate.
_MAX_UNTHROTTLED_LATENCY_S = 0.03
_MAX_THROTTLE_S = 0.25  # A longer task was probably the first, or decoded after a seek.
_MAX_AGE_S = 2.0
_HORIZON_TOLERANCE_S = 0.25


class SteeringPredictor:
    """Fills `values`, one prediction of `target` per row of the timeline, as frames are shown.

    A prediction is stored at its target time: the time of its source frame plus the horizon.
    """

    def __init__(self, model: Model, drive: Drive) -> None:
        self.model, self._spec = model, model.metadata.network
        self.target, self.unit = self._spec.target, self._spec.stored_target_unit
        self._frames, self._time_s = drive.timeline, drive.timeline.time_s
        self._inputs = sample_inputs(drive, self._spec.inputs, self._time_s)
        self.values = np.full(len(self._time_s), np.nan)
        source_time_s = self._time_s - self._spec.horizons_s[0]
        self._source_rows = find_nearest_indices(self._time_s, source_time_s)
        self._has_source = (
            np.abs(self._time_s[self._source_rows] - source_time_s) < _HORIZON_TOLERANCE_S
        )
        self._latest_row = 0
        self._latency_s = math.inf
        self._exit_stack = ExitStack()
        self._streaming = self._exit_stack.enter_context(
            model.open_predictor(self._frames, self._inputs)
        )
        self._worker = self._exit_stack.enter_context(closing(BackgroundWorker()))

    def close(self) -> None:
        self._exit_stack.close()

    def process_frame(self, row: int, frame: VideoFrame, *, allow_async: bool) -> None:
        """Predict `row`. With `allow_async`, a slow model runs in a thread or skips the frame."""
        if math.isfinite(self.values[row]):
            return
        is_busy = self._worker.is_busy(wait=not allow_async)
        is_busy |= allow_async and self._worker.is_throttled()
        has_history = self._spec.frames > 1 or self._spec.horizons_s[0] > 0
        if has_history or not is_busy:
            self._add_image(row, frame)
        if is_busy or not self._has_source[row]:
            return
        if allow_async and not (
            self._latency_s < _MAX_SYNCHRONOUS_LATENCY_S
            and self._streaming.has_images(self._source_rows[row])
        ):
            self._worker.start(lambda: self._predict_row(row))
        else:
            self._predict_row(row)

    def process_frames(self, frames_by_row: Mapping[int, VideoFrame]) -> None:
        """Predict ascending rows in one batch, which is several times faster than one by one."""
        self._worker.is_busy(wait=True)
        for row, frame in frames_by_row.items():
            self._add_image(row, frame)
        rows = np.array(list(frames_by_row))
        if len(rows := rows[self._has_source[rows] & np.isnan(self.values[rows])]):
            self.values[rows] = self._streaming.predict(self._source_rows[rows])[:, 0]
            self._latest_row = int(rows[-1])

    def process_all_frames(self, progress: Progress) -> None:
        """Predict the missing rows batch by batch, so that a cancelled run keeps its results."""
        missing_rows = np.flatnonzero(self._has_source & np.isnan(self.values))
        progress.start_stage(f"Running {self.model.name}", len(missing_rows))
        with self.model.open_predictor(self._frames, self._inputs) as streaming:
            for rows in self.model.iter_batches(missing_rows, progress):
                self.values[rows] = streaming.predict(self._source_rows[rows])[:, 0]

    def get_latest_value(self, row: int) -> float:
        """Return the prediction for `row` or, while that is pending, a recent one."""
        is_recent = 0 <= self._time_s[row] - self._time_s[self._latest_row] < _MAX_AGE_S
        use_latest = is_recent and math.isnan(self.values[row])
        return float(self.values[self._latest_row if use_latest else row])

    def draw_saliency(self, image: Image, row: int, frame: VideoFrame) -> None:
        if not self._spec.uses_images or self.model.network.is_opaque:
            return
        self._worker.is_busy(wait=True)
        crop = self._spec.crop
        self._add_image(row, frame)
        saliency_map = self._streaming.compute_saliency(row)
        draw_heatmap(
            image[round(crop.top * len(image)) : round(crop.bottom * len(image))], saliency_map
        )

    def _add_image(self, row: int, frame: VideoFrame) -> None:
        """Spare the predictor from decoding `frame` again, unless it also needs the depth."""
        if self._spec.uses_images and not self._spec.depth:
            self._streaming.images[row] = preprocess_frame(frame, self._spec.crop)

    def _predict_row(self, row: int) -> None:
        start_s = time.perf_counter()
        self.values[row] = self._streaming.predict(self._source_rows[row : row + 1])[0, 0]
        self._latest_row, self._latency_s = row, time.perf_counter() - start_s


class BackgroundWorker:
    """Runs one task at a time without a queue, so that no result is stale."""

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(1)
        self._pending: Future[None] | None = None
        self._throttle_end_s = -math.inf

    def close(self) -> None:
        self._executor.shutdown()

    def is_busy(self, *, wait: bool = False) -> bool:
        """Return whether a task is running, and raise the exception of a finished one."""
        if self._pending and (wait or self._pending.done()):
            pending, self._pending = self._pending, None
            pending.result()
        return self._pending is not None

    def is_throttled(self) -> bool:
        """Return whether the last task was slow, and ended less than its duration ago.

        Waiting for that limits a model to half of the CPU time, and leaves the rest to decoding.
        """
        return time.perf_counter() < self._throttle_end_s

    def start(self, task: Callable[[], None]) -> None:
        self._pending = self._executor.submit(self._run_task, task)

    def _run_task(self, task: Callable[[], None]) -> None:
        start_s = time.perf_counter()
        task()
        if (duration_s := time.perf_counter() - start_s) > _MAX_UNTHROTTLED_LATENCY_S:
            self._throttle_end_s = start_s + duration_s + min(duration_s, _MAX_THROTTLE_S)
