from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import canfuse
from canfuse.ml.trajectory.dataset import DriveScenes, collect_timesteps
from canfuse.ml.trajectory.evaluate import score_networks
from canfuse.ml.trajectory.kinematics import (
    estimate_lead_speed_mps,
    estimate_speed_and_acceleration,
)
from canfuse.ml.trajectory.metadata import CTRA, TrajectorySpec
from canfuse.ml.trajectory.model import build_trajectory_network
from canfuse.scene.poses import Odometry, Poses
from canfuse.scene.tracks import Tracks
from canfuse.signals.series import Signal
from tests.support import get_shared_path

TIME_S = np.arange(300) / 50 - 0.001
NOW_S = 4.001


def build_odometry(speed_mps, accel_mps2=None, stride=1):
    speed = Signal("speed_mps", TIME_S[::stride], speed_mps[::stride])
    odometry = Odometry.from_signals(speed, Signal("yaw_rate_dps", TIME_S, 0 * TIME_S))
    if accel_mps2 is None:
        return odometry
    return replace(odometry, accelerometer=Signal("accel_long_mps2", TIME_S, accel_mps2))


@settings(max_examples=25)
@given(st.floats(-4, 3), st.none() | st.floats(-1, 1))
def test_estimate_is_exact_on_speed_ramp_with_any_accelerometer_bias(accel_mps2, bias_mps2):
    measured_mps2 = None if bias_mps2 is None else np.full(len(TIME_S), accel_mps2 + bias_mps2)
    odometry = build_odometry(25 + accel_mps2 * TIME_S, measured_mps2)
    expected = (25 + accel_mps2 * NOW_S, accel_mps2)
    assert estimate_speed_and_acceleration(odometry, NOW_S) == pytest.approx(expected, abs=0.02)


def test_accelerometer_removes_lag_at_braking_onset():
    speed_mps, accel_mps2 = 20 - 3 * np.maximum(TIME_S - 3.85, 0), -3.0 * (TIME_S > 3.85)
    assert estimate_speed_and_acceleration(build_odometry(speed_mps), NOW_S)[1] > -2
    assert estimate_speed_and_acceleration(build_odometry(speed_mps, accel_mps2), NOW_S)[1] < -2.6


def test_estimate_ignores_samples_after_now():
    speed_mps, accel_mps2 = 20 + np.sin(TIME_S), np.cos(TIME_S)
    change = 5.0 * (TIME_S > NOW_S)
    first, second = (
        estimate_speed_and_acceleration(build_odometry(speed_mps + step, accel_mps2 - step), NOW_S)
        for step in (0, change)
    )
    assert first == second


@pytest.mark.parametrize("invalid_value", [np.nan, 32.0])
def test_invalid_accelerometer_falls_back_to_speed(invalid_value):
    speed_mps, accel_mps2 = 20 + np.sin(TIME_S), np.cos(TIME_S)
    accel_mps2[190] = invalid_value
    expected = estimate_speed_and_acceleration(build_odometry(speed_mps), NOW_S)
    assert estimate_speed_and_acceleration(build_odometry(speed_mps, accel_mps2), NOW_S) == expected


def test_steps_of_1_hz_speed_are_not_taken_for_hard_acceleration():
    odometry = build_odometry(10 + TIME_S, stride=50)
    estimates = [estimate_speed_and_acceleration(odometry, t)[1] for t in np.arange(3, 4, 0.05)]
    assert 0.4 < min(estimates) < max(estimates) < 1.5


def build_tracks(*positions_m):
    """Return tracks of one agent per array of positions at TIME_S."""
    position_m = np.concatenate(positions_m).astype(complex)
    ids = np.arange(len(positions_m)).repeat(len(TIME_S))
    poses = Poses(position_m, np.zeros(len(ids)))
    return Tracks.from_arrays(np.tile(TIME_S, len(positions_m)), ids, poses, 4.5, 1.8)


@pytest.mark.parametrize(
    ("speed_mps", "yaw_rps", "expected_mps"), [(20, 0, -1), (20, 0.35, 2), (8, 0, 0)]
)
def test_lead_is_nearest_agent_on_ego_arc_within_headway(speed_mps, yaw_rps, expected_mps):
    tracks = build_tracks(12 + 3.5j + 2 * TIME_S, 34 - TIME_S, 45 + TIME_S, -10 + 0 * TIME_S)
    lead_mps = estimate_lead_speed_mps(tracks, NOW_S, speed_mps, yaw_rps)
    assert lead_mps == pytest.approx(expected_mps, abs=0.01)


def test_noisy_range_gives_small_lead_speed():
    tracks = build_tracks(30 + np.random.default_rng(0).normal(0, 1, len(TIME_S)))
    speeds_mps = [estimate_lead_speed_mps(tracks, t, 20, 0) for t in np.arange(1, 5, 0.1)]
    assert np.abs(speeds_mps).mean() < 0.5  # The unshrunk slope has a standard error of 2.4.


def test_prior_outperforms_ctra_on_real_highway():
    drive = canfuse.import_files("rav4", [get_shared_path("drives/rav4-highway/can.log")]).drive
    scenes = DriveScenes.from_drive(drive, canfuse.Recipe())
    network = build_trajectory_network(TrajectorySpec.create_default("si-chauffeurnet")).eval()
    timesteps = collect_timesteps([scenes], [scenes.is_scored()])
    scores = score_networks({"prior": network}, [drive], timesteps, canfuse.Progress())["prior"]
    assert scores.path.ade_m < 0.85 * scores.path_baselines[CTRA].ade_m
