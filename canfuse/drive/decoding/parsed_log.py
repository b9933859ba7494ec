"""A frame log, parsed once into the cache, so that another DBC needs no second parse."""

import zlib
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import numpy as np

from canfuse.arrays import Floats, Ints
from canfuse.bus.dbc import FrameLengthHistograms
from canfuse.drive.inputs import DriveInputs
from canfuse.drive.manifest import LogEntry
from canfuse.hints import Option, SerializedMessages, deserialize_messages, serialize_messages
from canfuse.logs.clock import correct_clock
from canfuse.logs.clock_options import read_clock_options, validate_fixed_time_unit
from canfuse.logs.formats import FrameFormat, get_format
from canfuse.logs.frame_blocks import iter_coalesced_blocks
from canfuse.logs.frame_rate import validate_frame_rate
from canfuse.logs.frames import ERROR, REMOTE, Frames, MessageIndex, MessageKey
from canfuse.logs.source import LogSource
from canfuse.logs.tables.header import is_time_key
from canfuse.logs.tables.layout import normalize_name
from canfuse.logs.tables.times import is_corrupt_time
from canfuse.logs.timestamps import Timestamps
from canfuse.memory import release_free_memory
from canfuse.progress import Progress
from canfuse.storage.cache import compute_digest, get_file_signature
from canfuse.threads import iter_in_threads

_COLUMNS = ("bus", "can_id", "flags", "length", "data")
_TIME_FILE = "time_s.f64"  # Of all blocks, so that the clock can be corrected in place.
_SUMMARY_FILE = "summary.json"
_MAX_STREAMS = 100_000
_MAX_WORKERS = 2


class _Summary(msgspec.Struct):
    frame_count: int
    block_spans_s: list[tuple[float, float]]
    block_buses: list[tuple[str, ...]]
    length_histograms: list[tuple[str, int, dict[int, int]]]
    warnings: SerializedMessages
    block_starts: list[int]  # The first row of each block, and then `frame_count`.
    time_unit_keys: list[str]


def _drop_corrupt_timestamps(blocks: Iterator[Frames], source: LogSource) -> Iterator[Frames]:
    """Drop frames with a corrupt timestamp, one of which would extend the drive by years."""
    dropped_count = 0
    for frames in blocks:
        dropped_count += int((is_corrupt := is_corrupt_time(frames.time_s)).sum())
        if not is_corrupt.all():
            yield frames.select_rows(~is_corrupt) if is_corrupt.any() else frames
    if dropped_count:
        source.add_warning(
            f"{dropped_count:,} frame(s) with a time that cannot be right were left out."
        )


def _apply_time_unit(blocks: Iterator[Frames], source: LogSource) -> Iterator[Frames]:
    if source.time_unit_s is None:
        validate_fixed_time_unit(source)
    options = read_clock_options(source, source.time_column)
    is_date_order = source.has_dates and options.notation in ("dmy", "mdy")
    if options.notation and not (source.is_legacy or is_date_order):
        raise source.make_error(
            t"{Option('unit', options.notation)} applies only to tables of signals."
        )
    if source.is_legacy or not (options.unit_s and source.time_unit_s):
        return blocks
    factor = options.unit_s / source.time_unit_s
    return (replace(frames, time_s=frames.time_s * factor) for frames in blocks)


def _load_block(
    directory: Path, index: int, block_starts: list[int], buses: tuple[str, ...]
) -> Frames:
    start, end = block_starts[index : index + 2]
    time_s = np.fromfile(directory / _TIME_FILE, np.float64, end - start, offset=8 * start)
    with (directory / f"{index}.npy").open("rb") as file:
        columns = {name: np.load(file) for name in _COLUMNS}
        keys, bounds, rows = (np.load(file) for _ in MessageIndex._fields)
    message_index = MessageIndex(keys, bounds, rows.astype(np.int64))
    return Frames(time_s, **columns, buses=buses, message_index=message_index)


def _write_block(directory: Path, index: int, frames: Frames) -> Frames:
    """Write all but the timestamps of `frames`, and return them with their message index."""
    keys, bounds, rows = message_index = frames.build_message_index()
    with (directory / f"{index}.npy").open("wb") as file:
        for name in _COLUMNS:
            np.save(file, getattr(frames, name))
        for column in (keys, bounds, rows.astype(np.uint32)):
            np.save(file, column)
    return replace(frames, message_index=message_index)


