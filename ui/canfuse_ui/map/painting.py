"""Painting of the map: tiles, the coloured route, the colour legend and the scale bar."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
import pyqtgraph as pg
from numpy.typing import NDArray
from PySide6.QtCore import QLineF, QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPalette, QPen

from canfuse.arrays import Floats
from canfuse.playback.route import Route
from canfuse_ui.common.plots import with_alpha
from canfuse_ui.common.settings import get_settings
from canfuse_ui.common.ticks import round_step_up
from canfuse_ui.map.tiles import MAX_ZOOM, TILE_SIZE_PX, WORLD_WIDTH_M, TileKey, TileSource

_COLOUR_COUNT = 32
_CELL_SIZE_PX = 3  # Consecutive points within one cell of this size are drawn as one.
_LEGEND_WIDTH_PX = 130
_MAX_PARENT_LEVELS = 4
_LENGTH_UNITS = {"km/h": (("m", 1.0), ("km", 1000.0)), "mph": (("ft", 0.3048), ("mi", 1609.344))}


@dataclass(frozen=True)
class Viewport:
    """Maps route coordinates to pixels. Both are complex; in pixels, y points down."""

    centre: complex
    pixels_per_unit: float
    size_px: complex

    def to_pixels[Point: (complex, NDArray[np.complex128])](self, point: Point) -> Point:
        return (point - self.centre).conjugate() * self.pixels_per_unit + self.size_px / 2

    def to_point(self, pixel: QPointF) -> complex:
        offset_px = complex(pixel.x(), pixel.y()) - self.size_px / 2
        return self.centre + offset_px.conjugate() / self.pixels_per_unit


@dataclass(frozen=True)
class RouteColouring:
    fractions: Floats  # For each route point, from 0 to 1 along the colour map, or NaN.
    low_text: str
    high_text: str


@cache
def _get_colour_map() -> list[QColor]:
    """Return Turbo without its darkest ends, so that it shows on both themes."""
    table = pg.colormap.get("turbo").getLookupTable(0.08, 0.92, _COLOUR_COUNT, alpha=False)
    return [QColor(*colour) for colour in table.tolist()]


def paint_tiles(painter: QPainter, viewport: Viewport, tiles: TileSource) -> list[TileKey]:
    """Draw the loaded tiles, or else a part of a coarser one, and return the keys in view."""
    world_px = WORLD_WIDTH_M * viewport.pixels_per_unit
    zoom = min(max(round(math.log2(world_px / TILE_SIZE_PX)), 0), MAX_ZOOM)
    tile_px, size_px = world_px / 2**zoom, viewport.size_px
    corner = viewport.to_pixels(complex(-WORLD_WIDTH_M / 2, WORLD_WIDTH_M / 2))

    def list_indices(offset_px: float, length_px: float) -> range:
        return range(math.floor(-offset_px / tile_px), math.ceil((length_px - offset_px) / tile_px))

    keys = []
    for row in list_indices(corner.imag, size_px.imag):
        for column in list_indices(corner.real, size_px.real) if 0 <= row < 2**zoom else ():
            keys.append((zoom, wrapped_column := column % 2**zoom, row))
            left, top = corner.real + column * tile_px, corner.imag + row * tile_px
            target = QRectF(left, top, tile_px + 0.5, tile_px + 0.5)
            for level in range(min(_MAX_PARENT_LEVELS, zoom) + 1):
                if tile := tiles.get_tile((zoom - level, wrapped_column >> level, row >> level)):
                    part_px = tile.width() / 2**level
                    x, y = (index % 2**level * part_px for index in (column, row))
                    painter.drawPixmap(target, tile, QRectF(x, y, part_px, part_px))
                    break
    return keys


def paint_route(
    painter: QPainter, viewport: Viewport, route: Route, colouring: RouteColouring
) -> None:
    pixels = viewport.to_pixels(route.points)
    is_before_gap = np.diff(route.time_s, append=np.inf) > route.gap_s
    is_new_cell = np.diff(np.round(pixels / _CELL_SIZE_PX), prepend=np.inf) != 0
    rows = np.flatnonzero(is_new_cell | is_before_gap | np.roll(is_before_gap, 1))
    starts, ends = pixels[rows[:-1]], pixels[rows[1:]]
    radius_px = abs(viewport.size_px) / 2 + np.abs(ends - starts)
    is_visible = np.abs(starts - viewport.size_px / 2) < radius_px
    is_drawn = is_visible & ~is_before_gap[rows[:-1]]
    fractions = colouring.fractions[rows[:-1]]
    colour_indices = np.nan_to_num(np.rint(fractions * (_COLOUR_COUNT - 1)), nan=-1)
    segments = np.column_stack([starts.real, starts.imag, ends.real, ends.imag])
    for index, colour in enumerate([QColor(140, 140, 140), *_get_colour_map()], -1):
        painter.setPen(QPen(colour, 3.5, Qt.PenStyle.SolidLine, Qt.PenCapStyle.RoundCap))
        for x1, y1, x2, y2 in segments[is_drawn & (colour_indices == index)].tolist():
            painter.drawLine(QLineF(x1, y1, x2, y2))


def paint_colour_legend(painter: QPainter, palette: QPalette, colouring: RouteColouring) -> None:
    metrics = painter.fontMetrics()
    text_px = metrics.horizontalAdvance(f"{colouring.low_text}    {colouring.high_text}")
    bar = QRectF(8, 8, max(_LEGEND_WIDTH_PX, text_px), 6)
    text_rect = QRectF(8, 16, bar.width(), metrics.height())
    background = with_alpha(palette.base().color(), 215)
    painter.fillRect(bar.united(text_rect).adjusted(-4, -4, 4, 2), background)
    step_px = bar.width() / _COLOUR_COUNT
    for index, colour in enumerate(_get_colour_map()):
        painter.fillRect(QRectF(bar.left() + index * step_px, bar.top(), step_px + 1, 6), colour)
    painter.setPen(palette.text().color())
    painter.drawText(text_rect, Qt.AlignmentFlag.AlignLeft, colouring.low_text)
    painter.drawText(text_rect, Qt.AlignmentFlag.AlignRight, colouring.high_text)


def paint_scale_bar(painter: QPainter, palette: QPalette, viewport: Viewport, route: Route) -> None:
    metres_per_px = route.get_metres_per_unit(viewport.centre) / viewport.pixels_per_unit
    min_length_m = 35 * metres_per_px
    small_unit, large_unit = _LENGTH_UNITS[get_settings().speed_unit]
    symbol, unit_m = large_unit if min_length_m > large_unit[1] / 2 else small_unit
    length = round_step_up(min_length_m / unit_m)
    width_px, line_px = length * unit_m / metres_per_px, painter.fontMetrics().height()
    text = f"{length:,g} {symbol}"
    text_px = painter.fontMetrics().horizontalAdvance(text)
    box = QRectF(4, viewport.size_px.imag - line_px - 12, max(width_px, text_px) + 8, line_px + 8)
    painter.fillRect(box, with_alpha(palette.base().color(), 215))
    painter.fillRect(QRectF(8, box.bottom() - 5, width_px, 2), palette.text())
    painter.setPen(palette.text().color())
    painter.drawText(box.adjusted(4, 1, 0, 0), Qt.AlignmentFlag.AlignLeft, text)
