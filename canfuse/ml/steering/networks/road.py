"""The `road` network: a spatial softmax over frozen ViT patch features, fused with ego-motion."""

import math
from pathlib import Path
from typing import override

import torch
from torch import Tensor, nn
from torch.nn import functional

from canfuse.ml.spec import NetworkSpec
from canfuse.ml.steering.networks.backbones import PatchBackbone
from canfuse.ml.steering.networks.base import SteeringNet, build_head
from canfuse.ml.steering.networks.egomotion import (
    FEATURE_SHAPE,
    EgoMotionHead,
    encode_flow_cells,
    mirror_flow_cells,
)

_MAP_COUNT = 16
_FEATURE_DROPOUT, _PATCH_DROPOUT, _POSITION_DROPOUT = 0.5, 0.3, 0.4
_POSITION_NOISE = 0.2  # The standard deviation of a horizontal shift. A row spans -2 to 2.
_MAX_ROAD_FRACTION = 0.8  # Of the prediction 1 s or more ahead.
_ADDITIVE_HORIZON_S = 0.5  # Models of release 0.3.0 add the road in full from this horizon on.


class SpatialSoftmaxHead(nn.Module):
    """Locates `_MAP_COUNT` learned features in each row of patches, and regresses on them."""

    mean: Tensor
    std: Tensor

    def __init__(self, shape: tuple[int, int, int], input_count: int, output_size: int) -> None:
        super().__init__()
        row_count, _, channel_count = shape
        self.register_buffer("mean", torch.zeros(channel_count))
        self.register_buffer("std", torch.ones(channel_count))
        self.maps = build_head(channel_count, 32, _MAP_COUNT, activation=nn.GELU)
        position_count = row_count * _MAP_COUNT
        self.head = build_head(position_count + input_count, 32, output_size, activation=nn.GELU)

    @torch.no_grad()
    def fit_statistics(self, patches: Tensor) -> None:
        std, mean = torch.std_mean(patches.flatten(0, 2), 0)
        self.mean.copy_(mean)
        # Adam's steps are relative to the input scale, which this keeps near 1 for the maps.
        self.std.copy_(std.clamp(min=1e-3) * math.sqrt(len(std) / 128))

    @override
    def forward(self, patches: Tensor, inputs: Tensor) -> Tensor:
        # One mask for the whole batch: sampling one per image would take most of the step.
        mask = functional.dropout(torch.ones_like(patches[:1]), _FEATURE_DROPOUT, self.training)
        logits = self.maps((patches - self.mean) * (mask / self.std)).transpose(2, 3)
        columns = torch.linspace(-2, 2, logits.shape[3], device=logits.device)
        if self.training:
            logits = _shift_rows_randomly(logits)
            logits = logits - 1e4 * (torch.rand_like(logits[:, :, :1]) < _PATCH_DROPOUT)
            columns = columns + _POSITION_NOISE * torch.randn_like(logits[:, :1, :1, :1])
        positions = (logits.softmax(3) * columns).sum(3).flatten(1)
        positions = functional.dropout(positions, _POSITION_DROPOUT, self.training)
        outputs: Tensor = self.head(torch.cat((positions, inputs), 1))
        return outputs


def _shift_rows_randomly(maps: Tensor) -> Tensor:
    """Shift each of (batch, rows, ...) `maps` by up to one row, as a change of slope does."""
    rows = torch.arange(maps.shape[1], device=maps.device)
    shifts = 2 * torch.rand(len(maps), 1, 1, device=maps.device) - 1
    source_rows = (rows[:, None] + shifts).clamp(0, len(rows) - 1)
    weights = (1 - (source_rows - rows).abs()).clamp(min=0)
    return (weights @ maps.flatten(2)).view(maps.shape)


