"""The live signals: a list from which the user selects them, and their plots."""

import html
import math
from typing import override

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QEvent, Qt
from PySide6.QtWidgets import QLineEdit, QListWidgetItem, QSplitter

from canfuse.arrays import Floats
from canfuse.exploration.explorer import BusExplorer
from canfuse.recording.status import HISTORY_S, RecorderStatus
from canfuse.signals.display import format_quantity, get_display_name, get_display_unit
from canfuse.signals.standard import FRICTION, STANDARD_SIGNALS
from canfuse_ui.common.plots import create_plot
from canfuse_ui.common.settings import get_settings
from canfuse_ui.common.theme import get_series_colour, get_theme
from canfuse_ui.common.widgets import CheckableList, create_column, wrap_in_widget

_SETTINGS_KEY = "live_signals"
_DEFAULT_NAMES = ("speed_mps", "steering_deg", "yaw_rate_dps", "engine_rpm")
_DEFAULT_COUNT = 3
_COLUMN_COUNT = 4
_MAX_FRICTION = 1.2


class LivePlots(QSplitter):
    """Offers the standard signals, and each signal of the live bus's DBCs and edits."""

    def __init__(self) -> None:
        super().__init__(childrenCollapsible=False)
        self.curves: dict[str, pg.PlotDataItem] = {}
        self._plots: dict[str, pg.PlotItem] = {}
        self._names: list[str] = []
        self._canvas, self.list = pg.GraphicsLayoutWidget(), CheckableList()
        self.search = QLineEdit(placeholderText="Search live signals", clearButtonEnabled=True)
        self.addWidget(self._canvas)
        self.addWidget(wrap_in_widget(create_column(self.search, self.list)))
        self.setSizes([7700, 2300])
        self._canvas.setBackground(get_theme().surface)
        self.search.textChanged.connect(self._apply_filter)
        self.list.itemChanged.connect(self._on_item_changed)

    def show_status(self, status: RecorderStatus, explorer: BusExplorer) -> None:
        decoded = explorer.list_signals()
        standard_names = [name for name in STANDARD_SIGNALS if name in status.history]
        if (names := [*standard_names, *decoded]) != self._names:
            self._set_names(names)
        if (checked_names := self.list.get_checked_names()) != list(self._plots) or not self.curves:
            self._create_plots(checked_names)
        for name, curve in self.curves.items():
            if name in decoded:
                signal = explorer.decode_signal(*decoded[name])
                signal = signal.slice_time(status.time_s - HISTORY_S, np.inf)
                time_s, values = signal.time_s, signal.values.astype(np.float64)
                text = signal.format_value_at(float(time_s[-1])) if len(time_s) else "no data"
            else:
                points: Floats = np.reshape(status.history[name], (-1, 2))
                unit, speed_unit = STANDARD_SIGNALS[name].unit, get_settings().speed_unit
                time_s = points[:, 0]
                values = points[:, 1] * get_display_unit(unit, speed_unit).scale
                latest_value = status.signals.get(name, math.nan)
                text = format_quantity(latest_value, unit, speed_unit, 2 if name in FRICTION else 1)
            curve.setData(time_s - status.time_s, values)
            label = get_display_name(name).rpartition(".")[2] + " (estimated)" * (name in FRICTION)
            self._plots[name].setTitle(
                html.escape(f"{label}: {text}"), color=get_theme().text, size="9pt"
            )

    @override
    def changeEvent(self, event: QEvent) -> None:
        super().changeEvent(event)
        if event.type() == QEvent.Type.PaletteChange and self.count():
            self._canvas.setBackground(get_theme().surface)
            self.curves = {}  # The next status rebuilds them: Qt is still visiting these items.

    def _set_names(self, names: list[str]) -> None:
        self._names, choices = names, _read_choices()
        default_names = [name for name in _DEFAULT_NAMES if name in names][:_DEFAULT_COUNT]
        checked = [name for name in names if choices.get(name, name in (*default_names, *FRICTION))]
        self.list.set_items(names, checked)
        self._apply_filter()

    def _create_plots(self, names: list[str]) -> None:
        self._canvas.ci.clear()
        self.curves, self._plots = {}, {}
        for index, name in enumerate(names):
            self._plots[name] = plot = create_plot(self)
            plot.setMouseEnabled(x=False, y=False)
            # A fixed range aligns the plots, so that left and right friction are comparable.
            plot.setXRange(-HISTORY_S, 0)
            plot.getAxis("bottom").setTicks([[(-HISTORY_S / 2, f"{HISTORY_S / 2:.0f} s ago")]])
            plot.setLimits(minYRange=1)
            plot.titleLabel.updateMin = lambda: None  # A title must not set its plot's width.
            self._canvas.ci.addItem(plot, *divmod(index, _COLUMN_COUNT))
            colour = get_series_colour(index)
            if name in FRICTION:  # Its estimates are intermittent, and a line would bridge gaps.
                plot.setYRange(0, _MAX_FRICTION)
                self.curves[name] = plot.plot(pen=None, symbol="o", symbolSize=3, symbolPen=colour)
            else:
                self.curves[name] = plot.plot(pen=colour, connect="finite")

    def _apply_filter(self) -> None:
        words = self.search.text().casefold().split()
        for name, item in self.list.get_items().items():
            item.setHidden(not all(word in f"{name} {item.text()}".casefold() for word in words))

    def _on_item_changed(self, item: QListWidgetItem) -> None:
        choice = {item.data(Qt.ItemDataRole.UserRole): item.checkState() == Qt.CheckState.Checked}
        get_settings().set_value(_SETTINGS_KEY, _read_choices() | choice)


def _read_choices() -> dict[str, bool]:
    """Return whether each signal that the user has clicked is plotted."""
    return get_settings().get_value(_SETTINGS_KEY, dict[str, bool]())
