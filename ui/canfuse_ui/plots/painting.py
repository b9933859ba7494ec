"""Painting of the parts of the plots that change only with the view: axes, curves and labels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pyqtgraph.functions import arrayToQPolygonF
from PySide6.QtCore import QLineF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPalette, QPen

from canfuse.arrays import Floats, Ints
from canfuse.labels.store import Label
from canfuse_ui.common.plots import SECONDARY_COLOUR, get_tag_colour, with_alpha
from canfuse_ui.common.ticks import compute_time_ticks, compute_value_ticks
from canfuse_ui.plots.geometry import SWATCH_WIDTH_PX, CanvasGeometry, PlotGeometry
from canfuse_ui.plots.model import PlotModel
from canfuse_ui.plots.series import Series

LEFT_ALIGNED = Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter
_RIGHT_ALIGNED = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
_MIN_DOT_SPACING_PX = 7
_MAX_THICK_CURVE_COUNT = 12  # More curves are drawn thinner and with fewer points.
_DENSE_STROKE_RATIO = 15  # Vertical pixels stroked per horizontal pixel.
_MAX_COORDINATE_PX = 1e7
_VALUE_MARGIN = 0.07
_STATE_HUE_STEP = 0.382  # The golden angle, which keeps successive hues far apart.


@dataclass(frozen=True)
class _ValueAxis:
    area: QRectF
    low: float
    high: float

    def to_y[Value: (float, Floats)](self, value: Value) -> Value:
        return self.area.bottom() - (value - self.low) * self.area.height() / (self.high - self.low)


class PlotPainter:
    def __init__(
        self, painter: QPainter, palette: QPalette, geometry: CanvasGeometry, model: PlotModel
    ) -> None:
        self._painter, self._geometry, self._model = painter, geometry, model
        self._text_colour = palette.text().color()
        self._axis_colour = with_alpha(self._text_colour, 170)
        self._grid_colour = with_alpha(self._text_colour, 26)
        area = geometry.area
        self._time_ticks = compute_time_ticks(
            *geometry.window_s, model.session.clock.span_s[0], area.width() / 85
        )
        curve_count = sum(len(plot.plot.curves) for plot in geometry.visible_plots)
        self._has_thick_curves = curve_count <= _MAX_THICK_CURVE_COUNT
        points_per_pixel = 4 if self._has_thick_curves else 2
        self._max_point_count = max(round(points_per_pixel * area.width()), 100)

    def paint_plots(self, labels: Sequence[Label]) -> None:
        painter, area = self._painter, self._geometry.area
        self._paint_time_axis()
        self._paint_labels(labels)
        for plot in self._geometry.visible_plots:
            painter.setClipRect(QRectF(0, area.top(), plot.bounds.width(), area.height()))
            self._paint_legend(plot)
            for series, band in plot.bands:
                self._paint_band(series, band)
            if plot.plot.curves:
                self._paint_grid(plot.curve_area)
            for is_right in (False, True):
                curves = [item for item in plot.plot.curves if item.is_on_right_axis == is_right]
                if curves:
                    self._paint_curves(curves, plot.curve_area, is_right=is_right)

    def _paint_time_axis(self) -> None:
        painter, area = self._painter, self._geometry.area
        painter.setPen(self._axis_colour)
        for time_s, text in self._time_ticks:
            x = self._geometry.to_x(time_s)
            painter.drawLine(QLineF(x, area.bottom() - 3, x, area.bottom() + 1))
            width = painter.fontMetrics().horizontalAdvance(text)
            if x + width / 2 < painter.viewport().width() / painter.device().devicePixelRatioF():
                rect = QRectF(x - 50, area.bottom() + 2, 100, painter.fontMetrics().height())
                painter.drawText(rect, Qt.AlignmentFlag.AlignCenter, text)

    def _paint_labels(self, labels: Sequence[Label]) -> None:
        painter, area = self._painter, self._geometry.area
        for label in labels:
            left = max(self._geometry.to_x(label.start_s), area.left())
            right = min(self._geometry.to_x(label.end_s), area.right())
            if not left <= right:  # Outside the view, or NaN on an unaligned clip.
                continue
            colour, width = get_tag_colour(label.tag), max(right - left, 1)
            if width < area.width():  # Shading marks a label's bounds, so it needs one in view.
                painter.fillRect(QRectF(left, 0, width, area.bottom()), with_alpha(colour, 32))
            header = QRectF(left, 0, width, area.top() - 1)
            painter.fillRect(header, with_alpha(colour, 110))
            self._paint_fitted_text(header, ": ".join(filter(None, (label.tag, label.note[:80]))))

    def _paint_fitted_text(self, rect: QRectF, text: str) -> None:
        if rect.width() > 24:
            metrics, width = self._painter.fontMetrics(), int(rect.width()) - 6
            self._painter.setPen(self._text_colour)
            elided = metrics.elidedText(text, Qt.TextElideMode.ElideRight, width)
            self._painter.drawText(rect.adjusted(4, 0, 0, 0), LEFT_ALIGNED, elided)

    def _paint_legend(self, plot: PlotGeometry) -> None:
        self._painter.setPen(self._axis_colour)
        for series, rect in plot.legend:
            swatch = QRectF(rect.left(), rect.center().y() - 2, SWATCH_WIDTH_PX - 4, 4)
            self._painter.fillRect(swatch, series.colour)
            text_rect = rect.adjusted(SWATCH_WIDTH_PX, 0, 0, 0)
            self._painter.drawText(text_rect, LEFT_ALIGNED, series.legend_title)

    def _paint_grid(self, area: QRectF) -> None:
        self._painter.setPen(self._grid_colour)
        self._painter.drawRect(area)
        for time_s, _ in self._time_ticks:
            x = self._geometry.to_x(time_s)
            self._painter.drawLine(QLineF(x, area.top(), x, area.bottom()))

    def _paint_band(self, series: Series, band: QRectF) -> None:
        """Draw each interval of constant state as a rectangle with the state's name."""
        for indices in self._select_runs(series):
            values = series.signal.values[indices]
            starts = np.flatnonzero(np.r_[True, values[1:] != values[:-1]])
            edges_x = self._to_x(series.signal.time_s[np.append(indices[starts], indices[-1])])
            edges = np.clip(edges_x, band.left(), band.right()).round().tolist()
            previous_value = math.nan
            for left, right, value in zip(edges, edges[1:], values[starts].tolist(), strict=False):
                # A pulse of less than a pixel stays visible, unless it is the inactive state.
                is_inside = right > band.left() and left < band.right()
                if is_inside and (right > left or (value and value != previous_value)):
                    rect = QRectF(left, band.top(), max(right - left, 1), band.height())
                    self._painter.fillRect(rect, self._get_state_colour(series, value))
                    self._paint_fitted_text(rect, series.format_value(value))
                    previous_value = value

    def _get_state_colour(self, series: Series, value: float) -> QColor:
        if not value:
            return self._grid_colour
        hue = (series.colour.hueF() + _STATE_HUE_STEP * (value - 1)) % 1
        return QColor.fromHsvF(hue, 0.75, 0.85, 0.55)

    def _paint_curves(self, curves: Sequence[Series], area: QRectF, *, is_right: bool) -> None:
        painter = self._painter
        runs = [self._select_runs(series) for series in curves]
        axis = _ValueAxis(area, *self._fit_value_range(curves, runs))
        self._paint_value_axis(axis, curves, is_right=is_right)
        painter.save()
        painter.setClipRect(area, Qt.ClipOperation.IntersectClip)
        for series, series_runs in zip(curves, runs, strict=True):
            point_count = sum(map(len, series_runs))
            has_dots = point_count * _MIN_DOT_SPACING_PX < area.width()
            for indices in series_runs:
                values = series.scale * series.signal.values[indices].astype(np.float64)
                x, y = self._to_x(series.signal.time_s[indices]), axis.to_y(values)
                self._paint_line(x, y, series.colour)
                if has_dots or len(indices) == 1:
                    self._paint_dots(x, y, series.colour, 5 if has_dots else 2)
            if (preview := self._model.preview.get(series.signal.name)) is not None:
                x = self._to_x(self._model.preview["time_s"])
                y = axis.to_y(series.scale * preview)
                self._paint_dots(x[np.isfinite(y)], y[np.isfinite(y)], QColor(*SECONDARY_COLOUR), 4)
        painter.restore()

    def _paint_line(self, x: Floats, y: Floats, colour: QColor) -> None:
        # Qt strokes a pen wider than one pixel far slower, so a shifted copy adds the width.
        self._painter.setPen(QPen(colour, 0))
        polygon = arrayToQPolygonF(x, np.clip(y, -_MAX_COORDINATE_PX, _MAX_COORDINATE_PX))
        # A dense curve is a filled envelope, to which antialiasing adds only cost.
        is_dense = bool(np.abs(np.diff(y)).sum() > _DENSE_STROKE_RATIO * max(x[-1] - x[0], 100))
        self._painter.setRenderHint(QPainter.RenderHint.Antialiasing, not is_dense)
        self._painter.drawPolyline(polygon)
        if self._has_thick_curves and not is_dense:
            self._painter.drawPolyline(polygon.translated(0.4, 0.5))

    def _paint_dots(self, x: Floats, y: Floats, colour: QColor, diameter_px: float) -> None:
        pen = QPen(colour, diameter_px)
        pen.setCapStyle(Qt.PenCapStyle.RoundCap)
        self._painter.setPen(pen)
        self._painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        self._painter.drawPointsNp(x, y)  # type: ignore[arg-type]  # The stub omits arrays.

    def _fit_value_range(
        self, curves: Sequence[Series], runs: Sequence[list[Ints]]
    ) -> tuple[float, float]:
        """Return the range of the visible samples or, without auto-fit, of the whole drive."""
        extremes: list[float] = []
        for series, series_runs in zip(curves, runs, strict=True):
            if series_runs:
                is_fitted = self._model.fits_value_range
                indices = np.concatenate(series_runs) if is_fitted else series.pyramid.top_level
                values = series.signal.values[indices]
                extremes += [series.scale * float(values.min()), series.scale * float(values.max())]
        low, high = min(extremes, default=0), max(extremes, default=0)
        is_constant = high - low <= 1e-9 * max(abs(low), abs(high), 1e-3)
        margin = max(1, 0.01 * abs(high)) if is_constant else _VALUE_MARGIN * (high - low)
        return low - margin, high + margin

    def _paint_value_axis(
        self, axis: _ValueAxis, curves: Sequence[Series], *, is_right: bool
    ) -> None:
        painter, area = self._painter, axis.area
        line_px = painter.fontMetrics().height()
        left = area.right() + 4 if is_right else 0
        for value, text in compute_value_ticks(axis.low, axis.high, area.height() / (line_px + 5)):
            y = axis.to_y(value)
            if not is_right:
                painter.setPen(self._grid_colour)
                painter.drawLine(QLineF(area.left(), y, area.right(), y))
            painter.setPen(curves[0].colour if is_right else self._axis_colour)
            rect = QRectF(left, y - line_px / 2, area.left() - 4, line_px)
            # The last digits of a long number tell the ticks apart.
            elided = painter.fontMetrics().elidedText(
                text, Qt.TextElideMode.ElideLeft, int(rect.width())
            )
            painter.drawText(rect, LEFT_ALIGNED if is_right else _RIGHT_ALIGNED, elided)

    def _select_runs(self, series: Series) -> list[Ints]:
        return series.pyramid.select_runs(*self._geometry.window_s, self._max_point_count)

    def _to_x(self, time_s: Floats) -> Floats:
        geometry = self._geometry
        x = geometry.area.left() + (time_s - geometry.window_s[0]) * geometry.pixels_per_second
        return np.clip(x, -_MAX_COORDINATE_PX, _MAX_COORDINATE_PX)
