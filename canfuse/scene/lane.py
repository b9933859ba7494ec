"""Offsets from the ego path, which decide whether a road user is in the ego lane."""

import numpy as np

from canfuse.arrays import Floats, Numbers
from canfuse.scene.poses import Odometry

HALF_LANE_M = 1.6
_LOOK_AHEAD_S = np.linspace(0, 6, 25)
_BLOCK_ROWS = 8192


def compute_path_offset_m(time_s: Floats, position_m: Numbers, odometry: Odometry | None) -> Floats:
    """Return how far left of the ego path each point lies.

    `position_m` is in the ego frame at `time_s`. The path is the one driven in the next seconds,
    continued straight; without odometry it is straight ahead.
    """
    offset_m = position_m.imag.astype(np.float64)
    if not odometry:
        return offset_m
    for start in range(0, len(time_s), _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)
        now_s = time_s[rows, None]
        future_s = now_s + _LOOK_AHEAD_S
        path = odometry.interpolate_poses(
            np.where(odometry.contains_interval(now_s, future_s), future_s, now_s)
        )
        local_path = path.to_local_frame(odometry.interpolate_poses(now_s))
        points_m = local_path.to_local_points(position_m[rows, None])
        nearest = np.abs(points_m).argmin(axis=1, keepdims=True)
        offset_m[rows] = np.take_along_axis(points_m.imag, nearest, axis=1)[:, 0]
    return offset_m
