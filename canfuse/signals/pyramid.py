"""A min/max pyramid, which decimates any time range of a signal in time independent of its size."""

import numpy as np
from numpy.typing import NDArray

from canfuse.arrays import Ints, Numbers
from canfuse.signals.series import Signal

_BLOCK_SIZE = 4  # Each level keeps the minimum and maximum of this many entries of the one below.
_MIN_LEVEL_SIZE = 64


class MinMaxPyramid:
    """Sample indices at successively halved resolutions. Every level retains the extremes.

    The levels hold indices and not aggregates, so each decimated point is a real sample.
    """

    def __init__(self, signal: Signal) -> None:
        """`signal` must have only finite values."""
        self._time_s = signal.time_s
        intervals_s = np.diff(signal.time_s)
        self._gap_indices = np.flatnonzero(intervals_s > signal.gap_s)  # The sample before each.
        self._gap_durations_s = intervals_s[self._gap_indices]
        self._levels: list[NDArray[np.uint32]] = []
        indices = np.arange(len(signal), dtype=np.uint32)
        while len(indices) > _MIN_LEVEL_SIZE:
            indices = _select_block_extremes(indices, signal.values)
            self._levels.append(indices)
        self.top_level: Ints = indices.astype(np.int64)  # Includes the global extremes.

    def select_runs(self, start_s: float, end_s: float, max_point_count: int) -> list[Ints]:
        """Return the sample indices that draw `start_s` to `end_s`, one array per gapless run.

        A range of at most `max_point_count` samples is returned whole. Points beyond both ends
        are included, so that a line reaches the edges. Gaps narrower than two points are bridged.
        """
        sample_count = len(self._time_s)
        if not sample_count:
            return []
        first = max(int(np.searchsorted(self._time_s, start_s)) - 1, 0)
        last = min(int(np.searchsorted(self._time_s, end_s, side="right")), sample_count - 1)
        depth = min(((last - first) // max_point_count).bit_length(), len(self._levels))
        if depth:
            # The two entries of block `k` lie among the samples from `k << (depth + 1)`.
            first_block, last_block = first >> (depth + 1), last >> (depth + 1)
            indices = self._levels[depth - 1][2 * first_block : 2 * last_block + 2].astype(np.int64)
            indices = indices[(indices > first) & (indices < last)]
        else:
            indices = np.arange(first, last + 1)
        gap_rows = slice(*np.searchsorted(self._gap_indices, (first, last)))
        is_visible = self._gap_durations_s[gap_rows] > 2 * (end_s - start_s) / max_point_count
        gap_indices = self._gap_indices[gap_rows][is_visible]
        indices = np.sort(np.concatenate([indices, [first, last], gap_indices, gap_indices + 1]))
        indices = indices[np.diff(indices, prepend=-1) > 0]
        return np.split(indices, np.searchsorted(indices, gap_indices + 1))


def _select_block_extremes(indices: NDArray[np.uint32], values: Numbers) -> NDArray[np.uint32]:
    """Return the `indices` of the minimum and maximum of each block, in time order."""
    padded = np.pad(indices, (0, -len(indices) % _BLOCK_SIZE), mode="edge")
    blocks = values[padded].reshape(-1, _BLOCK_SIZE)
    minimum_columns, maximum_columns = blocks.argmin(axis=1), blocks.argmax(axis=1)
    block_offsets = np.arange(0, len(padded), _BLOCK_SIZE)
    selected = np.empty(2 * len(blocks), np.uint32)
    selected[0::2] = padded[block_offsets + np.minimum(minimum_columns, maximum_columns)]
    selected[1::2] = padded[block_offsets + np.maximum(minimum_columns, maximum_columns)]
    return selected
