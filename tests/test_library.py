import json
import os
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

import canfuse
from canfuse.cli.main import app
from canfuse.library import delete_drive, list_library, rename_drive
from canfuse.storage.home import suggest_drive_path
from tests.support import read_stored_files, run_canfuse, write_table


@pytest.fixture
def library(tmp_path):
    time_s = np.arange(101.0)
    for name, file, speed_mps in (("far", "log_2024-05-04_10-15-30", 30), ("near", "log", 10)):
        table = write_table(
            tmp_path / f"{file}.csv", time_s=time_s, speed_mps=speed_mps + time_s / 100
        )
        canfuse.import_files(name, [table])
    canfuse.add_label("near", "rain", 1, 2)


@pytest.mark.usefixtures("library")
def test_list_gives_date_duration_distance_and_state(home):
    def list_drives(*arguments):
        return json.loads(CliRunner().invoke(app, ["list", "--json", *arguments]).stdout)["drives"]

    near, far = list_drives("--sort", "distance")
    assert (far["date"], far["duration_s"], far["state"]) == (
        "2024-05-04T10:15:30",
        100,
        "no video",
    )
    assert (near["date"], near["distance_m"]) == (None, pytest.approx(1050))
    assert list_drives("RAIN") == [near]
    (home / "recordings" / "near" / "drive.json").write_text("{")
    rows = CliRunner().invoke(app, ["list", "--miles"]).stdout.splitlines()
    assert rows[1].split()[-3:] == ["1:40", "1.9", "mi"]
    assert "cannot be opened" in rows[2]


@pytest.mark.usefixtures("library")
def test_rename_keeps_the_content_and_replaces_nothing(home):
    expected = read_stored_files(home / "recordings" / "near")
    for name in ("far", "", "../x", ".hidden", "a\nb", "x" * 300):
        with pytest.raises(canfuse.InputError):
            rename_drive("near", name)
    assert read_stored_files(rename_drive("near", " School run ")) == expected
    assert [summary.name for summary in list_library()] == ["School run", "far"]


@pytest.mark.skipif(sys.platform != "linux", reason="only the XDG trash can be redirected")
@pytest.mark.usefixtures("library")
def test_delete_moves_only_a_drive_to_the_trash(home, tmp_path):
    expected = read_stored_files(home / "recordings" / "near")
    env = {**os.environ, "HOME": str(tmp_path), "XDG_DATA_HOME": str(tmp_path / "data")}
    assert run_canfuse("delete", "near", env=env).returncode == 0
    assert read_stored_files(tmp_path / "data" / "Trash" / "files" / "near") == expected
    assert [summary.name for summary in list_library()] == ["far"]
    with pytest.raises(canfuse.InputError, match="not a drive"):
        delete_drive(home)


@pytest.mark.usefixtures("library")
def test_drive_in_use_is_not_moved_and_a_moved_one_is_not_recreated(home, monkeypatch):
    monkeypatch.setattr("canfuse.library._LEASE_TIMEOUT_S", 0)
    drive = canfuse.open_drive("near")
    with drive.inputs.cache.acquire_lease(), pytest.raises(canfuse.InputError, match="is using"):
        rename_drive("near", "moved")
    rename_drive("near", "moved")
    with pytest.raises(canfuse.InputError, match="renamed or deleted"):
        drive.inputs.cache.get_or_build("entry", 1, lambda _: None)
    assert not drive.directory.exists()


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["car.dbc", "commute.v2.log", "clip.mp4"], "commute-v2"),
        (["can.log", "20240504_101630_F.mp4", "20240504_101530_F.mp4"], "2024-05-04_10-15-30"),
    ],
)
def test_a_drive_is_named_from_its_date_or_file(tmp_path, files, expected):
    assert suggest_drive_path([tmp_path / "Downloads" / file for file in files]).name == expected
