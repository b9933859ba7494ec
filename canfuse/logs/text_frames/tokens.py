"""Tokenization of sample lines into columns, by a delimiter or in free form.

In free form, a column is a number or a timestamp. Words and punctuation belong to the gaps between
columns, so an optional flag or a message name does not shift the columns.
All patterns are valid both in Python and in polars.
"""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

HEX = "[0-9A-Fa-f]"
_WORD_CHARACTER = "[0-9A-Za-z_]"
# A word is not a hexadecimal number, with or without the suffix h or x. `1R11` is CRTD's type.
WORD = (
    rf"(?:[A-Fa-f]*[GI-WYZgi-wyz_]|[HXhx]|[A-Fa-f]+[HXhx]{_WORD_CHARACTER}|[Cc][Hh]|[0-9][RT][12])"
    rf"{_WORD_CHARACTER}*"
)
DATE = r"[0-9]{1,4}[-/.][0-9A-Za-z]{1,3}[-/.][0-9]{1,4}"
_CLOCK = r"[0-9]{1,3}:[0-9]{1,2}:[0-9]{1,2}"
_HALF_DAY = r"(?: ?[AaPp][Mm])?"
_MAX_LINE_LENGTH = 700
_CONSECUTIVE_ROW_COUNT = 60
_SPREAD_ROW_COUNT = 140
_DELIMITERS = ",;\t|"


class Row(NamedTuple):
    line_index: int
    cells: list[str]
    gaps: list[str]  # The text before each cell, and then the text after the last one.


@dataclass(frozen=True)
class Tokenizer:
    delimiter: str = ""  # Empty in free form.
    decimal_marks: str = "."

    @property
    def patterns(self) -> dict[str, str]:
        """The pattern of each kind of cell, in order of precedence."""
        fraction = rf"[{self.decimal_marks}][0-9]+"
        return {
            "date": rf"{DATE},?[ \tT_]+{_CLOCK}"
            rf"(?:{fraction}|:[0-9]{{3}})?{_HALF_DAY}(?:Z|[-+][0-9]{{2}}:?[0-9]{{2}})?",
            "clock": rf"(?:{_CLOCK}(?:{fraction}|:[0-9]{{1,6}})?|[0-9]+:[0-9]{{2}}{fraction})",
            "number": rf"-?[0-9]+(?:{fraction}(?:[Ee][-+][0-9]+)?)?(?:[mun]?s)?",
            "token": rf"(?:[A-Fa-f]*[0-9]{_WORD_CHARACTER}*|[A-Fa-f]+[HXhx]?)",
        }

    def split_rows(self, lines: list[tuple[int, str]]) -> list[Row]:
        """Return the rows of the indexed `lines` that have at least two columns."""
        if self.delimiter:
            cell_lists = ((index, self.split_cells(line)) for index, line in lines)
            rows = [Row(index, cells, [""] * (len(cells) + 1)) for index, cells in cell_lists]
        else:
            scanner = self._compile_scanner()
            rows = [_scan_line(scanner, index, line) for index, line in lines]
        return [row for row in rows if len(row.cells) >= 2]

    def split_cells(self, line: str) -> list[str]:
        with suppress(csv.Error):
            reader = csv.reader([line], delimiter=self.delimiter, skipinitialspace=True)
            return [cell.strip() for cell in next(reader, [])]
        return []

    def _compile_scanner(self) -> re.Pattern[str]:
        date, clock, number, _ = self.patterns.values()
        # Bytes joined by a colon or a point are not a clock or a decimal number.
        byte_run = rf"{HEX}{{2}}(?P<mark>[:.-]){HEX}{{2}}(?:(?P=mark){HEX}{{2}}){{2,}}\b"
        return re.compile(
            rf"(?P<bytes>{byte_run})|(?P<word>{WORD})"
            rf"|(?:{date}|{clock}|(?<![\w-]){number})\b|{_WORD_CHARACTER}+",
            re.ASCII,
        )


def select_sample_lines(lines: list[str], ignored_pattern: str) -> list[tuple[int, str]]:
    """Return the first lines that may be frames, and others spread evenly over the rest."""
    ignored = re.compile(ignored_pattern)
    candidates = [
        (index, line)
        for index, line in enumerate(lines)
        if len(line) <= _MAX_LINE_LENGTH and not ignored.search(line)
    ]
    rest = candidates[_CONSECUTIVE_ROW_COUNT:]
    # An odd stride does not select one side of alternating requests and replies.
    return candidates[:_CONSECUTIVE_ROW_COUNT] + rest[:: len(rest) // _SPREAD_ROW_COUNT | 1]


def iter_tokenizers(lines: list[str]) -> Iterator[Tokenizer]:
    """Yield the tokenizers that may apply to `lines`, the most specific first."""
    for delimiter in _DELIMITERS:
        if 2 * sum(line.count(delimiter) >= 2 for line in lines) > len(lines):
            yield Tokenizer(delimiter, "." if delimiter == "," else ".,")
    comma_count = sum(
        line.count(",") <= 2 and bool(re.search(r"(?<![,.\w])\d+,\d+(?![,.\w])", line))
        for line in lines
    )
    if comma_count > 0.8 * len(lines):
        yield Tokenizer("", ".,")
    yield Tokenizer()


def _scan_line(scanner: re.Pattern[str], line_index: int, line: str) -> Row:
    cells: list[str] = []
    gaps: list[str] = []
    position = 0
    for match in scanner.finditer(line):
        if not match["word"]:
            parts = match[0].split(match["mark"]) if match["bytes"] else [match[0]]
            cells += parts
            gaps += [line[position : match.start()], *[match["mark"]] * (len(parts) - 1)]
            position = match.end()
    return Row(line_index, cells, [*gaps, line[position:]])
