"""A drive's cache of derived data, keyed by a digest of each entry's inputs."""

import hashlib
import os
import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path

import msgspec

from canfuse.errors import DISK_FULL_ERRNOS, InputError
from canfuse.hints import Command
from canfuse.storage.atomic import (
    acquire_file_lock,
    create_temporary_directory,
    write_file_atomically,
)
from canfuse.storage.home import get_home_directory

# Increment when the same inputs would give different results.
_CACHE_VERSION = 3
_DIGEST_LENGTH = 16
_SIZES_FILE = ".sizes.json"  # Written last.
_LEASE_PREFIX = ".lease-"
_EVICTION_PREFIX = ".eviction-"
_LEASE_TIMEOUT_S = 10.0


class DriveCache:
    def __init__(self, drive_directory: Path) -> None:
        self._drive_directory = drive_directory
        self._lookup_times_by_lease: dict[Path, dict[Path, float]] = {}
        self._entries_by_prefix: defaultdict[str, set[Path]] | None = None

    @cached_property
    def directory(self) -> Path:
        """The directory for new entries: the drive's own, unless that is read-only."""
        directory = self._drive_directory / "cache"
        is_writable = os.access(directory if directory.exists() else directory.parent, os.W_OK)
        return directory if is_writable else self._fallback_directory

    @cached_property
    def _fallback_directory(self) -> Path:
        return get_home_directory() / "cache" / compute_digest(str(self._drive_directory))

    def _iter_parents(self) -> Iterator[Path]:
        yield self._drive_directory / "cache"
        yield self._fallback_directory

    def get_or_build(self, key_prefix: str, inputs: object, build: Callable[[Path], None]) -> Path:
        """Return the entry directory for `inputs`, calling `build` to fill it on a cache miss.

        A hit deletes nothing. A miss evicts the other entries of `key_prefix` unless any job holds
        a lease. The entry is in the home directory if the drive's disk is read-only or full.
        """
        started_s = time.time()
        name = f"{key_prefix}-{compute_digest((_CACHE_VERSION, inputs))}"
        path = next(filter(_is_complete, (parent / name for parent in self._iter_parents())), None)
        if path is None:
            self._require_drive()
            try:
                _build_entry(path := self.directory / name, key_prefix, build)
            except OSError as error:
                if (
                    error.errno not in DISK_FULL_ERRNOS
                    or self.directory == self._fallback_directory
                ):
                    raise
                _build_entry(path := self._fallback_directory / name, key_prefix, build)
            if self._has_superseded(path):
                self._evict_superseded({path: started_s})
        for lookup_times_s in list(self._lookup_times_by_lease.values()):
            lookup_times_s[path] = started_s
        return path

    @contextmanager
    def acquire_lease(self) -> Iterator[None]:
        """Prevent the eviction of this drive's entries, by any process including this one.

        The lease is a file lock, so it ends if the process is killed. The last holder to finish
        evicts the entries that its own supersede.
        """
        self._require_drive()
        lookup_times_s: dict[Path, float] = {}
        try:
            with self._acquire_marker(_LEASE_PREFIX) as lease_path:
                # An eviction that started earlier may not have seen this lease.
                self._is_marker_held(_EVICTION_PREFIX, _LEASE_TIMEOUT_S)
                self._lookup_times_by_lease[lease_path] = lookup_times_s
                try:
                    yield
                finally:
                    del self._lookup_times_by_lease[lease_path]
        finally:
            self._evict_superseded(lookup_times_s)

    def is_leased(self, timeout_s: float) -> bool:
        """Return whether a job holds a lease, and does not release it within `timeout_s`."""
        return self._is_marker_held(_LEASE_PREFIX, timeout_s)

    @contextmanager
    def _acquire_marker(self, prefix: str) -> Iterator[Path]:
        """Hold a new lock file whose name starts with `prefix`, and then delete it."""
        with ExitStack() as stack:
            for parent in (self.directory, self._fallback_directory):
                path = parent / f"{prefix}{os.urandom(8).hex()}"
                try:
                    stack.enter_context(acquire_file_lock(path, _LEASE_TIMEOUT_S))
                    break
                except OSError as error:
                    if error.errno not in DISK_FULL_ERRNOS or parent == self._fallback_directory:
                        raise
            try:
                yield path
            finally:
                stack.close()
                with suppress(OSError):
                    path.unlink()

    def _is_marker_held(self, prefix: str, timeout_s: float) -> bool:
        paths = (path for path in self._list_entries() if path.name.startswith(prefix))
        return any(_is_lock_held(path, timeout_s) for path in paths)

    def _require_drive(self) -> None:
        """Raise InputError if the drive is gone, since a write would create its directory again."""
        if not self._drive_directory.is_dir():
            raise InputError(
                f"{self._drive_directory} was renamed or deleted while it was in use.",
                hint=t"{Command('list')} shows the drives.",
            )

    def _has_superseded(self, new_entry: Path) -> bool:
        """Return whether another entry has the key prefix of `new_entry`.

        The directory is listed once, so that building an entry for each of N clips takes O(N).
        """
        if self._entries_by_prefix is None:
            entries_by_prefix = defaultdict[str, set[Path]](set)
            for path in self._list_entries():
                entries_by_prefix[path.name[:-_DIGEST_LENGTH]].add(path)
            self._entries_by_prefix = entries_by_prefix
        entries = self._entries_by_prefix[new_entry.name[:-_DIGEST_LENGTH]]
        entries.add(new_entry)
        return len(entries) > 1

    def _list_entries(self) -> list[Path]:
        parents = filter(Path.is_dir, self._iter_parents())
        return [path for parent in parents for path in parent.iterdir()]

    def _evict_superseded(self, lookup_times_s: dict[Path, float]) -> None:
        """Delete other entries with the key prefixes of the given ones, unless a lease is held.

        One that was completed after the lookup stays: another job built it from newer inputs,
        such as a log that was still being recorded, and is about to read it.
        """
        times_by_prefix = {
            entry.name[:-_DIGEST_LENGTH]: time_s for entry, time_s in lookup_times_s.items()
        }
        superseded = [
            path
            for path in self._list_entries()
            if path.name[:-_DIGEST_LENGTH] in times_by_prefix and path not in lookup_times_s
        ]
        if not superseded:
            return
        with suppress(OSError), self._acquire_marker(_EVICTION_PREFIX):
            if self.is_leased(0):
                return
            for path in superseded:
                with suppress(OSError):  # Invalidated first, so that no job starts to read it.
                    if path.stat().st_mtime > times_by_prefix[path.name[:-_DIGEST_LENGTH]]:
                        continue
                    (path / _SIZES_FILE).unlink()
                shutil.rmtree(path, ignore_errors=True)


