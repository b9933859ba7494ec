"""Conversion of a table with a time column to one time series per column."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np
import polars as pl

from canfuse.arrays import Floats
from canfuse.errors import InputError
from canfuse.hints import Option
from canfuse.logs.containers.parquet import list_estimated_columns
from canfuse.logs.source import LogSource
from canfuse.logs.tables.cells import (
    has_point_groups,
    normalize_cells,
    split_unit,
    to_numbers,
    uses_decimal_comma,
)
from canfuse.logs.tables.grid import MAX_COLUMNS, SparseColumn, load_cells
from canfuse.logs.tables.header import TableHeader, map_time_columns, read_table_header
from canfuse.logs.tables.inference import infer_layout
from canfuse.logs.tables.layout import normalize_name
from canfuse.logs.tables.table import MAX_STATE_COUNT, Column, SignalTable, build_column
from canfuse.logs.tables.time_column import TimeColumnReader, list_text_columns
from canfuse.units import get_conversion_factor

_IMAGE_NAME = r"(?i)\.(?:jpe?g|png)\s*$|^[0-9]{19}$"


class TableCells(NamedTuple):
    """A table's cells as text, with the time of each row."""

    header: TableHeader
    names: list[tuple[str, str]]  # Name, and unit from the header or else from the cells.
    cells: list[SparseColumn]
    time_s: Floats  # NaN where a row has none.
    has_decimal_comma: bool
    first_line_number: int
    date_column_index: int | None
    times_s_by_column: dict[int, Floats]  # Set if each column has its own time column.


def is_table(source: LogSource) -> bool:
    """Also accept a table without a time column, so that reading it names that cause."""
    return read_table_header(source) is not None or infer_layout(source) is not None


def has_image_column(source: LogSource) -> bool:
    header = read_table_header(source)
    return bool(header and _find_image_column(header) is not None)


def read_origin_s(source: LogSource) -> float | None:
    header = read_table_header(source)
    if not header or (filename_time_s := source.filename_time_s) is None:
        return None
    if header.dialect.is_time_of_day:
        return filename_time_s - filename_time_s % 86_400
    return filename_time_s if header.dialect.starts_at_filename_time else None


def read_rows(
    source: LogSource, stated_units: Mapping[str, str], *, is_track_table: bool = False
) -> TableCells:
    """Load the cells and row times. `stated_units` holds the user's units by normalized name."""
    source.stated_units = stated_units
    if not (header := read_table_header(source)):
        raise _make_file_error(source, source.find_decode_error() or _make_no_time_error(source))
    text_indices = None if is_track_table else list_text_columns(header)
    row_count, header_names, (*raw_cells, extra_cells) = load_cells(source, header, text_indices)
    header_names = _validate_text(source, header, header_names, raw_cells)
    first_line = header.layout.header_line_index + 2
    if len(rows := extra_cells.rows[normalize_cells(extra_cells.text).is_not_null().to_numpy()]):
        raise source.make_error(
            f"line {first_line + rows[0]} has more cells than the header, so they are ambiguous.",
            hint="If it has decimal commas, save it with semicolons as separators.",
        )
    cells, names = [], []
    for (name, unit), column_cells in zip(header_names, raw_cells, strict=True):
        text, cell_unit = split_unit(column_cells.text)
        cells.append(replace(column_cells, text=text))
        names.append((name, unit or cell_unit))
    has_decimal_comma = uses_decimal_comma(
        source, [column.text for column in cells], header.layout.separator
    )
    is_grouped = not has_decimal_comma and has_point_groups(
        [column.text for column in cells],
        [
            "rpm" if "rpm" in normalize_name(f"{name} {unit}").split("_") else unit
            for name, unit in names
        ],
    )

    has_time_comma = has_decimal_comma or (is_grouped and not source.is_legacy)
    time_reader = TimeColumnReader(
        source, header, names, cells, row_count, has_time_comma, is_track_table
    )
    time_indices = {} if source.is_legacy else map_time_columns(header)
    parsed_times = {
        index: time_reader.parse_column(index) for index in sorted(set(time_indices.values()))
    }
    parsed_times = parsed_times or dict([time_reader.select_column()])
    times_s = {
        index: time_reader.correct_times(index, times) for index, times in parsed_times.items()
    }
    header = replace(header, time_column_index=min(times_s))
    date_index = header.find_column("date")
    times_s_by_column = {index: times_s[time_index] for index, time_index in time_indices.items()}
    return TableCells(
        header,
        names,
        cells,
        times_s[header.time_column_index],
        has_decimal_comma or is_grouped,
        first_line,
        date_index,
        times_s_by_column,
    )


