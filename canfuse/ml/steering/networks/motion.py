"""The `motion` network of stored models: attention pooling of optical flow, and an MLP."""

from pathlib import Path
from typing import override

import torch
from torch import Tensor, nn

from canfuse.ml.spec import NetworkSpec
from canfuse.ml.steering.networks.base import SteeringNet, build_head, build_mlp
from canfuse.ml.steering.networks.flow import CHANNELS, GRID, compute_optical_flow, mirror_flow

_HEAD_COUNT = 8  # Each head is a weighted mean over the grid, such as of the distant cells.
_CELL_DROPOUT = 0.3  # The probability of masking a cell's attention logits in training.
_VELOCITY_SCALE = 0.25  # In image widths per second.


class FlowPoolingNet(SteeringNet):
    positions: Tensor

    def __init__(self, spec: NetworkSpec, weights: Path | None = None) -> None:
        super().__init__(spec, weights)
        y, x = torch.meshgrid(*(torch.linspace(-1, 1, size) for size in GRID), indexing="ij")
        positions = torch.stack((x, y, x.abs()), dim=2).flatten(0, 1)
        self.register_buffer("positions", positions, persistent=False)
        self.attention_mlp = build_head(CHANNELS + 5, 16, _HEAD_COUNT, activation=nn.SiLU)
        # Half of the heads start as the horizontal velocity, the strongest predictor.
        value_weights = 0.3 * torch.randn(_HEAD_COUNT, 4)
        value_weights[: _HEAD_COUNT // 2] = torch.tensor((1.0, 0.0, 0.0, 0.0))
        self.value_weights = nn.Parameter(value_weights)
        pooled_size = spec.timestep_count * _HEAD_COUNT
        output_size = len(spec.targets) * len(spec.horizons_s)
        self.can_branch = (
            build_mlp(len(spec.inputs), 8, activation=nn.SiLU) if spec.inputs else None
        )
        # The linear path extrapolates to curves tighter than any in the training set.
        self.linear_skip = nn.Linear(pooled_size, output_size)
        self.head = build_head(
            pooled_size + 8 * bool(spec.inputs), 64, 64, output_size, activation=nn.SiLU
        )
        for layer in (self.linear_skip, self.head[-1]):
            nn.init.zeros_(layer.get_parameter("weight"))

    @override
    def encode(self, previous: Tensor, current: Tensor, dt_s: Tensor) -> Tensor:
        return compute_optical_flow(previous, current, dt_s)

    @override
    def mirror_features(self, features: Tensor) -> Tensor:
        return mirror_flow(features)

    @override
    def get_latest_flow(self, features: Tensor) -> Tensor:
        return features[:, -1]

    @override
    def compute_outputs(self, features: Tensor, inputs: Tensor) -> Tensor:
        cells = features.flatten(3).transpose(2, 3)  # (batch, timesteps, cells, channels)
        velocity, quality, orientation = cells.split((2, 3, 1), dim=3)
        velocity = velocity / _VELOCITY_SCALE
        centered = velocity - velocity.mean(2, keepdim=True)
        centered = centered.sign() * centered.abs().log1p()
        positions = self.positions.expand(*cells.shape[:2], -1, -1)
        log_speed = velocity.abs().log1p()
        cell_features = (centered, log_speed, quality / 2 + 1.4, orientation, positions)
        logits = self.attention_mlp(torch.cat(cell_features, dim=3)).transpose(2, 3)
        if self.training:
            logits = logits - 1e4 * (torch.rand_like(logits[:, :1, :1]) < _CELL_DROPOUT)
        expansion = centered[..., :1] * positions[..., :1].sign()
        attended = logits.softmax(3) @ torch.cat((velocity, orientation, expansion), dim=3)
        pooled = (attended * self.value_weights).sum(3).flatten(1)
        fused = pooled
        if self.can_branch:
            fused = torch.cat((pooled, self.can_branch(inputs[:, -1])), dim=1)
        return self.linear_skip(pooled) + self.head(fused)
