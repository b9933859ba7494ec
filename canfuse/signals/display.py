"""Readable signal names, and the units in which values are displayed. Stored values stay SI."""

import math
from typing import Literal, NamedTuple

from canfuse.signals.standard import STANDARD_SIGNALS
from canfuse.units import get_conversion_factor, split_unit_suffix

type SpeedUnit = Literal["km/h", "mph"]

SPEED_UNITS: tuple[SpeedUnit, ...] = ("km/h", "mph")
_METRES_PER_MILE = 1609.344
_SIGNIFICANT_DIGITS = 4
_UNIT_SYMBOLS = {"deg": "°", "deg/s": "°/s", "m/s^2": "m/s²", "Nm": "N·m"}
_DISPLAY_NAMES = {
    "steering_deg": "Steering angle",
    "accel_long_mps2": "Longitudinal acceleration",
    "accel_lat_mps2": "Lateral acceleration",
    "wheel_speed_fl_mps": "Wheel speed, front left",
    "wheel_speed_fr_mps": "Wheel speed, front right",
    "wheel_speed_rl_mps": "Wheel speed, rear left",
    "wheel_speed_rr_mps": "Wheel speed, rear right",
    "brake_pressed": "Brake",
    "blinker_left": "Left blinker",
    "blinker_right": "Right blinker",
    "engine_rpm": "Engine speed",
    "friction_left": "Friction, left",
    "friction_right": "Friction, right",
    "friction_left_uncertainty": "Friction uncertainty, left",
    "friction_right_uncertainty": "Friction uncertainty, right",
}


class DisplayUnit(NamedTuple):
    symbol: str
    scale: float  # Displayed value = stored value * scale.


def get_display_name(name: str) -> str:
    """Return a readable name for a standard signal, such as `Speed`, and any other unchanged."""
    if name not in STANDARD_SIGNALS:
        return name
    return _DISPLAY_NAMES.get(name) or (split_unit_suffix(name)[0].replace("_", " ").capitalize())


def get_display_unit(unit: str, speed_unit: SpeedUnit = "km/h") -> DisplayUnit:
    """Return the display unit for values stored in `unit`. Any speed converts to `speed_unit`."""
    if scale := get_conversion_factor(unit, speed_unit):
        return DisplayUnit(speed_unit, scale)
    return DisplayUnit(_UNIT_SYMBOLS.get(unit, unit), 1.0)


def format_quantity(
    value: float, unit: str, speed_unit: SpeedUnit = "km/h", decimals: int | None = None
) -> str:
    """Format `value`, stored in `unit`, in its display unit; `no data` if it is not finite.

    Without `decimals`, it has four significant digits and at most three decimals.
    """
    if not math.isfinite(value):
        return "no data"
    symbol, scale = get_display_unit(unit, speed_unit)
    value *= scale
    digit_count = len(str(int(abs(value))))
    text = (
        f"{value:z.{max(_SIGNIFICANT_DIGITS - digit_count, 0) if decimals is None else decimals}f}"
    )
    if decimals is None and "." in text:
        text = text.rstrip("0").removesuffix(".")
    return f"{text}{symbol}" if symbol.startswith("°") else f"{text} {symbol}".rstrip()


def format_distance(distance_m: float, speed_unit: SpeedUnit = "km/h") -> str:
    """Format `distance_m` in kilometres, or in miles if `speed_unit` is mph."""
    symbol, unit_m = ("mi", _METRES_PER_MILE) if speed_unit == "mph" else ("km", 1000)
    return f"{distance_m / unit_m:,.{1 if distance_m >= unit_m / 10 else 2}f} {symbol}"


def format_clock_time(seconds: float, decimals: int = 0) -> str:
    """Format `seconds` as [h:]m:ss with `decimals` decimal digits."""
    minutes, remainder_s = divmod(round(abs(seconds), decimals), 60)
    hours, minutes = divmod(int(minutes), 60)
    prefix = f"{hours}:{minutes:02}" if hours else f"{minutes}"
    sign = "-" if seconds < -0.05 else ""
    return f"{sign}{prefix}:{remainder_s:0{2 + decimals + bool(decimals)}.{decimals}f}"
