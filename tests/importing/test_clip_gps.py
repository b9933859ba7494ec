"""Clips with their own GPS, or with a side file."""

import shutil
import struct

import numpy as np
import pytest

import canfuse
from canfuse.video.container import scan_video
from canfuse.video.gps.gpmf import parse_payload
from canfuse.video.gps.track import read_clip_track
from tests.logs import gps_files
from tests.logs.gps_files import START_S, make_point
from tests.support import write_clip, write_table

POINTS = [make_point(time_s) for time_s in range(30)]


@pytest.fixture(scope="module")
def plain_clip(tmp_path_factory):
    path = tmp_path_factory.mktemp("clip") / "plain.mp4"
    return write_clip(path, range(30), ticks=range(0, 300, 10), b_frames=0)


@pytest.fixture
def clip(plain_clip, tmp_path):
    return shutil.copyfile(plain_clip, tmp_path / "20240504_121530_NF.mp4")


@pytest.mark.parametrize("layout", ["float", "double", "km/h", "text", "scrambled"])
@pytest.mark.parametrize(("padding", "has_index"), [(4, True), (36, False)])
def test_novatek_layouts_are_found_at_any_offset(clip, layout, padding, has_index):
    records = [gps_files.pack_novatek(point, layout, padding) for point in POINTS]
    records[:3] = [gps_files.pack_box(b"free", b"GPS " + bytes(99))] * 3  # No fix yet.
    gps_files.append_novatek(clip, records, has_index=has_index)
    video_s, utc_s, latitude, _, speed_mps, *_ = read_clip_track(clip, scan_video(clip)).T
    assert video_s.tolist() == (utc_s - START_S).tolist() == list(range(3, 30))
    np.testing.assert_allclose(speed_mps, [point.speed_mps for point in POINTS[3:]], atol=0.01)
    expected = [np.nan if layout == "scrambled" else point.latitude for point in POINTS[3:]]
    np.testing.assert_allclose(latitude, expected, atol=1e-5)


def test_gps9_has_a_time_and_a_lock_for_each_sample():
    def pack_item(key, value_type, content):
        return struct.pack(">4scBH", key, value_type, 1, len(content)) + content

    scales = struct.pack(">9i", 10**7, 10**7, 1000, 1000, 100, 1, 1000, 100, 1)
    samples = b"".join(
        struct.pack(">7i2H", 451234567, -701234567, 5000, 12500, 1250, 8890, 36930_100, 150, fix)
        for fix in (0, 3)
    )
    stream = pack_item(b"SCAL", b"l", scales) + pack_item(b"GPS9", b"?", samples)
    payload = pack_item(b"DEVC", b"\0", pack_item(b"STRM", b"\0", stream))
    ((offset_s, fix),) = parse_payload(payload, 1.0)
    assert (offset_s, *fix[:4]) == (0.5, START_S + 0.1, 45.1234567, -70.1234567, 12.5)


def test_clips_take_gps_time_also_before_the_first_fix(clip, tmp_path):
    earlier = write_clip(tmp_path / "20240504_121430_NF.mp4", range(5))
    text = gps_files.format_blackvue(POINTS, first_fix_index=4).encode()
    with clip.open("ab") as file:
        file.write(gps_files.pack_box(b"free", gps_files.pack_box(b"gps ", text + bytes(50))))
    drive = canfuse.import_files("d", [earlier, clip]).drive
    assert [clip.entry.sync.start_s for clip in drive.clips] == [START_S - 60, START_S]
    assert drive.signal("speed_mps").time_s[0] == START_S + 4
    assert not drive.estimated_signals
    copy = canfuse.export_drive(drive, tmp_path / "o.mp4", start_s=START_S).file
    assert b"RMC" not in copy.read_bytes()


def test_blackvue_side_file_aligns_its_clip(clip, tmp_path):
    side_file = tmp_path / "20240504_121530_N.gps"
    side_file.write_text(gps_files.format_blackvue(POINTS, first_fix_index=4))
    sync = canfuse.import_files("d", [clip, side_file]).drive.clips[0].entry.sync
    assert (sync.start_s, sync.method) == (START_S, "gps")


def test_clip_matches_a_log_by_speed_and_adds_only_its_position(clip, tmp_path):
    gps_files.append_novatek(clip, [gps_files.pack_novatek(point) for point in POINTS])
    time_s = np.arange(-5, 35, 0.5)
    speeds_mps = [make_point(value).speed_mps for value in time_s]
    log = write_table(tmp_path / "obd.csv", time_s=time_s + 100, speed_mps=speeds_mps)
    drive = canfuse.import_files(canfuse.import_files("d", clip).drive, log).drive
    assert drive.clips[0].entry.sync.start_s == pytest.approx(100, abs=0.05)
    assert "latitude_deg" in drive.signal_names
    assert "heading_deg" not in drive.signal_names  # Sync would validate its own result.
    result = canfuse.export_drive(drive, tmp_path / "o.csv")
    assert {"CLIP_GPS.latitude", "latitude_deg"} < set(result.withheld["location"])
