"""Simulated manoeuvres on a road of known friction, sampled through a sensor model."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from canfuse.arrays import Floats
from canfuse.signals.series import Signal
from canfuse.signals.standard import FRICTION_SOURCES
from canfuse.units import STANDARD_GRAVITY_MPS2
from canfuse.vehicle.dynamics import STEP_S, VehicleModel

_MAX_SIDESLIP_RAD = 0.4
_LOCKING_SLIP = 0.15
_STEERING_LAG_S = 0.08
_PEDAL_LAG_S = 0.15


@dataclass(frozen=True)
class ManoeuvrePlan:
    """The reference speed and acceleration, and the friction, at each simulation step."""

    speed_mps: Floats
    accel_lat_mps2: Floats
    friction: Floats  # (steps, 2): left and right.


@dataclass(frozen=True)
class SensorModel:
    """Each tuple is for wheel speeds, accelerations, steering and yaw rate, in standard units.

    The noise and the quantization steps are those of the RAV4 in comma2k19.
    """

    rates_hz: tuple[float, ...] = (50, 50, 100, 50)
    noise_stds: tuple[float, ...] = (0.03, 0.125, 0.05, 0.1)
    resolutions: tuple[float, ...] = (0.01 / 3.6, 0.036, 0.1, 0.244)
    bias_stds: tuple[float, ...] = (0, 0.08, 1.0, 0.3)
    gain_error_stds: tuple[float, ...] = (0.002, 0.01, 0, 0.01)
    max_delay_s: float = 0.01
    has_yaw_rate: bool = True
    # Body pitch and roll, in rad/g. They tilt the accelerometer, which then also senses gravity.
    tilt_gradients: tuple[float, float] = (0.0, 0.0)


@dataclass(frozen=True)
class SimulatedRun:
    signals: dict[str, Signal]
    time_s: Floats
    friction: Floats  # (steps, 2)
    utilization: Floats  # (steps, 2): each side's tyre force over its friction limit.

    def interpolate_truth(self, time_s: Floats) -> tuple[Floats, Floats]:
        """Return friction and utilization at `time_s`. Utilization is 0 outside the run."""
        rows = np.minimum(np.searchsorted(self.time_s, time_s), len(self.time_s) - 1)
        is_within = (time_s >= 0) & (time_s <= self.time_s[-1])
        return self.friction[rows], self.utilization[rows] * is_within[:, None]


def compute_plan_times_s(seconds: float) -> Floats:
    return np.arange(round(seconds / STEP_S)) * STEP_S


def simulate_plan(
    vehicle: VehicleModel, plan: ManoeuvrePlan, sensors: SensorModel, rng: np.random.Generator
) -> SimulatedRun:
    """Track `plan` in closed loop. The run ends early if the vehicle spins."""
    parameters = vehicle.parameters
    vehicle.forward_mps = float(plan.speed_mps[0])
    vehicle.wheel_speeds_mps = [vehicle.forward_mps] * 4
    steering_deg = drive_force_n = 0.0
    states = []
    references = (plan.speed_mps, np.gradient(plan.speed_mps, STEP_S), plan.accel_lat_mps2)
    for target_mps, long_mps2, lat_mps2, friction in zip(
        *(column.tolist() for column in (*references, plan.friction)), strict=True
    ):
        speed_mps = max(vehicle.forward_mps, 5)
        if abs(vehicle.left_mps) > _MAX_SIDESLIP_RAD * speed_mps:
            break
        wheels_rad = lat_mps2 * (
            parameters.wheelbase_m / speed_mps**2 + parameters.understeer_rad_per_mps2
        )
        # The driver countersteers in a skid, and releases the pedal when a wheel spins or locks.
        sideslip_rate_rps = vehicle.yaw_rate_rps - vehicle.accel_lat_mps2 / speed_mps
        wheels_rad -= math.copysign(max(abs(sideslip_rate_rps) - 0.08, 0), sideslip_rate_rps) * 0.4
        target_deg = math.degrees(min(max(wheels_rad, -0.6), 0.6)) * parameters.steering_ratio
        steering_deg += (target_deg - steering_deg) * STEP_S / _STEERING_LAG_S
        slip = (
            max(abs(tread - vehicle.forward_mps) for tread in vehicle.wheel_speeds_mps) / speed_mps
        )
        long_mps2 += min(max(0.5 * (target_mps - vehicle.forward_mps), -0.5), 0.5)
        target_n = (
            parameters.mass_kg * (long_mps2 + 0.12) + parameters.drag_n_per_mps2 * speed_mps**2
        )
        drive_force_n += (target_n * (slip < _LOCKING_SLIP) - drive_force_n) * STEP_S / _PEDAL_LAG_S
        loads_n = vehicle.compute_wheel_loads_n()
        vehicle.step(steering_deg, drive_force_n, friction)
        body = (vehicle.accel_long_mps2, vehicle.accel_lat_mps2, steering_deg, vehicle.yaw_rate_rps)
        states.append((*vehicle.wheel_speeds_mps, *body, *vehicle.tyre_forces_n, *loads_n))
    trace = np.array(states)
    trace[:, 4:6] *= np.add(sensors.tilt_gradients, 1)
    trace[:, 7] = np.degrees(trace[:, 7])
    time_s, friction = np.arange(len(trace)) * STEP_S, plan.friction[: len(trace)]
    force_n, load_n = trace[:, 8:].reshape(-1, 2, 2, 2).sum(axis=2).swapaxes(0, 1)
    signals = _simulate_sensors(time_s, trace[:, :8], sensors, rng)
    return SimulatedRun(signals, time_s, friction, force_n / (friction * load_n + 1e-9))


def _simulate_sensors(
    time_s: Floats, true_values: Floats, sensors: SensorModel, rng: np.random.Generator
) -> dict[str, Signal]:
    sample_times_s = []
    for rate_hz in sensors.rates_hz:
        cycle_s = np.arange(rng.random() / rate_hz, time_s[-1], 1 / rate_hz)
        sample_times_s.append(cycle_s + rng.normal(0, 0.0004, len(cycle_s)))
    delays_s = rng.uniform(0, sensors.max_delay_s, len(sample_times_s))
    signals = {}
    names = FRICTION_SOURCES if sensors.has_yaw_rate else FRICTION_SOURCES[:-1]
    for name, truth, sensor_index in zip(
        names, true_values.T, (0, 0, 0, 0, 1, 1, 2, 3), strict=False
    ):
        values = np.interp(sample_times_s[sensor_index] - delays_s[sensor_index], time_s, truth)
        values *= rng.normal(1, sensors.gain_error_stds[sensor_index])
        values += rng.normal(
            rng.normal(0, sensors.bias_stds[sensor_index]),
            sensors.noise_stds[sensor_index],
            len(values),
        )
        step = sensors.resolutions[sensor_index]
        signals[name] = Signal(name, sample_times_s[sensor_index], np.rint(values / step) * step)
    return signals


# Maps times to normalized longitudinal and lateral accelerations, each within [-1, 1].
Manoeuvre = Callable[[Floats, np.random.Generator], tuple[Floats, Floats]]


def build_manoeuvre_plan(
    manoeuvre: Manoeuvre,
    speed_mps: float,
    friction: Floats,
    peak_utilization: float,
    rng: np.random.Generator,
) -> ManoeuvrePlan:
    """Scale `manoeuvre` so that its peaks use `peak_utilization` of the road's friction."""
    time_s = np.arange(len(friction)) * STEP_S
    forward, leftward = manoeuvre(time_s, rng)
    envelope_mps2 = (
        np.clip(time_s - rng.uniform(1, 3), 0, 1) * peak_utilization * STANDARD_GRAVITY_MPS2
    )
    # The lower friction limits acceleration, since both wheels of an axle get the same torque.
    long_mps2 = np.minimum(forward * envelope_mps2 * friction.min(axis=1), 4)
    speeds_mps = speed_mps + np.cumsum(long_mps2) * STEP_S
    return ManoeuvrePlan(
        np.clip(speeds_mps, 1, 42), leftward * envelope_mps2 * friction.mean(axis=1), friction
    )
