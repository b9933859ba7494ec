"""The Library page: the drives in the home directory, and imports."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from PySide6.QtCore import Qt, QUrl, Signal
from PySide6.QtGui import QAction, QDesktopServices
from PySide6.QtWidgets import QCheckBox, QFileDialog, QLineEdit, QStackedWidget, QWidget

import canfuse
from canfuse.errors import InputError, describe_error
from canfuse.jobs import functions as job_functions
from canfuse.jobs.functions import ImportArguments
from canfuse.jobs.import_job import ImportJobResult, estimate_if_needed, import_and_sync
from canfuse.jobs.runner import run_in_subprocess
from canfuse.progress import Progress
from canfuse.storage.home import suggest_drive_path
from canfuse_ui.common.empty_state import EmptyState
from canfuse_ui.common.jobs import JobThread, run_job
from canfuse_ui.common.messages import has_option
from canfuse_ui.common.theme import get_icon
from canfuse_ui.common.widgets import (
    create_action,
    create_button,
    create_column,
    create_heading,
    create_label,
    create_row,
    join_first_messages,
    set_context_menu,
    show_error,
    wrap_in_widget,
)
from canfuse_ui.drives.dialogs import confirm_deletion, request_drive_name
from canfuse_ui.drives.import_options import ImportOptions
from canfuse_ui.drives.monitor import LibraryMonitor
from canfuse_ui.drives.table import DriveTable

if TYPE_CHECKING:
    from canfuse.library import DriveEntry

_MAX_MESSAGES = 6
_VEHICLE_OPTIONS = ("vehicle", "dbc", "remove-dbc", "map", "unit", "camera", "encoding")
_IMPORT_OPTIONS = ("camera", "encoding", "unit", "log-offset")
_VEHICLE_HINT = "These settings are under “Vehicle and signals”."


class DrivesPage(QWidget):
    drive_selected = Signal(object, object)  # The drive directory, and a new SyncReport or None.
    demo_created = Signal(object, object)  # The directories of the drive and of its models.
    drive_moving = Signal(object)  # A directory that is about to be renamed or deleted.
    message_posted = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self.library = LibraryMonitor(self)
        self._job_messages: dict[Path, list[str]] = {}  # From the most recent job.
        self._pending_selection: Path | None = None  # Selected once it is listed.
        self._importing_directories: set[Path] = set()
        self._drive_controls: list[QWidget | QAction] = []  # They need exactly one selected drive.
        self.table = DriveTable()
        self.filter = QLineEdit(placeholderText="Filter by name, date, state or tag")
        self.filter.setClearButtonEnabled(True)
        self.filter.setFixedWidth(260)
        self.filter.addAction(
            get_icon("filter-variant", "muted_text"), QLineEdit.ActionPosition.LeadingPosition
        )
        self.message_label = create_label(wrap=True, role="banner")
        self.demo_button = create_button("Create the demo drive", self.create_demo, icon="creation")
        self.link = QCheckBox("Link instead of copying")
        self.link.setToolTip("The drive refers to the logs and clips at their current paths")
        self.import_options = ImportOptions()
        self.import_options.hide()
        self.options_toggle = QCheckBox("Options")
        self.options_toggle.setToolTip(
            "Forward camera, text encoding, units and log offset for the next import"
        )
        self.options_toggle.toggled.connect(self.import_options.setVisible)
        self.options_toggle.toggled.connect(self.import_options.clear_fields)
        self._drop_zone = EmptyState(
            "tray-arrow-down",
            "Drop a CAN log and dashcam clips here",
            "canfuse decodes the log and aligns the video with it. A memory card, a GPS track or "
            "a video alone works too. Without files, try the demo: it simulates a drive, trains a "
            "model on it and plays the model against the driver.",
            [create_button("Import files…", self.request_files, is_primary=True), self.demo_button],
        )
        self._drop_zone.setObjectName("dropZone")
        self._views = QStackedWidget()
        self._views.addWidget(self._create_table_view())
        self._views.addWidget(self._drop_zone)
        header = create_row(
            create_heading("Library", 1.5),
            self.filter,
            None,
            self.link,
            self.options_toggle,
            create_button("Import a folder…", self.request_directory, icon="folder-plus-outline"),
            create_button("Import files…", self.request_files, icon="file-plus-outline"),
        )
        header.setSpacing(12)
        self.setLayout(create_column(header, self.import_options, self._views))
        self.setContentsMargins(6, 4, 6, 0)
        self.table.activated.connect(self._open_selected)
        self.table.itemSelectionChanged.connect(self._on_selection_changed)
        self.filter.textChanged.connect(self.table.set_filter)
        self.library.entries_changed.connect(self._show_entries)
        self._update_view()

    @property
    def entries(self) -> list[DriveEntry]:
        return self.library.entries

    def refresh_entries(self) -> None:
        self.library.refresh_entries(reads_all=True)

    def set_drop_highlight(self, *, is_active: bool) -> None:
        self._drop_zone.setProperty("active", is_active)
        self._drop_zone.style().polish(self._drop_zone)
        self._drop_zone.update()

    def request_files(self, drive_directory: Path | None = None) -> None:
        if paths := QFileDialog.getOpenFileNames(self, "Logs, clips and DBCs", str(Path.home()))[0]:
            self.import_paths(paths, drive_directory)

    def request_directory(self) -> None:
        if path := QFileDialog.getExistingDirectory(
            self, "Folder of logs or clips", str(Path.home())
        ):
            self.import_paths([path])

    def import_paths(self, paths: Sequence[str], drive_directory: Path | None = None) -> None:
        """Import `paths` into `drive_directory` or a new drive, and sync it."""
        directory = drive_directory or suggest_drive_path(paths, self._importing_directories)
        try:
            arguments = self.import_options.get_options()
        except InputError as error:
            show_error(self, "Importing", describe_error(error))
            return
        arguments["link"] = self.link.isChecked()
        self._run_import(directory, paths, arguments).failed.connect(self._on_import_failed)

    def update_import(self, directory: Path, **arguments: Unpack[ImportArguments]) -> None:
        """Import no new files into the drive at `directory`, apply `arguments`, and sync it."""
        self._run_import(directory, [], arguments)

    def create_demo(self) -> None:
        def create_calibrated_demo(progress: Progress) -> tuple[Path, list[Path]]:
            directory, models = run_in_subprocess(job_functions.create_demo, progress=progress)
            # Otherwise it would run beside the playback, and delay the model's predictions.
            estimate_if_needed(directory, progress)
            return directory, models

        self.demo_button.setEnabled(False)
        run_job(
            self,
            "Creating the demo drive",
            create_calibrated_demo,
            lambda result: self.demo_created.emit(*result),
        ).finished.connect(self._on_demo_ended)

    def _run_import(
        self, directory: Path, paths: Sequence[str], arguments: ImportArguments
    ) -> JobThread:
        def show_result(result: ImportJobResult) -> None:
            self.options_toggle.setChecked(False)
            self._show_job_messages(directory, result.warnings)
            if not self.isVisible():
                self.message_posted.emit(f"{directory.name} is in the library.")
            elif not result.has_warnings:  # Otherwise this page stays open to show them.
                self.drive_selected.emit(directory, result.sync_report)

        self._importing_directories.add(directory)
        job = run_job(
            self,
            "Importing",
            lambda progress: import_and_sync(directory, paths, progress, **arguments),
            show_result,
        )
        job.finished.connect(partial(self._importing_directories.discard, directory))
        job.finished.connect(self.library.refresh_entries)
        return job

    def _create_table_view(self) -> QWidget:
        def add_control(
            text: str, action: Callable[[], object], icon: str, key: str = ""
        ) -> QWidget:
            """Return a button, and add the same action to the table's context menu."""
            button = create_button(text, action, key, icon=icon, is_primary=text == "Open")
            menu_action = create_action(self, text, action, icon, key)
            menu_action.setShortcutContext(Qt.ShortcutContext.WidgetShortcut)
            set_context_menu(self.table, menu_action)
            if action != self._confirm_deletion:
                self._drive_controls += (button, menu_action)
            return button

        self.open_button = add_control("Open", self._open_selected, "play")
        self.vehicle_button = add_control("Vehicle and signals…", self._edit_vehicle, "car-cog")
        add_button = add_control(
            "Add files…", lambda: self.request_files(self._get_selected_directory()), "plus"
        )
        self.friction_button = add_control(
            "Estimate friction", self._estimate_friction, "car-traction-control"
        )
        self.rename_button = add_control("Rename…", self._request_name, "pencil-outline", "F2")
        self.trash_button = add_control(
            "Move to the trash…", self._confirm_deletion, "delete-outline", "Del"
        )
        show_action = create_action(
            self, "Show in the file manager", self._show_directory, "folder-outline"
        )
        network_action = create_action(
            self,
            "Estimate friction with the RBF network",
            partial(self._estimate_friction, "network"),
        )
        set_context_menu(self.table, network_action, show_action)
        self._drive_controls += (network_action, show_action)
        self.find_button = create_button(
            "Find moved files…", self._request_relink_directory, icon="link-variant"
        )
        buttons = create_row(
            *(self.open_button, self.find_button, self.vehicle_button, add_button),
            *(self.friction_button, None, self.rename_button, self.trash_button),
        )
        return wrap_in_widget(create_column(self.table, self.message_label, buttons))

    def _on_demo_ended(self) -> None:
        self.demo_button.setEnabled(True)

    def _on_import_failed(self, message: str) -> None:
        if has_option(message, _IMPORT_OPTIONS):
            self.options_toggle.setChecked(True)

    def _get_selected_directory(self) -> Path:
        return self.table.get_selected_entries()[0].directory

    def _open_selected(self) -> None:
        if self.table.get_selected_rows():
            self.drive_selected.emit(self._get_selected_directory(), None)

    def _show_directory(self) -> None:
        QDesktopServices.openUrl(QUrl.fromLocalFile(self._get_selected_directory()))

    def _request_name(self) -> None:
        directory = self._get_selected_directory()

        def rename_drive(name: str) -> None:
            self._release_drives([directory])
            self._pending_selection = canfuse.rename_drive(directory, name)
            self.library.refresh_entries()

        request_drive_name(self, directory, rename_drive)

    def _confirm_deletion(self) -> None:
        def delete_drives() -> None:
            self._release_drives(directories)
            run_job(
                self,
                "Moving to the trash",
                lambda _: list(map(canfuse.delete_drive, directories)),
                lambda _: self.library.refresh_entries(),
            )

        if directories := [entry.directory for entry in self.table.get_selected_entries()]:
            confirm_deletion(self, directories, delete_drives)

    def _release_drives(self, directories: Sequence[Path]) -> None:
        if busy_directories := self._importing_directories.intersection(directories):
            raise InputError(
                f"{min(busy_directories).name} is being imported.", "Wait, or cancel that."
            )
        for directory in directories:
            self.drive_moving.emit(directory)

    def _request_relink_directory(self) -> None:
        directory = self._get_selected_directory()
        if new_directory := QFileDialog.getExistingDirectory(
            self, "New location of the files", str(Path.home())
        ):
            run_job(
                self,
                "Relinking files",
                lambda progress: run_in_subprocess(
                    job_functions.relink_files, directory, [new_directory], progress=progress
                ),
                lambda warnings: self._show_job_messages(directory, warnings),
            ).finished.connect(self.refresh_entries)

    def _edit_vehicle(self) -> None:
        from canfuse.drive.drive import open_drive
        from canfuse_ui.drives.vehicle_dialog import VehicleDialog

        directory = self._get_selected_directory()
        dialog = VehicleDialog(self, open_drive(directory))
        dialog.accepted.connect(
            lambda: self.update_import(directory, **dialog.get_import_options())
        )
        dialog.open()

    def _estimate_friction(self, estimator: str | None = None) -> None:
        directory = self._get_selected_directory()
        run_job(
            self,
            "Estimating friction",
            lambda progress: run_in_subprocess(
                canfuse.estimate_friction, directory, estimator, progress=progress
            ),
            lambda report: self._show_job_messages(directory, [report.summary, *report.warnings]),
        )

    def _show_job_messages(self, directory: Path, messages: list[str]) -> None:
        self._job_messages, self._pending_selection = {directory: messages}, directory
        self._update_view()

    def _show_entries(self) -> None:
        self.table.set_entries(self.entries)
        self._update_view()

    def _update_view(self) -> None:
        self._views.setCurrentIndex(int(self.library.is_empty))
        self.filter.setVisible(not self.library.is_empty)
        directory = self._pending_selection
        if directory and any(entry.directory == directory for entry in self.entries):
            self._pending_selection = None
            self.filter.clear()
            self.table.select_directories([directory])
        self._on_selection_changed()

    def _on_selection_changed(self) -> None:
        entries = self.table.get_selected_entries()
        entry = entries[0] if len(entries) == 1 else None
        for control in self._drive_controls:
            control.setEnabled(entry is not None)
        self.trash_button.setEnabled(bool(entries))
        self.find_button.setVisible(bool(entry and entry.state == "files missing"))
        messages = (
            [entry.error_message, *self._job_messages.get(entry.directory, ()), *entry.warnings]
            if entry
            else []
        )
        messages = [*dict.fromkeys(filter(None, messages))]
        text = join_first_messages(messages, _MAX_MESSAGES)
        if any(has_option(message, _VEHICLE_OPTIONS) for message in messages[:_MAX_MESSAGES]):
            text += f"\n{_VEHICLE_HINT}"
        self.message_label.setText(text)
        self.message_label.setVisible(bool(messages))
