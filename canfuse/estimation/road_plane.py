"""The distance driven in camera heights, from the triangulated points on the road.

Bundle adjustment leaves the unit of length free, and lets it drift. The points on the road are all
one camera height below the camera, so they form a peak in each step's histogram of heights. The
Viterbi algorithm follows that peak through the chunk.
"""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d

from canfuse.arrays import Bools, Floats, Ints, Numbers
from canfuse.odometry.lens_adjustment import LensAdjuster, LensParameters, TriangulatedPoints
from canfuse.odometry.reconstruction import Reconstruction

_KERNEL_SCALES = (2, 1, 1)
_LOG_HEIGHTS = np.arange(-6, 0.5, 0.05)  # The histogram's bins, in typical scene depths.
_PEAK_SIGMA_BINS = 1.3
_MAX_LATERAL_HEIGHTS = 3.0  # The half width of the corridor that contains the road.
_MIN_DOWN_ANGLE = 0.035  # Nearer the horizon, a slope or a pitch error dominates the height.
_DRIFT_BINS_PER_STEP = 0.5
_SUPPORT_SIGMA_S = 2.0
_MIN_CHUNK_SUPPORT, _MIN_LOCAL_SUPPORT = 0.25, 0.08  # Weighted road points per step.
_MIN_OFF_LINE_SUPPORT = 0.05
_ROAD_TOLERANCE = 0.1  # Of the height's logarithm.
_LINE_HALF_WIDTH_HEIGHTS = 0.5


class _CorridorPoints(NamedTuple):
    step_index: Ints
    log_height: Numbers
    lateral_heights: Numbers  # The distance to the right, over the height.
    weight: Numbers


def adjust_to_lens(reconstruction: Reconstruction, lens: LensParameters) -> LensAdjuster | None:
    """Refit the motion and depths under `lens`. Return None if the camera does not move."""
    adjuster = LensAdjuster(reconstruction, lens)
    try:
        for kernel_scale in _KERNEL_SCALES:
            system = adjuster.reduce_to_lens(kernel_scale)
            adjuster.apply_update(system.compute_updates(np.zeros(len(lens))))
    except np.linalg.LinAlgError:
        return None
    return adjuster


def measure_road_steps(adjuster: LensAdjuster, step_s: float, is_moving: Bools) -> Floats:
    """Return each step's forward distance over the camera height, or NaN without road points."""
    points = _select_corridor_points(adjuster.triangulate_points())
    votes = _build_height_histograms(points, len(is_moving))
    # Without parallax, nothing links the unit of length before a stop to that after it.
    bin_indices = _find_best_path(np.log1p(votes), np.where(is_moving, 1, 10.0))
    sigma_steps = _SUPPORT_SIGMA_S / step_s
    path_votes = np.take_along_axis(votes, bin_indices[:, None], axis=1)[:, 0]
    support = gaussian_filter1d(path_votes, sigma_steps)
    support /= gaussian_filter1d(1.0 * is_moving, sigma_steps) + 0.05
    log_height = gaussian_filter1d(_LOG_HEIGHTS[bin_indices], sigma_steps / 5, mode="nearest")
    steps: Floats = adjuster.motion[:, 3] * np.exp(-log_height)
    has_road = path_votes[is_moving].mean() > _MIN_CHUNK_SUPPORT
    has_road &= _sum_off_line_weight(points, log_height) > _MIN_OFF_LINE_SUPPORT * is_moving.sum()
    return np.where(has_road & (support > _MIN_LOCAL_SUPPORT), steps, np.nan)


def _select_corridor_points(points: TriangulatedPoints) -> _CorridorPoints:
    mask = (points.weight > 0) & (points.down > _MIN_DOWN_ANGLE)
    mask &= np.abs(points.right) < _MAX_LATERAL_HEIGHTS * points.down
    down = points.down[mask]
    log_height, lateral = np.log(down / points.inverse_depth[mask]), points.right[mask] / down
    return _CorridorPoints(np.nonzero(mask)[0], log_height, lateral, points.weight[mask])


def _sum_off_line_weight(points: _CorridorPoints, road_log_height: Floats) -> float:
    """Return the weight of the road's points that do not lie on its most populated line.

    One line is no evidence: the stripes of a kerb alias between frames, and appear too slow.
    """
    is_on_road = np.abs(points.log_height - road_log_height[points.step_index]) < _ROAD_TOLERANCE
    if not len(lateral := points.lateral_heights[is_on_road]):
        return 0.0
    is_off_line = np.abs(lateral - np.median(lateral)) > _LINE_HALF_WIDTH_HEIGHTS
    return float(points.weight[is_on_road][is_off_line].sum())


def _build_height_histograms(points: _CorridorPoints, step_count: int) -> Floats:
    """Return the weighted count of the points near each height, as (steps, bins)."""
    half_bin = (_LOG_HEIGHTS[1] - _LOG_HEIGHTS[0]) / 2
    edges = (
        np.arange(step_count + 1),
        np.append(_LOG_HEIGHTS, _LOG_HEIGHTS[-1] + 2 * half_bin) - half_bin,
    )
    counts = np.histogram2d(points.step_index, points.log_height, edges, weights=points.weight)[0]
    # Scaled so that a point counts 1 in its own bin.
    return gaussian_filter1d(counts, _PEAK_SIGMA_BINS, axis=1) * _PEAK_SIGMA_BINS * 2.5


def _find_best_path(scores: Floats, drift_factors: Floats) -> Ints:
    """Return the bin of each step that maximizes `scores` minus a random-walk penalty."""
    bins = np.arange(scores.shape[1])
    penalty: Floats = (np.subtract.outer(bins, bins) / _DRIFT_BINS_PER_STEP) ** 2 / 2
    totals, predecessors = np.zeros(len(bins)), np.empty(scores.shape, np.int64)
    for step_index, factor in enumerate(drift_factors):
        candidates: Floats = totals - penalty / factor**2
        predecessors[step_index] = candidates.argmax(axis=1)
        totals = candidates[bins, predecessors[step_index]] + scores[step_index]
    path = np.full(len(scores), totals.argmax())
    for step_index in range(len(scores) - 1, 0, -1):
        path[step_index - 1] = predecessors[step_index, path[step_index]]
    return path
