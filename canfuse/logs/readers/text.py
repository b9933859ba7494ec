"""The shared parser of text frame logs. Each format supplies a `TextFormat`.

A log has millions of lines but few distinct headers (bus, id and flags). So polars splits each line
into three fields, and Python parses each distinct header once.
"""

import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl

from canfuse.arrays import Bools
from canfuse.logs.frames import (
    EXTENDED,
    FD,
    IS_FD_LENGTH,
    MAX_EXTENDED_ID,
    MAX_STANDARD_ID,
    Frames,
    index_buses,
)
from canfuse.logs.source import BLOCK_BYTES, LogSource, remove_color_codes
from canfuse.threads import iter_in_threads

LINE = pl.col("line")
IS_HEX = ~pl.col("hex").str.contains("[^0-9A-Fa-f]")
_MAX_LINE_BYTES = 1 << 20
_MAX_WORKERS = 4  # More would parse faster than one thread can read and store the blocks.
_NUMPY_BLOCK_BYTES = 2 << 20  # The temporary arrays of `parse_block` then fit in the CPU cache.
_MIN_PEER_COUNT = 2  # Earlier frames of an id that establish its length.
_FIELDS = ("time_s", "header", "hex")

# Maps the column `line` to `time_s`, `header` and `hex` (the payload's digits), row by row.
FieldSplitter = Callable[[pl.LazyFrame], pl.LazyFrame]


class FrameHeader(NamedTuple):
    bus: str
    can_id: int
    extended: bool = False
    flags: int = 0
    length: int = -1  # -1 unless the format states it. Bytes past it are padding.
    may_be_fd: bool = False  # The format has no CAN FD flag, so it is inferred from the length.


@dataclass(frozen=True)
class TextFormat:
    split_fields: FieldSplitter
    parse_header: Callable[[str], FrameHeader | None]
    # Matches the non-frame lines that are skipped without a warning.
    ignored: pl.Expr = field(default_factory=lambda: LINE.str.contains(r"^\s*$"))
    header_line_count: int = 0
    ticks_per_s: float = 1  # Divisor that converts the `time_s` field to seconds.
    truncation_pattern: str = ""  # Matches a truncated last line that still parses as a frame.
    # A faster parser, which returns one frame per line or None. Blocks must be independent.
    parse_block: Callable[[bytes], Frames | None] | None = None


class _SplitBlock(NamedTuple):
    lines: pl.DataFrame
    fields: pl.DataFrame
    ends_in_newline: bool


@dataclass
class DeltaTimeAccumulator:
    """Cumulative sum across blocks, for formats with delta timestamps."""

    total_s: float = 0.0

    def accumulate_times(self, fields: pl.LazyFrame) -> pl.LazyFrame:
        # Integer nanoseconds, so that rounding errors do not accumulate.
        deltas_ns = (pl.col("time_s") * 1e9).round()
        table = fields.with_columns(time_s=self.total_s + deltas_ns.cum_sum() / 1e9).collect()
        if len(times_s := table["time_s"].drop_nulls()):
            self.total_s = times_s[-1]
        return table.lazy()


def read_text_frames(source: LogSource, text_format: TextFormat) -> Iterator[Frames]:
    """Yield blocks of frames. Skip invalid lines, and report their count in a warning."""
    line_offset, invalid_count, first_invalid_line = text_format.header_line_count, 0, 0
    source.first_frame_line = text_format.header_line_count + 1
    for block in _split_blocks(source, text_format):
        if isinstance(block, Frames):
            line_offset += len(block)
            yield block
            continue
        lines, table, ends_in_newline = block
        frames, is_frame = _parse_block(
            source, text_format, lines, table, ends_in_newline=ends_in_newline
        )
        if len(frames) < len(lines):
            skipped = lines.with_row_index().filter(pl.Series(~is_frame))
            invalid_indices = skipped.filter(~text_format.ignored)["index"]
            if len(invalid_indices) and not invalid_count:
                first_invalid_line = line_offset + invalid_indices[0] + 1
            invalid_count += len(invalid_indices)
        line_offset += len(lines)
        if len(frames):
            yield frames
    source.invalid_line_count = invalid_count
    if invalid_count == 1:
        source.add_warning(
            f"line {first_invalid_line} is truncated or is not a frame, and was skipped."
        )
    elif invalid_count:
        source.add_warning(
            f"{invalid_count:,} lines are truncated or are not frames, and were skipped. "
            f"The first is line {first_invalid_line}."
        )


