"""The `discover` command."""

from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from canfuse.cli import terminal
from canfuse.cli.terminal import DriveArgument, JsonFlag

if TYPE_CHECKING:
    from canfuse.discovery.report import DiscoveryReport


def run_discover_command(
    drive: DriveArgument,
    apply: Annotated[
        bool, typer.Option("--apply", help="Add the signals to the drive, and sync its video.")
    ] = False,
    output_directory: Annotated[
        Path | None,
        typer.Option("--out", metavar="DIR", help="Write a DBC and a vehicle profile there."),
    ] = None,
    dbc_library: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Rank the DBCs there, such as opendbc's.")
    ] = None,
    wheel_angle_deg: Annotated[
        float | None,
        typer.Option(
            "--wheel-angle", metavar="DEG", help="An angle at which the steering wheel was held."
        ),
    ] = None,
    wheel_angle_time: Annotated[
        str | None,
        typer.Option(
            "--wheel-angle-at",
            metavar="S",
            help="When: a log time, or +S from the start. Default: the largest held angle.",
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Find speed and steering in frames that no DBC describes. Exits with 3 if undecided."""
    from canfuse.discovery.discover import discover_signals
    from canfuse.drive.drive import open_drive

    with terminal.show_progress_bar() as progress:
        opened_drive = open_drive(drive, progress)
        report = discover_signals(
            opened_drive,
            apply=apply,
            output_directory=output_directory,
            dbc_library=dbc_library,
            wheel_angle_deg=wheel_angle_deg,
            wheel_angle_time_s=terminal.parse_log_time_s(opened_drive, wheel_angle_time),
            progress=progress,
        )
    if as_json:
        names = [field.name for field in fields(report) if field.name != "curves"]
        terminal.print_json({name: getattr(report, name) for name in names})
    else:
        _print_report(report, has_library=dbc_library is not None)
        if report.signals and not (apply or output_directory):
            terminal.print_line("Nothing was changed. --apply adds these signals to the drive.")
    terminal.print_warnings(report.warnings)
    if report.status == "undecided":
        raise typer.Exit(terminal.EXIT_UNDECIDED)


def _print_report(report: DiscoveryReport, *, has_library: bool) -> None:
    if report.signals:
        terminal.print_table(
            ("Signal", "Field", "(Scale, offset)", "r", "Source of the scale"),
            (
                (
                    name,
                    signal.format_field(),
                    f"({signal.scale:.5g}, {signal.offset:.5g})",
                    f"{signal.correlation:.3f}",
                    signal.format_scale_source().removeprefix("scale "),
                )
                for name, signal in report.signals.items()
            ),
            text_columns=5,
        )
    else:
        terminal.print_line("Undecided: no signal was found.")
    if report.library:
        terminal.print_line()
        terminal.print_table(
            ("DBC", "Bus", "Messages", "Describes"),
            (
                (item.file.name, item.bus, f"{item.coverage:.0%}", ", ".join(item.signals))
                for item in report.library
            ),
            text_columns=4,
        )
    elif has_library:
        terminal.print_line("No DBC of the library has a message of this log.")
    lines = list(report.advice)
    if report.files:
        lines.append(f"Wrote {' and '.join(map(str, report.files))}.")
    if report.applied:
        lines.append(f"Added to the drive: {', '.join(report.applied)}.")
    if report.sync_status:
        is_aligned = report.sync_status == "aligned"
        lines.append("The video is aligned." if is_aligned else "`canfuse sync` is undecided.")
    for line in ("", *lines):
        terminal.print_line(line)
