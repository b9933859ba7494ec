"""Drives whose motion cache is filled from one tracking pass per video, for all test workers."""

import shutil

import canfuse
from canfuse.drive.video.chunks import split_into_chunks
from canfuse.odometry.motion import MOTION_EXTRACTOR, measure_clips
from canfuse.storage.cache import compute_digest


def import_tracked_drive(build_once, name, paths, *, tracked_clips=(), **options):
    """Import `paths` as links, and return the drive after `copy_tracked_motion`."""
    drive = canfuse.import_files(name, paths, link=True, **options).drive
    copy_tracked_motion(build_once, drive, tracked_clips)
    return drive


def copy_tracked_motion(build_once, drive, tracked_clips=()):
    """Fill the motion cache of `drive`. The motion of `tracked_clips` is already cached."""
    sources = {clip.entry.fingerprint: clip for clip in tracked_clips}
    for clip in canfuse.open_drive(drive).clips:
        if source := sources.get(clip.entry.fingerprint):
            source_directory = _get_motion_directory(source)
        else:
            source_directory = _track_once(build_once, clip)
        for path in source_directory.glob("*.np[yz]"):
            shutil.copy(path, _get_motion_directory(clip))


def _track_once(build_once, clip):
    def track_clip(directory):
        measure_clips([clip], (), canfuse.Progress())
        shutil.copytree(_get_motion_directory(clip), directory)

    digest = compute_digest((clip.entry.fingerprint, MOTION_EXTRACTOR.settings))
    return build_once(f"motion-{digest}", track_clip)


def _get_motion_directory(clip):
    return MOTION_EXTRACTOR.get_path(split_into_chunks(clip)[0]).parent
