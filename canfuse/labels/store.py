"""A drive's labels, stored in `labels.json`."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from canfuse.arguments import to_list
from canfuse.arrays import Bools, Floats
from canfuse.drive.drive import Drive, lock_drive, open_drive
from canfuse.drive.trim import validate_range
from canfuse.drive.video.clips import Timeline
from canfuse.drive.video.clock_mapping import Seconds
from canfuse.errors import InputError
from canfuse.hints import Command
from canfuse.storage.documents import read_document, write_document
from canfuse.storage.home import PathLike

LABELS_FILE = "labels.json"
FORMAT_VERSION = 1
EXCLUDE_TAG = "exclude"  # Training omits the intervals with this tag.
TURN_TAG = "turn"  # With the note "left" or "right", the label also has a directional tag.
MAX_TAG_CHARACTERS = 100
MAX_NOTE_CHARACTERS = 10_000
_MAX_ANCHOR_DISTANCE_S = 0.5


class LabelAnchor(Struct, frozen=True, forbid_unknown_fields=True):
    time_s: Seconds  # Video time if there is a clip, and else log time.
    clip: str | None = None


class StoredLabel(Struct, frozen=True, forbid_unknown_fields=True):
    id: int
    tag: str
    start: LabelAnchor
    end: LabelAnchor
    note: str = ""


class _Document(Struct, frozen=True, forbid_unknown_fields=True):
    format_version: int
    labels: tuple[StoredLabel, ...]


@dataclass(frozen=True)
class Label:
    """A tagged interval in log time. A bound is NaN while its clip is not aligned."""

    id: int
    tag: str
    start_s: float
    end_s: float
    note: str = ""

    @property
    def tags(self) -> set[str]:
        """The normalized tags that select this label: its own, and a turn's `left turn`."""
        tag, side = normalize_tag(self.tag), normalize_tag(self.note)
        return {tag, f"{side} {tag}"} if tag == TURN_TAG and side in ("left", "right") else {tag}


def list_labels(drive: PathLike | Drive, frames: Timeline | None = None) -> list[Label]:
    """List a drive's labels.

    Args:
        drive: The drive, its directory or its name.
        frames: The timeline that resolves video anchors. Default: that of the aligned clips.

    Returns:
        The labels in log time, sorted by start. A bound on an unaligned clip is NaN.

    Raises:
        InputError: The drive cannot be opened, or `labels.json` is invalid.
    """
    drive = open_drive(drive) if not isinstance(drive, Drive) else drive
    stored = read_stored_labels(drive)
    if not stored:
        return []
    is_on_video = any(label.start.clip or label.end.clip for label in stored)
    if frames is None:
        frames = drive.timeline if is_on_video else Timeline.from_clips([], [])
    converter = _AnchorConverter(frames)
    labels = (
        Label(
            label.id,
            label.tag,
            converter.to_time_s(label.start),
            converter.to_time_s(label.end),
            label.note,
        )
        for label in stored
    )
    return sorted(labels, key=_get_sort_key)


def add_label(
    drive: PathLike | Drive,
    tag: str,
    start_s: float,
    end_s: float,
    note: str = "",
    *,
    on_video: bool = True,
    frames: Timeline | None = None,
) -> StoredLabel:
    """Store a label.

    Args:
        drive: The drive, its directory or its name.
        tag: 1 to 100 characters, stored in lower case. Training omits the tag "exclude".
        start_s: Start of the interval, in log time.
        end_s: End of the interval, in log time.
        note: Free text of up to 10,000 characters.
        on_video: Anchor a bound that falls on video to its frame, so that it follows a new sync.
        frames: The timeline that the times refer to. Default: that of the aligned clips.

    Returns:
        The stored label, with its id.

    Raises:
        InputError: The interval is empty or outside the drive, or `tag` or `note` is invalid.
    """
    drive = open_drive(drive) if not isinstance(drive, Drive) else drive
    if frames is None or not start_s < end_s:
        validate_range(drive, start_s, end_s)
    converter = _AnchorConverter(drive.timeline if frames is None else frames)
    start, end = (
        converter.to_anchor(time_s) if on_video else LabelAnchor(time_s)
        for time_s in (start_s, end_s)
    )
    return store_labels(drive, [replace_label_text(StoredLabel(0, "", start, end), tag, note)])[0]


