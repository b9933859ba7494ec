"""Parquet, MCAP, workbooks and ZIP archives, and the round trip of each export of signals."""

import zipfile
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest

import canfuse
from canfuse.logs.containers import archive
from tests.logs.container_files import write_workbook, write_zip
from tests.logs.gps_files import START_S, format_gpx, make_point
from tests.robust.samples import LOG, SPEEDS


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    directory = tmp_path_factory.mktemp("original")
    (directory / "can.log").write_text(LOG)
    (directory / "a.gpx").write_text(format_gpx([make_point(time_s) for time_s in range(3)]))
    rows = "".join(f"{START_S + n / 3},{n / 7},{n},{'P12'[n % 3]}\n" for n in range(7))
    (directory / "a.csv").write_text(f"time_s,G(x),Oil (°C),G(y) \n{rows}")
    return canfuse.import_files(directory / "drive", directory, vehicle="toyota").drive


@pytest.mark.parametrize("suffix", ["csv", "parquet", "mcap", "mf4"])
def test_export_imports_again_with_the_same_values(original, tmp_path, suffix):
    path = canfuse.export_drive(original, tmp_path / f"o.{suffix}", rate="raw", location=True).file
    drive = canfuse.import_files("d", path).drive
    assert set(drive.signal_names) == set(original.signal_names)
    for name in original.signal_names:
        signal, expected = drive.signal(name), original.signal(name)
        np.testing.assert_allclose(signal.time_s, expected.time_s, rtol=0, atol=1e-6)
        np.testing.assert_allclose(signal.values, expected.values, rtol=1e-11, err_msg=name)
        assert signal.unit == expected.unit or suffix == "csv"
    assert drive.estimated_signals == original.estimated_signals == ["heading_deg"]
    withheld = canfuse.export_drive(drive, tmp_path / "again.csv").withheld
    assert "heading_deg" in withheld["location"]


@pytest.mark.parametrize("header", ["speed_mps:estimated", "SPEED_MPS:Estimated"])
def test_csv_column_marks_an_estimate(tmp_path, header):
    (tmp_path / "a.csv").write_text(f"time_s;speed_mps;b;{header}\n0;1,5;2;1\n1;2,5;3;1\n")
    drive = canfuse.import_files("d", tmp_path / "a.csv").drive
    assert (drive.signal_names, drive.estimated_signals) == (["speed_mps", "b"], ["speed_mps"])
    table = pl.read_csv(canfuse.export_drive(drive, tmp_path / "b.csv", rate="raw").file)
    assert table.columns == ["time_s", "speed_mps", "b", "speed_mps:estimated"]


def test_parquet_with_dates_and_structs(tmp_path):
    start = datetime.fromtimestamp(START_S, UTC)
    table = pl.DataFrame(
        {
            "recorded": [start + timedelta(seconds=n / 2) for n in range(3)],
            "car": [{"speed_kmh": 3.6 * n} for n in range(3)],
            "image": [b"\0"] * 3,
        }
    )
    table.with_columns(pl.col("recorded").dt.convert_time_zone("Asia/Tokyo")).write_parquet(
        path := tmp_path / "a"
    )
    drive = canfuse.import_files("d", path).drive
    np.testing.assert_allclose(drive.signal("speed_mps").values, [0, 1, 2])
    assert drive.span_s == (START_S, START_S + 1)
    assert "image" in drive.catalog.warnings[0]


@pytest.mark.parametrize("day", [45416, 0])
def test_workbook_gives_its_largest_sheet(tmp_path, day):
    rows = [[(day + (36930 + n / 2) / 86400,), 3.6 * n] for n in range(5)]
    sheets = {"Notes": [["x"]], "Log": [["Trip"], ["Zeit", "Geschwindigkeit (km/h)"], *rows]}
    drive = canfuse.import_files("d", write_workbook(tmp_path / "a.xlsx", sheets)).drive
    speed = drive.signal("speed_mps")
    np.testing.assert_allclose(speed.values, range(5))
    np.testing.assert_allclose(speed.time_s - (START_S if day else 36930), np.arange(5) / 2)
    assert "not 'Notes'" in drive.catalog.warnings[0]


def test_workbook_with_a_distant_cell_is_refused(tmp_path):
    path = write_workbook(tmp_path / "a.xlsx", {"Log": [["time_s", "x"], [0, 1]]})
    with zipfile.ZipFile(path) as file:
        members = {
            name: file.read(name).replace(b'"B2"', b'"XFD999999"') for name in file.namelist()
        }
    with pytest.raises(canfuse.InputError, match="XFD999999"):
        canfuse.import_files("d", write_zip(path, members))


def test_archive_imports_like_a_directory_and_leaves_nothing_behind(tmp_path):
    inner = write_zip(tmp_path / "inner", {"b.csv": "time_s,x\n0,1\n"}).read_bytes()
    members = {"card\\LOG\\a.csv": SPEEDS, "card/more.zip": inner, "__MACOSX/._a.csv": b"\0"}
    path = write_zip(tmp_path / "card.zip", members)
    result = canfuse.import_files(tmp_path / "drives" / "d", path, link=True)
    assert [log.file for log in result.drive.manifest.logs] == ["raw/a.csv", "raw/b.csv"]
    assert "copied" in result.warnings[0]
    assert [path.name for path in (tmp_path / "drives").iterdir()] == ["d"]


@pytest.mark.parametrize("name", ["../a.csv", "/a.csv", "x/../../a.csv", "..\\a.csv", "C:a.csv"])
def test_archive_paths_cannot_leave_it(tmp_path, name):
    with pytest.raises(canfuse.InputError, match="leads outside"):
        canfuse.import_files(tmp_path / "d", write_zip(tmp_path / "a.zip", {name: SPEEDS}))
    assert not list(tmp_path.rglob("a.csv"))


def test_archive_limits(tmp_path, monkeypatch):
    path = write_zip(tmp_path / "a.zip", {"a.csv": SPEEDS})
    for _ in range(2):
        path = write_zip(path, {"inner.zip": path.read_bytes()})
    with pytest.raises(canfuse.InputError, match=r"inner\.zip is a ZIP archive"):
        canfuse.import_files("d", path)
    monkeypatch.setattr(archive, "_UNLIMITED_BYTES", 0)
    with pytest.raises(canfuse.InputError, match="compression ratio"):
        canfuse.import_files("d", write_zip(path, {"a.csv": bytes(1 << 20)}))
