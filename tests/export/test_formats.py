"""Each export is read back by a reader that shares no code with canfuse's."""

import csv
import json
import struct
import subprocess

import av
import can
import cv2
import numpy as np
import polars as pl
import pytest
from asammdf import MDF
from mcap.reader import make_reader
from mcap_protobuf.decoder import DecoderFactory

import canfuse
from tests.support import decode_frame_numbers, read_frames, run_ffmpeg, write_clip, write_table

LATITUDE = struct.pack("<d", 48.123456789)
FRAMES = """(1700000000.000001) can0 0AA#0102
(1700000000.250000) can1 00000123#R
(1700000000.500000) can1 18FEF100##1000102030405060708090A0B
(1700000001.000000) can0 18FEF300#0102030405060708
(1700000001.500000) can0 7FF#
"""


@pytest.fixture
def tesla(tmp_path):
    """Three clips with other encoder settings, of which two overlap."""
    for second, frame_indices, quality in (
        (30, range(35), 2),
        (31, range(10, 50), 5),
        (50, range(50, 60), 2),
    ):
        write_clip(
            tmp_path / f"cam/2024-05-04_10-15-{second}-front.mp4",
            frame_indices,
            telemetry=lambda n: {1: 1, 4: float(n), 11: 48.123456789, 12: 11.5},
            quality=quality,
        )
    return canfuse.import_files("d", [tmp_path / "cam"]).drive


@pytest.mark.parametrize("rate", ["raw", 4])
def test_mf4_equals_parquet_and_reimports(aligned, tmp_path, rate, monkeypatch):
    options = {"signals": ["speed_mps"], "rate": rate}
    monkeypatch.setattr("canfuse.export.tables._CELLS_PER_WINDOW", 300 if rate == 4 else 10**6)
    canfuse.export_drive(aligned, tmp_path / "a.parquet", **options)
    canfuse.export_drive(aligned, tmp_path / "a.MF4", **options)
    table = pl.read_parquet(tmp_path / "a.parquet")
    with MDF(tmp_path / "a.MF4") as mdf:
        speed = mdf.get("speed_mps")
        time_s = speed.timestamps + mdf.header.start_time.timestamp()
    assert speed.unit == "m/s"
    np.testing.assert_allclose([time_s, speed.samples], table.to_numpy().T, rtol=0, atol=1e-6)
    reimported = canfuse.import_files("again", [tmp_path / "a.MF4"]).drive.signal("speed_mps")
    np.testing.assert_array_equal(reimported.values, table["speed_mps"].drop_nulls())


def test_mcap_holds_signals_and_decodable_video(tesla, tmp_path):
    canfuse.export_drive(tesla, tmp_path / "a.mcap")
    with (tmp_path / "a.mcap").open("rb") as file:
        reader = make_reader(file, decoder_factories=[DecoderFactory()])
        rows = [json.loads(message.data) for *_, message in reader.iter_messages(["/signals"])]
        video = list(reader.iter_decoded_messages(["/camera/front"]))
    assert [row["speed_mps"] for row in rows] == list(range(60))
    assert "latitude" not in str(rows)
    times_s = [message.decoded_message.timestamp.ToNanoseconds() / 1e9 for message in video]
    np.testing.assert_allclose(times_s, tesla.timeline.time_s, rtol=0, atol=1e-6)
    decoder = av.CodecContext.create("h264", "r")  # From a later keyframe, one frame a message.
    frames = [decoder.decode(av.Packet(message.decoded_message.data)) for message in video[10:]]
    decoded_indices = [round(frame.to_ndarray(format="rgb24").mean() / 4) for (frame,) in frames]
    np.testing.assert_allclose(decoded_indices, range(10, 60), atol=1)


@pytest.mark.parametrize("suffix", ["log", "asc", "blf"])
def test_frame_log_is_sorted_and_withholds_location(tmp_path, suffix):
    lines = FRAMES.splitlines(keepends=True)
    for bus in ("can0", "can1"):
        (tmp_path / bus).write_text("".join(line for line in lines if bus in line))
    (tmp_path / "all.log").write_text(FRAMES)
    drive = canfuse.import_files("d", [tmp_path / "can0", tmp_path / "can1"]).drive
    full_path = canfuse.export_drive(drive, tmp_path / f"a.{suffix}", location=True).file
    messages = list(can.LogReader(full_path, relative_timestamp=False))
    for actual, expected in zip(messages, can.LogReader(tmp_path / "all.log"), strict=True):
        assert actual.equals(expected, timestamp_delta=5e-7, check_channel=False)
    assert messages[0].channel != messages[1].channel
    part = canfuse.export_drive(drive, tmp_path / f"b.{suffix}", start_s=1700000000.4)
    assert [row[2] & 0xFFFF for row in read_frames(part.file)[0]] == [0xF100, 0x7FF]
    assert "18FEF300" in part.warnings[0]


