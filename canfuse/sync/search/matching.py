"""Coarse offset of each video segment, by a global search or from an aligned neighbour."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, groupby, pairwise

import numpy as np

from canfuse.odometry.motion import MeasuredClip, VideoMotion, concatenate_motion
from canfuse.progress import Progress
from canfuse.sync.fitting.refine import MAX_DRIFT
from canfuse.sync.search.acceptance import (
    MIN_CONTIGUOUS_SCORE,
    MIN_JUMP_S,
    MIN_LOCAL_SCORE,
    MIN_PEAK_MARGIN,
    find_jump,
    is_contiguous,
    locate_jump,
    select_peak,
    select_unanchored_peak,
)
from canfuse.sync.search.correlation import OffsetCorrelator, Peak
from canfuse.threads import map_in_threads

# Short enough that clock drift does not broaden the correlation peak.
_MAX_SEGMENT_S = 120.0
MAX_CLIP_GAP_S = 3.5  # Dashcams drop or repeat up to this much between contiguous clips.
_SHORT_SEGMENT_S = 15.0
_MAX_JOINT_DURATION_S = 600.0


@dataclass(eq=False)
class ClipSegment:
    """An interval of one clip. `offset_s` is log time minus video time, or None if unmatched."""

    clip: MeasuredClip
    begin_s: float
    end_s: float
    offset_s: float | None = None
    is_fixed: bool = False  # Aligned by the user or the recorder.
    # Its best peak contradicts the offset of the rest of its clip.
    has_conflicting_peak: bool = False
    follows_cut: bool = False  # The recorder lost time at `begin_s`, however little.
    excluded_s: tuple[tuple[float, float], ...] = ()  # Video time that the fit must not use.
    candidates: list[Peak] = field(default_factory=list)

    @property
    def motion(self) -> VideoMotion:
        return self.clip.motion.slice_time(self.begin_s, self.end_s).mask_intervals(self.excluded_s)

    def accept_peak(self, peak: Peak | None) -> bool:
        if peak:
            self.offset_s = peak.offset_s
        return peak is not None


def match_clips(
    clips: Sequence[MeasuredClip], correlator: OffsetCorrelator, progress: Progress
) -> list[ClipSegment]:
    """Split `clips` into segments, and return them with their coarse offsets."""
    segments = [segment for clip in clips for segment in _split_clip(clip)]
    return _Matcher(correlator, progress).match_segments(segments)


def has_same_offset(previous: ClipSegment, following: ClipSegment) -> bool:
    """Return whether drift alone explains the offsets of two matched segments of one clip."""
    assert previous.offset_s is not None
    assert following.offset_s is not None
    center_distance_s = (
        following.begin_s + following.end_s - previous.begin_s - previous.end_s
    ) / 2
    tolerance_s = MIN_JUMP_S + MAX_DRIFT * center_distance_s * (
        center_distance_s > _MAX_SEGMENT_S / 2
    )
    return not following.follows_cut and abs(following.offset_s - previous.offset_s) < tolerance_s


def _split_clip(clip: MeasuredClip) -> list[ClipSegment]:
    sync, duration_s = clip.entry.sync, clip.index.duration_s
    if sync:
        return [ClipSegment(clip, 0, duration_s, offset_s=sync.start_s, is_fixed=True)]
    edges_s = np.linspace(0, duration_s, math.ceil(duration_s / _MAX_SEGMENT_S) + 1).tolist()
    segments = (ClipSegment(clip, begin_s, end_s) for begin_s, end_s in pairwise(edges_s))
    return [segment for segment in segments if len(segment.motion.begin_s)]


class _Matcher:
    def __init__(self, correlator: OffsetCorrelator, progress: Progress) -> None:
        self._correlator = correlator
        self._progress = progress

    def match_segments(self, segments: list[ClipSegment]) -> list[ClipSegment]:
        self._progress.start_stage("Matching", len(segments))

        def match_segment(segment: ClipSegment) -> list[ClipSegment]:
            parts = [segment] if segment.is_fixed else self._match_unanchored(segment)
            self._progress.add_progress()
            return parts

        results = list(chain(*map_in_threads(match_segment, segments)))
        self._propagate_offsets(results)
        for is_unmatched, group in groupby(results, lambda segment: segment.offset_s is None):
            if is_unmatched:
                self._match_jointly(list(group))
        self._propagate_offsets(results)
        self._reconcile_segments(results)
        return results

    def _match_unanchored(self, segment: ClipSegment) -> list[ClipSegment]:
        """Search the whole log for `segment`. Split it at any jumps, by binary segmentation."""
        self._progress.raise_if_cancelled()
        motion = segment.motion
        scores = self._correlator.score_offsets(motion)
        segment.candidates = scores.find_peaks(3)
        best_peak = next(iter(segment.candidates), None)
        if (
            not best_peak
            or (cut_s := find_jump(self._correlator, motion, best_peak.offset_s)) is None
        ):
            captured_s = segment.clip.entry.captured_s
            if captured_s is None:
                segment.accept_peak(select_unanchored_peak(self._correlator, motion, scores))
            else:  # The capture timestamp is off only by the camera's delay.
                self._match_near(segment, captured_s)
            return [segment]
        sides = (replace(segment, end_s=cut_s), replace(segment, begin_s=cut_s))
        return [clip_segment for side in sides for clip_segment in self._match_unanchored(side)]

    def _match_near(self, segment: ClipSegment, expected_offset_s: float) -> bool:
        offset_range_s = (expected_offset_s - MAX_CLIP_GAP_S, expected_offset_s + MAX_CLIP_GAP_S)
        scores = self._correlator.score_offsets(segment.motion, offset_range_s)
        if segment.accept_peak(select_peak(scores, MIN_LOCAL_SCORE)):
            return True
        competing_peaks = (*scores.find_peaks(1), *segment.candidates[:1])
        best_score = max((peak.score for peak in competing_peaks), default=0)
        if scores.get_score_at(expected_offset_s) > max(
            MIN_CONTIGUOUS_SCORE, best_score - MIN_CONTIGUOUS_SCORE
        ):
            segment.offset_s = expected_offset_s
        return segment.offset_s is not None

    def _propagate_offsets(self, segments: list[ClipSegment]) -> None:
        """Match the neighbours of matched segments, with a narrow search and a lower threshold."""
        steps = [(*pair, _predict_offset_step_s(*pair)) for pair in pairwise(segments)]
        reverse_steps = [(after, before, -step_s) for before, after, step_s in reversed(steps)]
        for anchor, segment, step_s in (*steps, *reverse_steps):
            if segment.offset_s is not None or anchor.offset_s is None:
                continue
            expected_offset_s = anchor.offset_s + step_s
            if self._match_near(segment, expected_offset_s) and _has_better_peak(
                segment, self._correlator
            ):
                segment.offset_s = None
            elif (
                segment.offset_s is None
                and not anchor.is_fixed
                and segment.end_s - segment.begin_s < _SHORT_SEGMENT_S
            ):
                offsets_and_mse = self._correlator.compute_yaw_rate_mse(
                    segment.motion, anchor.motion, anchor.offset_s
                )
                segment.offset_s = (
                    expected_offset_s
                    if is_contiguous(*offsets_and_mse, expected_offset_s, MAX_CLIP_GAP_S)
                    else None
                )

    def _match_jointly(self, segments: list[ClipSegment]) -> None:
        """Match the concatenation of unmatched segments, then test each near its implied offset."""
        while len(segments) > 1:
            shifts_s = np.cumsum(
                [0, *(_predict_offset_step_s(*pair) for pair in pairwise(segments))]
            ).tolist()
            group_size = max(int(np.searchsorted(shifts_s, _MAX_JOINT_DURATION_S)), 2)
            group = list(zip(segments[:group_size], shifts_s, strict=False))
            motion = concatenate_motion(
                [segment.motion.shift_time(shift_s) for segment, shift_s in group]
            )
            if peak := select_unanchored_peak(
                self._correlator, motion, self._correlator.score_offsets(motion)
            ):
                for segment, shift_s in group:
                    self._match_near(segment, peak.offset_s + shift_s)
            segments = segments[group_size:]

    def _reconcile_segments(self, segments: list[ClipSegment]) -> None:
        """Locate the jumps between a clip's matched segments, and flag conflicting others."""
        for _, group in groupby(segments, lambda segment: segment.clip.entry.file):
            clip_segments = list(group)
            matched = [
                (clip_segment, clip_segment.offset_s)
                for clip_segment in clip_segments
                if clip_segment.offset_s is not None
            ]
            for (previous, before_s), (following, after_s) in pairwise(matched):
                if not has_same_offset(previous, following):
                    motion = previous.clip.motion.slice_time(previous.begin_s, following.end_s)
                    previous.end_s = following.begin_s = locate_jump(
                        self._correlator, motion, before_s, after_s
                    )
            for clip_segment in clip_segments:
                if clip_segment.offset_s is None and matched:
                    _, offset_s = min(
                        matched, key=lambda pair: abs(pair[0].begin_s - clip_segment.begin_s)
                    )
                    inherited = replace(clip_segment, offset_s=offset_s)
                    clip_segment.has_conflicting_peak = _has_better_peak(
                        inherited, self._correlator
                    )


