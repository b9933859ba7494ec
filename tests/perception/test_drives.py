import json

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import canfuse
from canfuse.cli.main import app
from canfuse.drawing.objects import blur_objects, draw_objects
from canfuse.drive.objects import OBJECTS_FILE, load_frame_objects
from canfuse.drive.scene import load_scene, summarize_tracks
from canfuse.errors import CancelledError, InputError
from canfuse.labels.traffic import suggest_traffic_labels
from canfuse.playback.renderer import Playback
from tests.perception.conftest import (
    CAMERA,
    FRAME_COUNT,
    RATE_HZ,
    get_car_distance_m,
    render_frame,
    write_video,
)
from tests.support import run_ffmpeg


def test_boxes_hold_one_track_per_object_across_chunks(perceived_directory):
    boxes = pl.read_csv(perceived_directory.with_name("boxes.csv"))
    header = "frame_index,track_id,category,left,top,right,bottom,distance_m,state"
    assert boxes.columns == header.split(",")
    tracks = {track["category"][0]: track for track in boxes.partition_by("track_id")}
    assert boxes["track_id"].n_unique() == len(tracks) == 3
    assert tracks["car"]["frame_index"].to_list() == list(range(FRAME_COUNT))
    expected_m = get_car_distance_m(np.arange(FRAME_COUNT) / RATE_HZ)
    np.testing.assert_allclose(tracks["car"]["distance_m"], expected_m, rtol=0.1)
    assert tracks["pedestrian"]["distance_m"].median() == pytest.approx(9, rel=0.07)
    assert tracks["traffic_light"]["state"].gather([20, 100]).to_list() == ["red", "green"]


def test_results_become_estimated_tracks_signals_and_lights(perceived):
    assert {"lead_distance_m", "time_headway_s"} <= set(perceived.estimated_signals)
    lead, headway = map(perceived.signal, ("lead_distance_m", "time_headway_s"))
    np.testing.assert_allclose(lead.values, get_car_distance_m(lead.time_s), rtol=0.1)
    np.testing.assert_allclose(headway.values, lead.values / 12, atol=0.01)
    summary, scene = summarize_tracks(perceived), load_scene(perceived)
    assert (summary.count, summary.estimated_count) == (2, 2)
    agents = scene.get_agents(2.0, np.zeros(1))
    car_m = agents.poses.position_m[agents.rows["length_m"].argmax()]
    assert car_m == pytest.approx(0.5 + get_car_distance_m(2) + 2.25 - 0.6j, abs=1)
    assert [scene.get_perceived_light(time_s)[1] for time_s in (1, 5)] == ["red", "green"]
    assert scene.get_perceived_light(20) is None
    tags = {label.tag for label in suggest_traffic_labels(perceived)}
    assert tags == {"close following", "pedestrian ahead"}


def test_camera_change_makes_results_stale_and_repeats_no_detection(perceived, stubs):
    before_m = perceived.signal("lead_distance_m").values
    drive = canfuse.set_camera(perceived, field_of_view_deg=100)
    assert "lead_distance_m" not in drive.signal_names
    assert not len(canfuse.load_tracks(drive))
    boxes = load_frame_objects(drive).get_boxes(drive.clips[0], 5)
    assert np.isnan(boxes.distance_m).tolist() == [True] * 3
    canfuse.perceive_drive(drive, device="cpu")
    assert stubs.image_count == 0
    assert (canfuse.open_drive(drive).signal("lead_distance_m").values < 0.6 * before_m).all()


def test_cancelled_run_resumes(clip_path, tmp_path, stubs, monkeypatch):
    def cancel_at_green_light(self, images):
        if (images[0][..., 1] > 220).any():
            raise CancelledError
        return detect_objects(self, images)

    drive = canfuse.set_camera(canfuse.import_files(tmp_path / "drive", [clip_path]).drive, CAMERA)
    detect_objects = stubs.detect_objects
    with monkeypatch.context() as patch:
        patch.setattr(stubs, "detect_objects", cancel_at_green_light)
        with pytest.raises(CancelledError):
            canfuse.perceive_drive(drive, device="cpu")
    assert not (drive.directory / OBJECTS_FILE).exists()
    stubs.image_count = 0
    report = canfuse.perceive_drive(drive, device="cpu")
    assert 0 < stubs.image_count <= 13 - 4
    assert report.signals == ["lead_distance_m"]


