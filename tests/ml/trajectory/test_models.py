import shutil
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch

import canfuse
from canfuse.ml.presets import preset_recipe
from canfuse.ml.training.loop import run_training_loop
from canfuse.ml.trajectory import grid
from canfuse.ml.trajectory.batches import TrajectoryBatchSource
from canfuse.ml.trajectory.dataset import DriveScenes, TrajectoryDataset
from canfuse.ml.trajectory.metadata import TrajectorySpec
from canfuse.ml.trajectory.scores import get_true_trajectories, predict_baselines
from canfuse.ml.trajectory.train import create_task
from tests.support import ROOT

ARCH = "si-chauffeurnet"
SPEC = TrajectorySpec.create_default(ARCH)
MOTION_BASELINES = ["constant_turn", "constant_turn_acceleration"]


@pytest.fixture(scope="module")
def dataset(town):
    return TrajectoryDataset.from_scenes([DriveScenes.from_drive(town, canfuse.Recipe())])


def create_small_task(dataset, spec, augment=()):
    examples = TrajectoryBatchSource(dataset.train.select_rows(slice(None, None, 22)), augment)
    return create_task(spec, canfuse.Recipe(), examples, examples.timesteps, torch.device("cpu"))


def test_test_targets_do_not_overlap_training_targets(dataset):
    assert np.abs(dataset.test.time_s[:, None] - dataset.train.time_s).min() >= 3
    assert len(dataset.test) > 40


def test_untrained_network_of_stored_spec_is_ctrv(dataset):
    task = create_small_task(dataset, TrajectorySpec(ARCH))
    timesteps, progress = dataset.train.select_rows(slice(None, None, 22)), canfuse.Progress()
    ctrv = predict_baselines(timesteps, progress)["constant_turn"]
    ctrv_error_m = np.abs(ctrv.position_m - get_true_trajectories(timesteps).position_m).mean()
    with torch.inference_mode():
        assert task.eval().validate(progress).error == pytest.approx(ctrv_error_m, rel=0.01)


def test_new_network_starts_below_ctra_and_improves_with_training(dataset):
    task, progress = create_small_task(dataset, SPEC), canfuse.Progress()
    with torch.inference_mode():
        prior_error_m = task.eval().validate(progress).error
    assert prior_error_m < task.baseline_error
    recipe = preset_recipe(ARCH, epochs=8, batch_size=16, learning_rate=5e-3)
    assert (
        run_training_loop(task, recipe, None, progress)[-1].validation_error < 0.9 * prior_error_m
    )


def test_residual_is_shrunk_only_without_map(dataset):
    task = create_small_task(dataset, SPEC).eval()
    bev, motion = task.load_batch(np.arange(2))[:2]
    bev[1, grid.ROAD] = 0
    with torch.no_grad():
        prior_mps = task.network(bev, motion).speed_mps[:, 0]
        task.network.control_head.bias[0] = 1
        residual_mps = task.network(bev, motion).speed_mps[:, 0] - prior_mps
    assert residual_mps.tolist() == pytest.approx([1, SPEC.unmapped_residual_weight], abs=1e-4)


@pytest.mark.parametrize("gain", [0, SPEC.car_following_gain])
def test_closing_on_lead_slows_prior_only_without_map(dataset, gain):
    task = create_small_task(dataset, replace(SPEC, car_following_gain=gain)).eval()
    bev, motion = task.load_batch(np.arange(2))[:2]
    bev[1, grid.ROAD], motion[:, grid.FILTERED_MOTION.start] = 0, 20
    with torch.no_grad():
        free_mps = task.network(bev, motion).speed_mps[:, -1]
        motion[:, grid.LEAD_SPEED] = -2
        change_mps = task.network(bev, motion).speed_mps[:, -1] - free_mps
    # Over 3 s, the acceleration's approach to its limit integrates to 3 / e seconds.
    assert change_mps.tolist() == pytest.approx([0, -2 * 0.7 * gain * 3 / np.e], abs=1e-3)


