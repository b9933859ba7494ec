"""Widget and layout factories that all pages use."""

import html
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, override

from PySide6.QtCore import Qt
from PySide6.QtGui import QAction, QImage, QKeySequence, QPainter, QPaintEvent, QPixmap, QShortcut
from PySide6.QtWidgets import (
    QAbstractItemView,
    QBoxLayout,
    QFileDialog,
    QFormLayout,
    QHBoxLayout,
    QHeaderView,
    QLabel,
    QLayout,
    QListWidget,
    QListWidgetItem,
    QMessageBox,
    QPushButton,
    QSizePolicy,
    QTableWidget,
    QTableWidgetItem,
    QVBoxLayout,
    QWidget,
)

from canfuse.arrays import Image
from canfuse.errors import InputError, describe_error
from canfuse.signals.display import get_display_name
from canfuse_ui.common.messages import format_message, join_messages
from canfuse_ui.common.theme import get_icon, get_theme

LayoutItem = QWidget | QLayout | str | None  # A str becomes a label, and None a spacer.
_MIN_VIEW_HEIGHT_PX = 72


class OutputFile(NamedTuple):
    path: Path
    overwrite: bool


def create_label(
    text: str = "",
    *,
    wrap: bool = False,
    role: Literal["muted", "warning", "error", "banner"] | None = None,
) -> QLabel:
    """Return a plain-text label: text from users' files must not be parsed as markup.

    `role` selects its colours in the style sheet.
    """
    label = QLabel(format_message(text), textFormat=Qt.TextFormat.PlainText, wordWrap=wrap)
    label.setProperty("role", role)
    return label


def create_hint(text: str = "") -> QLabel:
    """Return a wrapping label in the muted text colour."""
    return create_label(text, wrap=True, role="muted")


def format_tooltip(text: str) -> str:
    """Return rich text that displays `text` literally. Qt has no plain-text tooltips."""
    return f"<p style='white-space:pre'>{html.escape(text)}</p>"


