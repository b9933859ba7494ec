"""Anti-aliased drawing on an RGB image, in units that scale with the image."""

import math
from collections.abc import Sequence
from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import NDArray

from canfuse.arrays import Floats, Image, Numbers

type Colour = tuple[int, int, int]

WHITE: Colour = (245, 245, 245)
GREEN: Colour = (64, 220, 130)
SHIFT = 4  # Fractional bits of OpenCV's fixed-point coordinates.
_MAX_PX = 1e5  # A point beside the camera projects arbitrarily far outside the image.
_BACKDROP_BRIGHTNESS = 0.32
_MIN_SCALE = 0.6
_MIN_TEXT_PX = 8
_MIN_FILLED_ARC_PX = 1.5
_ARC_STEP_RAD = math.radians(6)
_SEMICIRCLE: Numbers = np.exp(1j * np.linspace(0, np.pi, 7))


class Canvas:
    """Points are complex numbers, x + iy with y down. A 640 by 360 image has one pixel per unit."""

    def __init__(self, image: Image) -> None:
        self.image = image
        height_px, width_px = image.shape[:2]
        self.scale = max(min(width_px / 640, height_px / 360), _MIN_SCALE)
        self.width, self.height = width_px / self.scale, height_px / self.scale
        self._font = cv2.FontFace("sans")

    def draw_backdrop(self, centre: complex, width: float, height: float, radius: float) -> None:
        """Darken a rectangle whose corners have `radius`, as the backdrop of a gauge."""
        width_px, height_px = round(width * self.scale), round(height * self.scale)
        left = round(centre.real * self.scale + 0.5 - width_px / 2)
        top = round(centre.imag * self.scale + 0.5 - height_px / 2)
        rows = slice(max(top, 0), max(top + height_px, 0))
        region = self.image[rows, max(left, 0) : max(left + width_px, 0)]
        if region.size:
            gain = _build_backdrop_gain(width_px, height_px, radius * self.scale)
            gain = gain[max(-top, 0) :, max(-left, 0) :][: len(region), : region.shape[1]]
            cv2.multiply(region, gain, region, 1 / 255)

    def draw_lines(self, lines: Sequence[Numbers], colour: Colour, thickness: float) -> None:
        """Draw each array of points in `lines` as a polyline with round ends."""
        thickness_px = max(round(thickness * self.scale), 1)
        polylines = [self._to_fixed_point(points) for points in lines]
        cv2.polylines(self.image, polylines, False, colour, thickness_px, cv2.LINE_AA, SHIFT)

    def draw_arc(
        self,
        centre: complex,
        radius: float,
        angles_deg: tuple[float, float],
        colour: Colour,
        thickness: float,
    ) -> None:
        """Draw a circular arc between `angles_deg`, which increase clockwise from the top."""
        start_rad, end_rad = map(math.radians, angles_deg)
        step_count = int((end_rad - start_rad) / _ARC_STEP_RAD) + 1
        angles_rad = start_rad + np.arange(step_count + 1) * ((end_rad - start_rad) / step_count)
        directions: Numbers = -1j * np.exp(1j * angles_rad)
        if thickness * self.scale < _MIN_FILLED_ARC_PX:
            self.draw_lines([centre + radius * directions], colour, thickness)
            return
        # One polygon has smoother edges than a thick polyline, which has a disc at each joint.
        cap: Numbers = _SEMICIRCLE * (thickness / 2)
        outline = (
            (radius + thickness / 2) * directions,
            directions[-1] * (radius + cap),
            (radius - thickness / 2) * directions[::-1],
            directions[0] * (radius - cap),
        )
        is_ring = angles_deg[1] - angles_deg[0] >= 360
        self.fill_polygon(centre + np.concatenate(outline[:: 1 + is_ring]), colour)

    def fill_polygon(self, points: Numbers, colour: Colour) -> None:
        cv2.fillPoly(self.image, [self._to_fixed_point(points)], colour, cv2.LINE_AA, SHIFT)

    def fill_circle(self, centre: complex, radius: float, colour: Colour) -> None:
        x, y = self._to_fixed_point(np.array([centre]))[0].tolist()
        radius_px = round(radius * self.scale * (1 << SHIFT))
        cv2.circle(self.image, (x, y), radius_px, colour, -1, cv2.LINE_AA, SHIFT)

    def draw_text(
        self,
        text: str,
        baseline: complex,
        size: float,
        colour: Colour = WHITE,
        *,
        weight: int = 500,
        alignment: float = 0.5,
    ) -> None:
        """Draw `text` with the fraction `alignment` of its width to the left of `baseline`."""
        left = baseline.real - alignment * self.measure_text(text, size, weight)
        origin = (round(left * self.scale), round(baseline.imag * self.scale))
        cv2.putText(self.image, text, origin, colour, self._font, self._to_text_px(size), weight)

    def measure_text(self, text: str, size: float, weight: int = 500) -> float:
        """Return the width of `text`."""
        return _measure_text_px(text, self._to_text_px(size), weight) / self.scale

    def _to_text_px(self, size: float) -> int:
        return max(round(size * self.scale), _MIN_TEXT_PX)

    def _to_fixed_point(self, points: Numbers) -> NDArray[np.int32]:
        coordinates = np.ascontiguousarray(points, np.complex128).view(np.float64).reshape(-1, 2)
        return to_fixed_point(coordinates * self.scale)


def to_fixed_point(coordinates_px: Floats) -> NDArray[np.int32]:
    """Return the coordinates for OpenCV's drawing functions, with `SHIFT` fractional bits."""
    scaled: Floats = coordinates_px.clip(-_MAX_PX, _MAX_PX) * (1 << SHIFT)
    return np.rint(scaled).astype(np.int32, order="C")


@lru_cache(maxsize=1024)
def _measure_text_px(text: str, size_px: int, weight: int) -> int:
    return cv2.getTextSize((0, 0), text, (0, 0), cv2.FontFace("sans"), size_px, weight)[2]


@lru_cache(maxsize=64)
def _build_backdrop_gain(width_px: int, height_px: int, radius_px: float) -> Image:
    """Return each pixel's gain, of 255, from the signed distance to a rounded rectangle."""
    x, y = (
        np.maximum(np.abs(np.arange(size) - (size - 1) / 2) - size / 2 + radius_px, 0)
        for size in (width_px, height_px)
    )
    coverage = np.clip(radius_px + 0.5 - np.hypot(x, y[:, None]), 0, 1)
    gain = np.rint(255 - 255 * (1 - _BACKDROP_BRIGHTNESS) * coverage).astype(np.uint8)
    return np.repeat(gain[..., None], 3, axis=2)
