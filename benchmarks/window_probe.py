"""Operates the real window for the `window` benchmark, in a process that has a display."""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import override

import numpy as np
from PySide6.QtCore import QEvent, QEventLoop, QObject, Qt, QTimer
from PySide6.QtWidgets import QApplication

from canfuse_ui.common.jobs import JobThread
from canfuse_ui.window import MainWindow

_PLAY_S = 30
_SEEK_COUNT = 60
_DRAG_COUNT, _DRAG_STEP_COUNT = 8, 15
_DRAG_STEP_PX = (1, 5)  # The pointer's movement between two displayed frames, as a range.
_TIMEOUT_S = 90
_STARTUP_SCRIPT = """
import os
from PySide6.QtCore import QTimer
from canfuse_ui import __main__ as program
program.MainWindow.paintEvent = lambda *_: QTimer.singleShot(0, lambda: os._exit(0))
program.main()
"""


class PaintRecorder(QObject):
    """Records the time of each paint of the video widget, and the decoded frame's index."""

    def __init__(self, player: object) -> None:
        super().__init__()
        self.player, self.events = player, []
        player.video.installEventFilter(self)

    @override
    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() != QEvent.Type.Paint:
            return False
        watched.paintEvent(event)
        self.events.append((time.perf_counter(), self.player.displayed_frame_index))
        return True


def wait_until(condition: Callable[[], object], interval_ms: int = 2) -> float:
    """Run the event loop until `condition()` holds. Return its longest stall in seconds."""
    loop, timer, ticks_s = QEventLoop(), QTimer(interval=interval_ms), [time.perf_counter()]

    def on_tick() -> None:
        ticks_s.append(time.perf_counter())
        if condition() or ticks_s[-1] - ticks_s[0] > _TIMEOUT_S:
            loop.quit()

    timer.timeout.connect(on_tick)
    timer.start()
    loop.exec()
    timer.stop()
    if ticks_s[-1] - ticks_s[0] > _TIMEOUT_S:
        raise TimeoutError(f"The condition was not met within {_TIMEOUT_S} s.")
    return float(np.diff(ticks_s).max())


def is_idle(window: MainWindow) -> bool:
    return not any(job.isRunning() for job in window.findChildren(JobThread))


def measure_open_time_s(window: MainWindow, *arguments: object) -> float:
    """Return the seconds until the drive's first frame is displayed."""
    previous_page, started_s = window.review, time.perf_counter()
    window.open_drive(*arguments, autoplay=False)
    wait_until(
        lambda: (
            window.review is not previous_page
            and window.review.player.displayed_frame_index is not None
        )
    )
    seconds = time.perf_counter() - started_s
    wait_until(lambda: is_idle(window))
    return seconds


def measure_dropped_fraction(window: MainWindow, paints: PaintRecorder) -> float:
    review = window.review
    for item in list(review.signals.items.values())[:6]:
        item.setCheckState(0, Qt.CheckState.Checked)
    clock = review.session.clock
    clock.seek(start_s := clock.span_s[0] + 25)
    wait_until(lambda: review.player.displayed_frame_index == clock.frame_index)
    paints.events.clear()
    clock.set_playing(True)
    wait_until(lambda: clock.time_s > start_s + _PLAY_S, 100)
    clock.set_playing(False)
    frame_indices = {frame_index for _, frame_index in paints.events}
    return 1 - len(frame_indices) / (max(frame_indices) - min(frame_indices) + 1)


