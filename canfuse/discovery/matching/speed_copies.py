"""Distinguishing the vehicle speed from its delayed copies and from engine speed.

A noisy reference fits all of them about equally well, so they are compared with one another.
"""

import math

import numpy as np

from canfuse.arrays import Bools, Floats
from canfuse.discovery.candidates import STEP_S, Candidates
from canfuse.discovery.matching.regression import compute_correlation, shift_cells
from canfuse.discovery.matching.resolutions import compute_prior_density, snap_match
from canfuse.discovery.matching.selection import (
    Match,
    compute_margin,
    list_tied_fields,
    select_correlated_fields,
)

_SHORTLIST_COUNT = 24
_MIN_TIED_CORRELATION = 0.95
_MIN_COPY_CORRELATION = 0.85
_MIN_DELAYED_CORRELATION = 0.98
_MIN_IDENTICAL_CORRELATION = 0.995
_MAX_DELAY_CELLS = 12
_MIN_MOVING_MPS = 0.3
# Changes of the logarithm of engine speed over vehicle speed, within one second.
_MAX_IN_GEAR_CHANGE = 0.01
_MIN_SHIFT_CHANGE = 0.08
_MIN_IN_GEAR_FRACTION = 0.7


def select_speed_match(candidates: Candidates, matches: dict[int, Match]) -> Match | None:
    """Return a copy of the best of `matches` that has no delay and no dead band, or None.

    Of several, prefer a common, fine resolution that is no wheel's.
    """
    evidence_by_index = {index: match.evidence for index, match in matches.items()}
    tied = list_tied_fields(candidates, evidence_by_index, _MIN_TIED_CORRELATION)
    if not tied:
        return None
    consensus: Floats = np.median([matches[i].values / matches[i].values.std() for i in tied], 0)
    consensus[~candidates.is_logged] = np.nan
    copies = [
        index
        for index, match in matches.items()
        if index in tied or compute_correlation(match.raw, consensus) > _MIN_COPY_CORRELATION
    ]
    # Some copies read 0 at walking pace, which noise may favour on a slow drive.
    moving_counts = {
        index: np.count_nonzero(matches[index].values[candidates.is_logged] > _MIN_MOVING_MPS)
        for index in copies
        if index in tied or matches[index].values.min() < _MIN_MOVING_MPS / 3
    }
    max_evidence = evidence_by_index[tied[0]]
    eligible = [
        index
        for index, count in moving_counts.items()
        if count >= 0.9 * max(moving_counts.values())
        and evidence_by_index[index] > max_evidence - 2 * compute_margin(max_evidence)
    ]

    def rank_match(index: int) -> tuple[bool, bool, int, bool, float]:
        match = matches[index]
        is_wheel = sum(other.field.key == match.field.key for other in matches.values()) > 2
        is_fine = bool(np.ptp(match.raw) > 100)
        popularity = round(math.log10(compute_prior_density(match.gain, match.scale_sigma, "m/s")))
        correlation = compute_correlation(match.raw, consensus)
        return index in tied, is_fine, popularity, not is_wheel, correlation

    peers = _list_peer_values(candidates, consensus)
    for index in sorted(eligible, key=rank_match, reverse=True):
        match = matches[index]
        if not any(_is_delayed_copy(match.raw, p) or _has_dead_band(match, p) for p in peers):
            return snap_match(match, "m/s")
    return None


def _list_peer_values(candidates: Candidates, speed: Floats) -> list[Floats]:
    """Return the fields that resemble `speed`, without dead bands, and with NaN in log gaps."""
    peers = []
    is_moving: Bools = speed > np.nanmax(speed) / 10
    for index in select_correlated_fields(candidates, [speed], _SHORTLIST_COUNT):
        values = np.where(candidates.is_logged, candidates.get_values(index), np.nan)
        has_dead_band = np.mean(values[is_moving] == np.nanmin(values)) > 0.05
        if not has_dead_band and compute_correlation(values, speed) > _MIN_COPY_CORRELATION:
            peers.append(values)
    return peers


