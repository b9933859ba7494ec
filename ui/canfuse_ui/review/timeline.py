"""The whole drive as one bar: clips, gaps, stops, labels, trim, range and playback position."""

import math
from typing import override

from PySide6.QtCore import QEvent, QLineF, QPoint, QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QBrush, QColor, QMouseEvent, QPainter, QPaintEvent, QPen
from PySide6.QtWidgets import QLabel, QSizePolicy, QWidget

from canfuse.playback.coverage import VideoCoverage, compute_video_coverage
from canfuse_ui.common.plots import CURSOR_COLOUR, get_tag_colour, with_alpha
from canfuse_ui.common.ticks import compute_time_ticks
from canfuse_ui.common.widgets import format_count, to_pixmap
from canfuse_ui.review.session import ReviewSession

type _Interval = tuple[float, float]
type _Lane = tuple[int, int]  # Top and height in pixels.

_STOP_COLOUR = QColor(240, 170, 40)
_VIDEO_COLOUR = QColor(70, 130, 200)
_MARKER_COLOUR = QColor(60, 200, 120)
_UNALIGNED_BRUSH = QBrush(QColor(215, 120, 20), Qt.BrushStyle.DiagCrossPattern)
_TRIM_BRUSH = QBrush(CURSOR_COLOUR, Qt.BrushStyle.BDiagPattern)
_LABEL_LANE, _VIDEO_LANE, _STOP_LANE = (1, 7), (10, 16), (22, 4)
_TICKS_TOP_PX = 26
_MARGIN_PX = 8
_HANDLE_RADIUS_PX = 6


