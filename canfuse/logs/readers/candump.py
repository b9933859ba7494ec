"""candump's log format, `(1714817730.0) can0 0AA#1A6F`, and screen format, `can0 0AA [2] 1A 6F`."""

import re
from collections.abc import Iterable, Iterator
from functools import partial

import polars as pl

from canfuse.logs.clock_options import read_clock_options
from canfuse.logs.frames import (
    BITRATE_SWITCH,
    ERROR,
    ERROR_ID_BIT,
    FD,
    MAX_EXTENDED_ID,
    MAX_STANDARD_ID,
    REMOTE,
    Frames,
)
from canfuse.logs.readers.candump_blocks import parse_regular_block
from canfuse.logs.readers.text import (
    IS_HEX,
    LINE,
    DeltaTimeAccumulator,
    FrameHeader,
    TextFormat,
    parse_with_fallback,
    read_text_frames,
    remove_substrings,
    split_once,
    to_seconds,
)
from canfuse.logs.source import LogSource
from canfuse.logs.text_frames.radix import resembles_decimal

_LOG_LINE = re.compile(r"^[ \t]*\(-?[0-9.,]+\)[ \t]+\S+[ \t]+([0-9A-Fa-f]{1,9})#", re.MULTILINE)
_LOG_HEADER = re.compile(r"\s+(\S+)\s+([0-9A-Fa-f]{1,8})(?:([Rr])|#([0-9A-Fa-f]))?")
# After the first #: a remote marker or FD flags, the payload, a raw DLC and a direction.
_LOG_TAIL = r"^(?:(?P<kind>[Rr]|#[0-9A-Fa-f]))?(?P<hex>[0-9A-Fa-f]*)(?:_\w)?(?:\s+[RTrt])?\s*$"
_SCREEN_HEADER = r"\s*(\S+)\s+(?:[RT]X\s+(\S)\s+\S\s+)?([0-9A-Fa-f]{1,8})\s+\[([0-9]{1,2})"
_MIN_UNPADDED_ID_COUNT = 3  # Fewer distinct ids often have no letter in hexadecimal too.
_SCREEN_LINE = re.compile(rf"\s*(?:\(([^)]*)\))?{_SCREEN_HEADER}\]")


def is_candump_log(source: LogSource) -> bool:
    text = source.head_text
    ids = (match[1] for match in _LOG_LINE.finditer(text))
    return _LOG_LINE.search(text) is not None and not _has_decimal_ids(ids)


def _has_decimal_ids(ids: Iterable[str]) -> bool:
    """Return whether `ids` have no letter, and some differ from what candump writes.

    It writes three hexadecimal digits up to 7FF, or eight. The inferring reader takes other logs.
    """
    distinct = set()
    for text in ids:
        if not text.isdigit():
            return False
        distinct.add(text)
    return resembles_decimal(distinct) or any(
        (len(text) <= 4 and 800 <= int(text) <= MAX_STANDARD_ID)
        or len(text) > 8
        or (len(text) < 3 and len(distinct) >= _MIN_UNPADDED_ID_COUNT)
        for text in distinct
    )


def read_candump_log(source: LogSource) -> Iterator[Frames]:
    source.time_unit_s = 1
    text_format = TextFormat(_split_log, _parse_log_header, parse_block=parse_regular_block)
    return read_text_frames(source, text_format)


def is_candump_screen(source: LogSource) -> bool:
    # Other tools print `[8]` too, with a timestamp in the interface's column or with other bytes.
    matches = list(filter(None, map(_SCREEN_LINE.match, source.head_lines)))
    is_screen = 2 * sum(map(_is_screen_frame, matches)) > len(matches)
    return is_screen and not _has_decimal_ids(match[4] for match in matches)


def _is_screen_frame(match: re.Match[str]) -> bool:
    tail = rf"\s*remote|(?:\s+[0-9A-Fa-f]{{2}}){{{int(match[5])}}}(?:\s|$)"
    has_interface = match[1] or re.fullmatch(r"[A-Za-z][\w.-]*", match[2])
    return bool(has_interface and re.match(tail, match.string[match.end() :]))


