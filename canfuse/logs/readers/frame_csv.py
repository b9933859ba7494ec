"""CSV with one frame per row: SavvyCAN, cabana, panda, python-can, CANedge and others."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import polars as pl

from canfuse.errors import InputError
from canfuse.logs.frames import BITRATE_SWITCH, ERROR, FD, REMOTE, Frames, format_channel_name
from canfuse.logs.readers.frame_columns import LENGTH_KEYS, FrameDialect, infer_frame_dialect
from canfuse.logs.readers.text import (
    IS_HEX,
    LINE,
    FrameHeader,
    TextFormat,
    parse_with_fallback,
    read_text_frames,
    remove_substrings,
    to_seconds,
)
from canfuse.logs.source import LogSource
from canfuse.logs.tables.layout import TableLayout, find_layout, normalize_name
from canfuse.logs.text_frames.dialects import find_dialect
from canfuse.logs.text_frames.reader import has_split_time, is_text_frame_log

_DIALECTS = (
    FrameDialect("time_stamp", "id", "d1", length="len", ticks_per_s=1_000_000),  # SavvyCAN
    FrameDialect("time", "addr", "data", bare_id_base=10),  # cabana
    FrameDialect("time", "messageid", "message", length="messagelength"),  # panda
    FrameDialect("timestamp", "arbitration_id", "data", is_base64=True),  # python-can
    FrameDialect("timestampepoch", "id", "databytes", "buschannel", "datalength"),  # CANedge
)
_GROUPED_TIMESTAMP = r'^"(-?[0-9]{1,3})' + r"(?:[,.]([0-9]{3}))?" * 5 + '"'
_EXTENDED_KEYS = ("extended", "ide")
_FLAGS = {"remote": REMOTE, "rtr": REMOTE, "error": ERROR, "edl": FD, "brs": BITRATE_SWITCH}
# As spreadsheets in several languages write it.
_TRUE_VALUES = ("1", "true", "wahr", "vrai", "verdadero", "vero", "waar")


def is_frame_csv(source: LogSource) -> bool:
    """Return False for a table whose radix, columns or time unit the text reader must infer."""
    if _find_known_layout(source):
        return True
    if find_dialect(source).title:
        return False
    try:
        inferred = infer_frame_dialect(source)
    except InputError:
        if is_text_frame_log(source):
            return False
        raise
    if not inferred or has_split_time(source):
        return False
    header, dialect = inferred
    index = header.time_column_index
    times = [row[index] for row in header.layout.sample_rows if row[index:]]
    is_tick_count = dialect.ticks_per_s == 1 and all(map(str.isdigit, times))
    return not (is_tick_count and is_text_frame_log(source))


def read_frame_csv(source: LogSource) -> Iterator[Frames]:
    layout, dialect = _resolve_dialect(source)
    keys = layout.keys
    time_index = keys.index(dialect.time)
    source.time_unit_s = 1 / dialect.ticks_per_s
    source.has_integer_timestamps = not any(
        re.search("[.,]", row[time_index]) for row in layout.sample_rows if row[time_index:]
    )
    candidate_keys = (dialect.can_id, dialect.bus, dialect.length, *_EXTENDED_KEYS, *_FLAGS)
    header_keys = [name for name in candidate_keys if name and name in keys]
    last_index = max(map(keys.index, (dialect.time, *header_keys)))
    if dialect.has_byte_columns and not dialect.byte_indices and keys.index("d1") < last_index:
        raise source.make_error(
            "its data bytes are not the last columns.", hint="Move them to the end."
        )
    ignored_pattern = rf"(?i)^\W*(?:$|{re.escape(layout.header[0])}\W)".replace(r"\ ", " ")
    text_format = TextFormat(
        partial(_split_fields, layout, dialect, header_keys),
        partial(_parse_header, dialect, header_keys),
        LINE.str.contains(ignored_pattern),
        header_line_count=layout.header_line_index + 1,
        ticks_per_s=dialect.ticks_per_s,
        truncation_pattern=r"[,;\t|][0-9A-Fa-f]$" if dialect.has_byte_columns else "",
    )
    return read_text_frames(source, text_format)


def _resolve_dialect(source: LogSource) -> tuple[TableLayout, FrameDialect]:
    """Return the layout and dialect, and set `source.time_column` and `is_time_unit_assumed`."""
    if (layout := _find_known_layout(source)) and (dialect := _find_known_dialect(layout.header)):
        source.time_column = layout.header[layout.keys.index(dialect.time)]
        source.is_time_unit_assumed = True
        if dialect.has_byte_columns:  # Spreadsheets and converters rename the length column.
            length_key = next((name for name in LENGTH_KEYS if name in layout.keys), "")
            dialect = replace(dialect, length=length_key)
        return layout, dialect
    if not (inferred := infer_frame_dialect(source)):
        raise source.make_error(
            "it is no longer a table of CAN frames.", hint="Restore the original file."
        )
    header, dialect = inferred
    source.time_column, unit = header.names[header.time_column_index]
    column = header.time_column_index
    time_texts = (row[column] for row in header.layout.sample_rows if row[column:])
    # A spreadsheet may write 820500 ms as 820.500.
    may_be_grouped = all(re.fullmatch(r"[0-9]{1,3}[.,][0-9]{3}", text) for text in time_texts)
    source.is_time_unit_assumed = not unit if dialect.ticks_per_s == 1 else may_be_grouped
    return header.layout, dialect


def _find_known_layout(source: LogSource) -> TableLayout | None:
    return find_layout(source, lambda cells: _find_known_dialect(cells) is not None)


def _find_known_dialect(header: list[str]) -> FrameDialect | None:
    keys = set(map(normalize_name, header))
    return next(
        (dialect for dialect in _DIALECTS if {dialect.time, dialect.can_id, dialect.data} <= keys),
        None,
    )


def _split_fields(
    layout: TableLayout, dialect: FrameDialect, header_keys: list[str], lines: pl.LazyFrame
) -> pl.LazyFrame:
    keys, separator = layout.keys, layout.separator
    data_index = keys.index(dialect.data)
    are_bytes_last = dialect.has_byte_columns and not dialect.byte_indices
    field_count = data_index + 1 if are_bytes_last else len(keys) + 1

    def get_field(name: str) -> pl.Expr:
        return pl.col(f"field_{keys.index(name)}")

    def select_fields(
        line: pl.Expr, time: pl.Expr, digits: pl.Expr, lines: pl.LazyFrame
    ) -> pl.LazyFrame:
        return lines.select(line.str.splitn(separator, field_count).struct.unnest()).with_columns(
            time_s=time,
            header=pl.concat_str(map(get_field, header_keys), separator="\t"),
            hex=digits,
        )

    data, time, is_canonical = get_field(dialect.data), get_field(dialect.time), IS_HEX
    if dialect.byte_indices:
        names = [f"field_{index}" for index in dialect.byte_indices]
        data = pl.concat_str(names, separator=separator, ignore_nulls=True).str.replace_all(
            "0[xX]", ""
        )
    if dialect.is_base64:
        fast_hex = slow_hex = data.str.decode("base64", strict=False).bin.encode("hex")
        is_canonical = pl.col("hex").is_not_null()
    elif dialect.has_byte_columns:
        padded = pl.element().str.zfill(2)
        byte = pl.when(pl.element().str.len_bytes() <= 2).then(padded).otherwise(pl.lit("??"))
        fast_hex = remove_substrings(data, separator)
        slow_hex = data.fill_null("").str.extract_all(r"[\w.+]+").list.eval(byte).list.join("")
        text_length = data.str.strip_chars_end(separator).str.len_bytes()
        is_canonical = 3 * pl.col("hex").str.len_bytes() == 2 * (
            text_length + 1
        )  # Two digits each.
    else:
        fast_hex, slow_hex = data.str.strip_prefix("0x"), data.str.replace_all("0[xX]|[:-]", "")
    # Spreadsheets add quotes, spaces and decimal commas, and drop leading zeros.
    normalized_line = LINE
    if dialect.time == "time_stamp" and dialect.ticks_per_s == 1_000_000:
        # The timestamps are integers, so a comma or point is a thousands separator.
        normalized_line = LINE.str.replace(_GROUPED_TIMESTAMP, "$1$2$3$4$5$6")
    elif separator == ",":
        normalized_line = LINE.str.replace(r'"(-?[0-9]+),([0-9]+)"', "$1.$2")
    normalized_line = normalized_line.str.replace_all(r'[" \u00a0]', "")
    fast_time_s = time.cast(pl.Float64, strict=False)
    return parse_with_fallback(
        lines,
        lambda lines: select_fields(LINE, fast_time_s, fast_hex, lines).with_columns(
            is_canonical=is_canonical
        ),
        partial(select_fields, normalized_line, to_seconds(time), slow_hex),
    )


def _parse_header(dialect: FrameDialect, header_keys: list[str], text: str) -> FrameHeader | None:
    values = (value.strip(' "').removesuffix(".0") for value in text.lower().split("\t"))
    cells = dict(zip(header_keys, values, strict=False))
    flags = sum({flag for name, flag in _FLAGS.items() if cells.get(name) in _TRUE_VALUES})
    id_text = cells[dialect.can_id].rstrip("xh")
    try:
        can_id = int(id_text, 16 if id_text.startswith("0x") else dialect.bare_id_base)
        length = int(cells.get(dialect.length, -1))
    except ValueError:
        return None
    if dialect.length == "dlc" and length > 8:
        length = -1  # A code or a length, so the bytes are counted.
    return FrameHeader(
        format_channel_name(cells.get(dialect.bus, "0").replace(" ", "")),
        can_id,
        cells[dialect.can_id].endswith("x")
        or any(cells.get(name) in _TRUE_VALUES for name in _EXTENDED_KEYS),
        flags,
        0 if flags & REMOTE else length,
        may_be_fd=True,
    )
