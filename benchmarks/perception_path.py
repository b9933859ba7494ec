"""The path model's error with tracks perceived from simulated video, in place of the true ones."""

import json
from pathlib import Path

import torch

import canfuse
from benchmarks.path import Job, _load_network, _load_timesteps, _simulate_town, _train_and_score
from canfuse.ml.spec import PATH_NET
from canfuse.ml.trajectory.evaluate import score_networks
from canfuse.ml.trajectory.metadata import TrajectorySpec

TRAINING_TOWNS_S = (1800,) * 2
TEST_TOWNS_S = (60,) * 2


def score_path_error(directory: Path, seed: int) -> dict[str, float]:
    """Train on true tracks, and score the same scenes with true, perceived and no tracks."""
    for index, seconds in enumerate(TRAINING_TOWNS_S):
        _simulate_town(directory / f"train-{index}", seconds, 5000 * (seed + 1) + index)
    for index, seconds in enumerate(TEST_TOWNS_S):
        create_test_drives(directory, index, seconds, 5000 * (seed + 1) + 100 + index)
    job = Job(TrajectorySpec.create_default(PATH_NET), seed)
    thread_count = torch.get_num_threads()
    _train_and_score(directory, [job])
    torch.set_num_threads(thread_count)
    for drive_directory in directory.glob("perceived-*"):
        canfuse.perceive_drive(drive_directory, device="cpu")
    networks, errors_m = {job.name: _load_network(directory, job)}, {}
    for split in ("test", "perceived", "none"):
        results = score_networks(networks, *_load_timesteps(directory, split), canfuse.Progress())
        errors_m[split] = results[job.name].path.ade_m
    return {
        "perception_path_scenes": results[job.name].frames,
        "perception_path_ade_true_tracks": errors_m["test"],
        "perception_path_ade_over_true_tracks": errors_m["perceived"] / errors_m["test"],
        "perception_path_ade_over_true_tracks_without_tracks": errors_m["none"] / errors_m["test"],
    }


def create_test_drives(directory: Path, index: int, seconds: float, seed: int) -> None:
    """Import one town three times: with its track table, with its video, and with neither."""
    files_directory = directory / f"files-{index}"
    scenario = canfuse.Scenario(seconds, seed, frame_rate_hz=10, clip_s=seconds, traffic=True)
    log, clip, tracks, road_map = canfuse.simulate(files_directory, scenario)
    for split, extra_files in (("test", [tracks]), ("none", []), ("perceived", [clip])):
        drive = canfuse.import_files(directory / f"{split}-{index}", [log, road_map, *extra_files])
    truth = json.loads((files_directory / "truth.json").read_text())
    canfuse.pin_clip(drive.drive, truth["clips"][0]["start_s"])
    canfuse.set_camera(drive.drive, **truth["camera"])
