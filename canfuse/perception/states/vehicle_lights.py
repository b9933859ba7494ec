"""The CNN-LSTM that reads a vehicle's lights from the crops of its track.

`scripts/train_vehicle_lights.py` makes its weights, from simulated vehicles only.
"""

from functools import cache
from pathlib import Path
from typing import override

import cv2
import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from canfuse.arrays import Floats, Image, Ints, find_nearest_indices
from canfuse.perception.states.names import FACING_BIT
from canfuse.scene.tracks import BRAKE, LEFT, REVERSE, RIGHT

WEIGHTS_PATH = Path(__file__).with_name("vehicle_lights.safetensors")
CROP_SIZE = (40, 32)
CROP_MARGIN = 0.06
WINDOW_FRAMES = 20
OUTPUT_COUNT = 8
FEATURE_COUNT = 64
UNKNOWN_LIGHTS = -1
# From RGB to luminance and two chroma axes, scaled to similar variance.
_OPPONENT_COLOURS = ((0.004, 0.03, 0.015), (0.004, -0.03, 0.015), (0.004, 0.0, -0.03))
MIRRORED_OUTPUTS = [1, 0, 2, 3, 4, 5, 7, 6]
_RATE_HZ = 10
_MIN_BLINKER_DURATION_S = 1.0  # One period of the slowest legal flasher.
_MAX_BLINKER_PERIOD_S = 0.22  # Between frames. A slower video aliases 2 Hz.
# For both blinkers, braking and reversing. Only braking is as common as in the training set.
_MIN_PROBABILITY = (0.7, 0.7, 0.5, 0.7)


class VehicleLightNetwork(nn.Module):
    """Maps uint8 crops (batch, time, height, width, 3) to logits (batch, time, outputs).

    The outputs are flashing on the image's left and right, braking, reversing, whether the vehicle
    faces the camera, whether its lamps are visible, and, as auxiliary targets, whether the turn
    lamp on the image's left and right is lit.
    """

    def __init__(self) -> None:
        super().__init__()
        self.encoder = CropEncoder()
        self.lstm = nn.LSTM(FEATURE_COUNT, 32, batch_first=True, bidirectional=True)
        self.head = nn.Linear(FEATURE_COUNT + 2 * 32, OUTPUT_COUNT)

    @override
    def forward(self, crops: Tensor) -> Tensor:
        return self.classify_features(self.encode_windows(crops))

    def encode_windows(self, crops: Tensor) -> Tensor:
        pixels = crops.float()
        means = pixels.mean(dim=1, keepdim=True).expand_as(pixels)
        features: Tensor = self.encoder(pixels.flatten(0, 1), means.flatten(0, 1))
        return features.view(*crops.shape[:2], FEATURE_COUNT)

    def classify_features(self, features: Tensor) -> Tensor:
        logits: Tensor = self.head(torch.cat((features, self.lstm(features)[0]), dim=-1))
        return logits


class CropEncoder(nn.Module):
    """Maps float crops (batch, height, width, 3) and the means of their windows to features."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            _build_block(6, 16, 4, 2), _build_block(16, 32, 3, 2), _build_block(32, 32, 3, 1)
        )
        self.context = _build_block(32, 64, 3, 2)
        self.embedding = nn.Sequential(
            nn.Linear(2 * 32 + 3 * 64, FEATURE_COUNT, bias=False),
            nn.BatchNorm1d(FEATURE_COUNT),
            nn.ReLU(),
        )

    @override
    def forward(self, crops: Tensor, means: Tensor) -> Tensor:
        colours = torch.tensor(_OPPONENT_COLOURS)
        # The deviation from the window's mean isolates the lamps that flash.
        pixels = torch.cat(((crops - 128) @ colours, (crops - means) @ (3 * colours)), dim=-1)
        maps = self.stem(pixels.permute(0, 3, 1, 2))
        context = self.context(maps)
        # A maximum over each half of the image finds a lamp wherever the vehicle has it.
        peaks = [nn.functional.adaptive_max_pool2d(x, (1, 2)).flatten(1) for x in (maps, context)]
        features: Tensor = self.embedding(torch.cat((*peaks, context.mean(dim=(2, 3))), dim=1))
        return features


def _build_block(in_channels: int, out_channels: int, kernel_size: int, stride: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel_size, stride, 1, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    )


@cache
def _load_network() -> VehicleLightNetwork:
    network = VehicleLightNetwork()
    network.load_state_dict(load_file(WEIGHTS_PATH))
    return network.eval()


def crop_vehicle(image: Image, box: Floats) -> Image:
    """Return the network's input for `box`, which is in fractions of `image`."""
    size = np.array(image.shape[1::-1])
    padding = CROP_MARGIN * (box[2:] - box[:2])
    left, top = np.rint((box[:2] - padding) * size).clip(0, size - 1).astype(int)
    right, bottom = np.rint((box[2:] + padding) * size).astype(int)
    crop = image[top : max(bottom, top + 1), left : max(right, left + 1)]
    return np.asarray(cv2.resize(crop, CROP_SIZE, interpolation=cv2.INTER_AREA), np.uint8)


def classify_vehicle_lights(crops: Image, time_s: Floats) -> Ints:
    """Return the bit mask of `scene.tracks` lights for each of a track's `crops`.

    `FACING_BIT` is added where the vehicle seems to face the camera. The mask is `UNKNOWN_LIGHTS`
    where it is side-on or mostly hidden.
    """
    probabilities = _predict_probabilities(crops, time_s)
    image_left, image_right, brake, reverse = (probabilities[:, :4] > _MIN_PROBABILITY).T
    is_facing = probabilities[:, 4] > 0.5
    is_readable = probabilities[:, 5] > 0.5
    left = np.where(is_facing, image_right, image_left)
    right = np.where(is_facing, image_left, image_right)
    shows_flashing = time_s[-1] - time_s[0] >= _MIN_BLINKER_DURATION_S and (
        np.median(np.diff(time_s)) <= _MAX_BLINKER_PERIOD_S
    )
    lights = (LEFT * left + RIGHT * right) * shows_flashing
    lights += (BRAKE * brake + REVERSE * reverse) * ~is_facing
    return np.where(is_readable, lights + FACING_BIT * is_facing, UNKNOWN_LIGHTS)


@torch.inference_mode()
def _predict_probabilities(crops: Image, time_s: Floats) -> Floats:
    """Resample to the training rate, and blend half-overlapping windows of the training length."""
    grid_s = np.arange(time_s[0], time_s[-1] + 0.5 / _RATE_HZ, 1 / _RATE_HZ)
    length = min(WINDOW_FRAMES, len(grid_s))
    last_start = len(grid_s) - length
    starts = np.union1d(np.arange(0, last_start, WINDOW_FRAMES // 2), last_start)
    windows = starts[:, None] + np.arange(length)
    inputs = torch.from_numpy(crops[find_nearest_indices(time_s, grid_s)[windows]])
    direct, mirrored = _load_network()(torch.cat((inputs, inputs.flip(3)))).sigmoid().chunk(2)
    outputs = ((direct + mirrored[..., MIRRORED_OUTPUTS]) / 2).numpy()
    weights = np.hanning(length + 2)[1:-1, None]
    sums, totals = np.zeros((len(grid_s), OUTPUT_COUNT)), np.zeros((len(grid_s), 1))
    for window, output in zip(windows, outputs, strict=True):
        sums[window] += weights * output
        totals[window] += weights
    return (sums / totals)[find_nearest_indices(grid_s, time_s)]
