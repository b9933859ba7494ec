"""Writing a simulated drive's raw files and their ground truth."""

import json
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path

from canfuse.arrays import find_true_runs
from canfuse.logs.frames import format_candump_line
from canfuse.progress import Progress
from canfuse.simulation.bus import generate_bus_frames
from canfuse.simulation.driver import Trip, simulate_trip
from canfuse.simulation.rendering.dashcam import Dashcam, schedule_clips
from canfuse.simulation.rendering.renderer import Renderer
from canfuse.simulation.road import build_road
from canfuse.simulation.scenario import Scenario
from canfuse.storage.atomic import write_directory_atomically
from canfuse.storage.home import PathLike

_STANDSTILL_MPS = 0.1
_TRACKS_FILE, _MAP_FILE = "tracks.csv", "map.json"


def simulate(
    folder: PathLike, scenario: Scenario | None = None, progress: Progress | None = None
) -> list[Path]:
    """Simulate a drive, and write the files that a CAN logger and a dashcam would.

    Args:
        folder: The output directory, which must be absent or empty. It receives `can.log`, the
            clips, any depth videos, tracks and map, and the ground truth in `truth.json`.
        scenario: The settings. The default is three minutes on a country road.
        progress: Receives progress updates, and can cancel.

    Returns:
        The paths to pass to `import_files`: every file except `truth.json`.

    Raises:
        InputError: `folder` is a file or a non-empty directory.
    """
    scenario, progress = scenario or Scenario(), progress or Progress()
    output_directory = Path(folder).expanduser().resolve()
    with write_directory_atomically(output_directory) as temporary_directory:
        plans = schedule_clips(scenario)
        seconds = plans[-1].start_s + plans[-1].video_time_s[-1] + 3
        epoch_s = round(float(scenario.create_rng("epoch").uniform(1.70e9, 1.75e9)), 3)
        if scenario.traffic:
            trip, create_renderer = _simulate_town(
                scenario, seconds, temporary_directory, epoch_s, progress
            )
        else:
            road = build_road(scenario)
            trip = simulate_trip(scenario, road, seconds, progress)
            create_renderer = partial(Renderer, road=road, trip=trip)
        with (temporary_directory / "can.log").open("w", newline="\n") as log:
            log.writelines(
                format_candump_line(epoch_s + time_s, "can0", can_id, 0, data)
                for time_s, can_id, data in generate_bus_frames(scenario, trip)
            )

        plans = plans if scenario.video else []
        names = [f"clip-{clip_number:03}.mp4" for clip_number in range(1, len(plans) + 1)]
        extra_names = [_TRACKS_FILE, _MAP_FILE] if scenario.traffic else []
        if plans:
            dashcam = Dashcam(scenario, create_renderer)
            progress.start_stage(
                "Rendering video", (1 + scenario.depth) * sum(len(p.video_time_s) for p in plans)
            )
            for name, plan in zip(names, plans, strict=True):
                dashcam.write_clip(temporary_directory / name, plan, progress)
                if scenario.depth:
                    extra_names.append(name.replace(".mp4", ".depth.mkv"))
                    dashcam.write_depth(temporary_directory / extra_names[-1], plan, progress)

        truth = {
            "vehicle": "simulator",
            "clips": [
                {
                    "file": name,
                    "start_s": epoch_s + plan.start_s,
                    "rate": plan.rate,
                    "frames": len(plan.video_time_s),
                }
                for name, plan in zip(names, plans, strict=True)
            ],
            "stops": [
                [epoch_s + trip.time_s[start], epoch_s + trip.time_s[end - 1]]
                for start, end in find_true_runs(trip.speed_mps < _STANDSTILL_MPS)
            ],
            "camera": asdict(scenario.camera),
            "scenario": asdict(scenario),
        }
        (temporary_directory / "truth.json").write_text(json.dumps(truth, indent=2) + "\n")
    return [output_directory / name for name in ("can.log", *names, *extra_names)]


def _simulate_town(
    scenario: Scenario, seconds: float, directory: Path, epoch_s: float, progress: Progress
) -> tuple[Trip, Callable[[Scenario], Renderer]]:
    from canfuse.simulation.rendering.town_renderer import TownRenderer
    from canfuse.simulation.town.files import write_map, write_tracks
    from canfuse.simulation.town.traffic import simulate_traffic

    traffic = simulate_traffic(scenario, seconds, progress)
    write_tracks(directory / _TRACKS_FILE, scenario, traffic, epoch_s)
    write_map(directory / _MAP_FILE, traffic, epoch_s)
    return traffic.trip, partial(TownRenderer, traffic=traffic)
