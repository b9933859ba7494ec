"""Friction runs on the multi-body model of `commonroad-vehicle-models` (Althoff and Würsching).

It has 29 states, with suspension, camber and combined-slip Pacejka 2002 tyres, and the measured
parameters of three vehicles. Its axes follow SAE J670, so right is positive.
"""

import copy
import functools
import inspect
import math
from pathlib import Path

import numpy as np
from vehiclemodels.init_mb import init_mb
from vehiclemodels.vehicle_dynamics_mb import vehicle_dynamics_mb
from vehiclemodels.vehicle_parameters import setup_vehicle_parameters

from benchmarks.friction_runs import FRICTIONS, MANOEUVRES, SPEEDS_MPS
from benchmarks.harness import ROOT
from canfuse.friction.training import scenarios
from canfuse.friction.training.runs import (
    SensorModel,
    SimulatedRun,
    build_manoeuvre_plan,
    simulate_plan,
)
from canfuse.signals.series import Signal
from canfuse.signals.standard import FRICTION_SOURCES
from canfuse.storage.atomic import write_file_atomically
from canfuse.storage.cache import compute_digest
from canfuse.units import STANDARD_GRAVITY_MPS2
from canfuse.vehicle.dynamics import STEP_S, VehicleModel, VehicleParameters

VEHICLE_IDS = (1, 2, 3)  # Ford Escort, BMW 320i and VW Vanagon.
_MIN_SPEED_MPS = 6.0
_CACHE_DIRECTORY = ROOT / ".multibody_cache"
_load_parameters = functools.cache(setup_vehicle_parameters)


class MultiBodyVehicle(VehicleModel):
    """The multi-body model behind the interface that `simulate_plan` drives."""

    def __init__(self, vehicle_id, speed_mps):
        self._model = model = copy.deepcopy(_load_parameters(vehicle_id))
        model.longitudinal.v_max = math.inf
        # Only the simulated driver reads these. Its tyres' stiffness is proportional to load.
        stiffness_n = -model.tire.p_ky1 * model.m * STANDARD_GRAVITY_MPS2 / 2 / (model.a + model.b)
        super().__init__(
            VehicleParameters(
                mass_kg=model.m,
                front_axle_m=model.a,
                rear_axle_m=model.b,
                front_cornering_n=stiffness_n * model.b,
                rear_cornering_n=stiffness_n * model.a,
                drag_n_per_mps2=0,
            )
        )
        self._state = init_mb([0, 0, 0, speed_mps, 0, 0, 0], model)

    def step(self, steering_deg, traction_n, friction=(0.9, 0.9)):
        """Integrate by forward Euler. All four tyres share the left side's `friction`."""
        model, state = self._model, self._state
        model.tire.p_dx1 = model.tire.p_dy1 = friction[0]
        target_rad = -math.radians(steering_deg) / self.parameters.steering_ratio
        inputs = [(target_rad - state[2]) / STEP_S, traction_n / model.m]
        # Wheel spin is stiff, with a time constant that is proportional to the speed.
        substep_count = max(math.ceil(40 / max(state[3], 2)), 3)
        for _ in range(substep_count):
            rates = vehicle_dynamics_mb(state, inputs, model)
            state = [
                x + rate * STEP_S / substep_count for x, rate in zip(state, rates, strict=True)
            ]
        self._state = state
        self.forward_mps, self.left_mps, self.yaw_rate_rps = state[3], -state[10], -state[5]
        self.wheel_speeds_mps = [model.R_w * spin_rps for spin_rps in state[23:27]]
        long_mps2, lat_mps2 = rates[3] - state[5] * state[10], -rates[10] - state[5] * state[3]
        # The accelerometer pitches and rolls with the body.
        self.accel_long_mps2 = long_mps2 + STANDARD_GRAVITY_MPS2 * math.sin(state[8])
        self.accel_lat_mps2 = lat_mps2 + STANDARD_GRAVITY_MPS2 * math.sin(state[6])
        # The model does not return its tyre forces, so both sides get the vehicle's utilization.
        demand = math.hypot(long_mps2, lat_mps2) / STANDARD_GRAVITY_MPS2
        self.tyre_forces_n = [demand * load_n for load_n in self.compute_wheel_loads_n()]


def simulate_multibody_run(seed, run_index, *, is_dry):
    """Simulate one run. A dry run has friction of 0.85 or more, and is mostly gentle."""
    rng = np.random.default_rng([seed, run_index, is_dry, *b"multibody"])
    friction = scenarios.sample_road_friction(FRICTIONS[-3:] if is_dry else FRICTIONS, rng)
    friction[:, 1] = friction[:, 0]
    vehicle_id = VEHICLE_IDS[run_index % len(VEHICLE_IDS)]
    # The model has no wheel lift-off, which the van reaches at about 0.7 g.
    max_utilization = min(1.0, 0.7 / friction.max()) if vehicle_id == 3 else 1.0
    plan = build_manoeuvre_plan(
        MANOEUVRES[run_index % len(MANOEUVRES)],
        rng.choice(SPEEDS_MPS),
        friction,
        rng.uniform(0.1, 0.5) if is_dry else rng.uniform(0.5, max_utilization),
        rng,
    )
    np.maximum(plan.speed_mps, _MIN_SPEED_MPS, out=plan.speed_mps)
    vehicle = MultiBodyVehicle(vehicle_id, float(plan.speed_mps[0]))
    return simulate_plan(vehicle, plan, SensorModel(), rng)


def load_multibody_run(seed, run_index, *, is_dry):
    """Return `simulate_multibody_run`'s result, cached until the code that simulates it changes."""
    functions = (simulate_multibody_run, simulate_plan, MANOEUVRES[0], vehicle_dynamics_mb)
    sources = [Path(inspect.getfile(item)).read_text("utf-8") for item in (*functions, scenarios)]
    path = _CACHE_DIRECTORY / f"{compute_digest((sources, seed, run_index, is_dry))}.npz"
    if not path.exists():
        run = simulate_multibody_run(seed, run_index, is_dry=is_dry)
        arrays = {name: (signal.time_s, signal.values) for name, signal in run.signals.items()}
        truth = np.column_stack((run.time_s, run.friction, run.utilization))
        path.parent.mkdir(parents=True, exist_ok=True)
        with write_file_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            np.savez(file, truth=truth, **arrays)
    with np.load(path) as arrays:
        signals = {name: Signal(name, *arrays[name]) for name in FRICTION_SOURCES}
        truth = arrays["truth"]
    return SimulatedRun(signals, truth[:, 0], truth[:, 1:3], truth[:, 3:])
