"""The training loop of every network. It needs only torch, timm, numpy and a frame cache."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch

from canfuse.errors import CancelledError, InputError
from canfuse.hints import Option
from canfuse.ml.reports.scores import EpochRecord, TrainingSnapshot
from canfuse.ml.spec import Recipe
from canfuse.ml.training.checkpoint import Checkpoint, TrainingState
from canfuse.ml.training.devices import all_reduce_mean, get_rank_and_world_size
from canfuse.ml.training.step import TrainingStep
from canfuse.ml.training.task import TrainingTask, ValidationResult
from canfuse.progress import Progress

_WARMUP_FRACTION = 0.15
_DIVERGENCE_CHECK_STEPS = 200  # Reading the loss synchronizes the GPU.
_CHECKPOINT_INTERVAL_S = 60.0
_EPOCH_CHECKPOINT_INTERVAL_S = 3.0
_SNAPSHOT_INTERVAL_S = 1.0
_MAX_PLOTTED_POINTS = 3000


def run_training_loop(
    task: TrainingTask,
    recipe: Recipe,
    checkpoint: Checkpoint | None,
    progress: Progress,
    on_epoch: Callable[[TrainingSnapshot], None] | None = None,
    title: str = "Training",
) -> list[EpochRecord]:
    """Train `task.network` in place, resuming from `checkpoint`, and return the epoch history.

    The network ends with the last weights or, with `recipe.patience`, the best. `on_epoch` is also
    called about once a second, with `is_epoch_end` false.
    """
    rank, world_size = get_rank_and_world_size()
    if (batch_size := min(recipe.batch_size, task.sample_count)) < world_size:
        raise InputError(f"batch_size={batch_size} must be at least world_size={world_size}.")
    training_step = TrainingStep(task, recipe)
    state = TrainingState(task.network, training_step.optimiser)
    if checkpoint:
        checkpoint.restore_state(state)
    steps_per_epoch = task.sample_count // batch_size
    total_steps = int(min(recipe.epochs * steps_per_epoch, recipe.max_steps or math.inf))
    progress.start_stage(title, total_steps)
    progress.add_progress(state.step)
    last_save_s, status = time.perf_counter(), title

    def save_checkpoint(min_interval_s: float) -> None:
        nonlocal last_save_s
        if checkpoint and time.perf_counter() - last_save_s >= min_interval_s:
            checkpoint.save(state)
            last_save_s = time.perf_counter()

    def compute_training_error() -> float:
        error = task.convert_training_error(all_reduce_mean(training_step.compute_mean_metric()))
        if task.has_diverged(error):
            if checkpoint:
                checkpoint.delete_file()
            raise InputError("The loss has diverged.", hint=t"Lower {Option('learning-rate')}.")
        return error

    @contextmanager
    def save_if_cancelled() -> Iterator[None]:
        try:
            yield
        except CancelledError:
            save_checkpoint(0)
            raise

    def train_epoch() -> tuple[float, float]:
        """Run the remaining steps of the epoch, and return their error and samples per second."""
        task.train()
        epoch, first_batch_index = divmod(state.step, steps_per_epoch)
        rng = np.random.default_rng([recipe.seed, epoch])
        order = task.sample_epoch_order(rng)[: steps_per_epoch * batch_size]
        batches = order.reshape(steps_per_epoch, -1)[first_batch_index:][: total_steps - state.step]
        training_step.start_epoch()
        epoch_start_s = time.perf_counter()
        for batch_index, samples in enumerate(batches):
            if batch_index and batch_index % _DIVERGENCE_CHECK_STEPS == 0:
                compute_training_error()
            with save_if_cancelled():
                progress.add_progress(title=status)
            save_checkpoint(_CHECKPOINT_INTERVAL_S)
            learning_rate = _compute_learning_rate(recipe, state.step / total_steps)
            seed = hash((recipe.seed, state.step, rank))
            training_step.step(task.load_batch(samples[rank::world_size]), learning_rate, seed)
            state.step += 1
            curve.record_step(state, batch_index + 1)
        return compute_training_error(), batches.size / (time.perf_counter() - epoch_start_s)

    curve = _LiveCurve(task, training_step, total_steps, on_epoch)
    while state.unvalidated_epoch or (
        state.step < total_steps and not _should_stop_early(state.history, recipe.patience)
    ):
        error, samples_per_s = state.unvalidated_epoch = state.unvalidated_epoch or train_epoch()
        with save_if_cancelled(), torch.inference_mode():
            validation = task.eval().validate(progress)
        state.unvalidated_epoch = None
        # BatchNorm statistics differ between ranks, which must agree on early stopping.
        state.history.append(
            EpochRecord(state.step, error, all_reduce_mean(validation.error), samples_per_s)
        )
        if recipe.patience and _count_epochs_since_best(state.history) == 0:
            state.best_weights = deepcopy(task.network.state_dict())
        if state.step < total_steps:
            save_checkpoint(_EPOCH_CHECKPOINT_INTERVAL_S if len(state.history) > 1 else 0)
        status = f"{title}: validation error {validation.error:.3g}{task.unit}"
        curve.record_epoch(state, validation)
    if state.best_weights:
        task.network.load_state_dict(state.best_weights)
    task.eval()
    return state.history


def _count_epochs_since_best(history: list[EpochRecord]) -> int:
    return len(history) - 1 - int(np.argmin([epoch.validation_error for epoch in history]))


def _should_stop_early(history: list[EpochRecord], patience: int | None) -> bool:
    return bool(patience and history and _count_epochs_since_best(history) >= patience)


def _compute_learning_rate(recipe: Recipe, completed_fraction: float) -> float:
    """Return the constant rate, or that of linear warmup followed by cosine decay."""
    if recipe.schedule != "cycle":
        return recipe.learning_rate
    if completed_fraction < _WARMUP_FRACTION:
        return (0.1 + 0.9 * completed_fraction / _WARMUP_FRACTION) * recipe.learning_rate
    phase = math.pi * (completed_fraction - _WARMUP_FRACTION) / (1 - _WARMUP_FRACTION)
    return (1 + math.cos(phase)) / 2 * recipe.learning_rate


class _LiveCurve:
    """Sends a `TrainingSnapshot` after each epoch, and at intervals within one."""

    def __init__(
        self,
        task: TrainingTask,
        training_step: TrainingStep,
        total_steps: int,
        callback: Callable[[TrainingSnapshot], None] | None,
    ) -> None:
        self._task, self._training_step, self._callback = task, training_step, callback
        self._snapshot = TrainingSnapshot(
            [], total_steps, task.unit, task.baseline_name, task.baseline_error, [], []
        )
        self._errors: list[tuple[int, float]] = []
        self._last_time_s = time.perf_counter()
        self._metric_sum, self._step_count = 0.0, 0  # Of this epoch, at the last point.

    def record_step(self, state: TrainingState, epoch_step_count: int) -> None:
        if self._callback and time.perf_counter() - self._last_time_s >= _SNAPSHOT_INTERVAL_S:
            metric_sum = self._training_step.compute_mean_metric() * epoch_step_count
            mean = (metric_sum - self._metric_sum) / (epoch_step_count - self._step_count)
            self._metric_sum, self._step_count = metric_sum, epoch_step_count
            self._errors.append((state.step, self._task.convert_training_error(max(mean, 0))))
            self._send_snapshot(state, is_epoch_end=False)

    def record_epoch(self, state: TrainingState, validation: ValidationResult) -> None:
        subsample = slice(None, None, len(validation.targets) // _MAX_PLOTTED_POINTS + 1)
        true, predicted = validation.targets[subsample], validation.predicted[subsample]
        self._snapshot = replace(self._snapshot, true=true.tolist(), predicted=predicted.tolist())
        self._metric_sum, self._step_count = 0.0, 0
        self._send_snapshot(state, is_epoch_end=True)

    def _send_snapshot(self, state: TrainingState, *, is_epoch_end: bool) -> None:
        self._last_time_s = time.perf_counter()
        errors = self._errors[:: -(len(self._errors) // _MAX_PLOTTED_POINTS + 1)][::-1]
        if self._callback:
            self._callback(
                replace(
                    self._snapshot,
                    history=[*state.history],
                    recent_errors=errors,
                    is_epoch_end=is_epoch_end,
                )
            )
