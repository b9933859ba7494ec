import json
import shutil

import pytest

import canfuse
from canfuse.hints import Command, list_controls
from tests.support import read_stored_files, write_clip, write_table


@pytest.fixture
def moved_directory(tmp_path):
    """The directory of the moved files of `d`, which has a label on its video."""
    write_clip(tmp_path / "card/a.mp4", range(20))
    write_table(tmp_path / "card/log.csv", time_s=[0, 5], speed_mps=[1, 2])
    canfuse.import_files("d", str(tmp_path / "card"), link=True)
    canfuse.pin_clip("d", 1)
    canfuse.add_label("d", "turn", 1.5, 2.5)
    return (tmp_path / "card").rename(tmp_path / "disk")


def test_relink_matches_by_content_and_preserves_labels(moved_directory, tmp_path, home):
    (moved_directory / "a.mp4").rename(moved_directory / "renamed.mp4")
    write_clip(tmp_path / "another/a.mp4", range(5, 25))
    write_table(tmp_path / "another/log.csv", time_s=[0, 5], speed_mps=[7, 8])
    before = read_stored_files(home / "recordings/d")
    with pytest.raises(canfuse.InputError) as raised:
        canfuse.open_drive("d")
    assert Command("relink") in list_controls(raised.value.args[0])
    with pytest.raises(canfuse.InputError, match=r"log\.csv: its content differs.*a\.mp4: its"):
        canfuse.relink_files("d", [tmp_path / "another"])
    assert read_stored_files(home / "recordings/d") == before

    assert canfuse.relink_files("d", [tmp_path]).warnings == []
    assert len(list(home.glob("recordings/d/cache/index-*"))) == 1
    canfuse.nudge_clips("d", 1)
    assert canfuse.open_drive("d").signal("speed_mps").values.tolist() == [1, 2]
    assert [label.start_s for label in canfuse.list_labels("d")] == [pytest.approx(2.5)]
    assert len(list(home.glob("recordings/d/cache/index-*"))) == 1


def test_log_without_fingerprint_must_be_named_explicitly(moved_directory, home):
    manifest_path = home / "recordings/d/drive.json"
    fields = json.loads(manifest_path.read_text()) | {"format_version": 2}
    del fields["fingerprints"]
    manifest_path.write_text(json.dumps(fields))
    shutil.rmtree(home / "recordings/d/cache")
    result = canfuse.relink_files("d", moved_directory)
    assert list(result.moved.values()) == [str(moved_directory / "a.mp4")]
    assert "no fingerprint of log.csv" in result.warnings[0]
    assert (
        "taken by its name" in canfuse.relink_files("d", [moved_directory / "log.csv"]).warnings[0]
    )
    assert len(canfuse.open_drive("d").timeline) == 20
