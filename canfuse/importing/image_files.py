"""Finding image files with timestamps, from a table's references or from their names."""

from collections.abc import Mapping
from pathlib import Path, PureWindowsPath

from canfuse.logs.tables.times import infer_unix_unit_s

_SIDE_CAMERAS = ("left", "right")


def find_referenced_images(directory: Path, times_s: Mapping[str, float]) -> dict[Path, float]:
    """Return the timestamp of each referenced image.

    Paths resolve only below `directory`.
    """
    time_by_path = {}
    for cell, time_s in times_s.items():
        reference = PureWindowsPath(cell)
        name = reference.name if reference.suffix else f"{reference.name}.jpg"
        subdirectories = (
            reference.parts[:-1] if not reference.anchor else reference.parts[1:][-2:-1]
        )
        if ".." in subdirectories or reference.parent.name.lower() in _SIDE_CAMERAS:
            continue
        paths = (directory.joinpath(*parts, name) for parts in (subdirectories, ("center",)))
        if path := next(filter(_is_file, paths), None):
            time_by_path[path] = time_s
    return time_by_path


def find_timestamped_images(paths: list[Path]) -> dict[Path, dict[Path, float]]:
    """Group the images named by a Unix time by directory. Side cameras are a fallback."""
    directories: dict[Path, dict[Path, float]] = {}
    for path in paths:
        is_number = path.stem.isascii() and path.stem.replace(".", "", 1).isdigit()
        if is_number and (unit_s := infer_unix_unit_s(float(path.stem))):
            directories.setdefault(path.parent, {})[path] = float(path.stem) / round(1 / unit_s)
    forward_directories = {
        directory: images
        for directory, images in directories.items()
        if directory.name.lower() not in _SIDE_CAMERAS
    }
    return forward_directories or directories


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError, ValueError:  # A cell may not be a valid file name.
        return False
