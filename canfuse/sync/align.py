"""The public API for aligning a drive's clips with its log, automatically or manually."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from canfuse.drive.drive import Drive, open_drive
from canfuse.drive.manifest import Manifest
from canfuse.drive.video.camera_settings import set_camera
from canfuse.drive.video.chunks import FrameExtractor, run_extractors, split_into_chunks
from canfuse.drive.video.clips import Clip
from canfuse.drive.video.clock_mapping import ClockMapping
from canfuse.drive.video.orientation import describe_turn_conflict, find_mirroring_evidence
from canfuse.drive.video.thumbnails import THUMBNAIL_EXTRACTOR
from canfuse.errors import InputError
from canfuse.hints import Command, Message, Option
from canfuse.odometry.motion import MOTION_EXTRACTOR
from canfuse.progress import Progress
from canfuse.storage.cache import get_file_signature
from canfuse.storage.documents import to_json
from canfuse.storage.home import PathLike
from canfuse.sync.report import ClipAlignment, ClipSync, DriveAlignment, SyncReport, SyncStatus

# Increment when the same motion and signals would give another alignment.
MATCHER_VERSION = 5
_MAX_GPS_CORRECTION_S = 3.0  # A match further from where GPS places a clip is a false one.
_ALIGNMENT_FILE = "alignment.json"
_PLOT_FILE = "sync.png"


def sync_drive(
    drive: PathLike | Drive,
    *,
    forget_manual: bool = False,
    also: Sequence[FrameExtractor] = (),
    progress: Progress | None = None,
) -> SyncReport:
    """Estimate and store each clip's clock mapping by correlating video motion with the log.

    The motion and the result are cached, so a repeated call decodes nothing.

    Args:
        drive: A drive, or its directory.
        forget_manual: Also realign the clips that were aligned manually.
        also: Frame extractors whose caches to fill for every clip. They share the decoding pass of
            motion and thumbnails.
        progress: Receives progress updates, and may cancel the call.

    Returns:
        The status of each clip, the stops, any warnings and the path of a diagnostic plot. An
            undecided clip keeps its stored mapping, unless that was automatic and now fails
            verification.

    Raises:
        InputError: The drive has no video, or its log spans more than 31 days.
    """
    progress = progress or Progress()
    drive = original_drive = open_drive(drive, progress)
    if not drive.clips:
        raise InputError(f"{drive.name} has no video to sync. Import its clips first.")

    def is_replaceable(sync: ClockMapping | None) -> bool:
        replaceable_methods = ("motion", "recorded", "gps", *["manual"] * forget_manual)
        return not sync or sync.method in replaceable_methods

    clips = [
        Clip(drive.inputs, replace(clip.entry, sync=None))
        if is_replaceable(clip.entry.sync)
        else clip
        for clip in drive.clips
    ]

    def build_cache_entry(cache_directory: Path) -> None:
        from canfuse.sync.pipeline import align_drive

        drive_alignment = align_drive(
            original_drive,
            clips,
            cache_directory / _PLOT_FILE,
            (THUMBNAIL_EXTRACTOR, *also),
            progress,
        )
        (cache_directory / _ALIGNMENT_FILE).write_bytes(to_json(drive_alignment))

    files = [(clip.entry, get_file_signature(clip.path)) for clip in clips]
    inputs = (
        drive.inputs.get_signal_cache_key(),
        files,
        MOTION_EXTRACTOR.settings,
        MATCHER_VERSION,
    )
    directory = drive.inputs.cache.get_or_build("sync", inputs, build_cache_entry)
    alignments = msgspec.json.decode(
        (directory / _ALIGNMENT_FILE).read_bytes(), type=DriveAlignment
    )

    for clip in drive.clips:
        if (sync := clip.entry.sync) and sync.method == "gps":
            mapping = alignments.clips[clip.entry.file].mapping
            if not mapping or abs(mapping.start_s - sync.start_s) > _MAX_GPS_CORRECTION_S:
                alignments.clips[clip.entry.file] = ClipAlignment(sync)

    def merge_mapping(file: str, stored_mapping: ClockMapping | None) -> ClockMapping | None:
        alignment = alignments.clips.get(file)
        if not alignment:
            return stored_mapping
        if stored_mapping and not is_replaceable(stored_mapping):
            # A fixed mapping is unchanged, except that it gains `turn_times_s`.
            turn_times_s = alignment.mapping.turn_times_s if alignment.mapping else None
            return replace(stored_mapping, turn_times_s=stored_mapping.turn_times_s or turn_times_s)
        if alignment.is_refuted and stored_mapping and stored_mapping.method == "motion":
            return None
        return alignment.mapping or stored_mapping

    had_turn_times = any(c.entry.sync and c.entry.sync.turn_times_s for c in drive.clips)
    drive = _update_mappings(drive, merge_mapping)
    warnings: list[str] = []
    # Only once, so that a later `camera --no-mirrored` is not overridden.
    if not had_turn_times and (reference := find_mirroring_evidence(drive)):
        drive = set_camera(drive, mirrored=True)
        warnings.append(
            Message(
                t"The video is mirrored: its yaw rate opposes the log's, whose sign agrees with "
                t"{reference}. Its frames are now flipped. To revert that, run {Command('camera')} "
                t"with {Option('no-mirrored')}."
            )
        )
    if conflict := describe_turn_conflict(drive):
        warnings.append(conflict)
    for extractor in also:  # The pass above skips a clip whose motion is cached or not needed.
        chunks = [chunk for clip in drive.clips for chunk in split_into_chunks(clip)]
        run_extractors(chunks, extractor, "Caching frames", progress)
    results = [_build_clip_report(clip, alignments.clips) for clip in drive.clips]
    status: SyncStatus = "aligned" if all(c.status == "aligned" for c in results) else "undecided"
    return SyncReport(status, results, alignments.stops, warnings, directory / _PLOT_FILE)


def pin_clip(
    drive: PathLike | Drive,
    log_time_s: float,
    *,
    clip: str | None = None,
    video_time_s: float = 0.0,
) -> Drive:
    """Align a clip manually, by stating the log time of one video time.

    Args:
        drive: A drive, or its directory.
        log_time_s: The log time at which `video_time_s` was captured.
        clip: The clip's name or number. Defaults to the first clip.
        video_time_s: Seconds from the clip's first frame. If it is nonzero, an existing mapping is
            shifted, and keeps its rate, jumps and unverified intervals.

    Returns:
        The updated drive.

    Raises:
        InputError: The clip does not exist, `video_time_s` is outside it, or it would not overlap
            the log.
    """
    drive = open_drive(drive)
    selected_clip = drive.find_clip(clip) if clip else next(iter(drive.clips), None)
    if not selected_clip:
        raise InputError(f"{drive.name} has no video to align. Import its clips first.")
    if not 0 <= video_time_s <= selected_clip.index.duration_s:
        raise InputError(
            t"{Option('at', f'{video_time_s:g}')} lies outside {selected_clip.name}, whose "
            t"video time runs from 0 to {selected_clip.index.duration_s:.3f} s."
        )
    first_s, last_s = drive.span_s
    start_s = log_time_s - video_time_s
    if drive.catalog.spans_s and not first_s - selected_clip.index.duration_s < start_s < last_s:
        raise InputError(
            f"Starting at {start_s:.3f} s, {selected_clip.name} would lie outside the log, "
            f"which runs from {first_s:.3f} to {last_s:.3f} s.",
            hint="Write +10 for 10 s after its start.",
        )

    def pin_mapping(file: str, stored_mapping: ClockMapping | None) -> ClockMapping | None:
        if file != selected_clip.entry.file:
            return stored_mapping
        if not video_time_s or not stored_mapping:
            turn_times_s = stored_mapping.turn_times_s if stored_mapping else None
            return ClockMapping(start_s=start_s, method="manual", turn_times_s=turn_times_s)
        return _shift_mapping(
            stored_mapping, log_time_s - stored_mapping.to_log_time_s(video_time_s)
        )

    return _update_mappings(drive, pin_mapping)


def nudge_clips(drive: PathLike | Drive, by_s: float, *, clip: str | None = None) -> Drive:
    """Shift the mapping of aligned clips in log time, and mark them as manually aligned.

    Args:
        drive: A drive, or its directory.
        by_s: The shift in seconds. A positive value moves the video later.
        clip: The name or number of one clip. Defaults to all aligned clips.

    Returns:
        The updated drive.

    Raises:
        InputError: `by_s` is not finite, `clip` does not exist, or no selected clip is aligned.
    """
    if not math.isfinite(by_s):
        raise InputError(t"{Option('nudge')} must be a finite number of seconds, not {by_s}.")
    drive = open_drive(drive)
    selected_clips = [drive.find_clip(clip)] if clip else drive.clips
    if not (
        files := {
            selected_clip.entry.file for selected_clip in selected_clips if selected_clip.entry.sync
        }
    ):
        raise InputError(
            "Only an aligned clip can be nudged.",
            hint=t"Run {Command('sync')}, or give {Option('start')}.",
        )
    return _update_mappings(
        drive,
        lambda file, stored_mapping: (
            _shift_mapping(stored_mapping, by_s)
            if stored_mapping and file in files
            else stored_mapping
        ),
    )


def _shift_mapping(stored_mapping: ClockMapping, by_s: float) -> ClockMapping:
    return replace(
        stored_mapping, start_s=stored_mapping.start_s + by_s, uncertainty_s=None, method="manual"
    )


def _update_mappings(
    drive: Drive, update_mapping: Callable[[str, ClockMapping | None], ClockMapping | None]
) -> Drive:
    """Store `update_mapping(file, stored_mapping)` for each clip, in one manifest update."""

    def update_clips(manifest: Manifest) -> Manifest:
        clips = (
            replace(clip, sync=update_mapping(clip.file, clip.sync)) for clip in manifest.clips
        )
        return replace(manifest, clips=tuple(clips))

    return drive.update_manifest(update_clips)


def _build_clip_report(clip: Clip, alignments: Mapping[str, ClipAlignment]) -> ClipSync:
    sync = clip.entry.sync
    alignment = alignments.get(clip.entry.file, ClipAlignment(sync))
    return ClipSync(
        clip.name,
        "aligned" if alignment.mapping else "undecided",
        sync.start_s if sync else None,
        sync.rate if sync else None,
        sync.uncertainty_s if sync else None,
        sync.method if sync else None,
        sync.jumps if sync else (),
        alignment.camera_delay_s,
        alignment.format_summary(),
        alignment.candidates,
        sync.unverified_s if sync else (),
    )
