"""Reading a text frame log with the pattern, radix and time unit inferred from its first lines."""

import re
from collections.abc import Iterator
from functools import cached_property, lru_cache

import numpy as np
import polars as pl

from canfuse.errors import InputError
from canfuse.hints import Message, Option
from canfuse.logs.clock_options import read_clock_options
from canfuse.logs.frames import EXTENDED, REMOTE, Frames, format_channel_name
from canfuse.logs.readers.text import LINE, FrameHeader, TextFormat, read_text_frames
from canfuse.logs.source import LogSource
from canfuse.logs.text_frames.dialects import Dialect, find_dialect
from canfuse.logs.text_frames.fields import FieldExtractor, convert_to_hex
from canfuse.logs.text_frames.inference import infer_layout
from canfuse.logs.text_frames.layout import Layout
from canfuse.logs.text_frames.payload import has_hex_mark, is_zero_padded
from canfuse.logs.text_frames.radix import infer_data_radix, infer_id_radix, resembles_decimal
from canfuse.logs.text_frames.time_unit import (
    UNITS_S,
    SampleTiming,
    find_stated_unit_s,
    is_diagnostic_id,
)

_RADICES = {"hex": 16, "dec": 10}
_RADIX_NAMES = {16: "hexadecimal", 10: "decimal"}
_NOT_NEGATED = r"\b(?![\"']?\s*[:=]\s*(?:false|no|n)\b)"
# `x|` introduces the hexadecimal payload in the logs of USBCAN adapters.
_EXTENDED_WORD = re.compile(rf"\b(?:x(?!\|)|xr|ext|extended|xtd|扩展帧|\d?[rt]29){_NOT_NEGATED}")
_REMOTE_WORD = re.compile(rf"\b(?:[sx]r|rtr|remote|远程帧){_NOT_NEGATED}")
_BUS_WORD = re.compile(r"\b((?:v|sl)?can) ?(\d+)\b|\b(\d)[rt](?:11|29)\b|\bch(\d)\b")
_TRUE_VALUES = ("1", "9", "t", "true", "y", "yes", "x", "ext", "extended", "r", "rtr")
_NON_HEADER_GROUPS = ("date", "time", "fraction", "data")
_RADIX_ROW_COUNT = 1000
_FIELD_SEPARATOR = "\x1f"


def is_text_frame_log(source: LogSource) -> bool:
    return _find_layout(source, ()) is not None


def has_split_time(source: LogSource) -> bool:
    """Return whether `source` is a frame log whose timestamps span several columns."""
    layout = _find_layout(source, ())
    return layout is not None and not layout.roles.keys().isdisjoint(("date", "fraction"))


def read_text_frame_log(source: LogSource) -> Iterator[Frames]:
    """Yield the frames. Raise InputError, naming an option, for what the lines leave ambiguous."""
    return _Reader(source).read_frames()


def validate_inference(source: LogSource) -> None:
    """Raise InputError unless the lines confirm the inferred id radix and time unit.

    Only an import calls this, so that a stricter rule does not invalidate stored drives.
    """
    _Reader(source).validate_inference()


def _find_layout(source: LogSource, stated_cells: tuple[tuple[str, int], ...]) -> Layout | None:
    if source.head_text.count("\0") > len(source.head_text) / 2:
        return None
    return _infer_cached_layout(source.head_text, find_dialect(source), stated_cells)


@lru_cache(maxsize=2)  # An import detects the format, and then reads the file.
def _infer_cached_layout(
    text: str, dialect: Dialect, stated_cells: tuple[tuple[str, int], ...]
) -> Layout | None:
    lines = text.replace("\xa0", " ").split("\n")
    # The last line may be truncated.
    return infer_layout(lines[:-1] if len(lines) > 10 else lines, dialect, dict(stated_cells))


