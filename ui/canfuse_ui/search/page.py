"""The Search page: a condition, its matches, and the actions on them."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from PySide6.QtCore import QModelIndex, Signal
from PySide6.QtWidgets import QDoubleSpinBox, QFileDialog, QLineEdit, QMenu, QWidget

from canfuse.errors import InputError, describe_error
from canfuse.jobs.runner import run_in_subprocess
from canfuse.labels.store import StoredLabel, normalize_tag
from canfuse.progress import Progress
from canfuse.search.actions import export_matches, label_matches
from canfuse.search.matching import DEFAULT_MERGE_GAP_S, SearchResult, search_drives
from canfuse.signals.display import get_display_name
from canfuse.signals.standard import STANDARD_SIGNALS
from canfuse.storage.home import resolve_drive_path
from canfuse_ui.common.jobs import run_job
from canfuse_ui.common.messages import join_messages
from canfuse_ui.common.theme import get_icon
from canfuse_ui.common.view_options import OptionButton, build_video_arguments, read_view_style
from canfuse_ui.common.widgets import (
    create_action,
    create_button,
    create_column,
    create_heading,
    create_label,
    create_row,
    format_count,
    join_first_messages,
    set_context_menu,
)
from canfuse_ui.drives.monitor import LibraryMonitor
from canfuse_ui.search.matches import MatchGrid

EXAMPLES = {
    "Hard braking": "accel_long_mps2 < -3.5 and speed_mps > 10",
    "Hard acceleration": "accel_long_mps2 > 2.5",
    "Fast cornering": "abs(radians(yaw_rate_dps)) * speed_mps > 3",
    "Tight turns": "abs(steering_deg) > 180",
    "Stops": "speed_mps < 0.2",
}
_MAX_WARNINGS = 3


class SearchPage(QWidget):
    play_requested = Signal(object)  # A SearchMatch.
    training_requested = Signal(object, str)  # Drive directories, and the tag of their labels.

    def __init__(self, library: LibraryMonitor) -> None:
        super().__init__()
        self._library = library
        self.expression = QLineEdit(clearButtonEnabled=True)
        self.expression.setPlaceholderText(
            f"A tag, or a condition such as {EXAMPLES['Hard braking']}"
        )
        self.expression.addAction(
            get_icon("magnify", "muted_text"), QLineEdit.ActionPosition.LeadingPosition
        )
        self.search_button = create_button("Search", self.start_search, is_primary=True)
        self.insert_button = create_button("Insert", lambda: None, "A signal or a tag", icon="plus")
        self._insert_menu = QMenu(self)
        self._insert_menu.aboutToShow.connect(self._fill_insert_menu)
        self.insert_button.setMenu(self._insert_menu)
        self.example_buttons = {
            title: create_button(title, partial(self._search_example, title), text)
            for title, text in EXAMPLES.items()
        }
        for button in self.example_buttons.values():
            button.setProperty("chip", True)
        self.min_duration = QDoubleSpinBox(decimals=1, suffix=" s", maximum=3600, singleStep=0.5)
        self.merge_gap = QDoubleSpinBox(decimals=1, suffix=" s", maximum=3600, singleStep=0.5)
        self.merge_gap.setValue(DEFAULT_MERGE_GAP_S)
        self.matches = MatchGrid()
        self.matches.empty_text = (
            "Search all drives at once. Click an example, or type a tag or a condition.\n"
            "A signal's name ends in its unit: speed_mps > 10 means above 10 m/s."
        )
        self.status = create_label(wrap=True)
        self.tag = QLineEdit(placeholderText="Tag")
        self.tag.setFixedWidth(180)
        self.play_button = create_button("Play", self._play_first_match, icon="play")
        self.clip_options = OptionButton("speedometer", "Clip options", shows_title=True)
        menu = self.clip_options.options
        menu.add_gauges()
        menu.addSeparator()
        self._sound, self._cameras, self._blur, self._location = map(
            menu.add_check_box,
            ("Keep the sound", "Show all cameras", "Blur road users", "Include the location"),
        )
        self.export_button = create_button(
            "Export clips…",
            self._export_clips,
            "One video per match, with the overlay",
            icon="export-variant",
        )
        self.label_button = create_button(
            "Label",
            self._label_matches,
            "Store the matches as labels with this tag",
            icon="tag-outline",
        )
        self.train_button = create_button(
            "Train on these",
            partial(self._label_matches, opens_training=True),
            "Label the matches, and select that tag on the Train page",
            icon="school-outline",
        )
        self._scope = create_label(role="muted")
        header = create_row(
            create_heading("Search", 1.5), self.expression, self.insert_button, self.search_button
        )
        header.setSpacing(12)
        self.setLayout(
            create_column(
                header,
                create_row(
                    *self.example_buttons.values(),
                    None,
                    *("Minimum duration", self.min_duration, "Join gaps up to", self.merge_gap),
                ),
                self.matches,
                self.status,
                create_row(
                    *(self.play_button, self.export_button, self.clip_options, self._scope, None),
                    *(self.tag, self.label_button, self.train_button),
                ),
            )
        )
        self.setContentsMargins(6, 4, 6, 0)
        set_context_menu(
            self.matches,
            create_action(self, "Play", self.play_button.click, "play"),
            create_action(self, "Export clips…", self.export_button.click, "export-variant"),
            create_action(self, "Label", self.label_button.click, "tag-outline"),
            create_action(self, "Clear the selection", self.matches.clearSelection),
        )
        self.expression.returnPressed.connect(self.start_search)
        self.matches.activated.connect(self._on_match_activated)
        self.matches.selectionModel().selectionChanged.connect(self._update_controls)
        self._update_controls()

    def start_search(self) -> None:
        text = self.expression.text()
        min_duration_s, merge_gap_s = self.min_duration.value(), self.merge_gap.value()

        def search_library(progress: Progress) -> SearchResult | str:
            try:
                return search_drives(
                    text, min_duration_s=min_duration_s, merge_gap_s=merge_gap_s, progress=progress
                )
            except InputError as error:
                return describe_error(error)

        # The grid owns only searches, so an export is not replaced.
        run_job(self.matches, "Searching", search_library, self._show_result, replaces_earlier=True)

    def _search_example(self, title: str) -> None:
        self.expression.setText(EXAMPLES[title])
        self.tag.setText(title.lower())
        self.start_search()

    def _fill_insert_menu(self) -> None:
        """List the standard signals and the tags that occur in the library."""
        menu, entries = self._insert_menu, self._library.entries
        names = {name for entry in entries for name in entry.standard_signals}
        texts = {
            f"{get_display_name(name)}\t{name}": name for name in STANDARD_SIGNALS if name in names
        }
        for tag in sorted({tag for entry in entries for tag in entry.tags}):
            texts[f"Tag: {tag.replace('&', '&&')}"] = f"tag({tag!r})"
        menu.clear()
        for title, text in texts.items():
            menu.addAction(title, partial(self._insert_text, text))
        if not texts:
            menu.addAction("No drive has a standard signal or a label").setEnabled(False)

    def _insert_text(self, text: str) -> None:
        self.expression.insert(f"{text} ")
        self.expression.setFocus()

    def _show_result(self, result: SearchResult | str) -> None:
        if isinstance(result, str):
            self.matches.empty_text = join_messages([result])
            self.matches.set_matches([])
            self.status.clear()
        else:
            self.matches.empty_text = "Nothing matches. Try a weaker condition."
            self.matches.set_matches(result.matches, next(iter(result.signals), "speed_mps"))
            self._show_messages(result.format_summary(), result.warnings)
        self._update_controls()

    def _show_messages(self, summary: str, warnings: list[str]) -> None:
        self.status.setText(join_messages([summary, join_first_messages(warnings, _MAX_WARNINGS)]))

    def _update_controls(self) -> None:
        match_count, selected_count = (
            self.matches.model().rowCount(),
            len(self.matches.selectedIndexes()),
        )
        for widget in (
            self.play_button,
            self.export_button,
            self.label_button,
            self.train_button,
            self.tag,
        ):
            widget.setEnabled(match_count > 0)
        scope = f"{selected_count:,} selected" if selected_count else "all matches, or select some"
        self._scope.setText(f"For {scope}" if match_count else "")

    def _on_match_activated(self, index: QModelIndex) -> None:
        self.play_requested.emit(self.matches.get_match(index.row()))

    def _play_first_match(self) -> None:
        self.play_requested.emit(self.matches.get_target_matches()[0])

    def _label_matches(self, *, opens_training: bool = False) -> None:
        matches, tag = self.matches.get_target_matches(), normalize_tag(self.tag.text())
        if not tag:
            self.tag.setFocus()
            raise InputError("Type a tag for the labels first.")

        def show_labels(labels: list[StoredLabel]) -> None:
            self.status.setText(f"Added {format_count(len(labels), 'label')} with the tag “{tag}”.")
            if opens_training:
                names = dict.fromkeys(match.drive for match in matches)
                self.training_requested.emit(list(map(resolve_drive_path, names)), tag)

        run_job(self, "Adding labels", lambda _: label_matches(matches, tag), show_labels)

    def _export_clips(self) -> None:
        matches = self.matches.get_target_matches()
        directory = QFileDialog.getExistingDirectory(self, "Folder for the clips", str(Path.home()))
        style = replace(read_view_style(), cameras=("all",) * self._cameras.isChecked())
        arguments, note = build_video_arguments(style, location=self._location.isChecked())
        arguments["sound"], arguments["blur"] = self._sound.isChecked(), self._blur.isChecked()
        if directory:
            run_job(
                self,
                "Exporting clips",
                lambda progress: run_in_subprocess(
                    export_matches, matches, directory, progress=progress, **arguments
                ),
                lambda result: self._show_messages(
                    f"Wrote {format_count(len(result.files), 'clip')} to {directory}. {note}",
                    result.warnings,
                ),
            )
