"""The estimators on synthetic signals with known parameters."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from canfuse.estimation.series import join_samples
from canfuse.estimation.steering import fit_steering_model
from canfuse.estimation.yaw_scale import fit_yaw_scale
from canfuse.playback.driven_path import integrate_driven_path
from canfuse.scene.poses import REAR_AXLE_OFFSET_M
from canfuse.signals.heading import Course, derive_yaw_rate
from canfuse.signals.resample import resample
from canfuse.signals.series import Signal
from canfuse.vehicle.kinematics import SteeringModel

TIME_S = np.arange(1500) / 10
YAW_RATE_DPS = 12 * np.sin(0.3 * TIME_S) * np.cos(0.07 * TIME_S)
SPEED_MPS = 14 + 9 * np.sin(0.05 * TIME_S)
NOISE = np.random.default_rng(0).normal(0, 0.3, len(TIME_S))
DEFAULT_MODEL = SteeringModel(2.7, 15)


@given(st.floats(0.2, 4), st.sampled_from((-1, 1)), st.floats(-2, 2))
def test_yaw_scale_ignores_gyro_bias_and_lost_tracking(scale, sign, bias_dps):
    video = Signal("video", TIME_S, np.where(abs(TIME_S - 50) < 4, 0, YAW_RATE_DPS) / scale)
    logged = Signal("logged", TIME_S, sign * YAW_RATE_DPS + bias_dps + NOISE)
    assert fit_yaw_scale(video, logged, 10).scale == pytest.approx(sign * scale, rel=0.01)


@pytest.mark.parametrize("logged_dps", [NOISE, 0 * NOISE])
def test_yaw_scale_is_undetermined_without_common_turns(logged_dps):
    video, logged = Signal("video", TIME_S, NOISE[::-1]), Signal("logged", TIME_S, logged_dps)
    assert fit_yaw_scale(video, logged, 10) is None


@settings(max_examples=12)
@given(st.floats(10, 22), st.floats(-12, 12), st.floats(0.001, 0.009))
def test_steering_fit_recovers_the_model(ratio, offset_deg, understeer):
    curvature = np.radians(YAW_RATE_DPS) / SPEED_MPS
    model = SteeringModel(2.7, ratio, offset_deg, understeer)
    steering_deg = model.compute_steering_deg(curvature, SPEED_MPS)
    np.testing.assert_allclose(
        model.compute_curvature(steering_deg, SPEED_MPS), curvature, atol=1e-9
    )
    fields = fit_steering_model(
        DEFAULT_MODEL, steering_deg + NOISE, curvature, SPEED_MPS, 10, fits_ratio=True
    )
    assert fields["steering_ratio"] == pytest.approx(ratio, rel=0.01)
    assert fields["offset_deg"] == pytest.approx(offset_deg, abs=0.1)
    assert fields["understeer_s2_per_m"] == pytest.approx(understeer, abs=2e-4)


def test_steering_of_the_opposite_sign_is_not_fitted():
    curvature = np.radians(YAW_RATE_DPS) / SPEED_MPS
    steering_deg = -DEFAULT_MODEL.compute_steering_deg(curvature, SPEED_MPS)
    arguments = DEFAULT_MODEL, steering_deg, curvature, SPEED_MPS, 10
    assert fit_steering_model(*arguments, fits_ratio=True) == {}


@given(st.floats(0, 360), st.sampled_from((1, 2, 10)), st.booleans())
def test_heading_gives_the_yaw_rate_across_north(initial_deg, stride, repeats_fixes):
    heading_deg = (initial_deg - np.cumsum(YAW_RATE_DPS) / 10 + YAW_RATE_DPS / 20) % 360
    heading = Signal("heading_deg", TIME_S[::stride], heading_deg[::stride])
    if repeats_fixes:
        heading = Signal("heading_deg", TIME_S, np.repeat(heading.values, stride))
    actual_dps = resample(
        replace(Course.from_signals(heading, None), lever_arm_m=0).compute_yaw_rate(),
        TIME_S[30:-30],
    )
    np.testing.assert_allclose(actual_dps, YAW_RATE_DPS[30:-30], atol=0.1)


def test_heading_of_a_stationary_car_gives_no_yaw_rate():
    heading = Signal("heading_deg", TIME_S, 100 * NOISE % 360)
    assert derive_yaw_rate(heading, Signal("speed_mps", TIME_S, 0 * TIME_S)) is None


def test_joined_samples_prefer_the_earlier_clip_and_keep_gaps():
    parts = [np.array((TIME_S[start:end], np.full(end - start, start))) for start, end in
             ((90, 200), (0, 100), (300, 400))]  # fmt: skip
    actual = resample(join_samples("x", parts), np.array([9.5, 10.5, 25, 35]))
    np.testing.assert_array_equal(actual, [0, 90, np.nan, 300])


@given(st.floats(3, 30), st.floats(-0.004, 0.004))
def test_driven_path_follows_a_circle(speed_mps, curvature):
    constant = np.ones(len(TIME_S))
    yaw_rate_dps = np.degrees(speed_mps * curvature) * constant
    path = integrate_driven_path(TIME_S, speed_mps * constant, yaw_rate_dps, 5)
    end_m = path.position_m[-1] + REAR_AXLE_OFFSET_M
    length_m = np.clip(2 * speed_mps, 16, 40)
    slip_m = 0.0055 * speed_mps**2 * curvature * length_m
    assert abs(end_m) == pytest.approx(length_m, rel=0.01)
    assert end_m.imag == pytest.approx(curvature * length_m**2 / 2 - slip_m, abs=0.02)


def test_driven_path_ends_at_a_gap_and_is_unknown_within_it():
    speed_mps = np.where(abs(TIME_S - 2) < 0.95, np.nan, 10)
    assert integrate_driven_path(TIME_S, speed_mps, 0 * TIME_S, 20) is None
    path = integrate_driven_path(TIME_S, speed_mps, 0 * TIME_S, 0)
    assert path.position_m[-1] + REAR_AXLE_OFFSET_M == pytest.approx(10)
