"""The signals that all GPS sources share."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from canfuse.arrays import Bools, Floats
from canfuse.logs.tables.dialects import Alias, Dialect
from canfuse.logs.tables.layout import normalize_name
from canfuse.logs.tables.table import SignalTable, build_columns
from canfuse.units import get_conversion_factor

KNOT_MPS = get_conversion_factor("kn", "m/s") or 0.0
GPS_UNITS = {
    "latitude": "deg",
    "longitude": "deg",
    "altitude": "m",
    "speed": "m/s",
    "course": "deg",
}
_FIELD_BY_STANDARD_SIGNAL = {
    "latitude_deg": "latitude",
    "longitude_deg": "longitude",
    "speed_mps": "speed",
    "heading_deg": "course",
}


class Fix(NamedTuple):
    """One report of a receiver, in `GPS_UNITS`, with NaN for what it lacks."""

    utc_s: float = math.nan
    latitude: float = math.nan
    longitude: float = math.nan
    speed: float = math.nan
    course: float = math.nan
    altitude: float = math.nan


def build_gps_table(
    time_s: Floats,
    fields: Mapping[str, Floats],
    stated_units: Mapping[str, str],
    prefix: str = "GPS",
) -> SignalTable:
    """Return a table of `fields`, which are in `GPS_UNITS`, without invalid positions."""
    fields = dict(fields)
    latitude, longitude = fields["latitude"], fields["longitude"]
    has_fix = is_valid_position(latitude, longitude)
    fields["latitude"] = np.where(has_fix, latitude, np.nan)
    fields["longitude"] = np.where(has_fix, longitude, np.nan)
    for name in fields.keys() & {"speed", "course"}:  # iOS writes -1 for an unknown value.
        fields[name] = np.where(fields[name] >= 0, fields[name], np.nan)
    values = {f"{prefix}.{name}": column for name, column in fields.items()}
    field_units = {f"{prefix}.{name}": unit for name, unit in GPS_UNITS.items()}
    aliases: dict[str, tuple[Alias, ...]] = {
        name: (Alias(normalize_name(f"{prefix}.{field}")),)
        for name, field in _FIELD_BY_STANDARD_SIGNAL.items()
    }
    columns = build_columns(time_s, values, field_units, stated_units)
    return SignalTable(Dialect("GPS", aliases=aliases), columns)


def is_valid_position(latitude_deg: Floats, longitude_deg: Floats) -> Bools:
    """Mask the positions that are in range. Receivers without a fix report (0, 0)."""
    is_in_range = (np.abs(latitude_deg) <= 90) & (np.abs(longitude_deg) <= 360)
    return is_in_range & ((latitude_deg != 0) | (longitude_deg != 0))
