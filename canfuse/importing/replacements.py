"""Re-importing a file of the drive whose content has changed."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from canfuse.drive.inputs import DriveInputs
from canfuse.drive.integrity import find_changed_files
from canfuse.drive.manifest import ClipEntry, Manifest
from canfuse.hints import Command, Message
from canfuse.importing.file_types import ClassifiedFiles
from canfuse.storage.cache import compute_digest


def find_replaced_files(inputs: DriveInputs, classified: ClassifiedFiles) -> list[str]:
    """Return the changed files of the drive that are among the `classified` paths."""
    if not (changed_files := find_changed_files(inputs)):
        return []
    paths = [*(path for path, _ in classified.logs), *classified.clips, *classified.depths]
    resolved_paths = {path.resolve() for path in (*paths, *classified.tracks, *classified.maps)}
    return [file for file in changed_files if inputs.resolve_path(file).resolve() in resolved_paths]


def remove_replaced_files(inputs: DriveInputs, files: list[str], warnings: list[str]) -> Manifest:
    """Return the manifest without `files`, and without the sync that was computed from them."""
    manifest = inputs.manifest
    for file in files:
        warnings.append(f"{Path(file).name} has changed, and its new content replaces the old.")
        # The cache keys hold the size and mtime, which the new content may share.
        for directory in inputs.cache.directory.glob(f"*-{compute_digest(file)}-*"):
            shutil.rmtree(directory, ignore_errors=True)

    def filter_clips(clips: Iterable[ClipEntry]) -> tuple[ClipEntry, ...]:
        return tuple(
            replace(clip, depth=None) if clip.depth in files else clip
            for clip in clips
            if clip.file not in files
        )

    if any(log.file in files for log in manifest.logs):
        manifest = clear_sync(manifest, warnings)
    return replace(
        manifest,
        logs=tuple(log for log in manifest.logs if log.file not in files),
        tracks=tuple(table for table in manifest.tracks if table.file not in files),
        map=None if manifest.map and manifest.map.file in files else manifest.map,
        clips=filter_clips(manifest.clips),
        other_clips=filter_clips(manifest.other_clips),
        fingerprints={
            file: value for file, value in manifest.fingerprints.items() if file not in files
        },
    )


def clear_sync(manifest: Manifest, warnings: list[str]) -> Manifest:
    """Return `manifest` without the clip alignments that depend on the content of a log."""

    def is_log_dependent(clip: ClipEntry) -> bool:
        if not clip.sync or clip.sync.method == "recorded":
            return False
        return clip.sync.method != "embedded" or clip.has_telemetry

    def clear_clips(clips: Iterable[ClipEntry]) -> tuple[ClipEntry, ...]:
        return tuple(replace(clip, sync=None) if is_log_dependent(clip) else clip for clip in clips)

    if clip_count := sum(map(is_log_dependent, manifest.clips)):
        warnings.append(
            Message(t"{clip_count} clip(s) are no longer aligned. Run {Command('sync')}.")
        )
    return replace(
        manifest, clips=clear_clips(manifest.clips), other_clips=clear_clips(manifest.other_clips)
    )
