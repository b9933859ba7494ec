"""`--verbose`, which every command accepts before and after its name."""

import inspect
import logging
import os
import time
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

from canfuse.recording.diagnostics import VERBOSE_VARIABLE, enable_verbose_logging, log_versions

_logger = logging.getLogger(__name__)

Verbose = Annotated[bool, typer.Option("--verbose", help="Write diagnostic log lines to stderr.")]


def enable_verbose_mode() -> None:
    enable_verbose_logging()
    os.environ[VERBOSE_VARIABLE] = "1"


def add_verbose_option(name: str, command: Callable[..., None]) -> Callable[..., None]:
    """Return `command` with a `verbose` parameter, and with logging of its start and end."""

    @wraps(command)
    def run_command(*, verbose: bool = False, **arguments: Any) -> None:
        if verbose:
            enable_verbose_mode()
        if _logger.isEnabledFor(logging.INFO):
            log_versions()
            provided = (f"{key}={value!r}" for key, value in arguments.items() if value is not None)
            _logger.info("Running %s: %s", name, ", ".join(provided))
        started_s = time.monotonic()
        try:
            command(**arguments)
        except typer.Exit as error:
            _logger.info("%s exits with status %d", name, error.exit_code)
            raise
        except Exception:
            _logger.debug("%s failed", name, exc_info=True)
            raise
        finally:
            _logger.info("%s ended after %.2f s", name, time.monotonic() - started_s)

    signature = inspect.signature(command)
    option = inspect.Parameter(
        "verbose", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=Verbose
    )
    signature = signature.replace(parameters=[*signature.parameters.values(), option])
    run_command.__signature__ = signature  # type: ignore[attr-defined]
    run_command.__annotations__ = {**command.__annotations__, "verbose": Verbose}
    return run_command
