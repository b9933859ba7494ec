import json
import shutil

import numpy as np
import pytest

import canfuse
from canfuse.drive.manifest import FORMAT_VERSION
from canfuse.drive.objects import read_objects
from canfuse.ml import metadata
from tests.support import ROOT


@pytest.mark.parametrize("version", range(1, max(FORMAT_VERSION, metadata.FORMAT_VERSION) + 1))
def test_drive_and_model_of_each_format_version_load_unchanged(version, tmp_path):
    directory = shutil.copytree(ROOT / "tests" / "fixtures" / f"v{version}", tmp_path / "stored")
    expected = json.loads((directory / "expected.json").read_text())
    drive = canfuse.open_drive(directory / "drive")
    time_s = drive.timeline.time_s
    assert drive.catalog.can_frames == expected["can_frames"]
    assert drive.trim_range_s[0] == expected["trim_start_s"]
    assert drive.manifest.camera == canfuse.Camera(0.48, 1.3, 65)
    assert [vars(label) for label in canfuse.list_labels(drive)] == expected["labels"]
    np.testing.assert_allclose(time_s, expected["frame_time_s"], rtol=0, atol=1e-6)
    np.testing.assert_allclose(
        canfuse.resample(drive.signal("speed_mps"), time_s), expected["speed_mps"]
    )
    predicted = canfuse.predict(directory / "model", drive)
    np.testing.assert_allclose(predicted.values, expected["predicted_deg"], atol=0.02)
    if version >= 2:
        assert set(drive.signal_names) >= {*expected["signals"], "friction_left"}
        assert "friction_left" in drive.estimated_signals
        assert canfuse.drive_info(drive).tracks == expected["tracks"] > 0
        assert all(len(clip.depth.index) == len(clip.index) for clip in drive.clips)
        ahead = canfuse.predict_path(directory / "path", drive)["predicted_ahead_3s_m"]
        np.testing.assert_allclose(ahead.values, expected["predicted_ahead_m"], atol=0.02)
    if version >= 3:
        assert set(drive.estimated_signals) >= {*expected["estimated_signals"], "speed_kph"}
        objects = read_objects(drive)
        assert (len(objects.table), objects.has_positions) == (expected["boxes"], True)
    assert canfuse.drive_info(drive).cameras == expected.get("cameras", {"front": 2})
    assert canfuse.evaluate(directory / "model", drive).frames_seen_in_training
    assert canfuse.trim_drive(drive, reset=True).manifest.clips == drive.manifest.clips


@pytest.mark.parametrize("version", [1, 2])
def test_an_older_drive_is_unchanged_by_an_upgrade(version, tmp_path):
    directory = shutil.copytree(ROOT / f"tests/fixtures/v{version}/drive", tmp_path / "drive")
    before = canfuse.open_drive(directory)
    expected = (canfuse.drive_info(before), canfuse.list_labels(before))
    after = canfuse.import_files(directory, camera="auto").drive
    assert after.manifest.format_version == FORMAT_VERSION
    assert (canfuse.drive_info(after), canfuse.list_labels(after)) == expected
    np.testing.assert_array_equal(after.timeline.time_s, before.timeline.time_s)
