"""Running the filter bank over recorded signals."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from canfuse.arrays import Floats
from canfuse.friction.filter.kalman import FrictionFilterBank
from canfuse.friction.filter.measurements import (
    REQUIRED_SIGNALS,
    Measurement,
    compute_moving_averages,
    find_covered_times_s,
)
from canfuse.friction.filter.outputs import OUTPUTS
from canfuse.progress import Progress
from canfuse.signals.series import Signal
from canfuse.vehicle.dynamics import VehicleParameters

_PROGRESS_STEPS = 100


class FilterPass(NamedTuple):
    """The causal filter's results and inputs, with one row per step."""

    time_s: Floats
    outputs: Floats
    calibrations: Floats  # From `FrictionFilterBank.get_calibration`.
    measurements: Floats


def filter_signals(
    signals: Mapping[str, Signal], vehicle: VehicleParameters, progress: Progress | None = None
) -> FilterPass:
    time_s, progress = find_covered_times_s(signals[REQUIRED_SIGNALS[0]]), progress or Progress()
    progress.start_stage("Estimating friction", len(time_s))
    measurements = compute_moving_averages(signals, time_s)
    outputs, calibrations = run_filter_bank(FrictionFilterBank(vehicle), measurements, progress)
    return FilterPass(time_s, outputs, calibrations, measurements)


def run_filter_bank(
    bank: FrictionFilterBank, measurements: Floats, progress: Progress
) -> tuple[Floats, Floats]:
    """Return the outputs and the calibration of `bank` after each row of `measurements`."""
    outputs = np.empty((len(measurements), len(OUTPUTS)))
    calibrations = np.empty((len(measurements), len(bank.get_calibration())))
    for step, row in enumerate(measurements):
        outputs[step] = bank.step(Measurement(*row))
        calibrations[step] = bank.get_calibration()
        if step % _PROGRESS_STEPS == 0:
            progress.add_progress(min(_PROGRESS_STEPS, len(measurements) - step))
    return outputs, calibrations
