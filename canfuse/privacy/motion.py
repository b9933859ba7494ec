"""Testing whether series are the two coordinates of the vehicle, by agreement with its speed."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from canfuse.arrays import Bools, Floats
from canfuse.signals.series import Signal

_MAX_INTERVAL_COUNT = 400
_MIN_INTERVAL_COUNT = 25
_RUN_LENGTH = 8
_MIN_AUTOCORRELATION = 0.4
_MIN_SPEED_MPS = 2.0
_RESIDUAL_QUANTILE = 0.75
_MAX_RESIDUAL = 0.12  # Relative, of the squared distance: 6% of the speed.
_MIN_DIRECTION_CHANGE = 0.3  # In the squared cosine of the course.


@dataclass(frozen=True)
class Intervals:
    """Time intervals in which the vehicle moves, with the distance covered in each."""

    start_s: Floats
    end_s: Floats
    distance_m: Floats

    @classmethod
    def from_speed(cls, speed: Signal | None) -> Self:
        if speed is None or len(speed := speed.drop_invalid()) < 2:
            return cls(np.empty(0), np.empty(0), np.empty(0))
        time_s, speed_mps = speed.time_s, np.abs(speed.values.astype(np.float64))
        steps_s = np.where(np.diff(time_s) <= speed.gap_s, np.diff(time_s), 0)
        mean_speed_mps = (speed_mps[1:] + speed_mps[:-1]) / 2
        odometer_m = np.r_[0, np.cumsum(steps_s * mean_speed_mps)]
        moving_s = steps_s[mean_speed_mps > _MIN_SPEED_MPS].sum()
        # Whole seconds, since most receivers update at 1 Hz.
        duration_s = float(np.clip(moving_s // 40, 1, 4))
        indices = np.unique((time_s - time_s[0]) // duration_s)
        start_s = time_s[0] + indices * duration_s
        start_m, end_m = (np.interp(t, time_s, odometer_m) for t in (start_s, start_s + duration_s))
        is_moving = end_m - start_m > _MIN_SPEED_MPS * duration_s
        rows = np.flatnonzero(is_moving & (start_s + duration_s <= time_s[-1]))
        # Decimate in runs, so that most intervals keep their successor.
        stride = len(rows) // _MAX_INTERVAL_COUNT + 1
        rows = rows[np.arange(len(rows)) // _RUN_LENGTH % stride == 0]
        return cls(start_s[rows], start_s[rows] + duration_s, (end_m - start_m)[rows])

    def __len__(self) -> int:
        return len(self.start_s)

    def compute_slopes(self, time_s: Floats, values: Floats) -> Floats:
        """Return the change per metre in each interval, or NaN outside `time_s`."""
        start, end = (
            np.interp(times_s, time_s, values, left=np.nan, right=np.nan)
            for times_s in (self.start_s, self.end_s)
        )
        return (end - start) / self.distance_m


def find_orthogonal_pairs(slopes: Floats, max_scale_ratio: float = np.inf) -> list[tuple[int, int]]:
    """Return the pairs of rows (u, v) of `slopes` for which a·u² + b·v² = 1, with a, b > 0.

    That holds for the two coordinates of a position, in any unit, and `slopes` (series,
    intervals) is their change per metre. The course must vary, since on a straight road a
    coordinate is proportional to the odometer. sqrt(a/b) is within `max_scale_ratio` of 1.
    """
    rows = np.flatnonzero(_select_smooth_rows(slopes))
    if len(rows) < 2:
        return []
    scales = np.nanquantile(np.abs(slopes[rows]), 0.95, axis=1)
    squares = np.minimum((slopes[rows] / scales[:, None]) ** 2, 1.5)
    is_valid = np.isfinite(squares).astype(np.float64)
    squares = np.nan_to_num(squares)
    # The normal equations of all pairs at once, each over the intervals that both series cover.
    counts, cross = is_valid @ is_valid.T, squares @ squares.T
    sums, norms = squares @ is_valid.T, squares**2 @ is_valid.T
    with np.errstate(all="ignore"):
        weights = (sums * norms.T - sums.T * cross) / (norms * norms.T - cross**2)
        mean_square_error = 1 - (weights * sums + weights.T * sums.T) / counts
    is_candidate = (np.minimum(weights, weights.T) > _MIN_DIRECTION_CHANGE) & (
        (mean_square_error < 0.08) & (counts >= _MIN_INTERVAL_COUNT)
    )
    pairs = []
    for first, second in zip(*np.nonzero(np.triu(is_candidate, 1)), strict=True):
        is_shared = (is_valid[first] * is_valid[second]).astype(bool)
        pair_weights: Floats = np.array([weights[first, second], weights[second, first]])
        pair_squares: Floats = squares[[first, second]]
        shared_squares: Floats = pair_squares[:, is_shared]
        terms: Floats = pair_weights[:, None] * shared_squares
        residual = np.quantile(np.abs(terms.sum(axis=0) - 1), _RESIDUAL_QUANTILE)
        direction_change = np.ptp(np.quantile(terms, (0.1, 0.9), axis=1), axis=0).min()
        scale_ratio = np.divide(*(np.sqrt(pair_weights) / scales[[first, second]]))
        # Few intervals can fit by chance, so they must fit more closely.
        max_residual = _MAX_RESIDUAL * min(counts[first, second] / 40, 1) * min(direction_change, 1)
        if (
            residual < max_residual
            and direction_change > _MIN_DIRECTION_CHANGE
            and 1 / max_scale_ratio < scale_ratio < max_scale_ratio
        ):
            pairs.append((int(rows[first]), int(rows[second])))
    return pairs


def _select_smooth_rows(slopes: Floats) -> Bools:
    """Return which rows change often and keep their direction, unlike noise or a counter."""
    valid_counts = np.isfinite(slopes).sum(axis=1)
    signs = np.sign(np.nan_to_num(slopes))
    changing_counts = np.count_nonzero(signs, axis=1)
    agreement_counts = (signs[:, 1:] * signs[:, :-1]).sum(axis=1)
    is_changing = (valid_counts >= _MIN_INTERVAL_COUNT) & (changing_counts > valid_counts / 2)
    is_smooth: Bools = is_changing & (agreement_counts > _MIN_AUTOCORRELATION * changing_counts)
    return is_smooth
