import json
import os
import shutil

import pytest

import canfuse
from canfuse.drive import integrity
from canfuse.storage.cache import compute_partial_fingerprint, write_link_fingerprint
from tests.support import ROOT, write_clip, write_table


@pytest.fixture
def source_directory(tmp_path):
    """The linked files of the drive `d`, which is aligned and has a label on its video."""
    write_clip(tmp_path / "card/a.mp4", range(20))
    write_table(tmp_path / "card/log.csv", time_s=[0, 5], speed_mps=[1, 2])
    canfuse.import_files("d", tmp_path / "card", link=True)
    canfuse.pin_clip("d", 1)
    canfuse.add_label("d", "turn", 1.5, 2.5)
    return tmp_path / "card"


def replace_content(path):
    """Replace the content, and restore the mtime. A log also keeps its size."""
    status = path.stat()
    if path.suffix == ".mp4":
        write_clip(path, range(20, 40))
    else:
        write_table(path, time_s=[0, 5], speed_mps=[7, 8])
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("name", ["a.mp4", "log.csv"])
@pytest.mark.parametrize("is_cache_deleted", [False, True])
def test_overwritten_link_is_refused_until_relinked(
    source_directory, tmp_path, home, name, is_cache_deleted
):
    backup = shutil.copytree(source_directory, tmp_path / "backup")
    replace_content(source_directory / name)
    if is_cache_deleted:
        shutil.rmtree(home / "recordings/d/cache")
    with pytest.raises(canfuse.InputError, match=f"{name} has changed"):
        canfuse.drive_info("d")
    assert list(canfuse.relink_files("d", backup).moved.values()) == [str(backup / name)]
    drive = canfuse.open_drive("d")
    assert (len(drive.timeline), drive.signal("speed_mps").values.tolist()) == (20, [1, 2])
    assert canfuse.list_labels(drive)[0].start_s == pytest.approx(1.5)


@pytest.mark.parametrize("name", ["a.mp4", "log.csv"])
def test_importing_the_new_content_clears_the_sync(source_directory, name):
    replace_content(source_directory / name)
    drive = canfuse.import_files("d", source_directory).drive
    assert [(clip.entry.file, clip.entry.sync) for clip in drive.clips] == [
        (str(source_directory / "a.mp4"), None)
    ]
    assert drive.signal("speed_mps").values.tolist() == ([7, 8] if name == "log.csv" else [1, 2])
    (label,) = canfuse.list_labels(canfuse.pin_clip("d", 1))
    assert (label.start_s == pytest.approx(1.5)) == (name == "log.csv")


@pytest.mark.parametrize("name", ["tracks.csv", "map.json", "clip-001.depth.mkv"])
def test_other_linked_files_are_checked(tmp_path, name):
    source_directory = shutil.copytree(ROOT / "tests/fixtures/v2/drive/raw", tmp_path / "card")
    canfuse.import_files("d", source_directory, link=True)
    content = bytearray((source_directory / name).read_bytes())
    content[len(content) // 2] ^= 1
    (source_directory / name).write_bytes(content)
    with pytest.raises(canfuse.InputError, match=f"{name} has changed"):
        canfuse.open_drive("d")


def test_touched_files_are_hashed_once_and_stay_aligned(source_directory, home, monkeypatch):
    shutil.rmtree(home / "recordings/d/cache")
    for path in source_directory.iterdir():
        os.utime(path, (1, 1))
    assert len(canfuse.open_drive("d").timeline) == 20
    for name in (
        "compute_partial_fingerprint",
        "compute_fingerprint",
        "_compute_sampled_fingerprint",
    ):
        monkeypatch.setattr(integrity, name, lambda *_: pytest.fail("A file was hashed again."))
    assert len(canfuse.open_drive("d").timeline) == 20


def test_appended_log_stays_aligned(source_directory):
    write_table(source_directory / "log.csv", time_s=[0, 5, 6], speed_mps=[1, 2, 3])
    drive = canfuse.open_drive("d")
    assert (len(drive.timeline), len(drive.signal("speed_mps"))) == (20, 3)


def test_link_of_format_2_is_checked_and_gets_a_stored_fingerprint(source_directory, home):
    manifest_path = home / "recordings/d/drive.json"
    fields = json.loads(manifest_path.read_text()) | {"format_version": 2}
    del fields["fingerprints"]
    manifest_path.write_text(json.dumps(fields))
    write_link_fingerprint(manifest_path.parent, source_directory / "log.csv")
    assert len(canfuse.open_drive("d").timeline) == 20
    write_table(source_directory / "log.csv", time_s=[0, 5, 6], speed_mps=[1, 2, 3])
    with pytest.raises(canfuse.InputError, match="has changed"):
        canfuse.open_drive("d")
    canfuse.relink_files("d", source_directory / "log.csv")
    drive = canfuse.open_drive("d")
    assert len(drive.timeline) == 20
    assert set(drive.manifest.fingerprints) == set(map(str, source_directory.iterdir()))


@pytest.mark.parametrize("is_format_2", [False, True])
def test_clip_overwritten_between_its_ends_is_detected(tmp_path, home, is_format_2):
    path = tmp_path / "a.mp4"
    write_clip(path, range(20))
    box_bytes = 4 << 20
    original = path.read_bytes() + box_bytes.to_bytes(4) + b"free" + bytes(box_bytes - 8)
    path.write_bytes(original)
    drive = canfuse.import_files("d", path, link=True).drive
    if is_format_2:  # The sampled fingerprint is added by the next manifest update.
        manifest_path = home / "recordings/d/drive.json"
        fields = json.loads(manifest_path.read_text()) | {"format_version": 2}
        del fields["fingerprints"]
        manifest_path.write_text(json.dumps(fields))
        assert canfuse.trim_drive("d").manifest.fingerprints == drive.manifest.fingerprints
    path.write_bytes(original[: 2 << 20] + b"x" * (1 << 19) + original[5 << 19 :])
    assert compute_partial_fingerprint(path) == drive.clips[0].entry.fingerprint
    with pytest.raises(canfuse.InputError, match=r"a\.mp4 has changed"):
        canfuse.open_drive("d")
    with pytest.raises(canfuse.InputError, match="its content differs"):
        canfuse.relink_files("d", path)
    (tmp_path / "backup.mp4").write_bytes(original)
    assert canfuse.relink_files("d", tmp_path).moved == {str(path): str(tmp_path / "backup.mp4")}
    assert len(canfuse.open_drive("d").clips) == 1
