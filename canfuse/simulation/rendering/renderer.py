"""A pinhole camera renderer: sky, ground homography and billboards, by the painter's algorithm."""

import math
from collections.abc import Iterator

import cv2
import numpy as np

from canfuse.arrays import Floats, Image
from canfuse.scene.poses import CAMERA_AHEAD_M
from canfuse.simulation.driver import Trip, generate_bandlimited_noise
from canfuse.simulation.rendering import sprites
from canfuse.simulation.rendering.meshes import Patch
from canfuse.simulation.rendering.scenery import VIEW_DISTANCE_M, Scenery
from canfuse.simulation.road import LANE_M, STOP_LINE_M, Road
from canfuse.simulation.scenario import Scenario
from canfuse.video.camera import Camera

CAMERA = Camera()
_HALF_VIEW_RAD = math.radians(CAMERA.field_of_view_deg / 2 + 4)
_NEAR_PLANE_M = 0.6
_WHITE_DEPTH_M = 2.0
_SUBPIXEL_BITS = 5
_SKY_GRID_PX = 16
VERGE, ASPHALT = (150, 142, 116), (98, 99, 104)
WHITE, YELLOW = (232, 232, 226), (228, 190, 72)
_NEUTRAL = 128  # The unit gain of the shading layer that multiplies the ground.


