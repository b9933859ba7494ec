"""Identifying the vehicle speed, from a logged speed or from the video's relative speed."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.ndimage import minimum_filter1d, uniform_filter1d

from canfuse.arrays import Bools, Floats
from canfuse.discovery.candidates import STEP_S, Candidates
from canfuse.discovery.matching.regression import (
    Fit,
    Reference,
    fit_rows,
)
from canfuse.discovery.matching.resolutions import snap_gain, snap_match
from canfuse.discovery.matching.selection import Match, select_correlated_fields
from canfuse.discovery.matching.speed_copies import (
    has_engine_speed,
    has_gear_shifts,
    select_speed_match,
)
from canfuse.discovery.matching.turning import score_speeds_by_turning
from canfuse.discovery.matching.video import VideoSeries
from canfuse.discovery.matching.wheels import find_wheels_by_turning

MIN_SPEED_RANGE_MPS = 1.5
_SHORTLIST_COUNT = 24
_MIN_LOGGED_EVIDENCE = 10.0
_MIN_VIDEO_EVIDENCE = 14.0
_LAGS_CELLS = tuple(range(-20, 21, 2))  # Receivers and adapters lag, and clocks differ a little.
_LAG_PENALTY = 0.2  # Per cell. It counts against a delayed copy of the speed.
_TYRE_SIGMA = 0.008  # A car's own speed differs from the true one by its tyres' radius.
_MAX_MODEL_ERROR_FRACTION = 0.04  # Of the standard deviation of speed.
_STOP_EVIDENCE = 4.0
_CAMERA_HEIGHT_SIGMA = 0.2
_TYPICAL_SPEED_MPS = 13.0
_CRUISING_SPEED_MPS = 24.0
_TYPICAL_SPEED_SIGMA = 0.5


def match_logged_speed(candidates: Candidates, reference: Reference) -> tuple[Match, int] | None:
    """Return the field that follows `reference`, and the cells by which `reference` lags it."""
    speeds_mps = reference.values[reference.is_valid]
    if len(speeds_mps) < 100 or np.ptp(speeds_mps) < MIN_SPEED_RANGE_MPS:
        return None
    indices = select_correlated_fields(candidates, [reference.values], _SHORTLIST_COUNT)
    matches, lags_cells = {}, {}
    fits = fit_rows(reference, candidates.get_values(indices), lags_cells=_LAGS_CELLS)
    for index, fit in zip(indices, fits, strict=True):
        if fit.gain > 0 and fit.evidence > _MIN_LOGGED_EVIDENCE / 2:
            aligned = reference.remove_lag(fit.lag_cells)
            if match := _build_logged_match(candidates, index, aligned, fit):
                matches[index], lags_cells[match.field] = match, fit.lag_cells
    match = select_speed_match(candidates, matches)
    is_significant = match and match.evidence > _MIN_LOGGED_EVIDENCE
    return (match, lags_cells[match.field]) if match and is_significant else None


def _build_logged_match(
    candidates: Candidates, index: int, reference: Reference, fit: Fit
) -> Match | None:
    """Fix the zero of `fit`, and return None unless the field is a speed within the noise."""
    raw = candidates.get_values(index)
    noise_mps = _estimate_noise(reference)
    zeros = [*candidates.list_natural_zeros(index), *_find_standstill_values(raw)]
    tolerance = (3 * fit.gain_sigma + 0.01) * abs(raw.mean() - fit.zero)
    tolerance += (0.3 + noise_mps) / fit.gain
    known_zero = next((zero for zero in zeros if abs(zero - fit.zero) < tolerance), None)
    evidence = fit.evidence - _LAG_PENALTY * abs(fit.lag_cells)
    if known_zero is None:
        if raw.min() < fit.zero - tolerance:
            return None
        evidence /= 2  # An arbitrary offset fits an unrelated ramp too easily.
    else:
        # The magnitude of a noisy velocity is biased near standstill.
        is_moving = fit.gain * (raw - known_zero) > min(2 * noise_mps, fit.gain * np.ptp(raw) / 4)
        moving = reference.mask_cells(is_moving)
        (refit,) = fit_rows(moving, raw[None] - known_zero, has_zero=False)
        fit = replace(refit if refit.gain > 0 else fit, zero=known_zero)
    sigma = math.hypot(fit.gain_sigma, _TYRE_SIGMA)
    field, source = candidates.fields[index], reference.source
    match = Match(field, raw, fit.gain, fit.zero, source, sigma, evidence, reference.values)
    errors = reference.sample_rows(match.values) - reference.samples
    errors_mps = reference.differentiate_samples(errors)
    # The errors of successive slopes of a distance largely cancel.
    max_error_mps = noise_mps * (1.5 if reference.integrals is None else 0.8)
    max_error_mps += _MAX_MODEL_ERROR_FRACTION * float(np.nanstd(reference.values))
    mean_errors_mps = np.abs(uniform_filter1d(errors_mps, 4))
    is_close = len(errors_mps) > 4 and np.quantile(mean_errors_mps, 0.85) < max_error_mps
    is_known_scale = known_zero is not None and snap_gain(match.gain, sigma, "m/s")
    return match if is_close and (is_known_scale or _has_wide_range(match.values)) else None


def _estimate_noise(reference: Reference) -> float:
    """Return the standard deviation of a sample, from the second differences of the samples."""
    speeds_mps = reference.differentiate_samples(reference.samples)
    moving = speeds_mps[speeds_mps != 0]
    differences = np.diff(moving, 2) if len(moving) > 2 else np.zeros(1)
    return max(float(np.median(np.abs(differences))) / 1.65, reference.noise_floor)


def _find_standstill_values(raw: Floats) -> list[float]:
    """Return the field's minimum if it stays there for a second."""
    minimum = float(np.quantile(raw, 0.002))
    return [round(minimum)] * bool(np.count_nonzero(np.abs(raw - minimum) < 0.5) > 1 / STEP_S)