def test_video_copy_deduplicates_frames_and_strips_telemetry(tesla, tmp_path):
    exported = canfuse.export_drive(tesla, tmp_path / "-it's a:movie %d.mp4")
    assert (decode_frame_numbers(exported.file), exported.count) == (list(range(60)), 60)
    assert LATITUDE not in exported.file.read_bytes()
    assert (
        LATITUDE in canfuse.export_drive(tesla, tmp_path / "b.mp4", location=True).file.read_bytes()
    )
    with av.open(str(tesla.clips[2].path)) as clip:
        last_slice_bytes = bytes(list(clip.demux())[-2])[-8:]
    assert last_slice_bytes in exported.file.read_bytes()


@pytest.mark.parametrize(
    ("codec", "suffix"), [("libx264", "mp4"), ("libx265", "mkv"), ("libx264", "ts")]
)
def test_video_copy_trims_exactly_at_a_variable_frame_rate(tmp_path, codec, suffix):
    frame_pts = [n + n // 4 for n in range(40)]  # A variable frame rate.
    clip = write_clip(tmp_path / f"a.{suffix}", range(40), codec=codec, ticks=frame_pts)
    drive = canfuse.import_files("d", [clip]).drive
    exported = canfuse.export_drive(drive, tmp_path / "o.mp4", start_s=1.55, end_s=3.05)
    decoded_indices = decode_frame_numbers(exported.file)
    assert (decoded_indices, exported.count) == (list(range(13, 25)), 12)


def test_video_copy_drops_overlaps_of_unaligned_clips(tmp_path):
    for name, frame_indices in ((9, range(25)), (10, range(15, 40)), (11, range(40, 50))):
        write_clip(tmp_path / f"card/MOV{name}.mp4", frame_indices)
    drive = canfuse.import_files("d", [tmp_path / "card"]).drive
    assert decode_frame_numbers(canfuse.export_drive(drive, tmp_path / "o.mp4").file) == list(
        range(50)
    )


def test_video_copy_keeps_rotation_and_drops_location_tags(tmp_path):
    tags = ("-metadata", "location=+48.1234+011.5678/", "-metadata:s:v", "rotate=90")
    run_ffmpeg(
        "-i", write_clip(tmp_path / "a.mp4", range(9)), "-c", "copy", *tags, tmp_path / "b.mp4"
    )
    drive = canfuse.import_files("d", [tmp_path / "b.mp4"]).drive
    copy = canfuse.export_drive(drive, tmp_path / "o.mp4").file
    probe_output = subprocess.run(
        ["ffprobe", copy], capture_output=True, text=True, check=True
    ).stderr
    assert "48.12" not in probe_output
    assert ("rotation" in probe_output) == (drive.clips[0].index.width == 48)
    canfuse.import_files(drive, [write_clip(tmp_path / "c.mp4", range(9), codec="libx265")])
    with pytest.raises(canfuse.InputError, match="cannot be joined"):
        canfuse.export_drive(drive, tmp_path / "p.mp4")


def test_frame_directory_reimports_and_exports_as_video(tesla, tmp_path):
    directory = canfuse.export_drive(
        tesla, tmp_path / "out", rate=2, signals=["TESLACAM.gear"]
    ).file
    with (directory / "frames.csv").open() as file:
        rows = list(csv.DictReader(file))
    decoded_indices = [round(cv2.imread(directory / row["file"]).mean() / 4) for row in rows]
    assert decoded_indices[:10] == list(range(0, 50, 5))
    assert [float(row["time_s"]) for row in rows] == pytest.approx(
        tesla.timeline.time_s[decoded_indices], abs=1e-6
    )
    with pytest.raises(canfuse.InputError, match="already exists"):
        canfuse.export_drive(tesla, directory, overwrite=True)
    first = directory / rows[0]["file"]
    first.write_bytes(b"\xff\xd8\xff\xe1\0\x0a" + LATITUDE + first.read_bytes()[2:])
    copy = canfuse.export_drive(
        canfuse.import_files("again", [directory]).drive, tmp_path / "o.mp4"
    )
    assert decode_frame_numbers(copy.file) == decoded_indices
    assert LATITUDE not in copy.file.read_bytes()


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("o.blf", {}, "no CAN frames"),
        ("o.log", {"signals": ["v"]}, "`signals` cannot"),
        ("o.csv", {"overlay": True}, "`overlay` cannot"),
        ("o.mp4", {}, "Import its clips"),
        ("o", {}, "Import its clips"),
        ("o.xlsx", {}, "suffix selects"),
    ],
)
def test_failed_export_reports_the_cause_and_leaves_no_file(tmp_path, name, options, cause):
    drive = canfuse.import_files("d", [write_table(tmp_path / "t", time_s=[0, 1], v=[1, 2])]).drive
    with pytest.raises(canfuse.InputError, match=cause):
        canfuse.export_drive(drive, tmp_path / "out" / name, **options)
    assert not list(tmp_path.glob("out/*"))