class TimelineBar(QWidget):
    frame_hovered = Signal(int)  # The index of the frame under the pointer.

    def __init__(self, session: ReviewSession) -> None:
        super().__init__()
        self._session, self._clock = session, session.clock
        self.coverage = VideoCoverage([], [], 0)
        self._cursor_px = -1
        self._dragged_handle: int | None = None  # 0 for the start handle, 1 for the end.
        self.preview = QLabel(self, Qt.WindowType.ToolTip)
        self.setFixedHeight(_TICKS_TOP_PX + 3 + self.fontMetrics().height())
        self.setMouseTracking(True)
        self.setAccessibleName("Timeline")
        session.clock.position_changed.connect(self._on_position_changed)
        session.clock.range_changed.connect(self.update)
        session.labels_changed.connect(self.update)
        session.reloaded.connect(self._on_reloaded)
        self._on_reloaded()

    def to_x(self, time_s: float) -> float:
        start_s, end_s = self._clock.span_s
        fraction = min(max((time_s - start_s) / max(end_s - start_s, 1e-9), 0), 1)
        return _MARGIN_PX + (self.width() - 2 * _MARGIN_PX) * fraction

    def to_time_s(self, x: float) -> float:
        start_s, end_s = self._clock.span_s
        fraction = min(max((x - _MARGIN_PX) / (self.width() - 2 * _MARGIN_PX), 0), 1)
        return start_s + (end_s - start_s) * fraction

    @override
    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._dragged_handle = self._find_handle(event.position().x())
        self.preview.hide()
        if self._dragged_handle is None:
            self._clock.seek(self.to_time_s(event.position().x()))

    @override
    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        x = event.position().x()
        if not event.buttons():
            self._show_hover_preview(x)
            return
        self._clock.seek(time_s := self.to_time_s(x))
        start_s, end_s = self._clock.range_s
        if self._dragged_handle == 0 and time_s < end_s:
            self._clock.select_range(start_s=time_s)
        elif self._dragged_handle == 1 and time_s > start_s:
            self._clock.select_range(end_s=time_s)

    @override
    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        self._dragged_handle = None

    @override
    def leaveEvent(self, event: QEvent) -> None:
        self.preview.hide()

    @override
    def paintEvent(self, event: QPaintEvent) -> None:
        session, clock, palette = self._session, self._clock, self.palette()
        with QPainter(self) as painter:

            def draw_interval(interval: _Interval, lane: _Lane, colour: QColor | QBrush) -> None:
                if not math.isnan(sum(interval)):
                    left, right = sorted(map(self.to_x, interval))
                    width = max(right - left - 1, 2)
                    painter.fillRect(QRectF(left, lane[0], width, lane[1]), colour)

            draw_interval(clock.span_s, _VIDEO_LANE, palette.mid())
            for interval in self.coverage.unaligned_s:
                draw_interval(interval, _VIDEO_LANE, _UNALIGNED_BRUSH)
            for interval in self.coverage.aligned_s:
                draw_interval(interval, _VIDEO_LANE, _VIDEO_COLOUR)
            for stop in session.playback.stops:
                draw_interval(stop, _STOP_LANE, _STOP_COLOUR)
            for label in session.labels:
                draw_interval((label.start_s, label.end_s), _LABEL_LANE, get_tag_colour(label.tag))
            for marker_s in session.playback.markers_s:
                draw_interval((marker_s, marker_s), _VIDEO_LANE, _MARKER_COLOUR)
            if session.label_start_s is not None:
                draw_interval((session.label_start_s, clock.time_s), _LABEL_LANE, palette.text())
            dimming_colour = with_alpha(palette.window().color(), 190)
            for edge_s, bound_s in zip(clock.span_s, clock.range_s, strict=True):
                draw_interval((edge_s, bound_s), _VIDEO_LANE, dimming_colour)
                painter.fillRect(QRectF(self.to_x(bound_s) - 2, 8, 4, 20), palette.text())
            for edge_s, bound_s in zip(clock.span_s, session.playback.trim_range_s, strict=True):
                if edge_s != bound_s:
                    draw_interval((edge_s, bound_s), _VIDEO_LANE, _TRIM_BRUSH)
            self._paint_ticks(painter)
            x = self.to_x(clock.time_s)
            painter.setPen(QPen(CURSOR_COLOUR, 2))
            painter.drawLine(QPointF(x, 1), QPointF(x, _TICKS_TOP_PX + 3))

    def _paint_ticks(self, painter: QPainter) -> None:
        start_s, end_s = self._clock.span_s
        painter.setPen(self.palette().placeholderText().color())
        for time_s, text in compute_time_ticks(start_s, end_s, start_s, self.width() / 70):
            x, width = self.to_x(time_s), self.fontMetrics().horizontalAdvance(text)
            painter.drawLine(QLineF(x, _TICKS_TOP_PX, x, _TICKS_TOP_PX + 3))
            left = min(max(x - width / 2, 0), self.width() - width)
            painter.drawText(QPointF(left, _TICKS_TOP_PX + 3 + self.fontMetrics().ascent()), text)

    def _find_handle(self, x: float) -> int | None:
        handles = enumerate(self._clock.range_s)
        return next(
            (
                handle_index
                for handle_index, time_s in handles
                if abs(self.to_x(time_s) - x) <= _HANDLE_RADIUS_PX
            ),
            None,
        )

    def _show_hover_preview(self, x: float) -> None:
        is_handle = self._find_handle(x) is not None
        self.setCursor(
            Qt.CursorShape.SizeHorCursor if is_handle else Qt.CursorShape.PointingHandCursor
        )
        frame_index = self._session.playback.find_frame_index(self.to_time_s(x))
        image = None
        if frame_index is not None:
            self.frame_hovered.emit(frame_index)
            image = self._session.playback.get_thumbnail(frame_index)
        if image is not None:
            self.preview.setPixmap(to_pixmap(image))
            self.preview.adjustSize()
            corner = QPoint(int(x) - self.preview.width() // 2, -self.preview.height() - 4)
            self.preview.move(self.mapToGlobal(corner))
        self.preview.setVisible(image is not None)

    def _on_reloaded(self) -> None:
        self.coverage = compute_video_coverage(self._session.playback)
        self.update()

    def _on_position_changed(self, time_s: float) -> None:
        if (cursor_px := round(self.to_x(time_s))) != self._cursor_px:
            self._cursor_px = cursor_px
            self.update()


class TimelineLegend(QWidget):
    """Names the colours that the timeline shows for this drive, as far as they fit."""

    def __init__(self, session: ReviewSession, timeline: TimelineBar) -> None:
        super().__init__()
        self._session, self._timeline = session, timeline
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Preferred)
        session.labels_changed.connect(self.update)
        session.reloaded.connect(self.update)

    def list_entries(self) -> list[tuple[str, QColor | QBrush]]:
        playback, coverage = self._session.playback, self._timeline.coverage
        clip_count = coverage.unaligned_clip_count
        unaligned_text = (
            f"{format_count(clip_count, 'clip')} not aligned" if clip_count else "Not aligned"
        )
        candidates: list[tuple[object, str, QColor | QBrush]] = [
            (coverage.unaligned_s or clip_count, unaligned_text, _UNALIGNED_BRUSH),
            (coverage.aligned_s, "Video", _VIDEO_COLOUR),
            (playback.stops, "Standstill", _STOP_COLOUR),
            (playback.markers_s, "Marker", _MARKER_COLOUR),
            (playback.trim_range_s != playback.span_s, "Trimmed off", _TRIM_BRUSH),
        ]
        tags = sorted({label.tag for label in self._session.labels})
        entries = [(text, brush) for is_shown, text, brush in candidates if is_shown]
        return [*entries, *((tag, get_tag_colour(tag)) for tag in tags)]

    @override
    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.setPen(self.palette().placeholderText().color())
            x = 12
            for text, brush in self.list_entries():
                width = self.fontMetrics().horizontalAdvance(text)
                if x + 16 + width > self.width():
                    break
                painter.fillRect(QRectF(x, self.height() / 2 - 6, 12, 12), brush)
                text_rect = QRectF(x + 16, 0, width + 1, self.height())
                painter.drawText(text_rect, Qt.AlignmentFlag.AlignVCenter, text)
                x += width + 28
