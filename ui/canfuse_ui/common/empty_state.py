"""The content of an empty view, which says what to do next."""

from PySide6.QtCore import QSize, Qt
from PySide6.QtWidgets import QFrame, QToolButton, QWidget

from canfuse_ui.common.theme import get_icon
from canfuse_ui.common.widgets import create_column, create_heading, create_hint, create_row

_TEXT_WIDTH_PX = 520


class EmptyState(QFrame):
    def __init__(self, icon: str, title: str, text: str, *rows: list[QWidget]) -> None:
        """Each of `rows` is a centred row of widgets below the text."""
        super().__init__()
        image = QToolButton()
        image.setIcon(get_icon(icon, "accent"))
        image.setIconSize(QSize(64, 64))
        image.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        image.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.title, self.text = create_heading(title, 1.6), create_hint(text)
        self.text.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.text.setFixedWidth(_TEXT_WIDTH_PX)
        all_rows: list[list[QWidget]] = [[image], [self.title], [self.text], *rows]
        layout = create_column(None, *(create_row(None, *row, None) for row in all_rows), None)
        layout.setSpacing(12)
        self.setLayout(layout)
