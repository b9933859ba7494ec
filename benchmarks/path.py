"""Si-ChauffeurNet on held-out simulated towns, and on real drives."""

import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file

import canfuse
from benchmarks.harness import MissingDataError, UpperBound, get_public_data_path
from canfuse.ml.presets import preset_recipe
from canfuse.ml.spec import PATH_GAN, PATH_NET
from canfuse.ml.training.checkpoint import write_tensors
from canfuse.ml.training.loop import run_training_loop
from canfuse.ml.trajectory.batches import Timesteps, TrajectoryBatchSource
from canfuse.ml.trajectory.dataset import DriveScenes, collect_timesteps
from canfuse.ml.trajectory.evaluate import score_networks
from canfuse.ml.trajectory.metadata import TrajectoryEvaluation, TrajectoryScore, TrajectorySpec
from canfuse.ml.trajectory.model import build_trajectory_network, predict_trajectories
from canfuse.ml.trajectory.train import create_task

TARGETS = {
    "path_ade_over_constant_turn": UpperBound(0.5),
    "path_ade_over_constant_turn_acceleration": UpperBound(0.5),
    "path_ade_over_route": UpperBound(1),
    "path_rav4_ade_model": UpperBound(0.35),
    "path_training_minutes": UpperBound(20),
    "path_scene_ms": UpperBound(50),
}
# The test drive has radar tracks. The others chose the prior's constants and the residual's weight.
REAL_LOGS = {
    "rav4": "drives/rav4-highway/can.log",
    "kitti": "drives/kitti-07/signals.csv",
    "freeway": "drives/udacity-freeway/signals.csv",
}
STEPS = 850
SEEDS = 3
TOWNS_S = {"train": (1800,) * 4, "test": (450,) * 4}


@dataclass(frozen=True)
class Job:
    spec: TrajectorySpec
    seed: int

    @property
    def name(self) -> str:
        return f"{self.spec.arch}-{self.spec.uses_signals}-{self.seed}"


def run_benchmark(seed: int) -> dict[str, float]:
    seeds = range(SEEDS * seed, SEEDS * (seed + 1))
    with_signals, without_signals = (
        [Job(TrajectorySpec.create_default(PATH_NET, uses_signals=uses), n) for n in seeds]
        for uses in (True, False)
    )
    gan = Job(TrajectorySpec.create_default(PATH_GAN), seeds[0])
    with (
        tempfile.TemporaryDirectory() as name,
        ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool,
    ):
        directory = Path(name)
        towns = [
            (
                directory / f"{split}-{index}",
                seconds,
                1000 * (seed + 1) + 100 * (split == "test") + index,
            )
            for split, lengths_s in TOWNS_S.items()
            for index, seconds in enumerate(lengths_s)
        ]
        list(pool.map(_simulate_town, *zip(*towns, strict=True)))
        started_s = time.perf_counter()
        # The GAN takes nearly twice as long.
        job_groups = ([*with_signals, without_signals[0]], [*without_signals[1:], gan])
        first, second = pool.map(_train_and_score, (directory, directory), job_groups)
        metrics = {"path_training_minutes": (time.perf_counter() - started_s) / 60}
        scores = first | second
        metrics |= _compute_simulated_metrics(
            *([scores[job.name] for job in jobs] for jobs in (with_signals, without_signals, [gan]))
        )
        networks = {job.name: _load_network(directory, job) for job in with_signals}
        metrics["path_scene_ms"] = _measure_scene_latency_ms(
            networks[with_signals[0].name], _load_timesteps(directory, "test")[1]
        )
        return metrics | _compute_real_metrics(directory, networks)


def _simulate_town(directory: Path, seconds: float, seed: int) -> None:
    scenario = canfuse.Scenario(seconds, seed, traffic=True, video=False)
    files = canfuse.simulate(directory.with_name(f"files-{directory.name}"), scenario)
    canfuse.import_files(directory, files, link=True)


def _load_timesteps(directory: Path, split: str) -> tuple[list[canfuse.Drive], Timesteps]:
    """Return the drives of `split`, and a timestep every 0.5 s of each."""
    drives = [canfuse.open_drive(path) for path in sorted(directory.glob(f"{split}-*"))]
    scenes = [DriveScenes.from_drive(drive, canfuse.Recipe()) for drive in drives]
    return drives, collect_timesteps(scenes, [drive_scenes.is_scored() for drive_scenes in scenes])


