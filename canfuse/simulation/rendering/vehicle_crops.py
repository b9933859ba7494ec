"""Labelled crop sequences of randomized vehicles, for training the vehicle light classifier.

Domain randomization covers the body, the lamp layout, the viewpoint, the illumination, sensor
clipping, occlusion and the jitter of a tracker's boxes.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from canfuse.arrays import Floats, Image
from canfuse.simulation.rendering.meshes import Mesh, MeshBuilder

# The columns of a sequence's labels. The sides are those of the image, not of the vehicle.
LABEL_NAMES = (
    *("blinker_left", "blinker_right", "brake", "reverse", "is_facing", "is_readable"),
    *("lit_left", "lit_right"),
)
_CANVAS_SIZE = (96, 80)
_CANVAS_FILL = 0.62  # Of the canvas, which the vehicle's box spans on each axis.
_MAX_VIEW_ANGLE_RAD = math.radians(62)  # Beyond it, the lamps of the far side are hidden.
_LAMP_COUNT = 6
_LEFT, _RIGHT, _BRAKE, _REVERSE, _TAIL, _HEAD = range(_LAMP_COUNT)
type _Pixels = NDArray[np.float32]


@dataclass(frozen=True)
class _View:
    albedo: _Pixels  # (height, width, 3), from 0 to 1, premultiplied by `opacity`.
    opacity: _Pixels
    lamp_masks: _Pixels  # (height, width, lamps)
    is_facing: bool
    is_readable: bool


def render_crop_sequence(
    rng: np.random.Generator, frame_count: int, crop_size: tuple[int, int], margin: float
) -> tuple[Image, Floats]:
    """Render one vehicle at about 10 Hz.

    Args:
        rng: The source of all variation.
        frame_count: The length of the sequence.
        crop_size: The width and height of a crop in pixels.
        margin: The fraction of the box's size that a crop adds on each side.

    Returns:
        RGB crops shaped (frames, height, width, 3), and labels shaped (frames, `LABEL_NAMES`).
    """
    view, is_night = _render_view(rng), rng.random() < 0.15
    time_s = np.arange(frame_count) / rng.uniform(8.5, 11.5)
    left, right = ((0, 0), (1, 0), (0, 1), (1, 1))[rng.choice(4, p=(0.46, 0.22, 0.22, 0.1))]
    is_blinking = _sample_interval(rng, frame_count, 0.2)
    states = np.zeros((frame_count, _LAMP_COUNT))
    states[:, _LEFT], states[:, _RIGHT] = left * is_blinking, right * is_blinking
    states[:, _BRAKE] = (rng.random() < 0.5) * _sample_interval(rng, frame_count, 0.5)
    states[:, _REVERSE] = (rng.random() < 0.35) * _sample_interval(rng, frame_count, 0.3)
    states[:, _TAIL], states[:, _HEAD] = is_night, is_night or rng.random() < 0.5
    labels = np.zeros((frame_count, len(LABEL_NAMES)))
    labels[:, :2] = states[:, [_RIGHT, _LEFT] if view.is_facing else [_LEFT, _RIGHT]]
    labels[:, 2:4] = states[:, [_BRAKE, _REVERSE]] * (not view.is_facing)
    labels[:, 4:6] = view.is_facing, view.is_readable
    phase = (time_s * rng.uniform(1, 2) + rng.random()) % 1
    is_lit = (phase < rng.uniform(0.35, 0.65))[:, None]
    states[:, [_LEFT, _RIGHT]] *= is_lit
    labels[:, 6:] = labels[:, :2] * is_lit

    unique_states, state_indices = np.unique(states, axis=0, return_inverse=True)
    images = _render_exposures(rng, view, unique_states, is_night=is_night)
    backgrounds = _sample_backgrounds(rng, frame_count, crop_size, is_night=is_night)
    frames = [images[index] for index in state_indices]
    return _crop_images(rng, frames, backgrounds, margin), labels


def _sample_interval(rng: np.random.Generator, frame_count: int, probability: float) -> Floats:
    """Return ones or, with `probability`, a step at a random frame."""
    if rng.random() > probability:
        return np.ones(frame_count)
    step = np.arange(frame_count) < rng.integers(6, frame_count - 5)
    return (step ^ (rng.random() < 0.5)).astype(float)


def _sample_paint(rng: np.random.Generator) -> Floats:
    kind = rng.random()
    if kind < 0.18:  # Red paint is the hard negative of brake lights.
        return np.array((1, 0.13, 0.13)) * rng.uniform(100, 230) + rng.uniform(-12, 22, 3)
    if kind < 0.7:
        return rng.uniform(15, 245) * rng.uniform(0.92, 1.08, 3)
    return rng.uniform(15, 230, 3)


def _build_vehicle(rng: np.random.Generator) -> tuple[Mesh, list[int]]:
    """Return a random vehicle, and each face's bit mask of lamps."""
    builder, lamps_by_face = MeshBuilder(), dict[int, int]()
    uniform = rng.uniform

    def add_panel(
        colour: Floats, side: Floats, *fractions: float, lamps: int = 0, is_round: bool = False
    ) -> None:
        lamps_by_face[builder.face_count] = lamps
        builder.add_panel(_to_colour(colour), side, *fractions, is_round=is_round)

    is_tall = rng.random() < 0.2
    x, y, paint = uniform(1.8, 2.8), uniform(0.8, 1.0), _to_colour(_sample_paint(rng))
    waist_m = uniform(0.85, 1.15)
    roof_m = waist_m + (uniform(0.8, 1.9) if is_tall else uniform(0.4, 0.7))
    dark, glass = np.full(3, uniform(8, 45)), uniform(10, 90) * uniform(0.8, 1.3, 3)
    builder.add_face(_to_colour(dark), np.array([(x, y, 0), (-x, y, 0), (-x, -y, 0), (x, -y, 0)]))
    builder.add_box(_to_colour(dark), *((0.5 - x, x - 0.5, -y, y, z) for z in (0, 0.3)))
    left, back, right, front = builder.add_box(
        paint, (-x, x, -y, y, uniform(0.2, 0.35)), (-x, x - 0.1, -y, y, waist_m)
    )
    boot_m, taper_m = (0, 0.05) if is_tall else (uniform(0, 0.7), uniform(0.1, 0.3))
    cabin = builder.add_box(
        paint,
        (boot_m - x, 0.5 * x, -y, y, waist_m),
        (boot_m + 2.5 * taper_m - x, 0.2 * x, taper_m - y, y - taper_m, roof_m),
    )
    for side in cabin[3:] if is_tall and rng.random() < 0.5 else cabin:
        add_panel(glass * uniform(0.7, 1.4), side, 0.07, 0.93, uniform(0.05, 0.25), 0.86)
    for side in (left, right):
        for hub in (0.19, 0.81):
            add_panel(dark, side, hub - 0.08, hub + 0.08, -0.39, 0.6, is_round=True)
            add_panel(4 * dark, side, hub - 0.04, hub + 0.04, -0.14, 0.35, is_round=True)
    add_panel(dark, front, 0.3, 0.7, uniform(0.1, 0.4), uniform(0.6, 0.9))
    plate = np.array((230, 225, 215) if rng.random() < 0.8 else (230, 190, 40)) * uniform(0.6, 1.1)
    for side in (front, back):
        if rng.random() < 0.4:
            add_panel(dark, side, 0, 1, 0, uniform(0.1, 0.35))
        if side is back or rng.random() < 0.7:
            bottom, half = uniform(0.1, 0.65 if side is back else 0.2), uniform(0.08, 0.15)
            add_panel(plate, side, 0.5 - half, 0.5 + half, bottom, bottom + 0.17)

    # The rear cluster is a red lens that holds the brake, turn and reversing lamps.
    lens = np.array((1, 0.19, 0.2)) * uniform(55, 165)
    amber_lens = (np.array((104, 66, 30)), lens, np.full(3, 120))[rng.integers(3)]
    inset, width, height = uniform(0, 0.04), 0.07 * 4.6 ** rng.random(), uniform(0.18, 0.45)
    bottom = uniform(0.25 if is_tall else 0.8 - height, 1 - height)
    headlamp = np.array((255, 250, 235)) * uniform(0.5, 1)
    is_round, is_stacked, split = rng.random() < 0.3, rng.random() < 0.5, uniform(0.3, 0.55)
    turn_cell: tuple[float, ...] = (0, 1, 0, split) if is_stacked else (0, split, 0, 1)
    brake_cell: tuple[float, ...] = (0, 1, split, 1) if is_stacked else (split, 1, 0, 1)
    if rng.random() < 0.5:
        turn_cell, brake_cell = brake_cell, turn_cell
    if rng.random() < 0.3:  # One bulb lights only a part of its cell.
        brake_cell = (*brake_cell[:3], (brake_cell[2] + 2 * brake_cell[3]) / 3)
    reversing_lens = lens if rng.random() < 0.4 else np.full(3, uniform(50, 170))
    has_two_reversing_lamps, has_flank_lamps = rng.random() < 0.7, rng.random() < 0.6
    for lamp, flank in ((_LEFT, left), (_RIGHT, right)):
        for side, colour, cell, lamps in (
            (back, lens, (0, 1, 0, 1), 0),
            (back, lens, brake_cell, 1 << _BRAKE | 1 << _TAIL),
            (back, amber_lens, turn_cell, 1 << lamp),
            (front, headlamp, (0, 1, 0, 1), 1 << _HEAD),
            (front, amber_lens if amber_lens is not lens else headlamp / 2, turn_cell, 1 << lamp),
            (back, reversing_lens, (1, 1 + 0.09 / width, 0, 0.8), 1 << _REVERSE),
        ):
            if lamps == 1 << _REVERSE and lamp == _LEFT and not has_two_reversing_lamps:
                continue
            columns = inset + width * np.array(cell[:2])
            if (lamp == _RIGHT) == (side is back):
                columns = 1 - columns[::-1]
            rows = bottom + height * np.array(cell[2:])
            add_panel(colour, side, *columns, *rows, lamps=lamps, is_round=is_round)
        for start in (0, 0.96) if has_flank_lamps else ():
            add_panel(amber_lens, flank, start, start + 0.04, 0.62, 0.88, lamps=1 << lamp)
    if rng.random() < 0.85:  # The centre high-mounted stop lamp.
        half, top = uniform(0.08, 0.2), 0.96 if rng.random() < 0.75 else 0.25
        fractions = (0.5 - half, 0.5 + half, top - uniform(0.04, 0.14), top)
        add_panel(lens * 0.6, cabin[1], *fractions, lamps=1 << _BRAKE)
    return builder.build_mesh(), [lamps_by_face.get(face, 0) for face in range(builder.face_count)]


