"""Reading tracks from a perception or V2X table, and transforming them to the ego frame."""

import math
from collections.abc import Callable, Mapping
from itertools import accumulate

import numpy as np
import polars as pl

from canfuse.arrays import Bools, Floats, Ints, Numbers
from canfuse.hints import Option
from canfuse.logs.source import LogSource
from canfuse.logs.tables.cells import normalize_cells, to_numbers
from canfuse.logs.tables.layout import normalize_name
from canfuse.logs.tables.reader import read_rows
from canfuse.scene.poses import CAR_LENGTH_M, CAR_WIDTH_M, Poses
from canfuse.scene.track_columns import POSITION_ROLES, find_track_columns
from canfuse.scene.tracks import BRAKE, LEFT, LIGHTS, MAX_HOLD_S, REVERSE, RIGHT, Tracks
from canfuse.signals.series import Signal
from canfuse.units import get_conversion_factor, list_compatible_units

MAX_BYTES = 500_000_000  # Reading takes about ten times a table's size in memory.
MAX_SIMULTANEOUS_TRACKS = 1000
MAX_SIZE_M = 60
_MAX_MEDIAN_DISTANCE_M = 2000
_MAX_SAMPLE_INTERVAL_S = 10
_EGO_IDS = ["ego", "self", "own", "host"]
_LIGHT_BITS_BY_PATTERN = {
    "left|l": LEFT,
    "right|r": RIGHT,
    "hazards?|both": LEFT | RIGHT,
    "brakes?|braking": BRAKE,
    "reverse|reversing": REVERSE,
    "off|none|no|false|0": 0,
}
_GPS_SIGNALS = ("longitude_deg", "latitude_deg", "heading_deg")
_EQUATORIAL_RADIUS_M, _FLATTENING = 6_378_137.0, 1 / 298.257  # WGS 84.


def read_tracks(
    source: LogSource,
    stated_units: Mapping[str, str],
    start_s: float,
    get_ego_signal: Callable[[str], Signal | None],
) -> Tracks:
    """Read tracks, adding `start_s` to their times. `get_ego_signal` loads standard signals."""
    sizes = map(len, LogSource(source.path).iter_blocks())
    if any(size > MAX_BYTES for size in accumulate(sizes)):
        raise source.make_error(
            f"a table of tracks may hold {MAX_BYTES // 10**6} MB.",
            "Split it by time, and import all parts.",
        )
    table = _TrackTable(source, stated_units)
    time_s = start_s + table.rows.time_s
    first_role, second_role = table.find_position_roles()
    is_gps = first_role == "latitude"
    first_values, second_values = (
        table.read_numbers(role, "deg" if is_gps else "m") for role in (first_role, second_role)
    )
    position = second_values + 1j * first_values if is_gps else first_values + 1j * second_values
    heading_rad = table.read_heading_rad()
    if first_role != "x" and table.is_compass(is_gps):
        heading_rad = math.pi / 2 - heading_rad
    names = table.read_text("id").str.replace(r"^([0-9]+)[.,]0+$", "${1}")
    is_complete = np.isfinite(time_s) & np.isfinite(position) & names.is_not_null().to_numpy()
    table.report_skipped_rows(np.isfinite(time_s) & ~is_complete, "lack an id or a position")
    is_ego = is_complete & names.is_in(_EGO_IDS).fill_null(False).to_numpy()
    is_selected = is_complete & ~is_ego

    if is_ego.any() or first_role != "x":
        if is_ego.any() and np.isfinite(heading_rad[is_ego]).all():
            fixes = [(time_s[is_ego], axis[is_ego]) for axis in (position.real, position.imag)]
            fixes.append((time_s[is_ego], heading_rad[is_ego]))
        elif (
            is_gps
            and len(signals := [s.drop_invalid() for s in map(get_ego_signal, _GPS_SIGNALS) if s])
            == 3
        ):
            fixes = [(signal.time_s, signal.values) for signal in signals]
            fixes[2] = (fixes[2][0], np.radians(90 - fixes[2][1]))
        else:
            raise source.make_error(
                "its positions are not relative to your car, and the ego pose is unknown.",
                "Add rows with the id 'ego' and a heading, or give ahead_m and left_m instead.",
            )
        east, north = (_extrapolate_linear(*fix, time_s) for fix in fixes[:2])
        ego_heading_rad = _extrapolate_linear(*fixes[2], time_s, period=math.tau)
        origin = east + 1j * north
        position = _to_local_metres(position, origin) if is_gps else position - origin
        position = position * np.exp(-1j * ego_heading_rad)
        heading_rad = heading_rad - ego_heading_rad
        table.report_skipped_rows(
            is_selected & ~np.isfinite(position), "are from times when the ego pose is unknown"
        )
        is_selected &= np.isfinite(position)
    if not is_selected.any():
        raise source.make_error(
            "it holds no tracks.", "Each row needs a time, an id and a position."
        )
    if np.median(np.abs(position[is_selected])) > _MAX_MEDIAN_DISTANCE_M:
        raise source.make_error(
            f"most of its tracks are over {_MAX_MEDIAN_DISTANCE_M:,} m from your car.",
            "Give relative positions or, for map coordinates, add rows with the id 'ego'.",
        )
    steps_s = np.diff(np.unique(time_s[is_selected]))
    if len(steps_s) > 10 and np.median(steps_s) > _MAX_SAMPLE_INTERVAL_S:
        name = table.rows.names[table.rows.header.time_column_index][0]
        raise source.make_error(
            f"its times are {np.median(steps_s):.0f} s apart, "
            f"above the limit of {_MAX_SAMPLE_INTERVAL_S} s.",
            t"If they are not seconds, import with {Option('unit', f'{name}=ms')}.",
        )
    ids = names.filter(is_selected).rank("dense").to_numpy().astype(np.int32) - 1
    # Count per second, so that the limit is independent of the sample rate.
    ids_by_second = pl.DataFrame({"second": np.floor(time_s[is_selected]), "id": ids}).unique()
    if np.unique_counts(ids_by_second["second"].to_numpy()).counts.max() > MAX_SIMULTANEOUS_TRACKS:
        raise source.make_error(
            f"it has over {MAX_SIMULTANEOUS_TRACKS:,} tracks at once.", "Keep the nearer ones."
        )
    return Tracks.from_arrays(
        time_s[is_selected],
        ids,
        Poses(position[is_selected], np.nan_to_num(heading_rad[is_selected])),
        table.read_size_m("length", CAR_LENGTH_M)[is_selected],
        table.read_size_m("width", CAR_WIDTH_M)[is_selected],
        table.read_lights()[is_selected],
    )


