"""Flat-shaded meshes of cars and traffic lights, which are viewed from any direction."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from canfuse.arrays import Floats, Image
from canfuse.scene.poses import CAR_LENGTH_M, CAR_WIDTH_M
from canfuse.scene.road_map import LightState
from canfuse.scene.tracks import BRAKE, LEFT, RIGHT
from canfuse.simulation.rendering.sprites import GLASS, PAINTS, TYRE, Colour, scale_brightness
from canfuse.simulation.road import LANE_M

Patch = tuple[tuple[slice, slice], Image]  # An image region and its RGBA pixels.

_NEAR_PLANE_M = 0.4
_SUBPIXEL_BITS = 4
_PAINTS = (*PAINTS, (150, 156, 164), (36, 110, 96), (196, 176, 132))
_AMBER: Colour = (255, 184, 28)
_LAMPS: dict[LightState, Colour] = {"red": (255, 48, 40), "amber": _AMBER, "green": (50, 240, 130)}


@dataclass(frozen=True)
class Mesh:
    """Convex faces, drawn in order with back-face culling. Front faces wind anticlockwise."""

    corners_m: Floats  # (faces, corners, 3): ahead, left and up.
    colours: list[Colour]

    def rasterize_faces(
        self, projection: Floats, origin_m: Floats, heading_rad: float, size: tuple[int, int]
    ) -> Patch | None:
        """Render the mesh at `origin_m`, relative to the camera, or return None if off screen."""
        cos, sin = np.cos(heading_rad), np.sin(heading_rad)
        corners_m = self.corners_m @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]]) + origin_m
        is_front_facing = np.linalg.det(corners_m[:, :3]) < 0
        # Clamp vertices to the near plane.
        corners_m += (
            np.maximum(_NEAR_PLANE_M - corners_m @ projection[2], 0)[..., None] * projection[2]
        )
        projected = corners_m @ projection.T
        pixels = projected[..., :2] / projected[..., 2:]
        low = np.maximum(pixels.min(axis=(0, 1)) - 1, 0).astype(int)
        high = np.minimum(pixels.max(axis=(0, 1)) + 2, size).astype(int)
        if (high <= low).any():
            return None
        # Supersample 2x, because edge antialiasing would blur out a distant lamp.
        patch = np.zeros((*2 * (high - low)[::-1], 4), np.uint8)
        points = np.rint((2 * (pixels - low) + 0.5) * (1 << _SUBPIXEL_BITS)).astype(np.int32)
        for face in np.flatnonzero(is_front_facing):
            colour = (*self.colours[face], 255)
            cv2.fillConvexPoly(patch, points[face], colour, cv2.LINE_8, _SUBPIXEL_BITS)
        downsampled = cv2.resize(patch, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        return (slice(low[1], high[1]), slice(low[0], high[0])), np.asarray(downsampled, np.uint8)


class MeshBuilder:
    def __init__(self) -> None:
        self._faces: list[Floats] = []
        self._colours: list[Colour] = []

    @property
    def face_count(self) -> int:
        return len(self._faces)

    def add_face(self, colour: Colour, corners_m: Floats) -> None:
        self._faces.append(corners_m[np.minimum(np.arange(8), len(corners_m) - 1)])
        self._colours.append(colour)

    def add_box(self, colour: Colour, bottom: tuple[float, ...], top: tuple[float, ...]) -> Floats:
        """Add a box, and return its left, back, right and front faces.

        `bottom` and `top` are (back, front, right, left, height) in metres.
        """
        low, high = (
            np.array([(front, left, z), (back, left, z), (back, right, z), (front, right, z)])
            for back, front, right, left, z in (bottom, top)
        )
        sides = np.stack((low, np.roll(low, -1, 0), np.roll(high, -1, 0), high), axis=1)
        for side, brightness in zip(sides, (0.8, 0.92, 0.7, 0.92), strict=True):
            self.add_face(scale_brightness(colour, brightness), side)
        self.add_face(scale_brightness(colour, 1.12), high)
        return sides

    def add_panel(
        self, colour: Colour, side: Floats, *fractions: float, is_round: bool = False
    ) -> None:
        """Add a decal to the face `side`. `fractions` are its left, right, bottom and top."""
        left, right, bottom, top = fractions
        u, v = np.array((left, right, right, left)), np.array((bottom, bottom, top, top))
        if is_round:
            angles = np.arange(8) * np.pi / 4 + np.pi / 8
            u = (left + right + (right - left) * np.cos(angles)) / 2
            v = (bottom + top + (top - bottom) * np.sin(angles)) / 2
        self.add_face(
            colour, np.stack(((1 - u) * (1 - v), u * (1 - v), u * v, (1 - u) * v), 1) @ side
        )

    def build_mesh(self) -> Mesh:
        return Mesh(np.array(self._faces), self._colours)


def build_car_mesh(paint_index: int, length_m: float, width_m: float, lights: int) -> Mesh:
    """Return a car mesh. `lights` is the bit mask of the lamps that are currently lit."""
    nominal = _build_nominal_car_mesh(_PAINTS[paint_index % len(_PAINTS)], lights)
    width_scale = width_m / CAR_WIDTH_M
    return Mesh(
        nominal.corners_m * (length_m / CAR_LENGTH_M, width_scale, width_scale), nominal.colours
    )


@cache
def _build_nominal_car_mesh(paint: Colour, lights: int) -> Mesh:
    builder, x, y = MeshBuilder(), CAR_LENGTH_M / 2, CAR_WIDTH_M / 2
    builder.add_face(
        (44, 45, 48), np.array([(x, y, 0), (-x, y, 0), (-x, -y, 0), (x, -y, 0)]) * 1.03
    )
    builder.add_box(TYRE, (0.5 - x, x - 0.5, 0.05 - y, y - 0.05, 0), (0.5 - x, x - 0.5, -y, y, 0.3))
    left, back, right, front = builder.add_box(
        paint, (-x, x, -y, y, 0.26), (-x, x - 0.1, -y, y, 0.98)
    )
    cabin = builder.add_box(
        paint, (0.2 - x, 0.5 * x, -y, y, 0.98), (0.8 - x, 0.15 * x, 0.2 - y, y - 0.2, 1.45)
    )
    for side in cabin:
        builder.add_panel(GLASS, side, 0.07, 0.93, 0.08, 0.86)
    for side in (left, right):
        for hub in (0.19, 0.81):
            builder.add_panel(TYRE, side, hub - 0.08, hub + 0.08, -0.39, 0.6, is_round=True)
            builder.add_panel(
                (170, 172, 176), side, hub - 0.04, hub + 0.04, -0.14, 0.35, is_round=True
            )
    builder.add_panel(TYRE, front, 0.32, 0.68, 0.3, 0.7)
    builder.add_panel((226, 226, 216), back, 0.37, 0.63, 0.25, 0.43)
    red = (255, 56, 44) if lights & BRAKE else (96, 20, 22)
    for start in (0.16, 0.68):
        builder.add_panel(red, back, start, start + 0.16, 0.58, 0.9)
        builder.add_panel((255, 250, 225), front, start, start + 0.16, 0.58, 0.86)
    if lights & BRAKE:
        builder.add_panel(red, cabin[1], 0.34, 0.66, 0.8, 0.95)
    for bit, on_back, on_front, flank in ((LEFT, 0, 0.84, left), (RIGHT, 0.84, 0, right)):
        amber = _AMBER if lights & bit else (104, 66, 30)
        builder.add_panel(amber, back, on_back, on_back + 0.16, 0.58, 0.9)
        builder.add_panel(amber, front, on_front, on_front + 0.16, 0.58, 0.86)
        for start in (0, 0.95):
            builder.add_panel(amber, flank, start, start + 0.05, 0.62, 0.88)
    return builder.build_mesh()


@cache
def build_traffic_light_mesh(state: LightState) -> Mesh:
    """Return a mast at the right kerb with a signal head over each lane, facing backward."""
    mast, grey = MeshBuilder(), (120, 124, 128)
    mast.add_box(grey, (-0.1, 0.1, -0.1, 0.1, 0), (-0.07, 0.07, -0.07, 0.07, 5.3))
    mast.add_box(grey, *((-0.06, 0.06, 0, 1.5 * LANE_M + 1, z) for z in (5.1, 5.25)))
    for y in (1 + LANE_M / 2, 1 + 1.5 * LANE_M):
        head = mast.add_box(TYRE, *((-0.3, 0, y - 0.3, y + 0.3, z) for z in (4.3, 5.9)))
        for row, (lamp, colour) in enumerate(_LAMPS.items()):
            lit, top = scale_brightness(colour, 1 if lamp == state else 0.2), 0.98 - 0.325 * row
            mast.add_panel(lit, head[1], 0.08, 0.92, top - 0.31, top, is_round=True)
    return mast.build_mesh()
