"""The `perceive` command."""

from dataclasses import asdict
from typing import Annotated

import typer

from canfuse.cli import terminal
from canfuse.cli.terminal import JsonFlag
from canfuse.errors import InputError


def run_perceive_command(
    drive: Annotated[str, typer.Argument(metavar="DRIVE", help="A directory, or a drive's name.")],
    boxes: Annotated[
        str | None, typer.Option(metavar="FILE.csv", help="Also write each frame's boxes.")
    ] = None,
    detector: Annotated[
        str | None,
        typer.Option(
            metavar="NAME|DIR",
            help="A detector on the model hub, or its directory. Default: facebook/detr-resnet-50.",
        ),
    ] = None,
    detection_rate_hz: Annotated[
        float | None,
        typer.Option(
            "--detection-rate",
            metavar="HZ",
            help="Detections per second of video, 1 to 10. Default: 2, or 5 on a GPU.",
        ),
    ] = None,
    pose_model: Annotated[
        str | None,
        typer.Option(metavar="NAME|DIR", help="Read hand signals, with this ViTPose model."),
    ] = None,
    left_hand_traffic: Annotated[
        bool, typer.Option("--left-hand-traffic", help="Hand signals are those of keep-left roads.")
    ] = False,
    device: Annotated[
        str | None, typer.Option(help="cpu, cuda or mps. Default: a GPU if there is one.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace FILE.csv, or results from other options.")
    ] = False,
    remove: Annotated[bool, typer.Option("--remove", help="Remove the drive's results.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Find road users, their lights and hand signals, and traffic lights in the video.

    It adds estimated tracks, lead_distance_m and time_headway_s. A stopped run resumes.
    """
    from canfuse.perception.drives import perceive_drive, remove_perception

    if remove:
        values = (boxes, detector, detection_rate_hz, pose_model, device)
        if left_hand_traffic or overwrite or any(value is not None for value in values):
            raise InputError("--remove takes a DRIVE, and no option other than --json.")
        directory = remove_perception(drive).directory
        if as_json:
            terminal.print_json({"drive": directory})
        else:
            terminal.print_line("The perceived objects, tracks and signals are removed.")
        return
    with terminal.show_progress_bar() as progress:
        report = perceive_drive(
            drive,
            boxes=boxes,
            detector=detector,
            detection_rate_hz=detection_rate_hz,
            pose_model=pose_model,
            left_hand_traffic=left_hand_traffic,
            device=device,
            overwrite=overwrite,
            progress=progress,
        )
    if as_json:
        terminal.print_json(asdict(report))
        return
    terminal.print_line(report.summary)
    if report.signals:
        terminal.print_line(f"Estimated {' and '.join(report.signals)}.")
    if report.boxes:
        terminal.print_line(f"Wrote {report.boxes}.")
    terminal.print_warnings(report.warnings)
