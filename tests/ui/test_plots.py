import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PySide6.QtCore import QPoint, QPointF, Qt
from PySide6.QtGui import QContextMenuEvent, QDragEnterEvent, QDropEvent, QWheelEvent
from PySide6.QtWidgets import QApplication

import canfuse
from canfuse_ui.common.settings import SPEED_UNIT_KEY, get_settings
from canfuse_ui.common.ticks import compute_value_ticks
from canfuse_ui.plots.formula_dialog import FormulaDialog
from canfuse_ui.plots.xy_plot import XyDialog
from tests.support import write_table

WHEEL_SPEEDS = [f"wheel_speed_{wheel}_mps" for wheel in ("fl", "fr", "rl", "rr")]
TIME_S = np.arange(3001) / 50
LEFT_BUTTON, MODIFIERS = Qt.MouseButton.LeftButton, Qt.KeyboardModifier


@pytest.fixture
def table_drive(tmp_path):
    """Return a minute in which each wheel is 1 m/s faster than the one before."""
    table = write_table(
        tmp_path / "log.csv",
        time_s=TIME_S,
        speed_mps=TIME_S / 2,
        steering_deg=90 * np.sin(TIME_S),
        **{name: TIME_S / 2 + index for index, name in enumerate(WHEEL_SPEEDS)},
        brake_pressed=1 * (TIME_S > 20),
    )
    return canfuse.import_files("table", [table]).drive


@pytest.fixture
def review(user, table_drive):
    get_settings().set_value(SPEED_UNIT_KEY, "km/h")
    return user.open_drive(table_drive)


def click_signals(user, signals, names):
    for name in names:
        centre = signals.tree.visualItemRect(signals.items[name]).center()
        user.bot.mouseClick(signals.tree.viewport(), LEFT_BUTTON, MODIFIERS.ControlModifier, centre)


def get_plot_point(panel, time_s):
    geometry = panel.canvas.get_geometry()
    return QPoint(round(geometry.to_x(time_s)), round(geometry.plots[0].curve_area.center().y()))


def drop_selection(user, review, point):
    tree, viewport = review.signals.tree, review.player.plots.canvas.viewport()
    mime_data = tree.mimeData(tree.selectedItems())
    arguments = (Qt.DropAction.CopyAction, mime_data, LEFT_BUTTON, MODIFIERS.NoModifier)
    QApplication.sendEvent(viewport, QDragEnterEvent(QPointF(point), *arguments))
    QApplication.sendEvent(viewport, QDropEvent(QPointF(point), *arguments))
    user.wait_until_idle()


def test_four_wheel_speeds_are_compared_in_one_plot_and_remembered(user, review, table_drive):
    panel, signals = review.player.plots, review.signals
    user.click_widget(signals.clear_button)
    click_signals(user, signals, WHEEL_SPEEDS)
    user.click_widget(signals.plot_button)
    user.wait_until(lambda: panel.model.plots)
    (plot,) = panel.model.plots
    assert [series.signal.name for series in plot.curves] == WHEEL_SPEEDS
    assert len({series.colour.name() for series in plot.curves}) == 4
    assert not any(series.is_on_right_axis for series in plot.curves)

    user.click_widget(panel.canvas.viewport(), get_plot_point(panel, 20))
    assert review.session.clock.time_s == pytest.approx(20, abs=0.1)
    review.session.clock.seek(20)
    readouts = [panel.model.format_readout(series) for series in plot.curves]
    assert readouts == ["36 km/h", "39.6 km/h", "43.2 km/h", "46.8 km/h"]
    user.wait_until(lambda: signals.items[WHEEL_SPEEDS[1]].text(1) == "39.6 km/h")
    image = panel.canvas.grab().toImage()
    x = get_plot_point(panel, 30).x()
    hues = [image.pixelColor(x, y).hue() for y in range(image.height())]
    for series in plot.curves:
        assert min(abs(hue - series.colour.hue()) for hue in hues) < 6

    get_settings().set_value(SPEED_UNIT_KEY, "mph")
    assert panel.model.format_readout(panel.model.plots[0].curves[0]) == "22.37 mph"
    assert user.open_drive(table_drive).player.plots.model.groups == [WHEEL_SPEEDS]


