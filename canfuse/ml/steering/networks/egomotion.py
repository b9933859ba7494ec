"""The `motion` network: yaw rate from optical flow, the bicycle model, and a learned residual.

A few minutes of driving contain a few dozen curves: too few to learn a division by speed, but
enough to learn which flow cells are reliable, and the coefficients of a given physical model.
"""

import math
from pathlib import Path
from typing import override

import torch
from torch import Tensor, nn
from torch.nn import functional

from canfuse.ml.spec import SPEED, NetworkSpec
from canfuse.ml.steering.networks.base import SteeringNet, build_head
from canfuse.ml.steering.networks.flow import CHANNELS, GRID, compute_matched_flow, mirror_flow

# After the flow: 7 attention features, the log of the prior weight, and -1 if mirrored, else 1.
FEATURE_SHAPE = (CHANNELS + 9, *GRID)
_HEAD_COUNT = 4
_LAYOUT_HEAD_COUNT = 6  # These pool cues to the road ahead, such as the direction of its edges.
_LAYOUT_SIZE = 3 * _LAYOUT_HEAD_COUNT
_CELL_DROPOUT = 0.2  # The probability of masking a cell's attention logits in training.
_LAYOUT_DROPOUT = 0.25
_OUTLIER_SCALE = 1.6  # The initial value, in RMS yaw rates.
_ROBUST_SCALES = (0.2, 0.1, 0.05, 0.03)  # Of each reweighting, in image widths per second.
_MIN_SPEED_MPS = 1.0
_DIFFERENCE_GAIN = 3.0  # Gives differences of the yaw rate about the scale of the rate itself.
_GAIN_SCALE, _RESIDUAL_SCALE = 0.3, 0.25  # Below 1, so that the physical terms converge first.
_LOGGED_YAW_RATE = "yaw_rate_dps"


def _get_cell_positions(device: torch.device) -> tuple[Tensor, Tensor]:
    """Return x and y of each cell from the image centre, in half image widths."""
    y, x = ((torch.arange(size, device=device) + 0.5 - size / 2) * 2 / GRID[1] for size in GRID)
    return x.repeat(GRID[0]), y[:, None].expand(GRID).flatten()


def encode_flow_cells(previous: Tensor, current: Tensor, dt_s: Tensor) -> Tensor:
    """Return the (batch, *FEATURE_SHAPE) input of `EgoMotionHead` for pairs of RGB images."""
    return _append_cell_features(compute_matched_flow(previous, current, dt_s), 1.0)


def mirror_flow_cells(features: Tensor) -> Tensor:
    return _append_cell_features(mirror_flow(features[:, :CHANNELS]), -1.0)


def _append_cell_features(flow: Tensor, side: float) -> Tensor:
    """Describe each cell relative to the dominant motion, in terms that mirroring preserves."""
    u, v, log_texture, _, log_residual, orientation = flow.flatten(2).unbind(1)
    x, y = _get_cell_positions(flow.device)
    prior = (log_texture - log_residual).exp() * (1.2 - y * GRID[1] / GRID[0]).clamp(max=1) ** 2
    weights = prior / prior.sum(1, keepdim=True)
    for scale in _ROBUST_SCALES:  # Iteratively reweighted least squares, with Geman-McClure.
        mean_u = (weights * u).sum(1, keepdim=True)
        weights = prior / (1 + ((u - mean_u) / scale) ** 2) ** 2
        weights = weights / weights.sum(1, keepdim=True)
    delta_u, delta_v = (u - mean_u) / scale, (v - (weights * v).sum(1, keepdim=True)) / scale
    signed = (delta_u * x.sign(), delta_u * (mean_u / 0.05).tanh(), delta_v)
    unsigned = (delta_u, delta_v, u / scale)
    features = (
        *(values.asinh() / 2 for values in signed),
        *(values.abs().log1p() / 2 for values in unsigned),
        orientation * x.sign(),
        (weights + 1e-6).log(),
        torch.full_like(u, side),
    )
    return torch.cat((flow, torch.stack(features, 1).unflatten(2, GRID)), 1)


