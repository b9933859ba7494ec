"""Held hand signals from pose keypoints, by a hidden Markov model over arm angles."""

from typing import Literal

import numpy as np

from canfuse.arrays import Floats

TrafficSide = Literal["right", "left"]

# The keypoints that are used, in the order of their indices 5 to 10 in COCO.
KEYPOINT_NAMES = tuple(
    f"{side}_{joint}" for joint in ("shoulder", "elbow", "wrist") for side in ("left", "right")
)
# An arm is its upper arm's and its forearm's angle in degrees: 0 is down, 90 outward and 180 up.
_DOWN, _OUT, _LOW_OUT, _BENT_UP, _BENT_DOWN = (8, 0), (88, 90), (50, 52), (88, 178), (75, 0)
_ANY = (np.nan, np.nan)
# The left and the right arm of each signal, in right-hand traffic.
_POLICE_SIGNALS = [
    ("stop_all", _BENT_UP, _BENT_UP),
    ("stop_front_and_back", _OUT, _BENT_UP),
    ("stop_front", _DOWN, _BENT_UP),
    ("stop_back", _OUT, _DOWN),
    ("go_left", _BENT_UP, _LOW_OUT),
    ("go_right", _LOW_OUT, _BENT_UP),
]
_RIDER_SIGNALS = [
    ("left", _OUT, _ANY),
    ("right", _ANY, _OUT),
    ("right", _BENT_UP, _ANY),
    ("brake", _BENT_DOWN, _ANY),
]
_MIRRORED_NAMES = {"left": "right", "right": "left", "go_left": "go_right", "go_right": "go_left"}
HAND_SIGNALS = ("none", *dict.fromkeys(name for name, *_ in _POLICE_SIGNALS + _RIDER_SIGNALS))
_SIGMA_DEG = 12.0
_IDLE_SIGMAS_DEG = (15.0, 60.0)  # An arm that hangs down carries no signal, and may be bent.
_REJECTION_COST = 4.5  # The negative log-likelihood of a pose that is no signal.
_SWITCH_COST = 3.0  # So one frame alone cannot start and end a signal.
_MIN_KEYPOINT_CONFIDENCE = 0.2


def classify_hand_signals(
    keypoints: Floats, *, is_rider: bool, traffic_side: TrafficSide = "right"
) -> list[str]:
    """Return the entry of `HAND_SIGNALS` for each frame of one person.

    Args:
        keypoints: Shaped (frames, `KEYPOINT_NAMES`, 3): x, y (downward) and confidence.
        is_rider: Use the signals of cyclists and drivers, instead of those of traffic police.
        traffic_side: The side of the road on which traffic drives. "left" swaps the arms.
    """
    signals = _RIDER_SIGNALS if is_rider else _POLICE_SIGNALS
    names = [name for name, *_ in signals]
    templates_deg = np.array([arms for _, *arms in signals], float)
    if traffic_side == "left":
        names = [_MIRRORED_NAMES.get(name, name) for name in names]
        templates_deg = templates_deg[:, ::-1]
    errors_deg = (_measure_arm_angles_deg(keypoints)[:, None] - templates_deg + 180) % 360 - 180
    is_idle = (templates_deg == _DOWN).all(axis=-1, keepdims=True)
    terms = 0.5 * (errors_deg / np.where(is_idle, _IDLE_SIGMAS_DEG, _SIGMA_DEG)) ** 2
    terms[np.isnan(terms) & (is_idle | np.isnan(templates_deg))] = 0  # The body may hide it.
    # A hidden arm is weak evidence against a signal, so it does not interrupt a held one.
    costs = np.nan_to_num(terms.sum(axis=(2, 3)), nan=_REJECTION_COST + 1)
    costs = np.column_stack((np.full(len(costs), _REJECTION_COST), costs))
    return [("none", *names)[state] for state in _decode_viterbi(costs)]


def _measure_arm_angles_deg(keypoints: Floats) -> Floats:
    """Return angles shaped (frames, arms, segments), or NaN where a keypoint is not visible."""
    is_visible = keypoints[..., 2] >= _MIN_KEYPOINT_CONFIDENCE
    points = np.where(is_visible, keypoints[..., 0] + 1j * keypoints[..., 1], np.nan)
    joints = points.reshape(-1, 3, 2)
    # The person's left is on the image's right if they face the camera.
    leftward = np.sign((joints[:, 0, 0] - joints[:, 0, 1]).real)[:, None, None]
    segments = np.diff(joints, axis=1).swapaxes(1, 2)
    outward = segments.real * leftward * np.array([[1], [-1]])
    return np.degrees(np.arctan2(outward, segments.imag))


def _decode_viterbi(costs: Floats) -> list[int]:
    """Return the cheapest state sequence that starts and ends in state 0."""
    transitions = _SWITCH_COST * (1 - np.eye(costs.shape[1]))
    totals, predecessors = np.where(transitions[0], np.inf, 0), []
    for frame_costs in costs:
        candidates = totals[:, None] + transitions
        predecessors.append(candidates.argmin(axis=0))
        totals = candidates.min(axis=0) + frame_costs
    states = [int((totals + transitions[0]).argmin())]
    for predecessor in predecessors[:0:-1]:
        states.append(int(predecessor[states[-1]]))
    return states[::-1][: len(costs)]
