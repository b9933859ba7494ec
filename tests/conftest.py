import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings

import canfuse

settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=60,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")
if worker_count := int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 0)):
    # OpenMP threads spin while they wait, which takes the cores of the other workers.
    os.environ.setdefault("OMP_NUM_THREADS", str(max(os.process_cpu_count() // worker_count, 1)))
if not os.environ.get("DISPLAY"):
    os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")


# Their files run first, so that no worker is left with a long one at the end.
SLOW_DIRECTORIES = {"cli", "contract", "ml", "recording", "robust", "sync", "ui"}


def pytest_xdist_auto_num_workers():
    """Add one worker to the cores, since the recorder's tests mostly wait on devices."""
    return os.process_cpu_count() + 1


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: SLOW_DIRECTORIES.isdisjoint(item.nodeid.split("/")[1:2]))


@dataclass
class Simulated:
    log: Path
    clips: list
    truth: dict


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """No test touches the real home directory."""
    monkeypatch.setenv("CANFUSE_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def build_once(tmp_path_factory):
    """Return a function that builds a named directory once for all pytest-xdist workers.

    CANFUSE_TEST_FIXTURES names a directory that keeps the results between runs.
    """
    run_directory = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        run_directory = run_directory.parent
    parent = Path(os.environ.get("CANFUSE_TEST_FIXTURES", run_directory / "fixtures"))
    parent.mkdir(parents=True, exist_ok=True)

    def build_directory(name, build):
        directory, marker = parent / name, parent / f"{name}.complete"
        with FileLock(parent / f"{name}.lock"):
            if not marker.exists():
                shutil.rmtree(directory, ignore_errors=True)
                build(directory)
                marker.touch()
        return directory

    return build_directory


@pytest.fixture(scope="session")
def simulated(build_once):
    scenario = canfuse.Scenario(90, seed=3, width=320, height=180, frame_rate_hz=10, clip_s=45)
    directory = build_once("simulated", lambda directory: canfuse.simulate(directory, scenario))
    truth = json.loads((directory / "truth.json").read_text())
    return Simulated(next(directory.glob("*.log")), sorted(directory.glob("*.mp4")), truth)


@pytest.fixture(scope="session")
def aligned(simulated, build_once):
    """Shared by all tests, so it must not be changed; `drive` is a copy that may be."""

    def build_drive(directory):
        files = [simulated.log, *simulated.clips]
        canfuse.sync_drive(canfuse.import_files(directory / "drive", files).drive)

    return canfuse.open_drive(build_once("aligned", build_drive) / "drive")


@pytest.fixture
def drive(aligned, tmp_path):
    def copy_file(source, target):
        # Cached frames are large, and are only ever replaced, so a hard link is as good.
        is_immutable = Path(source).match("images-*/*.npy")
        (os.link if is_immutable else shutil.copy2)(source, target)

    copy = shutil.copytree(aligned.directory, tmp_path / "drive", copy_function=copy_file)
    return canfuse.open_drive(copy)


@pytest.fixture(scope="session")
def model(aligned, build_once):
    def train_model(directory):
        canfuse.train(aligned, directory / "steer", device="cpu")

    return canfuse.load_model(build_once("models", train_model) / "steer", "cpu")
