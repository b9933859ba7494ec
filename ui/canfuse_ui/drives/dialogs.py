"""The dialogs that precede renaming and deleting drives."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QInputDialog, QMessageBox, QWidget

from canfuse_ui.common.widgets import call_with_error_dialog


def request_drive_name(
    parent: QWidget, directory: Path, on_accepted: Callable[[str], None]
) -> None:
    dialog = QInputDialog(parent)
    dialog.setWindowTitle("Rename the drive")
    dialog.setLabelText("Name")
    dialog.setTextValue(directory.name)
    dialog.setOkButtonText("Rename")
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    dialog.resize(380, 0)
    dialog.textValueSelected.connect(
        lambda name: call_with_error_dialog(parent, partial(on_accepted, name))
    )
    dialog.open()


def confirm_deletion(
    parent: QWidget, directories: Sequence[Path], on_accepted: Callable[[], None]
) -> None:
    subject = f"“{directories[0].name}”" if len(directories) == 1 else f"{len(directories)} drives"
    box = QMessageBox(parent)
    box.setWindowTitle("Move to the trash")
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.setText(f"Move {subject} to the trash, with the labels and the copied files?")
    box.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    box.addButton("Cancel", QMessageBox.ButtonRole.RejectRole)
    button = box.addButton("Move to the trash", QMessageBox.ButtonRole.AcceptRole)
    button.clicked.connect(lambda: call_with_error_dialog(parent, on_accepted))
    box.open()
