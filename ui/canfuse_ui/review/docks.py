"""A dockable panel whose content is created when it is first needed."""

from collections.abc import Callable
from functools import cached_property

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDockWidget, QFrame, QScrollArea, QToolButton, QWidget

from canfuse_ui.common.theme import get_icon
from canfuse_ui.common.widgets import call_with_error_dialog, create_heading, create_row


class PanelDock(QDockWidget):
    """Calls the panel's `activate_panel`, if it has one, each time the dock becomes visible."""

    def __init__(self, title: str, create_panel: Callable[[], QWidget]) -> None:
        super().__init__(title)
        self.setObjectName(title)
        self._create_panel = create_panel
        self.is_exposed = False  # Not closed, and not behind another tab.
        self._scroll_area = QScrollArea(widgetResizable=True)
        self._scroll_area.setFrameShape(QFrame.Shape.NoFrame)
        self._scroll_area.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self._scroll_area.setMinimumSize(260, 120)
        self.setWidget(self._scroll_area)
        float_button, close_button = QToolButton(), QToolButton()
        float_button.setIcon(get_icon("dock-window", "muted_text"))
        float_button.setToolTip("Float or dock. Drag the title to move the panel.")
        float_button.clicked.connect(lambda: self.setFloating(not self.isFloating()))
        close_button.setIcon(get_icon("close", "muted_text"))
        close_button.setToolTip("Close")
        close_button.clicked.connect(self.close)
        for button in (float_button, close_button):
            button.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        layout = create_row(create_heading(title), None, float_button, close_button)
        layout.setContentsMargins(9, 4, 4, 0)
        layout.setSpacing(0)
        title_bar = QWidget()
        title_bar.setLayout(layout)
        self.setTitleBarWidget(title_bar)
        self.visibilityChanged.connect(self._on_visibility_changed)

    @cached_property
    def panel(self) -> QWidget:
        self._scroll_area.setWidget(panel := self._create_panel())
        return panel

    @property
    def has_panel(self) -> bool:
        return self._scroll_area.widget() is not None

    def _on_visibility_changed(self, is_visible: bool) -> None:
        was_exposed, self.is_exposed = self.is_exposed, is_visible
        if is_visible and not was_exposed:
            call_with_error_dialog(self, lambda: getattr(self.panel, "activate_panel", bool)())