def _make_no_time_error(source: LogSource) -> InputError:
    layout = infer_layout(source)
    names = [name[:30] for name in layout.header if name] if layout else []
    names[12:] = ["..."] * bool(names[12:])
    return InputError(
        f"it has no time column. Its columns are {', '.join(names)}.",
        t"Add a column time_s or, if one of them is the time, state its unit, as in "
        t"{Option('unit', 'COLUMN=ms')}.",
    )


def _make_file_error(source: LogSource, error: InputError) -> InputError:
    return source.make_error(error.message, error.hint)


def _validate_text(
    source: LogSource, header: TableHeader, names: list[tuple[str, str]], cells: list[SparseColumn]
) -> list[tuple[str, str]]:
    """Return `names`, or raise InputError if an undecodable byte would be stored as U+FFFD.

    VCDS always writes the Windows code page, so its undecodable units, such as °C, are cleared.
    """
    invalid_texts = [
        column.text for column in cells if column.text.str.contains("\ufffd", literal=True).any()
    ]
    has_invalid_header = any("\ufffd" in name + unit for name, unit in names)
    if not ((has_invalid_header or invalid_texts) and (error := source.find_decode_error())):
        return names
    if source.is_legacy:
        source.add_warning(t"{error}")
        return names
    note = ""
    if header.dialect.name == "VCDS" and has_invalid_header:
        names = [(name, "" if "\ufffd" in unit else unit) for name, unit in names]
        note = " Without it, the affected units are empty."
        # The rows of names and units are not data.
        data_texts = (column.text.filter(column.rows >= 2) for column in cells)
        invalid_texts = [text for text in data_texts if text.str.contains("\ufffd").any()]
    # In a numeric column, such a cell is skipped as corrupt.
    has_invalid_state = any(
        2 * text.str.contains("^[-0-9.,e ]+$").sum() < len(text) for text in invalid_texts
    )
    if has_invalid_state or any("\ufffd" in name + unit for name, unit in names):
        raise _make_file_error(source, error)
    source.add_warning(t"{error}{note}")
    return names


def read_table(source: LogSource, stated_units: Mapping[str, str]) -> SignalTable:
    header, names, cells, time_s, has_decimal_comma, first_line, date_index, times_s_by_column = (
        read_rows(source, stated_units)
    )
    dialect, time_index, row_count = header.dialect, header.time_column_index, len(time_s)
    reader = _ColumnReader(source, stated_units, first_line, time_s, has_decimal_comma)
    readers = [
        replace(reader, time_s=times_s_by_column.get(index, time_s)) for index in range(len(cells))
    ]
    reader.warn_of_untimed_rows(cells, readers)
    if dialect.starts_with_zeros:
        reader.drop_zero_row(cells[:time_index] + cells[time_index + 1 :])

    image_index = _find_image_column(header)
    long_format_indices = [
        header.layout.keys.index(name) for name in dialect.long_format_columns or ()
    ]
    estimate_marks = header.map_estimate_marks()
    excluded_indices = {
        *estimate_marks,
        time_index,
        date_index,
        image_index,
        *long_format_indices,
        *map(header.find_column, dialect.ignored),
    }
    keys = header.layout.keys
    excluded_indices |= {index for index in times_s_by_column if keys[index] == keys[time_index]}
    if keys[:2] == ["time_s", "file"] and keys[-1] == "labels" and not source.is_legacy:
        # An exported frames.csv, whose labels are imported as labels.
        excluded_indices.add(len(keys) - 1)
    indices_by_name: dict[str, list[int]] = {}
    for index, (name, _) in enumerate(names):
        if index not in excluded_indices and name:
            indices_by_name.setdefault(name, []).append(index)

    def iter_wide_columns() -> Iterator[Column]:
        for indices in indices_by_name.values():
            parts = (readers[index].read(*names[index], cells[index]) for index in indices)
            yield from _merge_columns(list(chain.from_iterable(parts)))

    image_times_s = {} if image_index is None else reader.get_times_by_cell(cells[image_index])
    estimated_names = list_estimated_columns(source.path)
    estimated_names += [names[index][0] for index in estimate_marks.values()]
    if any(column.spilled for column in cells) and not long_format_indices:
        return SignalTable(dialect, iter_wide_columns(), image_times_s, estimated_names)
    columns = list(iter_wide_columns())
    if long_format_indices:
        columns += reader.read_long_format(
            *(cells[index].to_dense(row_count) for index in long_format_indices)
        )
    if image_times_s and not columns:  # The table only lists images, and a log needs a signal.
        frame_time_s = np.sort(list(image_times_s.values()))
        columns = [
            Column("frame_index", "", frame_time_s, np.arange(len(image_times_s), dtype=float))
        ]
    return SignalTable(dialect, _merge_columns(columns), image_times_s, estimated_names)