def _to_colour(values: Floats) -> tuple[int, int, int]:
    red, green, blue = (min(max(int(value), 0), 255) for value in values)
    return red, green, blue


def _render_view(rng: np.random.Generator) -> _View:
    mesh, lamps = _build_vehicle(rng)
    is_facing = rng.random() < 0.33
    angle_rad = rng.uniform(-1.57, 1.57) if rng.random() < 0.35 else rng.normal(0, 0.3)
    origin_m = np.array((6 * 7 ** rng.random(), 0, -rng.uniform(1.1, 2)))
    heading_rad = angle_rad + math.pi * is_facing
    cos, sin = math.cos(heading_rad), math.sin(heading_rad)
    points_m = mesh.corners_m.reshape(-1, 3) @ [[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]] + origin_m
    tangents = -points_m[:, 1:] / points_m[:, :1]
    low, high = tangents.min(axis=0), tangents.max(axis=0)
    scale = _CANVAS_FILL * np.array(_CANVAS_SIZE) / (high - low)
    centre = np.array(_CANVAS_SIZE) / 2 - scale * (low + high) / 2
    projection = np.array([[centre[0], -scale[0], 0], [centre[1], 0, -scale[1]], [1, 0, 0]])

    layers = np.zeros((3, *_CANVAS_SIZE[::-1], 4), np.float32)
    bits = 255 * (np.array(lamps)[:, None] >> np.arange(_LAMP_COUNT) & 1)
    palettes = (mesh.colours, bits[:, :3].tolist(), bits[:, 3:].tolist())
    for layer, colours in zip(layers, palettes, strict=True):
        patch = Mesh(mesh.corners_m, colours).rasterize_faces(
            projection, origin_m, heading_rad, _CANVAS_SIZE
        )
        assert patch
        layer[patch[0]] = patch[1] / np.float32(255)
    reflections = 1 + np.float32(rng.uniform(0, 0.9)) * (_sample_texture(rng, (7, 12), 0.03) - 0.5)
    albedo = layers[0, ..., :3] * reflections
    opacity = layers[0, ..., 3:]
    if rng.random() < 0.4:  # Glossy paint and glass mirror the sky.
        sky = (
            _sample_texture(rng, (5, 9), 0.03)
            - np.linspace(0.3, 1.1, _CANVAS_SIZE[1])[:, None, None]
        )
        albedo += rng.uniform(1, 8) * sky.clip(0) * opacity
    for _ in range(rng.integers(7)):  # Glints, badges and trim.
        start = rng.integers((18, 15), (78, 62))
        end = start + rng.integers(0, (14, 3))
        cv2.line(albedo, start.tolist(), end.tolist(), [rng.uniform(0, 1.5)] * 3)
    lamp_masks = np.dstack((layers[1, ..., :3], layers[2, ..., :3]))
    is_readable = abs(angle_rad) < _MAX_VIEW_ANGLE_RAD
    if rng.random() < 0.08:  # Something nearer hides a part of one side.
        hidden_px = int(rng.integers(15, 60))
        hidden = slice(None), slice(hidden_px) if rng.random() < 0.5 else slice(-hidden_px, None)
        lit_area = lamp_masks.sum()
        albedo[hidden] = _sample_texture(rng, (6, 5), 0.12)[hidden]
        opacity[hidden], lamp_masks[hidden] = 1, 0
        is_readable &= bool(lamp_masks.sum() > 0.6 * lit_area)
    return _View(albedo, opacity, lamp_masks, is_facing, is_readable)


