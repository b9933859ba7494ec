"""Collecting the appearance of each track in a chunk, and classifying its state."""

from collections import defaultdict
from typing import TYPE_CHECKING

import numpy as np

from canfuse.arrays import Floats, Image, Ints, Numbers, Records, find_nearest_indices
from canfuse.perception.boxes import compute_containment, find_cut_edges, pad_boxes
from canfuse.perception.detections import KINDS
from canfuse.perception.states.hand_signals import HAND_SIGNALS, TrafficSide, classify_hand_signals
from canfuse.perception.states.traffic_lights import LIGHT_STATES, classify_traffic_light
from canfuse.perception.states.vehicle_lights import classify_vehicle_lights, crop_vehicle
from canfuse.scene.objects import CATEGORY_NAMES

if TYPE_CHECKING:
    from canfuse.perception.states.pose import PoseEstimator

UNKNOWN_STATE = -1
_MIN_VEHICLE_WIDTH_PX = 24
_MIN_PERSON_HEIGHT_PX = 56
_MAX_HIDDEN_FRACTION = 0.4
_MIN_DEPTH_ORDER_MARGIN = 0.02  # Of the image's height, between two boxes' bottom edges.
_MAX_GAP_S = 0.55  # A longer gap splits a vehicle's crop sequence.
_LIGHT_VOTE_S = 0.25  # On each side. LED lamps flicker against the camera's shutter.
_LIGHT_PADDING = 0.05


class StateReader:
    """Gives each observation a state.

    That is a vehicle's bit mask of lights, a traffic light's index in `LIGHT_STATES`, a person's
    index in `HAND_SIGNALS`, or `UNKNOWN_STATE`.
    """

    def __init__(self, pose_estimator: PoseEstimator | None, traffic_side: TrafficSide) -> None:
        self._pose_estimator, self._traffic_side = pose_estimator, traffic_side
        self._time_s: list[float] = []
        self._categories: list[int] = []
        self._rows: dict[int, list[int]] = defaultdict(list)  # By track id.
        self._features: dict[int, dict[int, Numbers]] = defaultdict(dict)  # By track id and row.

    def add_frame(self, image: Image, observations: Records, time_s: float) -> None:
        boxes, kinds = observations["box"], KINDS[observations["category"]]
        size_px = np.array(image.shape[1::-1])
        width_px, height_px = ((boxes[:, 2:] - boxes[:, :2]) * size_px).T
        features: dict[int, Numbers] = {}
        is_readable = (kinds == "vehicle") & (width_px >= _MIN_VEHICLE_WIDTH_PX)
        for index in np.flatnonzero(
            is_readable & ~find_obstructed(boxes, kinds == "vehicle")
        ).tolist():
            features[index] = crop_vehicle(image, boxes[index])
        for index in np.flatnonzero(kinds == "traffic_light").tolist():
            corners = pad_boxes(boxes[index], _LIGHT_PADDING).clip(0, 1) * np.tile(size_px, 2)
            left, top, right, bottom = np.rint(corners).astype(int)
            state = classify_traffic_light(image[top:bottom, left:right])
            if state != "unknown":
                features[index] = np.array(LIGHT_STATES.index(state))
        is_posed = (kinds == "person") & (height_px >= _MIN_PERSON_HEIGHT_PX)
        indices = np.flatnonzero(is_posed & (observations["confidence"] > 0))
        if self._pose_estimator and len(indices):
            keypoints = self._pose_estimator.estimate_keypoints(image, boxes[indices])
            features.update(zip(indices.tolist(), keypoints, strict=True))
        for index, track_id in enumerate(observations["track_id"].tolist()):
            row = len(self._time_s) + index
            self._rows[track_id].append(row)
            if index in features:
                self._features[track_id][row] = features[index]
        self._time_s += [time_s] * len(observations)
        self._categories += observations["category"].tolist()

    def classify_states(self) -> Ints:
        """Return the states of all added observations, in order."""
        time_s, categories = np.array(self._time_s), np.array(self._categories, int)
        states = np.full(len(time_s), UNKNOWN_STATE)
        for track_id, features in self._features.items():
            rows, all_rows = np.array(list(features)), np.array(self._rows[track_id])
            values = np.array(list(features.values()))
            feature_time_s: Floats = time_s.take(rows)
            track_time_s: Floats = time_s.take(all_rows)
            category = int(np.bincount(categories[all_rows]).argmax())
            if KINDS[category] == "vehicle":
                gaps = np.flatnonzero(np.diff(feature_time_s) > _MAX_GAP_S) + 1
                for part in np.split(np.arange(len(rows)), gaps):
                    lights = classify_vehicle_lights(values.take(part, 0), feature_time_s[part])
                    states.put(rows.take(part), lights)
            elif KINDS[category] == "traffic_light":
                is_near = np.abs(np.subtract.outer(track_time_s, feature_time_s)) <= _LIGHT_VOTE_S
                votes = is_near.astype(int) @ np.eye(3, dtype=int)[values]
                states[all_rows] = np.where(votes.any(axis=1), votes.argmax(axis=1), UNKNOWN_STATE)
            else:
                is_rider = CATEGORY_NAMES[category] != "pedestrian"
                signals = classify_hand_signals(
                    values, is_rider=is_rider, traffic_side=self._traffic_side
                )
                nearest = find_nearest_indices(feature_time_s, track_time_s)
                lag_s: Floats = feature_time_s.take(nearest) - track_time_s
                is_near = np.abs(lag_s) <= _MAX_GAP_S
                indices = np.array([HAND_SIGNALS.index(signal) for signal in signals])
                states[all_rows[is_near]] = indices[nearest[is_near]]
        return states


def find_obstructed(boxes: Floats, is_vehicle: Numbers) -> Numbers:
    """Return which `boxes` are cut by a side of the image, or hidden by a nearer vehicle."""
    is_nearer = is_vehicle & (boxes[:, 3] > boxes[:, None, 3] + _MIN_DEPTH_ORDER_MARGIN)
    hidden_fraction = compute_containment(boxes[:, None], boxes) * is_nearer
    is_hidden = hidden_fraction.max(axis=1, initial=0) > _MAX_HIDDEN_FRACTION
    return is_hidden | find_cut_edges(boxes, 0.002)[:, ::2].any(axis=1)
