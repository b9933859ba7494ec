"""Fitting a friction estimator for a vehicle on simulated runs."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from canfuse.arrays import Bools, Floats
from canfuse.errors import InputError
from canfuse.friction.estimator import (
    FORMAT_VERSION,
    SIDES,
    FrictionEstimator,
    Scaling,
    SideModule,
    list_side_inputs,
    select_outputs,
)
from canfuse.friction.filter.causal_pass import FilterPass, filter_signals
from canfuse.friction.filter.outputs import CANDIDATES
from canfuse.friction.observability import is_observable
from canfuse.friction.ranking import rank_candidates
from canfuse.friction.training.levenberg_marquardt import TrainingSchedule, fit_network
from canfuse.friction.training.runs import SimulatedRun
from canfuse.friction.training.scenarios import simulate_training_run
from canfuse.progress import Progress
from canfuse.vehicle.dynamics import VehicleParameters

RUN_COUNT = 120
_MIN_SAMPLE_COUNT = 100


@dataclass(frozen=True)
class FrictionSamples:
    """Filter outputs on simulated runs with the ground truth, whose arrays are (steps, 2)."""

    outputs: Floats
    friction: Floats
    utilization: Floats
    observable_mask: Bools

    @classmethod
    def from_pass(cls, causal: FilterPass, run: SimulatedRun) -> Self:
        truth = run.interpolate_truth(causal.time_s)
        return cls(causal.outputs, *truth, is_observable(causal.outputs))

    @classmethod
    def from_parts(cls, parts: list[Self]) -> Self:
        return cls(*map(np.vstack, zip(*(vars(part).values() for part in parts), strict=True)))

    def select_observable(self, side: int) -> tuple[Floats, Floats]:
        """Return the outputs and true friction at the steps where `side` is observable."""
        rows = self.observable_mask[:, side]
        return self.outputs[rows], self.friction[rows, side]


def simulate_training_samples(
    vehicle: VehicleParameters, seed: int, run_count: int, progress: Progress
) -> FrictionSamples:
    progress.start_stage("Simulating training runs", run_count)
    parts = []
    for index in range(run_count):
        run = simulate_training_run(vehicle, seed, index)
        parts.append(FrictionSamples.from_pass(filter_signals(run.signals, vehicle), run))
        progress.add_progress()
    return FrictionSamples.from_parts(parts)


def fit_estimator(
    vehicle: VehicleParameters,
    seed: int,
    progress: Progress,
    run_count: int = RUN_COUNT,
    schedule: TrainingSchedule | None = None,
) -> FrictionEstimator:
    """Fit both sides' networks. The result is deterministic in `vehicle` and `seed`."""
    samples = simulate_training_samples(vehicle, seed, run_count, progress)
    schedule = schedule or TrainingSchedule()
    if samples.observable_mask.sum(axis=0).min() < _MIN_SAMPLE_COUNT:
        raise InputError(
            f"The simulated runs have fewer than {_MIN_SAMPLE_COUNT} observable samples.",
            hint="Check the profile's [chassis].",
        )
    progress.start_stage("Fitting the RBF networks", len(SIDES) * schedule.steps)
    rng = np.random.default_rng(seed)
    left, right = (
        fit_module(
            *samples.select_observable(index), list_side_inputs(side), schedule, rng, progress
        )
        for index, side in enumerate(SIDES)
    )
    rows = samples.observable_mask.all(axis=1)
    candidates = select_outputs(samples.outputs[rows], CANDIDATES)
    ranking = rank_candidates(candidates, samples.friction[rows].mean(axis=1))
    return FrictionEstimator(FORMAT_VERSION, seed, run_count, vehicle, ranking, left, right)


def fit_scaling(outputs: Floats, names: tuple[str, ...]) -> Scaling:
    inputs = select_outputs(outputs, names)
    return Scaling(
        names, _to_rounded_list(inputs.mean(axis=0)), _to_rounded_list(inputs.std(axis=0) + 1e-5)
    )


def fit_module(
    outputs: Floats,
    friction: Floats,
    names: tuple[str, ...],
    schedule: TrainingSchedule,
    rng: np.random.Generator,
    progress: Progress,
) -> SideModule:
    scaling = fit_scaling(outputs, names)
    network = fit_network(scaling(outputs), friction, schedule, rng, progress)
    centres, inverse_widths = (
        list(map(_to_rounded_list, matrix)) for matrix in (network.centres, network.inverse_widths)
    )
    return SideModule(scaling, _to_rounded_list(network.weights), centres, inverse_widths)


def _to_rounded_list(values: Floats) -> list[float]:
    return values.round(6).tolist()
