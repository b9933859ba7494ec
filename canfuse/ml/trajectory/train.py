"""Training a path model on drives."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from canfuse.arguments import to_list
from canfuse.drive.drive import Drive
from canfuse.drive.scene import summarize_tracks
from canfuse.errors import InputError
from canfuse.hints import Option
from canfuse.ml.metadata import SplitRecord
from canfuse.ml.protocol import TrainingRequest
from canfuse.ml.spec import TRACK_SIGNALS, Recipe
from canfuse.ml.training.checkpoint import Checkpoint
from canfuse.ml.training.devices import run_local_rank_zero_first, translate_memory_errors
from canfuse.ml.training.loop import run_training_loop
from canfuse.ml.trajectory.batches import Timesteps, TrajectoryBatchSource
from canfuse.ml.trajectory.dataset import DriveScenes, TrajectoryDataset, describe_missing_maps
from canfuse.ml.trajectory.evaluate import score_networks
from canfuse.ml.trajectory.metadata import TrajectoryMetadata, TrajectorySpec
from canfuse.ml.trajectory.model import PathModel, build_trajectory_network
from canfuse.ml.trajectory.task import TrajectoryTask
from canfuse.storage.cache import compute_digest
from canfuse.storage.documents import to_json
from canfuse.storage.home import get_checkpoint_path

_MAX_VALIDATION_COUNT, _MAX_TEST_COUNT = 500, 4000


def create_task(
    spec: TrajectorySpec,
    recipe: Recipe,
    train: TrajectoryBatchSource,
    test: Timesteps,
    device: torch.device,
) -> TrajectoryTask:
    torch.manual_seed(recipe.seed)
    validation = test.downsample_to(_MAX_VALIDATION_COUNT)
    return TrajectoryTask(
        build_trajectory_network(spec).to(device), train, TrajectoryBatchSource(validation)
    )


def train_trajectory_model(
    request: TrainingRequest[PathModel], drives: Sequence[Drive]
) -> PathModel:
    """Return the trained, unsaved model."""
    recipe, parent, progress = request.recipe, request.parent, request.progress
    spec, device, name = _create_spec(request), request.device, request.directory.name
    with run_local_rank_zero_first():
        scenes = [DriveScenes.from_drive(drive, recipe, progress) for drive in drives]
    warnings = describe_missing_maps(scenes)
    if not all(drive_scenes.scene.road_map for drive_scenes in scenes):
        spec = replace(spec, unmapped_residual_weight=1.0)
    if device.type == "mps":
        device = torch.device("cpu")
        warnings.append("Training ran on the CPU: mps may lack the gradient of grid_sample.")
    dataset = TrajectoryDataset.from_scenes(scenes, parent.metadata.split if parent else None)
    inputs = [
        (d.manifest.tracks, d.manifest.map, d.manifest.mapping, summarize_tracks(d).estimated_count)
        for d in drives
    ]
    settings = (
        spec,
        recipe,
        dataset.trained_on,
        len(dataset.train),
        inputs,
        parent and parent.metadata,
    )
    checkpoint = Checkpoint(
        get_checkpoint_path(request.directory), compute_digest(to_json(settings))
    )
    with translate_memory_errors(spec.arch, device):
        task = create_task(
            spec, recipe, TrajectoryBatchSource(dataset.train, recipe.augment), dataset.test, device
        )
        if parent:  # A GAN can start from the non-adversarial network, and vice versa.
            task.network.load_state_dict(parent.network.state_dict(), strict=False)
        history = run_training_loop(task, recipe, checkpoint, progress, request.on_epoch)
        test_timesteps = dataset.test.downsample_to(_MAX_TEST_COUNT)
        scores = score_networks({name: task.network}, drives, test_timesteps, progress)[name]
    names = [drive.name for drive in drives]
    metadata = TrajectoryMetadata(
        network=spec,
        recipe=recipe,
        split=SplitRecord(
            dataset.split_method, names, task.sample_count, dataset.trained_on, dataset.signatures
        ),
        history=history,
        scores=scores,
        device=device.type,
        notices=warnings,
        started_from=parent.name if parent else None,
    )
    return PathModel(request.directory, metadata, task.network)


def _create_spec(request: TrainingRequest[PathModel]) -> TrajectorySpec:
    signals = request.signals
    if signals is None:
        signals = request.parent.metadata.network.inputs if request.parent else (TRACK_SIGNALS,)
    if signals and [name.lower() for name in to_list(signals)] != [TRACK_SIGNALS]:
        raise InputError(
            f"{request.arch} always takes the speed and yaw rate, and no other CAN signal.",
            hint=t"Omit {Option('signals')}, or use {Option('signals', 'none')} to mask the lights "
            t"of other vehicles.",
        )
    if parent := request.parent:  # Its weights are a residual from its own prior.
        return replace(parent.metadata.network, arch=request.arch, uses_signals=bool(signals))
    return TrajectorySpec.create_default(request.arch, uses_signals=bool(signals))
