"""Timestamp options: the `units` entry for a log's file name or time column."""

import re
from dataclasses import dataclass

from canfuse.hints import Option
from canfuse.logs.source import LogSource
from canfuse.logs.tables.layout import normalize_name
from canfuse.units import get_conversion_factor

_ORDERS = ("delta", "negated", "sorted", "appended")
_NOTATIONS = ("hhmmss", "mm:ss", "hh:mm", "dmy", "mdy")
_LAYOUT = re.compile(r"(time|bus|id|length|data):([1-9][0-9]?)|(id|data):(hex|dec)")
_QUANTITY = re.compile(r"([0-9]*\.?[0-9]+)?\s*(\S+)")


@dataclass(frozen=True)
class ClockOptions:
    name: str  # The file or column name that hints suggest.
    value: str = ""
    unit_s: float | None = None
    notation: str = ""  # One of _NOTATIONS.
    order: str = ""  # One of _ORDERS.
    rate_hz: float | None = None  # Row rate that replaces the timestamps.
    # For an inferred frame log: roles, each with a column number or a radix.
    layout: tuple[tuple[str, str], ...] = ()

    def make_option(self, added_value: str = "") -> Option:
        """Return the `unit` option with the current value and `added_value`."""
        return Option("unit", f"{self.name}={','.join(filter(None, (self.value, added_value)))}")


def read_clock_options(source: LogSource, column_name: str = "") -> ClockOptions:
    """Parse the `stated_units` entry of the file name or, failing that, of `column_name`."""
    names = [name for name in (source.path.name, column_name) if name]
    source.time_unit_keys.update(map(normalize_name, names))
    name = next((name for name in names if normalize_name(name) in source.stated_units), names[-1])
    value = source.stated_units.get(normalize_name(name), "")
    unit_s, rate_hz, notation, order = None, None, "", ""
    layout = []
    for token in filter(None, map(str.strip, value.lower().split(","))):
        match = _QUANTITY.fullmatch(token)
        multiplier, unit = (float(match[1] or 1), match[2]) if match else (0.0, "")
        if token in _ORDERS:
            order = token
        elif token in _NOTATIONS:
            notation = token
        elif source.accepts_layout and _LAYOUT.fullmatch(token):
            role, _, setting = token.partition(":")
            layout.append((role, setting))
        elif multiplier and unit == "hz":
            rate_hz = multiplier
        elif multiplier and (factor := get_conversion_factor(unit, "s")):
            unit_s = multiplier * factor
        elif not source.is_legacy:
            raise source.make_error(
                t"'{token}' in {Option('unit', f'{name}={value}')} does not describe timestamps.",
                hint="Give a unit (s, ms, us, ns, min, days, 100us), a row rate (10Hz), or one of "
                f"{', '.join((*_NOTATIONS, *_ORDERS))}.",
            )
    return ClockOptions(name, value, unit_s, notation, order, rate_hz, tuple(layout))


def validate_fixed_time_unit(source: LogSource) -> None:
    """Raise InputError if a unit is stated for a format that defines its own."""
    options = read_clock_options(source)
    if (options.unit_s or (options.notation and not source.has_dates)) and not source.is_legacy:
        raise source.make_error(
            t"its format defines the time unit, so {options.make_option()} does not apply.",
            hint="Import without it.",
        )
