import json

import numpy as np
import pytest
from msgspec.structs import replace

import canfuse
from canfuse.drive.video.clips import Clip
from canfuse.drive.video.clock_mapping import ClockMapping
from canfuse.drive.video.thumbnails import Thumbnails
from canfuse.ml.steering.data.frames import get_default_frame_extractor
from canfuse.odometry.motion import measure_clips
from canfuse.progress import Progress
from canfuse.sync.align import nudge_clips, pin_clip
from canfuse.sync.channels import load_channels
from canfuse.sync.search.correlation import OffsetCorrelator
from canfuse.sync.search.matching import match_clips
from tests.support import get_shared_path, run_ffmpeg, write_table

KITTI_START_S = 1317384041.237
UDACITY_START_S = 1479425441.183


@pytest.fixture
def import_and_sync(import_tracked):
    return lambda *paths, **options: canfuse.sync_drive(import_tracked(*paths, **options))


def test_sync_drive_matches_simulated_ground_truth(aligned, simulated):
    report = canfuse.sync_drive(aligned)
    assert (report.status, report.warnings) == ("aligned", [])
    for clip, clip_truth in zip(report.clips, simulated.truth["clips"], strict=True):
        assert abs(clip.start_s - clip_truth["start_s"]) < min(clip.uncertainty_s, 0.01)
    np.testing.assert_allclose(report.stops, simulated.truth["stops"], rtol=0, atol=0.2)
    assert report.picture.read_bytes().startswith(b"\x89PNG")


def test_sync_drive_aligns_kitti_from_can_log(import_and_sync):
    directory = get_shared_path("drives/kitti-07")
    report = import_and_sync(directory / "can.log", directory / "video.mp4", vehicle="toyota")
    assert abs(report.clips[0].start_s - KITTI_START_S) < 0.015
    np.testing.assert_allclose(np.subtract(report.stops, KITTI_START_S), [[68.9, 74.2]], atol=0.4)


def test_sync_drive_aligns_kitti_from_quantized_speed(import_and_sync, tmp_path):
    directory = get_shared_path("drives/kitti-07")
    table = np.genfromtxt(directory / "signals.csv", delimiter=",", names=True)
    time_s = np.arange(table["time_s"][0], table["time_s"][-1], 0.5)
    speed_mps = np.rint(3.6 * np.interp(time_s, table["time_s"], table["speed_mps"])) / 3.6
    log = write_table(tmp_path / "obd.csv", time_s=time_s, speed_mps=speed_mps)
    (clip,) = import_and_sync(log, directory / "video.mp4").clips
    assert abs(clip.start_s - KITTI_START_S) < min(clip.uncertainty_s, 0.05)


def test_speed_only_search_matches_true_stop_and_rejects_similar_stop(
    import_tracked, aligned, tmp_path
):
    scenario = canfuse.Scenario(60, seed=1, width=320, height=180, frame_rate_hz=10)
    log, video = canfuse.simulate(tmp_path / "car", scenario)
    (truth,) = json.loads((tmp_path / "car/truth.json").read_text())["clips"]
    matching_drive = canfuse.import_files("own", log).drive
    for drive, expected_s in (
        (matching_drive, pytest.approx(truth["start_s"], abs=0.1)),
        (aligned, None),
    ):
        time_s = np.arange(*drive.span_s, 0.5)[1:-1]
        speed_mps = np.rint(3.6 * canfuse.resample(drive.signal("speed_mps"), time_s)) / 3.6
        table = write_table(tmp_path / f"{drive.name}.csv", time_s=time_s, speed_mps=speed_mps)
        speed_only_drive = import_tracked(table, video, name=f"speed-{drive.name}")
        clips = measure_clips(speed_only_drive.clips, (), Progress())
        correlator = OffsetCorrelator(load_channels(speed_only_drive))
        (segment,) = match_clips(clips, correlator, Progress())
        assert segment.offset_s == expected_s
        # One minute of speed is too little evidence against a time warp.
        assert canfuse.sync_drive(speed_only_drive).status == "undecided"


def test_sync_drive_aligns_udacity_from_steering(import_and_sync):
    directory = get_shared_path("drives/udacity-hills")
    (clip,) = import_and_sync(directory / "signals.csv", directory / "video.mp4").clips
    assert abs(clip.start_s - UDACITY_START_S) < 0.05
    assert abs(clip.start_s + 200 * clip.rate - (UDACITY_START_S + 200.035)) < 0.05


def test_mismatched_log_is_undecided(import_and_sync, simulated):
    report = import_and_sync(simulated.log, get_shared_path("drives/kitti-07/video.mp4"))
    assert (report.status, report.clips[0].start_s) == ("undecided", None)


def test_repeated_log_is_undecided_with_both_candidates(
    import_and_sync, aligned, simulated, tmp_path
):
    yaw = aligned.signal("yaw_rate_dps")
    repeated_columns = {
        "time_s": np.append(yaw.time_s, yaw.time_s + 200),
        "yaw_rate_dps": np.tile(yaw.values, 2),
    }
    (clip,) = import_and_sync(
        write_table(tmp_path / "twice.csv", **repeated_columns), simulated.clips[0]
    ).clips
    assert clip.status == "undecided"
    estimated_s = sorted(
        candidate.start_s - simulated.truth["clips"][0]["start_s"]
        for candidate in clip.candidates[:2]
    )
    np.testing.assert_allclose(estimated_s, [0, 200], atol=0.15)


