"""Extraction of the fields of a text frame log's lines, and parsing of their times and bytes."""

import re

import numpy as np
import polars as pl
import polars.selectors as cs
from numpy.typing import NDArray

from canfuse.logs.clock_options import ClockOptions
from canfuse.logs.readers.text import LINE, to_seconds
from canfuse.logs.source import LogSource
from canfuse.logs.tables.times import parse_date_times
from canfuse.logs.text_frames.layout import ID, Layout
from canfuse.logs.text_frames.pattern import build_canonical_pattern, build_line_pattern
from canfuse.logs.text_frames.split_time import infer_fraction_digit_count

_DIGIT_VALUES = np.array(
    [int(chr(code), 16) if chr(code) in "0123456789abcdefABCDEF" else 255 for code in range(256)],
    np.uint8,
)
_INVALID_BYTE, _LINE_END = 256, 257
_HEX_PAIRS = np.frombuffer(bytes(range(256)).hex().encode() + b"??\r\n", np.uint16)


class FieldExtractor:
    """Applies the patterns of a `Layout`. `sample` holds the fields of the layout's own frames."""

    def __init__(self, source: LogSource, layout: Layout, options: ClockOptions) -> None:
        self._source, self._layout, self._options = source, layout, options
        self._dialect = layout.dialect
        self._time_text = self._build_time_text()
        self._pattern = build_line_pattern(layout)
        self.groups: list[str] = re.findall(r"\(\?P<(\w+)>", self._pattern)
        self._canonical_pattern = build_canonical_pattern(layout, self.groups)
        fields = self._apply_pattern(pl.DataFrame({"line": layout.lines}), self._pattern)
        self.sample = fields.with_row_index().drop_nulls(cs.matches("^(id|time)$"))
        self.time_kind = self._select_time_kind()

    def count_header_lines(self) -> int:
        """Exclude the lines of numbers just before the first frame, which are corrupt frames."""
        count = int(self.sample["index"][0])
        while count and not self._dialect.title:
            words = re.findall(r"\w+", self._layout.lines[count - 1])
            number_count = sum(bool(re.fullmatch(ID, word)) and word[0].isdigit() for word in words)
            if 2 * number_count <= len(words):
                break
            count -= 1
        return count

    def extract_fields(self, lines: pl.DataFrame) -> pl.DataFrame:
        """Return a column for each of `groups`, which is null in a line that is not a frame."""
        fields = self._apply_pattern(lines, self._canonical_pattern or self._pattern)
        if self._canonical_pattern and len(rows := fields["id"].is_null().arg_true()):
            others = self._apply_pattern(lines[rows], self._pattern)
            fields = pl.DataFrame([column.scatter(rows, others[column.name]) for column in fields])
        return fields

    def parse_times(self, texts: pl.Series) -> pl.Series:
        """Return ticks for numbers, and seconds for clocks and dates."""
        if not texts.count():
            return texts.cast(pl.Float64)
        if self.time_kind in ("date", "text"):
            parsed = parse_date_times(self._source, "time", texts.str.to_lowercase(), self._options)
            return pl.Series(parsed.time_s)
        text = pl.col("time")
        if self.time_kind == "clock":
            time = _parse_clock_s(text, self.sample["time"])
        elif self.time_kind == "compact":
            time = self._parse_compact_time_s(text)
        else:
            time = to_seconds(text.str.strip_chars_end("muns"))
        return texts.to_frame("time").lazy().select(time).collect().to_series()

    def _parse_compact_time_s(self, text: pl.Expr) -> pl.Expr:
        """Parse the last digits of YYYYMMDDhhmmssfff. The header's start time has the others."""
        match = re.search(self._dialect.start_pattern, self._source.head_text)
        start = "".join(match.groups()) if match else "19700101000000"
        digit_count = len(re.sub(r"\D", "", self.sample["time"][0]))
        digits = start[: max(17 - digit_count, 0)] + text.str.replace_all(r"[^0-9]", "")
        return (
            digits.str.to_datetime("%Y%m%d%H%M%S%3f", strict=False, time_unit="ms").dt.epoch("ms")
            / 1e3
        )

    def _apply_pattern(self, lines: pl.DataFrame, pattern: str) -> pl.DataFrame:
        line = LINE
        if self._dialect.events:
            line = pl.when(~LINE.str.contains(self._dialect.events)).then(LINE)
        groups = lines.lazy().select(line.str.extract_groups(pattern).struct.unnest())
        if "time" in self.groups:
            groups = groups.with_columns(time=self._time_text)
        return groups.collect(engine="streaming")

    def _build_time_text(self) -> pl.Expr:
        """Return the timestamp's text, joined from the groups `date`, `time` and `fraction`."""
        layout, text = self._layout, pl.col("time")
        if (index := layout.roles.get("fraction")) is not None:
            digit_count = infer_fraction_digit_count(
                layout.payload.columns[index], layout.get_name(index), layout.get_name(index - 1)
            )
            if not digit_count:
                raise self._source.make_error(
                    f"column {layout.payload.get_cell_index(index) + 1} in line "
                    f"{layout.first_line_index + 1} is a fraction of the time, in an unknown unit.",
                    hint="Replace both columns with one time in seconds.",
                )
            digits = pl.col("fraction").str.strip_chars()
            is_valid = digits.str.contains(f"^[0-9]{{1,{digit_count}}}$")
            text = (
                text.str.strip_chars() + "." + pl.when(is_valid).then(digits.str.zfill(digit_count))
            )
        if "date" in layout.roles:
            text = pl.col("date").str.strip_chars() + " " + text
        return text

    def _select_time_kind(self) -> str:
        if (index := self._layout.roles.get("time")) is None:
            return "none"
        if "date" in self._layout.roles:
            return "date"
        return "compact" if self._dialect.start_pattern else self._layout.get_kind(index)


