import time
from contextlib import suppress

import numpy as np
import pytest
from PySide6.QtCore import QMimeData, QPointF, Qt, QUrl
from PySide6.QtGui import QDragEnterEvent, QDropEvent
from PySide6.QtWidgets import QApplication, QFileDialog

import canfuse
from canfuse.errors import CancelledError
from canfuse_ui.train.results_dialog import ResultsDialog
from canfuse_ui.window import MainWindow
from tests.support import write_table

Key, CONTROL = Qt.Key, Qt.KeyboardModifier.ControlModifier


def drop_files(widget, paths):
    data = QMimeData()
    data.setUrls([QUrl.fromLocalFile(str(path)) for path in paths])
    event_arguments = (
        Qt.DropAction.CopyAction,
        data,
        Qt.MouseButton.LeftButton,
        Qt.KeyboardModifier.NoModifier,
    )
    QApplication.sendEvent(widget, QDragEnterEvent(QPointF(50, 50), *event_arguments))
    QApplication.sendEvent(widget, QDropEvent(QPointF(50, 50), *event_arguments))


def pause_first_training_run(monkeypatch):
    """Block the next training run after its first validation, until it is cancelled."""
    train = canfuse.train

    def train_until_first_update(*args, progress, on_update, **kwargs):
        def wait_for_cancellation(snapshot):
            on_update(snapshot)
            with suppress(CancelledError):  # The training loop raises it, and saves a checkpoint.
                while snapshot.history:
                    progress.raise_if_cancelled()
                    time.sleep(0.01)

        monkeypatch.setattr(canfuse, "train", train)
        train(*args, progress=progress, on_update=wait_for_cancellation, **kwargs)

    monkeypatch.setattr(canfuse, "train", train_until_first_update)


def test_window_imports_labels_trains_evaluates_and_plays(user, simulated, home, monkeypatch):
    window = user.window
    user.wait_until(window.drives.demo_button.isVisible)
    drop_files(window, [simulated.log, simulated.clips[0]])
    user.wait_until(lambda: window.review)
    review, clock = window.review, window.review.session.clock
    drive = review.session.drive
    assert abs(drive.clips[0].entry.sync.start_s - simulated.truth["clips"][0]["start_s"]) < 0.01

    user.wait_until(lambda: (review.player.displayed_frame_index or 0) > 2)
    user.press_key(Key.Key_Space)
    assert not clock.is_playing
    clock.seek(drive.timeline.time_s[5])
    user.press_key(Key.Key_I)
    user.press_key(Key.Key_Right, Qt.KeyboardModifier.ShiftModifier)
    review.labels.tag.setCurrentText("exclude")
    user.bot.keyClicks(review.labels.note, "<b>glare</b>")
    user.press_key(Key.Key_O)
    (label,) = canfuse.list_labels(drive.directory)
    assert (label.tag, label.note, round(label.end_s - label.start_s, 3)) == (
        "exclude",
        "<b>glare</b>",
        5,
    )
    user.press_key(Key.Key_Z, CONTROL)
    assert canfuse.list_labels(drive.directory) == []
    user.press_key(Key.Key_Z, CONTROL | Qt.KeyboardModifier.ShiftModifier)
    assert canfuse.list_labels(drive.directory) == [label]

    user.click_tab(window.tabs, "Train")
    page = window.train
    user.wait_until(lambda: page.plan)
    assert 369 <= len(page.plan.values) <= 371  # Less the label, and the gap of the split.
    assert "leaks the target" in page.inputs.get_items()["yaw_rate_dps"].text()
    assert "yaw_rate_dps" not in page.inputs.get_checked_names()
    page.form.epochs.setValue(4)
    pause_first_training_run(monkeypatch)
    user.click_widget(page.start_button)
    user.wait_until(page.plots.errors.listDataItems)
    user.click_widget(page.start_button)
    user.wait_until(lambda: page.start_button.text() == "Resume")
    user.click_widget(page.start_button)
    user.wait_until(lambda: page.models.largest_errors.rowCount() and not page.training_job)
    assert len(canfuse.load_model("model").metadata.history) == 4

    user.click_widget(page.evaluation_bar.evaluate_button)
    user.wait_until(lambda: window.findChild(ResultsDialog))
    results_dialog = window.findChild(ResultsDialog)
    assert (
        results_dialog.tables[0].get_cell(0, 1).text()
        == page.models.leaderboard.get_cell(0, 1).text()
    )
    assert results_dialog.output_path == home / "reports/model.html"
    assert results_dialog.output_path.exists()
    results_dialog.close()

    user.click_row(page.models.largest_errors, 0)
    user.wait_until(
        lambda: window.review is not review and window.review.player.displayed_frame_index
    )
    playback, frame_index = (
        window.review.session.playback,
        window.review.player.displayed_frame_index,
    )
    assert frame_index > 350
    assert list(playback.get_overlay_values(frame_index).predicted_deg) == ["model"]
    # A seek shows the frame first, and the prediction follows without further input.
    review, clock = window.review, window.review.session.clock
    clock.set_playing(False)
    clock.seek(playback.frames.time_s[300])
    user.wait_until(lambda: review.player.displayed_frame_index == 300)
    user.wait_until(lambda: np.isfinite(playback.predictors[0].values[300]))

    window.close()
    new_window = MainWindow()
    new_window.reopen_last_drive()
    user.wait_until(lambda: new_window.review)
    assert new_window.review.session.drive.directory == drive.directory
    new_window.close()


def test_comparison_shows_and_writes_its_table(user, drive, home):
    start_s = drive.span_s[0]
    canfuse.trim_drive(drive, start_s=start_s + 10, end_s=start_s + 35)
    user.click_tab(user.window.tabs, "Train")
    evaluation_bar = user.window.train.evaluation_bar
    user.wait_until_idle()
    assert not evaluation_bar.compare_button.isEnabled()
    evaluation_bar.set_drives([drive.directory], [])
    user.click_widget(evaluation_bar.compare_button)
    for box in (evaluation_bar.dialog.seeds, evaluation_bar.dialog.epochs):
        box.setValue(1)
    user.click_widget(evaluation_bar.dialog.start_button)
    user.wait_until(lambda: user.window.findChild(ResultsDialog))
    (table,) = user.window.findChild(ResultsDialog).tables
    assert [table.get_cell(row, 1).text() for row in range(2)] == ["video alone", "with CAN"]
    assert (home / "comparisons/table/table.csv").exists()
    assert evaluation_bar.dialog.name.text() == "table-2"


@pytest.mark.usefixtures("real_subprocesses")
def test_linked_drive_is_selected_with_its_warnings_and_can_be_relinked(
    user, tmp_path, monkeypatch
):
    (tmp_path / "card").mkdir()
    log = write_table(tmp_path / "card/log.csv", time_s=[0, 1], Speed=[1, 2])
    canfuse.import_files("another", [log])
    page = user.window.drives
    page.refresh_entries()
    user.click_widget(page.link)
    drop_files(user.window, [log])
    user.wait_until(lambda: page.table.get_selected_rows() == [1])
    assert "has no unit" in page.message_label.text()
    assert not page.find_button.isVisible()

    new_directory = (tmp_path / "card").rename(tmp_path / "disk")
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(new_directory))
    page.refresh_entries()
    user.wait_until(page.find_button.isVisible)
    user.click_widget(page.find_button)
    user.wait_until(page.find_button.isHidden)
    assert canfuse.open_drive("log").manifest.logs[0].file == str(new_directory / "log.csv")
