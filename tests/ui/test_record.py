import pytest
from PySide6.QtCore import QPoint, QSettings, Qt

import canfuse
from canfuse.exploration.drives import explore_bus
from canfuse.recording.devices import Device, DeviceList
from canfuse.recording.remote import running_recordings
from canfuse.recording.settings import RecordSettings
from canfuse.recording.status import RecorderStatus, SourceStatus
from canfuse.storage.home import list_drives
from canfuse_ui.record.form import RecordForm
from canfuse_ui.record.live_views import StatusTiles
from canfuse_ui.window import MainWindow
from tests.support import ROOT
from tests.ui.conftest import WindowDriver


@pytest.fixture(autouse=True)
def recorder_cleanup():
    yield
    for recording in running_recordings():
        recording.stop()


def open_record_page(user):
    user.click_tab(user.window.tabs, "Record")
    page = user.window.record
    user.wait_until(page.form.buses[0].adapter.count)
    return page


def test_record_form_persists_bus_settings_but_not_typed_sources_or_obd(qtbot, tmp_path):
    settings = QSettings(str(tmp_path / "window.ini"), QSettings.Format.IniFormat)
    devices = DeviceList(
        [Device("socketcan:can0", ""), Device("pcan:0", ""), Device("sim", "")], [], []
    )
    dbc = str(ROOT / "dbc/toyota.dbc")
    form = RecordForm(settings)
    form.set_choices(devices, [])
    second_bus = form.buses[1]
    second_bus.adapter.setCurrentIndex(2)
    for box, value in (
        (second_bus.bitrate, "250000"),
        (second_bus.data_bitrate, "2000000"),
        (second_bus.dbc, dbc),
    ):
        box.select_value(value)
    form.camera.setCurrentText("rtsp://me:secret@camera")
    form.obd.setChecked(True)
    form.set_choices(devices, [])
    assert (form.get_settings().camera, form.get_settings().obd) == (
        "rtsp://me:secret@camera",
        True,
    )
    form.save_settings()
    restored_form = RecordForm(settings)
    restored_form.set_choices(devices, [])
    assert restored_form.get_settings() == RecordSettings(
        can=("socketcan:can0", "pcan:0"),
        dbcs=(f"can1={dbc}",),
        bitrates=(None, 250_000),
        data_bitrates=(0, 2_000_000),
    )


def test_a_serial_port_is_never_preselected(qtbot, tmp_path):
    form = RecordForm(QSettings(str(tmp_path / "window.ini"), QSettings.Format.IniFormat))
    ports = [Device("elm327:/dev/ttyS0", "Serial port"), Device("slcan:/dev/ttyS0", "Serial port")]
    form.set_choices(DeviceList([Device("sim", "")], ports, []), [])
    assert form.get_settings().can == ()
    form.set_choices(DeviceList([Device("socketcan:can0", ""), Device("sim", "")], ports, []), [])
    assert form.get_settings().can == ("socketcan:can0",)


def test_a_signal_defined_in_the_preview_is_plotted_and_joins_the_drive(user, tmp_path):
    (log := tmp_path / "ramp.log").write_text(
        "".join(f"({index / 20:.2f}) can0 101#{index:04X}\n" for index in range(6000))
    )
    page = open_record_page(user)
    page.form.buses[0].adapter.setCurrentText(f"replay:{log}")
    user.click_widget(page.preview_button)
    user.click_tab(page.tabs, "Bus")
    user.wait_until(lambda: page.bus.table.keys)
    grid, plot = page.bus.message.grid, page.bus.message.plot
    user.bot.mousePress(grid, Qt.MouseButton.LeftButton, pos=grid.get_cell(7).center())
    user.bot.mouseMove(grid, grid.get_cell(8).center())
    user.bot.mouseRelease(grid, Qt.MouseButton.LeftButton, pos=grid.get_cell(8).center())
    first_value = plot.signal.values[-1]
    user.wait_until(lambda: plot.signal.values[-1] > first_value)

    user.click_tab(page.tabs, "Camera and signals")
    user.wait_until(page.plots.list.count)
    item_area = page.plots.list.visualItemRect(page.plots.list.item(0))
    user.click_widget(
        page.plots.list.viewport(), QPoint(item_area.left() + 10, item_area.center().y())
    )
    user.wait_until(lambda: list(page.plots.curves) == ["MSG_101.SIGNAL_1"])
    assert not list_drives()

    preview = page.preview
    user.click_widget(page.record_button)
    user.wait_until(
        lambda: page.recording and page.record_button.isEnabled() and page.bus.table.keys
    )
    assert not preview.is_running()
    user.click_widget(page.record_button)
    user.wait_until(lambda: page.recording is None)
    (directory,) = list_drives()
    assert list(explore_bus(directory).list_signals()) == ["MSG_101.SIGNAL_1"]


def test_recording_continues_after_the_window_closes(user, qtbot, model):
    page = open_record_page(user)
    for box in (page.form.buses[0].adapter, page.form.camera):
        box.setCurrentIndex(box.findData("sim"))
    page.form.model.addItem(model.name, str(model.directory))
    page.form.model.setCurrentIndex(1)
    user.click_widget(page.record_button)
    user.wait_until(lambda: page.video.image is not None and len(page.bus.table.keys) == 5)
    orange = (255, 150, 40)  # The model's path.
    user.wait_until(
        lambda: (page.video.image[len(page.video.image) // 2 :] == orange).all(axis=2).any()
    )
    user.wait_until(lambda: "speed_mps" in page.plots.curves)
    assert "frames/s" in page.status_tiles.tiles["CAN"].text()
    user.press_key(Qt.Key.Key_M)
    user.wait_until(lambda: "1 marker" in page.message_label.text())

    user.window.close()
    (recording,) = running_recordings()
    new_user = WindowDriver(qtbot, MainWindow())
    new_user.window.show()
    page = open_record_page(new_user)
    new_user.wait_until(lambda: page.record_button.text() == "Stop")
    new_user.click_widget(page.record_button)
    new_user.wait_until(
        lambda: new_user.window.review or new_user.window.drives.message_label.text()
    )
    new_user.window.close()

    info = canfuse.drive_info(recording.folder)
    assert info.can_frames > 100
    assert info.clips[0].status == "aligned"
    assert "marker" in [label.tag for label in canfuse.suggest_labels(recording.folder)]


def test_status_tiles_separate_overflows_from_dropped_frames(qtbot):
    qtbot.addWidget(tiles := StatusTiles())
    bus = SourceStatus("elm327:port", 100, 176.0, 0, True, [], overflows=131)
    tiles.show_status(RecorderStatus(0, 60, [bus], None, None, {}, 0, []))
    assert any(tile.text().endswith("0 + 131 overflows") for tile in tiles.tiles.values())
