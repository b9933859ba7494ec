"""ZIP archives, within limits of size and without paths that leave the output directory."""

import re
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath

from canfuse.errors import InputError
from canfuse.progress import Progress

ZIP_MAGIC = b"PK\3\4"
MAX_MEMBER_COUNT = 1_000_000
MAX_COMPRESSION_RATIO = 200  # Real logs have a ratio of 3 to 30.
_UNLIMITED_BYTES = 128 << 20
_MAX_PATH_DEPTH = 32
_BLOCK_BYTES = 8 << 20
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)  # These decompress in bounded memory.
_UNSAFE_PART = re.compile(r"[. ]+|[A-Za-z]:.*")
_WORKBOOK_MEMBER = "xl/workbook.xml"
_CORRUPTION_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, ValueError)


@contextmanager
def open_archive(path: Path) -> Iterator[zipfile.ZipFile]:
    """Yield the archive. Raise InputError if it is corrupt or exceeds a limit."""
    try:
        with zipfile.ZipFile(path) as archive:
            _validate_members(path, archive.infolist())
            yield archive
    except (*_CORRUPTION_ERRORS, NotImplementedError) as error:
        raise InputError(
            f"{path.name} is a truncated or damaged ZIP file ({str(error)[:100]}).",
            "Copy or download it again.",
        ) from error


def is_workbook(path: Path) -> bool:
    """Return whether the ZIP file at `path` is an .xlsx workbook."""
    with open_archive(path) as archive:
        return _WORKBOOK_MEMBER in archive.namelist()


def extract_archive(path: Path, output_directory: Path, progress: Progress) -> None:
    """Write the members to the new `output_directory`, all as regular files."""
    output_directory.mkdir(parents=True)
    with open_archive(path) as archive:
        members = [member for member in archive.infolist() if not member.is_dir()]
        total_bytes = sum(member.file_size for member in members)
        if total_bytes > (free_bytes := shutil.disk_usage(output_directory).free):
            raise InputError(
                f"{path.name} has {total_bytes >> 20:,} MB, but {free_bytes >> 20:,} MB are free.",
                "Free some space, or use a drive directory on another disk.",
            )
        progress.start_stage(f"Unpacking {path.name}", total_bytes)
        for member in members:
            output_path = output_directory.joinpath(*PureWindowsPath(member.filename).parts)
            try:
                output_path.parent.mkdir(parents=True, exist_ok=True)
                output = output_path.open("xb")
            except (FileExistsError, NotADirectoryError) as error:
                raise InputError(f"{path.name} holds {member.filename!r} twice.") from error
            with output, archive.open(member) as content:
                while block := content.read(_BLOCK_BYTES):
                    progress.add_progress(output.write(block))


def _validate_members(path: Path, members: list[zipfile.ZipInfo]) -> None:
    size_bytes, cause = path.stat().st_size, ""
    if len(members) > MAX_MEMBER_COUNT:
        cause = f"has {len(members):,} files, and the limit is {MAX_MEMBER_COUNT:,}"
    elif sum(m.file_size for m in members) > MAX_COMPRESSION_RATIO * size_bytes + _UNLIMITED_BYTES:
        cause = f"has a compression ratio above {MAX_COMPRESSION_RATIO}"
    for member in members:
        name = PureWindowsPath(member.filename)
        if name.anchor or not name.parts or any(_UNSAFE_PART.fullmatch(p) for p in name.parts):
            cause = cause or f"has the path {member.filename[:100]!r}, which leads outside it"
        elif len(name.parts) > _MAX_PATH_DEPTH:
            cause = cause or f"has directories nested deeper than {_MAX_PATH_DEPTH} levels"
        elif member.flag_bits & 1:
            cause = cause or "is protected by a password"
        elif member.compress_type not in _METHODS:
            cause = cause or f"uses compression method {member.compress_type}, not Deflate"
        elif not 0 <= member.header_offset < size_bytes:
            raise zipfile.BadZipFile("a file starts outside it")
    if cause:
        raise InputError(f"{path.name} {cause}.", "If you trust it, unpack it yourself.")
