"""From coarse offsets to verified clock mappings: refine, split at cuts, verify, and reject."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise

import numpy as np
from msgspec import structs

from canfuse.arrays import Floats
from canfuse.drive.video.clock_mapping import ClockMapping
from canfuse.odometry.motion import MeasuredClip
from canfuse.progress import Progress
from canfuse.sync.channels import Channel
from canfuse.sync.fitting.refine import OffsetFit, refine_offset
from canfuse.sync.fitting.solve import get_camera_key, solve_clock_mappings
from canfuse.sync.fitting.stabilisation import compute_filter_costs, estimate_delay_bound_s
from canfuse.sync.search.matching import MAX_CLIP_GAP_S, ClipSegment, has_same_offset
from canfuse.sync.verification.discontinuities import DISCONTINUITY_ODDS, compute_cut_odds
from canfuse.sync.verification.verify import (
    MIN_JUMP_FRAMES,
    SegmentResidual,
    Verification,
    estimate_segment_residuals,
    find_cut_s,
    verify_mapping,
)
from canfuse.threads import map_in_threads

# A frame rate of 30 written for 29.97 is off by 1,000 ppm; quartz clocks differ by far less.
_MAX_PLAUSIBLE_DRIFT = 1.4e-3
_MAX_REJECTED_FRACTION = 1 / 3  # Of contiguous video, above which all of it is rejected.
# Contiguous video needs evidence for a constant offset. Speed constrains the offset only while the
# car accelerates, so a warped log can reach a log Bayes factor of -1.8.
_MAX_GROUP_LOG_BAYES_FACTOR, _MAX_SPEED_ONLY_LOG_BAYES_FACTOR = -1.0, -2.0
_MAX_SPLIT_UNCERTAINTY_S = 0.2
_MIN_SPLIT_SIDE_S = 2.0
_SAME_MAPPING_TOLERANCE_S = 0.001  # A tenth of the finest step between the residual's shifts.
_REJECTED_NEIGHBOURS_REASON = "the clips adjacent to it do not keep a constant offset to the log"
_WEAK_EVIDENCE_REASON = "its motion cannot distinguish this log from a log of another day"
_TIME_WARP_REASON = "its offset to the log varies along the clip, as with a log of another day"


@dataclass(frozen=True)
class ClockFit:
    """The accepted mappings and the reasons for rejection, both keyed by clip file."""

    mappings: dict[str, ClockMapping]
    rejections: dict[str, str]  # Why a clip that matches the log coarsely is not aligned.


@dataclass(frozen=True)
class _ClipCheck:
    """What the residual of one clip shows under `mapping`."""

    mapping: ClockMapping
    verification: Verification
    rejection: str | None
    filter_costs: Floats | None  # Of the stabilisation hypotheses, if the log can test them.


def fit_clocks(
    segments: Sequence[ClipSegment], channels: list[Channel], progress: Progress
) -> ClockFit:
    """Return a verified mapping or a rejection for each clip that has a coarse offset."""
    segments_by_file: dict[str, list[ClipSegment]] = {}
    for segment in segments:
        if segment.offset_s is not None and not segment.is_fixed:
            segments_by_file.setdefault(segment.clip.entry.file, []).append(segment)
    progress.start_stage("Verifying", 2 * len(segments_by_file))
    fitter = _ClockFitter(channels)
    mappings = fitter.solve_mappings(segments_by_file)
    checks: dict[str, _ClipCheck] = {}

    def split_clip(file: str) -> None:
        segments, mapping = segments_by_file[file], mappings[file]
        residuals = estimate_segment_residuals(segments[0].clip, mapping, channels)
        segments_by_file[file] = fitter.split_at_cuts(segments, mapping, residuals)
        if segments_by_file[file] is segments and not mapping.jumps:
            checks[file] = _check_clip(segments[0].clip, mapping, residuals, channels[0])
        progress.add_progress()

    def check_clip(file: str) -> None:
        clip, mapping = segments_by_file[file][0].clip, mappings[file]
        if file not in checks or not _is_same_mapping(clip, checks[file].mapping, mapping):
            residuals = estimate_segment_residuals(clip, mapping, channels)
            checks[file] = _check_clip(clip, mapping, residuals, channels[0])
        progress.add_progress()

    map_in_threads(split_clip, mappings)
    mappings = fitter.solve_mappings(segments_by_file)
    map_in_threads(check_clip, mappings)
    verifications = {file: checks[file].verification for file in mappings}
    rejections = {file: reason for file in mappings if (reason := checks[file].rejection)}
    filter_costs: dict[tuple[int, int, int], Floats] = {}  # By camera.
    for file in mappings:
        if (costs := checks[file].filter_costs) is not None:
            key = get_camera_key(segments_by_file[file][0].clip.index)
            filter_costs[key] = filter_costs.get(key, 0) + costs
    clips = [segments_by_file[file][0].clip for file in mappings]
    threshold = (
        _MAX_SPEED_ONLY_LOG_BAYES_FACTOR if channels[0].speed else _MAX_GROUP_LOG_BAYES_FACTOR
    )
    warp_bounds_s: dict[str, float] = {}
    for group in _group_contiguous_clips(clips, mappings):
        # Contiguous clips share one log, so they share the evidence against a warp too.
        warps = {
            clip.entry.file: verifications[clip.entry.file].warp
            for clip in group
            if clip.entry.file not in rejections
        }
        log_odds = sum(warp.log_bayes_factor for warp in warps.values())
        is_rejected = [clip.entry.file not in warps for clip in group]
        durations_s = [clip.index.duration_s for clip in group]
        if np.average(is_rejected, weights=durations_s) > _MAX_REJECTED_FRACTION:
            rejections |= dict.fromkeys(warps, _REJECTED_NEIGHBOURS_REASON)
        elif log_odds > threshold:
            rejections |= dict.fromkeys(warps, _WEAK_EVIDENCE_REASON)
        warp_bounds_s |= {file: warp.compute_bound_s(log_odds) for file, warp in warps.items()}

    # The final fit uses neither rejected clips, which share its rate, nor unverified ends.
    accepted = {
        file: _exclude_unverified(clip_segments, verifications[file])
        for file, clip_segments in segments_by_file.items()
        if file not in rejections
    }
    mappings = {}
    for file, mapping in fitter.solve_mappings(accepted).items():
        if abs(mapping.rate - 1) > _MAX_PLAUSIBLE_DRIFT:
            rejections[file] = (
                f"a clock drift of {1e6 * (mapping.rate - 1):+.0f} ppm is implausible"
            )
            continue
        costs = filter_costs.get(get_camera_key(accepted[file][0].clip.index))
        delay_s = 0.0 if costs is None else estimate_delay_bound_s(costs)
        verification = verifications[file]
        # Lost frames displace the rest of the clip by their whole duration, so that term is linear.
        uncertainty_s = verification.hidden_loss_s + math.hypot(
            mapping.uncertainty_s or 0, verification.max_residual_s, delay_s, warp_bounds_s[file]
        )
        mappings[file] = structs.replace(
            mapping, uncertainty_s=uncertainty_s, unverified_s=verification.unverified_s
        )
    return ClockFit(mappings, rejections)


class _ClockFitter:
    """Caches the Gauss-Newton fit of each segment across repeated solutions."""

    def __init__(self, channels: list[Channel]) -> None:
        self._channels = channels
        self._fits: dict[ClipSegment, OffsetFit] = {}

    def solve_mappings(
        self, segments_by_file: dict[str, list[ClipSegment]]
    ) -> dict[str, ClockMapping]:
        segments = list(chain(*segments_by_file.values()))
        map_in_threads(self._refine_segment, [item for item in segments if item not in self._fits])
        return solve_clock_mappings([(segment, self._fits[segment]) for segment in segments])

    def split_at_cuts(
        self, segments: list[ClipSegment], mapping: ClockMapping, residuals: list[SegmentResidual]
    ) -> list[ClipSegment]:
        """Return one clip's segments, split at each cut that the `residuals` of `mapping` show."""
        clip = segments[0].clip
        cut_odds = compute_cut_odds(clip.motion, clip.index.period_s)
        for before, after in pairwise(segments):
            if not has_same_offset(before, after):
                after.follows_cut = True
                jump_time_s = after.begin_s
                cut_s = find_cut_s(clip.motion, cut_odds, jump_time_s, jump_time_s, math.inf)
                if (
                    cut_s
                    and before.begin_s + _MIN_SPLIT_SIDE_S < cut_s < after.end_s - _MIN_SPLIT_SIDE_S
                ):
                    before.end_s = after.begin_s = cut_s
        # A side that cannot be fitted precisely gets no offset; verification then excludes it.
        max_uncertainty_s = max(_MAX_SPLIT_UNCERTAINTY_S, 2 * (mapping.uncertainty_s or 0))
        for residual in residuals:
            for cut_s in residual.find_cuts():
                split_segments = _split_segments(segments, cut_s, residual)
                (split,) = self.solve_mappings({clip.entry.file: split_segments}).values()
                min_jump_s = min((jump_s for _, jump_s in split.jumps), default=0)
                is_precise = (split.uncertainty_s or 0) <= max_uncertainty_s
                if is_precise and min_jump_s >= MIN_JUMP_FRAMES * clip.index.period_s:
                    segments = split_segments
        return segments

    def _refine_segment(self, segment: ClipSegment) -> None:
        assert segment.offset_s is not None
        self._fits[segment] = refine_offset(segment.motion, self._channels, segment.offset_s)


