"""PEAK's TRC text format, versions 1.0 to 2.1."""

import re
from collections.abc import Iterator
from functools import partial

import polars as pl

from canfuse.logs.frames import BITRATE_SWITCH, FD, FD_LENGTHS, REMOTE, Frames, format_channel_name
from canfuse.logs.readers.text import (
    LINE,
    FrameHeader,
    TextFormat,
    read_text_frames,
    remove_substrings,
    to_seconds,
)
from canfuse.logs.source import LogSource

# The columns between the time and the data by version, in version 2's `$COLUMNS` letters.
_COLUMNS = {"1.0": "Il", "1.1": "TIl", "1.2": "BTIl", "1.3": "BTIRl", "2.0": "TIdl"}
_COLUMNS["2.1"] = "TBIdRL"
_FLAGS = {"DT": 0, "RX": 0, "TX": 0, "RR": REMOTE, "FD": FD, "FE": FD}
_FLAGS |= dict.fromkeys(("FB", "BI"), FD | BITRATE_SWITCH)
_IGNORED_LINE = (
    r"(?i)^\s*(?:;|$)|\s(?:ST|ER|EV|Warng|Error|FFFFFFFF)\s|^\s*[0-9]+\s+[0-9.,]+\s+EC\s"
)
_VERSION_1_0_LINE = re.compile(r"\s*[0-9]+\)\s+[0-9]+\s+[0-9A-F]{4,8}\s+[0-9]\s", re.IGNORECASE)
_UNIX_EPOCH_DAY = 25_569  # Days are counted from 30 December 1899.


def is_trc(source: LogSource) -> bool:
    return bool(_read_setting(source, "FILEVERSION")) or any(
        map(_VERSION_1_0_LINE.match, source.head_lines)
    )


def read_trc(source: LogSource) -> Iterator[Frames]:
    version = _read_setting(source, "FILEVERSION") or "1.0"
    declared_columns = _read_setting(source, "COLUMNS").replace(",", "")
    columns = re.sub("[NOD]", "", declared_columns) or _COLUMNS.get(version, "")
    if "I" not in columns or "l" not in columns.lower():
        raise source.make_error(
            f"TRC version {version[:8]} is not supported.", hint="Convert it to version 2.1."
        )
    start_day = re.fullmatch(
        r"[0-9]{1,6}(\.[0-9]*)?", _read_setting(source, "STARTTIME").replace(",", ".")
    )
    start_s = (float(start_day[0]) - _UNIX_EPOCH_DAY) * 86_400 if start_day else 0.0
    index_pattern = r"[0-9]+\)?\s+" if not declared_columns or "N" in declared_columns else ""
    pattern = (
        rf"(?i-u)^\s*{index_pattern}(?P<time>-?[0-9.,]+)"
        rf"(?P<header>(?:\s+[!-~]+){{{len(columns)}}}(?:\s+RTR)?)(?P<hex>(?:\s+[0-9a-f]{{2}}\b)*)"
    )

    def split_fields(lines: pl.LazyFrame) -> pl.LazyFrame:
        return lines.select(LINE.str.extract_groups(pattern).struct.unnest()).select(
            "header",
            hex=remove_substrings(pl.col("hex"), " \t"),
            time_s=start_s + to_seconds(pl.col("time")) / 1000,
        )

    text_format = TextFormat(
        split_fields, partial(_parse_header, columns), LINE.str.contains(_IGNORED_LINE)
    )
    return read_text_frames(source, text_format)


def _read_setting(source: LogSource, name: str) -> str:
    match = re.search(rf"^[ \t]*;\${name}=(\S+)", source.head_text, re.MULTILINE | re.IGNORECASE)
    return match[1] if match else ""


def _parse_header(columns: str, text: str) -> FrameHeader | None:
    tokens = text.upper().split()
    cells = dict(zip(columns, tokens, strict=False))
    try:
        flags = _FLAGS[cells.get("T", "DT")] | REMOTE * (tokens[-1] == "RTR")
        length = FD_LENGTHS[int(cells["L"])] if "L" in cells else int(cells["l"])
        can_id = int(cells["I"], 16)
    except KeyError, IndexError, ValueError:
        return None
    if flags & REMOTE:
        length = 0
    elif "L" in cells and not flags & FD:
        length = min(length, 8)
    return FrameHeader(
        format_channel_name(cells.get("B", "1")), can_id, len(cells["I"]) > 4, flags, length
    )
