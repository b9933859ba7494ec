"""A table's cells as sparse text columns, since an app's rows may be 99% empty."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from canfuse.arrays import Ints
from canfuse.logs.source import LogSource
from canfuse.logs.tables.blocks import EXTRA_INDEX, BlockParser
from canfuse.logs.tables.dialects import VCDS_DIALECT
from canfuse.logs.tables.header import TableHeader, parse_names
from canfuse.logs.tables.layout import TableLayout, normalize_name, split_cells
from canfuse.logs.tables.spill import SpilledColumn
from canfuse.logs.tables.vcds import clear_title_lines

MAX_TABLE_BYTES = 64 << 30
MAX_TEXT_CELL_COUNT = 200_000_000
MAX_COLUMNS = 2000
_MAX_ROW_BYTES = 64 << 20
_NUMBER_CELL = re.compile(rb'(?:^|[,;\t|])[ "]*-?[0-9][0-9.:/ -]*"?(?:$|[,;\t|])')


@dataclass(frozen=True)
class SparseColumn:
    """The non-empty cells of one column, with their row indices."""

    rows: Ints
    text: pl.Series
    spilled: SpilledColumn | None = None  # Further cells of a large table, as numbers.

    def get_cell(self, row: int) -> str | float | None:
        """Return the cell for comparison with another of this column."""
        index = int(np.searchsorted(self.rows, self.rows.dtype.type(row)))
        cell = self.text[index] if index < len(self.rows) and self.rows[index] == row else None
        if not self.spilled:
            return cell
        with suppress(ValueError):
            return self.spilled.get_value(row) if cell is None else float(cell.replace(",", "."))
        return cell

    def read_all_rows(self) -> Ints:
        """Return the indices of the text cells, and then those of the spilled cells."""
        return np.concatenate((self.rows, self.spilled.read_rows())) if self.spilled else self.rows

    def to_dense(self, row_count: int) -> pl.Series:
        """Return `row_count` cells, null where the column is empty."""
        return (
            self.text
            if len(self.text) == row_count
            else self.text.clear(row_count).scatter(self.rows, self.text)
        )


def load_cells(
    source: LogSource, header: TableHeader, text_indices: Collection[int] | None
) -> tuple[int, list[tuple[str, str]], list[SparseColumn]]:
    """Return the number of rows below the header, and the columns' names, units and cells.

    A header in mid-file may add and reorder columns. An extra last column collects the cells
    that lie beyond the header. In a large table, only the columns in `text_indices` are sure to be
    text throughout; None selects all.
    """
    names, row_count, text_cell_count = list(header.names), 0, 0
    parts: dict[int, list[SparseColumn]] = {}
    parser = BlockParser(source, header.layout.separator, text_indices)
    for section_names, block in _split_sections(source, header):
        indices = _match_columns(names, section_names)
        if len(names) > MAX_COLUMNS:
            raise source.make_error(f"it has {len(names)} columns, and the limit is {MAX_COLUMNS}.")
        if header.dialect is VCDS_DIALECT:
            block = clear_title_lines(block, header.layout.separator)
        block_row_count, cells = parser.parse_block(block, indices, row_count)
        for column in (column for column in cells if column.count()):
            rows = column.is_not_null().arg_true().to_numpy() + row_count
            parts.setdefault(int(column.name), []).append(SparseColumn(rows, column.drop_nulls()))
            text_cell_count += len(rows)
        if text_cell_count > MAX_TEXT_CELL_COUNT:
            raise source.make_error(
                f"it has over {MAX_TEXT_CELL_COUNT:,} cells that are not plain numbers.",
                "Split it.",
            )
        row_count += block_row_count
    if spill_file := parser.spill_file:
        spill_file.flush()
    columns = []
    for index in (*range(len(names)), EXTRA_INDEX):
        empty = SparseColumn(np.empty(0, np.uint32), pl.Series(dtype=pl.String))
        column_parts = [empty, *parts.pop(index, ())]
        rows = np.concatenate([part.rows for part in column_parts])
        text = pl.concat(part.text for part in column_parts)
        columns.append(
            SparseColumn(rows, text, spill_file.get_column(index) if spill_file else None)
        )
    return row_count, names, columns


def _match_columns(names: list[tuple[str, str]], section_names: list[tuple[str, str]]) -> list[int]:
    """Return the index in `names` of each of a section's columns, after appending new ones."""
    unmatched_indices: dict[tuple[str, str], list[int]] = {}
    for index, (name, unit) in enumerate(names):
        unmatched_indices.setdefault((normalize_name(name), unit.lower()), []).append(index)
    indices = []
    for name, unit in section_names:
        if matches := unmatched_indices.get((normalize_name(name), unit.lower())):
            indices.append(matches.pop(0))
        else:
            indices.append(len(names))
            names.append((name, unit))
    return indices


