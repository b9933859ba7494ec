"""Running commands in the test's process, and reusing the work of the shared fixtures."""

import json
import shutil

from typer.testing import CliRunner

import canfuse
from canfuse.cli.main import app
from tests.support import ROOT

FIXTURE_MODEL = ROOT / "tests" / "fixtures" / "v4" / "model"


def run_text_command(*arguments, status=0):
    """Run a command in this process, which saves importing torch again, and return its output."""
    result = CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stdout


def run_json_command(*arguments, status=0):
    return json.loads(run_text_command(*arguments, "--json", status=status))


def write_fixture_onnx(directory):
    """Write `model.onnx`, and the JSON output of its export as `output.json`."""
    output = run_json_command("onnx", FIXTURE_MODEL, directory / "model.onnx")
    (directory / "output.json").write_text(json.dumps(output))


def patch_simulation(monkeypatch, module, simulated, aligned):
    """Make `module` simulate the shared scenario, and import it with the cache of `aligned`."""
    import_files = canfuse.import_files

    def copy_simulation(directory, scenario, progress=None):
        shutil.copytree(simulated.log.parent, directory)
        return [simulated.log, *simulated.clips]

    def import_with_cache(*arguments, **options):
        result = import_files(*arguments, **options)
        for pattern in ("motion-*", "thumbnails-*", "images-*"):
            for entry in (aligned.directory / "cache").glob(pattern):
                target = result.drive.directory / "cache" / entry.name
                ignore = shutil.ignore_patterns(".*.partial-*")
                shutil.copytree(entry, target, ignore=ignore, dirs_exist_ok=True)
        return result

    monkeypatch.setattr(module, "simulate", copy_simulation)
    monkeypatch.setattr(module, "import_files", import_with_cache)
