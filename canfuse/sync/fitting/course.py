"""Gauss-Newton terms from a GPS course, and the fit of the receiver's lever arm.

The course is compared with the video's integrated yaw rate, since differentiating it would amplify
its noise. That noise is inversely proportional to the speed.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from canfuse.arrays import Floats
from canfuse.odometry.motion import VideoMotion
from canfuse.signals.heading import LEVER_ARM_M, LEVER_ARM_SIGMA_M, Course
from canfuse.sync.channels import GaussNewtonTerms

_BLOCK_S = 30.0  # The video's heading drifts, so each block has an offset of its own.
_HALF_WINDOW_S = 0.5
_MIN_SAMPLE_COUNT = 15
_FLOOR_SPEED_MPS = 15.0  # Above it, the video's own drift outweighs the receiver's noise.
_MIN_SIGMA_DEG = 0.1
_DEGREES_OF_FREEDOM = 5.0
_COARSE_SIGMA_S = 0.5
_MAX_LEVER_ARM_M = 4.0


class _Linearization(NamedTuple):
    """Whitened rows, from which the gain, smoothing, bias and block offsets are projected out."""

    video_time_s: Floats
    residual: Floats
    jacobian: Floats  # (2, samples): by the time shift, and by the lever arm.


def compute_course_terms(
    motion: VideoMotion, course: Course, shift_s: Floats
) -> GaussNewtonTerms | None:
    """Return the terms at `shift_s`: log time minus video time, for each step."""
    if not (rows := _linearize_course(motion, course, shift_s)):
        return None
    by_shift = rows.jacobian[0]
    return GaussNewtonTerms(rows.video_time_s, rows.residual * by_shift, by_shift**2)


def fit_lever_arm(
    course: Course, segments: Sequence[tuple[VideoMotion, float]]
) -> tuple[Course, float]:
    """Fit one lever arm to `segments`, each a motion and its coarse offset.

    Only turns at different speeds tell the lever arm from the offset. Return the course with that
    lever arm, and the standard deviation in seconds that its error adds to an offset.
    """
    corrections_s, sigma_s = np.zeros(len(segments)), 0.0
    for _ in range(6):
        # Per segment: the Hessian of (offset, lever arm), with the gradient as a third column.
        systems = np.zeros((len(segments), 2, 3))
        for system, (motion, offset_s), delta_s in zip(
            systems, segments, corrections_s, strict=True
        ):
            shift_s = np.full(len(motion.middle_s), offset_s + delta_s)
            if rows := _linearize_course(motion, course, shift_s):
                system += rows.jacobian @ np.vstack((rows.jacobian, rows.residual)).T
            system[0] += np.array((1, 0, -delta_s)) / _COARSE_SIGMA_S**2
        sensitivities, updates_s = (systems[:, 0, 1:] / systems[:, 0, :1]).T
        couplings, hessians, gradients = systems[:, 1].T
        precision = float(hessians.sum()) - float(couplings @ sensitivities)
        gradient = float(gradients.sum()) - float(couplings @ updates_s)
        precision += LEVER_ARM_SIGMA_M**-2
        gradient += (LEVER_ARM_M - course.lever_arm_m) / LEVER_ARM_SIGMA_M**2
        lever_arm_m = float(np.clip(course.lever_arm_m + gradient / precision, 0, _MAX_LEVER_ARM_M))
        corrections_s += updates_s - sensitivities * (lever_arm_m - course.lever_arm_m)
        course = replace(course, lever_arm_m=lever_arm_m)
        sigma_s = float(np.abs(sensitivities).max(initial=0) / np.sqrt(precision))
    return course, sigma_s


def _linearize_course(
    motion: VideoMotion, course: Course, shift_s: Floats
) -> _Linearization | None:
    first_s, last_s = motion.begin_s[0] + shift_s[0], motion.end_s[-1] + shift_s[-1]
    rows = slice(
        *np.searchsorted(course.time_s, (first_s + _HALF_WINDOW_S, last_s - _HALF_WINDOW_S))
    )
    time_s, speed_mps = course.time_s[rows], course.speed_mps[rows]
    if len(time_s) < _MIN_SAMPLE_COUNT:
        return None
    video_time_s: Floats = time_s - np.interp(time_s, motion.middle_s + shift_s, shift_s)

    def integrate_steps(increments: Floats, delta_s: float = 0) -> Floats:
        return np.interp(video_time_s + delta_s, motion.end_s, increments.cumsum())

    turns_deg: Floats = np.nan_to_num(motion.yaw_rate_dps) * (motion.end_s - motion.begin_s)
    earlier, angle, later = (
        integrate_steps(turns_deg, sign * _HALF_WINDOW_S) for sign in (-1, 0, 1)
    )
    rate: Floats = (later - earlier) / (2 * _HALF_WINDOW_S)
    follows_gap = motion.begin_s > np.append(np.inf, motion.end_s[:-1]) + 1e-6
    unknown_count = integrate_steps(1.0 * (np.isnan(motion.yaw_rate_dps) | follows_gap))
    elapsed_s: Floats = time_s - first_s
    period_index: Floats = np.floor(elapsed_s / _BLOCK_S)
    keys: Floats = np.array((course.run_index[rows], period_index, unknown_count))
    block_index = np.cumsum(np.diff(keys, prepend=keys[:, :1]).any(axis=0))

    # The last three rows are nuisance regressors: the gain, the receiver's smoothing, and a bias.
    prediction: Floats = angle + course.lever_arm_m * rate / speed_mps
    columns = (course.angle_deg[rows], -rate, rate / speed_mps, prediction)
    table = np.array((*columns, later + earlier - 2 * angle, elapsed_s))
    relative_variance: Floats = 1 + (_FLOOR_SPEED_MPS / speed_mps) ** 2
    weight: Floats = 1 / relative_variance
    for _ in range(3):
        means = [np.bincount(block_index, weight * row) for row in table]
        centred: Floats = table - (means / np.bincount(block_index, weight))[:, block_index]
        whitened: Floats = centred * np.sqrt(weight)
        coefficients = np.linalg.lstsq(whitened[3:].T, whitened[:3].T)[0]
        projected: Floats = centred[:3] - coefficients.T @ centred[3:]
        squares: Floats = projected[0] ** 2 / relative_variance
        variance = max(2.4 * float(np.median(squares)), _MIN_SIGMA_DEG**2)
        weight = (_DEGREES_OF_FREEDOM + 1) / (_DEGREES_OF_FREEDOM * variance + squares)
        weight /= relative_variance
    # A receiver's errors are correlated over about a second.
    projected *= np.sqrt(weight * min(float(np.median(np.diff(time_s))), 1))
    return _Linearization(video_time_s, projected[0], coefficients[0, 0] * projected[1:])
