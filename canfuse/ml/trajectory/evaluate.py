"""Evaluation of trajectory models, and their predictions as signals."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from canfuse.arrays import Floats
from canfuse.drive.drive import Drive, open_drive
from canfuse.hints import Option
from canfuse.ml.model import load_model_of_kind
from canfuse.ml.protocol import ReportSection
from canfuse.ml.reports.scores import compute_score
from canfuse.ml.spec import STEERING, Recipe
from canfuse.ml.training.split import TooFewSamplesError
from canfuse.ml.trajectory import grid
from canfuse.ml.trajectory.batches import Timesteps
from canfuse.ml.trajectory.dataset import (
    DriveScenes,
    collect_timesteps,
    compute_sample_times_s,
    has_estimated_odometry,
    load_scene_with_odometry,
)
from canfuse.ml.trajectory.metadata import TrajectoryEvaluation, WorstScene
from canfuse.ml.trajectory.model import PathModel, predict_trajectories
from canfuse.ml.trajectory.network import SiChauffeurNet
from canfuse.ml.trajectory.report import render_sections
from canfuse.ml.trajectory.scores import (
    compute_scene_metrics,
    get_true_trajectories,
    predict_baselines,
    select_best_samples,
)
from canfuse.progress import Progress
from canfuse.scene.poses import Poses
from canfuse.signals.resample import resample
from canfuse.signals.series import Signal
from canfuse.storage.home import PathLike
from canfuse.vehicle.kinematics import compute_steering_deg

_WORST_SCENE_COUNT = 8
_STEERING_WAYPOINT = 1  # The waypoint at which the steering is scored.
_MIN_STEERING_SPEED_MPS = 2.0  # Curvature is ill-conditioned at lower speeds.


def evaluate_trajectories(
    models: Mapping[str, PathModel],
    drives: Sequence[Drive],
    progress: Progress,
    *,
    include_seen: bool,
) -> tuple[dict[str, TrajectoryEvaluation], Iterator[ReportSection]]:
    """Score `models` on the scenes that are new to all of them.

    Returns:
        The scores by name, lowest ADE first, and the report sections of the best model.
    """
    min_speed_mps = max(model.metadata.recipe.min_speed_mps or 0 for model in models.values())
    recipe = Recipe(min_speed_mps=min_speed_mps or None)
    scenes = [DriveScenes.from_drive(drive, recipe, progress) for drive in drives]
    splits = [model.metadata.split for model in models.values()]
    seen_masks = [
        selection.is_scored()
        & np.any([selection.is_seen(split.trained_on, split.signatures) for split in splits], 0)
        for selection in scenes
    ]
    masks = [
        selection.is_scored() & (~mask | include_seen)
        for selection, mask in zip(scenes, seen_masks, strict=True)
    ]
    if not len(timesteps := collect_timesteps(scenes, masks)):
        raise TooFewSamplesError(
            f"No scene here is new to {' and '.join(models)}.",
            hint=t"Specify another drive, or score it anyway with {Option('include-seen')}.",
        )
    networks = {name: model.network for name, model in models.items()}
    results = score_networks(networks, drives, timesteps, progress)
    seen_count = int(sum(mask.sum() for mask in seen_masks))
    ranked = {
        name: replace(results[name], frames_seen_in_training=seen_count)
        for name in sorted(results, key=lambda name: results[name].path.ade_m)
    }
    best_name = next(iter(ranked))
    return ranked, render_sections(models[best_name], scenes, ranked[best_name].worst)


def score_networks(
    networks: Mapping[str, SiChauffeurNet],
    drives: Sequence[Drive],
    timesteps: Timesteps,
    progress: Progress,
) -> dict[str, TrajectoryEvaluation]:
    """Evaluate each network and the baselines. `drives` corresponds to `timesteps.scenes`."""
    driven, baselines = get_true_trajectories(timesteps), predict_baselines(timesteps, progress)
    paths = {("", name): path for name, path in {**baselines, "driven": driven}.items()}
    for name, network in networks.items():
        progress.start_stage(f"Running {name}", len(timesteps))
        predictions = predict_trajectories(network, timesteps, progress)
        paths[name, "main"] = Poses(*(column[:, 0] for column in predictions))
        if network.discriminator:
            paths[name, "best"] = select_best_samples(
                Poses(*(column[:, 1:] for column in predictions)), driven
            )
    metrics = dict(
        zip(paths, compute_scene_metrics(timesteps, list(paths.values()), progress), strict=True)
    )
    scores = {key: scene_metrics.compute_score() for key, scene_metrics in metrics.items()}

    true_deg = _resample_true_steering_deg(drives, timesteps)
    has_steering = np.isfinite(true_deg) & (
        _compute_curvature_and_speed(driven)[1] > _MIN_STEERING_SPEED_MPS
    )
    steering = {
        key: compute_score(
            _compute_path_steering_deg(drives, timesteps, path)[has_steering],
            true_deg[has_steering],
        )
        for key, path in (paths.items() if has_steering.any() else ())
    }
    return {
        name: TrajectoryEvaluation(
            len(timesteps),
            int(metrics[name, "main"].is_near_signal.sum()),
            scores[name, "main"],
            scores.get((name, "best")),
            {baseline: scores["", baseline] for baseline in baselines},
            scores["", "driven"],
            float(grid.FUTURE_S[_STEERING_WAYPOINT]),
            steering.get((name, "main")),
            {baseline: steering["", baseline] for baseline in baselines if steering},
            _find_worst_scenes(
                drives, timesteps, metrics[name, "main"].displacement_errors_m[:, -1]
            ),
            is_target_estimated=any(map(has_estimated_odometry, drives)),
        )
        for name in networks
    }


def predict_path(
    model: PathLike | PathModel,
    drive: PathLike | Drive,
    start_s: float = -math.inf,
    end_s: float = math.inf,
    *,
    progress: Progress | None = None,
) -> dict[str, Signal]:
    """Predict the ego position 1, 2 and 3 s ahead at 10 Hz, in the current ego frame.

    Args:
        model: A path model, its directory, or its name in the home directory.
        drive: A drive, its directory, or its name in the home directory.
        start_s, end_s: The range of log time to predict.
        progress: Receives progress updates, and can cancel.

    Returns:
        The signals `predicted_ahead_1s_m`, `predicted_left_1s_m` and so on, by name.

    Raises:
        InputError: `model` is of another kind, or the drive lacks speed, or both yaw rate and
            steering angle.
    """
    loaded: PathModel = load_model_of_kind(model, "path")
    progress = progress or Progress()
    scene = load_scene_with_odometry(open_drive(drive, progress), progress)
    time_s = compute_sample_times_s(scene)
    time_s = time_s[(time_s >= start_s) & (time_s <= end_s)]
    progress.start_stage(f"Running {loaded.name}", len(time_s))
    timesteps = Timesteps([scene], np.zeros(len(time_s), int), time_s)
    position_m = (
        predict_trajectories(loaded.network, timesteps, progress).position_m[:, 0].astype(complex)
    )
    signals = (
        Signal(f"predicted_{side}_{after_s:g}s_m", time_s, values[:, step].round(3), "m")
        for step, after_s in enumerate(grid.FUTURE_S)
        if after_s % 1 == 0
        for side, values in (("ahead", position_m.real), ("left", position_m.imag))
    )
    return {signal.name: signal for signal in signals}


def _find_worst_scenes(
    drives: Sequence[Drive], timesteps: Timesteps, errors_m: Floats
) -> list[WorstScene]:
    """Return the largest errors, with non-maximum suppression over two horizons."""
    worst, errors_m = list[WorstScene](), errors_m.copy()
    while len(worst) < _WORST_SCENE_COUNT and errors_m[row := errors_m.argmax()] >= 0:
        drive, time_s = drives[timesteps.scene_index[row]], float(timesteps.time_s[row])
        worst.append(WorstScene(drive.name, time_s, time_s - drive.span_s[0], float(errors_m[row])))
        is_near = np.abs(timesteps.time_s - time_s) < 2 * grid.FUTURE_S[-1]
        errors_m[is_near & (timesteps.scene_index == timesteps.scene_index[row])] = -1
    return worst


def _compute_curvature_and_speed(paths: Poses) -> tuple[Floats, Floats]:
    """Return the curvature and speed at _STEERING_WAYPOINT, by central differences."""
    chord_m, turned_rad = (
        c[:, _STEERING_WAYPOINT + 1] - c[:, _STEERING_WAYPOINT - 1] for c in paths
    )
    length_m: Floats = np.abs(chord_m)
    return turned_rad / length_m.clip(min=1), length_m / (2 * grid.STEP_S)


def _compute_path_steering_deg(
    drives: Sequence[Drive], timesteps: Timesteps, paths: Poses
) -> Floats:
    geometries = np.array(
        [(d.catalog.vehicle.wheelbase_m, d.catalog.vehicle.steering_ratio) for d in drives]
    )
    return compute_steering_deg(
        *_compute_curvature_and_speed(paths), *geometries[timesteps.scene_index].T
    )


def _resample_true_steering_deg(drives: Sequence[Drive], timesteps: Timesteps) -> Floats:
    true_deg = np.full(len(timesteps), np.nan)
    for drive_index, drive in enumerate(drives):
        if steering := drive.find_signal(STEERING):
            rows = timesteps.scene_index == drive_index
            true_deg[rows] = resample(
                steering, timesteps.time_s[rows] + grid.FUTURE_S[_STEERING_WAYPOINT]
            )
    return true_deg
