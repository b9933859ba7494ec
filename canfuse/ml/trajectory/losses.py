"""The terms of the loss. docs/paths.md gives their formulas."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from canfuse.ml.trajectory import grid
from canfuse.ml.trajectory.network import (
    Discriminator,
    EncodedScenes,
    SiChauffeurNet,
    Trajectories,
    sample_bev,
    to_grid_cells,
    transform_points,
)
from canfuse.scene.poses import CAR_LENGTH_M, CAR_WIDTH_M

SIGNAL_WEIGHT = 0.3
WEIGHTS = {
    "waypoint": 1.0,
    "heading": 3.0,
    "speed": 0.3,
    "heatmap": 0.05,
    "box": 0.1,
    "collision": 0.3,
    "on_road": 0.3,
    "geometry": 0.3,
    "agents": 1.0,
    "road": 0.2,
    "variety": 1.0,
    "adversarial": 0.05,
    "discriminator": 0.2,
}
_BOX_SOFTNESS_M = 0.25  # The length scale of the sigmoid at the ego box's edge.
_HALF_BOX_M = (CAR_LENGTH_M / 2, CAR_WIDTH_M / 2)
_DECODER_SUBSAMPLING = 8  # One scene in this many trains the two decoders, which cost the most.


class TrajectoryBatch(NamedTuple):
    bev: Tensor
    motion: Tensor
    future: Tensor  # (scenes, STEPS, 4): ahead, left, heading and speed.
    targets: Tensor
    has_map: Tensor
    weight: Tensor


def _build_box_grid_m(like: Tensor, scale: float, along: int, across: int) -> Tensor:
    """Return an `along` by `across` grid of points over the ego box, scaled by `scale`."""
    axes = [torch.linspace(-scale, scale, count, device=like.device) for count in (along, across)]
    return torch.cartesian_prod(*axes) * like.new_tensor(_HALF_BOX_M)


def compute_imitation_losses(
    network: SiChauffeurNet, paths: Trajectories, future: Tensor
) -> dict[str, Tensor]:
    """Return the imitation terms, each shaped (scenes,)."""
    true_m, true_rad, true_mps = future[..., :2], future[..., 2], future[..., 3]
    nll = future.new_zeros(())
    for log_probability, cell in zip(
        network.compute_position_log_probabilities(paths), to_grid_cells(true_m), strict=True
    ):
        index = cell.long().clamp(0, log_probability.shape[-1] - 1)
        nll = nll - log_probability.gather(-1, index[..., None])[..., 0] * (index == cell.floor())

    # The two boxes are compared on a patch around the true one: both are empty far from it.
    patch_m, half_m = _build_box_grid_m(future, 1.75, 8, 8), future.new_tensor(_HALF_BOX_M)
    offset_m = transform_points(patch_m, true_m, true_rad) - paths.position_m[..., None, :]
    local_m = transform_points(offset_m, future.new_zeros(2), -paths.heading_rad)
    logits = (half_m - local_m.abs()).amin(-1) / _BOX_SOFTNESS_M
    is_inside = (patch_m.abs() < half_m).all(-1).float().expand_as(logits)
    box = functional.binary_cross_entropy_with_logits(logits, is_inside, reduction="none")
    terms = {
        "waypoint": torch.linalg.vector_norm(paths.position_m - true_m, dim=-1),
        "heading": (paths.heading_rad - true_rad).abs(),
        "speed": (paths.speed_mps - true_mps).abs(),
        "heatmap": nll,
        "box": box.mean(-1),
    }
    return {name: term.mean(1) for name, term in terms.items()}


def compute_environment_losses(
    paths: Trajectories, batch: TrajectoryBatch, *, uses_signals: bool
) -> dict[str, Tensor]:
    """Return the ego box's overlap with agents, off-road cells and cells off the true path."""
    targets = batch.targets.float() / 255
    box_m = transform_points(
        _build_box_grid_m(targets, 0.7, 3, 2), paths.position_m, paths.heading_rad
    )
    occupancy = (
        targets[:, grid.TRUE_AGENTS] + SIGNAL_WEIGHT * uses_signals * targets[:, grid.TRUE_SIGNALS]
    )
    collision = sample_bev(occupancy.flatten(0, 1)[:, None], box_m.flatten(0, 1)[:, None])
    outside = sample_bev(1 - targets[:, [grid.TRUE_ROAD, grid.TRUE_PATH]], box_m).mean((2, 3))
    return {
        "collision": collision.reshape(len(targets), -1).mean(1),
        "on_road": outside[:, 0] * batch.has_map,
        "geometry": outside[:, 1],
    }


def compute_decoder_losses(
    network: SiChauffeurNet, scenes: EncodedScenes, batch: TrajectoryBatch
) -> dict[str, Tensor]:
    """Return the auxiliary decoder losses on the first scenes of the shuffled batch."""
    subset = slice(len(batch.targets) // _DECODER_SUBSAMPLING + 1)
    targets, features = batch.targets[subset].float() / 255, scenes.features[subset]
    agent_logits = network.compute_agent_logits(features, scenes.context[subset])
    road_loss = functional.binary_cross_entropy_with_logits(
        network.road_decoder(features)[:, 0], targets[:, grid.TRUE_ROAD], reduction="none"
    )
    return {
        "agents": functional.binary_cross_entropy_with_logits(
            agent_logits, targets[:, grid.TRUE_AGENTS]
        ),
        "road": (road_loss.mean((1, 2)) * batch.has_map[subset]).mean(),
    }


def compute_adversarial_losses(
    discriminator: Discriminator,
    samples: Trajectories,
    scenes: EncodedScenes,
    batch: TrajectoryBatch,
) -> dict[str, Tensor]:
    """Return the non-saturating GAN losses, detached from each other to share one optimizer."""
    condition, fake = (scenes.context.detach(), batch.motion), samples.to_states()
    frozen_parameters = {
        name: weights.detach() for name, weights in discriminator.named_parameters()
    }
    generator_logits = torch.func.functional_call(
        discriminator, frozen_parameters, (fake, *condition)
    )
    real_logits = discriminator(batch.future, *condition)
    fake_logits = discriminator(fake.detach(), *condition)
    return {
        "adversarial": functional.softplus(-generator_logits),
        "discriminator": functional.softplus(-real_logits) + functional.softplus(fake_logits),
    }
