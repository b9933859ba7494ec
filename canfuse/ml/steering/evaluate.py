"""Evaluation of a steering model on drives, and its predictions as a signal."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from canfuse.arrays import Ints, Numbers
from canfuse.drive.drive import Drive, open_drive
from canfuse.errors import InputError
from canfuse.hints import Option
from canfuse.ml.protocol import ReportSection
from canfuse.ml.reports.leaderboard import rank_scores
from canfuse.ml.reports.scores import Evaluation
from canfuse.ml.spec import SPEED, NetworkSpec, Recipe
from canfuse.ml.steering.baselines import EvaluationBatch, Predictions, predict_with_baselines
from canfuse.ml.steering.data.examples import (
    DriveExamples,
    get_usable_frames,
    is_non_causal,
    sample_inputs,
    select_examples,
)
from canfuse.ml.steering.data.windows import FrameWindows
from canfuse.ml.steering.evaluation_frames import EvaluationFrames
from canfuse.ml.steering.model import Model, load_steering_model
from canfuse.ml.steering.report import render_sections
from canfuse.ml.steering.resolution import (
    MIN_ESTIMATED_HORIZON_S,
    estimate_missing_steering,
    is_circular_horizon,
)
from canfuse.ml.training.devices import translate_memory_errors
from canfuse.ml.training.split import TooFewSamplesError
from canfuse.progress import Progress
from canfuse.signals.series import Signal
from canfuse.signals.standard import STANDARD_SIGNALS
from canfuse.storage.home import PathLike


def evaluate_steering(
    model: Model, drives: Sequence[Drive], progress: Progress, *, include_seen: bool
) -> tuple[Evaluation, Iterator[ReportSection]]:
    """Return the metrics on `drives`, and lazily rendered report sections."""
    ((evaluation, evaluated),) = _score_on_same_frames(
        [model], drives, progress, include_seen=include_seen
    )
    return evaluation, render_sections(evaluated, evaluation)


def evaluate_steering_models(
    models: Mapping[str, Model], drives: Sequence[Drive], progress: Progress, *, include_seen: bool
) -> tuple[dict[str, Evaluation], Iterator[ReportSection]]:
    """Return the metrics by name, best first, and lazily rendered report sections."""
    results = _score_on_same_frames(
        list(models.values()), drives, progress, include_seen=include_seen
    )
    scores = rank_scores({name: result[0] for name, result in zip(models, results, strict=True)})
    frames = {name: result[1] for name, result in zip(models, results, strict=True)}
    best_name = next(iter(scores))
    return scores, render_sections(frames[best_name], scores[best_name], frames)


def _score_on_same_frames(
    models: Sequence[Model], drives: Sequence[Drive], progress: Progress, *, include_seen: bool
) -> list[tuple[Evaluation, EvaluationFrames]]:
    """Score each model on the frames that all can predict, and that none was trained on."""
    names, target = " or ".join(model.name for model in models), models[0].metadata.network.target
    drives = estimate_missing_steering(drives, target, progress)
    specs = [_get_scored_spec(model, drives) for model in models]
    selections = [
        _select_common_frames(models, specs, drive, include_seen=include_seen) for drive in drives
    ]
    seen_count = sum(selection.seen_count for selection in selections)
    if not any(len(selection.rows) for selection in selections):
        if seen_count and not include_seen:
            raise TooFewSamplesError(
                f"{names} was trained on every one of these frames.",
                hint=t"Use another drive, or score them with {Option('include-seen')}.",
            )
        raise TooFewSamplesError(
            f"No contiguous interval is long enough for the window and horizon of {names}."
        )
    results = []
    for index, model in enumerate(models):
        sources = [(selection.examples[index], selection.rows) for selection in selections]
        evaluated = _run_model(model, specs[index], sources, progress)
        evaluation = replace(evaluated.compute_evaluation(), frames_seen_in_training=seen_count)
        results.append((evaluation, evaluated))
    return results


def _get_scored_spec(model: Model, drives: Sequence[Drive]) -> NetworkSpec:
    """Return the model's spec without the horizons at which `drives` cannot check it."""
    spec = model.metadata.network
    if not (names := [drive.name for drive in drives if is_non_causal(drive, spec.target)]):
        return spec
    horizons_s = tuple(h for h in spec.horizons_s if not is_circular_horizon(spec, h))
    if not horizons_s:
        raise InputError(
            f"The {spec.target} of {names[0]} is estimated from motion that {model.name} also "
            f"sees, so only horizons of {MIN_ESTIMATED_HORIZON_S:g} s or more can be scored.",
            hint=f"Use a drive that has a measured {spec.target}.",
        )
    return replace(spec, horizons_s=horizons_s, is_target_estimated=True)


@dataclass(frozen=True)
class _CommonFrames:
    examples: list[DriveExamples]  # One per model, all with the same frames and runs.
    rows: Ints  # The frames to score.
    seen_count: int


