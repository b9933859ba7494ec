"""The bicycle model in both directions: fitting its parameters, and inferring the steering."""

from dataclasses import replace

import numpy as np

from canfuse.arrays import Floats
from canfuse.estimation.series import smooth_finite_runs
from canfuse.signals.resample import resample
from canfuse.signals.series import Signal
from canfuse.vehicle.kinematics import STEERING_LAG_S_PER_MPS, SteeringModel

MIN_SPEED_MPS = 1.5  # Below walking pace, curvature is yaw rate noise over almost nothing.
_SMOOTHING_S = 0.12  # Removes the vibration of the camera's mount.
_MIN_FIT_SPEED_MPS = 3.0
_MAX_FIT_SAMPLE_COUNT = 20_000
_CORRELATION_TIME_S = 3.0  # Of the residuals, which are mostly camber and transients.
_MIN_FIT_DURATION_S = 20.0
_MIN_CORRELATION = 0.85
# By `SteeringModel` field: its prior's standard deviation, and its valid range.
_PRIORS = {
    "steering_ratio": (5.0, 3.0, 40.0),
    "offset_deg": (5.0, -45.0, 45.0),
    "understeer_s2_per_m": (0.002, 0.0, 0.02),
}
_MAX_SIGMA_FRACTION = 0.5  # Of the prior's. Above it, the drive has not determined the value.


def compute_motion_curvature(
    yaw_rate: Signal, speed: Signal, time_s: Floats, rate_hz: float
) -> tuple[Floats, Floats]:
    """Return the curvature in 1/m that the steering at `time_s` causes, and the speed."""
    speed_mps = resample(speed, time_s, rate_hz)
    lag_s = STEERING_LAG_S_PER_MPS * np.abs(np.nan_to_num(speed_mps))
    yaw_rate_rps = np.radians(resample(yaw_rate, time_s + lag_s, rate_hz))
    curvature = yaw_rate_rps / np.where(np.abs(speed_mps) >= MIN_SPEED_MPS, speed_mps, np.nan)
    return smooth_finite_runs(curvature, _SMOOTHING_S * rate_hz), speed_mps


def fit_steering_model(
    prior: SteeringModel,
    steering_deg: Floats,
    curvature: Floats,
    speed_mps: Floats,
    rate_hz: float,
    *,
    fits_ratio: bool,
) -> dict[str, float]:
    """Return the `SteeringModel` fields that the samples determine, by robust least squares."""
    from scipy.optimize import least_squares

    samples = np.array((steering_deg, curvature, speed_mps))
    samples = samples[:, np.isfinite(samples).all(axis=0) & (speed_mps > _MIN_FIT_SPEED_MPS)]
    duration_s = samples.shape[1] / rate_hz
    if duration_s < _MIN_FIT_DURATION_S or not np.ptp(samples[:2], axis=1).all():
        return {}
    steering_deg, curvature, speed_mps = samples[
        :, :: -(-samples.shape[1] // _MAX_FIT_SAMPLE_COUNT)
    ]
    if (
        np.corrcoef(steering_deg, prior.compute_steering_deg(curvature, speed_mps))[0, 1]
        < _MIN_CORRELATION
    ):
        return {}
    names = [name for name in _PRIORS if fits_ratio or name != "steering_ratio"]
    mean = np.array([getattr(prior, name) for name in names])
    sigma, low, high = np.array([_PRIORS[name] for name in names]).T

    def compute_errors_deg(normalized: Floats) -> Floats:
        model = replace(prior, **dict(zip(names, mean + sigma * normalized, strict=True)))
        return model.compute_steering_deg(curvature, speed_mps) - steering_deg

    def compute_residuals(normalized: Floats, noise_deg: float) -> Floats:
        """Apply a soft L1 loss to the samples, and a Gaussian one to the prior."""
        errors: Floats = compute_errors_deg(normalized) / noise_deg
        weight = (duration_s / _CORRELATION_TIME_S / len(errors)) ** 0.5
        return np.append(weight * errors / (1 + errors**2 / 4) ** 0.25, normalized)

    normalized, bounds = np.zeros(len(names)), ((low - mean) / sigma, (high - mean) / sigma)
    for _ in range(3):
        noise_deg = 0.1 + 1.48 * float(np.median(np.abs(compute_errors_deg(normalized))))
        initial = np.clip(normalized, *bounds)
        result = least_squares(compute_residuals, initial, bounds=bounds, args=(noise_deg,))
        normalized = result.x
    posterior_sigma = np.sqrt(np.diag(np.linalg.inv(result.jac.T @ result.jac)))
    # Ratio and understeer trade off at a constant speed, so they are reported only together.
    if posterior_sigma[0] > _MAX_SIGMA_FRACTION:
        return {}
    values = (float(f"{value:.4g}") for value in mean + sigma * normalized)
    return dict(zip(names, values, strict=True))
