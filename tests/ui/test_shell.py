"""The library, the settings and the docks."""

import configparser
import shlex
import shutil
import sys

import pytest
from PySide6.QtCore import QPoint, Qt
from PySide6.QtGui import QTextDocumentFragment
from PySide6.QtWidgets import QInputDialog, QMessageBox

import canfuse
from canfuse_ui.common.theme import get_theme
from canfuse_ui.common.widgets import CheckableList
from canfuse_ui.shell.desktop_entry import install_desktop_entry
from canfuse_ui.shell.dialogs import SettingsDialog
from tests.support import write_table


@pytest.fixture
def page(user, tmp_path):
    """The Library page, after two drives have been imported behind its back."""
    page = user.window.drives
    user.wait_until(page.demo_button.isVisible)
    for name, speed_mps in (("drive 10", 1000), ("drive 9", 3000)):
        table = write_table(tmp_path / "log.csv", time_s=[0, 1], speed_mps=[speed_mps] * 2)
        canfuse.import_files(name, [table])
    user.wait_until(lambda: page.table.rowCount() == 2)
    return page


def read_column(table, column_index):
    return [table.get_cell(row, column_index).text() for row in range(table.rowCount())]


def test_the_library_sorts_filters_and_follows_the_terminal(user, page):
    header = page.table.horizontalHeader()
    user.click_widget(header.viewport(), QPoint(20, 8))
    assert read_column(page.table, 0) == ["drive 9", "drive 10"]
    user.click_widget(header.viewport(), QPoint(header.sectionPosition(3) + 20, 8))
    assert read_column(page.table, 3) == ["1.0 km", "3.0 km"]
    user.bot.keyClicks(page.filter, "rain")
    assert not page.open_button.isEnabled()
    canfuse.add_label("drive 9", "rain", 0, 1)
    user.wait_until(lambda: read_column(page.table, 0) == ["drive 9"])


def test_an_open_drive_is_renamed_and_then_moved_to_the_trash(user, page, tmp_path, monkeypatch):
    monkeypatch.setattr("send2trash.send2trash", lambda path: shutil.move(path, tmp_path / "trash"))
    user.click_widget(page.open_button)
    user.wait_until(lambda: user.window.review)
    user.click_tab(user.window.tabs, "Library")
    user.click_widget(page.rename_button)
    user.bot.keyClicks(page.findChild(QInputDialog).focusWidget(), "work\r")
    user.wait_until(lambda: [entry.name for entry in page.table.get_selected_entries()] == ["work"])
    assert user.window.review is None
    user.click_widget(page.trash_button)
    buttons = page.findChild(QMessageBox).buttons()
    user.click_widget(next(button for button in buttons if "trash" in button.text()))
    user.wait_until(lambda: read_column(page.table, 0) == ["drive 9"])
    assert (tmp_path / "trash" / "drive.json").is_file()


def test_settings_apply_at_once(user, page):
    user.press_key(Qt.Key.Key_Comma, Qt.KeyboardModifier.ControlModifier)
    dialog = user.window.findChild(SettingsDialog)
    user.bot.keyClick(dialog.speed_unit, Qt.Key.Key_End)
    assert read_column(page.table, 3) == ["0.6 mi", "1.9 mi"]
    user.bot.keyClick(dialog.theme, Qt.Key.Key_End)
    assert get_theme().is_dark
    user.bot.keyClicks(dialog.tag_fields[8], "Pothole")
    assert user.window.settings.hotkey_tags[8] == "pothole"


def test_side_panels_replace_each_other_and_the_layout_is_restored(user, aligned):
    def get_widths(review):
        return {title: dock.width() for title, dock in review.docks.items() if dock.isVisible()}

    review = user.open_drive(aligned)
    assert get_widths(review).keys() == {"Signals", "Map"}
    user.click_tab(review.panels, "Labels")
    user.click_widget(review.panels.widgetForAction(review.panels.get_action("Map")))
    review.resizeDocks([review.docks["Labels"]], [450], Qt.Orientation.Horizontal)
    user.wait_until(lambda: get_widths(review) == {"Labels": 450})
    review = user.open_drive(aligned)
    user.wait_until(lambda: get_widths(review) == {"Labels": 450})
    review.reset_layout()
    user.wait_until(lambda: get_widths(review) == {"Signals": 320, "Map": 320})

    user.click_tab(review.panels, "Bus")  # In a narrow window, it displaces the side panels.
    user.wait_until(lambda: get_widths(review).keys() == {"Bus"})
    user.wait_until(lambda: review.docks["Bus"].height() > review.height() / 2)
    review.docks["Bus"].close()
    user.wait_until(lambda: get_widths(review) == {"Signals": 320, "Map": 320})


def test_a_tooltip_shows_markup_in_a_name_literally(qtbot):
    qtbot.addWidget(names := CheckableList())
    names.set_items(["<b>A & B"], [])
    assert QTextDocumentFragment.fromHtml(names.item(0).toolTip()).toPlainText() == "<b>A & B"


def test_the_desktop_entry_starts_this_installation(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setenv("CANFUSE_HOME", "/my drives")
    parser = configparser.ConfigParser()
    parser.read(install_desktop_entry())
    arguments = shlex.split(parser["Desktop Entry"]["Exec"])
    assert arguments[:3] == ["env", "CANFUSE_HOME=/my drives", sys.executable]
