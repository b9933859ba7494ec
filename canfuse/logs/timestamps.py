"""A log's timestamps in file order, with chunked operations in constant memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from canfuse.arrays import Floats, Ints

CHUNK_ROW_COUNT = 1 << 20
_SAMPLE_ROW_COUNT = 1 << 15


@dataclass(frozen=True)
class Timestamps:
    """Timestamps by row. A stream is one CAN id on one bus, or one signal or track."""

    time_s: Floats  # Finite. Corrected in place, and may be memory-mapped.
    read_stream_keys: Callable[[], Iterator[Ints]]  # One key per row, in consecutive blocks.
    read_row: Callable[[int], object]  # The content of a row, for comparison with another's.
    describe_row: Callable[[int], str]  # Such as "line 7".
    is_frame_log: bool = False
    is_track_table: bool = False
    is_time_of_day: bool = False
    has_local_dates: bool = False  # Dates without a UTC offset.

    def iter_steps(self) -> Iterator[tuple[int, Floats]]:
        """Yield `(first_row, steps_s)`, where a row's step is its time minus its predecessor's."""
        for start in range(1, len(self.time_s), CHUNK_ROW_COUNT):
            yield start, np.diff(self.time_s[start - 1 : start + CHUNK_ROW_COUNT])

    def find_step_rows(self, predicate: Callable[[Floats], np.ndarray]) -> Ints:
        """Return the rows whose step satisfies `predicate`."""
        rows = [start + np.flatnonzero(predicate(steps)) for start, steps in self.iter_steps()]
        return np.concatenate([np.empty(0, np.int64), *rows])

    def iter_chunks(self) -> Iterator[tuple[Ints, Floats]]:
        """Yield row indices and a writable view of their times."""
        for start in range(0, len(self.time_s), CHUNK_ROW_COUNT):
            chunk_s = self.time_s[start : start + CHUNK_ROW_COUNT]
            yield np.arange(start, start + len(chunk_s)), chunk_s

    def add_offsets(self, rows: Ints, offsets_s: Floats) -> None:
        """Add each offset to its row and to all later rows. `rows` is sorted."""
        if len(rows):
            totals_s = np.append(0, np.cumsum(offsets_s))
            for chunk_rows, chunk_s in self.iter_chunks():
                chunk_s += totals_s[np.searchsorted(rows, chunk_rows, side="right")]

    def read_sample_keys(self) -> Ints:
        """Return the stream keys of the first rows, on which statistics are computed."""
        blocks, row_count = [], 0
        for keys in self.read_stream_keys():
            blocks.append(keys[: _SAMPLE_ROW_COUNT - row_count])
            if (row_count := row_count + len(keys)) >= _SAMPLE_ROW_COUNT:
                break
        return np.concatenate(blocks)


def compute_stream_steps_s(time_s: Floats, keys: Ints) -> Floats:
    """Return the intervals between consecutive rows of the same stream, for `len(keys)` rows."""
    order = np.argsort(keys, kind="stable")
    return np.diff(time_s[order])[keys[order][1:] == keys[order][:-1]]


def is_unix_time(time_s: float) -> bool:
    """Return whether `time_s` is a Unix time from 1989 to 2096."""
    return bool(6e8 < time_s < 4e9)