def _correct_block_times(
    directory: Path, source: LogSource, block_starts: list[int], block_buses: list[tuple[str, ...]]
) -> list[tuple[float, float]]:
    """Correct the cached timestamps, and return the span of each block."""

    def read_stream_keys() -> Iterator[Ints]:
        for index, buses in enumerate(block_buses):
            frames = _load_block(directory, index, block_starts, buses)
            bus_keys = np.array([zlib.crc32(bus.encode()) >> 8 for bus in buses], np.int64)
            kinds = frames.flags & (REMOTE | ERROR)
            yield (bus_keys[frames.bus] << 4 | kinds) << 32 | frames.can_id

    @lru_cache(maxsize=2)
    def load_cached_block(index: int) -> Frames:
        return _load_block(directory, index, block_starts, block_buses[index])

    def read_row(row: int) -> object:
        index = bisect_right(block_starts, row) - 1
        frames = load_cached_block(index)
        row -= block_starts[index]
        return frames.can_id[row], frames.data[row, : frames.length[row]].tobytes()

    def describe_row(row: int) -> str:
        is_line_known = not row and source.time_column
        return f"line {source.first_frame_line}" if is_line_known else f"frame {row + 1:,}"

    if not block_buses:
        return []
    time_s = np.asarray(np.memmap(directory / _TIME_FILE, np.float64, "r+"))
    timestamps = Timestamps(
        time_s,
        read_stream_keys,
        read_row,
        describe_row,
        is_frame_log=True,
        is_time_of_day=source.is_time_of_day,
    )
    correct_clock(source, timestamps, read_clock_options(source, source.time_column))
    blocks_s = (time_s[start:end] for start, end in pairwise(block_starts))
    return [(float(block_s.min()), float(block_s.max())) for block_s in blocks_s]


def _parse_log(directory: Path, source: LogSource, log_format: FrameFormat) -> None:
    histograms: FrameLengthHistograms = {}
    block_buses: list[tuple[str, ...]] = []
    block_starts, error_count = [0], 0
    blocks = iter_coalesced_blocks(source, _apply_time_unit(log_format.read(source), source))
    numbered_blocks = enumerate(_drop_corrupt_timestamps(blocks, source))
    for frames in iter_in_threads(
        lambda item: _write_block(directory, *item), numbered_blocks, _MAX_WORKERS
    ):
        with (directory / _TIME_FILE).open("ab") as file:
            file.write(np.ascontiguousarray(frames.time_s, np.float64).data)
        block_buses.append(frames.buses)
        block_starts.append(block_starts[-1] + len(frames))
        error_count += int(np.count_nonzero(frames.flags & ERROR))
        for stream, length, count in frames.count_lengths():
            histograms.setdefault(stream, Counter())[length] += count
            if len(histograms) > _MAX_STREAMS:
                raise source.make_error(
                    f"it has over {_MAX_STREAMS:,} different ids, which is the limit."
                )
    if error_count:
        source.add_warning(f"{error_count:,} of its frames are bus errors.")
    release_free_memory()
    spans_s = _correct_block_times(directory, source, block_starts, block_buses)
    validate_frame_rate(
        source,
        read_clock_options(source, source.time_column),
        {stream: lengths.total() for stream, lengths in histograms.items()},
        float(np.ptp(spans_s)) if spans_s else 0.0,
    )
    summary = _Summary(
        block_starts[-1],
        spans_s,
        block_buses,
        [(*stream, dict(lengths)) for stream, lengths in histograms.items()],
        serialize_messages(source.warnings),
        block_starts,
        sorted(source.time_unit_keys),
    )
    (directory / _SUMMARY_FILE).write_bytes(msgspec.json.encode(summary))


