"""Robust regression of a reference on a field, in a wavelet basis.

Vehicle signals are strongly autocorrelated, so the sample count of a plain regression says little
about chance. Wavelet coefficients are almost independent, and each octave gets its own noise scale:
GPS counts at long periods, and video at short ones.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.ndimage import uniform_filter1d

from canfuse.arrays import Bools, Floats, Ints
from canfuse.discovery.candidates import STEP_S

_MAX_TOP_COUNT = 10  # The pyramid ends at this many block means.
_MAX_BLOCK_CELLS = 128
_ITERATION_COUNT = 4
_NOISE_FLOOR_FRACTION = 0.7
_MODEL_ERROR_FRACTION = 0.03  # Of an octave's amplitude. It bounds the evidence per coefficient.


@dataclass(frozen=True)
class Reference:
    """A measurement of one quantity on the grid of the candidates, with NaN where it is unknown."""

    source: str  # A key of SCALE_SOURCES.
    values: Floats
    noise_floor: float  # In the unit of the samples.
    block_cells: int = 1  # The cells that one independent sample averages.
    scale_sigma: float = 0.01  # The standard deviation of the logarithm of its scale.
    has_level: bool = True  # False if it drifts, so that only its changes are meaningful.
    is_video: bool = False  # Measured from the video, and not merely scaled by it.
    sample_cells: Ints | None = None  # The centres of sparse samples. None: adjacent blocks.
    # If given, the samples are these values of the time integral, such as heading for yaw rate.
    integrals: Floats | None = None

    def mask_cells(self, is_valid: Bools) -> Reference:
        """Return the reference without the samples at which `is_valid` is clear."""
        masked = replace(self, values=np.where(is_valid, self.values, np.nan))
        if self.sample_cells is None or self.integrals is None:
            return masked
        rows = is_valid[self.sample_cells]
        return replace(masked, sample_cells=self.sample_cells[rows], integrals=self.integrals[rows])

    def remove_lag(self, lag_cells: int) -> Reference:
        cells = self.sample_cells
        if cells is not None:
            cells = np.clip(cells - lag_cells, 0, len(self.values) - 1)
        return replace(self, values=shift_cells(self.values, -lag_cells), sample_cells=cells)

    @cached_property
    def is_valid(self) -> Bools:
        return np.isfinite(self.values)

    @cached_property
    def samples(self) -> Floats:
        """The independent samples, with NaN for those that are unknown."""
        if self.integrals is not None:
            return self.integrals
        if self.sample_cells is not None:
            return self.values[self.sample_cells]
        counts = sum_blocks(1.0 * self.is_valid, self.block_cells)
        sums = sum_blocks(np.where(self.is_valid, self.values, 0), self.block_cells)
        return np.where(counts == self.block_cells, sums / self.block_cells, np.nan)

    @cached_property
    def coefficients(self) -> tuple[Floats, Ints]:
        """The wavelet coefficients of the samples, and the index at which each octave starts."""
        octaves = self._transform_samples(self.samples[None])
        counts = [octave.shape[1] for octave in octaves]
        return np.concatenate([np.empty((1, 0)), *octaves], axis=1)[0], np.cumsum([0, *counts])[:-1]

    def sample_rows(self, rows: Floats) -> Floats:
        """Return the means of `rows` over the cells of each sample."""
        if self.sample_cells is None:
            return sum_blocks(rows, self.block_cells) / self.block_cells
        if self.integrals is not None:
            rows = STEP_S * (np.cumsum(rows, axis=-1) - rows / 2)
        means: Floats = uniform_filter1d(rows, self.block_cells | 1, mode="nearest")
        return means[..., self.sample_cells]

    def differentiate_samples(self, samples: Floats) -> Floats:
        """Return the finite `samples` in the unit of `values`: for integrals, their slopes."""
        if self.integrals is not None and self.sample_cells is not None:
            samples = np.diff(samples) / (STEP_S * np.maximum(np.diff(self.sample_cells), 1))
        return samples[np.isfinite(samples)]

    def transform_rows(self, rows: Floats) -> Floats:
        """Return the wavelet coefficients of each row, sampled as this reference is."""
        return np.concatenate(self._transform_samples(self.sample_rows(rows)), axis=1)

    def _transform_samples(self, samples: Floats) -> list[Floats]:
        """Return second differences of block means for each octave, and the coarsest means."""
        is_valid, block_size = np.isfinite(self.samples), 1
        sums, counts = np.where(is_valid, samples, 0), 1.0 * is_valid
        sample_cell_count = self.block_cells if self.integrals is None else round(1 / STEP_S)
        octaves = []
        while True:
            means, is_usable = sums / np.maximum(counts, 1), counts > 0.4 * block_size
            is_coarsest = block_size * sample_cell_count > _MAX_BLOCK_CELLS
            if is_usable.sum() <= _MAX_TOP_COUNT or is_coarsest:
                top = means[:, is_usable]
                if self.integrals is not None and self.sample_cells is not None:
                    # Scale the rise between blocks to that over a nominal block.
                    cell_sums = sum_blocks(self.sample_cells.astype(np.float64), block_size)
                    centres: Floats = cell_sums / np.maximum(counts, 1)
                    usable_centres: Floats = centres[is_usable]
                    distances: Floats = np.diff(usable_centres)
                    steps: Floats = np.maximum(distances, 1)
                    top = np.diff(top) * (block_size * sample_cell_count / steps)
                octaves += [top] * self.has_level
                return [octave for octave in octaves if octave.shape[1]]
            before, middle, after = means[:, :-2:2], means[:, 1:-1:2], means[:, 2::2]
            details: Floats = middle - (before + after) / 2
            octaves.append(details[:, is_usable[1:-1:2] & is_usable[:-2:2] & is_usable[2::2]])
            sums, counts, block_size = sum_blocks(sums, 2), sum_blocks(counts, 2), 2 * block_size


@dataclass(frozen=True)
class Fit:
    """The model `reference = factor * gain * (raw - zero)`."""

    gain: float = 0.0
    zero: float = 0.0
    evidence: float = 0.0  # An approximate log-likelihood ratio against no relation, in nats.
    gain_sigma: float = np.inf  # Relative.
    zero_sigma: float = np.inf
    lag_cells: int = 0  # By how much the reference follows the field.


def fit_rows(
    reference: Reference,
    rows: Floats,
    factor: Floats | float = 1.0,
    *,
    lags_cells: tuple[int, ...] = (0,),
    has_zero: bool = True,
) -> list[Fit]:
    """Return the fit of each of `rows` at its best lag. Without `has_zero`, the zero is 0."""
    if len(reference.coefficients[0]) < 4 or not len(rows):
        return [Fit()] * len(rows)
    centres = rows.mean(axis=1, keepdims=True) * has_zero
    basis = reference.transform_rows(np.broadcast_to(factor, (1, rows.shape[1])))[0] * has_zero
    fits_by_lag = []
    for lag_cells in lags_cells:
        regressors = reference.transform_rows(shift_cells((rows - centres) * factor, lag_cells))
        gains, intercepts, *statistics = _solve_robustly(reference, regressors, basis)
        zeros = centres[:, 0] - intercepts / np.where(gains == 0, 1, gains)
        columns = np.array((gains, zeros, *statistics)).T.tolist()
        fits_by_lag.append([replace(Fit(*column), lag_cells=lag_cells) for column in columns])
    return [max(fits, key=lambda fit: fit.evidence) for fits in zip(*fits_by_lag, strict=True)]


def _solve_robustly(reference: Reference, regressors: Floats, basis: Floats) -> tuple[Floats, ...]:
    """Iteratively reweighted least squares with a Cauchy loss and one scale per octave.

    Returns the gains, intercepts, evidence, and standard deviations of gain and zero.
    """
    target, starts = reference.coefficients
    counts = np.diff(starts, append=len(target))
    null_residuals = target.copy()
    if reference.has_level:
        coarsest: Floats = null_residuals[int(starts[-1]) :]
        coarsest -= float(np.median(coarsest))

    def average_octaves(residuals: Floats) -> Floats:
        return np.add.reduceat(np.abs(residuals), starts, axis=-1) / counts

    floors = reference.noise_floor + _MODEL_ERROR_FRACTION * average_octaves(null_residuals)
    white_noise_gains = _NOISE_FLOOR_FRACTION * 0.5 ** (np.arange(len(starts)) / 2)

    def compute_variances(residuals: Floats) -> Floats:
        """The few coefficients of a coarse octave may fit by chance, so the finest bounds them."""
        scales = average_octaves(residuals)
        finest_scales: Floats = scales[:, :1]
        min_scales: Floats = white_noise_gains * finest_scales
        scales = np.maximum(scales, min_scales) + floors
        return np.repeat(scales**2, counts, axis=-1)

    residuals = np.broadcast_to(null_residuals, regressors.shape)
    variances = compute_variances(residuals)
    for _ in range(_ITERATION_COUNT):
        weights = 1 / (variances + residuals**2 / 4)
        weighted = weights * regressors
        xx = np.einsum("ij,ij->i", weighted, regressors) + 1e-12
        xb, xy = weighted @ basis, weighted @ target
        bb, by = weights @ basis**2 + 1e-12, weights @ (basis * target)
        information = np.maximum(xx - xb**2 / bb, 1e-9 * xx)
        gains = (xy - xb * by / bb) / information
        intercepts = (by - gains * xb) / bb
        residuals = target - gains[:, None] * regressors - intercepts[:, None] * basis
        variances = compute_variances(residuals)
    ratios = (variances + null_residuals**2) / (variances + residuals**2)
    sigmas = 1.25 / np.sqrt(information) / (np.abs(gains) + 1e-12)
    zero_sigmas = sigmas * np.sqrt(xx / bb)
    return gains, intercepts, np.log(ratios).sum(axis=1) / 2, sigmas, zero_sigmas


def compute_residual_ratio(reference: Reference, raw: Floats, factor: Floats, fit: Fit) -> float:
    """Return the residual's amplitude over the reference's, in the octave that fits best."""
    target, starts = reference.coefficients
    if not fit.gain:
        return np.inf
    shifted = shift_cells(fit.gain * (raw - fit.zero) * factor, fit.lag_cells)
    residuals = target - reference.transform_rows(shifted[None])[0]
    ends = [*starts[1:], len(target)]
    # An octave with few coefficients is pooled with the next finer ones.
    spans = [
        slice(max(min(start, end - 12), 0), end) for start, end in zip(starts, ends, strict=True)
    ]
    return min(
        float(np.abs(residuals[span]).sum() / (np.abs(target[span]).sum() + 1e-9)) for span in spans
    )


def sum_blocks(values: Floats, block_cells: int) -> Floats:
    """Return the sums of consecutive blocks along the last axis. The last may be shorter."""
    sums = values[..., ::block_cells].copy()
    for index in range(1, block_cells):
        part = values[..., index::block_cells]
        sums[..., : part.shape[-1]] += part
    return sums


def shift_cells(values: Floats, lag_cells: int) -> Floats:
    """Return `values` delayed along the last axis, repeating the ends."""
    indices = np.arange(values.shape[-1]) - lag_cells
    return values.take(indices, axis=-1, mode="clip") if lag_cells else values


def compute_correlation(first: Floats, second: Floats, block_cells: int = 1) -> float:
    """Return Pearson's correlation of block means over the finite pairs, or 0 if undefined."""
    is_valid = np.isfinite(first + second)
    counts = sum_blocks(1.0 * is_valid, block_cells)
    sums = sum_blocks(np.where(is_valid, (first, second), 0), block_cells)
    means = sums[:, counts > block_cells / 2] / counts[counts > block_cells / 2]
    if means.shape[1] < 3 or not np.ptp(means, axis=1).all():
        return 0.0
    return float(np.asarray(np.corrcoef(means))[0, 1])
