"""Adaptive estimation of the measurement noise covariance, R."""

import math

import numpy as np

from canfuse.arrays import Floats
from canfuse.friction.filter.measurements import (
    ACCEL_LAT,
    ACCEL_LONG,
    PERIOD_S,
    STEERING,
    WHEELS,
    YAW_RATE,
    Measurement,
)
from canfuse.units import STANDARD_GRAVITY_MPS2
from canfuse.vehicle.dynamics import VehicleParameters

_NOMINAL_STDS = np.array([0.02, 0.02, 0.02, 0.02, 0.07, 0.07, 0.1, 0.1])
_MIN_STDS = np.array([0.005, 0.005, 0.005, 0.005, 0.01, 0.01, 0.02, 0.05])
_MESSAGE_SKEW_S = 0.02  # The timing error between two CAN messages.
# Standard deviations of model error: a constant, then fractions of the acceleration.
_MODEL_ERROR_MPS2 = 0.035
_MODEL_ERROR_FRACTION = 0.02
_SIDE_TORQUE_ERROR_FRACTION = 0.03
_AXLE_TORQUE_ERROR_FRACTION = 0.08
_SCRUB_FRACTION = 0.25
_LOCKING_SLIP = 0.08

_DETECTION_SIGMAS, _DETECTION_SIGMAS_WITHOUT_GYRO = 4.5, 6.5
_MIN_DETECTION_THRESHOLD = 0.1  # Even on ice, camber and bumps mask a smaller demand.


class NoiseEstimator:
    """Sensor variances, estimated online because they vary by vehicle and road surface."""

    def __init__(self, vehicle: VehicleParameters) -> None:
        self._vehicle = vehicle
        self._recent_values: list[Floats] = []
        self._resolutions = np.full(len(_NOMINAL_STDS), np.nan)
        self._skew_s = _MESSAGE_SKEW_S
        self._smoothed_variances = _NOMINAL_STDS**2
        self.variances = self._smoothed_variances

    def reset(self) -> None:
        self._recent_values = []

    def update(self, measurement: Measurement) -> None:
        """Update `variances` from the third difference, which has 20 times the noise variance.

        The difference removes nearly all of the vehicle's own motion.
        """
        recent = self._recent_values = [*self._recent_values[-3:], measurement.values]
        self._resolutions = np.fmin(self._resolutions, measurement.resolutions)
        self._skew_s = max(
            _MESSAGE_SKEW_S, float(measurement.sample_intervals_s[:YAW_RATE].max()) / 4
        )
        # Quantization error of a constant signal neither averages out nor shows in differences.
        min_variances = np.fmax(_MIN_STDS**2, self._resolutions**2 / 12)
        self.variances = self._smoothed_variances = np.maximum(
            self._smoothed_variances, min_variances
        )
        if len(recent) == 4:
            third_difference = recent[3] - recent[0] - 3 * (recent[2] - recent[1])
            # Interpolating a slow signal hides noise.
            interpolation_factor = 1 + (measurement.sample_intervals_s / PERIOD_S) ** 2
            instant_variances = np.fmax(
                third_difference**2 / 20 * interpolation_factor, min_variances
            )
            self._smoothed_variances = 0.88 * self._smoothed_variances + 0.12 * np.minimum(
                instant_variances, 9 * self._smoothed_variances
            )
            # A bump raises the variance immediately, so that it is not taken for slip.
            self.variances = np.maximum(self._smoothed_variances, instant_variances)

    def compute_detection_threshold(self, sensor_values: Floats) -> float:
        """Return the smallest force, as a fraction of the weight, that is above the noise."""
        speed_mps = max(float(sensor_values[WHEELS].max()), 1)
        slip = math.sqrt(sorted(self._smoothed_variances[WHEELS].tolist())[1]) / speed_mps
        wheel_std_mps2 = 4 * self._vehicle.slip_stiffness_n * slip / self._vehicle.mass_kg
        accel_std_mps2 = 2 * math.sqrt(
            min(self._smoothed_variances[ACCEL_LONG], self._smoothed_variances[ACCEL_LAT])
        )
        noise = math.hypot(wheel_std_mps2, accel_std_mps2) / STANDARD_GRAVITY_MPS2
        sigmas = (
            _DETECTION_SIGMAS
            if math.isfinite(sensor_values[YAW_RATE])
            else _DETECTION_SIGMAS_WITHOUT_GYRO
        )
        sigmas *= self._skew_s / _MESSAGE_SKEW_S  # A slow bus also adds phase error.
        return max(sigmas * noise, _MIN_DETECTION_THRESHOLD)

    def compute_input_variances(self, sensor_values: Floats, derivatives: Floats) -> Floats:
        """Return the relative variances of the four wheel speeds, then the steering's in deg²."""
        speeds_mps: Floats = np.maximum(sensor_values[WHEELS], 1)
        wheels: Floats = self.variances[WHEELS] / speeds_mps**2
        steering = self.variances[STEERING] + (self._skew_s / 2 * derivatives[STEERING]) ** 2
        return np.concatenate((wheels, [steering]))

    def compute_residual_variances(
        self, sensor_values: Floats, derivatives: Floats, forward_mps: float
    ) -> Floats:
        """Return the diagonal of R, in the order of the measurement model's residuals."""
        long_mps2 = float(sensor_values[ACCEL_LONG])
        accel_mps2 = math.hypot(long_mps2, sensor_values[ACCEL_LAT])
        model_variance = _MODEL_ERROR_MPS2**2 + (_MODEL_ERROR_FRACTION * accel_mps2) ** 2
        # The model turns both front wheels alike, and a real car turns the inner one further.
        vehicle = self._vehicle
        ackermann_rad = (
            math.radians(sensor_values[STEERING] / vehicle.steering_ratio) ** 2
            * vehicle.track_m
            / vehicle.wheelbase_m
        )
        scrub_mps2 = _SCRUB_FRACTION * ackermann_rad * vehicle.front_cornering_n / vehicle.mass_kg
        model_variance += scrub_mps2**2
        skew_errors_mps2 = self._skew_s * derivatives[ACCEL_LONG : ACCEL_LAT + 1]
        long_skew_variance, lat_skew_variance = skew_errors_mps2**2
        # Once a wheel locks, or anti-lock brakes stop it from locking, the torques are unknown.
        slip = 1 - float(sensor_values[WHEELS].min()) / max(forward_mps, 1)
        locking_variance = (min(3 * max(slip - _LOCKING_SLIP, 0), 0.5) * accel_mps2) ** 2
        pair_variance = (
            model_variance / 4 + (_SIDE_TORQUE_ERROR_FRACTION * long_mps2) ** 2 + locking_variance
        )
        return np.array(
            (
                model_variance + long_skew_variance + self.variances[ACCEL_LONG],
                model_variance + lat_skew_variance + self.variances[ACCEL_LAT],
                model_variance + lat_skew_variance,
                pair_variance,
                pair_variance,
                model_variance + (_AXLE_TORQUE_ERROR_FRACTION * long_mps2) ** 2 + locking_variance,
                math.radians(1) ** 2 * self.variances[YAW_RATE],
            )
        )
