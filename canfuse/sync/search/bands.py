"""Band-passed series on a uniform time grid, and their normalized cross-correlation by FFT."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft

from canfuse.arrays import Bools, Floats, Numbers
from canfuse.odometry.motion import VideoMotion
from canfuse.sync.channels import VideoSeries
from canfuse.sync.fitting.filters import MaskedGaussianFilter

STEP_S = 0.1
_MAX_CORRELATION = 0.985


@dataclass(frozen=True)
class NormalizedBand:
    values: Floats  # Zero at invalid samples.
    is_valid: Bools

    @cached_property
    def autocorrelation(self) -> Floats:
        fft_size = next_fast_len(2 * len(self.values), real=True)
        autocovariance = irfft(np.abs(rfft(self.values, fft_size)) ** 2, fft_size)
        return autocovariance[: min(len(self.values), int(12 / STEP_S))] / (
            autocovariance[0] + 1e-12
        )


@dataclass(frozen=True)
class CrossCorrelator:
    """FFT cross-correlation of `sample_count` video samples, at `first_lag` to `last_lag`."""

    first_lag: int
    last_lag: int
    sample_count: int

    def slice_log(self, log_series: Floats | Bools, fill: float) -> Floats:
        """Return the log samples that any lag overlaps, padded with `fill`."""
        window = np.full(self.last_lag - self.first_lag + self.sample_count, float(fill))
        overlap = log_series[max(self.first_lag, 0) : max(self.last_lag + self.sample_count, 0)]
        window[max(-self.first_lag, 0) :][: len(overlap)] = overlap
        return window

    def correlate_series(self, video_series: Floats | Bools, log_window: Floats | Bools) -> Floats:
        return self.correlate_spectra(
            self.compute_spectra(video_series), self.compute_spectra(log_window)
        )

    def compute_spectra(self, series: Numbers) -> Numbers:
        """Return the spectrum of each row of video samples, or of a result of `slice_log`."""
        return rfft(np.asarray(series, float), self._fft_size)

    def correlate_spectra(self, video_spectra: Numbers, log_spectra: Numbers) -> Floats:
        correlation: Floats = irfft(log_spectra * video_spectra.conj(), self._fft_size)
        return correlation[..., : self.last_lag - self.first_lag + 1]

    @property
    def _fft_size(self) -> int:
        return next_fast_len(self.last_lag - self.first_lag + self.sample_count, real=True)


def build_grid(motion: VideoMotion) -> tuple[int, Floats]:
    """Return the index of the first cell, and the cell edges at multiples of STEP_S."""
    first_cell = int(motion.begin_s[0] // STEP_S)
    return first_cell, STEP_S * np.arange(first_cell, motion.end_s[-1] / STEP_S)


def resample_to_grid(video_series: VideoSeries, edges_s: Floats) -> Floats:
    """Return the mean over each cell, or NaN where less than half of the cell is measured."""
    is_valid = np.isfinite(video_series.values)
    if not is_valid.any():
        return np.full(len(edges_s) - 1, np.nan)
    durations_s = (video_series.end_s - video_series.begin_s) * is_valid
    knots_s = np.maximum.accumulate(
        np.column_stack((video_series.begin_s, video_series.end_s)).ravel()
    )

    def sum_by_cell(increments: Floats) -> Floats:
        totals = np.column_stack((increments.cumsum() - increments, increments.cumsum())).ravel()
        return np.diff(np.interp(edges_s, knots_s, totals))

    valid_duration_s = sum_by_cell(durations_s)
    total = sum_by_cell(np.where(is_valid, video_series.values, 0) * durations_s)
    return np.where(
        valid_duration_s > STEP_S / 2, total / np.maximum(valid_duration_s, 1e-9), np.nan
    )


def normalize_band(values: Floats, band_s: tuple[float, float]) -> NormalizedBand:
    """Band-pass `values` and divide by the local RMS, so that no single turn dominates."""
    gaussian_filter = MaskedGaussianFilter(np.isfinite(values), STEP_S)
    band = gaussian_filter.apply_band_pass(values, *band_s)
    power = gaussian_filter.apply_low_pass(band**2, max(band_s[1], 2.0))
    typical_power = (
        np.quantile(power[gaussian_filter.is_valid], 0.6) if gaussian_filter.is_valid.any() else 0
    )
    return NormalizedBand(
        band / np.sqrt(power + 0.15 * typical_power + 1e-12), gaussian_filter.is_valid
    )


def score_band(
    video_series: NormalizedBand, log_series: NormalizedBand, cross_correlator: CrossCorrelator
) -> tuple[Floats, Floats]:
    """Return the signed log-likelihood ratio and the overlap in samples, at each lag.

    The ratio is -(n - 1) / 2 * log(1 - r**2), for correlation r and effective sample size n.
    """
    video, log = video_series.values, cross_correlator.slice_log(log_series.values, 0)
    is_logged = cross_correlator.slice_log(log_series.is_valid, 0)
    video_spectra = cross_correlator.compute_spectra(
        np.array((video_series.is_valid, video**2, video))
    )
    log_spectra = cross_correlator.compute_spectra(np.array((is_logged, log**2, log)))
    overlap_count, video_power, log_power, cross_power = cross_correlator.correlate_spectra(
        video_spectra[[0, 1, 0, 2]], log_spectra[[0, 0, 1, 2]]
    )
    correlation: Floats = cross_power / np.sqrt((video_power + 1) * (log_power + 1))
    # Bartlett's formula: autocorrelation reduces the effective sample size.
    video_autocorrelation, log_autocorrelation = (
        video_series.autocorrelation,
        log_series.autocorrelation,
    )
    lag_count = min(len(video_autocorrelation), len(log_autocorrelation))
    variance_inflation = max(
        2 * float(video_autocorrelation[:lag_count] @ log_autocorrelation[:lag_count]) - 1, 1
    )
    # Intervals without signal power contribute no samples.
    effective_sample_size = (
        np.minimum(overlap_count, 1.5 * np.minimum(video_power, log_power)) / variance_inflation
    )
    bounded: Floats = correlation.clip(-_MAX_CORRELATION, _MAX_CORRELATION)
    log_unexplained: Floats = np.log(1 - bounded * bounded)
    degrees_of_freedom: Floats = np.maximum(effective_sample_size - 1, 0)
    score: Floats = np.copysign(degrees_of_freedom * log_unexplained / 2, correlation)
    return score, overlap_count
