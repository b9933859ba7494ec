import json
import os
import shutil
import socket
import subprocess
import sys
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import canfuse
from canfuse.cli.main import app
from canfuse.hints import Option, list_controls
from canfuse.ml.steering.data.examples import sample_inputs
from canfuse.ml.steering.task import SteeringTask
from canfuse.ml.training import devices
from canfuse.playback.renderer import Playback
from tests.cli.running import FIXTURE_MODEL, write_fixture_onnx
from tests.support import limit_file_size, write_table

SHORT_RECIPE = canfuse.Recipe(max_steps=2, batch_size=8, pretrained=False, frame_rate_hz=10)


def test_default_model_beats_zero_baseline_without_steering_proxies(model):
    scores = model.metadata.scores
    assert scores.steering_deg.rmse < 0.7 * scores.baselines["always_zero"].rmse
    assert "speed_mps" in model.metadata.network.inputs
    assert not any(
        word in name
        for name in model.metadata.network.inputs
        for word in ("steer", "yaw", "lat", "wheel")
    )


def test_default_model_is_precise_on_moving_frames(model):
    scores = model.metadata.scores.moving
    assert scores.steering_deg.rmse < 0.5 * scores.baselines["image_shift_line"].rmse


def test_scores_include_all_baselines(model):
    scores = model.metadata.scores
    names = {"always_zero", "image_shift_line", "can_only", "shuffled_images"}
    assert [subset.horizon_s for subset in scores.by_horizon] == [0, 1]
    assert all(subset.baselines.keys() == names for subset in (scores.curves, *scores.by_horizon))
    assert scores.baselines["shuffled_images"].rmse > 1.5 * scores.steering_deg.rmse
    assert scores.baselines["image_shift_line"].rmse < scores.baselines["always_zero"].rmse


def test_training_prediction_and_playback_agree(model, aligned):
    loaded, test_count = canfuse.load_model(model.directory), model.metadata.scores.frames
    time_s = aligned.timeline.time_s
    predicted = canfuse.predict(loaded, aligned, time_s[-test_count])
    true_deg = canfuse.resample(aligned.signal("steering_deg"), predicted.time_s, 10)
    rmse = np.sqrt(np.mean((predicted.values - true_deg) ** 2))
    assert rmse == pytest.approx(model.metadata.scores.steering_deg.rmse, rel=1e-3)
    with Playback(aligned, [loaded]) as playback:
        for row in (850, 851, 800):
            playback.render(row, 320, 180)
            shown_deg = playback.predictors[0].values[row]
            assert shown_deg == pytest.approx(predicted.values[row - len(time_s)], abs=1e-3)


def test_evaluate_excludes_training_frames(model, drive, tmp_path):
    start_s = drive.timeline.time_s[-1] - 25
    drive = canfuse.trim_drive(drive, start_s=start_s)
    canfuse.add_label(drive, "<b>end", start_s + 20, start_s + 25)
    unseen = canfuse.evaluate(model, drive, report=tmp_path / "report.html")
    with_seen = canfuse.evaluate(model, drive, include_seen=True)
    assert 30 < unseen.frames_seen_in_training == with_seen.frames - unseen.frames
    assert unseen.frames == model.metadata.scores.frames  # The gap frames are omitted too.
    assert 45 <= unseen.by_label["<b>end"].frames <= 51
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "seen in training" in page and page.count("<svg") == 3 and "data:image/jpeg" in page
    assert "<b>end" not in page and "http" not in page


def test_train_is_reproducible_with_seed(short_drive):
    first, same_seed, other_seed = (
        canfuse.train(
            short_drive, name, arch="dave2", recipe=replace(SHORT_RECIPE, seed=seed), device="cpu"
        )
        for name, seed in (("a", 1), ("b", 1), ("c", 2))
    )
    weights = [
        (model.directory / "weights.safetensors").read_bytes()
        for model in (first, same_seed, other_seed)
    ]
    assert weights[0] == weights[1] != weights[2]


