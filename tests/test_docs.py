import inspect
import re
import shlex

import pytest
import typer

import canfuse
from canfuse.cli.main import app
from scripts import make_reference
from tests.cli.running import patch_simulation
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE_BLOCK = r"(?<=\n\n)(?: {4}.*\n)+|```sh\n[^`]*"


@pytest.mark.usefixtures("model")  # It caches the training frames.
def test_python_example_runs(simulated, aligned, tmp_path, monkeypatch, capsys):
    patch_simulation(monkeypatch, canfuse, simulated, aligned)
    monkeypatch.chdir(tmp_path)
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    exec(code, {})
    assert capsys.readouterr().out.startswith("aligned")
    assert (tmp_path / "first.parquet").exists()


def test_commands_in_examples_have_valid_options():
    commands = typer.main.get_command(app).commands
    text = "".join(page.read_text() for page in PAGES)
    lines = re.findall(
        r"^[ $]*canfuse ([a-z]+)\b(.*)", "".join(re.findall(CODE_BLOCK, text)), re.MULTILINE
    )
    assert len(lines) > 50
    for name, rest in lines:
        commands[name].make_context(name, shlex.split(re.sub(r"[][]", "", rest), comments=True))


def test_single_value_is_accepted_for_a_list(drive, tmp_path):
    assert canfuse.trim_drive(drive, signals="speed_mps").manifest.trim.signals == ("speed_mps",)
    settings = canfuse.RecordSettings(can="sim", dbcs=tmp_path, bitrates=250_000, drive=tmp_path)
    assert (settings.can, settings.bitrates) == (("sim",), (250_000,))
    assert (settings.dbcs, settings.drive) == ((str(tmp_path),), str(tmp_path))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    def is_valid_link(file, heading):
        path = page.parent / (file or page.name)
        if not (heading and path.exists()):
            return path.exists()
        titles = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
        return heading in (re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles)

    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())
    assert [link for link in links if not is_valid_link(*link)] == []


@pytest.mark.parametrize("name", canfuse.__all__)
def test_public_name_is_documented(name):
    value = getattr(canfuse, name)
    assert value.__doc__
    if inspect.isfunction(value):
        parameters = inspect.signature(value).parameters
        assert [parameter for parameter in parameters if parameter not in value.__doc__] == []


def test_python_reference_is_current():
    assert make_reference.REFERENCE_PATH.read_text() == make_reference.format_reference()