def _is_lock_held(path: Path, timeout_s: float) -> bool:
    try:
        with acquire_file_lock(path, timeout_s):
            return False
    except OSError:  # TimeoutError, or a lock file of another user.
        return True


def _is_complete(directory: Path) -> bool:
    """Return whether all files have their recorded sizes, which a power failure can break."""
    try:
        with open(f"{directory}/{_SIZES_FILE}", "rb", buffering=0) as file:  # noqa: PTH123
            sizes = msgspec.json.decode(file.read(), type=dict[str, int])
        return all(os.stat(f"{directory}/{name}").st_size == size for name, size in sizes.items())  # noqa: PTH116
    except OSError, msgspec.DecodeError:
        return False


def _build_entry(path: Path, key_prefix: str, build: Callable[[Path], None]) -> None:
    with create_temporary_directory(path.parent, key_prefix) as temporary_directory:
        build_directory = temporary_directory / "new"
        build_directory.mkdir()
        build(build_directory)
        sizes = {file.name: file.stat().st_size for file in build_directory.iterdir()}
        (build_directory / _SIZES_FILE).write_bytes(msgspec.json.encode(sizes))
        if _is_complete(path):  # Another process has built the same entry.
            return
        path.mkdir(exist_ok=True)
        for name in (*sizes, _SIZES_FILE):
            (build_directory / name).replace(path / name)


def compute_digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode(errors="replace")).hexdigest()[:_DIGEST_LENGTH]


def get_file_signature(path: Path) -> tuple[int, int]:
    """Return the size and modification time in ns. Raise InputError if `path` is missing."""
    try:
        stat_result = path.stat()
    except FileNotFoundError as error:
        raise InputError(
            f"{path} belongs to this drive but is missing.",
            hint=t"Restore it, or connect its disk. If it was linked and has moved, give its new "
            t"path to {Command('relink')}.",
        ) from error
    return stat_result.st_size, stat_result.st_mtime_ns


def compute_partial_fingerprint(path: Path) -> str:
    """Hash the size and the first and last 256 KiB, so that a long video is not read in full."""
    size = path.stat().st_size
    with path.open("rb") as file:
        head = file.read(1 << 18)
        file.seek(max(size - (1 << 18), 0))
        return hashlib.sha256(b"%d %b %b" % (size, head, file.read())).hexdigest()[:16]


def write_link_fingerprint(drive_directory: Path, path: Path) -> None:
    """Cache the fingerprint of a linked file for which the manifest has none."""
    record_path = _get_link_record_path(drive_directory, str(path))
    with write_file_atomically(record_path, durable=False) as temporary_path:
        temporary_path.write_text(compute_partial_fingerprint(path))


def read_link_fingerprint(drive_directory: Path, file: str) -> str:
    """Return the cached fingerprint of a linked file, or an empty string."""
    record_path = _get_link_record_path(drive_directory, file)
    return record_path.read_text() if record_path.is_file() else ""


def move_cache_entries(drive_directory: Path, old_path: str, new_path: str) -> None:
    """Re-key the entries of a moved linked file. They stay valid if its mtime is unchanged."""
    write_link_fingerprint(drive_directory, Path(new_path))
    old_digest, new_digest = compute_digest(old_path), compute_digest(new_path)
    for entry in (drive_directory / "cache").glob(f"*-{old_digest}-*"):
        with suppress(OSError):  # It is then rebuilt.
            entry.rename(entry.with_name(entry.name.replace(old_digest, new_digest)))


def _get_link_record_path(drive_directory: Path, file: str) -> Path:
    return drive_directory / "cache" / "links" / compute_digest(file)
