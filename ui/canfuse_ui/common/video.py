"""Video display: a worker thread that renders the latest requested frame, and its widget."""

import threading
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from typing import Any, override

from PySide6.QtCore import QObject, QRectF, Qt, QThread, Signal
from PySide6.QtGui import QImage, QPainter, QPaintEvent, QResizeEvent
from PySide6.QtWidgets import QWidget

from canfuse.arrays import Image
from canfuse.errors import InputError, describe_error
from canfuse_ui.common.messages import format_message

_DEBOUNCE_S = 0.05


class FrameWorker(QThread):
    """Renders frames. A new request replaces the pending one, so scrubbing builds no queue."""

    frame_rendered = Signal(object, object)
    failed = Signal(object)

    def __init__(
        self,
        parent: QObject,
        render: Callable[[Any, int, int], Image | None],
        close: Callable[[], None] = lambda: None,
        render_preview: Callable[[Any, int, int], Image | None] = lambda *_: None,
        prefetch: Callable[[Any], Iterable[None]] = lambda _: (),
    ) -> None:
        """`render` takes a frame index or a time, and a size. `close` runs as the thread exits.

        The image from `render_preview` is emitted first, and alone while requests keep arriving.
        `prefetch` runs while the thread is idle, and a request interrupts it between its items.
        """
        super().__init__(parent)
        self._render, self._close, self._render_preview = render, close, render_preview
        self._prefetch = prefetch
        self._prefetch_position: float | None = None
        self._condition = threading.Condition()
        self._pending_request: tuple[float, int, int] | None = None
        self._is_stopping = False

    def request_frame(self, position: float, width: int, height: int) -> None:
        with self._condition:
            self._pending_request = (position, width, height)
            self._condition.notify()

    def request_prefetch(self, position: float) -> None:
        with self._condition:
            self._prefetch_position = position
            self._condition.notify()

    def stop(self) -> None:
        with self._condition:
            self._is_stopping = True
            self._condition.notify()
        self.wait()

    @override
    def run(self) -> None:
        with ExitStack() as stack:
            stack.callback(self._close)
            while request := self._pop_request():
                try:
                    if (image := self._render_preview(*request)) is not None:
                        self.frame_rendered.emit(request[0], image)
                    if image is None or not self._wait_for_request(_DEBOUNCE_S):
                        self.frame_rendered.emit(request[0], self._render(*request))
                except (InputError, OSError) as error:
                    self.failed.emit(describe_error(error))

    def _wait_for_request(self, timeout_s: float | None = None) -> bool:
        with self._condition:
            return bool(
                self._condition.wait_for(
                    lambda: self._pending_request or self._is_stopping, timeout_s
                )
            )

    def _prefetch_until_request(self) -> None:
        def has_work() -> bool:
            is_requested = self._pending_request or self._is_stopping
            return bool(is_requested) or self._prefetch_position is not None

        while True:
            with self._condition:
                self._condition.wait_for(has_work)
                if self._pending_request or self._is_stopping:
                    return
                position, self._prefetch_position = self._prefetch_position, None
            with suppress(InputError, OSError):  # A request for that frame reports the error.
                for _ in self._prefetch(position):
                    if has_work():
                        break

    def _pop_request(self) -> tuple[float, int, int] | None:
        self._prefetch_until_request()
        with self._condition:
            request, self._pending_request = self._pending_request, None
            return None if self._is_stopping else request


class VideoView(QWidget):
    resized = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.image: Image | None = None
        self.message = ""
        self.setMinimumSize(320, 180)
        self.setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)

    def get_size_px(self) -> tuple[int, int]:
        size = self.size() * self.devicePixelRatioF()
        return size.width(), size.height()

    def show_image(self, image: Image) -> None:
        self.image, self.message = image, ""
        self.update()

    def show_message(self, message: str) -> None:
        self.image, self.message = None, format_message(message)
        self.update()

    @override
    def resizeEvent(self, event: QResizeEvent) -> None:
        self.resized.emit()

    @override
    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), Qt.GlobalColor.black)
            if self.image is None:
                painter.setPen(Qt.GlobalColor.lightGray)
                flags = Qt.AlignmentFlag.AlignCenter | Qt.TextFlag.TextWordWrap
                painter.drawText(self.rect(), flags, self.message)
                return
            height, width = self.image.shape[:2]
            qt_image = QImage(
                self.image.data, width, height, 3 * width, QImage.Format.Format_RGB888
            )
            scale = min(self.width() / width, self.height() / height, 1 / self.devicePixelRatioF())
            target_rect = QRectF(0, 0, width * scale, height * scale)
            target_rect.translate(
                int((self.width() - target_rect.width()) / 2),
                int((self.height() - target_rect.height()) / 2),
            )
            painter.drawImage(target_rect, qt_image)
