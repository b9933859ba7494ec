"""Capture the documentation's screenshots from the real window, on the demo drive.

Usage: scripts/with-screen .venv/bin/python scripts/make_screenshots.py [DIRECTORY [WIDTH HEIGHT]]
"""

import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from PySide6.QtCore import QEventLoop, QTimer
from PySide6.QtWidgets import QApplication

import canfuse
from canfuse.demo import run_demo
from canfuse.logs.frames import MessageKey
from canfuse.storage.home import list_models
from canfuse_ui.common.jobs import JobThread
from canfuse_ui.common.settings import THEME_KEY
from canfuse_ui.window import MainWindow

_INERTIAL_ID = 274  # SIM_INERTIAL in dbc/simulator.dbc.


def wait_until(condition: Callable[[], object]) -> None:
    """Run the event loop for at least a second, and until `condition()` holds."""
    while True:
        loop = QEventLoop()
        QTimer.singleShot(1000, loop.quit)
        loop.exec()
        if condition():
            return


def capture_screenshots(output_directory: Path, width: int, height: int) -> None:
    if not list_models():
        run_demo(write_video=False, compares_inputs=False)
        canfuse.estimate_drive("demo")
        canfuse.accept_labels("demo", canfuse.suggest_labels("demo"))
    window = MainWindow()
    window.resize(width, height)
    window.show()

    def save_screenshot(name: str) -> None:
        for _ in range(2):
            wait_until(lambda: not any(job.isRunning() for job in window.findChildren(JobThread)))
        window.grab().save(str(output_directory / f"{name}.png"))

    window.settings.set_value(THEME_KEY, "dark")
    window.open_drive("demo", ["demo-video-can"], autoplay=False)
    wait_until(lambda: window.review)
    review = window.review
    drive, start_s = review.session.drive, review.session.playback.initial_time_s
    steering = drive.signal("steering_deg", start_s + 3, start_s + 30)
    wheel_speeds = [name for name in drive.signal_names if name.startswith("wheel_speed")]
    review.player.plots.model.set_groups([["steering_deg"], wheel_speeds])
    review.session.clock.seek(float(steering.time_s[abs(steering.values).argmax()]) - 0.5)
    for title in ("Signals", "Map"):
        review.show_panel(title)
    save_screenshot("review")
    review.show_panel("Sync")
    save_screenshot("sync")
    for title in ("Signals", "Bus"):
        review.show_panel(title)
    for title in ("Signals", "Map"):
        review.docks[title].hide()
    bus_panel = review.docks["Bus"].panel
    wait_until(lambda: bus_panel.view)
    bus_panel.view.select_message(MessageKey(drive.catalog.buses[0], _INERTIAL_ID), "YAW_RATE")
    save_screenshot("bus")

    window.settings.set_value(THEME_KEY, "light")
    window.show_page("Train")
    wait_until(lambda: window.train.plan)
    window.train.start_button.click()
    wait_until(
        lambda: window.train.progress_bar.value() > 650 and "samples" in window.train.status.text()
    )
    window.grab().save(str(output_directory / "train.png"))
    window.close()


if __name__ == "__main__":
    screenshot_directory = Path(sys.argv[1] if len(sys.argv) > 1 else "docs/images")
    screenshot_directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.environ.setdefault("CANFUSE_HOME", temporary_directory)
        app = QApplication([])
        capture_screenshots(screenshot_directory, *map(int, sys.argv[2:] or (1440, 900)))
