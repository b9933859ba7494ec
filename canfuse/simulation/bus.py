"""The simulated CAN bus: noisy, quantized sensor values in messages with timing jitter."""

from collections.abc import Iterator

import numpy as np

from canfuse.arrays import Floats
from canfuse.bus.dbc import load_dbc
from canfuse.logs.frames import EXTENDED
from canfuse.simulation.driver import Trip
from canfuse.simulation.scenario import Scenario
from canfuse.units import STANDARD_GRAVITY_MPS2
from canfuse.vehicle.dynamics import STEP_S
from canfuse.vehicle.profile import get_builtin_directory

_PERIODS_S = {
    "SIM_STEERING": 0.01,
    "SIM_INERTIAL": 0.01,
    "SIM_WHEELS": 0.02,
    "SIM_CONTROLS": 0.05,
    "SIM_BATTERY": 0.1,
}
_JITTER_S = 0.0004
_FULL_PEDAL_N = 5000
_BLOCK_S = 60


def generate_bus_frames(scenario: Scenario, trip: Trip) -> Iterator[tuple[float, int, bytes]]:
    """Yield (time_s, id, payload) in time order, encoded by cantools as an independent encoder."""
    rng = scenario.create_rng("bus")
    messages = load_dbc(get_builtin_directory() / "simulator.dbc").messages.values()
    phases_s = {name: rng.uniform(0.002, period_s) for name, period_s in _PERIODS_S.items()}
    sensors = _SensorSimulator(trip, rng)
    for start_s in np.arange(0, trip.time_s[-1], _BLOCK_S):
        block = []
        for message in messages:
            period_s = _PERIODS_S[message.name]
            time_s = start_s + phases_s[message.name] + period_s * np.arange(_BLOCK_S / period_s)
            time_s = time_s[time_s < trip.time_s[-1]]
            time_s = time_s + rng.normal(0, _JITTER_S, len(time_s))
            values_by_name = sensors.read(message.name, time_s)
            raw = {
                signal.name: np.rint(values_by_name[signal.name] / signal.scale)
                .astype(int)
                .tolist()
                for signal in message.signals
            }
            can_id = message.frame_id | EXTENDED * message.is_extended_frame
            for frame_time_s, *values in zip(time_s.tolist(), *raw.values(), strict=True):
                fields = dict(zip(raw, values, strict=True))
                block.append(
                    (frame_time_s, can_id, message.encode(fields, scaling=False, strict=False))
                )
        yield from sorted(block)


class _SensorSimulator:
    def __init__(self, trip: Trip, rng: np.random.Generator) -> None:
        self._trip = trip
        self._rng = rng
        self._steering_rate_dps = np.gradient(trip.steering_deg, STEP_S)
        self._gyro_bias_rps = rng.normal(0, 0.002)
        self._wheel_speed_gains = rng.normal(1, 0.002, 4)

    def read(self, message: str, time_s: Floats) -> dict[str, Floats]:
        trip = self._trip

        def sample_sensor(truth: Floats, noise_std: float = 0.0) -> Floats:
            true_values = np.interp(time_s, trip.time_s, truth)
            return true_values + self._rng.normal(0, noise_std, len(time_s))

        if message == "SIM_STEERING":
            angle_deg = sample_sensor(trip.steering_deg, 0.04)
            return {
                "ANGLE": np.abs(angle_deg),
                "ANGLE_IS_RIGHT": 1.0 * (angle_deg < 0),
                "RATE": sample_sensor(self._steering_rate_dps, 0.6),
                "COUNTER": np.arange(len(time_s)) % 16.0,
            }
        if message == "SIM_INERTIAL":
            return {
                "YAW_RATE": sample_sensor(trip.yaw_rate_rps, 0.0015) + self._gyro_bias_rps,
                "ACCEL_FORWARD": sample_sensor(trip.accel_long_mps2, 0.06),
                "ACCEL_RIGHT": -sample_sensor(trip.accel_lat_mps2, 0.06) / STANDARD_GRAVITY_MPS2,
            }
        if message == "SIM_WHEELS":
            names = ("FRONT_LEFT", "FRONT_RIGHT", "REAR_LEFT", "REAR_RIGHT")
            speeds_kph = (3.6 * sample_sensor(wheel, 0.015) for wheel in trip.wheel_mps.T)
            # A wheel speed encoder gives no pulses at very low speed.
            return {
                name: np.where(speed_kph > 0.4, gain * speed_kph, 0)
                for name, gain, speed_kph in zip(
                    names, self._wheel_speed_gains, speeds_kph, strict=True
                )
            }
        drive_force_n = sample_sensor(trip.drive_force_n)
        if message == "SIM_CONTROLS":
            return {
                "ACCELERATOR": np.clip(100 * drive_force_n / _FULL_PEDAL_N, 0, 100),
                "BRAKE": 1.0 * (drive_force_n < -100),
                "BLINKER": 1.0
                * trip.blinker[(time_s / STEP_S).astype(int).clip(0, len(trip.blinker) - 1)],
            }
        power_w = 600 + drive_force_n * sample_sensor(trip.speed_mps) * np.where(
            drive_force_n > 0, 1.12, 0.6
        )
        current_a = power_w / 390 + self._rng.normal(0, 0.4, len(time_s))
        return {"VOLTAGE": 398 - 0.002 * time_s - 0.08 * current_a, "CURRENT": current_a}
