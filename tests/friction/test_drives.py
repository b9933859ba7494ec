"""Friction on a stored drive, through Python, the command line and the window."""

import json
import shutil
from functools import partial

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import canfuse
from canfuse.cli.main import app
from canfuse.friction import drives
from canfuse.friction.estimator import get_builtin_path
from canfuse.friction.training.fitting import fit_estimator
from canfuse.friction.training.levenberg_marquardt import TrainingSchedule
from canfuse.hints import Command, Option, list_controls
from canfuse.signals.standard import ESTIMATED, is_steering_proxy
from tests.friction.conftest import write_run
from tests.support import get_shared_path, run_canfuse
from tests.ui.conftest import subprocess_callers, user  # noqa: F401


def read_left_friction(drive_directory):
    return canfuse.open_drive(drive_directory).signal("friction_left").values


def test_friction_command_adds_exportable_signals(split_drive, tmp_path):
    manifest = (split_drive / "drive.json").read_bytes()
    report = json.loads(run_canfuse("friction", "split", "--json").stdout)
    assert (report["left"]["median"], report["right"]["median"]) == pytest.approx(
        (0.75, 0.35), abs=0.07
    )
    assert (split_drive / "drive.json").read_bytes() == manifest
    canfuse.export_drive(split_drive, tmp_path / "out.csv")
    table = pl.read_csv(tmp_path / "out.csv")
    assert table["friction_right"][:5].is_null().all()
    assert table["friction_right"].median() == pytest.approx(0.35, abs=0.05)
    assert table["friction_right_uncertainty"].min() > 0
    assert all(map(is_steering_proxy, ESTIMATED))


def test_friction_survives_cache_deletion_and_copy_until_removed(split_drive, tmp_path):
    canfuse.estimate_friction(split_drive)
    drive, values = canfuse.open_drive(split_drive), read_left_friction(split_drive)
    shutil.rmtree(split_drive / "cache")
    assert np.array_equal(drive.signal("friction_left").values, values)
    copy = shutil.copytree(split_drive, tmp_path / "copy", copy_function=shutil.copyfile)
    assert np.array_equal(read_left_friction(copy), values)
    assert "friction_left" not in canfuse.remove_friction(copy).signal_names


def test_friction_is_stale_after_vehicle_or_signal_change(split_drive, split_run, tmp_path):
    (profile := tmp_path / "van.toml").write_text("[signals]\n[chassis]\nmass_kg = 2000\n")
    later = pl.read_csv(write_run(tmp_path / "later.csv", split_run))
    later.with_columns(pl.col("time_s") + 86_400).write_csv(tmp_path / "later.csv")
    for change in ({"vehicle": str(profile)}, {"paths": [tmp_path / "later.csv"]}):
        canfuse.estimate_friction(split_drive)
        assert len(read_left_friction(split_drive))
        canfuse.import_files(split_drive, **change)
        info = canfuse.drive_info(split_drive)
        assert "friction_left" not in info.signals
        assert any(list_controls(warning) == [Command("friction")] for warning in info.warnings)


def test_estimate_friction_requires_overwrite_for_foreign_or_corrupt_results(split_drive, tmp_path):
    (other_estimator := tmp_path / "other.json").write_text(get_builtin_path().read_text() + " ")
    canfuse.estimate_friction(split_drive, other_estimator)
    with pytest.raises(canfuse.InputError, match="another estimator"):
        canfuse.estimate_friction(split_drive)
    (split_drive / "friction.parquet").write_bytes(b"PAR1")
    assert "damaged" in canfuse.drive_info(split_drive).warnings[-1]
    with pytest.raises(canfuse.InputError) as error:
        canfuse.estimate_friction(split_drive)
    assert list_controls(error.value.hint) == [Option("overwrite")]
    assert canfuse.estimate_friction(split_drive, overwrite=True).left.seconds


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"accel_lat_mps2": None, "wheel_speed_rr_mps": None},
            "lacks wheel_speed_rr_mps, accel_lat",
        ),
        ({"rate_hz": 2}, "steering_deg at 2 Hz"),
        ({"steering_deg": 0}, "steering_deg never changes"),
    ],
)
def test_estimate_friction_names_unusable_signals(split_run, tmp_path, options, message):
    canfuse.import_files("d", [write_run(tmp_path / "d.csv", split_run, **options)])
    with pytest.raises(canfuse.InputError, match=message):
        canfuse.estimate_friction("d")


@pytest.mark.parametrize("prefix", ['"weights": [', '"means": [', '"names": [', "{"])
def test_load_estimator_names_corrupt_file(split_drive, tmp_path, prefix):
    (path := tmp_path / "bad.json").write_text(
        get_builtin_path().read_text().replace(prefix, f"{prefix}1,")
    )
    with pytest.raises(canfuse.InputError, match=r"bad\.json is damaged"):
        canfuse.estimate_friction(split_drive, path)


def test_fitted_estimator_is_reused_and_not_overwritten(split_drive, monkeypatch):
    monkeypatch.setattr(
        drives, "fit_estimator", partial(fit_estimator, run_count=3, schedule=TrainingSchedule(4))
    )
    fitted = json.loads(CliRunner().invoke(app, ["friction", "split", "--fit", "--json"]).stdout)
    assert len(fitted["ranking"]) == 16
    assert (
        canfuse.estimate_friction(split_drive).estimator
        == fitted["estimator"]
        != str(get_builtin_path())
    )
    assert canfuse.estimate_friction(split_drive, "network").estimator == fitted["estimator"]
    assert canfuse.estimate_friction(split_drive, "filter").estimator == "filter"
    with pytest.raises(canfuse.InputError) as error:
        canfuse.fit_friction(split_drive)
    assert list_controls(error.value.hint) == [Option("overwrite")]


def test_filter_is_default_and_network_is_selected_by_name(split_drive):
    report = canfuse.estimate_friction(split_drive, "Network")
    assert report.estimator == str(get_builtin_path())
    assert report.right.median == pytest.approx(0.35, abs=0.07)
    assert canfuse.estimate_friction(split_drive).estimator == "filter"
    with pytest.raises(canfuse.InputError, match="needs no fitting"):
        canfuse.fit_friction(out="filter")


def test_real_dry_motorway_has_no_low_friction(tmp_path):
    canfuse.import_files("rav4", [get_shared_path("drives/rav4-highway/can.log")])
    canfuse.estimate_friction("rav4")
    canfuse.export_drive(
        "rav4", tmp_path / "out.parquet", signals=["friction_left", "friction_right"]
    )
    table = pl.read_parquet(tmp_path / "out.parquet")
    assert len(table) > 500
    assert not (table.drop("time_s").to_numpy() < 0.5).any()


def test_window_estimates_friction(user, split_drive):  # noqa: F811
    page = user.window.drives
    page.refresh_entries()
    user.wait_until(lambda: page.entries)
    user.click_widget(page.friction_button)
    user.wait_until(lambda: "Median friction" in page.message_label.text())
    review = user.open_drive(canfuse.open_drive(split_drive))
    assert "friction_left" in review.session.drive.signal_names
