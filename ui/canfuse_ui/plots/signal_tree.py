"""A searchable tree of a drive's signals by message, with their values at the playhead."""

from collections.abc import Sequence
from dataclasses import replace
from typing import override

from PySide6.QtCore import QMimeData, QPoint, QSignalBlocker, Qt, QTimer
from PySide6.QtGui import QPaintEvent, QResizeEvent, QShowEvent
from PySide6.QtWidgets import (
    QAbstractItemView,
    QHeaderView,
    QLineEdit,
    QMenu,
    QTreeWidget,
    QTreeWidgetItem,
    QWidget,
)

from canfuse.drive.derived.formulas import remove_formula
from canfuse.drive.drive import Drive
from canfuse.progress import Progress
from canfuse.signals.display import get_display_name
from canfuse.signals.series import Signal
from canfuse.signals.standard import STANDARD_SIGNALS
from canfuse_ui.common.jobs import JobThread
from canfuse_ui.common.widgets import create_button, create_column, create_row, paint_empty_text
from canfuse_ui.plots.canvas import SIGNALS_MIME_TYPE, create_mime_data
from canfuse_ui.plots.panel import PlotPanel
from canfuse_ui.plots.series import (
    describe_signal,
    format_signal_value,
    get_playhead_value,
    get_qualifier,
    get_state_names,
)
from canfuse_ui.review.session import ReviewSession

_NAME_ROLE = Qt.ItemDataRole.UserRole
_STANDARD_GROUP, _FORMULA_GROUP, _OTHER_GROUP = "Standard", "Formulas", "Other"
_VALUE_INTERVAL_MS = 200
_EXCERPT_RADIUS_S = 30.0
_MAX_EXPANDED_SIGNALS = 60
_EMPTY_TEXT = (
    "This drive has no signals yet. Choose its vehicle or add a DBC on the Library page, or "
    "estimate its motion from the video in the Camera panel."
)


class _DraggableTree(QTreeWidget):
    @override
    def mimeTypes(self) -> list[str]:
        return [SIGNALS_MIME_TYPE]

    @override
    def mimeData(self, items: Sequence[QTreeWidgetItem]) -> QMimeData:
        return create_mime_data(_list_names(items))

    @override
    def paintEvent(self, event: QPaintEvent) -> None:
        super().paintEvent(event)
        if not self.topLevelItemCount():
            paint_empty_text(self, _EMPTY_TEXT)


