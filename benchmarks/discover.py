"""Signal discovery: real cars with GPS, video with an unknown offset, refusals and boundaries.

What is real and what is not:

- GPS: the frames are real. Each track is synthetic, dead-reckoned from the log's true signals.
- Real drives: the video and the signals are real. Their packing into frames is synthetic.
- Simulated cars: RENDERED_COUNT have rendered video and real odometry. The others have no video:
  their odometry is the true motion plus the error model of `synthesize_motion`.
- Every packed car shares its bus with a real car's traffic, replayed to the drive's length.

Discovery reads no vehicle profile, so it is blind to the built-in ones.
"""

import json
import re
import tempfile
from collections import Counter
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks import discover_fields, discover_speed
from benchmarks.discover_cars import (
    WHEELS,
    Messages,
    Truth,
    create_car,
    create_track_signals,
    pack_signals,
    repeat_traffic,
    synthesize_motion,
    synthesize_track,
)
from benchmarks.harness import LowerBound, UpperBound, get_public_data_path
from benchmarks.real_drives import TRUTHS
from benchmarks.simulated import render_cached, sample_degraded_scenario
from canfuse.arrays import Floats
from canfuse.bus.decode import decode_message
from canfuse.bus.specs import MessageSpec, SignalSpec
from canfuse.discovery.calibration import describe_match
from canfuse.discovery.candidates import Candidates, build_candidates
from canfuse.discovery.matching.selection import Match
from canfuse.discovery.matching.video import VideoSeries
from canfuse.discovery.references import measure_video
from canfuse.discovery.search import search_signals
from canfuse.drive.raw_frames import open_raw_frames
from canfuse.importing.importer import import_files
from canfuse.progress import Progress
from canfuse.simulation.driver import simulate_trip
from canfuse.simulation.rendering.dashcam import schedule_clips
from canfuse.simulation.road import build_road
from canfuse.storage.home import get_home_directory
from canfuse.vehicle.kinematics import compute_curvature

TARGETS = {
    "discover_gps_speed_found_fraction": LowerBound(1),
    "discover_gps_steering_found_fraction": LowerBound(1),
    "discover_gps_wrong_count": UpperBound(0),
    "discover_real_video_found_fraction": LowerBound(0.9),
    "discover_simulated_found_fraction": LowerBound(0.9),
    "discover_video_wrong_count": UpperBound(0),
    "discover_mismatched_video_found_count": UpperBound(0),
    "discover_mismatched_gps_found_count": UpperBound(0),
    **discover_fields.TARGETS,
    **discover_speed.TARGETS,
}
SIMULATED_COUNT = 30
RENDERED_COUNT = 3
_TRACK_COUNT = 5  # Per real car and kind of track.
_LAYOUT_COUNT = 3  # Per real drive.
_MISMATCH_COUNT = 100
_MIN_CORRELATION = 0.99
_MAX_SCALE_ERRORS = {"speed_mps": 0.03, "steering_deg": 0.25}
# Sensor noise and quantization limit the correlation of the right field with these signals.
_MIN_NOISY_CORRELATION = 0.95
# A car turns enough if its heading spans this much. The GT86, RAV4 and Mustang do not.
_MIN_HEADING_RANGE_DEG = 20.0
_RAV4_ANSWERS = {
    "speed_kph": {"id": "0xb4", "bits": "47|16@0+ (0.01,0)"},
    "steering_deg": {"id": "0x25", "bits": "3|12@0- (1.5,0)"},
}


@dataclass(frozen=True)
class _Case:
    name: str
    candidates: Candidates
    truth: Truth
    clips: list[VideoSeries]


def run_benchmark(seed: int) -> dict[str, float]:
    metrics = measure_accuracy(seed)
    return metrics | discover_fields.run_benchmark(seed) | discover_speed.run_benchmark(seed)


def measure_accuracy(seed: int, rendered_count: int = RENDERED_COUNT) -> dict[str, float]:
    rng = np.random.default_rng([seed, 18])
    cars = _load_real_cars()
    traffic = [dict(car.candidates.messages) for car in cars]
    real = [_pack_real_drive(name, traffic, rng) for name in TRUTHS for _ in range(_LAYOUT_COUNT)]
    simulated = [
        _simulate_car(1000 * (seed + 1) + index, traffic, rng, is_rendered=index < rendered_count)
        for index in range(SIMULATED_COUNT)
    ]
    metrics = _score_gps(cars, rng)
    wrong_count = 0
    for title, cases in (("real_video", real), ("simulated", simulated)):
        results = [(case.name, _score_video_case(case)) for case in cases]
        counts = sum((result for _, result in results), Counter[str]())
        for road in ("country", "motorway"):
            if subset := [result for name, result in results if name.startswith(road)]:
                metrics[f"discover_{road}_count"] = len(subset)
                metrics[f"discover_{road}_found_fraction"] = sum(
                    result["speed_mps"] + result["steering_deg"] for result in subset
                ) / (2 * len(subset))
        wrong_count += counts["wrong"]
        found_count = counts["speed_mps"] + counts["steering_deg"]
        metrics[f"discover_{title}_found_fraction"] = found_count / counts["main"]
        metrics[f"discover_{title}_other_found_fraction"] = (
            counts["other"] / counts["other_present"]
        )
    metrics["discover_video_wrong_count"] = wrong_count
    return metrics | _score_mismatches(cars, [*real, *simulated], rng)


