"""The friction benchmark's runs: the paper's cases, and a held-out test distribution."""

import math
from dataclasses import replace

import numpy as np

from canfuse.friction.training import scenarios
from canfuse.friction.training.runs import (
    ManoeuvrePlan,
    SensorModel,
    build_manoeuvre_plan,
    compute_plan_times_s,
    simulate_plan,
)
from canfuse.friction.training.tyres import compute_pacejka_saturation
from canfuse.signals.standard import FRICTION_SOURCES
from canfuse.simulation.driver import generate_bandlimited_noise
from canfuse.units import STANDARD_GRAVITY_MPS2
from canfuse.vehicle.dynamics import VehicleModel, VehicleParameters

# Between and beyond the training values.
SPEEDS_MPS = (11.0, 17.0, 23.0, 29.0, 35.0)
FRICTIONS = np.arange(0.15, 1.1, 0.1)
MISMATCHED_WHEELS = ((0,), (1,), (2,), (3,), (0, 1), (2, 3))  # Each wheel, and each axle.


def generate_lane_changes(time_s, rng):
    """Generate double lane changes separated by straight driving."""
    phase = time_s / rng.uniform(2.2, 3.5) % 3.2
    return 0 * time_s, np.sin(math.tau * phase) * np.select([phase < 1, phase < 2], [1, -1])


def generate_sine_sweep(time_s, rng):
    return 0 * time_s, np.sin(math.tau * (0.1 * time_s + rng.uniform(0.008, 0.016) * time_s**2))


def generate_braking_in_bends(time_s, rng):
    phase = math.tau * time_s / rng.uniform(5, 8)
    return -0.7 * np.sin(phase), 0.75 * np.tanh(3 * np.sin(phase / 2 + rng.uniform(0, 1)))


def generate_winding_road(time_s, rng):
    forward, leftward = (
        np.tanh(generate_bandlimited_noise(rng, time_s, 0.08, 0.5)) for _ in range(2)
    )
    return 0.5 * forward, leftward


MANOEUVRES = (
    generate_lane_changes,
    generate_sine_sweep,
    generate_braking_in_bends,
    generate_winding_road,
)


def simulate_test_run(kind, seed, run_index):
    """Simulate one test run. `kind` is a key of `benchmarks.friction.RUN_COUNTS`.

    other_tyres is other cars on Pacejka tyres, and pacejka is the paper's car on them. gentle is
    other_tyres on dry roads, half of them with degraded sensors.
    """
    rng = np.random.default_rng([seed, run_index, *kind.encode()])
    is_gentle = kind == "gentle"
    plan = build_manoeuvre_plan(
        MANOEUVRES[run_index % len(MANOEUVRES)],
        rng.uniform(6, 30) if is_gentle else rng.choice(SPEEDS_MPS),
        scenarios.sample_road_friction(FRICTIONS[-3:] if is_gentle else FRICTIONS, rng),
        rng.uniform(0.1, 0.3) if is_gentle else rng.uniform(0.3, 1.1),
        rng,
    )
    car = VehicleModel()
    if kind in ("other_cars", "other_tyres", "gentle"):
        car = VehicleModel(scenarios.perturb_vehicle(VehicleParameters(), rng))
    if kind in ("pacejka", "other_tyres", "gentle"):
        car.tyre_saturation = compute_pacejka_saturation
    is_degraded = kind == "poor_bus" or (is_gentle and rng.random() < 0.5)
    sensors = scenarios.sample_degraded_sensors(rng) if is_degraded else SensorModel()
    run = simulate_plan(car, plan, sensors, rng)
    if kind == "spare_wheel":
        wheel_indices = MISMATCHED_WHEELS[rng.integers(len(MISMATCHED_WHEELS))]
        scale = 1 + rng.choice((-1, 1)) * rng.uniform(0.05, 0.08)
        return replace(run, signals=scale_wheel_speeds(run.signals, wheel_indices, scale))
    return run


def scale_wheel_speeds(signals, wheel_indices, scale):
    """Return `signals` as if these wheels had another rolling radius."""
    names = [FRICTION_SOURCES[index] for index in wheel_indices]
    return signals | {n: replace(signals[n], values=scale * signals[n].values) for n in names}


def simulate_friction_step(speed_kph, initial_friction, final_friction, change_s, rng):
    """Simulate 20 s of lane changes and 30 s of slalom, with a friction step at `change_s`."""
    time_s = compute_plan_times_s(50)
    friction = np.where(time_s < change_s, initial_friction, final_friction)
    shape = np.where(
        time_s < 20, generate_lane_changes(time_s, rng)[1], _generate_serpentine(time_s)
    )
    return _simulate_paper_run(
        speed_kph / 3.6 + 0 * time_s, shape, np.column_stack([friction] * 2), rng
    )


def simulate_split_friction(is_steady, rng):
    """Simulate a 20 s slalom with friction 0.8 on the left and 0.2 on the right."""
    time_s = compute_plan_times_s(20)
    speed_kph = 60 + 0 * time_s if is_steady else 0.7 + 94.3 * np.cos(math.pi * time_s / 40) ** 2
    return _simulate_paper_run(
        speed_kph / 3.6, _generate_serpentine(time_s), np.tile([0.8, 0.2], (len(time_s), 1)), rng
    )


def _generate_serpentine(time_s):
    return np.sin(math.tau * time_s / 4)


def _simulate_paper_run(speed_mps, shape, friction, rng):
    """Simulate at a peak utilization of 0.8, since the paper states no steering amplitude."""
    lat_mps2 = 0.8 * STANDARD_GRAVITY_MPS2 * friction.mean(axis=1) * shape
    return simulate_plan(
        VehicleModel(), ManoeuvrePlan(speed_mps, lat_mps2, friction), SensorModel(), rng
    )
