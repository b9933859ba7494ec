"""The `TrainingTask` of steering networks: batches, loss and validation."""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from typing import override

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from canfuse.arrays import Floats, Ints
from canfuse.ml.reports.scores import compute_score
from canfuse.ml.spec import CURVE_THRESHOLDS, MIN_MOVING_SPEED_MPS, Recipe
from canfuse.ml.steering.data.augment import augment_images
from canfuse.ml.steering.data.features import CachedFeatures
from canfuse.ml.steering.data.samples import Samples, to_device
from canfuse.ml.steering.networks.base import SteeringNet
from canfuse.ml.training.task import TrainingTask, ValidationResult
from canfuse.progress import Progress

_DIVERGENCE_FACTOR = 30  # The RMSE limit, in steering RMS. An untrained network is at about 1.
_MAX_CACHED_SAMPLES = 64  # A validation set this small is encoded once for the test scores too.
_MIN_LOSS_WEIGHT = 0.02
_LOG_LOSS_SCALE = 0.2  # Keeps the gradient norm near that of the other losses.

type EncodedBatch = tuple[Ints, Tensor, Tensor]  # Sample indices, and `forward_head`'s arguments.


def set_normalization(network: SteeringNet, samples: Samples) -> None:
    """Set the input and target statistics of `network` from the training set only."""
    targets = samples.targets[samples.train, 0]
    network.input_mean[:], network.input_std[:] = map(
        torch.from_numpy, samples.compute_input_statistics()
    )
    mean = 0.0 if network.spec.predicts_steering else float(targets[:, 0].mean(dtype=float))
    min_rms = CURVE_THRESHOLDS.get(network.spec.target, 0.05) / 50
    network.target_mean.fill_(mean)
    network.steering_rms.fill_(max(float(np.sqrt(np.mean((targets[:, 0] - mean) ** 2))), min_rms))
    if network.spec.predicts_speed:
        speed_mps = targets[:, 1]
        network.speed_mean_std[:] = torch.tensor((speed_mps.mean(), max(speed_mps.std(), 0.1)))


