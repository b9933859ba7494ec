import cv2
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from canfuse.labels.traffic import _detect_cut_ins
from canfuse.perception.boxes import compute_iou
from canfuse.perception.detections import LABELS, OBSERVATION_DTYPE, select_objects
from canfuse.perception.linking import _confirm_tracks
from canfuse.perception.ranging import Bearings, GroundModel, estimate_distance_m, fit_local_lines
from canfuse.perception.tracker import Tracker
from canfuse.scene.lane import compute_path_offset_m
from canfuse.scene.objects import CATEGORIES, CATEGORY_NAMES
from canfuse.scene.poses import Odometry, Poses
from canfuse.scene.tracks import Tracks
from canfuse.signals.series import Signal


def select_categories(*detections):
    queries = np.zeros((len(detections), 4 + len(LABELS)))
    for query, (label, confidence, box) in zip(queries, detections, strict=True):
        query[:4], query[4 + list(LABELS).index(label)] = box, confidence
    return sorted(CATEGORY_NAMES[index] for index in select_objects(queries, 0, 1)["category"])


def test_selection_merges_riders_and_drops_duplicates_parked_bicycles_and_the_bonnet():
    assert select_categories(
        ("pedestrian", 0.9, (0.10, 0.40, 0.16, 0.56)),
        ("cyclist", 0.6, (0.08, 0.48, 0.18, 0.60)),
        ("cyclist", 0.9, (0.80, 0.48, 0.90, 0.60)),
        ("car", 0.9, (0.40, 0.40, 0.60, 0.60)),
        ("truck", 0.5, (0.41, 0.40, 0.60, 0.61)),
        ("pedestrian", 0.7, (0.43, 0.43, 0.48, 0.49)),
        ("car", 0.9, (0.0, 0.8, 1.0, 1.0)),
    ) == ["car", "cyclist", "occupant"]


def test_tracker_keeps_ids_through_fast_motion_and_a_missed_detection():
    """In each interval both objects move by more than their width, to where the other was."""
    noise = np.random.default_rng(0).integers(0, 256, (20, 80), np.uint8)
    scene = cv2.resize(noise, (640, 160), interpolation=cv2.INTER_CUBIC)
    images = [np.roll(scene, 8 * index, axis=1) for index in range(16)]

    def create_detections(index, columns=(100, 140)):
        rows = np.zeros(len(columns), OBSERVATION_DTYPE)
        for row, left in zip(rows, np.array(columns) + 8 * index, strict=True):
            row["box"] = np.array((left, 40, left + 30, 120)) / (640, 160, 640, 160)
        rows["confidence"] = 0.9
        return rows

    tracker = Tracker(create_detections(0))
    for start, columns in ((0, (140, 100)), (5, (140,)), (10, (140, 100))):
        indices = np.arange(start, start + 6)
        detections = create_detections(start + 5, columns)
        rows = tracker.track_interval(images[start : start + 6], indices, indices / 10, detections)
        assert len(rows) == 12
        for row in rows:
            expected = create_detections(row["frame_index"])["box"][row["track_id"]]
            assert compute_iou(row["box"], expected) > 0.9


def test_duplicate_queries_vote_on_the_box():
    queries = np.zeros((2, 4 + len(LABELS)))
    queries[:, :5] = (0.2, 0.2, 0.4, 0.4, 0.6), (0.2, 0.2, 0.44, 0.4, 0.2)
    [row] = select_objects(queries, 0, 1)
    assert (*row["box"], row["confidence"]) == pytest.approx((0.2, 0.2, 0.41, 0.4, 0.6))


def test_box_of_a_leaving_object_is_not_narrowed_by_its_cut_detection():
    noise = np.random.default_rng(0).integers(0, 256, (20, 40), np.uint8)
    scene = cv2.resize(noise, (320, 160), interpolation=cv2.INTER_CUBIC)
    images = [np.roll(scene, -8 * index, axis=1) for index in range(6)]
    rows, size_px = np.zeros(2, OBSERVATION_DTYPE), np.array((320, 160, 320, 160))
    rows["box"], rows["confidence"] = ((15, 40, 65, 120), (0, 40, 25, 120)) / size_px, 0.9
    tracked = Tracker(rows[:1]).track_interval(images, np.arange(6), np.arange(6) / 10, rows[1:])
    np.testing.assert_allclose(tracked["box"][1] * size_px, (7, 40, 57, 120), atol=1)


