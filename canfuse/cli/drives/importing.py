"""The `import` and `relink` commands."""

from typing import Annotated

import typer

from canfuse.cli import terminal
from canfuse.cli.drives.info import print_overview
from canfuse.cli.terminal import DriveArgument, JsonFlag
from canfuse.errors import InputError


def run_import_command(
    drive: DriveArgument,
    paths: Annotated[
        list[str] | None,
        typer.Argument(metavar="PATH", help="Logs, clips, DBCs, directories or ZIP files."),
    ] = None,
    dbc: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[BUS=]FILE", help="A DBC file. Default BUS: the one whose ids match."
        ),
    ] = None,
    remove_dbc: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Stop decoding with this DBC.")
    ] = None,
    vehicle: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME|FILE|auto|none", help="The vehicle profile. Default: auto."),
    ] = None,
    unit: Annotated[
        list[str] | None,
        typer.Option(metavar="SIGNAL=UNIT", help="A unit that the file omits. SIGNAL= removes it."),
    ] = None,
    mapping: Annotated[
        list[str] | None,
        typer.Option(
            "--map",
            metavar="STANDARD=[-]SIGNAL",
            help="A standard signal's source. NAME=-NAME negates it, and NAME= removes it.",
        ),
    ] = None,
    log_offset: Annotated[
        list[float] | None,
        typer.Option(metavar="S", help="Seconds to add to the timestamps of the logs in PATH."),
    ] = None,
    link: Annotated[
        bool, typer.Option("--link", help="Link logs and clips instead of copying.")
    ] = False,
    encoding: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="The codec of text logs and DBCs that are not UTF-8."),
    ] = None,
    camera: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME|auto", help="The forward camera. `info` lists the cameras."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Create a drive from logs and clips, or add files to one."""
    from dataclasses import replace

    from canfuse.cli.startup import import_can_without_asammdf
    from canfuse.drive.info import drive_info
    from canfuse.importing.importer import import_files

    import_can_without_asammdf()
    with terminal.show_progress_bar() as progress:
        imported = import_files(
            drive,
            paths or (),
            dbcs=dbc or (),
            remove_dbcs=remove_dbc or (),
            vehicle=_get_single_value("--vehicle", vehicle),
            units=_parse_assignments("--unit", unit),
            mapping=_parse_assignments("--map", mapping),
            log_offset_s=_get_single_value("--log-offset", log_offset),
            link=link,
            encoding=_get_single_value("--encoding", encoding),
            camera=camera,
            progress=progress,
        )
    summary = drive_info(imported.drive)
    summary = replace(summary, warnings=[*imported.warnings, *summary.warnings])
    if as_json:
        terminal.print_json(summary)
        return
    print_overview(summary)
    terminal.print_warnings(summary.warnings)
    if summary.signals and any(clip.start_s is None for clip in summary.clips):
        terminal.print_line(f"Next: canfuse sync {drive}")


def run_relink_command(
    drive: DriveArgument,
    paths: Annotated[
        list[str], typer.Argument(metavar="PATH", help="The files, or directories to search.")
    ],
    as_json: JsonFlag = False,
) -> None:
    """Update the paths of a drive's linked files after they have moved."""
    from canfuse.importing.relink import relink_files

    with terminal.show_progress_bar() as progress:
        result = relink_files(drive, paths, progress=progress)
    if as_json:
        terminal.print_json(result)
        return
    for path in result.moved.values():
        terminal.print_line(f"Found {path}")
    terminal.print_warnings(result.warnings)


def _get_single_value[Value](option: str, values: list[Value] | None) -> Value | None:
    if len(set(values or ())) > 1:
        raise InputError(f"{option} was given different values: {values}. Give it once.")
    return values[0] if values else None


def _parse_assignments(option: str, texts: list[str] | None) -> dict[str, str]:
    values_by_name: dict[str, list[str]] = {}
    for text in texts or ():
        for name, value in terminal.split_pairs(option, [text]).items():
            values_by_name.setdefault(name.casefold(), []).append(value)
    for name, values in values_by_name.items():
        _get_single_value(f"{option} {name}", values)
    return terminal.split_pairs(option, texts)
