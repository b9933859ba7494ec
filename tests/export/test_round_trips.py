"""State names, labels, models and the trim in exports."""

import csv
import json
import shutil

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcap.reader import make_reader

import canfuse
from canfuse.export.tables import escape_spreadsheet_text
from canfuse.labels.column import escape_tag, parse_tags
from tests.cli.running import run_json_command, run_text_command
from tests.support import read_stored_files, write_clip, write_table

STATES = ["P", "R", "=SUM(A1)", "D", "1", "2", "P", "D"]


def read_states(drive):
    signal = drive.signal("Gear")
    return [signal.choices[value] for value in signal.values.tolist()]


@pytest.fixture
def state_drive(tmp_path):
    paths = [tmp_path / "a.csv", tmp_path / "b.csv"]
    for path, indices in zip(paths, (range(3), range(3, 8)), strict=True):
        rows = "".join(f"{index},{index % 2},{STATES[index]}\n" for index in indices)
        path.write_text(f"time_s,brake_pressed,Gear\n{rows}")
    return canfuse.import_files("states", paths).drive


@pytest.mark.parametrize("rate", ["raw", 1])
@pytest.mark.parametrize("suffix", ["csv", "mf4"])
def test_state_names_round_trip(state_drive, tmp_path, suffix, rate):
    path = canfuse.export_drive(state_drive, tmp_path / f"out.{suffix}", rate=rate).file
    reimported = canfuse.import_files("reimported", [path]).drive
    assert read_states(reimported) == read_states(state_drive) == STATES
    if suffix == "mf4":
        assert reimported.signal("Gear").choices == state_drive.signal("Gear").choices


def test_tables_hold_state_names_and_numeric_standard_signals(state_drive, tmp_path):
    for suffix in ("csv", "parquet", "mcap"):
        canfuse.export_drive(state_drive, tmp_path / f"out.{suffix}", rate="raw")
    with (tmp_path / "out.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["Gear"] for row in rows] == ["P", "R", "'=SUM(A1)", "D", "'1", "'2", "P", "D"]
    assert [float(row["brake_pressed"]) for row in rows] == [0, 1] * 4
    assert pl.read_parquet(tmp_path / "out.parquet")["Gear"].to_list() == STATES
    with (tmp_path / "out.mcap").open("rb") as file:
        messages = [message for *_, message in make_reader(file).iter_messages()]
    assert [json.loads(message.data)["Gear"] for message in messages] == STATES


@given(st.sets(st.text("ab;\\'=-é", min_size=1, max_size=6), min_size=1, max_size=4))
def test_labels_column_round_trips_any_tags(tags):
    assert parse_tags(";".join(escape_spreadsheet_text(escape_tag(tag)) for tag in tags)) == tags


def test_frame_directory_round_trips_labels(tmp_path):
    drive = canfuse.import_files("source", [write_clip(tmp_path / "a.mp4", range(30))]).drive
    canfuse.pin_clip(drive, 0.0)
    for tag, start_s, end_s in (("exclude", 0.45, 1.05), ("exclude", 2.45, 2.55), ("=a;b", 1, 2)):
        canfuse.add_label("source", tag, start_s, end_s)
    first_directory = canfuse.export_drive("source", tmp_path / "first").file
    for _ in range(2):  # A repeated import adds nothing.
        reimported = canfuse.import_files("reimported", [first_directory]).drive
    labels = canfuse.list_labels(reimported)
    assert [label.tag for label in labels] == ["exclude", "=a;b", "exclude"]
    bounds_s = [(label.start_s, label.end_s) for label in labels]
    np.testing.assert_allclose(bounds_s, [(0.5, 1), (1, 2), (2.5, 2.5)], atol=0.02)
    second_directory = canfuse.export_drive(reimported, tmp_path / "second").file
    first, second = (pl.read_csv(d / "frames.csv") for d in (first_directory, second_directory))
    assert second["labels"].equals(first["labels"])


def test_export_reports_the_trim_without_changing_it(tmp_path):
    path = write_table(tmp_path / "in.csv", time_s=range(10), a=range(10), b=range(10), c=range(10))
    drive = canfuse.import_files("drive", [path]).drive
    assert canfuse.export_drive(drive, tmp_path / "a.csv").trim is None
    canfuse.trim_drive(drive, start_s=2, end_s=5, signals=["a"])
    before = read_stored_files(drive.directory)
    stdout = run_text_command("export", "drive", tmp_path / "b.csv", "--start", "1")
    assert "trim applied: up to +5.000 s, only a." in stdout
    options = ("--start", "6", "--end", "8", "--signals", "b", "--signals", "c")
    assert run_json_command("export", "drive", tmp_path / "c.csv", *options)["trim"] is None
    assert pl.read_csv(tmp_path / "c.csv").columns == ["time_s", "b", "c"]
    with pytest.raises(canfuse.InputError, match="outside the trim"):
        canfuse.export_drive(drive, tmp_path / "d.csv", start_s=7)
    with pytest.raises(canfuse.InputError, match="names no signal"):
        canfuse.export_drive(drive, tmp_path / "e.csv", signals=[])
    assert read_stored_files(drive.directory) == before


@pytest.mark.usefixtures("without_estimate")
def test_export_includes_every_model(aligned, model, tmp_path):
    second_directory = shutil.copytree(model.directory, tmp_path / "second")
    start_s, end_s = aligned.timeline.time_s[[440, 442]]
    options = (
        "--model",
        model.directory,
        "--model",
        second_directory,
        "--start",
        start_s,
        "--end",
        end_s,
    )
    run_text_command("export", aligned.directory, tmp_path / "out.csv", *options)
    table = pl.read_csv(tmp_path / "out.csv")
    assert table.columns[-2:] == [f"predicted_steering_deg:{name}" for name in ("steer", "second")]
    videos = [
        canfuse.export_drive(
            aligned, tmp_path / f"{len(models)}.mp4", model=models, start_s=start_s, end_s=end_s
        )
        for models in ([second_directory], [model, second_directory])
    ]
    assert videos[0].file.read_bytes() != videos[1].file.read_bytes()
