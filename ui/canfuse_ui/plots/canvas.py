"""The widget that shows the stacked plots and turns pointer input into changes of the model."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import override

from PySide6.QtCore import QEvent, QMimeData, QPointF, Qt, QTimer
from PySide6.QtGui import (
    QDrag,
    QDragEnterEvent,
    QDragLeaveEvent,
    QDragMoveEvent,
    QDropEvent,
    QMouseEvent,
    QPainter,
    QPaintEvent,
    QPixmap,
    QResizeEvent,
    QWheelEvent,
)
from PySide6.QtWidgets import QAbstractScrollArea, QApplication, QFrame

from canfuse.labels.store import Label
from canfuse_ui.common.widgets import call_with_error_dialog
from canfuse_ui.plots.geometry import CanvasGeometry, DropTarget
from canfuse_ui.plots.model import PlotModel
from canfuse_ui.plots.overlay import OverlayPainter
from canfuse_ui.plots.painting import PlotPainter

SIGNALS_MIME_TYPE = "application/x-canfuse-signals"
_GRAB_RADIUS_PX = 4
_MIN_EDITABLE_LABEL_PX = 12  # The edges of a narrower label would be grabbed by accident.
_ZOOM_PER_NOTCH = 1.3
_NOTCH_ANGLE = 120
_PLAYHEAD_INTERVAL_MS = 70  # Leaves the processor to video decoding.
_EMPTY_TEXT = "Check a signal in the Signals panel, or drag several here to compare them."

type _DragHandler = Callable[[float], object]  # Receives the log time under the pointer.


def create_mime_data(names: Sequence[str]) -> QMimeData:
    mime_data = QMimeData()
    mime_data.setData(SIGNALS_MIME_TYPE, json.dumps(list(names)).encode())
    return mime_data


class PlotCanvas(QAbstractScrollArea):
    """The wheel zooms, a drag pans, a click seeks, and Shift+drag sets the cursors."""

    def __init__(self, model: PlotModel) -> None:
        super().__init__()
        self._model, self._session = model, model.session
        self._geometry: CanvasGeometry | None = None
        self._pixmap: QPixmap | None = None  # Everything that does not follow the playhead.
        self._hover_point: QPointF | None = None
        self._press_point: QPointF | None = None  # Cleared once the pointer has moved away.
        self._drag_handler: _DragHandler | None = None
        self._dragged_label: Label | None = None
        self._drop_target: DropTarget | None = None
        self._playhead_timer = QTimer(self, singleShot=True, interval=_PLAYHEAD_INTERVAL_MS)
        self._playhead_timer.timeout.connect(self.viewport().update)
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setAccessibleName("Plots")
        self.setAcceptDrops(True)
        self.viewport().setMouseTracking(True)
        self.viewport().setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)
        for signal in (model.plots_changed, model.view_changed, self._session.labels_changed):
            signal.connect(self._invalidate_plots)
        model.cursors_changed.connect(self.viewport().update)
        self._session.clock.position_changed.connect(self._on_position_changed)

    def get_geometry(self) -> CanvasGeometry:
        if self._geometry is None:
            scroll_bar = self.verticalScrollBar()
            self._geometry = geometry = CanvasGeometry(
                self._model.plots,
                self._model.window_s,
                self.viewport().size(),
                self.fontMetrics(),
                scroll_px=scroll_bar.value(),
                has_labels=bool(self._session.labels),
            )
            scroll_bar.setPageStep(self.viewport().height())
            scroll_bar.setSingleStep(self.fontMetrics().height())
            scroll_bar.setRange(0, geometry.max_scroll_px)  # May scroll, and so invalidate.
            return geometry
        return self._geometry

    @override
    def paintEvent(self, event: QPaintEvent) -> None:
        geometry = self.get_geometry()
        if self._pixmap is None:
            self._pixmap = self._render_plots(geometry)
        with QPainter(self.viewport()) as painter:
            painter.drawPixmap(0, 0, self._pixmap)
            overlay = OverlayPainter(painter, self.palette(), geometry, self._model)
            overlay.paint_cursors()
            overlay.paint_playhead()
            if self._drop_target:
                overlay.paint_drop_target(self._drop_target)
            elif self._hover_point is not None:
                overlay.paint_hover_readout(self._hover_point)

    @override
    def viewportEvent(self, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Leave:
            self._hover_point = None
            self.viewport().update()
        elif event.type() in (QEvent.Type.PaletteChange, QEvent.Type.DevicePixelRatioChange):
            self._invalidate_plots()
        return super().viewportEvent(event)

    @override
    def resizeEvent(self, event: QResizeEvent) -> None:
        self._invalidate_plots()

    @override
    def scrollContentsBy(self, dx: int, dy: int) -> None:
        self._invalidate_plots()

    @override
    def wheelEvent(self, event: QWheelEvent) -> None:
        geometry, delta = self.get_geometry(), event.angleDelta()
        if event.position().x() < geometry.area.left():
            super().wheelEvent(event)
        elif abs(delta.x()) > abs(delta.y()):
            self._model.shift_view(-delta.x() / geometry.pixels_per_second)
        else:
            factor = _ZOOM_PER_NOTCH ** (-delta.y() / _NOTCH_ANGLE)
            self._model.zoom_view(factor, geometry.to_time_s(event.position().x()))

    @override
    def mousePressEvent(self, event: QMouseEvent) -> None:
        if event.button() != Qt.MouseButton.LeftButton:
            return
        self._press_point, self._hover_point = event.position(), None
        press_s = self.get_geometry().to_time_s(event.position().x())
        if event.modifiers() & Qt.KeyboardModifier.ShiftModifier:
            self._drag_handler = lambda time_s: self._model.set_cursors((press_s, time_s))
        else:
            self._drag_handler = self._find_handle(event.position().x()) or (
                lambda time_s: self._model.shift_view(press_s - time_s)
            )

    @override
    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        point, geometry = event.position(), self.get_geometry()
        if not (event.buttons() & Qt.MouseButton.LeftButton and self._drag_handler):
            self._show_hover(point)
            return
        if self._press_point is not None:
            if (point - self._press_point).manhattanLength() < QApplication.startDragDistance() / 2:
                return
            series, self._press_point = geometry.find_legend_entry(self._press_point), None
            if series and series.signal.name in self._model.plotted_names:
                self._drag_handler, drag = None, QDrag(self)
                drag.setMimeData(create_mime_data([series.signal.name]))
                drag.exec(Qt.DropAction.CopyAction)
                return
        self._drag_handler(geometry.to_time_s(point.x()))

    @override
    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        label, self._dragged_label, self._drag_handler = self._dragged_label, None, None
        point, self._press_point = self._press_point, None
        geometry = self.get_geometry()
        if label:
            self._invalidate_plots()
            move_label = partial(self._session.move_label, label.id, label.start_s, label.end_s)
            call_with_error_dialog(self, move_label)
        elif point is not None and geometry.plots and not geometry.find_legend_entry(point):
            self._session.clock.seek(geometry.to_time_s(max(point.x(), geometry.area.left())))

    @override
    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        event.setAccepted(event.mimeData().hasFormat(SIGNALS_MIME_TYPE))

    @override
    def dragMoveEvent(self, event: QDragMoveEvent) -> None:
        self._drop_target = self.get_geometry().find_drop_target(event.position())
        self.viewport().update()
        event.accept()

    @override
    def dragLeaveEvent(self, event: QDragLeaveEvent) -> None:
        self._drop_target = None
        self.viewport().update()

    @override
    def dropEvent(self, event: QDropEvent) -> None:
        target, self._drop_target = self.get_geometry().find_drop_target(event.position()), None
        names = json.loads(bytes(event.mimeData().data(SIGNALS_MIME_TYPE).data()))
        self._model.add_signals(names, target.index, is_new_plot=target.is_new_plot)
        event.setDropAction(Qt.DropAction.CopyAction)  # A move would delete the tree's rows.
        event.accept()

    def _render_plots(self, geometry: CanvasGeometry) -> QPixmap:
        pixmap = QPixmap(self.viewport().size() * self.devicePixelRatioF())
        pixmap.setDevicePixelRatio(self.devicePixelRatioF())
        pixmap.fill(self.palette().base().color())
        dragged = self._dragged_label
        labels = [
            dragged if dragged and dragged.id == label.id else label
            for label in self._session.labels
        ]
        with QPainter(pixmap) as painter:
            painter.setFont(self.font())
            if geometry.plots:
                PlotPainter(painter, self.palette(), geometry, self._model).paint_plots(labels)
            else:
                painter.setPen(self.palette().placeholderText().color())
                text = "Loading the signals…" if self._model.plotted_names else _EMPTY_TEXT
                if not self._session.drive.signal_names:
                    text = "There are no signals to plot yet."
                painter.drawText(self.viewport().rect(), Qt.AlignmentFlag.AlignCenter, text)
        return pixmap

    def _find_handle(self, x: float) -> _DragHandler | None:
        """Return the handler of the cursor, label edge or playhead at `x`, in that precedence."""
        geometry, model = self.get_geometry(), self._model
        handles: list[tuple[float, _DragHandler]] = [
            (time_s, partial(model.move_cursor, index))
            for index, time_s in enumerate(model.cursors_s or ())
        ]
        for label in self._session.labels:
            if (label.end_s - label.start_s) * geometry.pixels_per_second >= _MIN_EDITABLE_LABEL_PX:
                handles.append((label.start_s, partial(self._drag_label_edge, label, label.end_s)))
                handles.append((label.end_s, partial(self._drag_label_edge, label, label.start_s)))
        handles.append((self._session.clock.time_s, self._session.clock.seek))
        for time_s, handler in handles:
            if abs(geometry.to_x(time_s) - x) <= _GRAB_RADIUS_PX:
                return handler
        return None

    def _drag_label_edge(self, label: Label, fixed_edge_s: float, time_s: float) -> None:
        self._session.clock.seek(time_s)  # Shows the frame at the edge, and clamps to the drive.
        start_s, end_s = sorted((fixed_edge_s, self._session.clock.time_s))
        self._dragged_label = replace(label, start_s=start_s, end_s=end_s)
        self._invalidate_plots()

    def _show_hover(self, point: QPointF) -> None:
        self._hover_point, shapes = point, Qt.CursorShape
        if series := self.get_geometry().find_legend_entry(point):
            shape = shapes.OpenHandCursor
        else:
            shape = shapes.SizeHorCursor if self._find_handle(point.x()) else shapes.ArrowCursor
        self.viewport().setToolTip(series.tooltip if series else "")
        self.viewport().setCursor(shape)
        self.viewport().update()

    def _invalidate_plots(self) -> None:
        self._geometry = self._pixmap = None
        self.viewport().update()

    def _on_position_changed(self) -> None:
        if not self._playhead_timer.isActive():
            self._playhead_timer.start()
