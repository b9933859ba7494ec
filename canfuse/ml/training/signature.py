"""Recognition of training data by content, whatever file, rate or clock it is imported with.

A model stores the series of its target signal. A copy of the drive reproduces the derivative of
that series to within a few percent; another lap of the same road does not. Copies are located by
masked normalized cross-correlation (NCC), then extended while the residual stays small.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from canfuse.arrays import Bools, Floats, Numbers, find_true_runs
from canfuse.ml.training.split import is_within_gap
from canfuse.signals.resample import resample
from canfuse.signals.series import Signal, find_contiguous_intervals_s

_RATE_HZ = 10.0
_CONTEXT_S = 15.0  # On either side of the samples.
_MIN_SIGMA_S = 0.15  # Of the Gaussian derivative filter.
_SIGMA_PERIODS = 0.8  # For a slower signal, in its sample periods.
_WINDOW_SAMPLES = 300
_MIN_OVERLAP_SAMPLES = 30
_MAX_RESIDUAL = 0.06  # RMS, relative to the window's.
_MAX_DRIFT = 0.15  # The same, outside the window that set the lag.
# Minimum support, in filter sigmas. A single step has 3.5, and would match any other step.
_MIN_SUPPORT_SIGMAS = 7.0
_MIN_PART_SIGMAS = 60.0
_LOCAL_SAMPLES = 21


@dataclass(frozen=True)
class Signature:
    """One signal over one interval of a training drive, without its time of day."""

    signal: str
    sources: list[str]  # Fingerprints of the clips or logs that it came from.
    source_rate_hz: float
    values: bytes  # Little-endian float16 at 10 Hz; NaN in gaps.
    trained_ranges: list[tuple[int, int]]  # Half-open, into `values`, with the split's margin.

    def __post_init__(self) -> None:
        if not self.values or len(self.values) % 2:
            raise ValueError("the values of a signature must be float16")


def compute_signatures(
    signals: Iterable[Signal], sources: Collection[str], time_s: Floats, is_trained: Bools
) -> list[Signature]:
    """Sample `signals` around `time_s`, the ascending sample times of one drive."""
    return [
        Signature(
            signal.name,
            sorted(sources),
            signal.rate_hz,
            resample(signal, grid_s, _RATE_HZ).clip(-6e4, 6e4).astype("<f2").tobytes(),
            trained_ranges,
        )
        for signal in signals
        for grid_s in _make_grids_s(time_s)
        if (trained_ranges := find_true_runs(is_within_gap(grid_s, time_s[is_trained])))
    ]


def match_signatures(
    signatures: Sequence[Signature],
    signals: Iterable[Signal],
    sources: Collection[str],
    time_s: Floats,
) -> Bools:
    """Return which of the ascending `time_s` repeat a trained interval of any signature.

    Signatures of these same `sources` are skipped, since fingerprints give the exact intervals.
    """
    is_seen = np.zeros(len(time_s), bool)
    for signal in signals:
        candidates = [
            signature
            for signature in signatures
            if signature.signal == signal.name and not set(sources) <= set(signature.sources)
        ]
        for grid_s in _make_grids_s(time_s) if candidates else ():
            is_seen |= np.interp(time_s, grid_s, _match_grid(candidates, signal, grid_s), 0, 0) > 0
    return is_seen


def _match_grid(signatures: Sequence[Signature], signal: Signal, grid_s: Floats) -> Bools:
    values, is_seen = resample(signal, grid_s, _RATE_HZ), np.zeros(len(grid_s), bool)
    for signature in signatures:
        rates_hz = np.maximum((signal.rate_hz, signature.source_rate_hz), 0.1)
        sigma_s = max(_MIN_SIGMA_S, _SIGMA_PERIODS / rates_hz.min())
        # Linear interpolation has already smoothed each series, with a variance of period^2 / 6.
        variances = sigma_s**2 + (np.max(rates_hz**-2) - rates_hz**-2) / 6
        query = _compute_derivative(values, variances[0])
        reference = _compute_derivative(np.frombuffer(signature.values, "<f2"), variances[1])
        for start, end, lag in _find_copies(query, reference, sigma_s * _RATE_HZ):
            for run_start, run_end in signature.trained_ranges:
                is_seen[max(run_start - lag, start) : max(min(run_end - lag, end), 0)] = True
    return is_seen


def _make_grids_s(time_s: Floats) -> Iterator[Floats]:
    for start_s, end_s in find_contiguous_intervals_s(time_s, 4 * _CONTEXT_S):
        yield np.arange(0, end_s - start_s + 2 * _CONTEXT_S, 1 / _RATE_HZ) + start_s - _CONTEXT_S


def _compute_derivative(values: Floats, variance_s2: float) -> Floats:
    """Apply a Gaussian derivative filter. The result is NaN within 3 sigma of a gap or an end."""
    sigma = np.sqrt(variance_s2) * _RATE_HZ
    offsets = np.arange(-(radius := int(np.ceil(3 * sigma))), radius + 1)
    kernel = offsets * np.exp(-0.5 * (offsets / sigma) ** 2)
    padded = np.pad(values.astype(float), radius, constant_values=np.nan)
    return np.correlate(padded, kernel / (kernel @ offsets), "valid")


def _find_copies(query: Floats, reference: Floats, sigma: float) -> Iterator[tuple[int, int, int]]:
    """Yield (start, end, lag) where query[start:end] repeats reference[start + lag : end + lag]."""
    fft_size = 1 << (len(reference) + _WINDOW_SAMPLES).bit_length()
    mask_fft, value_fft, square_fft = _compute_spectra(reference, fft_size)
    lags = (np.arange(fft_size) + _WINDOW_SAMPLES) % fft_size - _WINDOW_SAMPLES
    is_pending = np.isfinite(query)
    for start in range(0, len(query), _WINDOW_SAMPLES):
        window = slice(start, start + _WINDOW_SAMPLES)
        values: Floats = query[window].copy()
        values[~is_pending[window]] = np.nan
        if np.isfinite(values).sum() < _MIN_OVERLAP_SAMPLES:
            continue
        mask, value, square = _compute_spectra(values, fft_size).conj()
        products = (mask * mask_fft, value * value_fft, square * mask_fft, mask * square_fft)
        count, cross, query_energy, reference_energy = np.fft.irfft(products, fft_size)
        energy = query_energy * reference_energy
        is_valid = (count > _MIN_OVERLAP_SAMPLES) & (energy > 1e-10 * energy.max() + 1e-12)
        log_residual = np.log((1 - is_valid * cross**2 / energy.clip(1e-12)).clip(1e-6))
        # The closest match, and the most significant one, which favours a long overlap.
        for index in {log_residual.argmin(), (count * log_residual).argmin()}:
            lag = int(lags[index]) - start
            if copy := _verify_copy(query, reference, window, lag, sigma):
                is_pending[slice(*copy)] = False
                yield *copy, lag


def _compute_spectra(values: Floats, size: int) -> Numbers:
    """Return the FFTs of the validity mask, the values and their squares."""
    return np.fft.rfft(np.nan_to_num((np.isfinite(values), values, values**2)), size)


def _verify_copy(
    query: Floats, reference: Floats, window: slice, lag: int, sigma: float
) -> tuple[int, int] | None:
    """Return the index range around `window` in which `query` repeats `reference` at `lag`."""

    def select_terms(start: int, end: int) -> tuple[Floats, Floats]:
        indices = np.arange(start - 1, end + 1) + lag
        shifted = np.where(
            (indices >= 0) & (indices < len(reference)),
            reference.take(indices, mode="clip"),
            np.nan,
        )
        # The gain absorbs another unit or sign, and the gradient a shift of under one sample.
        return query[start:end], np.column_stack((shifted, np.gradient(shifted)))[1:-1]

    values, terms = select_terms(window.start, min(window.stop, len(query)))
    is_finite = np.isfinite(values + terms.sum(1))
    values, terms = values[is_finite], terms[is_finite]
    if _compute_support(values) <= _MIN_SUPPORT_SIGMAS * sigma:
        return None
    coefficients = np.linalg.lstsq(terms, values)[0]
    noise_floor = _MAX_RESIDUAL**2 * np.mean(values**2)
    if np.mean((values - terms @ coefficients) ** 2) > noise_floor:
        return None
    start, end = max(-lag, 0), min(len(reference) - lag, len(query))
    values, terms = select_terms(start, end)
    excess = np.nan_to_num((values - terms @ coefficients) ** 2 - (_MAX_DRIFT * values) ** 2)
    if excess.sum() <= 0:
        return start, end
    # Only a part of the overlap agrees: a spliced log, a drifting clock or a repeated manoeuvre.
    is_matching = np.convolve(excess - noise_floor, np.ones(_LOCAL_SAMPLES), "same") <= 0
    for run_start, run_end in find_true_runs(is_matching):
        is_in_window = start + run_start < window.stop and start + run_end > window.start
        support = _compute_support(values[run_start:run_end]) if is_in_window else 0.0
        if support > _MIN_PART_SIGMAS * sigma:
            return start + run_start, start + run_end
    return None


def _compute_support(values: Floats) -> float:
    """Return the participation ratio (sum |x|)^2 / sum x^2: the effective non-zero sample count."""
    return float(np.nansum(np.abs(values)) ** 2 / (np.nansum(values**2) + 1e-12))
