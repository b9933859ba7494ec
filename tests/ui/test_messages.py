"""The window renders each option and command of a library message as one of its controls."""

import ast

from hypothesis import given
from hypothesis import strategies as st

from canfuse.hints import Command, Message, Option
from canfuse_ui.common import messages
from canfuse_ui.common.messages import format_message, has_option
from tests.support import ROOT


def iter_nodes(paths):
    for path in paths:
        yield from ast.walk(ast.parse(path.read_bytes()))


def test_every_option_and_command_in_the_library_has_a_rendering():
    names = {"Option": set(), "Command": set()}
    # The command line has an `Option` class of its own, from typer.
    paths = set(ROOT.glob("canfuse/**/*.py")) - set(ROOT.glob("canfuse/cli/**/*.py"))
    for node in iter_nodes(path for path in paths if b"canfuse.hints" in path.read_bytes()):
        match node:
            case ast.Call(ast.Name("Option" | "Command" as class_name), [ast.Constant(name), *_]):
                names[class_name].add(name.removeprefix("no-"))
    assert "unit" in names["Option"]
    assert names["Option"] <= messages.OPTION_CONTROLS.keys() | messages.COMMAND_LINE_OPTIONS
    assert names["Command"] <= messages.COMMAND_CONTROLS.keys() | messages.COMMAND_LINE_COMMANDS


def test_every_rendering_names_a_visible_text_of_the_window():
    paths = [path for path in (ROOT / "ui").rglob("*.py") if path.name != "messages.py"]
    paths.append(ROOT / "canfuse/video/camera.py")  # The Camera panel's titles.
    constants = [node.value for node in iter_nodes(paths) if isinstance(node, ast.Constant)]
    texts = {text.rstrip("…").split(" (")[0] for text in constants if isinstance(text, str)}
    for path in (*messages.OPTION_CONTROLS.values(), *messages.COMMAND_CONTROLS.values()):
        assert set(path.split(" > ")) <= texts


def test_format_message_renders_values_negations_and_command_line_options():
    expected_by_message = {
        Message(Option("unit", "Time=ms")): "“Units: Time=ms”",
        Message(Option("no-mirrored")): "“Mirrored video: off”",
        Message(Option("include-seen")): "the command line's include seen setting",
        Message(Command("sync"), " ", Option("start")): "“Review > Sync” “Pin”",
    }
    for message, expected in expected_by_message.items():
        assert format_message(message) == expected


@given(st.text())
def test_plain_text_is_never_parsed_for_options(text):
    text += " --camera"
    assert format_message(text) == text
    assert not has_option(text, ["camera"])
