"""Composing one displayed image from decoded frames, for the player and the video export."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from canfuse.arrays import Image
from canfuse.drawing.mosaic import Tile, build_mosaic, draw_border, draw_camera_name
from canfuse.drawing.objects import blur_objects, draw_objects
from canfuse.drawing.overlay import OverlayGeometry, OverlayValues, draw_instruments, draw_paths
from canfuse.drawing.style import ViewStyle
from canfuse.scene.objects import ObjectBoxes

_EMPTY_TILE_GREY = 28


@dataclass(frozen=True)
class CameraImage:
    size: tuple[int, int]  # The frame's width and height, which set the aspect ratio.
    to_rgb: Callable[[int, int], Image]  # Returns a new image with this width and height.


# Stands in for a frame that is still being decoded.
PENDING_IMAGE = CameraImage((1, 1), lambda width, height: np.zeros((height, width, 3), np.uint8))


@dataclass(frozen=True)
class Composition:
    """All that one image shows. Any thread may call `draw_image`."""

    forward: CameraImage
    other_cameras: Mapping[str, CameraImage | None]  # None: no frame at this time.
    style: ViewStyle
    geometry: OverlayGeometry
    values: OverlayValues | None  # None: no overlay.
    blurred_boxes: ObjectBoxes | None
    outlined_boxes: ObjectBoxes | None

    def draw_image(self, max_width: int, max_height: int) -> Image:
        """Return the largest RGB image with even sides that fits in the size."""
        mosaic = build_mosaic(
            self.forward.size,
            (max_width, max_height),
            1 + len(self.other_cameras),
            self.style.layout,
        )
        forward_tile, *other_tiles = mosaic.tiles
        image = forward_image = self._draw_forward_camera(forward_tile)
        is_grid = image.shape[:2] != (mosaic.height, mosaic.width)
        if is_grid:
            image = np.zeros((mosaic.height, mosaic.width, 3), np.uint8)
            forward_tile.get_region(image)[:] = forward_image
        for (name, camera), tile in zip(self.other_cameras.items(), other_tiles, strict=True):
            tile.get_region(image)[:] = 0 if camera else _EMPTY_TILE_GREY
            if camera:
                fitted = tile.fit_centred(*camera.size)
                fitted.get_region(image)[:] = camera.to_rgb(fitted.width, fitted.height)
            if not is_grid:
                draw_border(image, tile)
            draw_camera_name(image, tile, name, has_video=camera is not None)
        if self.values:
            draw_instruments(image, self.values, self.style)
        return image

    def _draw_forward_camera(self, tile: Tile) -> Image:
        image = self.forward.to_rgb(tile.width, tile.height)
        if self.blurred_boxes is not None:
            blur_objects(image, self.blurred_boxes)
        if self.outlined_boxes is not None:
            draw_objects(image, self.outlined_boxes, self.style.speed_unit)
        if self.values:
            draw_paths(image, self.values, self.geometry, self.style)
        return image
