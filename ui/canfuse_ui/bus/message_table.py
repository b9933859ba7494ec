"""The table of messages, with each one's latest bytes and decoded values."""

import math
from typing import override

from PySide6.QtCore import (
    QAbstractTableModel,
    QModelIndex,
    QPersistentModelIndex,
    QRect,
    QSortFilterProxyModel,
    Qt,
    Signal,
)
from PySide6.QtGui import QColor, QFontDatabase, QFontMetrics, QPainter
from PySide6.QtWidgets import (
    QAbstractItemView,
    QStyledItemDelegate,
    QStyleOptionViewItem,
    QTableView,
)

from canfuse.bus.obd import is_reply
from canfuse.exploration.explorer import BusExplorer, MessageState
from canfuse.logs.frames import MessageKey, format_id
from canfuse_ui.common.theme import get_theme

type _Index = QModelIndex | QPersistentModelIndex

_HEADER = ("Bus", "ID", "Name", "Hz", "Bytes", "Values")
BUS_COLUMN, ID_COLUMN, NAME_COLUMN, RATE_COLUMN, BYTES_COLUMN, VALUES_COLUMN = range(len(_HEADER))
_SORT_ROLE, _FILTER_ROLE, _STATE_ROLE = (Qt.ItemDataRole.UserRole + index for index in range(3))
_FADE_S = 2.0  # A changed byte's highlight fades over this time.
_MAX_BYTE_COUNT = 16  # The default width of the column. The bit grid shows all bytes.


class _MessageModel(QAbstractTableModel):
    """Computes a row's state when it is first painted, so hidden rows cost nothing."""

    def __init__(self) -> None:
        super().__init__()
        self.explorer: BusExplorer | None = None
        self.keys: list[MessageKey] = []
        self.time_s = math.inf
        self.states: dict[MessageKey, MessageState] = {}

    @override
    def rowCount(self, parent: _Index | None = None) -> int:
        return len(self.keys)

    @override
    def columnCount(self, parent: _Index | None = None) -> int:
        return len(_HEADER)

    @override
    def headerData(self, section: int, orientation: Qt.Orientation, role: int = 0) -> object:
        is_title = orientation == Qt.Orientation.Horizontal and role == Qt.ItemDataRole.DisplayRole
        return _HEADER[section] if is_title else None

    @override
    def data(self, index: _Index, role: int = Qt.ItemDataRole.DisplayRole) -> object:
        assert self.explorer
        key, column = self.keys[index.row()], index.column()
        if role == _STATE_ROLE:
            return self._get_state(key)
        if role == _FILTER_ROLE:
            names = [signal.name for signal in self.explorer.get_message(key).signals]
            prefixes = [key.bus, f"0x{format_id(key.can_id)}", f"{key.can_id:#x}"]
            return " ".join([*prefixes, self._format_cell(key, NAME_COLUMN), *names])
        if role == _SORT_ROLE and column in (BUS_COLUMN, ID_COLUMN, RATE_COLUMN):
            return (index.row(), float(key.can_id), 0, self.explorer.compute_rate_hz(key))[column]
        if role in (Qt.ItemDataRole.DisplayRole, _SORT_ROLE):
            return self._format_cell(key, column)
        if role == Qt.ItemDataRole.TextAlignmentRole and column == RATE_COLUMN:
            return Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
        if role == Qt.ItemDataRole.ForegroundRole and self._get_state(key).is_stale:
            return QColor(get_theme().muted_text)
        return None

    def _get_state(self, key: MessageKey) -> MessageState:
        assert self.explorer
        if key not in self.states:
            self.states[key] = self.explorer.get_state(key, self.time_s, backfill=True)
        return self.states[key]

    def _format_cell(self, key: MessageKey, column: int) -> str:
        assert self.explorer
        if column == NAME_COLUMN:
            if not (message := self.explorer.editor.find_message(key)):
                return "OBD-II reply" * is_reply(key.can_id)
            return "* " * self.explorer.editor.is_edited(key) + message.name
        if column == RATE_COLUMN:
            rate_hz = self.explorer.compute_rate_hz(key)
            return f"{rate_hz:.{0 if rate_hz >= 9.95 else 1}f}"
        if column == BYTES_COLUMN:
            return self._get_state(key).data.hex(" ").upper()
        if column == VALUES_COLUMN:
            return ", ".join(f"{name} {text}" for name, text in self._get_state(key).values.items())
        return key.bus if column == BUS_COLUMN else format_id(key.can_id)


