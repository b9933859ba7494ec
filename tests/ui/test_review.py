import threading

import numpy as np
import pytest
from PySide6.QtCore import QPoint, Qt
from PySide6.QtWidgets import QDialogButtonBox, QMessageBox

import canfuse
from canfuse.drive.derived.derivations import MOTION_DERIVATION
from canfuse.drive.derived.store import create_provenance, write_derived_signals
from canfuse.ml.steering.streaming import StreamingPredictor
from canfuse.playback.renderer import Playback
from canfuse_ui.drives.vehicle_dialog import VehicleDialog
from tests.support import write_clip, write_table
from tests.ui.conftest import TIMEOUT_MS


def test_scrubbing_and_stepping_show_the_exact_frame(user, aligned, model):
    player = user.open_drive(aligned, [model.directory]).player
    assert player.clock.frame_index >= model.metadata.split.train_frames
    user.click_widget(
        player.timeline, QPoint(round(player.timeline.to_x(aligned.timeline.time_s[200])), 20)
    )
    frame_index = player.clock.frame_index
    assert abs(frame_index - 200) <= 2
    user.press_key(Qt.Key.Key_Right)
    user.wait_until(lambda: player.displayed_frame_index == frame_index + 1)
    with Playback(aligned, [model]) as playback:
        expected = playback.render(frame_index + 1, *player.video.get_size_px())
    # The frame is shown first, and its prediction follows.
    user.wait_until(lambda: np.abs(player.video.image.astype(int) - expected).mean() < 0.01)

    def is_cursor_visible():
        return player.plots.window_s[0] <= player.clock.time_s <= player.plots.window_s[1]

    user.wait_until(is_cursor_visible)


def test_render_does_not_block_on_a_slow_model(aligned, model, monkeypatch):
    calls, may_return = [], threading.Event()

    def predict_when_released(*arguments):
        calls.append(arguments)
        assert may_return.wait(TIMEOUT_MS / 1000)
        return np.full((1, 1), 7.0)

    monkeypatch.setattr(StreamingPredictor, "predict", predict_when_released)
    with Playback(aligned, [model]) as playback:
        for frame_index in range(8):
            playback.render(frame_index, 320, 180, skip_slow_models=True)
        may_return.set()
    assert len(calls) == 1
    assert playback.get_overlay_values(7).predicted_deg == {"steer": 7}


def test_the_saliency_checkbox_redraws_the_frame(user, aligned, model):
    review = user.open_drive(aligned, [model.directory])
    user.click_tab(review.panels, "Models")
    video = review.player.video
    user.wait_until(lambda: review.player.displayed_frame_index is not None)
    previous_image = video.image.astype(int)
    review.models.saliency.toggle()
    user.wait_until(
        lambda: (
            video.image.shape == previous_image.shape
            and np.abs(video.image - previous_image).mean() > 0.5
        )
    )


def test_sync_panel_aligns_an_undecided_clip_to_the_selected_candidate(
    user, aligned, simulated, tmp_path
):
    yaw = aligned.signal("yaw_rate_dps")
    repeated_columns = {
        "time_s": np.append(yaw.time_s, yaw.time_s + 200),
        "yaw_rate_dps": np.tile(yaw.values, 2),
    }
    user.window.drives.import_paths(
        [str(write_table(tmp_path / "twice.csv", **repeated_columns)), str(simulated.clips[0])]
    )
    user.wait_until(lambda: user.window.review)
    user.wait_until_idle()
    panel = user.window.review.sync
    assert panel.candidates.rowCount() > 1
    assert panel.clips.get_cell(0, 1).text() == "not aligned"
    user.click_row(panel.candidates, 1)
    user.click_widget(panel.use_button)
    user.wait_until_idle()
    error_s = (
        user.window.review.session.drive.clips[0].entry.sync.start_s
        - simulated.truth["clips"][0]["start_s"]
    )
    assert min(abs(error_s), abs(error_s - 200)) < 0.15


def test_suggestions_are_stored_only_when_accepted(user, drive):
    review = user.open_drive(drive)
    user.click_tab(review.panels, "Labels")
    user.wait_until(review.labels.suggested.rowCount)
    assert canfuse.list_labels(drive) == []
    suggestion = review.session.suggestions[0]
    user.click_row(review.labels.suggested, 0)
    user.click_widget(review.labels.accept_button)
    user.wait_until(lambda: suggestion not in review.session.suggestions)
    assert [label.tag for label in canfuse.list_labels(drive)] == [suggestion.tag]


def test_mapping_a_signal_is_previewed_before_it_is_stored(user, tmp_path):
    table = write_table(tmp_path / "x.csv", time_s=[0, 1, 2], Tempo=[0, 36, 72])
    drive = canfuse.import_files("d", [table]).drive
    page = user.window.drives
    page.refresh_entries()
    user.wait_until(page.table.rowCount)
    user.click_widget(page.vehicle_button)
    dialog = page.findChild(VehicleDialog)
    user.bot.keyClick(dialog.source, Qt.Key.Key_Down)
    user.wait_until(lambda: "no unit" in dialog.message_label.text())
    user.bot.keyClicks(dialog.unit, "km/h")
    dialog.unit.editingFinished.emit()
    user.wait_until(lambda: dialog.table.item(0, 2).text() == "72 km/h")
    assert "speed_mps" not in canfuse.open_drive(drive).signal_names
    user.click_widget(dialog.buttons.button(QDialogButtonBox.StandardButton.Ok))
    user.wait_until(lambda: user.window.review)
    review = user.window.review
    assert review.player.plots.model.groups == [["speed_mps"]]
    assert not review.player.video.isVisible()


@pytest.mark.usefixtures("automatic_estimate")
def test_signals_estimated_in_the_background_appear_in_the_open_drive(user, tmp_path, monkeypatch):
    def write_estimate(_function, directory, progress):
        inputs, time_s = canfuse.open_drive(directory).inputs, np.arange(10) / 10
        provenance = create_provenance(inputs, MOTION_DERIVATION, method_digest="", period_s=0.1)
        write_derived_signals(
            directory, MOTION_DERIVATION, time_s, {"speed_mps": time_s}, provenance
        )

    monkeypatch.setattr("canfuse.jobs.import_job.run_in_subprocess", write_estimate)
    drive = canfuse.import_files("d", [write_clip(tmp_path / "clip.mp4", range(10))]).drive
    session = user.open_drive(drive).session
    user.wait_until(lambda: session.drive.estimated_signals == ["speed_mps"])


def test_an_error_is_shown_as_plain_text(user):
    user.window.open_drive("<h1>none")
    assert "<h1>none is not a drive" in user.wait_for_error()
    assert user.window.findChild(QMessageBox).textFormat() == Qt.TextFormat.PlainText


def test_playing_stops_at_the_last_frame_or_loops(user, aligned):
    player = user.open_drive(aligned).player
    clock, start_s = player.clock, aligned.timeline.time_s[-3]
    clock.seek(start_s)
    user.press_key(Qt.Key.Key_Space)
    user.wait_until(lambda: player.displayed_frame_index == 899 and not clock.is_playing)
    assert clock.frame_index == 899

    player.transport.loop.setChecked(True)
    clock.seek(start_s)
    user.press_key(Qt.Key.Key_Space)
    user.wait_until(lambda: player.displayed_frame_index < 800)
    assert clock.is_playing
