"""The pixel layout of the stacked plots: legends, curve areas and state bands."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from PySide6.QtCore import QPointF, QRectF, QSize
from PySide6.QtGui import QFontMetrics

from canfuse_ui.plots.series import Plot, Series

SWATCH_WIDTH_PX = 16
_AXIS_WIDTH_PX = 54
_MARGIN_PX = 10
_MIN_CURVE_HEIGHT_PX = 34
_SPACING_PX = 4
_INSERTION_ZONE_PX = 7


@dataclass
class PlotGeometry:
    plot: Plot
    bounds: QRectF
    curve_area: QRectF  # Of zero height in a plot that has only states.
    legend: list[tuple[Series, QRectF]] = field(default_factory=list)
    bands: list[tuple[Series, QRectF]] = field(default_factory=list)


@dataclass(frozen=True)
class DropTarget:
    """Add to the plot at `index` or, if `is_new_plot`, insert a plot before it."""

    index: int
    is_new_plot: bool


class CanvasGeometry:
    """Stacks `plots` in a widget of `size`, scrolled by up to `scroll_px` if they do not fit."""

    def __init__(
        self,
        plots: Sequence[Plot],
        window_s: tuple[float, float],
        size: QSize,
        metrics: QFontMetrics,
        *,
        scroll_px: int,
        has_labels: bool,
    ) -> None:
        self.window_s = window_s
        line_px = metrics.height() + 2
        has_right_axis = any(series.is_on_right_axis for plot in plots for series in plot.curves)
        width = size.width() - _AXIS_WIDTH_PX - (_AXIS_WIDTH_PX if has_right_axis else _MARGIN_PX)
        top = line_px if has_labels else 0
        self.area = QRectF(_AXIS_WIDTH_PX, top, max(width, 1), size.height() - top - line_px - 4)
        legends = [self._wrap_legend(plot, metrics, line_px) for plot in plots]
        legend_heights = [legend[-1][1].bottom() for legend in legends]
        band_count = sum(len(plot.states) for plot in plots)
        fixed_px = sum(legend_heights) + band_count * (line_px + 2) + len(plots) * _SPACING_PX
        curve_count = sum(bool(plot.curves) for plot in plots)
        curve_px = max((self.area.height() - fixed_px) // max(curve_count, 1), _MIN_CURVE_HEIGHT_PX)
        self.max_scroll_px = max(round(fixed_px + curve_count * curve_px - self.area.height()), 0)
        self.plots: list[PlotGeometry] = []
        y = self.area.top() - min(scroll_px, self.max_scroll_px)
        for plot, legend, legend_px in zip(plots, legends, legend_heights, strict=True):
            curve_area = self._create_row(y + legend_px, curve_px if plot.curves else 0)
            bands = [
                (series, self._create_row(curve_area.bottom() + 2 + index * (line_px + 2), line_px))
                for index, series in enumerate(plot.states)
            ]
            bottom = curve_area.bottom() + len(bands) * (line_px + 2) + _SPACING_PX
            entries = [(series, rect.translated(0, y)) for series, rect in legend]
            bounds = QRectF(0, y, size.width(), bottom - y)
            self.plots.append(PlotGeometry(plot, bounds, curve_area, entries, bands))
            y = bottom

    @property
    def visible_plots(self) -> list[PlotGeometry]:
        return [geometry for geometry in self.plots if geometry.bounds.intersects(self.area)]

    @property
    def pixels_per_second(self) -> float:
        return self.area.width() / (self.window_s[1] - self.window_s[0])

    def to_x(self, time_s: float) -> float:
        return self.area.left() + (time_s - self.window_s[0]) * self.pixels_per_second

    def to_time_s(self, x: float) -> float:
        return self.window_s[0] + (x - self.area.left()) / self.pixels_per_second

    def find_plot(self, point: QPointF) -> PlotGeometry | None:
        if not self.area.top() <= point.y() <= self.area.bottom():
            return None
        return next((geometry for geometry in self.plots if geometry.bounds.contains(point)), None)

    def find_legend_entry(self, point: QPointF) -> Series | None:
        legend = geometry.legend if (geometry := self.find_plot(point)) else []
        return next((series for series, rect in legend if rect.contains(point)), None)

    def find_drop_target(self, point: QPointF) -> DropTarget:
        """A drop on a plot joins it. A drop on its top edge, or below all plots, adds a plot."""
        plots = [geometry for geometry in self.plots if geometry.plot.group_index is not None]
        hovered = self.find_plot(point)
        if hovered and (index := hovered.plot.group_index) is not None:
            return DropTarget(index, point.y() - hovered.bounds.top() < _INSERTION_ZONE_PX)
        return DropTarget(len(plots), is_new_plot=True)

    def _create_row(self, top: float, height: float) -> QRectF:
        return QRectF(self.area.left(), top, self.area.width(), height)

    def _wrap_legend(
        self, plot: Plot, metrics: QFontMetrics, line_px: int
    ) -> list[tuple[Series, QRectF]]:
        """Reserve a fixed width for each value, so that entries stay still during playback."""
        entries, x, y = [], self.area.left(), 0
        for series in (*plot.curves, *plot.states):
            text = f"{series.legend_title}  {series.widest_value_text}"
            width = min(SWATCH_WIDTH_PX + metrics.horizontalAdvance(text) + 7, self.area.width())
            if x + width > self.area.right():
                x, y = self.area.left(), y + line_px
            entries.append((series, QRectF(x, y, width, line_px)))
            x += width
        return entries
