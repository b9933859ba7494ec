"""Signals that follow from speed and steering: their derivatives, the brake and the blinkers."""

import math
from dataclasses import replace

import numpy as np
from scipy.ndimage import gaussian_filter1d, maximum_filter1d

from canfuse.arrays import Bools, Floats, find_true_runs
from canfuse.discovery.candidates import STEP_S, Candidates
from canfuse.discovery.matching.regression import (
    Reference,
    compute_correlation,
    fit_rows,
    shift_cells,
)
from canfuse.discovery.matching.resolutions import snap_match
from canfuse.discovery.matching.selection import Match, list_tied_fields, select_correlated_fields

_SHORTLIST_COUNT = 8
_MIN_EVIDENCE = 20.0
_MIN_CORRELATION = 0.9
_MAX_ASYMMETRY = 1.5  # Engine torque follows acceleration, but not braking.
_MIN_EVENT_COUNT = 3
_MIN_STATE_AGREEMENT = 0.9
_BRAKING_MPS2 = -1.0
_MIN_TURN_DEG = 90.0  # At the steering wheel.
_MIN_BLINKER_LEAD_S = 0.8
BLINKER_HOLD_S = 0.6  # Bridges the flashes of a lamp.


def differentiate_values(values: Floats) -> Floats:
    return np.asarray(np.gradient(values, STEP_S))


def match_derivative(candidates: Candidates, integral: Match, unit: str) -> Match | None:
    """Return the field that follows the time derivative of `integral`, in both directions."""
    slopes = np.where(candidates.is_logged, differentiate_values(integral.values), np.nan)
    noise_floor = abs(integral.gain) / 4 + float(np.nanstd(slopes)) / 100
    # The slope of the road adds to an accelerometer's level.
    reference = Reference(integral.source, slopes, noise_floor, 4, has_level=False)
    indices = select_correlated_fields(candidates, [slopes], _SHORTLIST_COUNT)
    fits = fit_rows(reference, candidates.get_values(indices), lags_cells=(-2, -1, 0, 1))
    fit_by_index = dict(zip(indices, fits, strict=True))
    evidence_by_index = {index: fit.evidence for index, fit in fit_by_index.items()}
    for index in list_tied_fields(candidates, evidence_by_index, _MIN_CORRELATION):
        fit, raw = fit_by_index[index], candidates.get_values(index)
        if fit.evidence < _MIN_EVIDENCE:
            break
        zero = float(np.nanmedian(raw - slopes / fit.gain))
        sigma = math.hypot(fit.gain_sigma, 0.05, 0 if integral.is_snapped else integral.scale_sigma)
        field = candidates.fields[index]
        match = Match(field, raw, fit.gain, zero, integral.source, sigma, fit.evidence, slopes)
        values = shift_cells(match.values, fit.lag_cells)
        if compute_correlation(values, slopes, 5) > _MIN_CORRELATION and _is_symmetric(
            values, slopes
        ):
            # Rounding assumes the rounded scale of `integral`, which may be wrong.
            total_sigma = math.hypot(sigma, integral.scale_sigma * integral.is_snapped)
            return replace(snap_match(match, unit), scale_sigma=total_sigma)
    return None


def _is_symmetric(values: Floats, expected: Floats) -> bool:
    """Return whether `values` follow the rises and the falls of `expected` with one gain."""
    expected = gaussian_filter1d(np.nan_to_num(expected), 2)
    sides = [sign * expected > expected.std() / 2 for sign in (1, -1)]
    if min(side.sum() for side in sides) < 2 / STEP_S:
        return False
    rising, falling = (values[side].mean() / expected[side].mean() for side in sides)
    return bool(0 < rising < _MAX_ASYMMETRY * falling and falling < _MAX_ASYMMETRY * rising)


def match_brake(candidates: Candidates, speed: Match) -> Match | None:
    """Return the flag that is set in every firm deceleration, and clear in gentle coasting."""
    accel_mps2 = gaussian_filter1d(differentiate_values(speed.values), 3)
    is_braking = (accel_mps2 < _BRAKING_MPS2) & candidates.is_logged
    is_moving = (speed.values > 2) & candidates.is_logged
    is_driving, is_coasting = is_moving & (accel_mps2 > 0.2), is_moving & (accel_mps2 < -0.1)
    is_coasting &= (accel_mps2 > -0.35) & ~maximum_filter1d(is_braking, 21)
    if len(find_true_runs(is_braking)) < _MIN_EVENT_COUNT or is_coasting.sum() < 3 / STEP_S:
        return None
    # A released accelerator is set in braking too, but also in coasting.
    matches = [
        _build_state_match(candidates, index, flag, is_braking)
        for index, flag in enumerate(candidates.flags)
        if len(find_true_runs(flag)) >= _MIN_EVENT_COUNT
        and flag[is_braking].mean() > _MIN_STATE_AGREEMENT
        and flag[is_driving].sum() < 0.03 * is_driving.sum()
        and flag[is_coasting].mean() < 0.4
    ]
    return _select_state(matches)


def match_blinkers(candidates: Candidates, steering: Match) -> dict[str, Match]:
    """Return both blinkers: flags that come on before sharp turns to one side, and only then."""
    held_flags = maximum_filter1d(candidates.flags, round(BLINKER_HOLD_S / STEP_S) | 1, axis=1)
    matches = {}
    for name, sign in (("blinker_left", 1), ("blinker_right", -1)):
        angle_deg = sign * steering.values
        is_turning = angle_deg > _MIN_TURN_DEG
        side_matches = [
            _build_state_match(candidates, index, flag, is_turning)
            for index, flag in enumerate(held_flags if is_turning.any() else ())
            if flag.mean() < 0.3 and _is_turn_signal(flag, angle_deg)
        ]
        if match := _select_state(side_matches):
            matches[name] = match
    return matches if len(matches) == 2 else {}


def _is_turn_signal(flag: Bools, angle_deg: Floats) -> bool:
    runs = [(start, end) for start, end in find_true_runs(flag) if end - start > 1 / STEP_S]
    lead_cells = round(_MIN_BLINKER_LEAD_S / STEP_S)
    announced_count = sum(
        angle_deg[start:end].max() > _MIN_TURN_DEG
        and np.abs(angle_deg[start : start + lead_cells]).max() < _MIN_TURN_DEG / 4
        for start, end in runs
    )
    opposite_count = sum(np.mean(angle_deg[start:end]) < -_MIN_TURN_DEG / 2 for start, end in runs)
    turn_count = len(find_true_runs(angle_deg > _MIN_TURN_DEG))
    min_count = max(_MIN_EVENT_COUNT - 1, len(runs) / 2, turn_count / 3)
    return bool(announced_count >= min_count and opposite_count <= len(runs) / 10)


def _build_state_match(candidates: Candidates, index: int, flag: Bools, expected: Bools) -> Match:
    field = candidates.flag_fields[index]
    return Match(field, 1.0 * flag, 1, 0, "", 0, len(find_true_runs(flag)), 1.0 * expected)


def _select_state(matches: list[Match]) -> Match | None:
    """Return one of `matches` if they all show the same state, and are not a coincidence."""
    if not matches:
        return None
    best = max(matches, key=lambda match: compute_correlation(match.raw, match.reference))
    correlations = (compute_correlation(best.raw, match.raw) for match in matches)
    return best if min(correlations) > 0.8 else None
