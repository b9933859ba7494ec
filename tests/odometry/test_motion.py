"""Visual odometry on synthetic features with exactly known motion."""

import numpy as np
import pytest

from canfuse.odometry.klt import KltResult, track_features
from canfuse.odometry.motion import estimate_motion

PERIOD_S = 0.04
TIME_S = np.arange(120) * 2 * PERIOD_S  # Every second frame.
TRUTH_TIME_S = np.arange(0, 10, 0.001)
SPEED_MPS = 7 + 3 * np.sin(0.8 * TRUTH_TIME_S)
YAW_RPS = 0.3 * np.sin(1.1 * TRUTH_TIME_S) ** 3
SIZE_PX = (368, 208)


def simulate_features(time_s, focal_px, principal_point_px):
    """Project landmarks beside a winding road through a pinhole 1.5 m ahead of the axle."""
    rng = np.random.default_rng(0)
    heading = np.exp(1j * YAW_RPS.cumsum() * 0.001)
    camera_m = (SPEED_MPS * heading).cumsum() * 0.001 + 1.5 * heading
    camera_m, heading = (
        np.interp(time_s, TRUTH_TIME_S, series)[:, None] for series in (camera_m, heading)
    )
    landmarks_m = rng.uniform(0, 150, 500) + 1j * rng.uniform(-60, 70, 500)
    relative_m = (landmarks_m - camera_m) / heading
    left_up = np.stack(np.broadcast_arrays(relative_m.imag, rng.uniform(-1.3, 9, 500)), axis=-1)
    pixels = principal_point_px - focal_px * left_up / relative_m.real[..., None]
    pixels = (pixels + rng.normal(0, 0.05, pixels.shape)).astype(np.float32)
    is_visible = (relative_m.real > 5) & ((pixels > 0) & (pixels < SIZE_PX)).all(axis=-1)
    is_tracked = is_visible[1:] & is_visible[:-1]
    return KltResult(
        SIZE_PX,
        np.arange(len(time_s)),
        pixels[:-1],
        np.diff(pixels, axis=0),
        np.full((*is_tracked.shape, 2), 6, np.float32),
        np.ones(is_tracked.shape, np.float32),
        np.zeros((*is_tracked.shape, 2), np.float32),
        np.ones(is_tracked.shape, np.float32),
        is_tracked,
        is_tracked & np.roll(is_tracked, 1, axis=0),
    )


@pytest.mark.parametrize(("focal_px", "principal_point_px"), [(200, (184, 104)), (330, (160, 112))])
def test_speed_and_yaw_rate_are_accurate_for_any_focal_length_and_crop(
    focal_px, principal_point_px
):
    motion = estimate_motion(
        simulate_features(TIME_S, focal_px, principal_point_px), TIME_S, PERIOD_S
    )
    speed_mps, yaw_rps = (
        np.interp(motion.middle_s, TRUTH_TIME_S, series) for series in (SPEED_MPS, YAW_RPS)
    )
    assert np.ptp(np.nancumsum(motion.log_speed_ratio) - np.log(speed_mps)) < 0.1
    assert np.corrcoef(motion.yaw_rate_dps, yaw_rps)[0, 1] > 0.9999


def test_stale_frames_are_excluded():
    capture_time_s = TIME_S.copy()
    capture_time_s[[30, 71]] -= PERIOD_S
    motion = estimate_motion(simulate_features(capture_time_s, 280, (184, 104)), TIME_S, PERIOD_S)
    np.testing.assert_array_equal(motion.end_s, np.delete(TIME_S, [0, 30, 71]))


@pytest.mark.parametrize("frame_count", [2, 30])
def test_blank_frames_give_nan_motion(frame_count):
    tracks = track_features([np.zeros((48, 48), np.uint8)] * frame_count)
    motion = estimate_motion(tracks, TIME_S[:frame_count], PERIOD_S)
    assert np.isnan(
        [motion.yaw_rate_dps, motion.low_quantile_flow_px_per_s, motion.log_speed_ratio]
    ).all()
