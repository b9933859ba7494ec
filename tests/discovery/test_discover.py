import json

import cantools
import msgspec
import numpy as np
import pytest
from typer.testing import CliRunner

import canfuse
from canfuse.cli.main import app
from tests.discovery import cars
from tests.support import get_shared_path

MOTION = cars.create_motion(0)


@pytest.fixture
def car(tmp_path):
    return cars.import_car(tmp_path / "car", MOTION, MOTION)


def compute_error(drive, name, motion):
    """Return the RMS error of a signal of `drive`, over the RMS of the true one."""
    signal = drive.signal(name)
    expected = np.interp(signal.time_s, motion["time_s"], motion[name])
    return np.linalg.norm(signal.values - expected) / np.linalg.norm(expected)


def test_discovered_signals_are_applied_saved_and_recognised_in_a_later_drive(car, tmp_path):
    report = canfuse.discover_signals(car, apply=True, output_directory=tmp_path / "out")
    assert set(report.signals) == set(report.applied) == MOTION.keys() - {"time_s"}
    speed = report.signals["speed_mps"]
    assert (speed.format_field(), speed.scale_source) == ("can0 101 15|16@0+", "gps")
    assert speed.scale == pytest.approx(0.01 / 3.6)
    cantools.database.load_file(report.files[0], strict=True)

    # Faster than the first drive, so that high bits which were constant now count.
    faster = cars.create_motion(1)
    faster["speed_mps"] *= 3
    later = cars.import_car(tmp_path / "later", faster)
    assert later.catalog.vehicle.scale_sources["steering_deg"] == "steering_ratio"
    for drive, motion in ((canfuse.open_drive(car), MOTION), (later, faster)):
        assert "speed_mps" not in drive.estimated_signals
        for name in report.signals.keys() - {"blinker_left", "blinker_right"}:
            assert compute_error(drive, name, motion) < (0.3 if "steering" in name else 0.1), name
    # A discovered signal is no reference.
    assert canfuse.discover_signals(later).status == "undecided"


def test_a_known_wheel_angle_fixes_the_steering_scale_and_survives_a_later_run(car):
    options = {"wheel_angle_deg": 360, "wheel_angle_time_s": cars.START_S + cars.HELD_AT_S}
    steering = canfuse.discover_signals(car, apply=True, **options).signals["steering_deg"]
    assert steering.scale_source == "wheel_angle"
    assert steering.scale == pytest.approx(-cars.STEERING_RESOLUTION_DEG, rel=0.01)
    assert "steering_deg" not in canfuse.discover_signals(car, apply=True).applied
    assert compute_error(canfuse.open_drive(car), "steering_deg", MOTION) < 0.01
    with pytest.raises(canfuse.InputError, match="too far from 45°"):
        canfuse.discover_signals(car, wheel_angle_deg=45)


def test_obd_speed_identifies_speed_and_asks_for_a_turning_reference(tmp_path):
    report = canfuse.discover_signals(cars.import_car(tmp_path, MOTION, has_obd=True))
    assert report.signals["speed_mps"].scale_source == "obd"
    assert "steering_deg" not in report.signals
    assert "reference for turning" in report.advice[0]


def test_look_alikes_are_not_reported_for_absent_signals(tmp_path):
    omitted = ("steering_deg", "brake_pressed", "accel_long_mps2")
    report = canfuse.discover_signals(cars.import_car(tmp_path, MOTION, MOTION, omitted=omitted))
    assert "yaw_rate_dps" in report.signals
    assert not report.signals.keys() & omitted


@pytest.mark.parametrize(
    ("motion", "reference", "advice"),
    [
        (parked := cars.create_motion(0, is_parked=True), parked, "car stands"),
        (MOTION, cars.create_motion(5) | {"time_s": MOTION["time_s"] + 9}, "is of this drive"),
    ],
)
def test_command_is_undecided_without_evidence(tmp_path, motion, reference, advice):
    drive = cars.import_car(tmp_path, motion, reference)
    result = CliRunner().invoke(app, ["discover", str(drive.directory), "--apply", "--json"])
    report = json.loads(result.stdout)
    assert (result.exit_code, report["status"], report["signals"]) == (3, "undecided", {})
    assert advice in report["advice"][0]
    assert canfuse.open_drive(drive).manifest == drive.manifest


