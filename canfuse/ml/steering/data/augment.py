"""On-device augmentation of image batches of shape (batch, frames, height, width, channels).

All frames of a sample get the same transform. "light" and "shadow" leave depth unchanged.
"""

from collections.abc import Collection

import torch
from torch import Tensor

_MAX_SHIFT_FRACTION = 0.04
_BRIGHTNESS_STD = 0.25
_TINT_STD = 0.05
_MIN_SHADOW_GAIN = 0.45


def augment_images(images: Tensor, augmentations: Collection[str]) -> Tensor:
    """Apply `augmentations`. "mirror" flips the first half of the shuffled batch."""
    batch_size, _, height, width, channels = images.shape
    device = images.device
    # Flatten width and channels, since CPU kernels are slow over a short last axis.
    rows = images.flatten(3)
    columns = torch.arange(width, device=device).repeat(batch_size, 1)
    if "mirror" in augmentations:
        columns[: batch_size // 2] = width - 1 - columns[: batch_size // 2]
    if "shift" in augmentations:
        # Simulates a different camera mount, so the target is unchanged.
        columns = (columns + _sample_shift((batch_size, 1), width, device)).clamp(0, width - 1)
        row_indices = torch.arange(height, device=device) + _sample_shift((1,), height, device)
        rows = rows.index_select(2, row_indices.clamp(0, height - 1))
    if "mirror" in augmentations or "shift" in augmentations:
        indices = (columns[..., None] * channels + torch.arange(channels, device=device)).flatten(1)
        rows = rows.gather(3, indices[:, None, None].expand_as(rows))
    is_colour = torch.arange(width * channels, device=device) % channels < 3
    if "light" in augmentations:
        gain = _BRIGHTNESS_STD * torch.randn(batch_size, 1, 1, 1, device=device)
        gain = gain + _TINT_STD * torch.randn(batch_size, 1, 1, channels, device=device)
        rows = (rows * (gain.repeat(1, 1, 1, width) * is_colour).exp()).clamp_(max=255)
    if "shadow" in augmentations:
        rows = rows * _sample_shadow_gain(batch_size, height, is_colour)
    return rows.unflatten(3, (width, channels))


def _sample_shift(shape: tuple[int, ...], size_px: int, device: torch.device) -> Tensor:
    max_shift_px = round(_MAX_SHIFT_FRACTION * size_px)
    return torch.randint(-max_shift_px, max_shift_px + 1, shape, device=device)


def _sample_shadow_gain(batch_size: int, height: int, is_colour: Tensor) -> Tensor:
    """Return a gain that darkens one side of a random line, in half of the samples."""
    device = is_colour.device
    top, bottom, side, strength = torch.rand(4, batch_size, 1, 1, 1, device=device)
    edge = top + (bottom - top) * torch.linspace(0, 1, height, device=device)[:, None]
    side = (side - 0.5).sign() * 40  # The edge is soft over a fortieth of the width.
    x = torch.linspace(0, 1, len(is_colour), device=device)
    darkness = (2 * strength - 1).clamp(min=0) * (_MIN_SHADOW_GAIN - 1) * is_colour
    return (x * side - edge * side).clamp_(0, 1).mul_(darkness).add_(1)