def read_candump_screen(source: LogSource) -> Iterator[Frames]:
    time_texts = [match[1] for match in map(_SCREEN_LINE.match, source.head_lines) if match]
    if not any(time_texts):
        raise source.make_error(
            "this candump output has no timestamps.", hint="Record with `candump -L`."
        )
    time_s = pl.DataFrame({"time": time_texts}).select(_parse_time_s()).to_series()
    # `-td` prints deltas in the same format as `-tz` prints times, but deltas are not monotonic.
    has_delta_times = (time_s < 100).all() and (time_s.diff() < 0).sum() > len(time_s) / 5
    has_delta_times &= source.is_legacy or not read_clock_options(source).order
    source.time_unit_s = 1
    split = partial(_split_screen, DeltaTimeAccumulator() if has_delta_times else None)
    # `-e` explains each error frame in indented lines.
    ignored = LINE.str.contains(r"^\s*$|^\t[a-z]")
    return read_text_frames(source, TextFormat(split, _parse_screen_header, ignored))


def _split_log(lines: pl.LazyFrame) -> pl.LazyFrame:
    def split_fast(lines: pl.LazyFrame) -> pl.LazyFrame:
        return _split_line(lines, "#").rename({"tail": "hex"}).with_columns(is_canonical=IS_HEX)

    def split_slow(lines: pl.LazyFrame) -> pl.LazyFrame:
        tail = pl.col("tail").str.extract_groups(_LOG_TAIL).struct.unnest()
        return (
            _split_line(lines, "#")
            .select(_parse_time_s(), "header", tail)
            .with_columns(pl.col("header") + pl.col("kind").fill_null(""))
        )

    return parse_with_fallback(lines, split_fast, split_slow)


def _split_line(lines: pl.LazyFrame, separator: str) -> pl.LazyFrame:
    """Split into `time`, `header` and the `tail` after `separator`; add `time_s` if numeric."""
    return (
        lines.select(split_once(LINE, separator, "front", "tail"))
        .select(split_once(pl.col("front"), ")", "time", "header"), "tail")
        .with_columns(
            time_s=pl.col("time").str.strip_chars_start(" (").cast(pl.Float64, strict=False)
        )
    )


def _parse_log_header(text: str) -> FrameHeader | None:
    if not (match := _LOG_HEADER.fullmatch(text)):
        return None
    bus, id_text, remote, fd_flags = match.groups()
    can_id = int(id_text, 16)
    flags = REMOTE * bool(remote) | ERROR * bool(can_id & ERROR_ID_BIT)
    if fd_flags:
        flags |= FD | BITRATE_SWITCH * (int(fd_flags, 16) & 1)
    return FrameHeader(bus, can_id & MAX_EXTENDED_ID, len(id_text) > 3, flags, 0 if remote else -1)


def _parse_time_s() -> pl.Expr:
    text = pl.col("time").str.strip_chars(" \t(")
    dates = pl.when(text.str.contains(":", literal=True)).then(text)
    date_times = dates.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", strict=False, time_unit="us")
    return to_seconds(text).fill_null(date_times.dt.epoch("us") / 1e6).alias("time_s")


def _split_screen(accumulator: DeltaTimeAccumulator | None, lines: pl.LazyFrame) -> pl.LazyFrame:
    tail = pl.col("tail")

    def split_fast(lines: pl.LazyFrame) -> pl.LazyFrame:
        return (
            _split_line(lines, "]")
            .with_columns(hex=remove_substrings(tail, " "))
            .with_columns(is_canonical=IS_HEX)
        )

    def split_slow(lines: pl.LazyFrame) -> pl.LazyFrame:
        remote = pl.when(tail.str.contains("remote", literal=True)).then(pl.lit("R"))
        return _split_line(lines, "]").select(
            _parse_time_s(),
            header=pl.concat_str("header", remote, ignore_nulls=True),
            hex=remove_substrings(
                tail.str.extract(r"^(?:[ \t]+[0-9A-Fa-f]{2}(?-u:\b))*", 0), " \t"
            ),
        )

    fields = parse_with_fallback(lines, split_fast, split_slow)
    return accumulator.accumulate_times(fields) if accumulator else fields


def _parse_screen_header(text: str) -> FrameHeader | None:
    if not (match := re.fullmatch(f"{_SCREEN_HEADER}(R?)", text)):
        return None
    bus, bitrate_switch, id_text, length, remote = match.groups()
    # Only CAN FD lengths are printed with two digits.
    type_marker = remote or (f"#{bitrate_switch == 'B':d}" if len(length) == 2 else "")
    header = _parse_log_header(f" {bus} {id_text}{type_marker}")
    return header._replace(length=int(length)) if header and not remote else header
