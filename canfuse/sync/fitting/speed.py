"""Gauss-Newton terms from speed, for logs as coarse as whole km/h at 2 Hz.

Monocular speed has a drifting scale, so log(video speed / logged speed) is a random walk. Each
sample is compared at its own timestamp, and generalised least squares weighs the walk against
quantisation noise. Both variances are estimated from the residual by maximum likelihood.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.linalg.lapack import dpttrf, dpttrs
from scipy.ndimage import gaussian_filter1d

from canfuse.arrays import Floats, Ints
from canfuse.odometry.motion import VideoMotion
from canfuse.signals.series import Signal
from canfuse.sync.channels import GaussNewtonTerms

_WINDOW_S = 0.4
_DECIMATED_PERIOD_S = 0.5
_DERIVATIVE_STEP_S = 0.2
_MIN_SPEED_MPS = 0.25
_MIN_SAMPLE_COUNT = 8
# Quantisation to 1 km/h gives 0.08.
_MEASUREMENT_SIGMAS_MPS = (0.02, 0.04, 0.08, 0.16, 0.32)
# Of the log scale, over one second.
_RANDOM_WALK_SIGMAS = (0.01, 0.014, 0.02, 0.03, 0.045, 0.07, 0.1, 0.2)
_VARIANCE_DOUBLING_YAW_RATE_DPS = 10.0  # Of the random walk.
# In a turn, a lateral lever arm raises or lowers the camera's speed, and a longitudinal one raises
# it.
_LATERAL_LEVER_ARM_M, _LONGITUDINAL_LEVER_ARM_M = 1.0, 0.5
# Of the Student-t increments: a passing truck or a wiper causes outliers.
_DEGREES_OF_FREEDOM = 1.5
# The scale drifts with distance, as features slide on approaching objects.
_SCALE_DRIFT_PER_M = 0.002
# It also drifts with heading, since the focal length is inexact.
_SCALE_DRIFT_PER_RAD = 0.05


@dataclass(frozen=True)
class _LogSpeedIncrements:
    """Increments of log speed between consecutive samples, from the video and from the log."""

    time_s: Floats
    video: Floats
    log: Floats
    # Derivatives with respect to the time shift.
    video_jacobian: Floats
    log_jacobian: Floats
    fit_noise_model: Callable[[Floats], _NoiseModel]


def compute_speed_terms(
    motion: VideoMotion, speed: Signal, shift_s: Floats
) -> GaussNewtonTerms | None:
    """Return the terms at `shift_s`: log time minus video time, for each step."""
    if not (increments := _compute_increments(motion, speed, shift_s)):
        return None
    residual = increments.video - increments.log
    # The two Jacobians have independent noise, so their product is an unbiased Hessian
    # (instrumental variables).
    weighted_jacobian = increments.fit_noise_model(residual).solve_covariance(
        increments.log_jacobian
    )
    return GaussNewtonTerms(
        increments.time_s,
        weighted_jacobian * residual,
        weighted_jacobian * increments.video_jacobian,
    )


def compute_speed_log_likelihood_ratio(
    motion: VideoMotion, speed: Signal, offset_s: float
) -> float:
    """Return the log-likelihood ratio of video speed following the log, against a random walk.

    Finer logs are decimated to whole km/h at 2 Hz, so that one threshold applies to all logs.
    """
    speed = speed.slice_time(motion.begin_s[0] + offset_s, motion.end_s[-1] + offset_s)
    speed = speed.select_rows(np.unique(speed.time_s // _DECIMATED_PERIOD_S, return_index=True)[1])
    rounded_mps = np.rint(3.6 * speed.values) / 3.6
    if not (
        increments := _compute_increments(motion, replace(speed, values=rounded_mps), offset_s)
    ):
        return 0.0
    null_model, matched_model = map(
        increments.fit_noise_model, (increments.video, increments.video - increments.log)
    )
    return (null_model.cost - matched_model.cost) / 2


def _compute_increments(
    motion: VideoMotion, speed: Signal, shift_s: Floats | float
) -> _LogSpeedIncrements | None:
    log_time_s = motion.middle_s + shift_s
    sample_time_s, speed_mps = _average_speed_samples(
        speed.slice_time(log_time_s[0], log_time_s[-1])
    )
    time_s = np.interp(sample_time_s, log_time_s, motion.middle_s)
    (video, earlier, later), scale_run = _compute_video_log_speed(
        motion, time_s + _DERIVATIVE_STEP_S * np.c_[[0, -1, 1]]
    )
    is_valid = np.isfinite(video + earlier + later) & (speed_mps > _MIN_SPEED_MPS)
    is_pair = is_valid[1:] & is_valid[:-1] & (np.diff(scale_run[0]) == 0)
    is_pair &= np.diff(sample_time_s) <= max(speed.gap_s, 2 * _DECIMATED_PERIOD_S)
    if is_pair.sum() < _MIN_SAMPLE_COUNT:
        return None
    speed_mps = np.maximum(speed_mps, _MIN_SPEED_MPS)
    pair_indices = np.flatnonzero(is_pair)
    delta_s = np.diff(sample_time_s)[pair_indices]
    smoothed_yaw_rate_dps = gaussian_filter1d(np.nan_to_num(motion.yaw_rate_dps), 1.5)
    yaw_rate_dps = np.interp(time_s, motion.middle_s, smoothed_yaw_rate_dps)
    curvature_per_m = np.radians(yaw_rate_dps) / speed_mps
    mean_yaw_rate_dps = (yaw_rate_dps[pair_indices] + yaw_rate_dps[pair_indices + 1]) / 2
    biases = np.column_stack(
        (
            _LATERAL_LEVER_ARM_M * np.diff(curvature_per_m)[pair_indices],
            _LONGITUDINAL_LEVER_ARM_M * np.diff(np.abs(curvature_per_m))[pair_indices],
            _SCALE_DRIFT_PER_M * delta_s * speed_mps[pair_indices],
            _SCALE_DRIFT_PER_RAD * delta_s * np.radians(np.abs(mean_yaw_rate_dps)),
        )
    )
    effective_delta_s = delta_s * (1 + (mean_yaw_rate_dps / _VARIANCE_DOUBLING_YAW_RATE_DPS) ** 2)
    return _LogSpeedIncrements(
        time_s[pair_indices] + delta_s / 2,
        np.diff(video)[pair_indices],
        np.diff(np.log(speed_mps))[pair_indices],
        np.diff(later - earlier)[pair_indices] / (2 * _DERIVATIVE_STEP_S),
        np.diff(np.gradient(speed_mps, sample_time_s) / speed_mps)[pair_indices],
        partial(_NoiseModel, pair_indices, effective_delta_s, speed_mps, biases),
    )


def _average_speed_samples(speed: Signal) -> tuple[Floats, Floats]:
    """Return the mean time and absolute speed in each window of _WINDOW_S."""
    windows: Floats = speed.time_s // _WINDOW_S
    _, window_indices, counts = np.unique(windows, return_inverse=True, return_counts=True)
    sample_time_s, speed_mps = (
        np.bincount(window_indices, column) / counts for column in (speed.time_s, speed.values)
    )
    return sample_time_s, np.abs(speed_mps)


def _compute_video_log_speed(motion: VideoMotion, time_s: Floats) -> tuple[Floats, Ints]:
    """Return log relative speed in a window around each time, and the index of its scale run.

    A scale run is a sequence of steps that share one unknown scale.
    """
    is_scale_reset = ~np.isfinite(motion.log_speed_ratio)
    is_scale_reset[0] = True
    scale_run = is_scale_reset.cumsum() - 1
    log_speed = np.where(is_scale_reset, 0, motion.log_speed_ratio).cumsum()
    relative_speed = np.exp((log_speed - log_speed[is_scale_reset][scale_run]).clip(-8, 8))
    distance = (relative_speed * (motion.end_s - motion.begin_s)).cumsum()
    ends_s = np.array((time_s - _WINDOW_S / 2, time_s + _WINDOW_S / 2))
    indices = np.searchsorted(motion.end_s, ends_s).clip(max=len(relative_speed) - 1)
    begin_distance, end_distance = distance[indices] - relative_speed[indices] * (
        motion.end_s[indices] - ends_s
    )
    is_valid = (np.ptp(scale_run[indices], axis=(0, 1)) == 0) & (ends_s[1] <= motion.end_s[-1])
    is_valid &= ends_s[0] >= motion.begin_s[indices[0]]
    return np.log(np.where(is_valid, end_distance - begin_distance, np.nan)), scale_run[indices[0]]


class _NoiseModel:
    """The maximum-likelihood covariance of `residual`: banded plus low rank.

    Increment i spans samples `pair_indices[i]` and the next. `effective_delta_s` is its duration,
    inflated in turns. Each column of `biases` is the effect of one systematic error at its prior
    standard deviation. Student-t variance scales are fitted by iterative reweighting.
    """

    def __init__(
        self,
        pair_indices: Ints,
        effective_delta_s: Floats,
        speed_mps: Floats,
        biases: Floats,
        residual: Floats,
    ) -> None:
        self._biases = biases
        # Per unit of measurement variance: the diagonal and the off-diagonal of the covariance.
        second_variance: Floats = speed_mps[pair_indices + 1] ** -2.0
        self._diagonal: Floats = speed_mps[pair_indices] ** -2.0 + second_variance
        self._off_diagonal: Floats = -second_variance * (np.diff(pair_indices, append=0) == 1)
        grids = np.meshgrid(_MEASUREMENT_SIGMAS_MPS, _RANDOM_WALK_SIGMAS, indexing="ij")
        measurement_variances, walk_variances = (grid.reshape(-1, 1) ** 2 for grid in grids)
        nominal_variances: Floats = walk_variances * effective_delta_s
        variance_scales: Floats = np.ones(len(pair_indices))
        for _ in range(3):
            variances: Floats = nominal_variances * variance_scales
            solutions, costs = self._solve_hypotheses(measurement_variances, variances, residual)
            best = int(costs.argmin())
            squares: Floats = (variances[best] * solutions[best]) ** 2 / nominal_variances[best]
            variance_scales = (
                1 + np.convolve(squares, (0.25, 1, 0.25), "same") / _DEGREES_OF_FREEDOM
            )
        self._variances = (
            measurement_variances[best, None],
            nominal_variances[best, None] * variance_scales,
        )
        self.cost = float(self._solve_hypotheses(*self._variances, residual)[1][0])

    def solve_covariance(self, values: Floats) -> Floats:
        """Return inverse(covariance) @ `values`."""
        return np.asarray(self._solve_hypotheses(*self._variances, values)[0][0])

    def _solve_hypotheses(
        self, measurement_variances: Floats, walk_variances: Floats, values: Floats
    ) -> tuple[Floats, Floats]:
        """Return inverse(covariance) @ `values`, and -2 * log-likelihood, per row of variances.

        The tridiagonal parts of all rows are the blocks of one matrix, which LAPACK factorizes in
        one call. The Woodbury identity adds the biases.
        """
        diagonal: Floats = walk_variances + measurement_variances * self._diagonal
        off_diagonal: Floats = measurement_variances * self._off_diagonal
        pivots, multipliers, _ = dpttrf(diagonal.ravel(), off_diagonal.ravel()[:-1])
        columns: Floats = np.tile(np.vstack((values, self._biases.T)), len(diagonal))
        stacked: Floats = dpttrs(pivots, multipliers, columns.T)[0]
        solutions: Floats = stacked.reshape(*diagonal.shape, -1)
        projections: Floats = self._biases.T @ solutions
        capacitance: Floats = projections[..., 1:] + np.eye(self._biases.shape[1])
        coefficients: Floats = np.linalg.solve(capacitance, projections[..., :1])
        correction: Floats = solutions[..., 1:] @ coefficients
        result: Floats = solutions[..., 0] - correction[..., 0]
        log_determinants: Floats = np.log(pivots).reshape(diagonal.shape).sum(axis=1)
        return result, result @ values + log_determinants
