"""The `canfuse` entry point and its table of commands."""

import signal
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from canfuse.cli import simulation, terminal, window
from canfuse.cli.analysis import alignment, discovery, friction, perception
from canfuse.cli.drives import exporting, formulas, importing, info, labels, library
from canfuse.cli.ml import models
from canfuse.cli.recording import commands as recording
from canfuse.cli.startup import disable_blas_threads, reduce_gc_frequency
from canfuse.cli.verbose import Verbose, add_verbose_option, enable_verbose_mode
from canfuse.errors import USER_ERRORS, describe_error

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
COMMANDS: dict[str, Callable[..., None]] = {
    "demo": simulation.run_demo_command,
    "simulate": simulation.run_simulate_command,
    "devices": recording.run_devices_command,
    "record": recording.run_record_command,
    "import": importing.run_import_command,
    "relink": importing.run_relink_command,
    "discover": discovery.run_discover_command,
    "info": info.run_info_command,
    "list": library.run_list_command,
    "search": library.run_search_command,
    "rename": library.run_rename_command,
    "delete": library.run_delete_command,
    "sync": alignment.run_sync_command,
    "estimate": alignment.run_estimate_command,
    "label": labels.run_label_command,
    "formula": formulas.run_formula_command,
    "friction": friction.run_friction_command,
    "perceive": perception.run_perceive_command,
    "trim": exporting.run_trim_command,
    "camera": alignment.run_camera_command,
    "export": exporting.run_export_command,
    "train": models.run_train_command,
    "evaluate": models.run_evaluate_command,
    "compare": models.run_compare_command,
    "onnx": models.run_onnx_command,
    "play": window.run_play_command,
}
for name, command in COMMANDS.items():
    app.command(name)(add_verbose_option(name, command))


@app.callback(invoke_without_command=True)
def run_root_command(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
    verbose: Verbose = False,
) -> None:
    """Align CAN logs with dashcam video, and train steering models on them.

    Without a command, it opens the window.
    """
    if verbose:
        enable_verbose_mode()
    if version:
        from importlib import metadata

        terminal.print_line(f"canfuse {metadata.version('canfuse')}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        window.open_window()


def main() -> None:
    # SIGTERM raises KeyboardInterrupt like Ctrl-C, so that partial files are removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) is signal.SIG_DFL:
        signal.signal(signal.SIGHUP, signal.default_int_handler)  # But not under nohup.
    disable_blas_threads()
    reduce_gc_frequency()
    terminal.escape_unencodable_output()
    run_command_line()


def run_command_line(arguments: list[str] | None = None) -> None:
    """Run a command and exit with its status. A user's error is printed without a traceback."""
    try:
        app(arguments, prog_name="canfuse")
    except USER_ERRORS as error:
        terminal.print_warnings([describe_error(error)], "Error")
        sys.exit(terminal.EXIT_INVALID_INPUT)
