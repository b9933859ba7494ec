"""Si-ChauffeurNet: an encoder, the behaviour LSTM, the scene LSTM and the road decoder."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from canfuse.ml.trajectory import grid, kinematics
from canfuse.scene.poses import REAR_AXLE_OFFSET_M

NOISE_SIZE = 8
# The module names in weights files of model format 2, and their current names.
LEGACY_WEIGHT_NAMES = {
    "summary": "context_encoder",
    "own": "ego_motion_encoder",
    "mix": "fusion",
    "start": "initial_state",
    "noise": "noise_embedding",
    "judge": "discriminator",
    "look": "glimpse_embedding",
    "feel": "state_embedding",
    "behaviour": "behaviour_lstm",
    "controls": "control_head",
    "heat": "heatmap_scale_head",
    "scene_own": "scene_context",
    "scene": "scene_recurrent",
    "road": "road_decoder",
    "condition": "context_projection",
    "classifier": "lstm",
    "decision": "logit_head",
}
_FEATURE_CHANNELS, _CONTEXT_SIZE, _HIDDEN_SIZE, _SCENE_HIDDEN_CHANNELS = 48, 128, 128, 12
# The prior's decay over one step, and the speed that one step gains per unit of acceleration.
_ACCEL_DECAY = math.exp(-grid.STEP_S / kinematics.ACCEL_DECAY_S)
_YAW_RATE_DECAY = math.exp(-grid.STEP_S / kinematics.YAW_RATE_DECAY_S)
_ACCEL_INTEGRAL_S = kinematics.ACCEL_DECAY_S * (1 - _ACCEL_DECAY)
_UPSCALE = 4  # From the encoder's features to the heat maps.
# The points at which the behaviour LSTM samples the BEV, relative to its current pose.
_GLIMPSE_M = [
    *(
        (ahead, left)
        for ahead in (0, 6, 14)
        for left in (-4.4, -2.6, -1.6, -0.8, 0.8, 1.6, 2.6, 4.4)
    ),
    *((ahead, left) for ahead in (3, 9, 18, 22, 26) for left in (-3.4, 3.4)),
    *((ahead, 0) for ahead in (*range(0, 20, 2), *range(20, 48, 4))),
]


class Trajectories(NamedTuple):
    """Shaped (scenes, STEPS, ...)."""

    position_m: Tensor  # Ahead and left.
    heading_rad: Tensor
    speed_mps: Tensor
    hidden_state: Tensor

    def to_states(self) -> Tensor:
        return torch.cat(
            (self.position_m, self.heading_rad[..., None], self.speed_mps[..., None]), -1
        )


class EncodedScenes(NamedTuple):
    bev: Tensor  # From 0 to 1.
    motion: Tensor
    features: Tensor  # (scenes, _FEATURE_CHANNELS, ROWS / 8, COLUMNS / 8)
    context: Tensor


def transform_points(points_m: Tensor, position_m: Tensor, heading_rad: Tensor) -> Tensor:
    """Transform `points_m` from the vehicle frame by each pose, giving (..., points, 2)."""
    cos, sin = heading_rad.cos()[..., None], heading_rad.sin()[..., None]
    ahead_m, left_m = points_m.unbind(-1)
    rotated_m = torch.stack((ahead_m * cos - left_m * sin, ahead_m * sin + left_m * cos), -1)
    return position_m[..., None, :] + rotated_m


def sample_bev(bev: Tensor, points_m: Tensor) -> Tensor:
    """Sample `bev` bilinearly at (scenes, a, b, 2) points, giving (scenes, channels, a, b).

    Points outside the grid give 0.
    """
    ahead_m, left_m = points_m.unbind(-1)
    along = (ahead_m + grid.BEHIND_M) * (2 / (grid.BEHIND_M + grid.AHEAD_M)) - 1
    coordinates = torch.stack((left_m / grid.ASIDE_M, along), -1)
    return functional.grid_sample(bev, coordinates, align_corners=False)


def _build_conv_block(
    in_channels: int, out_channels: int, kernel_size: int, stride: int
) -> list[nn.Module]:
    padding = 0 if kernel_size == stride else kernel_size // 2
    layer = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, bias=False)
    return [layer, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True)]


class SiChauffeurNet(nn.Module):
    """The trajectory network, which predicts the residual from a kinematic prior.

    With `is_gan`, it also takes noise and owns a discriminator. The prior is decaying acceleration
    and yaw rate with `has_damped_prior`, and else CTRV. In evaluation mode, the residual of a scene
    with no map is multiplied by `unmapped_residual_weight`. The rest is replaced by a
    car-following model, with the sensitivity `car_following_gain` in 1/s.
    """

    glimpse_m: Tensor
    motion_scale: Tensor

    def __init__(
        self,
        *,
        is_gan: bool = False,
        uses_signals: bool = True,
        has_damped_prior: bool = False,
        unmapped_residual_weight: float = 1.0,
        car_following_gain: float = 0.0,
    ) -> None:
        super().__init__()
        self.has_damped_prior = has_damped_prior
        self.unmapped_residual_weight = unmapped_residual_weight
        self.car_following_gain = car_following_gain
        motion_size = grid.FILTERED_MOTION.stop if has_damped_prior else grid.FILTERED_MOTION.start
        self.uses_signals = uses_signals
        self.encoder = nn.Sequential(
            *_build_conv_block(grid.LAYERS, 32, 4, 4),
            *_build_conv_block(32, _FEATURE_CHANNELS, 3, 2),
        )
        self.context_encoder = nn.Sequential(
            *_build_conv_block(_FEATURE_CHANNELS, 64, 3, 2),
            nn.Flatten(),
            nn.Linear(64 * (grid.ROWS // 16) * (grid.COLUMNS // 16), _CONTEXT_SIZE),
        )
        self.ego_motion_encoder = nn.Sequential(nn.Linear(motion_size, _CONTEXT_SIZE), nn.SiLU())
        self.fusion = nn.Sequential(nn.Linear(2 * _CONTEXT_SIZE, _CONTEXT_SIZE), nn.SiLU())
        self.initial_state = nn.Linear(_CONTEXT_SIZE, 2 * _HIDDEN_SIZE)
        self.noise_embedding = nn.Linear(NOISE_SIZE, _CONTEXT_SIZE, bias=False) if is_gan else None
        self.discriminator = Discriminator() if is_gan else None
        self.glimpse_embedding = nn.Linear(len(_GLIMPSE_M) * grid.LAYERS, _CONTEXT_SIZE)
        self.state_embedding = nn.Linear(5 + grid.STEPS, _CONTEXT_SIZE)
        self.behaviour_lstm = nn.LSTMCell(_CONTEXT_SIZE, _HIDDEN_SIZE)
        self.control_head = nn.Linear(_HIDDEN_SIZE, 4)
        self.heatmap_scale_head = nn.Linear(_HIDDEN_SIZE, 2)
        self.scene_input = nn.Conv2d(_FEATURE_CHANNELS, 4 * _SCENE_HIDDEN_CHANNELS, 3, padding=1)
        self.scene_context = nn.Linear(_CONTEXT_SIZE, 4 * _SCENE_HIDDEN_CHANNELS)
        self.scene_recurrent = nn.Conv2d(
            _SCENE_HIDDEN_CHANNELS, 4 * _SCENE_HIDDEN_CHANNELS, 3, padding=1
        )
        self.scene_output = nn.Conv2d(_SCENE_HIDDEN_CHANNELS, _UPSCALE**2, 1)
        self.road_decoder = nn.Sequential(
            nn.Conv2d(_FEATURE_CHANNELS, _UPSCALE**2, 1), nn.PixelShuffle(_UPSCALE)
        )
        nn.init.zeros_(self.control_head.weight)  # The untrained network is then its prior.
        nn.init.zeros_(self.control_head.bias)
        assert self.scene_output.bias is not None
        nn.init.constant_(self.scene_output.bias, -4)  # Most cells are unoccupied.
        self.register_buffer("glimpse_m", torch.tensor(_GLIMPSE_M), persistent=False)
        scale_pairs = [(10, 0.15), *((-0.7 * s, 0.05) for s in grid.MOTION_S[1:].tolist())]
        scale = torch.tensor([*(value for pair in scale_pairs for value in pair), 1, 10, 0.15, 1])
        self.register_buffer("motion_scale", scale[:motion_size], persistent=False)
        self.to(memory_format=torch.channels_last)

    @property
    def device(self) -> torch.device:
        return self.glimpse_m.device

    def encode(self, bev: Tensor, motion: Tensor) -> EncodedScenes:
        """Encode a uint8 `bev`, (scenes, LAYERS, ROWS, COLUMNS), and the ego `motion`."""
        # Convolutions are twice as fast with channels_last.
        bev = bev.contiguous(memory_format=torch.channels_last).float().div_(255)
        if not self.uses_signals:
            bev[:, grid.SIGNALS] = 0
        features = self.encoder(bev)
        ego_features = self.ego_motion_encoder(
            motion[:, : len(self.motion_scale)] / self.motion_scale
        )
        context = self.fusion(torch.cat((self.context_encoder(features), ego_features), 1))
        return EncodedScenes(bev, motion, features, context)

    def forward(self, bev: Tensor, motion: Tensor) -> Trajectories:
        return self.decode_trajectories(self.encode(bev, motion))

    def decode_trajectories(
        self, scenes: EncodedScenes, noise: Tensor | None = None
    ) -> Trajectories:
        """Roll out the behaviour LSTM through a kinematic model.

        With `noise`, (scenes, samples, NOISE_SIZE), the output batch is scenes * samples, with each
        scene's samples adjacent.
        """
        context, sample_count = scenes.context, 1
        if noise is not None and self.noise_embedding:
            context, sample_count = (
                (context[:, None] + self.noise_embedding(noise)).flatten(0, 1),
                noise.shape[1],
            )
        prior = self._get_prior_state(scenes).repeat_interleave(sample_count, 0)
        speed_mps, yaw_rps, accel_mps2, target_mps2, residual_weight = prior.unbind(1)
        accel_mps2 = accel_mps2 - target_mps2  # The part that decays.
        yaw_decay = _YAW_RATE_DECAY if self.has_damped_prior else 1.0
        position_m, heading_rad = context.new_zeros(len(context), 2), torch.zeros_like(speed_mps)
        hidden_state, cell_state = self.initial_state(context).chunk(2, 1)
        steps = []
        for step_one_hot in torch.eye(grid.STEPS, device=context.device):
            with torch.no_grad():
                points_m = transform_points(self.glimpse_m, position_m, heading_rad).unflatten(
                    0, (-1, sample_count)
                )
                glimpse = sample_bev(scenes.bev, points_m).transpose(1, 2).reshape(len(context), -1)
            state = torch.stack((speed_mps / 8, yaw_rps * 6, heading_rad * 3), 1)
            state = torch.cat((state, position_m / 15, step_one_hot.expand(len(context), -1)), 1)
            lstm_input = functional.silu(
                context + self.glimpse_embedding(glimpse) + self.state_embedding(state)
            )
            hidden_state, cell_state = self.behaviour_lstm(lstm_input, (hidden_state, cell_state))
            controls = self.control_head(hidden_state) * residual_weight[:, None]
            speed_change_mps, yaw_control, forward_residual_m, lateral_m = controls.unbind(1)
            speed_change_mps = speed_change_mps + accel_mps2 * _ACCEL_INTEGRAL_S
            speed_change_mps = speed_change_mps + target_mps2 * grid.STEP_S
            accel_mps2 = accel_mps2 * _ACCEL_DECAY
            # The yaw control's gain falls with speed, which limits lateral acceleration.
            previous_mps, speed_mps = (
                speed_mps,
                functional.leaky_relu(speed_mps + speed_change_mps, 0.02),
            )
            mean_mps = (previous_mps + speed_mps) / 2
            previous_rps, yaw_rps = (
                yaw_rps,
                yaw_rps * yaw_decay + yaw_control * 1.5 / (mean_mps.detach().abs() + 6),
            )
            turned_rad = (previous_rps + yaw_rps) * (grid.STEP_S / 2)
            lateral_m = 0.2 * lateral_m + REAR_AXLE_OFFSET_M * turned_rad
            displacement_m = torch.stack(
                (mean_mps * grid.STEP_S + 0.2 * forward_residual_m, lateral_m), 1
            )
            midpoint_rad = heading_rad + turned_rad / 2
            position_m = transform_points(displacement_m[:, None], position_m, midpoint_rad)[:, 0]
            heading_rad = heading_rad + turned_rad
            steps.append((position_m, heading_rad, speed_mps, hidden_state))
        return Trajectories(*(torch.stack(column, 1) for column in zip(*steps, strict=True)))

    def _get_prior_state(self, scenes: EncodedScenes) -> Tensor:
        """Return (scenes, 5): speed, yaw rate, acceleration, its limit, the residual's weight."""
        state = (
            scenes.motion[:, grid.FILTERED_MOTION]
            if self.has_damped_prior
            else functional.pad(scenes.motion[:, :2], (0, 1))
        )
        weight = torch.ones_like(state[:, :1])
        if not self.training:
            has_map = scenes.bev[:, grid.ROAD].amax((1, 2)) > 0
            weight = weight.where(has_map[:, None], self.unmapped_residual_weight)
        # Car following replaces the fraction of the learned response that is dropped.
        gain = self.car_following_gain * (1 - weight)
        target_mps2 = gain * scenes.motion[:, grid.LEAD_SPEED, None]
        return torch.cat((state, target_mps2, weight), 1)

    def compute_position_log_probabilities(self, paths: Trajectories) -> tuple[Tensor, Tensor]:
        """Return Laplace log-probabilities of rows and columns. The heatmap is their outer sum."""
        scale_cells = functional.softplus(self.heatmap_scale_head(paths.hidden_state)) * 2 + 0.5
        offsets = [
            torch.arange(count, device=scale_cells.device) + 0.5 - cell[..., None]
            for count, cell in zip(
                (grid.ROWS, grid.COLUMNS), to_grid_cells(paths.position_m), strict=True
            )
        ]
        rows, columns = (
            (-offset.abs() / scale_cells[..., axis, None]).log_softmax(-1)
            for axis, offset in enumerate(offsets)
        )
        return rows, columns

    def compute_agent_logits(self, features: Tensor, context: Tensor) -> Tensor:
        """Return the ConvLSTM's occupancy logits, (scenes, STEPS, ROWS / 2, COLUMNS / 2)."""
        input_projection = self.scene_input(features) + self.scene_context(context)[..., None, None]
        gates, cell_state, steps = input_projection, input_projection.new_zeros(()), []
        for step in range(grid.STEPS):
            forget_gate, input_gate, output_gate, candidate = gates.chunk(4, 1)
            cell_state = (
                forget_gate.sigmoid() * cell_state + input_gate.sigmoid() * candidate.tanh()
            )
            steps.append(output_gate.sigmoid() * cell_state.tanh())
            if step + 1 < grid.STEPS:
                gates = input_projection + self.scene_recurrent(steps[-1])
        logits = functional.pixel_shuffle(self.scene_output(torch.cat(steps)), _UPSCALE)
        return logits[:, 0].unflatten(0, (grid.STEPS, -1)).transpose(0, 1)