def store_labels(
    drive: Drive, new_labels: Sequence[StoredLabel], *, skip_duplicates: bool = False
) -> list[StoredLabel]:
    """Assign ids to `new_labels`, store them atomically, and return those that were added."""
    if not new_labels:
        return []
    previous_count = 0

    def append_labels(previous_labels: Sequence[StoredLabel]) -> tuple[StoredLabel, ...]:
        nonlocal previous_count
        previous_count = len(previous_labels)
        stored = {replace(label, id=0) for label in previous_labels if skip_duplicates}
        return _append_with_ids(
            previous_labels, [label for label in new_labels if label not in stored]
        )

    labels = update_labels(drive, append_labels)
    return list(labels[previous_count:])


def append_video_labels(drive: Drive, labels: Sequence[Label]) -> None:
    """Store `labels` anchored to the video frames. The caller holds the drive's write lock."""
    converter = _AnchorConverter(drive.timeline)
    anchored = [
        replace_label_text(
            StoredLabel(
                0, "", converter.to_anchor(label.start_s), converter.to_anchor(label.end_s)
            ),
            label.tag,
            label.note,
        )
        for label in labels
    ]
    combined = _append_with_ids(read_stored_labels(drive), anchored)
    write_document(drive.directory / LABELS_FILE, _Document(FORMAT_VERSION, combined))


def _append_with_ids(
    existing: Sequence[StoredLabel], added: Sequence[StoredLabel]
) -> tuple[StoredLabel, ...]:
    first_id = max((label.id for label in existing), default=0) + 1
    numbered = (replace(label, id=label_id) for label_id, label in enumerate(added, first_id))
    return (*existing, *numbered)


def remove_labels(drive: PathLike | Drive, ids: Sequence[int] | int) -> None:
    """Delete labels.

    Args:
        drive: The drive, its directory or its name.
        ids: One label id, or several.

    Raises:
        InputError: An id is unknown. No label is deleted then.
    """
    removed_ids = set(to_list(ids))

    def filter_labels(previous_labels: Sequence[StoredLabel]) -> list[StoredLabel]:
        if unknown_ids := removed_ids - {label.id for label in previous_labels}:
            raise InputError(
                f"There is no label {min(unknown_ids)}.",
                t"The list action of {Command('label')} shows them.",
            )
        return [label for label in previous_labels if label.id not in removed_ids]

    update_labels(open_drive(drive), filter_labels)


def replace_label_text(label: StoredLabel, tag: str, note: str) -> StoredLabel:
    tag = normalize_tag(tag)
    if not 0 < len(tag) <= MAX_TAG_CHARACTERS or len(note) > MAX_NOTE_CHARACTERS:
        raise InputError(
            f"A tag has 1 to {MAX_TAG_CHARACTERS} characters, and a note at most "
            f"{MAX_NOTE_CHARACTERS:,}."
        )
    return replace(label, tag=tag, note=note)


def replace_label_bounds(
    label: StoredLabel, start_s: float, end_s: float, frames: Timeline
) -> StoredLabel:
    """Return `label` with new bounds, anchored to `frames` if it was anchored to video."""
    if not -math.inf < start_s < end_s < math.inf:
        raise InputError(f"A label's start ({start_s:.3f} s) must precede its end ({end_s:.3f} s).")
    if label.start.clip or label.end.clip:
        start, end = map(_AnchorConverter(frames).to_anchor, (start_s, end_s))
        return replace(label, start=start, end=end)
    return replace(label, start=LabelAnchor(float(start_s)), end=LabelAnchor(float(end_s)))


