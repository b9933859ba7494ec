"""The options that style a video, shared by `export` and `search --export`."""

from typing import Annotated

import typer

from canfuse.cli import terminal

Gauges = Annotated[
    list[str] | None,
    typer.Option(
        metavar="A,B",
        help="The overlay's parts: path, speed, steering, pedals, blinkers, rpm, g-meter, and map "
        "with --location; or all, or none. Default: all but the map.",
    ),
]
SpeedUnit = Annotated[
    str | None, typer.Option(metavar="km/h|mph", help="The overlay's unit. Default: km/h.")
]
Cameras = Annotated[
    list[str] | None, typer.Option(metavar="A,B|all", help="Also show these cameras in the video.")
]
Layout = Annotated[
    str | None,
    typer.Option(metavar="pip|grid", help="Arrange the cameras. Default: picture in picture."),
]
Sound = Annotated[bool, typer.Option("--sound", help="Keep the video's sound.")]
Blur = Annotated[bool, typer.Option("--blur", help="Blur the road users that `perceive` found.")]
NoBoxes = Annotated[bool, typer.Option("--no-boxes", help="Do not outline those road users.")]


def split_option_names(values: list[str] | None) -> list[str] | None:
    """Return the comma-separated names of all occurrences of an option."""
    return terminal.split_names(",".join(values)) if values else None
