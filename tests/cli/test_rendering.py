import json
import re
from dataclasses import dataclass

import pytest
import typer

from canfuse.cli import terminal
from canfuse.cli.main import app
from canfuse.cli.ml.model_options import TrainingOptions
from canfuse.hints import Command, Message, Option

MESSAGE = Message(t"Run {Command('sync')} with {Option('unit', 'Time(s)=ms')}.")
EXPECTED = 'Run `canfuse sync` with --unit "Time(s)=ms".'


def test_messages_use_command_line_spelling_in_every_output(capsys):
    terminal.print_table(("Note", "Count"), [(MESSAGE, "1")])
    terminal.print_line(Message(t"clip: {MESSAGE}"))
    terminal.print_json({"warnings": [MESSAGE]})
    terminal.print_warnings([MESSAGE])
    output = capsys.readouterr()
    header, row, line, document = output.out.splitlines()
    assert (row, len(header)) == (f"{EXPECTED}      1", len(row))
    assert line == f"clip: {EXPECTED}"
    assert json.loads(document) == {"warnings": [EXPECTED]}
    assert output.err == f"Warning: {EXPECTED}\n"


def test_every_option_has_help_without_internal_names():
    for command in typer.main.get_command(app).commands.values():
        options = [item for item in command.params if item.param_type_name == "option"]
        for owner in (command, *options):
            assert owner.help, (command.name, owner.name)
            assert not re.search(r"run_\w+_command", owner.help)


def test_training_option_without_a_config_field_raises():
    @dataclass(frozen=True)
    class MisspelledOptions(TrainingOptions):
        epoch_count: int | None = None

    assert TrainingOptions(epochs=3).to_api_arguments(None, None)["recipe"].epochs == 3
    with pytest.raises(TypeError, match="epoch_count"):
        MisspelledOptions().to_api_arguments(None, None)
