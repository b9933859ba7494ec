"""The state of the plots: which signals are in which plot, the visible range and the cursors."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
from PySide6.QtCore import QObject, Signal
from PySide6.QtGui import QColor

from canfuse.arrays import Floats
from canfuse.drive.drive import Drive
from canfuse.progress import Progress
from canfuse.storage.cache import compute_digest
from canfuse_ui.common.jobs import LatestJobRunner
from canfuse_ui.common.settings import SPEED_UNIT_KEY, get_settings
from canfuse_ui.plots.series import (
    ModelSeries,
    Plot,
    Series,
    create_plot_group,
    get_playhead_value,
    sample_value,
)
from canfuse_ui.review.session import ReviewSession

_INITIAL_WINDOW_S = 40.0  # With video. A log alone opens whole.
_MIN_WINDOW_S = 0.01
_PAGE_MARGIN = 0.1  # The fraction of the view that precedes the playhead after paging.
_GROUND_TRUTH_COLOUR = QColor(30, 165, 90)  # The overlay's green, darkened for a light theme.


class _StoredLayout(msgspec.Struct):
    groups: list[list[str]]
    swapped_names: list[str] = []


class PlotModel(QObject):
    """Loads the plotted signals in the background, and remembers them for each vehicle."""

    groups_changed = Signal()
    plots_changed = Signal()
    view_changed = Signal()
    cursors_changed = Signal()
    failed = Signal(object)

    def __init__(self, parent: QObject, session: ReviewSession) -> None:
        super().__init__(parent)
        self.session = session
        self.groups: list[list[str]] = []  # The signal names of each plot.
        self.plots: list[Plot] = []  # Of the signals that have been loaded.
        self.cursors_s: tuple[float, float] | None = None
        self.fits_value_range = True
        self.preview: Mapping[str, Floats] = {}  # Resampled columns, with `time_s`.
        start_s, end_s = session.clock.span_s
        max_length_s = _INITIAL_WINDOW_S if len(session.playback.frames) else math.inf
        self.window_s = (start_s, start_s + min(max(end_s - start_s, 1), max_length_s))
        # `groups`, with the signals that the drive lacks for now, such as a deleted formula.
        self._selected_groups: list[list[str]] = []
        self._swapped_names: set[str] = set()
        self._series: dict[str, Series] = {}
        self._model_series: Mapping[str, ModelSeries] = {}
        self._readouts: dict[str, str] = {}  # At the playhead, by signal name.
        self._loader = LatestJobRunner(self)
        self._loader.succeeded.connect(self._on_loaded)
        self._loader.failed.connect(self._on_failed)
        self._loaded_drive = session.drive
        session.reloaded.connect(self._on_reloaded)
        session.clock.position_changed.connect(self._on_position_changed)
        get_settings().changed.connect(self._on_setting_changed)
        self._restore_layout()

    @property
    def plotted_names(self) -> list[str]:
        return [name for group in self.groups for name in group]

    def add_signals(
        self, names: Sequence[str], index: int | None = None, *, is_new_plot: bool = True
    ) -> None:
        """Move `names` into the plot at `index`, or into a new plot before it (default: last)."""
        names = [
            name for name in dict.fromkeys(names) if name in self.session.drive.catalog.signals
        ]
        groups = [[name for name in group if name not in names] for group in self.groups]
        index = len(groups) if index is None else index
        if is_new_plot:
            groups.insert(index, [])
        groups[index] += names
        self.set_groups(groups)

    def remove_signals(self, names: Sequence[str]) -> None:
        self.set_groups([name for name in group if name not in names] for group in self.groups)

    def swap_axis(self, name: str) -> None:
        self._swapped_names ^= {name}
        self.set_groups(self.groups)

    def set_groups(self, groups: Iterable[Sequence[str]]) -> None:
        """Show these plots, and remember them for the drive's vehicle."""
        self._show_groups(groups)
        self._selected_groups = self.groups
        self._swapped_names &= set(self.plotted_names)
        layout = _StoredLayout(self.groups, sorted(self._swapped_names))
        get_settings().set_value(_get_layout_key(self.session.drive), msgspec.to_builtins(layout))

    def reset_groups(self) -> None:
        self.set_groups([name] for name in self.session.playback.default_signals)

    def set_model_series(self, series_by_target: Mapping[str, ModelSeries]) -> None:
        self._model_series = series_by_target
        self.rebuild_plots()

    def set_preview(self, columns: Mapping[str, Floats]) -> None:
        """Draw resampled `columns`, which include `time_s`, as dots over their signals."""
        self.preview = columns
        self.plots_changed.emit()

    def set_auto_fit(self, fits_value_range: bool) -> None:
        self.fits_value_range = fits_value_range
        self.plots_changed.emit()

    def set_view(self, start_s: float, end_s: float) -> None:
        """Show this range, shifted and limited to lie within the drive."""
        first_s, last_s = self.session.clock.span_s
        length_s = max(min(end_s - start_s, last_s - first_s), _MIN_WINDOW_S)
        start_s = max(min(start_s, last_s - length_s), first_s)
        if (window_s := (start_s, start_s + length_s)) != self.window_s:
            self.window_s = window_s
            self.view_changed.emit()

    def shift_view(self, offset_s: float) -> None:
        self.set_view(self.window_s[0] + offset_s, self.window_s[1] + offset_s)

    def zoom_view(self, factor: float, anchor_s: float) -> None:
        """Multiply the visible duration by `factor`, with `anchor_s` staying in its position."""
        factor = max(factor, _MIN_WINDOW_S / (self.window_s[1] - self.window_s[0]))
        self.set_view(*(anchor_s + factor * (edge_s - anchor_s) for edge_s in self.window_s))

    def set_cursors(self, cursors_s: tuple[float, float] | None) -> None:
        first_s, last_s = self.session.clock.span_s
        if cursors_s:
            a_s, b_s = (min(max(time_s, first_s), last_s) for time_s in cursors_s)
            cursors_s = (a_s, b_s)
        self.cursors_s = cursors_s
        self.cursors_changed.emit()

    def move_cursor(self, index: int, time_s: float) -> None:
        """Move cursor A (`index` 0) or B (1). If there are none, both start at `time_s`."""
        a_s, b_s = self.cursors_s or (time_s, time_s)
        self.set_cursors((a_s, time_s) if index else (time_s, b_s))

    def get_value(self, series: Series, time_s: float) -> float:
        """Return the value that the legend shows with the playhead at `time_s`."""
        return get_playhead_value(self.session.playback, series.signal, time_s)

    def format_readout(self, series: Series, time_s: float | None = None) -> str:
        """Return the value of `series` at `time_s` or, by default, at the playhead."""
        if time_s is not None:
            return series.format_value(sample_value(series.signal, time_s))
        if (name := series.signal.name) not in self._readouts:
            value = self.get_value(series, self.session.clock.time_s)
            self._readouts[name] = series.format_value(value)
        return self._readouts[name]

    def rebuild_plots(self) -> None:
        """Assign colours, units and axes again, and insert the models' curves."""
        self.plots, self._readouts = [], {}
        for index, group in enumerate(self.groups):
            if members := [self._series[name] for name in group if name in self._series]:
                self.plots.append(create_plot_group(members, index, self._swapped_names))
        for target, model_series in self._model_series.items():
            self._insert_model_series(target, model_series)
        self.plots_changed.emit()

    def _insert_model_series(self, target: str, model_series: ModelSeries) -> None:
        """Draw the predictions over the curve of `target`, and their errors in the next plot."""
        predictions, errors = ([*map(Series.to_display_unit, curves)] for curves in model_series)
        for plot_index, plot in enumerate(self.plots):
            for curve_index, curve in enumerate(plot.curves):
                if curve.signal.name == target:
                    if len(plot.curves) == 1:
                        plot.curves[curve_index] = replace(curve, colour=_GROUND_TRUTH_COLOUR)
                    plot.curves.extend(
                        replace(series, is_on_right_axis=curve.is_on_right_axis)
                        for series in predictions
                    )
                    self.plots.insert(plot_index + 1, Plot(errors, [], None))
                    return
        has_target = target in self.session.drive.catalog.signals
        self.plots.insert(0, Plot(errors if has_target else predictions, [], None))

    def _restore_layout(self) -> None:
        """Show the vehicle's stored plots or, if the drive has none of their signals, defaults."""
        stored = get_settings().get_value(_get_layout_key(self.session.drive), dict[str, object]())
        try:
            layout = msgspec.convert(stored, _StoredLayout)
        except msgspec.ValidationError:
            layout = _StoredLayout([])
        self._swapped_names = set(layout.swapped_names)
        self._show_groups(layout.groups)
        if not self.groups:
            self._show_groups([name] for name in self.session.playback.default_signals)
        self._selected_groups = self.groups

    def _show_groups(self, groups: Iterable[Sequence[str]]) -> None:
        available = self.session.drive.catalog.signals
        filtered_groups = ([name for name in group if name in available] for group in groups)
        self.groups = [group for group in filtered_groups if group]
        names = set(self.plotted_names)
        self._series = {name: series for name, series in self._series.items() if name in names}
        self.groups_changed.emit()
        self.rebuild_plots()
        self._load_missing_series()

    def _load_missing_series(self) -> None:
        drive = self.session.drive
        current_names = self._series if drive is self._loaded_drive else ()
        names = [name for name in self.plotted_names if name not in current_names]
        if not names:
            return

        def load_series(progress: Progress) -> tuple[Drive, dict[str, Series]]:
            loaded = {}
            for name in names:
                progress.raise_if_cancelled()
                loaded[name] = Series.from_drive(drive, name)
            return drive, loaded

        self._loader.request_job(load_series)

    def _on_loaded(self, result: tuple[Drive, dict[str, Series]]) -> None:
        drive, loaded = result
        self._series = self._series | loaded if drive is self._loaded_drive else loaded
        self._loaded_drive = drive
        self._show_groups(self.groups)

    def _on_failed(self, message: str) -> None:
        self._show_groups([name for name in group if name in self._series] for group in self.groups)
        self.failed.emit(message)

    def _on_reloaded(self) -> None:
        """Keep the old curves on display until the reloaded drive's have been loaded."""
        if self.groups:
            self._show_groups(self._selected_groups)
        else:
            self._restore_layout()
        self.shift_view(0)

    def _on_position_changed(self, time_s: float) -> None:
        """Page the view when the playhead leaves it; scrolling would redraw every curve."""
        self._readouts = {}
        start_s, end_s = self.window_s
        if not start_s <= time_s <= end_s:
            self.shift_view(time_s - start_s - _PAGE_MARGIN * (end_s - start_s))

    def _on_setting_changed(self, key: str) -> None:
        if key == SPEED_UNIT_KEY:
            self.rebuild_plots()


def _get_layout_key(drive: Drive) -> str:
    """Identify the vehicle by its profile or, without one, by its DBCs or its table's columns."""
    dbc_names = sorted(Path(dbc.file).name for dbc in drive.manifest.dbcs)
    measured_names = sorted(set(drive.signal_names) - set(drive.estimated_signals))
    return f"plots/{compute_digest(drive.catalog.vehicle.name or dbc_names or measured_names)}"
