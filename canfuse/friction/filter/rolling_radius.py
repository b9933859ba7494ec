"""Causal calibration of each wheel's rolling radius, from kinematics alone.

A spare wheel or a mixed set of tyres scales a wheel speed by several percent. The Kalman filter
would linearize at that apparent slip, where a tyre is saturated, and explain it by low friction.
Unlike slip, a radius error is constant and remains when the tyres carry no force, so it is
measured while the car rolls freely. The filter estimates the remaining error of about 1%.
"""

import math
from collections import deque

import numpy as np

from canfuse.arrays import Floats
from canfuse.friction.filter.measurements import (
    ACCEL_LAT,
    ACCEL_LONG,
    PERIOD_S,
    STEERING,
    WHEELS,
    YAW_RATE,
)
from canfuse.vehicle.dynamics import VehicleParameters

# Free rolling: below these accelerations, slip is under 1% even on ice.
_MAX_LONG_MPS2, _MAX_LAT_MPS2 = 0.6, 1.0
_MAX_WHEEL_ANGLE_RAD = 0.15  # Beyond it, Ackermann geometry and scrub change the front speeds.
_CALIBRATION_STEPS, _VERIFICATION_STEPS = 6, 3
# Natural logarithms of wheel speed ratios.
_MIN_CORRECTION_LOG, _MAX_CORRECTION_LOG = 0.012, 0.3
_MAX_VERIFIED_ERROR_LOG = 0.02
_MAX_STD_LOG = 0.012  # Wheelspin fluctuates by more.
_WHEEL_CHANGE_STEPS = round(60 / PERIOD_S)  # The shortest stop in which a wheel can be changed.


class RollingRadiusCalibrator:
    """`scales` (4,) multiply the wheel speeds. They may be wrong until `is_verified` is true."""

    def __init__(self, vehicle: VehicleParameters) -> None:
        self._vehicle = vehicle
        self._lateral_offsets_m = vehicle.track_m * np.array([0.5, -0.5, 0.5, -0.5])
        self._free_rolling_logs: deque[Floats] = deque(maxlen=_CALIBRATION_STEPS)
        self._recent_logs: deque[Floats] = deque(maxlen=_VERIFICATION_STEPS)
        self._stopped_step_count = 0
        self.scales = np.ones(4)
        self.is_verified = False

    def skip_step(self, *, is_gap: bool) -> None:
        """Count a step at standstill, or in a gap of the log, whose duration is unknown."""
        self._stopped_step_count += 1
        if is_gap or self._stopped_step_count > _WHEEL_CHANGE_STEPS:
            self.is_verified = False
            self._free_rolling_logs.clear()
            self._recent_logs.clear()

    def update_scales(self, sensor_values: Floats) -> bool:
        """Take one step's unscaled `sensor_values`, and return whether `scales` changed."""
        self._stopped_step_count = 0
        angle_rad = math.radians(sensor_values[STEERING]) / self._vehicle.steering_ratio
        is_free_rolling = (
            abs(sensor_values[ACCEL_LONG]) < _MAX_LONG_MPS2
            and abs(sensor_values[ACCEL_LAT]) < _MAX_LAT_MPS2
            and abs(angle_rad) < _MAX_WHEEL_ANGLE_RAD
        )
        if self.is_verified and not is_free_rolling:
            return False
        error_logs = self._compute_error_logs(sensor_values, angle_rad)
        if not self.is_verified:
            self._recent_logs.append(error_logs)
            self.is_verified = len(self._recent_logs) == _VERIFICATION_STEPS and bool(
                np.ptp(np.mean(self._recent_logs, axis=0)) < _MAX_VERIFIED_ERROR_LOG
            )
        if is_free_rolling:
            self._free_rolling_logs.append(error_logs)
        return is_free_rolling and self._correct_scales()

    def _compute_error_logs(self, sensor_values: Floats, angle_rad: float) -> Floats:
        """Return the log ratio of each wheel's speed to the mean, without the effect of yaw."""
        wheel_mps = sensor_values[WHEELS] * self.scales
        yaw_rps = math.radians(sensor_values[YAW_RATE])
        if math.isnan(yaw_rps):
            yaw_rps = sensor_values[ACCEL_LAT] / max(wheel_mps.max(), 1)
        wheel_mps[:2] *= math.cos(angle_rad)
        speed_logs = np.log(np.maximum(wheel_mps + yaw_rps * self._lateral_offsets_m, 0.1))
        return np.asarray(speed_logs - speed_logs.sum() / 4)

    def _correct_scales(self) -> bool:
        if len(self._free_rolling_logs) < _CALIBRATION_STEPS:
            return False
        window = np.array(self._free_rolling_logs)
        mean_logs = window.mean(axis=0)
        if not _MIN_CORRECTION_LOG < (mismatch_log := np.ptp(mean_logs)) < _MAX_CORRECTION_LOG:
            return False
        std_log = window.std(axis=0).max()
        if std_log > _MAX_STD_LOG or mismatch_log < _MIN_CORRECTION_LOG + 2 * std_log:
            return False
        scales = self.scales * np.exp(-mean_logs)
        self.scales = scales / np.median(scales)
        self.is_verified = True
        self._free_rolling_logs.clear()
        return True
