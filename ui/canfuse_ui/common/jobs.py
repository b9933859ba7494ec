"""Background jobs with progress, cancellation and error dialogs."""

import threading
import time
import traceback
from collections.abc import Callable
from typing import Any, override
from weakref import WeakKeyDictionary

from PySide6.QtCore import QObject, Qt, QThread, QTimer, Signal
from PySide6.QtWidgets import QProgressBar, QStatusBar, QToolButton, QWidget

from canfuse.errors import USER_ERRORS, CancelledError, describe_error
from canfuse.progress import Progress
from canfuse.signals.display import format_clock_time
from canfuse_ui.common.widgets import (
    call_with_error_dialog,
    create_label,
    create_row,
    show_error,
    wrap_in_widget,
)

_REPORT_INTERVAL_S = 0.05
_BAR_STEPS = 1000
_STATUS_INTERVAL_MS = 200
_MIN_DISPLAYED_S = 0.4
_IS_CLOSED_PROPERTY = "is_closed"


class JobThread(QThread):
    """Runs `work(progress)`, then emits `succeeded` or `failed`, unless it was cancelled."""

    progress_changed = Signal(str, float, float)  # Title, fraction done, remaining seconds.
    succeeded = Signal(object)
    failed = Signal(object)  # A `Message`. Signal(str) would drop its options and commands.

    def __init__(self, parent: QObject, work: Callable[[Progress], object]) -> None:
        super().__init__(parent)
        self._work = work
        self._progress = Progress(self._report_progress)
        self.is_cancelled = False
        # Set from the event loop, so that a slot connected just after `start` misses no outcome.
        self._may_finish = threading.Event()
        self._last_report_s = 0.0
        # The time and fraction at which the current stage first made progress.
        self._stage_start = (time.monotonic(), 0.0)
        self.finished.connect(self.deleteLater)

    def cancel(self) -> None:
        self.is_cancelled = True
        self._progress.cancel()
        self._may_finish.set()

    @override
    def start(self, priority: QThread.Priority = QThread.Priority.InheritPriority) -> None:
        """Start the thread, unless `shut_down_jobs` was called on one of its ancestors."""
        ancestor = self.parent()
        while ancestor is not None and not ancestor.property(_IS_CLOSED_PROPERTY):
            ancestor = ancestor.parent()
        if ancestor is None:
            QTimer.singleShot(0, self, self._may_finish.set)
            super().start(priority)

    @override
    def run(self) -> None:
        try:
            self.succeeded.emit(self._run_work())
        except CancelledError:
            pass
        except USER_ERRORS as error:
            self.failed.emit(describe_error(error))
        except Exception as error:  # noqa: BLE001 - a bug must not look like a hang.
            traceback.print_exc()  # With the subprocess's traceback, for a JobError.
            self.failed.emit(f"Internal error in canfuse: {error!r}\n{traceback.format_exc()}")

    def _run_work(self) -> object:
        try:
            return self._work(self._progress)
        finally:
            self._may_finish.wait()

    def _report_progress(self, title: str, done: float, total: float) -> None:
        now_s, fraction = time.monotonic(), done / total if total else 0.0
        if fraction < self._stage_start[1] or not self._stage_start[1]:
            self._stage_start = (now_s, fraction)
        if not done or now_s - self._last_report_s > _REPORT_INTERVAL_S:
            self._last_report_s, fraction_delta = now_s, fraction - self._stage_start[1]
            remaining_s = (
                (now_s - self._stage_start[0]) * (1 - fraction) / fraction_delta
                if fraction_delta > 0.01
                else 0.0
            )
            self.progress_changed.emit(title, fraction, remaining_s)


class LatestJobRunner(QObject):
    """Runs one job at a time, and emits only the outcome of the latest request."""

    succeeded = Signal(object)
    failed = Signal(object)  # A `Message`.

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._job: JobThread | None = None
        self._pending_work: Callable[[Progress], object] | None = None

    def request_job(self, work: Callable[[Progress], object]) -> None:
        """Cancel the running job, and start `work` once that has ended."""
        if self._job:
            self._pending_work = work
            self._job.cancel()
            return
        self._job = JobThread(self, work)
        self._job.succeeded.connect(self._on_succeeded)
        self._job.failed.connect(self._on_failed)
        self._job.finished.connect(self._on_finished)
        self._job.start()

    def _on_succeeded(self, result: object) -> None:
        if self._job and not self._job.is_cancelled:
            self.succeeded.emit(result)

    def _on_failed(self, message: str) -> None:
        if self._job and not self._job.is_cancelled:
            self.failed.emit(message)

    def _on_finished(self) -> None:
        work, self._pending_work, self._job = self._pending_work, None, None
        if work:
            self.request_job(work)


