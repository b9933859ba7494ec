"""`estimate_drive` on a simulated dashcam with a wide, tilted lens, and on hostile inputs."""

import json
import shutil

import numpy as np
import pytest
from typer.testing import CliRunner

import canfuse
from canfuse.cli.main import app
from canfuse.estimation.estimate import is_estimate_current, update_estimates
from canfuse.sync.channels import load_channels
from tests.support import run_ffmpeg, write_table
from tests.sync.drives import copy_tracked_motion

CAMERA = canfuse.Camera(horizon=0.42, field_of_view_deg=100, yaw_deg=4, distortion=0.25)
SCENARIO = canfuse.Scenario(30, seed=2, width=320, height=180, frame_rate_hz=10, camera=CAMERA)
NAMES = ["speed_mps", "steering_deg", "yaw_rate_dps"]


@pytest.fixture(scope="module")
def complete(build_once):
    """The drive with every signal logged, aligned at the true offset and estimated."""

    def build_drive(directory):
        files = canfuse.simulate(directory / "car", SCENARIO)
        (clip,) = json.loads((directory / "car/truth.json").read_text())["clips"]
        drive = canfuse.import_files(directory / "drive", files, link=True).drive
        canfuse.estimate_drive(canfuse.pin_clip(drive, clip["start_s"]))

    return canfuse.open_drive(build_once("wide-lens", build_drive) / "drive")


@pytest.fixture
def import_subset(build_once, complete, tmp_path):
    """Return a function that imports the clip with a table of columns, reusing its motion."""

    def import_drive(**columns):
        logs = [write_table(tmp_path / "log.csv", **columns)] if columns else []
        drive = canfuse.import_files("d", [*logs, complete.clips[0].path], link=True).drive
        copy_tracked_motion(build_once, drive, complete.clips)
        return canfuse.pin_clip(drive, complete.timeline.time_s[0]) if columns else drive

    return import_drive


def sample_truth(complete, name):
    return canfuse.resample(complete.signal(name), complete.timeline.time_s, 10)


def compute_relative_rmse(drive, complete, name):
    drive = canfuse.open_drive(drive)
    actual, expected = (
        canfuse.resample(drive.signal(name), drive.timeline.time_s),
        sample_truth(complete, name),
    )
    is_known = np.isfinite(actual)
    assert is_known.mean() > 0.7
    return np.linalg.norm((actual - expected)[is_known]) / np.linalg.norm(expected[is_known])


