"""Traffic lights and hand signals, on the halves of the public sets that chose no setting."""

import tarfile

import cv2
import numpy as np
import polars as pl

from benchmarks.harness import get_public_data_path
from canfuse.perception.states import traffic_lights
from canfuse.perception.states.hand_signals import KEYPOINT_NAMES, classify_hand_signals

_POSE_SIGNALS = {
    "Traffic_AllStop": "stop_all",
    "Traffic_BackFrontStop": "stop_front_and_back",
    "Traffic_BackStop": "stop_back",
    "Traffic_FrontStop": "stop_front",
    "Traffic_LeftTurn": "go_left",
    "Traffic_RightTurn": "go_right",
}
_POSE_BLOCK_ROWS = 50
_POSE_STRIDE = 5  # The detector samples a held pose far less often than these recordings do.


def score_traffic_lights(split_index: int = 1) -> dict[str, float]:
    """Score every second crop in name order. `split_index` 0 chose the settings."""
    pairs = []
    with tarfile.open(get_public_data_path("perception/traffic-lights.tar.gz")) as archive:
        contents = {m.name: archive.extractfile(m).read() for m in archive if m.name[-4:] == ".jpg"}
    for name in sorted(contents)[split_index::2]:
        image = cv2.imdecode(np.frombuffer(contents[name], np.uint8), cv2.IMREAD_COLOR_RGB)
        thirds = [third.max(axis=2).mean() for third in np.array_split(image[:, 3:-3], 3)]
        pairs.append(
            (
                name.split("/")[1].replace("yellow", "amber"),
                traffic_lights.classify_traffic_light(image),
                traffic_lights.LIGHT_STATES[np.argmax(thirds)],
            )
        )
    expected, actual, baseline = np.array(pairs).T
    return {
        "perception_light_crops": len(pairs),
        "perception_light_accuracy": np.mean(actual == expected),
        "perception_light_accuracy_brightest_third": np.mean(baseline == expected),
        "perception_light_red_as_green": np.sum((expected == "red") & (actual == "green")),
    }


def score_hand_signals(split_index: int = 1) -> dict[str, float]:
    """Score every second block of each recording. `split_index` 0 chose the settings."""
    columns = [f"{name}_{axis}" for name in KEYPOINT_NAMES for axis in "xya"]
    pairs = []
    for path in sorted(get_public_data_path("perception/hand-signal-poses").glob("*.csv")):
        keypoints = pl.read_csv(path)[columns].to_numpy().reshape(-1, len(KEYPOINT_NAMES), 3)
        keypoints = keypoints * (1, -1, 1)
        for start in range(split_index * _POSE_BLOCK_ROWS, len(keypoints), 2 * _POSE_BLOCK_ROWS):
            block = keypoints[start : start + _POSE_BLOCK_ROWS : _POSE_STRIDE]
            signals = classify_hand_signals(block, is_rider=False)
            pairs += [(_POSE_SIGNALS.get(path.stem, "none"), signal) for signal in signals]
    expected, actual = np.array(pairs).T
    is_signal = expected != "none"
    return {
        "perception_hand_signal_accuracy": np.mean((actual == expected)[is_signal]),
        "perception_hand_other_pose_rejection": np.mean(actual[~is_signal] == "none"),
    }
