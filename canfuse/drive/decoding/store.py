"""Decoded signals as Parquet files, written in blocks so that memory use is bounded."""

import math
from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import polars as pl

from canfuse.arrays import Floats, Numbers
from canfuse.memory import release_free_memory
from canfuse.signals.catalog import SignalInfo, SignalPartition
from canfuse.signals.series import (
    Signal,
    SignalKind,
    estimate_gap_threshold_s,
    estimate_sample_rate_hz,
)

_MAX_BUFFERED_VALUES = 10_000_000  # Also the limit of those being written.
_ROW_GROUP_SIZE = 1 << 17  # Reading an interval skips the row groups outside it.
_TIMING_SAMPLE_ROWS = 50_000

_Block = tuple[Floats, dict[str, Numbers]]


@dataclass(frozen=True)
class _PartitionSummary:
    partition: SignalPartition
    row_count: int
    rate_hz: float
    gap_s: float
    ranges: dict[str, tuple[float, float]]  # Of the columns with a finite value.


@dataclass
class _Table:
    index: int
    buffered_blocks: list[_Block] = field(default_factory=list)
    buffered_count: int = 0  # Of values.
    writes: list[Future[_PartitionSummary]] = field(default_factory=list)


class SignalStoreWriter:
    """Buffers one table per `key`, and writes it on `executor`. Its columns share timestamps."""

    def __init__(self, directory: Path, executor: Executor) -> None:
        self.directory = directory
        self._executor = executor
        self._tables: dict[Hashable, _Table] = {}
        self._buffered_count = 0
        self._active_writes: deque[tuple[Future[_PartitionSummary], int]] = deque()
        self._active_count = 0

    def append(self, key: Hashable, time_s: Floats, columns: dict[str, Numbers]) -> None:
        table = self._tables.setdefault(key, _Table(len(self._tables)))
        table.buffered_blocks.append((time_s, columns))
        value_count = len(time_s) * (len(columns) + 1)
        table.buffered_count += value_count
        self._buffered_count += value_count
        if self._buffered_count > _MAX_BUFFERED_VALUES:
            # The largest tables go first, so that slow messages are not split into many files.
            for table in sorted(self._tables.values(), key=lambda table: -table.buffered_count):
                self._start_write(table)
                if self._buffered_count < 0.9 * _MAX_BUFFERED_VALUES:
                    break

    def add_signals(self, signals: Iterable[Signal]) -> list[tuple[str, SignalInfo]]:
        """Store `signals`, and return the name and description of each."""
        descriptions = []
        for group in _group_by_timestamps(signals):
            columns = {str(index or ""): signal for index, signal in enumerate(group)}
            values = {column: signal.values for column, signal in columns.items()}
            self.append(key := object(), group[0].time_s, values)
            self._start_write(self._tables[key])
            if len(group[0]) > _ROW_GROUP_SIZE:
                release_free_memory()
            descriptions += [
                (signal.name, (key, column, signal.unit, signal.kind, signal.choices))
                for column, signal in columns.items()
            ]
        return [(name, self.build_signal_info(*arguments)) for name, arguments in descriptions]

    def add(self, signal: Signal) -> SignalInfo:
        return self.add_signals([signal])[0][1]

    def build_signal_info(
        self, key: Hashable, column: str, unit: str, kind: SignalKind, choices: dict[float, str]
    ) -> SignalInfo:
        """Wait until the table of `key` is written, and describe one of its columns."""
        if self._buffered_count:
            for table in self._tables.values():
                self._start_write(table)
        summaries = [write.result() for write in self._tables[key].writes]
        largest_partition = max(summaries, key=lambda summary: summary.row_count)
        bounds = [bound for summary in summaries for bound in summary.ranges.get(column, ())]
        return SignalInfo(
            unit,
            kind,
            choices,
            sum(summary.row_count for summary in summaries),
            largest_partition.rate_hz,
            largest_partition.gap_s,
            min(bounds, default=None),
            max(bounds, default=None),
            f".{column}",
            [summary.partition for summary in summaries],
        )

    def _start_write(self, table: _Table) -> None:
        if not table.buffered_blocks:
            return
        while self._active_writes and (
            self._active_count + table.buffered_count > _MAX_BUFFERED_VALUES
        ):
            write, value_count = self._active_writes.popleft()
            write.result()
            self._active_count -= value_count
        path = self.directory / f"{table.index}-{len(table.writes)}.parquet"
        table.writes.append(self._executor.submit(_write_partition, path, table.buffered_blocks))
        self._active_writes.append((table.writes[-1], table.buffered_count))
        self._active_count += table.buffered_count
        self._buffered_count -= table.buffered_count
        table.buffered_blocks, table.buffered_count = [], 0


