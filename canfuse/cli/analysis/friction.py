"""The `friction` command."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from canfuse.cli import terminal
from canfuse.cli.terminal import JsonFlag
from canfuse.errors import InputError

if TYPE_CHECKING:
    from canfuse.friction.drives import FitReport, FrictionReport


def run_friction_command(
    drive: Annotated[
        str | None,
        typer.Argument(metavar="DRIVE", help="A directory, or a drive's name."),
    ] = None,
    fit: Annotated[
        bool,
        typer.Option("--fit", help="First fit the paper's network for the vehicle, in simulation."),
    ] = False,
    vehicle: Annotated[
        str | None,
        typer.Option(metavar="NAME|FILE", help="The vehicle for --fit, without a DRIVE."),
    ] = None,
    estimator: Annotated[
        str | None,
        typer.Option(
            metavar="filter|network|FILE",
            help="The Kalman filter bank alone, the paper's network, or the file of a network, "
            "which --fit writes. Default: filter, unless a network was fitted for the vehicle.",
        ),
    ] = None,
    seed: Annotated[int | None, typer.Option(help="The random seed for --fit. Default: 0.")] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an estimator, or another one's results.")
    ] = False,
    remove: Annotated[bool, typer.Option("--remove", help="Remove the drive's estimates.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Estimate the tyre-road friction coefficient, left and right, for a drive.

    It requires the four wheel speeds, both accelerations and the steering angle. There is no
    estimate during gentle driving, where friction is unobservable. Validated in simulation only.
    """
    from canfuse.friction.drives import (
        estimate_friction,
        fit_friction,
        remove_friction,
        validate_friction_sources,
    )

    if not (drive or fit):
        raise InputError("Name a DRIVE, or fit an estimator with --fit --vehicle NAME.")
    if vehicle and not fit:
        raise InputError("--vehicle is for --fit. `canfuse import DRIVE --vehicle` sets a drive's.")
    if seed is not None and not fit:
        raise InputError(f"--seed {seed} requires --fit, since estimation is deterministic.")
    if "" in (drive, vehicle, estimator):
        raise InputError("DRIVE, --vehicle and --estimator must not be empty strings.")
    if remove:
        if fit or estimator or overwrite or not drive:
            raise InputError("--remove takes a DRIVE, and no --fit, --estimator or --overwrite.")
        directory = remove_friction(drive).directory
        terminal.print_json({"drive": directory}) if as_json else terminal.print_line(
            "Friction is removed."
        )
        return
    fit_report = report = None
    with terminal.show_progress_bar() as progress:
        if fit:
            if drive:
                validate_friction_sources(drive)  # Fail before the slow fit.
            fit_report = fit_friction(
                drive,
                vehicle=vehicle,
                out=estimator,
                seed=seed or 0,
                overwrite=overwrite,
                progress=progress,
            )
        if drive:
            report = estimate_friction(drive, estimator, overwrite=overwrite, progress=progress)
    if as_json:
        terminal.print_json(
            (asdict(fit_report) if fit_report else {}) | (asdict(report) if report else {})
        )
        return
    if fit_report:
        _print_fit_report(fit_report)
    if report:
        _print_friction_report(report)


def _print_fit_report(fit_report: FitReport) -> None:
    rows = [
        (rank.name, f"{rank.spearman:+.2f}", f"{rank.loading:.2f}") for rank in fit_report.ranking
    ]
    terminal.print_table(("Candidate input", "Spearman", "Loading"), rows)
    left, right = fit_report.neurons
    terminal.print_line(
        f"Wrote {fit_report.estimator}, with {left} neurons on the left and {right} on the right."
    )


def _print_friction_report(report: FrictionReport) -> None:
    rows = [
        (
            name,
            f"{side.share:.0%}",
            *(
                f"{value:.2f}"
                for value in (side.minimum, side.median, side.maximum, side.uncertainty)
            ),
        )
        for name, side in (("friction_left", report.left), ("friction_right", report.right))
        if side.seconds
    ]
    if rows:
        terminal.print_table(("Signal", "Coverage", "Min", "Median", "Max", "Uncertainty"), rows)
    terminal.print_line(report.summary)
    terminal.print_line("The estimator is checked in simulation only. Do not drive by it.")
    terminal.print_warnings(report.warnings)
