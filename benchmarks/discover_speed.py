"""The time and memory of discovery on a full bus, with the video's motion already measured.

The bus is the RAV4's real traffic, replayed under further sets of ids to about 4,000 frames a
second, plus one simulated car. The motion is synthetic, in one-minute clips with unknown offsets.
The figures cover segmentation, the offset search and matching. They leave out
parsing the log, which the import has done, and calibrating the lens.
"""

import sys
import tempfile
import time
from dataclasses import astuple, replace
from pathlib import Path

import numpy as np

from benchmarks.discover_cars import (
    create_car,
    pack_signals,
    repeat_traffic,
    synthesize_motion,
)
from benchmarks.harness import UpperBound, get_public_data_path, run_measured
from canfuse.discovery.candidates import build_candidates
from canfuse.discovery.matching.video import VideoSeries
from canfuse.discovery.search import search_signals
from canfuse.drive.raw_frames import open_raw_frames
from canfuse.importing.importer import import_files
from canfuse.logs.frames import MessageKey
from canfuse.progress import Progress
from canfuse.simulation.driver import Trip, simulate_trip
from canfuse.simulation.road import build_road
from canfuse.simulation.scenario import Scenario

TARGETS = {"discover_ten_minutes_s": UpperBound(20), "discover_hour_peak_mb": UpperBound(2000)}
_TRIP_S = 300  # A longer drive repeats this trip.
_FULL_BUS_FRAMES_PER_S = 4000


def run_benchmark(seed: int) -> dict[str, float]:
    get_public_data_path("drives/rav4-highway")
    _, peak_mb = run_measured(sys.executable, "-m", __name__, 3600, seed)
    return {
        "discover_ten_minutes_s": measure_discovery_s(600, seed),
        "discover_hour_peak_mb": peak_mb,
    }


def measure_discovery_s(duration_s: float, seed: int) -> float:
    rng = np.random.default_rng(seed)
    scenario = Scenario(seconds=min(duration_s, _TRIP_S), seed=seed)
    trip = simulate_trip(scenario, build_road(scenario), scenario.seconds, Progress())
    repeat_count = round(duration_s / scenario.seconds)
    columns = [np.concatenate([column[::2]] * repeat_count) for column in astuple(trip)]
    trip = Trip(
        2 * trip.time_s[1] * np.arange(len(columns[0])), *columns[1:-1], blinker=columns[-1]
    )
    with tempfile.TemporaryDirectory() as directory:
        log = get_public_data_path("drives/rav4-highway/can.log")
        frames = open_raw_frames(
            import_files(Path(directory) / "drive", log, link=True).drive.inputs
        )
        traffic = repeat_traffic(frames, 0, duration_s)
    copy_count = round(_FULL_BUS_FRAMES_PER_S * duration_s / sum(map(len, traffic.values())))
    messages = pack_signals(create_car(trip, 0, rng), traffic, rng)
    for index in range(1, copy_count):
        for key, frames_of_key in traffic.items():
            copy = replace(
                frames_of_key, time_s=frames_of_key.time_s.copy(), data=frames_of_key.data.copy()
            )
            messages[MessageKey(key.bus, key.can_id + (index << 12))] = copy
    motion = synthesize_motion(trip, rng)
    clips = [
        VideoSeries.from_motion(motion.slice_time(start_s, start_s + 60))
        for start_s in np.arange(0, motion.end_s[-1] - 10, 60)
    ]
    started_s = time.perf_counter()
    candidates = build_candidates(messages, Progress())
    matches = search_signals(candidates, {}, "", lambda: ([], clips), Progress())
    if not matches.keys() >= {"speed_mps", "steering_deg"}:
        raise RuntimeError(f"Discovery found only {list(matches)} in {duration_s:g} s.")
    return time.perf_counter() - started_s


if __name__ == "__main__":
    measure_discovery_s(float(sys.argv[1]), int(sys.argv[2]))
