"""Updating a drive's links to files that have moved."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from canfuse.arguments import to_list
from canfuse.drive.drive import Drive, lock_drive
from canfuse.drive.inputs import DriveInputs
from canfuse.drive.integrity import (
    add_fingerprints,
    find_changed_files,
    matches_fingerprint,
)
from canfuse.drive.manifest import ClipEntry, LogEntry, Manifest, read_manifest, write_manifest
from canfuse.errors import InputError
from canfuse.labels.store import relink_labels
from canfuse.logs.tables.layout import normalize_name
from canfuse.progress import Progress
from canfuse.storage.cache import (
    compute_partial_fingerprint,
    move_cache_entries,
    read_link_fingerprint,
)
from canfuse.storage.home import PathLike, resolve_drive_path


@dataclass(frozen=True)
class RelinkResult:
    moved: dict[str, str]  # New path by old path.
    warnings: list[str]


def find_broken_links(inputs: DriveInputs) -> list[str]:
    """Return the linked files that the drive needs and that are missing or have other content."""
    changed_files = find_changed_files(inputs)
    return [
        file
        for file in inputs.manifest.recorded_files
        if file in changed_files or _is_missing_link(file)
    ]


def relink_files(
    drive: PathLike | Drive,
    paths: Sequence[PathLike] | PathLike,
    *,
    progress: Progress | None = None,
) -> RelinkResult:
    """Find linked files that moved or were overwritten, by content, and update the links.

    Sync, labels and the trim are kept.

    Args:
        drive: The drive, its directory or its name.
        paths: Files, and directories to search recursively.
        progress: Receives progress, and can cancel.

    Returns:
        The new path of each relinked file, and warnings about the others.

    Raises:
        InputError: A path does not exist, no link is broken, or no file was found.
    """
    progress = progress or Progress()
    directory = drive.directory if isinstance(drive, Drive) else resolve_drive_path(drive)
    read_manifest(directory)  # Validate first, since locking creates `cache/`.
    search_paths = [Path(path).expanduser().resolve() for path in to_list(paths)]
    if missing_paths := [path for path in search_paths if not path.exists()]:
        raise InputError(f"{missing_paths[0]} does not exist. Check the name.")
    with lock_drive(directory):
        inputs = DriveInputs(directory, manifest := read_manifest(directory))
        optional_files = [
            file
            for clip in manifest.other_clips
            for file in (clip.file, clip.depth)
            if file and _is_missing_link(file)
        ]
        if not (broken_files := find_broken_links(inputs) + optional_files):
            raise InputError(
                f"{directory.name} lacks none of its linked files, so needs no change."
            )
        progress.start_stage("Searching for linked files", len(broken_files))
        search = _FileSearch(inputs, search_paths)
        moved, warnings = dict[str, str](), []
        for old_file in broken_files:
            new_path, warning = search.find_file(old_file)
            moved |= {old_file: str(new_path)} if new_path else {}
            warnings += [warning] if warning else []
            progress.add_progress()
        if not moved:
            raise InputError(" ".join(warnings[:5]))
        warnings += [
            f"{path} holds none of the missing files."
            for path in search_paths
            if not any(Path(new_file).is_relative_to(path) for new_file in moved.values())
        ]
        # Labels first: after a crash the links are still broken, and a second run completes.
        relink_labels(directory, moved)
        relinked = DriveInputs(directory, _replace_paths(manifest, moved))
        write_manifest(directory, add_fingerprints(relinked, moved.values()))
        for old_file, new_file in moved.items():
            move_cache_entries(directory, old_file, new_file)
    return RelinkResult(moved, warnings)


def _is_missing_link(file: str) -> bool:
    return Path(file).is_absolute() and not Path(file).exists()


class _FileSearch:
    def __init__(self, inputs: DriveInputs, search_paths: list[Path]) -> None:
        self._inputs, self._search_paths = inputs, search_paths
        descendants = (child for path in search_paths for child in sorted(path.rglob("*")))
        self._paths = [path for path in (*search_paths, *descendants) if path.is_file()]
        clips = (*inputs.manifest.clips, *inputs.manifest.other_clips)
        self._clip_fingerprints = {clip.file: clip.fingerprint for clip in clips}
        self._compute_partial_fingerprint = cache(compute_partial_fingerprint)

    def find_file(self, file: str) -> tuple[Path | None, str]:
        """Return the new path of `file` or None, and a warning or an empty string."""
        old_path = Path(file)
        same_name_paths = [path for path in self._paths if path.name == old_path.name]
        if not (is_match := self._create_matcher(file)):
            # Many logs are called can.log, so a name counts only if the user gave that file.
            if path := next((path for path in same_name_paths if path in self._search_paths), None):
                return path, f"{path} was taken by its name: the drive has no fingerprint of it."
            return None, f"The drive has no fingerprint of {old_path.name}. Name that file itself."
        candidate_paths = [
            path
            for path in self._paths
            if path.suffix.lower() == old_path.suffix.lower() or path in self._search_paths
        ]
        if path := next(filter(is_match, (*same_name_paths, *candidate_paths)), None):
            return path, ""
        if same_name_paths:
            return (
                None,
                f"{same_name_paths[0]} is not the drive's {old_path.name}: its content differs.",
            )
        return None, f"{old_path.name} was not found there. Name the directory that holds it."

    def _create_matcher(self, file: str) -> Callable[[Path], bool] | None:
        if expected := self._inputs.manifest.fingerprints.get(file):
            return lambda path: matches_fingerprint(path, expected)
        partial_fingerprint = self._clip_fingerprints.get(file)
        # A link of format 1 or 2 that was appended to is confirmed by naming the file itself.
        if not partial_fingerprint and Path(file) not in self._search_paths:
            partial_fingerprint = read_link_fingerprint(self._inputs.directory, file)
        if not partial_fingerprint:
            return None
        return lambda path: self._compute_partial_fingerprint(path) == partial_fingerprint


def _replace_paths(manifest: Manifest, moved: dict[str, str]) -> Manifest:
    def move_entry(entry: LogEntry) -> LogEntry:
        return replace(entry, file=moved.get(entry.file, entry.file))

    def move_clip(clip: ClipEntry) -> ClipEntry:
        depth = clip.depth and moved.get(clip.depth, clip.depth)
        return replace(clip, file=moved.get(clip.file, clip.file), depth=depth)

    # A unit may be stated for a log by its file name.
    new_names = {
        normalize_name(Path(old_file).name): Path(new_file).name
        for old_file, new_file in moved.items()
    }
    renamed_units = {
        new_names[normalize_name(name)]: unit
        for name, unit in manifest.units.items()
        if normalize_name(name) in new_names
    }
    return replace(
        manifest,
        units=manifest.units | renamed_units,
        logs=tuple(map(move_entry, manifest.logs)),
        tracks=tuple(map(move_entry, manifest.tracks)),
        map=manifest.map and move_entry(manifest.map),
        clips=tuple(map(move_clip, manifest.clips)),
        other_clips=tuple(map(move_clip, manifest.other_clips)),
        fingerprints={
            moved.get(file, file): value for file, value in manifest.fingerprints.items()
        },
    )
