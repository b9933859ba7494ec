"""Overlap measures of boxes, whose last axis is left, top, right and bottom."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from canfuse.arrays import Bools, Floats

IMAGE_BOX = np.array((0.0, 0, 1, 1))
_INWARD = np.array((1, 1, -1, -1))
_EPSILON = 1e-12


def compute_area(boxes: Floats) -> Floats:
    sizes: Floats = np.maximum(boxes[..., 2:] - boxes[..., :2], 0)
    return sizes[..., 0] * sizes[..., 1]


def compute_intersection(first: Floats, second: Floats) -> Floats:
    low: Floats = np.maximum(first[..., :2], second[..., :2])
    high: Floats = np.minimum(first[..., 2:], second[..., 2:])
    return compute_area(np.concatenate((low, high), axis=-1))


def compute_iou(first: Floats, second: Floats) -> Floats:
    """Return the intersection over union, with broadcasting."""
    intersection = compute_intersection(first, second)
    return intersection / (compute_area(first) + compute_area(second) - intersection + _EPSILON)


def compute_containment(inner: Floats, outer: Floats) -> Floats:
    """Return the fraction of the area of `inner` that lies in `outer`, with broadcasting."""
    return compute_intersection(inner, outer) / (compute_area(inner) + _EPSILON)


def pad_boxes(boxes: Floats, fraction: float) -> Floats:
    """Extend each side by `fraction` of the box's size. A negative `fraction` shrinks it."""
    padding: Floats = fraction * (boxes[..., 2:] - boxes[..., :2])
    return boxes + np.concatenate((-padding, padding), axis=-1)


def find_cut_edges(boxes: Floats, margin: float = 0.005) -> Bools:
    """Return which edges of `boxes`, in fractions of the image, lie within `margin` of its own."""
    return (boxes - IMAGE_BOX) * _INWARD < margin


def match_pairs(similarity: Floats, min_similarity: float) -> list[tuple[int, int]]:
    """Return the (row, column) pairs of the optimal assignment, from `min_similarity` up."""
    gated = np.where(similarity >= min_similarity, similarity, 0)
    rows, columns = linear_sum_assignment(gated, maximize=True)
    pairs = zip(rows.tolist(), columns.tolist(), strict=True)
    return [pair for pair in pairs if gated[pair]]
