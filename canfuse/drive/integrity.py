"""Detecting logs and clips whose content has changed since they were imported."""

import hashlib
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from canfuse.drive.inputs import DriveInputs
from canfuse.drive.manifest import FileFingerprint, Manifest
from canfuse.errors import InputError
from canfuse.hints import Command
from canfuse.storage.cache import (
    compute_digest,
    compute_partial_fingerprint,
    read_link_fingerprint,
    write_link_fingerprint,
)

_BLOCK_BYTES = 1 << 20
# A clip is sampled, since hashing all of it would make linking as slow as copying.
_SAMPLE_COUNT = 16
_SAMPLE_BYTES = 1 << 16


def verify_inputs(inputs: DriveInputs) -> None:
    """Raise InputError if a file of the drive differs from its fingerprint."""
    if not (changed_files := find_changed_files(inputs)):
        return
    path = inputs.resolve_path(changed_files[0])
    suffix = f" (and {len(changed_files) - 1} other file(s))" if len(changed_files) > 1 else ""
    raise InputError(
        f"The content of {path}{suffix} has changed since it was imported, so the drive's "
        "sync and labels do not apply to it.",
        t"Restore the original, or give its location to {Command('relink')}. To use the "
        t"new content, pass the file to {Command('import')} again and then sync.",
    )


def find_changed_files(inputs: DriveInputs) -> list[str]:
    """Return the existing files of the drive that differ from their fingerprints.

    A file is read only if its signature differs from that of the last check.
    """
    manifest = inputs.manifest
    changed_files = _find_changed_clips(inputs)
    clip_files = {clip.file for clip in manifest.clips}
    for file in manifest.recorded_files:
        if file in clip_files or not inputs.resolve_path(file).is_file():
            continue
        if stored := manifest.fingerprints.get(file):
            is_changed = _compute_cached_fingerprint(inputs, file, stored.size_bytes) != stored
        else:
            is_changed = _is_legacy_link_changed(inputs, file)
        if is_changed:
            changed_files.append(file)
    return changed_files


def add_fingerprints(inputs: DriveInputs, new_links: Collection[str] = ()) -> Manifest:
    """Return the manifest with a fingerprint of each incoming or linked file that lacks one."""
    manifest, fingerprints = inputs.manifest, {}
    clips = {clip.file: clip for clip in (*manifest.clips, *manifest.other_clips)}
    depth_files = [clip.depth for clip in manifest.other_clips if clip.depth]
    for file in dict.fromkeys((*manifest.recorded_files, *depth_files, *clips)):
        path, is_new = inputs.resolve_path(file), file in inputs.incoming or file in new_links
        if (stored := manifest.fingerprints.get(file)) and not (is_new and file in clips):
            fingerprints[file] = stored
        elif not ((is_new or Path(file).is_absolute()) and path.is_file()):
            continue
        elif file in clips:
            if is_new or compute_partial_fingerprint(path) == clips[file].fingerprint:
                fingerprints[file] = _compute_sampled_fingerprint(path)
        elif is_new or not _is_legacy_link_changed(inputs, file):
            fingerprints[file] = _compute_cached_fingerprint(inputs, file, path.stat().st_size)
    return replace(manifest, fingerprints=fingerprints)


def matches_fingerprint(path: Path, expected: FileFingerprint) -> bool:
    """Return whether `path` has the fingerprinted content. Unless sampled, more may follow it."""
    size_bytes = path.stat().st_size
    if expected.is_sampled:
        return size_bytes == expected.size_bytes and _compute_sampled_fingerprint(path) == expected
    is_complete = size_bytes >= expected.size_bytes
    return is_complete and compute_fingerprint(path, expected.size_bytes) == expected


def _compute_cached_fingerprint(inputs: DriveInputs, file: str, size_bytes: int) -> FileFingerprint:
    """Return `compute_fingerprint` of a file of the drive, from the cache if it is unmodified."""

    def build_entry(directory: Path) -> None:
        result = compute_fingerprint(inputs.resolve_path(file), size_bytes)
        (directory / "fingerprint.json").write_bytes(msgspec.json.encode(result))

    key = (_get_signature(inputs, file), size_bytes)
    directory = inputs.cache.get_or_build(f"fingerprint-{compute_digest(file)}", key, build_entry)
    return msgspec.json.decode((directory / "fingerprint.json").read_bytes(), type=FileFingerprint)


def compute_fingerprint(path: Path, size_bytes: int) -> FileFingerprint:
    """Hash the first `size_bytes` of `path`, or all of it if it is shorter."""
    hasher, byte_count = hashlib.sha256(), 0
    with path.open("rb") as file:
        while block := file.read(min(_BLOCK_BYTES, size_bytes - byte_count)):
            hasher.update(block)
            byte_count += len(block)
    return FileFingerprint(size_bytes=byte_count, sha256=hasher.hexdigest())


def _compute_sampled_fingerprint(path: Path) -> FileFingerprint:
    """Hash `_SAMPLE_COUNT` evenly spaced blocks, which cover all of a file of up to 1 MiB."""
    hasher, size_bytes = hashlib.sha256(), path.stat().st_size
    last_offset = max(size_bytes - _SAMPLE_BYTES, 0)
    with path.open("rb") as file:
        for index in range(_SAMPLE_COUNT if last_offset else 1):
            file.seek(last_offset * index // (_SAMPLE_COUNT - 1))
            hasher.update(file.read(_SAMPLE_BYTES))
    return FileFingerprint(size_bytes=size_bytes, sha256=hasher.hexdigest(), is_sampled=True)


def _find_changed_clips(inputs: DriveInputs) -> list[str]:
    """Check all clips in one cache entry, since a long drive has hundreds."""
    checks = [
        (clip.file, clip.fingerprint, inputs.manifest.fingerprints.get(clip.file), signature)
        for clip in inputs.manifest.clips
        # The recorder's clips grow between updates of their fingerprints.
        if clip.captured_s is None and (signature := _get_signature(inputs, clip.file))
    ]
    if not checks:
        return []

    def build_entry(directory: Path) -> None:
        changed_files = [
            file
            for file, partial_fingerprint, sampled_fingerprint, _ in checks
            if compute_partial_fingerprint(path := inputs.resolve_path(file)) != partial_fingerprint
            or (sampled_fingerprint and not matches_fingerprint(path, sampled_fingerprint))
        ]
        (directory / "changed.json").write_bytes(msgspec.json.encode(changed_files))

    directory = inputs.cache.get_or_build("fingerprints", checks, build_entry)
    return msgspec.json.decode((directory / "changed.json").read_bytes(), type=list[str])


def _get_signature(inputs: DriveInputs, file: str) -> tuple[int, ...] | None:
    """Return size and mtime, plus inode and ctime for a link: a copy can preserve the former."""
    try:
        status = inputs.resolve_path(file).stat()
    except FileNotFoundError:
        return None
    link_fields = (status.st_ino, status.st_ctime_ns) if Path(file).is_absolute() else ()
    return (status.st_size, status.st_mtime_ns, *link_fields)


def _is_legacy_link_changed(inputs: DriveInputs, file: str) -> bool:
    """Compare a link with the partial fingerprint that formats 1 and 2 kept in the cache.

    It also differs after an append, so a mismatch counts only if the drive has a sync to
    invalidate.
    """
    if not (Path(file).is_absolute() and any(clip.sync for clip in inputs.manifest.clips)):
        return False
    if expected := read_link_fingerprint(inputs.directory, file):
        return compute_partial_fingerprint(Path(file)) != expected
    with suppress(OSError):  # The drive may be read-only.
        write_link_fingerprint(inputs.directory, Path(file))
    return False
