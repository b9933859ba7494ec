"""Resampling by anti-aliased interpolation or zero-order hold, with NaN across gaps."""

import math

import numpy as np

from canfuse.arrays import Floats
from canfuse.signals.series import Signal
from canfuse.units import get_conversion_factor

FILTER_RADIUS_PERIODS = 10
_CUTOFF_RATIO = 0.4  # Of the output rate. Flat to 0.3 and 60 dB down from 0.5 at this radius.
_KAISER_BETA = 6.0
_MIN_DECIMATION_RATIO = 1.2  # Below this, aliasing is negligible and a filter would only blur.
_TIME_TOLERANCE_S = 1e-6
_FFT_SIZE = 1 << 14  # An FFT of this size stays in the processor's cache.


def resample(signal: Signal, time_s: Floats, rate_hz: float | None = None) -> Floats:
    """Return the values of `signal` at `time_s`.

    A measurement is interpolated linearly, a heading is unwrapped first, and a state uses a zero-
    order hold. Invalid samples are ignored.

    Args:
        signal: The signal to sample.
        time_s: Query times in log time, in any order.
        rate_hz: The rate of `time_s`. If given, a faster measurement or heading is low-pass
            filtered to prevent aliasing.

    Returns:
        A float64 array shaped like `time_s`, NaN in gaps and outside the signal's time range.
    """
    signal = signal.drop_invalid()
    if signal.kind == "state" or not len(signal):
        return sample_zero_order_hold(signal, time_s)
    values: Floats = signal.values.astype(np.float64, copy=False)
    is_unfiltered = rate_hz is None and signal.kind == "measurement"
    if is_unfiltered and np.array_equal(signal.time_s, time_s) and (time_s[1:] > time_s[:-1]).all():
        return values.copy()
    period = 360 / (get_conversion_factor(signal.unit, "deg") or 1)
    if signal.kind == "heading":
        values = np.unwrap(values, period=period)
    result = np.full(len(time_s), np.nan)
    needs_filter = rate_hz is not None and signal.rate_hz > _MIN_DECIMATION_RATIO * rate_hz
    order = np.argsort(time_s, kind="stable")
    query_s = time_s[order]
    edges = np.r_[0, np.flatnonzero(np.diff(signal.time_s) > signal.gap_s) + 1, len(signal)]
    starts = np.searchsorted(query_s, signal.time_s[edges[:-1]] - _TIME_TOLERANCE_S)
    ends = np.searchsorted(query_s, signal.time_s[edges[1:] - 1] + _TIME_TOLERANCE_S)
    for run_index in np.flatnonzero(ends > starts):
        sample_rows, query_rows = (
            slice(edges[run_index], edges[run_index + 1]),
            slice(starts[run_index], ends[run_index]),
        )
        run_s, run_values = signal.time_s[sample_rows], values[sample_rows]
        run_query_s: Floats = query_s[query_rows]
        if rate_hz and needs_filter and run_s[-1] > run_s[0]:
            samples = _LowPassFilter(run_s, run_values, rate_hz).sample_at(run_query_s)
        else:
            samples = np.interp(run_query_s, run_s, run_values)
        result[order[query_rows]] = samples
    if signal.kind == "heading":
        lower_bound = -period / 2 if signal.values.min() < 0 else 0
        result = (result - lower_bound) % period + lower_bound
    return result


def sample_zero_order_hold(signal: Signal, time_s: Floats) -> Floats:
    """Return the latest sample at each of `time_s` (causal), with NaN in gaps."""
    signal = signal.drop_invalid()
    if not len(signal):
        return np.full(len(time_s), np.nan)
    indices = np.searchsorted(signal.time_s, time_s + _TIME_TOLERANCE_S) - 1
    # The last sample, or one before a gap, is held for one nominal period only.
    next_indices = np.minimum(indices + 1, len(signal) - 1)
    sample_intervals_s = np.where(
        next_indices > indices, signal.time_s[next_indices] - signal.time_s[indices], np.inf
    )
    period_s = 1 / signal.rate_hz if signal.rate_hz else _TIME_TOLERANCE_S
    is_held = (sample_intervals_s <= signal.gap_s) | (time_s - signal.time_s[indices] < period_s)
    return np.where((indices >= 0) & is_held, signal.values[indices], np.nan)


