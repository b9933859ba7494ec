"""The gauges along the edges of a frame, which leave the road in its centre clear."""

import cmath
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from canfuse.arrays import Numbers
from canfuse.drawing.canvas import GREEN, WHITE, Canvas, Colour
from canfuse.drawing.style import ViewStyle
from canfuse.signals.display import SpeedUnit, get_display_unit

# A gauge is drawn if the drive has any of its signals.
GAUGE_SIGNALS = {
    "speed": ("speed_mps",),
    "rpm": ("engine_rpm",),
    "pedals": ("accelerator_pct", "throttle_pct", "brake_pressed"),
    "steering": ("steering_deg",),
    "g-meter": ("accel_long_mps2", "accel_lat_mps2"),
    "blinkers": ("blinker_left", "blinker_right"),
}
MARGIN = 10.0
_ACCENT_COLOUR: Colour = (70, 200, 255)
_AMBER: Colour = (255, 190, 60)
_RED: Colour = (255, 85, 80)
_TRACK_COLOUR: Colour = (105, 110, 118)
_CAPTION_COLOUR: Colour = (200, 204, 210)
_RADIUS, _SPACING = 34.0, 5.0
_SWEEP_DEG = 125.0  # Of a dial's scale, to each side of the top.
_STANDARD_GRAVITY_MPS2 = 9.80665
_UNKNOWN = "--"


@dataclass(frozen=True)
class MiniMap:
    """Points are complex, with the imaginary axis up, and lie within the unit circle."""

    polylines: Sequence[Numbers]
    position: complex | None  # None in a gap of the route.
    is_estimated: bool


@dataclass(frozen=True)
class GaugeValues:
    """One frame's standard signals. NaN is unknown, and a signal that the drive lacks is absent."""

    signals: Mapping[str, float] = field(default_factory=dict)
    estimated_signals: Collection[str] = ()
    peaks: Mapping[str, float] = field(default_factory=dict)  # Magnitudes, which set the scales.
    mini_map: MiniMap | None = None

    def get_value(self, name: str) -> float:
        return value if math.isfinite(value := self.signals.get(name, math.nan)) else math.nan

    def has_gauge(self, gauge: str) -> bool:
        if gauge == "map":
            return self.mini_map is not None
        return any(name in self.signals for name in GAUGE_SIGNALS[gauge])

    def is_estimated(self, gauge: str) -> bool:
        if gauge == "map":
            return self.mini_map is not None and self.mini_map.is_estimated
        return any(name in self.estimated_signals for name in GAUGE_SIGNALS[gauge])


@dataclass(frozen=True)
class _Dial:
    canvas: Canvas
    centre: complex
    values: GaugeValues
    speed_unit: SpeedUnit
    predicted_deg: Sequence[tuple[float, Colour]]


def draw_gauges(
    canvas: Canvas,
    values: GaugeValues,
    style: ViewStyle,
    predicted_deg: Sequence[tuple[float, Colour]] = (),
) -> float:
    """Draw the selected gauges. Return the height that they occupy at the bottom of `canvas`.

    `predicted_deg` holds the models' steering angles, which are marked on the wheel.
    """
    occupied_height = 0.0
    for edge, direction, painters in ((0, 1, _LEFT_DIALS), (canvas.width, -1, _RIGHT_DIALS)):
        gauges = [name for name in painters if name in style.gauges and values.has_gauge(name)]
        for rank, gauge in enumerate(gauges):
            x = edge + direction * (MARGIN + _RADIUS + rank * (2 * _RADIUS + _SPACING))
            centre = complex(x, canvas.height - MARGIN - _RADIUS)
            canvas.draw_backdrop(centre, 2 * _RADIUS, 2 * _RADIUS, _RADIUS)
            painters[gauge](_Dial(canvas, centre, values, style.speed_unit, predicted_deg))
            if is_estimated := values.is_estimated(gauge):
                _draw_estimate_mark(canvas, centre - 1j * (_RADIUS + 9))
            occupied_height = max(occupied_height, 2 * _RADIUS + _SPACING + 16 * is_estimated)
    if "blinkers" in style.gauges and values.has_gauge("blinkers"):
        _draw_blinkers(canvas, values)
    return occupied_height


