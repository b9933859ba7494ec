"""Value checks that detect a signal read from the wrong bits, or from a dead sensor."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from canfuse.signals.series import Signal
from canfuse.signals.standard import STANDARD_SIGNALS
from canfuse.vehicle.rules import sample_causal_hold

_MIN_SAMPLE_COUNT = 5
_MAX_OUTLIER_FRACTION = 0.25  # Start-up and fault codes stay below this.
_MAX_STUCK_FRACTION = 0.25
_MIN_STEP_INTERVAL_S = 0.1  # Adapters deliver frames in bursts with almost equal timestamps.


class _Limits(NamedTuple):
    """Generous physical limits of a road vehicle, in the signal's unit."""

    minimum: float
    maximum: float
    max_constant: float = math.inf  # The largest magnitude that can persist without any change.
    max_slope: float = math.inf  # Per second.
    noise_range: float = 1.0  # A smaller peak-to-peak range does not show that the value changed.


_LIMITS_BY_UNIT = {
    "m/s": _Limits(-20, 120, max_slope=60, noise_range=2),
    "m/s^2": _Limits(-20, 20, max_constant=6),
    "rpm": _Limits(-500, 20_000, noise_range=300),
    "%": _Limits(-1, 105, noise_range=5),
}
_LIMITS_BY_NAME = {
    "steering_deg": _Limits(-1000, 1000, max_constant=800, max_slope=1500, noise_range=5),
    "steering_rate_dps": _Limits(-2000, 2000, max_constant=200, noise_range=20),
    "yaw_rate_dps": _Limits(-150, 150, max_constant=30, noise_range=3),
    "latitude_deg": _Limits(-90, 90, noise_range=1e-4),
    "longitude_deg": _Limits(-180, 360, noise_range=1e-4),
}


def find_implausibility(signal: Signal) -> str | None:
    """Return why the standard signal's values cannot come from a vehicle, or None."""
    values, limits = signal.values, _get_limits(signal.name)
    if len(values) < _MIN_SAMPLE_COUNT or signal.kind == "state":
        return None
    if np.ptp(values) == 0 and abs(values[0]) > limits.max_constant:
        return f"{signal.name} is constant at {values[0]:.4g}"
    if np.mean((values < limits.minimum) | (values > limits.maximum)) > _MAX_OUTLIER_FRACTION:
        return f"{signal.name} is outside {limits.minimum:g} to {limits.maximum:g}"
    slopes = np.abs(np.diff(values)) / np.maximum(np.diff(signal.time_s), _MIN_STEP_INTERVAL_S)
    if np.mean(slopes > limits.max_slope) > _MAX_OUTLIER_FRACTION:
        return f"{signal.name} changes by over {limits.max_slope:g} per second"
    return None


def is_stuck(signal: Signal, alternatives: Iterable[Signal]) -> bool:
    """Return whether `signal` stays constant while another source of the same quantity changes.

    A speed also counts as stuck if it is zero for much of the time in motion, as a GPS speed is
    without a fix. `alternatives` is consumed only if `signal` could be stuck.
    """
    if signal.kind == "state" or len(signal) < _MIN_SAMPLE_COUNT:
        return False
    is_constant = np.ptp(signal.values) == 0
    is_zero = signal.values == 0
    can_drop_out = signal.name == "speed_mps" and is_zero.mean() > _MAX_STUCK_FRACTION / 2
    noise_range = _get_limits(signal.name).noise_range
    for alternative in alternatives if is_constant or can_drop_out else ():
        reference = sample_causal_hold(alternative, signal.time_s)
        overlap = reference[np.isfinite(reference)]
        if is_constant and len(overlap) and np.ptp(overlap) > noise_range:
            return True
        is_moving = np.abs(reference) > noise_range
        missed = reference[is_moving & is_zero]
        min_count = max(_MAX_STUCK_FRACTION * is_moving.sum(), _MIN_SAMPLE_COUNT)
        if can_drop_out and len(missed) >= min_count and np.ptp(missed) > 0:
            return True
    return False


def _get_limits(name: str) -> _Limits:
    default = _LIMITS_BY_UNIT.get(STANDARD_SIGNALS[name].unit, _Limits(-math.inf, math.inf))
    return _LIMITS_BY_NAME.get(name, default)
