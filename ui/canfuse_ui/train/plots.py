"""The Train page's plots: the data split, learning curves and validation predictions."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import Qt

from canfuse.ml.protocol import format_error_name
from canfuse_ui.common.plots import LINE_COLOUR, SECONDARY_COLOUR, ClockAxis, create_plot

if TYPE_CHECKING:
    from canfuse.ml.plan import TrainingPlan
    from canfuse.ml.registry import AnyKind
    from canfuse.ml.reports.scores import TrainingSnapshot


class TrainPlots(pg.GraphicsLayoutWidget):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.setBackground(self.palette().base().color())
        time_axes = {"bottom": ClockAxis("bottom")}
        self.split = self._add_plot(0, 0, "Data split", axisItems=time_axes)
        self.histogram = self._add_plot(0, 1, "Histogram")
        self.preview = self._add_plot(0, 2, "Network input")
        self.errors = self._add_plot(1, 0, "Learning curves")
        self.scatter = self._add_plot(1, 1, "Prediction against ground truth", column_span=2)
        self.input_image = pg.ImageItem(axisOrder="row-major")
        self.preview.addItem(self.input_image)
        self.preview.invertY()
        self.preview.setAspectLocked()
        for axis in ("left", "bottom"):
            self.preview.hideAxis(axis)
        for column, weight in enumerate((5, 3, 3)):
            self.ci.layout.setColumnStretchFactor(column, weight)
        _show_tick_values([self.split, self.histogram, self.errors, self.scatter], is_shown=False)

    def show_plan(self, plan: TrainingPlan | None) -> None:
        self.split.clear()
        self.histogram.clear()
        self.input_image.clear()
        self._set_title(self.preview, "Network input")
        _show_tick_values([self.split, self.histogram], is_shown=plan is not None)
        if not plan:
            return
        if (image := plan.input_image) is not None:
            self.input_image.setImage(image, levels=(0, 255))
            self.preview.autoRange(padding=0)
            self._set_title(self.preview, f"Network input, {image.shape[1]} x {image.shape[0]}")
        self._set_title(self.split, f"{plan.quantity} over time")
        self._set_title(self.histogram, f"Histogram of {plan.sample_name}")
        time_s = np.arange(len(plan.values)) / plan.sample_rate_hz
        edges = np.histogram_bin_edges(plan.values, 41)
        for name, mask, colour in (
            ("training set", plan.is_trained, LINE_COLOUR),
            (f"test set ({plan.split_method})", plan.is_test, SECONDARY_COLOUR),
        ):
            values = np.where(mask, plan.values, np.nan)
            self.split.plot(
                time_s, values, pen=colour, name=name, connect="finite", autoDownsample=True
            )
            counts = np.histogram(plan.values[mask], edges)[0]
            self.histogram.plot(
                edges, counts, stepMode="center", pen=colour, fillLevel=0, brush=(*colour, 90)
            )
        low, high = float(plan.values.min()), float(plan.values.max())
        self.split.setYRange(low, high + 0.3 * (high - low))

    def show_run(self, kind: AnyKind, snapshot: TrainingSnapshot) -> None:
        """Plot the learning curves, and the predictions, which a stored model's snapshot lacks."""
        history, baseline = snapshot.history, snapshot.baseline_error
        steps, grey = [epoch.step for epoch in history], self.palette().placeholderText().color()
        dashed_pen = pg.mkPen(grey, style=Qt.PenStyle.DashLine)
        self._set_title(
            self.errors, f"Learning curves: {format_error_name(kind, snapshot.unit)} by step"
        )
        subtitle = "predicted against true" if snapshot.true else "plotted only during training"
        title = kind.target_title if snapshot.unit == kind.unit else "Target"
        self._set_title(self.scatter, f"{title}: {subtitle}")
        self.errors.clear()
        _show_tick_values([self.errors], is_shown=True)
        max_error = baseline
        if snapshot.recent_errors:
            self.errors.plot(*zip(*snapshot.recent_errors, strict=True), pen=(*LINE_COLOUR, 90))
        for name, values, colour in (
            ("training", [epoch.train_error for epoch in history], LINE_COLOUR),
            ("validation", [epoch.validation_error for epoch in history], SECONDARY_COLOUR),
        ):
            max_error = max([max_error, *values])
            self.errors.plot(
                steps,
                values,
                pen=colour,
                name=name,
                symbolSize=5,
                symbolPen=None,
                symbolBrush=colour,
            )
        self.errors.plot(
            [0, snapshot.steps], [baseline] * 2, pen=dashed_pen, name=snapshot.baseline_name
        )
        self.errors.setYRange(0, 1.3 * max_error)
        if history and not snapshot.is_epoch_end:
            return
        self.scatter.clear()
        _show_tick_values([self.scatter], is_shown=bool(snapshot.true))
        if targets := snapshot.true:
            value_range = [min(targets), max(targets)]
            self.scatter.plot(value_range, value_range, pen=dashed_pen)
            scatter_style = {
                "symbolSize": 3,
                "symbolPen": None,
                "symbolBrush": (*SECONDARY_COLOUR, 140),
            }
            self.scatter.plot(targets, snapshot.predicted, pen=None, **scatter_style)

    def _set_title(self, plot: Any, title: str) -> None:
        plot.setTitle(title, color=self.palette().text().color(), size="9pt")

    def _add_plot(
        self, row: int, column: int, title: str, column_span: int = 1, **options: Any
    ) -> Any:
        colour = self.palette().text().color()
        plot = create_plot(self, **options)
        self._set_title(plot, title)
        plot.addLegend(offset=(4, 1), colCount=3, labelTextColor=colour)
        plot.setMouseEnabled(x=False, y=False)
        self.ci.addItem(plot, row, column, 1, column_span)
        return plot


def _show_tick_values(plots: list[Any], *, is_shown: bool) -> None:
    for plot in plots:
        for side in ("left", "bottom"):
            plot.getAxis(side).setStyle(showValues=is_shown)
