"""The measurement vector: moving averages of the source signals, one per PERIOD_S."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from canfuse.arrays import Bools, Floats, Ints
from canfuse.signals.series import Signal
from canfuse.signals.standard import FRICTION_SOURCES

PERIOD_S = 0.125
# A lower rate undersamples the steering response, and the error looks like slip.
MIN_RATE_HZ = 7.5

REQUIRED_SIGNALS = FRICTION_SOURCES[:-1]  # Without the yaw rate, the wheel speeds give it.
WHEELS = slice(0, 4)
ACCEL_LONG, ACCEL_LAT, STEERING, YAW_RATE = range(4, 8)
_TIME_TOLERANCE_S = 1e-6
_MAX_MAGNITUDES = (120, 120, 120, 120, 19, 19, 1000, 120)  # Larger values are sensor fault codes.


class Measurement(NamedTuple):
    """One filter step's inputs. Each field has one value per FRICTION_SOURCES entry."""

    values: Floats  # Means over the period around the step.
    derivatives: Floats  # Per second.
    resolutions: Floats  # The quantization step.
    sample_intervals_s: Floats  # The 75th percentile.


def compute_step_times_s(start_s: float, end_s: float) -> Floats:
    """Return multiples of PERIOD_S in log time, so that live and offline steps coincide."""
    first, last = math.ceil(start_s / PERIOD_S + 0.5), math.floor(end_s / PERIOD_S - 0.5)
    return np.arange(first, last + 1) * PERIOD_S


def find_covered_times_s(signal: Signal) -> Floats:
    """Return the step times within two periods of a sample, so that long gaps cost nothing."""
    steps = np.unique(np.rint(signal.time_s / PERIOD_S))
    return np.unique(steps[:, None] + np.arange(-2, 3)) * PERIOD_S


def compute_moving_averages(signals: Mapping[str, Signal], time_s: Floats) -> Floats:
    """Return the fields of a Measurement, (times, 4, sources). NaN in gaps and absent signals."""
    rows = np.full((len(time_s), 4, len(FRICTION_SOURCES)), np.nan)
    for column, name in enumerate(FRICTION_SOURCES):
        signal = signals.get(name)
        if (
            signal
            and len(signal := signal.select_rows(np.abs(signal.values) < _MAX_MAGNITUDES[column]))
            > 1
        ):
            first_half, second_half = _compute_half_period_means(signal, time_s)
            rows[:, 0, column] = (first_half + second_half) / 2
            rows[:, 1, column] = (second_half - first_half) / (PERIOD_S / 2)
            levels = np.unique(signal.values.round(6))
            rows[:, 2, column] = np.diff(levels).min() if len(levels) > 1 else np.nan
            rows[:, 3, column] = np.quantile(np.diff(signal.time_s), 0.75)
    return rows


def _compute_half_period_means(signal: Signal, time_s: Floats) -> Floats:
    """Return the exact means of the linear interpolant over the half periods around `time_s`."""
    sample_time_s, values = signal.time_s, signal.values.astype(np.float64)
    intervals_s = np.diff(sample_time_s)
    integral = np.concatenate(([0], np.cumsum(intervals_s * (values[1:] + values[:-1]) / 2)))
    edges_s = time_s + np.array([[-0.5], [0], [0.5]]) * PERIOD_S
    left_index = np.clip(np.searchsorted(sample_time_s, edges_s) - 1, 0, len(intervals_s) - 1)
    partial_mean = (values[left_index] + np.interp(edges_s, sample_time_s, values)) / 2
    edge_integrals = integral[left_index] + (edges_s - sample_time_s[left_index]) * partial_mean
    means = np.diff(edge_integrals, axis=0) / (PERIOD_S / 2)
    gaps = np.concatenate(([0], np.cumsum(intervals_s > min(signal.gap_s, 2 / MIN_RATE_HZ))))
    is_inside = (edges_s[0] > sample_time_s[0] - _TIME_TOLERANCE_S) & (
        edges_s[2] < sample_time_s[-1] + _TIME_TOLERANCE_S
    )
    gaps_before: Ints = gaps[left_index[0]]
    gaps_after: Ints = gaps[left_index[2] + 1]
    is_covered: Bools = is_inside & (gaps_after == gaps_before)
    return np.where(is_covered, means, np.nan)
