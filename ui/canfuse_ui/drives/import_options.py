"""Options for the next import, which resolve ambiguities that an import reports."""

from PySide6.QtCore import QLocale
from PySide6.QtGui import QDoubleValidator
from PySide6.QtWidgets import QLineEdit, QWidget

from canfuse.errors import InputError
from canfuse.jobs.functions import ImportArguments
from canfuse_ui.common.widgets import create_row


class ImportOptions(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.camera = QLineEdit(placeholderText="automatic")
        self.encoding = QLineEdit(placeholderText="UTF-8")
        self.units = QLineEdit(placeholderText="Time=ms; Speed=km/h")
        self.log_offset = QLineEdit(placeholderText="seconds")
        validator = QDoubleValidator(self)
        validator.setLocale(QLocale.c())
        self.log_offset.setValidator(validator)
        layout = create_row(
            *("Forward camera", self.camera, "Text encoding", self.encoding),
            *("Units", self.units, "Log offset", self.log_offset),
        )
        layout.setContentsMargins(0, 0, 0, 0)
        self.setLayout(layout)

    def get_options(self) -> ImportArguments:
        """Return the keyword arguments for `import_files`. Raises InputError for invalid text."""
        assignments = [
            text.rpartition("=") for text in self.units.text().split(";") if text.strip()
        ]
        if not all(separator for _, separator, _ in assignments):
            raise InputError("Units takes NAME=UNIT pairs, separated by semicolons.")
        offset_text = self.log_offset.text()
        try:
            log_offset_s = float(offset_text) if offset_text else None
        except ValueError as error:
            raise InputError(f"Log offset '{offset_text}' is not a number of seconds.") from error
        return {
            "camera": self.camera.text().strip() or None,
            "encoding": self.encoding.text().strip() or None,
            "units": {name.strip(): unit.strip() for name, _, unit in assignments},
            "log_offset_s": log_offset_s,
        }

    def clear_fields(self) -> None:
        for field in (self.camera, self.encoding, self.units, self.log_offset):
            field.clear()