def parse_with_fallback(
    lines: pl.LazyFrame, fast_path: FieldSplitter, slow_path: FieldSplitter
) -> pl.LazyFrame:
    """Apply `fast_path`, then `slow_path` to lines without `is_canonical` or `time_s`."""
    needs_fallback = ~(pl.col("is_canonical") & pl.col("time_s").is_not_null()).fill_null(False)
    fields = (
        fast_path(lines).select(*_FIELDS, needs_fallback=needs_fallback).collect(engine="streaming")
    )
    if not len(rows := fields["needs_fallback"].arg_true()):
        return fields.lazy()
    fallback_fields = slow_path(lines.collect()[rows].lazy()).collect(engine="streaming")
    return pl.LazyFrame([fields[name].scatter(rows, fallback_fields[name]) for name in _FIELDS])


def split_once(text: pl.Expr, separator: str, before: str, after: str) -> pl.Expr:
    return text.str.splitn(separator, 2).struct.rename_fields([before, after]).struct.unnest()


def remove_substrings(text: pl.Expr, substrings: str) -> pl.Expr:
    for character in substrings:
        text = text.str.replace_all(character, "", literal=True)
    return text


def to_seconds(text: pl.Expr) -> pl.Expr:
    return text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)


def _iter_line_blocks(source: LogSource, size_bytes: int) -> Iterator[bytes]:
    """Yield blocks of whole lines. An unterminated last line ends the last block."""
    lines = remainder = b""
    for block in source.iter_text_blocks(size_bytes):
        text = block if block.isascii() else _normalize_unicode(block)
        if b"\0" in text:  # A power failure leaves NUL bytes instead of the last lines.
            text = re.sub(rb"\0+", b"?", text)
        end = text.rfind(b"\n") + 1
        if end:
            if lines:
                yield lines
            lines = b"".join((remainder, memoryview(text)[:end]))
        # No frame reaches `_MAX_LINE_BYTES`, so only an invalid line is truncated.
        remainder = (text[end:] if end else remainder + text)[:_MAX_LINE_BYTES]
    if lines or remainder:
        yield lines + remainder


def _normalize_unicode(block: bytes) -> bytes:
    """Apply NFKC, which converts no-break spaces and full-width digits to ASCII."""
    return unicodedata.normalize("NFKC", block.decode("utf-8-sig", "replace")).encode()


def _split_blocks(source: LogSource, text_format: TextFormat) -> Iterator[Frames | _SplitBlock]:
    """Yield each block's frames if `text_format.parse_block` reads it, and else its fields."""
    skip_count = text_format.header_line_count

    def split_block(block: bytes) -> Frames | _SplitBlock | None:
        nonlocal skip_count
        if text_format.parse_block and (frames := text_format.parse_block(block)):
            return frames
        lines = pl.read_lines(remove_color_codes(block), name="line")
        lines, skip_count = lines[skip_count:], max(skip_count - len(lines), 0)
        if lines.is_empty():
            return None
        fields = text_format.split_fields(lines.lazy()).select(
            "time_s",
            pl.col("header").fill_null("").cast(pl.Categorical(pl.Categories.random())),
            pl.col("hex").fill_null("?"),
        )
        fields = fields.with_columns(
            digits=pl.col("hex").str.len_bytes(), word=_parse_payload_word(0)
        )
        return _SplitBlock(lines, fields.collect(engine="streaming"), block.endswith(b"\n"))

    # Headers and delta timestamps need the blocks in order, and polars has threads of its own.
    max_workers, size_bytes = (
        (_MAX_WORKERS, _NUMPY_BLOCK_BYTES) if text_format.parse_block else (1, BLOCK_BYTES)
    )
    blocks = _iter_line_blocks(source, size_bytes)
    return filter(None, iter_in_threads(split_block, blocks, max_workers))