def run_command(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"])
    return result.exit_code, json.loads(result.stdout)


def test_complete_log_gets_a_calibration_and_no_signal(complete):
    camera = canfuse.get_camera_info(complete)
    assert complete.estimated_signals == []
    assert set(camera.sources.values()) == {"estimated"}
    assert camera.field_of_view_deg == pytest.approx(100, abs=2)
    assert camera.pitch_deg == pytest.approx(CAMERA.compute_pitch_deg(320, 180), abs=0.5)
    assert camera.yaw_deg == pytest.approx(4, abs=0.7)
    assert camera.distortion == pytest.approx(0.25, abs=0.04)
    assert camera.height_m == pytest.approx(1.35, rel=0.12)
    assert "steering_ratio" not in complete.manifest.calibration.steering  # The profile has one.


def test_video_alone_gets_every_signal_and_follows_manual_values(import_subset, complete):
    drive = import_subset()
    status, report = run_command("estimate", drive.directory)
    assert (status, report["signals"]) == (0, NAMES)
    assert report["camera"]["sources"]["height_m"] == "default"
    assert compute_relative_rmse(drive, complete, "yaw_rate_dps") < 0.1
    assert compute_relative_rmse(drive, complete, "speed_mps") < 0.15
    before = {name: canfuse.open_drive(drive).signal(name).values for name in NAMES}

    _, camera = run_command("camera", drive.directory, "--height", 2.7, "--mirrored")
    assert camera["sources"]["height_m"] == "manual"
    assert camera["yaw_deg"] == -report["camera"]["yaw_deg"]
    drive = canfuse.open_drive(drive)
    np.testing.assert_allclose(drive.signal("speed_mps").values, 2 * before["speed_mps"], atol=0.01)
    np.testing.assert_allclose(drive.signal("yaw_rate_dps").values, -before["yaw_rate_dps"])


def test_obd_speed_gives_steering_that_is_no_evidence_for_sync(import_subset, complete):
    time_s, speed_mps = complete.timeline.time_s[::5], sample_truth(complete, "speed_mps")[::5]
    drive = update_estimates(import_subset(time_s=time_s, speed_mps=np.rint(3.6 * speed_mps) / 3.6))
    assert drive.estimated_signals == NAMES[1:]
    assert is_estimate_current(drive)
    assert compute_relative_rmse(drive, complete, "steering_deg") < 0.2
    assert {channel.name for channel in load_channels(drive)} == {"speed", "acceleration"}
    drive = canfuse.nudge_clips(drive, 0.2)
    assert (drive.estimated_signals, is_estimate_current(drive)) == ([], False)


def test_heading_scales_the_yaw_rate_despite_a_wrong_manual_field_of_view(import_subset, complete):
    heading_deg = -np.cumsum(sample_truth(complete, "yaw_rate_dps")) / 10 % 360
    time_s, speed_mps = complete.timeline.time_s + 0.05, sample_truth(complete, "speed_mps")
    drive = import_subset(
        time_s=time_s[::10], heading_deg=heading_deg[::10], speed_mps=speed_mps[::10]
    )
    assert load_channels(drive)[0].name == "yaw rate"
    report = canfuse.estimate_drive(canfuse.set_camera(drive, field_of_view_deg=60))
    assert (report.camera.field_of_view_deg, report.camera.sources["field_of_view_deg"]) == (
        60,
        "manual",
    )
    assert compute_relative_rmse(drive, complete, "yaw_rate_dps") < 0.1


def test_yaw_rate_in_a_wrong_unit_does_not_calibrate(import_subset, complete):
    yaw_rate_dps = 2 * sample_truth(complete, "yaw_rate_dps")
    report = canfuse.estimate_drive(
        import_subset(time_s=complete.timeline.time_s, yaw_rate_dps=yaw_rate_dps)
    )
    assert report.camera.field_of_view_deg == pytest.approx(100, abs=4)
    assert "Check its unit" in report.warnings[0]


def test_reversing_with_an_unsigned_speed_gets_no_steering(complete, tmp_path):
    graph = "[0]trim=0:8[a];[0]trim=4:8,reverse[b];[a][b]concat,setpts=N/10/TB"
    video, time_s = tmp_path / "clip.mp4", np.arange(120) / 10
    run_ffmpeg("-i", complete.clips[0].path, "-lavfi", graph, "-preset", "ultrafast", video)
    log = write_table(
        tmp_path / "log.csv", time_s=time_s, speed_mps=0 * time_s + 5, yaw_rate_dps=0 * time_s + 9
    )
    canfuse.estimate_drive(canfuse.pin_clip(canfuse.import_files("d", [log, video]).drive, 0))
    steering_deg = canfuse.resample(canfuse.open_drive("d").signal("steering_deg"), time_s)
    assert np.isfinite(steering_deg[5:70]).all()
    assert np.isnan(steering_deg[90:115]).all()


def test_log_without_video_gets_steering_except_at_low_speed(tmp_path):
    time_s = np.arange(400) / 20
    speed_mps = np.clip(time_s - 5, 0, 10)
    yaw_rate_dps = np.degrees(speed_mps / 50) + 0.4  # A radius of 50 m, and a gyro bias.
    log = write_table(
        tmp_path / "log.csv", time_s=time_s, speed_mps=speed_mps, yaw_rate_dps=yaw_rate_dps
    )
    assert canfuse.estimate_drive(canfuse.import_files("d", log).drive).signals == ["steering_deg"]
    actual_deg = canfuse.resample(canfuse.open_drive("d").signal("steering_deg"), np.array([6, 18]))
    np.testing.assert_allclose(
        actual_deg, [np.nan, 15 * np.degrees(np.arctan(3.2 / 50))], rtol=1e-3
    )


@pytest.mark.parametrize(
    "source",
    ["color=black:d=4", "smptebars=d=0.2", "color=gray:d=5,noise=alls=60:allf=t", "testsrc2=d=5"],
)
def test_video_without_driving_is_undecided(tmp_path, source):
    run_ffmpeg("-f", "lavfi", "-i", source, "-s", "96x64", "-r", 10, path := tmp_path / "clip.mp4")
    status, report = run_command("estimate", canfuse.import_files("d", path).drive.directory)
    assert (status, report["signals"]) == (3, [])
    assert report["camera"]["sources"]["field_of_view_deg"] == "default"


def test_manual_value_wins_until_it_is_reset(complete, tmp_path):
    drive = shutil.copytree(complete.directory, tmp_path / "drive")
    estimated = canfuse.get_camera(drive)
    assert canfuse.get_camera(canfuse.set_camera(drive, horizon=0.5)).horizon == 0.5  # The default.
    assert canfuse.get_camera(canfuse.set_camera(drive, yaw_deg=1)).horizon == 0.5
    assert canfuse.get_camera(canfuse.set_camera(drive, horizon=None)).yaw_deg == 1
    assert set(run_command("camera", drive, "--reset")[1]["sources"].values()) == {"estimated"}
    assert canfuse.get_camera(drive) == estimated
    with pytest.raises(canfuse.InputError, match="no field height"):
        canfuse.set_camera(drive, height=1)
