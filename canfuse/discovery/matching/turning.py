"""Identifying steering angle, yaw rate and lateral acceleration, which all follow the turns.

They differ in how speed `v` relates them to yaw rate: it equals steering times a gain that rises
with `v` (the bicycle model), and lateral acceleration over `v`.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import minimum_filter1d

from canfuse.arrays import Bools, Floats
from canfuse.discovery.candidates import STEP_S, Candidates
from canfuse.discovery.matching.regression import (
    Fit,
    Reference,
    compute_correlation,
    compute_residual_ratio,
    fit_rows,
)
from canfuse.discovery.matching.resolutions import snap_match
from canfuse.discovery.matching.selection import (
    Match,
    compute_margin,
    list_tied_fields,
    select_correlated_fields,
)
from canfuse.discovery.matching.timing import (
    compute_noise_ratio,
    compute_reversal_rate_hz,
    list_leads_s,
)
from canfuse.signals.standard import STANDARD_SIGNALS
from canfuse.vehicle.profile import DEFAULT_STEERING_RATIO, DEFAULT_WHEELBASE_M

STEERING, YAW_RATE, LATERAL = "steering_deg", "yaw_rate_dps", "accel_lat_mps2"
_SHORTLIST_COUNT = 6
_FINALIST_COUNT = 4
_MIN_EVIDENCE = 12.0
_MIN_TIED_CORRELATION = 0.985
# The speeds at which understeer halves the yaw gain: typical first, then a van and a sports car.
_CHARACTERISTIC_SPEEDS_MPS = (23.0, 15.0, 40.0)
_STEERING_MODEL_SIGMA = 0.2  # The spread of wheelbase times steering ratio among cars.
_UNDERSTEER_SIGMA = 0.6
_UNDERSTEER_PENALTY = 2.0
_LAGS_CELLS = (-2, -1, 0, 1, 2, 3, 4)
_MIN_LATERAL_SPEED_MPS = 2.0
_STATIONARY_MPS = 0.05
_MIN_RAW_STD = 3.0  # With fewer raw steps, quantization dominates the signal.
_MAX_RESIDUAL_RATIO = 0.35  # Of the reference's amplitude, beyond its own noise.
_MAX_VALUES = {STEERING: 1100.0, YAW_RATE: 150.0, LATERAL: 25.0}
_MAX_SMOOTH_REVERSAL_RATE_HZ = 2.5
_MAX_NOISE_RATIO = 0.02
_MIN_NOISE_CONTRAST = 3.0
_MIN_LEADER_FRACTION = 0.8
_ASSUMED_SPEED_MPS = 15.0
_ASSUMED_SPEED_SIGMA = 0.5
_MAX_SPEED_CORRELATION = 0.95
_MIN_SPEED_RATIO = 1.5
_MIN_LEAD_S = 0.04
_MIN_PEER_FRACTION = 0.6


@dataclass(frozen=True)
class _Hypothesis:
    """One field as one of the three signals, with its fit to each reference."""

    name: str
    index: int
    factor: Floats  # Yaw rate per unit of the signal.
    fits: tuple[Fit, ...]
    residual_ratio: float  # See `compute_residual_ratio`.
    penalty: float = 0.0  # For an unusual understeer.

    @property
    def evidence(self) -> float:
        return sum(fit.evidence for fit in self.fits) - self.penalty


def match_turning(
    candidates: Candidates, references: Sequence[Reference], speed: Match
) -> dict[str, Match]:
    """Return the turning signals that `references`, which are yaw rates, identify.

    A yaw rate that is found becomes a further reference for the other two.
    """
    speed_mps = np.maximum(speed.values, 0)
    if _is_steady(speed_mps):
        return match_steering_alone(candidates, references[0], speed_mps < _STATIONARY_MPS, speed)
    hypotheses = list(_fit_hypotheses(candidates, references, speed_mps))
    matches = _select_matches(candidates, references, hypotheses, speed)
    if yaw_rate := matches.get(YAW_RATE):
        noise_floor = max(0.02, abs(yaw_rate.gain) / 8)
        sensor = Reference(yaw_rate.source, yaw_rate.values, noise_floor, 3, yaw_rate.scale_sigma)
        hypotheses = [
            hypothesis
            for hypothesis in _fit_hypotheses(candidates, [sensor], speed_mps)
            if candidates.fields[hypothesis.index] != yaw_rate.field
        ]
        matches = _select_matches(candidates, [sensor], hypotheses, speed) | {YAW_RATE: yaw_rate}
    return matches


def _is_steady(speed_mps: Floats) -> bool:
    """Return whether speed varies too little to tell the turning signals and torque apart."""
    moving_mps = speed_mps[speed_mps > speed_mps.max() / 20]
    low_mps, high_mps = np.quantile(moving_mps, (0.05, 0.95))
    return bool(high_mps < _MIN_SPEED_RATIO * low_mps)


def match_steering_alone(
    candidates: Candidates, reference: Reference, is_stationary: Bools, speed: Match | None = None
) -> dict[str, Match]:
    """Return the steering angle where speed is steady or unknown, if it can be told apart.

    The turning signals and the steering torque are proportional then. Only the angle differs from
    zero at a standstill, or is free of vibration noise.
    """
    speed_mps = np.maximum(speed.values, 0) if speed else _ASSUMED_SPEED_MPS * ~is_stationary
    factor = _compute_steering_factor(speed_mps, _CHARACTERISTIC_SPEEDS_MPS[0])
    indices = select_correlated_fields(candidates, [reference.values], _SHORTLIST_COUNT)
    fits = fit_rows(reference, candidates.get_values(indices), factor, lags_cells=_LAGS_CELLS)
    min_evidence = max(_MIN_PEER_FRACTION * max(fit.evidence for fit in fits), 2 * _MIN_EVIDENCE)

    noise_ratios = {
        index: compute_noise_ratio(candidates, index)
        for index, fit in zip(indices, fits, strict=True)
        if fit.evidence > min_evidence * _MIN_PEER_FRACTION
    }

    def is_angle(index: int, fit: Fit) -> bool:
        if is_stationary.sum() >= 1 / STEP_S:
            values = candidates.get_values(index) - fit.zero
            return bool(np.abs(values[is_stationary]).mean() > values.std() / 2)
        if (max_ratio := max(noise_ratios.values())) > _MAX_NOISE_RATIO:
            return noise_ratios[index] < min(max_ratio / _MIN_NOISE_CONTRAST, _MAX_NOISE_RATIO)
        return compute_reversal_rate_hz(candidates, index) < _MAX_SMOOTH_REVERSAL_RATE_HZ

    fit_by_index = {
        index: fit
        for index, fit in zip(indices, fits, strict=True)
        if fit.evidence > min_evidence and is_angle(index, fit)
    }
    # Steering torque leads the angle, but friction and power assistance make it fit worse.
    max_evidence = max((fit.evidence for fit in fit_by_index.values()), default=0)
    evidence_by_index = {
        index: fit.evidence
        for index, fit in fit_by_index.items()
        if fit.evidence > _MIN_LEADER_FRACTION * max_evidence
        and min(list_leads_s(candidates, index, [*fit_by_index])) > -_MIN_LEAD_S
    }
    for index in list_tied_fields(candidates, evidence_by_index, _MIN_TIED_CORRELATION):
        fit = fit_by_index[index]
        ratio = compute_residual_ratio(reference, candidates.get_values(index), factor, fit)
        hypothesis = _Hypothesis(STEERING, index, factor, (fit,), ratio)
        speed_sigma = speed.scale_sigma if speed else _ASSUMED_SPEED_SIGMA
        if match := _build_match(candidates, [reference], hypothesis, speed_mps, speed_sigma):
            return {STEERING: match}
    return {}


def predict_yaw_rate(candidates: Candidates, steering: Match, is_stationary: Bools) -> Reference:
    """Return the yaw rate that `steering` causes at the speed that was assumed for its scale."""
    speed_mps = _ASSUMED_SPEED_MPS * ~is_stationary
    values = steering.values * _compute_steering_factor(speed_mps, _CHARACTERISTIC_SPEEDS_MPS[0])
    values[~candidates.is_logged] = np.nan
    return Reference(steering.source, values, 0.05, 3, steering.scale_sigma)


def score_speeds_by_turning(
    candidates: Candidates, reference: Reference, speeds_mps: Floats
) -> Floats:
    """Return how much better each row of `speeds_mps` explains the turns than a constant speed."""
    indices = select_correlated_fields(candidates, [reference.values], 3)
    rows = candidates.get_values(indices)
    constant_fits = fit_rows(reference, rows)
    gains = np.zeros(len(speeds_mps))
    for row, constant in zip(rows, constant_fits, strict=True):
        if constant.evidence > 2 * _MIN_EVIDENCE:
            factors = _compute_steering_factor(speeds_mps, _CHARACTERISTIC_SPEEDS_MPS[0])
            fits = fit_rows(reference, factors * (row - constant.zero), has_zero=False)
            gains = np.maximum(gains, [fit.evidence - constant.evidence for fit in fits])
    return gains


def _compute_steering_factor(speed_mps: Floats, characteristic_mps: float) -> Floats:
    understeer = 1 + (speed_mps / characteristic_mps) ** 2
    return speed_mps / (DEFAULT_WHEELBASE_M * DEFAULT_STEERING_RATIO * understeer)


def _fit_hypotheses(
    candidates: Candidates, references: Sequence[Reference], speed_mps: Floats
) -> Iterator[_Hypothesis]:
    """Yield each well correlated field as each of the three signals."""
    factors = {
        STEERING: [_compute_steering_factor(speed_mps, v) for v in _CHARACTERISTIC_SPEEDS_MPS],
        YAW_RATE: [np.ones(len(speed_mps))],
        LATERAL: [np.degrees(speed_mps / (speed_mps**2 + (_MIN_LATERAL_SPEED_MPS / 2) ** 2))],
    }
    is_moving = speed_mps > min(_MIN_LATERAL_SPEED_MPS, speed_mps.max() / 3)
    targets = [
        np.where(is_moving, reference.values / np.maximum(variants[0], 1e-6), np.nan)
        for reference in references
        for variants in factors.values()
    ]
    # A wheel's speed over the vehicle's follows the turns too.
    indices = [
        index
        for index in select_correlated_fields(candidates, targets, _SHORTLIST_COUNT)
        if compute_correlation(candidates.get_values(index), speed_mps) < _MAX_SPEED_CORRELATION
    ]
    rows, finalists = candidates.get_values(indices), set[int]()
    for variants in factors.values():
        fits = [fit_rows(reference, rows, variants[0]) for reference in references]
        evidence = np.array([[fit.evidence for fit in group] for group in fits]).sum(axis=0)
        order = np.argsort(-evidence)[:_FINALIST_COUNT]
        finalists |= {indices[row] for row in order if evidence[row] > _MIN_EVIDENCE / 3}
    indices = sorted(finalists)
    rows = candidates.get_values(indices)
    for name, variants in factors.items():
        for variant_index, factor in enumerate(variants):
            penalty = _UNDERSTEER_PENALTY * bool(variant_index)
            fits = [fit_rows(ref, rows, factor, lags_cells=_LAGS_CELLS) for ref in references]
            for index, *field_fits in zip(indices, *fits, strict=True):
                if len({fit.gain > 0 for fit in field_fits if fit.gain_sigma < 0.3}) == 1:
                    raw, pairs = (
                        candidates.get_values(index),
                        zip(references, field_fits, strict=True),
                    )
                    residual_ratio = min(
                        compute_residual_ratio(ref, raw, factor, fit) for ref, fit in pairs
                    )
                    yield _Hypothesis(
                        name, index, factor, tuple(field_fits), residual_ratio, penalty
                    )


def _select_matches(
    candidates: Candidates,
    references: Sequence[Reference],
    hypotheses: list[_Hypothesis],
    speed: Match,
) -> dict[str, Match]:
    """Return each signal whose field fits it better than other fields, and than other signals."""
    best: dict[int, dict[str, _Hypothesis]] = {}
    for hypothesis in sorted(hypotheses, key=lambda hypothesis: hypothesis.evidence):
        best.setdefault(hypothesis.index, {})[hypothesis.name] = hypothesis
    evidence_by_name: dict[str, dict[int, float]] = {STEERING: {}, YAW_RATE: {}, LATERAL: {}}
    names_by_index = {}
    is_stationary = minimum_filter1d(speed.values < _STATIONARY_MPS, 11) & candidates.is_logged
    for index, by_name in best.items():
        max_evidence = max(hypothesis.evidence for hypothesis in by_name.values())
        peers = [
            other
            for other, others in best.items()
            if max(h.evidence for h in others.values()) > _MIN_PEER_FRACTION * max_evidence
        ]
        names_by_index[index] = _list_possible_names(
            candidates, index, peers, by_name, is_stationary
        )
        for name in names_by_index[index]:
            evidence_by_name[name][index] = by_name[name].evidence
    matches = {}
    for name, evidence_by_index in evidence_by_name.items():
        for index in list_tied_fields(candidates, evidence_by_index, _MIN_TIED_CORRELATION):
            hypothesis = best[index][name]
            sigma = speed.scale_sigma * (name != YAW_RATE)
            if names_by_index[index] == [name] and (
                match := _build_match(candidates, references, hypothesis, speed.values, sigma)
            ):
                is_estimated = name == LATERAL and speed.is_video_scaled
                matches[name] = replace(match, source=speed.source) if is_estimated else match
                break
    return matches


def _list_possible_names(
    candidates: Candidates,
    index: int,
    peers: list[int],
    by_name: dict[str, _Hypothesis],
    is_stationary: Bools,
) -> list[str]:
    """Return the signals that field `index` may be, best first.

    Where the fits are close, as at constant speed, physics decides: steering leads its `peers`,
    and only it differs between one standstill and another.
    """
    ranked = sorted(by_name, key=lambda name: -by_name[name].evidence)
    margin = compute_margin(by_name[ranked[0]].evidence)
    # The evidence includes octaves of noise, in which the signals do not differ.
    closest = min(by_name.values(), key=lambda hypothesis: hypothesis.residual_ratio)
    if closest.evidence > max(by_name[ranked[0]].evidence - margin, 4 * _MIN_EVIDENCE):
        ranked = [
            name
            for name in ranked
            if by_name[name].residual_ratio < 2.5 * closest.residual_ratio + 0.01
        ]

    def list_close_names(max_difference: float) -> list[str]:
        threshold = by_name[ranked[0]].evidence - max_difference
        return [name for name in ranked if by_name[name].evidence >= threshold]

    values = candidates.get_values(index)
    stationary_range = (
        np.ptp(np.quantile(values[is_stationary], (0.1, 0.9))) if is_stationary.any() else 0
    )
    if stationary_range > values.std() / 2 and STEERING in list_close_names(margin):
        return [STEERING]
    if STEERING in (names := list_close_names(4 * margin)) and len(names) > 1:
        leads_s = list_leads_s(candidates, index, peers)
        if min(leads_s, default=0) < -_MIN_LEAD_S:
            if ranked[0] == STEERING:  # It may yet be the angle, behind the steering torque.
                return []
            ranked.remove(STEERING)
        elif max(leads_s, default=0) > _MIN_LEAD_S and STEERING in list_close_names(margin / 2):
            return [STEERING]
    return list_close_names(1.5 * margin)


def _build_match(
    candidates: Candidates,
    references: Sequence[Reference],
    hypothesis: _Hypothesis,
    speed_mps: Floats,
    speed_sigma: float,
) -> Match | None:
    """Scale the field by the most precise reference. Return None if it fits too loosely."""
    name, raw = hypothesis.name, candidates.get_values(hypothesis.index)
    # The inertial signals resemble many other fields, so they need more.
    if (
        hypothesis.evidence < _MIN_EVIDENCE * (1 if name == STEERING else 2)
        or raw.std() < _MIN_RAW_STD
    ):
        return None
    pairs = list(zip(references, hypothesis.fits, strict=True))
    reference, fit = min(pairs, key=lambda pair: pair[0].scale_sigma ** 2 + pair[1].gain_sigma ** 2)
    sigma = math.hypot(reference.scale_sigma, fit.gain_sigma, speed_sigma, 0.02)
    source = reference.source
    if name == STEERING:
        turning_mps = np.average(speed_mps, weights=(hypothesis.factor * (raw - fit.zero)) ** 2)
        understeer_fraction = 1 / (1 + (_CHARACTERISTIC_SPEEDS_MPS[0] / turning_mps) ** 2)
        sigma = math.hypot(sigma, _STEERING_MODEL_SIGMA, _UNDERSTEER_SIGMA * understeer_fraction)
        source = "steering_ratio"
    has_gain = hypothesis.factor > np.max(hypothesis.factor) / 10
    curve = np.where(has_gain, reference.values / np.maximum(hypothesis.factor, 1e-9), np.nan)
    level_fit = min((fit for ref, fit in pairs if ref.has_level), key=lambda fit: fit.zero_sigma)
    zero, is_stationary = level_fit.zero, candidates.is_logged & (speed_mps < _STATIONARY_MPS)
    if name == YAW_RATE and is_stationary.sum() > 1 / STEP_S:
        zero = float(np.median(raw[is_stationary]))
    elif raw.min() < 0 and abs(zero) < max(4 * level_fit.zero_sigma, np.ptp(raw) / 8):
        zero = 0
    field = candidates.fields[hypothesis.index]
    match = Match(field, raw, fit.gain, zero, source, sigma, hypothesis.evidence, curve)
    is_plausible = np.abs(match.values).max() < _MAX_VALUES[name] * math.exp(2 * sigma)
    if hypothesis.residual_ratio > _MAX_RESIDUAL_RATIO or not is_plausible:
        return None
    match = replace(match, video_evidence=sum(f.evidence for r, f in pairs if r.is_video))
    return snap_match(match, STANDARD_SIGNALS[name].unit)