def _sample_texture(rng: np.random.Generator, size: tuple[int, int], chroma: float) -> _Pixels:
    cells = rng.random((*size[::-1], 1)) + chroma * rng.normal(size=(*size[::-1], 3))
    return np.asarray(cv2.resize(cells.clip(0, 1).astype(np.float32), _CANVAS_SIZE), np.float32)


def _sample_backgrounds(
    rng: np.random.Generator, count: int, size: tuple[int, int], *, is_night: bool
) -> _Pixels:
    """Return `count` frames of scenery that passes behind the vehicle."""
    scenery = _sample_texture(rng, (int(rng.integers(6, 24)), int(rng.integers(5, 20))), 0.12)
    scenery *= rng.uniform(20, 90) if is_night else rng.uniform(60, 450)
    for _ in range(rng.integers(12)):  # Other vehicles, signs, markings and lamps.
        corner = rng.integers(0, _CANVAS_SIZE)
        colour = (_sample_paint(rng) * rng.uniform(0.7, 1.5)).tolist()
        cv2.rectangle(
            scenery, corner.tolist(), (corner + rng.integers(1, 12, 2)).tolist(), colour, -1
        )
    shifts = np.rint(np.arange(count) * rng.normal(0, 3) * (rng.random() < 0.7)).astype(int)
    columns = (shifts[:, None] + np.arange(size[0])) % _CANVAS_SIZE[0]
    return scenery[: size[1], columns].swapaxes(0, 1).clip(0, 255)


