"""Racelogic's VBO text format, which VBOX loggers and most lap timers write."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import polars as pl

from canfuse.arrays import Floats
from canfuse.logs.gps.fixes import build_gps_table
from canfuse.logs.source import LogSource
from canfuse.logs.tables.grid import MAX_COLUMNS
from canfuse.logs.tables.table import SignalTable, build_columns, correct_record_times
from canfuse.logs.tables.times import convert_hhmmss_s
from canfuse.units import get_conversion_factor, is_known_unit

_DAY_S = 86_400
_MAX_LINE_BYTES = 1 << 20
_SECTION = re.compile(r"^ *\[([a-z ]+)\] *$\n?", re.IGNORECASE | re.MULTILINE)
_DATA_SECTION = re.compile(rb"^ *\[data\] *\n", re.IGNORECASE | re.MULTILINE)
_CREATED = re.compile(r"file\screated\son\D*(\d{1,4}[-/.]?\d\d?[-/.]?\d{1,4})(.*)", re.IGNORECASE)
_GPS_FIELDS = {
    "sats": "satellites",
    "satellites": "satellites",
    "lat": "latitude",
    "latitude": "latitude",
    "long": "longitude",
    "longitude": "longitude",
    "velocity": "speed",
    "heading": "course",
    "height": "altitude",
}
_SATELLITE_COUNT_MODULUS = 64  # The higher bits flag the brake trigger and DGPS.


def is_vbo(source: LogSource) -> bool:
    sections = _split_sections(source)
    return "data" in sections and ("column names" in sections or "header" in sections)


def read_vbo(source: LogSource, stated_units: Mapping[str, str]) -> SignalTable:
    names, unit_by_name = _read_channels(_split_sections(source))
    if "time" not in (keys := [name.lower() for name in names]):
        raise source.make_error("it has no 'time' channel.")
    if len(names) > MAX_COLUMNS:
        raise source.make_error(f"it has {len(names)} channels, and the limit is {MAX_COLUMNS}.")
    rows = np.concatenate([np.empty((0, len(names))), *_iter_row_blocks(source, len(names))])
    if source.invalid_line_count:
        source.add_warning(
            f"{source.invalid_line_count:,} row(s) without {len(names)} values were skipped."
        )
    channels = dict(zip(names, rows.T, strict=True))
    hhmmss = channels.pop(names[keys.index("time")])
    time_s = convert_hhmmss_s(np.where((hhmmss >= 0) & (hhmmss < 240_000), hhmmss, np.nan))
    time_s = correct_record_times(source, time_s, "row", is_time_of_day=True)
    if len(valid_s := time_s[np.isfinite(time_s)]) and (created_s := _parse_created_s(source)):
        # The rows are in UTC, and the creation date is local.
        time_s += _DAY_S * round((created_s - valid_s[0]) / _DAY_S)
    fields = dict.fromkeys(("latitude", "longitude"), np.full(len(rows), np.nan))
    for name in list(channels):
        if field := _GPS_FIELDS.get(name.lower()):
            fields[field] = channels.pop(name)
        if field == "speed":
            factor = get_conversion_factor(unit_by_name[name], "m/s") or 1 / 3.6
            fields["speed"] = fields["speed"] * factor
    table = build_gps_table(time_s, _convert_gps_fields(fields), stated_units)
    extra_columns = build_columns(time_s, channels, unit_by_name, stated_units)
    return replace(table, columns=[*table.columns, *extra_columns])


def _split_sections(source: LogSource) -> dict[str, list[str]]:
    _, *parts = _SECTION.split(source.head_text)
    sections = zip(parts[::2], parts[1::2], strict=True)
    return {name.lower(): text.rstrip().splitlines() for name, text in sections}


def _read_channels(sections: Mapping[str, list[str]]) -> tuple[list[str], dict[str, str]]:
    """Return the channels' unique names, and their units."""
    titles = [line.split() for line in sections.get("header", ()) if line.strip()]
    names = " ".join(sections.get("column names", ())).split() or [
        "_".join(words[:-1] if words[1:] and is_known_unit(words[-1]) else words)
        for words in titles
    ]
    seen_names: set[str] = set()
    for index, name in enumerate(names):
        names[index] = f"{name} {index + 1}" if name.lower() in seen_names else name
        seen_names.add(name.lower())
    unit_by_name = dict.fromkeys(names, "")
    # The list of units covers the last channels, which are those that the user added.
    unit_lines = [line.strip() for line in sections.get("channel units", ())]
    unit_by_name |= zip(names[::-1], unit_lines[::-1], strict=False)
    for name, words in zip(names, titles, strict=False):
        is_aligned = len(titles) == len(names) or words[0].lower() == name.lower()
        if is_aligned and words[1:] and is_known_unit(words[-1]):
            unit_by_name[name] = words[-1]
    return names, {name: "" if unit == "(null)" else unit for name, unit in unit_by_name.items()}


