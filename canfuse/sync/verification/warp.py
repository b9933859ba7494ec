"""The test of a time-varying against a constant offset, to detect a log of another day."""

import math
from dataclasses import dataclass

import numpy as np

from canfuse.arrays import Bools, Floats, Numbers
from canfuse.sync.verification.residual import SHIFTS_S, UNMATCHED, ZERO_SHIFT_INDEX

_OFFSET_SIGMA_S = 0.3  # Of the prior on the residual offset, under either hypothesis.
# Random-walk sigmas of the offset after one second: of one recording, and of another day's log.
_RIGID_WALK_SIGMA_S, _WARPED_WALK_SIGMA_S = 0.006, 0.08
_WALK_BIN_S = 1.0
_BOUNDS_S: Floats = SHIFTS_S[ZERO_SHIFT_INDEX:]
_MAX_EXCEEDANCE_PROBABILITY = 0.05
_MIN_PROBABILITY = 1e-150  # Smaller ones become zero, since subnormal products are slow.


@dataclass(frozen=True)
class WarpEvidence:
    """The evidence of some video for a time-varying against a constant offset."""

    log_bayes_factor: float
    # If the offset varies, the probability that it stays within each of _BOUNDS_S throughout.
    bounded_probabilities: Floats | float = 1.0

    def __add__(self, other: WarpEvidence) -> WarpEvidence:
        return WarpEvidence(
            self.log_bayes_factor + other.log_bayes_factor,
            self.bounded_probabilities * other.bounded_probabilities,
        )

    def compute_bound_s(self, log_odds: float) -> float:
        """Return the 95% bound on the error from a warp whose posterior odds are `log_odds`.

        It is zero if a warp is less than 5% probable.
        """
        warp_probability = float(np.exp(-np.logaddexp(0, -log_odds)))
        exceedance = warp_probability * (1 - self.bounded_probabilities)
        return float(_BOUNDS_S[np.argmax(exceedance <= _MAX_EXCEEDANCE_PROBABILITY)])


def compare_random_walks(
    time_s: Floats, log_likelihood_ratio: Numbers, mask: Bools
) -> WarpEvidence:
    """Return the evidence of the steps in `mask`, from a `Residual`'s ratios at `time_s`."""
    bin_starts = np.flatnonzero(np.diff(time_s // _WALK_BIN_S, prepend=-1))
    binned: Numbers = np.add.reduceat(log_likelihood_ratio * mask[:, None], bin_starts)
    ratios: Numbers = np.exp(binned - binned.max(axis=1, keepdims=True))
    # A second of bad tracking must not decide the result.
    likelihood: Floats = ratios[:, :UNMATCHED] + 0.01 * ratios[:, UNMATCHED:] + 1e-3
    is_tested: Bools = np.logical_or.reduceat(mask, bin_starts)
    warped, bounded = _run_forward_algorithm(likelihood, is_tested, _WARPED_WALK_SIGMA_S, _BOUNDS_S)
    rigid, _ = _run_forward_algorithm(likelihood, is_tested, _RIGID_WALK_SIGMA_S, _BOUNDS_S[-1:])
    return WarpEvidence(warped - rigid, bounded)


def _run_forward_algorithm(
    likelihood: Floats, is_tested: Bools, walk_sigma_s: float, bounds_s: Floats
) -> tuple[float, Floats]:
    """Return the log marginal likelihood of a Gaussian random walk over SHIFTS_S.

    Also return the posterior probability that it is within each of `bounds_s` in all tested bins.
    The last bound must contain all shifts.
    """
    transition = _discretize_gaussian(np.subtract.outer(SHIFTS_S, SHIFTS_S), walk_sigma_s)
    is_within: Bools = np.greater_equal.outer(bounds_s, np.abs(SHIFTS_S))
    beliefs: Floats = np.tile(_discretize_gaussian(SHIFTS_S, _OFFSET_SIGMA_S), (len(bounds_s), 1))
    total = 0.0
    for row, is_bounded in zip(likelihood, is_tested, strict=True):
        beliefs = (beliefs @ transition) * (row * is_within if is_bounded else row)
        normalizer = float(beliefs[-1].sum())
        total += math.log(normalizer)
        beliefs /= normalizer
        beliefs[beliefs < _MIN_PROBABILITY] = 0
    return total, beliefs.sum(axis=1)


def _discretize_gaussian(distances_s: Floats, sigma_s: float) -> Floats:
    """Return the probability of each cell of SHIFTS_S, along the last axis of `distances_s`."""
    densities: Floats = np.exp(-0.5 * np.square(distances_s / sigma_s))
    weights: Floats = np.where(densities < _MIN_PROBABILITY, 0, densities * np.gradient(SHIFTS_S))
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))