def _is_delayed_copy(values: Floats, original: Floats) -> bool:
    """Return whether `values` differ from `original` significantly, and mostly by a delay."""
    undelayed = compute_correlation(values, original)
    if undelayed > _MIN_IDENTICAL_CORRELATION:
        return False
    threshold = max(_MIN_DELAYED_CORRELATION, (1 + undelayed) / 2)
    return any(
        compute_correlation(values, shift_cells(original, lag_cells)) > threshold
        for lag_cells in range(1, _MAX_DELAY_CELLS + 1)
    )


def _has_dead_band(match: Match, original: Floats) -> bool:
    """Return whether `match` reads 0 during a significant part of the motion of `original`."""
    correlation = compute_correlation(match.raw, original)
    if not _MIN_TIED_CORRELATION < correlation < _MIN_IDENTICAL_CORRELATION:
        return False
    is_logged: Bools = np.isfinite(original)
    speed_mps: Floats = match.values[is_logged]
    raw: Floats = original[is_logged] - np.nanmin(original)
    if np.count_nonzero(raw < 0.5) < 1 / STEP_S:  # A speed is constant at a standstill.
        return False
    is_moving: Bools = raw * (speed_mps.max() / raw.max()) > _MIN_MOVING_MPS
    return bool(np.count_nonzero(speed_mps > _MIN_MOVING_MPS) < 0.9 * is_moving.sum())


def has_gear_shifts(relative_speed: Floats) -> bool:
    """Return whether the values drop abruptly between two rises, as engine speed does."""
    log_values = np.log(relative_speed + 0.15)
    before = log_values[10:-18] - log_values[:-28]
    during = log_values[18:-10] - log_values[10:-18]
    after = log_values[28:] - log_values[18:-10]
    is_shift = (before > 0.03) & (during < -0.17) & (after > 0.02)
    shift_count = int(np.count_nonzero(np.diff(is_shift * 1) > 0))
    return shift_count > len(log_values) * STEP_S / 300


def has_engine_speed(candidates: Candidates, speed: Match) -> bool:
    """Return whether a field is proportional to `speed`, except for steps that `speed` lacks.

    That field is the engine speed, so `speed` is measured after the gearbox.
    """
    speed_changes = _compute_log_changes(speed.values)
    is_changing: Bools = np.abs(speed_changes) > 1.5 * _MAX_IN_GEAR_CHANGE
    if is_changing.sum() < 5 / STEP_S:
        return False
    for index in select_correlated_fields(candidates, [speed.values], _SHORTLIST_COUNT):
        zero = candidates.list_natural_zeros(index)[-1]
        changes = _compute_log_changes(candidates.get_values(index) - zero)
        ratio_changes: Floats = np.abs(changes - speed_changes)
        is_in_gear: Bools = ratio_changes < _MAX_IN_GEAR_CHANGE
        is_shift: Bools = ratio_changes > _MIN_SHIFT_CHANGE
        if is_shift.any() and is_in_gear[is_changing].mean() > _MIN_IN_GEAR_FRACTION:
            speed_step, step = (
                _sum_slope_changes(row, is_shift) for row in (speed_changes, changes)
            )
            if speed_step < step / 2:
                return True
    return False


def _sum_slope_changes(slopes: Floats, is_selected: Bools) -> float:
    differences: Floats = np.abs(slopes - shift_cells(slopes, round(1 / STEP_S)))
    return float(np.nansum(differences[is_selected]))


def _compute_log_changes(values: Floats) -> Floats:
    """Return the changes of the logarithm within one second, or NaN unless `values` exceed 0."""
    logarithms: Floats = np.log(np.where(values > 0, values, np.nan))
    return logarithms - shift_cells(logarithms, round(1 / STEP_S))
