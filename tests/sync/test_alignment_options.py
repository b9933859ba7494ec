"""Mirrored video, the options of `sync` and `camera`, and what sync stores."""

import json

import numpy as np
import pytest
from msgspec.structs import replace

import canfuse
from canfuse.cli.analysis import alignment
from canfuse.drive.video.chunks import run_extractors, split_into_chunks
from canfuse.drive.video.orientation import validate_turn_direction
from canfuse.drive.video.thumbnails import THUMBNAIL_EXTRACTOR, Thumbnails
from canfuse.hints import Option, list_controls
from canfuse.ml.steering.data.frames import get_default_frame_extractor
from canfuse.sync import align
from tests.support import run_canfuse, run_ffmpeg, write_table


@pytest.fixture(scope="module")
def mirrored_video(simulated, build_once):
    def write_video(directory):
        directory.mkdir()
        options = ("-vf", "hflip", "-preset", "ultrafast", "-crf", 18)
        run_ffmpeg("-i", simulated.clips[0], *options, directory / "mirrored.mp4")

    return build_once("mirrored", write_video) / "mirrored.mp4"


def write_steering_table(path, drive):
    steering = drive.signal("steering_deg")
    speed_mps = canfuse.resample(drive.signal("speed_mps"), steering.time_s)
    columns = {"steering_deg": steering.values, "speed_mps": np.nan_to_num(speed_mps)}
    return write_table(path, time_s=steering.time_s, **columns)


def read_first_frame(drive):
    with drive.clips[0].open() as reader:
        return reader.read(0).to_rgb(160, 90)


def test_reversed_turns_raise_until_the_user_resolves_them(
    import_tracked, aligned, mirrored_video, tmp_path
):
    table = write_steering_table(tmp_path / "log.csv", aligned)
    report = canfuse.sync_drive(import_tracked(table, mirrored_video))
    assert Option("mirrored") in list_controls(report.warnings[0])
    drive = canfuse.open_drive("d")
    with pytest.raises(canfuse.InputError) as raised:
        validate_turn_direction(drive)
    expected_options = {Option("mirrored"), Option("map", "steering_deg=-steering_deg")}
    assert expected_options <= set(list_controls(raised.value.args[0]))
    with pytest.raises(canfuse.InputError, match="opposite direction"):
        canfuse.train(drive, "m", recipe=canfuse.Recipe(max_steps=1))

    flipped = canfuse.set_camera(drive, canfuse.Camera(mirrored=True))
    validate_turn_direction(flipped)
    np.testing.assert_array_equal(read_first_frame(flipped), read_first_frame(drive)[:, ::-1])
    run_extractors(
        split_into_chunks(drive.clips[0])[:1], THUMBNAIL_EXTRACTOR, "", canfuse.Progress()
    )
    assert Thumbnails(drive.clips[0]).find_thumbnail(0) is not None
    assert Thumbnails(flipped.clips[0]).find_thumbnail(0) is None

    negated = canfuse.import_files("d", mapping={"steering_deg": "-steering_deg"}).drive
    with pytest.raises(canfuse.InputError) as raised:
        validate_turn_direction(negated)
    assert Option("no-mirrored") in list_controls(raised.value.args[0])
    validate_turn_direction(canfuse.set_camera(negated, canfuse.Camera()))


def test_wheel_speeds_prove_that_the_video_is_mirrored(import_tracked, simulated, mirrored_video):
    report = canfuse.sync_drive(import_tracked(simulated.log, mirrored_video))
    assert abs(report.clips[0].start_s - simulated.truth["clips"][0]["start_s"]) < 0.02
    assert "wheel speeds" in report.warnings[0]
    assert Option("no-mirrored") in list_controls(report.warnings[0])
    drive = canfuse.open_drive("d")
    assert drive.manifest.camera.mirrored
    validate_turn_direction(drive)
    canfuse.sync_drive(canfuse.set_camera(drive, canfuse.Camera()))
    assert not canfuse.open_drive("d").manifest.camera.mirrored


def test_frames_after_lost_time_near_the_end_leave_the_timeline(simulated, tmp_path):
    drop_filter = "select='not(between(n,380,409))',setpts=N/10/TB"
    run_ffmpeg(
        "-i", simulated.clips[0], "-vf", drop_filter, "-preset", "ultrafast", tmp_path / "a.mp4"
    )
    drive = canfuse.import_files("d", [simulated.log, tmp_path / "a.mp4"]).drive
    (result,) = canfuse.sync_drive(drive).clips
    assert "not aligned from" in result.summary
    assert 320 < canfuse.open_drive("d").timeline.frame_index.max() < 380


def test_refuted_sync_is_removed(import_tracked, aligned, simulated, tmp_path):
    yaw_rate = aligned.signal("yaw_rate_dps")
    time_s = yaw_rate.time_s * (1 + 3e-3)
    table = write_table(tmp_path / "log.csv", time_s=time_s, yaw_rate_dps=yaw_rate.values)
    drive = import_tracked(table, simulated.clips[0])
    sync = aligned.clips[0].entry.sync
    drive = drive.update_manifest(
        lambda manifest: replace(manifest, clips=(replace(manifest.clips[0], sync=sync),))
    )
    assert canfuse.sync_drive(drive).status == "undecided"
    assert canfuse.open_drive("d").clips[0].entry.sync is None


def test_matcher_version_invalidates_cached_alignment(drive, monkeypatch):
    plot_path = canfuse.sync_drive(drive).picture
    assert canfuse.sync_drive(drive).picture == plot_path
    monkeypatch.setattr(align, "MATCHER_VERSION", align.MATCHER_VERSION + 1)
    assert canfuse.sync_drive(drive).picture != plot_path


@pytest.mark.parametrize(
    ("options", "expected_option"),
    [
        ({"video_time_s": 3.0}, "--at"),
        ({"clip": "1"}, "--clip"),
        ({"auto": True, "start": "+1"}, "--auto"),
        ({"auto": True, "nudge": 1.0}, "--auto"),
    ],
)
def test_option_without_effect_raises(options, expected_option):
    with pytest.raises(canfuse.InputError, match=expected_option):
        alignment.run_sync_command("d", **options)


def test_video_time_outside_the_clip_raises(drive):
    with pytest.raises(canfuse.InputError, match="lies outside") as raised:
        align.pin_clip(drive, drive.span_s[0] + 60, video_time_s=50)
    assert list_controls(raised.value.message) == [Option("at", "50")]


def test_prepare_fills_the_frame_cache_of_an_aligned_drive(drive):
    alignment.run_sync_command(str(drive.directory), prepare="dave2")
    extractor = get_default_frame_extractor(drive, "dave2")
    assert all(
        extractor.is_cached(chunk) for clip in drive.clips for chunk in split_into_chunks(clip)
    )


def test_camera_command_sets_mirrored(drive):
    assert json.loads(run_canfuse("camera", drive.directory, "--mirrored", "--json").stdout)[
        "mirrored"
    ]
    assert canfuse.open_drive(drive.directory).manifest.camera.mirrored
