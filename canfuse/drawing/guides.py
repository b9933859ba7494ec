"""Guide lines for checking the camera model against the video."""

import cv2
import numpy as np

from canfuse.arrays import Floats, Image
from canfuse.drawing.canvas import SHIFT, to_fixed_point
from canfuse.video.camera import Camera

LANE_WIDTH_M = 3.5
_DISTANCES_M = (5, 10, 20, 40)
_FAR_M = 1e4
_COLOUR, _OUTLINE_COLOUR = (255, 225, 70), (0, 0, 0)


def draw_guides(image: Image, camera: Camera, scale: float) -> None:
    """Draw the horizon and a straight lane with distance marks, on the RGB `image` in place."""
    height, width = image.shape[:2]

    def project_to_pixels(ahead_m: Floats | float, left_m: Floats | float) -> Floats:
        ahead_m, left_m = np.broadcast_arrays(ahead_m, left_m)
        return camera.project_points(ahead_m, left_m, width, height).clip(-1e5, 1e5)

    half_view_rad = np.radians(min(camera.field_of_view_deg / 2 + 2, 88))
    azimuth_rad = np.radians(camera.yaw_deg) + np.linspace(-half_view_rad, half_view_rad, 41)
    ahead_m, across_m = np.geomspace(2, _FAR_M, 40), np.linspace(-0.5, 0.5, 9) * LANE_WIDTH_M
    marks_px = [project_to_pixels(distance_m, across_m) for distance_m in _DISTANCES_M]
    lines_px = [
        project_to_pixels(_FAR_M * np.cos(azimuth_rad), _FAR_M * np.sin(azimuth_rad)),
        *(project_to_pixels(ahead_m, left_m) for left_m in across_m[[0, -1]]),
        *marks_px,
    ]
    lines = [to_fixed_point(line_px) for line_px in lines_px]
    thickness = max(round(scale), 1)
    for colour, margin in ((_OUTLINE_COLOUR, 1), (_COLOUR, 0)):
        cv2.polylines(image, lines, False, colour, thickness + margin, cv2.LINE_AA, SHIFT)
    font, size, previous_row = cv2.FontFace("sans"), round(11 * scale), np.inf
    for distance_m, mark_px in zip(_DISTANCES_M, marks_px, strict=True):
        column, row = mark_px[0].tolist()
        if previous_row - row >= size:  # Distant marks are too close together for their labels.
            origin, previous_row = (round(column + size), round(row + size / 3)), row
            cv2.putText(image, f"{distance_m} m", origin, _COLOUR, font, size, 600)