def _split_sections(
    source: LogSource, header: TableHeader
) -> Iterator[tuple[list[tuple[str, str]], bytes]]:
    """Yield column names with blocks of complete rows. A new header becomes an empty row."""
    layout, names = header.layout, header.names
    time_name, time_unit = names[header.time_column_index]
    time_cell = _remove_unit(layout.header[header.time_column_index])
    # The literal comes first, which makes the search several times faster.
    name = time_cell.encode().lower()
    literal = re.escape(name)
    pattern = re.compile(rb'%b(?<!\w%b)(?= *(?:[(\[",;\t|\n]|$))' % (literal, literal))
    for block in _iter_row_blocks(source, layout):
        # Rows of numbers lack the literal's first letter, which is much faster to search for.
        has_initial = name[:1] in block or name[:1].upper() in block
        start, position, prefix, lowercase_block = 0, 0, b"", block.lower() if has_initial else b""
        while match := pattern.search(lowercase_block, position):
            line_start = block.rfind(b"\n", 0, match.start()) + 1
            position = block.find(b"\n", match.end()) + 1 or len(block)
            line = block[line_start:position]
            if _NUMBER_CELL.search(line) or block.count(b'"', start, line_start) % 2:
                continue
            lines = (
                block[line_start : position + (1 << 16)].decode("utf-8-sig", "replace").split("\n")
            )
            cells, *next_rows = (split_cells(text, layout.separator) for text in lines[:5])
            keys = [normalize_name(_remove_unit(cell)) for cell in cells]
            if normalize_name(time_cell) not in keys or sum(map(bool, cells)) < 2:
                continue
            time_index = keys.index(normalize_name(time_cell))
            previous_line = block[block.rfind(b"\n", 0, max(line_start - 1, 0)) + 1 : line_start]
            section = replace(
                layout,
                header=cells,
                sample_rows=[row for row in next_rows if any(row)],
                previous_row=split_cells(previous_line.decode(errors="replace"), layout.separator),
            )
            new_names = parse_names(section, header.dialect, time_index)
            # A header that is merely repeated, as on each page, may lack the row of units.
            if section.keys == layout.keys and not any(unit for _, unit in new_names):
                new_names = header.names
            if (
                new_names[time_index][1].lower() not in ("", time_unit.lower())
                and not source.is_legacy
            ):
                raise source.make_error(
                    f"a later header changes the unit of '{time_name}' to "
                    f"{new_names[time_index][1]}.",
                    hint="Split the file there.",
                )
            new_names = [*new_names]
            new_names[time_index] = (time_name, time_unit)
            if new_names != names:
                yield names, prefix + block[start:line_start]
                names, start, prefix = new_names, position, b"\n"
        yield names, prefix + block[start:]


def _remove_unit(header_cell: str) -> str:
    return re.sub(r"(?<=\w)\s*[(\[].*", "", header_cell)


def _iter_row_blocks(source: LogSource, layout: TableLayout) -> Iterator[bytes]:
    remainder, total_bytes, line_count = b"", 0, 0
    for block in source.iter_text_blocks():
        if not total_bytes:
            line_count = layout.header_line_index + 1
            block = b"".join(block.split(b"\n", line_count)[line_count:])
        total_bytes += len(block) + 1
        if max(total_bytes, source.path.stat().st_size) > MAX_TABLE_BYTES:
            raise source.make_error(
                f"a table may be at most {MAX_TABLE_BYTES >> 30} GB.", hint="Split it."
            )
        remainder += block
        end = remainder.rfind(b"\n") + 1
        # An odd count: the newline is in a quoted cell, or a quote is unpaired.
        if b'"' in remainder and remainder.count(b'"', 0, end) % 2:
            end = 0
        if not end and len(remainder) > _MAX_ROW_BYTES:
            raise source.make_error(
                f"a row from line {line_count + 1} on does not end within "
                f"{_MAX_ROW_BYTES >> 20} MB.",
                hint="Check its quotes.",
            )
        if end:
            yield remainder[:end]
        line_count, remainder = line_count + _count_lines(remainder, end), remainder[end:]
    complete_rows, newline, last_row = remainder.rpartition(b"\n")
    last_row = _drop_truncated_cell(
        source, layout, last_row, line_count + remainder.count(b"\n") + 1
    )
    if remainder := complete_rows + newline + last_row:
        yield remainder


def _count_lines(text: bytes, end: int) -> int:
    """Return `text.count(b"\\n", 0, end)`, several times faster."""
    return int(np.count_nonzero(np.frombuffer(text, np.uint8, end) == ord("\n")))


def _drop_truncated_cell(
    source: LogSource, layout: TableLayout, row: bytes, line_number: int
) -> bytes:
    """Drop the last cell of an unterminated last `row` that has too few cells."""
    is_short = len(split_cells(row.decode(errors="replace"), layout.separator)) < len(layout.header)
    if not row.strip() or not (is_short or row.count(b'"') % 2 or b"\0" in row):
        return row
    source.add_warning(f"line {line_number} is truncated, and its last cell was skipped.")
    row = row.rpartition(layout.separator.encode())[0]
    return row.rpartition(b'"')[0] if row.count(b'"') % 2 else row