class YawRateEstimator(nn.Module):
    """Fits a similarity transform to the flow by least squares, with learned cell weights."""

    yaw_rms: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("yaw_rms", torch.tensor(0.1))  # In image widths per second.
        self.attention_mlp = build_head(
            12, 16, _HEAD_COUNT + _LAYOUT_HEAD_COUNT, activation=nn.SiLU
        )
        # Half of the heads start from the robust prior. The others are free to follow the road.
        is_yaw_head = (torch.arange(_HEAD_COUNT) < _HEAD_COUNT // 2).float()
        self.prior_weights = nn.Parameter(is_yaw_head / 2)
        self.yaw_weights = nn.Parameter(is_yaw_head / (_HEAD_COUNT // 2))
        self.roll_weights = nn.Parameter(torch.full((_HEAD_COUNT,), 1 / _HEAD_COUNT))
        self.parallax_weights = nn.Parameter(torch.ones(_HEAD_COUNT))
        # The camera: log pixel aspect ratio, height of the roll axis, and inverse focal length².
        self.camera = nn.Parameter(torch.tensor((0.0, 0.0, 0.2)))

    @torch.no_grad()
    def fit_statistics(self, features: Tensor) -> None:
        cells = features[:, -1].flatten(2)
        yaw = (cells[:, -2].exp() * cells[:, 0]).sum(1)
        self.yaw_rms.copy_(yaw.square().mean().sqrt().clamp(min=0.01))

    @override
    def forward(self, features: Tensor) -> tuple[Tensor, ...]:
        """Return the yaw and roll rates, each head's yaw rate and expansions, and the layout."""
        cells = features.flatten(3)  # (batch, timesteps, channels, cells)
        x, y = _get_cell_positions(cells.device)
        positions = torch.stack((y * GRID[1] / GRID[0], x.abs())).expand(*cells.shape[:2], -1, -1)
        quality = cells[:, :, 2:5] / 2 + 1.4
        cell_features = torch.cat((cells[:, :, CHANNELS:-2], quality, positions), 2)
        logits = self.attention_mlp(cell_features.transpose(2, 3)).transpose(2, 3)
        if self.training:
            logits = logits - 1e4 * (torch.rand_like(logits[:, :1, :1]) < _CELL_DROPOUT)
        logits, layout_logits = logits.split((_HEAD_COUNT, _LAYOUT_HEAD_COUNT), 2)
        logits = logits + cells[:, :, -2:-1] * self.prior_weights[:, None]
        weights, u, v = logits.softmax(3), cells[:, :, 0], cells[:, :, 1]
        flow_terms = torch.stack((u, v, u * x, u * y, v * x, v * y), 3)
        mean_u, mean_v, ux, uy, vx, vy = (weights @ flow_terms).unbind(3)
        mean_x, mean_y, xx, yy = (weights @ torch.stack((x, y, x * x, y * y), 1)).unbind(3)
        variance_x, variance_y = xx - mean_x**2, yy - mean_y**2
        ux, uy = ux - mean_u * mean_x, uy - mean_u * mean_y
        vx, vy = vx - mean_v * mean_x, vy - mean_v * mean_y
        log_aspect, roll_axis_y, perspective = self.camera.unbind()
        aspect = log_aspect.exp()
        variance = variance_x + variance_y / aspect**2 + 0.005
        expansion = (ux + vy / aspect**2) / variance
        roll = ((vx - uy) / (aspect * variance) * self.roll_weights).sum(2, keepdim=True)
        head_yaw = mean_u - expansion * mean_x * self.parallax_weights
        head_yaw = head_yaw / (1 + perspective * xx) + roll * (mean_y / aspect + roll_axis_y)
        head_yaw = head_yaw / self.yaw_rms
        expansions = torch.cat((ux / (variance_x + 0.03), vy / (variance_y + 0.011)), 2)
        yaw = (head_yaw * self.yaw_weights).sum(2)
        parallax = (u / self.yaw_rms - yaw.detach()[..., None]).asinh()
        layout_terms = torch.stack((cells[:, :, CHANNELS - 1], parallax, x.expand_as(u)), 3)
        layout = (layout_logits.softmax(3) @ layout_terms).flatten(2)
        return yaw, roll[..., 0] / self.yaw_rms, head_yaw, expansions, layout


class EgoMotionHead(nn.Module):
    """Steering = a * yaw rate / speed + b * yaw rate * speed, with a lead filter and a residual.

    Without speed as an input, the expansion of the flow scales the yaw rate instead.
    """

    horizon_weights: Tensor

    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__()
        self._speed_index = spec.inputs.index(SPEED) if SPEED in spec.inputs else None
        self._yaw_indices = [i for i, name in enumerate(spec.inputs) if name == _LOGGED_YAW_RATE]
        has_speed, timestep_count = self._speed_index is not None, spec.timestep_count
        output_size, expansion_size = len(spec.targets) * len(spec.horizons_s), 2 * _HEAD_COUNT
        yaw_size = timestep_count * (1 + len(self._yaw_indices))
        self.estimator = YawRateEstimator()
        term_count = yaw_size * (3 if has_speed else 1) + min(timestep_count, 2) + _HEAD_COUNT + 1
        self.bicycle = nn.Linear(term_count, output_size, bias=False)
        self.gain = build_head(expansion_size + has_speed, 16, output_size, activation=nn.SiLU)
        residual_size = yaw_size + timestep_count + _HEAD_COUNT + expansion_size + len(spec.inputs)
        self.residual = build_head(residual_size + has_speed, 32, output_size, activation=nn.SiLU)
        self.lookahead = nn.Linear(_LAYOUT_SIZE, output_size, bias=False)
        self.trend = nn.Linear(_LAYOUT_SIZE + timestep_count, output_size, bias=False)
        self.log_outlier_scale = nn.Parameter(torch.tensor(math.log(_OUTLIER_SCALE)))
        horizon_weights = torch.tensor([min(horizon_s, 1.0) for horizon_s in spec.horizons_s])
        self.register_buffer(
            "horizon_weights", horizon_weights.repeat(len(spec.targets)), persistent=False
        )
        for layer in (self.bicycle, self.lookahead, self.trend, self.gain[-1], self.residual[-1]):
            for parameter in layer.parameters():
                nn.init.zeros_(parameter)

    def get_default_weights(self) -> dict[str, Tensor]:
        """Return the values that disable the layers which release 0.3.0 lacks, by network key."""
        return {
            "motion_head.trend.weight": torch.zeros_like(self.trend.weight),
            "motion_head.log_outlier_scale": torch.tensor(20.0),
        }

    @override
    def forward(self, features: Tensor, inputs: Tensor, mean: Tensor, std: Tensor) -> Tensor:
        """Predict from flow `features`, and from `inputs` normalized by `mean` and `std`."""
        yaw, roll, head_yaw, expansions, layout = self.estimator(features)
        yaw_rates = [_suppress_outliers(yaw, self.log_outlier_scale.exp())]
        yaw_rates += [inputs[..., i] + mean[i] / std[i] for i in self._yaw_indices]
        yaw_terms = torch.cat([_to_differences(rates) for rates in yaw_rates], 1)
        expansions = expansions.mean(1)
        gain_inputs = [(8 * expansions).asinh()]
        residual_inputs = [yaw_terms, roll, head_yaw[:, -1] - yaw[:, -1:], *gain_inputs]
        # The steering offset and the camera's yaw change sign in a mirrored sample.
        side = features[:, -1, -1, 0, :1]
        terms = [yaw_terms, roll[:, -2:], side, side * expansions[:, :_HEAD_COUNT]]
        if (index := self._speed_index) is not None:
            speed_mps = inputs[..., index] * std[index] + mean[index]
            speed = speed_mps.clamp(min=_MIN_SPEED_MPS) / mean[index].clamp(min=_MIN_SPEED_MPS)
            latest_speed = speed[:, -1:]
            terms += [yaw_terms / latest_speed, yaw_terms * latest_speed]
            gain_inputs.append(latest_speed.log())
            residual_inputs.append(10 * (latest_speed - speed[:, :1]))
        gain = (_GAIN_SCALE * self.gain(torch.cat(gain_inputs, 1))).exp()
        residual = self.residual(torch.cat((*residual_inputs, inputs[:, -1]), 1))
        outputs: Tensor = gain * self.bicycle(torch.cat(terms, 1)) + _RESIDUAL_SCALE * residual
        layout_change = layout[:, -2:].mean(1) - layout[:, :2].mean(1)
        layout, layout_change = (
            functional.dropout(values, _LAYOUT_DROPOUT, self.training)
            for values in (layout.mean(1), layout_change)
        )
        # A road's banking, and with it the roll, changes before its curvature does.
        trend: Tensor = self.trend(torch.cat((layout_change, roll.asinh()), 1))
        lookahead: Tensor = self.lookahead(layout)
        return outputs + self.horizon_weights * (lookahead + trend)


def _suppress_outliers(series: Tensor, scale: Tensor) -> Tensor:
    """Pull values of (batch, timesteps) `series` that lie far beyond `scale` to their median.

    A repeated video frame reads as no yaw and then as twice the yaw, which the lead filter would
    amplify. The scale widens toward the ends of the window, which differ more in a steering input.
    """
    count = series.shape[1]
    median = series.topk(count // 2 + 1).values[:, -1:]  # ONNX has no median.
    distances = (torch.arange(count, device=series.device) - (count - 1) / 2).abs()
    deviations = series - median
    scales = scale * (distances.clamp(min=1) + 1) / 2
    return median + deviations / (1 + (deviations / scales) ** 4)


def _to_differences(series: Tensor) -> Tensor:
    """Return the first differences and the last value, a well-conditioned basis of `series`."""
    return torch.cat((_DIFFERENCE_GAIN * (series[:, 1:] - series[:, :-1]), series[:, -1:]), 1)


class EgoMotionNet(SteeringNet):
    def __init__(self, spec: NetworkSpec, weights: Path | None = None) -> None:
        super().__init__(spec, weights)
        self.motion_head = EgoMotionHead(spec)

    @override
    def get_default_weights(self) -> dict[str, Tensor]:
        return self.motion_head.get_default_weights()

    @override
    def encode(self, previous: Tensor, current: Tensor, dt_s: Tensor) -> Tensor:
        return encode_flow_cells(previous, current, dt_s)

    @override
    def mirror_features(self, features: Tensor) -> Tensor:
        return mirror_flow_cells(features)

    @override
    def get_latest_flow(self, features: Tensor) -> Tensor:
        return features[:, -1]

    @override
    def fit_feature_statistics(self, features: Tensor) -> None:
        self.motion_head.estimator.fit_statistics(features)

    @override
    def compute_outputs(self, features: Tensor, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.motion_head(features, inputs, self.input_mean, self.input_std)
        return outputs
