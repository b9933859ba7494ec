"""Selecting between a copy and a rendering, and reporting what either leaves out."""

import math
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from canfuse.drive.decoding.clip_gps import load_clip_gps
from canfuse.drive.video.clips import Timeline, concatenate_clips
from canfuse.errors import InputError
from canfuse.export.job import ExportJob
from canfuse.export.video.remux import write_video_copy
from canfuse.export.video.sound import has_sound
from canfuse.hints import Command, Message, Option
from canfuse.privacy.text import find_vins

if TYPE_CHECKING:
    from canfuse.playback.renderer import Playback


def write_video(job: ExportJob, path: Path) -> int:
    """Write the MP4, and return its frame count."""
    job.reject_options("a video", signals=job.signals, rate=job.rate not in (None, "video"))
    options = job.video
    has_overlay = bool(options.overlay or job.models or options.gauges is not None)
    if not has_overlay:
        job.reject_options("a video without the overlay", **{"speed-unit": options.speed_unit})
    if has_overlay or options.blur or options.cameras or options.layout:
        return _write_rendering(job, path, has_overlay=has_overlay)
    return _write_copy(job, path)


def _write_rendering(job: ExportJob, path: Path, *, has_overlay: bool) -> int:
    from canfuse.estimation.estimate import is_estimate_needed, update_estimates
    from canfuse.export.video.rendering import write_rendered_video
    from canfuse.playback.renderer import Playback

    options, frames = job.video, job.require_frames()
    style = options.build_style(job.drive, allows_location="location" in job.allowed)
    if options.blur and style.cameras:
        raise InputError(
            t"{Option('blur')} covers only the forward camera.", t"Leave out {Option('cameras')}."
        )
    if (options.cameras or options.layout) and not job.drive.manifest.other_clips:
        job.warnings.append(f"{job.drive.name} has only one camera.")
    job.warnings.extend(
        Message(t"{Option(category)} has no effect: a rendered video holds no metadata.")
        for category in sorted(job.allowed - ({"location"} if "map" in style.gauges else set()))
    )
    if has_overlay and is_estimate_needed(job.drive):  # As the player does.
        job = replace(job, drive=update_estimates(job.drive, job.progress))
    with Playback(job.drive, job.models) as playback:
        playback.style, playback.shows_overlay = style, has_overlay
        playback.shows_objects, playback.blurs_objects = has_overlay and options.boxes, options.blur
        if options.blur:
            _require_objects(playback, frames)
        with_sound = _should_write_sound(job, frames)
        count = write_rendered_video(
            playback, path, job.range_s, job.progress, with_sound=with_sound
        )
        _report_omissions(job, playback)
    return count


def _require_objects(playback: Playback, frames: Timeline) -> None:
    for clip, _ in frames.group_by_clip():
        if not (playback.objects and playback.objects.has_clip(clip)):
            raise InputError(
                t"{Option('blur')} needs the road users of {clip.name}, which are not detected.",
                t"Run {Command('perceive')} first.",
            )


def _report_omissions(job: ExportJob, playback: Playback) -> None:
    """Warn of the gauges that were named and have no data, and of the cameras' missing frames."""
    values = playback.gauges.get_values(0, with_map="map" in playback.style.gauges)
    named_gauges = job.video.list_named_gauges()
    if missing := [name for name in named_gauges if name != "path" and not values.has_gauge(name)]:
        job.warnings.append(
            f"{job.drive.name} has no signal for these gauges: {', '.join(missing)}."
        )
    for name in playback.style.cameras:
        errors = playback.cameras.others[name].errors.values()
        job.warnings.extend(Message(t"{error}") for error in errors)
        if missing_count := playback.cameras.missing_counts[name]:
            job.warnings.append(f"Camera '{name}' has no video for {missing_count:,} frame(s).")


def _should_write_sound(job: ExportJob, frames: Timeline) -> bool:
    """Warn of clips without sound, if it was requested."""
    if not job.video.sound:
        return False
    clips = [clip for clip, _ in frames.group_by_clip()]
    if silent_names := [clip.name for clip in clips if not has_sound(clip)]:
        job.warnings.append(
            f"{len(silent_names)} of {len(clips)} clip(s) have no sound, such as {silent_names[0]}."
        )
    return len(silent_names) < len(clips)


def _write_copy(job: ExportJob, path: Path) -> int:
    drive = job.drive

    def should_keep_metadata(data: bytes) -> bool:
        return "location" in job.allowed and ("vin" in job.allowed or not any(find_vins(data)))

    if job.allowed == {"vin"}:
        job.warnings.append(
            Message(t"{Option('vin')} has no effect on an MP4 without {Option('location')}.")
        )
    if drive.manifest.camera.mirrored:
        job.warnings.append(
            Message(
                t"The copy is mirrored, like the original clips. After importing it, run "
                t"{Command('sync')}, or {Command('camera')} with {Option('mirrored')}."
            )
        )
    # Unaligned clips are concatenated, but have no log time to which a range could apply.
    is_timed = bool(drive.manifest.logs) and any(map(math.isfinite, job.range_s))
    timeline = drive.timeline if is_timed or len(drive.timeline) else concatenate_clips(drive)
    frames = job.require_frames(timeline)
    if "location" not in job.allowed:
        names = [clip.name for clip, _ in frames.group_by_clip() if clip.entry.has_telemetry]
        job.record_withheld("the telemetry of clips", dict.fromkeys(names, "location"))
    elif any(clip.entry.has_telemetry and load_clip_gps(clip) for clip in frames.clips):
        job.warnings.append("An MP4 copy holds no GPS track. Export that as a .gpx file.")
    with_sound = _should_write_sound(job, frames)
    return write_video_copy(frames, path, job.progress, should_keep_metadata, with_sound=with_sound)