def _extrapolate_linear(
    sample_time_s: Floats, values: Floats, time_s: Floats, period: float = 0
) -> Floats:
    """Extrapolate linearly from the two latest samples. Interpolation would not be causal."""
    sample_time_s, rows = np.unique(sample_time_s, return_index=True)
    values = np.unwrap(values[rows], period=period) if period else values[rows]
    rates = np.append(0, np.diff(values) / np.diff(sample_time_s))
    latest_indices = np.searchsorted(sample_time_s, time_s, side="right") - 1
    age_s = time_s - sample_time_s[latest_indices]
    is_fresh = (latest_indices >= 0) & (age_s <= MAX_HOLD_S)
    return np.where(is_fresh, values[latest_indices] + rates[latest_indices] * age_s, np.nan)


def _to_local_metres(position_deg: Numbers, origin_deg: Numbers) -> Numbers:
    """Return the local tangent plane offset (east + 1j * north) of longitude + 1j * latitude."""
    latitude_rad, delta_deg = np.radians(origin_deg.imag), position_deg - origin_deg
    flattening_term = _FLATTENING * np.sin(latitude_rad) ** 2
    delta_longitude_rad = np.radians((delta_deg.real + 180) % 360 - 180)
    east = delta_longitude_rad * np.cos(latitude_rad) * (1 + flattening_term)
    north = np.radians(delta_deg.imag) * (1 - 2 * _FLATTENING + 3 * flattening_term)
    return _EQUATORIAL_RADIUS_M * (east + 1j * north)


