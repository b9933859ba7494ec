"""Turning a detector's queries into road users: box fusion, riders and occupants."""

import numpy as np

from canfuse.arrays import Floats, Ints, Numbers, Records
from canfuse.perception.boxes import compute_containment, compute_iou, find_cut_edges, match_pairs
from canfuse.scene.objects import CATEGORIES, CATEGORY_NAMES

# The detector's classes that are used, and the label spellings of COCO, VOC and BDD100K for each.
LABELS = {
    "car": ("car", "van"),
    "truck": ("truck",),
    "bus": ("bus", "train", "tram"),
    "pedestrian": ("person", "pedestrian", "rider"),
    "cyclist": ("bicycle", "bike"),
    "motorcyclist": ("motorcycle", "motorbike", "motor"),
    "traffic_light": ("trafficlight",),
}
# One row per object and frame, in the cache. Boxes are fractions of the image.
OBSERVATION_DTYPE = np.dtype(
    [
        ("frame_index", "i4"),
        ("track_id", "i4"),
        ("box", "f8", 4),
        ("category", "i1"),  # An index of `CATEGORY_NAMES`.
        ("confidence", "f4"),  # 0 if the detector missed the object, and NaN if it did not run.
        ("state", "i1"),  # Its meaning depends on the category's kind.
    ]
)
KINDS = np.array([category.kind for category in CATEGORIES.values()])
_LABEL_CATEGORIES = np.array([CATEGORY_NAMES.index(name) for name in LABELS])
_LABEL_GROUPS = np.array([0, 0, 0, 1, 2, 2, 3])  # The classes that one object may be taken for.
_VEHICLE, _PERSON, _TWO_WHEELER = range(3)
# By group. A two-wheeler counts only under a person, so weak evidence of it suffices.
_MIN_CONFIDENCES = np.array([0.1, 0.1, 0.02, 0.1])
_MIN_QUERY_CONFIDENCE = 0.002
_MAX_IOU = 0.55
_MIN_RIDER_OVERLAP = 0.2
_PERSON_ASPECT_RATIO = 0.41  # The mean width over height (Dollár et al., 2012).


def select_objects(queries: Floats, frame_index: int, aspect_ratio: float) -> Records:
    """Return the observations in one image's output of `Detector.detect_objects`.

    `aspect_ratio` is the image's width over its height.
    """
    boxes, probabilities = queries[:, :4], queries[:, 4:]
    labels: Ints = probabilities.argmax(axis=1)
    groups: Ints = _LABEL_GROUPS.take(labels)
    confidence: Floats = np.sum(probabilities, axis=1, where=np.equal.outer(groups, _LABEL_GROUPS))
    confidence[_is_ego_bonnet(boxes)] = 0
    objects = np.zeros(len(queries), OBSERVATION_DTYPE)
    objects["frame_index"], objects["category"] = frame_index, _LABEL_CATEGORIES.take(labels)
    objects["box"], objects["confidence"] = _fuse_duplicates(boxes, confidence, groups)
    is_selected = objects["confidence"] >= _MIN_CONFIDENCES.take(groups)
    objects, groups = objects[is_selected], groups[is_selected]
    people = objects[groups == _PERSON]
    _mark_occupants(people, objects["box"][groups == _VEHICLE])
    _merge_riders(people, objects[groups == _TWO_WHEELER])
    _apply_min_width(people["box"], aspect_ratio)
    return np.concatenate((objects[~np.isin(groups, (_PERSON, _TWO_WHEELER))], people))


def _fuse_duplicates(boxes: Floats, confidence: Floats, groups: Ints) -> tuple[Floats, Floats]:
    """Merge each cluster of overlapping queries into its most confident one, and zero the others.

    Its box becomes their mean, weighted by confidence (box voting; Gidaris and Komodakis, 2015).
    """
    is_duplicate = compute_iou(boxes[:, np.newaxis], boxes) > _MAX_IOU
    is_duplicate &= np.equal.outer(groups, groups)
    remaining = np.where(confidence >= _MIN_QUERY_CONFIDENCE, confidence, 0)
    fused_boxes, fused_confidence = boxes.copy(), np.zeros(len(boxes))
    for index in np.argsort(-confidence).tolist():
        weights: Floats = remaining * is_duplicate[index]
        if weights[index]:
            remaining -= weights
            fused_boxes[index] = np.average(boxes, axis=0, weights=weights)
            fused_confidence[index] = weights[index]
    return fused_boxes, fused_confidence


def _is_ego_bonnet(boxes: Floats) -> Numbers:
    """Detectors report the camera's own bonnet or dashboard as a car across the bottom edge."""
    left, top, right, bottom = boxes.T
    return (right - left > 0.75) & (bottom > 0.93) & ((top > 0.55) | (right - left > 0.97))


def _apply_min_width(boxes: Floats, aspect_ratio: float) -> None:
    """Give people a minimum width, since that of a tight box swings with each stride."""
    width, height = (boxes[:, 2:] - boxes[:, :2]).T
    padding = np.maximum(_PERSON_ASPECT_RATIO * height / aspect_ratio - width, 0) / 2
    padding *= ~find_cut_edges(boxes)[:, ::2].any(axis=1)  # The rest is outside the image.
    boxes[:, ::2] = (boxes[:, ::2] + np.outer(padding, (-1, 1))).clip(0, 1)


def _merge_riders(people: Records, two_wheelers: Records) -> None:
    """Extend each person who sits on a two-wheeler. One without a rider is parked, and dropped."""
    person, wheeler = people["box"][:, None], two_wheelers["box"]
    person_left, person_top, person_right, person_bottom = np.moveaxis(person, -1, 0)
    left, top, right, bottom = wheeler.T
    centre: Floats = (person_left + person_right) / 2
    height_ratio: Floats = (bottom - top) / (bottom - person_top + 1e-9)
    is_mounted = (left < centre) & (centre < right)
    is_mounted &= (height_ratio > 0.35) & (height_ratio < 0.85)
    is_mounted &= person_bottom < bottom + 0.1 * (bottom - top)
    overlap = compute_containment(person, wheeler) * is_mounted
    for person_index, wheeler_index in match_pairs(overlap, _MIN_RIDER_OVERLAP):
        pair = np.stack((people["box"][person_index], wheeler[wheeler_index]))
        people["box"][person_index] = (*pair[:, :2].min(axis=0), *pair[:, 2:].max(axis=0))
        people["category"][person_index] = two_wheelers["category"][wheeler_index]
        # The rider and the two-wheeler are separate evidence of one object.
        miss_probability = 1 - two_wheelers["confidence"][wheeler_index] / 2
        people["confidence"][person_index] = 1 - miss_probability * (
            1 - people["confidence"][person_index]
        )


def _mark_occupants(people: Records, vehicle_boxes: Floats) -> None:
    """Relabel the people who appear within the upper part of a vehicle, below its roof."""
    cabins = vehicle_boxes.copy()
    cabins[:, 3] -= 0.35 * (cabins[:, 3] - cabins[:, 1])
    person = people["box"][:, None]
    is_inside = compute_containment(person, cabins) > 0.5
    is_inside &= (person[..., 1] > cabins[:, 1]) & (person[..., 3] < cabins[:, 3])
    people["category"][is_inside.any(axis=1)] = CATEGORY_NAMES.index("occupant")