def _split_segments(
    segments: list[ClipSegment], cut_s: float, residual: SegmentResidual
) -> list[ClipSegment]:
    """Return `segments` with a boundary at `cut_s`, and `residual` added to the new offsets."""

    def crop_segment(segment: ClipSegment, begin_s: float, end_s: float) -> ClipSegment:
        steps = slice(*residual.motion.middle_s.searchsorted((begin_s, end_s)))
        offsets_s = (residual.offset_s + residual.shift_s)[steps]
        offset_s = np.nanmedian(offsets_s) if np.isfinite(offsets_s).any() else segment.offset_s
        return replace(segment, begin_s=begin_s, end_s=end_s, offset_s=offset_s)

    before = [
        segment if segment.end_s <= cut_s else crop_segment(segment, segment.begin_s, cut_s)
        for segment in segments
        if segment.begin_s < cut_s - _MIN_SPLIT_SIDE_S
    ]
    after = [
        segment if segment.begin_s >= cut_s else crop_segment(segment, cut_s, segment.end_s)
        for segment in segments
        if segment.end_s > cut_s + _MIN_SPLIT_SIDE_S
    ]
    if not (before and after):
        return segments
    first = replace(after[0], begin_s=cut_s, follows_cut=True)
    return [*before, first, *after[1:]]


