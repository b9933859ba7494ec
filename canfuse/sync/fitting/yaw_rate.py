"""Gauss-Newton terms from yaw rate.

Video and log are compared in octave bands. Each band and sample is weighted by its inverse local
residual variance, which suppresses mount vibration (high bands) and scene changes (low bands).
"""

import numpy as np

from canfuse.arrays import Floats
from canfuse.odometry.motion import VideoMotion
from canfuse.sync.channels import Channel, GaussNewtonTerms
from canfuse.sync.fitting.filters import MaskedGaussianFilter

_BAND_SIGMAS_S = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2)
_DERIVATIVE_STEP_S = 0.03
_NOISE_CHI_SQUARED = 12.0
_MIN_SAMPLE_COUNT = 25


def compute_yaw_rate_terms(
    motion: VideoMotion, channel: Channel, shift_s: Floats
) -> GaussNewtonTerms | None:
    """Return the terms at `shift_s`: log time minus video time, for each step."""
    video_series = channel.extract_video_series(motion)
    log_series = np.array(
        [
            channel.compute_interval_means(
                video_series.begin_s + shift_s + delta_s, video_series.end_s + shift_s + delta_s
            )
            for delta_s in (0, -_DERIVATIVE_STEP_S, _DERIVATIVE_STEP_S)
        ]
    )
    gradient, hessian = np.zeros((2, len(video_series.values)))
    is_valid = np.isfinite(video_series.values) & np.isfinite(log_series).all(axis=0)
    if is_valid.sum() < _MIN_SAMPLE_COUNT:
        return None
    durations_s: Floats = video_series.end_s - video_series.begin_s
    step_s = float(np.median(durations_s))
    gaussian_filter = MaskedGaussianFilter(is_valid, step_s)
    # Weight each step by its duration, since vibration cancels only in the time integral.
    relative_durations: Floats = (durations_s / step_s).clip(max=4)
    series = (
        np.vstack((video_series.values, log_series, np.ones(len(relative_durations))))
        * relative_durations
    )
    means = [gaussian_filter.apply_low_pass(series, sigma_s) for sigma_s in _BAND_SIGMAS_S]
    means = [mean[:4] / mean[4].clip(min=1e-9) for mean in means]
    for sigma_s, fine, coarse in zip(_BAND_SIGMAS_S, means, means[1:], strict=False):
        video, log, earlier, later = (fine - coarse) * is_valid
        if not (power := float(log @ log)):
            continue
        variance_sigma_s = max(8 * sigma_s, 2.0)
        weight: Floats = np.ones(len(log))
        for _ in range(2):
            global_gain = (weight * video) @ log / ((weight * log) @ log)
            # The gain varies with scene and speed: fit it locally, shrunk toward the global gain.
            cross_power, log_power = gaussian_filter.apply_low_pass(
                weight * log * np.stack((video, log)), 6 * variance_sigma_s
            )
            prior_weight = (weight * log) @ log / is_valid.sum()
            gain = (cross_power + prior_weight * global_gain) / (log_power + prior_weight)
            residual = video - gain * log
            local_variance = gaussian_filter.apply_low_pass(residual**2, variance_sigma_s)
            weight = 1 / (
                local_variance + 0.6 * np.median(local_variance[is_valid]) + 1e-12 * power
            )
        # Adjacent samples of a band are correlated.
        weight = weight * min(step_s / (2 * sigma_s), 1)
        # Shrink a band whose explained chi-squared is near that of noise at its best shift.
        explained_chi_squared = float(global_gain**2 * (weight @ log**2))
        weight = weight * gain * max(1 - _NOISE_CHI_SQUARED / (explained_chi_squared + 1e-9), 0)
        jacobian = (later - earlier) / (2 * _DERIVATIVE_STEP_S)
        second_derivative = (later + earlier - 2 * log) / _DERIVATIVE_STEP_S**2
        gradient += weight * residual * jacobian
        gauss_newton_hessian = weight * gain * jacobian**2
        # Noise in the log inflates the Gauss-Newton Hessian; the second-order term measures by how
        # much.
        noise_fraction = (
            (weight * residual) @ second_derivative / max(gauss_newton_hessian.sum(), 1e-12)
        )
        hessian += gauss_newton_hessian * np.clip(1 - noise_fraction, 0.3, 1)
    return GaussNewtonTerms(video_series.middle_s, gradient, hessian)