class SteeringTask(TrainingTask):
    network: SteeringNet
    _sources: Tensor
    _signs: Tensor
    supports_cuda_graph = True

    def __init__(
        self,
        network: SteeringNet,
        samples: Samples,
        recipe: Recipe,
        features: CachedFeatures | None = None,
    ) -> None:
        """With the cached `features` of a frozen backbone, no images are read."""
        super().__init__()
        self.network, self.samples, self._recipe = network, samples, recipe
        spec, self._features = network.spec, features
        self._images = samples.images if spec.uses_images and not features else None
        if store := features or self._images:
            store.preload_if_small(network.device)
        self._loss_weights = np.ones(len(samples.time_s), np.float32)
        if spec.uses_flow and spec.predicts_steering and samples.speed_mps is not None:
            # Flow cannot show a wheel that is turned at a standstill.
            speed_ratios = np.nan_to_num(np.abs(samples.speed_mps) / MIN_MOVING_SPEED_MPS, nan=1)
            self._loss_weights[:] = speed_ratios.clip(_MIN_LOSS_WEIGHT, 1)
        self._validation_batches: list[EncodedBatch] = []
        self._augmentations = {
            name for name in recipe.augment if name != "mirror" or samples.mirror
        }
        if samples.mirror:
            sources, signs = samples.mirror.sources, samples.mirror.signs
            self.register_buffer("_sources", to_device(sources, network.device))
            self.register_buffer("_signs", to_device(signs, network.device))
        self._validation_deg = samples.targets[samples.validation, 0, 0]
        self._steering_rms_deg = float(network.steering_rms)
        self.unit, constant = spec.target_unit, float(network.target_mean)
        self.baseline_name = "always zero" if spec.predicts_steering else "training mean"
        baseline = np.full_like(self._validation_deg, constant)
        self.baseline_error = compute_score(baseline, self._validation_deg).rmse

    @property
    @override
    def sample_count(self) -> int:
        return len(self.samples.train)

    @override
    def sample_epoch_order(self, rng: np.random.Generator) -> Ints:
        train = self.samples.train
        threshold = CURVE_THRESHOLDS.get(self.network.spec.target, 0)
        is_straight = np.abs(self.samples.targets[train, 0, 0]) < threshold
        if not (self._recipe.balance and 0.5 < is_straight.mean() < 1):
            return rng.permutation(train)
        probabilities = np.where(is_straight, 0.5 / is_straight.sum(), 0.5 / (~is_straight).sum())
        return rng.choice(train, len(train), p=probabilities)

    @override
    def load_batch(self, samples: Ints) -> tuple[Tensor, ...]:
        """Return the images or cached features, frame times, CAN inputs, targets and weights."""
        targets = to_device(self.samples.targets[samples], self.network.device)
        weights = to_device(self._loss_weights[samples], self.network.device)
        return *self._load_inputs(samples, self._count_flipped(len(samples))), targets, weights

    def _count_flipped(self, batch_size: int) -> int:
        return batch_size // 2 if "mirror" in self._augmentations else 0

    def _load_inputs(self, samples: Ints, flip_count: int) -> tuple[Tensor, Tensor, Tensor]:
        spec, device = self.network.spec, self.network.device
        frame_rows = self.samples.windows.get_frame_rows(samples)[:, -spec.frames :]
        timestep_rows = frame_rows[:, -spec.timestep_count :]
        time_s = to_device(self.samples.compute_relative_times_s(frame_rows), device)
        inputs = to_device(self.samples.inputs[timestep_rows], device)
        if self._features:
            return self._features.gather_windows(timestep_rows, flip_count, device), time_s, inputs
        # Without images, only the shape of the first result matters.
        images = self._images.gather_rows(frame_rows, device) if self._images else time_s
        return images, time_s, inputs

    @override
    def forward(self, *batch: Tensor) -> tuple[Tensor, Tensor]:
        features, time_s, inputs, targets, weights = batch
        if self.samples.mirror and (flip_count := self._count_flipped(len(features))):
            inputs = torch.cat(
                (inputs[:flip_count, :, self._sources] * self._signs, inputs[flip_count:])
            )
            targets = targets.clone()
            targets[:flip_count, :, 0] *= self.samples.mirror.target_sign
        if not self._features:
            if self._images and self._augmentations:
                features = augment_images(features, self._augmentations)
            features = self.network.encode_window(features, time_s)
        # The least-squares fit to the flow needs more precision than bfloat16 has.
        needs_float32 = self.network.spec.uses_flow and features.is_cuda
        with torch.autocast("cuda", enabled=False) if needs_float32 else nullcontext():
            predicted = self.network.forward_head(features, inputs)
        has_target = ~targets.isnan()
        errors = (predicted - targets.nan_to_num()) * has_target
        normalized = errors * weights[:, None, None] / self.network.target_stds
        if self._recipe.loss == "huber":
            losses = functional.huber_loss(
                normalized, torch.zeros_like(normalized), reduction="none"
            )
        else:
            losses = normalized.square()
        mean_losses = losses.sum(0) / has_target.sum(0).clamp(min=1)  # (horizons, targets)
        if self._recipe.loss == "rmse":
            mean_losses = (mean_losses + 1e-8).sqrt()
        elif self._recipe.loss == "log-mse":
            mean_losses = _LOG_LOSS_SCALE * (mean_losses + 1e-5).log()
        return mean_losses.mean(0).sum(), errors[:, 0, 0].square().mean()

    @override
    def has_diverged(self, training_error: float) -> bool:
        return not training_error < _DIVERGENCE_FACTOR * self._steering_rms_deg

    def iter_encoded_batches(self, samples: Ints, progress: Progress) -> Iterator[EncodedBatch]:
        batch_size = self._recipe.batch_size * (8 if self.network.device.type == "cuda" else 1)
        for start in range(0, len(samples), batch_size):
            progress.raise_if_cancelled()
            rows = samples[start : start + batch_size]
            visual, time_s, inputs = self._load_inputs(rows, 0)
            features = visual if self._features else self.network.encode_window(visual, time_s)
            yield rows, features, inputs

    def iter_test_batches(self, progress: Progress) -> Iterator[EncodedBatch]:
        """Yield the encoded test set. Call it after the training loop."""
        if self._validation_batches and not self._recipe.patience:
            return iter(self._validation_batches)
        return self.iter_encoded_batches(self.samples.test, progress)

    @override
    def validate(self, progress: Progress) -> ValidationResult:
        batches: Iterable[EncodedBatch]
        batches = self.iter_encoded_batches(self.samples.validation, progress)
        if len(self.samples.validation) <= _MAX_CACHED_SAMPLES:
            batches = self._validation_batches = list(batches)
        predictions = [
            self.network.forward_head(features, inputs)[:, 0, 0] for _, features, inputs in batches
        ]
        predicted_deg: Floats = torch.cat(predictions).cpu().numpy()
        error_deg = compute_score(predicted_deg, self._validation_deg).rmse
        return ValidationResult(error_deg, self._validation_deg, predicted_deg)
