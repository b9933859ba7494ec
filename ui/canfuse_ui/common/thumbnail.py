"""Thumbnails with rounded corners, for the library and for search results."""

from PySide6.QtCore import QRect, QSize, Qt
from PySide6.QtGui import QColor, QPainter, QPainterPath, QPixmap
from PySide6.QtWidgets import QApplication

from canfuse.arrays import Image
from canfuse_ui.common.theme import get_icon, get_theme
from canfuse_ui.common.widgets import to_pixmap


def render_thumbnail(image: Image | None, size: QSize, icon: str = "chart-line") -> QPixmap:
    """Return `image` cropped to `size` logical pixels, or `icon` if there is no image."""
    pixel_ratio = QApplication.primaryScreen().devicePixelRatio()
    pixmap = QPixmap(size * pixel_ratio)
    pixmap.setDevicePixelRatio(pixel_ratio)
    pixmap.fill(Qt.GlobalColor.transparent)
    bounds, outline = QRect(0, 0, size.width(), size.height()), QPainterPath()
    outline.addRoundedRect(bounds, 5, 5)
    with QPainter(pixmap) as painter:
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
        painter.fillPath(outline, QColor(get_theme().window))
        if image is None:
            target = QRect(0, 0, size.height() // 2, size.height() // 2)
            target.moveCenter(bounds.center())
            get_icon(icon, "muted_text").paint(painter, target)
        else:
            source = to_pixmap(image)
            target = QRect(bounds)
            target.setSize(
                source.size().scaled(size, Qt.AspectRatioMode.KeepAspectRatioByExpanding)
            )
            target.moveCenter(bounds.center())
            painter.setCompositionMode(QPainter.CompositionMode.CompositionMode_SourceIn)
            painter.drawPixmap(target, source)
    return pixmap