@dataclass
class ParsedLog:
    """A cached frame log, with timestamps in log time and the drive's bus names."""

    directory: Path
    entry: LogEntry

    def __post_init__(self) -> None:
        text = (self.directory / _SUMMARY_FILE).read_bytes()
        self._summary = msgspec.json.decode(text, type=_Summary)
        self.frame_count = self._summary.frame_count
        self.warnings = deserialize_messages(self._summary.warnings)
        self.time_unit_keys = self._summary.time_unit_keys
        self.bus_names = {bus: bus for buses in self._summary.block_buses for bus in buses}

    @property
    def span_s(self) -> tuple[float, float] | None:
        spans_s = self.block_spans_s
        return (float(spans_s.min()), float(spans_s.max())) if len(spans_s) else None

    @property
    def block_spans_s(self) -> Floats:
        return self.entry.start_s + self.entry.rate * np.array(self._summary.block_spans_s)

    @property
    def length_histograms(self) -> FrameLengthHistograms:
        return {
            MessageKey(self.bus_names[bus], can_id): Counter(lengths)
            for bus, can_id, lengths in self._summary.length_histograms
        }

    def iter_blocks(self) -> Iterator[Frames]:
        return map(self.read_block, range(len(self._summary.block_buses)))

    def iter_rows(self, start: int, end: int) -> Iterator[Frames]:
        """Yield the frames from row `start` to before row `end`, one part per block."""
        for index, (block_start, block_end) in enumerate(pairwise(self._summary.block_starts)):
            if block_start < end and start < block_end:
                rows = slice(max(start - block_start, 0), end - block_start)
                yield self.read_block(index).select_rows(rows)

    def read_block(self, block_index: int) -> Frames:
        buses = tuple(self.bus_names[bus] for bus in self._summary.block_buses[block_index])
        frames = _load_block(self.directory, block_index, self._summary.block_starts, buses)
        return replace(frames, time_s=self.entry.start_s + self.entry.rate * frames.time_s)


def iter_corrected_frames(source: LogSource, frame_format: FrameFormat) -> Iterator[Frames]:
    """Yield the blocks of a log that is in no drive, with timestamps corrected as on import."""
    with TemporaryDirectory(prefix="canfuse-") as name:
        _parse_log(directory := Path(name), source, frame_format)
        yield from ParsedLog(directory, LogEntry(file=source.path.name, format="")).iter_blocks()


def open_log_source(inputs: DriveInputs, entry: LogEntry, progress: Progress) -> LogSource:
    path = inputs.resolve_path(entry.file)
    progress.start_stage(f"Reading {path.name}", get_file_signature(path)[0])
    return LogSource(
        path,
        progress,
        encoding=inputs.manifest.encoding,
        reader_version=entry.reader_version,
        stated_units={normalize_name(name): unit for name, unit in inputs.manifest.units.items()},
        temporary_directory=inputs.cache.directory if inputs.cache.directory.is_dir() else None,
    )


def load_parsed_log(
    inputs: DriveInputs, entry: LogEntry, log_format: FrameFormat, progress: Progress
) -> ParsedLog:
    path = inputs.resolve_path(entry.file)
    time_units = sorted(
        (normalize_name(name), unit)
        for name, unit in inputs.manifest.units.items()
        if normalize_name(name) in (normalize_name(path.name), "timestampepoch")
        or is_time_key(normalize_name(name))
    )
    settings = (entry.format, entry.reader_version, inputs.manifest.encoding, time_units)
    directory = inputs.cache.get_or_build(
        f"frames-{compute_digest(entry.file)}",
        (settings, get_file_signature(path), _Summary.__struct_fields__, MessageIndex._fields),
        lambda entry_directory: _parse_log(
            entry_directory, open_log_source(inputs, entry, progress), log_format
        ),
    )
    return ParsedLog(directory, entry)


def load_parsed_logs(inputs: DriveInputs, progress: Progress) -> list[ParsedLog]:
    """Return the drive's frame logs, parsing those that are not cached."""
    logs = [
        load_parsed_log(inputs, entry, log_format, progress)
        for entry in inputs.manifest.logs
        if isinstance(log_format := get_format(entry.format), FrameFormat)
    ]
    _rename_concurrent_buses(logs)
    return logs


def _rename_concurrent_buses(logs: list[ParsedLog]) -> None:
    """Rename the buses of logs that overlap in time. Consecutive logs share their buses."""
    for index, log in enumerate(logs):
        used_names = {
            bus
            for earlier in logs[:index]
            if _compute_overlap_s(earlier.span_s, log.span_s) > 1
            for bus in earlier.bus_names.values()
        }
        for bus in used_names & log.bus_names.keys():
            log.bus_names[bus] = f"{bus}-{index + 1}"


def merge_length_histograms(logs: list[ParsedLog]) -> FrameLengthHistograms:
    merged_histograms: FrameLengthHistograms = {}
    for log in logs:
        for stream, lengths in log.length_histograms.items():
            merged_histograms.setdefault(stream, Counter()).update(lengths)
    return merged_histograms


def _compute_overlap_s(
    first_s: tuple[float, float] | None, second_s: tuple[float, float] | None
) -> float:
    return (
        min(first_s[1], second_s[1]) - max(first_s[0], second_s[0]) if first_s and second_s else 0.0
    )
