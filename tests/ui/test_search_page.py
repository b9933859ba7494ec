import av
import numpy as np
import pytest
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFileDialog

import canfuse
from canfuse.signals.series import Signal
from tests.support import write_clip, write_table

TIME_S = np.arange(120) / 10


@pytest.fixture
def page(user, tmp_path):
    """The Search page over three drives that brake hard at 3, 4 and 5 s, and one that does not."""
    clip = write_clip(tmp_path / "clip.mp4", [index // 2 for index in range(120)])
    for name, start_s in (("a", 3), ("b", 4), ("c", 5), ("calm", 99)):
        table = write_table(
            tmp_path / "log.csv",
            time_s=TIME_S,
            speed_mps=20 + 0 * TIME_S,
            steering_deg=TIME_S,
            accel_long_mps2=-5 * (np.abs(TIME_S - start_s - 0.5) < 0.51),
        )
        canfuse.pin_clip(canfuse.import_files(name, [table, clip]).drive, 0)
    user.click_tab(user.window.tabs, "Search")
    return user.window.search


def find_hard_braking(user, page):
    user.click_widget(page.example_buttons["Hard braking"])
    user.wait_until(page.export_button.isEnabled)


def click_match(user, page, row_index):
    grid = page.matches
    user.click_widget(grid.viewport(), grid.visualRect(grid.model().index(row_index, 0)).center())


def test_hard_braking_in_three_drives_is_exported_as_clips(user, page, tmp_path, monkeypatch):
    find_hard_braking(user, page)
    assert page.status.text() == "3 matches in 3 of 4 drives."
    thumbnails = page.matches.thumbnails
    user.wait_until(lambda: sum(image is not None for image in thumbnails.values()) == 3)
    # A frame's brightness is 20 times its time in seconds.
    brightness = {match.drive: image.mean() for match, image in thumbnails.items()}
    assert brightness == pytest.approx({"a": 70, "b": 90, "c": 110}, abs=5)

    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(tmp_path / "clips"))
    user.click_widget(page.export_button)
    user.wait_until(lambda: page.status.text().startswith("Wrote 3"))
    paths = sorted((tmp_path / "clips").iterdir())
    assert [path.name[0] for path in paths] == ["a", "b", "c"]
    for path in paths:
        with av.open(str(path)) as container:
            assert container.duration / av.time_base == pytest.approx(5, abs=0.2)


def test_a_match_plays_and_is_labelled_for_training(user, page):
    find_hard_braking(user, page)
    click_match(user, page, 1)
    user.click_widget(page.play_button)
    user.wait_until(lambda: user.window.review)
    session = user.window.review.session
    assert (session.drive.name, session.clock.range_s) == ("b", pytest.approx((2, 7)))

    user.press_key(Qt.Key.Key_F, Qt.KeyboardModifier.ControlModifier)
    user.click_widget(page.train_button)
    user.wait_until(lambda: user.window.train and user.window.train.drives.get_checked_names())
    user.wait_until_idle()
    assert user.window.train.drives.get_checked_names() == ["b"]
    assert user.window.train.labels.get_checked_names() == ["hard braking"]
    assert [len(canfuse.list_labels(name)) for name in "abc"] == [0, 1, 0]


def test_training_selection_survives_a_late_library_refresh(user, page):
    user.wait_until_idle()
    user.click_tab(user.window.tabs, "Train")
    user.wait_until_idle()
    train_page, entries = user.window.train, user.window.drives.entries
    train_page.set_drives([])
    train_page.select_training_data([canfuse.open_drive("b").directory], "hard braking")
    train_page.set_drives(entries)
    assert train_page.drives.get_checked_names() == ["b"]


def test_a_typo_is_explained_and_a_match_without_video_shows_its_curve(user, tmp_path):
    canfuse.import_files("a", [write_table(tmp_path / "a.csv", time_s=TIME_S, speed_mps=TIME_S)])
    user.click_tab(user.window.tabs, "Search")
    page = user.window.search
    user.bot.keyClicks(page.expression, "sped_mps > 10\r")
    user.wait_until(lambda: "Did you mean speed_mps?" in page.matches.empty_text)
    page.expression.setText("speed_mps > 10")
    user.click_widget(page.search_button)
    user.wait_until(
        lambda: any(isinstance(item, Signal) for item in page.matches.thumbnails.values())
    )
    page.matches.repaint()
