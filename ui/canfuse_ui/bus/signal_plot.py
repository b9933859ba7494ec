"""The plot of the signal that is being edited."""

import html
from typing import Any

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import Qt
from PySide6.QtCore import Signal as QtSignal
from PySide6.QtGui import QColor

from canfuse.signals.pyramid import MinMaxPyramid
from canfuse.signals.series import Signal
from canfuse_ui.common.plots import CURSOR_COLOUR, ClockAxis, create_plot
from canfuse_ui.common.theme import get_theme

_MAX_POINT_COUNT = 2000


class SignalPlot(pg.GraphicsView):  # type: ignore[misc]
    """The wheel zooms, a drag pans, and a click seeks. Times in its interface are log times."""

    time_clicked = QtSignal(float)
    range_changed = QtSignal()

    def __init__(self) -> None:
        super().__init__()
        self._plot = create_plot(self, axisItems={"bottom": ClockAxis("bottom")})
        self.setCentralItem(self._plot)
        self.signal: Signal | None = None
        self._pyramid: MinMaxPyramid | None = None
        self._origin_s = 0.0
        self.curve = pg.PlotCurveItem(connect="finite")
        self._cursor = pg.InfiniteLine(pen=CURSOR_COLOUR)
        self._title = pg.LabelItem(parent=self._plot.vb, justify="left")
        self._plot.addItem(self.curve)
        self._plot.addItem(self._cursor, ignoreBounds=True)
        self._plot.setMouseEnabled(x=True, y=False)
        self._plot.disableAutoRange()
        self._plot.sigXRangeChanged.connect(self._on_range_changed)
        self.scene().sigMouseClicked.connect(self._on_click)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setMinimumHeight(90)
        self.setBackground(get_theme().surface)

    @property
    def range_s(self) -> tuple[float, float]:
        start_s, end_s = self._plot.viewRange()[0]
        return self._origin_s + start_s, self._origin_s + end_s

    def set_span(self, origin_s: float, start_s: float, end_s: float) -> None:
        """Show `start_s` to `end_s` and limit the view to it, with `origin_s` labelled as 0:00."""
        self._origin_s, end_s = origin_s, max(end_s, start_s + 1)
        self._plot.setLimits(xMin=start_s - origin_s, xMax=end_s - origin_s, minXRange=0.05)
        self._plot.setXRange(start_s - origin_s, end_s - origin_s, padding=0)

    def show_signal(self, signal: Signal | None, title: str, colour: QColor) -> None:
        if signal is not None and not (is_finite := np.isfinite(signal.values)).all():
            signal = signal.select_rows(is_finite)
        self.signal, self._pyramid = signal, None if signal is None else MinMaxPyramid(signal)
        self.curve.setPen(colour)
        self._title.setText(html.escape(title), color=get_theme().muted_text)
        self._plot.getAxis("left").setStyle(showValues=signal is not None)
        self._update_curve()

    def show_time(self, time_s: float) -> None:
        self._cursor.setPos(time_s - self._origin_s)

    def _update_curve(self) -> None:
        runs = self._pyramid.select_runs(*self.range_s, _MAX_POINT_COUNT) if self._pyramid else []
        if self.signal is None or not runs:
            self.curve.setData([], [])
            return
        indices = np.concatenate(runs)
        values = self.signal.values[indices].astype(np.float64)
        is_connected = np.ones(len(indices), bool)
        is_connected[np.cumsum([len(run) for run in runs]) - 1] = False
        self.curve.setData(
            self.signal.time_s[indices] - self._origin_s, values, connect=is_connected
        )
        low, high = float(values.min()), float(values.max())
        extent = (high - low) or max(abs(high) / 10, 1.0)
        self._plot.setYRange(low - 0.08 * extent, high + 0.3 * extent, padding=0)

    def _on_range_changed(self) -> None:
        self._update_curve()
        self.range_changed.emit()

    def _on_click(self, event: Any) -> None:
        self.time_clicked.emit(self._origin_s + self._plot.vb.mapSceneToView(event.scenePos()).x())
