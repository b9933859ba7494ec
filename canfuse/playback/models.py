"""The predictors of the models that a playback shows, and the scene that they draw on."""

from collections.abc import Callable, Sequence
from itertools import chain, count
from typing import TYPE_CHECKING, NamedTuple, cast

from canfuse.drawing.overlay import GROUND_TRUTH_COLOUR, LegendLine, get_model_colour
from canfuse.drive.drive import Drive
from canfuse.drive.scene import load_scene, summarize_tracks
from canfuse.ml.spec import STEERING, NetworkSpec
from canfuse.ml.steering.data.examples import get_usable_frames
from canfuse.ml.steering.predictor import SteeringPredictor
from canfuse.ml.trajectory.dataset import load_scene_with_odometry
from canfuse.ml.trajectory.predictor import TrajectoryPredictor
from canfuse.scene.scene import Scene
from canfuse.signals.display import SpeedUnit, format_quantity, get_display_name

if TYPE_CHECKING:
    from canfuse.ml.registry import AnyModel
    from canfuse.ml.steering.model import Model
    from canfuse.ml.trajectory.model import PathModel


class Prediction(NamedTuple):
    model_name: str
    spec: NetworkSpec
    value: float


def split_predictions(
    predictions: Sequence[Prediction], get_actual: Callable[[str], float], speed_unit: SpeedUnit
) -> tuple[dict[str, float], list[LegendLine]]:
    """Return the steering angles by model, and legend lines for the models of other targets.

    Each of those targets has a line of its own, with the value from `get_actual(target)`.
    """
    predicted_deg: dict[str, float] = {}
    lines_by_target: dict[str, list[LegendLine]] = {}
    for index, (model_name, spec, value) in enumerate(predictions):
        if spec.target == STEERING:
            predicted_deg[model_name] = value
            continue
        unit = spec.stored_target_unit
        actual_text, predicted_text = (
            format_quantity(item, unit, speed_unit, 1 if unit else 2)
            for item in (get_actual(spec.target), value)
        )
        lines = lines_by_target.setdefault(
            spec.target, [(actual_text, get_display_name(spec.target), GROUND_TRUTH_COLOUR)]
        )
        lines.append((predicted_text, model_name, get_model_colour(index)))
    return predicted_deg, [*chain.from_iterable(lines_by_target.values())]


def create_steering_predictors(drive: Drive, models: Sequence[AnyModel]) -> list[SteeringPredictor]:
    """Return the predictors of the steering angle, then those of other targets.

    Raise InputError if there is any, and the drive has no aligned video.
    """
    steering_models = cast("list[Model]", [model for model in models if model.kind.uses_video])
    if steering_models:
        get_usable_frames(drive)
    steering_models.sort(key=lambda model: model.metadata.network.target != STEERING)
    return [SteeringPredictor(model, drive) for model in steering_models]


def create_trajectory_predictors(
    drive: Drive, models: Sequence[AnyModel]
) -> tuple[Scene | None, list[TrajectoryPredictor]]:
    """Return the scene to display, if any. The colours follow those of the steering models."""
    path_models = cast("list[PathModel]", [model for model in models if not model.kind.uses_video])
    if not path_models:
        has_scene = drive.manifest.map or summarize_tracks(drive).count
        return load_scene(drive) if has_scene else None, []
    scene = load_scene_with_odometry(drive)
    return scene, [
        TrajectoryPredictor(model, scene, get_model_colour(model_index))
        for model_index, model in enumerate(path_models, len(models) - len(path_models))
        if scene
    ]


def make_unique_names(names: Sequence[str]) -> list[str]:
    """Add a suffix to each duplicate: models in different directories may share a name."""
    unique_names: list[str] = []
    for name in names:
        candidates = chain([name], (f"{name} ({suffix})" for suffix in count(2)))
        unique_names.append(
            next(candidate for candidate in candidates if candidate not in unique_names)
        )
    return unique_names
