"""The Train page: data and network selection, and live training progress."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtCore import QTimer, Signal
from PySide6.QtWidgets import (
    QProgressBar,
    QSplitter,
)

from canfuse.errors import InputError, describe_error
from canfuse.jobs import functions as job_functions
from canfuse.jobs.functions import TrainArguments
from canfuse.jobs.runner import run_in_subprocess
from canfuse.library import DriveEntry
from canfuse.ml.reports.scores import TrainingSnapshot
from canfuse.ml.spec import STEERING
from canfuse.progress import Progress
from canfuse.signals.display import format_clock_time
from canfuse.storage.home import get_checkpoint_path, resolve_model_path
from canfuse_ui.common.jobs import JobThread, LatestJobRunner
from canfuse_ui.common.messages import format_message
from canfuse_ui.common.widgets import (
    CheckableList,
    create_button,
    create_column,
    create_label,
    create_row,
    show_error,
    wrap_in_widget,
)
from canfuse_ui.train.evaluation_bar import EvaluationBar
from canfuse_ui.train.model_table import ModelTable
from canfuse_ui.train.network_form import NetworkForm
from canfuse_ui.train.plots import TrainPlots

if TYPE_CHECKING:
    from canfuse.ml.plan import TrainingPlan

_PLAN_DELAY_MS = 150  # One edit of the form can change several of its fields.


@cache
def _has_usable_gpu() -> bool:
    """Probe in a subprocess, which keeps torch and a CUDA context out of the window's."""
    return run_in_subprocess(job_functions.has_usable_gpu, progress=Progress())


