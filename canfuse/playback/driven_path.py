"""The path that the car drives in the seconds after a frame, by dead reckoning."""

import numpy as np

from canfuse.arrays import Floats
from canfuse.scene.poses import REAR_AXLE_OFFSET_M, Poses

_LOOK_AHEAD_S, _MAX_LOOK_AHEAD_S = 2.0, 6.0
# A slow car's path is extended to the first length. Beyond the second, slopes displace it visibly.
_MIN_LENGTH_M, _MAX_LENGTH_M = 16.0, 40.0
_MAX_STEP_S = 0.75
_MAX_TURN_RAD = 1.4
_POINT_COUNT = 40
# The rear tyres slip outward by about 3° per g of lateral acceleration.
_SLIP_RAD_PER_MPS2, _MAX_SLIP_RAD = 0.0055, 0.06


def integrate_driven_path(
    time_s: Floats, speed_mps: Floats, yaw_rate_dps: Floats, index: int
) -> Poses | None:
    """Return the rear axle's track from sample `index` on, relative to the car's centre then.

    The track ends at a gap, and is empty for a stationary or reversing car. Return None if the
    motion at `index` is unknown.
    """
    rows = slice(index, np.searchsorted(time_s, time_s[index] + _MAX_LOOK_AHEAD_S, side="right"))
    steps_s = np.diff(time_s[rows])
    speed_mps, yaw_rate_dps = speed_mps[rows], yaw_rate_dps[rows]
    yaw_rate_radps: Floats = np.radians(yaw_rate_dps)
    steps_m: Floats = steps_s * _average_neighbours(speed_mps)
    turns_rad: Floats = steps_s * _average_neighbours(yaw_rate_radps)
    is_known = np.isfinite(steps_m + turns_rad) & (steps_s <= _MAX_STEP_S)
    if not is_known[:1].any():
        return None
    is_used = np.logical_and.accumulate(is_known & (steps_m > -1e-3))
    # Gyro bias must not rotate a stationary car.
    turns_rad = np.where(steps_m > 0, turns_rad, 0)[is_used]
    distance_m, heading_rad, elapsed_s = (
        np.append(0, increments.cumsum())
        for increments in (np.maximum(steps_m[is_used], 0), turns_rad, steps_s[is_used])
    )
    length_m = np.clip(
        np.interp(_LOOK_AHEAD_S, elapsed_s, distance_m), _MIN_LENGTH_M, _MAX_LENGTH_M
    )
    end_m = distance_m[np.logical_and.accumulate(np.abs(heading_rad) < _MAX_TURN_RAD)][-1]
    arc_m: Floats = min(length_m, end_m) * np.linspace(0, 1, _POINT_COUNT) ** 1.5
    heading_rad = np.interp(arc_m, distance_m, heading_rad)
    lateral_mps2: Floats = (speed_mps * yaw_rate_radps)[: len(distance_m)]
    slip_rad = np.clip(_SLIP_RAD_PER_MPS2 * lateral_mps2, -_MAX_SLIP_RAD, _MAX_SLIP_RAD)
    course_rad: Floats = heading_rad - np.interp(arc_m, distance_m, slip_rad)
    chords_m = np.diff(arc_m) * np.exp(1j * _average_neighbours(course_rad))
    return Poses(np.append(0, chords_m.cumsum()) - REAR_AXLE_OFFSET_M, heading_rad)


def _average_neighbours(values: Floats) -> Floats:
    earlier, later = values[:-1], values[1:]
    return (earlier + later) / 2