def compute_tag_mask(labels: Sequence[Label], tags: Sequence[str], time_s: Floats) -> Bools:
    """Return a mask of the sorted `time_s` inside a label with one of `tags`.

    A NaN bound is open.
    """
    requested_tags, mask = set(map(normalize_tag, tags)), np.zeros(len(time_s), bool)
    for label in labels:
        if label.tags & requested_tags and not (
            math.isnan(label.start_s) and math.isnan(label.end_s)
        ):
            start_s = -math.inf if math.isnan(label.start_s) else label.start_s - 1e-6
            end_s = math.inf if math.isnan(label.end_s) else label.end_s + 1e-6
            mask[slice(*np.searchsorted(time_s, (start_s, end_s)))] = True
    return mask


def read_stored_labels(drive: Drive) -> tuple[StoredLabel, ...]:
    return _read_labels_file(drive.directory)


def read_stored_tags(directory: Path) -> set[str]:
    """Return the tags that select a label of the drive in `directory`, without opening it."""
    labels = (Label(0, label.tag, 0, 0, label.note) for label in _read_labels_file(directory))
    return {tag for label in labels for tag in label.tags}


def relink_labels(directory: Path, new_paths: Mapping[str, str]) -> None:
    """Rename the anchors' clips by `new_paths` (old to new). The caller holds the drive's lock."""

    def relink_anchor(anchor: LabelAnchor) -> LabelAnchor:
        return replace(anchor, clip=anchor.clip and new_paths.get(anchor.clip, anchor.clip))

    if previous_labels := _read_labels_file(directory):
        new_labels = tuple(
            replace(label, start=relink_anchor(label.start), end=relink_anchor(label.end))
            for label in previous_labels
        )
        write_document(directory / LABELS_FILE, _Document(FORMAT_VERSION, new_labels))


def _read_labels_file(directory: Path) -> tuple[StoredLabel, ...]:
    if not (path := directory / LABELS_FILE).exists():
        return ()
    return read_document(path, _Document, FORMAT_VERSION, "move it out of the drive").labels


def update_labels(
    drive: Drive, change: Callable[[Sequence[StoredLabel]], Sequence[StoredLabel]]
) -> Sequence[StoredLabel]:
    """Read the labels, apply `change` and write the result, under the drive's lock."""
    with lock_drive(drive.directory):
        labels = change(read_stored_labels(drive))
        write_document(drive.directory / LABELS_FILE, _Document(FORMAT_VERSION, tuple(labels)))
    return labels


def normalize_tag(tag: str) -> str:
    """Fold case and whitespace, so that `Exclude` in a hand-edited file also excludes."""
    return " ".join(tag.lower().split())


def _get_sort_key(label: Label) -> tuple[float, int]:
    return math.inf if math.isnan(label.start_s) else label.start_s, label.id


class _AnchorConverter:
    """Converts between a timeline's times and label anchors."""

    def __init__(self, frames: Timeline) -> None:
        self._frames = frames
        self._rows = {clip.entry.file: (clip, rows) for clip, rows in frames.group_by_clip()}

    def to_anchor(self, time_s: float) -> LabelAnchor:
        frames = self._frames
        timeline_index = frames.find_nearest_index(time_s) if len(frames) else None
        if (
            timeline_index is None
            or abs(offset_s := time_s - frames.time_s[timeline_index]) > _MAX_ANCHOR_DISTANCE_S
        ):
            return LabelAnchor(float(time_s))
        clip = frames.clips[frames.clip_index[timeline_index]]
        return LabelAnchor(
            float(clip.index.time_s[frames.frame_index[timeline_index]] + offset_s), clip.entry.file
        )

    def to_time_s(self, anchor: LabelAnchor) -> float:
        if anchor.clip not in self._rows:
            return math.nan if anchor.clip else anchor.time_s
        clip, rows = self._rows[anchor.clip]
        video_s = clip.index.time_s[self._frames.frame_index[rows]]
        nearest_index = int(np.abs(video_s - anchor.time_s).argmin())
        return float(
            self._frames.time_s[rows[nearest_index]] + (anchor.time_s - video_s[nearest_index])
        )
