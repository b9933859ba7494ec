"""The arrangement of several cameras in one image: a grid, or picture in picture."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from canfuse.arrays import Image
from canfuse.drawing.canvas import WHITE, Canvas
from canfuse.drawing.style import CameraLayout
from canfuse.video.camera_names import format_camera_title

_MAX_INSET_FRACTION = 0.27  # Of the image's width and height.
_INSET_MARGIN_FRACTION = 0.012  # Of the image's width.


class Tile(NamedTuple):
    """A rectangle in pixels."""

    left: int
    top: int
    width: int
    height: int

    def get_region(self, image: Image) -> Image:
        """Return a view of this rectangle of `image`."""
        return image[self.top : self.top + self.height, self.left : self.left + self.width]

    def fit_centred(self, width: int, height: int) -> Tile:
        """Return the largest rectangle within this one that has the aspect ratio of the size."""
        scale = min(self.width / width, self.height / height)
        width, height = max(round(width * scale), 1), max(round(height * scale), 1)
        left, top = self.left + (self.width - width) // 2, self.top + (self.height - height) // 2
        return Tile(left, top, width, height)


@dataclass(frozen=True)
class Mosaic:
    width: int
    height: int
    tiles: list[Tile]  # The forward camera's comes first.


def build_mosaic(
    frame_size: tuple[int, int], max_size: tuple[int, int], camera_count: int, layout: CameraLayout
) -> Mosaic:
    """Return the largest even-sized mosaic within `max_size`, for frames of `frame_size`."""
    column_count = math.ceil(math.sqrt(camera_count)) if layout == "grid" else 1
    row_count = math.ceil(camera_count / column_count) if layout == "grid" else 1
    scale = min(max_size[0] / column_count / frame_size[0], max_size[1] / row_count / frame_size[1])
    width, height = (max(2 * int(side * scale / 2 + 1e-6), 2) for side in frame_size)
    tiles = []
    if layout == "grid":
        for index in range(camera_count):
            row, column = divmod(index, column_count)
            empty_count = max((row + 1) * column_count - camera_count, 0)
            tiles.append(
                Tile(column * width + empty_count * width // 2, row * height, width, height)
            )
        return Mosaic(column_count * width, row_count * height, tiles)
    margin = round(_INSET_MARGIN_FRACTION * width)
    pitch = min(int(_MAX_INSET_FRACTION * width), (width - margin) // max(camera_count - 1, 1))
    inset_width = max(pitch - margin, 1)
    inset_height = max(inset_width * height // width, 1)
    top = min(margin, height - inset_height)
    for rank in range(camera_count - 1, 0, -1):
        tiles.append(Tile(max(width - rank * pitch, 0), top, inset_width, inset_height))
    return Mosaic(width, height, [Tile(0, 0, width, height), *tiles])


def draw_camera_name(image: Image, tile: Tile, name: str, *, has_video: bool) -> None:
    """Caption the top right corner of `tile`, and state it if the camera has no frame."""
    canvas, title = Canvas(image), format_camera_title(name)
    width = canvas.measure_text(title, 9) + 10
    centre = complex(tile.left + tile.width, tile.top) / canvas.scale + complex(-3 - width / 2, 10)
    canvas.draw_backdrop(centre, width, 14, 7)
    canvas.draw_text(title, centre + 3j, 9)
    if not has_video:
        tile_centre = complex(tile.left + tile.width / 2, tile.top + tile.height / 2)
        canvas.draw_text("No video", tile_centre / canvas.scale + 4j, 11)


def draw_border(image: Image, tile: Tile) -> None:
    region = tile.get_region(image)
    region[np.array([0, -1])] = region[:, np.array([0, -1])] = WHITE
