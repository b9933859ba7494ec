"""Parsing of a table's header: its dialect, time column, and column names and units."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import takewhile, zip_longest

from canfuse.logs.source import LogSource
from canfuse.logs.tables.dialects import DIALECTS, GENERIC_DIALECT, VCDS_DIALECT, Dialect
from canfuse.logs.tables.inference import count_numbers, infer_layout, infer_time_index
from canfuse.logs.tables.layout import TableLayout, count_nonempty, find_layout, normalize_name
from canfuse.logs.tables.vcds import find_vcds_layout, parse_vcds_names
from canfuse.units import get_conversion_factor, is_known_unit

ESTIMATE_SUFFIX = ":estimated"  # A column NAME:estimated marks the column NAME as an estimate.
_TIME_KEY = re.compile(
    r"((unix|utc|log|elapsed|date)_?)?(time_?stamps?|time)(_\w{1,12})?|t(_m?s)?|seconds"
)
_BRACKETS = re.compile(r"(.+?)\s*[(\[\uff08\uff3b]([^()\[\]\uff08\uff09]*)[)\]\uff09\uff3d]")
_NUMBER = re.compile(r"\W*[0-9][0-9.,:/ -]*(?:e[+-]?[0-9]+)?\W*", re.IGNORECASE)


@dataclass(frozen=True)
class TableHeader:
    layout: TableLayout
    dialect: Dialect
    time_column_index: int
    names: list[tuple[str, str]]  # Name and unit of each column.

    def find_column(self, *keys: str) -> int | None:
        return _find_first_key(self.layout.keys, keys)

    def map_estimate_marks(self) -> dict[int, int]:
        """Map the index of each column that marks an estimate to the index of that estimate."""
        cells = [cell.casefold() for cell in self.layout.header]
        indices = {cell + ESTIMATE_SUFFIX: index for index, cell in enumerate(cells)}
        return {index: indices[cell] for index, cell in enumerate(cells) if cell in indices}


def read_table_header(source: LogSource) -> TableHeader | None:
    """Return the header, found by a known name of a time column or else by the table's content."""
    if source.is_legacy:
        return _read_named_header(source)
    if layout := find_vcds_layout(source):
        return TableHeader(layout, VCDS_DIALECT, 1, parse_names(layout, VCDS_DIALECT, 1))
    header = _read_named_header(source)
    # A title line such as `Time,10:31:00` holds a value.
    if header and not (len(header.names) < 5 and count_numbers(header.layout.header)):
        return header
    if not (layout := infer_layout(source)):
        return header
    if header and count_nonempty(layout.header) <= count_nonempty(header.layout.header):
        return header
    names = _split_names_and_units(layout, 0)
    time_index = _find_stated_time_index(source, names)
    if time_index is None:
        time_index = _find_time_index(layout.keys, GENERIC_DIALECT)
    if time_index is None and (time_index := infer_time_index(layout, names)) is None:
        return header
    names = parse_names(layout, GENERIC_DIALECT, time_index)
    return TableHeader(layout, GENERIC_DIALECT, time_index, names)


def _read_named_header(source: LogSource) -> TableHeader | None:
    if not (layout := find_layout(source, _is_header)):
        return None
    candidates = _list_candidate_dialects(layout.keys)
    matches = (dialect for dialect in candidates if dialect.matches_content(source, layout))
    dialect = next(matches, GENERIC_DIALECT)
    if (time_index := _find_time_index(layout.keys, dialect)) is None:
        return None
    return TableHeader(layout, dialect, time_index, parse_names(layout, dialect, time_index))


def _find_stated_time_index(source: LogSource, names: list[tuple[str, str]]) -> int | None:
    """Return the first column for which the user states a unit of time."""
    for index, (name, _) in enumerate(names):
        for token in source.stated_units.get(normalize_name(name), "").split(","):
            if get_conversion_factor(token.lstrip("0123456789. "), "s"):
                return index
    return None


def is_time_key(name_key: str) -> bool:
    return _TIME_KEY.fullmatch(name_key) is not None


