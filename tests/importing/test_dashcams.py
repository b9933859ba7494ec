import math
from pathlib import Path

import cv2
import numpy as np
import pytest

import canfuse
from canfuse.hints import Command, list_controls
from canfuse.signals.match import SignalMatcher
from canfuse.video.dashcams import sort_clips
from tests.support import write_clip, write_table

START_S = 1714817730


def create_telemetry(index):
    return {1: 1, 2: 1, 4: index / 2, 6: -float(index), 7: index % 2, 11: 48.0, 12: 11.5}


def decode_frame_indices(drive):
    indices = []
    for clip, rows in drive.timeline.group_by_clip():
        with clip.open() as reader:
            frames = reader.iter_frames(drive.timeline.frame_index[rows])
            indices += [round(frame.to_grey(64, 48).mean() / 4) for frame in frames]
    return indices


@pytest.fixture
def teslacam(tmp_path):
    directory = tmp_path / "TeslaCam"
    for name, indices in (
        ("SavedClips/2024-05-04_10-16-00/2024-05-04_10-15-30-front.mp4", range(20)),
        ("SavedClips/2024-05-04_10-16-00/2024-05-04_10-15-30-left_repeater.mp4", range(5)),
        ("SavedClips/2024-05-04_10-16-00/event.mp4", range(6)),
        ("RecentClips/2024-05-04_10-15-33-front.mp4", range(20, 40)),
        ("RecentClips/2024-05-04_11-15-30-front.mp4", range(40, 60)),
    ):
        write_clip(
            directory / name, indices, telemetry=lambda n: create_telemetry(n) if n < 55 else None
        )
    (directory / "RecentClips/2024-05-04_11-16-30-front.mp4").touch()
    (directory / "RecentClips/2024-05-04_11-17-30-front.mp4").write_bytes(b"\0\0\0 ftypisom")
    (directory / "RecentClips/._2024-05-04_11-15-30-front.mp4").write_bytes(b"\0\5\x16\7")
    return directory


def test_teslacam_directory_imports_without_a_log(teslacam):
    imported = canfuse.import_files("d", [teslacam])
    drive, warning_text = imported.drive, " ".join(imported.warnings)
    assert [clip.entry.sync.start_s - START_S for clip in drive.clips] == [0, 3, 3600]
    assert "11-16-30-front.mp4 is empty" in warning_text
    assert "11-17-30-front.mp4 cannot be read" in warning_text
    assert decode_frame_indices(drive) == list(range(60))
    speed = drive.signal("speed_mps")
    assert speed.time_s.tolist() == drive.timeline.time_s[:55].tolist()
    assert speed.values.tolist() == [n / 2 for n in range(55)]
    assert drive.signal("steering_deg").values.tolist() == list(range(55))
    assert drive.signal("blinker_left").values.tolist() == [n % 2 for n in range(55)]
    assert drive.signal("TESLACAM.gear").format_value_at(START_S) == "drive"
    assert np.isnan(canfuse.resample(speed, np.array([START_S + 60.0])))
    assert drive.catalog.unchecked_signs == ["steering_deg"]
    assert drive.span_s == (START_S, pytest.approx(START_S + 3601.9))


@pytest.mark.parametrize("sign", [1, -1])
def test_telemetry_steering_sign_is_inferred_from_heading(tmp_path, sign):
    def create_turn_telemetry(index):
        left_deg, compass_deg = 40 * math.sin(index / 20), 20 * math.cos(index / 20) % 360
        return {4: 10.0, 6: sign * left_deg, 11: 48.0, 12: 11.5, 13: compass_deg}

    indices = iter(range(200))
    write_clip(
        tmp_path / "a.mp4",
        [0] * 200,
        telemetry=lambda _: create_turn_telemetry(next(indices)),
        b_frames=0,
    )
    drive = canfuse.import_files("d", [tmp_path / "a.mp4"]).drive
    assert drive.signal("steering_deg").values[30] == pytest.approx(40, abs=1)
    assert drive.catalog.warnings == []


def test_added_log_clears_filename_alignment(teslacam, tmp_path):
    drive = canfuse.import_files("d", [teslacam]).drive
    table = write_table(tmp_path / "t.csv", time_s=[0, 1], speed_mps=[3, 4])
    imported = canfuse.import_files(drive, [table])
    assert [clip.entry.sync for clip in imported.drive.clips] == [None] * 3
    assert (imported.drive.signal_names, imported.drive.span_s) == (["speed_mps"], (0, 1))
    assert Command("sync") in list_controls(imported.warnings[0])


