"""Identifying the four wheel speeds: in a turn the outer wheels run faster, and the front ones."""

import math
from dataclasses import dataclass, replace
from itertools import combinations, groupby

import numpy as np

from canfuse.arrays import Floats
from canfuse.discovery.candidates import Candidates
from canfuse.discovery.matching.regression import (
    Reference,
    compute_correlation,
    fit_rows,
    sum_blocks,
)
from canfuse.discovery.matching.resolutions import snap_match
from canfuse.discovery.matching.selection import Match, compute_margin, select_correlated_fields
from canfuse.logs.frames import MessageKey

_TRACK_WIDTH_M = 1.55
_TRACK_WIDTH_SIGMA = 0.06
_SHORTLIST_COUNT = 32
_MAX_RELATIVE_ERROR = 0.06  # The median, against the vehicle speed.
_MAX_ZERO_ERROR_FRACTION = 0.12  # Of the range. Wheel sensors read 0 at walking pace.
_MAX_GAIN_RATIO = 1.04
_MAX_RESOLUTION_MPS = 0.05
_MIN_PAIR_EVIDENCE = 3.0
_MIN_SIGN_EVIDENCE = 9.0  # The log-likelihood ratio of the fitted sign against the opposite one.
_MAX_GAIN_ERROR = 0.35  # In the logarithm, for tyre slip and the noise of the reference.
_MIN_UNAIDED_PAIR_EVIDENCE = 25.0
_MAX_STEADY_DIFFERENCE = 0.03
_MIN_T_STATISTIC = 4.0
_MAX_LATERAL_MPS2 = 4.0  # Beyond it, tyre slip hides the geometry.
_BLOCK_CELLS = 10


@dataclass(frozen=True)
class Wheels:
    """Copies of the speed that may be wheels, and the yaw rate that their difference gives."""

    matches: list[Match]
    yaw_rate: Reference


def find_wheels(candidates: Candidates, speed: Match, yaw_rate: Reference) -> Wheels | None:
    """Return the wheel speeds, if the difference of two of them follows `yaw_rate`."""
    speed_mps = speed.values
    groups = _group_speed_copies(candidates, speed)
    pairs = [pair for group in groups for pair in combinations(group, 2)]
    if not pairs:
        return None
    differences = np.array([first.values - second.values for first, second in pairs])
    is_moving = speed_mps > speed_mps.max() / 4
    # Unequal tyre radii add a difference that is proportional to speed.
    moving_differences: Floats = differences[:, is_moving]
    moving_mps: Floats = speed_mps[is_moving]
    ratios = np.median(moving_differences / moving_mps, axis=1, keepdims=True)
    rows = np.degrees((differences - np.clip(ratios, -0.005, 0.005) * speed_mps) / _TRACK_WIDTH_M)
    fits = fit_rows(yaw_rate, rows, lags_cells=(-3, 0, 3))
    sigma = math.hypot(speed.scale_sigma, _TRACK_WIDTH_SIGMA)
    tolerance = _MAX_GAIN_ERROR + 3 * math.hypot(sigma, yaw_rate.scale_sigma)
    evidence = np.array(
        [fit.evidence * (abs(math.log(abs(fit.gain) + 1e-9)) < tolerance) for fit in fits]
    )
    # The track width fixes the gain at 1 or -1, so a weak fit can still determine the sign.
    sign_evidence = np.array([2 / (abs(fit.gain) + 1e-9) / fit.gain_sigma**2 for fit in fits])
    evidence *= (evidence > _MIN_PAIR_EVIDENCE) | (sign_evidence > _MIN_SIGN_EVIDENCE)
    if (max_evidence := float(evidence.max())) < _MIN_PAIR_EVIDENCE / 2:
        return None
    # Of the pairs that fit, those of one axle differ least, since both wheels slip alike.
    is_tied = evidence > max(max_evidence - compute_margin(max_evidence), max_evidence / 2)
    index = int(np.where(is_tied, np.abs(np.diff(rows[:, ::5])).mean(axis=1), np.inf).argmin())
    fit = fits[index]
    source = speed.source if speed.is_video_scaled else "track_width"
    values = np.where(candidates.is_logged, np.sign(fit.gain) * rows[index], np.nan)
    reference = Reference(source, values, 0.05, 4, sigma, has_level=False)
    group = next(group for group in groups if any(match is pairs[index][0] for match in group))
    if len(group) == 2:  # One message per axle.
        group = [
            match
            for other in groups
            if len(other) == 2 and _is_same_gain(other[0], group[0])
            for match in other
        ]
    return Wheels(group, reference)