class _BytesDelegate(QStyledItemDelegate):
    """Draws each byte on a background that fades with the time since its last change."""

    def __init__(self, parent: QTableView) -> None:
        super().__init__(parent)
        self._font = QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont)
        self._font.setPointSizeF(parent.font().pointSizeF())
        self.byte_width = QFontMetrics(self._font).horizontalAdvance("00") + 6

    @override
    def initStyleOption(self, option: QStyleOptionViewItem, index: _Index) -> None:
        super().initStyleOption(option, index)
        option.text = ""

    @override
    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: _Index) -> None:
        super().paint(painter, option, index)
        state, theme, area = index.data(_STATE_ROLE), get_theme(), option.rect
        painter.save()
        painter.setClipRect(area)
        painter.setFont(self._font)
        for byte_index, (value, age_s) in enumerate(
            zip(state.data, state.change_ages_s, strict=True)
        ):
            left = area.left() + 4 + byte_index * self.byte_width
            cell = QRect(left, area.top() + 2, self.byte_width - 1, area.height() - 4)
            if age_s < _FADE_S:
                colour = QColor(theme.series[1])
                colour.setAlphaF(0.4 * (1 - age_s / _FADE_S))
                painter.fillRect(cell, colour)
            is_active = math.isfinite(age_s) and not state.is_stale
            painter.setPen(QColor(theme.text if is_active else theme.muted_text))
            painter.drawText(cell, Qt.AlignmentFlag.AlignCenter, f"{value:02X}")
        painter.restore()


class MessageTable(QTableView):
    """A sortable, filterable table with one row per bus and id."""

    key_selected = Signal(object)  # A MessageKey.

    def __init__(self) -> None:
        super().__init__()
        self._model, self._proxy = _MessageModel(), QSortFilterProxyModel(self)
        self._proxy.setSourceModel(self._model)
        self._proxy.setSortRole(_SORT_ROLE)
        self._proxy.setFilterRole(_FILTER_ROLE)
        self._proxy.setFilterCaseSensitivity(Qt.CaseSensitivity.CaseInsensitive)
        self.setModel(self._proxy)
        self._delegate = _BytesDelegate(self)
        self.setItemDelegateForColumn(BYTES_COLUMN, self._delegate)
        self.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        self.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)
        self.setHorizontalScrollMode(QAbstractItemView.ScrollMode.ScrollPerPixel)
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)  # Space and the arrows stay with the player.
        self.setShowGrid(False)
        self.setWordWrap(False)
        self.setSortingEnabled(True)
        self.sortByColumn(-1, Qt.SortOrder.AscendingOrder)
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 7)
        header = self.horizontalHeader()
        header.setStretchLastSection(True)
        header.setHighlightSections(False)
        header.setDefaultAlignment(Qt.AlignmentFlag.AlignLeft)
        self.selectionModel().currentRowChanged.connect(self._on_row_changed)

    @property
    def keys(self) -> list[MessageKey]:
        return self._model.keys

    def set_explorer(self, explorer: BusExplorer) -> None:
        """List the messages of `explorer`. Call it again when a live bus gains a message."""
        self._model.beginResetModel()
        self._model.explorer, self._model.keys = explorer, list(explorer.frames)
        self._model.states = {}
        self._model.endResetModel()
        byte_count = min(max(map(explorer.get_length, self.keys), default=8), _MAX_BYTE_COUNT)
        self.setColumnHidden(BUS_COLUMN, len({key.bus for key in self.keys}) < 2)
        samples = {
            BUS_COLUMN: max((key.bus for key in self.keys), key=len, default=""),
            ID_COLUMN: max((format_id(key.can_id) for key in self.keys), key=len, default=""),
            NAME_COLUMN: "WHEEL_SPEEDS_1"
            if any(map(explorer.editor.find_message, self.keys))
            else "* MSG_000",
            RATE_COLUMN: "100",
        }
        for column, text in samples.items():
            self.setColumnWidth(column, self.fontMetrics().horizontalAdvance(text) + 18)
        self.setColumnWidth(BYTES_COLUMN, max(byte_count, 3) * self._delegate.byte_width + 10)

    def show_time(self, time_s: float) -> None:
        self._model.time_s, self._model.states = time_s, {}
        self.viewport().update()

    def set_filter(self, text: str) -> None:
        self._proxy.setFilterFixedString(text.strip())

    def find_index(self, key: MessageKey, column: int = ID_COLUMN) -> QModelIndex:
        """Return the view's index of `key`, which is invalid if the filter hides it."""
        return self._proxy.mapFromSource(self._model.index(self.keys.index(key), column))

    def _on_row_changed(self, current: QModelIndex) -> None:
        if current.isValid():
            self.key_selected.emit(self.keys[self._proxy.mapToSource(current).row()])
