"""The camera model, which maps between the road plane and the image.

The lens follows the one-parameter division model (Fitzgibbon, 2001): the pixel at (x, y) focal
lengths from the image centre sees the ray (x, y, 1 - distortion * (x² + y²)).
"""

import math
from dataclasses import dataclass

import numpy as np

from canfuse.arrays import Floats
from canfuse.errors import InputError

# By field, for all fields but `mirrored`.
GEOMETRY_RANGES = {
    "horizon": (0.0, 1.0),
    "height_m": (0.1, 5.0),
    "field_of_view_deg": (10.0, 170.0),
    "yaw_deg": (-45.0, 45.0),
    "distortion": (0.0, 0.5),
}
FIELD_TITLES = {
    "field_of_view_deg": "Field of view",
    "distortion": "Distortion",
    "horizon": "Horizon",
    "pitch_deg": "Pitch",
    "yaw_deg": "Yaw",
    "height_m": "Height",
}


def format_camera_field(name: str, value: float) -> str:
    """Format the value of a key of `FIELD_TITLES`, with its unit or direction."""
    if directions := {"pitch_deg": ("down", "up"), "yaw_deg": ("right", "left")}.get(name):
        return f"{abs(value):.1f}° {directions[value > 0]}" if round(value, 1) else "0.0°"
    templates = {"field_of_view_deg": "{:.1f}°", "horizon": "{:.3f}", "height_m": "{:.2f} m"}
    return templates.get(name, "{:.2f}").format(value)


@dataclass(frozen=True)
class Camera:
    """The model of the forward camera, above level ground.

    Args:
        horizon: The row of the direction of travel, as a fraction of the image height from the
            top, 0 to 1. It determines the pitch.
        height_m: The camera's height above the road, 0.1 to 5.
        field_of_view_deg: The horizontal field of view, 10 to 170.
        mirrored: Whether the files are mirrored. Frames are then flipped horizontally on reading.
        yaw_deg: The angle by which the camera points left of the direction of travel, -45 to 45.
        distortion: Barrel distortion, 0 to 0.5. A pinhole has 0, and a fisheye about 0.33.

    Raises:
        InputError: A value is outside its range.
    """

    horizon: float = 0.5
    height_m: float = 1.35
    field_of_view_deg: float = 60.0
    mirrored: bool = False
    yaw_deg: float = 0.0
    distortion: float = 0.0

    def __post_init__(self) -> None:
        for name, (low, high) in GEOMETRY_RANGES.items():
            if not low <= (value := getattr(self, name)) <= high:
                raise InputError(f"{name}={value:g} must be from {low:g} to {high:g}.")

    def compute_focal_px(self, width: int) -> float:
        """Return the focal length in pixels, at the centre of an image `width` pixels wide."""
        half_rad = math.radians(self.field_of_view_deg) / 2
        sine, cosine = math.sin(half_rad), math.cos(half_rad)
        return width * (cosine + math.sqrt(cosine**2 + 4 * self.distortion * sine**2)) / (4 * sine)

    def compute_pitch_deg(self, width: int, height: int) -> float:
        """Return the angle by which the camera points above the direction of travel."""
        y = (self.horizon - 0.5) * height / self.compute_focal_px(width)
        tan_yaw, x = math.tan(math.radians(self.yaw_deg)), 0.0
        for _ in range(5):  # Fixed-point iteration for the column of the direction of travel.
            x = tan_yaw * math.hypot(y, 1 - self.distortion * (x * x + y * y))
        return math.degrees(math.atan2(y, 1 - self.distortion * (x * x + y * y)))

    def project_points(
        self, ahead_m: Floats, left_m: Floats, width: int, height: int, up_m: Floats | float = 0.0
    ) -> Floats:
        """Project points into the image.

        Args:
            ahead_m: Positive distances from the camera, in the direction of travel.
            left_m: Distances to the left, in the same shape.
            width: The image width in pixels.
            height: The image height in pixels.
            up_m: Heights above the road.

        Returns:
            The (x, y) pixel coordinates, shaped (..., 2).
        """
        points_m = np.stack(np.broadcast_arrays(ahead_m, left_m, up_m - self.height_m), axis=-1)
        rays: Floats = points_m @ self._build_rotation(width, height).T
        lateral, depth = rays[..., :2], rays[..., 2:]
        radius_squared: Floats = np.square(lateral).sum(axis=-1, keepdims=True)
        divisor: Floats = depth + np.sqrt(depth**2 + 4 * self.distortion * radius_squared)
        offset_px: Floats = 2 * self.compute_focal_px(width) * lateral / np.maximum(divisor, 1e-3)
        return offset_px + np.array((width / 2, height / 2))

    def compute_rays(self, points_px: Floats, width: int, height: int) -> Floats:
        """Return the direction in which each pixel looks.

        Args:
            points_px: (x, y) pixel coordinates, shaped (..., 2).
            width: The image width in pixels.
            height: The image height in pixels.

        Returns:
            Vectors (ahead, left, up) in the car's axes, shaped (..., 3), not of unit length.
        """
        centre_px = np.array((width / 2, height / 2))
        lateral: Floats = (points_px - centre_px) / self.compute_focal_px(width)
        depth: Floats = 1 - self.distortion * np.square(lateral).sum(axis=-1, keepdims=True)
        rays: Floats = np.concatenate((lateral, depth), axis=-1)
        return rays @ self._build_rotation(width, height)

    def unproject_points(self, points_px: Floats, width: int, height: int) -> tuple[Floats, Floats]:
        """Invert `project_points` for points on the road.

        Args:
            points_px: (x, y) pixel coordinates, shaped (..., 2).
            width: The image width in pixels.
            height: The image height in pixels.

        Returns:
            The distances ahead and to the left in metres, or NaN at and above the horizon.
        """
        ahead, left, up = np.moveaxis(self.compute_rays(points_px, width, height), -1, 0)
        scale: Floats = self.height_m / np.where(up < 0, -up, np.nan)
        return ahead * scale, left * scale

    def _build_rotation(self, width: int, height: int) -> Floats:
        """Return the matrix from the car's axes (ahead, left, up) to (right, down, forward)."""
        yaw, pitch = math.radians(self.yaw_deg), math.radians(self.compute_pitch_deg(width, height))
        level = np.array((math.cos(yaw), math.sin(yaw), 0))
        up = np.array((0.0, 0, 1))
        return np.array(
            (
                (math.sin(yaw), -math.cos(yaw), 0),
                math.sin(pitch) * level - math.cos(pitch) * up,
                math.cos(pitch) * level + math.sin(pitch) * up,
            )
        )
