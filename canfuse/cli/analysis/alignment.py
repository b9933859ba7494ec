"""The `sync`, `estimate` and `camera` commands."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from canfuse.cli import terminal
from canfuse.cli.terminal import DriveArgument, JsonFlag
from canfuse.errors import InputError
from canfuse.hints import Message

if TYPE_CHECKING:
    from canfuse.drive.video.camera_settings import CameraInfo


def run_sync_command(
    drive: DriveArgument,
    start: Annotated[
        str | None,
        typer.Option(
            metavar="S", help="Align a clip manually: a log time, or +S from the drive's start."
        ),
    ] = None,
    video_time_s: Annotated[
        float | None, typer.Option("--at", metavar="S", help="The video time at --start.")
    ] = None,
    nudge: Annotated[
        float | None, typer.Option(metavar="S", help="Seconds to add to the clips' offset.")
    ] = None,
    clip: Annotated[
        str | None,
        typer.Option(
            metavar="NAME|N", help="The clip. Default: the first for --start, all for --nudge."
        ),
    ] = None,
    auto: Annotated[bool, typer.Option("--auto", help="Discard manual alignments.")] = False,
    prepare: Annotated[
        str | None, typer.Option(metavar="ARCH", help="Cache frames for training in the same pass.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Align the video with the log. Exits with status 3 if a clip is undecided."""
    from canfuse.drive.drive import open_drive
    from canfuse.estimation.estimate import refresh_estimates
    from canfuse.ml.steering.data.frames import get_default_frame_extractor
    from canfuse.sync.align import nudge_clips, pin_clip, sync_drive

    is_manual = start is not None or nudge is not None
    if video_time_s is not None and start is None:
        raise InputError(f"--at {video_time_s:g} needs --start: the log time of that video time.")
    if clip is not None and not is_manual:
        raise InputError(f"--clip {clip} needs --start or --nudge. Automatic sync takes all clips.")
    if auto and is_manual:
        raise InputError("--auto would discard --start and --nudge. Give either --auto or those.")
    with terminal.show_progress_bar() as progress:
        opened_drive = open_drive(drive, progress)
        extractors = (
            [get_default_frame_extractor(opened_drive, prepare)] if prepare is not None else []
        )
        if (start_s := terminal.parse_log_time_s(opened_drive, start)) is not None:
            pin_clip(opened_drive, start_s, clip=clip, video_time_s=video_time_s or 0.0)
        if nudge:
            nudge_clips(opened_drive, nudge, clip=clip)
        report = sync_drive(opened_drive, forget_manual=auto, also=extractors, progress=progress)
        refresh_estimates(opened_drive, progress)
    if as_json:
        terminal.print_json(report)
    else:
        for result in report.clips:
            terminal.print_line(Message(t"{result.file}: {result.summary}"))
            for candidate in result.candidates:
                terminal.print_line(
                    f"  --start {candidate.start_s:.2f}? Evidence {candidate.evidence:.0f}"
                )
        terminal.print_line(f"Stops: {len(report.stops)}. Evidence plot: {report.picture}")
        if report.status == "undecided":
            terminal.print_line(
                f"To align a clip manually: canfuse sync {drive} --clip NAME --start S"
            )
        terminal.print_warnings(report.warnings)
    if report.status == "undecided":
        raise typer.Exit(terminal.EXIT_UNDECIDED)


def run_estimate_command(
    drive: DriveArgument,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace stored estimates that are unreadable.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Calibrate the camera, and estimate missing speed, yaw rate and steering from the video."""
    from canfuse.estimation.estimate import estimate_drive

    with terminal.show_progress_bar() as progress:
        report = estimate_drive(drive, overwrite=overwrite, progress=progress)
    if as_json:
        terminal.print_json(report)
    else:
        for line in report.format_summary():
            terminal.print_line(line)
        _print_camera(report.camera)
        terminal.print_warnings(report.warnings)
    if report.status == "undecided":
        raise typer.Exit(terminal.EXIT_UNDECIDED)


def run_camera_command(
    drive: DriveArgument,
    horizon: Annotated[
        float | None,
        typer.Option(metavar="0..1", help="Its row, as a fraction of the image height."),
    ] = None,
    height: Annotated[
        float | None, typer.Option(metavar="M", help="The camera's height above the road.")
    ] = None,
    field_of_view: Annotated[
        float | None, typer.Option(metavar="DEG", help="The horizontal field of view.")
    ] = None,
    yaw: Annotated[
        float | None,
        typer.Option(metavar="DEG", help="How far it points left of the direction of travel."),
    ] = None,
    distortion: Annotated[
        float | None,
        typer.Option(metavar="0..0.5", help="Barrel distortion: 0 for none, 0.33 for a fisheye."),
    ] = None,
    mirrored: Annotated[
        bool | None,
        typer.Option("--mirrored/--no-mirrored", help="Flip frames: the files are mirrored."),
    ] = None,
    reset: Annotated[
        bool, typer.Option("--reset", help="Discard the geometry that was set by hand before.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show or set the camera's geometry and mirroring. A value set here overrides its estimate."""
    from canfuse.drive.drive import open_drive
    from canfuse.drive.video.camera_settings import get_camera_info, set_camera
    from canfuse.drive.video.orientation import describe_turn_conflict
    from canfuse.estimation.estimate import refresh_estimates
    from canfuse.video.camera import GEOMETRY_RANGES

    opened_drive = open_drive(drive)
    options = {
        "horizon": horizon,
        "height_m": height,
        "field_of_view_deg": field_of_view,
        "yaw_deg": yaw,
        "distortion": distortion,
        "mirrored": mirrored,
    }
    changes: dict[str, Any] = dict.fromkeys(GEOMETRY_RANGES) if reset else {}
    changes |= {name: value for name, value in options.items() if value is not None}
    if changes:
        with terminal.show_progress_bar() as progress:
            opened_drive = refresh_estimates(set_camera(opened_drive, **changes), progress)
    if as_json:
        terminal.print_json(get_camera_info(opened_drive))
    else:
        _print_camera(get_camera_info(opened_drive))
        if conflict := describe_turn_conflict(opened_drive):
            terminal.print_warnings([conflict])


def _print_camera(camera: CameraInfo) -> None:
    from canfuse.video.camera import FIELD_TITLES, format_camera_field

    for name, title in FIELD_TITLES.items():
        value = format_camera_field(name, getattr(camera, name))
        terminal.print_line(f"{title:<14} {value:<12} {camera.sources[name]}")
    if camera.mirrored:
        terminal.print_line("The video is mirrored.")