def test_measured_track_gives_the_range_and_is_not_duplicated(perceived, tmp_path):
    time_s = np.arange(0, 6, 0.1)
    measured_m = 1.25 * get_car_distance_m(time_s)
    table = {"time_s": time_s, "id": 7, "ahead_m": measured_m + 2.75, "left_m": -0.6}
    pl.DataFrame(table).write_csv(tmp_path / "tracks.csv")
    drive = canfuse.import_files(perceived.directory, [tmp_path / "tracks.csv"]).drive
    canfuse.perceive_drive(drive, device="cpu")
    drive = canfuse.open_drive(drive)
    np.testing.assert_allclose(
        drive.signal("lead_distance_m").values[:59], measured_m[:59], atol=0.2
    )
    summary = summarize_tracks(drive)
    assert (summary.count, summary.estimated_count) == (2, 1)


def test_mirrored_drive_writes_boxes_in_the_pixels_of_the_file(
    perceived_directory, perceived, tmp_path
):
    drive = canfuse.set_camera(perceived, mirrored=True)
    canfuse.perceive_drive(drive, boxes=tmp_path / "boxes.csv", device="cpu")
    actual, expected = (
        pl.read_csv(directory / "boxes.csv").filter(category="car")["left"]
        for directory in (tmp_path, perceived_directory.parent)
    )
    np.testing.assert_allclose(actual, expected, atol=2)


@pytest.mark.parametrize("frame_count", [1, 12])
def test_video_without_objects(tmp_path, stubs, frame_count):
    run_ffmpeg(
        "-f", "lavfi", "-i", "color=gray:64x48", "-frames:v", frame_count, tmp_path / "a.mp4"
    )
    drive = canfuse.import_files(tmp_path / "drive", [tmp_path / "a.mp4"]).drive
    report = canfuse.perceive_drive(drive, boxes=tmp_path / "boxes.csv", device="cpu")
    assert (report.tracks, report.signals) == ({}, [])
    assert len((tmp_path / "boxes.csv").read_text().splitlines()) == 1
    assert suggest_traffic_labels(drive) == []
    assert not len(load_scene(canfuse.open_drive(drive)).tracks)


def test_unaligned_clip_gives_boxes_only(clip_path, tmp_path, stubs):
    write_video(tmp_path / "clip.mp4", range(10))
    files = [clip_path.with_name("speed.csv"), tmp_path / "clip.mp4"]
    drive = canfuse.set_camera(canfuse.import_files(tmp_path / "drive", files).drive, CAMERA)
    report = canfuse.perceive_drive(drive, device="cpu")
    assert (report.tracks["car"], report.signals) == (1, [])
    assert "Unaligned clips" in report.warnings[0]
    assert not len(canfuse.load_tracks(drive))


def test_blur_and_drawing_change_only_the_objects(perceived):
    objects = load_frame_objects(perceived).get_boxes(perceived.clips[0], 61)
    original = render_frame(61 / RATE_HZ)
    original[::2, ::2] = 255
    blurred, drawn = original.copy(), original.copy()
    blur_objects(blurred, objects)
    draw_objects(drawn, objects)
    for category, box in zip(objects.categories, objects.boxes, strict=True):
        left, top, right, bottom = np.rint(box * (320, 180, 320, 180)).astype(int)
        steps = np.abs(np.diff(blurred[top:bottom, left:right].astype(int), axis=1))
        assert (steps.max() < 30) == (category != "traffic_light")
        assert (drawn[bottom, left:right] != original[bottom, left:right]).any()
    assert (blurred[140:] == original[140:]).all()


