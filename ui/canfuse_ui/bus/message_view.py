"""One message: its bit grid, its signals, the form that edits one, and that signal's plot."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import override

import numpy as np
from PySide6.QtCore import QEvent, QSignalBlocker, Qt, QTimer, Signal
from PySide6.QtGui import QUndoCommand, QUndoStack
from PySide6.QtWidgets import QAbstractItemView, QLineEdit, QScrollArea, QSplitter, QWidget

from canfuse.bus.specs import MessageSpec, SignalSpec
from canfuse.errors import InputError, describe_error
from canfuse.exploration.explorer import BusExplorer
from canfuse.logs.frames import MessageKey, format_id
from canfuse_ui.bus.bit_grid import BitGrid, get_signal_colour
from canfuse_ui.bus.signal_form import SignalForm
from canfuse_ui.bus.signal_plot import SignalPlot
from canfuse_ui.common.messages import format_message
from canfuse_ui.common.theme import get_icon
from canfuse_ui.common.widgets import (
    TextTableWidget,
    create_button,
    create_column,
    create_hint,
    create_label,
    create_row,
    wrap_in_widget,
)

_DRAG_HINT = (
    "Drag over the bits to define a signal, from its most significant bit to its least. "
    "The stronger the orange, the more often a bit changes."
)
_GRID_ROW_HEIGHT = 36  # At most. The plot takes the remaining height.
type _EditState = tuple[MessageSpec, str]  # A message, and the selected signal's name.


class _EditCommand(QUndoCommand):
    def __init__(
        self,
        text: str,
        restore: Callable[[_EditState], None],
        before: _EditState,
        after: _EditState,
    ) -> None:
        super().__init__(text)
        self._restore, self._before, self._after = restore, before, after

    @override
    def redo(self) -> None:
        self._restore(self._after)

    @override
    def undo(self) -> None:
        self._restore(self._before)


class MessageView(QWidget):
    """Every edit is a command on `undo_stack`."""

    edited = Signal(object)  # The MessageKey.

    def __init__(self, explorer: BusExplorer, undo_stack: QUndoStack) -> None:
        super().__init__()
        self.explorer, self._undo_stack = explorer, undo_stack
        self.key: MessageKey | None = None
        self.selected: SignalSpec | None = None  # It may be a proposal that is not yet defined.
        self._plotted: SignalSpec | None = None
        self._time_s = math.inf
        self.title, self.name = create_label(), QLineEdit()
        self.name.setToolTip("The message's name")
        self.grid, self.form, self.plot = BitGrid(self._create_signal), SignalForm(), SignalPlot()
        self.signals = TextTableWidget("Signal", "Value")
        self.signals.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)
        self.signals.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.signals.horizontalHeader().hide()
        self.signals.setMinimumHeight(48)
        self.hint, self.error = create_hint(_DRAG_HINT), create_label(wrap=True, role="error")
        self.add_button = create_button("Add this signal", self._apply_form)
        self.remove_button = create_button("", self._remove_signal, "Remove this signal")
        self.revert_button = create_button("", self._revert_message, "Discard this message's edits")
        for button, icon_name in (
            (self.remove_button, "delete-outline"),
            (self.revert_button, "restore"),
        ):
            button.setIcon(get_icon(icon_name))
            button.setAccessibleName(button.toolTip())
            button.setFixedWidth(30)
        self.form.name_row.addWidget(self.remove_button)
        self._create_layout()
        self.grid.signal_clicked.connect(self.select_signal)
        self.grid.drag_moved.connect(self._plot_signal)
        self.grid.drag_finished.connect(self._set_signal)
        self.form.edited.connect(self._apply_form)
        self.name.editingFinished.connect(self._rename_message)
        self.signals.itemSelectionChanged.connect(self._on_row_selected)
        self.plot.range_changed.connect(self._update_heat_map)

    def _create_layout(self) -> None:
        grid_area, form_area = QScrollArea(widgetResizable=True), QScrollArea(widgetResizable=True)
        grid_area.setWidget(self.grid)
        form_area.setWidget(
            wrap_in_widget(create_column(self.error, self.add_button, self.form, self.hint, None))
        )
        for area in (grid_area, form_area):
            area.setFrameShape(QScrollArea.Shape.NoFrame)
        form_area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        form_area.setMinimumWidth(self.form.minimumSizeHint().width() + 16)
        grid_area.setMinimumSize(226, 164)  # Eight bytes.
        left, right = QSplitter(Qt.Orientation.Vertical), QSplitter(Qt.Orientation.Vertical)
        header = create_row(self.title, self.name, self.revert_button)
        self._grid_pane = wrap_in_widget(create_column(header, grid_area))
        left.addWidget(self._grid_pane)
        left.addWidget(self.plot)
        left.setSizes([620, 380])
        right.addWidget(self.signals)
        right.addWidget(form_area)
        right.setSizes([300, 700])
        layout = create_row(left, right)
        layout.setStretch(0, 3)
        layout.setStretch(1, 2)
        layout.setContentsMargins(4, 4, 4, 4)
        self.setLayout(layout)

    def show_message(self, key: MessageKey, signal: SignalSpec | str | None = None) -> None:
        """Show `key` with `signal` selected: a name, a proposal, or by default the first one."""
        self.key, message = key, self.explorer.get_message(key)
        self.title.setText(f"{key.bus}  {format_id(key.can_id)}")
        self.name.setText(message.name)
        self.revert_button.setVisible(self.explorer.editor.is_edited(key))
        with QSignalBlocker(self.signals):
            self.signals.set_rows([(item.name, "") for item in message.signals])
            for row_index in range(len(message.signals)):
                cell = self.signals.get_cell(row_index, 0)
                cell.setData(Qt.ItemDataRole.DecorationRole, get_signal_colour(row_index))
            self.signals.fit_columns()
        self.signals.setVisible(bool(message.signals))
        self.select_signal(signal)
        self._update_heat_map()

    def select_signal(self, signal: SignalSpec | str | None) -> None:
        assert self.key
        message = self.explorer.get_message(self.key)
        if not isinstance(signal, SignalSpec):
            matches = [item for item in message.signals if item.name == signal]
            signal = next(iter(matches or message.signals), None)
        self.selected, is_defined = signal, signal in message.signals
        with QSignalBlocker(self.signals):
            if signal and is_defined:
                self.signals.selectRow(message.signals.index(signal))
            else:
                self.signals.clearSelection()
        if signal:
            self.form.show_signal(message, signal)
        self.form.setVisible(signal is not None)
        self.add_button.setVisible(signal is not None and not is_defined)
        self.remove_button.setVisible(is_defined)
        self.error.hide()
        byte_count = max(message.length, self.explorer.get_length(self.key))
        self.grid.set_signals(byte_count, message.signals, signal)
        self._grid_pane.setMaximumHeight(_GRID_ROW_HEIGHT * (max(byte_count, 8) + 2))
        self._plot_signal(signal)
        self.show_time(self._time_s)

    def show_time(self, time_s: float) -> None:
        self._time_s = time_s
        if not self.key:
            return
        state = self.explorer.get_state(self.key, time_s, backfill=True)
        for row_index in range(self.signals.rowCount()):
            name = self.signals.get_cell(row_index, 0).text()
            self.signals.get_cell(row_index, 1).setText(state.values.get(name, ""))
        if self._plotted and self._plotted.multiplexer_values and (page := self.plot.signal):
            index = max(int(np.searchsorted(page.time_s, time_s, side="right")) - 1, 0)
            state = self.explorer.get_state(self.key, float(page.time_s[index]))
        self.grid.set_data(state.data)
        self.plot.show_time(time_s if math.isfinite(time_s) else 0.0)

    def update_plot(self) -> None:
        """Update the plot and the heat map, after frames have been added."""
        self._plot_signal(self._plotted)
        self._update_heat_map()

    @override
    def changeEvent(self, event: QEvent) -> None:
        super().changeEvent(event)
        if event.type() == QEvent.Type.PaletteChange:
            QTimer.singleShot(0, self, self._update_colours)

    def _update_colours(self) -> None:
        if self.key:
            self.show_message(self.key, self.selected)

    def _plot_signal(self, signal: SignalSpec | None) -> None:
        self._plotted = signal
        if not (signal and self.key):
            self.plot.show_signal(None, "No signal is defined yet", get_signal_colour(0))
            return
        names = [item.name for item in self.explorer.get_message(self.key).signals]
        colour = get_signal_colour(names.index(signal.name) if signal.name in names else len(names))
        order = signal.byte_order.replace("_", "-")
        details = signal.unit or (
            f"{signal.length} bits, {order}" if signal.length > 1 else "1 bit"
        )
        decoded = self.explorer.decode_signal(self.key, signal)
        self.plot.show_signal(decoded, f"{signal.name} ({details})", colour)

    def _update_heat_map(self) -> None:
        if self.key:
            self.grid.set_flip_counts(self.explorer.count_flips(self.key, *self.plot.range_s))

    def _create_signal(self) -> SignalSpec:
        assert self.key
        return self.explorer.create_signal(self.key, self.selected)

    def _on_row_selected(self) -> None:
        for row_index in self.signals.get_selected_rows():
            self.select_signal(self.signals.get_cell(row_index, 0).text())

    def _apply_form(self) -> None:
        if not (self.key and self.selected):
            return
        is_defined = self.selected in self.explorer.get_message(self.key).signals
        try:
            signal = self.form.get_signal()
        except InputError as error:
            self._show_error(error)
            return
        if signal != self.selected or not (is_defined or self.sender() is self.form):
            self._set_signal(signal, self.selected.name if is_defined else None)
        else:
            self.error.hide()

    def _set_signal(self, signal: SignalSpec, replaces: str | None) -> None:
        text = f"{'Edit' if replaces else 'Add'} {signal.name}"
        self._push_edit(
            text, lambda key: self.explorer.set_signal(key, signal, replaces), signal.name
        )

    def _remove_signal(self) -> None:
        name = self.selected.name if self.selected else ""
        self._push_edit(f"Remove {name}", lambda key: self.explorer.remove_signal(key, name), "")

    def _revert_message(self) -> None:
        self._push_edit(
            "Revert message", lambda key: self.explorer.editor.set_message(key, None), ""
        )

    def _rename_message(self) -> None:
        assert self.key
        message, name = (
            self.explorer.get_message(self.key),
            self.name.text().strip().replace(" ", "_"),
        )
        if name != message.name:
            renamed = replace(message, name=name)
            selected_name = self.selected.name if self.selected else ""
            self._push_edit(
                f"Rename {message.name}",
                lambda key: self.explorer.set_message(key, renamed),
                selected_name,
            )

    def _push_edit(
        self, text: str, change: Callable[[MessageKey], None], selected_name: str
    ) -> None:
        key = self.key
        assert key
        before = self.explorer.get_message(key), self.selected.name if self.selected else ""
        try:
            change(key)
        except InputError as error:
            self._plot_signal(self.selected)
            self._show_error(error)
            return

        def restore_state(state: _EditState) -> None:
            if key in self.explorer.frames:
                self.explorer.set_message(key, state[0])
                self.show_message(key, state[1])
                self.edited.emit(key)

        after = self.explorer.get_message(key), selected_name
        self._undo_stack.push(_EditCommand(text, restore_state, before, after))

    def _show_error(self, error: InputError) -> None:
        self.error.setText(format_message(describe_error(error)))
        self.error.show()
