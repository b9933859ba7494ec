"""The sparse Gauss-Newton step of bundle adjustment, with per-step, per-track and shared blocks.

The Schur complement eliminates each track's parameter. That couples only the steps that share a
track, so the reduced system is banded, and the cost is linear in the number of steps.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solveh_banded

from canfuse.arrays import Bools, Floats, Numbers

_MAX_TRACK_STEPS = 16  # Longer tracks widen the band and gain nothing, because features drift.
_DAMPING = 3e-5  # Levenberg-Marquardt, above the rounding error of float32.


class FeatureTracks:
    """The runs of steps in which a column holds one feature. Arrays are (steps, features)."""

    def __init__(self, is_continued: Bools, is_valid: Bools) -> None:
        step_count, feature_count = is_valid.shape
        # Splits are staggered over the features, so that no step loses all of its tracks.
        phase = np.arange(step_count)[:, None] + np.arange(feature_count)
        self.is_first = (phase % _MAX_TRACK_STEPS == 0) | ~is_continued
        self.is_first[0] = True
        track_ids = self.is_first.T.cumsum().reshape(feature_count, step_count)
        self._track_ids = np.ascontiguousarray(track_ids.T)
        self._is_valid = is_valid
        self.lengths = np.maximum(self.sum_per_track(is_valid), 1)
        self.is_same_track_by_lag = [
            self._track_ids[lag:] == self._track_ids[: step_count - lag]
            for lag in range(min(_MAX_TRACK_STEPS, step_count))
        ]

    def sum_per_track(self, values: Numbers) -> Numbers:
        """Replace each entry of `values` by the sum over its track."""
        sums = np.bincount(self._track_ids.ravel(), values.ravel())
        return sums.astype(np.float32).take(self._track_ids)

    def average_per_track(self, values: Numbers) -> Numbers:
        return self.sum_per_track(values * self._is_valid) / self.lengths

    def integrate_from_midpoint(self, increments: Numbers) -> Numbers:
        """Return the cumulative sum of `increments` over steps, with zero mean on each track."""
        sums = increments.cumsum(axis=0) - increments / 2
        return sums - self.average_per_track(sums)


@dataclass(frozen=True)
class ParameterBlocks:
    """One value for each parameter of the problem."""

    per_step: Numbers  # (steps, parameters)
    per_track: Numbers  # (steps, features), constant along a track.
    shared: Numbers


@dataclass(frozen=True)
class LinearizedResiduals:
    """Residuals with their Jacobians and weights. The leading axis is x and y."""

    step_jacobian: Numbers  # (2, steps, parameters, features)
    shared_jacobian: Numbers  # (2, steps, parameters, features)
    track_jacobian: Numbers  # (2, steps, features), as are `residual` and `weight`.
    residual: Numbers
    weight: Numbers


@dataclass(frozen=True)
class ReducedSystem:
    """The normal equations of the shared parameters alone, without their prior."""

    hessian: Floats
    gradient: Floats
    compute_updates: Callable[[Floats], ParameterBlocks]  # From the shared update to all updates.


def solve_gauss_newton_step(
    tracks: FeatureTracks,
    system: LinearizedResiduals,
    prior_precision: ParameterBlocks,
    prior_mean: ParameterBlocks,
) -> ParameterBlocks:
    """Return the parameter update, under an independent Gaussian prior on each of its values."""
    reduced = reduce_system(tracks, system, prior_precision, prior_mean)
    shared_update = np.linalg.solve(
        reduced.hessian + np.diag(prior_precision.shared),
        reduced.gradient + prior_precision.shared * prior_mean.shared,
    )
    return reduced.compute_updates(shared_update)


def reduce_system(
    tracks: FeatureTracks,
    system: LinearizedResiduals,
    prior_precision: ParameterBlocks,
    prior_mean: ParameterBlocks,
) -> ReducedSystem:
    """Eliminate the per-track and per-step parameters. The results of several chunks add up."""
    step_count, size = prior_precision.per_step.shape
    # The residual is appended as a last shared column, which gives the right-hand side.
    jacobian = np.concatenate(
        (system.step_jacobian, system.shared_jacobian, system.residual[:, :, None]), axis=2
    )
    weighted = jacobian * system.weight[:, :, None]
    hessian = (weighted @ jacobian.swapaxes(2, 3)).sum(axis=0, dtype=np.float64)

    # The off-diagonal blocks between the tracks and the other parameters, whitened per track.
    scale = _compute_track_hessian(tracks, system, prior_precision.per_track) ** -0.5
    coupling = np.einsum("asuc,asc->suc", weighted, system.track_jacobian * scale)
    step_coupling = np.ascontiguousarray(coupling[:, :size])
    shared_coupling = np.stack(
        [tracks.sum_per_track(column) for column in coupling[:, size:].swapaxes(0, 1)], axis=1
    )
    shared_coupling[:, -1] += prior_precision.per_track * prior_mean.per_track * scale

    border = hessian[:, :size, size:] - step_coupling @ shared_coupling.swapaxes(1, 2)
    border[..., -1] += prior_precision.per_step * prior_mean.per_step
    border = border.reshape(step_count * size, -1)
    blocks = hessian[:, :size, :size]
    blocks = blocks + np.eye(size) * (_DAMPING * blocks + prior_precision.per_step[..., None])
    solved = solveh_banded(_build_banded_matrix(tracks, blocks, step_coupling), border, lower=True)

    # A second Schur complement eliminates the steps, and leaves the shared parameters.
    once_per_track = (shared_coupling * tracks.is_first[:, None]).astype(np.float64)
    eliminated = once_per_track @ shared_coupling.swapaxes(1, 2)
    reduced = (hessian[:, size:, size:] - eliminated).sum(axis=0) - border.T @ solved

    def compute_updates(shared_update: Floats) -> ParameterBlocks:
        substitution = np.append(-shared_update, 1)
        step_update = (solved @ substitution).reshape(step_count, size)
        step_terms = tracks.sum_per_track(step_update[:, None] @ step_coupling)
        track_update = scale * (substitution @ shared_coupling - step_terms)
        return ParameterBlocks(step_update, track_update, shared_update)

    return ReducedSystem(reduced[:-1, :-1], reduced[:-1, -1], compute_updates)


def solve_track_updates(
    tracks: FeatureTracks,
    system: LinearizedResiduals,
    prior_precision: Numbers,
    prior_mean: Numbers,
) -> Numbers:
    """Return the update of the per-track parameters, with all other parameters fixed."""
    terms = (system.weight * system.track_jacobian * system.residual).sum(axis=0)
    gradient = tracks.sum_per_track(terms) + prior_precision * prior_mean
    return gradient / _compute_track_hessian(tracks, system, prior_precision)


def _compute_track_hessian(
    tracks: FeatureTracks, system: LinearizedResiduals, prior_precision: Numbers
) -> Numbers:
    terms = (system.weight * system.track_jacobian**2).sum(axis=0)
    return tracks.sum_per_track(terms) + prior_precision


def _build_banded_matrix(tracks: FeatureTracks, blocks: Numbers, coupling: Numbers) -> Floats:
    """Return the steps' Schur complement in LAPACK's lower band storage."""
    step_count, size = blocks.shape[:2]
    bands = np.zeros((size * len(tracks.is_same_track_by_lag), step_count, size))
    rows, columns = np.indices((size, size))
    for lag, is_same_track in enumerate(tracks.is_same_track_by_lag):
        earlier = coupling[: step_count - lag].swapaxes(1, 2)
        block = -(coupling[lag:] * is_same_track[:, None]) @ earlier
        if not lag:
            block = block + blocks
        diagonal = size * lag + rows - columns
        is_lower = diagonal >= 0
        bands[diagonal[is_lower], : step_count - lag, columns[is_lower]] = block[:, is_lower].T
    return bands.reshape(-1, step_count * size)
