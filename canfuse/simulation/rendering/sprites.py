"""Procedural sprites and textures for the scenery. Colours are RGB."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from canfuse.arrays import Floats, Image

Colour = tuple[float, float, float]

HAZE: Colour = (208, 226, 236)
GRASS: Colour = (96, 128, 62)
SKY_PX_PER_RAD = 4096 / math.tau
SKY_HORIZON_ROW = 400
PAINTS: tuple[Colour, ...] = ((178, 40, 40), (225, 228, 230), (40, 80, 150), (52, 56, 60))
_WALLS: tuple[Colour, ...] = ((232, 224, 205), (205, 160, 120), (180, 88, 70), (215, 220, 225))
GLASS: Colour = (48, 62, 78)
TYRE: Colour = (24, 24, 26)


@dataclass(frozen=True)
class Sprite:
    """A mipmap pyramid of premultiplied RGBA images, with its size in the world."""

    mipmaps: list[Image]
    width_m: float
    height_m: float


def generate_fractal_noise(
    rng: np.random.Generator, rows: int, columns: int, smoothness: float
) -> Floats:
    """Return tileable noise with unit variance and a 1/f**`smoothness` amplitude spectrum."""
    frequency = np.hypot(np.fft.fftfreq(rows)[:, None], np.fft.rfftfreq(columns))
    spectrum = np.fft.rfft2(rng.normal(size=(rows, columns)))
    field = np.fft.irfft2(spectrum / (frequency + 2 / max(rows, columns)) ** smoothness)
    return ((field - field.mean()) / field.std()).astype(np.float32)


def paint_sky(rng: np.random.Generator) -> Image:
    """Return a 360° cylindrical panorama: clouds, two ranges of hills and distant woods."""
    rows, columns = SKY_HORIZON_ROW + 64, 4096
    above = (SKY_HORIZON_ROW - np.arange(rows, dtype=np.float32))[:, None]
    depth = np.clip(above / 260, 0, 1)[..., None] ** 0.6
    sky = np.array(HAZE) + depth * np.subtract((72, 130, 208), HAZE)
    clouds = cv2.resize(
        generate_fractal_noise(rng, rows * 3 // 2, columns // 4, 1.55), (columns, rows)
    )
    coverage = (np.clip(clouds - 0.25, 0, 1) * np.clip(above / 70, 0, 0.95))[..., None]
    sky = sky + coverage * ((252 - 16 * np.clip(clouds - 1.1, 0, 2))[..., None] - sky)
    grain = generate_fractal_noise(rng, rows, columns, 0.9)[..., None]
    layers = (
        ((140, 162, 190), 44, 15, 1.35, 3),
        ((104, 138, 132), 20, 8, 1.3, 6),
        ((78, 110, 86), 7, 2, 0.6, 9),
    )
    for colour, mean_px, std_px, smoothness, texture in layers:
        ridge = mean_px + std_px * generate_fractal_noise(rng, 2, columns, smoothness)[0]
        coverage = np.clip(ridge - above + 0.5, 0, 1)[..., None]
        sky += coverage * (np.array(colour) + texture * grain - sky)
    sky[SKY_HORIZON_ROW:] = GRASS
    return np.clip(sky, 0, 255).astype(np.uint8)


class _SpriteCanvas:
    """A drawing surface in metres, with its origin at the centre of the bottom edge."""

    def __init__(self, width_m: float, height_m: float, px_per_m: float) -> None:
        size = [16 * math.ceil(side_m * px_per_m / 16) for side_m in (height_m, width_m)]
        self._pixels = np.zeros((*size, 4), np.uint8)
        self._px_per_m = px_per_m

    def _to_pixel(self, x_m: float, y_m: float) -> tuple[int, int]:
        rows, columns = self._pixels.shape[:2]
        return round(columns / 2 + x_m * self._px_per_m), round(rows - y_m * self._px_per_m)

    def fill_polygon(self, colour: Colour, *corners_m: tuple[float, float]) -> None:
        corners = np.array([self._to_pixel(*corner) for corner in corners_m])
        cv2.fillPoly(self._pixels, [corners], (*colour, 255), cv2.LINE_AA)

    def fill_rectangle(
        self, colour: Colour, left: float, bottom: float, right: float, top: float
    ) -> None:
        self.fill_polygon(colour, (left, bottom), (right, bottom), (right, top), (left, top))

    def fill_circle(self, colour: Colour, x_m: float, y_m: float, radius_m: float) -> None:
        radius = max(round(radius_m * self._px_per_m), 1)
        cv2.circle(self._pixels, self._to_pixel(x_m, y_m), radius, (*colour, 255), -1, cv2.LINE_AA)

    def draw_text(self, text: str, x_m: float, y_m: float, size_m: float) -> None:
        size = round(size_m * self._px_per_m)
        cv2.putText(
            self._pixels,
            text,
            self._to_pixel(x_m, y_m),
            (255,) * 4,
            cv2.FontFace("sans"),
            size,
            700,
        )

    def build_sprite(self) -> Sprite:
        mipmaps: list[Image] = [self._pixels]
        for _ in range(4):
            half = cv2.resize(mipmaps[-1], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
            mipmaps.append(np.asarray(half, np.uint8))
        rows, columns = self._pixels.shape[:2]
        return Sprite(mipmaps, columns / self._px_per_m, rows / self._px_per_m)


def scale_brightness(colour: Colour, brightness: float) -> Colour:
    red, green, blue = (min(channel * brightness, 255) for channel in colour)
    return red, green, blue


def paint_tree(rng: np.random.Generator, *, is_conifer: bool) -> Sprite:
    height_m = rng.uniform(7, 11)
    crown_radius_m = height_m * (0.24 if is_conifer else 0.4)
    canvas = _SpriteCanvas(2 * crown_radius_m + 1, height_m + 0.6, 30)
    canvas.fill_polygon(
        (74, 56, 42), (-0.24, 0), (0.24, 0), (0.08, height_m * 0.7), (-0.08, height_m * 0.7)
    )
    leaf = (44, 84, 52) if is_conifer else (rng.uniform(62, 112), rng.uniform(108, 130), 46)
    for _ in range(26 if not is_conifer else 90):
        height_fraction, side = rng.random(), rng.uniform(-1, 1)
        if is_conifer:
            height_fraction = height_fraction**1.3
            x_m = side * crown_radius_m * (1 - height_fraction) * 0.9
            y_m = height_m * (0.16 + 0.82 * height_fraction)
            std_m = (0.3 * (1.25 - height_fraction), 0.16)
        else:
            x_m = side * crown_radius_m * 0.72 * math.sqrt(1 - (2 * height_fraction - 1) ** 2)
            y_m, std_m = height_m * (0.38 + 0.5 * height_fraction), (0.4, 0.36)
        brightness = 0.72 + 0.35 * height_fraction + 0.14 * side
        for dx, dy in rng.normal(size=(14 if is_conifer else 60, 2)).clip(-2, 2):
            colour = scale_brightness(leaf, brightness + 0.13 * dy + rng.normal(0, 0.07))
            radius_m = rng.uniform(0.07, 0.16 if is_conifer else 0.24)
            canvas.fill_circle(colour, x_m + dx * std_m[0], y_m + dy * std_m[1], radius_m)
    return canvas.build_sprite()


def paint_house(rng: np.random.Generator, variant: int) -> Sprite:
    half_m, floors = rng.uniform(4, 6), 1 + variant % 2
    eaves_m, wall = 0.5 + 2.7 * floors, _WALLS[variant % len(_WALLS)]
    canvas = _SpriteCanvas(2 * half_m + 1.4, eaves_m + 3.4, 24)
    canvas.fill_rectangle(wall, -half_m, 0, half_m, eaves_m)
    canvas.fill_rectangle(scale_brightness(wall, 0.7), -half_m, eaves_m - 0.35, half_m, eaves_m)
    canvas.fill_rectangle((120, 80, 66), 1.4, eaves_m + 1, 2.1, eaves_m + 3.2)
    roof = (128, 62, 48) if variant % 3 else (70, 72, 80)
    ridge = ((half_m - 1.6, eaves_m + 2.5), (1.6 - half_m, eaves_m + 2.5))
    canvas.fill_polygon(roof, (-half_m - 0.5, eaves_m), (half_m + 0.5, eaves_m), *ridge)
    for floor in range(floors):
        for x_m in np.linspace(1.3 - half_m, half_m - 1.3, 4):
            sill_m = 1.1 + 2.7 * floor
            canvas.fill_rectangle((240, 240, 236), x_m - 0.6, sill_m - 0.1, x_m + 0.6, sill_m + 1.3)
            canvas.fill_rectangle(GLASS, x_m - 0.48, sill_m, x_m + 0.48, sill_m + 1.18)
    canvas.fill_rectangle((84, 58, 44), -0.42, 0, 0.42, 2.1)
    return canvas.build_sprite()


def paint_post() -> Sprite:
    canvas = _SpriteCanvas(0.2, 1.05, 80)
    canvas.fill_rectangle((238, 238, 234), -0.06, 0, 0.06, 1)
    canvas.fill_rectangle(TYRE, -0.06, 0.66, 0.06, 0.86)
    return canvas.build_sprite()


def paint_stop_sign() -> Sprite:
    canvas = _SpriteCanvas(1.0, 3.0, 110)
    canvas.fill_rectangle((150, 152, 156), -0.035, 0, 0.035, 2.4)
    for colour, radius_m in (((245, 245, 245), 0.48), ((196, 30, 36), 0.44)):
        angles = (math.tau * (corner + 0.5) / 8 for corner in range(8))
        canvas.fill_polygon(
            colour, *((radius_m * math.cos(a), 2.5 + radius_m * math.sin(a)) for a in angles)
        )
    canvas.draw_text("STOP", -0.36, 2.4, 0.26)
    return canvas.build_sprite()


def paint_car_side(variant: int, *, faces_right: bool) -> Sprite:
    canvas, direction = _SpriteCanvas(4.6, 1.6, 50), 1 if faces_right else -1
    body = (
        (-2.2, 0.3),
        (2.2, 0.3),
        (2.2, 0.72),
        (1.1, 0.95),
        (0.4, 1.45),
        (-1.2, 1.45),
        (-2.15, 0.95),
    )
    windows = ((0.9, 0.97), (0.34, 1.36), (-1.15, 1.36), (-1.7, 0.97))
    canvas.fill_polygon(PAINTS[variant % len(PAINTS)], *((direction * x, y) for x, y in body))
    canvas.fill_polygon(GLASS, *((direction * x, y) for x, y in windows))
    canvas.fill_rectangle(
        PAINTS[variant % len(PAINTS)], -0.36 * direction, 0.95, -0.28 * direction, 1.4
    )
    for x_m in (-1.35, 1.4):
        canvas.fill_circle(TYRE, direction * x_m, 0.34, 0.34)
        canvas.fill_circle((170, 172, 176), direction * x_m, 0.34, 0.19)
    return canvas.build_sprite()


def paint_car_front(variant: int) -> Sprite:
    canvas, paint = _SpriteCanvas(2.0, 1.6, 64), PAINTS[variant % len(PAINTS)]
    canvas.fill_rectangle((34, 34, 36), -0.88, 0, 0.88, 0.3)
    canvas.fill_polygon(
        paint, (-0.9, 0.24), (0.9, 0.24), (0.9, 0.9), (0.64, 1.46), (-0.64, 1.46), (-0.9, 0.9)
    )
    canvas.fill_polygon(GLASS, (-0.75, 0.97), (0.75, 0.97), (0.58, 1.38), (-0.58, 1.38))
    canvas.fill_rectangle(TYRE, -0.4, 0.46, 0.4, 0.68)
    for side in (-1, 1):
        canvas.fill_rectangle((255, 250, 225), side * 0.5, 0.6, side * 0.84, 0.76)
    return canvas.build_sprite()
