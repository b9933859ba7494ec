import pickle
import pkgutil
import sys
import threading
from importlib import import_module

import pyqtgraph
import pytest
from PySide6.QtCore import QEvent, QPointF, Qt, QThread
from PySide6.QtGui import QMouseEvent
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QMessageBox

import canfuse
import canfuse_ui
from canfuse.jobs import runner
from canfuse_ui.common.jobs import JobThread
from canfuse_ui.common.navigation import NavigationBar
from canfuse_ui.window import MainWindow
from tests.support import run_ffmpeg

TIMEOUT_MS = 180_000

pyqtgraph.setConfigOption("mouseRateLimit", 0)  # Otherwise it drops closely spaced mouse moves.


def run_in_process(function, /, *args, progress, **kwargs):
    """Replace `run_in_subprocess`, and pickle the same values that it does."""

    def copy_value(value):
        return pickle.loads(pickle.dumps(value))

    def wrap_callback(callback):
        return lambda *values: callback(*copy_value(values))

    kwargs = {
        name: wrap_callback(value) if callable(value) else copy_value(value)
        for name, value in kwargs.items()
    }
    return copy_value(copy_value(function)(*copy_value(args), progress=progress, **kwargs))


class WindowDriver:
    """Sends mouse and keyboard input, and fails the test if an error dialog opens."""

    def __init__(self, qtbot, window):
        self.bot, self.window = qtbot, window

    def wait_until(self, condition):
        self.bot.waitUntil(lambda: bool(self.list_errors() or condition()), timeout=TIMEOUT_MS)
        assert not self.list_errors()

    def wait_for_error(self):
        """Return the text of the first error dialog, once there is one."""
        self.bot.waitUntil(lambda: bool(self.list_errors()), timeout=TIMEOUT_MS)
        return self.list_errors()[0]

    def list_errors(self):
        return [box.text() for box in self.window.findChildren(QMessageBox) if box.isVisible()]

    def wait_until_idle(self):
        """Wait until every job has delivered its outcome, including jobs that those start."""

        def is_idle():
            # A job deletes itself after its signals have been delivered.
            QApplication.processEvents()
            QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
            return not self.window.findChildren(JobThread)

        self.wait_until(is_idle)

    def click_widget(self, widget, position=None):
        QApplication.processEvents()  # A layout shows a new widget through a posted event.
        assert widget.isVisible()
        assert widget.isEnabled()
        self.bot.mouseClick(
            widget, Qt.MouseButton.LeftButton, pos=position or widget.rect().center()
        )

    def drag_mouse(self, widget, start, end, modifier=Qt.KeyboardModifier.NoModifier):
        """Send the events to the native window, so that each move has the button and modifier."""
        handle, left = self.window.windowHandle(), Qt.MouseButton.LeftButton
        start, end = (widget.mapTo(self.window, point) for point in (start, end))
        QTest.mouseMove(handle, start)
        QTest.mousePress(handle, left, modifier, start)
        for fraction in (0.25, 0.5, 1):
            point = start + (end - start) * fraction
            event = QMouseEvent(
                QEvent.Type.MouseMove,
                QPointF(point),
                QPointF(handle.mapToGlobal(point)),
                Qt.MouseButton.NoButton,
                left,
                modifier,
            )
            QApplication.sendEvent(handle, event)
        QTest.mouseRelease(handle, left, modifier, end)
        self.wait_until_idle()

    def click_tab(self, tabs, title):
        """Click a tab, or the button of a page or panel unless it is already shown."""
        if isinstance(tabs, NavigationBar):
            if not (action := tabs.get_action(title)).isChecked():
                self.click_widget(tabs.widgetForAction(action))
            return
        index = [tabs.tabText(index) for index in range(tabs.count())].index(title)
        self.click_widget(tabs.tabBar(), tabs.tabBar().tabRect(index).center())

    def click_row(self, table, row_index):
        self.click_widget(table.viewport(), table.visualItemRect(table.item(row_index, 0)).center())

    def activate_window(self, window):
        def request_focus():
            # Repeated, since another worker's window on the same screen may take the focus.
            window.activateWindow()
            return window.isActiveWindow()

        self.wait_until(request_focus)

    def press_key(self, key, modifier=Qt.KeyboardModifier.NoModifier):
        self.activate_window(self.window)
        self.bot.keyClick(self.window.focusWidget() or self.window, key, modifier)

    def open_drive(self, drive, models=()):
        self.window.open_drive(drive.directory, models, autoplay=False)
        self.wait_until_idle()
        return self.window.review


@pytest.fixture
def short_drive(simulated, tmp_path):
    """Five seconds of the simulated drive's video, for tests that run a model on every frame."""
    run_ffmpeg("-i", simulated.clips[0], "-t", 5, "-c", "copy", tmp_path / "short.mp4")
    drive = canfuse.import_files("short", [simulated.log, tmp_path / "short.mp4"]).drive
    return canfuse.pin_clip(drive, simulated.truth["clips"][0]["start_s"])


@pytest.fixture
def background_predictions():
    """Let `user`'s window run the displayed models over the whole drive."""


@pytest.fixture
def automatic_estimate():
    """Let `user`'s window estimate a drive when it opens it."""


@pytest.fixture
def real_subprocesses():
    """Let `user`'s window start its jobs in subprocesses."""


@pytest.fixture(scope="session")
def subprocess_callers():
    """The modules that import `run_in_subprocess` by name."""
    for module in pkgutil.walk_packages(canfuse_ui.__path__, "canfuse_ui."):
        import_module(module.name)
    return [
        module
        for name, module in sys.modules.items()
        if name.startswith("canfuse")
        and module is not runner
        and "run_in_subprocess" in vars(module)
    ]


@pytest.fixture
def user(qtbot, monkeypatch, request, subprocess_callers):
    """Yield a driver of a new window, and fail if closing it leaves a thread running.

    The window's costly background work is off, unless the test also uses the fixture
    `automatic_estimate`, `background_predictions` or `real_subprocesses`. An estimate would also
    change the shared fixtures.
    """
    interval_ms = 20 if "background_predictions" in request.fixturenames else 10 * TIMEOUT_MS
    monkeypatch.setattr("canfuse_ui.plots.predictions._POLL_INTERVAL_MS", interval_ms)
    if "real_subprocesses" not in request.fixturenames:
        for module in subprocess_callers:
            monkeypatch.setattr(module, "run_in_subprocess", run_in_process)
    if "automatic_estimate" not in request.fixturenames:
        monkeypatch.setattr("canfuse.estimation.estimate.is_estimate_needed", lambda _: False)
    initial_threads = set(threading.enumerate())
    window = MainWindow()
    window.resize(1366, 740)
    with qtbot.waitExposed(window):
        window.show()
    yield WindowDriver(qtbot, window)
    window.close()
    assert not [thread for thread in window.findChildren(QThread) if thread.isRunning()]
    assert not [
        thread for thread in set(threading.enumerate()) - initial_threads if not thread.daemon
    ]
    window.deleteLater()
    QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
