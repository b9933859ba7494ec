"""The training distribution: manoeuvres, roads, vehicles and sensors."""

import math
from dataclasses import replace

import numpy as np

from canfuse.arrays import Floats
from canfuse.friction.training.runs import (
    Manoeuvre,
    SensorModel,
    SimulatedRun,
    build_manoeuvre_plan,
    compute_plan_times_s,
    simulate_plan,
)
from canfuse.friction.training.tyres import sample_tyre_model
from canfuse.vehicle.dynamics import VehicleModel, VehicleParameters

RUN_S = 20.0
_RNG_STREAM_KEY = b"lesson"  # Changing it changes every fitted estimator.
# Discrete values, so that a test set can use others.
SPEEDS_MPS = (8.0, 14.0, 20.0, 26.0, 32.0)
FRICTIONS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 1.1)


def _sample_sinusoid(
    time_s: Floats, rng: np.random.Generator, low_hz: float, high_hz: float
) -> Floats:
    return np.sin(math.tau * (rng.uniform(low_hz, high_hz) * time_s + rng.random()))


def generate_slalom(time_s: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
    return 0 * time_s, _sample_sinusoid(time_s, rng, 0.15, 0.5)


def generate_bends(time_s: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
    return 0 * time_s, np.clip(2 * _sample_sinusoid(time_s, rng, 0.05, 0.1), -1, 1)


def generate_stop_and_go(time_s: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
    return np.clip(2 * _sample_sinusoid(time_s, rng, 0.15, 0.3), -1, 1), 0 * time_s


def generate_slalom_with_pedals(time_s: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
    return 0.5 * _sample_sinusoid(time_s, rng, 0.08, 0.2), 0.9 * _sample_sinusoid(
        time_s, rng, 0.15, 0.5
    )


MANOEUVRES: tuple[Manoeuvre, ...] = (
    generate_slalom,
    generate_bends,
    generate_stop_and_go,
    generate_slalom_with_pedals,
)


def sample_road_friction(values: Floats, rng: np.random.Generator) -> Floats:
    """Return (steps, 2) friction: uniform (50%), with a step change (25%) or split-mu (25%)."""
    time_s = compute_plan_times_s(RUN_S)[:, None]
    first, second = rng.choice(values, 2, replace=False)
    kind = rng.integers(4)
    is_joined = time_s > rng.uniform(0.35, 0.65) * RUN_S
    is_second = (kind == 0) & is_joined | (kind == 1) & np.array([False, True])
    return np.asarray(np.where(is_second, second, first), float)


def perturb_vehicle(vehicle: VehicleParameters, rng: np.random.Generator) -> VehicleParameters:
    """Return randomized parameters, which the filter does not receive."""

    def sample_factor(max_ratio: float) -> float:
        return float(max_ratio ** rng.uniform(-1, 1))

    mass_factor = sample_factor(1.3)
    length_factor = sample_factor(1.12)
    stiffness_factor = 1.25 * sample_factor(1.5)
    front_m = vehicle.front_axle_m * length_factor * rng.uniform(0.95, 1.25)
    return replace(
        vehicle,
        mass_kg=vehicle.mass_kg * mass_factor,
        yaw_inertia_kgm2=vehicle.yaw_inertia_kgm2
        * mass_factor
        * length_factor**2
        * rng.uniform(0.9, 1.6),
        front_axle_m=front_m,
        rear_axle_m=max(vehicle.wheelbase_m * length_factor - front_m, front_m),
        mass_height_m=vehicle.mass_height_m * sample_factor(1.15),
        track_m=vehicle.track_m * rng.uniform(0.9, 1.02),
        front_cornering_n=vehicle.front_cornering_n * mass_factor * stiffness_factor,
        rear_cornering_n=vehicle.rear_cornering_n
        * mass_factor
        * stiffness_factor
        * rng.uniform(1, 1.3),
        slip_stiffness_n=vehicle.slip_stiffness_n * mass_factor * 1.2 * sample_factor(1.5),
        steering_ratio=vehicle.steering_ratio * sample_factor(1.15),
        front_drive_share=rng.choice((0.0, 0.5, 1.0)).item(),
        front_brake_share=rng.uniform(0.62, 0.78),
        load_sensitivity=rng.uniform(0, 0.8),
    )


def sample_degraded_sensors(rng: np.random.Generator) -> SensorModel:
    """Return sensors with lower rates and resolution, more noise and delay, half with no gyro."""
    nominal = SensorModel()
    return replace(
        nominal,
        rates_hz=tuple(rng.choice((10.0, 20.0, 25.0), 4)),
        noise_stds=tuple(nominal.noise_stds * rng.uniform(1, 2, 4)),
        resolutions=(0.1 / 3.6, 0.1, 1.5, 0.5),
        max_delay_s=0.03,
        has_yaw_rate=rng.random() < 0.5,
    )


def simulate_training_run(vehicle: VehicleParameters, seed: int, run_index: int) -> SimulatedRun:
    """Simulate one run, with domain randomization because a profile is never exact."""
    rng = np.random.default_rng([seed, run_index, *_RNG_STREAM_KEY])
    plan = build_manoeuvre_plan(
        MANOEUVRES[run_index % len(MANOEUVRES)],
        rng.choice(SPEEDS_MPS),
        sample_road_friction(np.array(FRICTIONS), rng),
        rng.uniform(0.3, 1.1),
        rng,
    )
    true_vehicle = perturb_vehicle(vehicle, rng) if rng.random() < 0.6 else vehicle
    true_vehicle = replace(true_vehicle, load_sensitivity=rng.uniform(0, 1))
    sensors = sample_degraded_sensors(rng) if rng.random() < 0.2 else SensorModel()
    sensors = replace(sensors, tilt_gradients=(rng.uniform(0, 0.05), rng.uniform(0, 0.13)))
    model = VehicleModel(true_vehicle, tyre_saturation=sample_tyre_model(rng))
    return simulate_plan(model, plan, sensors, rng)