def find_wheels_by_turning(candidates: Candidates, yaw_rate: Reference) -> list[tuple[int, float]]:
    """Return the fields that are wheel speeds without a known speed, with their evidence.

    Two wheels share a message and are almost equal. Their difference follows `yaw_rate`, and they
    themselves do not.
    """
    results = []
    for _, group in groupby(enumerate(candidates.fields), lambda item: item[1].key):
        for (index, field), (other_index, other) in combinations(group, 2):
            if field.is_signed or abs(field.bit_range.length - other.bit_range.length) > 1:
                continue
            first, second = candidates.get_values([index, other_index])
            difference = first - second
            if np.abs(difference).mean() > _MAX_STEADY_DIFFERENCE * first.mean():
                continue
            is_pair = difference.std() < first.std() / 4
            if is_pair and abs(compute_correlation(first, yaw_rate.values, 5)) < 0.8:
                (fit,) = fit_rows(yaw_rate, difference[None], lags_cells=(-1, 1))
                results.append((index, fit.evidence))
    ranked = sorted(results, key=lambda result: -result[1])
    return [result for result in ranked if result[1] > _MIN_UNAIDED_PAIR_EVIDENCE]


def _group_speed_copies(candidates: Candidates, speed: Match) -> list[list[Match]]:
    """Return the groups of two or four fields of one message that equal the speed."""
    speed_mps = speed.values
    is_moving = candidates.is_logged & (speed_mps > speed_mps.max() / 2)
    by_key: dict[MessageKey, list[Match]] = {}
    for index in select_correlated_fields(candidates, [speed_mps], _SHORTLIST_COUNT):
        raw = candidates.get_values(index)
        slope, intercept = np.polyfit(speed_mps[candidates.is_logged], raw[candidates.is_logged], 1)
        zeros = candidates.list_natural_zeros(index)
        tolerance = _MAX_ZERO_ERROR_FRACTION * float(np.ptp(raw))
        fallback = raw.min() if abs(raw.min() - intercept) < tolerance / 4 else intercept
        zero = next((zero for zero in zeros if abs(zero - intercept) < tolerance), round(fallback))
        ratios = (raw[is_moving] - zero) / speed_mps[is_moving]
        ratio = float(np.median(ratios))
        is_fine = slope > 0 and ratio * _MAX_RESOLUTION_MPS > 1
        if is_fine and np.median(np.abs(ratios / ratio - 1)) < _MAX_RELATIVE_ERROR:
            field = candidates.fields[index]
            match = replace(
                speed, field=field, raw=raw, gain=1 / ratio, zero=zero, is_snapped=False
            )
            by_key.setdefault(field.key, []).append(replace(match, reference=speed_mps))
    groups = []
    for matches in by_key.values():
        similar = ([other for other in matches if _is_same_gain(m, other)] for m in matches)
        if len(group := max(similar, key=len)) in (2, 4):
            gain = float(np.mean([match.gain for match in group]))
            groups.append([replace(match, gain=gain) for match in group])
    return groups


def _is_same_gain(first: Match, second: Match) -> bool:
    # In tight turns the outer front wheel is a quarter faster than the inner rear one.
    is_slow = first.values.max() < 10
    return abs(math.log(first.gain / second.gain)) < math.log(_MAX_GAIN_RATIO) * (1 + 3 * is_slow)


def label_wheels(wheels: Wheels, speed: Match, yaw_rate_dps: Floats) -> dict[str, Match]:
    """Return the wheels by standard name, or nothing if the turns do not tell them all apart."""
    if len(wheels.matches) != 4:
        return {}
    speed_mps, yaw_rate = speed.values, np.radians(np.nan_to_num(yaw_rate_dps))
    # Geometry adds (wheelbase * yaw rate)^2 / (2 * speed) to the front wheels. The other
    # regressors are tyre radius and slip.
    regressors = (
        yaw_rate,
        yaw_rate**2 / np.maximum(speed_mps, 0.5),
        speed_mps,
        speed_mps * np.gradient(speed_mps),
    )
    is_usable = (speed_mps > 0.8) & (np.abs(speed_mps * yaw_rate) < _MAX_LATERAL_MPS2)
    design = sum_blocks(np.array(regressors) * is_usable, _BLOCK_CELLS).T
    values = np.array([match.values for match in wheels.matches])
    deviations = sum_blocks((values - values.mean(axis=0)) * is_usable, _BLOCK_CELLS).T
    coefficients = np.linalg.lstsq(design, deviations)[0]
    residuals = deviations - design @ coefficients
    variances = (residuals**2).sum(axis=0) / max(is_usable.sum() / _BLOCK_CELLS - 4, 1)
    inverse_information = np.diag(np.linalg.pinv(design.T @ design))
    t_statistics = coefficients / np.sqrt(np.outer(inverse_information, variances) + 1e-18)
    if np.abs(t_statistics[:2]).min() < _MIN_T_STATISTIC:
        return {}
    names = [
        f"wheel_speed_{'f' if axle > 0 else 'r'}{'r' if side > 0 else 'l'}_mps"
        for side, axle in coefficients[:2].T
    ]
    gain = float(np.mean([match.gain for match in wheels.matches]))
    is_like_speed = speed.is_snapped and abs(gain / speed.gain - 1) < _MAX_GAIN_RATIO - 1
    matches = [
        replace(match, gain=speed.gain, is_snapped=True)
        if is_like_speed
        else snap_match(replace(match, gain=gain), "m/s")
        for match in wheels.matches
    ]
    return dict(zip(names, matches, strict=True)) if len(set(names)) == 4 else {}
