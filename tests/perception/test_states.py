import cv2
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import canfuse
from benchmarks.perception_states import score_hand_signals, score_traffic_lights
from canfuse.errors import InputError
from canfuse.perception.states.hand_signals import HAND_SIGNALS, classify_hand_signals
from canfuse.perception.states.names import FACING_BIT, add_state_names
from canfuse.perception.states.traffic_lights import LIGHT_STATES
from canfuse.perception.states.vehicle_lights import classify_vehicle_lights, crop_vehicle
from canfuse.scene.objects import CATEGORY_NAMES
from canfuse.scene.tracks import BRAKE, LEFT, REVERSE, RIGHT
from canfuse.simulation.rendering.meshes import build_car_mesh
from canfuse.simulation.rendering.vehicle_crops import LABEL_NAMES, render_crop_sequence
from tests.support import get_shared_path

LAMPS = {"red": (255, 40, 40), "amber": (255, 170, 20), "green": (30, 240, 170)}


@pytest.mark.parametrize("housing", [(25, 25, 25), (170, 140, 30)])
@pytest.mark.parametrize("state", [*LAMPS, "unknown"])
def test_traffic_light_in_each_orientation(state, housing):
    image = np.full((60, 24, 3), housing, np.uint8)
    for index, (name, colour) in enumerate(LAMPS.items()):
        cv2.circle(image, (12, 11 + 19 * index), 7, colour if name == state else (30, 30, 30), -1)
    views = (image, np.rot90(image), np.rot90(image, -1))
    assert {canfuse.classify_traffic_light(view) for view in views} == {state}


@given(arrays(np.uint8, st.tuples(st.integers(0, 9), st.integers(0, 9), st.just(3))))
def test_any_image_has_a_traffic_light_state(image):
    assert canfuse.classify_traffic_light(image) in LIGHT_STATES


def test_traffic_light_refuses_other_arrays():
    with pytest.raises(InputError, match="uint8"):
        canfuse.classify_traffic_light(np.zeros((9, 9, 3)))


def test_real_traffic_lights_and_poses():
    get_shared_path("perception")
    scores = score_traffic_lights() | score_hand_signals()
    assert scores["perception_light_accuracy"] >= 0.97
    assert scores["perception_light_red_as_green"] == 0
    assert scores["perception_hand_signal_accuracy"] >= 0.95


def create_figure(left_deg, right_deg, *, is_facing, frame_count=4):
    """Return the keypoints of a stick figure whose arms have the given segment angles."""
    side = np.array((1, -1)) * (1 if is_facing else -1)
    angles_rad = np.radians((left_deg, right_deg)).T
    segments = 30 * (side * np.sin(angles_rad) + 1j * np.cos(angles_rad))
    points = np.cumsum(np.vstack((20 * side, segments)), axis=0).ravel()
    return np.tile(np.column_stack((points.real, points.imag, np.ones(6))), (frame_count, 1, 1))


@pytest.mark.parametrize("is_facing", [False, True])
@pytest.mark.parametrize(
    ("left_deg", "right_deg", "traffic_side", "expected"),
    [
        ((90, 90), (30, 10), "right", "left"),
        ((30, 10), (90, 90), "left", "right"),
        ((90, 180), (30, 10), "right", "right"),
        ((30, 10), (90, 180), "left", "left"),
        ((85, 0), (30, 10), "right", "brake"),
        ((30, 10), (85, 0), "left", "brake"),
        ((30, 10), (90, 180), "right", "none"),
        ((35, 10), (35, 10), "right", "none"),
    ],
)
def test_rider_signals(left_deg, right_deg, traffic_side, expected, is_facing):
    keypoints = create_figure(left_deg, right_deg, is_facing=is_facing)
    actual = classify_hand_signals(keypoints, is_rider=True, traffic_side=traffic_side)
    assert actual == [expected] * 4


def test_hand_signal_must_be_held_and_survives_a_hidden_frame():
    keypoints = create_figure((90, 180), (90, 180), is_facing=True, frame_count=7)
    assert classify_hand_signals(keypoints[:1], is_rider=False) == ["none"]
    keypoints[3, :, 2] = 0
    assert classify_hand_signals(keypoints, is_rider=False) == ["stop_all"] * 7


def test_states_include_a_drivers_signal_and_are_corrected_by_motion():
    rows = [
        (1, "car", 0.2, 0.6, BRAKE),
        (2, "occupant", 0.3, 0.4, HAND_SIGNALS.index("left")),
        (3, "car", 0.7, 0.9, -1),
        (4, "cyclist", 0.0, 0.1, HAND_SIGNALS.index("right")),
        (5, "car", 0.1, 0.2, LEFT | BRAKE),
        (6, "car", 0.1, 0.2, LEFT | FACING_BIT),
        (-1, "car", 0.1, 0.2, REVERSE),
        (-2, "car", 0.1, 0.2, REVERSE | BRAKE),
    ]
    table = pl.DataFrame(rows, ["track_id", "category", "left", "right", "state"], orient="row")
    table = table.with_columns(
        pl.col("category").replace_strict(CATEGORY_NAMES, range(len(CATEGORY_NAMES))),
        heading_rad=3 * (pl.col("track_id") > 4),
        is_moving=pl.col("track_id") == -2,
        **{"clip_index": 0, "frame_index": 0, "top": 0.4, "bottom": 0.6, "distance_m": 9},
    )
    named = add_state_names(table)
    expected = ["brake+left", "left", "unknown", "right", "right", "left", "reversing", "brake"]
    assert named["state"].to_list() == expected
    assert named["lights"].to_list() == [BRAKE | LEFT, LEFT, 0, RIGHT, RIGHT, LEFT, REVERSE, BRAKE]


@pytest.mark.parametrize(
    ("lights", "heading_rad", "expected"),
    [
        *((lights, 0.1, lights) for lights in (0, BRAKE, LEFT, RIGHT | BRAKE, LEFT | RIGHT)),
        (LEFT, 3.2, LEFT | FACING_BIT),
        (BRAKE, 1.57, -1),
    ],
)
def test_vehicle_lights_of_the_towns_car(lights, heading_rad, expected):
    projection = np.array([[160.0, -500, 0], [60, 0, -500], [1, 0, 0]])
    time_s, crops = np.arange(30) / 10, []
    for is_lit in time_s * 1.5 % 1 < 0.5:
        mesh = build_car_mesh(3, 4.5, 1.8, lights if is_lit else lights & BRAKE)
        (rows, columns), patch = mesh.rasterize_faces(
            projection, np.array((14, 0, -1.35)), heading_rad, (320, 180)
        )
        image = np.full((180, 320, 3), 110, np.uint8)
        image[rows, columns] = np.where(patch[..., 3:] > 127, patch[..., :3], 110)
        box = np.array((columns.start, rows.start, columns.stop, rows.stop)) / ((320, 180) * 2)
        crops.append(crop_vehicle(image, box))
    assert set(classify_vehicle_lights(np.array(crops), time_s)[5:-5]) == {expected}


def test_training_sequences_are_seeded():
    (crops, labels), (repeated, _) = (
        render_crop_sequence(np.random.default_rng(4), 20, (40, 32), 0.06) for _ in range(2)
    )
    assert (crops.shape, labels.shape) == ((20, 32, 40, 3), (20, len(LABEL_NAMES)))
    assert (crops == repeated).all()
