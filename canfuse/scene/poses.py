"""Planar poses, and ego odometry by dead reckoning from speed and yaw rate.

Positions are complex numbers in metres. In a vehicle frame, the real axis points forward and the
imaginary axis left. Headings are anticlockwise.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from canfuse.arrays import Bools, Floats, Ints, Numbers
from canfuse.signals.resample import sample_zero_order_hold
from canfuse.signals.series import Signal

CAR_LENGTH_M, CAR_WIDTH_M = 4.5, 1.8
REAR_AXLE_OFFSET_M = 1.4  # From the car's centre to the rear axle, which has no lateral slip.
CAMERA_AHEAD_M = 0.5  # From the car's centre, for a typical windscreen mount.
_RATE_HZ = 50


class Poses(NamedTuple):
    position_m: Numbers
    heading_rad: Floats

    def select_rows(self, rows: int | slice | Ints | Bools) -> Poses:
        return Poses(self.position_m[rows], self.heading_rad[rows])

    def to_local_frame(self, origin: Poses) -> Poses:
        return Poses(origin.to_local_points(self.position_m), self.heading_rad - origin.heading_rad)

    def to_global_frame(self, origin: Poses) -> Poses:
        """Invert `to_local_frame`."""
        position_m = origin.position_m + self.position_m * np.exp(1j * origin.heading_rad)
        return Poses(position_m, self.heading_rad + origin.heading_rad)

    def to_local_points(self, position_m: Numbers) -> Numbers:
        return (position_m - self.position_m) * np.exp(-1j * self.heading_rad)

    def to_global_points(self, points_m: Numbers) -> Numbers:
        """Transform `points_m`, shaped (..., points), from each pose's frame to the global one."""
        directions: Numbers = np.exp(1j * self.heading_rad)
        rotated_m: Numbers = points_m * directions[..., None]
        return self.position_m[..., None] + rotated_m


def compute_box_corners(length_m: Floats | float, width_m: Floats | float) -> Numbers:
    """Return corners shaped (..., 4): front left, rear left, rear right, front right."""
    ahead_m: Numbers = np.multiply.outer(length_m, (0.5, -0.5, -0.5, 0.5))
    left_m: Numbers = np.multiply.outer(width_m, (0.5j, 0.5j, -0.5j, -0.5j))
    return ahead_m + left_m


def predict_ctrv(speed_mps: Floats, yaw_rate_rps: Floats, elapsed_s: Floats) -> Poses:
    """Return the relative pose after `elapsed_s` at constant turn rate and velocity (CTRV)."""
    turn_rad = yaw_rate_rps * elapsed_s
    chord_m = speed_mps * elapsed_s * np.sinc(turn_rad / (2 * np.pi)) * np.exp(0.5j * turn_rad)
    return Poses(chord_m + REAR_AXLE_OFFSET_M * (np.exp(1j * turn_rad) - 1), turn_rad)


@dataclass(frozen=True)
class Odometry:
    """Causal dead reckoning. It drifts, so only poses close in time are comparable."""

    time_s: Floats
    speed_mps: Floats
    yaw_rate_rps: Floats
    poses: Poses
    intervals_s: Floats  # (intervals, 2): the start and end of each interval without gaps.
    speed_period_s: float = 0.0  # The median interval between the samples of the speed signal.
    accelerometer: Signal | None = None  # The logged accel_long_mps2, on its own sample times.

    @classmethod
    def from_signals(cls, speed: Signal, yaw_rate_dps: Signal) -> Self:
        sample_indices = np.union1d(
            *(np.ceil(signal.time_s * _RATE_HZ) for signal in (speed, yaw_rate_dps))
        )
        time_s = sample_indices / _RATE_HZ
        speed_mps = sample_zero_order_hold(speed, time_s)
        yaw_rps = np.radians(sample_zero_order_hold(yaw_rate_dps, time_s))
        is_finite = np.isfinite(speed_mps + yaw_rps)
        time_s, speed_mps, yaw_rps = time_s[is_finite], speed_mps[is_finite], yaw_rps[is_finite]
        yaw_rps[speed_mps == 0] = 0  # Gyro bias must not rotate a stationary car.
        steps_s = np.diff(time_s, append=np.inf)
        is_interval_end = steps_s > min(speed.gap_s, yaw_rate_dps.gap_s) + 1 / _RATE_HZ
        increments = predict_ctrv(speed_mps, yaw_rps, np.where(is_interval_end, 0, steps_s))
        heading_rad = np.cumsum(increments.heading_rad) - increments.heading_rad
        increments_m = increments.position_m * np.exp(1j * heading_rad)
        intervals_s = np.column_stack(
            (time_s[np.roll(is_interval_end, 1)], time_s[is_interval_end])
        )
        poses = Poses(np.cumsum(increments_m) - increments_m, heading_rad)
        period_s = float(np.median(np.diff(speed.time_s))) if len(speed) > 1 else 0.0
        return cls(time_s, speed_mps, yaw_rps, poses, intervals_s, period_s)

    def contains_interval(self, start_s: Floats | float, end_s: Floats | float) -> Bools:
        interval_index = np.searchsorted(self.intervals_s[:, 0], start_s, side="right")
        return end_s <= np.append(-np.inf, self.intervals_s[:, 1])[interval_index]

    def interpolate_poses(self, time_s: Floats) -> Poses:
        rows = self._find_preceding_rows(time_s)
        elapsed_s = time_s - self.time_s[rows]
        increments = predict_ctrv(self.speed_mps[rows], self.yaw_rate_rps[rows], elapsed_s)
        return increments.to_global_frame(self.poses.select_rows(rows))

    def interpolate_speed(self, time_s: Floats) -> Floats:
        return self.speed_mps[self._find_preceding_rows(time_s)]

    def _find_preceding_rows(self, time_s: Floats) -> Ints:
        return np.maximum(np.searchsorted(self.time_s, time_s, side="right") - 1, 0)