@pytest.mark.parametrize(("expected_s", "match_s"), [(None, None), (1990, 2000), (9000, None)])
def test_repeated_speed_segment_is_resolved_by_expected_offset(expected_s, match_s):
    time_s, rng = np.arange(0, 4000, 0.2), np.random.default_rng(0)
    speed_mps = rng.normal(0, 0.3, len(time_s)).cumsum()
    speed_mps[500:700] = speed_mps[10_000:10_200]
    repeated_segment = canfuse.Signal(
        "", time_s[:200], speed_mps[500:700] + rng.normal(0, 0.02, 200)
    )
    matcher = SignalMatcher(canfuse.Signal("", time_s, speed_mps))
    assert matcher.find_offset_s(repeated_segment, expected_s) == pytest.approx(match_s, abs=0.03)
    unique_segment = canfuse.Signal("", time_s[:200], speed_mps[15_000:15_200])
    assert matcher.find_offset_s(unique_segment, expected_s) == pytest.approx(3000, abs=0.03)


def test_clip_is_aligned_by_speed_unless_speed_is_constant(tmp_path):
    def compute_speed_mps(time_s):
        return 15 + 6 * np.sin(time_s / 3) + 4 * np.sin(time_s**2 / 700)

    time_s = np.arange(0, 200, 0.05)
    write_table(tmp_path / "in.csv", time_s=time_s + 5000, speed_mps=compute_speed_mps(time_s))
    speeds_mps = iter(compute_speed_mps(123.456 + np.arange(200) / 10).tolist())
    write_clip(tmp_path / "a.mp4", [0] * 200, telemetry=lambda _: {4: next(speeds_mps)}, b_frames=0)
    write_clip(tmp_path / "b.mp4", [0] * 200, telemetry=lambda _: {4: 15.0})
    drive = canfuse.import_files("d", [tmp_path]).drive
    assert drive.clips[0].entry.sync.start_s == pytest.approx(5123.456, abs=0.02)
    assert drive.clips[1].entry.sync is None
    assert drive.signal("TESLACAM.speed").time_s[0] == drive.timeline.time_s[0]
    assert canfuse.import_files(drive).drive.manifest == drive.manifest


@pytest.mark.parametrize(
    ("names", "expected_order"),
    [
        ("2024_0504_101630_002F 2024_0504_101530_001F", [1, 0]),
        ("GH010007 GH010008 GH020007", [0, 2, 1]),
    ],
)
def test_clips_are_sorted_in_recording_order(names, expected_order):
    paths = [Path(f"{name}.MP4") for name in names.split()]
    assert sort_clips(paths) == [paths[index] for index in expected_order]


@pytest.mark.parametrize("is_directory_import", [True, False])
@pytest.mark.parametrize("table_format", ["challenge", "interpolated"])
def test_udacity_frames_are_aligned_from_the_start(tmp_path, table_format, is_directory_import):
    timestamps_ns = [1479425441182877835 + 50_000_000 * n + 7_000_000 * (n % 3) for n in range(12)]
    header, row = "frame_id,steering_angle,public", "{0},0.5,1"
    if table_format == "interpolated":
        header = "index,timestamp,width,height,frame_id,filename,angle,torque,speed,lat,long,alt"
        row = "2016-11-17 23:30:41,{0},64,48,{1}_camera,{1}/{0}.jpg,0.5,0.1,20,37.5,-122.3,9"
    rows = [header]
    for camera in ("center", "left"):
        (tmp_path / "set" / camera).mkdir(parents=True)
        for index, timestamp_ns in enumerate(timestamps_ns):
            cv2.imwrite(
                tmp_path / f"set/{camera}/{timestamp_ns}.jpg", np.full((48, 64, 3), 4.0 * index)
            )
            rows += [row.format(timestamp_ns, camera)] * (
                camera == "center" or table_format == "interpolated"
            )
    (tmp_path / "set/log.csv").write_text("\n".join([*rows, ""]))
    (tmp_path / f"set/center/{timestamps_ns[5]}.jpg").write_bytes(b"\xff\xd8\xff")
    imported = canfuse.import_files(
        "d", [tmp_path / "set" / ("" if is_directory_import else "log.csv")]
    )
    drive = imported.drive
    assert imported.warnings == [f"Skipped damaged frames: {timestamps_ns[5]}.jpg."]
    assert decode_frame_indices(drive) == [n for n in range(12) if n != 5]
    np.testing.assert_allclose(
        drive.timeline.time_s, np.delete(timestamps_ns, 5) / 1e9, rtol=0, atol=2e-6
    )
    np.testing.assert_allclose(drive.signal("steering_deg").values, math.degrees(0.5))
