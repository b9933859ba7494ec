"""Nothing that a released version offered may disappear from the interface."""

import json
import re

import pytest

from tests.cli.running import write_fixture_onnx
from tests.contract.interface import (
    SNAPSHOT_PATH,
    collect_json_shapes,
    list_options,
    list_parameters,
)

SNAPSHOT = json.loads(SNAPSHOT_PATH.read_text())


@pytest.mark.parametrize("command", SNAPSHOT["options"])
def test_command_keeps_its_options(command):
    assert set(SNAPSHOT["options"][command]) <= set(list_options()[command])


@pytest.mark.parametrize("name", SNAPSHOT["parameters"])
def test_api_keeps_its_parameter_names_and_order(name):
    expected = SNAPSHOT["parameters"][name]
    assert [parameter for parameter in list_parameters()[name] if parameter in expected] == expected


@pytest.mark.usefixtures("model")  # It caches the training frames.
def test_json_output_keeps_its_fields_and_types(aligned, build_once, tmp_path):
    onnx_directory = build_once("onnx", write_fixture_onnx)
    shapes = collect_json_shapes(tmp_path, aligned.directory, onnx_directory)

    def is_present(path, command):
        """A path with no type was empty or null, so any value now matches it."""
        pattern = re.escape(path) + ("$" if ": " in path else r"($|[.:\[])")
        return any(re.match(pattern, actual) for actual in shapes[command])

    missing = [
        (command, path)
        for command, paths in SNAPSHOT["json"].items()
        for path in paths
        if not is_present(path, command)
    ]
    assert missing == []
