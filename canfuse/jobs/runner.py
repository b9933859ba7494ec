"""Run a function in a spawned subprocess, with progress, cancellation and a typed result.

The caller's interpreter lock stays free, and the caller survives a job that is killed. Arguments
and results cross private `multiprocessing` pipes, so they must be picklable. `jobs.functions` wraps
the public functions that import torch or return a `Drive`.
"""

import multiprocessing
import os
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import cast

from canfuse.errors import USER_ERRORS, CancelledError, InputError, describe_error
from canfuse.progress import Progress

_REPORT_INTERVAL_S = 0.05
_POLL_INTERVAL_S = 0.1
_ORPHAN_TIMEOUT_S = 30.0  # For a cancelled job to clean up after its parent has died.
_NICENESS = 5
_PROGRESS = "progress"
_ENVIRONMENT_LOCK = threading.Lock()


class JobError(Exception):
    """A bug or crash in a job. The subprocess's traceback, if any, is attached as a note."""


@dataclass(frozen=True)
class _CallbackMessage:
    parameter_name: str
    arguments: tuple[object, ...]


@dataclass(frozen=True)
class _ResultMessage:
    value: object


def run_in_subprocess[**Parameters, Result](
    function: Callable[Parameters, Result], /, *args: Parameters.args, **kwargs: Parameters.kwargs
) -> Result:
    """Return `function(*args, **kwargs)`, computed in a new process that has ended on return.

    `function` must be defined at module level, and `kwargs` must include `progress`, which is
    relayed across the process boundary. A callable in `kwargs` is a callback: it runs on the
    calling thread, and its return value is discarded.

    Raises CancelledError after `progress.cancel()`, InputError for one of `USER_ERRORS` or for
    SIGKILL, and JobError for any other failure.
    """
    progress = cast("Progress", kwargs.pop(_PROGRESS))
    callbacks = {name: value for name, value in kwargs.items() if callable(value)}
    values = {name: value for name, value in kwargs.items() if name not in callbacks}
    job = partial(cast("Callable[..., Result]", function), *args, **values)
    context = multiprocessing.get_context("spawn")
    message_reader, message_writer = context.Pipe(duplex=False)
    cancel_reader, cancel_writer = context.Pipe(duplex=False)
    process = context.Process(
        target=_run_job, args=(job, list(callbacks), message_writer, cancel_reader)
    )
    with message_reader, cancel_writer:
        with message_writer, cancel_reader, _exclude_working_directory_from_imports():
            process.start()
        try:
            handlers = callbacks | {_PROGRESS: progress.set_state}
            return cast("Result", _receive_result(message_reader, process, progress, handlers))
        finally:
            # End of file on this pipe cancels the job. The death of this process closes it too.
            cancel_writer.close()
            message_reader.close()
            process.join()
            process.close()


@contextmanager
def _exclude_working_directory_from_imports() -> Iterator[None]:
    """Set PYTHONSAFEPATH: under spawn's `python -c`, a user's `signal.py` shadows the stdlib's."""
    with _ENVIRONMENT_LOCK:
        is_preset = "PYTHONSAFEPATH" in os.environ
        os.environ.setdefault("PYTHONSAFEPATH", "1")
        try:
            yield
        finally:
            if not is_preset:
                del os.environ["PYTHONSAFEPATH"]


def _receive_result(
    reader: Connection,
    process: BaseProcess,
    progress: Progress,
    callbacks: Mapping[str, Callable[..., object]],
) -> object:
    while True:
        progress.raise_if_cancelled()
        # Worker processes of a killed job may hold the pipe open, so end of file is not enough.
        is_alive = process.is_alive()
        if not reader.poll(_POLL_INTERVAL_S):
            if is_alive:
                continue
            raise _create_exit_error(process)
        try:
            message = reader.recv()
        except EOFError, OSError:
            raise _create_exit_error(process) from None
        match message:
            case _CallbackMessage(parameter_name, arguments):
                callbacks[parameter_name](*arguments)
            case _ResultMessage(value):
                return value
            case _:
                raise message


def _create_exit_error(process: BaseProcess) -> Exception:
    process.join()
    exit_code = process.exitcode or 0
    if exit_code >= 0:
        return JobError(f"The job's process exited with status {exit_code} and no result.")
    if -exit_code == signal.SIGKILL:
        return InputError("The job's process was killed (SIGKILL). It may have run out of memory.")
    return JobError(
        f"The job's process ended on signal {-exit_code}, {signal.strsignal(-exit_code)}."
    )


def _run_job(
    function: Callable[..., object],
    callback_names: list[str],
    writer: Connection,
    cancel_reader: Connection,
) -> None:
    """Run `function` as the subprocess's entry point, and send its result or error."""
    if hasattr(os, "nice"):
        os.nice(_NICENESS)
    send_lock, last_report_s = threading.Lock(), 0.0

    def send_message(message: object) -> None:
        with send_lock, suppress(BrokenPipeError):
            writer.send(message)

    def forward_callback(parameter_name: str, *values: object) -> None:
        send_message(_CallbackMessage(parameter_name, values))

    def report_progress(title: str, done: float, total: float) -> None:
        nonlocal last_report_s
        if not done or time.monotonic() - last_report_s > _REPORT_INTERVAL_S:
            last_report_s = time.monotonic()
            forward_callback(_PROGRESS, title, done, total)

    progress = Progress(report_progress)
    threading.Thread(
        target=_wait_for_parent_exit, args=(cancel_reader, progress), daemon=True
    ).start()
    callbacks = {name: partial(forward_callback, name) for name in callback_names}
    try:
        send_message(_ResultMessage(function(**callbacks, progress=progress)))
    except CancelledError:
        send_message(CancelledError())
    except USER_ERRORS as error:
        send_message(InputError(describe_error(error)))
    except BaseException as error:  # noqa: BLE001 - polars' PanicException is no Exception.
        job_error = JobError(f"{type(error).__name__}: {error}")
        job_error.add_note(traceback.format_exc())
        send_message(job_error)


def _wait_for_parent_exit(cancel_reader: Connection, progress: Progress) -> None:
    """Cancel the job at end of file, and end it if it outlives its parent by the timeout."""
    wait([cancel_reader])
    progress.cancel()
    if parent := multiprocessing.parent_process():
        parent.join()
    time.sleep(_ORPHAN_TIMEOUT_S)
    os._exit(1)
