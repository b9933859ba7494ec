import csv

import numpy as np
import polars as pl
import pytest

import canfuse
from canfuse.export import tables
from canfuse.hints import Option
from canfuse.playback.renderer import Playback
from canfuse.video.container import scan_video
from canfuse.video.reader import VideoReader
from tests.support import read_stored_files, write_table


def export_csv_rows(drive, path, **options):
    canfuse.export_drive(drive, path, **options)
    with path.open(newline="") as file:
        return list(csv.reader(file))


def test_raw_rate_writes_one_row_per_sample(tmp_path):
    (tmp_path / "in.csv").write_text(
        "time_s,a,b\n1700000000.000001,1.5,\n1700000000.5,2,7\n1700000000.5,3,\n"
    )
    drive = canfuse.import_files("d", [tmp_path / "in.csv"]).drive
    assert export_csv_rows(drive, tmp_path / "out.csv", rate="raw") == [
        ["time_s", "a", "b"],
        ["1700000000.000001", "1.5", ""],
        ["1700000000.500000", "2.0", "7.0"],
        ["1700000000.500000", "3.0", ""],
    ]


@pytest.mark.parametrize("rate", ["raw", "video", 7.0])
def test_table_is_independent_of_window_size_and_format(aligned, tmp_path, monkeypatch, rate):
    options = {"signals": ["speed_mps", "steering_deg", "brake_pressed"], "rate": rate}
    canfuse.export_drive(aligned, tmp_path / "whole.csv", **options)
    single_window = pl.read_csv(tmp_path / "whole.csv", infer_schema_length=None)
    monkeypatch.setattr(tables, "_CELLS_PER_WINDOW", len(single_window))
    canfuse.export_drive(aligned, tmp_path / "parts.parquet", **options)
    multi_window = pl.read_parquet(tmp_path / "parts.parquet")
    assert multi_window.schema == single_window.schema
    np.testing.assert_allclose(multi_window.to_numpy(), single_window.to_numpy(), rtol=0, atol=0.03)
    assert rate != "video" or len(single_window) == 900


def test_trim_limits_exports_and_resets(drive, tmp_path):
    before, start_s = read_stored_files(drive.directory), drive.span_s[0] + 10
    canfuse.trim_drive(drive, start_s=start_s, end_s=start_s + 2, signals=["SPEED_MPS"])
    header, *rows = export_csv_rows(drive, tmp_path / "out.csv", rate=2)
    assert header == ["time_s", "speed_mps"]
    assert [float(row[0]) - start_s for row in rows] == pytest.approx([0, 0.5, 1, 1.5, 2], abs=1e-6)
    canfuse.trim_drive(drive, reset=True)
    assert read_stored_files(drive.directory) == before


def test_csv_withholds_location_by_default_and_escapes_formulas(tmp_path):
    columns = {"time_s": [0, 1], "Latitude": [48.1, 48.2], "lon": [11.5, 11.6], "=1+1": [1, 2]}
    drive = canfuse.import_files("d", [write_table(tmp_path / "in.csv", **columns)]).drive
    assert export_csv_rows(drive, tmp_path / "a.csv")[0] == ["time_s", "'=1+1"]
    assert export_csv_rows(drive, tmp_path / "b.csv", signals=["lon"])[0] == ["time_s", "lon"]
    assert "Latitude" in export_csv_rows(drive, tmp_path / "c.csv", location=True)[0]


def test_export_requires_overwrite_and_never_replaces_raw_files(drive, tmp_path):
    (tmp_path / "out.csv").write_text("mine")
    with pytest.raises(canfuse.InputError, match="already exists") as raised:
        canfuse.export_drive(drive, tmp_path / "out.csv")
    assert Option("overwrite") in raised.value.hint.parts
    assert export_csv_rows(drive, tmp_path / "out.csv", overwrite=True)[0][0] == "time_s"
    with pytest.raises(canfuse.InputError, match="raw files"):
        canfuse.export_drive(drive, drive.clips[0].path, overwrite=True)


def test_table_includes_predicted_steering(aligned, model, tmp_path):
    canfuse.export_drive(aligned, tmp_path / "t.parquet", signals=["steering_deg"], model=model)
    table = pl.read_parquet(tmp_path / "t.parquet")
    assert table["predicted_steering_deg"].null_count() == 1  # The first frame shows no motion.
    table = table.drop_nulls()
    assert np.corrcoef(table["steering_deg"], table["predicted_steering_deg"])[0, 1] > 0.7


def test_overlay_video_equals_playback_rendering(drive, model, tmp_path):
    path, time_s = tmp_path / "-it's a:movie %d.mp4", drive.timeline.time_s
    canfuse.export_drive(drive, path, model=model, start_s=time_s[448], end_s=time_s[457])
    index = scan_video(path)
    assert (len(index), index.period_s) == (10, pytest.approx(0.1, rel=1e-3))
    with (
        VideoReader(path, index) as reader,
        Playback(canfuse.open_drive(drive), [model]) as playback,
    ):
        exported_image = reader.read(7).to_rgb(640, 360).astype(int)
        assert np.abs(exported_image - playback.render(455, 640, 360)).mean() < 3
        assert np.abs(exported_image - playback.read_frame(455).to_rgb(640, 360)).mean() > 8
