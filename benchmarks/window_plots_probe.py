"""Operates the real window for the `window_plots` benchmark, in a process that has a display."""

import json
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pyqtgraph as pg
from PySide6.QtWidgets import QApplication

from benchmarks.window_probe import is_idle, wait_until
from canfuse_ui.plots.panel import PlotPanel
from canfuse_ui.window import MainWindow

type _View = tuple[float, float]

_SIGNALS_PER_PLOT = 4
_ZOOM_STEP_COUNT = 40
_PAN_STEP_COUNT = 4
_NARROWEST_VIEW_S = 5.0
_PEER_STRIDE = 8  # The peer draws only every eighth view, to keep the benchmark short.


def list_views(start_s: float, end_s: float) -> list[_View]:
    """Zoom from nearly the whole drive to a few seconds, and pan at each scale."""
    views = []
    for length_s in np.geomspace(0.9 * (end_s - start_s), _NARROWEST_VIEW_S, _ZOOM_STEP_COUNT):
        for step in range(_PAN_STEP_COUNT):
            left_s = (start_s + end_s - length_s) / 2 + 0.01 * step * length_s
            views.append((float(left_s), float(left_s + length_s)))
    return views


def measure_frame_times_s(
    views: Sequence[_View], show_view: Callable[[float, float], object]
) -> list[float]:
    """Return the time from each change of the view until its repaint has been flushed."""
    times_s = []
    for view in views:
        started_s = time.perf_counter()
        show_view(*view)
        QApplication.processEvents()
        times_s.append(time.perf_counter() - started_s)
    return times_s


def measure_peer_times_s(panel: PlotPanel, views: Sequence[_View]) -> list[float]:
    widget, plots = pg.GraphicsLayoutWidget(size=panel.canvas.size().toTuple()), []
    for row, plot in enumerate(panel.model.plots):
        plots.append(widget.addPlot(row, 0))
        plots[-1].setDownsampling(auto=True, mode="peak")
        plots[-1].setClipToView(True)
        plots[-1].setAutoVisible(y=True)
        for series in plot.curves:
            signal = series.signal
            plots[-1].plot(signal.time_s, signal.values, pen=series.colour, skipFiniteCheck=True)
    widget.show()
    wait_until(lambda: widget.windowHandle().isExposed())

    def show_view(start_s: float, end_s: float) -> None:
        for peer_plot in plots:
            peer_plot.setXRange(start_s, end_s, padding=0)
        widget.viewport().repaint()

    times_s = measure_frame_times_s([views[0], *views], show_view)[1:]
    widget.close()
    return times_s


def main(drive_directory: Path) -> dict[str, float]:
    app = QApplication([])
    window = MainWindow()
    window.resize(1920, 1080)
    window.show()
    window.open_drive(drive_directory, autoplay=False)
    wait_until(lambda: window.review and is_idle(window))
    panel, names = window.review.player.plots, window.review.session.drive.signal_names
    started_s = time.perf_counter()
    offsets = range(0, len(names), _SIGNALS_PER_PLOT)
    panel.model.set_groups(names[offset : offset + _SIGNALS_PER_PLOT] for offset in offsets)
    wait_until(lambda: sum(len(plot.curves) for plot in panel.model.plots) == len(names))
    load_s = time.perf_counter() - started_s
    wait_until(lambda: is_idle(window), 200)
    if len(panel.canvas.get_geometry().visible_plots) != len(offsets):
        raise RuntimeError(f"The window does not show all {len(offsets)} plots.")

    def show_view(start_s: float, end_s: float) -> None:
        panel.model.set_view(start_s, end_s)
        panel.canvas.viewport().repaint()

    views = list_views(*window.review.session.clock.span_s)
    times_s = measure_frame_times_s(views, show_view)
    peer_times_s = measure_peer_times_s(panel, views[::_PEER_STRIDE])
    window.close()
    app.quit()
    return {
        # Of the 95th percentile of the frame time, so that the slowest zoom levels decide.
        "plots_frames_per_second": 1 / float(np.quantile(times_s, 0.95)),
        "plots_speedup_over_pyqtgraph": sum(peer_times_s) / sum(times_s[::_PEER_STRIDE]),
        "plots_load_s": load_s,
    }


if __name__ == "__main__":
    sys.stdout.write(json.dumps(main(Path(sys.argv[1]))))
