"""The three header rows of Ross-Tech's VCDS, in any language. Each group has a time column.

Advanced measuring values    Marker, TIME, location | , STAMP, name | , , unit
Measuring blocks             , , name | , TIME, rest of the name | Marker, STAMP, unit
"""

import re
from itertools import pairwise, zip_longest

from canfuse.logs.source import LogSource
from canfuse.logs.tables.inference import has_time_word
from canfuse.logs.tables.layout import TableLayout, build_layout, iter_records, split_cells
from canfuse.units import is_known_unit

_MAX_HEADER_LINE_COUNT = 14
_WORD = re.compile(r"(?:[^\W\d]|\ufffd)[^\d]*")


def find_vcds_layout(source: LogSource) -> TableLayout | None:
    """Return the layout whose header is the row of `TIME` cells."""
    records = list(iter_records(source, _MAX_HEADER_LINE_COUNT))
    has_title = any(re.search("VCDS|VAG-COM", text) for _, text in records[:2])
    for separator in ",;":
        rows = [[*split_cells(text, separator), "", ""] for _, text in records]
        for position, (row, next_row) in enumerate(pairwise(rows)):
            if not (_WORD.fullmatch(row[1]) and _WORD.fullmatch(next_row[1])) or ":" in row[1]:
                continue
            has_marker = bool(_WORD.fullmatch(row[0] + next_row[0])) and not (
                row[0] and next_row[0]
            )
            is_time = has_time_word(row[1]) and not is_known_unit(next_row[1])
            has_several_groups = row.count(row[1]) > 1 and next_row.count(next_row[1]) > 1
            if has_marker and (
                has_title or (is_time and has_several_groups) or next_row[1].lower() == "stamp"
            ):
                return build_layout(source, separator, records[position][0], row[:-2])
    return None


def parse_vcds_names(layout: TableLayout) -> list[tuple[str, str]]:
    """Return the name and unit of each column. Brackets hold a sensor's code, never a unit."""
    header, is_advanced = layout.header, bool(layout.header[0])
    rows: list[list[str]] = [*layout.sample_rows[:2], [], []]
    below, unit_row = rows[:2]
    first_parts, second_parts = ([], below) if is_advanced else (layout.previous_row, header)
    columns = zip_longest(header, first_parts, second_parts, unit_row if is_advanced else below)
    names = []
    for cell, first_part, second_part, unit in list(columns)[: len(header)]:
        name = re.sub("[()]", "", f"{first_part or ''} {second_part or ''}").strip()
        names.append((cell, "s") if cell == header[1] else (name or cell, unit or ""))
    return [(header[0] or "Marker", ""), *names[1:]]


def clear_title_lines(block: bytes, separator: str) -> bytes:
    """Empty the lines that start a further log in the file, whose date would read as a time."""
    return re.sub(
        rb"(?m)^(?![0-9]*%b[0-9.,]*%b).+" % (separator.encode(), separator.encode()), b"", block
    )