@pytest.mark.parametrize(
    ("arch", "options", "baseline"),
    [
        ("dave2", {"frames": 2, "horizons_s": (0.5,)}, "image_shift_line"),
        ("road", {"backbone": "test_vit", "frames": 3}, "image_shift_line"),
        ("road", {"backbone": "test_vit", "frames": 1}, "shuffled_images"),
        ("test_resnet", {"frozen": True}, "shuffled_images"),
        ("mfe-ssnet", {"backbone": "test_resnet", "frames": 2}, "repeat_last_angle"),
        ("mfe-ssnet", {"backbone": "none", "fusion": "mean"}, "repeat_last_angle"),
        ("edgenet", {"backbone": "test_efficientnet"}, "can_only"),
    ],
)
def test_architecture_trains_loads_evaluates_and_plays(short_drive, arch, options, baseline):
    network = canfuse.NetworkOptions(**options)
    trained = canfuse.train(short_drive, "m", arch=arch, network=network, recipe=SHORT_RECIPE)
    result = canfuse.evaluate("m", short_drive)
    assert result.baselines.keys() == trained.metadata.scores.baselines.keys() >= {baseline}
    assert (result.speed_mps is not None) == (arch in ("mfe-ssnet", "edgenet"))
    time_s = short_drive.timeline.time_s[100]
    predicted = canfuse.predict(trained, short_drive, time_s - 1, time_s + 1)
    with Playback(short_drive, [canfuse.load_model("m")]) as playback:
        playback.shows_saliency = True
        playback.render(100, 320, 180)
        nearby_deg = predicted.values[np.abs(predicted.time_s - time_s) < 0.06]
        assert np.abs(nearby_deg - playback.predictors[0].values[100]).min() < 1e-3


def test_road_plays_the_present_without_its_transformer(short_drive, monkeypatch):
    options = canfuse.NetworkOptions(backbone="test_vit", frames=3)
    trained = canfuse.train(short_drive, "m", arch="road", network=options, recipe=SHORT_RECIPE)
    frames, row = short_drive.timeline, np.array([100])
    inputs = sample_inputs(short_drive, trained.metadata.network.inputs, frames.time_s)
    with trained.open_predictor(frames, inputs) as predictor, torch.inference_mode():
        batch = predictor.encode_batch(row)
        expected = trained.network.forward_head(batch.features, batch.inputs)[:, 0]
        monkeypatch.setattr(trained.network, "encode_scene", None)
        np.testing.assert_allclose(predictor.predict(row), expected, atol=1e-5)
    ahead = canfuse.NetworkOptions(horizons_s=(0.5, 1.0))
    child = canfuse.train(short_drive, "c", start_from=trained, network=ahead, recipe=SHORT_RECIPE)
    assert child.network.uses_scene_at_first_horizon


def test_edgenet_with_depth_fine_tunes_without_depth(short_drive, tmp_path):
    scenario = canfuse.Scenario(12, seed=4, width=160, height=90, frame_rate_hz=10, depth=True)
    depth_drive = canfuse.import_files("deep", canfuse.simulate(tmp_path / "car", scenario)).drive
    depth_drive = canfuse.pin_clip(depth_drive, depth_drive.span_s[0] + 3)
    options = canfuse.NetworkOptions(backbone="test_efficientnet")
    parent = canfuse.train(
        depth_drive, "parent", arch="edgenet", network=options, recipe=SHORT_RECIPE
    )
    assert canfuse.evaluate("parent", depth_drive).frames_seen_in_training
    with pytest.raises(canfuse.InputError, match="takes depth"):
        canfuse.evaluate(parent, short_drive)
    low_rate_recipe = replace(SHORT_RECIPE, learning_rate=1e-9)
    child = canfuse.train(short_drive, "child", start_from="parent", recipe=low_rate_recipe)
    assert any("depth" in notice for notice in child.metadata.notices)
    stem_weights = [model.network.backbone.layers.conv_stem.weight for model in (parent, child)]
    torch.testing.assert_close(stem_weights[0][:, :3], stem_weights[1])
    assert child.metadata.split.trained_on.keys() > parent.metadata.split.trained_on.keys()


def test_train_loads_pretrained_weights_from_directory(short_drive, tmp_path):
    import timm
    from safetensors.torch import save_file

    source = timm.create_model("test_resnet").state_dict()
    save_file(source, tmp_path / "test_resnet.safetensors")
    frozen = canfuse.NetworkOptions(frozen=True)
    options = {"arch": "test_resnet", "network": frozen, "recipe": SHORT_RECIPE}
    trained = canfuse.train(short_drive, "m", weights=tmp_path, **options)
    loaded = trained.network.backbone.layers.state_dict()
    assert all(torch.equal(source[name], value) for name, value in loaded.items())
    (tmp_path / "test_resnet.safetensors").write_bytes(b"\x80\x04junk")
    with pytest.raises(canfuse.InputError, match="damaged"):
        canfuse.train(short_drive, "other", weights=tmp_path, **options)


