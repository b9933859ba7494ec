"""Acceptance tests for the peaks of the offset search, and detection of jumps in the offset."""

import math
from dataclasses import replace

import numpy as np

from canfuse.arrays import Floats
from canfuse.odometry.motion import VideoMotion
from canfuse.signals.series import Signal
from canfuse.sync.channels import STEERING_LAG_SIGMA_S
from canfuse.sync.fitting.refine import refine_offset
from canfuse.sync.fitting.speed import compute_speed_log_likelihood_ratio
from canfuse.sync.search.bands import STEP_S
from canfuse.sync.search.correlation import OffsetCorrelator, OffsetScores, Peak

# Thresholds on the score, in nats, calibrated on mismatched pairs. See docs/sync.md.
# For a search of the whole log, added to the multiple-comparison penalty.
MIN_GLOBAL_SCORE = 19.0
_MIN_UNCONFIRMED_SCORE = 31.0  # For a peak that the Gauss-Newton fit does not confirm.
_MAX_CONFIRMING_SIGMA_S = 0.025  # Of the fitted offset.
MIN_LOCAL_SCORE = 10.0  # Within seconds of an aligned neighbour's end.
MIN_CONTIGUOUS_SCORE = 4.0  # Exactly at an aligned neighbour's end.
MIN_PEAK_MARGIN = 8.0  # Between the highest peak and any other.
_SPEED_RATIO_WEIGHT = 0.25  # Below 1, since the speed samples are strongly correlated.
_MIN_SPEED_SCORE = 33.0  # For the sum of the correlation score and the weighted speed ratio.
_MIN_SPEED_MARGIN = 12.0
_SPEED_PENALTY_FACTOR = 3.0  # That sum has this much more spread on mismatched pairs.
_MAX_SPEED_DURATION_S = 150.0  # In longer video, spurious agreement accumulates.
_MAX_CONTIGUOUS_P_VALUE = 0.03
_MAX_SECOND_PEAK_RATIO = 0.6
MIN_JUMP_S = 0.25
_MAX_JUMP_S = 600.0
_MIN_SIDE_S = 8.0


def select_peak(scores: OffsetScores, min_score: float = MIN_GLOBAL_SCORE) -> Peak | None:
    """Return the highest peak, or None if it is below the threshold or ambiguous."""
    return _select_dominant_peak(
        scores.find_peaks(),
        min_score + _compute_multiple_comparison_penalty(scores),
        MIN_PEAK_MARGIN,
    )


def _compute_multiple_comparison_penalty(scores: OffsetScores) -> float:
    """Return the Bonferroni correction, in nats, for one hypothesis per second searched."""
    return math.log(max(len(scores.offsets_s) * STEP_S, 1))


def _select_dominant_peak(peaks: list[Peak], min_score: float, min_margin: float) -> Peak | None:
    if not peaks or (best_peak := peaks[0]).score < min_score:
        return None
    for secondary_peak in peaks[1:]:
        # Scale to equal overlap: a peak with less overlap may correlate just as strongly.
        scaled_score = secondary_peak.score * max(best_peak.overlap_s / secondary_peak.overlap_s, 1)
        is_close = (
            scaled_score > _MAX_SECOND_PEAK_RATIO * best_peak.score
            and secondary_peak.score > min_score
        )
        if is_close or best_peak.score - secondary_peak.score < min_margin:
            return None
    return best_peak


def select_unanchored_peak(
    correlator: OffsetCorrelator, motion: VideoMotion, scores: OffsetScores
) -> Peak | None:
    """Return the peak of a segment with no aligned neighbour, or None if it is ambiguous.

    A stop and a turn can coincide by chance, so a moderate score also needs a precise fit.
    """
    if peak := select_peak(scores, _MIN_UNCONFIRMED_SCORE):
        return peak
    if speed := correlator.channels[0].speed:
        return _select_peak_by_speed(motion, speed, scores)
    if not (peak := select_peak(scores)):
        return None
    fit = refine_offset(motion, correlator.channels, peak.offset_s)
    # Steering predicts yaw rate only approximately, so even a true match has a less precise fit.
    model_sigma_s = min(correlator.channels[0].systematic_sigma_s, STEERING_LAG_SIGMA_S)
    max_sigma_s = math.hypot(_MAX_CONFIRMING_SIGMA_S, model_sigma_s)
    return peak if fit.covariance[0, 0] < max_sigma_s**2 else None


