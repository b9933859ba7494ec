import ast
import json
import pickle
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from canfuse.cli.terminal import format_cli_control
from canfuse.errors import InputError, describe_error
from canfuse.hints import (
    Command,
    Message,
    Option,
    deserialize_messages,
    list_controls,
    render_message,
    serialize_messages,
)
from tests.contract.interface import list_options
from tests.support import ROOT

LIBRARY_PATHS = [path for path in (ROOT / "canfuse").rglob("*.py") if "cli" not in path.parts]
PARTS = st.text() | st.builds(Option, st.text(), st.text()) | st.builds(Command, st.text())


def iter_library_nodes():
    for path in LIBRARY_PATHS:
        for node in ast.walk(ast.parse(path.read_bytes())):
            yield path, node


def test_each_front_end_spells_a_hint_in_its_own_way():
    error = InputError("No unit.", t"Give {Option('unit', 'Time=ms')}, then run {Command('sync')}.")
    assert str(error) == "No unit. Give `units={'Time': 'ms'}`, then run `canfuse.sync_drive()`."
    assert (
        render_message(describe_error(error), format_cli_control)
        == 'No unit. Give --unit "Time=ms", then run `canfuse sync`.'
    )


def test_wrapped_error_keeps_its_controls():
    cause = InputError("No unit.", t"Give {Option('unit')}.")
    assert list_controls(describe_error(InputError(t"a.csv: {cause}"))) == [Option("unit")]


@given(st.lists(PARTS))
def test_message_survives_a_cache_and_a_job_pipe(parts):
    message = Message(*parts)
    (cached,) = deserialize_messages(json.loads(json.dumps(serialize_messages([message]))))
    assert cached.parts == pickle.loads(pickle.dumps(message)).parts == tuple(parts)


@given(st.text())
def test_user_text_is_never_interpreted(text):
    assert render_message(Message(t"{text}"), format_cli_control) == text


@pytest.mark.parametrize("kind", ["Option", "Command"])
def test_hints_name_only_existing_controls(kind):
    options = list_options()
    spellings = {option.lstrip("-") for names in options.values() for option in names}
    names = {
        node.args[0].value
        for _, node in iter_library_nodes()
        if isinstance(node, ast.Call)
        and getattr(node.func, "id", None) == kind
        and isinstance(node.args[0], ast.Constant)
    }
    assert names
    assert names <= (spellings if kind == "Option" else set(options))


def test_library_strings_spell_no_option():
    options = {name for names in list_options().values() for name in names if len(name) > 3}
    nodes = list(iter_library_nodes())
    docstrings = {node.value for _, node in nodes if isinstance(node, ast.Expr)}
    offenders = [
        (path.name, node.lineno)
        for path, node in nodes
        if isinstance(node, ast.Constant) and node not in docstrings
        if options & set(re.findall(r"--[a-z-]+", str(node.value)))
    ]
    assert offenders == []
