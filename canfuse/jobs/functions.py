"""Wrappers for `run_in_subprocess`, around functions that import torch or return a `Drive`.

Each passes its arguments to the public function that it calls. Neither importing this module nor
receiving a result loads torch.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, Unpack

import canfuse
from canfuse.progress import Progress
from canfuse.storage.documents import to_json

if TYPE_CHECKING:
    from canfuse.ml.reports.scores import TrainingSnapshot
    from canfuse.ml.reports.summary import ResultSummary
    from canfuse.ml.spec import NetworkOptions, Recipe


class ImportArguments(TypedDict, total=False):
    dbcs: Sequence[str]
    remove_dbcs: Sequence[str]
    vehicle: str | None
    units: Mapping[str, str]
    mapping: Mapping[str, str]
    log_offset_s: float | None
    link: bool
    encoding: str | None
    camera: str | None


class TrainArguments(TypedDict):
    out: Path
    arch: str | None
    preset: str | None
    signals: Sequence[str] | None
    network: NetworkOptions
    recipe: Recipe
    start_from: str | None
    weights: str | None
    device: str | None


class CompareArguments(TypedDict):
    out: Path
    archs: Sequence[str]
    preset: str
    recipe: Recipe
    seeds: int
    leave_one_out: bool


def import_files(
    drive: Path, paths: Sequence[str], *, progress: Progress, **arguments: Unpack[ImportArguments]
) -> list[str]:
    """Return the warnings of `canfuse.import_files`."""
    return list(canfuse.import_files(drive, paths, progress=progress, **arguments).warnings)


def relink_files(drive: Path, paths: Sequence[str], *, progress: Progress) -> list[str]:
    """Return the warnings of `canfuse.relink_files`."""
    return list(canfuse.relink_files(drive, paths, progress=progress).warnings)


def create_demo(*, progress: Progress) -> tuple[Path, list[Path]]:
    """Return the directories of a new simulated drive, and of the models trained on it."""
    from canfuse.demo import run_demo

    result = run_demo(write_video=False, compares_inputs=False, progress=progress)
    return result.drive, result.models


def has_usable_gpu(*, progress: Progress) -> bool:
    """Return whether `canfuse.list_gpus` finds one that torch can use."""
    return any(gpu.device for gpu in canfuse.list_gpus())


def train_model(
    drives: Sequence[Path],
    *,
    progress: Progress,
    on_update: Callable[[TrainingSnapshot], None],
    **arguments: Unpack[TrainArguments],
) -> None:
    canfuse.train(drives, progress=progress, on_update=on_update, **arguments)


def evaluate_model(
    model: Path, drives: Sequence[Path], report_path: Path, *, progress: Progress
) -> ResultSummary:
    """Return the tables of `canfuse.evaluate`."""
    from canfuse.ml.reports.summary import summarize_evaluation

    evaluation = canfuse.evaluate(model, drives, report=report_path, progress=progress)
    return summarize_evaluation(model.name, evaluation)


def rank_models(
    models: Sequence[Path], drives: Sequence[Path], report_path: Path, *, progress: Progress
) -> ResultSummary:
    """Return the leaderboard of `canfuse.evaluate`."""
    from canfuse.ml.reports.summary import summarize_leaderboard

    return summarize_leaderboard(
        canfuse.evaluate(list(models), drives, report=report_path, progress=progress)
    )


def compare_models(
    drives: Sequence[Path], *, progress: Progress, **arguments: Unpack[CompareArguments]
) -> ResultSummary:
    """Return the tables of `canfuse.compare`."""
    from canfuse.ml.reports.summary import summarize_comparison

    comparison = canfuse.compare(drives, progress=progress, **arguments)
    return summarize_comparison(json.loads(to_json(comparison)))


def export_onnx(model: Path, path: Path, *, overwrite: bool, progress: Progress) -> Path:
    """Return the path that `canfuse.export_onnx` wrote."""
    return canfuse.export_onnx(model, path, overwrite=overwrite, progress=progress).path
