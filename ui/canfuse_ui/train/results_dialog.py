"""A dialog with metric tables and a link to the output files."""

from pathlib import Path

from PySide6.QtCore import Qt, QUrl
from PySide6.QtGui import QDesktopServices
from PySide6.QtWidgets import QDialog, QWidget

from canfuse.ml.reports.summary import ResultSummary
from canfuse_ui.common.widgets import (
    TextTableWidget,
    create_button,
    create_column,
    create_label,
    create_row,
)

_MAX_VISIBLE_ROWS = 12


class ResultsDialog(QDialog):
    def __init__(
        self, parent: QWidget, title: str, results: ResultSummary, output_path: Path
    ) -> None:
        super().__init__(parent)
        self.output_path = output_path
        self.tables = [TextTableWidget(*header) for header, *_ in results.tables]
        for table, (_, *rows) in zip(self.tables, results.tables, strict=True):
            table.set_rows(rows)
            row_height_px = table.verticalHeader().defaultSectionSize()
            table.setFixedHeight((min(len(rows), _MAX_VISIBLE_ROWS) + 1) * row_height_px + 6)
        path_label = create_label(str(output_path), wrap=True)
        path_label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        open_button = create_button(
            "Open the folder" if output_path.is_dir() else "Open the report",
            lambda: QDesktopServices.openUrl(QUrl.fromLocalFile(output_path)),
        )
        footer = create_row(path_label, open_button, create_button("Close", self.accept))
        footer.setStretch(0, 1)
        warning_labels = (create_label(text, wrap=True) for text in results.notices)
        self.setLayout(
            create_column(
                create_label(results.headline), *self.tables, *warning_labels, None, footer
            )
        )
        self.setMinimumWidth(760)
        self.setWindowTitle(title)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
