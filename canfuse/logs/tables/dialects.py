"""The table dialect of each app. Columns are identified by normalized name."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from canfuse.logs.source import LogSource
from canfuse.logs.tables.layout import TableLayout


@dataclass(frozen=True)
class Alias:
    """A column that maps to a standard signal."""

    key: str
    unit: str | None = None  # Set only if the app always uses this unit.
    negate: bool = False
    sign_known: bool = True


Aliases = dict[str, tuple[Alias, ...]]


def _make_aliases(
    keys: str, unit: str | None = None, *, sign_known: bool = True
) -> tuple[Alias, ...]:
    return tuple(Alias(key, unit, sign_known=sign_known) for key in keys.split())


# Applied to every table, after its dialect's aliases. The first match is used.
COMMON_ALIASES: Aliases = {
    "speed_mps": _make_aliases(
        "vehicle_speed speed_obd скорость_автомобиля fahrzeuggeschwindigkeit vitesse_du_véhicule "
        "velocidad_del_vehículo speed_gps gps_speed speed"
    ),
    "steering_deg": _make_aliases(
        "steering_wheel_angle steering_angle lenkradwinkel lenkwinkel", sign_known=False
    ),
    "steering_rate_dps": _make_aliases("steering_angle_rate steering_rate", sign_known=False),
    "yaw_rate_dps": _make_aliases("yaw_rate gierrate", sign_known=False),
    "accel_long_mps2": (
        *_make_aliases("longitudinal_acceleration longitudinal_acc longacc", sign_known=False),
        *_make_aliases("linealg", "g", sign_known=False),
    ),
    "accel_lat_mps2": (
        *_make_aliases("lateral_acceleration lateral_acc latacc", sign_known=False),
        *_make_aliases("lateralg", "g", sign_known=False),
    ),
    "accelerator_pct": _make_aliases(
        "relative_accelerator_pedal_position accelerator_pedal accelerator_pos "
        "accelerator_pedal_position accelerator_pedal_position_d accelerator_pedalposition_d"
    ),
    "throttle_pct": _make_aliases(
        "throttle_position throttle_position_manifold absolute_throttle_position throttle_pos"
    ),
    "engine_rpm": (
        *_make_aliases("engine_rpm rpm обороты_двигателя motordrehzahl", "rpm"),
        *_make_aliases("engine_speed engine_speed_g28 motordrehzahl_g28 drehzahl régime_moteur"),
    ),
    "battery_charge_pct": _make_aliases("state_of_charge"),
    "heading_deg": _make_aliases(
        "bearing gps_bearing gps_course gps_heading course course_over_ground heading", "deg"
    ),
    "latitude_deg": _make_aliases(
        "latitude gps_latitude gps_lat latitud latitudine breitengrad широта lat", "deg"
    ),
    "longitude_deg": _make_aliases(
        "longitude gps_longitude longtitude gps_lon gps_long gps_lng longitud longitudine "
        "längengrad долгота lon lng long",
        "deg",
    ),
}


@dataclass(frozen=True)
class Dialect:
    name: str
    # A table matches if its header has all `signature_columns` and `matches_content` is true.
    signature_columns: tuple[str, ...] = ()
    matches_content: Callable[[LogSource, TableLayout], bool] = lambda *_: True
    time: str | None = None
    time_unit: str = ""
    is_time_of_day: bool = False
    starts_at_filename_time: bool = False
    long_format_columns: tuple[str, str, str] | None = None  # Name, value and unit of a sample.
    lap_column: str | None = None  # The time column restarts whenever this one changes.
    starts_with_zeros: bool = False  # A first row of zeros is a placeholder.
    ignored: tuple[str, ...] = ()
    image_columns: tuple[str, ...] = ("filename", "file", "image")  # Each row's video frame.
    aliases: Aliases = field(default_factory=dict)


_TESLA_ALIASES: Aliases = {
    # The app logs the raw angle, which opendbc takes as positive to the right.
    "steering_deg": (Alias("steering_angle", "deg", negate=True, sign_known=False),),
    "steering_rate_dps": (Alias("steering_speed", "deg/s", negate=True, sign_known=False),),
    "accelerator_pct": _make_aliases("accelerator_pedal", "%"),
    "brake_pressed": _make_aliases("brake_pedal"),
    "battery_voltage_v": _make_aliases("battery_voltage", "V"),
    "battery_current_a": _make_aliases("battery_current", "A"),
    "battery_power_kw": _make_aliases("battery_power", "kW"),
    "battery_charge_pct": _make_aliases("soc", "%"),
}
_UDACITY_ALIASES: Aliases = {
    "steering_deg": _make_aliases("angle steering_angle", "rad"),
    "speed_mps": _make_aliases("speed", "m/s"),
    "steering_torque_nm": _make_aliases("torque", "Nm"),
    "latitude_deg": _make_aliases("lat", "deg"),
    "longitude_deg": _make_aliases("long", "deg"),
}
_INTEGER_MILLISECONDS = re.compile(r"\d{1,8}([.,]0)?|\d{1,3}(\s\d{3}){1,2}")


def _is_scan_my_tesla(source: LogSource, layout: TableLayout) -> bool:
    """Detect by integer milliseconds and one sparse row per frame, as the header varies."""
    time_index = layout.keys.index("time")
    rows = [
        row
        for row in layout.sample_rows[:-1] or layout.sample_rows
        if re.match(r"\d", "".join(row[time_index:]))
    ]
    names = {"speed", *(alias.key for aliases in _TESLA_ALIASES.values() for alias in aliases)}
    known_column_count = len(names & set(layout.keys))
    column_count = sum(map(bool, layout.header))
    is_sparse = sum(sum(map(bool, row)) < column_count for row in rows) > 0.9 * len(rows)
    ends_in_comma = not layout.header[-1]
    is_unedited = source.filename_time_s is not None and (
        ends_in_comma or (known_column_count and is_sparse)
    )
    has_integer_times = all(_INTEGER_MILLISECONDS.fullmatch(row[time_index]) for row in rows)
    return has_integer_times and bool(
        is_unedited or (is_sparse and known_column_count + ends_in_comma >= 2)
    )


def _has_start_time(source: LogSource, layout: TableLayout) -> bool:
    return any(
        "starttime" in line.lower() for line in source.head_lines[: layout.header_line_index]
    )


def _has_nanoseconds(_: LogSource, layout: TableLayout) -> bool:
    return any(cell.isdigit() and len(cell) == 19 for row in layout.sample_rows for cell in row)


GENERIC_DIALECT = Dialect("table")
VCDS_DIALECT = Dialect("VCDS", time_unit="s")
DIALECTS = (
    Dialect("Torque", ("gps_time", "device_time"), time="device_time", ignored=("gps_time",)),
    Dialect(
        "Tesla Track Mode",
        ("lap", "elapsed_time_ms"),
        lambda source, _: not source.is_legacy,
        time="elapsed_time_ms",
        lap_column="lap",
        aliases={
            "accelerator_pct": _make_aliases("throttle_position"),
            "battery_power_kw": _make_aliases("power_level"),
        },
    ),
    Dialect(
        "Car Scanner",
        ("seconds", "pid", "value", "units"),
        time_unit="s",
        is_time_of_day=True,
        long_format_columns=("pid", "value", "units"),
    ),
    Dialect(
        "OBDLink",
        ("time_sec",),
        _has_start_time,
        starts_at_filename_time=True,
        starts_with_zeros=True,
    ),
    Dialect(
        "RaceChrono",
        ("timestamp", "fragment_id", "lap_number"),
        time="timestamp",
        time_unit="s",
        # Its OBD columns are interpolated between slow polls, so the receiver's speed is better.
        aliases={"speed_mps": _make_aliases("speed_gps speed")},
    ),
    Dialect(
        "Udacity",
        ("timestamp", "angle", "torque", "speed"),
        _has_nanoseconds,
        time="timestamp",
        time_unit="ns",
        ignored=("index", "width", "height", "frame_id"),
        aliases=_UDACITY_ALIASES,
    ),
    Dialect(
        "Udacity",
        ("frame_id", "steering_angle"),
        _has_nanoseconds,
        time="frame_id",
        time_unit="ns",
        ignored=("public",),
        image_columns=("frame_id",),
        aliases=_UDACITY_ALIASES,
    ),
    Dialect(
        "Scan My Tesla",
        ("time",),
        _is_scan_my_tesla,
        time="time",
        time_unit="ms",
        starts_at_filename_time=True,
        aliases=_TESLA_ALIASES,
    ),
)
