"""Joint weighted least squares for the start of each clip and the drift of each camera."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

import numpy as np

from canfuse.arrays import Floats
from canfuse.drive.video.clock_mapping import ClockMapping
from canfuse.odometry.motion import MeasuredClip
from canfuse.sync.fitting.frame_clock import predict_contiguous_start_s
from canfuse.sync.fitting.refine import MAX_DRIFT, OffsetFit
from canfuse.sync.search.matching import ClipSegment, has_same_offset
from canfuse.video.index import VideoIndex

# Two quartz clocks differ by tens of ppm; a file with a wrong frame rate is off by a thousand.
# Each component of this Gaussian mixture is (sigma, probability).
_DRIFT_PRIORS = ((50e-6, 0.93), (300e-6, 0.04), (MAX_DRIFT, 0.03))
_COVERAGE_FACTOR = 2.0
_TIMESTAMP_ROUNDING_S = 2e-4  # Containers round frame timestamps.
# Uncertainty of the exposure time, as a fraction of the frame period.
_EXPOSURE_SIGMA_FRACTION = 0.03


@dataclass
class _ContinuousInterval:
    """The video of one clip between two jumps, and the fits of its segments."""

    clip: MeasuredClip
    begin_s: float
    end_s: float
    fits: list[OffsetFit]

    @property
    def offset_s(self) -> float:
        return self.fits[0].offset_s

    @property
    def systematic_sigma_s(self) -> float:
        return float(np.median([fit.systematic_sigma_s for fit in self.fits]))


@dataclass(frozen=True)
class _Solution:
    # Each interval's offset at video time 0, relative to its first fit; then the drift.
    parameters: Floats
    covariance: Floats
    log_evidence: float


def solve_clock_mappings(
    segment_fits: Sequence[tuple[ClipSegment, OffsetFit]],
) -> dict[str, ClockMapping]:
    """Return the mapping of each clip, keyed by file. The clips of one camera share a rate."""
    by_camera: dict[object, list[_ContinuousInterval]] = {}
    for _, group in groupby(segment_fits, lambda pair: pair[0].clip.entry.file):
        intervals = _merge_segments(list(group))
        by_camera.setdefault(get_camera_key(intervals[0].clip.index), []).extend(intervals)
    return {
        file: mapping
        for group in by_camera.values()
        for file, mapping in _solve_camera(group).items()
    }


def get_camera_key(index: VideoIndex) -> tuple[int, int, int]:
    """Return the width, height and frame rate, which the clips of one camera share."""
    return index.width, index.height, round(1 / index.period_s)


def _merge_segments(segment_fits: list[tuple[ClipSegment, OffsetFit]]) -> list[_ContinuousInterval]:
    clip = segment_fits[0][0].clip
    intervals = [_ContinuousInterval(clip, 0.0, clip.index.duration_s, [segment_fits[0][1]])]
    for (before, _), (segment, fit) in pairwise(segment_fits):
        if not has_same_offset(before, segment):
            intervals[-1].end_s = segment.begin_s
            intervals.append(_ContinuousInterval(clip, segment.begin_s, clip.index.duration_s, []))
        intervals[-1].fits.append(fit)
    return intervals


def _solve_camera(intervals: list[_ContinuousInterval]) -> dict[str, ClockMapping]:
    parameter_count = len(intervals) + 1
    rows, targets = [], []
    for index, interval in enumerate(intervals):
        for fit in interval.fits:
            information = np.linalg.inv(fit.covariance)
            whitening = np.linalg.cholesky(information).T
            design = np.zeros((2, parameter_count))
            design[0, index], design[:, -1] = 1, (fit.center_s, 1)
            rows += list(whitening @ design)
            targets += list(whitening @ (fit.offset_s - interval.offset_s, fit.drift))
    solution = _solve_least_squares(np.array(rows), np.array(targets))
    for index, (previous, following) in enumerate(pairwise(intervals)):
        if constraint := _build_contiguity_constraint(previous, following, index, solution):
            rows.append(constraint[0])
            targets.append(constraint[1])
    solution = _solve_least_squares(np.array(rows), np.array(targets))

    lengths_s = [interval.end_s - interval.begin_s for interval in intervals]
    # A short clip is constrained by its neighbours, and so shares their systematic error.
    shared_sigma_s = float(
        np.average([interval.systematic_sigma_s for interval in intervals], weights=lengths_s)
    )
    mappings = {}
    for file, group in groupby(enumerate(intervals), lambda pair: pair[1].clip.entry.file):
        indexed_intervals = list(group)
        starts_s = [
            interval.offset_s + float(solution.parameters[index])
            for index, interval in indexed_intervals
        ]
        cuts_s = [interval.begin_s for _, interval in indexed_intervals[1:]]
        mappings[file] = ClockMapping(
            start_s=starts_s[0],
            rate=1 + float(solution.parameters[-1]),
            uncertainty_s=max(
                _compute_uncertainty_s(interval, index, solution, shared_sigma_s)
                for index, interval in indexed_intervals
            ),
            jumps=tuple(zip(cuts_s, np.diff(starts_s).tolist(), strict=True)),
        )
    return mappings


def _solve_least_squares(design: Floats, targets: Floats) -> _Solution:
    """Solve under each drift prior, and combine the solutions by Bayesian model averaging."""
    normal_matrix, right_hand_side = design.T @ design, design.T @ targets
    solutions = []
    for drift_sigma, probability in _DRIFT_PRIORS:
        precision = normal_matrix.copy()
        precision[-1, -1] += drift_sigma**-2
        covariance = np.linalg.inv(precision)
        parameters = covariance @ right_hand_side
        chi_squared = float(
            np.square(design @ parameters - targets).sum() + (parameters[-1] / drift_sigma) ** 2
        )
        log_evidence = (
            np.log(probability / drift_sigma) - (chi_squared + np.linalg.slogdet(precision)[1]) / 2
        )
        # Scale the covariance by the reduced chi-squared, if that exceeds 1.
        degrees_of_freedom = len(targets) + 1 - len(parameters)
        solutions.append(
            _Solution(
                parameters,
                covariance * max(chi_squared / (degrees_of_freedom + 2), 1),
                log_evidence,
            )
        )
    log_evidences = np.array([solution.log_evidence for solution in solutions])
    weights = np.exp(log_evidences - log_evidences.max())
    mean = np.average([solution.parameters for solution in solutions], axis=0, weights=weights)
    covariances = [
        component.covariance + np.outer(component.parameters - mean, component.parameters - mean)
        for component in solutions
    ]
    return _Solution(mean, np.average(covariances, axis=0, weights=weights), 0.0)


def _build_contiguity_constraint(
    previous: _ContinuousInterval, following: _ContinuousInterval, index: int, solution: _Solution
) -> tuple[Floats, float] | None:
    """Return the whitened equation that `following` starts as `previous` ends.

    Return None if `solution` contradicts it, or if both belong to one clip.
    """
    if previous.clip.entry.file == following.clip.entry.file:
        return None
    next_start_s, constraint_sigma_s = predict_contiguous_start_s(
        previous.clip.index, following.clip.index
    )
    row = np.zeros(len(solution.parameters))
    row[[index, index + 1, -1]] = -1, 1, -next_start_s
    target = next_start_s - (following.offset_s - previous.offset_s)
    constraint_sigma_s += _TIMESTAMP_ROUNDING_S
    sigma_s = float(np.sqrt(row @ solution.covariance @ row + constraint_sigma_s**2))
    # A gap between clips is at least one frame long.
    if abs(row @ solution.parameters - target) > max(3 * sigma_s, previous.clip.index.period_s / 2):
        return None
    # Allow for a gap below the detection limit.
    constraint_sigma_s = max(constraint_sigma_s, 0.15 * sigma_s)
    return row / constraint_sigma_s, target / constraint_sigma_s


def _compute_uncertainty_s(
    interval: _ContinuousInterval, index: int, solution: _Solution, shared_sigma_s: float
) -> float:
    """Return the expanded uncertainty of the offset, at the worse end of `interval`."""
    covariance = solution.covariance[np.ix_((index, -1), (index, -1))]
    endpoint_jacobians = np.array(((1, interval.begin_s), (1, interval.end_s)))
    variance = float(((endpoint_jacobians @ covariance) * endpoint_jacobians).sum(axis=1).max())
    systematic_sigma_s = max(interval.systematic_sigma_s, shared_sigma_s)
    exposure_s = _EXPOSURE_SIGMA_FRACTION * interval.clip.index.period_s
    return _COVERAGE_FACTOR * (variance + systematic_sigma_s**2 + exposure_s**2) ** 0.5
