"""Finding the header and time column of a table by its content, in any language."""

import re
from itertools import pairwise

from canfuse.logs.source import LogSource
from canfuse.logs.tables.layout import (
    SEPARATORS,
    TableLayout,
    build_layout,
    count_nonempty,
    iter_records,
    normalize_name,
    split_cells,
)
from canfuse.units import get_conversion_factor, is_known_unit, split_unit_suffix

_MAX_RECORD_COUNT = 240
_TAIL_RECORD_COUNT = 9
_NUMERIC_CELL = re.compile(r"[-+.\s']*[0-9][^A-Za-z]*(?:[eET][-+0-9:.]+Z?)?")
_VALUE_START = re.compile(r"[-+.]?[0-9]")
_CLOCK_CELL = re.compile(r"(?<![0-9:])[0-9]{1,3}:[0-9]{2}(?::[0-9]{2}|[.,][0-9])")
_TIME_WORD = re.compile(
    r"(?:^|_)(?:\w*time(?:stamps?)?|\w*zeit(?:stempel|punkt)?|temps|heure|horodatage|tiempo|hora|ora"
    r"|tempo|tijd|tid|aika|czas|čas|idő|zaman|timp|vrijeme|vreme|laikas|laiks|aeg|waktu|время|време"
    r"|час|χρόνοσ|זמן|الوقت|زمان|thời_gian|stamp|epoch|elapsed|duration|offset|utc|rtc|uptime"
    r"|sekunden|secondes|segundos|secondi|секунды)(?:_|$)|时间|時間|時刻|시간|시각|เวลา"
)
_MIN_RISING_FRACTION = 0.9


def infer_layout(source: LogSource) -> TableLayout | None:
    """Use the first row of text that is as wide as the rows of numbers that follow it."""
    records = [
        record for record in iter_records(source, _MAX_RECORD_COUNT) if re.search(r"\w", record[1])
    ]
    tail = [text for _, text in records[-_TAIL_RECORD_COUNT:]]
    if len(tail) < 2 or "\0" in source.head_text[:1000]:
        return None

    def count_cells(separator: str) -> tuple[bool, int]:
        """Rank a comma last, since it may be the decimal sign."""
        count = sorted(len(split_cells(text, separator)) for text in tail)[len(tail) // 2]
        return count > 1 and separator != ",", count

    separator = max(SEPARATORS, key=count_cells)
    rows = [split_cells(text, separator) for _, text in records]
    min_count = max(0.6 * max(map(count_nonempty, rows[-3:])), 2)
    if (min_width := count_cells(separator)[1] - 1) < 1:
        return None
    header_positions = [
        position
        for position, cells in enumerate(rows)
        if count_nonempty(cells) >= min_count and len(cells) >= min_width and _is_text_row(cells)
        if any(map(_is_data_row, rows[position + 1 : position + 6]))
    ]
    if not header_positions:
        return None
    position = header_positions[0]
    # A row that groups the columns repeats its titles, or leaves cells empty.
    if position + 1 in header_positions and not any(map(is_known_unit, rows[position + 1])):
        position += len({*rows[position + 1], ""}) > len({*rows[position], ""})
    return build_layout(source, separator, records[position][0], rows[position])


def _is_text_row(cells: list[str]) -> bool:
    return 3 * sum(bool(_VALUE_START.match(cell)) for cell in cells) < count_nonempty(cells)


def _is_data_row(cells: list[str]) -> bool:
    value_count = sum(bool(_VALUE_START.match(cell) or _CLOCK_CELL.search(cell)) for cell in cells)
    return value_count >= min(count_nonempty(cells) / 4, 2) > 0


def infer_time_index(layout: TableLayout, names: list[tuple[str, str]]) -> int | None:
    """Return the column that best resembles a clock by its cells, unit and name, or None."""
    scores = {}
    for index, (name, unit) in enumerate(names):
        cells = [row[index] for row in layout.sample_rows[:-1] or layout.sample_rows if row[index:]]
        cells = [cell for cell in cells if re.search("[0-9]", cell)]
        key = normalize_name(name)
        has_word = has_time_word(name)
        unit = unit or split_unit_suffix(f"_{key}")[1]
        has_unit = get_conversion_factor(unit, "s") is not None
        if not cells or 2 * len(cells) < len(layout.sample_rows) - 6:
            continue
        if 2 * sum(bool(_CLOCK_CELL.search(cell)) for cell in cells) > len(cells):
            if len(set(cells)) > 1 or has_word:
                scores[index] = 2 + len(set(cells)) / len(cells)
        elif len(values := _parse_numbers(cells)) > len(cells) / 2:
            steps = [after - before for before, after in pairwise(values)]
            is_rising = sum(step >= 0 for step in steps) >= _MIN_RISING_FRACTION * len(steps)
            is_unix = any(1e9 < values[0] / scale < 4e9 for scale in (1, 1e3, 1e6, 1e9))
            if is_rising and (any(steps) or not steps) and (has_word or has_unit or is_unix):
                fraction = sum(step > 0 for step in steps) / max(len(steps), 1)
                # An unknown name in seconds may be an injection time, and `Tempo` a speed.
                if (has_unit or not unit) and (has_word or index < 2 or fraction > 0.9):
                    scores[index] = (has_word + has_unit + is_unix) / 2 + fraction
    return max(scores, key=scores.__getitem__, default=None)


def has_time_word(name: str) -> bool:
    return _TIME_WORD.search(normalize_name(name)) is not None


def count_numbers(cells: list[str]) -> int:
    return sum(bool(_NUMERIC_CELL.fullmatch(cell) or _CLOCK_CELL.search(cell)) for cell in cells)


def _parse_numbers(cells: list[str]) -> list[float]:
    texts = (re.sub(r"[\s']|[^\W\d]+$", "", cell).replace(",", ".") for cell in cells)
    return [float(text) for text in texts if re.fullmatch(r"-?\d+\.?\d*(?:[eE][-+]?\d+)?", text)]
