"""EdgeNet on `udacity-hills`, from scratch and from the simulator, with and without edge layers."""

import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import canfuse
from benchmarks.steering import import_real_drive
from canfuse.ml.spec import NetworkOptions
from canfuse.ml.steering.metadata import SteeringMetadata
from canfuse.ml.training.devices import select_device

TARGETS: dict[str, object] = {}
_SIMULATED_DRIVES = 5


def run_benchmark(seed: int) -> dict[str, float]:
    recipe, seeds = canfuse.preset_recipe("edgenet", seed=seed), 3
    pretraining_recipe = recipe
    if select_device().type == "cpu":  # The full recipe would take many hours.
        recipe, seeds = replace(recipe, frame_rate_hz=5.0, epochs=15, patience=5), 1
        pretraining_recipe = replace(recipe, epochs=6)
    metrics = {}
    with tempfile.TemporaryDirectory() as name:
        real = import_real_drive("udacity-hills", (directory := Path(name)) / "real")
        road_seeds = range(_SIMULATED_DRIVES * seed, _SIMULATED_DRIVES * (seed + 1))
        with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
            simulated = list(pool.map(_simulate_drive, [directory] * len(road_seeds), road_seeds))
        for kind, edges in (("edges", True), ("plain", False)):
            # The real drive has no yaw rate, and a network with that input would ignore the video.
            options = {"arch": "edgenet", "signals": (), "network": NetworkOptions(edges=edges)}
            parent = canfuse.train(
                simulated, directory / kind, recipe=pretraining_recipe, **options
            )
            metrics[f"transfer_{kind}_simulated_rmse_deg"] = (
                parent.metadata.scores.steering_deg.rmse
            )
            for start, model in (("scratch", None), ("tuned", parent)):
                runs = [
                    canfuse.train(
                        real,
                        directory / f"{kind}-{start}-{index}",
                        recipe=replace(recipe, seed=seed + index),
                        start_from=model,
                        **options,
                    ).metadata
                    for index in range(seeds)
                ]
                metrics |= _summarize_runs(f"transfer_{kind}_{start}", runs)
    zero = runs[0].scores.baselines["always_zero"]
    return metrics | {"transfer_always_zero_rmse_deg": zero.rmse}


def _summarize_runs(name: str, runs: list[SteeringMetadata]) -> dict[str, float]:
    metrics = {}
    for metric, values in (
        ("rmse_deg", [run.scores.steering_deg.rmse for run in runs]),
        ("best_epoch", [run.history.index(run.saved_epoch) + 1 for run in runs]),
    ):
        metrics[f"{name}_{metric}"] = float(np.mean(values))
        if len(values) > 1:
            metrics[f"{name}_{metric}_spread"] = float(np.std(values, ddof=1))
    sys.stderr.write(f"{metrics}\n")  # Progress of a long run.
    return metrics


def _simulate_drive(directory: Path, seed: int) -> Path:
    scenario = canfuse.Scenario(120, seed, width=320, height=180, frame_rate_hz=10)
    return canfuse.demo_drive(directory / f"simulated-{seed}", scenario)[0].directory
