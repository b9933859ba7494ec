"""Every public function that writes, as a job on a small drive, and a hook on its commits.

A commit is a rename, link or unlink that changes a file which is neither temporary nor cached.
Between two commits, the stored files are the same at every instant.
"""

import os
import shutil
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import canfuse
from canfuse.discovery.report import DiscoveryReport
from canfuse.odometry.motion import measure_clips
from canfuse.perception.detections import LABELS
from canfuse.search.matching import SearchMatch
from tests.cli.running import FIXTURE_MODEL
from tests.discovery import cars
from tests.support import ROOT

FIXTURE_DIRECTORY = ROOT / "tests" / "fixtures" / "v3"
START_S = 1713091614.0  # One second into the fixture's video.
EXPORT_NAMES = [
    "o.csv",
    "o.parquet",
    "o.mf4",
    "o.mcap",
    "o.log",
    "o.asc",
    "o.blf",
    "o.gpx",
    "o.mp4",
]
SIGNAL = canfuse.SignalSpec("ADDED", start_bit=40, length=1, byte_order="little_endian")


class EmptyRoadDetector:
    def __init__(self, name, device):
        pass

    def detect_objects(self, images):
        return np.zeros((len(images), 1, 4 + len(LABELS)))


def build_home(home):
    """Create the drive `d` with video, `car` with an unknown bus, and `linked` with a lost log."""
    drives = home / "recordings"
    shutil.copytree(FIXTURE_DIRECTORY / "drive", drives / "d")
    (home / "inputs").mkdir()
    rows = "".join(f"{START_S + n / 10},{n % 7},48.1,{11 + n / 1e5}\n" for n in range(50))
    for name in ("gps.csv", "lost.csv"):
        (home / "inputs" / name).write_text(f"time_s,speed_mps,latitude_deg,longitude_deg\n{rows}")
    canfuse.import_files(drives / "linked", home / "inputs/lost.csv", link=True)
    canfuse.add_label(drives / "linked", "kept", START_S, START_S + 1)
    (home / "inputs/lost.csv").rename(home / "inputs/found.csv")
    canfuse.import_files(drives / "gps", home / "inputs/gps.csv")
    motion = cars.create_motion(0)
    cars.import_car(home / "inputs/car", motion, motion).directory.rename(drives / "car")
    canfuse.drive_info(drives / "d")
    for name in ("table.csv", "frames.log"):  # They cache the search for positions and VINs.
        canfuse.export_drive(drives / "d", home / "inputs" / name)
    canfuse.sync_drive(drives / "d")
    measure_clips(canfuse.open_drive(drives / "d").clips, (), canfuse.Progress())


@cache
def discover_once() -> DiscoveryReport:
    return canfuse.discover_signals("car")


def edit_dbc():
    explorer = canfuse.explore_bus("d")
    explorer.set_signal(next(iter(explorer.frames)), SIGNAL)
    return explorer


def export_drive(path):
    drive = "gps" if path.suffix == ".gpx" else "d"
    canfuse.export_drive(drive, path, start_s=START_S, end_s=START_S + 0.3, location=True)


def find_matches():
    return [SearchMatch("d", START_S - 2.4, START_S - 2.3, 0)]


def train_model(path):
    canfuse.train("d", path, arch="can-only", recipe=canfuse.Recipe(max_steps=1), device="cpu")


