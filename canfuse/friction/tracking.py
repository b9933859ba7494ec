"""Friction estimation from signals: offline for a whole drive, or online step by step."""

from collections.abc import Mapping

import numpy as np

from canfuse.arrays import Floats
from canfuse.friction.estimator import Estimator, estimate_with_filter
from canfuse.friction.filter.causal_pass import FilterPass
from canfuse.friction.filter.kalman import FrictionFilterBank
from canfuse.friction.filter.measurements import Measurement, compute_moving_averages
from canfuse.friction.filter.outputs import OUTPUTS
from canfuse.friction.observability import MEMORY_STEPS, backfill_estimates
from canfuse.friction.refinement import refine_estimates
from canfuse.progress import Progress
from canfuse.signals.series import Signal
from canfuse.vehicle.dynamics import VehicleParameters


def estimate_offline(
    causal: FilterPass,
    vehicle: VehicleParameters,
    estimator: Estimator = estimate_with_filter,
    progress: Progress | None = None,
) -> Floats:
    """Return non-causal estimates, (steps, 4): left and right friction, then uncertainties.

    A network's are not refined, since it was fitted on the causal outputs.
    """
    if estimator is estimate_with_filter:
        return refine_estimates(causal, vehicle, progress or Progress())
    return backfill_estimates(causal.outputs, estimator(causal.outputs))


class OnlineEstimator:
    """The causal estimator: `estimate_offline` without backfilling and refinement."""

    def __init__(self, vehicle: VehicleParameters, estimator: Estimator) -> None:
        self._filter = FrictionFilterBank(vehicle)
        self._estimator = estimator
        self._outputs = np.full((MEMORY_STEPS, len(OUTPUTS)), np.nan)

    def update(self, signals: Mapping[str, Signal], time_s: Floats) -> Floats:
        """Return the estimates at the last of `time_s`, which continues the previous call's."""
        new_outputs = [
            self._filter.step(Measurement(*row)) for row in compute_moving_averages(signals, time_s)
        ]
        self._outputs = np.vstack((self._outputs, *new_outputs))[-MEMORY_STEPS:]
        return self._estimator(self._outputs)[-1]
