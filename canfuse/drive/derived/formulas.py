"""Adding and removing formulas: signals that the user defines as expressions of other signals."""

import keyword

from msgspec.structs import replace

from canfuse.drive.derived.formula_signals import add_formula_signal, list_formula_inputs
from canfuse.drive.derived.store import open_signal_store
from canfuse.drive.drive import Drive, open_drive
from canfuse.drive.inputs import DriveInputs
from canfuse.drive.manifest import Formula, Manifest
from canfuse.errors import InputError
from canfuse.hints import Command, Option
from canfuse.progress import Progress
from canfuse.signals.standard import STANDARD_SIGNALS
from canfuse.storage.home import PathLike

MAX_FORMULA_COUNT = 200
MAX_NAME_CHARACTERS = 100
MAX_UNIT_CHARACTERS = 30
_RESERVED_NAMES = {*STANDARD_SIGNALS, "time", "time_s", "pi", "true", "false", *keyword.kwlist}


def add_formula(
    drive: PathLike | Drive, name: str, expression: str, unit: str = "", *, overwrite: bool = False
) -> Drive:
    """Save a formula as a derived signal of a drive.

    The signal has the sample times of its fastest input, and follows any change of its inputs.
    It is listed in `Drive.estimated_signals`. An export withholds it if it withholds an input.

    Args:
        drive: The drive, its directory or its name.
        name: The new signal's name: letters, digits and underscores, not starting with a digit.
        expression: For example `wheel_speed_fl_mps - speed_mps`. It reads signals in their stored
            units, and may read earlier formulas. A comparison gives 1 or 0.
        unit: The unit of the result.
        overwrite: Replace a different formula of this name.

    Returns:
        The reopened drive.

    Raises:
        InputError: `name` is invalid or in use, or `expression` cannot be evaluated.
    """
    drive = open_drive(drive)
    formula = Formula(name=name.strip(), expression=expression.strip(), unit=unit.strip())
    _validate_text(formula)

    def insert_formula(manifest: Manifest) -> Manifest:
        formulas = {entry.name: entry for entry in manifest.formulas}
        if formulas.get(formula.name, formula) != formula and not overwrite:
            raise InputError(
                f"{formula.name} is already defined as {formulas[formula.name].expression}.",
                t"Add {Option('overwrite')} to replace it.",
            )
        formulas[formula.name] = formula
        if len(formulas) > MAX_FORMULA_COUNT:
            raise InputError(f"A drive has at most {MAX_FORMULA_COUNT} formulas.")
        preceding = tuple(formulas.values())[: list(formulas).index(formula.name)]
        inputs = DriveInputs(drive.directory, replace(manifest, formulas=preceding))
        store = open_signal_store(inputs, Progress())
        for existing_name in (*store.catalog.signals, *formulas.keys() - {formula.name}):
            if existing_name.casefold() == formula.name.casefold():
                raise InputError(f"The drive already has a signal '{existing_name}'.")
        add_formula_signal(store, inputs, formula)
        return replace(manifest, formulas=tuple(formulas.values()))

    return drive.update_manifest(insert_formula)


def remove_formula(drive: PathLike | Drive, name: str) -> Drive:
    """Delete a formula and its signal.

    Args:
        drive: The drive, its directory or its name.
        name: The formula's name.

    Returns:
        The reopened drive.

    Raises:
        InputError: There is no such formula, or another formula or the drive's trim uses it.
    """
    drive = open_drive(drive)

    def delete_formula(manifest: Manifest) -> Manifest:
        formulas = tuple(formula for formula in manifest.formulas if formula.name != name)
        if len(formulas) == len(manifest.formulas):
            raise InputError(f"{drive.name} has no formula '{name}'.")
        for dependent_name, input_names in list_formula_inputs(manifest, drive.catalog).items():
            if name in input_names:
                raise InputError(f"Formula {dependent_name} reads {name}.", "Remove it first.")
        if name in manifest.trim.signals:
            raise InputError(f"The trim keeps {name}.", t"Change it with {Command('trim')} first.")
        return replace(manifest, formulas=formulas)

    return drive.update_manifest(delete_formula)


def _validate_text(formula: Formula) -> None:
    if not formula.name.isidentifier() or len(formula.name) > MAX_NAME_CHARACTERS:
        raise InputError(
            f"'{formula.name[:MAX_NAME_CHARACTERS]}' is not a valid name for a formula.",
            f"Use up to {MAX_NAME_CHARACTERS} letters, digits and underscores, a letter first.",
        )
    if formula.name.casefold() in _RESERVED_NAMES:
        raise InputError(f"The name '{formula.name}' is reserved.", "Choose another.")
    if len(formula.unit) > MAX_UNIT_CHARACTERS or not formula.unit.isprintable():
        raise InputError(f"A unit has at most {MAX_UNIT_CHARACTERS} printable characters.")
