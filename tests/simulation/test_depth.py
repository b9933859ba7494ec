import shutil

import numpy as np
import pytest

import canfuse
from canfuse.simulation.rendering.renderer import CAMERA


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    scenario = canfuse.Scenario(
        3, width=320, height=180, frame_rate_hz=5, clip_s=2, dropped_share=0.1, depth=True
    )
    return canfuse.simulate(tmp_path_factory.mktemp("depth") / "sim", scenario)


def test_depth_video_matches_clip_and_encodes_distance(files, tmp_path):
    canfuse.import_files(tmp_path / "drive", files[1:3])
    drive = canfuse.import_files(tmp_path / "drive", files[3:]).drive
    assert [clip.depth.name for clip in drive.clips] == [path.name for path in files[3:]]
    clip = drive.clips[0]
    assert np.allclose(clip.depth.index.time_s, clip.index.time_s, atol=0.001)
    with clip.depth.open() as reader:
        depth = reader.read(1).to_grey(160, 90)
    ahead_m = CAMERA.height_m * CAMERA.compute_focal_px(160) / 44.5
    assert depth[-1, 80] == pytest.approx(510 / np.hypot(ahead_m, CAMERA.height_m), rel=0.05)
    assert depth[0, 80] == 0
    assert depth[:40].max() > 5  # Trees.


def test_import_rejects_depth_without_matching_clip(files, tmp_path):
    with pytest.raises(canfuse.InputError, match="the drive has none"):
        canfuse.import_files(tmp_path / "drive", [files[1], files[4]])
    mismatched_depth = shutil.copy(files[4], tmp_path / files[3].name)
    with pytest.raises(canfuse.InputError, match="frames and clip-001"):
        canfuse.import_files(tmp_path / "drive", [files[1], mismatched_depth])
