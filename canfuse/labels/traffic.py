"""Label suggestions from the road users that `perceive` found."""

from collections.abc import Iterator

import numpy as np

from canfuse.arrays import Floats
from canfuse.drive.drive import Drive
from canfuse.drive.objects import read_objects
from canfuse.drive.scene import load_odometry
from canfuse.labels.store import Label
from canfuse.scene.lane import HALF_LANE_M, compute_path_offset_m
from canfuse.signals.resample import resample
from canfuse.signals.series import find_contiguous_intervals_s

TRAFFIC_TAGS = ("cut-in", "close following", "pedestrian ahead")
_MAX_GAP_S = 1.0
_CLOSE_HEADWAY_S, _CLOSE_MIN_SPEED_MPS, _CLOSE_MIN_DURATION_S = 1.0, 8.0, 2.0
_PEDESTRIAN_RANGE_M, _PEDESTRIAN_OFFSET_M, _PEDESTRIAN_MIN_DURATION_S = 25.0, 2.0, 0.3
_CUT_IN_RANGE_M, _CUT_IN_START_OFFSET_M = 40.0, 2.4
_CUT_IN_MAX_DURATION_S, _CUT_IN_STAY_S = 5.0, 1.0
_CUT_IN_MAX_HEADING_RAD = 0.7


def suggest_traffic_labels(drive: Drive) -> list[Label]:
    """Return cut-ins, close following and pedestrians ahead, with id 0."""
    if not (objects := read_objects(drive)):
        return []
    road_users = objects.select_road_users().sort("time_s")
    time_s, ahead_m, left_m = road_users.select("time_s", "ahead_m", "left_m").to_numpy().T
    offset_m = np.abs(compute_path_offset_m(time_s, ahead_m + 1j * left_m, load_odometry(drive)))
    distance_m = road_users["distance_m"].to_numpy()
    is_pedestrian = (road_users["category"] == "pedestrian").to_numpy()
    is_ahead = (
        is_pedestrian & (offset_m < _PEDESTRIAN_OFFSET_M) & (distance_m < _PEDESTRIAN_RANGE_M)
    )
    labels = _label_intervals("pedestrian ahead", time_s[is_ahead], _PEDESTRIAN_MIN_DURATION_S)
    if (headway := drive.find_signal("time_headway_s")) and (
        speed := drive.find_signal("speed_mps")
    ):
        is_close = headway.values < _CLOSE_HEADWAY_S
        is_close &= resample(speed, headway.time_s) > _CLOSE_MIN_SPEED_MPS
        labels += _label_intervals(
            "close following", headway.time_s[is_close], _CLOSE_MIN_DURATION_S
        )
    is_candidate = ~is_pedestrian & (distance_m < _CUT_IN_RANGE_M)
    is_candidate &= np.abs(road_users["heading_rad"].to_numpy()) < _CUT_IN_MAX_HEADING_RAD
    candidates = road_users.with_columns(offset_m=offset_m).filter(is_candidate)
    for track in candidates.partition_by("track_id"):
        labels += _detect_cut_ins(track["time_s"].to_numpy(), track["offset_m"].to_numpy())
    return labels


def _label_intervals(tag: str, time_s: Floats, min_duration_s: float) -> list[Label]:
    return [
        Label(0, tag, float(start_s), float(end_s))
        for start_s, end_s in find_contiguous_intervals_s(time_s, _MAX_GAP_S)
        if end_s - start_s >= min_duration_s
    ]


def _detect_cut_ins(time_s: Floats, offset_m: Floats) -> Iterator[Label]:
    """Yield each move from the adjacent lane into the ego lane, where the vehicle then stays."""
    outside_s = time_s[offset_m > _CUT_IN_START_OFFSET_M]
    previous_end_s = -np.inf
    for entry_s, end_s in find_contiguous_intervals_s(time_s[offset_m < HALF_LANE_M], _MAX_GAP_S):
        start_s = outside_s[outside_s < entry_s].max(initial=-np.inf)
        is_entry = start_s > previous_end_s and entry_s - start_s < _CUT_IN_MAX_DURATION_S
        if is_entry and end_s - entry_s >= _CUT_IN_STAY_S:
            yield Label(0, "cut-in", float(start_s), float(entry_s + _CUT_IN_STAY_S))
        previous_end_s = end_s
