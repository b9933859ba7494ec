import os
import subprocess
import sys

import pytest

import canfuse
import canfuse.demo
from canfuse.cli.main import run_command_line
from tests.cli.running import patch_simulation, run_json_command, run_text_command
from tests.support import get_shared_path, run_canfuse, write_clip, write_table
from tests.sync.drives import copy_tracked_motion


def test_import_sync_train_and_export_work_on_a_real_drive(build_once, tmp_path):
    directory = get_shared_path("drives/kitti-07")
    files = (directory / "can.log", directory / "video.mp4")
    info = run_json_command("import", "town", *files, "--vehicle", "toyota", "--link")
    assert (info["video_frames"], info["warnings"]) == (1001, [])
    with pytest.raises(canfuse.InputError, match="aligned"):
        run_json_command("train", "town", "--out", "m")
    copy_tracked_motion(build_once, "town")
    assert run_json_command("sync", "town")["status"] == "aligned"
    run_json_command("trim", "town", "--start", "+20", "--end", "+55")
    result = run_canfuse("train", "town", "--out", "m", "--arch", "motion", "--max-steps", 3)
    assert (result.returncode, "leaked" in result.stderr) == (0, False), result.stderr
    scores = run_json_command("evaluate", "m", "town")
    assert scores["frames"] >= canfuse.load_model("m").metadata.scores.frames > 30
    assert scores["steering_deg"].keys() == scores["baselines"]["always_zero"].keys()
    export = run_json_command("export", "town", tmp_path / "o.mp4", "--model", "m", "--end", "+21")
    assert export["count"] == 10


def test_each_command_prints_text_output(drive, model, tmp_path):
    directory = drive.directory
    for expected, *arguments in (
        ("steering_deg", "info", directory),
        ("aligned by hand", "sync", directory, "--start", "+5"),
        ("road works", "label", directory, "add", "Road", "works", "--start", "+8", "--end", "+9"),
        ("No labels", "label", directory, "remove", "1"),
        ("stopped", "label", directory, "accept", "stopped"),
        ("speed_mps", "trim", directory, "--signals", "suggested"),
        ("rows", "export", directory, tmp_path / "o.csv", "--rate", "5"),
        ("always zero", "evaluate", model.directory, directory),
        ("truth.json", "simulate", tmp_path / "s", "--seconds", "2", "--no-video"),
    ):
        assert expected in run_text_command(*arguments)


def test_undecided_exits_with_3(tmp_path):
    log = write_table(tmp_path / "parked.csv", time_s=range(9), speed_mps=[0] * 9)
    canfuse.import_files("d", [log, write_clip(tmp_path / "clip.mp4", range(30))])
    assert run_json_command("sync", "d", status=3)["clips"][0]["status"] == "undecided"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("info", "nothing"), "is not a drive"),
        (("import", "d", "missing.log"), "missing.log"),
        (("import", "d", "LOG", "--vehicle", "trabant"), "toyota"),
        (("camera", "DRIVE", "--horizon", "2"), "from 0 to 1"),
        (("export", "DRIVE", "x.xls"), ".parquet"),
        (("export", "DRIVE", "x.csv", "--signals", "sped_mps"), "Did you mean speed_mps"),
        (("export", "DRIVE", "x.csv", "--rate", "0"), "above 0"),
        (("export", "DRIVE", "x.csv", "--start", "5", "--end", "9"), "+10"),
        (("play", "DRIVE", "--model", "none"), "is not a model"),
    ],
)
def test_invalid_input_exits_with_2_and_a_hint(
    aligned, simulated, tmp_path, monkeypatch, capsys, arguments, cause
):
    names = {"LOG": str(simulated.log), "DRIVE": str(aligned.directory)}
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("canfuse.cli.window.has_display", lambda: False)
    with pytest.raises(SystemExit) as caught:
        run_command_line([names.get(word, word) for word in arguments])
    output = capsys.readouterr()
    assert (caught.value.code, output.out) == (2, "")
    assert cause in output.err


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_window_without_a_display_exits_with_2():
    result = run_canfuse(
        env={k: v for k, v in os.environ.items() if "DISPLAY" not in k and "QT_" not in k}
    )
    assert (result.returncode, result.stdout, "no display" in result.stderr) == (2, "", True)


@pytest.mark.parametrize("arguments", [["--help"], ["info", "DRIVE"], ["sync", "DRIVE"]])
def test_light_commands_import_no_heavy_library(aligned, arguments):
    words = [str(aligned.directory) if word == "DRIVE" else word for word in arguments]
    command = [sys.executable, "-X", "importtime", "-m", "canfuse", *words]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    loaded = {line.rpartition("|")[2].strip() for line in lines}
    assert "typer" in loaded
    assert not loaded & {"torch", "PySide6", "polars", "cv2", "av", "cantools", "scipy"}


@pytest.mark.usefixtures("model")  # It caches the training frames.
def test_demo_does_not_overwrite_an_earlier_one(simulated, aligned, tmp_path, monkeypatch):
    patch_simulation(monkeypatch, canfuse.demo, simulated, aligned)
    (tmp_path / "demo").mkdir()
    scenario = canfuse.Scenario(10)  # It sets only the length of the video.
    demo = canfuse.demo.run_demo(tmp_path, scenario=scenario, recipe=canfuse.Recipe(max_steps=2))
    assert (demo.drive.name, demo.movie.is_file()) == ("demo-2", True)
    assert demo.sync_error_s < 0.02
    assert [bool(canfuse.load_model(m).metadata.network.inputs) for m in demo.models] == [
        False,
        True,
    ]


def test_every_public_name_resolves():
    assert all(callable(getattr(canfuse, name)) for name in canfuse.__all__)
