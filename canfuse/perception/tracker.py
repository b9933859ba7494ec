"""Tracking between detections, by median flow in both directions and optimal assignment.

Detections may be half a second apart, in which a pedestrian moves by several box widths. A Kalman
filter has no velocity for a new track then, whereas optical flow measures it.
"""

from collections.abc import Sequence
from itertools import pairwise

import cv2
import numpy as np

from canfuse.arrays import Floats, Image, Numbers, Records
from canfuse.perception.boxes import (
    IMAGE_BOX,
    compute_containment,
    compute_iou,
    find_cut_edges,
    match_pairs,
    pad_boxes,
)
from canfuse.perception.detections import KINDS

_MAX_COAST_S = 1.3  # A track without a detection for longer ends.
_IOU_PADDING = 0.2  # Buffered IoU (Yang et al., 2023) tolerates drift on narrow boxes.
_MIN_SIMILARITY = 0.3
_MIN_VISIBLE_FRACTION = 0.3
_MAX_SCALE_STEP = 1.2
_MIN_TRACKED_FRACTION = 0.8  # Of a box's points, for its change of scale to be measurable.
_COASTING_WEIGHT = 0.05  # In place of the confidence of a track that the detector missed.
_CUT_EDGE_WEIGHT = 0.01
_GRID = np.stack(np.meshgrid(np.linspace(0.3, 0.7, 4), np.linspace(0.15, 0.8, 5)), -1).reshape(
    -1, 2
)
_PAIRS = np.triu_indices(len(_GRID), 6)  # Of points far enough apart to measure scale.


class Tracker:
    """Assigns track ids, one interval between two detection frames at a time."""

    def __init__(self, detections: Records) -> None:
        self._tracks = detections.copy()
        self._tracks["track_id"] = np.arange(len(detections))
        self._coast_s = np.zeros(len(detections))
        self._next_id = len(detections)

    def track_interval(
        self, images: Sequence[Image], frame_indices: Numbers, time_s: Floats, detections: Records
    ) -> Records:
        """Follow the tracks through the grey `images`, the last of which has `detections`.

        Returns:
            Observations for all frames of the interval. Those of the first frame repeat the last
            of the previous call, and add the new tracks, which are extrapolated backward.
        """
        tracks, detections = self._tracks, detections.copy()
        forward = _propagate_boxes(images, tracks["box"])
        backward = _propagate_boxes(images[::-1], detections["box"])[::-1]
        padded = [pad_boxes(boxes.clip(0, 1), _IOU_PADDING) for boxes in (forward, backward)]
        similarity = compute_iou(padded[0][:, :, None], padded[1][:, None]).mean(axis=0)
        track_kinds, kinds = (KINDS.take(rows["category"]) for rows in (tracks, detections))
        similarity *= np.equal.outer(track_kinds, kinds)
        # Confident detections and tracks that were just detected have priority, as in ByteTrack.
        priority = (1 + detections["confidence"]) / (1 + self._coast_s[:, None] / _MAX_COAST_S)
        pairs = match_pairs(priority * similarity * (similarity >= _MIN_SIMILARITY), 1e-9)
        track_indices, detection_indices = np.array(pairs, int).reshape(-1, 2).T

        is_new = ~np.isin(np.arange(len(detections)), detection_indices)
        detections["track_id"][is_new] = self._next_id + np.arange(is_new.sum())
        detections["track_id"][detection_indices] = tracks["track_id"][track_indices]
        self._next_id += int(is_new.sum())
        fraction: Floats = (time_s - time_s[0]) / (time_s[-1] - time_s[0])
        forward_weight = np.multiply.outer(
            1 - fraction, _compute_edge_weights(tracks[track_indices])
        )
        backward_weight = np.multiply.outer(
            fraction, _compute_edge_weights(detections[detection_indices])
        )
        backward[:, detection_indices] = np.average(
            (forward.take(track_indices, axis=1), backward.take(detection_indices, axis=1)),
            axis=0,
            weights=(forward_weight, backward_weight),
        )

        is_missed = ~np.isin(np.arange(len(tracks)), track_indices)
        rows = np.tile(np.concatenate((detections, tracks[is_missed])), (len(images), 1))
        rows["frame_index"], rows["confidence"] = frame_indices[:, None], np.nan
        rows["confidence"][[0, -1]] = 0
        rows["box"] = np.concatenate((backward, forward[:, is_missed]), axis=1)
        rows["confidence"][-1, : len(detections)] = detections["confidence"]
        rows[0, detection_indices] = tracks[track_indices]
        rows[0, len(detections) :] = tracks[is_missed]

        is_visible = compute_containment(rows["box"], IMAGE_BOX) >= _MIN_VISIBLE_FRACTION
        missed_s = self._coast_s[is_missed] + time_s[-1] - time_s[0]
        coast_s = np.append(np.zeros(len(detections)), missed_s)
        is_alive = is_visible[-1] & (coast_s <= _MAX_COAST_S)
        self._tracks, self._coast_s = rows[-1, is_alive], coast_s[is_alive]
        rows["box"] = rows["box"].clip(0, 1)
        return rows[is_visible]


