"""Datasets, modules, targets and ONNX files that users bring, and ranking several models."""

import json
import shutil
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import canfuse
from canfuse.cli.main import app
from canfuse.drawing.overlay import get_model_colour
from canfuse.ml.plan import build_training_plan
from canfuse.ml.reports.summary import summarize_evaluation
from canfuse.ml.steering import resolution
from canfuse.ml.training import loop
from canfuse.ml.training.split import GAP_S
from canfuse.playback.renderer import open_playback
from tests.support import write_table

SHORT_RECIPE = canfuse.preset_recipe(max_steps=2, batch_size=8)


def write_onnx(path, signature, body, **metadata):
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["" : 18]> g {signature} {body}'
    )
    onnx.helper.set_model_props(model, {"canfuse": json.dumps(metadata)} if metadata else {})
    onnx.save(model, path)
    return path


def test_dataset_items_match_the_drive_and_splits_are_disjoint(short_drive):
    options = canfuse.NetworkOptions(frames=2, horizons_s=(0.0, 0.5), image_size=(64, 36))
    train, test = (
        canfuse.Dataset(short_drive, split, signals=["speed_mps"], network=options)
        for split in ("train", "test")
    )
    assert test.time_s.min() - train.time_s.max() > 0.9 * GAP_S
    images, signals, targets = next(iter(torch.utils.data.DataLoader(test, batch_size=3)))
    assert images.shape == (3, 6, 36, 64) and 0 <= images.min() < images.max() <= 1
    expected_deg = canfuse.resample(short_drive.signal("steering_deg"), test.time_s + 0.5, 10)
    np.testing.assert_allclose(targets[:, 1], expected_deg[:3], atol=0.01)
    assert signals.shape == (3, 1) and np.array_equal(train.signal_means, test.signal_means)


def test_custom_module_is_updated_and_loads_without_its_class(short_drive):
    module = nn.Sequential(nn.AvgPool2d(40), nn.Flatten(), nn.Linear(36, 1))
    initial_weights = module[2].weight.clone()
    trained = canfuse.train(short_drive, "m", module=module, recipe=SHORT_RECIPE)
    assert not torch.equal(module[2].weight, initial_weights)
    time_s = short_drive.timeline.time_s[100]
    expected, loaded = (canfuse.predict(m, short_drive, time_s, time_s + 1) for m in (trained, "m"))
    np.testing.assert_allclose(loaded.values, expected.values, atol=1e-3)
    with pytest.raises(canfuse.InputError, match=r"shaped \(batch, 3, 120, 160\)"):
        canfuse.train(short_drive, "other", module=nn.Linear(5, 1))


def test_foreign_onnx_file_is_evaluated_ranked_and_played(
    short_drive, drive, model, tmp_path, capsys
):
    path = write_onnx(
        tmp_path / "speed.onnx",
        "(uint8[1,36,64,3] frames, float[1,1] signals) => (float[1] steering_deg)",
        "{ axes = Constant <value_ints = [0]> () steering_deg = Squeeze(signals, axes) }",
        inputs=["speed_mps"],
    )
    with open_playback(short_drive, [path]) as playback:
        playback.render(100, 320, 180)
        speed_mps = canfuse.resample(short_drive.signal("speed_mps"), short_drive.timeline.time_s)
        assert playback.predictors[0].values[100] == pytest.approx(speed_mps[100], abs=0.2)
    drive = canfuse.trim_drive(
        drive, start_s=drive.timeline.time_s[-200], end_s=drive.timeline.time_s[-120]
    )
    arguments = (path, model.directory, drive.directory, "--report", tmp_path / "r.html", "--json")
    app(["evaluate", *map(str, arguments)], standalone_mode=False)
    output = json.loads(capsys.readouterr().out)
    assert list(output["scores"]) == [model.name, "speed.onnx"]
    zero_scores = [scores["baselines"]["always_zero"] for scores in output["scores"].values()]
    assert zero_scores[0] == zero_scores[1]
    assert output["frames"] < canfuse.evaluate(path, drive).frames
    assert "speed.onnx" in (tmp_path / "r.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("signature", "source", "cause"),
    [
        ("(float[1,3,66,200] image) => (float[1,3,66,200] steering_deg)", "image", "input 'image'"),
        (
            "(uint8[1,36,64,3] frames, float[1,2] signals) => (float[1,2] steering_deg)",
            "signals",
            "takes 2 signals",
        ),
    ],
)
def test_load_model_names_the_unsupported_onnx_input(signature, source, cause, tmp_path):
    path = write_onnx(tmp_path / "m.onnx", signature, f"{{ steering_deg = Identity({source}) }}")
    with pytest.raises(canfuse.InputError, match=cause):
        canfuse.load_model(path)


def test_other_target_is_scored_in_its_unit_against_the_training_mean(short_drive):
    options = canfuse.NetworkOptions(target="speed_mps")
    trained = canfuse.train(short_drive, "m", arch="can-only", network=options, recipe=SHORT_RECIPE)
    assert "speed_mps" not in trained.metadata.network.inputs
    header, _, baseline = summarize_evaluation("m", canfuse.evaluate("m", short_drive)).tables[0]
    assert header[:2] == ("Speed", "RMSE m/s") and baseline[0] == "training mean"
    assert canfuse.predict("m", short_drive).name == "predicted_speed_mps"


