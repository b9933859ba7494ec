"""Reviewing a multi-camera card, and exporting what the player shows."""

import av
import numpy as np
import pytest
from PySide6.QtCore import QPoint, Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QFileDialog

import canfuse
from canfuse.playback.renderer import Playback
from canfuse_ui.common.settings import SPEED_UNIT_KEY, get_settings
from tests.support import write_clip, write_table

TIME_S = np.arange(0, 3, 0.05)


@pytest.fixture
def review(user, tmp_path):
    """A card whose front camera counts up from 0, with two other cameras of constant brightness."""
    for camera, numbers in (
        ("front", range(30)),
        ("back", [40] * 30),
        ("left_repeater", [55] * 30),
    ):
        write_clip(tmp_path / "card" / f"2024-05-04_10-15-00-{camera}.mp4", numbers)
    signals = {"speed_mps": 20 + TIME_S, "steering_deg": 9 * TIME_S, "yaw_rate_dps": TIME_S}
    table = write_table(tmp_path / "log.csv", time_s=TIME_S, **signals)
    drive = canfuse.import_files("card", [table, tmp_path / "card"]).drive
    canfuse.pin_clip(drive, 0)
    review = user.open_drive(drive)
    user.wait_until(lambda: review.player.displayed_frame_index == 0)
    return review


def click_options(user, button, *titles):
    user.click_widget(button)
    menu = button.options
    for title in titles:
        action = next(action for action in menu.actions() if action.text() == title)
        user.click_widget(menu, menu.actionGeometry(action).center())
    QTest.keyClick(menu, Qt.Key.Key_Escape)


def test_other_cameras_are_shown_as_insets_or_a_grid(user, review):
    video, button = review.player.video, review.player.transport.cameras_button

    def has_frame_numbers(expected):
        """`expected` maps positions, as fractions of the image's size, to frame numbers."""
        height, width = video.image.shape[:2]
        return all(
            abs(video.image[int(y * height), int(x * width), 0] / 4 - number) < 1
            for (x, y), number in expected.items()
        )

    assert has_frame_numbers({(0.1, 0.2): 0, (0.6, 0.2): 55, (0.85, 0.2): 40})
    click_options(user, button, "Grid", "Left repeater")
    user.click_widget(review.player.transport.next_frame_button)
    user.wait_until(lambda: has_frame_numbers({(0.1, 0.2): 1, (0.55, 0.5): 40}))
    click_options(user, button, "Forward camera only")
    user.wait_until(lambda: has_frame_numbers({(0.1, 0.2): 1, (0.85, 0.2): 1}))


def test_pointer_over_the_timeline_decodes_that_frame(user, review):
    timeline, playback = review.player.timeline, review.session.playback
    playback.cameras.forward.close()
    point = QPoint(int(timeline.to_x(2.5)), timeline.height() // 2)
    QTest.mouseMove(user.window.windowHandle(), timeline.mapTo(user.window, point))
    user.wait_until(lambda: playback.is_frame_cached(25))
    assert review.player.displayed_frame_index == 0


def test_exported_video_has_the_players_gauges_and_cameras(user, review, tmp_path, monkeypatch):
    get_settings().set_value(SPEED_UNIT_KEY, "mph")
    click_options(
        user, review.player.transport.gauges_button, "G-meter", "Mini-map (shows the location)"
    )
    user.click_tab(review.panels, "Export")
    panel, path = review.export, tmp_path / "clip.mp4"
    panel.format.setCurrentText("Video with the overlay")
    user.wait_until_idle()
    user.click_widget(panel.location, QPoint(8, panel.location.height() // 2))
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(path), ""))
    user.click_widget(panel.export_button)
    user.wait_until(lambda: path.name in panel.result.text())
    user.wait_until_idle()
    style = review.session.playback.style
    assert (style.speed_unit, "map" in style.gauges, "g-meter" in style.gauges) == (
        "mph",
        True,
        False,
    )
    with av.open(path) as container:
        exported = next(container.decode(video=0)).to_ndarray(format="rgb24").astype(int)
    with Playback(canfuse.open_drive("card")) as playback:
        playback.style = style
        errors = np.abs(exported - playback.render(0, 640, 480)).mean(axis=2)
    assert (errors > 60).sum() < 100  # Chroma subsampling changes a few edge pixels.
