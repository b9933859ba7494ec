"""A drive's raw CAN frames on log time, grouped by message in a memory-mapped cache entry."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, override

import numpy as np
from numpy.typing import NDArray

from canfuse.bus.dbc import FrameLengthHistograms
from canfuse.drive.decoding.parsed_log import ParsedLog, load_parsed_logs, merge_length_histograms
from canfuse.drive.inputs import DriveInputs
from canfuse.errors import InputError
from canfuse.logs.frames import EXTENDED, FD, Frames, MessageKey, format_channel_name
from canfuse.progress import Progress

if TYPE_CHECKING:
    import polars as pl

_FRAMES_FILE = "frames.bin"


class RawFrames(Mapping[MessageKey, Frames]):
    """The data frames of each message, sorted by time. Keys are sorted by bus and id.

    The arrays are read-only views of one file, so only the pages in use occupy memory. `data` is
    the message's longest payload wide, rounded up to a multiple of 8 bytes.
    """

    def __init__(self, path: Path, histograms: FrameLengthHistograms) -> None:
        self.histograms = histograms
        self._offsets = _compute_offsets(histograms)
        self._buffer = np.asarray(np.memmap(path, np.uint8, "r"))

    @override
    def __getitem__(self, key: MessageKey) -> Frames:
        count, width = self.histograms[key].total(), _get_width(self.histograms, key)
        time_s, data, length, flags = (
            self._buffer[offset : offset + count * size]
            for offset, size in zip(self._offsets[key], (8, width, 1, 1), strict=True)
        )
        return Frames(
            time_s.view(np.float64),
            np.broadcast_to(np.uint8(0), count),
            np.broadcast_to(np.uint32(key.can_id), count),
            flags,
            length,
            data.reshape(count, width),
            (key.bus,),
        )

    @override
    def __iter__(self) -> Iterator[MessageKey]:
        return iter(self._offsets)

    @override
    def __len__(self) -> int:
        return len(self._offsets)


def open_raw_frames(inputs: DriveInputs, progress: Progress | None = None) -> RawFrames:
    """Return the frames of a drive's logs, grouping them on the first call. Trim does not apply."""
    progress = progress or Progress()
    with inputs.cache.acquire_lease():
        logs = load_parsed_logs(inputs, progress)
        histograms = merge_length_histograms(logs)
        directory = inputs.cache.get_or_build(
            "messages",
            [(log.directory.name, log.entry) for log in logs],
            lambda entry: _write_frames(entry / _FRAMES_FILE, logs, histograms, progress),
        )
        return RawFrames(directory / _FRAMES_FILE, histograms)


def select_keys(
    keys: list[MessageKey], frame_id: int | None = None, bus: str | None = None
) -> list[MessageKey]:
    """Return those of `keys` with `frame_id` and on `bus`. Raise InputError if none matches."""
    buses = sorted({key.bus for key in keys})
    if bus is not None and (bus := bus if bus in buses else format_channel_name(bus)) not in buses:
        raise InputError(f"No frame is on the bus '{bus}'. Buses: {', '.join(buses) or 'none'}.")
    selected = [
        key
        for key in keys
        if bus in (None, key.bus) and frame_id in (None, key.can_id, key.can_id & ~EXTENDED)
    ]
    if frame_id is not None and not selected:
        raise InputError(f"No frame{f' on {bus}' if bus else ''} has the id {frame_id:#x}.")
    return selected


def read_frame_table(
    inputs: DriveInputs,
    frame_id: int | None = None,
    bus: str | None = None,
    start_s: float = -math.inf,
    end_s: float = math.inf,
) -> pl.DataFrame:
    """Return the table of `Drive.read_frames`."""
    import polars as pl

    raw_frames = open_raw_frames(inputs)
    schema = pl.Schema(
        {
            "time_s": pl.Float64(),
            "bus": pl.String(),
            "frame_id": pl.UInt32(),
            "is_extended": pl.Boolean(),
            "is_fd": pl.Boolean(),
            "data": pl.Binary(),
        }
    )
    tables = [pl.DataFrame(schema=schema)]
    for key in select_keys(list(raw_frames), frame_id, bus):
        frames = slice_frames(raw_frames[key], start_s, end_s)
        for length in np.unique(frames.length).tolist():
            rows = np.flatnonzero(frames.length == length)
            payloads = pl.Series(frames.data[rows]).arr.slice(0, length).cast(pl.Binary)
            columns = {
                "time_s": frames.time_s[rows],
                "bus": key.bus,
                "frame_id": key.can_id & ~EXTENDED,
                "is_extended": bool(key.can_id & EXTENDED),
                "is_fd": frames.flags[rows] & FD > 0,
                "data": payloads,
            }
            tables.append(pl.DataFrame(columns, schema))
    return pl.concat(tables).sort("time_s", maintain_order=True)


def slice_frames(frames: Frames, start_s: float, end_s: float) -> Frames:
    """Return a view of time-sorted `frames` from `start_s` to `end_s`, both inclusive."""
    start = np.searchsorted(frames.time_s, start_s)
    return frames.select_rows(slice(start, np.searchsorted(frames.time_s, end_s, side="right")))


def _get_width(histograms: FrameLengthHistograms, key: MessageKey) -> int:
    return 8 * -(-max(histograms[key]) // 8) or 8


def _compute_offsets(histograms: FrameLengthHistograms) -> dict[MessageKey, list[int]]:
    """Return the 8-aligned byte offsets of each message's time, data, length and flag columns."""
    offsets: dict[MessageKey, list[int]] = {}
    offset = 0
    for key in sorted(histograms):
        for size in (8, _get_width(histograms, key), 1, 1):
            offsets.setdefault(key, []).append(offset)
            offset += 8 * -(-histograms[key].total() * size // 8)
    return offsets


def _write_frames(
    path: Path, logs: list[ParsedLog], histograms: FrameLengthHistograms, progress: Progress
) -> None:
    """Scatter the blocks into `path`. A writable memory map would crash on a full disk."""
    offsets = _compute_offsets(histograms)
    row_counts = dict.fromkeys(histograms, 0)
    progress.start_stage("Grouping frames", sum(log.frame_count for log in logs))
    with path.open("wb") as file:
        file.write(bytes(8))  # An empty file cannot be mapped.
        for frames in (block for log in logs for block in log.iter_blocks()):
            for key, rows in frames.group_by_message():
                data = np.zeros((len(rows), _get_width(histograms, key)), np.uint8)
                width = min(data.shape[1], frames.data.shape[1])
                data[:, :width] = frames.data.take(rows, axis=0)[:, :width]
                columns = (frames.time_s[rows], data, frames.length[rows], frames.flags[rows])
                _write_columns(file, offsets[key], row_counts[key], columns)
                row_counts[key] += len(rows)
            progress.add_progress(len(frames))
        file.flush()
        for key, frames in RawFrames(path, histograms).items():
            if (frames.time_s[1:] < frames.time_s[:-1]).any():
                ordered = frames.select_rows(np.argsort(frames.time_s, kind="stable"))
                columns = (ordered.time_s, ordered.data, ordered.length, ordered.flags)
                _write_columns(file, offsets[key], 0, columns)


def _write_columns(
    file: BinaryIO, offsets: list[int], first_row: int, columns: Sequence[NDArray[Any]]
) -> None:
    for offset, column in zip(offsets, columns, strict=True):
        file.seek(offset + first_row * (column.nbytes // len(column)))
        file.write(column.data)
