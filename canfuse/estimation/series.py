"""Assembling per-chunk measurements into signals on the uniform time grid of all estimates."""

from collections.abc import Iterable

import numpy as np
from scipy.ndimage import gaussian_filter1d

from canfuse.arrays import Floats, find_true_runs
from canfuse.signals.resample import resample
from canfuse.signals.series import Signal, estimate_gap_threshold_s, find_contiguous_intervals_s

RATE_HZ = 10
_MAX_HOLE_S = 1.1  # A shorter interval without a measurement is interpolated.


def build_time_grid_s(*signals: Signal) -> Floats:
    """Return the multiples of 1 / RATE_HZ that lie within any of `signals`, outside its gaps."""
    ticks = [
        np.arange(np.ceil(start_s * RATE_HZ - 1e-3), np.floor(end_s * RATE_HZ + 1e-3) + 1)
        for signal in signals
        for start_s, end_s in find_contiguous_intervals_s(signal.time_s, signal.gap_s)
    ]
    return np.unique(np.concatenate([np.empty(0), *ticks])) / RATE_HZ


def create_grid_signal(name: str, time_s: Floats, values: Floats) -> Signal:
    """Return the finite `values` on the grid `time_s` as a signal. A missing sample is a gap."""
    return Signal(name, time_s, values, gap_s=1.5 / RATE_HZ, rate_hz=RATE_HZ).drop_invalid()


def join_samples(name: str, parts: Iterable[Floats]) -> Signal:
    """Resample `parts`, each a row of times and a row of values. Of an overlap, use the earlier."""
    ordered = sorted((part for part in parts if part.size), key=lambda part: part[0, 0])
    time_s, values = np.hstack([np.empty((2, 0)), *ordered])
    is_new = time_s > np.append(-np.inf, np.maximum.accumulate(time_s))[:-1]
    gap_s = max(_MAX_HOLE_S, estimate_gap_threshold_s(time_s[is_new]) / 3)
    signal = Signal(name, time_s[is_new], values[is_new], gap_s=gap_s)
    grid_s = build_time_grid_s(signal)
    return create_grid_signal(name, grid_s, resample(signal, grid_s))


def smooth_finite_runs(values: Floats, sigma_samples: float) -> Floats:
    """Apply a Gaussian filter to each run of finite `values` by itself."""
    smoothed = values.copy()
    for start, end in find_true_runs(np.isfinite(values)):
        smoothed[start:end] = gaussian_filter1d(values[start:end], sigma_samples, mode="nearest")
    return smoothed