class TrainPage(QSplitter):
    _snapshot_received = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self._drive_directories: dict[str, Path] = {}
        self._entries: Sequence[DriveEntry] = ()
        # Kept apart from the list, which has only the drives that the library has read so far.
        self._requested_drive_names: set[str] = set()
        self._plan_runner = LatestJobRunner(self)
        self.plan: TrainingPlan | None = None
        self.training_job: JobThread | None = None
        self._throughput_text = ""
        self.drives, self.labels, self.inputs = CheckableList(), CheckableList(), CheckableList()
        self.drives.empty_text = "No drive can be trained on yet. Import one in the library."
        self.labels.empty_text = "These drives have no labels."
        self.inputs.empty_text = "The signals that the checked drives share are listed here."
        self._plan_timer = QTimer(self, singleShot=True, interval=_PLAN_DELAY_MS)
        self._has_custom_inputs = False
        self.form = NetworkForm()
        self.start_button = create_button("Train", self._toggle_training, is_primary=True)
        self.start_button.setMinimumHeight(36)
        self.status = create_label(wrap=True)
        self.progress_bar = QProgressBar(textVisible=False, maximum=1000)
        self.warnings_label = create_label(wrap=True)
        self.warnings_label.hide()
        self.progress_bar.setFixedWidth(200)
        self.plots, self.models = TrainPlots(), ModelTable()
        self.evaluation_bar = EvaluationBar(self.models)
        self._drives_title = create_label("Drives", wrap=True)

        settings_layout = create_column(
            self._drives_title,
            self.drives,
            "Labels (none: the whole drive)",
            self.labels,
            "Input signals",
            self.inputs,
            self.form,
        )
        for widget, weight in ((self.drives, 3), (self.labels, 2), (self.inputs, 6)):
            widget.setMinimumHeight(50)
            settings_layout.setStretchFactor(widget, weight)
        self._settings_widget = wrap_in_widget(settings_layout)
        self.addWidget(wrap_in_widget(create_column(self._settings_widget, self.start_button)))
        results = create_column(
            self.plots,
            self.warnings_label,
            create_row(self.status, self.progress_bar),
            self.models,
            self.evaluation_bar,
        )
        results.setStretchFactor(self.plots, 5)
        results.setStretchFactor(self.models, 2)
        self.addWidget(wrap_in_widget(results))
        self.setSizes([340, 900])
        self.setStretchFactor(1, 1)
        self.setContentsMargins(8, 8, 8, 8)

        self.drives.itemChanged.connect(self._on_drives_changed)
        self.labels.itemChanged.connect(self._update_plan)
        self.inputs.itemChanged.connect(self._on_inputs_changed)
        self.form.settings_changed.connect(self._plan_timer.start)
        self._plan_timer.timeout.connect(self._update_plan)
        self._plan_runner.succeeded.connect(self._on_plan)
        self._plan_runner.failed.connect(self._on_plan)
        self.form.kind_changed.connect(self._on_kind_changed)
        self.form.preset_box.currentTextChanged.connect(self._on_preset_changed)
        self.form.name.textChanged.connect(self._update_controls)
        self.models.selection_changed.connect(self.plots.show_run)
        self._snapshot_received.connect(self._on_snapshot)
        self._update_controls()

    def set_drives(self, entries: Sequence[DriveEntry]) -> None:
        self.models.refresh_models()
        if self.training_job:
            return
        self.form.refresh_models()
        self._entries = entries
        self._list_drives()

    def select_training_data(self, directories: Sequence[Path], tag: str) -> None:
        """Check exactly the drives `directories` and the label `tag`."""
        self._requested_drive_names = {path.name for path in directories}
        self.labels.set_items([tag], [tag])
        self._list_drives()

    def _list_drives(self) -> None:
        self._drive_directories = {
            entry.directory.name: entry.directory
            for entry in self._entries
            if self.form.kind.name in entry.trainable_kinds
        }
        requirement = self.form.kind.drive_requirement
        excluded_count = len(self._entries) - len(self._drive_directories)
        self._drives_title.setText(
            f"Drives (and {excluded_count} without {requirement})" if excluded_count else "Drives"
        )
        checked_names = self._requested_drive_names or (
            set(self.drives.get_checked_names()) & self._drive_directories.keys()
        )
        self.drives.set_items(
            self._drive_directories, checked_names or list(self._drive_directories)[-1:]
        )
        self._update_plan()

    def _on_drives_changed(self) -> None:
        self._requested_drive_names = set()
        self._update_plan()

    def _on_kind_changed(self) -> None:
        self.plan, self._has_custom_inputs = None, False
        self._update_controls()
        self._list_drives()

    def _on_preset_changed(self) -> None:
        self._has_custom_inputs = False

    def _on_inputs_changed(self) -> None:
        self._has_custom_inputs = True
        self._plan_timer.start()

    def _fill_inputs(self, plan: TrainingPlan) -> None:
        options = [
            option
            for option in plan.inputs
            if option.name != STEERING or STEERING in plan.selected_inputs
        ]
        leak_warnings = {
            option.name: "⚠ leaks the target" for option in options if option.reveals_steering
        }
        names = [option.name for option in options]
        checked_names = (
            self.inputs.get_checked_names() if self._has_custom_inputs else plan.selected_inputs
        )
        if (names, set(checked_names)) != (
            list(self.inputs.get_items()),
            set(self.inputs.get_checked_names()),
        ):
            self.inputs.set_items(names, checked_names, leak_warnings)

    def _get_arguments(self) -> TrainArguments:
        signals = self.inputs.get_checked_names() if self._has_custom_inputs else None
        return self.form.get_arguments(signals, tuple(self.labels.get_checked_names()))

    def _get_checked_drives(self) -> list[Path]:
        return [self._drive_directories[name] for name in self.drives.get_checked_names()]

    def _update_plan(self) -> None:
        drives, labels = self._get_checked_drives(), self.labels.get_checked_names()
        self.evaluation_bar.set_drives(drives, labels)
        self._plan_timer.stop()
        try:
            arguments = self._get_arguments()
        except InputError as error:
            self._show_plan_error(describe_error(error))
            return

        def compute_plan(_: Progress) -> TrainingPlan:
            from canfuse.ml.plan import build_training_plan

            device = arguments["device"]
            return build_training_plan(
                drives,
                arguments["arch"],
                preset=arguments["preset"],
                signals=arguments["signals"],
                network=arguments["network"],
                recipe=arguments["recipe"],
                start_from=arguments["start_from"],
                has_gpu=device != "cpu" if device else _has_usable_gpu(),
            )

        if drives:
            self._plan_runner.request_job(compute_plan)
        else:
            requirement = self.form.kind.drive_requirement
            self._show_plan_error(f"Check a drive. Only drives with {requirement} are listed.")

    def _show_plan_error(self, message: str) -> None:
        self._plan_runner.request_job(lambda _: message)  # Discards a plan that is in progress.
        self._on_plan(message)

    def _on_plan(self, plan: TrainingPlan | str) -> None:
        self.plan = None if isinstance(plan, str) else plan
        self.plots.show_plan(self.plan)
        self.warnings_label.setText(
            "\n".join(f"⚠ {format_message(message)}" for message in self.plan.notices)
            if self.plan
            else ""
        )
        self.warnings_label.setVisible(bool(self.warnings_label.text()))
        if isinstance(plan, str):
            self.status.setText(format_message(plan))
        else:
            self._fill_inputs(plan)
            self.labels.set_items(plan.tags, self.labels.get_checked_names())
            train_count, test_count = plan.is_trained.sum(), plan.is_test.sum()
            counts = f"Training set: {train_count:,} {plan.sample_name}. Test set: {test_count:,}."
            self.status.setText(f"{counts} {plan.choice}".strip())
        self._update_controls()

    def _toggle_training(self) -> None:
        if self.training_job:
            self.training_job.cancel()
            self.start_button.setEnabled(False)
            return
        drives, arguments = self._get_checked_drives(), self._get_arguments()
        self.training_job = JobThread(
            self,
            lambda progress: run_in_subprocess(
                job_functions.train_model,
                drives,
                progress=progress,
                on_update=self._snapshot_received.emit,
                **arguments,
            ),
        )
        self.training_job.progress_changed.connect(self._on_progress)
        self.training_job.succeeded.connect(self._on_trained)
        self.training_job.failed.connect(self._on_failed)
        self.training_job.finished.connect(self._on_finished)
        self.training_job.start()
        self._throughput_text = ""
        self.status.setText("Starting")
        self._update_controls()

    def _on_progress(self, title: str, weight: float, remaining_s: float) -> None:
        self.progress_bar.setValue(int(1000 * weight))
        remaining = f"{format_clock_time(remaining_s)} remaining." if remaining_s else ""
        self.status.setText(f"{title}. {self._throughput_text}{remaining}")

    def _on_snapshot(self, snapshot: TrainingSnapshot) -> None:
        self.plots.show_run(self.form.kind, snapshot)
        if snapshot.history:
            self._throughput_text = f"{snapshot.history[-1].samples_per_s:,.0f} samples/s. "

    def _on_trained(self) -> None:
        name = self.form.name.text().strip()
        self.models.refresh_models(selected_name=name)
        self.status.setText(f"{name} is ready. Click one of its largest errors to play it.")
        self.form.suggest_name()
        self.form.refresh_models()

    def _on_failed(self, message: str) -> None:
        self.status.setText("Training failed.")
        show_error(self, "Training", message)

    def _on_finished(self) -> None:
        if not self.start_button.isEnabled():
            self.status.setText("Stopped. The same settings resume from the checkpoint.")
        self.training_job = None
        self._update_controls()

    def _update_controls(self) -> None:
        name = self.form.name.text().strip()
        can_resume = bool(name) and get_checkpoint_path(resolve_model_path(name)).exists()
        self.start_button.setText(
            "Stop" if self.training_job else "Resume" if can_resume else "Train"
        )
        self.start_button.setEnabled(bool(self.training_job or (self.plan and name)))
        self._settings_widget.setEnabled(not self.training_job)
        self.progress_bar.setVisible(bool(self.training_job))