def _predict_offset_step_s(before: ClipSegment, after: ClipSegment) -> float:
    """Return the increase in offset from `before` to `after`, if they are contiguous."""
    if before.clip.entry.file == after.clip.entry.file:
        return 0.0
    sync, duration_s = before.clip.entry.sync, before.clip.index.duration_s
    # Timestamps in file names can be hours off, but their differences give the gaps between clips.
    before_named_s, after_named_s = before.clip.entry.named_s, after.clip.entry.named_s
    if (
        before_named_s is not None
        and after_named_s is not None
        and after_named_s - before_named_s > duration_s + MAX_CLIP_GAP_S
    ):
        return after_named_s - before_named_s
    return sync.to_log_time_s(duration_s) - sync.start_s if sync else duration_s


def _has_better_peak(segment: ClipSegment, correlator: OffsetCorrelator) -> bool:
    assert segment.offset_s is not None
    offset_range_s = (segment.offset_s - MAX_CLIP_GAP_S, segment.offset_s + MAX_CLIP_GAP_S)
    scores = correlator.score_offsets(segment.motion, offset_range_s)
    if not len(scores.overlap_s) or scores.overlap_s.max() < (segment.end_s - segment.begin_s) / 2:
        # Most of the segment is outside the log, so the score is uninformative.
        return False
    best_score = max((peak.score for peak in segment.candidates), default=0)
    return best_score - scores.get_score_at(segment.offset_s) > MIN_PEAK_MARGIN