def parse_names(layout: TableLayout, dialect: Dialect, time_index: int) -> list[tuple[str, str]]:
    """Return the name and unit of each column."""
    if dialect is VCDS_DIALECT:
        return _rename_duplicates(parse_vcds_names(layout))
    return _split_names_and_units(layout, time_index)


def map_time_columns(header: TableHeader) -> dict[int, int]:
    """Map each column to the time column on its left, if the header repeats that column's name."""
    keys = header.layout.keys
    time_indices = [
        index for index, name in enumerate(keys) if name == keys[header.time_column_index]
    ]
    has_empty_group = (
        any(index + 1 in time_indices for index in time_indices)
        or time_indices[-1] == len(keys) - 1
    )
    if len(time_indices) < 2 or (has_empty_group and header.dialect is not VCDS_DIALECT):
        return {}
    return {
        index: max((start for start in time_indices if start <= index), default=time_indices[0])
        for index in range(len(keys))
    }


def _list_candidate_dialects(keys: list[str]) -> list[Dialect]:
    return [dialect for dialect in DIALECTS if set(keys).issuperset(dialect.signature_columns)]


def _is_header(cells: list[str]) -> bool:
    keys = list(map(normalize_name, cells))
    return any(
        _find_time_index(keys, dialect) is not None
        for dialect in (*_list_candidate_dialects(keys), GENERIC_DIALECT)
    )


def _find_first_key(keys: list[str], candidate_keys: tuple[str | None, ...]) -> int | None:
    return next((keys.index(name) for name in candidate_keys if name in keys), None)


def _find_time_index(keys: list[str], dialect: Dialect) -> int | None:
    return _find_first_key(keys, (dialect.time, "time_s", *filter(_TIME_KEY.fullmatch, keys)))


def _split_names_and_units(layout: TableLayout, time_index: int) -> list[tuple[str, str]]:
    """Split `Speed (km/h)` into name and unit, but keep `G(x)` whole beside `G(y)`.

    Subheader rows supply the units, and disambiguate columns of the same name.
    """
    subheaders = list(
        takewhile(lambda row: _is_subheader_row(row, time_index), layout.sample_rows[:3])
    )
    subheaders = [[cell.strip("()[]-") for cell in row] for row in subheaders]
    unit_rows = [row for row in subheaders if any(map(is_known_unit, row))]
    unit_row = unit_rows[-1] if unit_rows else []
    source_row = next((row for row in subheaders[::-1] if row not in unit_rows), [])
    pairs = [
        (match[1], match[2].strip()) if (match := _BRACKETS.fullmatch(cell)) else (cell, "")
        for cell in layout.header
    ]
    name_counts = Counter(normalize_name(name) for name, _ in pairs)
    names = []
    columns = zip_longest(layout.header, unit_row, source_row, fillvalue="")
    for (base_name, unit), (cell, unit_below, source_name) in zip(pairs, columns, strict=False):
        name = base_name if name_counts[normalize_name(base_name)] == 1 else cell
        is_unit = name == base_name or is_known_unit(unit)
        if name and source_name and name_counts[normalize_name(base_name)] > 1:
            name = f"{name} ({source_name.rpartition(':')[2].strip()})"
        # In `Vehicle Speed (SAE)`, the brackets hold no unit if the row below has one.
        is_unit &= is_known_unit(unit) or not unit_below
        names.append((name, (unit if is_unit else "") or unit_below))
    return _rename_duplicates(names)


def _rename_duplicates(names: list[tuple[str, str]]) -> list[tuple[str, str]]:
    occurrences: Counter[str] = Counter()
    numbered = []
    for name, unit in names:
        occurrences[key := normalize_name(name)] += 1
        is_repeat = name and occurrences[key] > 1
        numbered.append((f"{name} {occurrences[key]}" if is_repeat else name, unit))
    return numbered


def _is_subheader_row(row: list[str], time_index: int) -> bool:
    has_time = any(
        character.isdigit() for cell in row[time_index : time_index + 1] for character in cell
    )
    return not has_time and not any(map(_NUMBER.fullmatch, row))