def test_early_stopping_keeps_the_best_epoch_of_each_fold(aligned):
    recipe = canfuse.Recipe(40, learning_rate=0.05, schedule="constant", patience=1, folds=2)
    metadata = canfuse.train(aligned, "m", arch="can-only", recipe=recipe).metadata
    assert metadata.saved_epoch == metadata.history[-2]
    assert [fold.frames for fold in metadata.folds] == [450, 450]
    assert metadata.folds[0] != metadata.folds[1]


def test_compare_writes_table_and_resumes(short_drive, tmp_path):
    options = {"signals": ["speed_mps", "steering_rate_dps"], "recipe": SHORT_RECIPE, "seeds": 2}
    titles = set()
    progress = canfuse.Progress(lambda title, *_: title.startswith("Run 4") and progress.cancel())
    with pytest.raises(canfuse.CancelledError):
        canfuse.compare(short_drive, tmp_path / "out", progress=progress, **options)
    with pytest.raises(canfuse.InputError, match="video-alone is from an unfinished job"):
        canfuse.compare(
            short_drive, tmp_path / "out", **options | {"recipe": replace(SHORT_RECIPE, seed=7)}
        )
    recording_progress = canfuse.Progress(lambda title, *_: titles.add(title[:5]))
    rows = canfuse.compare(
        short_drive, tmp_path / "out", progress=recording_progress, **options
    ).rows
    assert "Run 3" not in titles and "Run 6" in titles
    assert [row.signals for row in rows] == [(), ("speed_mps", "steering_rate_dps"), ("speed_mps",)]
    assert len({row.always_zero_rmse_deg for row in rows}) == 1
    assert all(row.runs == 2 and row.spread_deg > 0 for row in rows)
    assert len((tmp_path / "out" / "table.csv").read_text().splitlines()) == 4
    with pytest.raises(canfuse.InputError, match="already exists"):
        canfuse.compare(short_drive, tmp_path / "out", **options)


def test_onnx_export_matches_predict_on_full_frames(aligned, build_once):
    import onnxruntime

    model = canfuse.load_model(FIXTURE_MODEL, "cpu")
    path = build_once("onnx", write_fixture_onnx) / "model.onnx"
    assert b"canfuse/ml" not in path.read_bytes()
    spec, frames = model.metadata.network, aligned.timeline.select_rows(np.arange(595, 601))
    with frames.clips[frames.clip_index[0]].open() as reader:
        images = np.stack(
            [frame.to_rgb(320, 180) for frame in reader.iter_frames(frames.frame_index)]
        )
    signals = sample_inputs(aligned, spec.inputs, frames.time_s)
    inputs = {"frames": images, "time_s": frames.time_s, "signals": signals}
    (actual_deg,) = onnxruntime.InferenceSession(path).run(None, inputs)
    expected = canfuse.predict(model, aligned, frames.time_s[-1], frames.time_s[-1])
    assert actual_deg[0] == pytest.approx(expected.values[0], abs=0.2)


