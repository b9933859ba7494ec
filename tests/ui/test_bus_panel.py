import cantools
import pytest
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFileDialog

import canfuse
from canfuse.exploration.drives import explore_bus
from canfuse_ui.bus.panel import BusPanel
from tests.exploration.logs import BRAKE_INTERVALS_S, RAMP, START_S, SWITCHES, import_log


@pytest.fixture
def panel(user, tmp_path):
    drive = import_log(tmp_path)
    canfuse.add_label(drive, "brake", *(START_S + time_s for time_s in BRAKE_INTERVALS_S[1]))
    panel = user.open_drive(drive).findChild(BusPanel)
    assert panel.isVisible()  # An undecoded log opens here.
    user.wait_until(lambda: panel.view)
    return panel


def type_text(user, field, text):
    user.click_widget(field)
    field.selectAll()
    user.bot.keyClicks(field, text)
    user.bot.keyClick(field, Qt.Key.Key_Return)


def test_a_dragged_signal_is_plotted_edited_undone_saved_and_applied(
    user, panel, tmp_path, monkeypatch
):
    view, table = panel.view, panel.view.table
    grid, form, plot = view.message.grid, view.message.form, view.message.plot
    assert panel.discovery.isVisible()
    user.click_widget(table.viewport(), table.visualRect(table.find_index(RAMP)).center())
    assert grid.flip_counts[[8, 9, 16]].tolist() == [1199, 599, 0]

    user.drag_mouse(grid, grid.get_cell(47).center(), grid.get_cell(32).center())
    assert (form.byte_order.currentText(), form.length.value()) == ("Little-endian", 16)
    assert plot.curve.getData()[1].max() == 1199
    user.drag_mouse(grid, grid.get_cell(47).center(), grid.get_cell(43).center())
    assert (form.start_bit.value(), form.length.value(), view.message.signals.rowCount()) == (
        32,
        12,
        1,
    )
    type_text(user, form.name, "WHEEL SPEED")
    type_text(user, form.scale, "ten")
    assert "'ten' is not a number" in view.message.error.text()
    type_text(user, form.scale, "1/10")
    assert plot.curve.getData()[1].max() == pytest.approx(119.9)
    panel.session.clock.seek(START_S + 15.01)
    user.wait_until(lambda: table.find_index(RAMP, 5).data() == "WHEEL_SPEED 30")

    user.window.review.player.setFocus()
    user.press_key(Qt.Key.Key_Z, Qt.KeyboardModifier.ControlModifier)
    assert (form.scale.text(), plot.curve.getData()[1].max()) == ("1", 1199)
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(tmp_path / "mine"), ""))
    user.click_widget(view.save_button)
    (message,) = cantools.database.load_file(tmp_path / "mine.dbc").messages
    assert message.decode(bytes([0, 0, 0, 0, 1, 2, 0, 0])) == {"WHEEL_SPEED": 513}

    user.click_widget(panel.apply_button)
    user.wait_until(lambda: "MSG_101.WHEEL_SPEED" in panel.session.drive.signal_names)
    user.wait_until_idle()
    assert (view.isEnabled(), panel.apply_button.isEnabled()) == (True, False)


def test_a_changed_bit_becomes_a_signal_that_survives_closing_the_window(user, panel):
    view = panel.view
    user.click_tab(view.list_tabs, "What changed here?")
    user.bot.keyClick(view.changes.scope, Qt.Key.Key_Down)
    user.click_widget(view.changes.search_button)
    user.wait_until(lambda: view.changes.changes)
    row_index = [(item.key, item.bit) for item in view.changes.changes].index((SWITCHES, 13))
    user.click_row(view.changes.table, row_index)
    assert view.message.plot.signal.values.sum() == 120
    user.click_widget(view.message.add_button)
    user.window.close()
    (signal,) = explore_bus(panel.session.drive).get_message(SWITCHES).signals
    assert (signal.start_bit, signal.length) == (13, 1)
