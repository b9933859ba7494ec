"""Buttons that rank or export the selected models, and compare networks."""

from collections.abc import Sequence
from pathlib import Path

from PySide6.QtWidgets import QWidget

from canfuse.jobs import functions as job_functions
from canfuse.jobs.runner import run_in_subprocess
from canfuse.ml.registry import get_kind
from canfuse.ml.reports.summary import ResultSummary
from canfuse.progress import Progress
from canfuse.storage.home import make_report_path
from canfuse_ui.common.jobs import run_job
from canfuse_ui.common.widgets import create_button, create_label, create_row, request_output_file
from canfuse_ui.train.compare_dialog import CompareDialog
from canfuse_ui.train.model_table import ModelTable
from canfuse_ui.train.results_dialog import ResultsDialog


class EvaluationBar(QWidget):
    def __init__(self, models: ModelTable) -> None:
        super().__init__()
        self._models = models
        self._drives: Sequence[Path] = ()
        self._labels: Sequence[str] = ()
        self._is_comparing = False
        self.dialog = CompareDialog(self)
        self.evaluate_button = create_button(
            "Evaluate on the checked drives",
            self._evaluate_model,
            "Ranks the selected models on the same frames, which none was trained on",
        )
        self.onnx_button = create_button("Export as ONNX…", self._export_onnx)
        self.compare_button = create_button("Compare with and without CAN…", self.dialog.open)
        self.result = create_label(wrap=True)
        layout = create_row(
            self.evaluate_button, self.onnx_button, self.result, self.compare_button
        )
        layout.setStretchFactor(self.result, 1)
        layout.setContentsMargins(0, 0, 0, 0)
        self.setLayout(layout)
        self.dialog.accepted.connect(self._compare_networks)
        models.table.itemSelectionChanged.connect(self._update_controls)
        models.scores_shown.connect(self.result.setText)
        self._update_controls()

    def set_drives(self, drives: Sequence[Path], labels: Sequence[str]) -> None:
        self._drives, self._labels = drives, labels
        self._update_controls()

    def _get_model_directory(self) -> Path:
        selection = self._models.get_selected_model()
        assert selection
        return selection[0]

    def _evaluate_model(self) -> None:
        models, drives = self._models.get_selected_directories(), self._drives
        title = "Leaderboard" if models[1:] else models[0].name
        report_path = make_report_path("leaderboard" if models[1:] else models[0])

        def run_evaluation(progress: Progress) -> ResultSummary:
            if models[1:]:
                return run_in_subprocess(
                    job_functions.rank_models, models, drives, report_path, progress=progress
                )
            return run_in_subprocess(
                job_functions.evaluate_model, models[0], drives, report_path, progress=progress
            )

        def show_results(results: ResultSummary) -> None:
            drive_names = ", ".join(drive.name for drive in drives)
            self._models.show_scores(results.tables[0], f"{results.headline} of {drive_names}")
            ResultsDialog(self, title, results, report_path).show()

        run_job(self, "Evaluating", run_evaluation, show_results)

    def _export_onnx(self) -> None:
        model = self._get_model_directory()
        if output_file := request_output_file(self, model.name, "ONNX", ".onnx"):
            run_job(
                self,
                "Exporting",
                lambda progress: run_in_subprocess(
                    job_functions.export_onnx,
                    model,
                    output_file.path,
                    overwrite=output_file.overwrite,
                    progress=progress,
                ),
                lambda path: self.result.setText(f"Wrote {path.name}."),
            )

    def _compare_networks(self) -> None:
        drives, arguments = self._drives, self.dialog.get_arguments(self._labels)

        def show_results(summary: ResultSummary) -> None:
            ResultsDialog(self, "With and without CAN", summary, arguments["out"]).show()
            self.dialog.suggest_name()

        job = run_job(
            self,
            "Comparing",
            lambda progress: run_in_subprocess(
                job_functions.compare_models, drives, progress=progress, **arguments
            ),
            show_results,
        )
        job.finished.connect(self._on_compared)
        self._is_comparing = True
        self._update_controls()

    def _on_compared(self) -> None:
        self._is_comparing = False
        self._update_controls()

    def _update_controls(self) -> None:
        selection = self._models.get_selected_model()
        self.evaluate_button.setEnabled(
            bool(self._models.get_selected_directories() and self._drives)
        )
        self.onnx_button.setEnabled(
            bool(selection and get_kind(selection[1].network.arch).supports_onnx)
        )
        self.compare_button.setEnabled(bool(self._drives) and not self._is_comparing)
