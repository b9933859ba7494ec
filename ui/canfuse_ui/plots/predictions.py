"""The models' curves, and the background job that fills them in over the whole drive."""

from typing import TYPE_CHECKING

import numpy as np
from PySide6.QtCore import QObject, QTimer
from PySide6.QtGui import QColor

from canfuse.arrays import Floats
from canfuse.drawing.overlay import get_model_colour
from canfuse.progress import Progress
from canfuse.signals.pyramid import MinMaxPyramid
from canfuse.signals.series import Signal
from canfuse_ui.common.jobs import JobThread
from canfuse_ui.plots.model import PlotModel
from canfuse_ui.plots.series import ModelSeries, Series

if TYPE_CHECKING:
    from canfuse.playback.renderer import Playback

_POLL_INTERVAL_MS = 700
_MAX_GAP_S = 1.0


class PredictionUpdater(QObject):
    """Runs the models only while the playhead is still, so that playback stays smooth."""

    def __init__(self, model: PlotModel) -> None:
        super().__init__(model)
        self._model, self._session = model, model.session
        self._job: JobThread | None = None
        self._finished_playback: Playback | None = None  # Fully predicted, or failed.
        self._job_playback = self._session.playback
        self._predicted_count = 0
        self._has_moved = False
        self._timer = QTimer(self, interval=_POLL_INTERVAL_MS)
        self._timer.timeout.connect(self._on_timeout)
        self._session.clock.position_changed.connect(self._cancel_job)
        self._session.reloaded.connect(self._on_reloaded)
        self._on_reloaded()

    def stop(self) -> None:
        self._timer.stop()
        if self._job:
            self._job.cancel()
            self._job.wait()

    def _update_series(self) -> None:
        playback = self._session.playback
        self._predicted_count = self._count_predictions()
        series_by_target: dict[str, ModelSeries] = {}
        for index, predictor in enumerate(playback.predictors):
            name, unit, values = predictor.model.name, predictor.unit, predictor.values.copy()
            errors = values - playback.gauges.sample_signal(predictor.target)
            series = series_by_target.setdefault(predictor.target, ModelSeries([], []))
            series.predictions.append(self._create_series(index, name, "predicted", values, unit))
            series.errors.append(self._create_series(index, f"Error of {name}", "", errors, unit))
        self._model.set_model_series(series_by_target)

    def _create_series(
        self, index: int, title: str, qualifier: str, values: Floats, unit: str
    ) -> Series:
        time_s = self._session.playback.frames.time_s
        signal = Signal(f"{index}: {title}", time_s, values, unit, gap_s=_MAX_GAP_S).drop_invalid()
        colour = QColor(*get_model_colour(index))
        return Series(signal, MinMaxPyramid(signal), title, qualifier, colour=colour)

    def _count_predictions(self) -> int:
        predictors = self._session.playback.predictors
        return sum(int(np.isfinite(predictor.values).sum()) for predictor in predictors)

    def _on_reloaded(self) -> None:
        self._cancel_job()
        self._update_series()
        if self._session.playback.predictors and not self._session.is_stopped:
            self._timer.start()
        else:
            self._timer.stop()

    def _cancel_job(self) -> None:
        self._has_moved = True
        if self._job:
            self._job.cancel()

    def _on_timeout(self) -> None:
        if self._count_predictions() != self._predicted_count:
            self._update_series()
        playback, has_moved, self._has_moved = self._session.playback, self._has_moved, False
        if has_moved or self._job or playback is self._finished_playback:
            return

        def run_predictors(progress: Progress) -> None:
            for predictor in playback.predictors:
                predictor.process_all_frames(progress)

        self._job, self._job_playback = JobThread(self, run_predictors), playback
        self._job.succeeded.connect(self._on_job_ended)
        self._job.failed.connect(self._on_job_ended)
        self._job.failed.connect(self._model.failed)
        self._job.finished.connect(self._on_thread_finished)
        self._job.start()

    def _on_job_ended(self) -> None:
        self._finished_playback = self._job_playback

    def _on_thread_finished(self) -> None:
        self._job = None
