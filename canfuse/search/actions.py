"""What is done with the matches of a search: labels, clips and thumbnails."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

import numpy as np

from canfuse.arrays import Image
from canfuse.drive.drive import open_drive
from canfuse.errors import InputError
from canfuse.export.video.options import VideoArguments
from canfuse.hints import Message
from canfuse.labels.store import Label, StoredLabel, list_labels, normalize_tag
from canfuse.labels.suggestions import accept_labels, filter_accepted
from canfuse.progress import Progress
from canfuse.search.matching import SearchMatch
from canfuse.signals.series import Signal
from canfuse.storage.home import PathLike, find_unused_path

DEFAULT_MARGIN_S = 2.0


@dataclass(frozen=True)
class MatchExport:
    """The written clips, and a warning for each match that has no clip."""

    files: list[Path]
    warnings: list[str]


def label_matches(matches: Sequence[SearchMatch], tag: str) -> list[StoredLabel]:
    """Store matches as labels, except where a label with the same tag already covers one.

    Args:
        matches: Matches from `search_drives`.
        tag: The tag of the new labels.

    Returns:
        The new labels. The note of one that rests on estimated signals names them.

    Raises:
        InputError: `tag` is invalid, or a drive cannot be opened or changed.
    """
    labels_by_drive = defaultdict[str, list[Label]](list)
    for match in matches:
        estimated = ", ".join(match.estimated_signals)
        note = f"From estimated {estimated}" if estimated else ""
        labels_by_drive[match.drive].append(
            Label(0, normalize_tag(tag), match.start_s, match.end_s, note)
        )
    return [
        label
        for name, labels in labels_by_drive.items()
        for label in accept_labels(name, list(filter_accepted(labels, list_labels(name))))
    ]


def export_matches(
    matches: Sequence[SearchMatch],
    output_directory: PathLike,
    *,
    progress: Progress | None = None,
    **options: Unpack[VideoArguments],
) -> MatchExport:
    """Write one MP4 with the overlay for each match, from 2 s before it to 2 s after it.

    Args:
        matches: Matches from `search_drives`.
        output_directory: Receives files named after the drive and the time. None is replaced.
        progress: Receives progress reports, and can cancel.
        **options: `gauges`, `speed_unit`, `cameras`, `layout`, `sound`, `blur`, `boxes` and
            `location`, as for `export_drive`.

    Returns:
        The files, a warning for each match that was not written, and the exports' warnings.

    Raises:
        InputError: No match can be exported.
        CancelledError: `progress` was cancelled. The finished clips remain.
    """
    from canfuse.export.formats import export_drive

    progress, result = progress or Progress(), MatchExport([], [])
    for number, match in enumerate(matches, 1):
        progress.start_step(number, len(matches), "Exporting")
        minutes, seconds = divmod(int(match.offset_s), 60)
        name = f"{Path(match.drive).name}_{minutes:02}m{seconds:02}s.mp4"
        try:
            export = export_drive(
                match.drive,
                find_unused_path(Path(output_directory).expanduser() / name),
                start_s=match.start_s - DEFAULT_MARGIN_S,
                end_s=match.end_s + DEFAULT_MARGIN_S,
                overlay=True,
                progress=progress,
                **options,
            )
        except InputError as error:
            result.warnings.append(Message(t"{name} was not written. {error}"))
        else:
            result.files.append(export.file)
            result.warnings.extend(text for text in export.warnings if text not in result.warnings)
    if result.warnings and not result.files:
        raise InputError(result.warnings[0])
    return result


def read_match_thumbnail(match: SearchMatch, signal_name: str, width_px: int) -> Image | Signal:
    """Return the frame in the middle of `match` or, without video, the signal around `match`."""
    import cv2

    drive = open_drive(match.drive)
    try:
        image = drive.read_video_frame((match.start_s + match.end_s) / 2)
    except InputError:
        margin_s = max(DEFAULT_MARGIN_S, (match.end_s - match.start_s) / 4)
        signal = drive.signal(signal_name, match.start_s - margin_s, match.end_s + margin_s)
        return signal.drop_invalid().select_rows(slice(None, None, len(signal) // width_px + 1))
    size = (width_px, max(width_px * image.shape[0] // image.shape[1], 1))
    return np.asarray(cv2.resize(image, size, interpolation=cv2.INTER_AREA), np.uint8)
