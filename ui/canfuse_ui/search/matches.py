"""The matches of a search as a grid of thumbnails, which load when they become visible."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, override

import numpy as np
from PySide6.QtCore import (
    QAbstractListModel,
    QModelIndex,
    QPersistentModelIndex,
    QPoint,
    QPointF,
    QRect,
    QRectF,
    QSize,
    Qt,
)
from PySide6.QtGui import QColor, QPainter, QPaintEvent, QPen
from PySide6.QtWidgets import QListView, QStyle, QStyledItemDelegate, QStyleOptionViewItem

from canfuse.arrays import Image
from canfuse.errors import USER_ERRORS
from canfuse.progress import Progress
from canfuse.search.actions import read_match_thumbnail
from canfuse.search.matching import SearchMatch
from canfuse.signals.display import format_clock_time, get_display_name
from canfuse.signals.series import Signal
from canfuse_ui.common.jobs import JobThread
from canfuse_ui.common.theme import get_theme
from canfuse_ui.common.thumbnail import render_thumbnail
from canfuse_ui.common.widgets import paint_empty_text

_THUMBNAIL_SIZE = QSize(224, 126)
_PADDING_PX = 6
_MAX_CACHED_THUMBNAILS = 300
_MAX_PENDING_THUMBNAILS = 100
type _Index = QModelIndex | QPersistentModelIndex
type _Thumbnail = Image | Signal | None
_ROOT_INDEX = QModelIndex()


class _MatchModel(QAbstractListModel):
    matches: Sequence[SearchMatch] = ()

    @override
    def rowCount(self, parent: _Index = _ROOT_INDEX) -> int:
        return 0 if parent.isValid() else len(self.matches)

    @override
    def data(self, index: _Index, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        match = self.matches[index.row()]
        if role != Qt.ItemDataRole.DisplayRole:
            return None
        duration_s = match.end_s - match.start_s
        duration = f"{duration_s:.2g} s" if duration_s < 60 else f"{duration_s / 60:,.1f} min"
        return f"At {format_clock_time(match.offset_s)}, for {duration}"


class _MatchDelegate(QStyledItemDelegate):
    def __init__(self, grid: MatchGrid) -> None:
        super().__init__(grid)
        self._grid = grid

    @override
    def sizeHint(self, option: QStyleOptionViewItem, index: _Index) -> QSize:
        text_height_px = 2 * self._grid.fontMetrics().height() + _PADDING_PX
        return _THUMBNAIL_SIZE + QSize(2 * _PADDING_PX, 2 * _PADDING_PX + text_height_px)

    @override
    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: _Index) -> None:
        grid, theme = self._grid, get_theme()
        match, metrics = grid.get_match(index.row()), grid.fontMetrics()
        painter.save()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setPen(Qt.PenStyle.NoPen)
        if option.state & QStyle.StateFlag.State_Selected:
            painter.setBrush(QColor(theme.selection))
            painter.drawRoundedRect(option.rect, 8, 8)
        left, top = option.rect.left() + _PADDING_PX, option.rect.top() + _PADDING_PX
        thumbnail = grid.request_thumbnail(match)
        if isinstance(thumbnail, Signal) and len(thumbnail) > 1:
            _paint_curve(painter, QRect(QPoint(left, top), _THUMBNAIL_SIZE), thumbnail, match)
        else:
            image = None if isinstance(thumbnail, Signal) else thumbnail
            painter.drawPixmap(left, top, render_thumbnail(image, _THUMBNAIL_SIZE))
        width = _THUMBNAIL_SIZE.width()
        line = QRect(left, top + _THUMBNAIL_SIZE.height() + _PADDING_PX, width, metrics.height())
        painter.setPen(theme.text)
        painter.drawText(line, metrics.elidedText(match.drive, Qt.TextElideMode.ElideMiddle, width))
        line.translate(0, metrics.height())
        painter.setPen(theme.muted_text)
        painter.drawText(line, index.data())
        if match.estimated_signals:
            painter.setPen(theme.warning)
            painter.drawText(line, Qt.AlignmentFlag.AlignRight, "estimated")
        painter.restore()


def _paint_curve(painter: QPainter, bounds: QRect, signal: Signal, match: SearchMatch) -> None:
    """Paint `signal` with its name, and shade the interval of `match`."""
    theme, line_height = get_theme(), painter.fontMetrics().height()
    painter.setBrush(QColor(theme.window))
    painter.drawRoundedRect(bounds, 5, 5)
    area = bounds.adjusted(8, line_height + 10, -8, -8)
    times_s = np.append(signal.time_s, (match.start_s, match.end_s))
    *x_px, start_px, end_px = np.interp(
        times_s, signal.time_s[[0, -1]], (area.left(), area.right())
    )
    values = signal.values.astype(np.float64)
    y_px = np.interp(
        values, (values.min(), max(values.max(), values.min() + 1e-9)), (area.bottom(), area.top())
    )
    shaded = QRectF(start_px, area.top(), max(end_px - start_px, 2), area.height())
    painter.fillRect(shaded, QColor(theme.selection))
    painter.setPen(QPen(QColor(theme.accent), 1.5))
    painter.drawPolyline([QPointF(x, y) for x, y in zip(x_px, y_px, strict=True)])
    painter.setPen(theme.muted_text)
    painter.drawText(
        bounds.adjusted(8, 5, -8, 0), Qt.TextFlag.TextSingleLine, get_display_name(signal.name)
    )


class MatchGrid(QListView):
    def __init__(self) -> None:
        super().__init__(viewMode=QListView.ViewMode.IconMode, uniformItemSizes=True, spacing=4)
        self.empty_text = self._signal_name = ""
        self.thumbnails: dict[SearchMatch, _Thumbnail] = {}
        self._pending_matches: list[SearchMatch] = []  # The last one loads next.
        self._is_loading = False
        self._model = _MatchModel(self)
        self.setModel(self._model)
        self.setItemDelegate(_MatchDelegate(self))
        self.setMovement(QListView.Movement.Static)
        self.setResizeMode(QListView.ResizeMode.Adjust)
        self.setSelectionMode(QListView.SelectionMode.ExtendedSelection)
        self.verticalScrollBar().setSingleStep(30)

    def set_matches(self, matches: Sequence[SearchMatch], signal_name: str = "") -> None:
        """Show `matches`. A match without video shows the curve of `signal_name`."""
        self._signal_name = signal_name
        self._model.beginResetModel()
        self._model.matches, self._pending_matches, self.thumbnails = matches, [], {}
        self._model.endResetModel()

    def get_match(self, row_index: int) -> SearchMatch:
        return self._model.matches[row_index]

    def get_target_matches(self) -> list[SearchMatch]:
        """Return the selected matches, or all of them if none is selected."""
        rows = sorted(index.row() for index in self.selectedIndexes())
        return list(map(self.get_match, rows) if rows else self._model.matches)

    def request_thumbnail(self, match: SearchMatch) -> _Thumbnail:
        """Return the thumbnail if it is loaded, and otherwise start to load it."""
        if match not in self.thumbnails and match not in self._pending_matches:
            self._pending_matches = [*self._pending_matches[-_MAX_PENDING_THUMBNAILS:], match]
            self._load_next_thumbnail()
        return self.thumbnails.get(match)

    @override
    def paintEvent(self, event: QPaintEvent) -> None:
        super().paintEvent(event)
        if not self._model.matches:
            paint_empty_text(self, self.empty_text)

    def _load_next_thumbnail(self) -> None:
        if self._is_loading or not self._pending_matches:
            return
        match, self._is_loading = self._pending_matches.pop(), True
        self.thumbnails[match] = None
        width_px = round(_THUMBNAIL_SIZE.width() * self.devicePixelRatioF())

        def load_thumbnail(_: Progress) -> tuple[SearchMatch, _Thumbnail]:
            with suppress(*USER_ERRORS):
                return match, read_match_thumbnail(match, self._signal_name, width_px)
            return match, None

        job = JobThread(self, load_thumbnail)
        job.succeeded.connect(self._on_thumbnail_loaded)
        job.finished.connect(self._on_loading_ended)
        job.start()

    def _on_thumbnail_loaded(self, result: tuple[SearchMatch, _Thumbnail]) -> None:
        if result[0] in self.thumbnails:  # Otherwise it belongs to an earlier search.
            self.thumbnails[result[0]] = result[1]
        if len(self.thumbnails) > _MAX_CACHED_THUMBNAILS:
            del self.thumbnails[next(iter(self.thumbnails))]
        self.viewport().update()

    def _on_loading_ended(self) -> None:
        self._is_loading = False
        self._load_next_thumbnail()