# By name: the drive that is changed, and the job.
CHANGES = {
    "import": ("d", lambda home: canfuse.import_files("d", home / "inputs/gps.csv")),
    "relink": ("linked", lambda home: canfuse.relink_files("linked", home / "inputs")),
    "sync --auto": ("d", lambda _: canfuse.sync_drive("d", forget_manual=True)),
    "sync --start": ("d", lambda _: canfuse.pin_clip("d", START_S)),
    "nudge": ("d", lambda _: canfuse.nudge_clips("d", 0.1)),
    "camera": ("d", lambda _: canfuse.set_camera("d", height_m=1.5)),
    "estimate": ("gps", lambda _: canfuse.estimate_drive("gps")),
    "trim": ("d", lambda _: canfuse.trim_drive("d", end_s=START_S + 5)),
    "label add": ("d", lambda _: canfuse.add_label("d", "new", START_S, START_S + 1)),
    "label remove": ("d", lambda _: canfuse.remove_labels("d", 1)),
    "search --label": ("d", lambda _: canfuse.label_matches(find_matches(), "found")),
    "formula": ("d", lambda _: canfuse.add_formula("d", "twice", "2 * speed_mps")),
    "formula --remove": ("d", lambda _: canfuse.remove_formula("d", "speed_kph")),
    "dbc autosave": ("d", lambda home: edit_dbc().editor.store_autosave(home / "recordings/d")),
    "dbc apply": ("d", lambda _: canfuse.apply_dbc_edits("d", edit_dbc())),
    "discover --apply": ("car", lambda _: canfuse.apply_discovery("car", discover_once())),
    "friction": ("d", lambda _: canfuse.estimate_friction("d", "network", overwrite=True)),
    "friction --remove": ("d", lambda _: canfuse.remove_friction("d")),
    "perceive": ("d", lambda _: canfuse.perceive_drive("d", device="cpu", overwrite=True)),
    "perceive --remove": ("d", lambda _: canfuse.remove_perception("d")),
}
# By name of the output: the job that writes it.
OUTPUTS = dict.fromkeys([*EXPORT_NAMES, "frames"], export_drive) | {
    "drive": lambda path: canfuse.import_files(path, path.parent / "inputs/gps.csv"),
    "simulation": lambda path: canfuse.simulate(path, canfuse.Scenario(2, video=False)),
    "profile": lambda path: canfuse.write_discovered_profile("car", discover_once().signals, path),
    "o.dbc": lambda path: edit_dbc().editor.save_dbc(path, "can0"),
    "boxes.csv": lambda path: canfuse.perceive_drive("d", boxes=path, device="cpu"),
    "estimator.json": lambda path: canfuse.fit_friction(out=path),
    "o.onnx": lambda path: canfuse.export_onnx(FIXTURE_MODEL, path),
    "report.html": lambda path: canfuse.evaluate(
        FIXTURE_DIRECTORY / "model", "d", include_seen=True, report=path, device="cpu"
    ),
    "model": train_model,
}
JOBS = {name: job for name, (_, job) in CHANGES.items()} | {
    name: lambda home, name=name, job=job: job(home / name) for name, job in OUTPUTS.items()
}
JOBS["rename"] = lambda _: canfuse.rename_drive("gps", "renamed")
JOBS["search --export"] = lambda home: canfuse.export_matches(find_matches(), home / "clips")


def is_stored_path(path, home):
    path = Path(path)
    return path.is_relative_to(home) and not any(
        part == "cache" or part.startswith(".") for part in path.relative_to(home).parts
    )


def read_stored_tree(home):
    return {
        str(path.relative_to(home)): path.read_bytes()
        for directory, names, files in home.walk()
        for path in map(directory.joinpath, files)
        if is_stored_path(path, home)
    }


@contextmanager
def patch_commits(home, on_commit):
    """Call `on_commit(path)` before each commit in `home`, except those that it makes itself."""
    is_active = True

    def wrap_function(function):
        def call_hook(*paths, **options):
            nonlocal is_active
            if is_active and is_stored_path(paths[-1], home) and os.path.lexists(paths[0]):
                is_active = False
                try:
                    on_commit(Path(paths[-1]))
                finally:
                    is_active = True
            return function(*paths, **options)

        return call_hook

    with pytest.MonkeyPatch.context() as monkeypatch:
        for name in ("replace", "rename", "link", "unlink"):
            monkeypatch.setattr(os, name, wrap_function(getattr(os, name)))
        yield
