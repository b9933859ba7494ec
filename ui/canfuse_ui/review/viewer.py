"""The upper half of the player, which can fill the screen: the views and the transport."""

from typing import override

from PySide6.QtCore import Qt
from PySide6.QtGui import QCloseEvent, QKeyEvent
from PySide6.QtWidgets import QWidget

from canfuse_ui.common.video import VideoView
from canfuse_ui.common.widgets import create_column, create_row
from canfuse_ui.review.scene_view import SceneView
from canfuse_ui.review.session import ReviewSession
from canfuse_ui.review.transport import Transport


class Viewer(QWidget):
    def __init__(self, session: ReviewSession) -> None:
        super().__init__()
        self.video = VideoView()
        self.scene = SceneView(session)
        self.transport = Transport(session, self.toggle_full_screen)
        views = create_row(self.video, self.scene)
        views.setStretchFactor(self.video, 7)
        views.setStretchFactor(self.scene, 2)
        layout = create_column(views, self.transport)
        layout.setStretchFactor(views, 1)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(3)
        self.setLayout(layout)

    def toggle_full_screen(self) -> None:
        """Become a window of its own, or return to the parent's layout."""
        screen = self.screen()
        if self.isWindow():
            self.setWindowState(Qt.WindowState.WindowNoState)
            self.setWindowFlag(Qt.WindowType.Window, on=False)
            self.show()
        else:
            self.setWindowFlag(Qt.WindowType.Window)
            self.setGeometry(screen.geometry())
            self.showFullScreen()
        self.activateWindow()

    @override
    def keyPressEvent(self, event: QKeyEvent) -> None:
        if self.isWindow() and event.key() == Qt.Key.Key_Escape:
            self.toggle_full_screen()
        else:
            super().keyPressEvent(event)

    @override
    def closeEvent(self, event: QCloseEvent) -> None:
        event.ignore()
        if self.isWindow():
            self.toggle_full_screen()
