"""Time one function or page for the `scale` benchmark, in a process of its own."""

import os
import sys
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

import canfuse


def measure_function_s(name: str, directory: Path) -> float:
    """Time the call alone, with its modules imported and its arguments prepared."""
    for module in ("drive.decoding.store", "exploration.drives", "export.tables", "video.reader"):
        import_module(f"canfuse.{module}")
    drive, resample = canfuse.open_drive(directory), canfuse.resample
    if name == "resample":
        signal, frames = drive.signal("steering_deg"), drive.timeline
        return _measure_call_s(lambda: resample(signal, frames.time_s, frames.rate_hz))
    calls = {
        "open_drive": lambda: canfuse.open_drive(directory.name),
        "timeline": lambda: drive.timeline,
        "signal": lambda: drive.signal("steering_deg"),
        "to_dataframe": drive.to_dataframe,
        "read_video_frame": lambda: drive.read_video_frame(sum(drive.span_s) / 2),
        "read_frames": lambda: drive.read_frames(0x101),
        "list_messages": lambda: canfuse.list_messages(drive),
    }
    return _measure_call_s(calls[name])


def measure_page(name: str, directory: Path, output_path: Path) -> None:
    """Time a page from its request until it is populated; for Library, from start-up."""
    from PySide6.QtWidgets import QApplication

    from benchmarks.window_probe import is_idle, wait_until
    from canfuse_ui.window import MainWindow

    app, started_s = QApplication([]), time.perf_counter()
    window = MainWindow()
    window.show()
    wait_until(lambda: window.drives.entries)
    if name != "library_page":
        wait_until(lambda: is_idle(window))
        started_s = time.perf_counter()
    if name == "review_page":
        window.open_drive(directory, autoplay=False)
        wait_until(lambda: window.review and window.review.player.displayed_frame_index is not None)
    elif name == "train_page":
        window.show_page("Train")
        wait_until(lambda: window.train.plan)
    elif name == "record_page":
        window.show_page("Record")
        wait_until(lambda: window.record.form.camera.count())
    output_path.write_text(str(time.perf_counter() - started_s))
    window.close()
    app.quit()
    os._exit(0)  # Qt's teardown is not what is measured.


def _measure_call_s(call: Callable[[], object]) -> float:
    started_s = time.perf_counter()
    call()
    return time.perf_counter() - started_s


if __name__ == "__main__":
    step, drive_directory, result = sys.argv[1:]
    if step.endswith("_page"):
        measure_page(step, Path(drive_directory), Path(result))
    Path(result).write_text(str(measure_function_s(step, Path(drive_directory))))
