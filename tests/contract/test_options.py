"""Options reach the library from the command line, and have their documented effect."""

import csv
from pathlib import Path

import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

import canfuse
from tests.cli.running import run_json_command


@pytest.fixture
def train_model(aligned):
    def run_train_command(name, *options):
        return run_json_command(
            "train", aligned.directory, "--out", name, "--device", "cpu", *options
        )

    return run_train_command


def load_weights(report):
    return load_file(Path(report["model"]) / "weights.safetensors")


def test_balance_sets_the_recipe(train_model):
    balanced = train_model("balanced", "--max-steps", 3, "--balance")
    unbalanced = train_model("unbalanced", "--max-steps", 3, "--no-balance")
    assert (balanced["recipe"]["balance"], unbalanced["recipe"]["balance"]) == (True, False)


def test_folds_scores_each_block(train_model):
    assert len(train_model("model", "--max-steps", 1, "--folds", 2)["folds"]) == 2


def test_patience_stops_a_run_that_does_not_improve(train_model):
    options = ("--arch", "can-only", "--epochs", 40, "--learning-rate", 1e-30, "--patience", 2)
    assert 2 < len(train_model("model", *options)["history"]) < 10


def test_start_from_initializes_from_the_stored_weights(train_model, model):
    report = train_model(
        "tuned", "--start-from", model.directory, "--max-steps", 1, "--learning-rate", 1e-30
    )
    assert report["started_from"]
    torch.testing.assert_close(load_weights(report), load_weights({"model": model.directory}))


def test_weights_are_loaded_and_frozen_keeps_them(drive, tmp_path):
    arch = "mobilenetv3_small_050"
    expected = timm.create_model(arch).state_dict()
    save_file(expected, tmp_path / "model.safetensors")
    canfuse.trim_drive(drive, end_s=drive.span_s[0] + 30)
    options = ("--arch", arch, "--weights", tmp_path, "--frozen", "--max-steps", 2)
    weights = load_weights(run_json_command("train", drive.directory, "--out", "model", *options))
    (stem_key,) = (key for key in weights if key.endswith("conv_stem.weight"))
    torch.testing.assert_close(weights[stem_key], expected["conv_stem.weight"])


def test_cache_gb_lowers_the_frame_rate(drive):
    def count_train_frames(name, *options):
        arguments = ("train", drive.directory, "--out", name, "--arch", "dave2", "--max-steps", 1)
        return run_json_command(*arguments, *options)["split"]["train_frames"]

    assert count_train_frames("small", "--cache-gb", 0.02) < 0.6 * count_train_frames("default")


def test_include_seen_also_scores_the_training_frames(aligned, model):
    arguments = ("evaluate", model.directory, aligned.directory, "--report", "none")
    unseen_count = run_json_command(*arguments)["frames"]
    assert run_json_command(*arguments, "--include-seen")["frames"] > 2 * unseen_count


def test_leave_one_out_adds_a_row_for_each_signal(drive, tmp_path):
    canfuse.trim_drive(drive, end_s=drive.span_s[0] + 20)
    run_json_command(
        *("compare", drive.directory, "--out", tmp_path / "table", "--leave-one-out"),
        *("--signals", "speed_mps,accel_long_mps2", "--seeds", 1, "--max-steps", 1),
    )
    with (tmp_path / "table/table.csv").open() as file:
        inputs = [row["inputs"] for row in csv.DictReader(file)]
    assert inputs[2:] == ["CAN less speed_mps", "CAN less accel_long_mps2"]


def test_at_nudge_and_auto_move_a_clip(drive):
    def get_first_start_s(*options):
        return run_json_command("sync", drive.directory, *options)["clips"][0]["start_s"]

    automatic_s, origin_s = get_first_start_s(), drive.span_s[0]
    assert get_first_start_s("--start", "+9", "--at", 2) == pytest.approx(origin_s + 7, abs=0.01)
    assert get_first_start_s("--nudge", 0.5) == pytest.approx(origin_s + 7.5, abs=0.01)
    assert get_first_start_s() == pytest.approx(origin_s + 7.5, abs=0.01)
    assert get_first_start_s("--auto") == pytest.approx(automatic_s, abs=0.01)


def test_prepare_caches_the_training_frames(drive):
    def list_cached_arrays():
        return set((drive.directory / "cache").rglob("*.np[yz]"))

    initial = list_cached_arrays()
    run_json_command("sync", drive.directory, "--prepare", "edgenet")
    prepared = list_cached_arrays()
    run_json_command(
        "train", drive.directory, "--out", "model", "--arch", "edgenet", "--max-steps", 1
    )
    assert initial < prepared == list_cached_arrays()
