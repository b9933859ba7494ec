"""Line charts and box plots as inline SVG."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from html import escape

import numpy as np

from canfuse.arrays import Floats

_COLOURS = ("#1f9d55", "#e8710a", "#2b7bd4", "#b44bb0", "#c9a100", "#d43f3f", "#12a3a8")
_WIDTH, _RIGHT_MARGIN, _BOTTOM_MARGIN = 920, 16, 38
_MAX_POINTS = 2000


def render_line_chart(x: Floats, lines: Mapping[str, Floats], x_title: str) -> str:
    """Plot `lines` against `x`, with min-max decimation. NaN interrupts a line."""
    height, left, top = 240, 48, 26
    values = np.concatenate([*lines.values()])
    x_px, x_ticks = _create_scale(x, left, _WIDTH - _RIGHT_MARGIN)
    y_px, y_ticks = _create_scale(values, height - _BOTTOM_MARGIN, top)
    elements = list(_render_x_axis(x_ticks, x_px, x_title, top, height))
    for tick in y_ticks:
        elements.append(_render_grid_line(left, y_px(tick), _WIDTH - _RIGHT_MARGIN, y_px(tick)))
        elements.append(_render_text(left - 6, y_px(tick) + 4, f"{tick:g}", "end"))
    spacing_px = min(170, (_WIDTH - left) // len(lines))
    bin_starts = np.arange(0, len(x), len(x) // _MAX_POINTS + 1)
    for index, (name, y) in enumerate(lines.items()):
        colour, segments, command = _COLOURS[index % len(_COLOURS)], [], "M"
        lows, highs = (ufunc.reduceat(y, bin_starts) for ufunc in (np.minimum, np.maximum))
        for x_value, low, high in zip(x[bin_starts], lows, highs, strict=True):
            if np.isfinite(low):
                segments.append(f"{command}{x_px(x_value):.1f} {y_px(low):.1f}V{y_px(high):.1f}")
            command = "L" if np.isfinite(low) else "M"
        elements.append(f'<path d="{"".join(segments)}" stroke="{colour}" class="curve"/>')
        elements.append(_render_text(left + spacing_px * index, 14, f"● {name}", "start", colour))
    return _render_svg(elements, height)


def render_box_plot(groups: Mapping[str, Floats], x_title: str) -> str:
    """Plot the quartiles of each group, with whiskers at the 5th and 95th percentiles."""
    height, left = 26 * len(groups) + 8 + _BOTTOM_MARGIN, 190
    percentiles = np.array(
        [np.percentile(values, (5, 25, 50, 75, 95)) for values in groups.values()]
    )
    x_px, ticks = _create_scale(np.append(percentiles, 0), left, _WIDTH - _RIGHT_MARGIN)
    elements = list(_render_x_axis(ticks, x_px, x_title, 4, height))
    for index, (name, group_percentiles) in enumerate(zip(groups, percentiles, strict=True)):
        y, (low, q1, median, q3, high) = 20 + 26 * index, map(x_px, group_percentiles)
        box = f"M{q1:.1f} {y - 8}H{q3:.1f}v16H{q1:.1f}zM{median:.1f} {y - 8}v16"
        whiskers = f"M{low:.1f} {y}H{q1:.1f}M{q3:.1f} {y}H{high:.1f}"
        elements.append(f'<path d="{box}{whiskers}" class="box"/>')
        elements.append(_render_text(left - 8, y + 4, name[:28], "end"))
    return _render_svg(elements, height)


def _create_scale(
    values: Floats, from_px: float, to_px: float
) -> tuple[Callable[[float], float], Floats]:
    """Return the linear map from a value to its pixel coordinate, and the tick values."""
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    span = high - low or 1.0
    power = 10 ** np.floor(np.log10(span / 6))
    step = next(power * multiple for multiple in (1, 2, 5, 10) if span / (power * multiple) <= 7)
    ticks = np.arange(np.ceil(low / step), np.floor(high / step) + 1) * step + 0.0
    return lambda value: from_px + (value - low) / span * (to_px - from_px), ticks


def _render_x_axis(
    ticks: Floats, x_px: Callable[[float], float], title: str, top: float, height: float
) -> Iterator[str]:
    for tick in ticks:
        yield _render_grid_line(x_px(tick), top, x_px(tick), height - _BOTTOM_MARGIN)
        yield _render_text(x_px(tick), height - _BOTTOM_MARGIN + 15, f"{tick:g}", "middle")
    yield _render_text(_WIDTH / 2, height - 5, title, "middle")


def _render_grid_line(x1: float, y1: float, x2: float, y2: float) -> str:
    return f'<path d="M{x1:.1f} {y1:.1f}L{x2:.1f} {y2:.1f}" class="grid"/>'


def _render_text(x: float, y: float, text: str, anchor: str, colour: str = "currentColor") -> str:
    attributes = f'x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"'
    return f'<text {attributes} fill="{colour}">{escape(text)}</text>'


def _render_svg(elements: Sequence[str], height: int) -> str:
    return f'<svg viewBox="0 0 {_WIDTH} {height}">{"".join(elements)}</svg>'
