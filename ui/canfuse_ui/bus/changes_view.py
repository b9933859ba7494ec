"""\"What changed here?\": the bits that changed at a marked time and rarely elsewhere."""

from collections.abc import Callable, Mapping, Sequence

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QComboBox, QWidget

from canfuse.exploration.changes import BitChange
from canfuse.logs.frames import format_id
from canfuse_ui.common.widgets import (
    TextTableWidget,
    create_button,
    create_column,
    create_hint,
    create_row,
)

type Intervals = Sequence[tuple[float, float]]

_NO_CHANGES_TEXT = "No bit changed then, except those that change most of the time."


class ChangesView(QWidget):
    search_requested = Signal(object)  # Intervals in log time.
    change_selected = Signal(object)  # A BitChange.

    def __init__(self, hint: str) -> None:
        super().__init__()
        self._instructions = hint
        self.changes: list[BitChange] = []
        self._scopes: Mapping[str, Callable[[], Intervals]] = {}
        self.scope = QComboBox()
        self.scope.setSizeAdjustPolicy(
            QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon
        )
        self.search_button = create_button("Find changed bits", self._request_search)
        self.hint = create_hint(hint)
        self.table = TextTableWidget("Message", "Byte", "Bit", "Changes", "Elsewhere", "Signal")
        self.table.setSelectionMode(TextTableWidget.SelectionMode.SingleSelection)
        self.table.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.table.fit_columns()
        self.table.itemSelectionChanged.connect(self._on_row_selected)
        header = create_row(self.scope, self.search_button)
        header.setStretch(0, 1)
        layout = create_column(header, self.hint, self.table)
        layout.setContentsMargins(4, 4, 4, 4)
        self.setLayout(layout)

    def set_scopes(self, scopes: Mapping[str, Callable[[], Intervals]]) -> None:
        """Offer these choices of when to look, by title."""
        current_title, self._scopes = self.scope.currentText(), scopes
        self.scope.clear()
        self.scope.addItems(list(scopes))
        self.scope.setCurrentText(current_title)

    def show_changes(self, changes: list[BitChange] | None) -> None:
        """Show the result of a search, or with None, the instructions."""
        self.table.clearSelection()
        self.changes = changes or []
        self.table.set_rows(
            [
                (
                    f"{change.bus}  {format_id(change.key.can_id)}",
                    str(change.bit // 8),
                    str(change.bit % 8),
                    f"{change.change_count:,}",
                    f"{change.other_change_count:,}",
                    change.signal.partition(".")[2],
                )
                for change in self.changes
            ]
        )
        self.hint.setText(self._instructions if changes is None else _NO_CHANGES_TEXT)
        if changes:
            self.hint.setText("The most specific bits are first. Select one to plot it.")
            self.table.selectRow(0)

    def _request_search(self) -> None:
        self.search_requested.emit(self._scopes[self.scope.currentText()]())

    def _on_row_selected(self) -> None:
        for row_index in self.table.get_selected_rows():
            self.change_selected.emit(self.changes[row_index])
