"""Unit conversion, with the spellings that DBCs and apps use."""

import math
import re

STANDARD_GRAVITY_MPS2 = 9.80665

# Quantity, scale relative to the quantity's first unit, and normalized spellings.
# U+FFFD replaces a degree sign or a superscript 2 in a file that is not UTF-8.
_UNIT_TABLE = (
    ("speed", 1.0, "m/s mps ms-1 meters/second metres/second м/с"),
    (
        "speed",
        1 / 3.6,
        "km/h kph kmh kmph km/hr km^h km/hour kilometerperhour км/ч "
        "км/год km/t km/u km/j km/sa km/godz km/std 公里/小时 千米/小时 公里/时 公里/小時",
    ),
    ("speed", 0.44704, "mph mi/h miles/h miles/hour миль/ч"),
    ("speed", 1852 / 3600, "kn kt knots"),
    ("angle", 1.0, "deg degree degrees degreofarc decimal º grad \ufffd"),
    ("angle", 180 / math.pi, "rad radian radians"),
    (
        "angular velocity",
        1.0,
        "deg/s \ufffd/s dps deg/sec d/s degrees/s degrees/second degreofarcpersecon",
    ),
    ("angular velocity", 180 / math.pi, "rad/s rad/sec rps"),
    ("acceleration", 1.0, "m/s2 m/s\ufffd m/s^2 mps2 m/s/s meterperseconsquar м/с2"),
    ("acceleration", STANDARD_GRAVITY_MPS2, "g forceofgravi"),
    ("ratio", 1.0, "% pct percent"),
    ("ratio", 100.0, "fraction"),
    ("voltage", 1.0, "v volt volts"),
    ("current", 1.0, "a amp amps"),
    ("power", 1.0, "kw"),
    ("power", 0.001, "w"),
    ("torque", 1.0, "nm"),
    ("engine speed", 1.0, "rpm 1/min /min r/min u/min upm tr/min об/мин"),
    ("length", 1.0, "m meters metres"),
    ("time", 1.0, "s sec secs second seconds sek seg с сек 秒"),
    ("time", 60.0, "min minutes"),
    ("time", 86_400.0, "days"),
    ("time", 1e-3, "ms msec millis milliseconds мс"),
    ("time", 1e-6, "us µs micros microseconds"),
    ("time", 1e-9, "ns nanos nanoseconds"),
)
_UNITS = {
    name: (quantity, scale) for quantity, scale, names in _UNIT_TABLE for name in names.split()
}


def get_conversion_factor(unit: str, to_unit: str) -> float | None:
    """Return the factor from `unit` to `to_unit`, or None if unknown or incompatible."""
    source, target = _UNITS.get(_normalize_unit(unit)), _UNITS.get(_normalize_unit(to_unit))
    if source is None or target is None or source[0] != target[0]:
        return None
    return source[1] / target[1]


def split_unit_suffix(name: str) -> tuple[str, str]:
    """Split `speed_kmh` or `speed_km_h` into name and unit. The unit is empty if unknown."""
    words = name.split("_")
    for word_count in (2, 1):
        if words[:-word_count] and is_known_unit(unit := "/".join(words[-word_count:])):
            return "_".join(words[:-word_count]), unit
    return name, ""


def is_known_unit(unit: str) -> bool:
    return _normalize_unit(unit) in _UNITS


def list_compatible_units(to_unit: str) -> list[str]:
    """Return one spelling of each unit that converts to `to_unit`."""
    quantity = _UNITS[_normalize_unit(to_unit)][0]
    return [names.split()[0] for row_quantity, _, names in _UNIT_TABLE if row_quantity == quantity]


def _normalize_unit(unit: str) -> str:
    return re.sub(r"\s|^unit_", "", unit.lower()).replace("°", "deg").replace("²", "2")