def format_angle(angle_deg: float) -> str:
    if not math.isfinite(angle_deg):
        return "no data"
    side = " L" if angle_deg >= 0.05 else " R" if angle_deg <= -0.05 else ""
    return f"{abs(angle_deg):.1f}°{side}"


def _draw_estimate_mark(canvas: Canvas, centre: complex) -> None:
    canvas.draw_backdrop(centre, canvas.measure_text("estimated", 9) + 10, 14, 7)
    canvas.draw_text("estimated", centre + 3j, 9, _AMBER)


def _draw_scale(dial: _Dial, value: float, full_scale: float, unit: str, colour: Colour) -> None:
    """Draw `value` as a number inside an arc that fills up to `full_scale`."""
    canvas, centre, radius = dial.canvas, dial.centre, _RADIUS - 5
    end_deg = -_SWEEP_DEG
    if value > 0:
        end_deg += 2 * _SWEEP_DEG * min(value / full_scale, 1)
    canvas.draw_arc(centre, radius, (end_deg, _SWEEP_DEG), _TRACK_COLOUR, 1.5)
    if value > 0:
        canvas.draw_arc(centre, radius, (-_SWEEP_DEG, end_deg), colour, 3)
    text = f"{min(value, 99_999):.0f}" if math.isfinite(value) else _UNKNOWN
    size = 21 if full_scale < 1000 else 15
    canvas.draw_text(text, centre + 0.3j * size, size, weight=700)
    canvas.draw_text(unit, centre + 22j, 9, _CAPTION_COLOUR)


def _round_up(value: float, step: float) -> float:
    return step * max(math.ceil(value / step), 1)


def _draw_speed(dial: _Dial) -> None:
    symbol, factor = get_display_unit("m/s", dial.speed_unit)
    full_scale = _round_up(min(dial.values.peaks.get("speed_mps", 44), 130) * factor, 20)
    speed = abs(dial.values.get_value("speed_mps")) * factor
    _draw_scale(dial, speed, full_scale, symbol, _ACCENT_COLOUR)


def _draw_rpm(dial: _Dial) -> None:
    full_scale = _round_up(dial.values.peaks.get("engine_rpm", 7000), 1000)
    _draw_scale(
        dial, abs(round(dial.values.get_value("engine_rpm"), -1)), full_scale, "rpm", _AMBER
    )


def _draw_pedals(dial: _Dial) -> None:
    canvas, values = dial.canvas, dial.values
    accelerator = "accelerator_pct" if "accelerator_pct" in values.signals else "throttle_pct"
    pedals = [
        pedal
        for pedal in (("brake_pressed", 1, _RED), (accelerator, 100, GREEN))
        if pedal[0] in values.signals
    ]
    for rank, (name, full_scale, colour) in enumerate(pedals):
        base = dial.centre + 20 * (rank - (len(pedals) - 1) / 2) + 10j
        fraction = values.get_value(name) / full_scale
        if math.isnan(fraction):
            canvas.draw_text(_UNKNOWN, base - 10j, 12)
            continue
        for height, fill_colour in ((31, _TRACK_COLOUR), (31 * min(fraction, 1), colour)):
            if height > 0:
                corners = np.array([-5, 5, 5 - 1j * height, -5 - 1j * height])
                canvas.fill_polygon(base + corners, fill_colour)
    title = "pedals" if len(pedals) > 1 else pedals[0][0].partition("_")[0]
    canvas.draw_text(title.replace("accelerator", "accel."), dial.centre + 23j, 9, _CAPTION_COLOUR)


