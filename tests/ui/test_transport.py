import pytest
from msgspec.structs import replace
from PySide6.QtCore import Qt

import canfuse
from tests.support import write_table


def test_event_step_and_full_screen_buttons(user, drive):
    label_s = drive.timeline.time_s[50]
    canfuse.add_label(drive, "overtake", label_s, label_s + 1)
    player = user.open_drive(drive).player
    transport, clock, viewer = player.transport, player.clock, player.viewer
    assert "overtake" in dict(transport.legend.list_entries())
    clock.seek(label_s - 0.2)
    user.click_widget(transport.next_event_button)
    assert clock.time_s == pytest.approx(label_s, abs=1e-3)
    for _ in range(2):
        user.click_widget(transport.next_frame_button)
    assert clock.frame_index == 52
    user.click_widget(transport.previous_event_button)
    assert clock.frame_index == 50

    size = viewer.size()
    user.click_widget(transport.full_screen_button)
    user.wait_until(viewer.isFullScreen)
    user.activate_window(viewer)
    assert viewer.size() == viewer.screen().size()
    user.bot.keyClick(viewer, Qt.Key.Key_Right)
    assert clock.frame_index == 51
    user.bot.keyClick(viewer, Qt.Key.Key_Escape)
    user.wait_until(lambda: viewer.isVisible() and viewer.size() == size)
    assert not viewer.isWindow()


def test_an_unaligned_clip_is_shown_next_to_the_aligned_one(user, drive):
    first, second = drive.manifest.clips
    clips = (first, replace(second, sync=None))
    drive = drive.update_manifest(lambda manifest: replace(manifest, clips=clips))
    transport = user.open_drive(drive).player.transport
    assert "1 clip not aligned" in dict(transport.legend.list_entries())
    ((start_s, _),) = transport.timeline.coverage.unaligned_s
    assert start_s == pytest.approx(second.sync.start_s, abs=2)


def test_a_drive_without_video_leaves_the_height_to_the_plots(user, tmp_path):
    table = write_table(tmp_path / "log.csv", time_s=[0, 1, 2], speed_mps=[0, 1, 2])
    player = user.open_drive(canfuse.import_files("plain", [table]).drive).player
    assert player.plots.height() > 0.75 * player.height()
    assert not player.transport.full_screen_button.isEnabled()
