import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from canfuse.friction.filter.outputs import CANDIDATES
from canfuse.friction.network import RbfNetwork
from canfuse.friction.ranking import rank_candidates
from canfuse.friction.training import fitting, scenarios
from canfuse.friction.training.fitting import fit_estimator
from canfuse.friction.training.kmeans import fit_kmeans
from canfuse.friction.training.levenberg_marquardt import (
    TrainingSchedule,
    accumulate_normal_equations,
    fit_network,
    prune_neurons,
    run_levenberg_marquardt_step,
    split_neurons,
)
from canfuse.progress import Progress
from canfuse.vehicle.dynamics import VehicleParameters


def create_regression_problem(seed, count=300):
    rng = np.random.default_rng(seed)
    inputs = rng.normal(size=(count, 3))
    shape = (4, 3)
    network = RbfNetwork(rng.random(4), rng.normal(size=shape), rng.uniform(0.3, 1, shape))
    return network, inputs, 0.6 + 0.3 * np.tanh(2 * inputs[:, 0]) * (inputs[:, 1] > 0)


@settings(max_examples=15)
@given(st.integers(0, 10**6))
def test_normal_equations_match_finite_difference_jacobian(seed):
    network, inputs, targets = create_regression_problem(seed)
    steps = 1e-6 * np.eye(28)
    jacobian = (
        np.array([network.apply_step(-s)(inputs) - network.apply_step(s)(inputs) for s in steps])
        / 2e-6
    )
    gradient, hessian = accumulate_normal_equations(network, inputs, targets, np.ones(len(inputs)))
    assert gradient == pytest.approx(jacobian @ (targets - network(inputs)), abs=1e-5)
    assert hessian == pytest.approx(jacobian @ jacobian.T, abs=1e-5)


@settings(max_examples=15)
@given(st.integers(0, 10**6))
def test_levenberg_marquardt_step_reduces_loss(seed):
    network, inputs, targets = create_regression_problem(seed)
    updated, _ = run_levenberg_marquardt_step(
        network, inputs, targets, 1.0, TrainingSchedule(huber_delta=10, l2_penalty=0)
    )
    assert np.square(updated(inputs) - targets).sum() < np.square(network(inputs) - targets).sum()


def test_dominant_neuron_is_split_and_inactive_neuron_is_pruned():
    inputs = create_regression_problem(0)[1]
    centres = np.array([[-1.0, 0, 0], [1, 0, 0], [30, 0, 0]])
    network = RbfNetwork(np.full(3, 0.5), centres, np.ones((3, 3)))
    assert (
        prune_neurons(network, inputs, TrainingSchedule()).centres.tolist() == centres[:2].tolist()
    )
    assert len(split_neurons(network, inputs, TrainingSchedule())) == 4
    balanced_network = network.select_neurons([0, 1])
    assert len(split_neurons(balanced_network, inputs, TrainingSchedule())) == 2
    assert len(split_neurons(network, inputs, TrainingSchedule(max_neurons=3))) == 3


def test_network_outperforms_kmeans_and_mean_baselines():
    _, inputs, targets = create_regression_problem(1, 1500)
    rng, train_rows, test_rows = np.random.default_rng(0), slice(1000), slice(1000, None)
    network = fit_network(
        inputs[train_rows],
        targets[train_rows],
        TrainingSchedule(60, 500, l2_penalty=0),
        rng,
        Progress(),
    )
    kmeans = fit_kmeans(inputs[train_rows], targets[train_rows], len(network), rng)
    predictions = (
        network(inputs[test_rows]),
        kmeans(inputs[test_rows]),
        np.full(500, targets.mean()),
    )
    errors = [np.abs(prediction - targets[test_rows]).mean() for prediction in predictions]
    assert 2 * errors[0] < errors[1] < errors[2]


def test_rank_candidates_ranks_correlated_input_first():
    candidates = np.random.default_rng(0).normal(size=(500, len(CANDIDATES)))
    first, *rest = rank_candidates(candidates, candidates[:, 5] ** 2)
    assert (first.name, first.spearman) == (CANDIDATES[5], 1)
    assert max(abs(rank.spearman) for rank in rest) < 0.2


def test_fit_estimator_is_deterministic(monkeypatch):
    monkeypatch.setattr(scenarios, "RUN_S", 8.0)
    monkeypatch.setattr(fitting, "_MIN_SAMPLE_COUNT", 10)
    first, second = (
        fit_estimator(VehicleParameters(), 0, Progress(), 3, TrainingSchedule(4)) for _ in range(2)
    )
    assert first == second
