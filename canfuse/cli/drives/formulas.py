"""The `formula` command."""

from typing import Annotated

import typer

from canfuse.cli import terminal
from canfuse.cli.terminal import DriveArgument, JsonFlag
from canfuse.errors import InputError


def run_formula_command(
    drive: DriveArgument,
    definition: Annotated[
        str | None,
        typer.Argument(metavar="[NAME=EXPRESSION]", help="A formula to add, in quotes."),
    ] = None,
    unit: Annotated[str | None, typer.Option(help="The unit of the new signal.")] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a formula of the same name.")
    ] = False,
    remove: Annotated[str | None, typer.Option(metavar="NAME", help="Delete a formula.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Define a signal as a formula of other signals, or list a drive's formulas.

    \b
    canfuse formula DRIVE "slip = wheel_speed_fl_mps - speed_mps" --unit m/s
    """
    from canfuse.drive.derived.formulas import add_formula, remove_formula
    from canfuse.drive.drive import open_drive

    if definition is None and (unit is not None or overwrite):
        raise InputError("--unit and --overwrite require a NAME=EXPRESSION.")
    if definition is not None and remove is not None:
        raise InputError("Give either a NAME=EXPRESSION or --remove, not both.")
    name, separator, expression = (definition or "").partition("=")
    if definition is not None and (not separator or expression.startswith("=")):
        raise InputError("A formula needs a name.", 'Write it as "NAME = EXPRESSION".')
    with terminal.show_progress_bar() as progress:
        opened_drive = open_drive(drive, progress)
    if definition is not None:
        opened_drive = add_formula(opened_drive, name, expression, unit or "", overwrite=overwrite)
    elif remove is not None:
        opened_drive = remove_formula(opened_drive, remove)
    formulas = opened_drive.manifest.formulas
    if as_json:
        terminal.print_json({"formulas": formulas})
    elif formulas:
        rows = [(formula.name, formula.expression, formula.unit) for formula in formulas]
        terminal.print_table(("Name", "Expression", "Unit"), rows, text_columns=3)
        warnings = opened_drive.catalog.warnings
        terminal.print_warnings([text for text in warnings if text.startswith("Formula ")])
    else:
        terminal.print_line("No formulas.")
