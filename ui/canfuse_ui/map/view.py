"""The map widget: a route that pans and zooms, and a marker that is linked to the playhead."""

from dataclasses import replace
from typing import override

import numpy as np
from PySide6.QtCore import QEvent, QPointF, Qt, QTimer
from PySide6.QtGui import (
    QMouseEvent,
    QPainter,
    QPaintEvent,
    QPen,
    QPixmap,
    QResizeEvent,
    QWheelEvent,
)
from PySide6.QtWidgets import QApplication, QWidget

from canfuse.playback.route import Route
from canfuse_ui.common.clock import QtPlaybackClock
from canfuse_ui.common.plots import CURSOR_COLOUR
from canfuse_ui.map.painting import (
    RouteColouring,
    Viewport,
    paint_colour_legend,
    paint_route,
    paint_scale_bar,
    paint_tiles,
)
from canfuse_ui.map.tiles import TILE_SIZE_PX, WORLD_WIDTH_M, TileKey, TileSource

_MARKER_RADIUS_PX = 7
_PICK_RADIUS_PX = 24
_FIT_FRACTION = 0.85
_LEGEND_HEIGHT_PX = 34  # A fitted route stays below the colour legend.
_MIN_EXTENT_M = 30.0
_MAX_PIXELS_PER_UNIT = 40.0
_ZOOM_PER_NOTCH = 1.4
_NOTCH_ANGLE = 120
_TILE_DELAY_MS = 150  # The views that a zoom passes through request no tiles.