def test_dropped_signals_join_a_plot_with_a_second_axis_and_a_state_band(user, review):
    panel = review.player.plots
    panel.model.set_groups([["speed_mps"]])
    click_signals(user, review.signals, ["steering_deg", "brake_pressed"])
    drop_selection(user, review, get_plot_point(panel, 10))
    (plot,) = panel.model.plots
    assert [series.is_on_right_axis for series in plot.curves] == [False, True]
    assert panel.model.format_readout(plot.states[0], 30) == "on"

    point = panel.canvas.get_geometry().plots[0].legend[1][1].center().toPoint()
    event = QContextMenuEvent(QContextMenuEvent.Reason.Mouse, point, point)
    QApplication.sendEvent(panel.canvas.viewport(), event)
    menu = QApplication.activePopupWidget()
    assert menu.actions()[0].text() == "Use the left axis"
    user.click_widget(menu, menu.actionGeometry(menu.actions()[0]).center())
    assert not panel.model.plots[0].curves[1].is_on_right_axis

    drop_selection(user, review, QPoint(200, panel.canvas.viewport().height() - 5))
    assert panel.model.groups == [["speed_mps"], ["steering_deg", "brake_pressed"]]


def test_zooming_panning_and_cursor_statistics(user, review):
    panel = review.player.plots
    viewport = panel.canvas.viewport()
    panel.model.set_groups([["speed_mps"]])
    point, buttons = QPointF(get_plot_point(panel, 30)), Qt.MouseButton.NoButton
    wheel = (QPoint(), QPoint(0, 240), buttons, MODIFIERS.NoModifier, Qt.ScrollPhase.NoScrollPhase)
    QApplication.sendEvent(viewport, QWheelEvent(point, point, *wheel, False))
    start_s, end_s = panel.window_s
    assert end_s - start_s < 40
    assert start_s + end_s == pytest.approx(60, abs=0.2)
    user.drag_mouse(viewport, get_plot_point(panel, 25), get_plot_point(panel, 20))
    assert panel.window_s[0] == pytest.approx(start_s + 5, abs=0.2)
    user.click_widget(panel.zoom_button)
    assert panel.window_s == (0, 60)

    points = get_plot_point(panel, 10), get_plot_point(panel, 30)
    user.drag_mouse(viewport, *points, MODIFIERS.ShiftModifier)

    def read_cells(row_index):
        return [panel.statistics.get_cell(row_index, column).text() for column in range(2, 9)]

    user.wait_until(lambda: panel.statistics.isVisible() and float(read_cells(0)[2]) > 19)
    expected_kmh = [18, 54, 36, 18, 54, 36, 36 / np.sqrt(12)]
    assert list(map(float, read_cells(1))) == pytest.approx(expected_kmh, abs=0.4)
    user.click_widget(panel.cursors_button)
    user.wait_until(panel.statistics.isHidden)


def test_dragging_a_label_edge_is_stored_and_can_be_undone(user, review, table_drive):
    canfuse.add_label(table_drive, "turn", 10, 20)
    review.session.read_labels()
    panel = review.player.plots
    user.drag_mouse(panel.canvas.viewport(), get_plot_point(panel, 20), get_plot_point(panel, 30))
    (label,) = canfuse.list_labels(table_drive)
    assert (label.start_s, label.end_s) == pytest.approx((10, 30), abs=0.1)
    user.press_key(Qt.Key.Key_Z, MODIFIERS.ControlModifier)
    assert canfuse.list_labels(table_drive)[0].end_s == 20