def test_playback_lists_other_target_beside_its_logged_value(short_drive, model):
    options = canfuse.NetworkOptions(target="speed_mps")
    trained = canfuse.train(short_drive, "m", arch="can-only", network=options, recipe=SHORT_RECIPE)
    with open_playback(short_drive, [trained, model]) as playback:
        image = playback.render(100, 320, 180)
        values = playback.get_overlay_values(100)
        speeds_mps = (values.gauges.get_value("speed_mps"), playback.predictors[1].values[100])
    assert list(values.predicted_deg) == [model.name]
    actual_text, predicted_text = (f"{3.6 * speed_mps:.1f} km/h" for speed_mps in speeds_mps)
    assert [line[:2] for line in values.readouts] == [(actual_text, "Speed"), (predicted_text, "m")]
    assert np.abs(image[:60, :120] - np.array(get_model_colour(1))).max(axis=2).min() < 60


def test_single_step_shrinks_only_the_default_batch_of_timm_networks():
    archs = ("mfe-ssnet", "vgg19", "dave2", "road")
    batch_sizes = [canfuse.preset_recipe(arch, max_steps=1).batch_size for arch in archs]
    assert batch_sizes == [2, 8, 32, 32]
    assert canfuse.preset_recipe("vgg19", max_steps=1, batch_size=32).batch_size == 32
    assert canfuse.preset_recipe("vgg19", max_steps=2).batch_size == 32


def import_clip_with(simulated, aligned, path, **signals):
    table = write_table(path, **signals)
    drive = canfuse.import_files("other", [table, simulated.clips[0]], link=True).drive
    for entry in aligned.directory.glob("cache/motion-*"):  # Tracking the clip again takes seconds.
        shutil.copytree(entry, drive.directory / "cache" / entry.name)
    drive = canfuse.pin_clip(drive, aligned.timeline.time_s[0])
    return canfuse.trim_drive(
        drive, start_s=drive.timeline.time_s[200], end_s=drive.timeline.time_s[400]
    )


def test_normalized_steering_is_the_default_target_without_degrees(simulated, aligned, tmp_path):
    steering = aligned.signal("steering_deg")
    signals = {"time_s": steering.time_s, "steering_normalized": steering.values / 100}
    drive = import_clip_with(simulated, aligned, tmp_path / "s.csv", **signals)
    scores = canfuse.train(drive, "m", recipe=SHORT_RECIPE).metadata.scores
    assert scores.target == "steering_normalized"
    assert "°" not in str(summarize_evaluation("m", scores).tables)


def test_estimated_steering_is_marked_and_predicted_only_ahead(
    simulated, aligned, short_drive, tmp_path
):
    measured_model = canfuse.train(short_drive, "measured", signals=[], recipe=SHORT_RECIPE)
    speed = aligned.signal("speed_mps")
    drive = import_clip_with(
        simulated, aligned, tmp_path / "s.csv", time_s=speed.time_s, speed_mps=speed.values
    )
    metadata = canfuse.train(drive, "m", recipe=SHORT_RECIPE).metadata
    assert metadata.network.horizons_s == (1.0,)
    tables = summarize_evaluation("m", metadata.scores).tables
    assert all(table[0][0].startswith("Estimated steering") for table in tables)
    scores = canfuse.evaluate(measured_model, "other", include_seen=True)
    assert scores.is_target_estimated and [part.horizon_s for part in scores.by_horizon] == [1.0]
    with pytest.raises(canfuse.InputError, match="only repeat the estimate"):
        canfuse.train("other", "now", network=canfuse.NetworkOptions(horizons_s=(0.0,)))


def test_plan_counts_equal_those_of_training_and_updates_arrive_within_an_epoch(
    short_drive, monkeypatch
):
    monkeypatch.setattr(loop, "_SNAPSHOT_INTERVAL_S", 0)
    recipe, epochs, updates = replace(SHORT_RECIPE, frame_rate_hz=5), [], []
    plan = build_training_plan([short_drive.directory], recipe=recipe)
    metadata = canfuse.train(
        short_drive, "m", recipe=recipe, on_epoch=epochs.append, on_update=updates.append
    ).metadata
    assert plan.is_trained.sum() == metadata.split.train_frames
    assert plan.is_test.sum() == metadata.scores.frames
    assert plan.input_image.shape == (96, 160, 3) and plan.choice in metadata.notices
    assert len(epochs) == 1 and [len(update.recent_errors) for update in updates] == [1, 2, 2]


@pytest.mark.parametrize(
    ("core_count", "has_gpu", "options", "expected"),
    [
        (2, False, {}, "motion"),
        (2, True, {}, "road"),
        (8, False, {}, "road"),
        (2, False, {"horizons_s": (1.0,)}, "road"),
        (1, False, {"frames": 1}, "road"),
    ],
)
def test_choose_architecture_follows_hardware_and_options(
    aligned, monkeypatch, core_count, has_gpu, options, expected
):
    monkeypatch.setattr("os.process_cpu_count", lambda: core_count)
    arguments = (canfuse.NetworkOptions(**options), canfuse.preset_recipe())
    assert resolution.choose_architecture([aligned] * 2, *arguments, has_gpu=has_gpu)[0] == expected