def measure_seek_latency(window: MainWindow, paints: PaintRecorder, seed: int) -> dict[str, float]:
    """Time jumps to random frames, and drags along the timeline, beside OpenCV's same seeks."""
    rng, clock = np.random.default_rng(seed), window.review.session.clock
    jump_indices = rng.choice(len(clock.frames), _SEEK_COUNT, replace=False)
    first_s, jump_s = _time_seeks(window, paints, jump_indices)
    # Each drag starts at a random frame, and alternately moves backward and forward.
    timeline = window.review.player.timeline
    frames_per_px = len(clock.frames) / timeline.width()
    steps = np.ceil(frames_per_px * rng.integers(*_DRAG_STEP_PX, (_DRAG_COUNT, _DRAG_STEP_COUNT)))
    steps[::2] *= -1
    starts = rng.integers(len(clock.frames), size=(_DRAG_COUNT, 1))
    drag_indices = ((starts + steps.cumsum(axis=1)) % len(clock.frames)).astype(int).ravel()
    _, drag_s = _time_seeks(window, paints, drag_indices)
    path = window.review.session.drive.clips[0].path
    opencv_jump_s, opencv_drag_s = (
        _time_opencv_seeks(path, indices) for indices in (jump_indices, drag_indices)
    )
    return {
        "window_scrub_picture_ms": 1000 * np.quantile(first_s, 0.9),
        "window_exact_frame_ms": 1000 * np.mean(drag_s),
        "window_opencv_seek_ms": 1000 * opencv_drag_s,
        "window_exact_frame_over_opencv": np.mean(drag_s) / opencv_drag_s,
        "window_random_jump_ms": 1000 * np.mean(jump_s),
        "window_random_jump_over_opencv": np.mean(jump_s) / opencv_jump_s,
    }


def _time_seeks(
    window: MainWindow, paints: PaintRecorder, frame_indices: np.ndarray
) -> tuple[list[float], list[float]]:
    """Return the seconds to the first and to the exact image. No pause separates the seeks."""
    clock, first_s, exact_s = window.review.session.clock, [], []
    for frame_index in frame_indices:
        paints.events.clear()
        started_s = time.perf_counter()
        clock.seek(clock.frames.time_s[frame_index])
        wait_until(
            lambda frame_index=frame_index: paints.events and paints.events[-1][1] == frame_index
        )
        first_s.append(paints.events[0][0] - started_s)
        exact_s.append(paints.events[-1][0] - started_s)
    return first_s, exact_s


def _time_opencv_seeks(path: Path, frame_indices: np.ndarray) -> float:
    """Return the mean seconds of a seek and read."""
    import cv2

    capture, started_s = cv2.VideoCapture(str(path)), time.perf_counter()
    for frame_index in frame_indices:
        capture.set(cv2.CAP_PROP_POS_FRAMES, int(frame_index))
        assert capture.read()[0]
    return (time.perf_counter() - started_s) / len(frame_indices)


def measure_max_stall_s(window: MainWindow, directory: Path) -> float:
    """Return the longest event loop stall during an import, a sync and a training run."""
    window.show_page("Library")
    completions = []
    window.drives.drive_selected.disconnect()
    window.drives.drive_selected.connect(lambda: completions.append(True))
    window.drives.import_paths([str(directory / "stick")])
    max_stall_s = wait_until(lambda: completions, 5)
    window.show_page("Train")
    wait_until(lambda: window.train.plan and is_idle(window))
    window.train.form.epochs.setValue(3)
    window.train.start_button.click()
    return max(max_stall_s, wait_until(lambda: not window.train.training_job, 5))


def main(directory: Path, seed: int) -> dict[str, float]:
    started_s = time.perf_counter()
    subprocess.run([sys.executable, "-c", _STARTUP_SCRIPT], check=True, timeout=60)
    metrics = {"window_up_s": time.perf_counter() - started_s}
    app = QApplication([])
    window = MainWindow()
    window.resize(1280, 720)
    window.show()
    wait_until(lambda: True, 1500)  # The time that a user takes to select a drive.
    metrics["window_hour_drive_open_s"] = measure_open_time_s(window, directory / "hour")
    measure_open_time_s(window, directory / "short", [directory / "model"])
    paints = PaintRecorder(window.review.player)
    metrics["window_dropped_frames_share"] = measure_dropped_fraction(window, paints)
    metrics |= measure_seek_latency(window, paints, seed)
    metrics["window_longest_pause_ms"] = 1000 * measure_max_stall_s(window, directory)
    window.close()
    app.quit()
    return metrics


if __name__ == "__main__":
    sys.stdout.write(json.dumps(main(Path(sys.argv[1]), int(sys.argv[2]))))
