"""The `simulate` and `demo` commands."""

import os
from typing import Annotated

import typer

from canfuse.cli import terminal
from canfuse.cli.ml.models import print_tables
from canfuse.cli.startup import import_can_without_asammdf
from canfuse.cli.terminal import JsonFlag
from canfuse.cli.window import has_display, open_window


def run_simulate_command(
    directory: Annotated[str, typer.Argument(metavar="DIR", help="A new directory.")],
    seconds: Annotated[float, typer.Option(metavar="S", help="The duration of the video.")] = 180,
    seed: Annotated[int, typer.Option(metavar="N", help="The random seed.")] = 0,
    traffic: Annotated[
        bool, typer.Option("--traffic", help="Simulate a town with traffic, and write its tracks.")
    ] = False,
    video: Annotated[bool, typer.Option(help="Render video. Trajectory models need none.")] = True,
    depth: Annotated[bool, typer.Option("--depth", help="Also write depth videos.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Write a simulated car's can.log, clips and truth.json."""
    from canfuse.simulation.scenario import Scenario
    from canfuse.simulation.simulate import simulate as write_simulation

    import_can_without_asammdf()
    with terminal.show_progress_bar() as progress:
        files = write_simulation(
            directory, Scenario(seconds, seed, traffic=traffic, video=video, depth=depth), progress
        )
    if as_json:
        terminal.print_json({"files": files})
    else:
        terminal.print_line(
            f"Wrote {', '.join(file.name for file in files)} and truth.json in {directory}."
        )
        terminal.print_line(f"Next: canfuse import DRIVE {directory}")


def run_demo_command(
    directory: Annotated[
        str | None, typer.Option("--out", metavar="DIR", help="Default: the home directory.")
    ] = None,
    window: Annotated[bool, typer.Option(help="Open the window, or else write a video.")] = True,
    as_json: JsonFlag = False,
) -> None:
    """Simulate a drive, sync it, train on it and show the result."""
    from canfuse.demo import run_demo
    from canfuse.ml.reports.tables import build_score_table, format_baseline_name

    import_can_without_asammdf()
    opens_window = window and has_display() and os.environ.get("QT_QPA_PLATFORM") != "offscreen"
    with terminal.show_progress_bar() as progress:
        result = run_demo(directory, write_video=not opens_window, progress=progress)
    if as_json:
        terminal.print_json(result)
    else:
        terminal.print_line(f"Simulated drive: {result.drive}")
        terminal.print_line(
            f"Sync: every clip is within {result.sync_error_s * 1000:.1f} ms of the truth."
        )
        # A wheel that is turned at a standstill shows in neither the video nor the speed.
        moving = {name: scores.moving or scores for name, scores in result.scores.items()}
        first_scores = next(iter(moving.values()))
        terminal.print_line(
            f"\nOn {first_scores.frames:,} moving simulated frames that neither model has seen:"
        )
        models = {name: scores.steering_deg for name, scores in moving.items()}
        baselines = {
            format_baseline_name(name): score for name, score in first_scores.baselines.items()
        }
        print_tables([build_score_table("Steering", "°", models | baselines)])
        if result.movie:
            terminal.print_line(f"\nOverlay video: {result.movie}")
    if opens_window:
        open_window(str(result.drive), *map(str, result.models))
