"""The `TrainingTask` of Si-ChauffeurNet and its GAN variant."""

from typing import override

import numpy as np
import torch
from torch import Tensor

from canfuse.arrays import Ints
from canfuse.ml.reports.tables import format_baseline_name
from canfuse.ml.training.task import TrainingTask, ValidationResult
from canfuse.ml.trajectory import grid, losses
from canfuse.ml.trajectory.batches import TrajectoryBatchSource
from canfuse.ml.trajectory.losses import TrajectoryBatch
from canfuse.ml.trajectory.metadata import CTRA
from canfuse.ml.trajectory.network import NOISE_SIZE, EncodedScenes, SiChauffeurNet, Trajectories
from canfuse.ml.trajectory.scores import predict_ctra
from canfuse.progress import Progress

HISTORY_DROPOUT = 0.2
MAP_DROPOUT, LAYER_DROPOUT = 0.12, 0.03  # For all map channels together, and for each one.
NOISY_FRACTION = 0.3
_MAX_NOISE_STDS = (0.4, 0.01)  # In m/s and rad/s.
_MAX_FILTERED_NOISE_STDS = (0.2, 0.01, 0.8)  # In m/s, rad/s and m/s².
_TRAINING_SAMPLE_COUNT = 3


class TrajectoryTask(TrainingTask):
    network: SiChauffeurNet
    unit = " m"
    baseline_name = format_baseline_name(CTRA)

    def __init__(
        self,
        network: SiChauffeurNet,
        train: TrajectoryBatchSource,
        validation: TrajectoryBatchSource,
    ) -> None:
        super().__init__()
        self.network, self._train = network, train
        self._validation_batch = TrajectoryBatch(
            *map(torch.from_numpy, validation.build_batch(np.arange(len(validation))))
        )
        motion = self._validation_batch.motion.numpy()
        future = self._validation_batch.future.numpy()
        baseline_m = predict_ctra(motion).position_m
        self.baseline_error = float(np.abs(baseline_m - future[..., :2] @ (1, 1j)).mean())

    @property
    def sample_count(self) -> int:
        return len(self._train)

    def load_batch(self, samples: Ints) -> tuple[Tensor, ...]:
        parts = self._train.build_batch(samples)
        return tuple(torch.from_numpy(part).to(self.network.device) for part in parts)

    @override
    def forward(self, *parts: Tensor) -> tuple[Tensor, Tensor]:
        network, batch = self.network, TrajectoryBatch(*parts)
        if "noise" in self._train.augment:
            _add_noise(batch.motion)
        if "history" in self._train.augment:
            _drop_history(batch)
        if "maps" in self._train.augment:
            _drop_channels(batch.bev)
        # In bfloat16, a distance of 50 m has a resolution of 0.25 m.
        with torch.autocast(network.device.type, enabled=False):
            scenes = network.encode(batch.bev, batch.motion)
            paths, terms = (
                self._generate_trajectories(scenes, batch)
                if network.discriminator
                else (network.decode_trajectories(scenes), {})
            )
            terms |= losses.compute_imitation_losses(network, paths, batch.future)
            terms |= losses.compute_environment_losses(
                paths, batch, uses_signals=network.uses_signals
            )
            means = {name: (term * batch.weight).mean() for name, term in terms.items()}
            means |= losses.compute_decoder_losses(network, scenes, batch)
        loss = torch.stack([losses.WEIGHTS[name] * mean for name, mean in means.items()]).sum()
        return loss, means["waypoint"] / batch.weight.mean()

    def _generate_trajectories(
        self, scenes: EncodedScenes, batch: TrajectoryBatch
    ) -> tuple[Trajectories, dict[str, Tensor]]:
        """Return the zero-noise trajectory, and the adversarial and variety losses of samples."""
        assert self.network.discriminator
        noise = torch.randn(len(batch.bev), 1 + _TRAINING_SAMPLE_COUNT, NOISE_SIZE).to(batch.motion)
        noise[:, 0] = 0
        paths = [
            part.unflatten(0, noise.shape[:2])
            for part in self.network.decode_trajectories(scenes, noise)
        ]
        central, sampled = (Trajectories(*(part[:, index] for part in paths)) for index in (0, 1))
        errors_m = torch.linalg.vector_norm(paths[0][:, 1:] - batch.future[:, None, :, :2], dim=-1)
        terms = losses.compute_adversarial_losses(
            self.network.discriminator, sampled, scenes, batch
        )
        return central, terms | {"variety": errors_m.mean(2).amin(1)}

    def convert_training_error(self, mean: float) -> float:
        return mean

    def validate(self, progress: Progress) -> ValidationResult:
        """Return the ADE, and scatter data of the final distance beyond constant speed."""
        bev, motion, future = self._validation_batch[:3]
        predictions = []
        for inputs in zip(bev.split(128), motion.split(128), strict=True):
            predictions.append(
                self.network(*(part.to(self.network.device) for part in inputs)).position_m
            )
            progress.raise_if_cancelled()
        position_m, true_m = torch.cat(predictions).cpu(), future[..., :2]
        error_m = float(torch.linalg.vector_norm(position_m - true_m, dim=-1).mean())
        constant_speed_m = motion[:, 0] * float(grid.FUTURE_S[-1])
        return ValidationResult(
            error_m, *((m[:, -1, 0] - constant_speed_m).numpy() for m in (true_m, position_m))
        )


def _add_noise(motion: Tensor) -> None:
    """Add sensor noise to `motion` in place, so that one outlier is not taken for braking."""
    level = torch.rand(len(motion), 1, 2) ** 2 * (torch.rand(len(motion), 1, 1) < NOISY_FRACTION)
    noise = level * torch.tensor(_MAX_NOISE_STDS) * torch.randn(len(motion), len(grid.MOTION_S), 2)
    noise[:, 1:] -= noise[:, :1]  # The past is encoded as differences from the present.
    motion[:, : grid.HAS_PAST] += noise.flatten(1).to(motion)
    filtered_stds = level[:, 0, [0, 1, 0]] * torch.tensor(_MAX_FILTERED_NOISE_STDS)
    motion[:, grid.FILTERED_MOTION] += (filtered_stds * torch.randn(len(motion), 3)).to(motion)


def _drop_history(batch: TrajectoryBatch) -> None:
    """Apply past motion dropout in place, so that the network cannot just extrapolate."""
    is_dropped = torch.rand(len(batch.bev)) < HISTORY_DROPOUT
    batch.bev[is_dropped, grid.HISTORY] = 0
    batch.motion[is_dropped, 2 : grid.HAS_PAST + 1] = 0
    batch.motion[is_dropped, grid.FILTERED_ACCEL] = 0


def _drop_channels(bev: Tensor) -> None:
    """Apply channel dropout in place, for robustness to drives without a map or tracks."""

    def sample_mask(probability: float) -> Tensor:
        return torch.rand(len(bev)) < probability

    is_unmapped, is_untracked = sample_mask(MAP_DROPOUT), sample_mask(LAYER_DROPOUT)
    for layer in (grid.ROAD, grid.LIMIT, grid.ROUTE, grid.LIGHTS):
        bev[is_unmapped | sample_mask(LAYER_DROPOUT), layer] = 0
    bev[is_untracked, grid.AGENTS] = 0
    # A drive with no map often has only a radar, which sees no lights.
    has_no_lights = is_untracked | sample_mask(LAYER_DROPOUT) | (is_unmapped & sample_mask(0.5))
    bev[has_no_lights, grid.SIGNALS] = 0
