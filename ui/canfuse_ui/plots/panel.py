"""The plots with their tool bar, context menu and cursor statistics."""

from typing import override

from PySide6.QtCore import QEvent, QPoint, QPointF, Qt
from PySide6.QtWidgets import QMenu, QSizePolicy, QSplitter, QWidget

from canfuse_ui.common.plots import create_tool_button
from canfuse_ui.common.widgets import (
    add_shortcuts,
    create_column,
    create_label,
    create_row,
    show_error,
)
from canfuse_ui.plots.canvas import PlotCanvas
from canfuse_ui.plots.formula_dialog import FormulaDialog
from canfuse_ui.plots.model import PlotModel
from canfuse_ui.plots.predictions import PredictionUpdater
from canfuse_ui.plots.statistics_table import StatisticsTable
from canfuse_ui.plots.xy_plot import XyDialog
from canfuse_ui.review.session import ReviewSession

_HINT_TEXT = "Wheel: zoom. Drag: pan. Shift+drag: measure."


class PlotPanel(QWidget):
    def __init__(self, session: ReviewSession) -> None:
        super().__init__()
        self._session = session
        self.model = model = PlotModel(self, session)
        self.predictions = PredictionUpdater(model)
        self.canvas = PlotCanvas(model)
        self.statistics = StatisticsTable(self, model)
        self.zoom_button = create_tool_button(
            "arrow-expand-horizontal",
            "Show the whole drive (Z)",
            self.show_whole_drive,
            "Whole drive",
        )
        self.fit_button = create_tool_button(
            "arrow-expand-vertical",
            "Fit each value axis to the visible samples",
            lambda: model.set_auto_fit(self.fit_button.isChecked()),
            "Auto-fit",
        )
        self.cursors_button = create_tool_button(
            "ruler", "Measure between two cursors (A and B)", self._toggle_cursors, "Cursors"
        )
        self.xy_button = create_tool_button(
            "chart-scatter-plot", "Plot one signal against another", self.open_xy_plot, "XY plot"
        )
        self.formula_button = create_tool_button(
            "function-variant", "Compute a signal from others", self.open_formula_dialog, "Formula"
        )
        self.fit_button.setCheckable(True)
        self.fit_button.setChecked(True)
        self.cursors_button.setCheckable(True)
        hint = create_label(_HINT_TEXT, role="muted")
        hint.setAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        hint.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        view_buttons = (self.zoom_button, self.fit_button, self.cursors_button)
        tools = create_row(*view_buttons, self.xy_button, self.formula_button, hint)
        tools.setStretchFactor(hint, 1)
        splitter = QSplitter(childrenCollapsible=False)
        splitter.addWidget(self.canvas)
        splitter.addWidget(self.statistics)
        splitter.setStretchFactor(0, 1)
        layout = create_column(tools, splitter)
        layout.setStretchFactor(splitter, 1)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(2)
        self.setLayout(layout)
        self.canvas.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        self.canvas.customContextMenuRequested.connect(self._show_menu)
        model.cursors_changed.connect(self._on_cursors_changed)
        model.failed.connect(self._on_failed)
        clock = session.clock
        shortcuts = {
            "A": lambda: model.move_cursor(0, clock.time_s),
            "B": lambda: model.move_cursor(1, clock.time_s),
            "Z": self.show_whole_drive,
            "+": lambda: model.zoom_view(0.5, clock.time_s),
            "-": lambda: model.zoom_view(2, clock.time_s),
        }
        add_shortcuts(self, dict(shortcuts))

    @property
    def window_s(self) -> tuple[float, float]:
        """The visible range in log time."""
        return self.model.window_s

    def stop(self) -> None:
        self.predictions.stop()
        for dialog in (*self.findChildren(XyDialog), *self.findChildren(FormulaDialog)):
            dialog.close()

    def show_whole_drive(self) -> None:
        self.model.set_view(*self._session.clock.span_s)

    def open_xy_plot(self, names: list[str] | None = None) -> None:
        """Plot the second of `names` against the first. Default: the plotted signals."""
        if names := names or self.model.plotted_names or self._session.drive.signal_names:
            XyDialog(self, self.model, names).show()

    def open_formula_dialog(self, name: str = "") -> None:
        """Edit the formula `name`, or define a new one."""
        formulas = {formula.name: formula for formula in self._session.drive.manifest.formulas}
        FormulaDialog(self, self.model, formulas.get(name)).open()

    @override
    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.PaletteChange:
            self.model.rebuild_plots()

    def _toggle_cursors(self) -> None:
        start_s, end_s = self.window_s
        third_s = (end_s - start_s) / 3
        self.model.set_cursors(
            None if self.model.cursors_s else (start_s + third_s, end_s - third_s)
        )

    def _on_cursors_changed(self) -> None:
        self.cursors_button.setChecked(self.model.cursors_s is not None)

    def _on_failed(self, message: str) -> None:
        if not self._session.is_stopped:
            show_error(self, "Plots", message)

    def _show_menu(self, point: QPoint) -> None:
        model, geometry, menu = self.model, self.canvas.get_geometry(), QMenu(self)
        series, plot = (
            geometry.find_legend_entry(QPointF(point)),
            geometry.find_plot(QPointF(point)),
        )
        if plot and (index := plot.plot.group_index) is not None:
            group = model.groups[index]
            if series and (name := series.signal.name) in group and len(group) > 1:
                if any(series is curve for curve in plot.plot.curves[1:]):
                    side = "left" if series.is_on_right_axis else "right"
                    menu.addAction(f"Use the {side} axis", lambda: model.swap_axis(name))
                menu.addAction("Move to a new plot", lambda: model.add_signals([name], index + 1))
                menu.addAction("Remove this signal", lambda: model.remove_signals([name]))
            menu.addAction("Remove this plot", lambda: model.remove_signals(group))
            menu.addSeparator()
        time_s = geometry.to_time_s(point.x())
        menu.addAction("Put cursor A here", lambda: model.move_cursor(0, time_s))
        menu.addAction("Put cursor B here", lambda: model.move_cursor(1, time_s))
        if model.cursors_s:
            start_s, end_s = sorted(model.cursors_s)
            select_range = self._session.clock.select_range
            menu.addAction("Zoom to the cursors", lambda: model.set_view(start_s, end_s))
            menu.addAction(
                "Select for looping and export", lambda: select_range(start_s=start_s, end_s=end_s)
            )
        menu.addSeparator()
        menu.addAction("Restore the default plots", model.reset_groups)
        menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        menu.popup(self.canvas.viewport().mapToGlobal(point))
