"""Camera markers in the file and directory names of dashcam clips.

The conventions are those listed by amkulikov/dashcamigo and ehendrix23/tesla_dashcam.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath

from canfuse.storage.filenames import parse_filename_time_s

FORWARD_CAMERA = "front"

_CAMERA_BY_WORD = {
    "front": FORWARD_CAMERA,
    "forward": FORWARD_CAMERA,
    "rear": "rear",
    "back": "rear",
    "cabin": "cabin",
    "interior": "cabin",
    "inside": "cabin",
    "left": "left",
    "right": "right",
    "tele": "telephoto",
    "telephoto": "telephoto",
}
_MOUNT_WORDS = ("repeater", "pillar")
_FILLER_WORDS = ("cam", "camera", "view")
# These also occur in trip names, such as "way back" or "left turn".
_AMBIGUOUS_WORDS = ("back", "inside", "left", "right")
_CAMERA_BY_LETTER = {"F": FORWARD_CAMERA, "R": "rear", "B": "back", "I": "cabin", "T": "telephoto"}
# An optional recording mode, the channel, and an optional quality (high, low or substream).
# An app export may append a second timestamp.
_CHANNEL_CODE = re.compile(r"(?<=[0-9_ -])[A-Z]??([A-Z])([HLS]?)(?:-[0-9]{14})?$")
_TOKEN = re.compile(r"(?<![^\W\d_])(?:ch|channel|cam|camera)[0-9]{1,2}(?![0-9])|[^\W\d_]+|[0-9]+")
_SHORT_YEAR_TIMESTAMP = re.compile(r"(?<![0-9])[0-9]{6}[-_ T]?[0-9]{6}(?![0-9])")
_MIN_TIMESTAMP_DIGITS = 10
_MAX_DIRECTORY_WORDS = 2


@dataclass(frozen=True)
class ClipName:
    """A clip's path, split into lower-case words and numbers. `ch1` and `cam2` are words."""

    path: PurePath
    words: tuple[str, ...]
    numbers: tuple[str, ...]
    directory_words: tuple[str, ...]
    time_s: float | None

    @classmethod
    def from_path(cls, path: PurePath) -> ClipName:
        tokens = _TOKEN.findall(path.stem.casefold())
        time_s = parse_filename_time_s(path.name)
        if time_s is None and (match := _SHORT_YEAR_TIMESTAMP.search(path.stem)):
            time_s = parse_filename_time_s(f"20{match[0]}")
        numbers = tuple(filter(str.isdigit, tokens))
        return cls(path, _split_words(path.stem), numbers, _split_words(path.parent.name), time_s)

    @property
    def has_timestamp(self) -> bool:
        return self.time_s is not None or len("".join(self.numbers)) >= _MIN_TIMESTAMP_DIGITS


@dataclass(frozen=True)
class _Marker:
    camera: str
    context: tuple[str, ...]  # The other words of the name that holds the marker.
    is_ambiguous: bool


def read_camera_markers(names: Sequence[ClipName]) -> list[str | None]:
    """Return the camera that each name marks, or None if no marker is supported by its context."""
    word_markers = [_find_word_marker(name.words) for name in names]
    letter_cameras = _read_letter_cameras(names)
    directory_markers = [_find_directory_marker(name.path) for name in names]
    front_contexts = {m.context for m in word_markers if m and m.camera == FORWARD_CAMERA}
    marked_contexts = {m.context for m in word_markers if m and not m.is_ambiguous}
    unmarked_words = {name.words for name, m in zip(names, word_markers, strict=True) if not m}
    directory_words = {name.directory_words for name in names}
    has_front = FORWARD_CAMERA in {
        *letter_cameras,
        *(marker.camera for marker in (*word_markers, *directory_markers) if marker),
    }

    def read_word_camera(name: ClipName, marker: _Marker | None) -> str | None:
        if marker is None:
            return None
        if marker.is_ambiguous:
            return marker.camera if marker.context in marked_contexts else None
        is_device_name = name.has_timestamp and all(len(word) <= 3 for word in marker.context)
        is_supported = is_device_name or marker.context in {(), *front_contexts, *unmarked_words}
        return marker.camera if is_supported else None

    def read_directory_camera(marker: _Marker | None) -> str | None:
        if marker is None:
            return None
        has_sibling = bool(marker.context) and marker.context in directory_words
        is_bare_marker = not (marker.is_ambiguous or marker.context)
        return marker.camera if has_front or has_sibling or is_bare_marker else None

    return [
        read_word_camera(name, word_marker) or letter_camera or read_directory_camera(marker)
        for name, word_marker, letter_camera, marker in zip(
            names, word_markers, letter_cameras, directory_markers, strict=True
        )
    ]


def format_camera_title(camera: str) -> str:
    return camera.replace("_", " ").capitalize()


def _split_words(text: str) -> tuple[str, ...]:
    return tuple(token for token in _TOKEN.findall(text.casefold()) if not token.isdigit())


def _find_word_marker(words: Sequence[str]) -> _Marker | None:
    if not (markers := [word for word in words if word in _CAMERA_BY_WORD]):
        return None
    mounts = [word for word in words if word in _MOUNT_WORDS]
    camera = "_".join([*(_CAMERA_BY_WORD[word] for word in markers), *mounts])
    context = tuple(word for word in words if word not in (*markers, *mounts, *_FILLER_WORDS))
    return _Marker(camera, context, markers[0] in _AMBIGUOUS_WORDS and not mounts)


def _find_directory_marker(path: PurePath) -> _Marker | None:
    for directory in path.parts[-2:-4:-1]:
        words = _split_words(directory)
        if len(words) <= _MAX_DIRECTORY_WORDS and (marker := _find_word_marker(words)):
            return marker
    return None


def _read_letter_cameras(names: Sequence[ClipName]) -> list[str | None]:
    """Return the cameras of channel letters. Without an F, or with A and B, they are indices."""
    matches = [
        _CHANNEL_CODE.search(name.path.stem.upper() if _has_letter_suffix(name) else name.path.stem)
        for name in names
    ]
    letters = {match[1] for match in matches if match}
    if "A" in letters and "B" in letters:
        return [None] * len(names)
    has_front = "F" in letters

    def read_camera(name: ClipName, match: re.Match[str] | None) -> str | None:
        if not match:
            return None
        letter = match[1]
        # Cansonic's L and R are both forward lenses.
        is_unpaired_rear = letter == "R" and name.has_timestamp and "L" not in letters
        if not ((letter in _CAMERA_BY_LETTER and has_front) or is_unpaired_rear):
            return None
        camera = "rear" if letter == "B" and "R" not in letters else _CAMERA_BY_LETTER[letter]
        return f"{camera}_low" if match[2] in ("L", "S") else camera

    return list(map(read_camera, names, matches, strict=True))


def _has_letter_suffix(name: ClipName) -> bool:
    """Return whether one letter follows the timestamp, as in Ford's and Beferich's names."""
    return name.has_timestamp and bool(name.words) and len(name.words[-1]) == 1
