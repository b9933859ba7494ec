"""A drive's signals as one table, produced in time windows to bound memory."""

import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np
import polars as pl

from canfuse.arrays import Floats, Ints
from canfuse.drive.derived.formula_signals import propagate_to_formulas
from canfuse.drive.drive import Drive
from canfuse.drive.trim import resolve_range_s, resolve_signals
from canfuse.errors import InputError
from canfuse.hints import Command, Message, Option
from canfuse.logs.containers.parquet import METADATA_KEY, ColumnMetadata
from canfuse.logs.tables.header import ESTIMATE_SUFFIX
from canfuse.privacy.frame_rule import Category
from canfuse.privacy.signals import find_private_signals
from canfuse.progress import Progress
from canfuse.signals.resample import FILTER_RADIUS_PERIODS, resample
from canfuse.signals.series import Signal
from canfuse.signals.standard import STANDARD_SIGNALS
from canfuse.threads import iter_in_threads

ExportRate = float | Literal["video", "raw"]

DEFAULT_RATE_HZ = 10.0
MAX_RATE_HZ = 10_000
MAX_ROWS = 500_000_000
_CELLS_PER_WINDOW = 20_000_000
_SAMPLES_PER_WINDOW = 500_000  # Of one input signal.
_MAX_WORKERS = 16  # Each holds one window of a signal, and its intermediates.
_TABLE_COLUMN = "."  # `SignalInfo.column` of a signal that no DBC decoded.
_FORMULA_PREFIX = re.compile(r"['\t\r]|\s*[-=+@\uff0b\uff0d\uff1d\uff20]")
# Text that a spreadsheet or an import converts to a number, a date, a boolean or a missing value.
_CONVERTIBLE_TEXT = re.compile(
    r"[\d\s.,:/%$()+-]+(e[+-]?\d+)?|true|false|#?n/?a|nan|null|none"
    r"|\d*[ -]?(jan|feb|mar|apr|may|jun|jul|aug|sept?|oct|nov|dec)[ -]?\d+",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class ExportSelection:
    drive: Drive
    names: Sequence[str]
    rate: ExportRate
    start_s: float
    end_s: float
    withheld: Mapping[str, Category]  # Private signals that were not requested.
    extra: Mapping[str, Signal] = field(default_factory=dict)  # Such as a model's predictions.
    rows_s: Floats | None = None  # The times of the rows, in place of a uniform grid.

    def get_unit(self, name: str) -> str:
        return (
            self.extra[name].unit if name in self.extra else self.drive.catalog.signals[name].unit
        )

    def is_estimated(self, name: str) -> bool:
        return name in self.drive.estimated_signals

    def get_state_names(self, name: str) -> dict[float, str]:
        """Return the names of a text column's values. DBC and standard signals stay numeric."""
        info = self.drive.catalog.signals.get(name)
        if not info or name in STANDARD_SIGNALS or name in self.extra:
            return {}
        is_table_state = info.kind == "state" and info.column == _TABLE_COLUMN
        return info.choices if is_table_state else {}

    def load_signal(self, name: str, start_s: float, end_s: float) -> Signal:
        if name in self.extra:
            return self.extra[name].slice_time(start_s, end_s)
        return self.drive.signal(name, start_s, end_s)


def join_options(names: Iterable[str], separator: str) -> Message:
    """Return the options `names` as a message, with `separator` between them."""
    return Message(*[part for name in names for part in (separator, Option(name))][1:])


def select_signals(
    drive: Drive,
    signals: Sequence[str] | None = None,
    rate: ExportRate | None = None,
    start_s: float | None = None,
    end_s: float | None = None,
    *,
    allowed: Collection[Category] = (),
    may_be_empty: bool = False,
    progress: Progress | None = None,
) -> ExportSelection:
    """Resolve what to export. The defaults are the drive's trim, or else the whole drive.

    A private signal is withheld unless `signals` names it or `allowed` has its category.
    """
    rate = rate if rate is not None else "video" if len(drive.timeline) else DEFAULT_RATE_HZ
    if rate == "video" and not len(drive.timeline):
        raise InputError(
            f"{drive.name} has no aligned video.", t"Run {Command('sync')}, or give a rate."
        )
    if rate not in ("video", "raw") and (isinstance(rate, str) or not 0 < rate <= MAX_RATE_HZ):
        raise InputError(f"The rate must be video, raw, or above 0 and at most {MAX_RATE_HZ} Hz.")
    names = resolve_signals(drive, signals or drive.manifest.trim.signals or drive.signal_names)
    if not (names or may_be_empty):
        hint = t"Import a DBC, or give {Option('vehicle')}."
        raise InputError(
            f"{drive.name} has no decoded signals.",
            hint if drive.manifest.logs else t"Run {Command('estimate')}.",
        )
    private = {} if signals or not names else find_private_signals(drive, progress)
    # A formula may read both categories, of which only one is allowed.
    private = {name: category for name, category in private.items() if category not in allowed}
    private = propagate_to_formulas(drive.manifest, drive.catalog, private)
    withheld = {name: private[name] for name in names if name in private}
    exported = [name for name in names if name not in withheld]
    if not (exported or may_be_empty):
        options = join_options(sorted(set(withheld.values())), " or ")
        raise InputError(
            f"Every signal of {drive.name} holds its location or its VIN.", t"Add {options}."
        )
    return ExportSelection(drive, exported, rate, *resolve_range_s(drive, start_s, end_s), withheld)


def iter_tables(selection: ExportSelection, progress: Progress) -> Iterator[pl.DataFrame]:
    """Yield at least one table, with `time_s` first and nulls for missing values."""
    names = [*selection.names, *selection.extra]
    if selection.rate == "raw":
        yield from _iter_raw_tables(selection, names, progress)
        return
    time_s, rate_hz = _compute_row_times(selection)
    if not len(time_s):
        raise InputError("No row falls in that time range.", "Choose a wider one.")
    infos = [selection.drive.catalog.signals[name] for name in selection.names]
    duration_s = float(time_s[-1] - time_s[0])
    sample_count = max((min(info.count, info.rate_hz * duration_s) for info in infos), default=0)
    window_count = math.ceil(
        max(len(time_s) * (len(names) + 1) / _CELLS_PER_WINDOW, sample_count / _SAMPLES_PER_WINDOW)
    )
    windows_s = np.array_split(time_s, min(window_count, len(time_s)))
    progress.start_stage("Resampling", len(windows_s) * len(names))
    for rows_s in windows_s:
        columns = [pl.Series("time_s", rows_s.round(6))]
        resample_column = partial(_resample_column, selection, rows_s, rate_hz)
        for column in iter_in_threads(resample_column, names, _MAX_WORKERS):
            columns.append(column)
            progress.add_progress()
        yield pl.DataFrame(columns)


def _resample_column(
    selection: ExportSelection, rows_s: Floats, rate_hz: float, name: str
) -> pl.Series:
    info = selection.drive.catalog.signals.get(name)
    margin_s = 2 * FILTER_RADIUS_PERIODS / rate_hz + (info.gap_s if info else 1)
    signal = selection.load_signal(name, rows_s[0] - margin_s, rows_s[-1] + margin_s)
    column = pl.Series(name, resample(signal, rows_s, rate_hz), nan_to_null=True)
    is_integer = signal.kind == "state" and signal.values.dtype == np.int64
    return column.cast(pl.Int64) if is_integer else column


def write_csv(tables: Iterator[pl.DataFrame], path: Path) -> int:
    row_count = 0
    with path.open("wb") as file:
        for window_index, table in enumerate(tables):
            times_us = (pl.col("time_s") * 1e6).round().cast(pl.Int64)
            exact_s = times_us.cast(pl.Decimal(38, 6)) / 1_000_000
            # 12 significant digits keep any sensor's resolution, and drop rounding error.
            formatted = table.with_columns(pl.col(pl.Float64).exclude("time_s").round_sig_figs(12))
            formatted = formatted.with_columns(exact_s.cast(pl.Decimal(38, 6))).rename(
                escape_spreadsheet_text
            )
            formatted.write_csv(file, include_header=window_index == 0)
            row_count += len(table)
    return row_count


def write_parquet(tables: Iterator[pl.DataFrame], selection: ExportSelection, path: Path) -> int:
    """Write `tables`, with each signal's unit and whether it is estimated as metadata."""
    columns = {
        name: ColumnMetadata(selection.get_unit(name), selection.is_estimated(name))
        for name in (*selection.names, *selection.extra)
    }
    parts, row_count = [], 0
    for window_index, table in enumerate(tables):
        parts.append(path.with_name(f"window-{window_index}.arrow"))
        table.write_ipc(parts[-1], compression="lz4")
        row_count += len(table)
    metadata = {METADATA_KEY: msgspec.json.encode(columns).decode()}
    pl.scan_ipc(parts, glob=False).sink_parquet(path, metadata=metadata)
    return row_count


def escape_spreadsheet_text(text: str) -> str:
    """Prefix an apostrophe if a spreadsheet would evaluate `text` as a formula."""
    return f"'{text}" if _FORMULA_PREFIX.match(text) else text


def add_estimate_columns(
    tables: Iterator[pl.DataFrame], selection: ExportSelection
) -> Iterator[pl.DataFrame]:
    """Append a column of ones for each estimated signal, since CSV has no metadata."""
    names = [name + ESTIMATE_SUFFIX for name in selection.names if selection.is_estimated(name)]
    return (table.with_columns(pl.lit(1).alias(name) for name in names) for table in tables)


def decode_state_names(
    tables: Iterator[pl.DataFrame], selection: ExportSelection, *, for_spreadsheet: bool
) -> Iterator[pl.DataFrame]:
    """Replace the codes of text states by their names."""

    def format_name(state: str) -> str:
        if not for_spreadsheet:
            return state
        return f"'{state}" if _CONVERTIBLE_TEXT.fullmatch(state) else escape_spreadsheet_text(state)

    names_by_column = {
        name: {code: format_name(state) for code, state in states.items()}
        for name in selection.names
        if (states := selection.get_state_names(name))
    }
    for table in tables:
        columns = []
        for name, names in names_by_column.items():
            codes = table[name].cast(pl.Float64)
            unnamed = {code: f"{code:.12g}" for code in codes.drop_nulls().unique()}
            columns.append(codes.replace_strict(unnamed | names, return_dtype=pl.String))
        yield table.with_columns(columns)


def _compute_row_times(selection: ExportSelection) -> tuple[Floats, float]:
    drive, rate = selection.drive, selection.rate
    if isinstance(rate, str):
        timeline = drive.timeline
        return timeline.slice_time(selection.start_s, selection.end_s).time_s, timeline.rate_hz
    if selection.rows_s is not None:
        return selection.rows_s, rate
    first_s, last_s = drive.span_s
    origin_s = selection.start_s if math.isfinite(selection.start_s) else first_s
    first = max(math.ceil((first_s - origin_s - 1e-6) * rate), 0)
    last = math.floor((min(selection.end_s, last_s) - origin_s + 1e-6) * rate)
    if last - first > MAX_ROWS:
        raise InputError(
            f"The export would exceed {MAX_ROWS:,} rows.", "Lower the rate or narrow the range."
        )
    return origin_s + np.arange(first, last + 1) / rate, rate


def _iter_raw_tables(
    selection: ExportSelection, names: list[str], progress: Progress
) -> Iterator[pl.DataFrame]:
    first_s, last_s = np.clip(selection.drive.span_s, selection.start_s, selection.end_s)
    infos = [selection.drive.catalog.signals[name] for name in selection.names]
    # The signals of one file share their rows.
    row_counts = {
        info.partitions[0].file: min(info.count, info.rate_hz * (last_s - first_s))
        for info in infos
    }
    window_count = math.ceil(sum(row_counts.values()) * (len(names) + 1) / _CELLS_PER_WINDOW) or 1
    edges_s = np.linspace(first_s, last_s, window_count + 1)
    edges_s[[0, -1]] = selection.start_s, np.nextafter(selection.end_s, math.inf)
    progress.start_stage("Writing samples", window_count)
    for start_s, end_s in pairwise(edges_s):
        signals = [
            selection.load_signal(name, start_s, np.nextafter(end_s, -math.inf)) for name in names
        ]
        yield _join_signals(names, signals)
        progress.add_progress()


def _join_signals(names: list[str], signals: list[Signal]) -> pl.DataFrame:
    """Outer-join by microsecond timestamp. Duplicate times of one signal get separate rows."""
    if not names:
        return pl.DataFrame(schema={"time_s": pl.Float64})
    # The signals of one message share their times, so each time base is indexed once.
    time_bases: list[Floats] = []
    time_base_indices = []
    for signal in signals:
        matches = (
            i for i, time_s in enumerate(time_bases) if _is_same_time_base(time_s, signal.time_s)
        )
        time_base_indices.append(next(matches, len(time_bases)))
        time_bases += [signal.time_s] * (time_base_indices[-1] == len(time_bases))
    times_us = [np.rint(time_s * 1e6).astype(np.int64) for time_s in time_bases]
    unique_us = pl.Series(np.concatenate(times_us)).sort().unique(maintain_order=True).to_numpy()
    indices_by_base = [np.searchsorted(unique_us, time_us) for time_us in times_us]
    ranks_by_base: list[Ints] = [
        np.arange(len(indices)) - np.searchsorted(indices, indices) for indices in indices_by_base
    ]
    row_counts = np.zeros(len(unique_us), np.int64)
    for indices, duplicate_ranks in zip(indices_by_base, ranks_by_base, strict=True):
        np.maximum.at(row_counts, indices, duplicate_ranks + 1)
    first_row = np.cumsum(row_counts) - row_counts
    columns = [pl.Series("time_s", np.repeat(unique_us, row_counts) / 1e6)]
    rows = [
        first_row[indices] + duplicate_ranks
        for indices, duplicate_ranks in zip(indices_by_base, ranks_by_base, strict=True)
    ]
    for name, signal, time_base_index in zip(names, signals, time_base_indices, strict=True):
        values = pl.Series(name, signal.values)
        columns.append(values.clear(len(columns[0])).scatter(rows[time_base_index], values))
    return pl.DataFrame(columns)


def _is_same_time_base(first_time_s: Floats, second_time_s: Floats) -> bool:
    return (
        len(first_time_s) == len(second_time_s)
        and np.array_equal(first_time_s[:1], second_time_s[:1])
        and np.array_equal(first_time_s, second_time_s)
    )


def compute_export_preview(
    drive: Drive,
    names: Sequence[str],
    rate: ExportRate,
    range_s: tuple[float, float],
    progress: Progress,
) -> dict[str, Floats]:
    """Return the columns that an export would write, for plotting."""
    table = pl.concat(iter_tables(select_signals(drive, names, rate, *range_s), progress))
    return {name: table[name].cast(pl.Float64).to_numpy() for name in ("time_s", *names)}