def _load_real_cars() -> list[_Case]:
    directory = get_public_data_path("logs/cars")
    answers = {
        directory / file: entry["signals"]
        for file, entry in json.loads((directory / "answers.json").read_text()).items()
    }
    answers[get_public_data_path("drives/rav4-highway/can.log")] = _RAV4_ANSWERS
    cars = []
    for path, signals in answers.items():
        with tempfile.TemporaryDirectory() as temporary:
            drive = import_files(Path(temporary) / "drive", path, vehicle="none", link=True).drive
            frames = open_raw_frames(drive.inputs)
            messages = {key: f.select_rows(np.arange(len(f))) for key, f in frames.items()}
        candidates = build_candidates(messages, Progress())
        speed_kph, steering_deg = (
            _decode_answer(messages, signals[name], candidates.time_s)
            for name in ("speed_kph", "steering_deg")
        )
        truth = Truth(
            candidates.time_s, {"speed_mps": speed_kph / 3.6, "steering_deg": steering_deg}
        )
        cars.append(_Case(path.name, candidates, truth, []))
    return cars


def _decode_answer(messages: Messages, answer: dict[str, str], time_s: Floats) -> Floats:
    start, length, order, sign, scale, offset = re.findall(r"-?[\d.]+|[+-]", answer["bits"])
    byte_order = "little_endian" if order == "1" else "big_endian"
    spec = SignalSpec(
        "S", int(start), int(length), byte_order, sign == "-", float(scale), float(offset)
    )
    frames = messages[min(key for key in messages if key.can_id == int(answer["id"], 16))]
    message = MessageSpec(0, "M", int(frames.length[0]), (spec,)).to_message()
    (group,) = decode_message(message, frames, np.arange(len(frames))).groups
    return np.interp(time_s, group.time_s, group.values["S"])


def _compute_yaw_rate_dps(truth: Truth) -> Floats:
    speed_mps, steering_deg = truth.signals["speed_mps"], truth.signals["steering_deg"]
    return np.degrees(speed_mps * compute_curvature(steering_deg, speed_mps, 2.7, 15))


def _compare_with_truth(case: _Case, name: str, match: Match) -> tuple[float, float]:
    """Return the correlation of a found signal with the true one, and the ratio of their scales."""
    if name not in case.truth.signals:
        return 0.0, 0.0
    is_logged, time_s = case.candidates.is_logged, case.candidates.time_s
    expected = np.interp(time_s, case.truth.time_s, case.truth.signals[name])[is_logged]
    values = describe_match(case.candidates, name, match).scale * match.raw[is_logged]
    return float(np.corrcoef(expected, values)[0, 1]), float(np.polyfit(expected, values, 1)[0])


def _score_gps(cars: list[_Case], rng: np.random.Generator) -> dict[str, float]:
    """Score tracks with Doppler speed and course, and the harder ones with positions alone."""
    metrics, wrong_count = {}, 0
    for title, has_velocity in (("gps", True), ("positions", False)):
        results: dict[str, list[bool]] = {name: [] for name in _MAX_SCALE_ERRORS}
        for car in cars * _TRACK_COUNT:
            time_s, yaw_rate_dps = car.truth.time_s, _compute_yaw_rate_dps(car.truth)
            track = synthesize_track(time_s, car.truth.signals["speed_mps"], yaw_rate_dps, rng)
            signals = create_track_signals(track, has_velocity=has_velocity)
            matches = search_signals(car.candidates, signals, "gps", None, Progress())
            turns = np.ptp(np.cumsum(yaw_rate_dps * np.gradient(time_s))) > _MIN_HEADING_RANGE_DEG
            for name, max_error in _MAX_SCALE_ERRORS.items():
                match = matches.get(name)
                correlation, ratio = _compare_with_truth(car, name, match) if match else (0, 0)
                wrong_count += bool(match) and correlation < _MIN_CORRELATION
                if turns or name == "speed_mps":
                    results[name].append(
                        correlation >= _MIN_CORRELATION and abs(ratio - 1) <= max_error
                    )
        for name, values in results.items():
            metrics[f"discover_{title}_{name.partition('_')[0]}_found_fraction"] = float(
                np.mean(values)
            )
    return metrics | {"discover_gps_wrong_count": wrong_count}