def test_a_formula_is_saved_plotted_and_marked(user, review, table_drive):
    panel = review.player.plots
    user.click_widget(panel.formula_button)
    dialog = panel.findChild(FormulaDialog)
    user.bot.keyClicks(dialog.name, "slip")
    user.bot.keyClicks(dialog.expression, "wheel_speed_rr_mps - sped_mps")
    assert "no signal 'sped_mps'" in dialog.message.text()
    assert not dialog.save_button.isEnabled()
    dialog.expression.setText("wheel_speed_rr_mps - speed_mps")
    user.click_widget(dialog.save_button)
    user.wait_until(lambda: panel.model.plots[-1].curves[0].legend_title == "slip (formula)")
    assert canfuse.open_drive(table_drive).signal("slip").values == pytest.approx(3, abs=1e-4)
    assert review.signals.items["slip"].parent().text(0) == "Formulas"


def test_editing_and_deleting_a_formula_can_be_undone(user, table_drive):
    review = user.open_drive(canfuse.add_formula(table_drive, "double", "2 * speed_mps", "m/s"))
    panel, tree = review.player.plots, review.signals.tree
    panel.model.set_groups([["speed_mps", "double"]])

    def read_state():
        """Return the stored expressions, and the plotted curves' maxima."""
        user.wait_until_idle()
        formulas = canfuse.open_drive(table_drive).manifest.formulas
        maxima = [series.signal.values.max() for series in panel.model.plots[0].curves]
        return [formula.expression for formula in formulas], maxima

    panel.open_formula_dialog("double")
    dialog = panel.findChild(FormulaDialog)
    dialog.expression.setText("3 * speed_mps")
    user.click_widget(dialog.save_button)
    assert read_state() == (["3 * speed_mps"], [30, 90])
    click_signals(user, review.signals, ["double"])
    tree.customContextMenuRequested.emit(QPoint())
    menu = QApplication.activePopupWidget()
    action = next(action for action in menu.actions() if action.text() == "Delete the formula")
    user.click_widget(menu, menu.actionGeometry(action).center())
    assert read_state() == ([], [30])

    assert user.window.menus.undo_action.text() == "Undo formula change"
    for expected in ((["3 * speed_mps"], [30, 90]), (["2 * speed_mps"], [30, 60])):
        user.press_key(Qt.Key.Key_Z, MODIFIERS.ControlModifier)
        assert read_state() == expected
    user.window.menus.redo_action.trigger()
    assert read_state() == (["3 * speed_mps"], [30, 90])


def test_a_click_in_the_xy_plot_seeks_to_that_sample(user, review):
    panel = review.player.plots
    panel.model.set_groups([WHEEL_SPEEDS[:2]])
    user.click_widget(panel.xy_button)
    dialog = panel.findChild(XyDialog)
    user.wait_until(lambda: len(dialog.points.x))
    assert dialog.points.y - dialog.points.x == pytest.approx(3.6, abs=1e-3)
    user.wait_until_idle()
    point = dialog.view.mapFromScene(dialog.plot.vb.mapViewToScene(QPointF(36, 39.6)))
    user.click_widget(dialog.view.viewport(), point)
    assert review.session.clock.time_s == pytest.approx(20, abs=0.3)


@pytest.mark.usefixtures("background_predictions")
def test_predictions_fill_in_over_the_whole_drive(user, short_drive, model):
    review = user.open_drive(short_drive, [model.directory])
    playback, plots = review.session.playback, review.player.plots.model

    def get_error_signal():
        return next(plot for plot in plots.plots if plot.group_index is None).curves[0].signal

    user.wait_until(lambda: len(get_error_signal()) > 0.95 * len(playback.frames))
    rows = playback.frames.time_s.searchsorted(get_error_signal().time_s)
    expected_deg = playback.predictors[0].values[rows] - playback.steering_deg[rows]
    assert get_error_signal().values == pytest.approx(expected_deg)


@settings(max_examples=40, derandomize=True)
@given(st.floats(-1e5, 1e5), st.floats(1e-4, 1e5), st.floats(0.5, 30))
def test_a_value_axis_has_several_distinct_ticks(low, extent, max_count):
    ticks = compute_value_ticks(low, low + extent, max_count)
    assert 2 <= len({text for _, text in ticks}) == len(ticks) <= max(max_count + 1, 5)