def format_count(count: int, noun: str) -> str:
    """Return `count` and `noun`, which has a regular plural: "1 clip" or "2 clips"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def join_first_messages(messages: Sequence[str], max_count: int, separator: str = "\n") -> str:
    """Join the first `max_count` of `messages`, and state how many are omitted."""
    omitted_count = len(messages[max_count:])
    note = f"And {format_count(omitted_count, 'more warning')}." if omitted_count else ""
    return join_messages([*messages[:max_count], note], separator)


def create_heading(text: str = "", scale: float = 1.0) -> QLabel:
    label = create_label(text)
    font = label.font()
    font.setBold(True)
    font.setPointSizeF(font.pointSizeF() * scale)
    label.setFont(font)
    return label


def create_button(
    text: str,
    action: Callable[[], object],
    tooltip: str = "",
    *,
    icon: str = "",
    is_primary: bool = False,
) -> QPushButton:
    """Return a button that takes no focus on a click, so that Space still toggles playback."""
    button = QPushButton(text)
    button.setToolTip(tooltip)
    button.setProperty("primary", is_primary)
    if icon:
        button.setIcon(get_icon(icon, "accent_text" if is_primary else "text"))
    button.setFocusPolicy(Qt.FocusPolicy.TabFocus)
    button.clicked.connect(lambda: call_with_error_dialog(button, action))
    return button


def create_action(
    owner: QWidget, text: str, action: Callable[[], object], icon: str = "", shortcut: str = ""
) -> QAction:
    """Return a menu or toolbar action that shows a user error in a dialog."""
    result = QAction(text, owner)
    result.setShortcut(QKeySequence(shortcut))
    if icon:
        result.setIcon(get_icon(icon))
    result.triggered.connect(lambda: call_with_error_dialog(owner, action))
    return result


def make_shrinkable(*views: QWidget) -> None:
    """Let `views` share the remaining height, so that their panel needs no scroll bar."""
    for view in views:
        policy = QSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Ignored)
        policy.setVerticalStretch(1)
        view.setSizePolicy(policy)
        view.setMinimumHeight(_MIN_VIEW_HEIGHT_PX)


def set_context_menu(widget: QWidget, *actions: QAction) -> None:
    widget.setContextMenuPolicy(Qt.ContextMenuPolicy.ActionsContextMenu)
    widget.addActions(actions)


def add_shortcuts(owner: QWidget, actions: dict[str, Callable[[], object]]) -> None:
    for key, action in actions.items():
        shortcut = QShortcut(QKeySequence(key), owner)
        shortcut.activated.connect(lambda action=action: call_with_error_dialog(owner, action))


def call_with_error_dialog(parent: QWidget, action: Callable[[], object]) -> bool:
    """Call `action`, and show a user error in a dialog. Return whether it succeeded."""
    try:
        action()
    except (InputError, OSError) as error:
        show_error(parent, "canfuse", describe_error(error))
        return False
    return True


def show_error(parent: QWidget, title: str, message: str) -> None:
    """Open a dialog with `message`. A traceback in it is shown only on request."""
    text, header, frames = format_message(message).partition("Traceback (most recent call last):")
    box = QMessageBox(QMessageBox.Icon.Warning, title, text.strip(), parent=parent.window())
    box.setDetailedText(header + frames)
    box.setStandardButtons(QMessageBox.StandardButton.Ok)
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    box.open()


def request_output_file(
    parent: QWidget, stem: str, format_name: str, suffix: str
) -> OutputFile | None:
    """Show a save dialog. Return None if the user cancels it."""
    default_path = str(Path.home() / f"{stem}{suffix}")
    name = QFileDialog.getSaveFileName(
        parent, "Export", default_path, f"{format_name} (*{suffix})"
    )[0]
    # The dialog confirms overwriting only for the name as typed.
    has_suffix = name.lower().endswith(suffix)
    return OutputFile(Path(name if has_suffix else name + suffix), has_suffix) if name else None


def create_row(*items: LayoutItem) -> QBoxLayout:
    return _fill_layout(QHBoxLayout(), items)


def create_column(*items: LayoutItem) -> QBoxLayout:
    return _fill_layout(QVBoxLayout(), items)


def create_form(*rows: tuple[str, QWidget]) -> QFormLayout:
    layout = QFormLayout()
    for title, field in rows:
        layout.addRow(title, field)
    return layout


def wrap_in_widget(layout: QLayout) -> QWidget:
    widget = QWidget()
    layout.setContentsMargins(0, 0, 0, 0)
    widget.setLayout(layout)
    return widget


def to_pixmap(image: Image) -> QPixmap:
    height, width = image.shape[:2]
    return QPixmap.fromImage(
        QImage(image.data, width, height, 3 * width, QImage.Format.Format_RGB888)
    )


class TextTableWidget(QTableWidget):
    """A read-only table of plain text with row selection. It shows `empty_text` without rows."""

    empty_text = ""

    def __init__(self, *header: str, expanding_column: int = -1) -> None:
        super().__init__(0, len(header))
        self.setHorizontalHeaderLabels(header)
        self._expanding_column = expanding_column % len(header)
        self.horizontalHeader().setSectionResizeMode(
            self._expanding_column, QHeaderView.ResizeMode.Stretch
        )
        self.horizontalHeader().setHighlightSections(False)
        self.horizontalHeader().setDefaultAlignment(Qt.AlignmentFlag.AlignLeft)
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 8)
        self.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        self.setEditTriggers(QAbstractItemView.EditTrigger.NoEditTriggers)
        self.setShowGrid(False)
        self.setWordWrap(False)

    def set_rows(self, rows: Sequence[Sequence[str]]) -> None:
        self.setRowCount(len(rows))
        for row_index, cells in enumerate(rows):
            for column_index, text in enumerate(cells):
                self.setItem(row_index, column_index, QTableWidgetItem(text))
        self.fit_columns()

    def fit_columns(self) -> None:
        for column_index in set(range(self.columnCount())) - {self._expanding_column}:
            self.resizeColumnToContents(column_index)
            self.setColumnWidth(column_index, self.columnWidth(column_index) + 6)

    def get_cell(self, row_index: int, column_index: int) -> QTableWidgetItem:
        item = self.item(row_index, column_index)
        assert item
        return item

    def get_selected_rows(self) -> list[int]:
        return sorted(index.row() for index in self.selectionModel().selectedRows())

    @override
    def paintEvent(self, event: QPaintEvent) -> None:
        super().paintEvent(event)
        if not self.rowCount():
            paint_empty_text(self, self.empty_text)


class CheckableList(QListWidget):
    """A list of names with checkboxes. `annotations` are displayed after the names."""

    empty_text = ""

    def __init__(self) -> None:
        super().__init__()
        self.setUniformItemSizes(True)
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)

    def set_items(
        self,
        names: Iterable[str],
        checked: Iterable[str],
        annotations: dict[str, str] | None = None,
    ) -> None:
        checked = set(checked)
        self.blockSignals(True)
        self.clear()
        for name in names:
            title, annotation = get_display_name(name), (annotations or {}).get(name, "")
            item = QListWidgetItem(f"{title}  {annotation}".strip(), self)
            item.setToolTip(format_tooltip(name))
            item.setData(Qt.ItemDataRole.UserRole, name)
            item.setCheckState(
                Qt.CheckState.Checked if name in checked else Qt.CheckState.Unchecked
            )
        self.blockSignals(False)

    def get_items(self) -> dict[str, QListWidgetItem]:
        items = map(self.item, range(self.count()))
        return {item.data(Qt.ItemDataRole.UserRole): item for item in items}

    def get_checked_names(self) -> list[str]:
        entries = self.get_items().items()
        return [name for name, item in entries if item.checkState() == Qt.CheckState.Checked]

    @override
    def paintEvent(self, event: QPaintEvent) -> None:
        super().paintEvent(event)
        if not self.count():
            paint_empty_text(self, self.empty_text)


def paint_empty_text(view: QAbstractItemView, text: str) -> None:
    """Paint `text`, which says what to do next, in the middle of an empty `view`."""
    with QPainter(view.viewport()) as painter:
        painter.setPen(get_theme().muted_text)
        flags = Qt.AlignmentFlag.AlignCenter | Qt.TextFlag.TextWordWrap
        painter.drawText(view.viewport().rect().adjusted(16, 0, -16, 0), flags, text)


def _fill_layout(layout: QBoxLayout, items: Sequence[LayoutItem]) -> QBoxLayout:
    for item in items:
        if item is None:
            layout.addStretch()
        elif isinstance(item, QLayout):
            layout.addLayout(item)
        else:
            layout.addWidget(create_label(item) if isinstance(item, str) else item)
    return layout