class _TrackTable:
    def __init__(self, source: LogSource, stated_units: Mapping[str, str]) -> None:
        self._source, self._stated_units = source, stated_units
        self.rows = rows = read_rows(source, stated_units, is_track_table=True)
        self._columns = find_track_columns(rows.header)
        used_indices = {
            rows.header.time_column_index,
            rows.date_column_index,
            *(column.column_index for column in self._columns.values()),
        }
        if unused := [
            name for index, (name, _) in enumerate(rows.names) if name and index not in used_indices
        ]:
            source.add_warning(f"these columns are not used for tracks: {', '.join(unused[:20])}.")
        is_untimed = ~np.isfinite(rows.time_s) & self.read_text("id").is_not_null().to_numpy()
        has_number = (
            self.read_text(self.find_position_roles()[0]).str.contains("[0-9]").fill_null(False)
        )
        self.report_skipped_rows(is_untimed & has_number.to_numpy(), "have no readable time")

    def find_position_roles(self) -> tuple[str, str]:
        for pair in POSITION_ROLES:
            if set(pair) <= self._columns.keys():
                return pair
        raise self._source.make_error(
            "it looks like a table of tracks, but gives no position.",
            "Add the columns ahead_m and left_m (or x_m and y_m), east_m and north_m, "
            "or latitude and longitude.",
        )

    def report_skipped_rows(self, is_skipped: Bools, reason: str) -> None:
        if is_skipped.any():
            line = self.rows.first_line_number + is_skipped.argmax()
            self._source.add_warning(
                f"{is_skipped.sum():,} row(s) {reason}, and were left out. "
                f"The first is line {line}."
            )

    def read_text(self, role: str) -> pl.Series:
        return normalize_cells(self._get_cells(role))

    def read_numbers(self, role: str, unit: str) -> Floats:
        """Return the column in `unit`, which is also its default unit; NaN for empty cells."""
        if role not in self._columns:
            return np.full(len(self.rows.time_s), np.nan)
        numbers, unparsed = to_numbers(
            self._get_cells(role), decimal_comma=self.rows.has_decimal_comma
        )
        self._validate_cells(role, unparsed.is_not_null().to_numpy(), "is not a number")
        if (factor := get_conversion_factor(self._get_unit(role) or unit, unit)) is None:
            raise self._source.make_error(
                f"its '{self._columns[role].name}' column is in '{self._get_unit(role)}'.",
                f"Give it in {' or '.join(list_compatible_units(unit))}.",
            )
        values = numbers.to_numpy()
        return np.where(np.abs(values) < 1e12, values * factor, np.nan)

    def read_size_m(self, role: str, default_m: float) -> Floats:
        sizes_m = self.read_numbers(role, "m")
        self._validate_cells(
            role, (sizes_m < 0) | (sizes_m > MAX_SIZE_M), f"is not 0 to {MAX_SIZE_M} m"
        )
        return np.where(sizes_m > 0, sizes_m, default_m)  # V2X sends 0 for an unknown size.

    def read_heading_rad(self) -> Floats:
        degrees = self.read_numbers("heading", "deg")
        if 0 < np.nanmax(np.abs(degrees), initial=0) < 6.3 and not self._get_unit("heading"):
            name = self._columns["heading"].name
            raise self._source.make_error(
                f"its '{name}' column may be in degrees or radians.",
                t"Import with {Option('unit', f'{name}=deg')} or {Option('unit', f'{name}=rad')}.",
            )
        return np.radians(degrees)

    def is_compass(self, is_gps: bool) -> bool:
        """Return whether headings are clockwise from north, not anticlockwise from east."""
        name = normalize_name(self._columns["heading"].name) if "heading" in self._columns else ""
        return name.startswith(("course", "bearing")) or (is_gps and name.startswith("heading"))

    def read_lights(self) -> Ints:
        lights = np.zeros(len(self.rows.time_s), np.uint8)
        for role, bits in {**LIGHTS, "hazard": LEFT | RIGHT}.items():
            lights[self.read_numbers(role, "m") > 0] |= bits
        if "words" in self._columns:
            text = self.read_text("words").str.replace_all(r"[\W_]+", " ").fill_null("")
            for pattern, bits in _LIGHT_BITS_BY_PATTERN.items():
                lights[text.str.contains(rf"\b(?:{pattern})\b").to_numpy()] |= bits
            unrecognized = text.str.replace_all(
                rf"\b(?:{'|'.join(_LIGHT_BITS_BY_PATTERN)}|and|turn|blinker)\b| ", ""
            )
            self._validate_cells(
                "words",
                (unrecognized != "").to_numpy(),
                "is none of left, right, hazard, brake and reverse",
            )
        return lights

    def _get_cells(self, role: str) -> pl.Series:
        return self.rows.cells[self._columns[role].column_index].to_dense(len(self.rows.time_s))

    def _get_unit(self, role: str) -> str:
        column = self._columns[role]
        stated = self._stated_units.get(normalize_name(column.name))
        return stated or column.unit or self.rows.names[column.column_index][1]

    def _validate_cells(self, role: str, is_invalid: Bools, reason: str) -> None:
        """Raise for the first invalid row. Rows without a time, such as headers, are ignored."""
        for row in np.flatnonzero(is_invalid & np.isfinite(self.rows.time_s))[:1].tolist():
            raise self._source.make_error(
                f"'{self._get_cells(role)[row][:40]}' "
                f"in line {self.rows.first_line_number + row} of its "
                f"'{self._columns[role].name}' column {reason}.",
                "Correct it, or leave the cell empty.",
            )