def _select_common_frames(
    models: Sequence[Model], specs: Sequence[NetworkSpec], drive: Drive, *, include_seen: bool
) -> _CommonFrames:
    def select_model_examples(model: Model) -> DriveExamples:
        spec = model.metadata.network
        targets = spec.targets if SPEED in drive.catalog.signals else spec.targets[:1]
        speed_filter = Recipe(min_speed_mps=model.metadata.recipe.min_speed_mps)
        return select_examples(drive, spec.inputs, targets, speed_filter)

    examples, splits = [*map(select_model_examples, models)], [m.metadata.split for m in models]
    time_s = reduce(np.intersect1d, (source.frames.time_s for source in examples))
    seen_times_s = [
        source.frames.time_s[source.is_seen(split.trained_on, split.signatures)]
        for source, split in zip(examples, splits, strict=True)
    ]
    is_seen = np.isin(time_s, np.concatenate(seen_times_s))
    time_s = time_s if include_seen else time_s[~is_seen]
    examples = [source.select_rows(np.isin(source.frames.time_s, time_s)) for source in examples]
    rows = np.arange(len(examples[0].frames))
    for spec, source in zip(specs, examples, strict=True):
        windows = FrameWindows.from_times(spec, source.frames.time_s, source.run_indices)
        rows = rows[windows.has_full_history()[rows]]
        rows = rows[np.isfinite(source.compute_targets(rows, spec.horizons_s[:1])[:, 0, 0])]
    return _CommonFrames(examples, rows, int(is_seen.sum()))


def _run_model(
    model: Model,
    spec: NetworkSpec,
    sources: Sequence[tuple[DriveExamples, Ints]],
    progress: Progress,
) -> EvaluationFrames:
    lines, target_batches = model.metadata.shift_lines, []
    for examples, rows in sources:
        values = np.full((len(rows), len(spec.horizons_s), len(spec.targets)), np.nan, np.float32)
        available = examples.compute_targets(rows, spec.horizons_s)
        values[..., : available.shape[2]] = available
        target_batches.append(values)
    targets: Numbers = np.concatenate(target_batches)

    def iter_batches() -> Iterator[EvaluationBatch]:
        for examples, rows in sources:
            with model.open_predictor(
                examples.frames, examples.inputs, examples.run_indices
            ) as predictor:
                for batch_rows in model.iter_batches(rows, progress):
                    yield predictor.encode_batch(batch_rows, with_shift=bool(lines))

    progress.start_stage(f"Running {model.name}", len(targets))
    with translate_memory_errors(model.name, model.network.device):
        predictions = predict_with_baselines(
            model.network, model.can_only, lines, iter_batches(), len(targets)
        )
    indices = [*map(model.metadata.network.horizons_s.index, spec.horizons_s)]
    baselines = {
        name: np.broadcast_to(values, predictions.model.shape)[:, indices]
        for name, values in predictions.baselines.items()
    }
    predictions = Predictions(predictions.model[:, indices], baselines)
    frames = [(examples.drive, examples.frames.select_rows(rows)) for examples, rows in sources]
    return EvaluationFrames(spec, frames, targets, predictions)


def predict(
    model: PathLike | Model,
    drive: PathLike | Drive,
    start_s: float = -math.inf,
    end_s: float = math.inf,
    *,
    target: str | None = None,
    progress: Progress | None = None,
) -> Signal:
    """Run a steering model on the aligned frames of a drive.

    Args:
        model: A model directory, a bare name in the home directory, or a loaded model.
        drive: The drive to predict on.
        start_s: The first log time to return.
        end_s: The last log time to return.
        target: By default the model's target, or "speed_mps" if it also predicts that.
        progress: Receives progress updates, and can cancel the job.

    Returns:
        One prediction per frame, stamped with the frame's time plus the model's first horizon.

    Raises:
        InputError: The model does not predict `target`, or the drive is not aligned or lacks one of
            the model's inputs.
    """
    model, drive = load_steering_model(model), open_drive(drive, progress)
    spec, horizon_s = model.metadata.network, model.metadata.network.horizons_s[0]
    if (target := target or spec.target) not in spec.targets:
        raise InputError(f"{model.name} predicts {' and '.join(spec.targets)}, not {target}.")
    get_usable_frames(drive)
    frames = drive.timeline.slice_time(start_s - horizon_s - spec.history_s, end_s - horizon_s)
    inputs = sample_inputs(drive, spec.inputs, frames.time_s)
    values = model.predict_frames(frames, inputs, progress or Progress())
    time_s = frames.time_s + horizon_s
    values = np.where(time_s >= start_s, values[:, spec.targets.index(target)], np.nan)
    unit = STANDARD_SIGNALS[target].unit if target in STANDARD_SIGNALS else spec.stored_target_unit
    return Signal(f"predicted_{target}", time_s, values, unit).drop_invalid()