class Renderer:
    def __init__(
        self, scenario: Scenario, road: Road, trip: Trip, scenery: Scenery | None = None
    ) -> None:
        rng = scenario.create_rng("camera")
        self._road, self._trip = road, trip
        self._scenery = scenery or Scenery(scenario, road, trip)
        self._half_widths_m = np.array([sprite.width_m / 2 for sprite in self._scenery.sprites])
        self._size = width, height = scenario.width, scenario.height
        focal_px = CAMERA.compute_focal_px(width)
        # From the car's axes (ahead, left, up) to pixels.
        self._intrinsics = np.array(
            [
                [(width - 1) / 2, -focal_px, 0],
                [CAMERA.horizon * height - 0.5, 0, -focal_px],
                [1, 0, 0],
            ]
        )
        self._sky = sprites.paint_sky(rng)
        self._textures = [
            np.clip(
                _NEUTRAL + std * sprites.generate_fractal_noise(rng, 512, 512, smoothness),
                0,
                255,
            ).astype("u1")
            for std, smoothness in ((7, 0.5), (8, 1.0))
        ]

        time_s, speed_factor = trip.time_s, np.clip(trip.speed_mps / 12, 0, 1)
        # The body settles in a few tenths of a second.
        suspension_kernel = np.hanning(81) / np.hanning(81).sum()
        pitch_accel, roll_accel = (
            np.convolve(accel, suspension_kernel)[: len(time_s)]
            for accel in (trip.accel_long_mps2, trip.accel_lat_mps2)
        )
        shake_rad = math.radians(scenario.shake_deg) * (0.25 + 0.75 * speed_factor)
        yaw, pitch, roll = (
            shake_rad * generate_bandlimited_noise(rng, time_s, 3, 14) for _ in range(3)
        )
        self._angles_rad = (
            trip.heading_rad + yaw,
            -0.004 * pitch_accel
            + 0.0012 * speed_factor * generate_bandlimited_noise(rng, time_s, 0.6, 2.5)
            + pitch,
            0.007 * roll_accel
            + 0.001 * speed_factor * generate_bandlimited_noise(rng, time_s, 0.6, 2.5)
            + roll,
        )
        self._exposure = 0.97 + 0.1 * generate_bandlimited_noise(rng, time_s, 0.004, 0.06)
        self._colour_balance = 0.035 * generate_bandlimited_noise(rng, time_s, 0.002, 0.01)

        # The ground starts slightly above the nominal horizon, which moves as the body pitches.
        self._ground_top = int(CAMERA.horizon * height - 0.06 * width)
        below_px = np.arange(self._ground_top, height) - CAMERA.horizon * height
        distance_m = focal_px * CAMERA.height_m / np.maximum(below_px, 1e-3)

        def broadcast_rows(values: Floats) -> Floats:
            return np.repeat(values[:, None], width, axis=1).astype(np.float32)

        # Fade the texture where a pixel's footprint exceeds its detail, to avoid aliasing.
        footprint_m = distance_m**2 / (focal_px * CAMERA.height_m)
        self._fine_weight = broadcast_rows(np.clip(1 - footprint_m / 0.22, 0, 0.62))
        self._coarse_weight = broadcast_rows(np.clip(1 - footprint_m / 6, 0, 0.7))
        self._neutral_layer = np.full(self._fine_weight.shape, _NEUTRAL, np.uint8)

    def render(self, time_s: float, view_yaw_rad: float = 0.0) -> Image:
        along_m, camera_m, projection = self._compute_camera_pose(time_s, view_yaw_rad)
        # From (x, y, 1) on the ground to pixels.
        homography = np.column_stack((projection[:, :2], -projection @ camera_m))
        image = self._draw_sky(projection)
        self._draw_road(image, homography, along_m)
        self._apply_ground_shading(image, homography, along_m, camera_m)
        patches = self._iter_patches(projection, camera_m, along_m, time_s, self._size)
        for distance_m, patch in _sort_back_to_front(patches):
            _blend_patch(image, patch, min((VIEW_DISTANCE_M - distance_m) / 45, 1))
        exposure, colour_balance = self._interpolate_columns(
            time_s, self._exposure, self._colour_balance
        )
        tint = np.diag(exposure * np.array((1 + colour_balance, 1, 1 - colour_balance)))
        return np.asarray(cv2.transform(image, tint), np.uint8)

    def render_depth(self, time_s: float, width: int, height: int) -> Image:
        """Return the inverse depth, 255 * min(1, 2 m / range from the camera). The sky is 0."""
        along_m, camera_m, projection = self._compute_camera_pose(time_s)
        x, y = width / self._size[0], height / self._size[1]
        projection = np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]]) @ projection
        u, v = np.meshgrid(np.arange(width), np.arange(height))
        east, north, up = np.tensordot(
            np.linalg.inv(projection), np.stack((u, v, np.ones_like(u))), 1
        )
        horizontal_norm = np.hypot(east, north)
        inverse_depth = np.maximum(-up, 0) / horizontal_norm / CAMERA.height_m  # Horizontal range.
        patches = self._iter_patches(projection, camera_m, along_m, time_s, (width, height))
        for distance_m, (region, rgba) in _sort_back_to_front(patches):
            inverse_depth[region][rgba[..., 3] > 127] = 1 / distance_m
        inverse_depth *= horizontal_norm / np.hypot(horizontal_norm, up)
        return np.asarray(np.rint(255 * np.minimum(1, _WHITE_DEPTH_M * inverse_depth)), np.uint8)

    def _interpolate_columns(self, time_s: float, *columns: Floats) -> list[float]:
        return [float(np.interp(time_s, self._trip.time_s, column)) for column in columns]

    def _compute_camera_pose(
        self, time_s: float, view_yaw_rad: float = 0.0
    ) -> tuple[float, Floats, Floats]:
        """Return the arc length, the camera position and its world-to-pixel projection."""
        trip = self._trip
        along_m, x_m, y_m, yaw, pitch, roll = self._interpolate_columns(
            time_s, trip.along_m, trip.x_m, trip.y_m, *self._angles_rad
        )
        camera_m = np.array(
            [
                x_m + CAMERA_AHEAD_M * math.cos(yaw),
                y_m + CAMERA_AHEAD_M * math.sin(yaw),
                CAMERA.height_m,
            ]
        )
        axes = (
            _build_rotation_matrix(2, yaw)
            @ _build_rotation_matrix(1, pitch)
            @ _build_rotation_matrix(0, roll)
            @ _build_rotation_matrix(2, view_yaw_rad)
        )
        return along_m, camera_m, self._intrinsics @ axes.T

    def _draw_sky(self, projection: Floats) -> Image:
        width, height = self._size
        step = _SKY_GRID_PX
        rows = min(2 * int(CAMERA.horizon * height) - self._ground_top, height)
        # Compute ray directions on a coarse grid that extends one cell beyond the image.
        u, v = np.meshgrid(
            *((np.arange(-1, n // step + 2) + 0.5) * step - 0.5 for n in (width, rows))
        )
        east, north, up = np.tensordot(
            np.linalg.inv(projection), np.stack((u, v, np.ones_like(u))), 1
        )
        column = (math.pi - np.arctan2(north, east)) * sprites.SKY_PX_PER_RAD
        row = sprites.SKY_HORIZON_ROW - up / np.hypot(east, north) * sprites.SKY_PX_PER_RAD
        columns_map, rows_map = (
            cv2.resize(coarse.astype(np.float32), None, fx=step, fy=step)[step:, step:][
                :rows, :width
            ]
            for coarse in (column, row)
        )
        image = np.empty((height, width, 3), np.uint8)
        cv2.remap(
            self._sky, columns_map, rows_map, cv2.INTER_LINEAR, image[:rows], cv2.BORDER_REPLICATE
        )
        cv2.rectangle(image, (0, rows), (width, height), sprites.GRASS, -1)
        return image

    def _draw_road(self, image: Image, homography: Floats, along_m: float) -> None:
        road = self._road
        here_m = math.floor(along_m)

        def draw_strips(
            colour: sprites.Colour, along_m: Floats, left_m: Floats, half_m: float
        ) -> None:
            """Draw one strip per row of `along_m` and `left_m`, which give its centre line."""
            along_m, left_m = np.broadcast_arrays(along_m, left_m)
            is_across = along_m[..., :1] == along_m[..., -1:]
            ahead_m, aside_m = half_m * is_across, half_m * ~is_across
            corners_m = road.to_world_points(
                np.hstack((along_m + ahead_m, (along_m - ahead_m)[:, ::-1])),
                np.hstack((left_m + aside_m, (left_m - aside_m)[:, ::-1])),
            )
            fill_ground(image, homography, corners_m, colour)

        def to_column(*left_m: float) -> Floats:
            return np.array(left_m)[:, None]

        far_m = here_m + np.concatenate((np.arange(0.0, 40), np.arange(40, 280, 4)))[None]
        junctions_m = road.junctions_m[np.abs(road.junctions_m - along_m - 90) < 95][:, None]
        across_m = np.arange(-120.0, 121, 4)[None]
        for colour, half_m in ((VERGE, LANE_M + 0.95), (ASPHALT, LANE_M + 0.45)):
            draw_strips(colour, far_m, to_column(0), half_m)
            if len(junctions_m):
                draw_strips(colour, junctions_m, across_m, half_m)
        draw_strips(WHITE, far_m[:, :62], to_column(LANE_M, -LANE_M), 0.06)
        dashes_m = 9.0 * (here_m // 9 + np.arange(13))[:, None] + np.array([0, 1.75, 3.5])
        draw_strips(YELLOW, dashes_m, to_column(0), 0.06)
        if len(junctions_m):
            draw_strips(ASPHALT, junctions_m, np.linspace(-5, 5, 6)[None], LANE_M + 0.45)
            draw_strips(WHITE, junctions_m - STOP_LINE_M, np.linspace(-LANE_M, -0.2, 3)[None], 0.22)

    def _apply_ground_shading(
        self, image: Image, homography: Floats, along_m: float, camera_m: Floats
    ) -> None:
        shift = np.array([[1, 0, 0], [0, 1, -self._ground_top], [0, 0, 1]]) @ homography
        layer = self._neutral_layer
        for texture, texel_m, weight in zip(
            self._textures[::-1],
            (0.3, 0.035),
            (self._coarse_weight, self._fine_weight),
            strict=True,
        ):
            # The origin is a tile near the camera, because the warp uses single precision.
            corner_x, corner_y = camera_m[:2] - camera_m[:2] % (texel_m * len(texture))
            texture_transform = np.array(
                [[texel_m, 0, corner_x], [0, texel_m, corner_y], [0, 0, 1]]
            )
            first = int(np.argmax(weight[:, 0] > 0))
            crop = np.array([[1, 0, 0], [0, 1, -first], [0, 0, 1]])
            size = (self._size[0], len(weight) - first)
            warped = cv2.warpPerspective(
                texture, crop @ shift @ texture_transform, size, borderMode=cv2.BORDER_WRAP
            )
            mixed = cv2.blendLinear(warped, layer[first:], weight[first:], 1 - weight[first:])
            layer = np.concatenate((layer[:first], mixed))
        trees = self._scenery.find_trees(along_m, 90)
        angles = np.linspace(0, math.tau, 14, endpoint=False)
        outline = np.stack((np.cos(angles) + 0.3, 1.25 * np.sin(angles) + 0.7), axis=-1)
        shadows = np.zeros_like(layer)
        fill_ground(
            shadows,
            shift,
            trees[:, None, :2] + trees[:, None, 2:] * outline,
            (38, 0, 0),
            may_overlap=True,
        )
        shaded = cv2.cvtColor(cv2.subtract(layer, shadows), cv2.COLOR_GRAY2RGB)
        cv2.multiply(image[self._ground_top :], shaded, image[self._ground_top :], 1 / _NEUTRAL)

    def _iter_patches(
        self,
        projection: Floats,
        camera_m: Floats,
        along_m: float,
        time_s: float,
        size: tuple[int, int],
    ) -> Iterator[tuple[float, Patch]]:
        """Yield the distance and the rendered patch of each visible object."""
        instances = self._scenery.find_visible_sprites(along_m, time_s)
        foot_m = np.column_stack((instances.position_m, np.zeros(len(instances.scale)))) - camera_m
        distance_m = np.hypot(foot_m[:, 0], foot_m[:, 1])
        # Billboards face the camera position, so that a pure rotation induces no parallax.
        right = np.column_stack((foot_m[:, 1], -foot_m[:, 0], 0 * distance_m)) / distance_m[:, None]
        projected = np.stack((foot_m, foot_m + right, foot_m + np.array((0, 0, 1)))) @ projection.T
        # Cull billboards far off axis, which the projection would smear across the image.
        half_m = self._half_widths_m[instances.sprite] * instances.scale
        aside_rad = np.arccos(np.clip(projected[0, :, 2] / distance_m, -1, 1))
        is_visible = aside_rad - np.arctan2(half_m, distance_m) < _HALF_VIEW_RAD
        is_visible &= (projected[..., 2].min(axis=0) > 1.5) & (distance_m < VIEW_DISTANCE_M)
        pixels = projected[..., :2] / np.maximum(projected[..., 2:], _NEAR_PLANE_M)
        # Affine columns: pixels per metre rightward and upward, then the base point.
        affines = np.stack(
            (*((pixels[1:] - pixels[0]) * instances.scale[:, None]), pixels[0]), axis=-1
        ).tolist()
        for index in np.flatnonzero(is_visible)[np.argsort(-distance_m[is_visible])]:
            if patch := _warp_sprite(
                self._scenery.sprites[instances.sprite[index]], affines[index], *size
            ):
                yield distance_m[index], patch


def _sort_back_to_front(patches: Iterator[tuple[float, Patch]]) -> list[tuple[float, Patch]]:
    return sorted(patches, key=lambda entry: -entry[0])


def _build_rotation_matrix(axis: int, angle_rad: float) -> Floats:
    return np.asarray(cv2.Rodrigues(np.eye(3)[axis] * angle_rad)[0], np.float64)


def fill_ground(
    image: Image,
    homography: Floats,
    shapes_m: Floats,
    colour: sprites.Colour,
    *,
    may_overlap: bool = False,
) -> None:
    """Fill ground polygons, (shapes, corners, 2). With `may_overlap`, fill them one by one."""
    projected = shapes_m @ homography[:, :2].T + homography[:, 2]
    projected = projected[(projected[..., 2] > _NEAR_PLANE_M).any(axis=1)]
    # Clamp vertices to the near plane, which puts them well outside the image.
    forward = homography[:, :2] @ homography[2, :2]
    projected = projected + np.maximum(_NEAR_PLANE_M - projected[..., 2:], 0) * forward / forward[2]
    corners = np.rint(projected[..., :2] / projected[..., 2:] * (1 << _SUBPIXEL_BITS)).astype(
        np.int32
    )
    for shapes in corners[:, None] if may_overlap else [corners][: len(corners)]:
        cv2.fillPoly(image, list(shapes), colour, cv2.LINE_AA, _SUBPIXEL_BITS)


def _warp_sprite(
    sprite: sprites.Sprite, affine: list[list[float]], width: int, height: int
) -> Patch | None:
    """Return the image region that `sprite` covers and its pixels, or None if off screen."""
    (right_u, up_u, foot_u), (right_v, up_v, foot_v) = affine
    half_m, tall_m = sprite.width_m / 2, sprite.height_m
    extent_u, extent_v = abs(right_u * half_m) + abs(up_u * tall_m) + 1, abs(right_v * half_m) + 1
    left, right = max(int(foot_u - extent_u), 0), min(int(foot_u + extent_u) + 1, width)
    top = max(int(foot_v + up_v * tall_m - extent_v), 0)
    bottom = min(int(foot_v + extent_v) + 1, height)
    if left >= right or top >= bottom:
        return None
    minification = len(sprite.mipmaps[0]) / max(-up_v * tall_m, 1e-3)
    level = sprite.mipmaps[min(max(round(math.log2(minification)), 0), len(sprite.mipmaps) - 1)]
    texel_m = tall_m / len(level)
    x_m, y_m = texel_m / 2 - half_m, tall_m - texel_m / 2  # Of the first texel.
    texture_transform = np.array(
        (
            (right_u * texel_m, -up_u * texel_m, foot_u + right_u * x_m + up_u * y_m - left),
            (right_v * texel_m, -up_v * texel_m, foot_v + right_v * x_m + up_v * y_m - top),
        )
    )
    patch = cv2.warpAffine(level, texture_transform, (right - left, bottom - top))
    return (slice(top, bottom), slice(left, right)), np.asarray(patch, np.uint8)


def _blend_patch(image: Image, region_and_patch: Patch, opacity: float) -> None:
    background, patch = image[region_and_patch[0]], region_and_patch[1]
    if opacity < 1:
        patch = np.asarray(cv2.convertScaleAbs(patch, alpha=opacity), np.uint8)
    transparency = cv2.cvtColor(cv2.bitwise_not(cv2.extractChannel(patch, 3)), cv2.COLOR_GRAY2RGB)
    cv2.multiply(background, transparency, background, 1 / 255)
    cv2.add(background, cv2.cvtColor(patch, cv2.COLOR_RGBA2RGB), background)
