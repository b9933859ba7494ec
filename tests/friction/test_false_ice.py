"""Dry roads are not reported as slippery, and real ice still is."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import canfuse
from benchmarks.friction_runs import (
    MISMATCHED_WHEELS,
    scale_wheel_speeds,
    simulate_test_run,
)
from canfuse.cli.main import app
from canfuse.friction.estimator import estimate_with_filter
from canfuse.friction.filter.causal_pass import filter_signals
from canfuse.friction.filter.rolling_radius import RollingRadiusCalibrator
from canfuse.friction.tracking import estimate_offline
from canfuse.friction.training.runs import SensorModel
from canfuse.friction.training.tyres import compute_pacejka_saturation
from canfuse.signals.standard import FRICTION_SOURCES
from canfuse.vehicle.dynamics import VehicleModel, VehicleParameters, compute_dugoff_saturation
from tests.friction.conftest import simulate_run, write_run
from tests.friction.test_estimates import estimate_from_signals
from tests.support import ROOT, get_shared_path

GT86_DBC = """BO_ 208 BODY: 8 X
 SG_ STEERING : 0|16@1- (-0.1,0) [0|0] "deg" X
 SG_ LAT : 48|8@1- (0.2,0) [0|0] "m/s2" X
 SG_ LONG : 56|8@1- (-0.1,0) [0|0] "m/s2" X

BO_ 212 WHEELS: 8 X
 SG_ FL : 0|16@1+ (0.0592,0) [0|0] "km/h" X
 SG_ FR : 16|16@1+ (0.0592,0) [0|0] "km/h" X
 SG_ RL : 32|16@1+ (0.0592,0) [0|0] "km/h" X
 SG_ RR : 48|16@1+ (0.0592,0) [0|0] "km/h" X
"""


@pytest.fixture(scope="module")
def rav4_signals(tmp_path_factory):
    log = get_shared_path("drives/rav4-highway/can.log")
    drive = canfuse.import_files(tmp_path_factory.mktemp("rav4") / "drive", [log]).drive
    return {name: drive.signal(name) for name in FRICTION_SOURCES}


# Each wheel and axle once, and each third of the drive with a small and with a large wheel. The
# benchmark runs every combination on the whole drive.
@pytest.mark.parametrize(
    ("wheel_indices", "scale", "start_s"),
    list(zip(MISMATCHED_WHEELS, (0.92, 1.05) * 3, (0, 20, 40) * 2, strict=True)),
    ids=str,
)
def test_spare_wheel_on_real_dry_road_is_not_ice(rav4_signals, wheel_indices, scale, start_s):
    signals = {
        name: signal.select_rows(np.abs(signal.time_s - signal.time_s[0] - start_s - 10) < 10)
        for name, signal in rav4_signals.items()
    }
    estimates = estimate_from_signals(scale_wheel_speeds(signals, wheel_indices, scale))[1]
    assert not (estimates[:, :2] < 0.5).any()


@pytest.mark.parametrize("tyre_grip", [compute_dugoff_saturation, compute_pacejka_saturation])
@pytest.mark.parametrize(("wheel_indices", "scale"), [((), 1), ((0,), 1.08), ((2, 3), 0.94)])
def test_real_ice_is_detected_with_any_wheels(tyre_grip, wheel_indices, scale):
    run = simulate_run(
        (0.2, 0.2), peak_utilization=0.9, seconds=16, car=VehicleModel(tyre_saturation=tyre_grip)
    )
    time_s, estimates = estimate_from_signals(scale_wheel_speeds(run.signals, wheel_indices, scale))
    assert (estimates[:, :2] < 0.35)[run.interpolate_truth(time_s)[1] > 0.6].mean() > 0.7


def test_rolling_radii_are_recalibrated_after_gap():
    signals = simulate_run((0.9, 0.9), peak_utilization=0.6).signals
    later = scale_wheel_speeds(signals, (2,), 1.08)
    joined = {
        name: replace(
            signal,
            time_s=np.append(signal.time_s, signal.time_s + 900),
            values=np.append(signal.values, later[name].values),
        )
        for name, signal in signals.items()
    }
    time_s, estimates = estimate_from_signals(joined)
    assert not (estimates[:, :2] < 0.7).any()
    assert np.nanmedian(estimates[time_s > 900, :2]) == pytest.approx(0.9, abs=0.1)


@pytest.mark.parametrize(
    ("seed", "run_index"), [(0, 5), (101, 47), (101, 57), (101, 119), (0, 107)]
)
def test_gentle_dry_driving_on_pacejka_tyres_is_not_slippery(seed, run_index):
    """Without the dry-road and noise tests, each of these runs gives friction below 0.5."""
    estimates = estimate_from_signals(simulate_test_run("gentle", seed, run_index).signals)[1]
    assert not (estimates[:, :2] < 0.65).any()


def test_dry_side_of_split_road_is_not_estimated_at_mean_friction():
    """Lane changes, with friction 0.85 on the left and 0.35 on the right, fit a uniform 0.5."""
    car = VehicleParameters()
    causal = filter_signals(simulate_test_run("other_tyres", 0, 12).signals, car)
    for estimates in (estimate_offline(causal, car), estimate_with_filter(causal.outputs)):
        assert not (estimates[:, 0] < 0.6).any()
        assert (estimates[:, 1] < 0.55).any()


def test_unloaded_inner_wheel_on_dry_road_is_not_ice():
    """The true car has a higher centre of mass than the filter's, and its body rolls."""
    parameters = VehicleParameters(mass_height_m=0.68, track_m=1.45, load_sensitivity=1)
    car = VehicleModel(parameters, tyre_saturation=compute_pacejka_saturation)
    run = simulate_run((1.0, 1.0), 0.95, car=car, sensors=SensorModel(tilt_gradients=(0.03, 0.1)))
    friction = estimate_from_signals(run.signals)[1][:, :2]
    assert np.nanmin(friction) > 0.75


