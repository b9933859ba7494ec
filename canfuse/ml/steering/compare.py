"""An ablation of CAN inputs on the user's drives, as in Table 2 of the CAN fusion paper."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count, product
from pathlib import Path

import numpy as np
import polars as pl

from canfuse.arguments import to_list
from canfuse.drive.drive import Drive
from canfuse.errors import InputError
from canfuse.ml.notices import (
    describe_selection,
    describe_trims,
    remove_hints,
    validate_training_options,
)
from canfuse.ml.presets import STEERING_RATE, get_default_spec, resolve_preset
from canfuse.ml.registry import KINDS, get_kind
from canfuse.ml.spec import CUSTOM, ONNX, STEERING, NetworkOptions, Recipe
from canfuse.ml.steering.data.dataset import build_dataset
from canfuse.ml.steering.metadata import SteeringMetadata
from canfuse.ml.steering.networks.backbones import is_timm
from canfuse.ml.steering.resolution import (
    estimate_missing_steering,
    resolve_network_spec,
    select_target,
)
from canfuse.ml.steering.run import CompletedRunCache, TrainingRun
from canfuse.ml.steering.train import (
    describe_run,
    list_folds,
    resolve_backbone_weights,
)
from canfuse.ml.train import open_job_drives
from canfuse.ml.training.devices import (
    get_rank_and_world_size,
    init_process_group,
    run_local_rank_zero_first,
    select_device,
)
from canfuse.progress import Progress
from canfuse.storage.atomic import require_absent, write_file_atomically
from canfuse.storage.documents import write_document
from canfuse.storage.home import PathLike

VIDEO_ALONE = "video alone"
_RUN_CACHE_FILE = "unfinished.json"


@dataclass(frozen=True)
class ComparisonRow:
    """Mean steering RMSEs over the seeds and folds. A `spread` is a standard deviation."""

    arch: str
    inputs: str
    signals: tuple[str, ...]
    runs: int
    train_rmse_deg: float
    rmse_deg: float
    spread_deg: float | None
    # Paired change from the same network on video alone; negative if CAN helps.
    change_pct: float | None
    change_spread_pct: float | None
    always_zero_rmse_deg: float
    can_only_rmse_deg: float | None
    shuffled_images_rmse_deg: float | None
    image_shift_line_rmse_deg: float | None


@dataclass(frozen=True)
class Comparison:
    folder: Path
    frames: int  # The size of the last run's test set.
    rows: list[ComparisonRow]
    notices: list[str]
    target: str = STEERING
    unit: str = "°"  # Of the fields of `rows` that end in `_deg`.
    is_target_estimated: bool = False


def compare(
    drives: Sequence[PathLike | Drive] | PathLike | Drive,
    out: PathLike,
    *,
    archs: Sequence[str] = ("dave2",),
    preset: str = "can-fusion",
    signals: Sequence[str] | None = None,
    network: NetworkOptions | None = None,
    recipe: Recipe | None = None,
    seeds: int = 3,
    leave_one_out: bool = False,
    weights: PathLike | None = None,
    device: str | None = None,
    progress: Progress | None = None,
) -> Comparison:
    """Train steering networks with and without CAN inputs, on the same frames.

    An interrupted comparison resumes when called again with the same arguments.

    Args:
        drives: One or more drives with aligned video and `steering_deg`.
        out: A new directory for `table.csv`, `comparison.json` and the first model of each row.
        archs: The architectures to compare.
        preset: The preset that supplies the default recipe and signals.
        signals: The CAN input signals.
        network: Overrides of each architecture's settings.
        recipe: The hyperparameters and sample selection.
        seeds: The number of runs per row and fold, 1 to 100.
        leave_one_out: Add a row without each signal.
        weights: A directory of pretrained backbone weights in safetensors format.
        device: "cpu", "cuda" or "mps". By default, the available accelerator.
        progress: Receives progress updates, and can cancel the job.

    Returns:
        One row of test RMSEs per architecture and input set, and notices.

    Raises:
        InputError: `out` exists, an option has no effect, or there are too few samples.
    """
    progress, directory = progress or Progress(), Path(out).expanduser()
    torch_device = select_device(device)
    if not (directory / _RUN_CACHE_FILE).exists():
        require_absent(directory)
    if not archs or not 1 <= seeds <= 100:
        raise InputError(f"archs must not be empty, and seeds={seeds} must be 1 to 100.")
    resolved_preset, options = resolve_preset(preset=preset), network or NetworkOptions()
    recipe, kind = recipe or resolved_preset.recipe, KINDS["steering"]
    archs = list(dict.fromkeys(resolve_preset(arch).arch for arch in to_list(archs)))
    for arch in (*archs, resolved_preset.arch):
        if get_kind(arch) is not kind or arch in (CUSTOM, ONNX):
            raise InputError(f"compare takes steering networks and presets, not {arch}.")
    validate_training_options(archs, options, recipe, weights)
    with (
        init_process_group(torch_device),
        open_job_drives(kind, drives, progress) as (opened_drives, trims),
    ):
        notices, configs = dict.fromkeys(describe_trims(kind, trims)), []
        with run_local_rank_zero_first():
            target = select_target(opened_drives, options.target)
            opened_drives = estimate_missing_steering(opened_drives, target, progress)
            for arch in archs:
                is_timm(spec := get_default_spec(arch))  # Raises for an unknown name.
                spec, spec_notices = resolve_network_spec(
                    opened_drives, spec, options, signals, resolved_preset.signals
                )
                weights_path = resolve_backbone_weights(spec, recipe, weights)
                variants = _list_input_variants(
                    spec.inputs, leave_one_out=leave_one_out, uses_images=spec.uses_images
                )
                configs += [(spec, weights_path, *variant) for variant in variants.items()]
                notices |= dict.fromkeys(spec_notices)
                if leave_one_out and len(spec.inputs) < 2:
                    notices[f"leave_one_out adds no row: {arch} has fewer than 2 signals."] = None
        run_cache = CompletedRunCache(directory / _RUN_CACHE_FILE)
        runs_by_row: dict[tuple[str, str], list[SteeringMetadata]] = {}
        config_folds = list(product(configs, list_folds(recipe)))
        run_counter, run_count = count(1), len(config_folds) * seeds
        for (spec, weights_path, name, inputs), fold in config_folds:
            common_recipe = replace(recipe, only_with=(*recipe.only_with, *spec.inputs))
            with run_local_rank_zero_first():
                dataset = build_dataset(
                    opened_drives, replace(spec, inputs=inputs), common_recipe, progress, fold
                )
            run_cache.save()  # Marks the directory as resumable by this job.
            row_runs = runs_by_row.setdefault((spec.arch, name), [])
            model_path = directory / "models" / re.sub(r"\W", "-", f"{spec.arch} {name}".lower())
            for seed in range(recipe.seed, recipe.seed + seeds):
                title = f"Run {next(run_counter)} of {run_count}, {spec.arch}, {name}"
                run_recipe = replace(common_recipe, seed=seed)
                run = TrainingRun(dataset, run_recipe, torch_device, progress, title, weights_path)
                row_runs.append(run.fit_unless_cached(run_cache, None if row_runs else model_path))
            overrides = describe_selection(opened_drives, recipe, len(dataset.samples.train))
            notices |= dict.fromkeys(describe_run(run) + overrides)
        rows = [
            _build_row(*key, row_runs, runs_by_row.get((key[0], VIDEO_ALONE)))
            for key, row_runs in runs_by_row.items()
        ]
        result = Comparison(
            directory,
            len(dataset.samples.test),
            rows,
            list(notices),
            spec.target,
            spec.target_unit,
            spec.is_target_estimated,
        )
        if get_rank_and_world_size()[0] == 0:
            document = {"rows": rows, "notices": remove_hints(notices)}
            write_document(directory / "comparison.json", document)
            with write_file_atomically(directory / "table.csv") as temporary_path:
                pl.DataFrame(rows).drop("signals").write_csv(temporary_path, float_precision=3)
        run_cache.delete_file()
    return result


def _list_input_variants(
    signals: tuple[str, ...], *, leave_one_out: bool, uses_images: bool
) -> dict[str, tuple[str, ...]]:
    """Return input sets by row name. Steering rate leaks the target, so is always ablated."""
    variants: dict[str, tuple[str, ...]] = {VIDEO_ALONE: ()} if uses_images else {}
    if signals:
        variants["with CAN"] = signals
    for omitted in signals if len(signals) > 1 else ():
        if leave_one_out or omitted == STEERING_RATE:
            variants[f"CAN less {omitted}"] = tuple(name for name in signals if name != omitted)
    return variants


def _build_row(
    arch: str,
    name: str,
    runs: list[SteeringMetadata],
    video_only_runs: list[SteeringMetadata] | None,
) -> ComparisonRow:
    def compute_mean_and_std(values: Sequence[float]) -> tuple[float, float | None]:
        return float(np.mean(values)), float(np.std(values, ddof=1)) if len(values) > 1 else None

    def compute_baseline_rmse(name: str) -> float | None:
        scores = [run.scores.baselines.get(name) for run in runs]
        return float(np.mean([score.rmse for score in scores if score])) if all(scores) else None

    errors_deg = [run.scores.steering_deg.rmse for run in runs]
    change: tuple[float | None, float | None] = (None, None)
    if video_only_runs and name != VIDEO_ALONE:
        video_only_deg = np.array([run.scores.steering_deg.rmse for run in video_only_runs])
        change = compute_mean_and_std((100 * (errors_deg / video_only_deg - 1)).tolist())
    return ComparisonRow(
        arch,
        name,
        runs[0].network.inputs,
        len(runs),
        compute_mean_and_std([run.saved_epoch.train_error for run in runs])[0],
        *compute_mean_and_std(errors_deg),
        *change,
        compute_baseline_rmse("always_zero") or compute_baseline_rmse("training_mean") or 0.0,
        compute_baseline_rmse("can_only"),
        compute_baseline_rmse("shuffled_images"),
        compute_baseline_rmse("image_shift_line"),
    )
