"""Vector's ASC text format: `0.015991 1  18EBFF00x  Rx  d 8 01 A0 0F A6 60 3B D1 40`.

python-can drops negative times and does not accumulate relative ones, so it is not used here.
"""

import re
from collections.abc import Iterator
from functools import partial

import polars as pl

from canfuse.errors import InputError
from canfuse.logs.frames import (
    BITRATE_SWITCH,
    ERROR,
    FD,
    FD_LENGTHS,
    REMOTE,
    Frames,
    format_channel_name,
)
from canfuse.logs.readers.text import (
    LINE,
    DeltaTimeAccumulator,
    FrameHeader,
    TextFormat,
    read_text_frames,
    remove_substrings,
    to_seconds,
)
from canfuse.logs.source import LogSource
from canfuse.logs.tables.times import parse_date_times

_BASE = re.compile(
    r"^\s*base\s+(hex|dec)\b(?:\s+timestamps\s+(\w+))?", re.MULTILINE | re.IGNORECASE
)
_TIME = r"^\s*(?P<time>-?[0-9]+[.,][0-9]+)"
_CLASSIC = r"[0-9]+\s+\w+\s+[RT]x\s+(?:d\s+\w+|r)"
_FD = r"CANFD\s+[0-9]+\s+[RT]x\s+\w+\s+(?:[a-z_]\S*\s+)?[01]\s+[01]\s+\w+\s+[0-9]+"
_ERROR = r"(?:CANFD\s+)?[0-9]+\s+(?:[RT]x\s+)?ErrorFrame"
_HEADER = rf"(?P<header>{_CLASSIC}|{_ERROR}|{_FD})"
_BYTES = {16: r"(?:[ \t]+[0-9a-f]{2}\b)*", 10: r"(?:[ \t]+[0-9]{1,3}\b)*"}
_HEX_BY_DECIMAL = {f"{value:0{width}}": f"{value:02X}" for value in range(256) for width in (1, 3)}
# Matches a frame, also a truncated one. Other events, such as statistics, are ignored.
_FRAME_PREFIX = (
    r"(?i)^\s*-?[0-9][0-9.,]*(?:\s+(?:CANFD\s+[0-9]+|[0-9]+\s+\S+)\s+[RT]x\b"
    r"|(?:\s+CANFD)?(?:\s+[0-9]+(?:\s+[0-9a-f]+x?)?(?:\s+[RT])?)?\s*$)"
)
_DATE = r"(?im)^\s*{}\s+[^\W\d]+,?\s+(.+?)\s*$"


def is_asc(source: LogSource) -> bool:
    frame = re.compile(rf"{_TIME}\s+(?:{_CLASSIC}|{_FD})\b", re.MULTILINE | re.IGNORECASE)
    return any(frame.match(line) or _BASE.match(line) for line in source.head_lines)


def read_asc(source: LogSource) -> Iterator[Frames]:
    base_match = _BASE.search(source.head_text)
    base = 10 if base_match and base_match[1].lower() == "dec" else 16
    accumulator = (
        DeltaTimeAccumulator()
        if base_match and (base_match[2] or "").lower() == "relative"
        else None
    )
    pattern = rf"(?i-u){_TIME}(?:\s+{_HEADER}\b(?P<hex>{_BYTES[base]}))?".replace(r"\S", "[!-~]")

    has_stated_ids = " ID = " in source.head_text
    source.time_unit_s = 1

    def split_fields(lines: pl.LazyFrame) -> pl.LazyFrame:
        digits = remove_substrings(pl.col("hex"), " \t")
        if base == 10:
            hex_byte = pl.element().replace_strict(_HEX_BY_DECIMAL, default="??")
            digits = pl.col("hex").str.extract_all("[0-9]+").list.eval(hex_byte).list.join("")
        # With a database, CANoe writes the message name instead of the id, and appends the id.
        stated_id = LINE.str.extract(r" ID = ([0-9]+x?)") if has_stated_ids else pl.lit("")
        fields = lines.select(LINE.str.extract_groups(pattern).struct.unnest(), id=stated_id)
        fields = fields.select("header", "id", hex=digits, time_s=to_seconds(pl.col("time")))
        byte_count = pl.col("hex").str.len_bytes() // 2
        fields = fields.with_columns(
            header=pl.concat_str("header", pl.col("id").fill_null(""), byte_count, separator="|")
        )
        return accumulator.accumulate_times(fields) if accumulator else fields

    text_format = TextFormat(
        split_fields, partial(_parse_header, base), ~LINE.str.contains(_FRAME_PREFIX)
    )
    return read_text_frames(source, text_format)


def read_origin_s(source: LogSource) -> float | None:
    """Return the wall-clock time of timestamp 0, or None if the file continues another."""
    text = source.head_text
    if re.search(r"(?i)//\s*[0-9.]*[1-9][0-9.]*\s+previous log file", text):
        return None
    trigger_match = re.search(_DATE.format("begin triggerblock"), text)
    date_match = trigger_match if trigger_match and "Start of measurement" in text else None
    if not (date_match := date_match or re.search(_DATE.format("date"), text)):
        return None
    # The year may follow the time of day, as in `Sep 30 03:06:13.191 pm 2017`.
    date_text = re.sub(r"^(.+?) (\d+:\S+(?: [ap]m)?) (\d{4})$", r"\1 \3 \2", date_match[1].lower())
    try:
        return float(parse_date_times(source, "date", pl.Series([date_text])).time_s[0])
    except InputError:
        return None


def _parse_header(base: int, text: str) -> FrameHeader | None:
    """Parse `HEADER|ID|BYTE_COUNT`, where ID is the line's `ID =` value, if any."""
    if not text:
        return None
    text, stated_id, byte_count = text.lower().rsplit("|", 2)
    tokens = text.split()
    is_fd = tokens[0] == "canfd"
    bus = format_channel_name(tokens[is_fd])
    if tokens[-1] == "errorframe":
        return FrameHeader(bus, 0, flags=ERROR, length=0)
    name = tokens[3 if is_fd else 1]
    try:
        if stated_id and not name[0].isdigit():
            name, can_id = stated_id, int(stated_id.removesuffix("x"))
        else:
            can_id = int(name.removesuffix("x"), base)
        if is_fd:
            length = int(tokens[-1])
            is_remote = not length and tokens[-2] != "0"
            flags = REMOTE if is_remote else FD | BITRATE_SWITCH * int(tokens[-4])
        elif tokens[-1] == "r":
            flags, length = REMOTE, 0
        else:
            length = _resolve_length(tokens[-1], base, int(byte_count))
            flags = FD if length > 8 else 0
    except ValueError:
        return None
    return FrameHeader(bus, can_id, name.endswith("x"), flags, length)


def _resolve_length(dlc: str, base: int, byte_count: int) -> int:
    """Return the payload length of a `d DLC` line that has `byte_count` bytes.

    In classic CAN the codes 9 to 15 mean eight bytes. Converters write CAN FD frames in the same
    form, with the code or the length, in decimal or hexadecimal.
    """
    code = int(dlc, base)
    values = {code, int(dlc) if dlc.isdigit() else code}
    if byte_count in values | {FD_LENGTHS[value] for value in values if value < len(FD_LENGTHS)}:
        return byte_count if byte_count in FD_LENGTHS else min(code, 8)
    return code if code > 15 else min(code, 8)