class SignalTree(QWidget):
    """Loads only an excerpt around the playhead, and only for the rows on the screen."""

    def __init__(self, session: ReviewSession, plots: PlotPanel) -> None:
        super().__init__()
        self._session, self._plots, self._model = session, plots, plots.model
        self.items: dict[str, QTreeWidgetItem] = {}  # By signal name.
        self._excerpts: dict[str, tuple[float, Signal]] = {}  # With the time at their centre.
        self._is_loading = False
        self.search = QLineEdit(placeholderText="Search signals", clearButtonEnabled=True)
        self.tree = tree = _DraggableTree(columnCount=2)
        tree.setHeaderHidden(True)
        tree.setUniformRowHeights(True)
        tree.setIndentation(12)
        tree.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        tree.setSelectionMode(QAbstractItemView.SelectionMode.ExtendedSelection)
        tree.setDragDropMode(QAbstractItemView.DragDropMode.DragOnly)
        tree.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        tree.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        tree.header().setStretchLastSection(False)
        tree.header().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        tree.setColumnWidth(1, self.fontMetrics().horizontalAdvance("88.88 km/h") + 12)
        self.plot_button = create_button(
            "Plot together",
            lambda: self._model.add_signals(self._get_selected_names()),
            "Compare the selected signals in one plot. You can also drag them onto a plot.",
        )
        self.clear_button = create_button("Clear plots", lambda: self._model.set_groups([]))
        buttons = create_row(self.plot_button, self.clear_button)
        self.setLayout(create_column(self.search, tree, buttons))
        self._timer = QTimer(self, singleShot=True, interval=_VALUE_INTERVAL_MS)
        self._timer.timeout.connect(self._update_values)
        self.search.textChanged.connect(self._filter_items)
        tree.itemChanged.connect(self._on_item_changed)
        tree.itemSelectionChanged.connect(self._on_selection_changed)
        tree.customContextMenuRequested.connect(self._show_menu)
        for signal in (
            *(tree.itemExpanded, tree.itemCollapsed, tree.verticalScrollBar().valueChanged),
            *(session.clock.position_changed, self._model.plots_changed),
        ):
            signal.connect(self._schedule_update)
        self._model.groups_changed.connect(self._update_check_states)
        session.reloaded.connect(self._populate_tree)
        self._populate_tree()

    @override
    def showEvent(self, event: QShowEvent) -> None:
        self._update_values()

    @override
    def resizeEvent(self, event: QResizeEvent) -> None:
        self._schedule_update()

    def _populate_tree(self) -> None:
        drive, groups = self._session.drive, dict[str, QTreeWidgetItem]()
        expanded = {group.text(0) for group in self._list_groups() if group.isExpanded()}
        self.tree.clear()
        self.items, self._excerpts, self._is_loading = {}, {}, False
        for name in drive.signal_names:
            group_name, title = _split_name(drive, name)
            if group_name not in groups:
                groups[group_name] = QTreeWidgetItem([group_name])
            item = self.items[name] = QTreeWidgetItem(groups[group_name], [title])
            item.setData(0, _NAME_ROLE, name)
            item.setTextAlignment(1, Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        rank = {_STANDARD_GROUP: 0, _FORMULA_GROUP: 1, _OTHER_GROUP: 3}
        for name in sorted(groups, key=lambda name: (rank.get(name, 2), name.casefold())):
            self.tree.addTopLevelItem(groups[name])
            is_short = len(self.items) <= _MAX_EXPANDED_SIGNALS
            groups[name].setExpanded(is_short or name in rank or name in expanded)
        self._update_check_states()
        self._filter_items()
        self._on_selection_changed()

    def _list_groups(self) -> list[QTreeWidgetItem]:
        groups = map(self.tree.topLevelItem, range(self.tree.topLevelItemCount()))
        return [group for group in groups if group]

    def _filter_items(self) -> None:
        words = self.search.text().casefold().split()
        for name, item in self.items.items():
            text = f"{name} {item.text(0)}".casefold()
            item.setHidden(not all(word in text for word in words))
        for group in self._list_groups():
            group.setHidden(not _list_names([group]))
            if words:
                group.setExpanded(True)
        self._schedule_update()

    def _update_check_states(self) -> None:
        names, states = set(self._model.plotted_names), Qt.CheckState
        with QSignalBlocker(self.tree):
            for name, item in self.items.items():
                item.setCheckState(0, states.Checked if name in names else states.Unchecked)
        self.clear_button.setEnabled(bool(names))

    def _on_item_changed(self, item: QTreeWidgetItem) -> None:
        name = item.data(0, _NAME_ROLE)
        if item.checkState(0) == Qt.CheckState.Checked:
            self._model.add_signals([name])
        else:
            self._model.remove_signals([name])

    def _get_selected_names(self) -> list[str]:
        return _list_names(self.tree.selectedItems())

    def _on_selection_changed(self) -> None:
        self.plot_button.setEnabled(bool(self._get_selected_names()))

    def _show_menu(self, point: QPoint) -> None:
        model, names, menu = self._model, self._get_selected_names(), QMenu(self)
        if names:
            menu.addAction("Plot together", lambda: model.add_signals(names))
        if len(names) == 2:
            menu.addAction("XY plot", lambda: self._plots.open_xy_plot(names))
        if len(names) == 1 and get_qualifier(drive := self._session.drive, names[0]) == "formula":
            menu.addAction("Edit the formula…", lambda: self._plots.open_formula_dialog(names[0]))
            menu.addAction(
                "Delete the formula",
                lambda: self._session.update_drive(
                    "Deleting the formula", lambda _: remove_formula(drive, names[0])
                ),
            )
        menu.addAction("New formula…", lambda: self._plots.open_formula_dialog())
        menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        menu.popup(self.tree.viewport().mapToGlobal(point))

    def _schedule_update(self) -> None:
        if not self._timer.isActive():
            self._timer.start()

    def _list_visible_names(self) -> list[str]:
        names, item = [], self.tree.itemAt(0, 0)
        while item and self.tree.visualItemRect(item).top() < self.tree.viewport().height():
            if name := item.data(0, _NAME_ROLE):
                names.append(name)
            item = self.tree.itemBelow(item)
        return names

    def _update_values(self) -> None:
        if not self.isVisible() or self._session.is_stopped:
            return
        playback, time_s, missing_names = self._session.playback, self._session.clock.time_s, []
        with QSignalBlocker(self.tree):
            for name in self._list_visible_names():
                item, text = self.items[name], ""
                distance_s = (
                    abs(self._excerpts[name][0] - time_s) if name in self._excerpts else None
                )
                if distance_s is not None and distance_s <= _EXCERPT_RADIUS_S:
                    signal = self._excerpts[name][1]
                    text = format_signal_value(signal, get_playhead_value(playback, signal, time_s))
                if distance_s is None or distance_s > 0.8 * _EXCERPT_RADIUS_S:
                    missing_names.append(name)
                item.setText(1, text)
                width_px = min(self.fontMetrics().horizontalAdvance(text) + 12, self.width() // 2)
                self.tree.setColumnWidth(1, max(self.tree.columnWidth(1), width_px))
                if not item.toolTip(0):
                    item.setToolTip(0, describe_signal(playback.drive, name))
        if missing_names and not self._is_loading:
            self._load_excerpts(missing_names, time_s)

    def _load_excerpts(self, names: list[str], time_s: float) -> None:
        drive = self._session.drive

        def load_signals(progress: Progress) -> tuple[Drive, float, list[Signal]]:
            signals = []
            for name in names:
                progress.raise_if_cancelled()
                radius_s = _EXCERPT_RADIUS_S + drive.catalog.signals[name].gap_s
                signal = drive.signal(name, time_s - radius_s, time_s + radius_s)
                signals.append(replace(signal, choices=get_state_names(drive, name)))
            return drive, time_s, signals

        # After a failure, `_is_loading` stays set until a reload, so the error is shown once.
        self._is_loading, job = True, JobThread(self, load_signals)
        job.succeeded.connect(self._on_excerpts_loaded)
        job.failed.connect(self._model.failed)
        job.start()

    def _on_excerpts_loaded(self, result: tuple[Drive, float, list[Signal]]) -> None:
        drive, time_s, signals = result
        self._is_loading = False
        if drive is self._session.drive:
            self._excerpts |= {signal.name: (time_s, signal) for signal in signals}
        self._update_values()


def _split_name(drive: Drive, name: str) -> tuple[str, str]:
    """Return the group of signal `name`, and its title within that group."""
    if (qualifier := get_qualifier(drive, name)) == "formula":
        return _FORMULA_GROUP, name
    suffix = f" ({qualifier})" if qualifier else ""
    if name in STANDARD_SIGNALS:
        return _STANDARD_GROUP, get_display_name(name) + suffix
    message_name, _, signal_name = name.partition(".")
    if message_name and signal_name[:1].strip():
        return message_name, signal_name + suffix
    return _OTHER_GROUP, name + suffix


def _list_names(items: Sequence[QTreeWidgetItem]) -> list[str]:
    """Return the signals of `items` that match the search. A group stands for its signals."""
    names: list[str] = []
    for item in items:
        members = [*filter(None, map(item.child, range(item.childCount())))] or [item]
        names += [member.data(0, _NAME_ROLE) for member in members if not member.isHidden()]
    return list(dict.fromkeys(names))
