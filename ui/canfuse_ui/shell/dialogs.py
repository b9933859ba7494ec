"""The settings, the shortcut sheet and the About box."""

import platform
from importlib import metadata

from PySide6.QtCore import Qt, qVersion
from PySide6.QtWidgets import (
    QComboBox,
    QDialog,
    QDialogButtonBox,
    QFormLayout,
    QGridLayout,
    QLabel,
    QLineEdit,
    QWidget,
)

from canfuse.labels.store import MAX_TAG_CHARACTERS, normalize_tag
from canfuse.signals.display import SPEED_UNITS
from canfuse.storage.home import get_home_directory
from canfuse_ui.common.settings import (
    SPEED_UNIT_KEY,
    TAG_HOTKEYS_KEY,
    THEME_KEY,
    THEME_TITLES,
    get_settings,
)
from canfuse_ui.common.widgets import (
    LayoutItem,
    create_column,
    create_form,
    create_heading,
    create_hint,
    create_label,
    create_row,
)

SHORTCUTS = {
    "Playback": {
        "Space": "Play or pause",
        "Left, Right": "One frame",
        "Shift+Left, Shift+Right": "Five seconds",
        "Page Up, Page Down": "Previous or next event",
        "Home": "To the start",
        "[ and ]": "Slower or faster",
        "F": "Full screen",
    },
    "Plots": {"A, B": "Set a cursor", "+ and -": "Zoom", "Z": "Show the whole drive"},
    "Editing": {
        "I, O": "Mark a label's start or end",
        "1 to 9": "Start or end a label with that key's tag",
        "Delete": "Remove the selected labels or drives",
        "Ctrl+Z, Ctrl+Shift+Z": "Undo or redo",
        "Enter": "Leave a text field",
    },
    "Window": {
        "Ctrl+1 to Ctrl+5": "Switch the page",
        "Ctrl+F": "Search all drives",
        "Ctrl+I, Ctrl+O": "Import files, or open a drive",
        "Ctrl+E": "Export",
        "F2": "Rename the selected drive",
    },
}


class _ClosableDialog(QDialog):
    def __init__(self, parent: QWidget, title: str, *items: LayoutItem) -> None:
        super().__init__(parent)
        self.setWindowTitle(title)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        buttons = QDialogButtonBox()
        buttons.addButton("Close", QDialogButtonBox.ButtonRole.RejectRole)
        buttons.rejected.connect(self.reject)
        layout = create_column(*items, buttons)
        layout.setContentsMargins(18, 16, 18, 14)
        layout.setSpacing(10)
        self.setLayout(layout)


class SettingsDialog(_ClosableDialog):
    """Stores each change at once."""

    def __init__(self, parent: QWidget) -> None:
        settings = get_settings()
        theme, speed_unit, hotkey_grid = QComboBox(), QComboBox(), QGridLayout()
        for name, title in THEME_TITLES.items():
            theme.addItem(title, name)
        theme.setCurrentIndex(theme.findData(settings.theme_name))
        speed_unit.addItems(SPEED_UNITS)
        speed_unit.setCurrentText(settings.speed_unit)
        tag_fields = [QLineEdit(tag, maxLength=MAX_TAG_CHARACTERS) for tag in settings.hotkey_tags]
        for index, field in enumerate(tag_fields):
            hotkey_grid.addLayout(create_row(str(index + 1), field), *divmod(index, 3))
        super().__init__(
            parent,
            "Settings",
            create_heading("Display"),
            create_form(("Theme", theme), ("Speed unit", speed_unit)),
            create_heading("Tag hotkeys"),
            create_hint("During playback, a key starts a label with its tag, and then ends it."),
            hotkey_grid,
            create_heading("Home directory"),
            create_hint(f"Drives and models are stored in {get_home_directory()}."),
        )
        self.theme, self.speed_unit, self.tag_fields = theme, speed_unit, tag_fields
        theme.currentIndexChanged.connect(
            lambda: settings.set_value(THEME_KEY, theme.currentData())
        )
        speed_unit.currentTextChanged.connect(lambda unit: settings.set_value(SPEED_UNIT_KEY, unit))
        for field in tag_fields:
            field.textEdited.connect(self._store_tags)

    def _store_tags(self) -> None:
        tags = [normalize_tag(field.text()) for field in self.tag_fields]
        get_settings().set_value(TAG_HOTKEYS_KEY, tags)


class ShortcutSheet(_ClosableDialog):
    def __init__(self, parent: QWidget) -> None:
        columns = QFormLayout(), QFormLayout()
        for section_index, (title, shortcuts) in enumerate(SHORTCUTS.items()):
            column, heading = columns[section_index // 2], create_heading(title)
            heading.setContentsMargins(0, 10 * (section_index % 2), 0, 0)
            column.setHorizontalSpacing(24)
            column.setVerticalSpacing(6)
            column.addRow(heading)
            for keys, action in shortcuts.items():
                column.addRow(create_label(keys, role="muted"), create_label(action))
        row = create_row(*columns)
        row.setSpacing(36)
        super().__init__(parent, "Keyboard shortcuts", row)


class AboutDialog(_ClosableDialog):
    def __init__(self, parent: QWidget) -> None:
        logo = QLabel(pixmap=parent.windowIcon().pixmap(72))
        text = create_column(
            create_heading(f"canfuse {metadata.version('canfuse')}", 1.5),
            "Aligns CAN logs with dashcam video, plays drives back and trains steering models.",
            create_hint(
                f"Python {platform.python_version()} and Qt {qVersion()} (PySide6, LGPL 3). "
                "Icons: Material Design Icons by Pictogrammers (Apache 2.0)."
            ),
        )
        row = create_row(logo, text)
        row.setSpacing(14)
        super().__init__(parent, "About canfuse", row)
