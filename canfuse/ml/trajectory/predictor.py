"""Trajectory predictions for playback. The predictor is stateless, and so thread-safe."""

from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from canfuse.drawing.birdseye import Heatmap
from canfuse.drawing.canvas import Colour
from canfuse.drawing.overlay import PredictedTrajectory
from canfuse.ml.trajectory import grid
from canfuse.scene.scene import Scene

if TYPE_CHECKING:
    from canfuse.ml.trajectory.model import PathModel


class TrajectoryPredictor:
    def __init__(self, model: PathModel, scene: Scene, colour: Colour) -> None:
        self.model, self._scene, self._colour = model, scene, colour
        # The overlay and the BEV panel request the same times.
        self.predict_trajectory = lru_cache(maxsize=8)(self._predict_trajectory)

    def _predict_trajectory(self, time_s: float) -> PredictedTrajectory:
        """Return the prediction at `time_s`, which has no points where odometry is missing."""
        if not self._has_odometry(time_s):
            return PredictedTrajectory(
                self.model.name, self._colour, np.empty((0, 0)), np.empty((0, 0))
            )
        return PredictedTrajectory(
            self.model.name, self._colour, *self.model.predict_curves(self._scene, time_s)
        )

    def compute_heatmap(self, time_s: float) -> Heatmap | None:
        if not self._has_odometry(time_s):
            return None
        corner_m = complex(-grid.BEHIND_M, -grid.ASIDE_M)
        return Heatmap(
            self.model.compute_heatmap(self._scene, time_s), corner_m, grid.ROW_M, grid.COLUMN_M
        )

    def _has_odometry(self, time_s: float) -> bool:
        return bool(self._scene.odometry and self._scene.odometry.contains_interval(time_s, time_s))
