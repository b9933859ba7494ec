"""Snapping a fitted scale to a resolution that vehicle makers use."""

import math
from dataclasses import replace

import numpy as np

from canfuse.arrays import Floats
from canfuse.discovery.matching.selection import Match
from canfuse.units import STANDARD_GRAVITY_MPS2

_DEGREES_PER_RADIAN = math.degrees(1)
_MIN_POSTERIOR = 0.6
_MAX_SIGMAS = 2.5
_OTHER_DENSITY = 0.06  # The prior density of all other resolutions, per unit of their logarithm.


def _weight_resolutions(factor: float, weight: float, *resolutions: float) -> dict[float, float]:
    return {factor * resolution: weight for resolution in resolutions}


# Rough prior probabilities of the value of one raw step, in each standard unit.
_PRIORS_BY_UNIT = {
    "m/s": {
        0.01 / 3.6: 0.35,
        **_weight_resolutions(1 / 3.6, 0.05, 1, 0.1, 1 / 16, 1 / 32, 1 / 64, 1 / 128),
        **_weight_resolutions(1 / 3.6, 0.02, 0.5, 0.25, 1 / 8, 0.08, 0.05, 0.04, 0.005, 1 / 256),
        **_weight_resolutions(0.44704, 0.01, 1, 0.1, 0.01),
        **_weight_resolutions(1, 0.01, 0.01, 0.001),
    },
    "deg": {
        0.1: 0.5,
        **_weight_resolutions(1, 0.04, 1.5, 0.5, 1 / 16, 0.05),
        **_weight_resolutions(1, 0.02, 1, 0.04375, 0.02, 0.01),
    },
    "deg/s": {
        **_weight_resolutions(1, 0.1, 0.01, 1, 4),
        **_weight_resolutions(1, 0.05, 0.5, 0.244, 0.1, 1 / 16, 0.05, 0.005),
        **_weight_resolutions(_DEGREES_PER_RADIAN, 0.03, 0.001, 0.0002, 0.0001),
    },
    "m/s^2": {
        0.01: 0.2,
        **_weight_resolutions(1, 0.04, 0.1, 0.05, 0.03589, 1 / 32, 0.02, 0.002, 0.00125, 0.001),
        **_weight_resolutions(STANDARD_GRAVITY_MPS2, 0.03, 0.01, 0.001, 0.000127465),
    },
}


def snap_gain(gain: float, sigma: float, unit: str) -> float | None:
    """Return the common resolution that probably is `gain`, with its sign, or None.

    `sigma` is the standard deviation of the logarithm of `gain`.
    """
    resolutions, deviations, densities = _compare_resolutions(gain, sigma, unit)
    best = int(densities.argmax())
    is_probable = densities[best] > _MIN_POSTERIOR * (densities.sum() + _OTHER_DENSITY)
    is_close = abs(deviations[best]) < _MAX_SIGMAS
    return math.copysign(resolutions[best], gain) if is_probable and is_close else None


def compute_prior_density(gain: float, sigma: float, unit: str) -> float:
    """Return how common a resolution within about `sigma` of `gain` is."""
    return float(_compare_resolutions(gain, sigma, unit)[2].sum()) + _OTHER_DENSITY


def _compare_resolutions(gain: float, sigma: float, unit: str) -> tuple[Floats, Floats, Floats]:
    """Return the resolutions, their distances from `gain` in sigmas, and their densities."""
    resolutions, priors = np.array(list(_PRIORS_BY_UNIT[unit].items())).T
    deviations = np.log(resolutions / abs(gain)) / sigma
    densities = priors * np.exp(-(deviations**2) / 2) / (sigma * math.sqrt(math.tau))
    return resolutions, deviations, densities


def snap_match(match: Match, unit: str) -> Match:
    gain = snap_gain(match.gain, match.scale_sigma, unit)
    return replace(match, gain=gain, is_snapped=True) if gain else match
