"""The non-causal second pass over the intervals in which friction is observable.

The causal filter's errors come mostly from vehicle parameters that have not converged, or that its
model lacks. Each interval is filtered again with a richer model, starting from the parameters at
the interval's end. Both passes are then smoothed, and averaged by precision.
"""

from itertools import starmap

import numpy as np

from canfuse.arrays import Bools, Floats, find_true_runs
from canfuse.friction.estimator import mask_unobservable
from canfuse.friction.filter.causal_pass import FilterPass, run_filter_bank
from canfuse.friction.filter.kalman import MODE_SWITCH_PROBABILITY, FrictionFilterBank
from canfuse.friction.filter.measurements import PERIOD_S
from canfuse.friction.filter.outputs import DRY_SIDE_PROBABILITY, FILTERED, FILTERED_STD
from canfuse.friction.filter.state import DRY_SIDE_PRIOR
from canfuse.friction.observability import MIN_DRY_FRICTION, backfill_estimates
from canfuse.progress import Progress
from canfuse.vehicle.dynamics import VehicleParameters

_LEAD_IN_STEPS, _LEAD_OUT_STEPS = round(10 / PERIOD_S), round(5 / PERIOD_S)
_CAUSAL_WEIGHT = 0.3  # At equal precision.
_MAX_DRY_SIDE_PROBABILITY = 0.3
# The smoother's friction is a random walk with jumps, on a logarithmic grid.
_GRID_LOGS = np.linspace(np.log(0.08), np.log(1.8), 80)
_WALK_STD_LOG, _JUMP_PROBABILITY = 0.008, 0.01  # Per step.


def refine_estimates(causal: FilterPass, vehicle: VehicleParameters, progress: Progress) -> Floats:
    """Return (steps, 4): left and right friction, then uncertainties. NaN if unobservable."""
    estimates = _backfill_posterior(causal.outputs)
    is_observed: Bools = np.isfinite(estimates).any(axis=1)
    is_selected = np.zeros(len(estimates), bool)
    for start, stop in find_true_runs(is_observed):
        is_selected[max(start - _LEAD_IN_STEPS, 0) : stop + _LEAD_OUT_STEPS] = True
    if is_selected.any():
        progress.start_stage("Refining friction", int(is_selected.sum()))
    for rows in starmap(slice, find_true_runs(is_selected)):
        bank = FrictionFilterBank(vehicle, causal.calibrations[rows][is_observed[rows]][-1])
        outputs, _ = run_filter_bank(bank, causal.measurements[rows], progress)
        either = np.where(np.isnan(estimates[rows]), _backfill_posterior(outputs), estimates[rows])
        estimates[rows] = _fuse_passes(np.stack((causal.outputs[rows], outputs), 1), either[:, 2:])
    return estimates


def _backfill_posterior(outputs: Floats) -> Floats:
    return backfill_estimates(outputs, mask_unobservable(outputs, outputs[:, FILTERED]))


def _fuse_passes(outputs: Floats, filter_uncertainty: Floats) -> Floats:
    """Return the estimates of (steps, 2 passes, OUTPUTS), where `filter_uncertainty` is finite."""
    filtered, stds = outputs[..., FILTERED], outputs[..., FILTERED_STD]
    smoothed = smooth_friction(filtered, stds)
    weights: Floats = (filtered / stds) ** 2 * [[_CAUSAL_WEIGHT], [1 - _CAUSAL_WEIGHT]]
    weights /= weights.sum(axis=1, keepdims=True)
    friction: Floats = (weights * smoothed).sum(axis=1)
    deviations: Floats = smoothed - friction[:, None]
    between_variance: Floats = (weights * deviations**2).sum(axis=1)
    uncertainty: Floats = np.sqrt(filter_uncertainty**2 + between_variance)
    # A lateral force shows little more than the mean of both sides, so either pass can veto.
    dry_probability = _smooth_dry_side_probability(outputs[..., DRY_SIDE_PROBABILITY]).max(axis=1)
    could_be_dry: Bools = dry_probability > _MAX_DRY_SIDE_PROBABILITY
    is_valid: Bools = np.isfinite(uncertainty) & ~(could_be_dry & (friction < MIN_DRY_FRICTION))
    return np.where(np.tile(is_valid, 2), np.hstack((friction, uncertainty)), np.nan)


def smooth_friction(filtered: Floats, stds: Floats) -> Floats:
    """Return the smoothed mean of log-normal marginals, shaped (steps, ...). Steps stay sharp."""
    variances: Floats = np.log1p((stds / filtered) ** 2)
    means: Floats = np.log(filtered) - variances / 2
    exponents: Floats = (_GRID_LOGS - means[..., None]) ** 2 / (-2 * variances[..., None])
    marginals: Floats = np.exp(exponents - exponents.max(axis=-1, keepdims=True))
    size = len(_GRID_LOGS)
    move_probability = float(_WALK_STD_LOG / (_GRID_LOGS[1] - _GRID_LOGS[0])) ** 2 / 2
    walk: Floats = move_probability * (np.eye(size, k=1) + np.eye(size, k=-1))
    walk += np.diag(1 - walk.sum(axis=1))
    transition: Floats = (1 - _JUMP_PROBABILITY) * walk + _JUMP_PROBABILITY / size
    return _smooth_marginals(marginals, transition) @ np.exp(_GRID_LOGS)


def _smooth_dry_side_probability(filtered: Floats) -> Floats:
    restart = np.array((DRY_SIDE_PRIOR, 1 - DRY_SIDE_PRIOR))
    transition = (1 - MODE_SWITCH_PROBABILITY) * np.eye(2) + MODE_SWITCH_PROBABILITY * restart
    return _smooth_marginals(np.stack((filtered, 1 - filtered), axis=-1), transition)[..., 0]


def _smooth_marginals(filtered: Floats, transition: Floats) -> Floats:
    """Run the backward recursion of a hidden Markov model on (steps, ..., states) marginals.

    It does not cross NaN. `transition` is indexed by the current state, then the next.
    """
    marginals: Floats = filtered / filtered.sum(axis=-1, keepdims=True)
    predictions: Floats = marginals @ transition
    for step in reversed(range(len(marginals) - 1)):
        likelihoods: Floats = (marginals[step + 1] / predictions[step]) @ transition.T
        marginals[step] *= np.where(np.isnan(likelihoods), 1, likelihoods)
    return marginals