def test_playback_draws_and_blurs_on_request(perceived):
    with Playback(perceived) as playback:
        images = []
        for flags in ((False, False), (True, False), (False, True)):
            playback.shows_objects, playback.blurs_objects = flags
            images.append(playback.render(40, 320, 180).tobytes())
    assert len(set(images)) == 3


def test_results_of_selected_settings_are_replaced_only_on_request(perceived):
    canfuse.perceive_drive(perceived, detection_rate_hz=2, device="cpu")
    with pytest.raises(InputError, match="detection_rate_hz=2"):
        canfuse.perceive_drive(perceived, device="cpu")
    assert canfuse.perceive_drive(perceived, device="cpu", overwrite=True).tracks["car"] == 1


def test_track_continues_into_the_next_clip(tmp_path, stubs):
    paths = [tmp_path / f"part{index}.mp4" for index in range(2)]
    for index, path in enumerate(paths):
        write_video(path, range(index * RATE_HZ, (index + 1) * RATE_HZ))
    drive = canfuse.import_files(tmp_path / "drive", paths).drive
    canfuse.perceive_drive(drive, boxes=tmp_path / "boxes.csv", device="cpu")
    car = pl.read_csv(tmp_path / "boxes.csv").filter(category="car")
    assert car["frame_index"].to_list() == list(range(2 * RATE_HZ))
    assert car["track_id"].n_unique() == 1


def test_corrupt_objects_file_is_ignored(perceived):
    (perceived.directory / OBJECTS_FILE).write_bytes(b"PAR1")
    assert load_frame_objects(perceived) is None
    assert not len(canfuse.load_tracks(perceived))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"detection_rate_hz": float("nan")}, "from 1 to 10"),
        ({"left_hand_traffic": True}, "requires `pose_model`"),
        ({"detector": ""}, "must not be empty"),
        ({"boxes": "drive/drive.json", "overwrite": True}, r"\.csv file"),
        ({"boxes": "drive/raw/speed.csv", "overwrite": True}, "raw inputs"),
        ({"boxes": "existing.csv"}, "already exists"),
    ],
)
def test_invalid_arguments_are_refused(perceived, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "existing.csv").write_text("a")
    with pytest.raises(InputError, match=message):
        canfuse.perceive_drive(perceived, **arguments)


def test_command_reports_and_removes(perceived):
    command = ["perceive", str(perceived.directory)]
    report = json.loads(CliRunner().invoke(app, [*command, "--device", "cpu", "--json"]).stdout)
    assert report["tracks"] == {"car": 1, "pedestrian": 1, "traffic_light": 1}
    assert CliRunner().invoke(app, [*command, "--remove"]).exit_code == 0
    drive = canfuse.open_drive(perceived)
    assert not drive.estimated_signals
    assert not len(canfuse.load_tracks(drive))


def test_missing_field_of_view_is_estimated(perceived, monkeypatch):
    def set_field_of_view(drive, progress):
        return canfuse.set_camera(drive, field_of_view_deg=CAMERA.field_of_view_deg)

    monkeypatch.setattr("canfuse.perception.drives.update_estimates", set_field_of_view)
    monkeypatch.setattr("canfuse.perception.drives.is_estimate_needed", lambda _: False)
    drive = canfuse.set_camera(perceived, field_of_view_deg=None)
    report = canfuse.perceive_drive(drive, device="cpu")
    assert (report.signals, report.warnings) == (["lead_distance_m", "time_headway_s"], [])


def test_unknown_field_of_view_gives_boxes_without_distances(perceived, stubs, tmp_path):
    drive = canfuse.set_camera(perceived, field_of_view_deg=None)
    report = canfuse.perceive_drive(drive, boxes=tmp_path / "boxes.csv", device="cpu")
    assert "field of view is unknown" in report.warnings[0]
    boxes = pl.read_csv(tmp_path / "boxes.csv")
    assert boxes["distance_m"].null_count() == len(boxes) > 0
    drive = canfuse.open_drive(drive)
    assert "lead_distance_m" not in drive.signal_names
    assert not len(canfuse.load_tracks(drive))
