"""A vertical toolbar of labelled icons, for the window's pages and the Review page's panels."""

from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QAction
from PySide6.QtWidgets import QSizePolicy, QToolBar, QWidget


class NavigationBar(QToolBar):
    def __init__(self, object_name: str) -> None:
        super().__init__(movable=False, iconSize=QSize(22, 22))
        self.setObjectName(object_name)
        self.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextUnderIcon)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.PreventContextMenu)

    def add_button(self, action: QAction) -> None:
        self.addAction(action)
        button = self.widgetForAction(action)
        button.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)

    def add_spacer(self) -> None:
        spacer = QWidget()
        spacer.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)
        self.addWidget(spacer)

    def get_action(self, text: str) -> QAction:
        return next(action for action in self.actions() if action.iconText() == text)
