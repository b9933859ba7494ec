"""One signal plotted against another, over the range that the time plots show."""

import html
import math
from dataclasses import dataclass
from typing import Any, override

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QEvent, QPointF, Qt, QTimer
from PySide6.QtWidgets import QCheckBox, QDialog, QWidget

from canfuse.arrays import Floats
from canfuse.drive.drive import Drive
from canfuse.signals.display import format_clock_time, get_display_unit
from canfuse.signals.resample import resample
from canfuse_ui.common.jobs import LatestJobRunner, shut_down_jobs
from canfuse_ui.common.plots import CURSOR_COLOUR, create_plot, with_alpha
from canfuse_ui.common.settings import get_settings
from canfuse_ui.common.theme import get_series_colour
from canfuse_ui.common.widgets import create_column, create_label, create_row
from canfuse_ui.plots.model import PlotModel
from canfuse_ui.plots.signal_picker import SignalPicker

_MAX_POINT_COUNT = 20_000
_UPDATE_DELAY_MS = 150


@dataclass(frozen=True)
class XyPoints:
    time_s: Floats
    x: Floats
    y: Floats
    stride: int = 1


def sample_xy_points(
    drive: Drive, names: list[str], scales: list[float], start_s: float, end_s: float
) -> XyPoints:
    """Sample two signals at the times of the slower one, so that its values are all measured."""
    margin_s = max(drive.catalog.signals[name].gap_s for name in names)
    signals = [drive.signal(name, start_s - margin_s, end_s + margin_s) for name in names]
    time_s = min(signals, key=len).slice_time(start_s, end_s).time_s
    stride = max(math.ceil(len(time_s) / _MAX_POINT_COUNT), 1)
    time_s = time_s[::stride]
    x = scales[0] * resample(signals[0], time_s)
    y = scales[1] * resample(signals[1], time_s)
    is_valid = np.isfinite(x) & np.isfinite(y)
    return XyPoints(time_s[is_valid], x[is_valid], y[is_valid], stride)


class XyDialog(QDialog):
    """A click on a point seeks to it. The range is that of the cursors, or else of the plots."""

    def __init__(self, parent: QWidget, model: PlotModel, names: list[str]) -> None:
        super().__init__(parent)
        self._model, self._session = model, model.session
        self.points = XyPoints(np.empty(0), np.empty(0), np.empty(0))
        self._loader = LatestJobRunner(self)
        self._loader.succeeded.connect(self._show_points)
        self._loader.failed.connect(model.failed)
        self.pickers = (SignalPicker(), SignalPicker())
        self.whole_drive = QCheckBox("Whole drive")
        self.status = create_label(role="muted")
        self.plot = create_plot(self)
        self.plot.showGrid(x=True, y=True, alpha=0.15)
        self.plot.getAxis("left").setWidth(None)
        self.view = pg.PlotWidget(plotItem=self.plot)
        self._scatter = pg.ScatterPlotItem(size=4, pen=None)
        self._marker = pg.ScatterPlotItem(size=12, pen="w", brush=CURSOR_COLOUR)
        self.plot.addItem(self._scatter)
        self.plot.addItem(self._marker, ignoreBounds=True)
        self._timer = QTimer(self, singleShot=True, interval=_UPDATE_DELAY_MS)
        self._timer.timeout.connect(self._load_points)
        controls = create_row("X", self.pickers[0], "Y", self.pickers[1], self.whole_drive)
        for picker, name in zip(self.pickers, [*names, "", ""], strict=False):
            picker.set_signals(self._session.drive, name)
            picker.currentIndexChanged.connect(self._schedule_update)
            controls.setStretchFactor(picker, 1)
        self.setLayout(create_column(controls, self.view, self.status))
        self.setWindowTitle("XY plot")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.resize(620, 520)
        self.view.scene().sigMouseClicked.connect(self._on_click)
        for signal in (model.view_changed, model.cursors_changed, self.whole_drive.toggled):
            signal.connect(self._schedule_update)
        self._session.reloaded.connect(self._on_reloaded)
        self._session.clock.position_changed.connect(self._update_marker)
        self._load_points()

    @override
    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.PaletteChange and self.isVisible():
            self._schedule_update()

    @override
    def done(self, result: int) -> None:
        self._timer.stop()
        shut_down_jobs(self)
        super().done(result)

    def _schedule_update(self) -> None:
        self._timer.start()

    def _on_reloaded(self) -> None:
        for picker in self.pickers:
            picker.set_signals(self._session.drive, picker.get_name())
        self._schedule_update()

    def _get_range_s(self) -> list[float]:
        if self.whole_drive.isChecked():
            return list(self._session.clock.span_s)
        return sorted(self._model.cursors_s or self._model.window_s)

    def _load_points(self) -> None:
        drive, range_s = self._session.drive, self._get_range_s()
        names, speed_unit = [item.get_name() for item in self.pickers], get_settings().speed_unit
        units = [get_display_unit(drive.catalog.signals[name].unit, speed_unit) for name in names]
        self.view.setBackground(self.palette().base().color())
        for side, picker, unit in zip(("bottom", "left"), self.pickers, units, strict=True):
            title = picker.itemText(picker.currentIndex()) + (unit.symbol and f" in {unit.symbol}")
            self.plot.getAxis(side).enableAutoSIPrefix(enable=False)
            self.plot.setLabel(side, html.escape(title), color=self.palette().text().color().name())
        scales = [unit.scale for unit in units]
        self._loader.request_job(lambda _: sample_xy_points(drive, names, scales, *range_s))

    def _show_points(self, points: XyPoints) -> None:
        self.points = points
        self._scatter.setData(points.x, points.y)
        self._scatter.setBrush(with_alpha(get_series_colour(0), 130))
        self.plot.autoRange()
        origin_s = self._session.clock.span_s[0]
        start, end = (format_clock_time(time_s - origin_s, 1) for time_s in self._get_range_s())
        thinning = f" (one sample in {points.stride})" if points.stride > 1 else ""
        self.status.setText(
            f"{len(points.x):,} points{thinning} from {start} to {end}. Click one to go to it."
        )
        self._update_marker()

    def _update_marker(self) -> None:
        points, time_s = self.points, self._session.clock.time_s
        index = int(np.searchsorted(points.time_s, time_s))
        is_inside = len(points.time_s) and points.time_s[0] <= time_s <= points.time_s[-1]
        rows = slice(index, index + 1 if is_inside else index)
        self._marker.setData(points.x[rows], points.y[rows])

    def _on_click(self, event: Any) -> None:
        if len(self.points.x):
            target: QPointF = self.plot.vb.mapSceneToView(event.scenePos())
            x_per_px, y_per_px = self.plot.vb.viewPixelSize()
            offsets_x_px = (self.points.x - target.x()) / x_per_px
            distances_px = np.hypot(offsets_x_px, (self.points.y - target.y()) / y_per_px)
            self._session.clock.seek(float(self.points.time_s[distances_px.argmin()]))