def _render_exposures(
    rng: np.random.Generator, view: _View, states: Floats, *, is_night: bool
) -> list[Image]:
    """Return the sensor's premultiplied RGBA image for each row of lamp `states`.

    A lamp that saturates the red channel leaks into the others, so its core turns yellow or white.
    """
    uniform = rng.uniform
    illumination = uniform(0.1, 0.35) if is_night else uniform(0.25, 1.25)
    amber = np.array((1, uniform(0.4, 0.7), uniform(0, 0.15)))
    power = 0.6 * 7 ** rng.random() ** 1.3
    red = np.array((1, uniform(0.08, 0.45 if power > 1.2 else 0.25), uniform(0.02, 0.16)))
    turn = red if not view.is_facing and rng.random() < 0.15 else amber  # North American cars.
    white = np.array((1, 1, uniform(0.8, 1.1)))
    emission = np.array(
        [
            *[turn * power * uniform(0.8, 1.3)] * 2,
            red * power,
            white * (power + 1),
            red * power * uniform(0.2, 0.45),
            white * uniform(0.3, 2),
        ]
    )
    glow = cv2.GaussianBlur(view.lamp_masks, (0, 0), uniform(1, 3))
    bloom = uniform(0.1, 0.6) * (is_night or rng.random() < 0.5)
    masks = view.lamp_masks + np.float32(bloom) * glow
    gains = (255 * uniform(0.9, 1.1, 3)).astype(np.float32)
    ambient = (
        view.albedo * np.float32(illumination) + np.float32(uniform(0, 0.35) ** 2) * view.opacity
    )
    blur_px = uniform(0.3, 1.3)
    images = []
    for state in states:
        radiance = ambient + masks @ (emission * state[:, None]).astype(np.float32)
        image = np.dstack((radiance * gains, 255 * view.opacity)).clip(0, 255).astype(np.uint8)
        images.append(np.asarray(cv2.GaussianBlur(image, (0, 0), blur_px), np.uint8))
    return images


