"""The papers' architectures, and the factory of all steering networks."""

from pathlib import Path
from typing import override

import torch
from torch import Tensor, nn

from canfuse.ml.spec import EGOMOTION_BACKBONE, FLOW_BACKBONE, ROAD, NetworkSpec
from canfuse.ml.steering.networks.base import SteeringNet, build_head, build_mlp
from canfuse.ml.steering.networks.egomotion import EgoMotionNet
from canfuse.ml.steering.networks.motion import FlowPoolingNet
from canfuse.ml.steering.networks.road import RoadNet


class FusionNet(SteeringNet):
    """Late fusion of an image branch and a CAN MLP. The paper specifies no layer sizes."""

    def __init__(self, spec: NetworkSpec, weights: Path | None = None) -> None:
        super().__init__(spec, weights)
        image_size = self.backbone.feature_count * spec.timestep_count if self.backbone else 0
        self.image_branch = build_mlp(image_size, 100) if self.backbone else None
        self.can_branch = build_mlp(len(spec.inputs), 32, 16) if spec.inputs else None
        fused_size = 100 * spec.uses_images + 16 * bool(spec.inputs)
        self.head = build_head(fused_size, 50, 10, len(spec.targets) * len(spec.horizons_s))

    @override
    def compute_outputs(self, features: Tensor, inputs: Tensor) -> Tensor:
        branches = ((self.image_branch, features.flatten(1)), (self.can_branch, inputs[:, -1]))
        embeddings = [branch(values) for branch, values in branches if branch]
        return self.head(torch.cat(embeddings, dim=1))


class EdgeNet(SteeringNet):
    """EdgeNet, with one head per target. The paper specifies no dense layer sizes."""

    def __init__(self, spec: NetworkSpec, weights: Path | None = None) -> None:
        super().__init__(spec, weights)
        self.can_branch = (
            build_mlp(len(spec.inputs), 32, 32, activation=nn.ReLU) if spec.inputs else None
        )
        image_size = self.backbone.feature_count * spec.timestep_count if self.backbone else 0
        sizes = (image_size + 32 * bool(spec.inputs), 256, 64, 16, len(spec.horizons_s))
        self.heads = nn.ModuleList(build_head(*sizes) for _ in spec.targets)

    @override
    def compute_outputs(self, features: Tensor, inputs: Tensor) -> Tensor:
        fused = features.flatten(1)
        if self.can_branch:
            fused = torch.cat((fused, self.can_branch(inputs[:, -1])), dim=1)
        return torch.cat([layers(fused) for layers in self.heads], dim=1)


class _LstmStream(nn.Module):
    """An LSTM whose last output passes through an MLP."""

    def __init__(self, input_size: int, *sizes: int) -> None:
        super().__init__()
        self.output_size = sizes[-1]
        self.lstm = nn.LSTM(input_size, sizes[0], batch_first=True)
        self.layers = build_mlp(*sizes, activation=nn.ReLU)

    @override
    def forward(self, sequence: Tensor) -> Tensor:
        return self.layers(self.lstm(sequence)[0][:, -1])


class MfeSsNet(SteeringNet):
    """MFE-SSNet: fuses one LSTM stream for the images and one per CAN signal."""

    def __init__(self, spec: NetworkSpec, weights: Path | None = None) -> None:
        super().__init__(spec, weights)
        self.image_branch = _LstmStream(self.backbone.feature_count, 256) if self.backbone else None
        self.can_branch = nn.ModuleList(_LstmStream(1, 128, 64, 32) for _ in spec.inputs)
        sizes = [256] * spec.uses_images + [32] * len(spec.inputs)
        if spec.fusion == "la-ffm":
            self.attention = nn.Conv1d(1, 1, 5, padding=2, bias=False)
            fused_size = sum(sizes)
        else:
            # The paper does not say how streams of different sizes are added; project each.
            fused_size = max(sizes)
            self.projections = nn.ModuleList(nn.Linear(size, fused_size) for size in sizes)
        self.head = build_head(
            fused_size, 128, len(spec.targets) * len(spec.horizons_s), activation=nn.ReLU
        )

    @override
    def compute_outputs(self, features: Tensor, inputs: Tensor) -> Tensor:
        streams = [self.image_branch(features)] if self.image_branch else []
        streams += [
            stream(inputs[..., index : index + 1]) for index, stream in enumerate(self.can_branch)
        ]
        if self.spec.fusion == "la-ffm":
            fused = torch.cat(streams, dim=1)  # Global average pooling of a vector is a no-op.
            return self.head(fused * self.attention(fused[:, None])[:, 0].sigmoid())
        pairs = zip(self.projections, streams, strict=True)
        projected = torch.stack([projection(stream) for projection, stream in pairs])
        return self.head(projected.sum(0) if self.spec.fusion == "sum" else projected.mean(0))


_NETWORKS_BY_BACKBONE: dict[str, type[SteeringNet]] = {
    FLOW_BACKBONE: FlowPoolingNet,
    EGOMOTION_BACKBONE: EgoMotionNet,
}
_NETWORKS: dict[str, type[SteeringNet]] = {
    ROAD: RoadNet,
    "mfe-ssnet": MfeSsNet,
    "edgenet": EdgeNet,
}


def build_network(spec: NetworkSpec, weights: Path | None = None) -> SteeringNet:
    """Build the network of `spec` in train mode. `weights` initializes its timm backbone."""
    network_type = _NETWORKS_BY_BACKBONE.get(spec.backbone) or _NETWORKS.get(spec.arch, FusionNet)
    return network_type(spec, weights).train()