@pytest.mark.parametrize(
    ("confidence", "expected"),
    [
        ([0.9, None, 0, None, 0.6], [1, 1, 1, 1, 1]),  # A missed detection.
        ([0.9, None, 0, None, 0], [1, 0, 0, 0, 0]),  # The object has vanished.
        ([None, None, 0.9, None, None], [1, 1, 1, 1, 1]),  # It enters and leaves the image.
        ([0.3, None, 0.4, None, 0.3], [0, 0, 0, 0, 0]),
    ],
)
def test_track_confirmation(confidence, expected):
    columns = {"confidence": np.array(confidence, float), "time_s": np.arange(5) / 4}
    table = pl.DataFrame(columns).with_columns(track_id=0, category=0)
    assert _confirm_tracks(table)["is_confirmed"].to_list() == expected


@given(st.floats(1.35, 1.8), st.floats(1.65, 1.95), st.floats(1.1, 1.7))
def test_distance_holds_when_the_wheels_leave_the_image(height_m, width_m, camera_height_m):
    distance_m = np.linspace(15, 2.5, 80)
    depth_m, is_cut = distance_m + 0.6, np.zeros((80, 4), bool)
    is_cut[:, 3] = camera_height_m / depth_m > 0.2
    bearings = Bearings(
        np.arange(80) / 10,
        width_m / 2 / depth_m,
        (height_m - camera_height_m) / depth_m,
        -width_m / 2 / depth_m,
        -np.minimum(camera_height_m / depth_m, 0.2),
        is_cut,
        np.full(80, 1e-3),
    )
    ground = GroundModel(camera_height_m, 0.05, 0.017)
    actual_m = estimate_distance_m(bearings, CATEGORIES["car"], ground)
    np.testing.assert_allclose(actual_m, distance_m, rtol=0.13)


@given(st.floats(-30, 30), st.integers(3, 60))
def test_local_lines_reproduce_a_line_at_unix_times(slope, count):
    time_s = 1.7e9 + np.arange(count) / 10
    values, slopes = fit_local_lines(time_s, slope * (time_s - time_s[0]), 0.25)
    np.testing.assert_allclose(values, slope * (time_s - time_s[0]), atol=0.1)
    np.testing.assert_allclose(slopes, slope, rtol=0.05, atol=1e-9)


def test_ego_lane_follows_a_bend():
    time_s = np.arange(0, 10, 0.02)
    constant = Signal("speed_and_yaw_rate", time_s, np.full(len(time_s), 10.0))
    odometry = Odometry.from_signals(constant, constant)
    ahead = odometry.interpolate_poses(np.array([4.0]))
    on_path_m = ahead.to_local_frame(odometry.interpolate_poses(np.array([1.0]))).position_m[0]
    offset_m = compute_path_offset_m(np.ones(2), np.array([on_path_m, 30]), odometry)
    assert offset_m[0] == pytest.approx(0, abs=0.1)
    assert offset_m[1] < -5


def test_radar_point_on_a_perceived_car_is_a_duplicate():
    def create_tracks(positions_m, length_m):
        poses = Poses(np.array(positions_m), np.zeros(len(positions_m)))
        return Tracks.from_arrays(
            poses.heading_rad, np.arange(len(positions_m)), poses, length_m, 1.8
        )

    radar = create_tracks([18 + 0.3j, 18 + 3.5j, 40], 0.6)
    assert radar.drop_duplicates(create_tracks([20], 4.5)).rows["id"].tolist() == [1, 2]


def test_cut_in_needs_an_entry_from_the_adjacent_lane_and_a_stay():
    time_s = np.arange(0, 8, 0.1)
    [label] = _detect_cut_ins(time_s, np.interp(time_s, (2, 5), (3.5, 0)))
    assert 2 < label.start_s < label.end_s < 5
    assert not list(_detect_cut_ins(time_s, np.zeros(len(time_s))))
    assert not list(_detect_cut_ins(time_s, np.abs(30 - 8 * time_s)))
