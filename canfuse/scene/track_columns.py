"""Detecting the columns of a track table. Patterns match the result of `normalize_name`."""

import re
from dataclasses import dataclass
from itertools import pairwise

from canfuse.logs.source import LogSource
from canfuse.logs.tables.header import TableHeader, read_table_header
from canfuse.logs.tables.layout import normalize_name, split_cells
from canfuse.units import split_unit_suffix

_AGENT_PREFIX = r"(?:track|object|obj|target|station|agent|actor)_?"
_LAMP = r"(?:_?(?:lights?|lamps?))?"
_BLINKER = r"(?:blinkers?|indicators?|turn_?signals?|turn|signal)"
_ROLE_PATTERNS = {
    "id": rf"(?:{_AGENT_PREFIX}|vehicle_?|car_?)?id|track|object",
    "x": r"ahead|forward|longitudinal|long_?dist|d_?rel|(?:rel_?|pos_?|position_?)?x|x_?rel",
    "y": r"left|lateral|(?:rel_?|pos_?|position_?)?y|y_?rel",
    "east": r"east(?:ing)?",
    "north": r"north(?:ing)?",
    "latitude": r"lat(?:itude)?",
    "longitude": r"lon|lng|long(?:itude)?",
    "length": r"length|len|size_?x",
    "width": r"width|size_?y",
    "heading": r"heading|yaw|psi|orientation|course|bearing",
    "blinker_left": rf"{_BLINKER}_?left|left_?{_BLINKER}|left",
    "blinker_right": rf"{_BLINKER}_?right|right_?{_BLINKER}|right",
    "hazard": rf"hazards?{_LAMP}",
    "brake": rf"(?:brakes?|braking){_LAMP}",
    "reverse": rf"(?:reverse|reversing|backup){_LAMP}",
    "words": rf"{_BLINKER}|signals|lights",
}
POSITION_ROLES = (("x", "y"), ("east", "north"), ("latitude", "longitude"))
_EGO_COLUMN = re.compile(r"z(_|$)|steer")  # An accelerometer has x and y too.
_MAX_AMBIGUOUS_ROW_COUNT = 5


@dataclass(frozen=True)
class TrackColumn:
    column_index: int
    name: str
    unit: str


def find_track_columns(header: TableHeader) -> dict[str, TrackColumn]:
    """Return the columns by role. The first match for a role is used."""
    columns: dict[str, TrackColumn] = {}
    # A bare `left` is a blinker if another column gives the position, so it is matched last.
    for column_index, (name, unit) in sorted(
        enumerate(header.names), key=lambda item: normalize_name(item[1][0]) == "left"
    ):
        stem, suffix = split_unit_suffix(normalize_name(name))
        for role, pattern in _ROLE_PATTERNS.items():
            if role not in columns and re.fullmatch(pattern, stem):
                columns[role] = TrackColumn(column_index, name, unit or suffix)
                break
    return columns


def is_track_table(source: LogSource) -> bool:
    """Return whether `source` lists tracks. An ego log's id is a row counter or a constant."""
    header = read_table_header(source)
    if not header or "id" not in (columns := find_track_columns(header)):
        return False
    if {"length", "width"} <= columns.keys():
        return True
    if not any(role in columns for pair in POSITION_ROLES for role in pair):
        return False
    if re.match(_AGENT_PREFIX, normalize_name(columns["id"].name)):
        return True
    layout, indices = header.layout, (columns["id"].column_index, header.time_column_index)
    lines = source.head_text.split("\n")[layout.header_line_index + 1 :]
    rows = (split_cells(line, layout.separator) for line in lines)
    pairs = [
        (row[indices[0]], row[indices[1]])
        for row in rows
        if row[max(indices) :] and row[indices[0]]
    ]
    ids, times = ({pair[index] for pair in pairs} for index in (0, 1))
    if len(ids) == len(pairs) > _MAX_AMBIGUOUS_ROW_COUNT and len(times) > len(pairs) / 2:
        return False
    is_ego_log = any(_EGO_COLUMN.match(name) for name in layout.keys)
    # Trip ids are consecutive, whereas track ids are interleaved or share timestamps.
    id_change_count = sum(previous[0] != current[0] for previous, current in pairwise(pairs))
    is_interleaved = id_change_count >= max(len(ids), 1) or len(set(pairs)) > len(times)
    return is_interleaved or ("x" in columns and not is_ego_log)