def _exclude_unverified(
    segments: list[ClipSegment], verification: Verification
) -> list[ClipSegment]:
    """Exclude the unverified intervals from each segment's fit, if over 25 samples remain."""
    trimmed_segments = []
    for segment in segments:
        excluded_s = tuple(
            (begin_s, end_s)
            for begin_s, end_s in verification.unverified_s
            if begin_s < segment.end_s and end_s > segment.begin_s
        )
        trimmed = replace(segment, excluded_s=excluded_s)
        is_usable = excluded_s and np.isfinite(trimmed.motion.yaw_rate_dps).sum() > 25
        trimmed_segments.append(trimmed if is_usable else segment)
    return trimmed_segments


def _check_clip(
    clip: MeasuredClip, mapping: ClockMapping, residuals: list[SegmentResidual], channel: Channel
) -> _ClipCheck:
    verification = verify_mapping(clip, mapping, residuals)
    rejection = _find_rejection(mapping, verification)
    if rejection or not channel.allows_sign_flip or channel.course:  # A course is too smooth.
        return _ClipCheck(mapping, verification, rejection, None)
    costs = [
        compute_filter_costs(
            residual.motion, residual.offset_s, channel, residual.cut_odds >= DISCONTINUITY_ODDS
        )
        for residual in residuals
    ]
    return _ClipCheck(mapping, verification, None, np.sum(costs, axis=0))


def _is_same_mapping(clip: MeasuredClip, first: ClockMapping, second: ClockMapping) -> bool:
    """Return whether two mappings without jumps agree within _SAME_MAPPING_TOLERANCE_S."""
    return all(
        abs(first.to_log_time_s(time_s) - second.to_log_time_s(time_s)) < _SAME_MAPPING_TOLERANCE_S
        for time_s in (0.0, clip.index.duration_s)
    )


def _find_rejection(mapping: ClockMapping, verification: Verification) -> str | None:
    for jump_time_s, dropped_s in mapping.jumps:
        if dropped_s < 0:
            return f"the log is {-dropped_s:.2f} s shorter than the video near {jump_time_s:.0f} s"
    return None if verification.is_consistent else _TIME_WARP_REASON


def _group_contiguous_clips(
    clips: list[MeasuredClip], mappings: dict[str, ClockMapping]
) -> list[list[MeasuredClip]]:
    groups: list[list[MeasuredClip]] = []
    end_s = math.inf
    for clip in clips:
        mapping = mappings[clip.entry.file]
        if abs(mapping.start_s - end_s) > MAX_CLIP_GAP_S:
            groups.append([])
        groups[-1].append(clip)
        end_s = mapping.to_log_time_s(clip.index.duration_s)
    return groups