def match_video_speed(
    candidates: Candidates, video: VideoSeries, yaw_rate: Reference
) -> Match | None:
    """Return the field whose relative changes and stops are those of `video`.

    A `yaw_rate` that is not from the video serves only to find wheel speeds.
    """
    is_stationary: Bools = minimum_filter1d(video.is_stationary, 7)
    is_moving: Bools = minimum_filter1d(np.isfinite(video.log_speed), 7)
    if is_moving.sum() < 10 / STEP_S:
        return None

    def build_match(index: int, zero: float, evidence: float) -> Match:
        raw = candidates.get_values(index)
        median = float(np.median(raw[is_moving])) - zero
        relative_speed = np.maximum(raw - zero, 0) / median
        scale_mps, source, sigma = _estimate_video_scale(video, relative_speed)
        curve = _build_speed_curve(video, relative_speed * scale_mps)
        field = candidates.fields[index]
        match = Match(field, raw, scale_mps / median, zero, source, sigma, evidence, curve)
        return replace(match, video_evidence=evidence * yaw_rate.is_video)

    if yaw_rate.is_video:
        scores = _score_video_speeds(candidates, video, yaw_rate, is_stationary, is_moving)
        matches = {score[0]: build_match(*score) for score in scores}
        match = select_speed_match(candidates, matches)
        if not (match and _has_wide_range(match.values[candidates.is_logged])):
            match = select_speed_match(
                candidates,
                {
                    index: other
                    for index, other in matches.items()
                    if other.evidence > _MIN_VIDEO_EVIDENCE / 2
                    and has_engine_speed(candidates, other)
                },
            )
        if match and match.evidence > _MIN_VIDEO_EVIDENCE:
            return match
    # On a steady drive engine speed fits as well, but only wheels differ in turns.
    for index, evidence in find_wheels_by_turning(candidates, yaw_rate):
        if (zero := _find_video_zero(candidates, index, is_stationary, is_moving)) is not None:
            return snap_match(build_match(index, zero, evidence), "m/s")
    return None


