"""Observability tests: friction is reported only where the tyres were sufficiently excited."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from canfuse.arrays import Bools, Floats
from canfuse.friction.filter.measurements import PERIOD_S
from canfuse.friction.filter.outputs import (
    DETECTION_THRESHOLD,
    FILTERED,
    FILTERED_STD,
    FRICTION_DEMAND,
    NIS_RATIO,
    SATURATION_EVIDENCE,
)

# A Dugoff tyre is linear up to a utilization of 0.5; a side's less loaded wheel gets there sooner.
_MIN_UTILIZATION = 0.45
MAX_NIS_RATIO = 1.0
MAX_QUIET_THRESHOLD = 0.2  # A higher detection threshold means a slow or noisy bus.
_HOLD_STEPS = round(1.5 / PERIOD_S)  # Bridges the zero crossings of a slalom.
_CONFIRMATION_STEPS = round(0.5 / PERIOD_S)
_ICE_FRICTION, _ICE_CONFIRMATION_STEPS = 0.3, round(1.25 / PERIOD_S)
# Friction below that of dry asphalt is reported only once linear tyres have been rejected.
MIN_DRY_FRICTION = 0.7
_MIN_SATURATION_EVIDENCE = 10.0  # Nats.
_MAX_BACKFILL_STEPS = round(4 / PERIOD_S)
_CONSISTENCY_RADIUS_STEPS = round(15 / PERIOD_S)
MEMORY_STEPS = max(_HOLD_STEPS, _ICE_CONFIRMATION_STEPS)


def is_confident(friction: Floats, uncertainty: Floats) -> Bools:
    """Test `uncertainty` against a limit that is lower for low friction, the rarer case."""
    return uncertainty < 0.07 + 0.13 * friction


def is_observable(outputs: Floats) -> Bools:
    """Return a causal (steps, 2) mask of where each side's friction is observable."""
    filtered = outputs[:, FILTERED]
    is_converged = is_confident(filtered, outputs[:, FILTERED_STD]) & (
        outputs[:, [NIS_RATIO]] < MAX_NIS_RATIO
    )
    is_confirmed = _get_trailing_windows(is_converged, _CONFIRMATION_STEPS).all(axis=-1)
    # On a real road, a bump or a change of slope can resemble ice for almost a second.
    is_ice_confirmed = _get_trailing_windows(is_converged, _ICE_CONFIRMATION_STEPS).all(axis=-1)
    is_confirmed &= (filtered > _ICE_FRICTION) | is_ice_confirmed
    is_saturated = outputs[:, [SATURATION_EVIDENCE]] > _MIN_SATURATION_EVIDENCE
    is_confirmed &= (filtered > MIN_DRY_FRICTION) | is_saturated
    # Forces near the noise level look saturated, so a noisy bus cannot show friction below it.
    threshold = outputs[:, [DETECTION_THRESHOLD]]
    is_confirmed &= (filtered > threshold) | (threshold < MAX_QUIET_THRESHOLD)
    return is_confirmed & _get_trailing_windows(_is_excited(outputs, filtered), _HOLD_STEPS).any(
        axis=-1
    )


def backfill_estimates(outputs: Floats, estimates: Floats) -> Floats:
    """Fill the start of each manoeuvre with the next valid estimate (non-causal).

    `estimates` is (steps, 4): left and right friction, then their uncertainties.
    """
    filled, steps = estimates.copy(), np.arange(len(outputs))[:, None]
    valid_steps = np.where(np.isfinite(estimates[:, :2]), steps, len(steps) - 1)
    next_valid_step = np.minimum.accumulate(valid_steps[::-1])[::-1]
    friction, uncertainty = np.hsplit(
        np.take_along_axis(estimates, np.tile(next_valid_step, 2), 0), 2
    )
    # Do not fill across a gap, or across evidence of a different friction.
    is_same_road = np.abs(outputs[:, FILTERED] - friction) < 2.5 * (
        outputs[:, FILTERED_STD] + uncertainty
    )
    is_same_road &= (outputs[:, FRICTION_DEMAND] < 1.1 * friction) & (
        outputs[:, [NIS_RATIO]] < MAX_NIS_RATIO
    )
    breaks = np.cumsum(~is_same_road, axis=0)
    is_in_range = (next_valid_step - steps <= _MAX_BACKFILL_STEPS) & (
        np.take_along_axis(breaks, next_valid_step, 0) == breaks
    )
    is_excited = _get_trailing_windows(_is_excited(outputs, friction), _CONFIRMATION_STEPS).any(
        axis=-1
    )
    is_filled = np.tile((next_valid_step > steps) & is_same_road & is_in_range & is_excited, 2)
    inflated_uncertainty = np.hypot(uncertainty, 0.04 * (next_valid_step - steps) * PERIOD_S)
    filled[is_filled] = np.hstack((friction, inflated_uncertainty))[is_filled]
    # Wrong signals raise the NIS with a delay, and are at times consistent by chance.
    inconsistent_count = np.cumsum(np.append(0, outputs[:, NIS_RATIO] > MAX_NIS_RATIO))
    window_bounds = np.clip(
        steps + np.array([-_CONSISTENCY_RADIUS_STEPS, _CONSISTENCY_RADIUS_STEPS]), 0, len(steps)
    )
    filled[np.diff(inconsistent_count[window_bounds])[:, 0] > np.diff(window_bounds)[:, 0] / 3] = (
        np.nan
    )
    return filled


def _is_excited(outputs: Floats, friction: Floats) -> Bools:
    min_demand: Floats = np.maximum(_MIN_UTILIZATION * friction, outputs[:, [DETECTION_THRESHOLD]])
    return outputs[:, FRICTION_DEMAND] > min_demand


def _get_trailing_windows(flags: Bools, steps: int) -> Bools:
    """Return the last `steps` flags at each step, shaped (len(flags), 2, steps)."""
    return sliding_window_view(np.pad(flags, ((steps, 0), (0, 0))), steps, axis=0)[1:]