def _iter_row_blocks(source: LogSource, channel_count: int) -> Iterator[Floats]:
    remainder, has_started = b"", False
    for block in source.iter_text_blocks():
        if not has_started:
            block, has_started = _DATA_SECTION.split(block, 1)[-1], True
        text, _, remainder = (remainder[-_MAX_LINE_BYTES:] + block).rpartition(b"\n")
        yield _parse_rows(source, text, channel_count)
    yield _parse_rows(source, remainder, channel_count)


def _parse_rows(source: LogSource, text: bytes, channel_count: int) -> Floats:
    lines = pl.Series(text.decode(errors="replace").replace(",", ".").split("\n"))
    cells = lines.str.extract_all(r"\S+")
    cell_counts = cells.list.len()
    source.invalid_line_count += int(((cell_counts > 0) & (cell_counts != channel_count)).sum())
    if (cells := cells.filter(cell_counts == channel_count)).is_empty():
        return np.empty((0, channel_count))
    values = cells.explode().cast(pl.Float64, strict=False).to_numpy()
    return np.where(np.isfinite(values), values, np.nan).reshape(-1, channel_count)


def _convert_gps_fields(fields: dict[str, Floats]) -> dict[str, Floats]:
    """Convert arc minutes with west positive to degrees, and clear the rows without satellites."""
    latitude, longitude = fields["latitude"], fields["longitude"]
    # Some converters write degrees. Read as minutes, those would lie in the Gulf of Guinea.
    if (np.abs(latitude) > 90).any() or (np.abs(longitude) > 180).any():
        fields |= {"latitude": latitude / 60, "longitude": longitude / -60}
    elif "course" in fields:
        eastward = np.sin(np.radians(fields["course"][1:]))
        fields["longitude"] = longitude * (
            -1 if np.nansum(np.diff(longitude) * eastward) < 0 else 1
        )
    if "satellites" not in fields:
        return fields
    satellite_count = fields.pop("satellites") % _SATELLITE_COUNT_MODULUS
    has_fix = (satellite_count > 0) | ~(satellite_count > 0).any()
    fields = {name: np.where(has_fix, values, np.nan) for name, values in fields.items()}
    return fields | {"satellites": satellite_count}


def _parse_created_s(source: LogSource) -> float | None:
    if not (match := _CREATED.search(source.head_text[:1000])):
        return None
    clock = re.search(r"(\d\d?):?(\d\d)", match[2])
    time_of_day_s = 3600 * int(clock[1]) + 60 * int(clock[2]) if clock else _DAY_S / 2
    for date_format in ("%d/%m/%Y", "%Y/%m/%d", "%m/%d/%Y", "%Y%m%d"):
        try:
            date = datetime.strptime(re.sub("[-.]", "/", match[1]), date_format)
        except ValueError:
            continue
        return date.replace(tzinfo=UTC).timestamp() + time_of_day_s
    return None
