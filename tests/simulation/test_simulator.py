import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import canfuse
from canfuse.simulation.driver import simulate_trip
from canfuse.simulation.road import LANE_M, build_road
from canfuse.vehicle.dynamics import VehicleModel


def create_rolling_vehicle(speed_mps):
    return VehicleModel(forward_mps=speed_mps, wheel_speeds_mps=[speed_mps] * 4)


def test_steady_cornering_matches_understeer_formula():
    car = create_rolling_vehicle(15)
    for _ in range(1200):
        car.step(15, 270)
    parameters, speed_mps = car.parameters, car.forward_mps
    effective_wheelbase_m = (
        parameters.wheelbase_m + parameters.understeer_rad_per_mps2 * speed_mps**2
    )
    assert car.yaw_rate_rps == pytest.approx(
        speed_mps * math.radians(1) / effective_wheelbase_m, rel=0.03
    )
    loads_n = car.compute_wheel_loads_n()
    assert loads_n[1] > loads_n[0]
    assert sum(loads_n) == pytest.approx(parameters.mass_kg * 9.80665)


@given(st.floats(0.15, 1), st.floats(-300, 300), st.floats(-20_000, 8000))
def test_acceleration_is_bounded_by_friction(friction, steering_deg, drive_force_n):
    car = create_rolling_vehicle(12)
    for _ in range(200):
        car.step(steering_deg, drive_force_n, (friction, friction))
        assert math.hypot(car.accel_long_mps2, car.accel_lat_mps2) < friction * 9.81 + 0.15


@settings(max_examples=8)
@given(st.integers(0, 999), st.sampled_from(["country", "motorway"]))
def test_driver_stays_in_lane(seed, kind):
    scenario = canfuse.Scenario(60, seed, road=kind)
    road = build_road(scenario)
    trip = simulate_trip(scenario, road, 60, canfuse.Progress())
    error_m = road.to_world_points(trip.along_m, -LANE_M / 2) - np.column_stack(
        (trip.x_m, trip.y_m)
    )
    assert np.hypot(*error_m.T).max() < 0.9
    assert trip.along_m[-1] > 300


def test_decoded_signals_are_kinematically_consistent(aligned):
    time_s = aligned.timeline.time_s
    speed, yaw, lateral, steering = (
        canfuse.resample(aligned.signal(name), time_s, 10)
        for name in ("speed_mps", "yaw_rate_dps", "accel_lat_mps2", "steering_deg")
    )
    assert np.abs(speed * np.radians(yaw) - lateral).mean() < 0.1
    assert np.corrcoef(steering, yaw)[0, 1] > 0.9


def test_simulate_is_deterministic_in_seed(tmp_path):
    logs = []
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        files = canfuse.simulate(tmp_path / name, canfuse.Scenario(2, seed, video=False))
        logs.append(files[0].read_text())
    assert logs[0] == logs[1] != logs[2]


@pytest.mark.parametrize(
    ("invalid_options", "message"),
    [({"road": "highway"}, "motorway"), ({"width": 321}, "even"), ({"clip_s": 0}, "each clip")],
)
def test_scenario_rejects_invalid_values(invalid_options, message):
    with pytest.raises(canfuse.InputError, match=message):
        canfuse.Scenario(**invalid_options)