class _Reader:
    def __init__(self, source: LogSource) -> None:
        source.accepts_layout = True
        self._source = source
        self._options = read_clock_options(source)
        self._layout = self._select_layout()
        self._dialect = self._layout.dialect
        self._extractor = FieldExtractor(source, self._layout, self._options)
        self._sample = self._extractor.sample
        if self._sample.is_empty():
            raise self._make_error(
                "its lines resemble CAN frames, but no layout fits them", "data:N"
            )
        self._header_groups = [
            name for name in self._extractor.groups if name not in _NON_HEADER_GROUPS
        ]
        self._header_line_count = self._extractor.count_header_lines()
        self._stated_radices = {
            role: _RADICES[value] for role, value in self._options.layout if value in _RADICES
        }
        self._data_radix, self._id_radix = self._select_radices()
        self._time_kind = self._extractor.time_kind
        self._unit_s = self._find_stated_unit_s() or self._infer_unit_s()

    def validate_inference(self) -> None:
        is_radix_inferred = not self._find_stated_id_radix(self._data_radix)
        if is_radix_inferred and self._id_radix == 16 and resembles_decimal(self._sample["id"]):
            raise self._make_id_radix_error()
        if not (self._find_stated_unit_s() or self._timing.is_confirmed(self._unit_s)):
            raise self._make_unit_error()
        # A spreadsheet may write 820500 ms as 820.500, which then has the rates of seconds.
        may_be_grouped = self._unit_s < 1 and self._count_decimals() == 3
        if may_be_grouped and not self._options.unit_s and self._timing.infer_unit_s() == 1:
            raise self._make_unit_error()

    def read_frames(self) -> Iterator[Frames]:
        source, payload = self._source, self._layout.payload
        is_number = self._time_kind == "number"
        source.time_unit_s = self._unit_s if is_number else None
        source.has_dates = self._time_kind in ("date", "text")
        source.is_time_of_day = self._time_kind == "clock"
        if not self._dialect.title:
            source.add_warning(self._describe_inference())
        is_padded = payload.is_packed or is_zero_padded(payload.tokens)
        text_format = TextFormat(
            self._split_fields,
            self._parse_header,
            LINE.str.contains(self._dialect.ignored_pattern)
            | LINE.is_in(self._layout.lines[: self._header_line_count]),
            self._header_line_count,
            round(1 / self._unit_s, 6),
            "" if is_padded else rf"\W\w{{1,{1 if self._data_radix == 16 else 2}}}$",
        )
        return read_text_frames(source, text_format)

    def _make_error(self, cause: str, *option_values: str) -> InputError:
        """Return an error whose hint offers each of `option_values`."""
        options = [
            part for value in option_values for part in (" or ", self._options.make_option(value))
        ]
        return self._source.make_error(f"{cause}.", hint=t"Import with {Message(*options[1:])}.")

    def _make_id_radix_error(self) -> InputError:
        line = f"line {self._header_line_count + 1}"
        cause = f"the id {self._sample['id'][0]} in {line} may be hexadecimal or decimal"
        return self._make_error(cause, "id:hex", "id:dec")

    def _make_unit_error(self) -> InputError:
        time = f"the time {self._sample['time'][0]} in line {self._header_line_count + 1}"
        cause = f"the frame rate does not determine the unit of {time}"
        return self._make_error(cause, "s", "ms", "100us", "us")

    def _select_layout(self) -> Layout:
        source = self._source
        stated = tuple(
            (role, int(value) - 1) for role, value in self._options.layout if value.isdigit()
        )
        if not (layout := _find_layout(source, stated)):
            raise source.make_error(
                t"its lines are not CAN frames with {self._options.make_option()}."
                if stated
                else "it is no longer a log of CAN frames.",
                hint="Count the columns from 1." if stated else "Restore the original file.",
            )
        time_index = layout.roles.get("time")
        if (
            time_index is not None
            and layout.has_name(time_index, "time")
            and not self._options.value
        ):
            source.time_column = layout.get_name(time_index)
            if (column_options := read_clock_options(source, source.time_column)).value:
                self._options = column_options
        line = f"line {layout.first_line_index + 1}"
        for role, indices in layout.ambiguities.items():
            numbers = [
                1 + (i if role == "data" else layout.payload.get_cell_index(i)) for i in indices
            ]
            choices = [f"{role}:{number}" for number in numbers]
            cause = f"the {role} in {line} may be column {' or '.join(map(str, numbers))}"
            if role == "length":
                cause = f"column {numbers[0]} in {line} may be the length or the bus"
                choices.append(f"bus:{numbers[0]}")
            raise self._make_error(cause, *choices)
        if time_index is None and not self._options.rate_hz:
            raise source.make_error(
                f"its CAN frames, from {line} on, have no timestamps.",
                hint=t"Record them with timestamps. If they are evenly spaced, state their rate, "
                t"as in {self._options.make_option('1000Hz')}.",
            )
        return layout

    def _select_radices(self) -> tuple[int, int]:
        layout, dialect = self._layout, self._dialect
        line = f"line {self._header_line_count + 1}"
        tokens = (
            self._sample["data"]
            .unique(maintain_order=True)
            .head(_RADIX_ROW_COUNT)
            .str.extract_all(r"\w+")
            .explode()
            .drop_nulls()
            .to_list()
        )
        data_radix = (
            16
            if layout.payload.is_packed
            else (self._stated_radices.get("data") or dialect.radix or infer_data_radix(tokens))
        )
        if not data_radix:
            cause = f"the bytes from {line} on may be hexadecimal or decimal"
            raise self._make_error(cause, "data:hex", "data:dec")
        id_radix = self._find_stated_id_radix(data_radix) or infer_id_radix(
            self._sample["id"].to_list(), data_radix
        )
        if not id_radix:
            raise self._make_id_radix_error()
        return data_radix, id_radix

    def _find_stated_id_radix(self, data_radix: int) -> int | None:
        """Return the radix that an option, the dialect or the column's name states."""
        name = self._layout.get_name(self._layout.roles["id"])
        has_hex_id = any(map(has_hex_mark, self._sample["id"].unique()))
        return (
            self._stated_radices.get("id")
            or self._dialect.radix
            or (data_radix if self._dialect.has_one_radix else None)
            or (16 if name.endswith(("hex", "_h")) else None)
            or (10 if name.endswith("dec") and not has_hex_id else None)
        )

    def _find_stated_unit_s(self) -> float | None:
        """Return the tick that an option, the dialect, a suffix or a header states."""
        layout, dialect = self._layout, self._dialect
        if self._time_kind != "number":
            return 1.0
        texts = self._sample["time"]
        index, row = layout.roles["time"], layout.payload.rows[-1]
        suffix = re.match(r" ?(?:[munµμ]s|sec)\b", "".join(row.gaps[index + 1 : index + 2]))
        header_name = re.search(
            r"(?i)time\w* ?[(\[][\w. ]+[)\]]|time_\w+|millis|micros",
            " ".join(layout.lines[: self._header_line_count][-3:]),
        )
        names = (
            texts[0].lstrip("-0123456789.,"),
            suffix and suffix[0],
            layout.get_name(index),
            header_name[0] if header_name and "fraction" not in layout.roles else "",
        )
        unit_s = (
            self._options.unit_s
            or (None if self._count_decimals() else dialect.integer_unit_s)
            or dialect.unit_s
            or next(filter(None, map(find_stated_unit_s, filter(None, names))), None)
        )
        return unit_s or (1.0 if self._options.rate_hz else None)

    def _count_decimals(self) -> int:
        fractions = self._sample["time"].str.extract(r"[.,]([0-9]+)").drop_nulls()
        return max(map(len, fractions), default=0)

    @cached_property
    def _timing(self) -> SampleTiming:
        streams = self._sample.select(
            pl.concat_str(pl.col("^(id|bus)$"), separator=" ").rank("dense")
        )
        ids = (self._parse_id(text.lower()) for text in self._sample["id"].unique())
        return SampleTiming(
            self._extractor.parse_times(self._sample["time"]).fill_null(0).to_numpy(),
            streams.to_series().to_numpy().astype(np.int64),
            self._count_decimals(),
            is_poll=all(is_diagnostic_id(can_id & ~EXTENDED) for can_id in ids if can_id),
        )

    def _infer_unit_s(self) -> float:
        if not (unit_s := self._timing.infer_unit_s()):
            raise self._make_unit_error()
        return unit_s

    def _describe_inference(self) -> Message:
        layout = self._layout
        unit = next(
            (name for name, unit_s in UNITS_S.items() if unit_s == self._unit_s),
            f"{self._unit_s:g} s",
        )
        notes = {
            "time": f" ({unit})" if self._time_kind == "number" else "",
            "id": f" ({_RADIX_NAMES[self._id_radix]})",
        }
        columns = [
            (layout.payload.get_cell_index(index), role + notes.get(role, ""))
            for role, index in layout.roles.items()
        ]
        columns.append((layout.payload.start, f"data ({_RADIX_NAMES[self._data_radix]})"))
        listing = ", ".join(f"{index + 1} {text}" for index, text in sorted(columns))
        example = Option("unit", f"{self._options.name}=us")
        return Message(
            t"its format was inferred from line {self._header_line_count + 1} on. Its columns "
            t"are {listing}. An option such as {example} corrects that."
        )

    def _split_fields(self, lines: pl.LazyFrame) -> pl.LazyFrame:
        fields = self._extractor.extract_fields(lines.collect())
        header = [pl.col(name).fill_null("") for name in self._header_groups]
        emptiness = pl.when(pl.col("data").is_null()).then(pl.lit("empty")).otherwise(pl.lit(""))
        fields = fields.select(
            "data",
            time="time" if "time" in self._extractor.groups else pl.lit("0"),
            header=pl.concat_str(*header, emptiness, separator=_FIELD_SEPARATOR),
        )
        data = fields["data"].fill_null("")
        if not self._layout.payload.is_packed:
            data = convert_to_hex(data, self._data_radix)
        return pl.LazyFrame(
            {
                "time_s": self._extractor.parse_times(fields["time"]),
                "header": fields["header"],
                "hex": data,
            }
        )

    def _parse_id(self, text: str) -> int | None:
        try:
            return int(text.rstrip("xh"), 16 if text.startswith("0x") else self._id_radix)
        except ValueError:
            return None

    def _parse_header(self, text: str) -> FrameHeader | None:
        *cells, is_empty = text.lower().split(_FIELD_SEPARATOR)
        fields = dict(zip(self._header_groups, map(str.strip, cells), strict=False))
        words = " ".join(cell for name, cell in fields.items() if name.startswith("words"))
        id_text = fields["id"]
        if (can_id := self._parse_id(id_text)) is None:
            return None
        try:
            length = int(fields.get("length", "-1"), 16)
        except ValueError:
            return None
        bus = fields.get("bus", "").replace(" ", "")
        if not bus and (match := _BUS_WORD.search(words)):
            bus = "".join(filter(None, match.groups()))
        # Arduino's MCP2515 libraries mark a 29-bit id with bit 31, as SocketCAN does.
        is_extended = can_id & EXTENDED or id_text.endswith("x") or _EXTENDED_WORD.search(words)
        is_remote = fields.get("remote") in _TRUE_VALUES or (
            is_empty and (_REMOTE_WORD.search(words) or (length > 0 and "r" in words.split()))
        )
        return FrameHeader(
            format_channel_name(bus or "0"),
            can_id & ~EXTENDED,
            bool(is_extended) or fields.get("extended") in _TRUE_VALUES,
            REMOTE * bool(is_remote),
            0 if is_remote else -1 if length > 8 else length,  # Above 8 it may be a code.
            may_be_fd=True,
        )
