"""The implicit measurement model: residuals of the force and moment balances of a state."""

import math
from dataclasses import dataclass
from typing import NamedTuple, override

import numpy as np

from canfuse.arrays import Floats
from canfuse.friction.filter.measurements import ACCEL_LAT, ACCEL_LONG, STEERING, WHEELS, YAW_RATE
from canfuse.friction.filter.state import StateIndex
from canfuse.vehicle.dynamics import (
    MIN_SLIP_REFERENCE_MPS,
    VehicleParameters,
    compute_dugoff_factor,
)

# The indices of the residuals. All but GYRO are forces over the vehicle's mass, in m/s².
LONG, LAT, YAW_MOMENT, FRONT_PAIR, REAR_PAIR, AXLES, GYRO = range(7)

_WHEEL_SUM = np.ones(4)
_CORNERING_INDICES = np.arange(StateIndex.SIZE)[StateIndex.CORNERING_LOGS].repeat(2)
_TRANSFER_INDICES = np.arange(StateIndex.SIZE)[StateIndex.TRANSFER_LOGS].repeat(2)
_MIN_LOAD_FRACTION = 0.02  # Of the static load. A wheel that lifts keeps a positive load.
_FRICTION_INDICES = np.tile(np.arange(StateIndex.SIZE)[StateIndex.FRICTION_LOGS], 2)
# A soft suspension rolls, pitches and changes camber, so these are fractions of the roll gradient.
_PITCH_PER_ROLL, _ON_CENTRE_FORCE_PER_ROLL = 0.3, 0.15
_ON_CENTRE_RANGE_MPS2 = 0.5


class _Chassis(NamedTuple):
    """Per-wheel quantities that broadcast to (4 wheels, states)."""

    wheel_x_m: Floats
    load_n: Floats
    long_stiffness_factor: Floats
    lateral_stiffness_factor: Floats
    on_centre_n: Floats | float  # Added to the linear lateral force.


@dataclass(frozen=True)
class TyreStates:
    """Per-wheel quantities, each shaped (4 wheels, states)."""

    slip: Floats
    slip_angle_rad: Floats
    force_n: Floats
    load_n: Floats


