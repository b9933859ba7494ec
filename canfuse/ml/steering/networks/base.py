"""The base class of steering networks: a per-timestep encoder and a head over the window."""

from itertools import pairwise
from pathlib import Path
from typing import Self, override

import torch
from torch import Tensor, nn

from canfuse.ml.spec import ROAD, NetworkSpec
from canfuse.ml.steering.networks.backbones import Dave2, PatchBackbone, TimmBackbone, is_timm

# The attribute names in the weights files of model formats 1 and 2, and their current names.
LEGACY_WEIGHT_NAMES = {
    "can": "can_branch",
    "image": "image_branch",
    "input_spread": "input_std",
    "line": "linear_skip",
    "memory": "lstm",
    "mix": "value_weights",
    "speed_scale": "speed_mean_std",
    "spread": "std",
    "target_spread": "steering_rms",
    "trust": "attention_mlp",
    "widen": "projections",
}


class SteeringNet(nn.Module):
    """Outputs are (batch, horizons, targets): `spec.target` in its own unit, then speed in m/s."""

    is_opaque = False  # If True, `forward` is indivisible, and `forward_head` takes its result.

    input_mean: Tensor
    input_std: Tensor
    steering_rms: Tensor  # The RMS of the target about `target_mean`.
    target_mean: Tensor  # Zero for steering.
    speed_mean_std: Tensor

    def __init__(self, spec: NetworkSpec, weights: Path | None = None) -> None:
        super().__init__()
        self.spec = spec
        self.backbone: TimmBackbone | PatchBackbone | Dave2 | None = None
        if is_timm(spec):
            self.backbone = (PatchBackbone if spec.arch == ROAD else TimmBackbone)(spec, weights)
        elif spec.backbone == "dave2":
            self.backbone = Dave2()
        if self.backbone:
            self.backbone.requires_grad_(not spec.frozen)
        self.register_buffer("input_mean", torch.zeros(len(spec.inputs)))
        self.register_buffer("input_std", torch.ones(len(spec.inputs)))
        self.register_buffer("steering_rms", torch.ones(()))
        self.register_buffer("target_mean", torch.zeros(()), persistent=not spec.predicts_steering)
        self.register_buffer("speed_mean_std", torch.ones(2), persistent=spec.predicts_speed)

    @property
    def device(self) -> torch.device:
        return self.steering_rms.device

    @property
    def target_stds(self) -> Tensor:
        return torch.stack((self.steering_rms, self.speed_mean_std[1]))[: len(self.spec.targets)]

    @override
    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.backbone and self.spec.frozen:
            self.backbone.eval()
        return self

    @override
    def forward(self, images: Tensor, time_s: Tensor, inputs: Tensor) -> Tensor:
        """Predict from windows. Each argument is (batch, frames, ...), oldest frame first."""
        return self.forward_head(
            self.encode_window(images, time_s), inputs[:, -self.spec.timestep_count :]
        )

    def get_default_weights(self) -> dict[str, Tensor]:
        """Return values for the tensors that older models lack, which keep their predictions."""
        return {}

    def encode_window(self, images: Tensor, time_s: Tensor) -> Tensor:
        """Return the `forward_head` features of windows of frames."""
        timestep_count = self.spec.timestep_count
        dt_s = time_s[:, -timestep_count:] - time_s[:, :timestep_count]
        arguments = (images[:, :timestep_count], images[:, -timestep_count:], dt_s)
        features = self.encode(*(argument.flatten(0, 1) for argument in arguments))
        features = features.unflatten(0, (images.shape[0], timestep_count))
        return join_features(features, self.encode_scene(images[:, -1]))

    def encode(self, previous: Tensor, current: Tensor, dt_s: Tensor) -> Tensor:
        """Return the features of one timestep. Only optical flow uses `previous` and `dt_s`."""
        return self.backbone(current) if self.backbone else dt_s[:, None][:, :0]

    def encode_scene(self, current: Tensor) -> Tensor | None:
        """Return the features that are computed for the last frame of a window only, if any."""
        return None

    def get_latest_flow(self, features: Tensor) -> Tensor | None:
        """Return the optical flow of the last timestep, if the window's `features` hold it."""
        return None

    def fit_feature_statistics(self, features: Tensor) -> None:
        """Set the normalization of cached features from a batch of training windows."""

    def mirror_features(self, features: Tensor) -> Tensor | None:
        """Return the features of the flipped images, or None if that needs another `encode`."""
        return None

    def forward_head(self, features: Tensor, inputs: Tensor) -> Tensor:
        """Predict from `features` and raw CAN `inputs`, each (batch, timesteps, ...)."""
        normalized = ((inputs - self.input_mean) / self.input_std).clamp(-6, 6)
        outputs = self.compute_outputs(features.float(), normalized).float()
        steering_deg = (
            outputs[:, : len(self.spec.horizons_s)] * self.steering_rms + self.target_mean
        )
        if not self.spec.predicts_speed:
            return steering_deg[..., None]
        mean, std = self.speed_mean_std
        return torch.stack((steering_deg, outputs[:, steering_deg.shape[1] :] * std + mean), 2)

    def compute_outputs(self, features: Tensor, inputs: Tensor) -> Tensor:
        """Return normalized (batch, targets * horizons) outputs, the steering first."""
        raise NotImplementedError


def join_features(timestep_features: Tensor, scene: Tensor | None) -> Tensor:
    """Combine (batch, timesteps, ...) features with the result of `encode_scene`."""
    if scene is None:
        return timestep_features
    return torch.cat((timestep_features.flatten(1), scene.flatten(1)), 1)


def build_mlp(*sizes: int, activation: type[nn.Module] = nn.ELU) -> nn.Sequential:
    pairs = pairwise(sizes)
    return nn.Sequential(*(layer for pair in pairs for layer in (nn.Linear(*pair), activation())))


def build_head(*sizes: int, activation: type[nn.Module] = nn.ELU) -> nn.Sequential:
    """Return an MLP without an activation after its last layer."""
    return nn.Sequential(
        *build_mlp(*sizes[:-1], activation=activation), nn.Linear(sizes[-2], sizes[-1])
    )
