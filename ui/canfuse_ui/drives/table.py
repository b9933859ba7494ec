"""The table of drives, with sorting and filtering."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, override

from PySide6.QtCore import QEvent, QItemSelectionModel, QSignalBlocker, QSize, Qt
from PySide6.QtGui import QColor, QIcon

from canfuse.signals.display import format_clock_time
from canfuse_ui.common.settings import SPEED_UNIT_KEY, get_settings
from canfuse_ui.common.theme import get_theme
from canfuse_ui.common.thumbnail import render_thumbnail
from canfuse_ui.common.widgets import TextTableWidget

if TYPE_CHECKING:
    from canfuse.library import DriveEntry

_THUMBNAIL_SIZE = QSize(96, 54)
_SORT_ATTRIBUTES = {
    "Drive": "name",
    "Date": "date",
    "Duration": "duration_s",
    "Distance": "distance_m",
    "Vehicle": "vehicle",
    "State": "state",
    "Labels": "tags",
}
_STATE_COLUMN = list(_SORT_ATTRIBUTES).index("State")
_MAX_NAME_WIDTH_PX = 420
# The `Theme` colour of a state. Any other state is a warning.
_STATE_ROLES = {
    "aligned": "success",
    **dict.fromkeys(("no video", "video only"), "muted_text"),
    **dict.fromkeys(("cannot be opened", "files missing", "recording"), "error"),
}


class DriveTable(TextTableWidget):
    empty_text = "Reading the drives…"

    def __init__(self) -> None:
        self._entries: Sequence[DriveEntry] = ()
        super().__init__(*_SORT_ATTRIBUTES)
        self._filter_text = ""
        self.displayed_entries: list[DriveEntry] = []
        self.setIconSize(_THUMBNAIL_SIZE)
        self.verticalHeader().setDefaultSectionSize(_THUMBNAIL_SIZE.height() + 10)
        self.setVerticalScrollMode(TextTableWidget.ScrollMode.ScrollPerPixel)
        header = self.horizontalHeader()
        header.setMinimumSectionSize(100)
        header.setSortIndicatorShown(True)
        header.setSortIndicator(1, Qt.SortOrder.DescendingOrder)
        header.sortIndicatorChanged.connect(self._fill_rows)
        get_settings().changed.connect(self._on_setting_changed)

    def set_entries(self, entries: Sequence[DriveEntry]) -> None:
        self._entries = entries
        self._fill_rows()

    def set_filter(self, text: str) -> None:
        self._filter_text = text
        self._fill_rows()

    def get_selected_entries(self) -> list[DriveEntry]:
        return [self.displayed_entries[row_index] for row_index in self.get_selected_rows()]

    def select_directories(self, directories: Sequence[Path]) -> None:
        """Select the rows of `directories`, or else the first row."""
        rows = [
            row_index
            for row_index, entry in enumerate(self.displayed_entries)
            if entry.directory in directories
        ]
        flags, selection_model = QItemSelectionModel.SelectionFlag, self.selectionModel()
        self.clearSelection()
        for row_index in rows or [0]:
            index = self.model().index(row_index, 0)
            selection_model.setCurrentIndex(index, flags.Select | flags.Rows)

    @override
    def changeEvent(self, event: QEvent) -> None:
        super().changeEvent(event)
        if event.type() == QEvent.Type.PaletteChange and self._entries:
            self._fill_rows()

    def _on_setting_changed(self, key: str) -> None:
        if key == SPEED_UNIT_KEY:
            self._fill_rows()

    def _fill_rows(self) -> None:
        from canfuse.library import sort_summaries

        selected_directories = [entry.directory for entry in self.get_selected_entries()]
        header, speed_unit, theme = self.horizontalHeader(), get_settings().speed_unit, get_theme()
        scroll_position = self.verticalScrollBar().value()
        self.empty_text = "No drive matches the filter."
        with QSignalBlocker(self):
            self.clearSelection()
            self.displayed_entries = entries = sort_summaries(
                [entry for entry in self._entries if entry.matches_filter(self._filter_text)],
                list(_SORT_ATTRIBUTES.values())[header.sortIndicatorSection()],
                is_descending=header.sortIndicatorOrder() == Qt.SortOrder.DescendingOrder,
            )
            self.set_rows(
                [
                    (
                        entry.name,
                        entry.format_date(),
                        "" if entry.duration_s is None else format_clock_time(entry.duration_s),
                        entry.format_distance(speed_unit),
                        entry.vehicle,
                        entry.state,
                        ", ".join(entry.tags),
                    )
                    for entry in entries
                ]
            )
            for row_index, entry in enumerate(entries):
                icon = QIcon(pixmap := render_thumbnail(entry.thumbnail, _THUMBNAIL_SIZE))
                icon.addPixmap(pixmap, QIcon.Mode.Selected)  # Not tinted.
                self.get_cell(row_index, 0).setIcon(icon)
                colour = QColor(getattr(theme, _STATE_ROLES.get(entry.state, "warning")))
                self.get_cell(row_index, _STATE_COLUMN).setForeground(colour)
            self.fit_columns()
            for column_index in range(self.columnCount() - 1):
                width_px = min(self.columnWidth(column_index) + 18, _MAX_NAME_WIDTH_PX)
                self.setColumnWidth(column_index, width_px)
            self.select_directories(selected_directories)
        self.verticalScrollBar().setValue(scroll_position)
        self.itemSelectionChanged.emit()
