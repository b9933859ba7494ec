"""Pyramidal Lucas-Kanade optical flow on a coarse grid.

It is written in torch, so that it runs on the training device and exports to ONNX.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

GRID = (12, 20)
# Velocity x and y, log texture x and y, log residual, and edge orientation.
CHANNELS = 6
_LEVELS = ((8, 3), (4, 2), (2, 2), (1, 2))  # (downsampling factor, iteration count)
_CELL_PX = 8
_DAMPING = 2e-3  # Tikhonov damping towards the previous estimate, for weakly textured cells.
_MATCHED_LEVELS = ((2, 3), (1, 2))
_MATCHED_DAMPING = 6e-4
_SEARCH_X_PX, _SEARCH_Y_PX = 22, 3  # The search radii, at half resolution.
_BAND_COUNT = 6
_SHIFT_PENALTY = 0.02  # Per pixel, so that a textureless image matches at zero.


def compute_optical_flow(previous: Tensor, current: Tensor, dt_s: Tensor) -> Tensor:
    """Return (batch, CHANNELS, *GRID) flow features of RGB (batch, height, width, 3) pairs.

    Velocities are in image widths per second.
    """
    pair = _to_grey(previous), _to_grey(current)
    flow = pair[0].new_zeros(pair[0].shape[0], 2, *GRID)
    return _refine_flow(pair, flow, dt_s, _LEVELS, _normalize_contrast, _DAMPING)


def compute_matched_flow(previous: Tensor, current: Tensor, dt_s: Tensor) -> Tensor:
    """Like `compute_optical_flow`, but initialized by block matching instead of from zero.

    A coarse pyramid level locks on to lane markings, which stand still in a steady turn.
    """
    pair = _resample_to_grey(previous), _resample_to_grey(current)
    flow = _match_row_bands(*pair)[..., None].expand(-1, -1, *GRID)
    return _refine_flow(
        pair, flow, dt_s, _MATCHED_LEVELS, _filter_bandpass, _MATCHED_DAMPING, masks_border=True
    )


def _refine_flow(
    pair: tuple[Tensor, Tensor],
    flow: Tensor,
    dt_s: Tensor,
    levels: Sequence[tuple[int, int]],
    normalize: Callable[[Tensor], Tensor],
    damping: float,
    *,
    masks_border: bool = False,
) -> Tensor:
    """Run Lucas-Kanade iterations from `flow`, which is in full-resolution pixels."""
    for factor, iterations in levels:
        previous_level, current_level = (
            normalize(functional.avg_pool2d(image, factor)) for image in pair
        )
        # Backward warping anchors the flow to the pixel grid of the current frame.
        gradients = _compute_gradients(current_level)
        if masks_border:  # Columns that were outside the previous frame have no match.
            height, width = current_level.shape[2:]
            shift_x = functional.interpolate(flow[:, :1], (height, width), mode="bilinear")
            source_x = torch.arange(width, device=flow.device) + 0.5 - shift_x / factor
            gradients = gradients * ((source_x > 1) & (source_x < width - 1))
        grad_x, grad_y = gradients.split(1, dim=1)
        xx, xy, yy = _pool_cells(torch.cat((grad_x**2, grad_x * grad_y, grad_y**2), 1), factor)
        for _ in range(iterations):
            dense_flow = (
                functional.interpolate(flow, previous_level.shape[2:], mode="bilinear") / factor
            )
            residual = _warp_image(previous_level, dense_flow) - current_level
            projected_flow = (gradients * dense_flow).sum(1, keepdim=True) + residual
            rhs_x, rhs_y = _pool_cells(gradients * projected_flow, factor)
            rhs_x = rhs_x * factor + damping * flow[:, :1]
            rhs_y = rhs_y * factor + damping * flow[:, 1:]
            damped_xx, damped_yy = xx + damping, yy + damping
            flow = torch.cat((damped_yy * rhs_x - xy * rhs_y, damped_xx * rhs_y - xy * rhs_x), 1)
            flow = flow / (damped_xx * damped_yy - xy**2)
    (mean_square_residual,) = _pool_cells(residual**2, 1)
    # Aperture problem: the texture of each axis is its Schur complement in the structure tensor.
    texture_x, texture_y = damped_xx - xy**2 / damped_yy, damped_yy - xy**2 / damped_xx
    quality = torch.cat((texture_x, texture_y, mean_square_residual + damping), 1)
    velocity = flow / (pair[0].shape[3] * dt_s.clamp(min=1e-3).view(-1, 1, 1, 1))
    return torch.cat((velocity, quality.log(), 2 * xy / (damped_xx + damped_yy)), 1)


def mirror_flow(flow: Tensor) -> Tensor:
    """Return the flow features of the horizontally flipped image pair."""
    velocity_x, unsigned, orientation = flow.flip(-1).split((1, CHANNELS - 2, 1), dim=-3)
    return torch.cat((-velocity_x, unsigned, -orientation), -3)


def compute_image_shift(flow: Tensor) -> Tensor:
    """Return the median horizontal velocity of the more textured half of the cells."""
    velocity, texture = flow[:, 0].flatten(1), flow[:, 2].flatten(1)
    return velocity.gather(1, texture.topk(texture.shape[1] // 2).indices).median(1).values


def _to_grey(rgb: Tensor) -> Tensor:
    grey = (rgb[..., :3].float() @ rgb.new_ones(3, 1, dtype=torch.float32)).permute(0, 3, 1, 2) / 3
    size = (GRID[0] * _CELL_PX, GRID[1] * _CELL_PX)
    return grey if grey.shape[2:] == size else functional.interpolate(grey, size, mode="area")


def _resample_to_grey(rgb: Tensor) -> Tensor:
    grey = (rgb[..., :3].float() @ rgb.new_ones(3, 1, dtype=torch.float32)).permute(0, 3, 1, 2) / 3
    size = (GRID[0] * _CELL_PX, GRID[1] * _CELL_PX)
    if grey.shape[2:] == size:
        return grey
    row_weights, column_weights = (
        _build_pooling_matrix(*sizes, 1.0, grey.device)
        for sizes in zip(size, grey.shape[2:], strict=True)
    )
    return row_weights @ grey @ column_weights.T


def _match_row_bands(previous: Tensor, current: Tensor) -> Tensor:
    """Return the (batch, 2, GRID rows) integer shift that best correlates each row of cells."""

    def compute_orientations(grey: Tensor) -> Tensor:
        gradients = _compute_gradients((functional.avg_pool2d(grey, 2) + 16).log())
        x, y = (gradients / (gradients.square().sum(1, keepdim=True) + 4e-4).sqrt()).unbind(1)
        return torch.stack((x, 0.6 * y), 2)  # (batch, height, 2, width)

    current, device = compute_orientations(current), current.device
    height, width = current.shape[1], current.shape[3]
    x_count, y_count = 2 * _SEARCH_X_PX + 1, 2 * _SEARCH_Y_PX + 1
    padding = (_SEARCH_X_PX, _SEARCH_X_PX, 0, 0, _SEARCH_Y_PX, _SEARCH_Y_PX)
    padded = functional.pad(compute_orientations(previous), padding)
    band_shape = (-1, _BAND_COUNT, 2 * height // _BAND_COUNT)
    bands = current.reshape(*band_shape, width).transpose(2, 3)
    correlations = []
    for y in range(y_count):
        gram = bands @ padded[:, y : y + height].reshape(*band_shape, width + x_count - 1)
        # The correlation at a horizontal shift is the sum of one diagonal of the Gram matrix.
        skewed = functional.pad(gram.flatten(2), (0, width)).unflatten(2, (width, -1))
        correlations.append(skewed[..., :x_count].sum(2))
    # Each row sums the bands around it, and the upper bands, where distant features lie.
    band_indices = torch.arange(_BAND_COUNT, device=device)
    row_positions = (torch.arange(GRID[0], device=device)[:, None] + 0.5) * (_BAND_COUNT / GRID[0])
    band_weights = (1.5 - (row_positions - 0.5 - band_indices).abs()).clamp(min=0)
    band_weights = band_weights + (1 - band_indices / 4).clamp(0.0, 0.5)
    shifts_x = (_SEARCH_X_PX - torch.arange(x_count, device=device)).repeat(y_count)
    shifts_y = (_SEARCH_Y_PX - torch.arange(y_count, device=device))[:, None].expand(-1, x_count)
    shifts = torch.stack((shifts_x, shifts_y.flatten()), 1).float()
    scores = band_weights @ torch.cat(correlations, 2) - _SHIFT_PENALTY * shifts.abs().sum(1)
    return 2 * shifts[scores.argmax(2)].transpose(1, 2)


def _filter_bandpass(grey: Tensor) -> Tensor:
    """Return a difference of Gaussians over the local mean: invariant to exposure and to shift."""

    def build_blur_matrix(size_px: int, sigma_px: float) -> Tensor:
        positions = torch.arange(size_px, device=grey.device) / sigma_px
        # The floor avoids denormal numbers, which are slow.
        weights = (-0.5 * (positions[:, None] - positions) ** 2).clamp(min=-30).exp()
        return weights / weights.sum(1, keepdim=True)

    height, width = grey.shape[2:]
    fine, coarse = (
        build_blur_matrix(height, sigma_px) @ grey @ build_blur_matrix(width, sigma_px).T
        for sigma_px in (0.8, 3.0)
    )
    return 6 * (fine - coarse) / (coarse + 16)


def _normalize_contrast(grey: Tensor) -> Tensor:
    """Apply local contrast normalization, which is invariant to exposure."""
    coarse = functional.avg_pool2d(grey, 4)
    local_mean = functional.interpolate(coarse, grey.shape[2:], mode="bilinear")
    return 4 * (grey - local_mean) / (local_mean + 16)


def _compute_gradients(image: Tensor) -> Tensor:
    padded = functional.pad(image, (1, 1, 1, 1), mode="replicate")
    grad_x = padded[:, :, 1:-1, 2:] - padded[:, :, 1:-1, :-2]
    grad_y = padded[:, :, 2:, 1:-1] - padded[:, :, :-2, 1:-1]
    return torch.cat((grad_x, grad_y), 1) / 2


def _pool_cells(values: Tensor, factor: int) -> tuple[Tensor, ...]:
    """Pool each channel onto GRID with a separable triangular kernel."""
    radius = 1.0 + factor / 4  # In cells. A coarse level has few pixels per cell.
    row_weights, column_weights = (
        _build_pooling_matrix(cell_count, pixel_count, radius, values.device)
        for cell_count, pixel_count in zip(GRID, values.shape[2:], strict=True)
    )
    return (row_weights @ (values @ column_weights.T)).split(1, dim=1)


def _build_pooling_matrix(
    cell_count: int, pixel_count: int, radius: float, device: torch.device
) -> Tensor:
    positions = (torch.arange(pixel_count, device=device) + 0.5) * (cell_count / pixel_count) - 0.5
    distances = (positions - torch.arange(cell_count, device=device)[:, None]).abs()
    weights = (radius - distances).clamp(min=0)
    return weights / weights.sum(1, keepdim=True)


def _warp_image(image: Tensor, flow_px: Tensor) -> Tensor:
    """Return `image` displaced by `flow_px`, with bilinear sampling."""
    height, width = image.shape[2:]
    x = torch.arange(width, device=image.device) + 0.5 - flow_px[:, 0]
    y = torch.arange(height, device=image.device)[:, None] + 0.5 - flow_px[:, 1]
    grid = torch.stack((x * (2 / width) - 1, y * (2 / height) - 1), 3)
    return functional.grid_sample(image, grid, padding_mode="border", align_corners=False)
