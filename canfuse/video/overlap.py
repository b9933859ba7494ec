"""Detecting the frames that loop-recording dashcams repeat at the start of the next clip."""

from pathlib import Path

import numpy as np

from canfuse.arrays import Numbers
from canfuse.video.index import VideoIndex
from canfuse.video.reader import VideoReader

_MAX_OVERLAP_S = 5.0
_MIN_FRAME_COUNT = 3
_THUMBNAIL_SIZE = (64, 36)
_MAX_DIFFERENCE_RATIO = 0.25  # Best to second best. In a static scene all overlaps tie.
_MAX_MEAN_DIFFERENCE = 2.0  # In grey levels: the noise of encoding one frame twice.


def count_overlapping_frames(
    earlier_path: Path, earlier_index: VideoIndex, later_path: Path, later_index: VideoIndex
) -> int:
    """Return the overlap with the lowest mean absolute difference, or 0 if it is ambiguous."""
    max_overlap = min(
        round(_MAX_OVERLAP_S / later_index.period_s), len(earlier_index) - 1, len(later_index) - 1
    )
    if max_overlap <= _MIN_FRAME_COUNT:
        return 0
    tail = _read_thumbnails(
        earlier_path, earlier_index, range(len(earlier_index) - max_overlap, len(earlier_index))
    )
    head = _read_thumbnails(later_path, later_index, range(max_overlap))
    overlaps = range(_MIN_FRAME_COUNT, max_overlap + 1)
    differences = np.array(
        [np.abs(tail[-overlap:] - head[:overlap]).mean() for overlap in overlaps]
    )
    best, second = np.sort(differences)[:2]
    is_unambiguous = best < min(_MAX_DIFFERENCE_RATIO * second, _MAX_MEAN_DIFFERENCE)
    return overlaps[int(differences.argmin())] if is_unambiguous else 0


def _read_thumbnails(path: Path, index: VideoIndex, frame_indices: range) -> Numbers:
    with VideoReader(path, index) as reader:
        return np.array(
            [frame.to_grey(*_THUMBNAIL_SIZE) for frame in reader.iter_frames(frame_indices)],
            np.float32,
        )