def _parse_block(
    source: LogSource,
    text_format: TextFormat,
    lines: pl.DataFrame,
    table: pl.DataFrame,
    *,
    ends_in_newline: bool,
) -> tuple[Frames, Bools]:
    codes = table["header"].to_physical().to_numpy().astype(np.intp)
    unique_headers = table["header"].unique()
    headers = {
        code: header
        for code, text in zip(unique_headers.to_physical(), unique_headers, strict=True)
        if (header := text_format.parse_header(text)) and 0 <= header.can_id <= MAX_EXTENDED_ID
    }
    has_invalid_bus = any("\ufffd" in header.bus for header in headers.values())
    if has_invalid_bus and (error := source.find_decode_error()):
        source.add_warning(t"{error}")
        if not source.is_legacy:
            for code, header in headers.items():
                headers[code] = header._replace(bus=header.bus.replace("\ufffd", "_"))
    buses, bus_indices = index_buses(source, (header.bus for header in headers.values()))
    lookup_table = np.zeros((5, codes.max() + 1), np.int64)
    for code, (bus, can_id, extended, flags, header_length, _) in headers.items():
        full_id = can_id | EXTENDED * (extended or can_id > MAX_STANDARD_ID)
        lookup_table[:, code] = (1, bus_indices[bus], full_id, flags, min(header_length, 255))
    has_header, bus_index, can_ids, frame_flags, stated_length = (
        row.astype(dtype)[codes]
        for row, dtype in zip(
            lookup_table, (bool, np.uint8, np.uint32, np.uint8, np.int16), strict=True
        )
    )

    time_s = table["time_s"].to_numpy() / text_format.ticks_per_s
    digit_counts = np.minimum(table["digits"].to_numpy(), 500).astype(np.int16)
    is_stated = stated_length >= 0
    length = np.where(is_stated, stated_length, digit_counts >> 1).astype(np.uint8)
    is_valid = (
        has_header
        & np.isfinite(time_s)
        & (digit_counts >> 1 >= length)
        & (is_stated | (digit_counts & 1 == 0))
    )
    if any(header.may_be_fd for header in headers.values()):
        frame_flags[length > 8] |= FD
    is_valid &= (length <= 8) | ((frame_flags & FD != 0) & IS_FD_LENGTH[length])
    if (
        not ends_in_newline
        and text_format.truncation_pattern
        and re.search(text_format.truncation_pattern, lines["line"][-1])
    ):
        is_valid[-1] = False
    if not ends_in_newline and not is_stated[-1]:
        # A truncation between two bytes would parse as a shorter frame.
        peer_lengths = length[:-1][(is_valid & (codes == codes[-1]))[:-1]]
        matches_peers = len(peer_lengths) >= _MIN_PEER_COUNT and (peer_lengths == length[-1]).all()
        is_valid[-1] &= matches_peers or length[-1] == (64 if frame_flags[-1] & FD else 8)

    max_length = int(length.max(initial=1, where=is_valid))
    words = np.empty((len(table), -(-max_length // 8)), ">u8")
    for index in range(words.shape[1]):
        word = table.select(_parse_payload_word(index)).to_series() if index else table["word"]
        read_bits = 4 * np.clip(digit_counts - 16 * index, 0, 16).astype(np.uint8)
        unused_bits = 64 - 8 * np.clip(length.astype(np.int16) - 8 * index, 0, 8).astype(np.uint8)
        if word.has_nulls():
            is_valid &= word.is_not_null().to_numpy() | (unused_bits == 64)
        value = word.fill_null(0).to_numpy() << (64 - read_bits)
        words[:, index] = (value >> unused_bits) << unused_bits if is_stated.any() else value
    frames = Frames(time_s, bus_index, can_ids, frame_flags, length, words.view(np.uint8), buses)
    return (frames if is_valid.all() else frames.select_rows(is_valid)), is_valid


def _parse_payload_word(index: int) -> pl.Expr:
    """Parse 64-bit word `index` of the payload, or null if it is not hexadecimal."""
    digits = pl.col("hex").str.slice(16 * index, 16)
    return digits.str.to_integer(base=16, dtype=pl.UInt64, strict=False)
