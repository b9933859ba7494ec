"""Natural sort order of file names, and parsing of the timestamps in them."""

import re
from datetime import UTC, datetime
from pathlib import Path

_TIMESTAMP = re.compile(
    r"(?<![0-9])(20[0-9]{2})[-_]?([0-9]{2})[-_]?([0-9]{2})[-_ T]?"
    r"([0-9]{2})[-_.]?([0-9]{2})[-_.]?([0-9]{2})(?![0-9])"
)


def get_natural_sort_key(path: Path) -> list[tuple[int, str]]:
    """Return a key that compares digit runs numerically, so clip2 sorts before clip10."""
    tokens = re.findall(r"([0-9]{0,18})([^0-9]*)", str(path).casefold())
    return [(int(digits or -1), text) for digits, text in tokens]


def parse_filename_time_s(name: str) -> float | None:
    """Parse a timestamp such as `2024-05-04_10-15-30` as UTC, or return None."""
    if not (match := _TIMESTAMP.search(name)):
        return None
    year, month, day, hour, minute, second = map(int, match.groups())
    try:
        return datetime(year, month, day, hour, minute, second, tzinfo=UTC).timestamp()
    except ValueError:
        return None
