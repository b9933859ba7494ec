"""Train the vehicle light classifier on simulated crops, and replace its stored weights.

Usage: python scripts/train_vehicle_lights.py [STEP_COUNT]

The frames of one sequence are nearly identical, so the CNN is trained first, on one frame from each
of many vehicles per step. The LSTM is then trained on its frozen features of other vehicles.
"""

import sys
from collections.abc import Callable

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from canfuse.perception.states import vehicle_lights as lights
from canfuse.simulation.rendering.vehicle_crops import LABEL_NAMES, render_crop_sequence

DEFAULT_STEP_COUNT = 14_000
BATCH_SIZE = 96
SEQUENCES_PER_STEP = 1.7
LSTM_FRACTION = 0.17  # The LSTM's steps and sequences, relative to the CNN's.
READABLE = LABEL_NAMES.index("is_readable")


def render_dataset(rng: np.random.Generator, step_count: int) -> tuple[Tensor, Tensor]:
    shape = (round(SEQUENCES_PER_STEP * step_count), lights.WINDOW_FRAMES)
    crops = np.empty((*shape, *lights.CROP_SIZE[::-1], 3), np.uint8)
    labels = np.empty((*shape, lights.OUTPUT_COUNT), np.float32)
    for index in range(len(crops)):
        crops[index], labels[index] = render_crop_sequence(
            rng, lights.WINDOW_FRAMES, lights.CROP_SIZE, lights.CROP_MARGIN
        )
    return torch.from_numpy(crops), torch.from_numpy(labels)


def minimize_loss(
    module: nn.Module, predict_batch: Callable[[], tuple[Tensor, Tensor]], step_count: int
) -> None:
    """Train `module`. `predict_batch` returns the logits and the labels of a random batch."""
    optimizer = torch.optim.AdamW(module.parameters(), weight_decay=0.08, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 6e-3, step_count, pct_start=0.1)
    mean_losses = torch.zeros(lights.OUTPUT_COUNT)
    for step in range(step_count):
        logits, labels = (values.view(-1, lights.OUTPUT_COUNT) for values in predict_batch())
        weights = labels[:, [READABLE] * lights.OUTPUT_COUNT]  # Hidden lamps have no target.
        weights[:, READABLE] = 1
        losses = binary_cross_entropy_with_logits(logits, labels, weights, reduction="none").mean(0)
        optimizer.zero_grad()
        losses.sum().backward()
        optimizer.step()
        schedule.step()
        mean_losses.lerp_(losses.detach(), 0.02)
        if step % 500 == 499:
            sys.stderr.write(f"Step {step + 1}: losses {mean_losses.numpy().round(3)}\n")


def train_encoder(encoder: lights.CropEncoder, rng: np.random.Generator, step_count: int) -> None:
    crops, labels = render_dataset(rng, step_count)
    means = torch.cat([part.float().mean(dim=1).round().byte() for part in crops.split(64)])
    head = nn.Linear(lights.FEATURE_COUNT, lights.OUTPUT_COUNT)

    def predict_batch() -> tuple[Tensor, Tensor]:
        rows, frames = (torch.randint(size, (BATCH_SIZE,)) for size in labels.shape[:2])
        pixels, targets = torch.stack((crops[rows, frames], means[rows])), labels[rows, frames]
        if rng.random() < 0.5:
            pixels, targets = pixels.flip(3), targets[:, lights.MIRRORED_OUTPUTS]
        pixels = pixels.roll(rng.integers(-1, 2, 2).tolist(), (2, 3)).float()
        gains = 1 + 0.04 * torch.randn(BATCH_SIZE, 1, 1, 3)
        pixels = pixels.mul_(gains.expand(-1, -1, pixels.shape[3], -1).contiguous()).clamp_(max=255)
        return head(encoder(*pixels)), targets

    minimize_loss(nn.ModuleList((encoder, head)), predict_batch, step_count)


def train_lstm(
    network: lights.VehicleLightNetwork, rng: np.random.Generator, step_count: int
) -> None:
    crops, labels = render_dataset(rng, step_count)
    network.encoder.eval()
    with torch.no_grad():
        parts = [part for view in (crops, crops.flip(3)) for part in view.split(8)]
        features = torch.cat([network.encode_windows(part) for part in parts])
    labels = torch.cat((labels, labels[..., lights.MIRRORED_OUTPUTS]))

    def predict_batch() -> tuple[Tensor, Tensor]:
        rows = torch.randint(len(labels), (BATCH_SIZE,))
        inputs = nn.functional.dropout1d(features[rows].mT, 0.1).mT
        return network.classify_features(inputs), labels[rows]

    minimize_loss(nn.ModuleList((network.lstm, network.head)), predict_batch, step_count)


def train_network(step_count: int) -> lights.VehicleLightNetwork:
    torch.manual_seed(0)
    rng, network = np.random.default_rng(0), lights.VehicleLightNetwork()
    train_encoder(network.encoder, rng, step_count)
    train_lstm(network, rng, round(LSTM_FRACTION * step_count))
    return network


if __name__ == "__main__":
    trained_network = train_network(int(sys.argv[1]) if sys.argv[1:] else DEFAULT_STEP_COUNT)
    save_file(trained_network.state_dict(), lights.WEIGHTS_PATH)
