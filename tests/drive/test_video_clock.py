"""A drive with video alone, and the frame and table accessors of `Drive`."""

import numpy as np
import polars as pl
import pytest

import canfuse
from canfuse.drive.manifest import read_manifest
from tests.support import write_clip, write_table


@pytest.fixture
def video_drive(tmp_path):
    clips = [
        write_clip(tmp_path / "20240504_101530.mp4", range(20)),
        write_clip(tmp_path / "20240504_101532.mp4", range(20, 40)),
        write_clip(tmp_path / "20240504_101630.mp4", range(40, 60)),
    ]
    return canfuse.import_files("video", clips).drive


def test_video_alone_takes_first_clip_clock_and_keeps_gaps(video_drive):
    expected_s = np.r_[np.arange(40), 600 + np.arange(20)] / 10
    np.testing.assert_allclose(video_drive.timeline.time_s, expected_s, atol=1e-9)
    assert video_drive.span_s == pytest.approx((0, 61.9))


def test_video_clock_ends_when_log_is_imported(video_drive, tmp_path):
    canfuse.trim_drive(video_drive, start_s=1, end_s=2)
    assert not any(entry.sync for entry in read_manifest(video_drive.directory).clips)
    log = write_table(tmp_path / "log.csv", time_s=np.arange(500, 600), speed_mps=np.ones(100))
    drive = canfuse.import_files(video_drive.directory, [log]).drive
    assert len(drive.timeline) == 0
    assert drive.trim_range_s == (-np.inf, np.inf)


def test_read_video_frame_returns_nearest_frame(video_drive):
    frame = video_drive.read_video_frame(2.52)
    assert (frame.shape, frame.dtype) == ((48, 64, 3), np.uint8)
    assert round(frame.mean() / 4) == 25


@pytest.mark.parametrize("time_s", [30, -5, float("nan")])
def test_read_video_frame_rejects_time_without_frame(video_drive, time_s):
    with pytest.raises(canfuse.InputError, match="no frame at time_s"):
        video_drive.read_video_frame(time_s)


def test_to_dataframe_equals_parquet_export(aligned, tmp_path):
    canfuse.export_drive(aligned, tmp_path / "drive.parquet")
    table = aligned.to_dataframe()
    assert table.equals(pl.read_parquet(tmp_path / "drive.parquet").select(table.columns))
    assert aligned.to_dataframe(["speed_mps"], 2).columns == ["time_s", "speed_mps"]
