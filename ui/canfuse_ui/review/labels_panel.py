"""Marking, editing and removing labels, and accepting suggested ones."""

import math

from PySide6.QtCore import QSize, Qt, Signal
from PySide6.QtWidgets import QComboBox, QLineEdit, QWidget

from canfuse.errors import InputError
from canfuse.labels.store import EXCLUDE_TAG, Label
from canfuse.labels.suggestions import SUGGESTED_TAGS, suggest_labels
from canfuse.signals.display import format_clock_time
from canfuse_ui.common.jobs import LatestJobRunner
from canfuse_ui.common.plots import get_tag_colour
from canfuse_ui.common.settings import get_settings
from canfuse_ui.common.widgets import (
    TextTableWidget,
    create_action,
    create_button,
    create_column,
    create_heading,
    create_hint,
    create_row,
    make_shrinkable,
    set_context_menu,
)
from canfuse_ui.review.session import ReviewSession


class LabelsPanel(QWidget):
    marking_started = Signal()
    export_requested = Signal()  # The clock's selected range is the label's.

    def __init__(self, session: ReviewSession) -> None:
        super().__init__()
        self._session = session
        self._suggestion_runner = LatestJobRunner(self)
        self._suggestion_runner.succeeded.connect(self._show_suggestions)
        self.tag = QComboBox(editable=True)
        self.tag.setToolTip("Tag")
        self.tag.addItems(
            sorted({*SUGGESTED_TAGS, EXCLUDE_TAG, *(label.tag for label in session.labels)})
        )
        self.tag.setCurrentText("turn")
        self.note = QLineEdit(placeholderText="Note")
        self.hotkeys = create_hint()
        self.table = TextTableWidget("Tag", "Start", "Duration", "Note")
        self.table.empty_text = "No labels yet. Press I at the start of an event and O at its end."
        self.suggested = TextTableWidget("Tag", "Start", "Duration", "Note")
        self.suggested.empty_text = "No stops, turns or hard braking to suggest."
        self.accept_button = create_button(
            "Accept",
            self._accept_suggestions,
            "Accept the selected suggestions, or all if none is selected",
            icon="check",
        )
        self.end_button = create_button("Mark end (O)", self.mark_end)
        self.apply_button = create_button(
            "Apply", self._edit_selected, "Apply this tag and note to the selected labels"
        )
        self.export_button = create_button(
            "Export", self._export_selected, "Select this label's range in the Export panel"
        )
        self.remove_button = create_button("Remove", self.remove_selected, "Delete")
        self.setLayout(
            create_column(
                create_row(self.tag, self.note),
                create_row(create_button("Mark start (I)", self.mark_start), self.end_button),
                self.hotkeys,
                self.table,
                create_row(self.apply_button, self.export_button, self.remove_button),
                create_row(create_heading("Suggested"), None, self.accept_button),
                self.suggested,
            )
        )
        set_context_menu(
            self.table,
            create_action(self, "Play this label", self._play_selected, "play"),
            create_action(self, "Export this label", self._export_selected, "export-variant"),
            create_action(self, "Remove", self.remove_selected, "delete-outline"),
        )
        set_context_menu(
            self.suggested, create_action(self, "Accept", self._accept_suggestions, "check")
        )
        for table in (self.table, self.suggested):
            table.setFocusPolicy(Qt.FocusPolicy.NoFocus)
            table.setIconSize(QSize(8, 8))
            make_shrinkable(table)
        self.table.cellClicked.connect(self._on_label_clicked)
        self.table.itemSelectionChanged.connect(self._update_controls)
        self.suggested.cellClicked.connect(
            lambda row_index: session.clock.seek(session.suggestions[row_index].start_s)
        )
        session.labels_changed.connect(self._show_labels)
        session.reloaded.connect(self._request_suggestions)
        session.undo_stack.indexChanged.connect(self._request_suggestions)
        get_settings().changed.connect(self._update_controls)
        self._displayed_labels: list[Label] = []
        self._show_labels()
        self._request_suggestions()

    def mark_start(self) -> None:
        self._session.mark_label_start()
        self.marking_started.emit()

    def mark_end(self) -> None:
        self._session.mark_label_end(self.tag.currentText(), self.note.text())
        self.note.clear()

    def toggle_hotkey_label(self, hotkey_index: int) -> None:
        """Start a label with the hotkey's tag, or end the one that has been started."""
        if tag := get_settings().hotkey_tags[hotkey_index]:
            self.tag.setCurrentText(tag)
            if self._session.label_start_s is None:
                self.note.clear()
                self.mark_start()
            else:
                self.mark_end()

    def remove_selected(self) -> None:
        if self.isVisible() and (labels := self._get_selected_labels()):
            self._session.remove_labels([label.id for label in labels])

    def _get_selected_labels(self) -> list[Label]:
        return [self._displayed_labels[row_index] for row_index in self.table.get_selected_rows()]

    def _edit_selected(self) -> None:
        ids = [label.id for label in self._get_selected_labels()]
        self._session.set_label_text(ids, self.tag.currentText(), self.note.text())

    def _select_label_range(self) -> None:
        labels, clock = self._get_selected_labels(), self._session.clock
        if not labels or math.isnan(labels[0].end_s - labels[0].start_s):
            raise InputError("Select a label on an aligned clip first.")
        clock.select_range(start_s=labels[0].start_s, end_s=labels[0].end_s)
        clock.seek(labels[0].start_s)

    def _play_selected(self) -> None:
        self._select_label_range()
        self._session.clock.set_playing(True)

    def _export_selected(self) -> None:
        self._select_label_range()
        self.export_requested.emit()

    def _accept_suggestions(self) -> None:
        suggestions = self._session.suggestions
        selected = [suggestions[row_index] for row_index in self.suggested.get_selected_rows()]
        accepted = selected or suggestions
        self._session.accept_suggestions(accepted)
        self._show_suggestions([label for label in suggestions if label not in accepted])

    def _request_suggestions(self) -> None:
        drive = self._session.drive
        self._suggestion_runner.request_job(lambda _: suggest_labels(drive))

    def _show_suggestions(self, suggestions: list[Label]) -> None:
        if suggestions != self._session.suggestions:
            self._session.suggestions = suggestions
            self.suggested.clearSelection()
            self._session.labels_changed.emit()

    def _on_label_clicked(self, row_index: int) -> None:
        label = self._displayed_labels[row_index]
        self.tag.setCurrentText(label.tag)
        self.note.setText(label.note)
        if math.isfinite(label.start_s):
            self._session.clock.seek(label.start_s)

    def _show_labels(self) -> None:
        session = self._session
        if [label.id for label in session.labels] != [old.id for old in self._displayed_labels]:
            self.table.clearSelection()  # The selected rows would be other labels.
        self._displayed_labels = session.labels
        for table, labels in ((self.table, session.labels), (self.suggested, session.suggestions)):
            table.set_rows([self._format_cells(label) for label in labels])
            for row_index, label in enumerate(labels):
                table.get_cell(row_index, 0).setData(
                    Qt.ItemDataRole.DecorationRole, get_tag_colour(label.tag)
                )
            table.fit_columns()
        self._update_controls()

    def _format_cells(self, label: Label) -> tuple[str, str, str, str]:
        if math.isnan(duration_s := label.end_s - label.start_s):
            return label.tag, "not aligned", "", label.note
        start = format_clock_time(label.start_s - self._session.clock.span_s[0])
        return label.tag, start, f"{duration_s:.1f} s", label.note

    def _update_controls(self) -> None:
        self.accept_button.setEnabled(bool(self._session.suggestions))
        self.end_button.setEnabled(self._session.label_start_s is not None)
        for button in (self.apply_button, self.export_button, self.remove_button):
            button.setEnabled(bool(self.table.get_selected_rows()))
        hotkeys = (
            f"{key} {tag}".replace(" ", "\N{NO-BREAK SPACE}")
            for key, tag in enumerate(get_settings().hotkey_tags, 1)
            if tag
        )
        self.hotkeys.setText(f"Keys that start and end a label: {', '.join(hotkeys) or 'none'}")
