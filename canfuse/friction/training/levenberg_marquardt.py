"""Levenberg-Marquardt over a sliding window, with growth and pruning (equations 10 to 20)."""

import math
from dataclasses import dataclass

import numpy as np

from canfuse.arrays import Floats
from canfuse.friction.network import RbfNetwork
from canfuse.friction.training.kmeans import compute_kmeans_centres
from canfuse.progress import Progress

_BLOCK_ROWS = 128  # One row at a time, as in the paper, gives the same sums far more slowly.
_MAX_DAMPING_ATTEMPTS = 8
_MIN_DAMPING = 1e-5


@dataclass(frozen=True)
class TrainingSchedule:
    steps: int = 120
    window: int = 4000  # Samples. It slides by a quarter at each step.
    restructure_interval: int = 6  # Steps. The structure is fixed in the last third.
    initial_neurons: int = 4
    max_neurons: int = 16
    growth: float = 0.9  # The paper's alpha and beta, for which it gives no values.
    pruning: float = 0.05
    # The paper has neither regularizer. Without them the network overfits.
    huber_delta: float = 0.02  # The Huber loss is linear in larger errors.
    l2_penalty: float = 1e-4  # On the inverse widths.


def accumulate_normal_equations(
    network: RbfNetwork, inputs: Floats, targets: Floats, weights: Floats
) -> tuple[Floats, Floats]:
    """Return the gradient and Gauss-Newton Hessian (equations 14, 15), summed block by block."""
    parameter_count = len(network) + 2 * network.centres.size
    gradient, hessian = np.zeros(parameter_count), np.zeros((parameter_count, parameter_count))
    for start in range(0, len(inputs), _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        sqrt_weights = np.sqrt(weights[block])
        # The Jacobian of the residual, target - output.
        jacobian = -sqrt_weights[:, None] * network.compute_jacobian(inputs[block])
        gradient += sqrt_weights * (targets[block] - network(inputs[block])) @ jacobian
        hessian += jacobian.T @ jacobian
    return gradient, hessian


def run_levenberg_marquardt_step(
    network: RbfNetwork, inputs: Floats, targets: Floats, damping: float, schedule: TrainingSchedule
) -> tuple[RbfNetwork, float]:
    """Return the network after one step, unchanged if the loss rises, and the next damping."""
    errors = np.abs(targets - network(inputs))
    weights = schedule.huber_delta / np.maximum(errors, schedule.huber_delta) / len(inputs)

    def compute_loss(candidate: RbfNetwork) -> float:
        data_loss = weights @ np.square(targets - candidate(inputs))
        return float(data_loss + schedule.l2_penalty * np.square(candidate.inverse_widths).sum())

    gradient, hessian = accumulate_normal_equations(network, inputs, targets, weights)
    width_indices = np.arange(len(gradient))[-network.inverse_widths.size :]
    gradient[width_indices] += schedule.l2_penalty * network.inverse_widths.ravel()
    hessian[width_indices, width_indices] += schedule.l2_penalty
    for _ in range(_MAX_DAMPING_ATTEMPTS):
        # Equation 16 adds this step. With the Jacobian of its equation 11, that is an ascent step.
        updated = network.apply_step(
            -np.linalg.solve(hessian + damping * np.eye(len(gradient)), gradient)
        )
        if compute_loss(updated) < compute_loss(network):
            return updated, max(damping / 3, _MIN_DAMPING)
        damping *= 4
    return network, min(damping, 1.0)


def split_neurons(network: RbfNetwork, inputs: Floats, schedule: TrainingSchedule) -> RbfNetwork:
    """Split the neuron whose contribution exceeds the growth threshold (equations 17, 18)."""
    count, strengths = len(network), network.compute_firing_strengths(inputs)
    outputs = np.maximum(strengths @ network.weights, 0.05)  # No road has less friction.
    scores = (strengths * network.weights / outputs[:, None]).mean(axis=0)
    threshold = math.exp(count / schedule.max_neurons) / (schedule.growth * count) * scores.sum()
    top_neuron = int(scores.argmax())
    if count >= schedule.max_neurons or scores[top_neuron] <= threshold:
        return network
    # The paper gives no centre for the new neuron. The two are displaced along the first principal
    # axis of the inputs, weighted by firing strength.
    sample_weights = strengths[:, top_neuron]
    variances, axes = np.linalg.eigh(np.cov(inputs.T, aweights=sample_weights + 1e-12))
    grown = network.select_neurons([*range(count), top_neuron])
    grown.centres[[top_neuron, count]] += np.outer((-0.3, 0.3), axes[:, -1] * variances[-1] ** 0.5)
    return grown


def prune_neurons(network: RbfNetwork, inputs: Floats, schedule: TrainingSchedule) -> RbfNetwork:
    """Remove neurons whose firing strength has a low mean or variance (equations 19, 20)."""
    count, strengths = len(network), network.compute_firing_strengths(inputs)
    scores = strengths.std(axis=0) * strengths.mean(axis=0)
    threshold = math.exp(count / schedule.max_neurons) * schedule.pruning / count * scores.sum()
    return network.select_neurons(np.flatnonzero(scores >= min(threshold, scores.max())).tolist())


def fit_network(
    inputs: Floats,
    targets: Floats,
    schedule: TrainingSchedule,
    rng: np.random.Generator,
    progress: Progress,
) -> RbfNetwork:
    """Fit a network to standardized `inputs`, and advance `progress` by `schedule.steps`.

    The samples are shuffled first, because a window within one run has a single friction.
    """
    order = rng.permutation(len(inputs))
    centres = compute_kmeans_centres(
        inputs[order[: schedule.window]], schedule.initial_neurons, rng
    )
    weights = np.full(len(centres), targets.mean())
    network = RbfNetwork(weights, centres, np.full(centres.shape, 0.3))
    damping, window_size = 0.01, min(schedule.window, len(inputs))
    for step in range(schedule.steps):
        rows = order.take(step * window_size // 4 + np.arange(window_size), mode="wrap")
        if step and step % schedule.restructure_interval == 0 and step < schedule.steps * 2 / 3:
            network = split_neurons(
                prune_neurons(network, inputs[rows], schedule), inputs[rows], schedule
            )
        network, damping = run_levenberg_marquardt_step(
            network, inputs[rows], targets[rows], damping, schedule
        )
        progress.add_progress()
    return network