def _draw_steering(dial: _Dial) -> None:
    canvas, hub, radius = dial.canvas, dial.centre - 7j, 18
    angle_deg = dial.values.get_value("steering_deg")
    canvas.draw_arc(hub, radius, (0, 360), WHITE, 2.6)
    canvas.fill_circle(hub, 4.5, WHITE)
    if math.isfinite(angle_deg):
        top_deg = -angle_deg % 360  # Left is positive.
        spokes = radius * cmath.rect(1, math.radians(top_deg)) * np.array([1, 1j, -1])
        canvas.draw_lines([np.array([hub, hub + spoke]) for spoke in spokes], WHITE, 2.6)
        canvas.draw_arc(hub, radius, (top_deg - 9, top_deg + 9), GREEN, 3.6)
    for predicted_deg, colour in dial.predicted_deg:
        if math.isfinite(predicted_deg):
            direction = -1j * cmath.rect(1, -math.radians(predicted_deg))
            canvas.draw_lines([hub + direction * np.array([8, 13.5])], colour, 2.4)
    text = format_angle(angle_deg if abs(angle_deg) < 1e4 else math.nan)
    if abs(angle_deg) >= 10:
        text = f"{min(abs(angle_deg), 9999):.0f}° {'L' if angle_deg > 0 else 'R'}"
    canvas.draw_text(text, dial.centre + 25j, 9.5, weight=600)


def _draw_g_meter(dial: _Dial) -> None:
    """Draw the acceleration as a point that moves up when speeding up, and left in a left turn."""
    canvas, values, origin, radius = dial.canvas, dial.values, dial.centre - 7j, 20
    names = GAUGE_SIGNALS["g-meter"]
    forward_g, left_g = (
        values.get_value(name) / _STANDARD_GRAVITY_MPS2 if name in values.signals else 0
        for name in names
    )
    peak_g = max(values.peaks.get(name, 0) for name in names) / _STANDARD_GRAVITY_MPS2
    full_scale_g = _round_up(peak_g, 0.5)
    canvas.draw_lines(list(origin + radius * np.array([[-1, 1], [-1j, 1j]])), _TRACK_COLOUR, 0.6)
    canvas.draw_arc(origin, radius / 2, (0, 360), _TRACK_COLOUR, 0.6)
    canvas.draw_arc(origin, radius, (0, 360), _CAPTION_COLOUR, 0.6)
    text = _UNKNOWN
    if math.isfinite(total_g := math.hypot(forward_g, left_g)):
        point = origin - radius * complex(left_g, forward_g) / max(full_scale_g, total_g)
        canvas.fill_circle(point, 3.6, _AMBER)
        text = f"{min(total_g, 99):.2f} g"
    canvas.draw_text(text, dial.centre + 25j, 9.5, weight=600)


def _draw_mini_map(dial: _Dial) -> None:
    canvas, mini_map, radius = dial.canvas, dial.values.mini_map, _RADIUS - 5
    assert mini_map
    lines = [dial.centre + radius * points.conj() for points in mini_map.polylines]
    canvas.draw_lines(lines, WHITE, 0.9)
    if mini_map.position is not None:
        point = dial.centre + radius * mini_map.position.conjugate()
        canvas.fill_circle(point, 4, WHITE)
        canvas.fill_circle(point, 2.9, _RED)


def _draw_blinkers(canvas: Canvas, values: GaugeValues) -> None:
    centre = complex(canvas.width / 2, canvas.height - MARGIN - 12)
    canvas.draw_backdrop(centre, 62, 24, 12)
    arrow = np.array([24, 14 - 8j, 14 - 3.5j, 6 - 3.5j, 6 + 3.5j, 14 + 3.5j, 14 + 8j])
    for name, direction in zip(GAUGE_SIGNALS["blinkers"], (-1, 1), strict=True):
        if math.isnan(value := values.get_value(name)):
            canvas.draw_text(_UNKNOWN, centre + 15 * direction + 4j, 12)
        else:
            canvas.fill_polygon(centre + direction * arrow, _AMBER if value else _TRACK_COLOUR)
    if values.is_estimated("blinkers"):
        _draw_estimate_mark(canvas, centre - 21j)


# From the edge of the frame inward.
_LEFT_DIALS: dict[str, Callable[[_Dial], None]] = {
    "speed": _draw_speed,
    "rpm": _draw_rpm,
    "pedals": _draw_pedals,
}
_RIGHT_DIALS: dict[str, Callable[[_Dial], None]] = {
    "steering": _draw_steering,
    "g-meter": _draw_g_meter,
    "map": _draw_mini_map,
}
