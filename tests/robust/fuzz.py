"""`python -m tests.robust.fuzz CASES [SEED] [SAMPLE...]`: mutation fuzzing with resource limits.

Each case mutates a sample, imports it and exercises the drive. It must succeed or raise InputError.
Any other case is printed, and its file is preserved.
"""

import random
import resource
import shutil
import signal
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

from polars.exceptions import PanicException

import canfuse
from canfuse.drawing.birdseye import draw_birdseye
from canfuse.drive.scene import load_scene
from canfuse.playback.renderer import open_playback
from canfuse.storage.documents import to_json
from tests.robust.damage import corrupt_bytes
from tests.robust.samples import write_samples
from tests.support import ROOT

MAX_CPU_S = 5
MAX_MEMORY_BYTES = 3 << 30
FIXTURE_DIRECTORY = ROOT / "tests" / "fixtures" / "v2"
# Fuzzed only when they are named, since most need torch.
DOCUMENTS = {
    "drive.json": "drive/drive.json",
    "labels.json": "drive/labels.json",
    "model.json": "model/model.json",
    "path.json": "path/model.json",
    "friction.json": ROOT / "canfuse" / "friction" / "default.json",
}


class CpuTimeout(BaseException):
    """A BaseException, so that readers which convert any Exception do not catch it."""


def run_document_case(path, sample_directory):
    if not (
        stored := sample_directory / "stored"
    ).exists():  # Each case starts from this warm cache.
        drive = canfuse.open_drive(shutil.copytree(FIXTURE_DIRECTORY, stored) / "drive")
        canfuse.drive_info(canfuse.trim_drive(drive, end_s=drive.timeline.time_s[0] + 3.5))
    directory = shutil.copytree(stored, path.parent / "stored")
    drive, output_path = directory / "drive", directory / "o.csv"
    if path.name == "friction.json":
        canfuse.estimate_friction(drive, path, overwrite=True)
        return
    target = Path(shutil.copy(path, directory / DOCUMENTS[path.name]))
    models = [] if target.parent == drive else [target.parent]
    for model in models:
        canfuse.evaluate(model, drive, include_seen=True, report=directory / "report.html")
    to_json(canfuse.drive_info(drive))
    canfuse.export_drive(drive, output_path, model=models[0] if models else None)
    with open_playback(drive, models) as playback:
        for row in range(len(playback.frames))[9:10]:
            playback.render(row, 160, 90)


def run_case(path, sample_directory):
    """Import `path`, and run the operations that read it."""
    if path.name in DOCUMENTS:
        run_document_case(path, sample_directory)
        return
    files, options = [path], {}
    if path.name in ("car.dbc", "car.toml"):
        dbc, profile = (
            path if path.name == n else sample_directory / n for n in ("car.dbc", "car.toml")
        )
        files, options = [sample_directory / "can.log"], {"dbcs": [dbc], "vehicle": profile}
    elif path.name in ("tracks.csv", "map.json"):
        files = [sample_directory / "plain.csv", path]
    elif path.name.startswith(("can.", "screen", "savvy", "cabana", "tesla", "frames")):
        options = {"vehicle": sample_directory / "car.toml", "dbcs": [sample_directory / "car.dbc"]}
    drive = canfuse.import_files(path.parent / "drive", files, link=True, **options).drive
    to_json(canfuse.drive_info(drive))
    if path.name in ("tracks.csv", "map.json"):
        draw_birdseye(load_scene(drive), 1.0, 100, 300)
    canfuse.accept_labels(drive, canfuse.suggest_labels(drive))
    canfuse.export_drive(drive, path.parent / "raw.csv", rate="raw")
    canfuse.export_drive(drive, path.parent / "even.parquet", end_s=drive.span_s[0] + 60)


def run_fuzzer(work_directory, case_count, seed, names=()):
    """Return the number of failed cases."""

    def raise_timeout(*_):
        raise CpuTimeout(f"over {MAX_CPU_S} s")

    signal.signal(signal.SIGPROF, raise_timeout)
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    (sample_directory := work_directory / "samples").mkdir()
    contents, failure_count = write_samples(sample_directory), 0
    contents |= {
        name: (FIXTURE_DIRECTORY / DOCUMENTS[name]).read_bytes()
        for name in DOCUMENTS.keys() & names
    }
    warnings.simplefilter("error", RuntimeWarning)
    for name in names or contents:
        for case_index in range(case_count + 1):
            (case := work_directory / f"{name}-{case_index}").mkdir()
            rng = random.Random(f"{seed} {name} {case_index}")
            (case / name).write_bytes(
                corrupt_bytes(contents[name], rng) if case_index else contents[name]
            )
            signal.setitimer(signal.ITIMER_PROF, MAX_CPU_S * bool(case_index))
            try:
                run_case(case / name, sample_directory)
            except (Exception, PanicException, CpuTimeout) as error:  # noqa: BLE001
                if not (case_index and isinstance(error, canfuse.InputError | IsADirectoryError)):
                    frames = traceback.extract_tb(error.__traceback__)
                    last_frame = [frame for frame in frames if "/canfuse/" in frame.filename][-1]
                    location = f"{Path(last_frame.filename).name}:{last_frame.lineno}"
                    sys.stdout.write(f"{location} {repr(error)[:150]} {case / name}\n")
                    failure_count += 1
                    continue
            finally:
                signal.setitimer(signal.ITIMER_PROF, 0)
            shutil.rmtree(case)
    return failure_count


if __name__ == "__main__":
    temporary_directory = Path(tempfile.mkdtemp(prefix="canfuse-fuzz-"))
    if run_fuzzer(temporary_directory, int(sys.argv[1]), int([*sys.argv, 0][2]), sys.argv[3:]):
        sys.exit(1)
    shutil.rmtree(temporary_directory)