class MapView(QWidget):
    """The wheel zooms, a drag pans, and a click on the route or a drag of the marker seeks."""

    def __init__(self, clock: QtPlaybackClock) -> None:
        super().__init__()
        self._clock = clock
        self.route: Route | None = None
        self.colouring = RouteColouring(np.empty(0), "", "")
        self.tiles: TileSource | None = None
        self.message = ""
        self.viewport = Viewport(0, 1, 0)
        self._is_fitted = True  # Until the user pans or zooms, a resize fits the route again.
        self._pixmap: QPixmap | None = None
        self._visible_tiles: list[TileKey] = []
        self._press: tuple[QPointF, complex] | None = None  # The pixel, and the point under it.
        self._is_dragging = self._is_scrubbing = False
        self._painted_marker: QPointF | None = None
        self._tile_timer = QTimer(self, singleShot=True, interval=_TILE_DELAY_MS)
        self._tile_timer.timeout.connect(self._request_tiles)
        self.setMinimumSize(160, 120)
        self.setAccessibleName("Map")
        self.setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)
        clock.position_changed.connect(self._on_position_changed)

    def show_route(self, route: Route, colouring: RouteColouring) -> None:
        is_new_frame = not self.route or self.route.is_georeferenced != route.is_georeferenced
        self.route, self.colouring = route, colouring
        if self._is_fitted or is_new_frame:
            self.fit_route()
        self.redraw_map()

    def show_message(self, message: str) -> None:
        self.route, self.message = None, message
        self.redraw_map()

    def set_tiles(self, tiles: TileSource | None) -> None:
        if self.tiles:
            self.tiles.request_tiles([])
            self.tiles.deleteLater()
        self.tiles, self._visible_tiles = tiles, []
        if tiles:
            tiles.tile_loaded.connect(self.redraw_map)
        self.redraw_map()

    def fit_route(self) -> None:
        self._is_fitted = True
        if self.route:
            x, y = self.route.points.real, self.route.points.imag
            centre = complex(x.min() + x.max(), y.min() + y.max()) / 2
            width_m, height_m = (max(float(np.ptp(axis)), _MIN_EXTENT_M) for axis in (x, y))
            height_px = self.height() - _LEGEND_HEIGHT_PX
            scale = _FIT_FRACTION * min(self.width() / width_m, height_px / height_m)
            centre += 0.5j * _LEGEND_HEIGHT_PX / scale
            self.viewport = Viewport(centre, scale, complex(self.width(), self.height()))
            self.redraw_map()

    def redraw_map(self) -> None:
        self._pixmap = None
        self.update()

    def locate_marker(self, time_s: float) -> QPointF | None:
        """Return the pixel of the vehicle at `time_s`, or None if its position is unknown."""
        if not self.route or (point := self.route.interpolate_point(time_s)) is None:
            return None
        pixel = self.viewport.to_pixels(point)
        return QPointF(pixel.real, pixel.imag)

    @override
    def paintEvent(self, event: QPaintEvent) -> None:
        if self._pixmap is None:
            self._pixmap = self._render_map()
        with QPainter(self) as painter:
            painter.drawPixmap(0, 0, self._pixmap)
            self._painted_marker = marker = self.locate_marker(self._clock.time_s)
            if marker is not None:
                painter.setRenderHint(QPainter.RenderHint.Antialiasing)
                painter.setPen(QPen(Qt.GlobalColor.white, 2))
                painter.setBrush(CURSOR_COLOUR)
                painter.drawEllipse(marker, _MARKER_RADIUS_PX, _MARKER_RADIUS_PX)

    @override
    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.PaletteChange:
            self.redraw_map()

    @override
    def resizeEvent(self, event: QResizeEvent) -> None:
        self.viewport = replace(self.viewport, size_px=complex(self.width(), self.height()))
        if self._is_fitted:
            self.fit_route()
        self.redraw_map()

    @override
    def wheelEvent(self, event: QWheelEvent) -> None:
        anchor, previous_scale = (
            self.viewport.to_point(event.position()),
            self.viewport.pixels_per_unit,
        )
        scale = previous_scale * _ZOOM_PER_NOTCH ** (event.angleDelta().y() / _NOTCH_ANGLE)
        scale = min(max(scale, TILE_SIZE_PX / WORLD_WIDTH_M), _MAX_PIXELS_PER_UNIT)
        self.viewport = replace(self.viewport, pixels_per_unit=scale)
        self._set_centre(anchor + (self.viewport.centre - anchor) * previous_scale / scale)

    @override
    def mousePressEvent(self, event: QMouseEvent) -> None:
        if event.button() == Qt.MouseButton.LeftButton:
            pixel, marker = event.position(), self.locate_marker(self._clock.time_s)
            self._press, self._is_dragging = (pixel, self.viewport.to_point(pixel)), False
            self._is_scrubbing = (
                marker is not None and (pixel - marker).manhattanLength() <= 2 * _MARKER_RADIUS_PX
            )

    @override
    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if not self._press:
            return
        distance_px = (event.position() - self._press[0]).manhattanLength()
        self._is_dragging |= distance_px > QApplication.startDragDistance() / 2
        if self._is_scrubbing:
            self._seek_to_pixel(event.position(), 4 * _PICK_RADIUS_PX)
        elif self._is_dragging:
            offset = self._press[1] - self.viewport.to_point(event.position())
            self._set_centre(self.viewport.centre + offset)

    @override
    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        if self._press and not self._is_dragging:
            self._seek_to_pixel(event.position(), _PICK_RADIUS_PX)
        self._press = None

    def _seek_to_pixel(self, pixel: QPointF, radius_px: float) -> None:
        point, tolerance = self.viewport.to_point(pixel), radius_px / self.viewport.pixels_per_unit
        time_s = (
            self.route.find_time_s(point, tolerance, self._clock.time_s) if self.route else None
        )
        if time_s is not None:
            self._clock.seek(time_s)

    def _set_centre(self, centre: complex) -> None:
        self.viewport, self._is_fitted = replace(self.viewport, centre=centre), False
        self.redraw_map()

    def _on_position_changed(self, time_s: float) -> None:
        """Repaint only when the marker moves by a pixel, and follow it when it leaves the view."""
        if not self.isVisible():
            return
        marker, painted = self.locate_marker(time_s), self._painted_marker
        if marker is not None and not (self._press or self.rect().contains(marker.toPoint())):
            self._set_centre(self.viewport.to_point(marker))
        elif marker is None or painted is None:
            if marker is not painted:
                self.update()
        elif (marker - painted).manhattanLength() >= 1:
            self.update()

    def _render_map(self) -> QPixmap:
        pixmap = QPixmap(self.size() * self.devicePixelRatioF())
        pixmap.setDevicePixelRatio(self.devicePixelRatioF())
        pixmap.fill(self.palette().base().color())
        with QPainter(pixmap) as painter:
            painter.setFont(self.font())
            if not self.route:
                painter.setPen(self.palette().placeholderText().color())
                flags = Qt.AlignmentFlag.AlignCenter | Qt.TextFlag.TextWordWrap
                painter.drawText(self.rect().adjusted(12, 0, -12, 0), flags, self.message)
                return pixmap
            if self.tiles and self.route.is_georeferenced:
                painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
                self._visible_tiles = paint_tiles(painter, self.viewport, self.tiles)
                self._tile_timer.start()
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            paint_route(painter, self.viewport, self.route, self.colouring)
            painter.setRenderHint(QPainter.RenderHint.Antialiasing, on=False)
            paint_colour_legend(painter, self.palette(), self.colouring)
            paint_scale_bar(painter, self.palette(), self.viewport, self.route)
        return pixmap

    def _request_tiles(self) -> None:
        if self.tiles:
            self.tiles.request_tiles(self._visible_tiles)
