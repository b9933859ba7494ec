"""The `ModelKind` of steering models."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from canfuse.arrays import Floats
from canfuse.drive.drive import Drive
from canfuse.ml.presets import get_default_spec
from canfuse.ml.protocol import InputOption, ModelSummary, ReportSection, TrainingRequest
from canfuse.ml.reports.scores import Evaluation, Score, Scores
from canfuse.ml.reports.tables import (
    TextTable,
    build_score_table,
    format_baseline_name,
    format_error,
)
from canfuse.ml.spec import (
    AUGMENTATIONS,
    CURVE_THRESHOLDS,
    MIN_MOVING_SPEED_MPS,
    NORMALIZED_STEERING,
    SPEED,
    STEERING,
    Recipe,
)
from canfuse.ml.steering.data.examples import (
    get_usable_frames,
    is_non_causal,
    select_default_inputs,
    select_examples,
)
from canfuse.ml.steering.metadata import SteeringMetadata
from canfuse.ml.steering.resolution import list_steering_proxies, select_target
from canfuse.progress import Progress
from canfuse.signals.series import Signal
from canfuse.signals.standard import ESTIMATED

if TYPE_CHECKING:
    import torch

    from canfuse.ml.steering.model import Model

SIMPLE_BASELINES = {
    *("always_zero", "training_mean", "image_shift_line"),
    *("repeat_last_angle", "repeat_last_speed", "repeat_last_value"),
}


class SteeringKind:
    name = "steering"
    metadata_type = SteeringMetadata
    evaluation_type = Evaluation
    augmentations: tuple[str, ...] = AUGMENTATIONS
    uses_video = True
    supports_onnx = True
    sample_name = "frames"
    inputs_title = "CAN inputs"
    error_name = "RMSE°"
    unit = "°"
    preview_title = "Steering (°)"
    target_title = "Steering angle (°)"
    drive_requirement = "aligned video and steering"

    def upgrade_metadata(self, fields: dict[str, Any]) -> None:
        if fields["format_version"] == 1:
            fields["network"]["backbone"] = fields["network"]["arch"]
            fields["recipe"]["augment"] = ["mirror"] if fields["recipe"]["augment"] else []
            for epoch in fields["history"]:
                for subset in ("train", "validation"):
                    epoch[f"{subset}_error"] = epoch[f"{subset}_rmse_deg"]

    def get_unsupported_options(self, arch: str, backbone: str | None) -> set[str]:
        spec = get_default_spec(arch)
        spec = replace(spec, backbone=(backbone or spec.backbone).strip().lower(), frames=2)
        return set() if spec.can_be_pretrained else {"pretrained", "weights"}

    def is_trainable(self, drive: Drive) -> bool:
        has_steering = bool(CURVE_THRESHOLDS.keys() & drive.catalog.signals.keys())
        return has_steering and any(clip.entry.sync for clip in drive.clips)

    def validate_drive(self, drive: Drive) -> None:
        get_usable_frames(drive)

    def count_samples(self, drive: Drive) -> tuple[int, int]:
        return len(get_usable_frames(drive)), len(drive.timeline)

    def list_inputs(self, drives: Sequence[Drive]) -> list[InputOption]:
        from canfuse.privacy.signals import find_private_signals

        defaults = select_default_inputs(drives)
        excluded = set(ESTIMATED).union(*map(find_private_signals, drives))
        proxies = list_steering_proxies(drives[0])
        return [
            InputOption(name, name in defaults, name in proxies)
            for name, info in drives[0].catalog.signals.items()
            if info.is_varying and name not in excluded
            if all(
                name in drive.catalog.signals and not is_non_causal(drive, name) for drive in drives
            )
        ]

    def load_sample_preview(self, drive: Drive, recipe: Recipe) -> tuple[Floats, Floats]:
        examples = select_examples(drive, (), [select_target([drive], None)], recipe)
        return examples.frames.time_s, examples.target_values[:, 0]

    def train_model(self, request: TrainingRequest[Model], drives: Sequence[Drive]) -> Model:
        from canfuse.ml.steering.train import train_steering

        return train_steering(request, drives)

    def load_model(
        self, directory: Path, metadata: SteeringMetadata, device: torch.device
    ) -> Model:
        from canfuse.ml.steering.model import Model

        return Model.from_metadata(directory, metadata, device)

    def evaluate_model(
        self, model: Model, drives: Sequence[Drive], progress: Progress, *, include_seen: bool
    ) -> tuple[Evaluation, Iterable[ReportSection]]:
        from canfuse.ml.steering.evaluate import evaluate_steering

        return evaluate_steering(model, drives, progress, include_seen=include_seen)

    def predict_signals(
        self, model: Model, drive: Drive, start_s: float, end_s: float, progress: Progress
    ) -> dict[str, Signal]:
        from canfuse.ml.steering.evaluate import predict

        signal = predict(model, drive, start_s, end_s, progress=progress)
        return {signal.name: signal}

    def format_tables(self, name: str, scores: Evaluation, max_horizons: int) -> list[TextTable]:
        def build_table(
            title: str, unit: str, score: Score, baselines: dict[str, Score]
        ) -> TextTable:
            rows = {format_baseline_name(key): baseline for key, baseline in baselines.items()}
            title += f" {scores.horizon_s:g} s ahead" if scores.horizon_s else ""
            return build_score_table(title, unit, {name: score} | rows)

        title = format_target_title(scores)
        tables = [build_table(title, scores.unit, scores.steering_deg, scores.baselines)]
        if scores.speed_mps:
            tables.append(build_table("Speed", " m/s", scores.speed_mps, scores.speed_baselines))
        stride = -(-len(scores.by_horizon) // max_horizons) or 1
        later_horizons = scores.by_horizon[:0:-stride][::-1]
        subsets = {f"{subset.horizon_s:g} s ahead": subset for subset in later_horizons}
        subsets |= {"on curves": scores.curves} if scores.curves else {}
        if scores.moving and scores.standing:
            subsets[f"moving ({MIN_MOVING_SPEED_MPS:g} m/s or more)"] = scores.moving
            subsets["standing or slower"] = scores.standing
        subsets |= {f"label {tag}": subset for tag, subset in scores.by_label.items()}
        return [*tables, _format_rmse_table(scores, subsets)] if subsets else tables

    def summarize_metadata(self, metadata: SteeringMetadata) -> ModelSummary:
        score, baselines = metadata.scores.steering_deg, metadata.scores.baselines
        error, name = min((baselines[name].rmse, name) for name in SIMPLE_BASELINES & {*baselines})
        folds = {f"fold {index}": fold for index, fold in enumerate(metadata.folds, 1)}
        tables = [_format_rmse_table(metadata.scores, folds)] if folds else []
        return ModelSummary(
            score.rmse, format_baseline_name(name), error, score.r2, tables, metadata.scores.unit
        )


def format_signal_title(target: str, *, is_estimated: bool) -> str:
    """Return the name of a model's target, which says so if it is an estimate."""
    titles = {STEERING: "steering", NORMALIZED_STEERING: "normalized steering", SPEED: "speed"}
    if not (title := titles.get(target)):
        return f"{target} (estimated)" if is_estimated else target
    return (f"estimated {title}" if is_estimated else title).capitalize()


def format_target_title(scores: Evaluation) -> str:
    return format_signal_title(scores.target, is_estimated=scores.is_target_estimated)


def _format_rmse_table(evaluation: Evaluation, subsets: dict[str, Scores]) -> TextTable:
    title = f"{format_target_title(evaluation)} RMSE{evaluation.unit}"
    names = list(next(iter(subsets.values())).baselines)
    rows: TextTable = [(title, "frames", "model", *map(format_baseline_name, names))]
    for name, subset in subsets.items():
        scores = (subset.steering_deg, *(subset.baselines[baseline] for baseline in names))
        rows.append(
            (
                name,
                f"{subset.frames:,}",
                *(format_error(score.rmse, evaluation.unit) for score in scores),
            )
        )
    return rows
