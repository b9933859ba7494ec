"""The second pass and its smoother."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.friction_runs import simulate_test_run
from canfuse.friction.estimator import estimate_with_filter, get_builtin_path, read_network
from canfuse.friction.filter.causal_pass import filter_signals
from canfuse.friction.filter.measurement_model import MeasurementModel, RefinementModel
from canfuse.friction.filter.state import StateIndex, build_prior, build_refinement_prior
from canfuse.friction.refinement import smooth_friction
from canfuse.friction.tracking import estimate_offline
from canfuse.friction.training.runs import SensorModel
from canfuse.friction.training.tyres import compute_pacejka_saturation
from canfuse.vehicle.dynamics import VehicleModel, VehicleParameters
from tests.friction.conftest import simulate_run

CAR = VehicleParameters()


@settings(max_examples=20)
@given(st.floats(0.15, 0.4), st.floats(0.8, 1.1), st.booleans())
def test_smoother_keeps_step_sharp(low, high, is_rising):
    filtered = np.repeat((low, high) if is_rising else (high, low), 30)
    assert smooth_friction(filtered, 0.06 * filtered) == pytest.approx(filtered, rel=0.08)


def test_smoother_carries_later_evidence_back_but_not_across_gap():
    filtered = np.array([0.7] * 5 + [np.nan] + [0.7] * 5 + [0.5] * 20)
    smoothed = smooth_friction(filtered, np.where(filtered == 0.5, 0.03, 0.25))
    assert smoothed[:5] == pytest.approx(0.7, abs=0.02)
    assert np.isnan(smoothed[5])
    assert smoothed[6:] == pytest.approx(0.5, abs=0.02)


def test_geometry_states_match_vehicle_with_that_geometry():
    """A state of the refinement's model gives the loads of the vehicle that it describes."""
    wheelbase_m, front_load = 2.5, 0.53
    other = VehicleParameters(
        front_axle_m=wheelbase_m * (1 - front_load), rear_axle_m=wheelbase_m * front_load
    )
    state = np.zeros((StateIndex.SIZE, 1))
    state[StateIndex.WHEELBASE_LOG] = np.log(wheelbase_m / CAR.wheelbase_m)
    state[StateIndex.FRONT_LOAD_OFFSET] = front_load - CAR.rear_axle_m / CAR.wheelbase_m
    state[StateIndex.MOTION, 0] = 20, -0.2, 0.15, 0
    tyres = []
    for model in (RefinementModel(CAR), MeasurementModel(other)):
        model.set_measurement(np.array([20, 20, 20, 20, -2, 3, 30, 9.0]), np.zeros(8))
        tyres.append(model.compute_residuals(state)[1])
    np.testing.assert_allclose(tyres[0].load_n, tyres[1].load_n)
    np.testing.assert_allclose(tyres[0].slip_angle_rad, tyres[1].slip_angle_rad)


def test_prior_is_centred_on_geometry_that_profile_sets():
    geometry = [StateIndex.WHEELBASE_LOG, StateIndex.FRONT_LOAD_OFFSET]
    known, unknown = (
        build_refinement_prior(car, build_prior(car).means[0]).initial_states[0, geometry]
        for car in (VehicleParameters(front_axle_m=1.2, rear_axle_m=1.4), CAR)
    )
    assert known.tolist() == [0, 0]
    assert (unknown < 0).all()


def test_refinement_lowers_error_on_rear_wheel_drive_car_with_no_profile():
    parameters = VehicleParameters(
        front_axle_m=1.25,
        rear_axle_m=1.35,
        track_m=1.5,
        front_drive_share=0,
        load_sensitivity=0.8,
        front_cornering_n=55_000,
        rear_cornering_n=65_000,
    )
    car = VehicleModel(parameters, tyre_saturation=compute_pacejka_saturation)
    run = simulate_run((0.65, 0.65), car=car, sensors=SensorModel(tilt_gradients=(0.03, 0.1)))
    causal = filter_signals(run.signals, CAR)
    live_error, refined_error = (
        np.nanmean(np.abs(estimates[:, :2] - 0.65))
        for estimates in (estimate_with_filter(causal.outputs), estimate_offline(causal, CAR))
    )
    assert refined_error < min(0.8 * live_error, 0.06)


def test_network_keeps_predictions_of_released_filter():
    outputs = filter_signals(simulate_test_run("unseen", 1, 5).signals, CAR).outputs
    friction = read_network(get_builtin_path())(outputs)[[60, 100, 150], :2]
    expected = [[0.8991, 0.9185], [0.9793, 1.0045], [0.9789, 1.0104]]
    np.testing.assert_allclose(friction, expected, atol=2e-4)
