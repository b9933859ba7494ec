"""The review state with Qt signals, and changes to the drive as background jobs."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, override

from PySide6.QtCore import QFileSystemWatcher, QObject, QTimer, Signal
from PySide6.QtGui import QUndoCommand, QUndoStack
from PySide6.QtWidgets import QWidget

from canfuse.jobs.import_job import estimate_if_needed
from canfuse.labels.editor import LabelEdit
from canfuse.labels.store import LABELS_FILE
from canfuse.playback.renderer import Playback, open_playback
from canfuse.playback.review import Edit, ReviewState
from canfuse.progress import Progress
from canfuse.storage.home import MANIFEST_FILE, PathLike, read_file_versions
from canfuse_ui.common.clock import QtPlaybackClock
from canfuse_ui.common.jobs import JobThread, has_running_jobs, run_job
from canfuse_ui.common.widgets import call_with_error_dialog

if TYPE_CHECKING:
    from canfuse.ml.registry import AnyModel

_CHANGE_DELAY_MS = 400


class _EditCommand(QUndoCommand):
    """An edit that is already stored when it is pushed."""

    def __init__(self, title: str, invert: Callable[[], bool]) -> None:
        super().__init__(title)
        self._invert = invert
        self._is_applied = True

    @override
    def undo(self) -> None:
        self._set_applied(False)

    @override
    def redo(self) -> None:
        self._set_applied(True)

    def _set_applied(self, is_applied: bool) -> None:
        if is_applied != self._is_applied:
            self._is_applied = is_applied
            self.setObsolete(not self._invert())  # The stack drops a command that has failed.


class ReviewSession(ReviewState, QObject):
    """`undo_stack` holds the edits of the labels, sync, trim, camera and formulas."""

    clock: QtPlaybackClock
    reloaded = Signal()
    labels_changed = Signal()
    overlay_changed = Signal()  # The same frame must be drawn again.
    drive_removed = Signal()  # Another program has moved or deleted the drive.
    _edit_stored = Signal(object)

    def __init__(self, owner: QWidget, playback: Playback) -> None:
        QObject.__init__(self, owner)
        ReviewState.__init__(self, playback, QtPlaybackClock(self, playback))
        self._owner = owner
        self.undo_stack = QUndoStack(self)
        self._edit_stored.connect(self._push_edit)
        self.is_stopped = False
        self._pending_models: Sequence[PathLike | AnyModel] | None = None
        self._reload_ids, self._displayed_reload_id = itertools.count(1), 0
        self._file_versions = read_file_versions(playback.drive.directory)
        self._change_timer = QTimer(self, singleShot=True, interval=_CHANGE_DELAY_MS)
        self._change_timer.timeout.connect(self._load_external_changes)
        directory = playback.drive.directory
        watcher = QFileSystemWatcher([str(directory), str(directory.parent)], self)
        watcher.directoryChanged.connect(lambda: self._change_timer.start())

    def stop(self) -> None:
        """Ignore later changes of the drive, and store a pending camera edit."""
        self.is_stopped = True
        self.undo_stack.blockSignals(True)  # Its destructor emits `indexChanged`.
        self.save_camera()

    def update_drive(
        self,
        title: str,
        work: Callable[[Progress], object] = lambda _: None,
        on_success: Callable[[Any], object] = lambda _: None,
        models: Sequence[PathLike | AnyModel] | None = None,
    ) -> JobThread:
        """Run `work` as a job, reload the drive at the same frame, then call `on_success`.

        The changes that `work` makes to the sync, trim, camera and formulas become one undo step.
        `models` replace the displayed ones. Overlapping calls may end in any order.
        """
        self.save_camera()
        drive = self.drive
        if models is not None:
            self._pending_models = models

        def run_and_reload(progress: Progress) -> tuple[object, int, Playback]:
            with self.edit_recorder.record_edit():
                result = work(progress)
            reload_id, pending_models = next(self._reload_ids), self._pending_models
            self._file_versions = read_file_versions(drive.directory)
            requested_models = self.playback.models if pending_models is None else pending_models
            return result, reload_id, open_playback(drive, requested_models, progress)

        def show_results(results: tuple[object, int, Playback]) -> None:
            result, reload_id, playback = results
            if reload_id > self._displayed_reload_id:
                self._displayed_reload_id = reload_id
                self.replace_playback(playback)
            else:
                playback.close()
            on_success(result)

        def clear_pending_models() -> None:
            if self._pending_models is models:
                self._pending_models = None

        job = run_job(self._owner, title, run_and_reload, show_results)
        job.finished.connect(clear_pending_models)
        return job

    def edit_geometry(self, title: str, edit: Callable[[], object]) -> None:
        """Run `edit`, which may change the sync or camera, and refresh what depends on them."""
        drive = self.drive

        def edit_and_refresh(progress: Progress) -> None:
            from canfuse.estimation.estimate import refresh_estimates

            edit()
            refresh_estimates(drive, progress)

        self.update_drive(title, edit_and_refresh)

    def start_estimate(self) -> None:
        """Calibrate and add missing signals in the background, if the drive needs it."""
        work = partial(estimate_if_needed, self.drive.directory)
        # `_load_external_changes` displays the result.
        run_job(self._owner, "Estimating from the video", work, lambda _: None)

    def undo(self) -> None:
        self.save_camera()  # A pending slider edit is the latest step.
        self.undo_stack.undo()

    def redo(self) -> None:
        self.save_camera()
        self.undo_stack.redo()

    @override
    def save_camera(self) -> None:
        is_current = self._file_versions == read_file_versions(self.drive.directory)
        super().save_camera()
        if is_current:
            self._file_versions = read_file_versions(self.drive.directory)

    def _load_external_changes(self) -> None:
        """Show what another program has stored, once this session's own jobs have ended."""
        if self.is_stopped:
            return
        if has_running_jobs(self._owner):
            self._change_timer.start()
            return
        versions = read_file_versions(self.drive.directory)
        changed_files = {name for name, _ in versions.items() ^ self._file_versions.items()}
        self._file_versions = versions
        if MANIFEST_FILE not in versions:
            self.drive_removed.emit()
        elif any(name == MANIFEST_FILE or name.endswith(".parquet") for name in changed_files):
            call_with_error_dialog(self._owner, lambda: self.update_drive("Reloading the drive"))
        elif LABELS_FILE in changed_files:
            call_with_error_dialog(self._owner, self.read_labels)

    def _push_edit(self, edit: Edit) -> None:
        def invert_edit() -> None:
            edit.invert_edit()
            if isinstance(edit, LabelEdit):
                self.read_labels()
            else:
                self.edit_geometry("Reloading the drive", lambda: None)

        self.undo_stack.push(
            _EditCommand(edit.title, lambda: call_with_error_dialog(self._owner, invert_edit))
        )

    def _on_edit(self, edit: Edit) -> None:
        self._edit_stored.emit(edit)

    def _on_reloaded(self) -> None:
        self.reloaded.emit()

    def _on_labels_changed(self) -> None:
        self.labels_changed.emit()

    def _on_overlay_changed(self) -> None:
        self.overlay_changed.emit()
