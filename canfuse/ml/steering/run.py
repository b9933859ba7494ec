"""One training run of a steering model, and a cache of completed runs for resumption."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from canfuse.arrays import Ints
from canfuse.errors import InputError
from canfuse.ml.metadata import FORMAT_VERSION
from canfuse.ml.reports.scores import TrainingSnapshot
from canfuse.ml.spec import CUSTOM, NetworkSpec, Recipe
from canfuse.ml.steering.baselines import (
    EvaluationBatch,
    LinearFit,
    fit_shift_lines,
    predict_with_baselines,
)
from canfuse.ml.steering.data.dataset import SteeringDataset
from canfuse.ml.steering.data.features import CachedFeatures, load_cached_features
from canfuse.ml.steering.evaluation_frames import EvaluationFrames
from canfuse.ml.steering.metadata import FrameSplitRecord, SteeringMetadata
from canfuse.ml.steering.model import Model, get_can_only_spec
from canfuse.ml.steering.networks.architectures import build_network
from canfuse.ml.steering.networks.base import SteeringNet
from canfuse.ml.steering.networks.external import ModuleNet
from canfuse.ml.steering.networks.flow import compute_image_shift, compute_optical_flow
from canfuse.ml.steering.task import SteeringTask, set_normalization
from canfuse.ml.training.checkpoint import Checkpoint
from canfuse.ml.training.devices import (
    broadcast_bytes,
    get_rank_and_world_size,
    move_to_device,
    run_local_rank_zero_first,
    translate_memory_errors,
)
from canfuse.ml.training.loop import run_training_loop
from canfuse.progress import Progress
from canfuse.storage.cache import compute_digest
from canfuse.storage.documents import read_document, to_json, write_document

_MAX_LINEAR_FIT_SAMPLES = 2000
_MAX_STATISTICS_SAMPLES = 200
_CAN_ONLY_RECIPE = Recipe(epochs=20, batch_size=64, learning_rate=5e-3, loss="rmse")
_MAX_CAN_ONLY_STEPS = 1000


@dataclass(frozen=True)
class _RunCacheDocument:
    format_version: int
    runs: dict[str, SteeringMetadata]


class CompletedRunCache:
    """Model metadata by `TrainingRun.key`. Under torchrun, only rank 0 accesses the file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        runs: dict[str, SteeringMetadata] = {}
        if get_rank_and_world_size()[0] == 0 and path.exists():
            runs = read_document(path, _RunCacheDocument, FORMAT_VERSION, "delete it").runs
        self.metadata_by_key = msgspec.json.decode(
            broadcast_bytes(to_json(runs)), type=dict[str, SteeringMetadata]
        )

    def add(self, key: str, metadata: SteeringMetadata) -> None:
        self.metadata_by_key[key] = metadata
        self.save()

    def save(self) -> None:
        if get_rank_and_world_size()[0] == 0:
            write_document(self.path, _RunCacheDocument(FORMAT_VERSION, self.metadata_by_key))

    def delete_file(self) -> None:
        if get_rank_and_world_size()[0] == 0:
            self.path.unlink(missing_ok=True)


