"""A message's bits as a heat map of changes, on which a drag defines or resizes a signal."""

from collections.abc import Callable, Sequence
from typing import override

import numpy as np
from PySide6.QtCore import QEvent, QPoint, QRect, Qt, Signal
from PySide6.QtGui import QColor, QHelpEvent, QMouseEvent, QPainter, QPaintEvent, QPen, QRegion
from PySide6.QtWidgets import QToolTip, QWidget

from canfuse.arrays import Ints
from canfuse.bus.specs import SignalSpec
from canfuse.exploration.bits import select_bits
from canfuse_ui.common.theme import get_series_colour, get_theme
from canfuse_ui.common.widgets import format_tooltip

_MIN_CELL_WIDTH = 22
_MIN_CELL_HEIGHT, _MAX_CELL_HEIGHT = 18, 40
_INDEX_WIDTH, _HEX_WIDTH, _HEADER_HEIGHT = 20, 26, 16
_HEAT_SERIES_INDEX = 1


def get_signal_colour(index: int) -> QColor:
    """Return the colour of a message's signal, which is never that of the heat map."""
    index %= len(get_theme().series) - 1
    return get_series_colour(index + (index >= _HEAT_SERIES_INDEX))


class BitGrid(QWidget):
    """One row per byte, with bit 7 on the left. `create_signal` returns a new drag's template."""

    signal_clicked = Signal(str)
    drag_moved = Signal(object)  # The SignalSpec under the pointer.
    drag_finished = Signal(object, object)  # The SignalSpec, and the name that it replaces or None.

    def __init__(self, create_signal: Callable[[], SignalSpec]) -> None:
        super().__init__()
        self._create_signal = create_signal
        self._byte_count = 0
        self._signals: Sequence[SignalSpec] = ()
        self._selected: SignalSpec | None = None
        self._data = b""
        self.flip_counts: Ints = np.zeros(0, np.int64)
        self._pressed_bit: int | None = None
        self._dragged: SignalSpec | None = None
        self.setCursor(Qt.CursorShape.CrossCursor)

    def set_signals(
        self, byte_count: int, signals: Sequence[SignalSpec], selected: SignalSpec | None
    ) -> None:
        self._byte_count, self._signals, self._selected = byte_count, signals, selected
        self.setMinimumSize(
            _INDEX_WIDTH + 8 * _MIN_CELL_WIDTH + _HEX_WIDTH,
            _HEADER_HEIGHT + byte_count * _MIN_CELL_HEIGHT + 2,
        )
        self.update()

    def set_data(self, data: bytes) -> None:
        if data != self._data:
            self._data = data
            self.update()

    def set_flip_counts(self, flip_counts: Ints) -> None:
        self.flip_counts = flip_counts
        self.update()

    def get_cell(self, bit: int) -> QRect:
        width = (self.width() - _INDEX_WIDTH - _HEX_WIDTH) // 8
        height = (self.height() - _HEADER_HEIGHT - 2) // max(self._byte_count, 1)
        height = min(max(height, _MIN_CELL_HEIGHT), _MAX_CELL_HEIGHT)
        left, top = _INDEX_WIDTH + (7 - bit % 8) * width, _HEADER_HEIGHT + bit // 8 * height
        return QRect(left, top, width, height)

    def _find_nearest_bit(self, position: QPoint) -> int:
        origin = self.get_cell(7)
        column = min(max((position.x() - origin.left()) // origin.width(), 0), 7)
        row = min(max((position.y() - origin.top()) // origin.height(), 0), self._byte_count - 1)
        return 8 * row + 7 - column

    def _list_visible_signals(self) -> list[tuple[int, SignalSpec]]:
        """Return the signals that share a frame with the selected one, each with its index."""
        pages = (signal for signal in (self._selected, *self._signals) if signal)
        page = next((signal for signal in pages if signal.multiplexer_values), None)
        return [
            (index, signal)
            for index, signal in enumerate(self._signals)
            if not (page and signal.multiplexer_values)
            or signal.name == page.multiplexer_name
            or (
                signal.multiplexer_name == page.multiplexer_name
                and page.multiplexer_values[0] in signal.multiplexer_values
            )
        ]

    def _find_signal(self, bit: int) -> SignalSpec | None:
        signals = [signal for _, signal in self._list_visible_signals() if bit in signal.bits]
        return min(signals, key=lambda signal: signal.length, default=None)

    def _is_resizing(self) -> bool:
        bits = self._selected.bits if self._selected in self._signals and self._selected else [-1]
        return self._pressed_bit in (bits[0], bits[-1])

    @override
    def mousePressEvent(self, event: QMouseEvent) -> None:
        position = event.position().toPoint()
        if event.button() == Qt.MouseButton.LeftButton and self._byte_count:
            bit = self._find_nearest_bit(position)
            self._pressed_bit = bit if self.get_cell(bit).contains(position) else None

    @override
    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        bit = self._find_nearest_bit(event.position().toPoint())
        if self._pressed_bit is None or (bit == self._pressed_bit and not self._dragged):
            return
        if self._selected and self._is_resizing():
            bits = self._selected.bits
            anchor = bits[-1] if self._pressed_bit == bits[0] else bits[0]
            dragged = select_bits(self._selected, anchor, bit, self._selected.byte_order)
        else:
            dragged = select_bits(self._create_signal(), self._pressed_bit, bit)
        if dragged != self._dragged:
            self._dragged = dragged
            self.update()
            self.drag_moved.emit(dragged)

    @override
    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        if (bit := self._pressed_bit) is None or event.button() != Qt.MouseButton.LeftButton:
            return
        dragged, is_resizing = self._dragged, self._is_resizing()
        self._pressed_bit = self._dragged = None
        if dragged:
            self.drag_finished.emit(dragged, dragged.name if is_resizing else None)
        elif signal := self._find_signal(bit):
            self.signal_clicked.emit(signal.name)
        else:
            self.drag_finished.emit(select_bits(self._create_signal(), bit, bit), None)
        self.update()

    @override
    def event(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent) and self._byte_count:
            bit = self._find_nearest_bit(event.pos())
            name = f"{signal.name}\n" if (signal := self._find_signal(bit)) else ""
            count = int(self.flip_counts[bit : bit + 1].sum())
            text = f"{name}Byte {bit // 8}, bit {bit % 8}: {count:,} changes in the plotted time"
            QToolTip.showText(event.globalPos(), format_tooltip(text), self)
            return True
        return super().event(event)

    @override
    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            self._draw_cells(painter)
            active = self._dragged or self._selected
            names = [signal.name for signal in self._signals]
            for index, signal in self._list_visible_signals():
                if not active or signal.name != active.name:
                    self._draw_outline(painter, signal, get_signal_colour(index), 2)
            if active:
                index = names.index(active.name) if active.name in names else len(names)
                self._draw_outline(painter, active, get_signal_colour(index), 4)

    def _draw_cells(self, painter: QPainter) -> None:
        theme, center = get_theme(), Qt.AlignmentFlag.AlignCenter
        heat = np.zeros(8 * self._byte_count)
        counts = self.flip_counts[: len(heat)]
        # Logarithmic, since each bit of a number changes about half as often as the one below it.
        heat[: len(counts)] = np.log1p(counts) / max(np.log1p(counts.max(initial=0)), 1e-9)
        for bit, level in enumerate(heat.tolist()):
            cell, byte = self.get_cell(bit), self._data[bit // 8 : bit // 8 + 1]
            colour = get_series_colour(_HEAT_SERIES_INDEX)
            colour.setAlphaF(0.1 + 0.55 * level**2 if level else 0)
            painter.fillRect(cell, QColor(theme.surface))
            painter.fillRect(cell, colour)
            painter.setPen(QColor(theme.border))
            painter.drawRect(cell)
            painter.setPen(QColor(theme.text if level else theme.muted_text))
            painter.drawText(cell, center, str(byte[0] >> bit % 8 & 1) if byte else "")
            painter.setPen(QColor(theme.muted_text))
            if bit < 8:
                painter.drawText(
                    QRect(cell.left(), 0, cell.width(), _HEADER_HEIGHT), center, str(bit)
                )
            if bit % 8 == 0:
                painter.drawText(
                    QRect(0, cell.top(), _INDEX_WIDTH, cell.height()), center, str(bit // 8)
                )
                hex_cell = QRect(cell.right() + 2, cell.top(), _HEX_WIDTH, cell.height())
                painter.drawText(hex_cell, center, byte.hex().upper())

    def _draw_outline(
        self, painter: QPainter, signal: SignalSpec, colour: QColor, width: int
    ) -> None:
        """Draw a border inside the signal's cells, and a mark on its most significant bit."""
        bits, region = signal.bits, QRegion()
        for bit in bits:
            region = region.united(self.get_cell(bit))
        interior = region
        for x, y in ((-width, -width), (-width, width), (width, -width), (width, width)):
            interior = interior.intersected(region.translated(x, y))
        painter.save()
        painter.setClipRegion(region.subtracted(interior))
        painter.fillRect(self.rect(), colour)
        painter.restore()
        if len(bits) > 1:
            corner, size = self.get_cell(bits[0]).topLeft(), width + 7
            painter.setPen(QPen(Qt.PenStyle.NoPen))
            painter.setBrush(colour)
            painter.drawPolygon([corner, corner + QPoint(size, 0), corner + QPoint(0, size)])