class MeasurementModel:
    """The tyre forces for one measurement, vectorized over states."""

    def __init__(self, vehicle: VehicleParameters) -> None:
        self._vehicle = vehicle
        self._wheel_x_m = np.repeat([vehicle.front_axle_m, -vehicle.rear_axle_m], 2)[:, None]
        self._wheel_y_m = vehicle.track_m * np.array([0.5, -0.5, 0.5, -0.5])[:, None]
        self._cornering_n = np.repeat([vehicle.front_cornering_n, vehicle.rear_cornering_n], 2)[
            :, None
        ]
        self._static_load_n = np.array(vehicle.static_loads_n)[:, None]
        # The change of load per unit of lateral acceleration.
        self._transfer_kg = (
            np.array(vehicle.compute_wheel_loads_n(0, 1))[:, None] - self._static_load_n
        )

    def set_measurement(self, sensor_values: Floats, derivatives: Floats) -> None:
        vehicle = self._vehicle
        self._sensor_values = sensor_values.tolist()
        self._wheels_mps = sensor_values[WHEELS, None]
        loads_n = vehicle.compute_wheel_loads_n(self._sensor_values[ACCEL_LONG], 0)
        self._straight_load_n = np.array(loads_n)[:, None]
        wheel_kg = vehicle.wheel_inertia_kgm2 / vehicle.wheel_radius_m**2
        self._spin_n = wheel_kg * derivatives[WHEELS, None]

    def compute_pitch_gain(self, roll_log: Floats) -> Floats | float:
        """Return the factor by which body pitch raises the measured longitudinal acceleration."""
        return 1.0

    def _compute_chassis(self, states: Floats, ratios: Floats) -> _Chassis:
        load_n: Floats = self._straight_load_n + self._compute_lateral_transfer_n(ratios)
        load_n = np.maximum(load_n, _MIN_LOAD_FRACTION * self._static_load_n)
        load_log = np.log(load_n / self._static_load_n)
        stiffness_factor = np.exp(states[StateIndex.LOAD_SENSITIVITY] * load_log)
        return _Chassis(self._wheel_x_m, load_n, stiffness_factor, stiffness_factor, 0.0)

    def _compute_lateral_transfer_n(self, ratios: Floats) -> Floats:
        lat_mps2 = self._sensor_values[ACCEL_LAT] / ratios[StateIndex.ROLL_LOG]
        return self._transfer_kg * ratios.take(_TRANSFER_INDICES, 0) * lat_mps2

    def compute_residuals(self, states: Floats) -> tuple[Floats, TyreStates]:
        """Return the (7, n) residuals of (state size, n) `states`: zero at the true state."""
        vehicle, sensor_values = self._vehicle, self._sensor_values
        ratios = np.exp(states[: StateIndex.LOG_COUNT])
        steering_deg = sensor_values[STEERING] - states[StateIndex.STEERING_OFFSET_DEG]
        angle_rad = (
            steering_deg
            * ratios[StateIndex.STEERING_LOG]
            * math.radians(1 / vehicle.steering_ratio)
        )
        cos, sin = np.cos(angle_rad), np.sin(angle_rad)
        wheel_x_m, load_n, long_factor, lateral_factor, on_centre_n = self._compute_chassis(
            states, ratios
        )
        wheel_y_m = self._wheel_y_m * ratios[StateIndex.TRACK_LOG]
        long_mps = states[StateIndex.FORWARD_MPS] - states[StateIndex.YAW_RPS] * wheel_y_m
        lat_mps = states[StateIndex.LEFT_MPS] + states[StateIndex.YAW_RPS] * wheel_x_m
        _rotate_front_wheels(long_mps, lat_mps, cos, -sin)
        tread_mps = self._wheels_mps * (1 + states[StateIndex.RADIUS_ERRORS])
        reference_mps = np.maximum(tread_mps, MIN_SLIP_REFERENCE_MPS)
        slip, slip_angle_rad = (tread_mps - long_mps) / reference_mps, -lat_mps / reference_mps

        slip_stiffness_n = vehicle.slip_stiffness_n * ratios[StateIndex.SLIP_STIFFNESS_LOG]
        cornering_n: Floats = self._cornering_n * ratios.take(_CORNERING_INDICES, 0)
        long_n: Floats = slip_stiffness_n * long_factor * slip
        lateral_n: Floats = cornering_n * lateral_factor * slip_angle_rad + on_centre_n
        squares_n2: Floats = np.square((long_n, lateral_n))
        demands_n = np.sqrt(squares_n2 + ratios[StateIndex.COUPLING_LOG] * squares_n2[::-1] + 1e-9)
        limit_n = ratios.take(_FRICTION_INDICES, 0) * load_n
        saturation = compute_saturation(demands_n / limit_n, states[StateIndex.TYRE_SHAPE])
        long_n *= saturation[0]
        lateral_n *= saturation[1]
        force_n = np.hypot(long_n, lateral_n)
        # An open differential and brakes without ABS give both wheels of an axle the same torque.
        hub_n = long_n + self._spin_n + vehicle.rolling_resistance * load_n
        total_n = _WHEEL_SUM @ hub_n
        front_fraction = np.where(
            total_n > 0,
            states[StateIndex.FRONT_DRIVE_FRACTION],
            states[StateIndex.FRONT_BRAKE_FRACTION],
        )
        _rotate_front_wheels(long_n, lateral_n, cos, sin)
        moment_nm = _WHEEL_SUM @ (wheel_x_m * lateral_n - wheel_y_m * long_n)
        moment_nm -= (
            vehicle.yaw_inertia_kgm2 * ratios[StateIndex.INERTIA_LOG] * states[StateIndex.YAW_RPS2]
        )

        residuals = np.zeros((GYRO + 1, states.shape[1]))
        residuals[LONG] = (
            _WHEEL_SUM @ long_n - vehicle.drag_n_per_mps2 * states[StateIndex.FORWARD_MPS] ** 2
        )
        residuals[LONG] *= self.compute_pitch_gain(states[StateIndex.ROLL_LOG])
        residuals[LAT] = _WHEEL_SUM @ lateral_n * ratios[StateIndex.ROLL_LOG]
        residuals[YAW_MOMENT] = moment_nm / (vehicle.wheelbase_m / 2)
        residuals[FRONT_PAIR : REAR_PAIR + 1] = hub_n[::2] - hub_n[1::2]
        residuals[AXLES] = hub_n[0] + hub_n[1] - front_fraction * total_n
        residuals /= vehicle.mass_kg
        residuals[LONG] += states[StateIndex.LONG_OFFSET_MPS2] - sensor_values[ACCEL_LONG]
        residuals[LAT] += states[StateIndex.LAT_OFFSET_MPS2] - sensor_values[ACCEL_LAT]
        if math.isfinite(yaw_dps := sensor_values[YAW_RATE]):
            residuals[GYRO] = (
                states[StateIndex.YAW_RPS]
                + states[StateIndex.YAW_OFFSET_RPS]
                - math.radians(yaw_dps)
            )
        return residuals, TyreStates(slip, slip_angle_rad, force_n, load_n)