def _merge_columns(columns: list[Column]) -> list[Column]:
    """Merge columns of the same name to which a mid-file header gave another unit."""
    merged: dict[str, Column] = {}
    for column in columns:
        if not (existing := merged.get(column.name)):
            merged[column.name] = column
        elif factor := get_conversion_factor(column.unit, existing.unit):
            time_s = np.concatenate((existing.time_s, column.time_s))
            values = np.concatenate((existing.values, factor * column.values))
            merged[column.name] = replace(existing, time_s=time_s, values=values)
        else:
            name = f"{column.name} ({column.unit})"
            merged[name] = replace(column, name=name)
    return list(merged.values())


def _encode_states(text: pl.Series) -> tuple[pl.Series, dict[float, str]]:
    """Return each cell's code, and each code's name as first spelled. Case is not significant."""
    trimmed = text.str.normalize("NFKC").str.strip_chars(' \t"')
    state_names = trimmed.str.strip_prefix("'")
    is_quoted = trimmed.str.starts_with("'") & (state_names != "")
    keys = state_names.str.to_lowercase().zip_with(is_quoted, normalize_cells(text))
    states = (
        pl.DataFrame({"key": keys, "name": state_names})
        .drop_nulls()
        .unique("key", keep="first")
        .sort("key")
    )
    codes = keys.cast(pl.Enum(states["key"])).to_physical().cast(pl.Float64)
    return codes, {float(code): name for code, name in enumerate(states["name"])}


def _find_image_column(header: TableHeader) -> int | None:
    index = header.find_column(*header.dialect.image_columns)
    cells = [row[index] for row in header.layout.sample_rows if index is not None and row[index:]]
    return index if pl.Series(cells, dtype=pl.String).str.contains(_IMAGE_NAME).any() else None