def _crop_images(
    rng: np.random.Generator, images: list[Image], backgrounds: _Pixels, margin: float
) -> Image:
    """Crop with a box that is offset, drifts and jitters, under a varying exposure."""
    count, crop_size = len(images), backgrounds.shape[2:0:-1]
    drift = np.cumsum(rng.normal(size=(count, 5)), axis=0)
    jitter = rng.uniform(0, 0.009) * (drift + rng.normal(size=(count, 5)))
    half = _CANVAS_FILL * (0.5 + margin)
    boxes = 0.5 + half * np.array((-1, -1, 1, 1)) + 0.022 * rng.normal(size=4) + 0.6 * jitter[:, :4]
    if rng.random() < 0.15:  # The image's edge or the bonnet cuts off a near vehicle.
        boxes[:, 3] -= rng.uniform(0.05, 0.25)
    boxes *= _CANVAS_SIZE * 2
    layers = np.empty((count, *crop_size[::-1], 4), np.float32)
    for index, (left, top, right, bottom) in enumerate(boxes):
        scale = (right - left) / crop_size[0], (bottom - top) / crop_size[1]
        affine = np.array([[scale[0], 0, left], [0, scale[1], top]])
        layers[index] = cv2.warpAffine(
            images[index],
            affine,
            crop_size,
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        )
    crops = layers[..., :3] + backgrounds * (1 - layers[..., 3:] / 255)
    crops *= np.exp(6 * jitter[:, 4, None, None, None]).astype(np.float32)  # Passing shadows.
    if rng.random() < 0.3:  # Moving reflections.
        cells = rng.standard_normal((6, 8, count), np.float32) * np.float32(rng.uniform(0, 18))
        crops += np.moveaxis(cv2.resize(cells, crop_size), 2, 0)[..., None]
    noise = rng.standard_normal(crops.shape[:3], np.float32)[..., None]
    return (crops + np.float32(rng.uniform(0, 4)) * noise).clip(0, 255).astype(np.uint8)