def to_grid_cells(position_m: Tensor) -> tuple[Tensor, Tensor]:
    """Return the fractional row and column of `position_m`."""
    ahead_m, left_m = position_m.unbind(-1)
    return (ahead_m + grid.BEHIND_M) / grid.ROW_M, (left_m + grid.ASIDE_M) / grid.COLUMN_M


class Discriminator(nn.Module):
    """The paper's classifier LSTM, which tells real from generated trajectories of a scene."""

    def __init__(self) -> None:
        super().__init__()
        self.context_projection = nn.Linear(_CONTEXT_SIZE, 16)
        self.lstm = nn.LSTM(16 + 4, 48, batch_first=True)
        self.logit_head = nn.Sequential(nn.Linear(48, 32), nn.LeakyReLU(0.2), nn.Linear(32, 1))

    def forward(self, states: Tensor, context: Tensor, motion: Tensor) -> Tensor:
        """Return (scenes,) logits that `states`, from `Trajectories.to_states`, are real."""
        initial_state = functional.pad(motion[:, None, :1], (3, 0))
        deltas = states.diff(dim=1, prepend=initial_state) * states.new_tensor((0.2, 1, 8, 1.5))
        condition = self.context_projection(context)[:, None].expand(-1, grid.STEPS, -1)
        return self.logit_head(self.lstm(torch.cat((deltas, condition), 2))[0][:, -1])[:, 0]
