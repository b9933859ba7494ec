"""Atomic writes of files and directories through a temporary directory and a rename."""

import errno
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from string.templatelib import Template

from canfuse.errors import DISK_FULL_ERRNOS, CancelledError, InputError

_SWEPT_NAMES_PER_WRITE = 50
_sweep_skip_counts: dict[Path, int] = {}  # By directory.
_LOCK_FILE = ".in-use"
_TEMPORARY_NAME = re.compile(r"\..*\.partial-[0-9a-f]{8}")
_MIN_FREE_BYTES = 16 << 20


def require_absent(path: Path, *, hint: str | Template = "Choose another name") -> None:
    """Raise InputError if `path` is a file or a non-empty directory. `hint` has no full stop."""
    if path.is_file() or (path.is_dir() and any(path.iterdir())):
        raise InputError(f"{path} already exists.", hint=t"{hint}.")


def acquire_file_lock(path: Path, timeout_s: float) -> AbstractContextManager[object]:
    """Return a lock that raises TimeoutError after `timeout_s`, and ends with its process."""
    from filelock import FileLock  # Deferred, as read-only commands do not need it.

    return FileLock(path, timeout=timeout_s)


@contextmanager
def create_temporary_directory(parent: Path, name: str) -> Iterator[Path]:
    """Yield a hidden directory in `parent`, and remove it and those of killed processes.

    A write error inside it is re-raised as an OSError for `parent / name`, the user's target.
    """
    str(parent / name).encode()  # Fail early: libraries accept only UTF-8 paths.
    parent.mkdir(parents=True, exist_ok=True)
    _remove_stale_directories(parent)
    directory = parent / f".{name[:40]}.partial-{os.urandom(4).hex()}"
    try:
        directory.mkdir()
        with acquire_file_lock(directory / _LOCK_FILE, 0):
            (directory / "work").mkdir()
            yield directory / "work"
    except InputError, CancelledError:
        raise
    except Exception as error:
        if not (error_code := _infer_write_errno(error, directory)):
            raise
        raise OSError(error_code, os.strerror(error_code), str(parent / name)) from error
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def _remove_stale_directories(parent: Path) -> None:
    """Sweep a large `parent` less often, so that writing N entries to it takes O(N) time."""
    if skip_count := _sweep_skip_counts.pop(parent, 0):
        _sweep_skip_counts[parent] = skip_count - 1
        return
    names = os.listdir(parent)  # noqa: PTH208 - a cache has thousands of entries.
    if len(names) >= _SWEPT_NAMES_PER_WRITE:
        _sweep_skip_counts[parent] = len(names) // _SWEPT_NAMES_PER_WRITE
    for name in names:
        # `work` is created under the lock, so a process that is starting is not affected.
        if name[0] == "." and _TEMPORARY_NAME.fullmatch(name):
            with suppress(OSError):
                if (parent / name / "work").exists():
                    with acquire_file_lock(parent / name / _LOCK_FILE, 0):
                        shutil.rmtree(parent / name, ignore_errors=True)


def _infer_write_errno(error: Exception, directory: Path) -> int | None:
    """Return the errno of a failed write; numpy, polars and PyAV each report it differently."""
    if isinstance(error, OSError) and error.errno and error.filename:
        return error.errno if str(directory) in str(error.filename) else None
    # For a partial write, numpy reports only the element counts.
    is_partial_write = isinstance(error, OSError) and re.search(
        "requested and .* written", str(error)
    )
    matching_codes = (
        error_code for error_code in DISK_FULL_ERRNOS if os.strerror(error_code) in str(error)
    )
    is_full = shutil.disk_usage(directory.parent).free < _MIN_FREE_BYTES
    return next(
        matching_codes, errno.ENOSPC if is_full else errno.EFBIG if is_partial_write else None
    )


@contextmanager
def write_file_atomically(
    target: Path, *, durable: bool = True, overwrite: bool = True
) -> Iterator[Path]:
    """Yield a temporary path that becomes `target` on success, with fsync if `durable`.

    Without `overwrite`, raise InputError if `target` exists by then, as after a concurrent write.
    """
    with create_temporary_directory(target.parent, target.name) as temporary_directory:
        temporary_path = temporary_directory / target.name
        yield temporary_path
        if durable:
            flush_to_disk(temporary_path)
        if overwrite:
            temporary_path.replace(target)
        else:
            _publish_new_file(temporary_path, target)
    if durable:
        flush_to_disk(target.parent)


def _publish_new_file(temporary_path: Path, target: Path) -> None:
    try:
        target.hardlink_to(temporary_path)  # Unlike a rename, it fails if `target` exists.
    except OSError:  # Also raised by file systems without hard links, such as FAT.
        require_absent(target)
        temporary_path.replace(target)


def is_nonempty_file(path: Path) -> bool:
    """Return whether `path` has content. A power failure can empty a non-durable file."""
    return path.exists() and path.stat().st_size > 0


@contextmanager
def write_directory_atomically(target: Path) -> Iterator[Path]:
    """Yield a temporary directory that becomes `target` on success."""
    require_absent(target)
    with create_temporary_directory(target.parent, target.name) as temporary_directory:
        temporary_path = temporary_directory / "new"
        temporary_path.mkdir()
        yield temporary_path
        for path in (*temporary_path.iterdir(), temporary_path):
            flush_to_disk(path)
        with suppress(OSError):  # It is absent, not empty, a link or a mount point.
            if not target.samefile(Path.cwd()):
                shutil.copymode(target, temporary_path)
                target.rmdir()
        require_absent(target)
        if target.is_dir():
            _fill_empty_directory(temporary_path, target)
        else:
            try:
                temporary_path.rename(target)
            except OSError:
                require_absent(target)
                raise
    flush_to_disk(target.parent)


def _fill_empty_directory(source: Path, target: Path) -> None:
    """Move the entries of `source` into `target`, which cannot be replaced, or none of them.

    JSON files move last, since a drive or model counts as complete once it has its document.
    """
    with ExitStack() as rollback:
        for path in sorted(source.iterdir(), key=lambda path: path.suffix == ".json"):
            rollback.callback(_remove_path, target / path.name)
            shutil.move(path, target / path.name)
        flush_to_disk(target)
        rollback.pop_all()


def _remove_path(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    path.unlink(missing_ok=True)


def flush_to_disk(path: Path) -> None:
    if os.name == "nt" and path.is_dir():
        return  # Windows cannot open a directory, and journals renames by itself.
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
