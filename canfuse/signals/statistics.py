"""Descriptive statistics of a signal over a time interval."""

import math
from dataclasses import dataclass

import numpy as np

from canfuse.signals.series import Signal


@dataclass(frozen=True)
class IntervalStatistics:
    """Unweighted statistics of the valid samples, in the signal's unit. NaN without samples."""

    sample_count: int = 0
    minimum: float = math.nan
    maximum: float = math.nan
    mean: float = math.nan
    standard_deviation: float = math.nan


def compute_statistics(signal: Signal, start_s: float, end_s: float) -> IntervalStatistics:
    """Return the statistics from `start_s` to `end_s`, both inclusive.

    The mean and deviation of a state or a heading have no linear meaning, and are NaN.
    """
    values = signal.slice_time(start_s, end_s).drop_invalid().values
    if not len(values):
        return IntervalStatistics()
    extremes = float(values.min()), float(values.max())
    if signal.kind != "measurement":
        return IntervalStatistics(len(values), *extremes)
    mean, deviation = np.mean(values, dtype=np.float64), np.std(values, dtype=np.float64)
    return IntervalStatistics(len(values), *extremes, float(mean), float(deviation))
