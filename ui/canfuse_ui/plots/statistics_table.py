"""The table of values and statistics between cursors A and B."""

import math
from typing import override

from PySide6.QtCore import QSize, Qt, QTimer
from PySide6.QtWidgets import QHeaderView, QWidget

from canfuse.signals.display import format_clock_time, get_display_unit
from canfuse.signals.statistics import compute_statistics
from canfuse_ui.common.settings import get_settings
from canfuse_ui.common.widgets import TextTableWidget
from canfuse_ui.plots.model import PlotModel
from canfuse_ui.plots.series import Series, sample_value

_COLUMNS = ("Signal", "Unit", "A", "B", "B \u2212 A", "Min", "Max", "Mean", "Std dev")
_UPDATE_INTERVAL_MS = 120
_SPARE_WIDTH_PX = 24  # For the scroll bar, and for longer numbers.


class StatisticsTable(TextTableWidget):
    """Visible only while there are cursors."""

    def __init__(self, parent: QWidget, model: PlotModel) -> None:
        super().__init__(*_COLUMNS)
        self.setParent(parent)
        self._model = model
        self._timer = QTimer(self, singleShot=True, interval=_UPDATE_INTERVAL_MS)
        self._timer.timeout.connect(self._update_rows)
        self.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        self.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 3)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setIconSize(QSize(8, 8))
        self.hide()
        model.cursors_changed.connect(self._timer.start)
        model.plots_changed.connect(self._timer.start)

    @override
    def sizeHint(self) -> QSize:
        """Ask for the width of the columns, but for at most 70% of the parent's."""
        parent = self.parentWidget()
        width = self.horizontalHeader().length() + _SPARE_WIDTH_PX
        return QSize(min(width, parent.width() * 7 // 10) if parent else width, 0)

    def _update_rows(self) -> None:
        model = self._model
        if not model.cursors_s:
            self.hide()
            return
        a_s, b_s = model.cursors_s
        origin_s = model.session.clock.span_s[0]
        times = [format_clock_time(time_s - origin_s, 2) for time_s in (a_s, b_s)]
        members = [series for plot in model.plots for series in (*plot.curves, *plot.states)]
        rows = [self._format_row(series, a_s, b_s) for series in members]
        self.set_rows([("Time", "s", *times, f"{b_s - a_s:.3f}", "", "", "", ""), *rows])
        for row_index, series in enumerate(members, 1):
            self.get_cell(row_index, 0).setData(Qt.ItemDataRole.DecorationRole, series.colour)
        self.show()

    def _format_row(self, series: Series, a_s: float, b_s: float) -> tuple[str, ...]:
        symbol = get_display_unit(series.signal.unit, get_settings().speed_unit).symbol

        def format_number(value: float) -> str:
            text = series.format_value(value).removesuffix(symbol).strip()
            return text if math.isfinite(value) else ""

        at_a, at_b = (sample_value(series.signal, time_s) for time_s in (a_s, b_s))
        statistics = compute_statistics(series.signal, min(a_s, b_s), max(a_s, b_s))
        values = (
            *(at_a, at_b, math.nan if series.signal.kind == "state" else at_b - at_a),
            *(statistics.minimum, statistics.maximum),
            *(statistics.mean, statistics.standard_deviation),
        )
        title = f"{series.title} ({series.qualifier})" if series.qualifier else series.title
        return title, symbol, *map(format_number, values)
