"""A Parquet table as CSV text, so that the one table reader finds its time column and units."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
import polars as pl
import polars.selectors as cs

from canfuse.errors import InputError
from canfuse.logs.source import PARQUET_MAGIC

METADATA_KEY = "canfuse.columns"
_FIRST_BATCH_CELL_COUNT = 200_000  # Format detection reads only the first batch.
_BATCH_CELL_COUNT = 16_000_000
_BLOCK_CELL_COUNT = 1_000_000
_MAX_CELLS_PER_BYTE = 1000
_MAX_STRUCT_DEPTH = 8


class ColumnMetadata(msgspec.Struct, frozen=True):
    """What an export states about a column, by name, under `METADATA_KEY`."""

    unit: str = ""
    estimated: bool = False


def render_parquet(path: Path, add_warning: Callable[[str], None]) -> Iterator[bytes]:
    """Yield the header and the rows in blocks. Floats keep their exact values."""
    try:
        table = _flatten_columns(pl.scan_parquet(path, glob=False), add_warning)
        names = table.collect_schema().names()
        row_count = table.select(pl.len()).collect().item() if names else 0
        if row_count * len(names) > _MAX_CELLS_PER_BYTE * path.stat().st_size + _BATCH_CELL_COUNT:
            raise InputError(
                f"{path.name} has over {_MAX_CELLS_PER_BYTE} cells per byte, which is the limit."
            )
        if metadata := _read_metadata(path):
            # An apostrophe marks a state, even if its name is a number.
            table = table.with_columns(("'" + cs.string().as_expr()).name.keep())
            names = [_format_name(name, metadata.get(name)) for name in names]
        header = pl.DataFrame([names], orient="row").write_csv(include_header=False).encode()
        start, cell_count = 0, _FIRST_BATCH_CELL_COUNT
        while start < row_count:
            batch = table.slice(start, cell_count // len(names) + 1).collect()
            if batch.is_empty():
                raise pl.exceptions.NoDataError("it has fewer rows than it states")
            for rows in batch.iter_slices(_BLOCK_CELL_COUNT // len(names) + 1):
                yield header + rows.write_csv(include_header=False).encode()
                header = b""
            start, cell_count = start + len(batch), _BATCH_CELL_COUNT
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        cause = str(error).partition("\n")[0][:100]
        raise InputError(
            f"{path.name} is a truncated or damaged Parquet file ({cause}).", "Copy it again."
        ) from error


def _flatten_columns(table: pl.LazyFrame, add_warning: Callable[[str], None]) -> pl.LazyFrame:
    """Return the columns that have a text form, with the fields of structs as `PARENT.FIELD`."""
    for _ in range(_MAX_STRUCT_DEPTH):
        if structs := table.select(cs.struct()).collect_schema().names():
            table = table.unnest(structs, separator=".")
    unsupported = cs.nested() | cs.binary() | cs.object()
    if names := table.select(unsupported).collect_schema().names():
        add_warning(f"its columns of lists or bytes were skipped: {', '.join(names[:10])}.")
    durations = table.select(cs.duration()).collect_schema().names()
    return (
        table.drop(unsupported)
        .with_columns(cs.duration().dt.total_nanoseconds() / 1e9, cs.float().cast(pl.Float64))
        .rename({name: f"{name} (s)" for name in durations})
    )


def list_estimated_columns(path: Path) -> list[str]:
    """Return the columns that an export marks as estimated. Any other file has none."""
    with path.open("rb") as file:
        is_parquet = file.read(len(PARQUET_MAGIC)) == PARQUET_MAGIC
    metadata = _read_metadata(path) if is_parquet else {}
    return [name for name, column in metadata.items() if column.estimated]


def _read_metadata(path: Path) -> dict[str, ColumnMetadata]:
    with path.open("rb") as file, suppress(KeyError, msgspec.DecodeError):
        text = pl.read_parquet_metadata(file)[METADATA_KEY]
        return msgspec.json.decode(text, type=dict[str, ColumnMetadata])
    return {}


def _format_name(name: str, metadata: ColumnMetadata | None) -> str:
    """Return a header cell from which the reader gets exactly `name`, and the unit."""
    if metadata is None or not (metadata.unit or name.endswith((")", "]"))):
        return name
    return f"{name} [{metadata.unit.translate(dict.fromkeys(b'()[]'))}]"