def _score_video_speeds(
    candidates: Candidates,
    video: VideoSeries,
    yaw_rate: Reference,
    is_stationary: Bools,
    is_moving: Bools,
) -> Iterator[tuple[int, float, float]]:
    """Yield the index, zero and evidence of each field that may be the speed in `video`."""
    drift = uniform_filter1d(np.nan_to_num(video.log_speed), 200)
    drift /= np.maximum(uniform_filter1d(1.0 * np.isfinite(video.log_speed), 200), 1e-3)
    targets = [np.exp(video.log_flow), np.exp(np.clip(video.log_speed - drift, -3, 3))]
    zeros = {
        index: zero
        for index in select_correlated_fields(candidates, targets, 2 * _SHORTLIST_COUNT)
        if (zero := _find_video_zero(candidates, index, is_stationary, is_moving)) is not None
    }
    if not zeros:
        return
    rows = candidates.get_values(list(zeros)) - np.array(list(zeros.values()))[:, None]
    moving_rows: Floats = rows.compress(is_moving, axis=1)
    medians: Floats = np.median(moving_rows, axis=1, keepdims=True)
    rows = (rows / medians).clip(min=0)
    log_speed = Reference("video", video.log_speed, 0.002, 2, has_level=False)
    log_flow = Reference("video", video.log_flow, 0.02, 4, has_level=False)
    ratio_fits = fit_rows(log_speed, np.log(rows + 0.02), lags_cells=(-1, 1), has_zero=False)
    flow_fits = fit_rows(log_flow, np.log(rows + 1 / _TYPICAL_SPEED_MPS), has_zero=False)
    turn_evidence = score_speeds_by_turning(candidates, yaw_rate, rows * _TYPICAL_SPEED_MPS)
    stop_evidence = _STOP_EVIDENCE * (is_stationary.sum() > 1 / STEP_S)
    for row_index, (index, zero) in enumerate(zeros.items()):
        ratio_fit, flow_fit, row = ratio_fits[row_index], flow_fits[row_index], rows[row_index]
        # The changes of log speed have no unknown scale, so their gain is near 1.
        has_unit_gain = abs(ratio_fit.gain - 1) < 0.35 + 2 * ratio_fit.gain_sigma
        explains_turns = turn_evidence[row_index] > 2 * _MIN_VIDEO_EVIDENCE
        if not (has_unit_gain or explains_turns) or has_gear_shifts(row):
            continue
        evidence = ratio_fit.evidence + flow_fit.evidence * (flow_fit.gain > 0) / 2
        yield index, zero, evidence + stop_evidence + float(turn_evidence[row_index])


def _has_wide_range(speed_mps: Floats) -> bool:
    """Return whether the range exceeds that of one gear, in which engine speed is proportional."""
    return bool(speed_mps.min() < speed_mps.max() / 2)


def _find_video_zero(
    candidates: Candidates, index: int, is_stationary: Bools, is_moving: Bools
) -> float | None:
    """Return the field's value at zero speed, or None if it contradicts the video's stops."""
    raw = candidates.get_values(index)
    if is_stationary.sum() > 1 / STEP_S:
        zero = float(round(np.median(raw[is_stationary])))
    else:
        zeros = [*_find_standstill_values(raw), *candidates.list_natural_zeros(index)[-1:]]
        zero = zeros[0]
    relative = (raw - zero) / max(float(np.quantile(raw[is_moving], 0.9)) - zero, 1e-9)
    conflicts = (np.abs(relative[is_stationary]) > 0.06, relative[is_moving] < 0.01)
    return None if any(mask.sum() > 0.1 * len(mask) for mask in conflicts) else zero


def _estimate_video_scale(video: VideoSeries, relative_speed: Floats) -> tuple[float, str, float]:
    """Return the speed at which `relative_speed` is 1, its source, and its relative error."""
    is_measured = (video.speed_mps > 0) & (relative_speed > 0.3)
    if is_measured.sum() < 10 / STEP_S:
        is_cruising = not _has_wide_range(relative_speed)
        return (
            _CRUISING_SPEED_MPS if is_cruising else _TYPICAL_SPEED_MPS,
            "video_typical_speed",
            _TYPICAL_SPEED_SIGMA,
        )
    ratios = video.speed_mps[is_measured] / relative_speed[is_measured]
    return float(np.median(ratios)), "video", _CAMERA_HEIGHT_SIGMA


def _build_speed_curve(video: VideoSeries, speed_mps: Floats) -> Floats:
    """Return the video's speed for display, with its drift removed by `speed_mps`."""
    is_valid = np.isfinite(video.log_speed)
    errors = np.where(is_valid, video.log_speed - np.log(speed_mps + 0.1), 0)
    drift = uniform_filter1d(errors, 150) / np.maximum(uniform_filter1d(1.0 * is_valid, 150), 1e-3)
    log_speed: Floats = np.minimum(video.log_speed - drift, 5)
    curve_mps: Floats = np.exp(log_speed)
    return np.where(video.is_stationary, 0, curve_mps)
