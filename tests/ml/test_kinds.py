"""The contract that every `ModelKind` fulfils."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import canfuse
from canfuse.cli.main import app
from canfuse.hints import Command, Option, list_controls
from canfuse.ml.plan import build_training_plan
from canfuse.ml.protocol import ModelKind
from canfuse.ml.registry import KINDS, get_kind, read_metadata
from canfuse.ml.reports.summary import summarize_evaluation

ARCH_BY_KIND = {"steering": "can-only", "path": "si-chauffeurnet"}


@pytest.fixture(scope="module", params=KINDS)
def trained(request, aligned, tmp_path_factory):
    """A model of each kind, and the trimmed drive that it was trained on."""
    directory, arch = tmp_path_factory.mktemp("kind"), ARCH_BY_KIND[request.param]
    ignore = shutil.ignore_patterns("images-*")
    drive = shutil.copytree(aligned.directory, directory / "drive", ignore=ignore)
    drive = canfuse.trim_drive(drive, end_s=aligned.timeline.time_s[599] + 0.01)
    recipe = canfuse.preset_recipe(arch, max_steps=1, batch_size=4)
    return canfuse.train(drive, directory / "<i>model", arch=arch, recipe=recipe), drive


def run_command(*arguments):
    return app(list(map(str, arguments)), standalone_mode=False)


def test_kind_implements_the_protocol(trained):
    kind = trained[0].kind
    assert all(hasattr(kind, name) for name in ModelKind.__protocol_attrs__)
    assert KINDS[kind.name] is kind is get_kind(ARCH_BY_KIND[kind.name].upper())


def test_load_model_restores_metadata_scores_and_predictions(trained):
    model, drive = trained
    loaded, kind = canfuse.load_model(model.directory), model.kind
    assert type(loaded) is type(model) and loaded.metadata == model.metadata == read_metadata(
        model.directory
    )
    assert loaded.metadata.format_version == 4
    scores = canfuse.evaluate(loaded, drive)
    assert isinstance(scores, kind.evaluation_type)
    assert scores.frames == pytest.approx(model.metadata.scores.frames, abs=1)
    summary = kind.summarize_metadata(model.metadata)
    table = summarize_evaluation("m", model.metadata.scores).tables[0]
    assert table[1][:2] == ("m", f"{summary.error:.2f}")
    assert summary.baseline_name in [row[0] for row in table]
    start_s = drive.timeline.time_s[100]
    expected, signals = (
        kind.predict_signals(candidate, drive, start_s, start_s + 1, canfuse.Progress())
        for candidate in (model, loaded)
    )
    assert signals and all(len(signal) >= 10 for signal in signals.values())
    for name, signal in signals.items():
        np.testing.assert_allclose(signal.values, expected[name].values, atol=1e-3)
    log_time_s = model.metadata.worst[0].find_log_time_s(drive.directory)
    assert start_s < log_time_s <= drive.trim_range_s[1]


def test_notices_state_trim_with_sample_counts(trained, aligned, tmp_path, capsys):
    model, drive = trained
    count, total = model.kind.count_samples(drive)
    assert 550 < count <= 620 and total > 850
    notice, hint = build_training_plan([drive.directory], arch=model.metadata.network.arch).notices
    assert list_controls(hint) == [Command("trim"), Option("reset")]
    assert hint not in model.metadata.notices
    assert f"{count} of {total} {model.kind.sample_name}" in notice
    assert notice in model.metadata.notices
    run_command(
        "evaluate", model.directory, drive.directory, "--report", tmp_path / "r.html", "--json"
    )
    output = json.loads(capsys.readouterr().out)
    assert output["trims"] == [{"drive": "drive", "frames": count, "total_frames": total}]
    assert notice in output["notices"]
    page = (tmp_path / "r.html").read_text("utf-8")
    assert page.index(f"{count} of {total}") < page.index("<table>")
    assert "&lt;i&gt;model" in page and "<i>" not in page
    assert not canfuse.evaluate(model, aligned).trims


def test_error_for_too_few_samples_names_the_trim(trained, drive):
    drive = canfuse.trim_drive(drive, end_s=drive.timeline.time_s[5])
    with pytest.raises(canfuse.InputError, match=r"trim of drive 'drive' limits it to \d+ of"):
        canfuse.train(drive, "m", arch=trained[0].metadata.network.arch)


def test_evaluate_detects_reexported_log(trained, simulated, tmp_path):
    model, drive = trained
    canfuse.export_drive(drive, tmp_path / "log.csv", rate=20, start_s=drive.span_s[0])
    copy = canfuse.import_files("copy", [tmp_path / "log.csv", simulated.clips[0]]).drive
    copy = canfuse.pin_clip(copy, drive.timeline.time_s[0])
    scores = canfuse.evaluate(model, copy, include_seen=True)
    assert scores.frames_seen_in_training > 0.75 * scores.frames


def test_evaluate_warns_for_model_without_signatures(trained):
    model, drive = trained
    metadata = replace(model.metadata, split=replace(model.metadata.split, signatures=[]))
    scores = canfuse.evaluate(replace(model, metadata=metadata), drive)
    assert "identical files" in summarize_evaluation("m", scores).notices[-1]


def test_device_applies_to_a_loaded_model(trained):
    with pytest.raises(canfuse.InputError, match="cannot be used"):
        canfuse.evaluate(*trained, device="cuda:99")


def test_start_from_rejects_other_kind_and_weights(trained):
    model, drive = trained
    (other_arch,) = (arch for name, arch in ARCH_BY_KIND.items() if name != model.kind.name)
    with pytest.raises(canfuse.InputError, match=f"predicts the {model.kind.name}"):
        canfuse.train(drive, "m", arch=other_arch, start_from=model)
    with pytest.raises(canfuse.InputError, match="start_from has no use for weights"):
        canfuse.train(drive, "m", arch="resnet18", start_from=model, weights=".")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train --arch si-chauffeurnet --frames 0", "no use for frames"),
        ("train --arch si-chauffeurnet --cache-gb 20", "no use for cache_gb"),
        ("train --arch si-chauffeurnet --pretrained", "no use for pretrained"),
        ("train --arch si-chauffeurnet --augment mirror", "augmentations of"),
        ("train --pretrained", "motion has no use for pretrained"),
        ("train --arch dave2 --weights .", "no use for weights"),
        ("train --arch resnet18 --weights . --no-pretrained", "contradicts"),
        ("train --arch can-only --frozen --depth", "no use for frozen or depth"),
        ("train --arch mfe-ssnet --backbone none --edges", "no use for edges"),
        ("compare --arch dave2,motion --weights .", "no use for weights"),
        ("compare --augment noise", "augmentations of"),
        ("compare --arch si-chauffeurnet --augment none", "not si-chauffeurnet"),
    ],
)
def test_commands_reject_option_without_effect(aligned, tmp_path, command, message):
    with pytest.raises(canfuse.InputError, match=message):
        run_command(*command.split(), aligned.directory, "--out", tmp_path / "out")


def test_compare_states_the_trim_and_overridden_options(drive, tmp_path):
    start_s = drive.timeline.time_s[0]
    canfuse.add_label(drive, "town", start_s, start_s + 30)
    drive = canfuse.trim_drive(drive, end_s=start_s + 19.95)
    recipe = canfuse.Recipe(max_steps=1, batch_size=500, labels=("town", "twon"))
    options = {"signals": ["speed_mps"], "seeds": 1, "leave_one_out": True}
    comparison = canfuse.compare(
        drive, tmp_path / "out", archs=["motion"], recipe=recipe, **options
    )
    stored = (tmp_path / "out" / "comparison.json").read_text()
    for text in ("200 of 900 frames", "'twon'", "batch_size=500", "light, shadow", "leave_one_out"):
        assert text in " ".join(comparison.notices) and text in stored
    assert all(row.image_shift_line_rmse_deg > 0 for row in comparison.rows)


def test_train_and_evaluate_reject_inverted_turn_direction(model, drive):
    mirrored = canfuse.set_camera(drive, canfuse.Camera(mirrored=True))
    with pytest.raises(canfuse.InputError, match="opposite direction"):
        canfuse.train(mirrored, "m")
    with pytest.raises(canfuse.InputError, match="opposite direction"):
        canfuse.evaluate(model, mirrored)
