"""The `play` command, and the launch of the window as a separate program."""

import os
import subprocess
import sys
from typing import Annotated

import typer

from canfuse.cli.terminal import DriveArgument
from canfuse.errors import InputError


def run_play_command(
    drive: DriveArgument,
    model: Annotated[
        list[str] | None, typer.Option(help="Draw this model's steering or path.")
    ] = None,
) -> None:
    """Play a drive with its signals and the steering overlay."""
    from canfuse.drive.drive import open_drive
    from canfuse.ml.registry import get_kind, read_metadata
    from canfuse.storage.home import resolve_model_path

    directories = [resolve_model_path(name) for name in model or ()]
    kinds = dict.fromkeys(
        get_kind(read_metadata(directory).network.arch) for directory in directories
    )
    opened_drive = open_drive(drive)
    for kind in kinds:
        kind.validate_drive(opened_drive)
    open_window(str(opened_drive.directory), *map(str, directories))


def has_display() -> bool:
    names = ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")
    return sys.platform != "linux" or any(os.environ.get(name) for name in names)


def open_window(*drive_and_models: str) -> None:
    if not has_display():
        raise InputError(
            "There is no display to open the window on. `canfuse --help` lists the commands, and "
            "`canfuse export DRIVE out.mp4` writes the overlay as a video."
        )
    # -P keeps files in the current directory from being imported as modules.
    command = [sys.executable, "-P", "-m", "canfuse_ui", *drive_and_models]
    sys.stdout.flush()
    if os.name == "posix":
        os.execv(command[0], command)  # This process, and any torch in it, is not needed again.
    raise typer.Exit(subprocess.run(command, check=False).returncode)