def _select_peak_by_speed(motion: VideoMotion, speed: Signal, scores: OffsetScores) -> Peak | None:
    """Rescore the peaks with the speed likelihood ratio, since all stops correlate in shape."""
    if (
        np.ptp(motion.middle_s) > _MAX_SPEED_DURATION_S
        or scores.score.max(initial=0) < MIN_LOCAL_SCORE
    ):
        return None

    def add_speed_score(peak: Peak) -> Peak:
        log_likelihood_ratio = compute_speed_log_likelihood_ratio(motion, speed, peak.offset_s)
        return replace(peak, score=peak.score + _SPEED_RATIO_WEIGHT * log_likelihood_ratio)

    peaks = sorted(map(add_speed_score, scores.find_peaks()), key=lambda peak: -peak.score)
    return _select_dominant_peak(
        peaks,
        _MIN_SPEED_SCORE + _SPEED_PENALTY_FACTOR * _compute_multiple_comparison_penalty(scores),
        _MIN_SPEED_MARGIN,
    )


def is_contiguous(
    offsets_s: Floats, mse: Floats, expected_offset_s: float, radius_s: float
) -> bool:
    """Test whether `mse` at `expected_offset_s` is a local minimum with a low empirical p-value.

    This replaces the score for a segment that is too short for cross-correlation.
    """
    distance_s = np.abs(offsets_s - expected_offset_s)
    if not (is_expected := distance_s <= STEP_S).any():
        return False
    expected_mse = mse[is_expected].min()
    is_local_minimum = expected_mse <= 1.5 * mse[distance_s <= radius_s].min()
    return bool(is_local_minimum and np.mean(mse <= expected_mse) <= _MAX_CONTIGUOUS_P_VALUE)


def find_jump(correlator: OffsetCorrelator, motion: VideoMotion, offset_s: float) -> float | None:
    """Return the video time of a change point in the offset, or None if there is none."""
    offset_range_s = (offset_s - _MAX_JUMP_S, offset_s + _MAX_JUMP_S)
    first_s, last_s = motion.begin_s[0] + _MIN_SIDE_S, motion.end_s[-1] - _MIN_SIDE_S
    best_gain, best_peaks = MIN_PEAK_MARGIN, None
    for cut_s in np.linspace(first_s, last_s, int(max(last_s - first_s, 0) / 10)):
        side_scores = [
            correlator.score_offsets(side, offset_range_s) for side in _split_motion(motion, cut_s)
        ]
        before, after = (select_peak(scores, MIN_LOCAL_SCORE + 3) for scores in side_scores)
        if not (before and after) or abs(before.offset_s - after.offset_s) < MIN_JUMP_S:
            continue
        gain = min(
            before.score - side_scores[0].get_score_at(after.offset_s),
            after.score - side_scores[1].get_score_at(before.offset_s),
        )
        if gain > best_gain:
            best_gain, best_peaks = gain, (before, after)
    if not best_peaks:
        return None
    return min(
        max(
            locate_jump(correlator, motion, best_peaks[0].offset_s, best_peaks[1].offset_s), first_s
        ),
        last_s,
    )


def locate_jump(
    correlator: OffsetCorrelator, motion: VideoMotion, before_s: float, after_s: float
) -> float:
    """Return the video time at which the offset changes from `before_s` to `after_s` (CUSUM)."""
    time_s, agreement_before = correlator.compute_local_agreement(motion, before_s)
    cumulative_difference = np.cumsum(
        agreement_before - correlator.compute_local_agreement(motion, after_s)[1]
    )
    return float(time_s[cumulative_difference.argmax()])


def _split_motion(motion: VideoMotion, cut_s: float) -> tuple[VideoMotion, VideoMotion]:
    return motion.slice_time(-math.inf, cut_s), motion.slice_time(cut_s, math.inf)
