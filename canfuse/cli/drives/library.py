"""The `list`, `search`, `rename` and `delete` commands."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from canfuse.cli import terminal
from canfuse.cli.drives import video_options
from canfuse.cli.terminal import DriveArgument, DrivesArgument, JsonFlag
from canfuse.errors import InputError
from canfuse.hints import Command, Message

if TYPE_CHECKING:
    from canfuse.library import DriveSummary
    from canfuse.search.matching import SearchResult


class SortKey(StrEnum):
    NAME = "name"
    DATE = "date"
    DURATION = "duration"
    DISTANCE = "distance"
    STATE = "state"


def run_list_command(
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="WORD", help="Text in the name, date, state, vehicle or tags."),
    ] = None,
    sort: Annotated[
        SortKey, typer.Option(case_sensitive=False, help="The column to sort by, ascending.")
    ] = SortKey.NAME,
    miles: Annotated[bool, typer.Option("--miles", help="Print distances in miles.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """List the drives in the home directory, with date, duration, distance and state."""
    from canfuse.library import list_library, sort_summaries

    if miles and as_json:
        raise InputError("--miles cannot be used with --json, which prints metres.")
    with terminal.show_progress_bar() as progress:
        summaries = list_library(progress)
    selected = [summary for summary in summaries if summary.matches_filter(" ".join(words or ()))]
    attribute = {"duration": "duration_s", "distance": "distance_m"}.get(sort, sort.value)
    selected = sort_summaries(selected, attribute)
    terminal.print_warnings(
        Message(t"{summary.name}: {summary.error_message}")
        for summary in selected
        if summary.error_message
    )
    if as_json:
        terminal.print_json({"drives": selected})
    elif selected:
        header = ("Drive", "Date", "State", "Vehicle", "Tags", "Duration", "Distance")
        rows = [_format_summary(summary, uses_miles=miles) for summary in selected]
        terminal.print_table(header, rows, text_columns=5)
    elif summaries:
        terminal.print_line("No drive matches.")
    else:
        terminal.print_line(Message(t"No drives. Try {Command('import')} or {Command('demo')}."))


def run_search_command(
    expression: Annotated[
        str, typer.Argument(metavar="EXPRESSION", help="A condition on signals, or a tag.")
    ],
    drives: Annotated[
        list[str] | None,
        typer.Argument(metavar="DRIVE", help="Default: all drives in the home directory."),
    ] = None,
    min_duration: Annotated[float, typer.Option(metavar="S", help="Omit shorter matches.")] = 0.0,
    merge_gap: Annotated[
        float, typer.Option(metavar="S", help="Join matches that are at most this far apart.")
    ] = 0.5,
    label: Annotated[
        str | None, typer.Option(metavar="TAG", help="Store the matches as labels with this tag.")
    ] = None,
    export: Annotated[
        str | None, typer.Option(metavar="DIR", help="Write each match as a clip with the overlay.")
    ] = None,
    gauges: video_options.Gauges = None,
    speed_unit: video_options.SpeedUnit = None,
    cameras: video_options.Cameras = None,
    layout: video_options.Layout = None,
    sound: video_options.Sound = False,
    blur: video_options.Blur = False,
    no_boxes: video_options.NoBoxes = False,
    location: Annotated[bool, typer.Option("--location", help="Allow the mini-map.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Find the intervals in which a condition holds, in all drives.

    \b
    canfuse search "accel_long_mps2 < -3.5 and speed_mps > 10"
    canfuse search "tag('turn') and not blinker_left"
    canfuse search "hard braking"
    """
    from canfuse.errors import InputError
    from canfuse.search import export_matches, label_matches, search_drives

    if export is None and any(
        (gauges, speed_unit, cameras, layout, sound, blur, no_boxes, location)
    ):
        raise InputError("The video options apply only to exported clips.", "Add --export DIR.")
    with terminal.show_progress_bar() as progress:
        result = search_drives(
            expression,
            drives or None,
            min_duration_s=min_duration,
            merge_gap_s=merge_gap,
            progress=progress,
        )
    terminal.print_warnings(result.warnings)
    notes, fields = [], dict(vars(result))
    if label is not None:
        notes.append(f"Added {len(label_matches(result.matches, label))} label(s).")
    if export is not None:
        with terminal.show_progress_bar() as progress:
            exported = export_matches(
                result.matches,
                export,
                gauges=video_options.split_option_names(gauges),
                speed_unit=speed_unit,
                cameras=video_options.split_option_names(cameras),
                layout=layout,
                sound=sound,
                blur=blur,
                boxes=not no_boxes,
                location=location,
                progress=progress,
            )
        terminal.print_warnings(exported.warnings)
        notes.append(f"Wrote {len(exported.files)} clip(s) to {export}.")
        fields |= {"files": exported.files, "warnings": result.warnings + exported.warnings}
    if as_json:
        terminal.print_json(fields)
    else:
        _print_matches(result)
        for note in notes:
            terminal.print_line(note)


def run_rename_command(
    drive: DriveArgument, name: Annotated[str, typer.Argument(help="The new name.")]
) -> None:
    """Rename a drive."""
    from canfuse.library import rename_drive

    terminal.print_line(f"Renamed to {rename_drive(drive, name)}")


def run_delete_command(drives: DrivesArgument) -> None:
    """Move drives to the trash. Linked files stay where they are."""
    from canfuse.library import delete_drive

    for drive in dict.fromkeys(drives):
        delete_drive(drive)
        terminal.print_line(f"Moved {drive} to the trash.")


def _format_summary(summary: DriveSummary, *, uses_miles: bool) -> tuple[str, ...]:
    from canfuse.signals.display import format_clock_time

    return (
        summary.name,
        summary.format_date(),
        summary.state,
        summary.vehicle,
        ", ".join(summary.tags)[:40],
        "" if summary.duration_s is None else format_clock_time(summary.duration_s),
        summary.format_distance("mph" if uses_miles else "km/h"),
    )


def _print_matches(result: SearchResult) -> None:
    has_estimates = any(match.estimated_signals for match in result.matches)
    rows = [
        (
            match.drive,
            *([", ".join(match.estimated_signals)] if has_estimates else []),
            f"{match.offset_s:+.2f}",
            f"{match.offset_s + match.end_s - match.start_s:+.2f}",
        )
        for match in result.matches
    ]
    if rows:
        header = ("Drive", *(["Estimated signals"] if has_estimates else []), "Start", "End")
        terminal.print_table(header, rows, text_columns=len(header) - 2)
    terminal.print_line(result.format_summary())
