import numpy as np
from PySide6.QtCore import QPoint, Qt

import canfuse


def open_camera_panel(user, drive):
    review = user.open_drive(drive)
    review.show_panel("Camera")
    user.wait_until_idle()
    return review, review.docks["Camera"].panel


def test_slider_sets_one_value_by_hand_and_reset_discards_it(user, drive):
    review, panel = open_camera_panel(user, canfuse.set_camera(drive, height_m=3.456))
    user.bot.keyClick(panel.sliders["horizon"], Qt.Key.Key_Right)
    user.wait_until(lambda: canfuse.get_camera(drive.directory) == canfuse.Camera(0.501, 3.456))
    user.wait_until_idle()
    assert [label.text() for label in panel.sources.values()].count("set by hand") == 2
    assert review.session.playback.geometry.shows_guides
    user.click_widget(panel.reset_button)
    user.wait_until_idle()
    assert review.session.playback.geometry.camera == canfuse.Camera()
    assert not panel.reset_button.isEnabled()
    review.show_panel("Labels")
    assert not review.session.playback.geometry.shows_guides


def test_mirrored_checkbox_flips_the_video_and_keeps_a_pending_slider_edit(user, drive):
    review, panel = open_camera_panel(user, drive)
    frame = drive.read_video_frame(time_s := drive.timeline.time_s[0]).astype(int)
    user.bot.keyClick(panel.sliders["horizon"], Qt.Key.Key_Right)
    user.click_widget(panel.mirrored, QPoint(8, panel.mirrored.height() // 2))
    user.wait_until_idle()
    assert canfuse.get_camera(drive.directory) == canfuse.Camera(horizon=0.501, mirrored=True)
    assert np.abs(review.session.drive.read_video_frame(time_s) - frame[:, ::-1]).mean() < 2
