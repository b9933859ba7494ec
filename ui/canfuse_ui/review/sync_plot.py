"""The video's motion series plotted over the log's. Shift+drag corrects the offset."""

from typing import TYPE_CHECKING, Any, override

import pyqtgraph as pg
from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QColor

from canfuse_ui.common.clock import QtPlaybackClock
from canfuse_ui.common.plots import (
    CURSOR_COLOUR,
    LINE_COLOUR,
    SECONDARY_COLOUR,
    ClockAxis,
    create_plot,
)

if TYPE_CHECKING:
    from canfuse.sync.curves import SyncCurves


class _DraggableViewBox(pg.ViewBox):  # type: ignore[misc]
    """Shift+drag moves the video's curve. Any other drag pans the view."""

    dragged = Signal(float, bool)
    _is_moving_curve = False

    @override
    def mouseDragEvent(self, event: Any, axis: int | None = None) -> None:
        if event.isStart():  # Pressing or releasing Shift later does not change the gesture.
            self._is_moving_curve = (
                axis is None
                and event.button() == Qt.MouseButton.LeftButton
                and event.modifiers() == Qt.KeyboardModifier.ShiftModifier
            )
        if not self._is_moving_curve:
            super().mouseDragEvent(event, axis)
            return
        event.accept()
        displacement = self.mapToView(event.pos()) - self.mapToView(event.buttonDownPos())
        self.dragged.emit(displacement.x(), event.isFinish())


class SyncPlot(pg.GraphicsLayoutWidget):  # type: ignore[misc]
    dropped = Signal(float)  # The video's displacement in seconds.

    def __init__(self, clock: QtPlaybackClock) -> None:
        super().__init__()
        self._clock = clock
        self._displayed_clip = ""
        view_box = _DraggableViewBox(enableMenu=False)
        view_box.setMouseEnabled(x=True, y=False)
        view_box.dragged.connect(self._on_drag)
        self.plot = create_plot(self, viewBox=view_box, axisItems={"bottom": ClockAxis("bottom")})
        self.plot.addLegend(offset=(8, 4), colCount=2, labelTextColor=self.palette().text().color())
        self.plot.hideAxis("left")  # The curves are normalized, so have no unit.
        self.ci.addItem(self.plot)
        self.video_curve: Any = None
        self._cursor = pg.InfiniteLine(pen=CURSOR_COLOUR)
        self.setBackground(self.palette().base().color())
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.scene().sigMouseClicked.connect(self._on_click)
        clock.position_changed.connect(self._on_position_changed)

    def show_curves(self, curves: SyncCurves) -> None:
        self.plot.clear()
        origin_s = self._clock.span_s[0]
        for stops, colour, band in (
            (curves.log_stops, LINE_COLOUR, (0, 0.07)),
            (curves.video_stops, SECONDARY_COLOUR, (0.07, 0.14)),
        ):
            for start_s, end_s in stops:
                interval_s = (start_s - origin_s, end_s - origin_s)
                brush = QColor(*colour, 150)
                self.plot.addItem(
                    pg.LinearRegionItem(
                        interval_s, brush=brush, pen=brush, movable=False, span=band
                    )
                )
        time_s = curves.time_s - origin_s
        log_name = f"log: {curves.channel}, with stops below"
        self.plot.plot(
            time_s, curves.log, pen=pg.mkPen(LINE_COLOUR, width=2), name=log_name, connect="finite"
        )
        self.video_curve = self.plot.plot(
            time_s,
            curves.video,
            pen=SECONDARY_COLOUR,
            name="video: Shift+drag moves the clip",
            connect="finite",
        )
        self.plot.addItem(self._cursor, ignoreBounds=True)
        left_s, right_s = self.plot.viewRange()[0]
        if len(time_s) and (
            curves.clip != self._displayed_clip or time_s[0] > right_s or time_s[-1] < left_s
        ):
            self.plot.autoRange()
            low, high = self.plot.viewRange()[1]
            self.plot.setYRange(low, high + 0.15 * (high - low), padding=0)  # Legend margin.
        self._displayed_clip = curves.clip
        self._on_position_changed()

    def _on_drag(self, offset_s: float, is_finished: bool) -> None:
        if self.video_curve:
            self.video_curve.setPos(offset_s, 0)
            if is_finished:
                self.dropped.emit(offset_s)

    def _on_click(self, event: Any) -> None:
        self._clock.seek(self._clock.span_s[0] + self.plot.vb.mapSceneToView(event.scenePos()).x())

    def _on_position_changed(self) -> None:
        if self.isVisible():
            self._cursor.setValue(self._clock.time_s - self._clock.span_s[0])
