"""The vehicle model and the filter's measurement model."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from canfuse.errors import InputError
from canfuse.friction.filter.measurement_model import AXLES, MeasurementModel
from canfuse.friction.filter.measurements import (
    PERIOD_S,
    compute_moving_averages,
    compute_step_times_s,
)
from canfuse.friction.filter.state import StateIndex
from canfuse.friction.training.tyres import sample_tyre_model
from canfuse.signals.catalog import VehicleSummary
from canfuse.signals.series import Signal
from canfuse.units import STANDARD_GRAVITY_MPS2
from canfuse.vehicle.dynamics import STEP_S, VehicleModel, VehicleParameters
from canfuse.vehicle.parameters import build_vehicle_parameters


def simulate_constant_inputs(steering_deg, drive_force_n, friction, seconds, parameters=None):
    car = VehicleModel(
        parameters or VehicleParameters(), forward_mps=20, wheel_speeds_mps=[20.0] * 4
    )
    for _ in range(round(seconds / STEP_S)):
        car.step(steering_deg, drive_force_n, friction)
    return car


def test_steady_cornering_matches_understeer_gradient():
    car = simulate_constant_inputs(15, 330, (1, 1), 4)
    parameters = car.parameters
    effective_wheelbase_m = (
        parameters.wheelbase_m + parameters.understeer_rad_per_mps2 * car.forward_mps**2
    )
    assert car.yaw_rate_rps == pytest.approx(
        car.forward_mps * math.radians(1) / effective_wheelbase_m, rel=0.02
    )


@pytest.mark.parametrize("friction", [0.2, 0.5, 0.9])
def test_tyre_forces_saturate_at_friction_limit(friction):
    limit_mps2 = friction * STANDARD_GRAVITY_MPS2
    assert (
        0.85
        < simulate_constant_inputs(250, 0, (friction, friction), 1.5).accel_lat_mps2 / limit_mps2
        <= 1
    )
    locked = simulate_constant_inputs(0, -40_000, (friction, friction), 1)
    assert sum(locked.tyre_forces_n) / locked.parameters.mass_kg == pytest.approx(
        limit_mps2, rel=0.01
    )


@given(st.floats(-6, 6), st.floats(-6, 6))
def test_load_transfer_conserves_weight_and_roll_moment(long_mps2, lat_mps2):
    car = VehicleParameters()
    loads_n = car.compute_wheel_loads_n(long_mps2 / 2, lat_mps2)
    assert sum(loads_n) == pytest.approx(car.mass_kg * STANDARD_GRAVITY_MPS2)
    moment_nm = (sum(loads_n[1::2]) - sum(loads_n[::2])) * car.track_m / 2
    assert moment_nm == pytest.approx(car.mass_kg * lat_mps2 * car.mass_height_m, abs=1e-6)


@settings(max_examples=15)
@given(
    st.floats(-60, 60), st.floats(500, 1500), st.floats(0.4, 1), st.floats(0.4, 1), st.floats(0, 1)
)
def test_measurement_residuals_vanish_at_true_state(
    steering_deg, drive_force_n, left, right, sensitivity
):
    parameters = VehicleParameters(load_sensitivity=sensitivity)
    car = simulate_constant_inputs(steering_deg, drive_force_n, (left, right), 1, parameters)
    previous = replace(car, wheel_speeds_mps=list(car.wheel_speeds_mps))
    car.step(steering_deg, drive_force_n, (left, right))
    state = np.zeros((StateIndex.SIZE, 1))
    state[StateIndex.FRICTION_LOGS, 0] = np.log([left, right])
    state[StateIndex.LOAD_SENSITIVITY], state[StateIndex.FRONT_DRIVE_FRACTION] = sensitivity, 0.5
    yaw_rps2 = (car.yaw_rate_rps - previous.yaw_rate_rps) / STEP_S
    state[StateIndex.MOTION, 0] = (
        previous.forward_mps,
        previous.left_mps,
        previous.yaw_rate_rps,
        yaw_rps2,
    )
    sensor_values = [
        *car.wheel_speeds_mps,
        car.accel_long_mps2,
        car.accel_lat_mps2,
        steering_deg,
        math.nan,
    ]
    measurement_model = MeasurementModel(parameters)
    measurement_model.set_measurement(
        np.array(sensor_values),
        np.subtract(car.wheel_speeds_mps, previous.wheel_speeds_mps) / STEP_S,
    )
    assert np.abs(measurement_model.compute_residuals(state)[0][: AXLES + 1]).max() < 0.03


@given(st.floats(9, 200), st.floats(-3, 3), st.sampled_from([0.0, 1.7e9]))
def test_moving_average_is_exact_on_ramp_and_nan_in_gap(rate_hz, slope, epoch_s):
    sample_time_s = np.concatenate((np.arange(0, 2, 1 / rate_hz), np.arange(3, 5, 1 / rate_hz)))
    signal = Signal("wheel_speed_fl_mps", epoch_s + sample_time_s, 20 + slope * sample_time_s)
    time_s = compute_step_times_s(epoch_s, epoch_s + 4.8)
    rows, elapsed_s = compute_moving_averages({signal.name: signal}, time_s), time_s - epoch_s
    is_finite = np.isfinite(rows[:, 0, 0])
    assert is_finite[np.abs(elapsed_s - 2.5) > 0.5 + 2 * PERIOD_S].all()
    assert not is_finite[np.abs(elapsed_s - 2.5) <= 0.5].any()
    assert rows[is_finite, 0, 0] == pytest.approx(20 + slope * elapsed_s[is_finite], abs=1e-3)
    assert rows[is_finite, 1, 0] == pytest.approx(slope, abs=0.02)


@given(st.integers(0, 1000), st.floats(1, 20_000), st.floats(100, 6000))
def test_tyre_models_are_linear_at_low_slip_and_bounded_by_limit(seed, demand_n, limit_n):
    compute_saturation = sample_tyre_model(np.random.default_rng(seed))
    assert compute_saturation(limit_n / 1000, 0, limit_n) == pytest.approx(1, abs=0.001)
    assert 0 < demand_n * compute_saturation(0, demand_n, limit_n) <= 1.000001 * limit_n


def test_profile_overrides_default_vehicle_parameters():
    assert (
        build_vehicle_parameters(VehicleSummary(None, 2.7, 15, ["wheelbase_m"]))
        == VehicleParameters()
    )
    car = build_vehicle_parameters(
        VehicleSummary("Van", 3.2, 18, [], {"mass_kg": 2400, "front_axle_m": 1.4})
    )
    assert (car.mass_kg, car.steering_ratio, car.rear_axle_m) == pytest.approx((2400, 18, 1.8))
    with pytest.raises(InputError, match="Van profile makes track_m 1675"):
        build_vehicle_parameters(VehicleSummary("Van", 3.2, 18, [], {"track_m": 1675}))