def test_every_gan_parameter_receives_gradient(dataset):
    task = create_small_task(
        dataset, TrajectorySpec.create_default(f"{ARCH}-gan"), preset_recipe(ARCH).augment
    )
    torch.nn.init.normal_(task.network.control_head.weight, std=0.01)
    task(*task.load_batch(np.arange(16)))[0].backward()
    assert [name for name, p in task.named_parameters() if not p.grad.any()] == []


@pytest.mark.parametrize("uses_signals", [True, False])
def test_signal_channel_is_used_only_when_enabled(dataset, uses_signals):
    task = create_small_task(dataset, TrajectorySpec(ARCH, uses_signals)).eval()
    bev, motion = task.load_batch(np.arange(2))[:2]
    before = task.network(bev, motion).hidden_state
    bev[:, grid.SIGNALS] = 255
    assert torch.equal(before, task.network(bev, motion).hidden_state) != uses_signals


def test_stored_model_reproduces_metadata_scores(town, path_model, tmp_path):
    renamed_drive = shutil.copytree(town.directory, tmp_path / "renamed")
    scores = canfuse.evaluate(path_model.directory, renamed_drive, report=tmp_path / "report.html")
    assert scores.frames == path_model.metadata.scores.frames
    assert scores.frames_seen_in_training > 200
    assert scores.path.ade_m == pytest.approx(path_model.metadata.scores.path.ade_m)
    assert 0 < scores.best_of_six.ade_m != scores.path.ade_m
    assert list(scores.path_baselines) == list(scores.baselines) == [*MOTION_BASELINES, "route"]
    assert (tmp_path / "report.html").read_text().count("<img") == len(scores.worst) > 0


def test_several_models_are_ranked_on_same_scenes(town, path_model, tmp_path):
    stored_model = ROOT / "tests/fixtures/v2/path"
    report = tmp_path / "report.html"
    leaderboard = canfuse.evaluate([stored_model, path_model], town, report=report)
    first, second = leaderboard.scores.values()
    assert first.path.ade_m < second.path.ade_m
    assert first.frames == second.frames == path_model.metadata.scores.frames
    assert "paths, best of six" in report.read_text()


def test_export_includes_predictions(town, path_model, tmp_path):
    start_s, output_path = town.span_s[0] + 5, tmp_path / "out.csv"
    options = {"signals": ["speed_mps"], "start_s": start_s, "end_s": start_s + 3}
    canfuse.export_drive(town, output_path, model=path_model.directory, **options)
    table = pl.read_csv(output_path)
    assert table["predicted_ahead_1s_m"].to_list() == pytest.approx(table["speed_mps"], abs=0.7)
    assert table.columns[-1] == "predicted_left_3s_m"


def test_training_without_tracks_or_map_warns(tmp_path):
    rows = "".join(f"{n / 10},{10 + n / 100},{n % 40}\n" for n in range(250))
    (tmp_path / "log.csv").write_text("time_s,speed_mps,steering_deg\n" + rows)
    drive = canfuse.import_files("bare", [tmp_path / "log.csv"]).drive
    recipe = preset_recipe(ARCH, max_steps=1, batch_size=4)
    metadata = canfuse.train(drive, "bare", arch=ARCH, signals=(), recipe=recipe).metadata
    assert "has no tracks" in metadata.notices[0]
    assert not metadata.network.uses_signals
    assert metadata.network.has_damped_prior
    assert metadata.network.unmapped_residual_weight == 1
    assert (metadata.scores.path.collision_rate, metadata.scores.path.off_road_rate) == (None, None)
    assert list(metadata.scores.path_baselines) == MOTION_BASELINES


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"signals": ["engine_rpm"]}, "no other CAN signal"),
        ({"recipe": preset_recipe(ARCH, folds=3)}, "no use for folds"),
        ({"preset": "edgenet"}, "does not go with"),
    ],
)
def test_train_rejects_steering_model_options(town, options, message):
    with pytest.raises(canfuse.InputError, match=message):
        canfuse.train(town, "refused", arch=ARCH, **options)
