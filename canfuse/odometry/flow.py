"""Sparse optical flow in normalized image coordinates: focal lengths from the image centre."""

from dataclasses import dataclass

import numpy as np

from canfuse.arrays import Bools, Numbers
from canfuse.odometry.klt import KltResult

# The assumed focal length over the image diagonal. An error mostly scales the rotation, and sync
# fits that scale.
_FOCAL_TO_DIAGONAL = 0.65
_STATIC_PX = 0.07
_CELL_PX = 8


@dataclass(frozen=True)
class SparseFlow:
    """Arrays are (steps, features), or (2, steps, features) for x and y. See `KltResult`."""

    focal_px: float
    position: Numbers  # At the midpoint of the step.
    displacement: Numbers
    corner_offset: Numbers  # From `position` to the point whose displacement is measured.
    gradient: Numbers  # For x and y, in grey levels per pixel.
    isotropy: Numbers
    patch_error: Numbers
    is_valid: Bools
    is_continued: Bools


def normalize_flow(tracks: KltResult) -> SparseFlow:
    """Convert `tracks` from pixels, and mask the features that are fixed to the camera."""
    focal_px = float(_FOCAL_TO_DIAGONAL * np.hypot(*tracks.size_px))
    is_valid = tracks.is_tracked & ~_is_fixed_to_camera(tracks)
    centre_px = np.array(tracks.size_px, np.float32) / 2
    midpoint_px = tracks.start_px + tracks.displacement_px / 2 - centre_px
    position_px, displacement_px, offset_px, gradient = (
        np.ascontiguousarray(np.moveaxis(np.where(is_valid[..., None], vectors, 0), -1, 0))
        for vectors in (
            midpoint_px,
            tracks.displacement_px,
            tracks.corner_offset_px,
            tracks.gradient,
        )
    )
    return SparseFlow(
        focal_px,
        position_px / focal_px,
        displacement_px / focal_px,
        offset_px / focal_px,
        np.maximum(gradient, 0.1),
        tracks.isotropy,
        np.where(is_valid, tracks.patch_error, 0),
        is_valid,
        tracks.is_continued,
    )


def compute_masked_quantile(values: Numbers, mask: Bools, fraction: float) -> Numbers:
    """Return each row's quantile over the entries in `mask`, much faster than `np.nanquantile`."""
    ordered = np.sort(np.where(mask, values, np.nan), axis=1)
    return ordered[np.arange(len(values)), (fraction * mask.sum(axis=1)).astype(int)]


def _is_fixed_to_camera(tracks: KltResult) -> Bools:
    """Mask the image cells that are static while the scene moves: a bonnet, or a burnt-in clock."""
    magnitude_px = np.hypot(*np.moveaxis(tracks.displacement_px, -1, 0))
    upper_quartile_px = compute_masked_quantile(magnitude_px, tracks.is_tracked, 0.75)
    column, row = np.moveaxis(np.clip(tracks.start_px // _CELL_PX, 0, 255).astype(int), -1, 0)
    cell = row * 256 + column
    is_counted = tracks.is_tracked & (upper_quartile_px > 8 * _STATIC_PX)[:, None]
    total_count = np.bincount(cell[is_counted], minlength=1 << 16)
    static_count = np.bincount(cell[is_counted & (magnitude_px < _STATIC_PX)], minlength=1 << 16)
    return ((total_count >= 4) & (static_count > 0.5 * total_count))[cell]
