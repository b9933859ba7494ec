"""Evaluation of a model of any kind on drives."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, overload

from canfuse.drive.drive import Drive
from canfuse.errors import InputError
from canfuse.ml.model import load_model
from canfuse.ml.notices import describe_coverage
from canfuse.ml.registry import AnyEvaluation, AnyModel
from canfuse.ml.reports.leaderboard import Leaderboard
from canfuse.ml.reports.report import write_report
from canfuse.ml.reports.scores import TrimCount
from canfuse.ml.reports.summary import ResultSummary, summarize_leaderboard
from canfuse.ml.spec import MAX_FRAMES
from canfuse.ml.steering.evaluate import evaluate_steering_models
from canfuse.ml.steering.model import Model
from canfuse.ml.train import open_job_drives
from canfuse.ml.trajectory.evaluate import evaluate_trajectories
from canfuse.progress import Progress
from canfuse.storage.atomic import require_absent
from canfuse.storage.home import PathLike


@overload
def evaluate(
    model: PathLike | AnyModel,
    drives: Sequence[PathLike | Drive] | PathLike | Drive,
    *,
    include_seen: bool = False,
    report: PathLike | None = None,
    device: str | None = None,
    progress: Progress | None = None,
) -> AnyEvaluation: ...
@overload
def evaluate(
    model: list[Any] | tuple[PathLike | AnyModel, ...],
    drives: Sequence[PathLike | Drive] | PathLike | Drive,
    *,
    include_seen: bool = False,
    report: PathLike | None = None,
    device: str | None = None,
    progress: Progress | None = None,
) -> Leaderboard: ...
def evaluate(
    model: PathLike | AnyModel | list[Any] | tuple[PathLike | AnyModel, ...],
    drives: Sequence[PathLike | Drive] | PathLike | Drive,
    *,
    include_seen: bool = False,
    report: PathLike | None = None,
    device: str | None = None,
    progress: Progress | None = None,
) -> AnyEvaluation | Leaderboard:
    """Compute the error metrics of a model and of its baselines, or rank several models.

    Args:
        model: A model directory, a bare name in the home directory, an ONNX file or a loaded
            model. A list of models is scored on the frames that all can predict, and
            that none was trained on.
        drives: One or more drives. Only samples within each drive's trim are used.
        include_seen: Also score the samples in or adjacent to the training set. They are counted in
            either case.
        report: A new HTML file to write.
        device: "cpu", "cuda" or "mps". By default, the available accelerator.
        progress: Receives progress updates, and can cancel the job.

    Returns:
        The metrics. For a steering model, `steering_deg.rmse` is the main one. For a list, a
        `Leaderboard`.

    Raises:
        InputError: A drive lacks a model input, no sample remains, the models predict
            different signals, or `report` exists.
    """
    if report_path := Path(report).expanduser() if report else None:
        require_absent(report_path)
    progress = progress or Progress()
    if isinstance(model, list | tuple):
        models = _load_comparable_models(model, device)
        return _evaluate_models(models, drives, report_path, progress, include_seen=include_seen)
    model = load_model(model, device)
    with open_job_drives(model.kind, drives, progress) as (opened_drives, trims):
        scores, sections = model.kind.evaluate_model(
            model, opened_drives, progress, include_seen=include_seen
        )
        scores = _add_coverage(scores, model, trims, include_seen=include_seen)
        if report_path:
            tables = model.kind.format_tables(model.name, scores, MAX_FRAMES)
            summary = ResultSummary("", tables, describe_coverage(model.kind, scores))
            drive_names = [drive.name for drive in opened_drives]
            write_report(
                report_path, {model.name: model}, drive_names, scores.frames, summary, sections
            )
    return scores


def _load_comparable_models(
    models: Iterable[PathLike | AnyModel], device: str | None
) -> dict[str, AnyModel]:
    """Return each distinct model by its name or, where names repeat, by its path."""
    loaded = [load_model(model, device) for model in models]
    targets = {
        model.metadata.network.target if isinstance(model, Model) else "the path"
        for model in loaded
    }
    if len(targets) != 1:
        raise InputError(
            f"The models must predict one signal, not {' and '.join(sorted(targets)) or 'none'}.",
            hint="Evaluate them separately.",
        )
    by_directory = {model.directory: model for model in loaded}
    names = [model.name for model in by_directory.values()]
    return {
        model.name if names.count(model.name) == 1 else str(directory): model
        for directory, model in by_directory.items()
    }


def _evaluate_models(
    models: dict[str, Any],
    drives: Sequence[PathLike | Drive] | PathLike | Drive,
    report_path: Path | None,
    progress: Progress,
    *,
    include_seen: bool,
) -> Leaderboard:
    first_model = next(iter(models.values()))
    rank_models = (
        evaluate_steering_models if isinstance(first_model, Model) else evaluate_trajectories
    )
    with open_job_drives(first_model.kind, drives, progress) as (opened_drives, trims):
        ranked, sections = rank_models(models, opened_drives, progress, include_seen=include_seen)
        scores: dict[str, Any] = dict(ranked)
        for name, evaluation in scores.items():
            scores[name] = _add_coverage(evaluation, models[name], trims, include_seen=include_seen)
        leaderboard = Leaderboard(next(iter(scores.values())).frames, scores)
        if report_path:
            drive_names = [drive.name for drive in opened_drives]
            summary = summarize_leaderboard(leaderboard)
            write_report(report_path, models, drive_names, leaderboard.frames, summary, sections)
    return leaderboard


def _add_coverage[Result: AnyEvaluation](
    scores: Result, model: AnyModel, trims: list[TrimCount], *, include_seen: bool
) -> Result:
    recognises_copies = bool(model.metadata.split.signatures)
    return replace(
        scores, seen_frames_scored=include_seen, recognises_copies=recognises_copies, trims=trims
    )