class RoadNet(SteeringNet):
    """With several frames, ego-motion gives the present steering, and the road that ahead."""

    backbone: PatchBackbone
    road_weights: Tensor
    road_fractions: Tensor

    def __init__(self, spec: NetworkSpec, weights: Path | None = None) -> None:
        super().__init__(spec, weights)
        self.motion_head = EgoMotionHead(spec) if spec.uses_flow else None
        self._road_input_count = 0 if self.motion_head else len(spec.inputs)
        output_size = len(spec.targets) * len(spec.horizons_s)
        self.road_head = SpatialSoftmaxHead(
            self.backbone.output_shape, self._road_input_count, output_size
        )
        self.scene_size = self.backbone.feature_count
        # The output is motion + road_weights * road + road_fractions * (road - motion).
        self.register_buffer("road_weights", torch.ones(output_size))
        self.register_buffer("road_fractions", torch.zeros(output_size))
        self._is_mixture = spec.uses_flow and spec.predicts_steering and any(spec.horizons_s)
        horizon_count = len(spec.horizons_s)
        if self._is_mixture:
            # Flow measures the present turn better than appearance, which would only overfit it.
            self.road_weights[:horizon_count] = 0
            horizons_s = torch.tensor(spec.horizons_s)
            self.road_fractions[:horizon_count] = _MAX_ROAD_FRACTION * horizons_s.clamp(max=1)

    @property
    def uses_scene_at_first_horizon(self) -> bool:
        """If False, playback skips the transformer, which is most of a prediction's cost."""
        return bool((self.road_weights + self.road_fractions)[:: len(self.spec.horizons_s)].any())

    @override
    def get_default_weights(self) -> dict[str, Tensor]:
        road_weights = torch.ones_like(self.road_weights)
        if self._is_mixture:
            horizons_s = torch.tensor(self.spec.horizons_s)
            road_weights[: len(horizons_s)] = (horizons_s / _ADDITIVE_HORIZON_S).clamp(max=1)
        weights = {"road_weights": road_weights, "road_fractions": torch.zeros_like(road_weights)}
        return weights | (self.motion_head.get_default_weights() if self.motion_head else {})

    @override
    def encode(self, previous: Tensor, current: Tensor, dt_s: Tensor) -> Tensor:
        if not self.motion_head:
            return dt_s[:, None][:, :0]
        return encode_flow_cells(previous, current, dt_s)

    @override
    def encode_scene(self, current: Tensor) -> Tensor:
        patches: Tensor = self.backbone(current)
        return patches

    @override
    def mirror_features(self, features: Tensor) -> Tensor:
        return mirror_flow_cells(features) if self.motion_head else features

    @override
    def get_latest_flow(self, features: Tensor) -> Tensor | None:
        return self._split_features(features)[0][:, -1] if self.motion_head else None

    @override
    def fit_feature_statistics(self, features: Tensor) -> None:
        cells, patches = self._split_features(features)
        self.road_head.fit_statistics(patches)
        if self.motion_head:
            self.motion_head.estimator.fit_statistics(cells)

    @override
    def compute_outputs(self, features: Tensor, inputs: Tensor) -> Tensor:
        cells, patches = self._split_features(features)
        road: Tensor = self.road_head(patches, inputs[:, -1, : self._road_input_count])
        if not self.motion_head:
            return road
        motion: Tensor = self.motion_head(cells, inputs, self.input_mean, self.input_std)
        fractions = self.road_fractions
        if self.training:
            # Each sample trains one branch alone. Trained on their sum, each would rely on the
            # other's fit to the training set.
            fractions = (torch.rand_like(road[:, :1]) < fractions).float()
        return motion + self.road_weights * road + fractions * (road - motion)

    def _split_features(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Invert `join_features`."""
        size = math.prod(shape := self.backbone.output_shape)
        cells, patches = features[:, :-size], features[:, -size:].unflatten(1, shape)
        return cells.unflatten(1, (-1, *FEATURE_SHAPE)) if self.motion_head else cells, patches
