"""Dashcam file conventions: auxiliary files, and the order of clips."""

import re
import zlib
from pathlib import Path

from canfuse.storage.filenames import get_natural_sort_key, parse_filename_time_s

VIDEO_SUFFIXES = (".mp4", ".mov", ".mkv", ".avi", ".ts", ".mts", ".m4v", ".webm")
# Written beside the clips by Tesla, GoPro, BlackVue and Donkeycar: previews and notes.
_AUXILIARY_FILE_NAME = re.compile(
    r"event\.(json|mp4)|thumb\.png|.*\.(lrv|thm|3gf|catalog_manifest)", re.IGNORECASE
)
_TESLA_NAME = re.compile(r"[0-9-]{10}_[0-9-]{8}-[a-z_]+\.mp4", re.IGNORECASE)
_GOPRO_NAME = re.compile(r"G[HXP]([0-9]{2})([0-9]{4})")  # The chapter comes before the recording.


def is_auxiliary_file(path: Path) -> bool:
    return _AUXILIARY_FILE_NAME.fullmatch(path.name) is not None


def is_encrypted_tesla_clip(path: Path, head: bytes) -> bool:
    """Return whether a file that starts with `head`, and is no video, is an encrypted clip."""
    if not _TESLA_NAME.fullmatch(path.name) or not head.strip(b"\0"):
        return False
    is_random = len(zlib.compress(tail := head[-4096:])) > len(tail) >= 1024
    return is_random or "encryptedclips" in map(str.lower, path.absolute().parts)


def sort_clips(paths: list[Path]) -> list[Path]:
    """Return `paths` in recording order, as far as their names give it."""
    if all(parse_filename_time_s(path.name) for path in paths):
        return sorted(
            paths, key=lambda path: (parse_filename_time_s(path.name), get_natural_sort_key(path))
        )
    if all(_GOPRO_NAME.fullmatch(path.stem) for path in paths):
        return sorted(paths, key=lambda path: _GOPRO_NAME.sub(r"\2\1", path.stem))
    return paths
