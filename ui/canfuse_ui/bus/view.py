"""The bus view that Review and the Record page share."""

import math
from pathlib import Path
from typing import override

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtGui import QHideEvent, QUndoStack
from PySide6.QtWidgets import QLineEdit, QSplitter, QTabWidget

from canfuse.bus.specs import SignalSpec
from canfuse.exploration.bits import select_bits
from canfuse.exploration.changes import BitChange
from canfuse.exploration.editor import suggest_dbc_stem
from canfuse.exploration.explorer import BusExplorer
from canfuse.logs.frames import MessageKey
from canfuse_ui.bus.changes_view import ChangesView
from canfuse_ui.bus.message_table import MessageTable
from canfuse_ui.bus.message_view import MessageView
from canfuse_ui.common.widgets import (
    call_with_error_dialog,
    create_button,
    create_column,
    create_row,
    request_output_file,
    wrap_in_widget,
)

_AUTOSAVE_DELAY_MS = 500


class BusView(QSplitter):
    """Edits are stored in `autosave_directory`, so closing the window loses none."""

    edited = Signal()

    def __init__(
        self,
        explorer: BusExplorer,
        undo_stack: QUndoStack,
        autosave_directory: Path,
        changes_hint: str,
    ) -> None:
        super().__init__(childrenCollapsible=False)
        self._autosave_directory, self._time_s = autosave_directory, math.inf
        self._autosave_timer = QTimer(self, singleShot=True, interval=_AUTOSAVE_DELAY_MS)
        self.search = QLineEdit(placeholderText="Filter by ID or name", clearButtonEnabled=True)
        self.table, self.changes = MessageTable(), ChangesView(changes_hint)
        self.message = MessageView(explorer, undo_stack)
        self.save_button = create_button(
            "Save DBC…", self._save_dbc, "Save the definitions of the selected message's bus"
        )
        self.toolbar = create_row(self.search, self.save_button)
        messages_page = wrap_in_widget(create_column(self.toolbar, self.table))
        messages_page.setContentsMargins(4, 4, 4, 4)
        self.list_tabs, self.detail_tabs = QTabWidget(), QTabWidget(tabBarAutoHide=True)
        self.list_tabs.addTab(messages_page, "Messages")
        self.list_tabs.addTab(self.changes, "What changed here?")
        self.detail_tabs.addTab(self.message, "Bits")
        for tabs in (self.list_tabs, self.detail_tabs):
            tabs.setFocusPolicy(Qt.FocusPolicy.TabFocus)
            self.addWidget(tabs)
        self.setSizes([4500, 5500])
        self.search.textChanged.connect(self.table.set_filter)
        self.table.key_selected.connect(self._on_key_selected)
        self.table.clicked.connect(self._raise_message)
        self.changes.change_selected.connect(self._on_change_selected)
        self.message.edited.connect(self._on_edited)
        self._autosave_timer.timeout.connect(self.store_autosave)
        self.set_explorer(explorer)

    @property
    def explorer(self) -> BusExplorer:
        return self.message.explorer

    def set_explorer(self, explorer: BusExplorer) -> None:
        """Show `explorer`, at the same message and signal if it has them."""
        key, selected = self.message.key, self.message.selected
        self.message.explorer, self.message.key = explorer, None
        self.table.set_explorer(explorer)
        self.setEnabled(bool(explorer.frames))
        if explorer.frames:
            key = key if key and key in explorer.frames else self.table.keys[0]
            self.select_message(key, selected and selected.name)

    def select_message(self, key: MessageKey, signal: SignalSpec | str | None = None) -> None:
        self.message.show_message(key, signal)
        self.table.setCurrentIndex(self.table.find_index(key))

    def show_time(self, time_s: float) -> None:
        self._time_s = time_s
        self.table.show_time(time_s)
        self.message.show_time(time_s)

    def store_autosave(self) -> None:
        self._autosave_timer.stop()
        call_with_error_dialog(
            self, lambda: self.explorer.editor.store_autosave(self._autosave_directory)
        )

    @override
    def hideEvent(self, event: QHideEvent) -> None:
        if self._autosave_timer.isActive():
            self.store_autosave()
        super().hideEvent(event)

    def _raise_message(self) -> None:
        self.detail_tabs.setCurrentWidget(self.message)

    def _on_key_selected(self, key: MessageKey) -> None:
        if key != self.message.key:
            self.message.show_message(key)

    def _on_change_selected(self, change: BitChange) -> None:
        if change.key not in self.explorer.frames:
            return
        proposal = select_bits(self.explorer.create_signal(change.key), change.bit, change.bit)
        self.select_message(change.key, change.signal.partition(".")[2] or proposal)
        self._raise_message()

    def _on_edited(self, key: MessageKey) -> None:
        self.table.setCurrentIndex(self.table.find_index(key))
        self.table.show_time(self._time_s)
        if self.isVisible():
            self._autosave_timer.start()
        else:  # Undone from another panel, so no hide event would follow.
            self.store_autosave()
        self.edited.emit()

    def _save_dbc(self) -> None:
        if key := self.message.key:
            editor = self.explorer.editor
            stem = suggest_dbc_stem(editor.find_base_dbc(key.bus), key.bus)
            if output := request_output_file(self, stem, f"DBC of {key.bus}", ".dbc"):
                editor.save_dbc(output.path, key.bus, overwrite=output.overwrite)
