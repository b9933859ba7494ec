"""The numbers of a large table in a temporary file, so that memory holds one column at a time."""

import tempfile
import weakref
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from canfuse.arrays import Floats, Ints

_MAX_BUFFERED_CELL_COUNT = 16_000_000


class _Part(NamedTuple):
    byte_offset: int  # Of the values. Unless the part is dense, their row indices follow them.
    value_count: int
    rows: range


class SpillFile:
    """Stores blocks of consecutive rows by column. A column's name is its index in the table."""

    def __init__(self, directory: Path | None) -> None:
        self._file = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._blocks: list[pl.DataFrame] = []
        self._rows = range(0)
        self._parts: dict[int, list[_Part]] = {}

    def append(self, first_row: int, block: pl.DataFrame) -> None:
        if self._blocks and (
            block.columns != self._blocks[0].columns or first_row != self._rows.stop
        ):
            self.flush()
        self._rows = range(self._rows.start if self._blocks else first_row, first_row + len(block))
        self._blocks.append(block)
        if len(self._rows) * block.width > _MAX_BUFFERED_CELL_COUNT:
            self.flush()

    def flush(self) -> None:
        for column in pl.concat(self._blocks, rechunk=False) if self._blocks else ():
            if count := column.count():
                part = _Part(self._file.tell(), count, self._rows)
                self._parts.setdefault(int(column.name), []).append(part)
                self._file.write(column.drop_nulls().to_numpy().data)
                if count < len(column):
                    self._file.write(
                        column.is_not_null().arg_true().cast(pl.UInt32).to_numpy().data
                    )
        self._blocks = []

    def get_column(self, index: int) -> SpilledColumn | None:
        return SpilledColumn(self, self._parts[index]) if index in self._parts else None

    def read_array(self, byte_offset: int, dtype: type[np.generic], count: int) -> np.ndarray:
        self._file.seek(byte_offset)
        return np.frombuffer(self._file.read(count * np.dtype(dtype).itemsize), dtype)


@dataclass(frozen=True)
class SpilledColumn:
    file: SpillFile
    parts: list[_Part] = field(default_factory=list)

    def __len__(self) -> int:
        return sum(part.value_count for part in self.parts)

    def read_rows(self) -> Ints:
        return np.concatenate([self._read_part_rows(part) for part in self.parts])

    def read_values(self) -> Floats:
        return np.concatenate([self._read_part_values(part) for part in self.parts])

    def get_value(self, row: int) -> float | None:
        for part in self.parts:
            if row in part.rows and len(
                matches := np.flatnonzero(self._read_part_rows(part) == row)
            ):
                return float(self._read_part_values(part)[matches[0]])
        return None

    def _read_part_values(self, part: _Part) -> Floats:
        return self.file.read_array(part.byte_offset, np.float64, part.value_count)

    def _read_part_rows(self, part: _Part) -> Ints:
        if part.value_count == len(part.rows):
            return np.arange(part.rows.start, part.rows.stop)
        byte_offset = part.byte_offset + 8 * part.value_count
        indices = self.file.read_array(byte_offset, np.uint32, part.value_count)
        return indices.astype(np.int64) + part.rows.start
