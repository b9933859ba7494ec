"""The `trim` and `export` commands."""

from typing import TYPE_CHECKING, Annotated

import typer

from canfuse.cli import terminal
from canfuse.cli.drives import video_options
from canfuse.cli.drives.video_options import split_option_names
from canfuse.cli.terminal import DriveArgument, JsonFlag, TimeOption

if TYPE_CHECKING:
    from canfuse.export.tables import ExportRate


def run_trim_command(
    drive: DriveArgument,
    start: TimeOption = None,
    end: TimeOption = None,
    signals: Annotated[
        list[str] | None, typer.Option(metavar="A,B|suggested", help="The signals to keep.")
    ] = None,
    reset: Annotated[bool, typer.Option("--reset", help="Remove the trim.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Select the interval and signals that training and exports use."""
    from canfuse.drive.drive import open_drive
    from canfuse.drive.info import suggest_signals
    from canfuse.drive.trim import trim_drive

    opened_drive = open_drive(drive)
    trim = trim_drive(
        opened_drive,
        start_s=terminal.parse_log_time_s(opened_drive, start),
        end_s=terminal.parse_log_time_s(opened_drive, end),
        signals=suggest_signals(opened_drive)
        if signals == ["suggested"]
        else split_option_names(signals),
        reset=reset,
    ).manifest.trim
    if as_json:
        terminal.print_json(trim)
    else:
        terminal.print_line(
            f"Kept: {trim.format_summary(opened_drive.span_s[0])}. The raw files are unchanged."
        )


def run_export_command(
    drive: DriveArgument,
    file: Annotated[
        str, typer.Argument(metavar="OUT", help="The output; its suffix is the format.")
    ],
    signals: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="The signals, as `info` lists them.")
    ] = None,
    rate: Annotated[
        str | None,
        typer.Option(
            metavar="HZ|video|raw", help="The sample rate. Default: video if aligned, else 10."
        ),
    ] = None,
    start: TimeOption = None,
    end: TimeOption = None,
    label: Annotated[
        int | None, typer.Option(metavar="ID", help="Export the interval of this label.")
    ] = None,
    model: Annotated[
        list[str] | None, typer.Option(help="Add this model's steering or path. Repeatable.")
    ] = None,
    overlay: Annotated[
        bool, typer.Option("--overlay", help="Draw the overlay on an MP4, as --model does.")
    ] = False,
    gauges: video_options.Gauges = None,
    speed_unit: video_options.SpeedUnit = None,
    cameras: video_options.Cameras = None,
    layout: video_options.Layout = None,
    sound: video_options.Sound = False,
    blur: video_options.Blur = False,
    no_boxes: video_options.NoBoxes = False,
    location: Annotated[bool, typer.Option("--location", help="Keep GPS positions.")] = False,
    vin: Annotated[bool, typer.Option("--vin", help="Keep the vehicle's VIN.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace OUT.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Write signals, raw frames or video for other tools.

    Signals: .csv, .parquet, .mf4, or .mcap with the video.

    Raw frames: .log (candump), .asc or .blf. Positions: .gpx, with --location.

    Video: .mp4, or a name with no suffix for a directory of frames with a CSV.
    """
    from canfuse.cli.startup import import_can_without_asammdf
    from canfuse.drive.drive import open_drive
    from canfuse.export.formats import export_drive

    if file.lower().endswith((".log", ".asc", ".blf")):
        import_can_without_asammdf()
    with terminal.show_progress_bar() as progress:
        opened_drive = open_drive(drive, progress)
        result = export_drive(
            opened_drive,
            file,
            signals=split_option_names(signals),
            rate=_parse_rate(rate),
            start_s=terminal.parse_log_time_s(opened_drive, start),
            end_s=terminal.parse_log_time_s(opened_drive, end),
            model=model or None,
            label=label,
            overlay=overlay,
            gauges=split_option_names(gauges),
            speed_unit=speed_unit,
            cameras=split_option_names(cameras),
            layout=layout,
            sound=sound,
            blur=blur,
            boxes=not no_boxes,
            location=location,
            vin=vin,
            overwrite=overwrite,
            progress=progress,
        )
    if as_json:
        terminal.print_json(result)
    else:
        terminal.print_line(f"Wrote {result.file}: {result.count:,} {result.of}.")
        if result.trim:
            terminal.print_line(result.trim)
        terminal.print_warnings(result.warnings)


def _parse_rate(text: str | None) -> ExportRate | None:
    match text and text.lower().removesuffix("hz"):
        case None:
            return None
        case "video":
            return "video"
        case "raw":
            return "raw"
        case rate_text:
            return terminal.parse_number(rate_text, "a rate, video or raw")
