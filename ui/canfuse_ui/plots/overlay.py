"""Painting of the parts of the plots that follow the playhead and the pointer."""

from PySide6.QtCore import QLineF, QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPalette, QPen

from canfuse.signals.display import format_clock_time
from canfuse_ui.common.plots import CURSOR_COLOUR, with_alpha
from canfuse_ui.plots.geometry import SWATCH_WIDTH_PX, CanvasGeometry, DropTarget
from canfuse_ui.plots.model import PlotModel
from canfuse_ui.plots.painting import LEFT_ALIGNED


class OverlayPainter:
    def __init__(
        self, painter: QPainter, palette: QPalette, geometry: CanvasGeometry, model: PlotModel
    ) -> None:
        self._painter, self._palette = painter, palette
        self._geometry, self._model = geometry, model
        self._accent_colour = palette.accent().color()

    def paint_playhead(self) -> None:
        """Draw the playhead, the label that is being marked, and the values in the legends."""
        painter, session = self._painter, self._model.session
        time_s = session.clock.time_s
        if session.label_start_s is not None:
            self._fill_interval(session.label_start_s, time_s, with_alpha(CURSOR_COLOUR, 30))
        self._paint_marker(time_s, QPen(CURSOR_COLOUR, 1))
        painter.save()
        painter.setClipRect(self._geometry.area)
        painter.setPen(self._palette.text().color())
        for plot in self._geometry.visible_plots:
            for series, rect in plot.legend:
                title_px = painter.fontMetrics().horizontalAdvance(f"{series.legend_title}  ")
                value_rect = rect.adjusted(SWATCH_WIDTH_PX + title_px, 0, 0, 0)
                painter.drawText(value_rect, LEFT_ALIGNED, self._model.format_readout(series))
        painter.restore()

    def paint_cursors(self) -> None:
        if not (cursors_s := self._model.cursors_s):
            return
        painter, area = self._painter, self._geometry.area
        origin_s = self._model.session.clock.span_s[0]
        self._fill_interval(*cursors_s, with_alpha(self._accent_colour, 22))
        for name, time_s in zip("AB", cursors_s, strict=True):
            if self._paint_marker(time_s, QPen(self._accent_colour, 1, Qt.PenStyle.DashLine)):
                text = f" {name} {format_clock_time(time_s - origin_s, 2)} "
                size = painter.fontMetrics().size(0, text)
                # Each flag points away from the other cursor, so that they do not overlap.
                left = self._geometry.to_x(time_s) - size.width() * (time_s < max(cursors_s))
                left = min(max(left, 0), area.right() - size.width())
                flag = QRectF(left, area.bottom() + 2, size.width(), size.height())
                painter.fillRect(flag, self._accent_colour)
                painter.setPen(self._palette.base().color())
                painter.drawText(flag, Qt.AlignmentFlag.AlignCenter, text)

    def paint_hover_readout(self, point: QPointF) -> None:
        """Draw the time under `point`, and the values of the plot there, in a box beside it."""
        painter, area = self._painter, self._geometry.area
        plot = self._geometry.find_plot(point)
        if not plot or not area.contains(point) or self._geometry.find_legend_entry(point):
            return
        time_s, text_colour = self._geometry.to_time_s(point.x()), self._palette.text().color()
        self._paint_marker(time_s, QPen(with_alpha(text_colour, 110), 1))
        rows = [(text_colour, format_clock_time(time_s - self._model.session.clock.span_s[0], 3))]
        rows += [
            (series.colour, f"{series.title}  {self._model.format_readout(series, time_s)}")
            for series, _ in plot.legend
        ]
        metrics = painter.fontMetrics()
        width = max(metrics.horizontalAdvance(text) for _, text in rows) + SWATCH_WIDTH_PX + 12
        height = len(rows) * metrics.height() + 8
        left = point.x() + 14 if point.x() + 14 + width < area.right() else point.x() - 14 - width
        box = QRectF(left, max(min(point.y(), area.bottom() - height), 0), width, height)
        painter.fillRect(box, with_alpha(self._palette.base().color(), 235))
        painter.drawRect(box)
        painter.setPen(text_colour)
        for index, (colour, text) in enumerate(rows):
            line = QRectF(
                left + 6, box.top() + 4 + index * metrics.height(), width, metrics.height()
            )
            if index:
                painter.fillRect(QRectF(line.left(), line.center().y() - 2, 12, 4), colour)
            painter.drawText(line.adjusted(SWATCH_WIDTH_PX, 0, 0, 0), LEFT_ALIGNED, text)

    def paint_drop_target(self, target: DropTarget) -> None:
        area, plots = self._geometry.area, self._geometry.plots
        bounds = next((p.bounds for p in plots if p.plot.group_index == target.index), None)
        if bounds and not target.is_new_plot:
            self._painter.fillRect(bounds, with_alpha(self._accent_colour, 45))
        elif bounds:
            self._painter.fillRect(QRectF(0, bounds.top(), bounds.width(), 3), self._accent_colour)
        strip = QRectF(
            area.left(), area.bottom(), area.width(), self._painter.fontMetrics().height()
        )
        self._painter.fillRect(
            strip.adjusted(-area.left(), 0, area.left(), 6), self._palette.base()
        )
        self._painter.fillRect(strip, with_alpha(self._accent_colour, 45 if bounds else 150))
        self._painter.setPen(self._palette.text().color())
        self._painter.drawText(strip, Qt.AlignmentFlag.AlignCenter, "Drop here for a new plot")

    def _paint_marker(self, time_s: float, pen: QPen) -> bool:
        """Draw a vertical line through all plots, and return whether it is in the view."""
        x, area = self._geometry.to_x(time_s), self._geometry.area
        if is_visible := area.left() <= x <= area.right():
            self._painter.setPen(pen)
            for plot in self._geometry.visible_plots:  # The legends stay readable.
                top, bottom = plot.curve_area.top(), min(plot.bounds.bottom(), area.bottom())
                self._painter.drawLine(QLineF(x, min(max(top, area.top()), bottom), x, bottom))
        return is_visible

    def _fill_interval(self, first_s: float, second_s: float, colour: QColor) -> None:
        area = self._geometry.area
        left, right = sorted(map(self._geometry.to_x, (first_s, second_s)))
        left, right = max(left, area.left()), min(right, area.right())
        if left < right:
            self._painter.fillRect(QRectF(left, area.top(), right - left, area.height()), colour)
