"""Hypotheses about the column where the payload starts, each tested on the sample rows."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from canfuse.logs.frames import FD_LENGTHS
from canfuse.logs.text_frames.tokens import HEX, WORD, Row, Tokenizer

MIN_AGREEMENT = 0.9  # The fraction of rows that must support a property of a column.
_MIN_MATCH_FRACTION = 0.6  # Of the rows from the first frame on. The others are console messages.
_MAX_START_INDEX = 20
_BYTE = re.compile(rf"(?:0[xX])?{HEX}{{1,2}}|[01][0-9][0-9]|2[0-4][0-9]|25[0-5]")
_PACKED = re.compile(rf"(?:0[xX])?((?:{HEX}{{2}})+)")
_BYTE_SEPARATOR = re.compile(r"[\s,;:.-]+")
_HEX_MARK = re.compile(r"[A-Fa-fxX]")
_WORD = re.compile(WORD)


class SplitRow(NamedTuple):
    """A row without its payload's cells."""

    line_index: int
    cells: list[str]
    gaps: list[str]  # Before each of `cells`.
    data: list[str]  # One token per byte.
    data_gap: str  # Before the payload.
    end_gap: str  # After the payload.


@dataclass(frozen=True)
class Payload:
    """A payload that starts at column `start`, in one cell or in one cell per byte."""

    tokenizer: Tokenizer
    start: int
    rows: list[SplitRow]
    is_packed: bool = False  # Hexadecimal digits without separators.
    cell_count: int | None = None  # None if the number of its cells varies.
    separator: str = ""  # The punctuation between bytes, in free form.

    @cached_property
    def tokens(self) -> list[str]:
        return [token for row in self.rows for token in row.data]

    @cached_property
    def max_length(self) -> int:
        return max(len(row.data) for row in self.rows)

    @cached_property
    def is_hex(self) -> bool:
        """Whether several bytes have a hex letter or prefix. A lone letter may be a state."""
        return sum(len(token) > 1 and has_hex_mark(token) for token in self.tokens) >= min(
            2, len(self.rows)
        )

    @cached_property
    def is_varying(self) -> bool:
        """Whether it has more values than a column of device addresses or session ids."""
        return 4 * len({tuple(row.data) for row in self.rows}) > len(self.rows)

    @cached_property
    def columns(self) -> list[list[str]]:
        """The cells of the other columns that most rows have, before and after the payload."""
        counts = sorted(len(row.cells) for row in self.rows)
        return [
            [row.cells[index] if index < len(row.cells) else "" for row in self.rows]
            for index in range(counts[len(counts) // 10])
        ]

    def get_cell_index(self, column_index: int) -> int:
        """Return the index in the line, where a payload of varying width counts as one cell."""
        return column_index + (column_index >= self.start) * (self.cell_count or 1)


def has_hex_mark(token: str) -> bool:
    return _HEX_MARK.search(token) is not None


def is_majority(conditions: Iterable[object], fraction: float = MIN_AGREEMENT) -> bool:
    values = list(map(bool, conditions))
    return bool(values) and sum(values) >= fraction * len(values)


def is_zero_padded(tokens: list[str]) -> bool:
    """Return whether all bytes have two digits, so that a single digit is a truncated byte."""
    digits = [token.lower().removeprefix("0x") for token in tokens]
    return any(text[0] == "0" for text in digits) and is_majority(
        (len(text) == 2 for text in digits), 0.995
    )


def iter_payloads(tokenizer: Tokenizer, rows: list[Row]) -> Iterator[Payload]:
    """Yield each position and form of a payload that most `rows` support."""
    cell_counts = Counter(len(row.cells) for row in rows)
    modal_count, row_count = cell_counts.most_common(1)[0]
    is_rectangular = bool(tokenizer.delimiter) and row_count >= MIN_AGREEMENT * len(rows)
    for start in range(0 if is_rectangular else 1, min(max(cell_counts), _MAX_START_INDEX)):
        candidates = _select_modal_rows(tokenizer, rows, start)
        filled_rows = [row for row in candidates if row.cells[start:] and row.cells[start]]
        if not filled_rows:
            continue
        payloads = [_split_single_cell(tokenizer, candidates, filled_rows, start)]
        if is_majority((_BYTE.fullmatch(row.cells[start]) for row in filled_rows), 0.7):
            payloads.append(
                _split_byte_cells(tokenizer, candidates, start, modal_count * is_rectangular)
            )
        for payload in payloads:
            if payload and _is_consistent(payload, rows):
                yield payload


def _select_modal_rows(tokenizer: Tokenizer, rows: list[Row], start: int) -> list[Row]:
    """Return the rows whose cells before `start` are laid out like the majority's."""
    rows = [row for row in rows if len(row.cells) >= start]
    if tokenizer.delimiter:
        return [row for row in rows if sum(cell[:1].isdigit() for cell in row.cells) >= 1]
    shapes = [
        tuple(not cell.isalnum() and cell[0] != "-" for cell in row.cells[:start]) for row in rows
    ]
    ((modal_shape, _),) = Counter(shapes).most_common(1)
    rows = [row for row, shape in zip(rows, shapes, strict=True) if shape == modal_shape]
    # A title or a header has punctuation that no other row has.
    marks = [re.sub(r"[\w\s]", "", "".join(row.gaps[: start + 1])) for row in rows]
    counts = Counter(marks)
    min_count = min(max(counts.values()), 2)
    return [row for row, text in zip(rows, marks, strict=True) if counts[text] >= min_count]


def _remove_cells(row: Row, start: int, end: int, data: list[str]) -> SplitRow:
    end = min(end, len(row.cells))
    cells, gaps = row.cells[:start] + row.cells[end:], row.gaps[:start] + row.gaps[end:]
    return SplitRow(row.line_index, cells, gaps, data, row.gaps[start], row.gaps[end])


def _split_single_cell(
    tokenizer: Tokenizer, rows: list[Row], filled_rows: list[Row], start: int
) -> Payload | None:
    is_packed = is_majority((_PACKED.fullmatch(row.cells[start]) for row in filled_rows), 0.8)
    if not (is_packed or tokenizer.delimiter):
        return None
    split_rows = []
    for row in rows:
        cell = "".join(row.cells[start : start + 1])
        if is_packed:
            match = _PACKED.fullmatch(cell)
            data = re.findall("..", match[1]) if match else [cell] * bool(cell)
        else:
            data = [token for token in _BYTE_SEPARATOR.split(cell.strip("[](){}")) if token]
        if all(map(_BYTE.fullmatch, data)) and not (is_packed and len(cell) % 2):
            split_rows.append(_remove_cells(row, start, start + 1, data))
    if not is_packed and is_majority(
        (re.fullmatch(r"-?\d+[.,]\d+", row.cells[start]) for row in filled_rows), 0.5
    ):
        return None
    return Payload(tokenizer, start, split_rows, is_packed, 1)


def _split_byte_cells(
    tokenizer: Tokenizer, rows: list[Row], start: int, table_width: int
) -> Payload:
    """Split off the run of bytes in each row. `table_width` is 0 unless all rows have it."""
    separators = Counter(gap.strip() for row in rows for gap in row.gaps[start + 1 : -1][:7])
    separator = separators.most_common(1)[0][0] if separators else ""
    ends = []
    for row in rows:
        end = start
        while (
            end < len(row.cells)
            and _BYTE.fullmatch(row.cells[end])
            and (
                end == start or (row.gaps[end].strip() == separator and not _WORD.search(separator))
            )
        ):
            end += 1
        ends.append(end)
    # In a table, cells past a short payload are empty, and other columns may follow.
    cell_count = None
    if table_width:
        cell_count = max(ends) - start
        if (
            cell_count not in FD_LENGTHS
            and start + cell_count < table_width + 1
            and 8 < cell_count < 12
        ):
            cell_count = 8 if _has_different_form(rows, start + 7, start + 8) else cell_count
        ends = [min(end, start + cell_count) for end in ends]
    split_rows = [
        _remove_cells(row, start, start + cell_count if cell_count else end, row.cells[start:end])
        for row, end in zip(rows, ends, strict=True)
    ]
    return Payload(tokenizer, start, split_rows, cell_count=cell_count, separator=separator)


def _has_different_form(rows: list[Row], byte_index: int, index: int) -> bool:
    """Return whether column `index` is not bytes, or has single digits beside padded bytes."""
    pairs = [(row.cells[byte_index], row.cells[index]) for row in rows if row.cells[index:]]
    if not is_majority(not cell or _BYTE.fullmatch(cell) for _, cell in pairs):
        return True
    return is_majority(len(byte) != 1 and len(cell) == 1 for byte, cell in pairs)


def _is_consistent(payload: Payload, all_rows: list[Row]) -> bool:
    """Return whether CAN can carry the payloads, and their bytes are all written alike."""
    rows = [row for row in payload.rows if row.data]
    if not rows or payload.max_length < 2:
        return False
    row_count = sum(row.line_index >= rows[0].line_index for row in all_rows)
    if len(rows) < _MIN_MATCH_FRACTION * row_count or len(rows) < 0.2 * len(all_rows):
        return False
    if not is_majority(
        (len(row.data) in FD_LENGTHS for row in rows), 0.97 - 1 / len(rows) ** 0.5 / 4
    ):
        return False
    first = [row.data[0].lower() for row in rows]
    later = [token.lower() for row in rows for token in row.data[1:]]
    if is_majority(token.startswith("0x") for token in later) != is_majority(
        token.startswith("0x") for token in first
    ):
        return False
    is_padded = any(re.fullmatch(r"0\w+", token) for token in later) and is_majority(
        (len(token) > 1 for token in later), 0.99
    )
    if is_padded and is_majority((len(token) == 1 for token in first), 0.3):
        return False
    wide_count = sum(len(token) == 3 and token.isdigit() for token in payload.tokens)
    return not (payload.is_hex and wide_count > len(rows) / 20)
