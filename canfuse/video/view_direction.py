"""The direction in which a vehicle's camera points, from sparse optical flow."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

import cv2
import numpy as np

from canfuse.arrays import Floats, Image
from canfuse.errors import InputError
from canfuse.progress import Progress
from canfuse.video.container import scan_video
from canfuse.video.reader import VideoReader

# "oblique" is expansion about an off-centre focus: a side camera, or a forward one on a circuit.
ViewDirection = Literal["forward", "oblique", "backward", "lateral", "static", "unknown"]

_WIDTH, _HEIGHT = 256, 144
_PAIR_COUNT = 24
_PAIR_INTERVAL_S = 0.1
_MIN_FLOW_PX = 0.3
_MAX_ROUND_TRIP_ERROR_PX = 0.5
_MIN_POINT_COUNT = 12
_MIN_MOVING_FRACTION = 0.25
_MIN_SIGN_AGREEMENT = 0.4  # Kendall's tau between horizontal position and horizontal flow.
_MAX_FOCUS_OFFSET = 0.3  # From the image centre, as a fraction of the width.
_MIN_VOTE_COUNT = 3


def estimate_view_direction(paths: Sequence[Path], progress: Progress) -> ViewDirection:
    """Return the direction of the camera that recorded `paths`."""
    pairs = []
    for path in paths:
        for pair in _read_frame_pairs(path, _PAIR_COUNT // len(paths)):
            progress.raise_if_cancelled()
            pairs.append(pair)
    return classify_frame_pairs(pairs)


def classify_frame_pairs(pairs: Sequence[tuple[Image, Image]]) -> ViewDirection:
    """Classify grey frame pairs by a vote on the sign of the flow's divergence.

    Turning adds a uniform flow, which leaves the divergence unchanged but shifts the focus of
    expansion. The median focus is therefore used: it is off-centre for a side camera.
    """
    votes: Counter[ViewDirection] = Counter()
    focus_offsets: dict[ViewDirection, list[float]] = {"forward": [], "backward": []}
    for first, second in pairs:
        direction, focus_offset = _classify_flow(*_track_features(first, second))
        votes[direction] += 1
        if direction in focus_offsets:
            focus_offsets[direction].append(focus_offset)
    direction = "forward" if votes["forward"] >= votes["backward"] else "backward"
    opposite_count = min(votes["forward"], votes["backward"])
    moving_count = len(pairs) - votes["static"]
    if votes[direction] >= max(_MIN_VOTE_COUNT, 3 * opposite_count, 0.4 * moving_count):
        is_centred = abs(np.median(focus_offsets[direction])) < _MAX_FOCUS_OFFSET
        return direction if is_centred or direction == "backward" else "oblique"
    direction = "lateral" if votes["lateral"] > votes["static"] else "static"
    return direction if votes[direction] >= max(_MIN_VOTE_COUNT, len(pairs) / 2) else "unknown"


def _classify_flow(points: Floats, flow: Floats) -> tuple[ViewDirection, float]:
    """Return the kind of flow and, if it diverges or converges, the offset of its focus."""
    if len(points) < _MIN_POINT_COUNT:
        return "unknown", 0
    is_moving = np.linalg.norm(flow, axis=1) > _MIN_FLOW_PX
    if is_moving.mean() < _MIN_MOVING_FRACTION:
        return "static", 0
    x_px, flow_px = points[is_moving, 0], flow[is_moving, 0]
    distances_px, differences_px = x_px[:, None] - x_px, flow_px[:, None] - flow_px
    if (is_distant := distances_px > _WIDTH / 8).any():
        slopes = differences_px[is_distant] / distances_px[is_distant]
        if abs(np.sign(slopes).mean()) > _MIN_SIGN_AGREEMENT and (slope := np.median(slopes)):
            focus_px = np.median(x_px - flow_px / slope)  # The zero of the Theil-Sen line.
            return "forward" if slope > 0 else "backward", float(focus_px / _WIDTH - 0.5)
    return "lateral" if abs(np.sign(flow_px).mean()) > 0.6 else "unknown", 0


def is_continuation(earlier_path: Path, later_path: Path) -> bool:
    """Return whether `later_path` starts on the scene that `earlier_path` ends on."""
    try:
        first, last = _read_end_frames(earlier_path)
        following, _ = _read_end_frames(later_path)
    except InputError:
        return False
    has_texture = following.std() > 2
    return bool(
        has_texture and np.abs(last - following).mean() < 0.6 * np.abs(first - following).mean()
    )


def _read_end_frames(path: Path) -> Floats:
    index = scan_video(path)
    with VideoReader(path, index) as reader:
        return np.array([f.to_grey(64, 36) for f in reader.iter_frames((0, len(index) - 1))], float)


def _read_frame_pairs(path: Path, pair_count: int) -> Iterator[tuple[Image, Image]]:
    """Yield evenly spaced pairs. A damaged clip yields those that decode."""
    try:
        index = scan_video(path)
        step = max(round(_PAIR_INTERVAL_S / index.period_s), 1)
        if len(index) <= step:
            return
        starts = np.linspace(0, len(index) - 1 - step, pair_count).astype(int)
        if len(index.keyframes) >= pair_count:  # A pair at a keyframe needs the least decoding.
            starts = index.keyframes[np.searchsorted(index.keyframes, starts, side="right") - 1]
        with VideoReader(path, index) as reader:
            for start in np.unique(starts).tolist():
                first, second = reader.iter_frames((start, start + step))
                yield first.to_grey(_WIDTH, _HEIGHT), second.to_grey(_WIDTH, _HEIGHT)
    except InputError:
        return


def _track_features(first: Image, second: Image) -> tuple[Floats, Floats]:
    """Return the positions and displacements of KLT features that pass a round-trip check."""
    corners = cv2.goodFeaturesToTrack(first, 300, 0.01, 6)
    if corners is None:
        return np.empty((0, 2)), np.empty((0, 2))
    options = {"winSize": (13, 13), "maxLevel": 3}
    tracked, is_found, _ = cv2.calcOpticalFlowPyrLK(first, second, corners, None, **options)  # type: ignore[call-overload]
    returned, _, _ = cv2.calcOpticalFlowPyrLK(second, first, tracked, None, **options)  # type: ignore[call-overload]
    errors_px = np.linalg.norm(returned - corners, axis=2)
    is_valid = ((is_found == 1) & (errors_px < _MAX_ROUND_TRIP_ERROR_PX))[:, 0]
    return corners[is_valid, 0].astype(float), (tracked - corners)[is_valid, 0].astype(float)
