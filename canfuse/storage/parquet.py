"""Parquet files that carry a JSON document in their metadata."""

from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

if TYPE_CHECKING:
    import polars as pl

METADATA_KEY = "canfuse"


def read_parquet_document[Document](
    path: Path, document_type: type[Document]
) -> tuple[pl.DataFrame, Document] | None:
    """Return the table and the document of `path`, or None if it is absent or corrupt."""
    if not path.is_file():
        return None
    import polars as pl

    try:
        content = path.read_bytes()
        encoded_document = pl.read_parquet_metadata(content)[METADATA_KEY]
        return pl.read_parquet(content), msgspec.json.decode(encoded_document, type=document_type)
    except (
        OSError,
        KeyError,
        msgspec.DecodeError,
        pl.exceptions.PolarsError,
        pl.exceptions.PanicException,
    ):
        return None