def test_dynamometer_log_has_no_friction(tmp_path):
    (dbc := tmp_path / "gt86.dbc").write_text(GT86_DBC)
    sources = ("FL", "FR", "RL", "RR", "LONG", "LAT", "STEERING")
    drive = canfuse.import_files(
        "gt86",
        [get_shared_path("logs/cars/subaru-gt86-dyno.log"), dbc],
        mapping=dict(zip(FRICTION_SOURCES, sources, strict=False)),
    ).drive
    assert drive.signal("wheel_speed_rl_mps").values.max() > 30
    report = canfuse.estimate_friction(drive)
    assert (report.left.seconds, report.right.seconds) == (0, 0)


@given(st.lists(st.floats(0.9, 1.1), min_size=4, max_size=4), st.floats(6, 40), st.floats(-1, 1))
def test_calibrator_converges_to_within_filter_prior(radii, speed_mps, turn):
    car, yaw_rps = VehicleParameters(), 0.9 * turn / speed_mps
    wheel_mps = speed_mps + yaw_rps * car.track_m * np.array([-0.5, 0.5, -0.5, 0.5])
    sensor_values = np.array([*wheel_mps / radii, 0, yaw_rps * speed_mps, 0, np.degrees(yaw_rps)])
    calibrator = RollingRadiusCalibrator(car)
    for _ in range(8):
        calibrator.update_scales(sensor_values)
    assert calibrator.is_verified
    assert np.ptp(np.log(calibrator.scales / radii)) < 0.013


def test_calibrator_ignores_wheelspin():
    calibrator = RollingRadiusCalibrator(VehicleParameters())
    for _ in range(40):
        calibrator.update_scales(np.array([21.5, 21.5, 20, 20, 1.0, 0, 0, 0]))
    assert calibrator.scales.tolist() == [1] * 4
    assert not calibrator.is_verified


def test_uncalibrated_radius_mismatch_warns(split_run, tmp_path):
    canfuse.import_files("d", [write_run(tmp_path / "d.csv", split_run, wheel_speed_rl_mps=1.5)])
    report = canfuse.estimate_friction("d")
    assert not report.left.seconds
    assert any("rolling radii" in warning for warning in report.warnings)


@pytest.mark.parametrize(
    "options", [("--seed", "0"), ("--remove", "--seed", "3"), ("--remove", "--overwrite")]
)
def test_friction_command_rejects_ineffective_option(split_drive, options):
    result = CliRunner().invoke(app, ["friction", "split", *options])
    assert isinstance(result.exception, canfuse.InputError) or result.exit_code == 2
    assert not (split_drive / "friction.parquet").exists()


def test_friction_from_earlier_release_opens(tmp_path):
    drive = canfuse.open_drive(shutil.copytree(ROOT / "tests/fixtures/v2/drive", tmp_path / "d"))
    assert "friction_left" in drive.signal_names
    assert not [warning for warning in drive.catalog.warnings if "Friction" in warning]
