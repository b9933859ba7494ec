"""No stored data is lost on a kill, a full disk, concurrent writes, or moved and missing files."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pytest

import canfuse
from canfuse.drive.video.thumbnails import Thumbnails
from canfuse.labels.store import Label
from canfuse.storage.atomic import write_directory_atomically, write_file_atomically
from canfuse.storage.cache import DriveCache
from tests.cli.running import run_text_command
from tests.support import ROOT, limit_file_size, read_stored_files, run_canfuse, write_clip

pytest.importorskip("resource")
EXPORTS = ["o.csv", "o.parquet", "o.mf4", "o.mcap", "o.mp4", "frames"]
KILLED_IMPORT = """
import os, sys, canfuse
def kill_process(title, done, total):
    if title.startswith("Copying") and done:
        os.kill(os.getpid(), 9)
canfuse.import_files(sys.argv[1], sys.argv[2:], progress=canfuse.Progress(kill_process))
"""


def export_table(drive, path):
    return pl.read_csv(canfuse.export_drive(drive, path, overwrite=True).file, glob=False)


def test_import_to_a_full_disk_leaves_the_drive_unmodified(small_drive, tmp_path):
    before, clip = read_stored_files(small_drive), write_clip(tmp_path / "more.mp4", range(9))
    with pytest.raises(OSError, match=os.strerror(errno.EFBIG)), limit_file_size(100):
        canfuse.import_files(small_drive, [clip])
    assert read_stored_files(small_drive) == before


@pytest.mark.parametrize("is_working_directory", [False, True])
def test_failed_write_leaves_an_empty_directory_empty(tmp_path, monkeypatch, is_working_directory):
    def write_files():
        with write_directory_atomically(target) as directory:
            (directory / "a").touch()
            (directory / "b").touch()

    def rename_file(source, destination):
        if not str(source).endswith("a"):
            raise KeyboardInterrupt
        Path(source).replace(destination)

    (target := tmp_path / "out").mkdir(0o700)
    monkeypatch.chdir(target if is_working_directory else tmp_path)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "rename", rename_file)
        write_files()
    assert not list(target.glob("*"))
    target.mkdir(0o700, exist_ok=True)
    write_files()
    assert sorted(path.name for path in (Path() if is_working_directory else target).iterdir()) == [
        "a",
        "b",
    ]
    assert target.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("name", EXPORTS)
def test_a_cancelled_export_leaves_nothing(small_drive, tmp_path, name):
    progress = canfuse.Progress(lambda *_: progress.cancel())
    with pytest.raises(canfuse.CancelledError):
        canfuse.export_drive(small_drive, tmp_path / "out" / name, progress=progress)
    assert list((tmp_path / "out").iterdir()) == []


@pytest.mark.parametrize(
    "job",
    [
        lambda drive, **options: canfuse.simulate(
            drive.parent / "out", canfuse.Scenario(2), **options
        ),
        lambda drive, **options: canfuse.estimate_friction(drive, overwrite=True, **options),
    ],
    ids=["simulate", "friction"],
)
def test_job_changes_nothing_if_cancelled_or_the_disk_is_full(tmp_path, job):
    drive = shutil.copytree(ROOT / "tests" / "fixtures" / "v2" / "drive", tmp_path / "in" / "drive")
    canfuse.open_drive(drive)
    before = read_stored_files(drive.parent)
    progress = canfuse.Progress(lambda *_: progress.cancel() or progress.raise_if_cancelled())
    with pytest.raises(canfuse.CancelledError):
        job(drive, progress=progress)
    with pytest.raises(OSError, match=os.strerror(errno.EFBIG)), limit_file_size(300):
        job(drive)
    assert read_stored_files(drive.parent) == before


def test_next_write_removes_a_stale_temporary_directory(input_directory, tmp_path):
    killed = subprocess.run(
        [sys.executable, "-c", KILLED_IMPORT, tmp_path / "one", input_directory]
    )
    assert killed.returncode == -signal.SIGKILL
    assert [path.name[:13] for path in tmp_path.iterdir()] == [".one.partial-"]
    canfuse.import_files(tmp_path / "two", [input_directory])
    assert [path.name for path in tmp_path.iterdir()] == ["two"]


def test_concurrent_changes_are_all_stored(small_drive):
    changes = [lambda n=n: canfuse.add_label(small_drive, f"tag {n}", 1, 2) for n in range(4)]
    changes += [lambda: canfuse.accept_labels(small_drive, [Label(0, "turn", 3, 4, "")])] * 2
    changes += [
        lambda: canfuse.trim_drive(small_drive, start_s=1),
        lambda: canfuse.trim_drive(small_drive, end_s=9),
        lambda: canfuse.trim_drive(small_drive, signals=["speed_mps"]),
    ]
    with ThreadPoolExecutor(len(changes)) as pool:
        list(pool.map(lambda change: change(), changes))
    assert sorted(label.id for label in canfuse.list_labels(small_drive)) == [1, 2, 3, 4, 5, 6]
    trim = canfuse.open_drive(small_drive).manifest.trim
    assert (trim.start_s, trim.end_s, trim.signals) == (1, 9, ("speed_mps",))


@pytest.mark.parametrize("corrupt_file", [os.unlink, lambda path: os.truncate(path, 0)])
def test_a_cache_with_files_deleted_or_emptied_is_rebuilt(small_drive, tmp_path, corrupt_file):
    def extract_thumbnail():
        thumbnails = Thumbnails(canfuse.open_drive(small_drive).clips[0])
        thumbnails.extract_thumbnails(canfuse.Progress())
        return thumbnails.find_thumbnail(25).tolist()

    table, image = export_table(small_drive, tmp_path / "t.csv"), extract_thumbnail()
    for path in (small_drive / "cache").glob("*/[!.]*"):
        corrupt_file(path)
    assert export_table(small_drive, tmp_path / "t.csv").equals(table)
    assert extract_thumbnail() == image


def test_lease_keeps_an_entry_that_its_own_holder_supersedes(tmp_path):
    def build_entry(inputs):
        return cache.get_or_build("frames", inputs, lambda directory: (directory / "a").touch())

    with (cache := DriveCache(tmp_path)).acquire_lease():
        entries = [build_entry(size_bytes) for size_bytes in (10, 20)]
        assert all(entry.exists() for entry in entries)
    for entry in entries:
        os.utime(entry, (0, 0))
    assert [entry.exists() for entry in (*entries, build_entry(30))] == [False, False, True]


def test_a_drive_works_wherever_it_is_moved(small_drive, tmp_path):
    table = export_table(small_drive, tmp_path / "t.csv")
    moved = small_drive.rename(tmp_path / "-a 'b\" é[1]*%d={x}")
    assert export_table(moved, moved / "-t *.csv").equals(table)
    shutil.rmtree(moved / "cache")
    assert export_table(moved, moved / "-t *.csv").equals(table)


def test_missing_linked_file_raises_until_restored(input_directory, tmp_path):
    log = shutil.copy(input_directory / "log.csv", tmp_path / "log.csv")
    drive = canfuse.import_files("d", [log], link=True).drive
    canfuse.add_label(drive, "kept", 1, 2)
    log.unlink()
    with pytest.raises(canfuse.InputError, match=r"log\.csv belongs to this drive but is missing"):
        canfuse.list_labels("d")
    log.symlink_to(input_directory / "log.csv")
    assert [label.tag for label in canfuse.list_labels("d")] == ["kept"]


def test_a_read_only_drive_is_read_but_not_changed(small_drive, monkeypatch):
    shutil.rmtree(small_drive / "cache")
    monkeypatch.setattr(os, "access", lambda *_: False)  # Root ignores file modes.
    assert canfuse.drive_info(small_drive).video_frames == 30
    with pytest.raises(canfuse.InputError, match="is read-only"):
        canfuse.trim_drive(small_drive, start_s=1)
    assert not (small_drive / "cache").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow no such name")
def test_non_utf8_name_exits_with_status_2(input_directory, tmp_path):
    result = run_canfuse("import", tmp_path / os.fsdecode(b"caf\xe9"), input_directory)
    assert (result.returncode, "is not UTF-8" in result.stderr) == (2, True)


def test_empty_drive_name_raises(input_directory):
    with pytest.raises(canfuse.InputError, match="empty"):
        canfuse.import_files("", [input_directory])


def test_camera_command_updates_only_the_specified_field(small_drive):
    canfuse.set_camera(small_drive, canfuse.Camera(0.4, 1.2, 90))
    run_text_command("camera", small_drive, "--height", 1.5)
    assert canfuse.open_drive(small_drive).manifest.camera == canfuse.Camera(0.4, 1.5, 90)


def test_writes_to_a_large_directory_list_it_in_linear_time(tmp_path, monkeypatch):
    listed_counts, list_names = [], os.listdir

    def record_listing(path):
        listed_counts.append(len(names := list_names(path)))
        return names

    monkeypatch.setattr(os, "listdir", record_listing)
    for index in range(600):
        if index == 500:
            (stale_directory := tmp_path / ".old.partial-0123abcd/work").mkdir(parents=True)
        with write_file_atomically(tmp_path / str(index), durable=False) as path:
            path.touch()
    assert sum(listed_counts) < 60 * 600
    assert not stale_directory.exists()
