"""Gauss-Newton refinement of a coarse offset, with a covariance estimated from the residuals."""

from dataclasses import dataclass

import numpy as np

from canfuse.arrays import Floats
from canfuse.odometry.motion import VideoMotion
from canfuse.sync.channels import Channel, GaussNewtonTerms
from canfuse.sync.fitting.course import compute_course_terms
from canfuse.sync.fitting.speed import compute_speed_terms
from canfuse.sync.fitting.yaw_rate import compute_yaw_rate_terms

_COARSE_SIGMA_S = 0.22
# Residuals in different blocks of this length are treated as independent.
_BLOCK_S = 4.0
_SMALL_SAMPLE_DURATION_S = 12.0
_MAX_STEP_S = 0.15
MAX_DRIFT = 2e-3


@dataclass(frozen=True)
class OffsetFit:
    """Log time = video time + offset_s + drift * (video time - center_s)."""

    center_s: float
    offset_s: float
    drift: float
    covariance: Floats  # Of offset and drift.
    systematic_sigma_s: float


def refine_offset(motion: VideoMotion, channels: list[Channel], offset_s: float) -> OffsetFit:
    """Fit offset and drift to each channel, and fuse the fits by inverse-variance weighting.

    If no channel converges near `offset_s`, return it with the standard deviation of the search.
    """
    center_s = float(motion.middle_s.mean())
    fits: list[OffsetFit] = []
    for channel in channels:
        # A channel whose systematic error exceeds the total error so far would only add bias.
        if any(
            prior_fit.covariance[0, 0] + prior_fit.systematic_sigma_s**2
            < channel.systematic_sigma_s**2
            for prior_fit in fits
        ):
            break
        fit = _fit_channel(channel, motion, center_s, offset_s)
        if fit and abs(fit.offset_s - offset_s) < 3 * _COARSE_SIGMA_S:
            fits.append(fit)
    if not fits:
        sigmas = np.diag((_COARSE_SIGMA_S, MAX_DRIFT))
        return OffsetFit(center_s, offset_s, 0.0, sigmas**2, channels[0].systematic_sigma_s)
    precisions = [
        np.linalg.inv(fit.covariance + np.diag((fit.systematic_sigma_s**2, 0))) for fit in fits
    ]
    fused_covariance = np.linalg.inv(np.sum(precisions, axis=0))
    gains = [fused_covariance @ precision for precision in precisions]
    weighted_fits = list(zip(gains, fits, strict=True))
    correction_s, drift = np.sum(
        [gain @ (fit.offset_s - offset_s, fit.drift) for gain, fit in weighted_fits], axis=0
    )
    covariance = np.sum([gain @ fit.covariance @ gain.T for gain, fit in weighted_fits], axis=0)
    systematic_sigma_s = sum(
        abs(gain[0, 0]) * fit.systematic_sigma_s for gain, fit in weighted_fits
    )
    return OffsetFit(center_s, offset_s + correction_s, drift, covariance, systematic_sigma_s)


def _compute_terms(
    channel: Channel, motion: VideoMotion, shift_s: Floats
) -> GaussNewtonTerms | None:
    if channel.course:
        return compute_course_terms(motion, channel.course, shift_s)
    if channel.allows_sign_flip:
        return compute_yaw_rate_terms(motion, channel, shift_s)
    return compute_speed_terms(motion, channel.speed, shift_s) if channel.speed else None


def _fit_channel(
    channel: Channel, motion: VideoMotion, center_s: float, initial_offset_s: float
) -> OffsetFit | None:
    """Run damped Gauss-Newton on (offset, drift). Return None if they are unobservable."""
    prior_precision = np.diag((0, MAX_DRIFT**-2))
    parameters = np.zeros(2)
    for _ in range(12):
        shift_s = initial_offset_s + parameters[0] + parameters[1] * (motion.middle_s - center_s)
        terms = _compute_terms(channel, motion, shift_s)
        if not terms or terms.hessian.sum() < 1:
            return None
        time_s, gradient, hessian = terms.time_s, terms.gradient, terms.hessian
        jacobian = np.stack((np.ones(len(time_s)), time_s - center_s))
        normal_matrix = (jacobian * hessian) @ jacobian.T + prior_precision
        if np.linalg.det(normal_matrix) <= 0:
            return None
        model_covariance = np.linalg.inv(normal_matrix)
        step = model_covariance @ (jacobian @ gradient - prior_precision @ parameters)
        parameters += step / max(abs(step[0]) / _MAX_STEP_S, 1)
        if abs(step[0]) < 0.05 * np.sqrt(model_covariance[0, 0]):
            break
    block_indices = ((time_s - time_s[0]) // _BLOCK_S).astype(int)
    block_gradients = np.array([np.bincount(block_indices, row) for row in jacobian * gradient])
    # Use the larger of the model variance and the cluster-robust (sandwich) variance.
    sandwich_covariance = (
        model_covariance
        @ (block_gradients @ block_gradients.T + prior_precision)
        @ model_covariance
    )
    inflation = (
        max(sandwich_covariance[0, 0] / model_covariance[0, 0], 1)
        * channel.standard_error_inflation**2
    )
    # Small-sample correction: a short segment underestimates its own noise.
    covariance = (
        model_covariance
        * inflation
        * (1 + (_SMALL_SAMPLE_DURATION_S / np.ptp(motion.middle_s)) ** 2) ** 2
    )
    return OffsetFit(
        center_s,
        initial_offset_s + parameters[0],
        parameters[1],
        covariance,
        channel.systematic_sigma_s,
    )
