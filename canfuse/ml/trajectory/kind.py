"""The `ModelKind` of path models."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from canfuse.arrays import Floats
from canfuse.drive.drive import Drive
from canfuse.ml.protocol import InputOption, ModelSummary, ReportSection, TrainingRequest
from canfuse.ml.reports.tables import TextTable, format_baseline_name
from canfuse.ml.spec import PATH_AUGMENTATIONS, TRACK_SIGNALS, NetworkOptions, Recipe
from canfuse.ml.trajectory.metadata import TrajectoryEvaluation, TrajectoryMetadata, TrajectoryScore
from canfuse.progress import Progress
from canfuse.signals.series import Signal

if TYPE_CHECKING:
    import torch

    from canfuse.ml.trajectory.model import PathModel

_HEADER = ("Mean error m", "Final error m", "Collisions %", "Off road %", "Near a blinker m")
_UNSUPPORTED_OPTIONS = {
    *("patience", "folds", "balance", "loss", "only_with", "cache_gb", "frame_rate_hz"),
    *("pretrained", "weights", *(field.name for field in fields(NetworkOptions))),
}


class TrajectoryKind:
    name = "path"
    metadata_type = TrajectoryMetadata
    evaluation_type = TrajectoryEvaluation
    augmentations: tuple[str, ...] = PATH_AUGMENTATIONS
    uses_video = False
    supports_onnx = False
    sample_name = "scenes"
    inputs_title = "Signals"
    error_name = "mean error, m"
    unit = " m"
    preview_title = "Speed (m/s)"
    drive_requirement = "speed and turning"
    target_title = "Displacement relative to constant velocity (m)"

    def upgrade_metadata(self, fields: dict[str, Any]) -> None:
        """Every field added since version 2 has a default."""

    def get_unsupported_options(self, arch: str, backbone: str | None) -> set[str]:
        return _UNSUPPORTED_OPTIONS

    def is_trainable(self, drive: Drive) -> bool:
        names = drive.catalog.signals.keys()
        return "speed_mps" in names and bool(names & {"yaw_rate_dps", "steering_deg"})

    def validate_drive(self, drive: Drive) -> None:
        from canfuse.ml.trajectory.dataset import load_scene_with_odometry

        load_scene_with_odometry(drive)

    def count_samples(self, drive: Drive) -> tuple[int, int]:
        from canfuse.ml.trajectory.dataset import list_scene_times_s, load_scene_with_odometry

        time_s, is_within_trim = list_scene_times_s(drive, load_scene_with_odometry(drive))
        return int(is_within_trim.sum()), len(time_s)

    def list_inputs(self, drives: Sequence[Drive]) -> list[InputOption]:
        return [InputOption(TRACK_SIGNALS, is_default=True, reveals_steering=False)]

    def load_sample_preview(self, drive: Drive, recipe: Recipe) -> tuple[Floats, Floats]:
        from canfuse.ml.trajectory.dataset import DriveScenes

        scenes = DriveScenes.from_drive(drive, recipe)
        assert scenes.scene.odometry
        return scenes.time_s, scenes.scene.odometry.interpolate_speed(scenes.time_s)

    def train_model(
        self, request: TrainingRequest[PathModel], drives: Sequence[Drive]
    ) -> PathModel:
        from canfuse.ml.trajectory.train import train_trajectory_model

        return train_trajectory_model(request, drives)

    def load_model(
        self, directory: Path, metadata: TrajectoryMetadata, device: torch.device
    ) -> PathModel:
        from canfuse.ml.trajectory.model import PathModel

        return PathModel.from_metadata(directory, metadata, device)

    def evaluate_model(
        self, model: PathModel, drives: Sequence[Drive], progress: Progress, *, include_seen: bool
    ) -> tuple[TrajectoryEvaluation, Iterable[ReportSection]]:
        from canfuse.ml.trajectory.evaluate import evaluate_trajectories

        models = {model.name: model}
        scores, sections = evaluate_trajectories(
            models, drives, progress, include_seen=include_seen
        )
        return scores[model.name], sections

    def predict_signals(
        self, model: PathModel, drive: Drive, start_s: float, end_s: float, progress: Progress
    ) -> dict[str, Signal]:
        from canfuse.ml.trajectory.evaluate import predict_path

        return predict_path(model, drive, start_s, end_s, progress=progress)

    def format_tables(
        self, name: str, scores: TrajectoryEvaluation, max_horizons: int
    ) -> list[TextTable]:
        return [format_trajectory_table({name: scores})]

    def summarize_metadata(self, metadata: TrajectoryMetadata) -> ModelSummary:
        error, name = min(
            (score.ade_m, name) for name, score in metadata.scores.path_baselines.items()
        )
        return ModelSummary(metadata.scores.path.ade_m, format_baseline_name(name), error)


def format_trajectory_table(evaluations: Mapping[str, TrajectoryEvaluation]) -> TextTable:
    """Tabulate models scored on the same scenes, without the columns that have no data."""
    rows = {}
    for name, scores in evaluations.items():
        rows[name] = scores.path
        rows |= {f"{name}, best of six": scores.best_of_six} if scores.best_of_six else {}
    first = next(iter(evaluations.values()))
    named_scores = [
        *rows.items(),
        *((format_baseline_name(key), score) for key, score in first.path_baselines.items()),
        *([("as driven", first.driven)] if any(_format_cells(first.driven)[2:4]) else []),
    ]
    title = "Path (estimated), 3 s ahead" if first.is_target_estimated else "Path, 3 s ahead"
    table = [(title, *_HEADER), *((name, *_format_cells(score)) for name, score in named_scores)]
    return list(zip(*(cells for cells in zip(*table, strict=True) if cells[1]), strict=True))


def _format_cells(score: TrajectoryScore) -> list[str]:
    scales = (1, 1, 100, 100, 1)
    values = zip(vars(score).values(), scales, strict=True)
    return ["" if value is None else f"{scale * value:.2f}" for value, scale in values]
