"""Other cameras, sound, gauges and labels in exported videos."""

import shutil

import av
import numpy as np
import pytest
from typer.testing import CliRunner

import canfuse
from canfuse.cli.main import app
from canfuse.drive.video.other_cameras import load_other_cameras
from tests.support import run_ffmpeg, write_clip, write_table

TIME_S = np.arange(0, 8, 0.05)
SAMPLE_RATE_HZ = 48_000


pytestmark = pytest.mark.usefixtures("without_estimate")


def import_clips(directory, clips, **columns):
    """Import `clips` with a log, and align the forward ones at 0 s, 3 s and so on."""
    table = write_table(directory / "log.csv", time_s=TIME_S, speed_mps=10 + TIME_S, **columns)
    drive = canfuse.import_files(directory / "drive", [table, *clips]).drive
    for rank, clip in enumerate(drive.clips):
        canfuse.pin_clip(drive, 3 * rank, clip=clip.name)
    return canfuse.open_drive(drive.directory)


def read_images(path):
    with av.open(path) as container:
        return np.array([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])


@pytest.fixture
def two_camera_drive(tmp_path, build_once):
    """The rear camera counts down while the front one counts up, and lacks the second clip."""
    clips = {
        "20240504_101500_F.mp4": range(30),
        "20240504_101501_R.mp4": range(60, 30, -1),
        "20240504_101503_F.mp4": range(30, 60),
    }

    def build_drive(directory):
        directory.mkdir()
        import_clips(directory, [write_clip(directory / k, v) for k, v in clips.items()])

    source = build_once("two_camera_export", build_drive) / "drive"
    return canfuse.open_drive(shutil.copytree(source, tmp_path / "drive"))


def test_grid_shows_simultaneous_frames_and_reports_missing_ones(two_camera_drive, tmp_path):
    result = canfuse.export_drive(
        two_camera_drive, tmp_path / "grid.mp4", layout="grid", start_s=1.95, end_s=4.05
    )
    images = read_images(result.file)
    assert images.shape == (21, 240, 640, 3)
    np.testing.assert_allclose(images[:, 200, 160, 1] / 4, range(20, 41), atol=1)
    np.testing.assert_allclose(images[:10, 200, 480, 1] / 4, range(40, 30, -1), atol=1)
    assert images[-1, 200, 480, 1] < 40
    assert any(text.startswith("Camera 'rear' has no video") for text in result.warnings)


def test_command_shows_an_inset_for_a_label(two_camera_drive, tmp_path):
    label = canfuse.add_label(two_camera_drive, "turn", 0.45, 0.95)
    path = tmp_path / "pip.mp4"
    command = ("export", two_camera_drive.directory, path, "--cameras", "Rear", "--label", label.id)
    assert CliRunner().invoke(app, list(map(str, command))).exit_code == 0
    images = read_images(path)
    np.testing.assert_allclose(images[:, 300, 100, 1] / 4, range(5, 10), atol=1)
    np.testing.assert_allclose(images[:, 90, 550, 1] / 4, range(55, 50, -1), atol=1)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["front.mp4", "rear.mp4"], ("rear.mp4", 25)),
        (["0007_front.mp4", "0006_rear.mp4", "0007_rear.mp4"], ("0007_rear.mp4", 25)),
        (["20240504_101500_F.mp4", "20240504_101502_R.mp4"], ("20240504_101502_R.mp4", 5)),
        (["20240504_101500_F.mp4", "20240504_111500_R.mp4"], None),
        (["0007_front.mp4", "0008_rear.mp4"], None),
    ],
)
def test_other_clip_is_paired_by_its_name(tmp_path, names, expected):
    clips = [write_clip(tmp_path / name, range(rank, rank + 30)) for rank, name in enumerate(names)]
    drive = import_clips(tmp_path, clips)
    match = load_other_cameras(drive)["rear"].find_frame(drive.clips[0], 2.5)
    assert (match and (match[0].name, match[1])) == expected


def test_unreadable_other_clip_is_a_warning(two_camera_drive, tmp_path):
    drive = two_camera_drive
    drive.inputs.resolve_path(drive.manifest.other_clips[0].file).unlink()
    result = canfuse.export_drive(drive, tmp_path / "o.mp4", cameras="all", end_s=0.3)
    assert any("101501_R" in text for text in result.warnings)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("o.mp4", {"gauges": ["map"]}, "location"),
        ("o.mp4", {"gauges": ["boost"]}, "g-meter"),
        ("o.mp4", {"cameras": ["roof"]}, "front, rear"),
        ("o.mp4", {"speed_unit": "mph"}, "without the overlay"),
        ("o.mp4", {"blur": True}, "perceive"),
        ("o.mp4", {"blur": True, "layout": "grid"}, "only the forward camera"),
        ("o.mp4", {"label": 7}, "no label"),
        ("o.mcap", {"blur": True}, "anything but an MP4"),
        ("o.csv", {"sound": True}, "anything but an MP4"),
    ],
)
def test_unusable_option_is_refused(two_camera_drive, tmp_path, name, options, message):
    with pytest.raises(canfuse.InputError) as raised:
        canfuse.export_drive(two_camera_drive, tmp_path / name, **options)
    assert message in f"{raised.value} {raised.value.hint}"
    assert not (tmp_path / name).exists()


def test_named_gauge_without_signal_is_a_warning(two_camera_drive, tmp_path):
    result = canfuse.export_drive(
        two_camera_drive, tmp_path / "o.mp4", gauges=["speed", "RPM"], end_s=0.1
    )
    assert result.warnings == ["drive has no signal for these gauges: rpm."]


@pytest.mark.parametrize(("suffix", "overlay"), [(".mp4", False), (".ts", True)])
def test_sound_is_exported_only_if_requested_and_stays_in_sync(tmp_path, suffix, overlay):
    """Each of two clips has a tone from 0.5 to 1 s, and from 2 to 2.5 s."""
    tone = "aevalsrc='0.5*sin(2000*t)*(between(t,0.5,1)+between(t,2,2.5))':s=44100:d=3"
    clips = [tmp_path / f"{rank}{suffix}" for rank in range(2)]
    for rank, clip in enumerate(clips):
        video = write_clip(tmp_path / "silent.mp4", range(30 * rank, 30 * rank + 30))
        run_ffmpeg("-i", video, "-f", "lavfi", "-i", tone, "-c:v", "copy", "-c:a", "aac", clip)
    drive = import_clips(tmp_path, clips)
    options = {"overlay": overlay, "start_s": 2.15}
    path = canfuse.export_drive(drive, tmp_path / "mute.mp4", end_s=2.35, **options).file
    with av.open(path) as container:
        assert not container.streams.audio
    path = canfuse.export_drive(drive, tmp_path / "o.mp4", end_s=4.45, sound=True, **options).file
    with av.open(path) as container:
        samples = np.concatenate([frame.to_ndarray()[0] for frame in container.decode(audio=0)])
    assert len(samples) / SAMPLE_RATE_HZ == pytest.approx(2.3, abs=0.05)
    is_loud = np.abs(samples[: 2 * SAMPLE_RATE_HZ]).reshape(200, -1).max(axis=1) > 0.1
    edges_s = (np.flatnonzero(np.diff(is_loud)) + 1) / 100
    np.testing.assert_allclose(edges_s, [0.3, 1.3, 1.8], atol=0.021)


def test_sound_of_silent_clips_is_a_warning(two_camera_drive, tmp_path):
    result = canfuse.export_drive(two_camera_drive, tmp_path / "o.mp4", sound=True)
    assert any("no sound" in text for text in result.warnings)