class _LowPassFilter:
    """A zero-phase Kaiser-windowed sinc filter on a uniform grid as fine as the samples.

    The convolution uses overlap-save FFT blocks, and skips blocks without a query time.
    """

    def __init__(self, time_s: Floats, values: Floats, rate_hz: float) -> None:
        self._time_s, self._values = time_s, values
        span_s = float(time_s[-1] - time_s[0])
        self._grid_size = max(len(time_s), math.ceil(8 * rate_hz * span_s) + 1)
        self._step_s = span_s / (self._grid_size - 1)
        self._points_per_period = 1 / self._step_s / rate_hz
        self._radius = min(
            math.ceil(FILTER_RADIUS_PERIODS * self._points_per_period), self._grid_size - 1
        )

    def sample_at(self, sorted_time_s: Floats) -> Floats:
        radius, grid_size = self._radius, self._grid_size
        taps = np.sinc(2 * _CUTOFF_RATIO * np.arange(-radius, radius + 1) / self._points_per_period)
        taps *= np.kaiser(len(taps), _KAISER_BETA)
        fft_size = 1 << (min(max(_FFT_SIZE, 8 * radius) - 1, grid_size + 2 * radius)).bit_length()
        response, stride = np.fft.rfft(taps / taps.sum(), fft_size), fft_size - 2 * radius - 1
        positions = np.clip((sorted_time_s - self._time_s[0]) / self._step_s, 0, grid_size - 1)
        result, output_count = np.empty(len(positions)), 0
        while output_count < len(positions):
            start = int(positions[output_count])
            end = min(start + stride + 1, grid_size)
            padded = self._sample_padded_grid(start - radius, end + radius)
            dc_offset = padded[radius]  # Subtracted so that a constant signal is exact.
            convolved = np.fft.irfft(np.fft.rfft(padded - dc_offset, fft_size) * response, fft_size)
            rows = slice(
                output_count, output_count := int(np.searchsorted(positions, end - 1, side="right"))
            )
            filtered = convolved[2 * radius : len(padded)] + dc_offset
            result[rows] = np.interp(positions[rows], np.arange(start, end), filtered)
        # Clip the ringing, which would give a negative speed at a stop.
        return np.clip(result, self._values.min(), self._values.max())

    def _sample_padded_grid(self, start: int, end: int) -> Floats:
        """Pad by reflection about each end's linear trend, which preserves a ramp."""
        grid_size = self._grid_size
        trend_size = min(max(2 * math.ceil(self._points_per_period), 2), grid_size)

        def mirror_edge(edge_values: Floats, pad_size: int) -> Floats:
            slope = np.polyfit(np.arange(trend_size), edge_values[:trend_size], 1)[0]
            return edge_values[1 : pad_size + 1] - 2 * slope * np.arange(1, pad_size + 1)

        parts, edge_size = [self._sample_grid(max(start, 0), min(end, grid_size))], self._radius + 1
        if start < 0:
            parts.insert(0, mirror_edge(self._sample_grid(0, edge_size), -start)[::-1])
        if end > grid_size:
            parts.append(
                mirror_edge(
                    self._sample_grid(grid_size - edge_size, grid_size)[::-1], end - grid_size
                )
            )
        return np.concatenate(parts)

    def _sample_grid(self, start: int, end: int) -> Floats:
        grid_s = self._time_s[0] + self._step_s * np.arange(start, end)
        low, high = np.searchsorted(self._time_s, grid_s[[0, -1]], side="right")
        rows = slice(max(low - 1, 0), high + 1)
        return np.interp(grid_s, self._time_s[rows], self._values[rows])
