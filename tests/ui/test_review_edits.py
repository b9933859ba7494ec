"""Gestures in the Review page store only what the user asked to store."""

import shutil
import threading

import numpy as np
import polars as pl
import pytest
from PySide6.QtCore import QPoint, QPointF, Qt
from PySide6.QtWidgets import QFileDialog

import canfuse
from canfuse.playback.renderer import open_playback
from tests.support import write_table
from tests.ui.conftest import TIMEOUT_MS

CONTROL, SHIFT = Qt.KeyboardModifier.ControlModifier, Qt.KeyboardModifier.ShiftModifier


def open_panel(user, drive, title):
    review = user.open_drive(drive)
    user.click_tab(review.panels, title)
    user.wait_until_idle()
    return review


def read_manifest(drive):
    return canfuse.open_drive(drive).manifest


def click_and_wait(user, widget, position=None):
    user.click_widget(widget, position)
    user.wait_until_idle()


def click_action(user, title):
    bar = user.window.tabs
    click_and_wait(user, bar.widgetForAction(bar.get_action(title)))


def drag_sync_plot(user, plot, modifier=Qt.KeyboardModifier.NoModifier):
    """Drag 2 s to the right."""
    points = (plot.mapFromScene(plot.plot.vb.mapViewToScene(QPointF(x, 0))) for x in (20, 22))
    user.drag_mouse(plot.viewport(), *points, modifier)


def get_timeline_point(review, time_s):
    return QPoint(round(review.player.timeline.to_x(time_s)), 20)


def test_dragging_the_sync_plot_pans_and_stores_nothing(user, drive):
    panel = open_panel(user, drive, "Sync").sync
    left_s = panel.plot.plot.viewRange()[0][0]
    drag_sync_plot(user, panel.plot)
    assert panel.plot.plot.viewRange()[0][0] == pytest.approx(left_s - 2, abs=0.2)
    assert read_manifest(drive) == drive.manifest
    assert not user.window.menus.undo_action.isEnabled()


def test_shift_drag_moves_the_clip_with_its_labels_and_can_be_undone(user, drive):
    start_s = drive.clips[0].entry.sync.start_s
    canfuse.add_label(drive, "bump", start_s + 5, start_s + 6)
    original = read_manifest(drive)
    review = open_panel(user, drive, "Sync")
    click_and_wait(user, review.sync.nudge_buttons[3])
    assert review.session.labels[0].start_s - start_s == pytest.approx(5.1, abs=1e-4)
    drag_sync_plot(user, review.sync.plot, SHIFT)
    moved = read_manifest(drive)
    assert moved.clips[0].sync.method == "manual"
    assert moved.clips[0].sync.start_s - start_s == pytest.approx(2.1, abs=0.15)

    click_action(user, "Undo")
    user.press_key(Qt.Key.Key_Z, CONTROL)
    user.wait_until_idle()
    assert read_manifest(drive) == original
    for _ in range(2):
        click_action(user, "Redo")
    assert read_manifest(drive) == moved


def test_sync_automatically_replaces_a_manual_move_and_can_be_undone(user, drive):
    panel = open_panel(user, drive, "Sync").sync
    drag_sync_plot(user, panel.plot, SHIFT)
    manual = read_manifest(drive).clips[0].sync
    click_and_wait(user, panel.sync_rest_button)
    assert read_manifest(drive).clips[0].sync == manual
    click_and_wait(user, panel.sync_button)
    automatic = read_manifest(drive).clips[0].sync
    assert automatic.method == "motion"
    assert automatic.start_s == pytest.approx(drive.clips[0].entry.sync.start_s, abs=0.01)
    click_action(user, "Undo")
    assert read_manifest(drive).clips[0].sync == manual


def test_labels_trim_camera_and_sync_share_one_undo_stack(user, drive):
    review = open_panel(user, drive, "Sync")
    session, states = review.session, []

    def read_state():
        return read_manifest(drive), canfuse.list_labels(drive.directory)

    def add_label_with_hotkey():
        user.press_key(Qt.Key.Key_4)
        user.press_key(Qt.Key.Key_Right, SHIFT)
        user.press_key(Qt.Key.Key_4)

    for edit in (
        lambda: user.click_widget(review.sync.nudge_buttons[0]),
        add_label_with_hotkey,
        lambda: session.move_label(1, drive.span_s[0] + 20, drive.span_s[0] + 22),
        lambda: session.update_drive("", lambda _: canfuse.trim_drive(drive, signals="speed_mps")),
        lambda: session.edit_camera(horizon=0.4) or session.save_camera(),
    ):
        states.append(read_state())
        edit()
        user.wait_until_idle()
    final_state = read_state()
    assert [label.tag for label in final_state[1]] == ["hard braking"]
    assert user.window.menus.undo_action.text() == "Undo camera change"
    for expected in reversed(states):
        assert read_state() != expected
        user.press_key(Qt.Key.Key_Z, CONTROL)
        assert read_state() == expected
    for _ in states:
        click_action(user, "Redo")
    assert read_state() == final_state


