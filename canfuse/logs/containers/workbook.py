"""The largest sheet of an .xlsx workbook as CSV text, for the one table reader."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path

import polars as pl

from canfuse.errors import InputError
from canfuse.logs.containers.archive import open_archive
from canfuse.storage.cache import get_file_signature

MAX_SHEET_CELL_COUNT = 100_000_000
_BLOCK_CELL_COUNT = 1_000_000
_BLOCK_BYTES = 8 << 20
_CELL_REFERENCE = re.compile(rb"""\br=["']([A-Za-z]{1,9})([0-9]{1,18})""")
_TIME_OF_DAY_DATE = r"^1899-12-3[01] "  # The date that a time of day has in a spreadsheet.


def render_workbook(path: Path, add_warning: Callable[[str], None]) -> Iterator[bytes]:
    sheet, name, other_names = _load_largest_sheet(path, get_file_signature(path))
    if other_names:
        add_warning(
            f"only its largest sheet, '{name}', was read, and not {', '.join(other_names)}."
        )
    for rows in sheet.iter_slices(_BLOCK_CELL_COUNT // max(sheet.width, 1) + 1):
        # One column holds the lines of a CSV file that the spreadsheet did not split.
        text = rows.write_csv(
            include_header=False, quote_style="never" if sheet.width == 1 else "necessary"
        )
        yield text.encode()


@lru_cache(maxsize=1)
def _load_largest_sheet(path: Path, _signature: object) -> tuple[pl.DataFrame, str, list[str]]:
    """Return the cells as text, the sheet's name, and the names of the other non-empty sheets."""
    import fastexcel

    _validate_extent(path)
    try:
        workbook = fastexcel.read_excel(path.read_bytes())
        sheets = [
            workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
            for name in workbook.sheet_names
        ]
        largest = max(sheets, key=lambda sheet: sheet.height * sheet.width)
        cells = largest.to_polars().select(pl.all().str.replace(_TIME_OF_DAY_DATE, ""))
    except (fastexcel.FastExcelError, ValueError) as error:
        cause = str(error).partition("\n")[0][:100]
        raise InputError(
            f"{path.name} is a damaged workbook ({cause}).", "Save it again."
        ) from error
    other_names = [f"'{sheet.name}'" for sheet in sheets if sheet is not largest and sheet.height]
    return cells, largest.name, other_names


def _validate_extent(path: Path) -> None:
    """Raise InputError for a distant cell, since a sheet is loaded as a dense rectangle."""
    with open_archive(path) as archive:
        for name in archive.namelist():
            row_count, last_column, remainder = 0, b"", b""
            with archive.open(name) as member:
                while block := member.read(_BLOCK_BYTES):
                    if references := _CELL_REFERENCE.findall(remainder + block):
                        columns, rows = map(set, zip(*references, strict=True))
                        row_count = max(row_count, *map(int, rows))
                        last_column = max(last_column, *columns, key=_get_column_number)
                    remainder = block[-40:]
            if row_count * _get_column_number(last_column) > MAX_SHEET_CELL_COUNT:
                raise InputError(
                    f"{path.name} has a sheet that extends to {last_column.decode()}{row_count}, "
                    f"and the limit is {MAX_SHEET_CELL_COUNT:,} cells.",
                    "Save it as CSV.",
                )


def _get_column_number(letters: bytes) -> int:
    return sum((code - 64) * 26**power for power, code in enumerate(letters.upper()[::-1]))
