"""Parsing blocks of CSV rows. After the first, numeric columns go to a `SpillFile` as numbers.

The first block stays text, and is the evidence for each column's type and the decimal sign.
"""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field

import polars as pl

from canfuse.errors import InputError
from canfuse.logs.source import LogSource
from canfuse.logs.tables.cells import has_decimal_points, to_numbers, uses_decimal_comma
from canfuse.logs.tables.spill import SpillFile

EXTRA_INDEX = -1  # Of the column that collects the cells beyond the header.
_MIN_EVIDENCE_BYTES = 4 << 20
_EVIDENCE_ROW_COUNT = 1000


@dataclass
class BlockParser:
    source: LogSource
    separator: str
    text_indices: Collection[int] | None  # Columns that stay text. None: all of them.
    spill_file: SpillFile | None = None
    _numeric_names: set[str] = field(default_factory=set)
    _decimal_sign: str = ""  # Empty while it is unknown.
    _evidence: pl.DataFrame | None = None

    def parse_block(
        self, block: bytes, indices: list[int], first_row: int
    ) -> tuple[int, pl.DataFrame]:
        """Return the row count and the cells that stay text. A column's name is its index."""
        names = [str(index) for index in (*indices, EXTRA_INDEX)]
        if self._evidence is not None and self.spill_file is None:
            self._select_numeric_columns(self._evidence)
            self.spill_file = SpillFile(self.source.temporary_directory)
        numeric_names = [name for name in names if name in self._numeric_names]
        if self.spill_file is None or not numeric_names:
            cells = self._read_csv(block, names, [])
            if self.text_indices is not None and len(block) >= _MIN_EVIDENCE_BYTES:
                self._evidence = cells
            return len(cells), cells
        if self._decimal_sign == "." or b"." not in block:
            with suppress(InputError):
                cells = self._read_csv(block, names, numeric_names)
                self.spill_file.append(first_row, cells.select(numeric_names))
                return len(cells), cells.drop(numeric_names)
        cells = self._read_csv(block, names, [])
        text = pl.col(numeric_names).str.strip_chars()
        if self._decimal_sign != ".":  # A point may group thousands.
            text = pl.when(~text.str.contains(".", literal=True)).then(text)
        if self._decimal_sign == ",":
            text = text.str.replace(",", ".", literal=True)
        numbers = cells.select(text.cast(pl.Float64, strict=False))
        self.spill_file.append(first_row, numbers)
        return len(cells), cells.with_columns(
            pl.when(column.is_null()).then(pl.col(column.name)) for column in numbers
        )

    def _select_numeric_columns(self, cells: pl.DataFrame) -> None:
        sample = list(cells.gather_every(len(cells) // _EVIDENCE_ROW_COUNT + 1))
        has_decimal_comma = True  # Unless the sample decides, such cells stay text.
        with suppress(InputError):
            has_decimal_comma = uses_decimal_comma(self.source, sample, ",")
            self._decimal_sign = "," if has_decimal_comma else "." * has_decimal_points(sample)
        for column in sample:
            numbers, non_numeric = to_numbers(column, decimal_comma=has_decimal_comma)
            is_castable = numbers.count() < 2 * column.str.contains(r"^[-+\s\d.,eE]*\d\s*$").sum()
            is_numeric = numbers.count() > non_numeric.count() and is_castable
            is_text = int(column.name) in (EXTRA_INDEX, *(self.text_indices or ()))
            if not is_text and (is_numeric or not (numbers.count() or non_numeric.count())):
                self._numeric_names.add(column.name)

    def _read_csv(self, block: bytes, names: list[str], numeric_names: list[str]) -> pl.DataFrame:
        schema = dict.fromkeys(names, pl.String()) | dict.fromkeys(numeric_names, pl.Float64())
        try:
            return pl.read_csv(
                f"{self.separator.join(names)}\n".encode() + block,
                separator=self.separator,
                schema=pl.Schema(schema),
                encoding="utf8" if block.isascii() else "utf8-lossy",
                truncate_ragged_lines=True,
                decimal_comma=self._decimal_sign == "," and self.separator != ",",
            )
        except pl.exceptions.PolarsError as error:
            cause = str(error).partition("\n")[0][:150]
            raise self.source.make_error(
                f"its rows cannot be read ({cause}).", hint="Check its quotes."
            ) from error