def test_distributed_training_matches_single_process(short_drive, home, monkeypatch, capsys):
    """This process is rank 0, with the environment that torchrun would set."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    environment = {
        "TORCHELASTIC_RUN_ID": "test",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "WORLD_SIZE": "2",
        "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
    }
    arguments = ["train", str(short_drive.directory), "--out=two", "--arch=dave2", "--json"]
    arguments += ["--max-steps=3", "--augment=none", "--device=cpu"]
    with monkeypatch.context() as patch:
        patch.setattr(devices, "_COLLECTIVE_TIMEOUT", timedelta(seconds=200))
        for name, value in (environment | {"RANK": "0", "LOCAL_RANK": "0"}).items():
            patch.setenv(name, value)
        with subprocess.Popen(
            [sys.executable, "-m", "canfuse", *arguments],
            env=os.environ | {"RANK": "1", "LOCAL_RANK": "1"},
            stdout=subprocess.PIPE,
        ) as second_rank:
            try:
                app(arguments, standalone_mode=False)
                assert second_rank.communicate(timeout=200)[0] == b""
            finally:
                second_rank.kill()
    assert second_rank.returncode == 0
    assert json.loads(capsys.readouterr().out)["history"][-1]["step"] == 3
    recipe = canfuse.Recipe(max_steps=3, augment=())
    canfuse.train(short_drive, "one", arch="dave2", recipe=recipe, device="cpu")
    single, distributed = (
        load_file(home / "models" / name / "weights.safetensors") for name in ("one", "two")
    )
    assert (
        torch.cat([(single[name] - distributed[name]).flatten() for name in single]).abs().mean()
        < 1e-6
    )


def test_train_reports_divergence_and_out_of_memory(short_drive, monkeypatch, home):
    unstable_recipe = replace(SHORT_RECIPE, max_steps=20, learning_rate=1e4)
    with pytest.raises(canfuse.InputError, match="diverged") as raised:
        canfuse.train(short_drive, "m", arch="dave2", recipe=unstable_recipe)
    assert list_controls(raised.value.hint) == [Option("learning-rate")]
    monkeypatch.setattr(SteeringTask, "load_batch", lambda *_: torch.empty(1 << 55))
    with pytest.raises(canfuse.InputError, match="memory") as raised:
        canfuse.train(short_drive, "m", arch="dave2", recipe=SHORT_RECIPE, device="cpu")
    assert Option("batch-size") in list_controls(raised.value.hint)
    assert not list(home.glob("models/*"))


def test_train_rejects_invalid_arguments(simulated, aligned, model):
    unaligned = canfuse.import_files("d", [simulated.log, simulated.clips[0]], link=True).drive
    cases = {
        "not aligned": lambda: canfuse.train(unaligned, "m"),
        "already exists": lambda: canfuse.train(aligned, model.directory),
        "no network 'dave3'": lambda: canfuse.train(aligned, "m", arch="dave3"),
        "what the model predicts": lambda: canfuse.train(aligned, "m", signals=["steering_deg"]),
        "cannot be used": lambda: canfuse.train(aligned, "m", device="cuda:99"),
        "no preset": lambda: canfuse.train(aligned, "m", preset="fast"),
        "2 to 20 frames": lambda: canfuse.train(
            aligned, "m", arch="motion", network=canfuse.NetworkOptions(frames=1)
        ),
        "epochs cannot be 0": lambda: canfuse.Recipe(epochs=0),
    }
    for cause, call in cases.items():
        with pytest.raises(canfuse.InputError, match=cause):
            call()


def test_evaluate_reports_missing_input_signal(model, aligned, simulated, tmp_path):
    steering = aligned.signal("steering_deg")
    table = write_table(tmp_path / "s.csv", time_s=steering.time_s, steering_deg=steering.values)
    drive = canfuse.import_files("thin", [table, simulated.clips[0]], link=True).drive
    canfuse.pin_clip(drive, aligned.timeline.time_s[0])
    with pytest.raises(canfuse.InputError, match=r"'thin' lacks .* 'speed_mps'"):
        canfuse.evaluate(model, "thin")


def test_load_model_reports_corrupt_weights(model, tmp_path):
    directory = shutil.copytree(model.directory, tmp_path / "m")
    (directory / "weights.safetensors").write_bytes(b"\x80\x04junk")
    with pytest.raises(canfuse.InputError, match="damaged"):
        canfuse.load_model(directory)


def test_train_recovers_from_full_disk_and_truncated_cache(drive):
    short_drive = canfuse.trim_drive(drive, end_s=drive.timeline.time_s[0] + 14)
    uninterrupted = canfuse.train(short_drive, "uninterrupted", recipe=SHORT_RECIPE, device="cpu")
    with pytest.raises(OSError, match=r"models.again"), limit_file_size(1000):
        canfuse.train(short_drive, "again", recipe=SHORT_RECIPE, device="cpu")
    features = list(short_drive.directory.glob("cache/images-*/*.*.npy"))
    assert features
    for path in features:
        path.unlink()  # It may be a hard link to the shared drive's file.
        path.touch()
    retrained = canfuse.train(short_drive, "again", recipe=SHORT_RECIPE, device="cpu")
    assert retrained.metadata.scores == uninterrupted.metadata.scores


@pytest.mark.parametrize("step", [3, 5], ids=["between_steps", "in_validation"])
def test_cancelled_training_resumes_to_identical_scores(short_drive, home, step):
    recipe = replace(SHORT_RECIPE, max_steps=5)
    uninterrupted = canfuse.train(short_drive, "uninterrupted", recipe=recipe, device="cpu")
    progress = canfuse.Progress(
        lambda title, done, _: title.startswith("Training") and done == step and progress.cancel()
    )
    with pytest.raises(canfuse.CancelledError):
        canfuse.train(short_drive, "resumed", recipe=recipe, device="cpu", progress=progress)
    with pytest.raises(canfuse.InputError, match="other settings"):
        canfuse.train(short_drive, "resumed", recipe=SHORT_RECIPE, device="cpu")
    resumed = canfuse.train(short_drive, "resumed", recipe=recipe, device="cpu")
    assert resumed.metadata.scores == uninterrupted.metadata.scores
    assert len(resumed.metadata.history) == len(uninterrupted.metadata.history)
    assert sorted(path.name for path in (home / "models").iterdir()) == ["resumed", "uninterrupted"]
