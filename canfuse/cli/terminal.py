"""Progress display, output formatting, and the options and parsers that commands share."""

import io
import logging
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from canfuse.errors import InputError
from canfuse.hints import Command, Control, render_message
from canfuse.progress import Progress

if TYPE_CHECKING:
    from canfuse.drive.drive import Drive

EXIT_INVALID_INPUT = 2
EXIT_UNDECIDED = 3

DriveArgument = Annotated[
    str, typer.Argument(metavar="DRIVE", help="A directory, or a drive's name.")
]
DrivesArgument = Annotated[
    list[str], typer.Argument(metavar="DRIVE", help="Directories, or drives' names.")
]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
TimeOption = Annotated[
    str | None, typer.Option(metavar="S", help="Log time, or +S from the drive's start.")
]
DeviceOption = Annotated[
    str | None, typer.Option(help="cpu, cuda or mps. Default: a GPU if available.")
]

_logger = logging.getLogger(__name__)


def escape_unencodable_output() -> None:
    """Print a character that stdout's encoding lacks as an escape sequence, as stderr does."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


@contextmanager
def show_progress_bar() -> Iterator[Progress]:
    """Show a progress bar on a terminal, or else print one line per stage."""
    if not sys.stderr.isatty() or _logger.isEnabledFor(logging.INFO):
        yield Progress(_StageLogger().update_progress)
        return
    from rich import progress as rich_progress
    from rich.console import Console

    title = rich_progress.TextColumn("{task.description}", markup=False)
    columns = (
        title,
        rich_progress.BarColumn(),
        rich_progress.TaskProgressColumn(),
        rich_progress.TimeRemainingColumn(),
    )
    with rich_progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Starting", total=None)

        def update_progress(text: str, done: float, total: float) -> None:
            if not done:
                bar.reset(task)
            bar.update(task, description=_render_text(text), completed=done, total=total)

        yield Progress(update_progress)


class _StageLogger:
    def __init__(self) -> None:
        self._last_title = ""

    def update_progress(self, title: str, done: float, total: float) -> None:
        if title != self._last_title and done < total / 2:
            if _logger.isEnabledFor(logging.INFO):
                _logger.info("%s (%g of %g)", _render_text(title), done, total)
            else:
                typer.echo(_render_text(title), err=True)
        self._last_title = title


def format_cli_control(control: Control) -> str:
    """Spell an option or a command as it is typed on the command line."""
    if isinstance(control, Command):
        return f"`canfuse {control.name}`"
    needs_quotes = re.search(r"[^\w=.,:/@+-]", control.value) or (
        control.name == "unit" and "=" in control.value
    )
    value = f'"{control.value}"' if needs_quotes else control.value
    return f"--{control.name} {value}".rstrip()


def print_line(text: str = "") -> None:
    typer.echo(_render_text(text))


def print_warnings(warnings: Iterable[str], label: str = "Warning") -> None:
    for warning in warnings:
        typer.echo(f"{typer.style(f'{label}:', fg='yellow')} {_render_text(warning)}", err=True)


def print_json(value: object) -> None:
    from canfuse.storage.documents import to_json

    typer.echo(to_json(value, format_cli_control))


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], *, text_columns: int = 1
) -> None:
    """Print a table without truncation. Columns from index `text_columns` on are right-aligned."""
    lines = [list(map(_render_text, row)) for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    texts = [
        "  ".join(
            cell.ljust(width) if column_index < text_columns else cell.rjust(width)
            for column_index, (cell, width) in enumerate(zip(line, widths, strict=True))
        ).rstrip()
        for line in lines
    ]
    title, *body = texts
    typer.echo("\n".join((typer.style(title, bold=True), *body)))


def split_names(text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",") if name.strip()]


def split_pairs(option: str, texts: Sequence[str] | None) -> dict[str, str]:
    if invalid := [text for text in texts or () if "=" not in text]:
        raise InputError(f"{option} takes NAME=VALUE, and '{invalid[0]}' has no '='.")
    pairs = (text.rpartition("=") for text in texts or ())
    return {name.strip(): value.strip() for name, _, value in pairs}


def parse_log_time_s(drive: Drive, text: str | None) -> float | None:
    if text is None:
        return None
    return parse_number(text, "a time in seconds") + (
        drive.span_s[0] if text.startswith("+") else 0
    )


def parse_number(text: str, description: str) -> float:
    try:
        if abs(value := float(text)) < 1e15:
            return value
    except ValueError:
        pass
    raise InputError(f"'{text}' is not {description}. Write a number such as 12.5.")


def _render_text(text: str) -> str:
    """Spell a Message's options, and replace control characters, which file names may contain."""
    text = render_message(text, format_cli_control)
    if text.isprintable():
        return text
    return "".join(
        character if character.isprintable() or character == "\n" else "?" for character in text
    )