def test_the_best_dbc_of_a_library_supplies_the_exact_scale(car, tmp_path):
    (library := tmp_path / "library").mkdir()
    signal = 'SG_ YAW : 0|13@1+ (0.02,-81.92) [0|0] "deg/s" X'
    (library / "right.dbc").write_text(f"BO_ 259 IMU: 8 X\n {signal}\nBO_ 260 W: 8 X\n")
    (library / "other.dbc").write_text(f"BO_ 257 IMU: 8 X\n {signal}\nBO_ 260 W: 8 X\n")
    (library / "broken.dbc").write_text("no database")
    report = canfuse.discover_signals(car, dbc_library=library)
    assert [item.file.name for item in report.library] == ["right.dbc", "other.dbc"]
    assert report.library[0].signals == {"yaw_rate_dps": "IMU.YAW"}
    yaw_rate = report.signals["yaw_rate_dps"]
    assert (yaw_rate.scale, yaw_rate.scale_source) == (0.02, "dbc_library")
    assert "broken.dbc" in report.warnings[0]


def test_invalid_arguments_are_refused(car, tmp_path):
    for options, cause in (
        ({"output_directory": tmp_path}, "already exists"),
        ({"dbc_library": tmp_path / "absent"}, "not a directory"),
        ({"wheel_angle_time_s": 1}, "needs"),
        ({"wheel_angle_deg": float("nan")}, "must be from"),
    ):
        with pytest.raises(canfuse.InputError, match=cause):
            canfuse.discover_signals(car, **options)


def test_video_alone_identifies_the_simulated_car_and_syncs_it(drive, simulated):
    def clear_vehicle_and_sync(manifest):
        clips = tuple(msgspec.structs.replace(clip, sync=None) for clip in manifest.clips)
        return msgspec.structs.replace(manifest, clips=clips, vehicle="none")

    expected = drive.signal("steering_deg").values
    report = canfuse.discover_signals(drive.update_manifest(clear_vehicle_and_sync), apply=True)
    assert report.signals["speed_mps"].scale_source.startswith("video")
    assert report.sync_status == "aligned"
    angle, rate = report.signals["steering_deg"], report.signals["steering_rate_dps"]
    assert rate.scale_uncertainty >= angle.scale_uncertainty
    drive = canfuse.open_drive(drive)
    assert np.corrcoef(drive.signal("steering_deg").values, expected)[0, 1] > 0.999
    start_s = simulated.truth["clips"][0]["start_s"]
    assert drive.clips[0].entry.sync.start_s == pytest.approx(start_s, abs=0.1)


def test_apply_keeps_the_signals_of_a_recognised_make(tmp_path):
    directory = get_shared_path("drives/rav4-highway")
    speeds = np.loadtxt(directory / "expected_speed_mps.csv", delimiter=",", skiprows=1)[::80]
    table = cars.write_table(tmp_path / "gps.csv", time_s=speeds[:, 0], speed_mps=speeds[:, 1])
    drive = canfuse.import_files("drive", [directory / "can.log", table], link=True).drive
    report = canfuse.discover_signals(drive, apply=True, output_directory=tmp_path / "out")
    assert report.signals["speed_mps"].format_field() == "can0 0B4 47|16@0+"
    assert (report.applied, canfuse.open_drive(drive).manifest.vehicle) == ([], None)
    exported = canfuse.import_files(drive, vehicle=report.files[1]).drive
    assert exported.catalog.warnings == []
    assert len(exported.signal("steering_deg")) == 4974


def test_steering_is_undecided_at_a_steady_speed_if_only_inertial_signals_exist(tmp_path):
    steady = MOTION | {"speed_mps": 10 + MOTION["speed_mps"] / 5}
    report = canfuse.discover_signals(
        cars.import_car(tmp_path, steady, steady, omitted=("steering_deg",))
    )
    assert "speed_mps" in report.signals
    assert not report.signals.keys() & {"steering_deg", "accel_lat_mps2"}