def _compute_edge_weights(rows: Records) -> Floats:
    """Return the reliability of each box edge. One at the image's border is not the object's."""
    confidence: Floats = np.maximum(rows["confidence"], _COASTING_WEIGHT)
    weights: Floats = np.where(find_cut_edges(rows["box"]), _CUT_EDGE_WEIGHT, 1)
    return weights * confidence.reshape(-1, 1)


def _propagate_boxes(images: Sequence[Image], boxes: Floats) -> Floats:
    """Return `boxes` of the first image in all `images`, shaped (images, boxes, 4)."""
    size = np.tile(images[0].shape[::-1], 2)
    steps = [boxes * size]
    for previous, current in pairwise(images):
        steps.append(_apply_median_flow(previous, current, steps[-1]) if len(boxes) else boxes)
    return np.array(steps) / size


def _apply_median_flow(previous: Image, current: Image, boxes_px: Floats) -> Floats:
    """Shift and scale each box by the median Lucas-Kanade flow of a grid (Kalal et al., 2010)."""
    visible_px: Floats = boxes_px.clip(0, previous.shape[::-1] * 2).reshape(-1, 1, 4)
    low_px, high_px = np.split(visible_px, 2, axis=-1)
    size_px: Floats = high_px - low_px
    points: Floats = low_px + _GRID * size_px
    flat_points = points.reshape(-1, 1, 2).astype(np.float32)
    moved, status, errors = cv2.calcOpticalFlowPyrLK(
        previous, current, flat_points, flat_points.copy(), winSize=(11, 11), maxLevel=4
    )
    targets = moved.reshape(points.shape).astype(np.float64)
    is_tracked = ((targets > 0) & (targets < previous.shape[::-1])).all(axis=-1)
    is_tracked &= status.reshape(is_tracked.shape) > 0
    errors = np.where(is_tracked, errors.reshape(is_tracked.shape), np.inf)
    max_errors: Numbers = np.sort(errors).take([2 * len(_GRID) // 3], axis=1)
    is_inlier: Numbers = is_tracked & (errors <= max_errors)
    before, after = _measure_pair_distances(points), _measure_pair_distances(targets)
    is_pair = is_inlier[:, _PAIRS[0]] & is_inlier[:, _PAIRS[1]]
    is_pair &= is_tracked.mean(axis=1, keepdims=True) > _MIN_TRACKED_FRACTION
    growth = _compute_masked_median(np.log(after / before), is_pair)
    scale = np.exp(growth).clip(1 / _MAX_SCALE_STEP, _MAX_SCALE_STEP)[:, None]
    residuals = (targets - scale[..., None] * points).transpose(2, 0, 1)
    shift = _compute_masked_median(residuals, np.broadcast_to(is_inlier, residuals.shape)).T
    return scale * boxes_px + np.tile(shift, 2)


def _measure_pair_distances(points: Floats) -> Floats:
    differences: Floats = points.take(_PAIRS[0], axis=1) - points.take(_PAIRS[1], axis=1)
    distances: Floats = np.linalg.norm(differences, axis=-1)
    return distances + 1e-6


def _compute_masked_median(values: Floats, mask: Numbers) -> Floats:
    """Return the median along the last axis of the `values` in `mask`, or 0 if there are none."""
    count = mask.sum(axis=-1, keepdims=True)
    ordered = np.sort(np.where(mask, values, np.inf))
    return np.where(count, np.take_along_axis(ordered, count // 2, -1), 0)[..., 0]
