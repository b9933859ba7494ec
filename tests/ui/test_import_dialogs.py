from PySide6.QtWidgets import QDialogButtonBox, QMessageBox

import canfuse
from canfuse_ui.drives.page import DrivesPage
from canfuse_ui.drives.vehicle_dialog import VehicleDialog
from tests.importing.test_cameras import write_blank_clips
from tests.importing.test_import_options import DBC, write_frames


def test_import_dialogs_select_a_camera_and_remove_a_dbc(user, tmp_path):
    write_blank_clips(
        source_directory := tmp_path / "card", ["20240504_101530_X", "20240504_101530_Y"]
    )
    write_frames(source_directory / "can.log")
    (source_directory / "car.dbc").write_text(DBC.format(unit="m/s"))
    page = user.window.findChild(DrivesPage)
    page.import_paths([str(source_directory)])
    assert "“Forward camera" in user.wait_for_error()
    user.window.findChild(QMessageBox).accept()
    user.wait_until_idle()
    assert page.import_options.isVisible()
    user.bot.keyClicks(page.import_options.camera, "y")
    page.import_paths([str(source_directory)])
    user.wait_until_idle()
    user.click_tab(user.window.tabs, "Library")
    directory = page.entries[0].directory
    assert canfuse.drive_info(directory).cameras == {"front": 1, "x": 1}

    user.click_widget(page.vehicle_button)
    dialog = page.findChild(VehicleDialog)
    user.wait_until(dialog.isVisible)
    dialog.camera.setCurrentIndex(1)
    user.click_widget(dialog.remove_dbc_button)
    ok_button = dialog.buttons.button(QDialogButtonBox.StandardButton.Ok)
    user.wait_until(ok_button.isEnabled)
    user.click_widget(ok_button)
    user.wait_until_idle()
    info = canfuse.drive_info(directory)
    assert (info.cameras, info.dbcs, info.signals) == ({"front": 1, "y": 1}, [], [])
