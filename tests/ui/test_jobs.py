"""Background jobs: their outcomes, their cancellation and their order."""

import threading
import time

import pytest
from PySide6.QtWidgets import QMessageBox

from canfuse.errors import InputError
from canfuse.hints import Option
from canfuse_ui.common.jobs import LatestJobRunner, run_job


def run_until_cancelled(progress):
    progress.start_step(2, 4, "Aligning")
    while True:
        progress.raise_if_cancelled()
        time.sleep(0.01)


def test_a_job_error_reaches_the_dialog_with_its_options(user):
    def raise_error(_):
        raise InputError("No time unit.", t"Set {Option('unit')}.")

    run_job(user.window, "Importing", raise_error, print)
    assert user.wait_for_error() == "No time unit. Set “Units”."


def test_the_traceback_of_a_bug_is_in_the_details(user):
    run_job(user.window, "Importing", lambda _: 1 / 0, print)
    assert user.wait_for_error().endswith("ZeroDivisionError('division by zero')")
    assert __file__ in user.window.findChild(QMessageBox).detailedText()


def test_a_slot_that_is_connected_after_the_work_has_ended_is_called(user):
    has_run, outcomes = threading.Event(), []
    job = run_job(user.window, "Planning", lambda _: has_run.set(), outcomes.append)
    has_run.wait()
    assert not job.wait(20)
    job.finished.connect(lambda: outcomes.append("finished"))
    user.wait_until_idle()
    assert outcomes == [None, "finished"]


def test_only_the_latest_request_is_delivered(user):
    runner, results = LatestJobRunner(user.window), []
    runner.succeeded.connect(results.append)
    for work in (lambda _: "first", run_until_cancelled, lambda _: "last"):
        runner.request_job(work)
    user.wait_until_idle()
    assert results == ["last"]

    results.clear()
    for work in (lambda _: "first", run_until_cancelled, lambda _: "last"):
        run_job(user.window, "Searching", work, results.append, replaces_earlier=True)
    user.wait_until_idle()
    assert results == ["last"]


def test_the_status_bar_shows_the_step_and_cancels_the_job(user):
    run_job(user.window, "Importing", run_until_cancelled, pytest.fail)
    status_bar = user.window.status_bar
    user.wait_until(lambda: status_bar.label.text() == "2 of 4: Aligning")
    user.click_widget(status_bar.cancel_button)
    user.wait_until(lambda: not status_bar.label.isVisible())


def test_no_job_starts_after_the_window_has_closed(user):
    user.window.close()
    job = run_job(user.window.drives, "Planning", lambda _: None, print)
    assert not (job.isRunning() or job.isFinished())
