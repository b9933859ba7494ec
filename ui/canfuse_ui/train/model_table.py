"""The trained models, their leaderboard, and the largest errors of the selected one."""

from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QHeaderView, QWidget

from canfuse.library import locate_frame, read_all_model_metadata
from canfuse.ml.registry import AnyMetadata, get_kind
from canfuse.ml.reports.leaderboard import format_leaderboard
from canfuse.ml.reports.scores import Evaluation, TrainingSnapshot
from canfuse.ml.reports.summary import summarize_evaluation
from canfuse.ml.reports.tables import TextTable
from canfuse.signals.display import format_clock_time, get_display_name
from canfuse_ui.common.messages import format_message
from canfuse_ui.common.widgets import (
    TextTableWidget,
    call_with_error_dialog,
    create_row,
    format_tooltip,
)


class ModelTable(QWidget):
    selection_changed = Signal(object, object)  # The model's kind, and its TrainingSnapshot.
    scores_shown = Signal(str)  # The frames that the leaderboard's scores come from.
    frame_selected = Signal(object, object, float)  # The drive, the model and the log time.

    def __init__(self) -> None:
        super().__init__()
        self._models: list[tuple[Path, AnyMetadata | str]] = []
        self.table = TextTableWidget("Model", "Network", "Inputs")
        self.table.empty_text = "No models yet. Click Train."
        self.leaderboard = TextTableWidget("Leaderboard", expanding_column=0)
        self.leaderboard.empty_text = (
            "Select models and click Evaluate to rank them on the same frames."
        )
        self.leaderboard.setSelectionMode(TextTableWidget.SelectionMode.NoSelection)
        self.largest_errors = TextTableWidget("Largest errors", "Error", expanding_column=0)
        layout = create_row(self.table, self.leaderboard, self.largest_errors)
        layout.setContentsMargins(0, 0, 0, 0)
        for index, weight in enumerate((3, 6, 3)):
            layout.setStretch(index, weight)
        self.setLayout(layout)
        self.table.setSelectionMode(TextTableWidget.SelectionMode.ExtendedSelection)
        self.largest_errors.setSelectionMode(TextTableWidget.SelectionMode.SingleSelection)
        self.largest_errors.empty_text = "Select a model."
        self.largest_errors.setToolTip("Click a row to play it")
        self.table.itemSelectionChanged.connect(self._show_largest_errors)
        self.table.cellClicked.connect(self._on_clicked)
        self.largest_errors.cellClicked.connect(
            lambda row_index: call_with_error_dialog(self, lambda: self._play_sample(row_index))
        )

    def refresh_models(self, selected_name: str | None = None) -> None:
        self._models = list(read_all_model_metadata().items())
        self.table.set_rows(
            [(directory.name, *_format_cells(metadata)) for directory, metadata in self._models]
        )
        for row_index in range(len(self._models)):
            inputs_cell = self.table.get_cell(row_index, 2)
            inputs_cell.setToolTip(format_tooltip(inputs_cell.text().replace(", ", ",\n")))
        names = [directory.name for directory, _ in self._models]
        if selected_name in names or not self.table.get_selected_rows():
            self.table.clearSelection()
            self.table.selectRow(names.index(selected_name) if selected_name in names else 0)
        self._show_largest_errors()

    def get_selected_model(self) -> tuple[Path, AnyMetadata] | None:
        for row_index in self.table.get_selected_rows():
            directory, metadata = self._models[row_index]
            return None if isinstance(metadata, str) else (directory, metadata)
        return None

    def get_selected_directories(self) -> list[Path]:
        models = (self._models[row_index] for row_index in self.table.get_selected_rows())
        return [directory for directory, metadata in models if not isinstance(metadata, str)]

    def show_scores(self, table: TextTable, caption: str) -> None:
        """Show `table`, whose rows all come from the frames that `caption` describes."""
        header, *rows = table
        self.leaderboard.setColumnCount(len(header))
        self.leaderboard.setHorizontalHeaderLabels(header)
        self.leaderboard.horizontalHeader().setSectionResizeMode(
            QHeaderView.ResizeMode.ResizeToContents
        )
        self.leaderboard.set_rows(rows)
        self.scores_shown.emit(caption)

    def show_test_scores(self) -> None:
        """Show the selected model beside its baselines, on its own test set."""
        if selection := self.get_selected_model():
            directory, scores = selection[0], selection[1].scores
            if isinstance(scores, Evaluation):
                table = format_leaderboard({directory.name: scores})
            else:
                table = summarize_evaluation(directory.name, scores).tables[0]
            sample_name = get_kind(selection[1].network.arch).sample_name
            self.show_scores(table, f"On its own test set of {scores.frames:,} {sample_name}")

    def _show_largest_errors(self) -> None:
        samples = selection[1].worst if (selection := self.get_selected_model()) else []
        self.largest_errors.set_rows([sample.format_cells(format_clock_time) for sample in samples])
        self.show_test_scores()

    def _on_clicked(self) -> None:
        if selection := self.get_selected_model():
            metadata = selection[1]
            kind = get_kind(metadata.network.arch)
            summary, history = kind.summarize_metadata(metadata), metadata.history
            snapshot = TrainingSnapshot(
                history,
                history[-1].step,
                kind.unit if summary.unit is None else summary.unit,
                summary.baseline_name,
                summary.baseline_error,
                [],
                [],
            )
            self.selection_changed.emit(kind, snapshot)

    def _play_sample(self, row_index: int) -> None:
        if selection := self.get_selected_model():
            drive, time_s = locate_frame(selection[1].worst[row_index])
            self.frame_selected.emit(drive, selection[0], time_s)


def _format_cells(metadata: AnyMetadata | str) -> tuple[str, ...]:
    if isinstance(metadata, str):
        return ("", format_message(metadata))
    inputs = ", ".join(map(get_display_name, metadata.network.inputs))
    return metadata.network.arch, inputs or "none"
