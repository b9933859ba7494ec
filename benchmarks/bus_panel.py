"""The Bus panel on a simulated hour of a full bus: the time from an edit to the repainted plot."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.harness import DISPLAY_WRAPPER, ROOT, UpperBound, measure_best_time_s
from canfuse.bus.specs import MessageSpec, SignalSpec
from canfuse.exploration.drives import explore_bus, find_changed_bits
from canfuse.importing.importer import import_files
from canfuse.logs.frames import MessageKey

TARGETS = {"bus_edit_to_plot_ms": UpperBound(100), "bus_drag_to_plot_ms": UpperBound(100)}
_DURATION_S = 3600
_MESSAGE_COUNT = 20  # Each at `_RATE_HZ`, which gives 2,000 frames a second.
_RATE_HZ = 100
_KEY = MessageKey("can0", 0x100)
_EDIT_COUNT = 10


def run_benchmark(seed: int, duration_s: int = _DURATION_S) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as name:
        _write_log(log := Path(name, "bus.log"), seed, duration_s)
        drive = import_files(Path(name, "drive"), log, link=True).drive
        first_open_s = measure_best_time_s(lambda: explore_bus(drive), 1)
        changes_s = measure_best_time_s(lambda: find_changed_bits(drive, drive.span_s[0] + 5), 1)
        signal, explorer = SignalSpec("VALUE", 7, 16, "big_endian", scale=0.01), explore_bus(drive)
        message = MessageSpec(_KEY.can_id, "M", 8, (signal,)).to_message()
        payloads = [row.tobytes() for row in explorer.frames[_KEY].data]
        peer_s = measure_best_time_s(lambda: [message.decode(data) for data in payloads], 1)
        decode_s = measure_best_time_s(lambda: explorer.decode_signal(_KEY, signal))
        command = [*DISPLAY_WRAPPER, sys.executable, "-m", "benchmarks.bus_panel", drive.directory]
        output = subprocess.check_output(list(map(str, command)), cwd=ROOT, text=True)
    window_metrics: dict[str, float] = json.loads(output.splitlines()[-1])
    return window_metrics | {
        "bus_frames": drive.catalog.can_frames,
        "bus_first_open_s": first_open_s,
        "bus_find_changes_s": changes_s,
        "bus_decode_speedup_over_cantools": peer_s / decode_s,
    }


def _write_log(path: Path, seed: int, duration_s: int) -> None:
    """Write random payloads, which are the slowest to plot and to count bit changes in."""
    generator, hex_digits = (
        np.random.default_rng(seed),
        np.frombuffer(b"0123456789ABCDEF", np.uint8),
    )
    with path.open("wb") as file:
        lines = [
            f"(0000000000.{tick * 10**6 // _RATE_HZ + 200 * index:06}) can0 "
            f"{_KEY.can_id + index:03X}#{'0' * 16}\n"
            for tick in range(_RATE_HZ)
            for index in range(_MESSAGE_COUNT)
        ]
        block = np.frombuffer("".join(lines).encode(), np.uint8).reshape(len(lines), -1).copy()
        for second in range(duration_s):
            block[:, 1:11] = np.frombuffer(b"%d" % (1_700_000_000 + second), np.uint8)
            block[:, -17:-1] = hex_digits[generator.integers(0, 16, (len(lines), 16))]
            file.write(block.data)


def _measure_window(directory: Path) -> dict[str, float]:
    """Return the slowest of several drags and edits, each until the view has been painted."""
    from PySide6.QtCore import Qt
    from PySide6.QtGui import QUndoStack
    from PySide6.QtTest import QTest
    from PySide6.QtWidgets import QApplication

    from canfuse_ui.bus.view import BusView

    application, undo_stack = QApplication([]), QUndoStack()
    view = BusView(explorer := explore_bus(directory), undo_stack, directory, "")
    start_s, end_s = explorer.frames[_KEY].time_s[[0, -1]].tolist()
    view.message.plot.set_span(start_s, start_s, end_s)
    view.resize(1500, 600)
    view.show()
    QTest.qWaitForWindowExposed(view)
    grid, left = view.message.grid, Qt.MouseButton.LeftButton
    drag_times_s, edit_times_s = [], []
    QTest.mousePress(grid, left, pos=grid.get_cell(7).center())
    for index in range(2 * _EDIT_COUNT):
        if index == _EDIT_COUNT:
            QTest.mouseRelease(grid, left, pos=grid.get_cell(8).center())
        application.processEvents()
        started_s = time.perf_counter()
        if index < _EDIT_COUNT:
            QTest.mouseMove(grid, grid.get_cell(8 + index).center())
        else:
            view.message.form.length.stepUp()
        view.repaint()
        (drag_times_s if index < _EDIT_COUNT else edit_times_s).append(
            time.perf_counter() - started_s
        )
    assert undo_stack.count() == 1 + _EDIT_COUNT
    return {
        "bus_drag_to_plot_ms": 1000 * max(drag_times_s),
        "bus_edit_to_plot_ms": 1000 * max(edit_times_s),
    }


if __name__ == "__main__":
    sys.stdout.write(json.dumps(_measure_window(Path(sys.argv[1]))) + "\n")