@dataclass(frozen=True)
class _ColumnReader:
    source: LogSource
    stated_units: Mapping[str, str]
    first_line: int
    time_s: Floats  # By row; NaN for a row to skip.
    has_decimal_comma: bool

    def warn_of_untimed_rows(self, cells: list[SparseColumn], readers: list[_ColumnReader]) -> None:
        untimed_rows: set[int] = set()
        for column_cells, reader in zip(cells, readers, strict=True):
            is_untimed = ~np.isfinite(reader.time_s[column_cells.rows])
            is_number = column_cells.text.filter(is_untimed).str.contains(r"^\W*[0-9][^\p{L}]*$")
            untimed_rows.update(column_cells.rows[is_untimed][is_number.to_numpy()].tolist())
            if column_cells.spilled and np.isnan(reader.time_s[3:]).any():
                rows = column_cells.spilled.read_rows()
                untimed_rows.update(rows[np.isnan(reader.time_s[rows])].tolist())
        if untimed_rows:
            self.source.add_warning(
                f"{len(untimed_rows):,} row(s) without a valid timestamp were skipped. "
                f"The first is line {self.first_line + min(untimed_rows)}."
            )

    def drop_zero_row(self, cells: list[SparseColumn]) -> None:
        for first_row in np.flatnonzero(np.isfinite(self.time_s))[:1]:
            row = pl.concat(
                [column_cells.text.filter(column_cells.rows == first_row) for column_cells in cells]
            )
            if (to_numbers(row, decimal_comma=self.has_decimal_comma)[0] == 0).all():
                self.time_s[first_row] = np.nan

    def get_times_by_cell(self, column_cells: SparseColumn) -> dict[str, float]:
        pairs = zip(column_cells.text, self.time_s[column_cells.rows].tolist(), strict=True)
        return {cell.strip(): time_s for cell, time_s in pairs if np.isfinite(time_s)}

    def read_long_format(
        self, names: pl.Series, text: pl.Series, unit_cells: pl.Series
    ) -> Iterator[Column]:
        labels = pl.DataFrame({"name": names, "unit": unit_cells.fill_null("")}).with_row_index()
        groups = (
            labels.filter(pl.Series(np.isfinite(self.time_s)) & pl.col("name").is_not_null())
            .with_columns(pl.col("name", "unit").str.normalize("NFKC").str.strip_chars(' "'))
            .group_by(
                pl.col("name", "unit").str.to_lowercase().name.suffix("_key"), maintain_order=True
            )
            .agg(pl.col("name", "unit").first(), "index")
        )
        if len(groups) > MAX_COLUMNS:
            raise self.source.make_error(
                f"it names over {MAX_COLUMNS} signals, which is the limit."
            )
        is_first = groups["name_key"].is_first_distinct()
        for _, _, name, unit, rows, is_first_unit in zip(*groups, is_first, strict=True):
            column_cells = SparseColumn(rows.to_numpy(), text[rows])
            yield from self.read(name if is_first_unit else f"{name} ({unit})", unit, column_cells)

    def read(self, name: str, unit: str, column_cells: SparseColumn) -> Iterator[Column]:
        is_timed = np.isfinite(self.time_s[column_cells.rows])
        rows, text = column_cells.rows[is_timed], column_cells.text.filter(is_timed)
        time_s = self.time_s[rows]
        numbers, non_numeric = to_numbers(text, decimal_comma=self.has_decimal_comma)
        choices: dict[float, str] = {}
        # In a text column, a leading apostrophe marks a state with a numeric name.
        quoted_count = (
            text.filter(numbers.is_not_null()).str.starts_with("'").sum()
            if non_numeric.count()
            else 0
        )
        spilled = column_cells.spilled
        number_count = numbers.count() - quoted_count + len(spilled or ())
        if non_numeric.count() + quoted_count > number_count:
            if spilled:  # The numbers among the states are states too.
                cells = pl.Series([f"{value:.15g}" for value in spilled.read_values()])
                text = pl.concat([column_cells.text, cells])
                yield from self.read(name, unit, SparseColumn(column_cells.read_all_rows(), text))
                return
            numbers, choices = _encode_states(text)
            if len(choices) > MAX_STATE_COUNT:
                self.source.add_warning(f"the column '{name}' is free text, and was skipped.")
                return
        elif non_numeric.count():
            index = non_numeric.is_not_null().arg_true()[0]
            self.source.add_warning(
                f"{non_numeric.count():,} cell(s) of '{name}' are not numbers, and were skipped. "
                f"The first is '{non_numeric[index][:40]}' in line {self.first_line + rows[index]}."
            )
        values = numbers.to_numpy()
        if spilled:
            values = np.concatenate((values, spilled.read_values()))
        if len(values) == len(self.time_s) and rows.max(initial=0) < len(rows):
            time_s = self.time_s  # Dense columns share this array, and are stored together.
        elif spilled:
            time_s = np.concatenate((time_s, self.time_s[spilled.read_rows()]))
        if column := build_column(name, unit, time_s, values, self.stated_units):
            yield replace(column, choices=choices)
