"""The `info` command."""

import json
from typing import TYPE_CHECKING, Annotated, Any

import typer

from canfuse.cli import terminal
from canfuse.cli.terminal import DriveArgument, JsonFlag
from canfuse.errors import InputError
from canfuse.hints import Option

if TYPE_CHECKING:
    from canfuse.drive.info import DriveInfo
    from canfuse.exploration.changes import BitChange
    from canfuse.exploration.drives import MessageSummary

_PRINTED_CHANGE_COUNT = 20


def run_info_command(
    drive: DriveArgument,
    messages: Annotated[
        bool, typer.Option("--messages", help="List the raw CAN messages instead of the signals.")
    ] = False,
    changes: Annotated[
        bool,
        typer.Option("--changes", help="Rank the bits that changed at --at, or during --tag."),
    ] = False,
    at: Annotated[
        str | None,
        typer.Option(
            metavar="S", help="For --messages or --changes: log time, or +S from the start."
        ),
    ] = None,
    tag: Annotated[
        str | None, typer.Option(metavar="NAME", help="For --changes: the labels with this tag.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show a drive's clips and signals, or its raw CAN messages."""
    from canfuse.drive.drive import open_drive
    from canfuse.drive.info import drive_info

    if (at is not None and not (messages or changes)) or (tag is not None and not changes):
        raise InputError(
            t"{Option('at')} needs {Option('messages')} or {Option('changes')}, and "
            t"{Option('tag')} needs {Option('changes')}."
        )
    bus_fields: dict[str, Any] = {}
    with terminal.show_progress_bar() as progress:
        summary = drive_info(drive, progress)
        if messages or changes:
            from canfuse.exploration.drives import find_changed_bits, list_messages

            opened = open_drive(drive)
            time_s = terminal.parse_log_time_s(opened, at)
            if messages:
                bus_fields["messages"] = list_messages(opened, time_s, progress)
            if changes:
                bus_fields["changes"] = find_changed_bits(
                    opened, time_s, tag=tag, progress=progress
                )
    if as_json:
        terminal.print_json(_get_fields(summary) | bus_fields if bus_fields else summary)
    elif bus_fields:
        if messages:
            _print_messages(bus_fields["messages"], has_values=at is not None)
        if changes:
            _print_changes(bus_fields["changes"])
    else:
        _print_summary(summary)


def _get_fields(summary: DriveInfo) -> dict[str, Any]:
    from canfuse.storage.documents import to_json

    fields: dict[str, Any] = json.loads(to_json(summary, terminal.format_cli_control))
    return fields


def _format_frame_id(message: MessageSummary | BitChange) -> str:
    from canfuse.logs.frames import EXTENDED, format_id

    return format_id(message.frame_id | EXTENDED * message.is_extended)


def _print_messages(messages: list[MessageSummary], *, has_values: bool) -> None:
    def format_row(message: MessageSummary) -> tuple[str, ...]:
        indices = range(message.length)
        values = ", ".join(f"{name} {text}" for name, text in message.values.items())
        return (
            message.bus,
            _format_frame_id(message),
            message.name,
            f"{message.rate_hz:6.1f}",
            f"{message.frame_count:9,}",
            "".join("x" if index in message.changing_bytes else "." for index in indices),
            *((message.data, values) if has_values else ()),
        )

    header = ["Bus", "ID", "Name", f"{'Hz':>6}", f"{'Frames':>9}", "Changing bytes"]
    header += ["Data", "Values"] * has_values
    terminal.print_table(header, map(format_row, messages), text_columns=len(header))


def _print_changes(changes: list[BitChange]) -> None:
    if not changes:
        terminal.print_line("No bit changed then that is not changing most of the time.")
        return
    rows = (
        (
            change.bus,
            _format_frame_id(change),
            change.signal,
            str(change.bit // 8),
            str(change.bit % 8),
            f"{change.change_count:,}",
            f"{change.other_change_count:,}",
        )
        for change in changes[:_PRINTED_CHANGE_COUNT]
    )
    header = ("Bus", "ID", "Signal", "Byte", "Bit", "Changes", "Elsewhere")
    terminal.print_table(header, rows, text_columns=3)


def _print_summary(summary: DriveInfo) -> None:
    print_overview(summary)
    if summary.clips:
        terminal.print_line()
        rows = (
            (
                clip.file,
                clip.status,
                f"{clip.width}x{clip.height}",
                f"{clip.frames:,}",
                f"{clip.duration_s:.1f}",
            )
            for clip in summary.clips
        )
        terminal.print_table(("Clip", "Sync", "Size", "Frames", "Seconds"), rows, text_columns=2)
    if summary.signals:
        terminal.print_line()
        _print_signals(summary)
    terminal.print_warnings(summary.warnings)


def print_overview(summary: DriveInfo) -> None:
    from canfuse.drive.manifest import Trim
    from canfuse.signals.standard import STANDARD_SIGNALS
    from canfuse.vehicle.profile import describe_scale_source

    standard = [name for name in summary.signals if name in STANDARD_SIGNALS]
    terminal.print_line(f"Drive     {summary.folder}")
    terminal.print_line(f"Log time  {summary.start_s:.3f} s, for {summary.duration_s:.1f} s")
    if summary.can_frames:
        terminal.print_line(
            f"CAN       {summary.can_frames:,} frames on {', '.join(summary.buses)}"
        )
    if summary.vehicle.name:
        defaults = " and ".join(summary.vehicle.defaults)
        terminal.print_line(
            f"Vehicle   {summary.vehicle.name}{f' (default {defaults})' if defaults else ''}"
        )
    for name, source in summary.vehicle.scale_sources.items():
        terminal.print_line(f"Scale     {name}: {describe_scale_source(source)}")
    if summary.clips:
        terminal.print_line(
            f"Video     {summary.video_frames:,} frames in {len(summary.clips)} clip(s)"
        )
    if unverified_count := sum(clip.unverified_frames for clip in summary.clips):
        terminal.print_line(
            f"Sync      {unverified_count:,} frames are unverified, and so are not aligned"
        )
    if len(summary.cameras) > 1:
        counts = (f"{name} ({count})" for name, count in summary.cameras.items())
        terminal.print_line(f"Cameras   {', '.join(counts)}")
    if summary.dbcs:
        terminal.print_line(f"DBCs      {', '.join(summary.dbcs)}")
    terminal.print_line(f"Signals   {len(summary.signals)}, of which {len(standard)} are standard")
    if summary.tracks or summary.has_map:
        estimated_count = summary.estimated_tracks
        estimated = f" ({estimated_count:,} estimated from the video)" if estimated_count else ""
        map_text = ", and a map" if summary.has_map else ""
        terminal.print_line(f"Scene     {summary.tracks:,} tracks{estimated}{map_text}")
    if summary.trim != Trim():
        terminal.print_line(f"Trim      {summary.trim.format_summary(summary.start_s)}")


def _print_signals(summary: DriveInfo) -> None:
    def format_value(value: float | None) -> str:
        return "" if value is None else f"{value:.5g}"

    rows = (
        (
            name + " (estimated)" * (name in summary.estimated_signals),
            details.unit,
            f"{details.rate_hz:.1f}",
            format_value(details.minimum),
            format_value(details.maximum) if details.changes else "constant",
        )
        for name, details in summary.signal_details.items()
    )
    terminal.print_table(("Signal", "Unit", "Hz", "From", "To"), rows, text_columns=2)
    if suggested := summary.suggested_signals:
        suffix = f" and {len(suggested) - 20} more" if len(suggested) > 20 else ""
        terminal.print_line(
            f"\nSuggested (trim --signals suggested): {', '.join(suggested[:20])}{suffix}"
        )