def _train_and_score(directory: Path, jobs: list[Job]) -> dict[str, TrajectoryEvaluation]:
    """Train as `canfuse train` does, except that the jobs share one raster cache."""
    torch.set_num_threads(1)
    train, networks = _load_timesteps(directory, "train")[1], {}
    examples = TrajectoryBatchSource(train, preset_recipe(PATH_NET).augment)
    for job in jobs:
        recipe = preset_recipe(job.spec.arch, max_steps=STEPS, seed=job.seed)
        task = create_task(
            job.spec, recipe, examples, train.select_rows(slice(8)), torch.device("cpu")
        )
        run_training_loop(task, recipe, None, canfuse.Progress())
        write_tensors(directory / job.name, task.network.state_dict())
        networks[job.name] = task.network
    return score_networks(networks, *_load_timesteps(directory, "test"), canfuse.Progress())


def _load_network(directory: Path, job: Job) -> torch.nn.Module:
    network = build_trajectory_network(job.spec)
    network.load_state_dict(load_file(directory / job.name))
    return network.eval()


def _average_scores(
    scores: dict[str, list[TrajectoryScore]], prefix: str = "path"
) -> dict[str, float]:
    return {
        f"{prefix}_{field.removesuffix('_m')}_{name}": float(np.mean(values))
        for field in TrajectoryScore.__dataclass_fields__
        for name, seed_scores in scores.items()
        if None not in (values := [getattr(score, field) for score in seed_scores])
    }


def _compute_simulated_metrics(
    with_signals: list[TrajectoryEvaluation],
    without_signals: list[TrajectoryEvaluation],
    gan: list[TrajectoryEvaluation],
) -> dict[str, float]:
    first = with_signals[0]
    metrics = {"path_scenes": first.frames, "path_scenes_near_signal": first.frames_near_signal}
    metrics |= _average_scores(
        {
            "signals": [result.path for result in with_signals],
            "no_signals": [result.path for result in without_signals],
            "gan": [result.path for result in gan],
            "gan_best_of_six": [result.best_of_six for result in gan],
            **{name: [score] for name, score in first.path_baselines.items()},
        }
    )
    metrics["path_collision_rate_driven"] = first.driven.collision_rate
    metrics["path_off_road_rate_driven"] = first.driven.off_road_rate
    for name in first.path_baselines:
        metrics[f"path_ade_over_{name}"] = metrics["path_ade_signals"] / metrics[f"path_ade_{name}"]
    for field in ("ade", "ade_near_signal"):
        without_m, with_m = (
            [getattr(e.path, f"{field}_m") for e in s] for s in (without_signals, with_signals)
        )
        gains_m = np.subtract(without_m, with_m)
        metrics[f"path_{field}_gain_from_signals"] = gains_m.mean()
        metrics |= {f"path_{field}_gain_seed_{n}": gain_m for n, gain_m in enumerate(gains_m, 1)}
    return metrics


def _measure_scene_latency_ms(network: torch.nn.Module, timesteps: Timesteps) -> float:
    """Return the 99th percentile latency of rasterizing and predicting one scene."""
    times_s = []
    for timestep in timesteps.downsample_to(400):
        started_s = time.perf_counter()
        predict_trajectories(network, Timesteps.from_scene(*timestep), canfuse.Progress())
        times_s.append(time.perf_counter() - started_s)
    return 1000 * float(np.quantile(times_s, 0.99))


def _compute_real_metrics(
    directory: Path, networks: dict[str, torch.nn.Module]
) -> dict[str, float]:
    """Score the simulation-trained networks, and their prior alone, on real drives with no map."""
    prior = build_trajectory_network(TrajectorySpec.create_default(PATH_NET)).eval()
    metrics = {}
    for name, log in REAL_LOGS.items():
        try:
            canfuse.import_files(directory / f"{name}-0", [get_public_data_path(log)])
        except MissingDataError:
            continue
        prior_result, *results = score_networks(
            {"prior": prior} | networks, *_load_timesteps(directory, name), canfuse.Progress()
        ).values()
        scores = {
            "model": [result.path for result in results],
            "prior": [prior_result.path],
            **{baseline: [score] for baseline, score in prior_result.path_baselines.items()},
        }
        metrics[f"path_{name}_scenes"] = prior_result.frames
        metrics[f"path_{name}_ade_worst_seed"] = max(result.path.ade_m for result in results)
        metrics |= _average_scores(scores, f"path_{name}")
    return metrics
