"""The RMSE of `motion` and `road` over three seeds, beside the strongest simple baselines.

Each case is scored on its drive's test split. The networks and their recipe were chosen on the
training splits of the two real drives, and on a simulated drive with another seed.
"""

import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

import canfuse
from benchmarks.harness import MissingDataError, UpperBound
from benchmarks.real_drives import get_original_pair
from benchmarks.simulated import render_cached
from canfuse.demo import SCENARIO
from canfuse.drive.drive import Drive
from canfuse.ml.presets import get_default_spec
from canfuse.ml.reports.scores import Evaluation, Scores
from canfuse.ml.spec import MOTION, ROAD, NetworkOptions
from canfuse.ml.steering.model import load_steering_model
from canfuse.ml.steering.networks.backbones import find_pretrained_weights

TARGETS = {
    "steering_demo_can_rmse_deg": UpperBound(1.0),
    "steering_demo_can_over_video": UpperBound(0.5),
    "steering_thunderhill_speed_rmse_deg": UpperBound(20),
    "steering_thunderhill_speed_over_video": UpperBound(0.75),
    "steering_udacity_video_rmse_deg": UpperBound(2.3),
    "steering_udacity_single_frame_rmse_deg": UpperBound(5.5),
    "steering_udacity_single_frame_training_s": UpperBound(600),
    "steering_udacity_road_1s_rmse_deg": UpperBound(5.0),
}
_SEED_COUNT = 3


def import_real_drive(name: str, directory: Path) -> Drive:
    pair = get_original_pair(name)
    drive = canfuse.import_files(directory, [pair.log, *pair.clips], link=True).drive
    return canfuse.pin_clip(drive, pair.truths[0][0])


def import_demo_drive(directory: Path) -> Drive:
    source = render_cached(SCENARIO)
    files = [*source.glob("*.log"), *sorted(source.glob("*.mp4"))]
    canfuse.sync_drive(canfuse.import_files(directory, files, link=True).drive)
    return canfuse.open_drive(directory)


def train_and_score(
    drive: Drive, arch: str, seed: int, signals: list[str] | None, frames: int | None = None
) -> Evaluation:
    with tempfile.TemporaryDirectory() as name:
        model = canfuse.train(
            drive,
            Path(name) / "model",
            arch=arch,
            signals=signals,
            network=NetworkOptions(frames=frames),
            recipe=canfuse.preset_recipe(arch, seed=seed),
        )
        return load_steering_model(model).metadata.scores


def summarize_scores(case: str, scores: Scores | None) -> dict[str, float]:
    assert scores
    names = scores.baselines.keys() & {"always_zero", "image_shift_line"}
    return {
        f"{case}_rmse_deg": scores.steering_deg.rmse,
        f"{case}_baseline_rmse_deg": min(scores.baselines[name].rmse for name in names),
    }


def score_demo(drive: Drive, seed: int) -> dict[str, float]:
    video, can = (train_and_score(drive, MOTION, seed, signals) for signals in ([], None))
    metrics = summarize_scores("demo_video", video.moving) | summarize_scores(
        "demo_can", can.moving
    )
    return metrics | {
        "demo_video_all_frames_rmse_deg": video.steering_deg.rmse,
        "demo_can_all_frames_rmse_deg": can.steering_deg.rmse,
    }


def score_thunderhill(drive: Drive, seed: int) -> dict[str, float]:
    metrics: dict[str, float] = {}
    for case, signals in (("video", []), ("speed", ["speed_mps"])):
        scores = train_and_score(drive, MOTION, seed, signals)
        metrics |= summarize_scores(f"thunderhill_{case}", scores.moving)
    return metrics


def score_udacity(drive: Drive, seed: int) -> dict[str, float]:
    started_s = time.perf_counter()
    metrics = summarize_scores("udacity_single_frame", train_and_score(drive, ROAD, seed, [], 1))
    metrics["udacity_single_frame_training_s"] = time.perf_counter() - started_s
    for case, arch in (("video", MOTION), ("road", ROAD)):
        now, ahead = train_and_score(drive, arch, seed, []).by_horizon
        metrics |= summarize_scores(f"udacity_{case}", now)
        metrics |= summarize_scores(f"udacity_{case}_1s", ahead)
    return metrics


def run_benchmark(seed: int) -> dict[str, float]:
    try:
        find_pretrained_weights(get_default_spec(ROAD), None)
    except canfuse.InputError as error:
        raise MissingDataError(str(error)) from error
    values: dict[str, list[float]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as name:
        cases = (
            (score_udacity, import_real_drive("udacity-hills", Path(name) / "udacity")),
            (score_thunderhill, import_real_drive("thunderhill", Path(name) / "thunderhill")),
            (score_demo, import_demo_drive(Path(name) / "demo")),
        )
        for score_drive, drive in cases:
            for run_seed in range(seed, seed + _SEED_COUNT):
                for metric, value in score_drive(drive, run_seed).items():
                    values[metric].append(value)
    metrics = {metric: float(np.mean(runs)) for metric, runs in values.items()}
    # Only the first run extracts the features.
    metrics["udacity_single_frame_training_s"] = values["udacity_single_frame_training_s"][0]
    for case in ("demo_can", "thunderhill_speed"):
        video_deg = metrics[f"{case.partition('_')[0]}_video_rmse_deg"]
        metrics[f"{case}_over_video"] = metrics[f"{case}_rmse_deg"] / video_deg
    return {f"steering_{metric}": value for metric, value in metrics.items()}
