"""`canfuse perceive` on real clips, crops and poses, and in simulated towns."""

import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import polars as pl

from benchmarks.harness import LowerBound, UpperBound
from benchmarks.perception_kitti import score_lead_car, score_self_calibration, score_tracking
from benchmarks.perception_lights import score_reversing_lights, score_vehicle_lights
from benchmarks.perception_path import score_path_error
from benchmarks.perception_speed import measure_speed
from benchmarks.perception_states import score_hand_signals, score_traffic_lights

TARGETS = {
    "perception_recall": LowerBound(0.8),
    "perception_precision": LowerBound(0.8),
    "perception_distance_error": UpperBound(0.15),
    "perception_self_calibrated_distance_error": UpperBound(0.15),
    "perception_lead_tracks": UpperBound(1),
    "perception_lead_coverage": LowerBound(1),
    "perception_lead_max_distance_error": UpperBound(0.15),
    "perception_lead_brake_fraction": LowerBound(0.8),
    "perception_light_accuracy": LowerBound(0.97),
    "perception_light_red_as_green": UpperBound(0),
    "perception_hand_signal_accuracy": LowerBound(0.95),
    "perception_hand_other_pose_rejection": LowerBound(0.95),
    "perception_blinker_f1": LowerBound(0.9),
    "perception_brake_f1": LowerBound(0.9),
    "perception_path_ade_over_true_tracks": UpperBound(1.3),
    "perception_time_over_duration": UpperBound(2),
}
TOWN_COUNT, TOWN_S = 4, 120
REVERSING_VEHICLE_COUNT = 600


def run_benchmark(seed: int) -> dict[str, float]:
    metrics = score_traffic_lights() | score_hand_signals()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        short_run, long_run = (
            measure_speed(directory, clip) for clip in ("kitti-lead-car", "kitti-track-13")
        )
        boxes = pl.read_csv(directory / "kitti-track-13.csv")
        groups = {
            "": long_run | {"peak_mb_short_clip": short_run["peak_mb"]} | score_tracking(boxes),
            "self_calibrated_": score_self_calibration(directory / "kitti-track-13"),
            "lead_": score_lead_car(pl.read_csv(directory / "kitti-lead-car.csv")),
        }
        for prefix, scores in groups.items():
            metrics |= {f"perception_{prefix}{key}": value for key, value in scores.items()}
        # The path model trains on one core, so the lights are scored on another meanwhile.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            town_seeds = range(7000 + 10 * seed, 7000 + 10 * seed + TOWN_COUNT)
            lights = pool.submit(score_vehicle_lights, town_seeds, TOWN_S)
            reversing = pool.submit(score_reversing_lights, 7000 + seed, REVERSING_VEHICLE_COUNT)
            return (
                metrics | score_path_error(directory, seed) | lights.result() | reversing.result()
            )