def run_job[Result](
    parent: QWidget,
    title: str,
    work: Callable[[Progress], Result],
    on_success: Callable[[Result], object],
    *,
    replaces_earlier: bool = False,
) -> JobThread:
    """Run `work` on a thread, and pass its result to `on_success` on the GUI thread.

    If the job is slow, the window's status bar shows its progress and can cancel it.
    `replaces_earlier` first calls `discard_jobs(parent)`.
    """
    if replaces_earlier:
        discard_jobs(parent)
    job = JobThread(parent, work)
    _JobHandler(parent, job, title, on_success)
    job.start()
    return job


def has_running_jobs(parent: QObject) -> bool:
    """Return whether a `run_job` under `parent` has yet to deliver its result."""
    return any(handler.is_pending for handler in parent.findChildren(_JobHandler))


def discard_jobs(parent: QObject) -> None:
    """Cancel each `run_job` under `parent`, and discard its result if that is already queued."""
    for handler in parent.findChildren(_JobHandler):
        if handler.is_pending:
            handler.is_pending = False
            handler.cancel_job()


def shut_down_jobs(parent: QObject) -> None:
    """Cancel and join all jobs under `parent`, and prevent new ones.

    A pending timer could otherwise start one, and Qt aborts if it deletes a running thread.
    """
    parent.setProperty(_IS_CLOSED_PROPERTY, True)
    discard_jobs(parent)
    jobs = parent.findChildren(JobThread)
    for job in jobs:
        job.cancel()
    for job in jobs:
        job.wait()


class JobStatusBar(QStatusBar):
    """Shows the progress of the newest slow job, and the number of others."""

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent, sizeGripEnabled=False)
        self._displayed_handler: _JobHandler | None = None
        self.context_label = create_label(role="muted")  # Hidden while a message is shown.
        self.context_label.setIndent(8)
        self.addWidget(self.context_label)
        self.label = create_label()
        self.label.setAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        self.progress_bar = QProgressBar(textVisible=False)
        self.progress_bar.setFixedWidth(160)
        self.cancel_button = QToolButton()
        self.cancel_button.setText("Cancel")
        self.cancel_button.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.cancel_button.clicked.connect(self._cancel_displayed_job)
        self._job_widget = wrap_in_widget(
            create_row(self.label, self.progress_bar, self.cancel_button)
        )
        self.addPermanentWidget(self._job_widget)
        self._job_widget.hide()
        # A constant height, so that the video is not resized when a job starts.
        self.setFixedHeight(self.fontMetrics().height() + 16)
        self._timer = QTimer(self, interval=_STATUS_INTERVAL_MS)
        self._timer.timeout.connect(self._update_status)
        self._timer.start()

    def _update_status(self) -> None:
        handlers = [
            handler
            for handler in _pending_handlers
            if handler.is_pending and time.monotonic() - handler.started_s > _MIN_DISPLAYED_S
        ]
        self._displayed_handler = handler = handlers[-1] if handlers else None
        self._job_widget.setVisible(handler is not None)
        if handler:
            suffix = f" (and {len(handlers) - 1} more)" if len(handlers) > 1 else ""
            text = self.fontMetrics().elidedText(
                handler.status_text, Qt.TextElideMode.ElideMiddle, self.width() // 2
            )
            self.label.setText(text + suffix)
            self.progress_bar.setMaximum(_BAR_STEPS if handler.fraction else 0)
            self.progress_bar.setValue(int(handler.fraction * _BAR_STEPS))

    def _cancel_displayed_job(self) -> None:
        if self._displayed_handler and self._displayed_handler.is_pending:
            self._displayed_handler.cancel_job()


class _JobHandler(QObject):
    """Receives a job's signals on the GUI thread."""

    def __init__(
        self, parent: QWidget, job: JobThread, title: str, on_success: Callable[[Any], object]
    ) -> None:
        super().__init__(parent)
        self._owner, self._title, self._success_callback = parent, title, on_success
        self._cancel = job.cancel
        self._is_cancelled = False
        self.is_pending = True
        self.started_s, self.status_text, self.fraction = time.monotonic(), title, 0.0
        _pending_handlers[self] = None
        job.progress_changed.connect(self._on_progress)
        job.succeeded.connect(self._on_success)
        job.failed.connect(self._on_failure)
        job.finished.connect(self._on_finished)

    def cancel_job(self) -> None:
        self._cancel()
        self._is_cancelled, self.status_text, self.fraction = True, "Cancelling", 0.0

    def _on_progress(self, title: str, fraction: float, remaining_s: float) -> None:
        if not self._is_cancelled:
            suffix = f", {format_clock_time(remaining_s)} left" if remaining_s > 5 else ""
            self.status_text, self.fraction = (title or self._title) + suffix, fraction

    def _on_success(self, result: object) -> None:
        if self.is_pending:
            self.is_pending = False
            call_with_error_dialog(self._owner, lambda: self._success_callback(result))

    def _on_failure(self, message: str) -> None:
        if self.is_pending:
            self.is_pending = False
            show_error(self._owner, self._title, message)

    def _on_finished(self) -> None:
        self.is_pending = False
        _pending_handlers.pop(self, None)
        self.deleteLater()


_pending_handlers = WeakKeyDictionary[_JobHandler, None]()  # In order of creation.
