"""The Export panel passes its settings and the checked models to the export."""

import shutil

import polars as pl
from PySide6.QtCore import QPoint, Qt
from PySide6.QtWidgets import QFileDialog

import canfuse

# An ISO-TP response to OBD-II mode 09 PID 02, with the VIN 1HGCM82633A004352.
VIN_FRAMES = ["7E8#1014490201314847", "7E8#21434D3832363333", "7E8#2241303034333532"]
SPEED_FRAME = "7E8#03410D3200000000"


def export_to_path(user, monkeypatch, path):
    panel = user.window.review.export
    user.click_tab(user.window.review.panels, "Export")
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(path), ""))
    user.click_widget(panel.export_button)
    user.wait_until(lambda: path.name in panel.result.text())
    return path


def test_vin_is_exported_only_when_its_checkbox_is_checked(user, tmp_path, monkeypatch):
    frames = [SPEED_FRAME, *VIN_FRAMES, SPEED_FRAME]
    lines = (f"({100 + index / 100:.6f}) can0 {frame}\n" for index, frame in enumerate(frames))
    (tmp_path / "obd.log").write_text("".join(lines))
    panel = user.open_drive(canfuse.import_files("obd", [tmp_path / "obd.log"]).drive).export
    panel.format.setCurrentText("Raw frames, candump")

    def export_frames(name):
        text = export_to_path(user, monkeypatch, tmp_path / name).read_text()
        return [line.split()[2] for line in text.splitlines()]

    assert export_frames("default.log") == [SPEED_FRAME, SPEED_FRAME]
    user.click_widget(panel.vin, QPoint(8, panel.vin.height() // 2))
    assert export_frames("with-vin.log") == frames


def test_table_export_has_the_predictions_of_every_checked_model(
    user, short_drive, model, home, tmp_path, monkeypatch
):
    shutil.copytree(model.directory, home / "models" / "second")
    review = user.open_drive(short_drive, [model.directory])
    user.click_tab(review.panels, "Models")
    review.models.models.get_items()["second"].setCheckState(Qt.CheckState.Checked)
    user.wait_until(lambda: len(review.session.playback.models) == 2)
    start_s = short_drive.timeline.time_s[20]
    review.session.clock.select_range(start_s=start_s, end_s=start_s + 2)
    table = pl.read_csv(export_to_path(user, monkeypatch, tmp_path / "table.csv"))
    first, second = (table[name] for name in table.columns if "predicted" in name)
    assert "second" in first.name + second.name
    assert first.is_finite().any()
    assert first.to_list() == second.to_list()
