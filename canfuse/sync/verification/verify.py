"""Verification of a clock mapping along the whole clip, and detection of missing jumps."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.special import logsumexp

from canfuse.arrays import Bools, Floats, find_true_runs
from canfuse.drive.video.clock_mapping import ClockMapping
from canfuse.odometry.motion import MeasuredClip, VideoMotion
from canfuse.sync.channels import Channel
from canfuse.sync.verification.discontinuities import (
    DISCONTINUITY_ODDS,
    LOST_FRAMES_ODDS,
    MOVING_ODDS,
    compute_cut_odds,
)
from canfuse.sync.verification.frame_loss import FrameLossTest
from canfuse.sync.verification.residual import (
    SHIFTS_S,
    UNMATCHED,
    ZERO_SHIFT_INDEX,
    estimate_residual,
    is_past_evidence_median,
)
from canfuse.sync.verification.warp import WarpEvidence, compare_random_walks

MIN_SEGMENT_S = 10.0  # A shorter side of a cut gets no offset of its own, and is not aligned.
MIN_JUMP_FRAMES = 0.6
_MIN_RUN_S = 2.0
_CUT_SEARCH_S = 3.0  # Maximum distance from a change of shift to the cut that explains it.
# Added to an unverified interval that ends at a discontinuity, and to any other.
_LOCATED_MARGIN_S, _MARGIN_S = 0.3, 1.5
_MAX_ERROR_ODDS = 0.05  # Posterior odds of lost time above which a step is unverified.
_UNMATCHED_PRIOR = 0.3  # Probability that lost time exceeds the grid of shifts.
# A residual up to this size widens the uncertainty; a larger one is a deviation.
_MAX_TOLERATED_RESIDUAL_S = 0.15
_MAX_DEVIATING_FRACTION = 0.15
_MAX_UNMATCHED_FRACTION = 0.5
_MAX_WARP_LOG_BAYES_FACTOR = 1.5
_UNLOCATED_JUMP_COST = 2.0  # A longer stop in another day's log also appears as such a jump.


@dataclass(frozen=True)
class _ConstantShiftRun:
    """An interval of video time with a constant residual offset."""

    begin_s: float
    end_s: float
    shift_s: float


@dataclass(frozen=True)
class Verification:
    unverified_s: tuple[tuple[float, float], ...]
    max_residual_s: float  # The largest residual of the verified steps, relative to their median.
    is_consistent: bool  # False if no constant offset and rate explains the clip.
    hidden_loss_s: float  # Lost time that the mapping does not skip, and that is not excluded.
    warp: WarpEvidence


class SegmentResidual:
    """The residual of one segment of a clip: the video between two of its jumps."""

    def __init__(
        self,
        motion: VideoMotion,
        cut_odds: Floats,
        mapping: ClockMapping,
        channels: list[Channel],
        period_s: float,
    ) -> None:
        self.motion, self.cut_odds, self._period_s = motion, cut_odds, period_s
        self._frame_loss = FrameLossTest(motion, period_s)
        self.offset_s = mapping.to_log_time_s(motion.middle_s) - motion.middle_s
        residual = estimate_residual(motion, self.offset_s, channels, cut_odds)
        self._log_likelihood_ratio, self._states = residual.log_likelihood_ratio, residual.states
        self.shift_s = np.append(SHIFTS_S, np.nan)[residual.states]

    def find_cuts(self) -> list[float]:
        """Return the video times at which the residual or the video suggests lost time."""
        # The fitted rate can absorb a few lost frames, so these are tried whatever the residual.
        candidates_s = self.motion.middle_s[self.cut_odds >= LOST_FRAMES_ODDS].tolist()
        for before, after in pairwise(self._find_runs()):
            jump_s = after.shift_s - before.shift_s
            cut_s = find_cut_s(self.motion, self.cut_odds, before.end_s, after.begin_s, jump_s)
            if cut_s is not None and jump_s >= MIN_JUMP_FRAMES * self._period_s:
                candidates_s.append(cut_s)
        cuts_s = [float(self.motion.begin_s[0])]
        for cut_s in sorted(candidates_s):
            if cuts_s[-1] + MIN_SEGMENT_S <= cut_s <= self.motion.end_s[-1] - MIN_SEGMENT_S:
                cuts_s.append(cut_s)
        return cuts_s[1:]

    def find_lost_time(self, uncertainty_s: float, jump_s: float, *, at_start: bool) -> Bools:
        """Mark the steps that lost time may separate from the rest of the segment.

        Time is never repeated, so frames between two verified frames are verified, and only the
        two ends need a test. `jump_s` is a known jump at this end whose position is uncertain.
        """
        order = slice(None, None, 1 if at_start else -1)
        shifts_s = -SHIFTS_S if at_start else SHIFTS_S
        # Row i is the log-likelihood of the steps from this end up to step i.
        cumulative_ratios = self._log_likelihood_ratio[order].cumsum(axis=0)
        odds, shifted = self.cut_odds[order], cumulative_ratios[:, :UNMATCHED]
        # A smooth bias within the uncertainty is no evidence of lost time.
        tolerated = shifted[:, np.abs(SHIFTS_S) <= uncertainty_s].max(axis=1)
        reference = np.where(odds >= DISCONTINUITY_ODDS, shifted[:, ZERO_SHIFT_INDEX], tolerated)
        is_loss = shifts_s >= max(0.8 * self._period_s, uncertainty_s / 2)
        weights = np.append(is_loss * (1 - _UNMATCHED_PRIOR) / is_loss.sum(), _UNMATCHED_PRIOR)
        log_odds = np.log(odds) + logsumexp(cumulative_ratios, b=weights, axis=1) - reference
        if jump_s:
            state = UNMATCHED if jump_s > SHIFTS_S[-1] else np.abs(shifts_s - jump_s).argmin()
            jump_log_odds: Floats = cumulative_ratios[:, state] - shifted[:, ZERO_SHIFT_INDEX]
            log_odds = np.logaddexp(log_odds, jump_log_odds)
        log_odds[is_past_evidence_median(self._log_likelihood_ratio[order])] = -np.inf
        # Relative to the best hypothesis, so that strong evidence does not spread beyond the cut.
        total = np.logaddexp(logsumexp(log_odds), 0)
        probability = np.exp(log_odds - total)[::-1].cumsum()[::-1]
        is_lost: Bools = probability > _MAX_ERROR_ODDS
        # A visible loss too near this end for a jump needs no confirmation by the log.
        time_s = self.motion.middle_s[order]
        is_near_end = np.abs(time_s - time_s[0]) < min(MIN_SEGMENT_S, np.ptp(time_s) / 2)
        losses = np.flatnonzero(is_near_end & (self._frame_loss.visible_losses_s[order] > 0))
        is_lost[: losses.max(initial=-1) + 1] = True
        return is_lost[order]

    def compute_loss_bound_s(self, rate: float, mask: Bools) -> float:
        return self._frame_loss.compute_bound_s(self._log_likelihood_ratio, rate, mask)

    def compute_warp_evidence(self, mask: Bools) -> WarpEvidence:
        return compare_random_walks(self.motion.middle_s, self._log_likelihood_ratio, mask)

    def _find_runs(self) -> list[_ConstantShiftRun]:
        edges = np.flatnonzero(np.diff(self._states, prepend=-1, append=-1))
        all_runs = (
            _ConstantShiftRun(
                self.motion.begin_s[first], self.motion.end_s[end - 1], self.shift_s[first]
            )
            for first, end in pairwise(edges)
        )
        return [
            run
            for run in all_runs
            if np.isfinite(run.shift_s) and run.end_s - run.begin_s >= _MIN_RUN_S
        ]


def find_cut_s(
    motion: VideoMotion, cut_odds: Floats, begin_s: float, end_s: float, jump_s: float
) -> float | None:
    """Return the likeliest video time of a jump near an interval, or None if the video is smooth.

    A jump of at most _MAX_TOLERATED_RESIDUAL_S needs a discontinuity. A larger one may also lie
    in a stop.
    """
    middle_s = motion.middle_s
    before_s: Floats = begin_s - middle_s
    after_s: Floats = middle_s - end_s
    signed_distance_s: Floats = np.maximum(before_s, after_s)
    distance_s = signed_distance_s.clip(min=0)
    min_odds = 2 * MOVING_ODDS if jump_s > _MAX_TOLERATED_RESIDUAL_S else DISCONTINUITY_ODDS
    steps = np.flatnonzero((distance_s <= _CUT_SEARCH_S) & (cut_odds >= min_odds))
    if not len(steps):
        return None
    return float(motion.middle_s[steps[(np.log(cut_odds) - distance_s)[steps].argmax()]])


def estimate_segment_residuals(
    clip: MeasuredClip, mapping: ClockMapping, channels: list[Channel]
) -> list[SegmentResidual]:
    """Return one residual for each segment. The step that contains a cut belongs to none."""
    motion, period_s = clip.motion, clip.index.period_s
    cut_odds = compute_cut_odds(motion, period_s)
    edges_s = (-np.inf, *(jump_time_s for jump_time_s, _ in mapping.jumps), np.inf)
    residuals = []
    for begin_s, end_s in pairwise(edges_s):
        steps = np.flatnonzero((motion.begin_s > begin_s) & (motion.end_s < end_s))
        residuals.append(
            SegmentResidual(motion.select_rows(steps), cut_odds[steps], mapping, channels, period_s)
        )
    return residuals


def verify_mapping(
    clip: MeasuredClip, mapping: ClockMapping, segments: list[SegmentResidual]
) -> Verification:
    """Test `mapping` against `segments`, the result of `estimate_segment_residuals` for it."""
    motion, uncertainty_s = clip.motion, mapping.uncertainty_s or 0.0
    cut_odds = compute_cut_odds(motion, clip.index.period_s)
    uncertain_jumps_s, hidden_jump_count = [0.0], 0
    for jump_time_s, jump_s in mapping.jumps:
        is_located = cut_odds[motion.end_s.searchsorted(jump_time_s)] >= DISCONTINUITY_ODDS
        uncertain_jumps_s.append(0.0 if is_located else jump_s)
        if find_cut_s(motion, cut_odds, jump_time_s, jump_time_s, jump_s) is None:
            hidden_jump_count += 1
    is_verified = np.zeros(len(cut_odds), bool)
    tolerance_s = max(_MAX_TOLERATED_RESIDUAL_S, uncertainty_s)
    counts, max_residual_s, hidden_loss_s = np.zeros(3), 0.0, 0.0
    warp = WarpEvidence(_UNLOCATED_JUMP_COST * int(np.count_nonzero(uncertain_jumps_s)))
    for segment, (before_s, after_s) in zip(
        segments, pairwise([*uncertain_jumps_s, 0.0]), strict=True
    ):
        is_inner = ~(
            segment.find_lost_time(uncertainty_s, before_s, at_start=True)
            | segment.find_lost_time(uncertainty_s, after_s, at_start=False)
        )
        is_matched = np.isfinite(segment.shift_s)
        if not (is_inner & is_matched).any():
            counts[[0, 2]] += len(is_inner)
            continue
        deviation_s = np.abs(segment.shift_s - np.median(segment.shift_s[is_inner & is_matched]))
        is_deviating = deviation_s > tolerance_s
        # A shift beyond a discontinuity is lost time; any other one is a time warp.
        is_tested = _find_continuous_steps(is_inner, segment.cut_odds)
        counts += (
            is_tested.sum(),
            (is_tested & is_deviating).sum(),
            (is_tested & ~is_matched).sum(),
        )
        warp += segment.compute_warp_evidence(is_tested)
        mask = is_inner & ~is_deviating
        max_residual_s = max(max_residual_s, float(deviation_s[mask & is_matched].max(initial=0)))
        hidden_loss_s = max(hidden_loss_s, segment.compute_loss_bound_s(mapping.rate, mask))
        is_verified[motion.begin_s.searchsorted(segment.motion.begin_s[mask])] = True
    _, deviating_fraction, unmatched_fraction = counts / counts[0]
    is_consistent = (
        deviating_fraction <= _MAX_DEVIATING_FRACTION
        and unmatched_fraction <= _MAX_UNMATCHED_FRACTION
        and warp.log_bayes_factor <= _MAX_WARP_LOG_BAYES_FACTOR
        and hidden_jump_count <= 1
        and is_verified.any()
    )
    return Verification(
        _convert_to_intervals(clip, ~is_verified, cut_odds),
        max_residual_s,
        bool(is_consistent),
        hidden_loss_s,
        warp,
    )


def _find_continuous_steps(is_inner: Bools, cut_odds: Floats) -> Bools:
    """Extend the run `is_inner` in both directions, up to the nearest possible cut."""
    first, last = np.flatnonzero(is_inner)[[0, -1]]
    cuts = np.flatnonzero(cut_odds > MOVING_ODDS)
    steps = np.arange(len(is_inner))
    before, after = cuts[cuts < first].max(initial=-1), cuts[cuts > last].min(initial=len(steps))
    return np.asarray((steps > before) & (steps < after))


def _convert_to_intervals(
    clip: MeasuredClip, mask: Bools, cut_odds: Floats
) -> tuple[tuple[float, float], ...]:
    """Return the runs of steps in `mask` as disjoint intervals of video time, with a margin."""
    intervals: list[tuple[float, float]] = []
    margins_s = np.where(cut_odds >= DISCONTINUITY_ODDS, _LOCATED_MARGIN_S, _MARGIN_S)
    for first, end in find_true_runs(mask):
        begin_s = max(float(clip.motion.begin_s[first] - margins_s[first]), 0.0)
        end_s = min(float(clip.motion.end_s[end - 1] + margins_s[end - 1]), clip.index.duration_s)
        while intervals and begin_s <= intervals[-1][1]:
            previous = intervals.pop()
            begin_s, end_s = min(previous[0], begin_s), max(previous[1], end_s)
        intervals.append((round(begin_s, 3), round(end_s, 3)))
    return tuple(intervals)
