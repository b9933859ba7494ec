"""The alignment pipeline, from a drive's clips and signals to a result for each clip."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from canfuse.drive.derived.store import find_logged_signal
from canfuse.drive.drive import Drive
from canfuse.drive.manifest import ClipEntry
from canfuse.drive.video.chunks import FrameExtractor
from canfuse.drive.video.clips import Clip
from canfuse.drive.video.clock_mapping import ClockMapping
from canfuse.odometry.motion import MeasuredClip, measure_clips
from canfuse.progress import Progress
from canfuse.sync.channels import Channel, build_course_channel, load_channels
from canfuse.sync.curves import build_sync_curves
from canfuse.sync.fitting.clock_fit import ClockFit, fit_clocks
from canfuse.sync.fitting.course import fit_lever_arm
from canfuse.sync.plot import write_sync_plot
from canfuse.sync.report import Candidate, ClipAlignment, DriveAlignment
from canfuse.sync.search.acceptance import MIN_GLOBAL_SCORE
from canfuse.sync.search.correlation import OffsetCorrelator
from canfuse.sync.search.matching import ClipSegment, match_clips
from canfuse.sync.stops import TimeInterval, find_log_stops
from canfuse.sync.turn_direction import find_turn_times_s

_MAX_UNCERTAINTY_S = 0.5


def align_drive(
    drive: Drive,
    clips: Sequence[Clip],
    plot_path: Path,
    extra_extractors: Sequence[FrameExtractor],
    progress: Progress,
) -> DriveAlignment:
    """Align `clips` and write the diagnostic plot. A clip with a mapping anchors its neighbours."""
    channels = load_channels(drive)
    if channels:
        alignments = align_clips(
            measure_clips(clips, extra_extractors, progress), channels, progress
        )
    else:
        alignments = {
            c.entry.file: _build_clip_alignment(c.entry, [], ClockFit({}, {}), []) for c in clips
        }

    for clip in clips:
        alignment = alignments[clip.entry.file]
        if alignment.mapping and (
            times_s := find_turn_times_s(drive, clip, alignment.mapping, channels)
        ):
            mapping = replace(alignment.mapping, turn_times_s=times_s)
            alignments[clip.entry.file] = dataclasses.replace(alignment, mapping=mapping)

    clip_alignments = [(clip, alignments[clip.entry.file]) for clip in clips]
    curves = [
        build_sync_curves(drive, clip, _select_plotted_mapping(alignment), channels)
        for clip, alignment in clip_alignments
    ]
    write_sync_plot(plot_path, curves, [alignment for _, alignment in clip_alignments])
    speed = find_logged_signal(drive, "speed_mps")
    stops = (
        find_log_stops(speed)
        if speed
        else [stop for clip_curves in curves for stop in clip_curves.video_stops]
    )
    return DriveAlignment(alignments, _filter_stops(stops, clip_alignments))


def align_clips(
    clips: Sequence[MeasuredClip], channels: list[Channel], progress: Progress
) -> dict[str, ClipAlignment]:
    """Return the alignment of each clip, keyed by its file."""
    has_unaligned_clip = not all(clip.entry.sync for clip in clips)
    segments = (
        match_clips(clips, OffsetCorrelator(channels), progress) if has_unaligned_clip else []
    )
    if channels and (course := channels[0].course):
        matches = [
            (s.motion, s.offset_s)
            for s in segments
            if s.offset_s is not None and len(s.motion.end_s)
        ]
        channel = build_course_channel(*fit_lever_arm(course, matches))
        channels = [channel or channels[0], *channels[1:]]
    clock_fit = fit_clocks(segments, channels, progress)
    return {
        clip.entry.file: _build_clip_alignment(
            clip.entry,
            [segment for segment in segments if segment.clip is clip],
            clock_fit,
            channels,
        )
        for clip in clips
    }


def _build_clip_alignment(
    entry: ClipEntry, segments: list[ClipSegment], clock_fit: ClockFit, channels: list[Channel]
) -> ClipAlignment:
    if entry.sync:
        return ClipAlignment(entry.sync)
    mapping = clock_fit.mappings.get(entry.file)
    is_precise = mapping and (mapping.uncertainty_s or 0) <= _MAX_UNCERTAINTY_S
    if (captured_s := entry.captured_s) is not None:
        if mapping and is_precise and not any(segment.has_conflicting_peak for segment in segments):
            # The recorder timestamps every frame, so it cannot lose time unnoticed.
            mapping = mapping if mapping.jumps else replace(mapping, unverified_s=())
            return ClipAlignment(mapping, camera_delay_s=captured_s - mapping.start_s)
        return ClipAlignment(ClockMapping(start_s=captured_s, method="recorded"))
    if not channels:
        return ClipAlignment(
            None, "the log has no speed, yaw rate, steering or heading that changes"
        )
    peaks = [peak for segment in segments for peak in segment.candidates]
    peaks.sort(key=lambda peak: -peak.score)
    candidates = tuple(Candidate(peak.offset_s, peak.score) for peak in peaks[:3])
    if reason := clock_fit.rejections.get(entry.file):
        return ClipAlignment(None, reason, candidates, is_refuted=True)
    if mapping and any(segment.has_conflicting_peak for segment in segments):
        return ClipAlignment(None, "only a part of it matches the log", candidates, is_refuted=True)
    if mapping and not is_precise:
        return ClipAlignment(
            None, f"its uncertainty exceeds {_MAX_UNCERTAINTY_S} s", candidates, is_refuted=True
        )
    if mapping:
        return ClipAlignment(mapping)
    if len(peaks) > 1 and peaks[1].score > MIN_GLOBAL_SCORE:
        return ClipAlignment(None, "it matches the log at several offsets", candidates)
    return ClipAlignment(None, "no offset reaches the minimum correlation score", candidates)


def _select_plotted_mapping(alignment: ClipAlignment) -> ClockMapping | None:
    best_candidate = next(iter(alignment.candidates), None)
    return alignment.mapping or (
        ClockMapping(start_s=best_candidate.start_s) if best_candidate else None
    )


def _filter_stops(
    stops: list[TimeInterval], clip_alignments: list[tuple[Clip, ClipAlignment]]
) -> list[TimeInterval]:
    """Return the stops that overlap aligned video, or all stops if no clip is aligned."""
    intervals_s = [
        (sync.start_s, sync.to_log_time_s(clip.index.duration_s))
        for clip, alignment in clip_alignments
        if (sync := alignment.mapping)
    ]
    return [
        stop
        for stop in stops
        if not intervals_s
        or any(stop[0] < end_s and stop[1] > start_s for start_s, end_s in intervals_s)
    ]