def test_changes_from_a_terminal_appear_and_are_not_undone(user, drive):
    review = open_panel(user, drive, "Sync")
    click_and_wait(user, review.sync.nudge_buttons[0])
    canfuse.add_label(drive, "bump", drive.span_s[0], drive.span_s[0] + 1)
    user.wait_until(review.labels.table.rowCount)
    expected = canfuse.nudge_clips(drive, 1).manifest
    user.wait_until(lambda: review.session.drive.manifest == expected)
    user.press_key(Qt.Key.Key_Z, CONTROL)
    assert "Another command" in user.list_errors()[0]
    assert read_manifest(drive) == expected
    assert not user.window.menus.undo_action.isEnabled()


def test_a_slow_reload_replaces_neither_a_later_one_nor_its_models(user, drive, model, monkeypatch):
    session = user.open_drive(drive).session
    has_opened, may_return = threading.Event(), threading.Event()

    def open_first_playback_slowly(*arguments):
        playback = open_playback(*arguments)
        if not has_opened.is_set():
            has_opened.set()
            may_return.wait(TIMEOUT_MS / 1000)
        return playback

    monkeypatch.setattr("canfuse_ui.review.session.open_playback", open_first_playback_slowly)
    session.update_drive("Loading the model", models=[model.directory])
    user.wait_until(has_opened.is_set)
    session.update_drive("Trimming", lambda _: canfuse.trim_drive(drive, signals="speed_mps"))
    user.wait_until(lambda: session.drive.manifest.trim.signals)
    may_return.set()
    user.wait_until_idle()
    assert session.drive.manifest.trim.signals == ("speed_mps",)
    assert session.playback.model_names == ["steer"]


@pytest.mark.parametrize("is_saved", [True, False])
def test_a_drive_deleted_after_a_camera_edit_is_closed(user, drive, is_saved):
    session = user.open_drive(drive).session
    session.edit_camera(horizon=0.4)
    if is_saved:
        session.save_camera()
    shutil.rmtree(drive.directory)
    user.bot.waitUntil(lambda: user.window.review is None, timeout=TIMEOUT_MS)
    assert len(user.list_errors()) == (not is_saved)


def test_the_plot_shows_the_overlays_value_of_a_1_hz_speed(user, simulated, tmp_path):
    seconds = np.arange(50.0)
    table = write_table(tmp_path / "slow.csv", time_s=seconds, speed_mps=10 + 4 * (seconds % 2))
    drive = canfuse.import_files("slow", [table, simulated.clips[0]]).drive
    review = user.open_drive(canfuse.pin_clip(drive, 0))
    player = review.player
    user.click_widget(player.timeline, get_timeline_point(review, 20.5))
    overlay_values = review.session.playback.get_overlay_values(player.clock.frame_index)
    overlay_mps = overlay_values.gauges.signals["speed_mps"]
    assert 11 < overlay_mps < 13
    (series,) = player.plots.model.plots[0].curves
    assert player.plots.model.get_value(series, player.clock.time_s) == overlay_mps


def test_range_export_does_not_change_the_trim(user, drive, tmp_path, monkeypatch):
    review = open_panel(user, drive, "Export")
    panel, timeline = review.export, review.player.timeline
    origin_s = review.session.clock.span_s[0]
    user.drag_mouse(
        timeline, *(get_timeline_point(review, origin_s + offset_s) for offset_s in (0, 30))
    )
    user.click_widget(timeline, get_timeline_point(review, origin_s + 40))
    user.click_widget(panel.end_button)
    panel.signal_scope.setCurrentIndex(1)
    panel.preview.toggle()
    user.wait_until_idle()
    assert review.player.plots.model.preview
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(tmp_path / "out"), ""))
    user.click_widget(panel.export_button)
    user.wait_until(panel.result.text)
    table = pl.read_csv(tmp_path / "out.csv")
    assert table.columns == ["time_s", *review.player.plots.model.plotted_names]
    assert table["time_s"].to_numpy()[[0, -1]] - origin_s == pytest.approx([30, 40], abs=0.3)
    assert read_manifest(drive) == drive.manifest
    assert not review.player.trim_notice.isVisible()


def test_trimming_is_explicit_and_is_shown_until_it_is_removed(user, drive):
    review = open_panel(user, drive, "Export")
    panel, start_s = review.export, review.session.clock.span_s[0] + 30
    assert not panel.trim_button.isEnabled()
    user.click_widget(review.player.timeline, get_timeline_point(review, start_s))
    user.click_widget(panel.start_button)
    click_and_wait(user, panel.trim_button)
    trim = read_manifest(drive).trim
    assert (trim.start_s, trim.end_s) == (pytest.approx(start_s, abs=0.3), None)

    review = user.open_drive(drive)
    included_count = np.count_nonzero(drive.timeline.time_s >= trim.start_s)
    assert review.player.trim_notice.isVisible()
    assert f"{included_count} of {len(drive.timeline)} frames" in review.player.trim_notice.text()
    user.click_tab(review.panels, "Export")
    click_and_wait(user, review.export.remove_trim_button)
    assert read_manifest(drive) == drive.manifest
    assert not review.player.trim_notice.isVisible()
