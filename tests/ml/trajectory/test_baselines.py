import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from canfuse.ml.trajectory import grid
from canfuse.ml.trajectory.scores import predict_ctra
from canfuse.scene.poses import predict_ctrv


def make_motion(speed_mps, yaw_rate_rps, acceleration_mps2):
    motion = np.zeros(grid.MOTION_SIZE)
    motion[: grid.HAS_PAST : 2] = acceleration_mps2 * grid.MOTION_S
    motion[:2] = speed_mps, yaw_rate_rps
    return motion


@given(st.floats(0.1, 40), st.floats(-0.5, 0.5))
def test_ctra_without_acceleration_is_ctrv(speed_mps, yaw_rate_rps):
    path = predict_ctra(make_motion(speed_mps, yaw_rate_rps, 0))
    expected = predict_ctrv(speed_mps, yaw_rate_rps, grid.FUTURE_S)
    assert path.position_m == pytest.approx(expected.position_m)


@given(st.floats(0.1, 40), st.floats(-8, 3))
def test_ctra_accelerates_uniformly_and_never_reverses(speed_mps, acceleration_mps2):
    stop_s = speed_mps / -acceleration_mps2 if acceleration_mps2 < -1e-3 else np.inf
    time_s = np.minimum(grid.FUTURE_S, stop_s)
    expected_m = speed_mps * time_s + acceleration_mps2 * time_s**2 / 2
    path = predict_ctra(make_motion(speed_mps, 0, acceleration_mps2))
    assert path.position_m == pytest.approx(expected_m, abs=0.01)
