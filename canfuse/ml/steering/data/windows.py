"""The window of preceding frames of each frame, shared by training, evaluation and playback."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from canfuse.arrays import Bools, Floats, Ints, find_nearest_indices
from canfuse.ml.spec import NetworkSpec

_GAP_PERIODS = 4  # A few dropped frames do not end a run.
_MIN_GAP_S = 0.25


def compute_run_indices(time_s: Floats, period_s: float) -> Ints:
    """Return the index of the contiguous run that each frame belongs to."""
    is_gap = np.diff(time_s, prepend=time_s[:1]) > max(_GAP_PERIODS * period_s, _MIN_GAP_S)
    return is_gap.cumsum()


@dataclass(frozen=True)
class FrameWindows:
    spec: NetworkSpec
    previous_rows: Ints  # The row one step earlier; the row itself at the start of a run.

    @classmethod
    def from_times(cls, spec: NetworkSpec, time_s: Floats, run_indices: Ints) -> Self:
        """Link rows to their predecessors. `run_indices` is sorted, as is `time_s` in a run."""
        previous_rows = np.arange(len(time_s))
        edges = (
            np.flatnonzero(np.diff(run_indices, prepend=-1, append=-1)) if spec.frames > 1 else ()
        )
        for start, end in pairwise(edges):
            run_time_s = time_s[start:end]
            # The factor 1.001 breaks ties independently of timestamp rounding.
            nearest = find_nearest_indices(run_time_s, run_time_s - 1.001 * spec.step_s)
            preceding = np.arange(len(run_time_s) - 1)
            later_nearest: Ints = nearest[1:]
            run_previous_rows: Ints = np.minimum(later_nearest, preceding)
            previous_rows[start + 1 : end] = start + run_previous_rows
        return cls(spec, previous_rows)

    def get_frame_rows(self, rows: Ints) -> Ints:
        """Return (rows, frames) indices, oldest first, padded with the run's first frame."""
        window_rows = [rows]
        for _ in range(self.spec.frames - 1):
            window_rows.append(self.previous_rows[window_rows[-1]])
        return np.stack(window_rows[::-1], axis=1)

    def get_timestep_rows(self, rows: Ints) -> Ints:
        """Return the (rows, timesteps) indices whose features form each prediction."""
        window_rows = self.get_frame_rows(rows)[:, -self.spec.timestep_count :]
        for column in reversed(range(window_rows.shape[1] - 1)):
            is_missing = ~self.has_features(window_rows[:, column])
            window_rows[is_missing, column] = window_rows[is_missing, column + 1]
        return window_rows

    def has_features(self, rows: Ints) -> Bools:
        """Return which `rows` can be encoded. The first frame of a run has no optical flow."""
        return (self.previous_rows[rows] != rows) | (self.spec.images_per_timestep == 1)

    def has_full_history(self) -> Bools:
        """Return which rows have their entire window within their run."""
        rows: Ints = np.arange(len(self.previous_rows))
        for _ in range(self.spec.frames - 2):
            rows = self.previous_rows[rows]
        return (self.previous_rows[rows] != rows) | (self.spec.frames == 1)