@dataclass(frozen=True)
class TrainingRun:
    dataset: SteeringDataset
    recipe: Recipe
    device: torch.device
    progress: Progress
    title: str  # Of the progress stage.
    weights: Path | None = None  # The backbone's pretrained weights.
    parent: Model | None = None
    on_epoch: Callable[[TrainingSnapshot], None] | None = None
    module: nn.Module | None = None  # A custom network, of which each run trains a copy.

    @cached_property
    def key(self) -> str:
        """A digest of the settings and the data, which identifies the run on resumption."""
        dataset, samples = self.dataset, self.dataset.samples
        settings = (
            FORMAT_VERSION,
            dataset.spec,
            self.recipe,
            dataset.trained_on,
            self.parent and self.parent.metadata,
        )
        sums = [np.nansum(values, dtype=float) for values in (samples.targets, samples.inputs)]
        mirrored = [drive.manifest.camera.mirrored for drive, _ in dataset.test]
        return compute_digest(
            (
                to_json(settings),
                sums,
                mirrored,
                self.weights and self.weights.name,
                repr(self.module),
            )
        )

    def fit(self, directory: Path, checkpoint: Checkpoint) -> Model:
        """Train and evaluate the model and its baselines, and return it unsaved."""
        dataset, spec, samples = self.dataset, self.dataset.spec, self.dataset.samples
        progress, on_epoch, title = self.progress, self.on_epoch, self.title
        with translate_memory_errors(spec.arch, self.device):
            network = self._create_network(spec, self.weights, self.parent)
            with run_local_rank_zero_first():
                features = load_cached_features(network, samples, progress) if spec.frozen else None
            if features and not self.parent:
                rows = samples.train[:: len(samples.train) // _MAX_STATISTICS_SAMPLES + 1]
                network.fit_feature_statistics(self._gather_features(rows, features))
            task = SteeringTask(network, samples, self.recipe, features)
            history = run_training_loop(task, self.recipe, checkpoint, progress, on_epoch, title)
            can_only = self._fit_can_only() if spec.inputs and spec.uses_images else None
            lines = self._fit_shift_baseline(network, features)
            batches = (
                EvaluationBatch(
                    encoded, inputs, self._compute_shift(network, rows, features) if lines else None
                )
                for rows, encoded, inputs in task.iter_test_batches(progress)
            )
            predictions = predict_with_baselines(
                network, can_only, lines, batches, len(samples.test)
            )
        evaluated = EvaluationFrames(spec, dataset.test, samples.targets[samples.test], predictions)
        drive_names = [drive.name for drive, _ in dataset.test]
        training_set = (drive_names, task.sample_count, dataset.trained_on, dataset.signatures)
        split = FrameSplitRecord(dataset.split_method, *training_set, frame_rate_hz=dataset.rate_hz)
        metadata = SteeringMetadata(
            network=spec,
            recipe=self.recipe,
            split=split,
            history=history,
            scores=evaluated.compute_evaluation(),
            worst=list(evaluated.find_worst_frames().values()),
            device=self.device.type,
            shift_lines=lines,
            started_from=self.parent.name if self.parent else None,
        )
        return Model(directory, metadata, network, can_only)

    def fit_unless_cached(
        self, run_cache: CompletedRunCache, output_path: Path | None
    ) -> SteeringMetadata:
        """Fit this run unless `run_cache` has it. Save the model only to an `output_path`."""
        is_cached = self.key in run_cache.metadata_by_key
        is_saved = bool(output_path and broadcast_bytes(b"saved" * output_path.exists()))
        if is_saved and not is_cached:
            raise InputError(
                f"{output_path} is from an unfinished job with other settings or data.",
                hint="Repeat its settings to resume it, or choose another name.",
            )
        if not is_cached or (output_path and not is_saved):
            checkpoint = Checkpoint(run_cache.path.with_suffix(".safetensors"), self.key)
            model = self.fit(output_path or run_cache.path.parent, checkpoint)
            run_cache.add(self.key, model.metadata)
            if output_path and get_rank_and_world_size()[0] == 0:
                model.save()
            checkpoint.delete_file()
        return run_cache.metadata_by_key[self.key]

    def _create_network(
        self, spec: NetworkSpec, weights: Path | None = None, parent: Model | None = None
    ) -> SteeringNet:
        torch.manual_seed(self.recipe.seed)
        if self.module is not None and spec.arch == CUSTOM:
            network: SteeringNet = ModuleNet(spec, deepcopy(self.module))
        else:
            network = build_network(spec, weights)
        set_normalization(network, self.dataset.samples)
        if parent:
            _copy_parent_weights(network, parent.network)
        if isinstance(network, ModuleNet):  # Channels-last weights would break a module's `view`.
            return network.to(self.device)
        return move_to_device(network, self.device)

    def _fit_can_only(self) -> SteeringNet:
        network = self._create_network(get_can_only_spec(self.dataset.spec))
        steps = min(self.recipe.max_steps or _MAX_CAN_ONLY_STEPS, _MAX_CAN_ONLY_STEPS)
        recipe = replace(_CAN_ONLY_RECIPE, max_steps=steps, seed=self.recipe.seed)
        task = SteeringTask(network, self.dataset.samples, recipe)
        silent_progress = Progress(lambda *_: self.progress.raise_if_cancelled())
        run_training_loop(task, recipe, None, silent_progress)
        return network

    def _fit_shift_baseline(
        self, network: SteeringNet, features: CachedFeatures | None
    ) -> list[LinearFit]:
        if self.dataset.spec.frames == 1 or not self.dataset.spec.uses_images:
            return []
        samples = self.dataset.samples
        rows = samples.train[:: len(samples.train) // _MAX_LINEAR_FIT_SAMPLES + 1]
        batches = np.array_split(rows, len(rows) // 16 + 1)
        shift = torch.cat([self._compute_shift(network, batch, features) for batch in batches])
        return fit_shift_lines(shift.cpu().numpy(), samples.targets[rows, :, 0])

    def _gather_features(self, rows: Ints, features: CachedFeatures) -> Tensor:
        timestep_rows = self.dataset.samples.windows.get_timestep_rows(rows)
        return features.gather_windows(timestep_rows, 0, self.device).float()

    def _compute_shift(
        self, network: SteeringNet, rows: Ints, features: CachedFeatures | None
    ) -> Tensor:
        flow = network.get_latest_flow(self._gather_features(rows, features)) if features else None
        if flow is not None:
            return compute_image_shift(flow)
        pairs = self.dataset.samples.windows.get_frame_rows(rows)[:, -2:]
        flow = compute_optical_flow(*self.dataset.samples.gather_image_pairs(pairs, self.device))
        return compute_image_shift(flow)


def _copy_parent_weights(network: SteeringNet, parent: SteeringNet) -> None:
    """Copy the weights of `parent` that have the same shape and meaning in `network`."""
    state_dict, spec, parent_spec = network.state_dict(), network.spec, parent.spec
    skipped_prefixes = ("can_branch.", "input_") * (spec.inputs != parent_spec.inputs)
    skipped_prefixes += ("steering_rms", "target_mean") * (spec.target != parent_spec.target)
    outputs, parent_outputs = (
        (item.horizons_s, item.targets, item.uses_flow) for item in (spec, parent_spec)
    )
    skipped_prefixes += ("road_weights", "road_fractions") * (outputs != parent_outputs)
    for name, weights in parent.state_dict().items():
        if name not in state_dict or name.startswith(skipped_prefixes):
            continue
        if state_dict[name].shape == weights.shape:
            state_dict[name].copy_(weights)
        elif name.startswith("backbone.") and weights.ndim == 4:
            # The stem convolution, with or without a depth channel.
            state_dict[name][:, :3] = weights[:, :3]