class RefinementModel(MeasurementModel):
    """Adds the wheelbase, the weight distribution, body pitch and the on-centre nonlinearity.

    The last is a lateral force that saturates just off straight ahead, as from camber or toe.
    Unmodelled, it looks like the early saturation of a tyre on a slippery road.
    """

    @override
    def compute_pitch_gain(self, roll_log: Floats) -> Floats:
        return np.exp(_PITCH_PER_ROLL * roll_log)

    @override
    def _compute_chassis(self, states: Floats, ratios: Floats) -> _Chassis:
        roll_log, wheelbase_ratio = states[StateIndex.ROLL_LOG], ratios[StateIndex.WHEELBASE_LOG]
        sensitivity = states[StateIndex.LOAD_SENSITIVITY]
        mass_shift_m: Floats = self._vehicle.wheelbase_m * states[StateIndex.FRONT_LOAD_OFFSET]
        wheel_x_m: Floats = (self._wheel_x_m - mass_shift_m) * wheelbase_ratio
        axle_scale: Floats = 1 - mass_shift_m / self._wheel_x_m[::-1]
        static_load_n: Floats = self._static_load_n * axle_scale
        # The mean of the lateral transfers gives the height of the centre of mass.
        front_ratio, rear_ratio = ratios[StateIndex.TRANSFER_LOGS]
        long_scale: Floats = np.sqrt(front_ratio * rear_ratio) / wheelbase_ratio
        long_scale /= self.compute_pitch_gain(roll_log)
        load_n: Floats = static_load_n + axle_scale * self._compute_lateral_transfer_n(ratios)
        load_n += long_scale * (self._straight_load_n - self._static_load_n)
        load_n = np.maximum(load_n, _MIN_LOAD_FRACTION * self._static_load_n)
        # The vehicle has one slip stiffness, at the mean load, and a cornering stiffness per axle.
        long_factor: Floats = (load_n / self._static_load_n.mean()) ** sensitivity
        lateral_factor: Floats = axle_scale * (load_n / static_load_n) ** sensitivity
        direction = math.tanh(self._sensor_values[ACCEL_LAT] / _ON_CENTRE_RANGE_MPS2)
        on_centre_n: Floats = load_n * (_ON_CENTRE_FORCE_PER_ROLL * direction * roll_log)
        return _Chassis(wheel_x_m, load_n, long_factor, lateral_factor, on_centre_n)


def compute_saturation(normalized_slip: Floats, tyre_shape: Floats) -> Floats:
    """Return the tyre force over the linear force, which is `normalized_slip` times the limit.

    `tyre_shape` interpolates from Dugoff's curve (0), which is linear up to half the limit, to a
    hyperbolic tangent (1), which is close to the magic formula and the brush model below the peak.
    """
    dugoff = compute_dugoff_factor(0.5 / normalized_slip)
    smooth: Floats = np.tanh(normalized_slip) / normalized_slip
    return dugoff + tyre_shape * (smooth - dugoff)


def _rotate_front_wheels(x: Floats, y: Floats, cos: Floats, sin: Floats) -> None:
    x[:2], y[:2] = x[:2] * cos - y[:2] * sin, x[:2] * sin + y[:2] * cos