@cache
def _measure_clips(name: str, paths: tuple[Path, ...]) -> list[VideoSeries]:
    """Return the odometry of `paths` on video time. It is cached between runs."""
    directory = get_home_directory() / "cache" / "benchmarks" / f"discover-{name}"
    drive = import_files(directory, paths, link=True).drive
    return measure_video(drive, Progress())[1]


def _pack_case(
    name: str,
    truth: Truth,
    clips: list[VideoSeries],
    traffic: list[Messages],
    rng: np.random.Generator,
) -> _Case:
    background = repeat_traffic(traffic[rng.integers(len(traffic))], *truth.time_s[[0, -1]])
    candidates = build_candidates(pack_signals(truth, background, rng), Progress())
    return _Case(name, candidates, truth, clips)


def _pack_real_drive(name: str, traffic: list[Messages], rng: np.random.Generator) -> _Case:
    directory = get_public_data_path(f"drives/{name}")
    columns = {column.name: column.to_numpy() for column in pl.read_csv(directory / "signals.csv")}
    truth = Truth(columns.pop("time_s") + rng.uniform(0, 1e4), columns)
    clips = _measure_clips(name, (directory / "signals.csv", directory / "video.mp4"))
    return _pack_case(name, truth, clips, traffic, rng)


def _simulate_car(
    seed: int, traffic: list[Messages], rng: np.random.Generator, *, is_rendered: bool
) -> _Case:
    scenario = replace(sample_degraded_scenario(seed), save_gap_s=0.0)
    last_clip = schedule_clips(scenario)[-1]
    seconds = last_clip.start_s + last_clip.video_time_s[-1] + 3
    trip = simulate_trip(scenario, build_road(scenario), seconds, Progress())
    if is_rendered:
        directory = render_cached(scenario)
        paths = (directory / "can.log", *sorted(directory.glob("*.mp4")))
        clips = _measure_clips(directory.name, paths)
    else:
        clips = [VideoSeries.from_motion(synthesize_motion(trip, rng))]
    truth = create_car(trip, rng.uniform(0, 1e4), rng)
    return _pack_case(f"{scenario.road}-{seed}", truth, clips, traffic, rng)


def _search_with_video(candidates: Candidates, clips: list[VideoSeries]) -> dict[str, Match]:
    return search_signals(candidates, {}, "", lambda: ([], clips), Progress())


def _score_video_case(case: _Case) -> Counter[str]:
    """Count the signals that are present, found and wrong. Video gives no exact scale to score."""
    look_alikes = {"engine_rpm", "steering_torque_nm", "accelerator_pct"}
    main_count = len(case.truth.signals.keys() & _MAX_SCALE_ERRORS.keys())
    other_count = len(case.truth.signals.keys() - look_alikes) - main_count
    counts = Counter(main=main_count, other_present=other_count)
    for name, match in _search_with_video(case.candidates, case.clips).items():
        is_main = name in _MAX_SCALE_ERRORS
        min_correlation = _MIN_CORRELATION if is_main else _MIN_NOISY_CORRELATION
        is_right = _compare_with_truth(case, name, match)[0] >= min_correlation
        is_right = is_right and _is_closest_signal(case, name, match)
        counts[(name if is_main else "other") if is_right else "wrong"] += 1
    return counts


def _is_closest_signal(case: _Case, name: str, match: Match) -> bool:
    """Return whether no other true signal correlates better. A wheel may stand for the speed."""

    def compute_correlation(other: str) -> float:
        values = np.interp(case.candidates.time_s, case.truth.time_s, case.truth.signals[other])
        return abs(float(np.corrcoef(values, match.values)[0, 1])) if np.ptp(values) else 0.0

    others = WHEELS if name in WHEELS else case.truth.signals
    closest = max(others, key=compute_correlation)
    return closest == name or (name == "speed_mps" and closest in WHEELS)


def _score_mismatches(
    cars: list[_Case], cases: list[_Case], rng: np.random.Generator
) -> dict[str, float]:
    """Count the logs in which another drive's video, or its GPS track, finds any signal."""
    video_count = gps_count = 0
    for _ in range(_MISMATCH_COUNT):
        log = [*cars, *cases][rng.integers(len(cars) + len(cases))]
        others = [case for case in cases if case.name != log.name]
        video_count += bool(
            _search_with_video(log.candidates, others[rng.integers(len(others))].clips)
        )
        others = [case for case in others if "accelerator_pct" in case.truth.signals]
        truth = others[rng.integers(len(others))].truth
        time_s = truth.time_s - truth.time_s[0] + log.truth.time_s[0] - rng.uniform(0, 30)
        track = synthesize_track(
            time_s, truth.signals["speed_mps"], _compute_yaw_rate_dps(truth), rng
        )
        signals = create_track_signals(track, has_velocity=bool(rng.integers(2)))
        gps_count += bool(search_signals(log.candidates, signals, "gps", None, Progress()))
    return {
        "discover_mismatched_video_found_count": video_count,
        "discover_mismatched_gps_found_count": gps_count,
    }
