"""Describe the released interface: options, `--json` shapes and Python parameter names.

`python -m tests.contract.interface` rewrites the snapshot. Run it after adding to the interface;
a line that it removes is a breaking change, and needs an upgrade step in CHANGELOG.md.
"""

import functools
import inspect
import json
import os
import shutil
import tempfile
from pathlib import Path

import pytest
import typer

import canfuse
from canfuse.cli.main import app
from tests.cli.running import run_json_command, write_fixture_onnx
from tests.discovery import cars
from tests.robust.writers import EmptyRoadDetector
from tests.support import ROOT

SNAPSHOT_PATH = Path(__file__).with_name("interface.json")
# The keys of these JSON objects are data, such as signal names.
MAPPING_FIELDS = {
    "signals",
    "methods",
    "signal_details",
    "trained_on",
    "by_label",
    "moved",
    "cameras",
    "buses",
}
JSON_TYPES = {bool: "boolean", int: "number", float: "number", str: "string"}


@functools.cache
def list_options():
    """Return each command's option spellings, and its positional arguments as `<INDEX>`."""

    def list_spellings(command):
        arguments = [param for param in command.params if param.param_type_name == "argument"]
        options = [param for param in command.params if param.param_type_name == "option"]
        spellings = [name for option in options for name in option.opts + option.secondary_opts]
        return [f"<{index}>" for index in range(len(arguments))] + sorted(spellings)

    root = typer.main.get_command(app)
    commands = {"canfuse": root, **root.commands}
    return {name: list_spellings(command) for name, command in commands.items()}


@functools.cache
def list_parameters():
    """Return the parameter names of each function and settings class in the Python API."""
    opaque_types = {"CancelledError", "Drive", "InputError", "Model", "PathModel", "Signal"}
    return {
        name: list(inspect.signature(getattr(canfuse, name)).parameters)
        for name in canfuse.__all__
        if name not in opaque_types
    }


def iter_json_paths(value, path=""):
    """Yield the path of each field of `value`, and `PATH: TYPE` for each non-null scalar."""
    if isinstance(value, dict):
        is_mapping = path.rpartition(".")[2] in MAPPING_FIELDS
        for key, item in value.items():
            yield from iter_json_paths(item, f"{path}.{'*' if is_mapping else key}")
    elif isinstance(value, list):
        for item in value:
            yield from iter_json_paths(item, f"{path}[]")
    elif value is not None:
        yield f"{path}: {JSON_TYPES[type(value)]}"
    if not value:
        yield path


def collect_json_shapes(directory, aligned_directory, onnx_directory):
    """Run every reporting command in `directory`, and return the JSON paths of each.

    The other directories hold an aligned simulated drive, and the result of `write_fixture_onnx`.
    """
    drive = shutil.copytree(aligned_directory, directory / "drive")
    inputs = shutil.copytree(drive / "raw", directory / "inputs")
    short = shutil.copytree(ROOT / "tests/fixtures/v3/drive", directory / "short")
    motion = cars.create_motion(0)
    unknown_car = cars.import_car(directory / "car", motion, motion).directory
    linked, town = directory / "linked", directory / "town"
    model, path_model = directory / "steering", directory / "path"
    one_step = ("--max-steps", 1, "--device", "cpu")
    commands = {
        "simulate": ("simulate", directory / "logs", "--seconds", 60, "--traffic", "--no-video"),
        "import tracks": ("import", town, directory / "logs"),
        "import": ("import", linked, inputs, "--link"),
        "discover": ("discover", unknown_car, "--apply", "--out", directory / "profile"),
        "perceive": ("perceive", short, "--overwrite", "--boxes", directory / "boxes.csv"),
        "perceive --remove": ("perceive", short, "--remove"),
        "sync": ("sync", drive),
        "friction": ("friction", drive),
        "friction --remove": ("friction", drive, "--remove"),
        "label": ("label", drive, "add", "turn", "--start", "+10", "--end", "+20"),
        "label suggest": ("label", drive, "suggest"),
        "formula": ("formula", drive, "speed_kph = 3.6 * speed_mps"),
        "search": ("search", "speed_kph > 10", drive),
        "trim": ("trim", drive, "--start", "+1", "--signals", "speed_mps,steering_deg"),
        "export": ("export", drive, directory / "table.csv"),
        "train": ("train", drive, "--out", model, "--signals", "speed_mps", *one_step),
        "evaluate": ("evaluate", model, drive),
        "trim --end": ("trim", drive, "--end", "+30"),
        "compare": (
            *("compare", drive, "--out", directory / "comparison", "--seeds", 1),
            *("--arch", "motion", "--signals", "speed_mps", *one_step),
        ),
        "camera": ("camera", drive, "--horizon", 0.45),
        "info --messages": ("info", drive, "--messages"),
        "info": ("info", drive),
        "estimate": ("estimate", drive),
        "train path": ("train", town, "--out", path_model, "--arch", "si-chauffeurnet", *one_step),
        "evaluate path": ("evaluate", path_model, town),
        "record": ("record", "recorded", "--can", "sim", "--seconds", 1),
        "list": ("list",),
    }
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("canfuse.perception.detector.Detector", EmptyRoadDetector)
        outputs = {name: run_json_command(*arguments) for name, arguments in commands.items()}
    outputs["relink"] = run_json_command("relink", linked, inputs.rename(directory / "moved"))
    outputs["onnx"] = json.loads((onnx_directory / "output.json").read_text())
    # The devices that are listed depend on the machine.
    outputs["devices"] = dict.fromkeys(run_json_command("devices"))
    return {name: sorted(set(iter_json_paths(output))) for name, output in outputs.items()}


def main():
    with tempfile.TemporaryDirectory() as name:
        os.environ["CANFUSE_HOME"], directory = name, Path(name)
        scenario = canfuse.Scenario(90, seed=3, width=320, height=180, frame_rate_hz=10, clip_s=45)
        files = canfuse.simulate(directory / "simulated", scenario)
        canfuse.sync_drive(drive := canfuse.import_files(directory / "aligned", files).drive)
        write_fixture_onnx(directory)
        snapshot = {
            "options": list_options(),
            "parameters": list_parameters(),
            "json": collect_json_shapes(directory, drive.directory, directory),
        }
    SNAPSHOT_PATH.write_text(json.dumps(snapshot, indent=1) + "\n")


if __name__ == "__main__":
    main()
