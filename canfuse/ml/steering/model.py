"""A trained steering model, and inference on frames."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, override

import numpy as np
import torch
from torch import nn

from canfuse.arrays import Floats, Image, Ints
from canfuse.drive.video.clips import Timeline
from canfuse.ml.model import WEIGHTS_FILE, BaseModel, load_model_of_kind, load_weights
from canfuse.ml.registry import AnyModel
from canfuse.ml.spec import CUSTOM, NO_BACKBONE, ONNX, NetworkSpec
from canfuse.ml.steering.data.frames import InputImageReader
from canfuse.ml.steering.data.windows import compute_run_indices
from canfuse.ml.steering.metadata import SteeringMetadata
from canfuse.ml.steering.networks.architectures import build_network
from canfuse.ml.steering.networks.base import LEGACY_WEIGHT_NAMES, SteeringNet
from canfuse.ml.steering.networks.external import ModuleNet, OnnxNet
from canfuse.ml.steering.streaming import StreamingPredictor
from canfuse.progress import Progress
from canfuse.storage.home import PathLike

CAN_ONLY_FILE = "can-only.safetensors"
CUSTOM_NETWORK_FILE = "network.onnx"  # Runs without the class of the module, and without pickle.


@dataclass(frozen=True, eq=False, repr=False)
class Model(BaseModel[SteeringMetadata, SteeringNet]):
    """A trained steering model, as returned by `train` and `load_model`.

    Attributes:
        directory: The directory that stores the model.
        metadata: The contents of `model.json`: the network spec, recipe, split and test scores.
        network: The torch module.
        can_only: The baseline network trained on the same samples without images, if any.
    """

    can_only: SteeringNet | None = None

    @classmethod
    def from_metadata(
        cls, directory: Path, metadata: SteeringMetadata, device: torch.device
    ) -> Self:
        """Build the networks of `metadata`, and load their weights from `directory`."""

        def load_network(spec: NetworkSpec, file_name: str) -> SteeringNet:
            path, network = directory / file_name, build_network(spec)
            defaults = network.get_default_weights()
            return load_weights(network, path, device, LEGACY_WEIGHT_NAMES, defaults)

        spec, can_only = metadata.network, None
        if spec.arch == ONNX:
            network: SteeringNet = OnnxNet(spec, directory).to(device)
        elif spec.arch == CUSTOM:
            network = OnnxNet(spec, directory / CUSTOM_NETWORK_FILE).to(device)
        else:
            network = load_network(spec, WEIGHTS_FILE)
        if "can_only" in metadata.scores.baselines:
            can_only = load_network(get_can_only_spec(metadata.network), CAN_ONLY_FILE)
        return cls(directory, metadata, network, can_only)

    @property
    @override
    def networks_by_file(self) -> dict[str, nn.Module]:
        return super().networks_by_file | ({CAN_ONLY_FILE: self.can_only} if self.can_only else {})

    @override
    def _write_files(self, directory: Path) -> None:
        super()._write_files(directory)
        if isinstance(self.network, ModuleNet):
            from canfuse.ml.steering.onnx import convert_network

            program = convert_network(deepcopy(self.network).cpu())
            program.save(directory / CUSTOM_NETWORK_FILE, external_data=False)

    @contextmanager
    def open_predictor(
        self, frames: Timeline, inputs: Floats, run_indices: Ints | None = None
    ) -> Iterator[StreamingPredictor]:
        """Yield a predictor that decodes `frames` on demand.

        Args:
            frames: The timeline to predict on.
            inputs: The CAN inputs, (frames, signals).
            run_indices: The contiguous run of each frame. By default, runs end at gaps in the
                video.
        """
        run_indices = (
            compute_run_indices(frames.time_s, 1 / frames.rate_hz)
            if run_indices is None
            else run_indices
        )
        with closing(InputImageReader(frames, self.metadata.network)) as source:
            yield StreamingPredictor(self.network, frames.time_s, run_indices, inputs, source.read)

    def iter_batches(self, rows: Ints, progress: Progress) -> Iterator[Ints]:
        """Yield `rows` in inference batches, adding each to `progress`."""
        batch_size = 64 if self.network.device.type == "cuda" else 16
        for start in range(0, len(rows), batch_size):
            yield (batch := rows[start : start + batch_size])
            progress.add_progress(len(batch))

    def predict_frames(self, frames: Timeline, inputs: Floats, progress: Progress) -> Floats:
        """Predict every frame at the first horizon.

        Args:
            frames: The timeline to predict on.
            inputs: The CAN inputs, (frames, signals).
            progress: Receives progress updates, and can cancel the job.

        Returns:
            A (frames, targets) array, with NaN where there is no prediction.
        """
        predicted = np.empty((len(frames), len(self.metadata.network.targets)))
        progress.start_stage(f"Running {self.name}", len(frames))
        with self.open_predictor(frames, inputs) as predictor:
            for rows in self.iter_batches(np.arange(len(frames)), progress):
                predicted[rows] = predictor.predict(rows)
        return predicted

    def predict_latest(
        self, time_s: Sequence[float], images: Sequence[Image], inputs: Sequence[list[float]]
    ) -> Floats:
        """Predict the newest of a sequence of live frames, at the first horizon.

        Args:
            time_s: The ascending times of the recent frames.
            images: The `preprocess_frame` output of each frame.
            inputs: The CAN input values of each frame.

        Returns:
            One value per target.
        """
        run_indices, last_row = np.zeros(len(time_s), int), np.array([len(time_s) - 1])
        predictor = StreamingPredictor(
            self.network, np.array(time_s), run_indices, np.array(inputs), images.__getitem__
        )
        return predictor.predict(last_row)[0]


def get_can_only_spec(spec: NetworkSpec) -> NetworkSpec:
    """Return the spec of the CAN-only baseline, with signal history only if `spec` uses it."""
    spec = replace(spec, backbone=NO_BACKBONE, frozen=False, edges=False, depth=False)
    return spec if spec.arch == "mfe-ssnet" else replace(spec, arch="can-only", frames=1)


def load_steering_model(model: PathLike | AnyModel, device: str | None = None) -> Model:
    return load_model_of_kind(model, "steering", device)
