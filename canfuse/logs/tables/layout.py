"""Detection of a text table's header line and separator."""

import csv
import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from canfuse.logs.source import LogSource
from canfuse.units import is_known_unit

_MAX_TITLE_LINES = 60
_SAMPLE_LINE_COUNT = 100
_MAX_RECORD_LINE_COUNT = 500
SEPARATORS = ",;\t|"


@dataclass(frozen=True)
class TableLayout:
    separator: str
    header_line_index: int  # Zero-based. The last line, if a cell has a line break.
    header: list[str]
    sample_rows: list[list[str]]  # The first rows that are not empty.
    previous_row: list[str] = field(default_factory=list)

    @cached_property
    def keys(self) -> list[str]:
        return [normalize_name(cell) for cell in self.header]


@lru_cache(maxsize=1 << 14)
def normalize_name(name: str) -> str:
    """Return `name` case-folded, with each run of spaces and punctuation as an underscore."""
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", name).casefold()).strip("_")


def find_layout(source: LogSource, is_header: Callable[[list[str]], bool]) -> TableLayout | None:
    """Use the last line before the data that `is_header` accepts, as a title may match too."""
    layout, data_row_count = None, 0
    for line_index, line in iter_records(source, _MAX_TITLE_LINES):
        if not (layout or re.search(r"[^\W\d]", line)):  # A header has a letter.
            continue
        separator = max(
            SEPARATORS, key=lambda character: count_nonempty(split_cells(line, character))
        )
        cells = split_cells(line, separator)
        if count_nonempty(cells) >= 2 and is_header(cells):
            candidate = build_layout(source, separator, line_index, cells)
            if not (layout and _is_unit_row(cells, layout)):
                layout = candidate
        elif layout and count_nonempty(cells) >= 2 and re.match(r"-?[0-9]|-$", cells[0]):
            break
        elif layout and not source.is_legacy and _is_data_row(cells, layout):
            data_row_count += 1
            if data_row_count > 1:
                break
    return layout


def iter_records(source: LogSource, max_count: int) -> Iterator[tuple[int, str]]:
    """Yield the first rows, each with its last line's index. Quoted line breaks become spaces."""
    line_count = max_count + _MAX_RECORD_LINE_COUNT
    lines = source.head_text.split("\n", line_count)[:line_count]
    index = 0
    for _ in range(max_count):
        if index >= len(lines):
            return
        end, is_open = index, _has_open_quote(lines[index]) and not source.is_legacy
        while is_open and end + 1 < len(lines):
            end += 1
            is_open = lines[end].count('"') % 2 == 0
        end = index if is_open else end
        yield end, " ".join(lines[index : end + 1])
        index = end + 1


def _has_open_quote(line: str) -> bool:
    return line.count('"') % 2 == 1 and re.search(r'(?:^|[,;\t|]) *"[^"]*$', line) is not None


def build_layout(
    source: LogSource, separator: str, line_index: int, header: list[str]
) -> TableLayout:
    end = line_index + 1 + _SAMPLE_LINE_COUNT
    lines = source.head_text.split("\n", end)[:end]
    rows = [row for line in lines[line_index + 1 :] if any(row := split_cells(line, separator))]
    previous_row = split_cells(lines[line_index - 1], separator) if line_index else []
    if rows and len(header) > max(map(len, rows)):
        header = _join_bracketed_cells(header, separator, max(map(len, rows)))
    return TableLayout(separator, line_index, header, rows, previous_row)


def _join_bracketed_cells(header: list[str], separator: str, column_count: int) -> list[str]:
    """Rejoin names with an unquoted separator in brackets, if that gives `column_count` cells."""
    cells: list[str] = []
    for cell in header:
        if cells and cells[-1].count("(") > cells[-1].count(")"):
            cells[-1] += separator + cell
        else:
            cells.append(cell)
    return cells if len(cells) == column_count else header


def _is_data_row(cells: list[str], layout: TableLayout) -> bool:
    """Detect a data row that starts with text, as Torque's `Sat May 04 10:15:30 GMT 2024`."""
    number_count = sum(bool(re.match(r"-?[0-9]|-$", cell)) for cell in cells)
    return len(cells) >= count_nonempty(layout.header) and number_count > max(
        count_nonempty(cells) / 2, 1
    )


def split_cells(line: str, separator: str) -> list[str]:
    try:
        row = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []
    return [cell.strip() for cell in row]


def count_nonempty(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _is_unit_row(cells: list[str], layout: TableLayout) -> bool:
    """Detect a row such as `seconds,km/h`, which would also match as a header."""
    return cells in layout.sample_rows[:3] and any(map(is_known_unit, cells[1:]))