def test_dropped_frames_become_a_jump(import_and_sync, tmp_path):
    directory = get_shared_path("drives/kitti-07")
    drop_filter = "select='between(n,0,499)+between(n,530,699)',setpts=N*0.10379997/TB"
    options = ("-fps_mode", "passthrough", "-enc_time_base", "1/90000", "-preset", "ultrafast")
    run_ffmpeg("-i", directory / "video.mp4", "-vf", drop_filter, *options, tmp_path / "short.mp4")
    (clip,) = import_and_sync(directory / "signals.csv", tmp_path / "short.mp4").clips
    assert abs(clip.start_s - KITTI_START_S) < 0.03
    ((time_s, dropped_s),) = clip.jumps
    assert (time_s, dropped_s) == (pytest.approx(51.9, abs=2), pytest.approx(3.114, abs=0.04))


def test_manual_mapping_persists_unless_forget_manual(drive):
    estimated_s = drive.clips[0].entry.sync.start_s
    pin_clip(drive, estimated_s + 10.5, video_time_s=10)
    nudge_clips(drive, 0.25, clip="clip-001.mp4")
    clip = canfuse.sync_drive(drive).clips[0]
    assert (clip.method, clip.start_s - estimated_s) == ("manual", pytest.approx(0.75, abs=0.002))
    assert canfuse.sync_drive(drive, forget_manual=True).clips[0].start_s == estimated_s


def test_undecided_sync_preserves_stored_mapping(simulated, tmp_path):
    constant_table = write_table(
        tmp_path / "flat.csv", time_s=np.arange(99), speed_mps=np.zeros(99)
    )
    drive = pin_clip(canfuse.import_files("d", [constant_table, simulated.clips[0]]).drive, 5.0)
    (clip,) = canfuse.sync_drive(drive, forget_manual=True).clips
    assert (clip.status, clip.start_s) == ("undecided", 5.0)


def test_sync_drive_measures_camera_delay(drive, simulated):
    def mark_as_recorded(manifest):
        clips = [
            replace(clip, captured_s=time_s, sync=ClockMapping(start_s=time_s, method="recorded"))
            for clip, clip_truth in zip(manifest.clips, simulated.truth["clips"], strict=True)
            for time_s in [clip_truth["start_s"] + 0.18]
        ]
        return replace(manifest, clips=tuple(clips))

    report = canfuse.sync_drive(drive.update_manifest(mark_as_recorded))
    assert [clip.camera_delay_s for clip in report.clips] == pytest.approx([0.18, 0.18], abs=0.01)


def test_single_decode_caches_motion_thumbnails_and_training_frames(simulated, monkeypatch):
    drive = canfuse.import_files("d", [simulated.log, simulated.clips[1]], link=True).drive
    canfuse.sync_drive(drive, also=[get_default_frame_extractor(drive, "dave2")])
    monkeypatch.delattr(Clip, "open")
    assert Thumbnails(drive.clips[0]).find_thumbnail(300).shape == (90, 160, 3)
    model = canfuse.train(drive, "m", arch="dave2", recipe=canfuse.Recipe(max_steps=1))
    assert model.metadata.split.train_frames > 300


def test_clip_after_recording_gap_is_aligned_independently(import_and_sync, tmp_path):
    degradations = {"save_gap_s": 203, "dropped_share": 0.02, "doubled_share": 0.02, "bonnet": True}
    scenario = canfuse.Scenario(
        60, 8, width=320, height=180, frame_rate_hz=10, clip_s=30, **degradations
    )
    report = import_and_sync(*canfuse.simulate(tmp_path / "car", scenario))
    truth = json.loads((tmp_path / "car/truth.json").read_text())["clips"]
    estimated_s = [clip.start_s for clip in report.clips]
    np.testing.assert_allclose(estimated_s, [clip["start_s"] for clip in truth], rtol=0, atol=0.02)


def test_short_last_clip_is_aligned_only_if_contiguous(import_and_sync, simulated, tmp_path):
    start_s = simulated.truth["clips"][1]["start_s"]
    for name, skip_s, expected_s in (
        ("next", 0, pytest.approx(start_s, abs=0.02)),
        ("later", 20, None),
    ):
        run_ffmpeg("-ss", skip_s, "-i", simulated.clips[1], "-t", 2.5, tmp_path / f"{name}.mp4")
        files = [simulated.log, simulated.clips[0], tmp_path / f"{name}.mp4"]
        report = import_and_sync(*files, name=name)
        assert report.clips[1].start_s == expected_s


def test_log_with_clock_step_raises_input_error(import_tracked, simulated, tmp_path):
    time_s = np.append(np.arange(600), 17e9 + np.arange(600)) / 10
    table = write_table(tmp_path / "log.csv", time_s=time_s, yaw_rate_dps=np.sin(time_s))
    drive = import_tracked(table, simulated.clips[0])
    with pytest.raises(canfuse.InputError, match=r"spans 19,676 days.*clock was set"):
        canfuse.sync_drive(drive)


def test_sync_drive_aligns_thunderhill_despite_repeated_laps(import_and_sync, tmp_path):
    directory = get_shared_path("drives/thunderhill")
    run_ffmpeg("-i", directory / "video.mp4", "-t", 150, "-c", "copy", tmp_path / "lap.mp4")
    (clip,) = import_and_sync(directory / "signals.csv", tmp_path / "lap.mp4").clips
    assert (clip.status, clip.jumps) == ("aligned", ())
    assert abs(clip.start_s) < clip.uncertainty_s < 0.15
    assert sum(end_s - begin_s for begin_s, end_s in clip.unverified_s) < 14
