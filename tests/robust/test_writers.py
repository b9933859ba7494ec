"""Each job of writers.py survives a kill, a full disk and a second writer."""

import errno
import os
import shutil
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

import canfuse
from canfuse.errors import describe_error
from canfuse.friction import drives as friction_drives
from canfuse.friction.estimator import read_network
from canfuse.storage import atomic
from canfuse.storage.home import list_drives
from tests.cli.running import write_fixture_onnx
from tests.robust.writers import (
    CHANGES,
    JOBS,
    OUTPUTS,
    EmptyRoadDetector,
    build_home,
    patch_commits,
    read_stored_tree,
)
from tests.support import ROOT, limit_file_size


@pytest.fixture(autouse=True)
def shortcuts(request, monkeypatch, build_once):
    """Replace the slow computations that write nothing."""

    if request.node.callspec.id == "o.onnx":
        content = (build_once("onnx", write_fixture_onnx) / "model.onnx").read_bytes()
        program = SimpleNamespace(
            model=SimpleNamespace(metadata_props={}),
            save=lambda path, **_: path.write_bytes(content),
        )
        monkeypatch.setattr("canfuse.ml.steering.onnx.convert_network", lambda _: program)
    estimator_path = ROOT / "canfuse/friction/default.json"
    monkeypatch.setattr(friction_drives, "fit_estimator", lambda *_: read_network(estimator_path))
    monkeypatch.setattr("canfuse.perception.detector.Detector", EmptyRoadDetector)
    monkeypatch.setattr(os, "fsync", lambda _: None)


@pytest.fixture(autouse=True)
def drives(home, build_once):
    shutil.copytree(build_once("writers", build_home), home)


def restore_home(snapshot, home):
    shutil.rmtree(home)
    snapshot.rename(home)


@pytest.mark.parametrize("name", JOBS)
def test_killed_job_loses_nothing_and_completes_when_repeated(name, home, tmp_path):
    snapshots = []

    def save_snapshot(_):
        """A kill at this instant would leave these files, with no lock held."""
        snapshots.append(shutil.copytree(home, tmp_path / f"killed-{len(snapshots)}"))

    initial = read_stored_tree(home)
    with patch_commits(home, save_snapshot):
        JOBS[name](home)
    final = read_stored_tree(home)
    assert snapshots
    assert read_stored_tree(snapshots[0]) == initial  # Nothing is written in place.
    for snapshot in snapshots[1:]:
        restore_home(snapshot, home)
        killed = read_stored_tree(home)
        for file in initial.keys() & final.keys():
            assert killed[file] in (initial[file], final[file]), file
        for directory in list_drives():
            if directory.name != "linked":
                canfuse.list_labels(directory)
        if name not in {file.partition("/")[0] for file in killed}:  # Else the output is complete.
            JOBS[name](home)
            assert read_stored_tree(home).keys() >= final.keys()


@pytest.mark.parametrize("name", [name for name in JOBS if "remove" not in name != "rename"])
def test_full_disk_is_reported_and_changes_nothing(name, home, monkeypatch):
    create_directory, initial = atomic.create_temporary_directory, read_stored_tree(home)

    @contextmanager
    def create_full_directory(parent, target_name):
        """The limit makes the libraries' own writes fail. The cache and other outputs have room."""
        is_full = "cache" not in parent.parts and (name not in OUTPUTS or target_name == name)
        with create_directory(parent, target_name) as directory:
            if is_full:
                with limit_file_size(500 if name == "search --export" else 30):
                    yield directory
            else:
                yield directory

    monkeypatch.setattr(atomic, "create_temporary_directory", create_full_directory)
    with pytest.raises(OSError, match=os.strerror(errno.EFBIG)) as caught:
        JOBS[name](home)
    assert describe_error(caught.value).startswith(str(home / name if name in OUTPUTS else home))
    assert not list(home.rglob(".*.partial-*"))
    if name in OUTPUTS:
        assert not (home / name).exists()
    else:
        assert read_stored_tree(home) == initial


@pytest.mark.parametrize("name", CHANGES)
def test_changes_by_a_second_writer_are_all_stored(name, home, monkeypatch):
    """The second writer runs whenever the job is about to take a lock that it could also take."""
    drive_name, job = CHANGES[name]
    directory, acquire_lock, names = home / "recordings" / drive_name, atomic.acquire_file_lock, []

    start_s = 0 if name == "relink" else canfuse.open_drive(directory).span_s[0]

    def write_first(path, timeout_s):
        with monkeypatch.context() as patch:
            patch.setattr("canfuse.drive.drive.acquire_file_lock", acquire_lock)
            names.append(f"other{len(names)}")
            canfuse.trim_drive(directory, start_s=start_s + len(names) / 8)
            canfuse.add_label(directory, names[-1], start_s, start_s + 1)
        return acquire_lock(path, timeout_s)

    def assert_locked(path):
        if path.is_relative_to(directory):
            lock_name = "autosave-lock" if "autosave" in path.name else "lock"
            with pytest.raises(TimeoutError), acquire_lock(directory / "cache" / lock_name, 0):
                pass

    if name != "relink":  # No other change succeeds while a linked file is missing.
        monkeypatch.setattr("canfuse.drive.drive.acquire_file_lock", write_first)
    with patch_commits(home, assert_locked):
        job(home)
    assert set(names) <= {label.tag for label in canfuse.list_labels(directory)}
    if names:
        assert canfuse.open_drive(directory).manifest.trim.start_s == start_s + len(names) / 8


@pytest.mark.parametrize("name", OUTPUTS)
def test_output_of_a_second_writer_is_not_replaced(name, home):
    target = home / name
    other_file = target if target.suffix else target / "other.txt"

    def write_first(path):
        if path == target:
            other_file.parent.mkdir(exist_ok=True)
            other_file.write_text("other")

    with (
        patch_commits(home, write_first),
        pytest.raises(canfuse.InputError, match="already exists"),
    ):
        JOBS[name](home)
    assert other_file.read_text() == "other"