def _parse_clock_s(text: pl.Expr, sample: pl.Series) -> pl.Expr:
    """Parse `mm:ss.f`, `h:mm:ss.f` or `h:m:s:N`, where N counts units of its widest value."""
    colon_count = sample[0].count(":")
    parts = text.str.replace(",", ".", literal=True).str.splitn(":", colon_count + 1)
    weights = [60.0, 1.0] if colon_count == 1 else [3600.0, 60.0, 1.0]
    if colon_count == 3:
        weights.append(0.1 ** max(3, *(len(cell.rpartition(":")[2]) for cell in sample)))
    terms = [
        parts.struct[index].cast(pl.Float64, strict=False) * weight
        for index, weight in enumerate(weights)
    ]
    return sum(terms[1:], terms[0])


def convert_to_hex(payloads: pl.Series, radix: int) -> pl.Series:
    """Rewrite separated bytes of up to three digits in `radix` as packed hexadecimal digits."""
    text = f"   {payloads.str.join('\n').item()}\n".encode()
    if b"x" in text or b"X" in text:
        text = text.replace(b"0x", b"").replace(b"0X", b"")
    codes = np.frombuffer(text, np.uint8)
    digits = np.frombuffer(text.translate(_DIGIT_VALUES.tobytes()), np.uint8)
    is_digit = digits < 16
    is_end = codes == ord("\n")
    is_end[:-1] |= is_digit[:-1] & ~is_digit[1:]
    ends = np.flatnonzero(is_end)
    ones, tens, hundreds = (digits[ends - shift].astype(np.uint16) for shift in range(3))
    tens *= (has_tens := tens < 16)
    hundreds *= has_tens & (hundreds < 16)
    indices: NDArray[np.uint16] = ones + radix * tens
    indices += radix**2 * hundreds
    indices[(indices > 255) | (ones >= radix) | (tens >= radix) | (hundreds >= radix)] = (
        _INVALID_BYTE
    )
    indices[ones == 255] = _LINE_END
    return pl.read_lines(_HEX_PAIRS[indices].tobytes(), name="hex").to_series()