def _group_by_timestamps(signals: Iterable[Signal]) -> Iterator[list[Signal]]:
    """Yield runs of signals with equal timestamps. A signal with state names starts a run."""
    group: list[Signal] = []
    for signal in signals:
        is_full = len(group) * len(signal) > _MAX_BUFFERED_VALUES / 2
        if group and (
            is_full or signal.choices or not np.array_equal(signal.time_s, group[0].time_s)
        ):
            yield group
            group = []
        group.append(replace(signal, time_s=group[0].time_s) if group else signal)
    if group:
        yield group


def _write_partition(path: Path, blocks: list[_Block]) -> _PartitionSummary:
    """Write `blocks` to `path`, and empty the list to release their memory."""
    time_s, columns = blocks[0]
    if len(blocks) > 1:
        time_s = np.concatenate([times_s for times_s, _ in blocks])
        columns = {name: np.concatenate([block[name] for _, block in blocks]) for name in columns}
    blocks.clear()
    # The dot keeps a signal's name from clashing with the time column's.
    frame = pl.DataFrame(
        {"time_s": time_s} | {f".{name}": values for name, values in columns.items()}
    )
    with path.open("wb") as file:
        frame.write_parquet(file, compression="lz4", row_group_size=_ROW_GROUP_SIZE)
    ranges = {name: bounds for name, values in columns.items() if (bounds := _find_range(values))}
    sorted_time_s = np.sort(time_s[:_TIMING_SAMPLE_ROWS], kind="stable")
    partition = SignalPartition(path.name, float(time_s.min()), float(time_s.max()))
    gap_s = estimate_gap_threshold_s(sorted_time_s)
    rate_hz = estimate_sample_rate_hz(sorted_time_s, gap_s)
    return _PartitionSummary(partition, len(time_s), rate_hz, gap_s, ranges)


def _find_range(values: Numbers) -> tuple[float, float] | None:
    """Return the minimum and maximum of the finite `values`, or None if there are none."""
    if not len(values):
        return None
    bounds = float(values.min()), float(values.max())
    return bounds if all(map(math.isfinite, bounds)) else _find_range(values[np.isfinite(values)])


def load_signal(
    directory: Path,
    name: str,
    info: SignalInfo,
    start_s: float = -math.inf,
    end_s: float = math.inf,
) -> Signal:
    parts = [
        partition
        for partition in info.partitions
        if partition.end_s >= start_s and partition.start_s <= end_s
    ]
    files = [directory / partition.file for partition in parts or info.partitions[:1]]
    rows = pl.scan_parquet(files, glob=False).select("time_s", info.column)
    if any(partition.start_s < start_s or partition.end_s > end_s for partition in parts):
        rows = rows.filter(pl.col("time_s").is_between(start_s, end_s))
    time_s, values = (column.to_numpy() for column in rows.collect().get_columns())
    signal = Signal(
        name, time_s, values, info.unit, info.kind, info.choices, info.gap_s, info.rate_hz
    )
    return signal.sort_by_time().slice_time(start_s, end_s)
