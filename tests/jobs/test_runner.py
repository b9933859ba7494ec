"""Jobs in a subprocess: results, errors, cancellation and the death of either process."""

import os
import signal
import subprocess
import sys
import time
from fractions import Fraction

import pytest

from canfuse.errors import CancelledError, InputError, describe_error
from canfuse.hints import Option, list_controls
from canfuse.jobs.runner import JobError, run_in_subprocess
from canfuse.progress import Progress
from tests.support import ROOT


def compute_fraction(numerator, denominator, progress, on_step=lambda *_: None):
    progress.start_stage("Dividing", 1)
    on_step(numerator, os.getpid())
    return Fraction(numerator, denominator)


def raise_error(error, progress):
    raise error


def terminate_process(signal_number, progress):
    os.kill(os.getpid(), signal_number) if signal_number else os._exit(3)


def run_until_cancelled(marker_path, progress):
    try:
        progress.start_stage("Waiting", 0)
        for _ in range(3000):
            time.sleep(0.02)
            progress.raise_if_cancelled()
    except CancelledError:
        marker_path.touch()
        raise


def test_the_result_keeps_its_type_and_callbacks_run_in_the_caller(tmp_path, monkeypatch):
    (tmp_path / "signal.py").write_text("raise SystemExit('shadows the standard library')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path])
    reports, steps, environment = [], [], dict(os.environ)
    result = run_in_subprocess(
        compute_fraction,
        progress=Progress(lambda *report: reports.append(report)),
        numerator=1,
        denominator=3,
        on_step=lambda *step: steps.append(step),
    )
    assert (result, reports) == (Fraction(1, 3), [("Dividing", 0, 1)])
    ((numerator, process_id),) = steps
    assert numerator == 1
    assert process_id != os.getpid()
    assert dict(os.environ) == environment


def test_a_bug_keeps_its_traceback():
    with pytest.raises(JobError, match="ZeroDivisionError") as raised:
        run_in_subprocess(compute_fraction, progress=Progress(), numerator=1, denominator=0)
    assert "in compute_fraction" in raised.value.__notes__[0]
    assert "memory" not in str(raised.value)


def test_an_input_error_keeps_its_message_and_options():
    error = InputError("rate=0 is invalid.", t"Set {Option('rate', '10')}.")
    with pytest.raises(InputError, match=r"^rate=0 is invalid\. Set `rate=10`\.$") as raised:
        run_in_subprocess(raise_error, error, progress=Progress())
    assert list_controls(describe_error(raised.value)) == [Option("rate", "10")]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize(
    ("signal_number", "error_type"), [(9, InputError), (signal.SIGTERM, JobError), (0, JobError)]
)
def test_only_sigkill_is_reported_as_possibly_out_of_memory(signal_number, error_type):
    with pytest.raises(error_type) as raised:
        run_in_subprocess(terminate_process, progress=Progress(), signal_number=signal_number)
    assert ("out of memory" in str(raised.value)) == (error_type is InputError)


def test_cancelling_waits_for_the_job_to_clean_up(tmp_path):
    progress = Progress(lambda *_: progress.cancel())
    with pytest.raises(CancelledError):
        run_in_subprocess(
            run_until_cancelled, progress=progress, marker_path=tmp_path / "cancelled"
        )
    assert (tmp_path / "cancelled").exists()


def test_a_job_ends_when_its_parent_dies(tmp_path):
    script = (
        "import os, pathlib, sys, canfuse, tests.jobs.test_runner as t\n"
        "progress = canfuse.Progress(lambda *_: os._exit(0))\n"
        "path = pathlib.Path(sys.argv[1])\n"
        "t.run_in_subprocess(t.run_until_cancelled, progress=progress, marker_path=path)"
    )
    # The job inherits stdout, so this returns only after the job has ended too.
    command = [sys.executable, "-c", script, tmp_path / "cancelled"]
    subprocess.run(command, cwd=ROOT, capture_output=True, check=True, timeout=50)
    assert (tmp_path / "cancelled").exists()


def test_job_functions_and_their_result_types_do_not_import_torch():
    modules = "canfuse.jobs.import_job, canfuse.ml.reports.scores, canfuse.ml.reports.summary"
    script = f"import sys, {modules}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
