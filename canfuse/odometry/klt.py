"""KLT feature tracking: Shi-Tomasi corners and pyramidal Lucas-Kanade on high-passed frames."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from canfuse.arrays import Bools, Image, Ints, Numbers

_WORKING_PIXEL_COUNT = 320 * 240
_FEATURE_COUNT = 280
_MIN_SPACING_PX = 4
_RETENTION_FACTOR = 3.0  # A tracked feature is replaced only by one with this many times its score.
_REDETECTION_INTERVAL = 3  # In steps.
_WINDOW_PX = 9
_HIGH_PASS_PX = 13
_NORMALIZATION_PX = 41
_DUPLICATE_DIFFERENCE_RATIO = 0.25  # Of the previous step's frame difference.
_MAX_CONSECUTIVE_DUPLICATES = 3
_MIN_CORNER_RESPONSE = 0.4
# In a turn this fast, the pyramid needs the previous step as its initial guess.
_MIN_PREDICTED_SHIFT_PX = 20.0


@dataclass(frozen=True)
class KltResult:
    """Tracked features, in float32. Arrays are (steps, features); a step joins two frames."""

    size_px: tuple[int, int]
    frame_indices: Ints  # (steps + 1,): the input images that were not duplicates.
    start_px: Numbers  # (steps, features, 2)
    displacement_px: Numbers  # (steps, features, 2)
    gradient: Numbers  # (steps, features, 2): grey levels per pixel that constrain x, and y.
    isotropy: Numbers  # Near 1 for a blob, and near 0 for a point on an edge.
    corner_offset_px: Numbers  # (steps, features, 2): from the patch's centre to its corner.
    patch_error: Numbers  # Mean absolute difference of the matched patches, in grey levels.
    is_tracked: Bools
    is_continued: Bools  # The column holds the same feature as in the previous step.


@dataclass(frozen=True)
class _Pyramid:
    """Two high-passed levels. The fine level alone would lose large displacements."""

    fine: Image
    coarse: Image  # A quarter of the width.


def compute_working_size(width: int, height: int) -> tuple[int, int]:
    """Return the (width, height) at which frames of this size are tracked."""
    scale = min(math.sqrt(_WORKING_PIXEL_COUNT / (width * height)), 1)
    return max(8 * round(width * scale / 8), 48), max(2 * round(height * scale / 2), 48)


def track_features(images: Iterable[Image]) -> KltResult:
    """Track corners through at least two greyscale `images`, skipping duplicated frames."""
    rows: list[tuple[Numbers, ...]] = []
    pyramids = map(_build_pyramid, images)
    previous = next(pyramids)
    height, width = previous.fine.shape
    points: Numbers = np.zeros((_FEATURE_COUNT, 2), np.float32)
    is_tracked: Bools = np.zeros(_FEATURE_COUNT, bool)
    frame_indices, previous_difference, shift_px = [0], 0.0, 0.0
    for frame_index, current in enumerate(pyramids, 1):
        difference = cv2.norm(previous.fine, current.fine, cv2.NORM_L1)
        is_duplicate = difference < _DUPLICATE_DIFFERENCE_RATIO * previous_difference
        if is_duplicate and frame_index - frame_indices[-1] <= _MAX_CONSECUTIVE_DUPLICATES:
            continue  # The next step then spans both frame periods, as its displacement does.
        previous_difference = difference
        is_continued, is_active = is_tracked, is_tracked
        if len(rows) % _REDETECTION_INTERVAL == 0 or is_tracked.mean() < 0.1:
            tensor = _StructureTensor(previous.fine)
            points, is_continued, is_active = tensor.detect_features(points, is_tracked)
            quality = (*tensor.measure_quality(points), tensor.locate_corners(points))
        ends, errors = points.copy(), np.full(len(points), np.inf, np.float32)
        if is_active.any():
            ends[is_active], errors[is_active] = _track_points(
                previous, current, points[is_active], shift_px
            )
        is_inside = ((ends > 2) & (ends < (width - 3, height - 3))).all(axis=1)
        is_tracked = is_inside & np.isfinite(errors)
        rows.append(
            (points, ends - points, *quality, errors, is_tracked, is_continued & is_tracked)
        )
        frame_indices.append(frame_index)
        is_matched = is_tracked & (errors < quality[0].min(axis=1))
        shift_px = _predict_shift_px((ends - points)[is_matched, 0])
        points, previous = np.where(is_tracked[:, None], ends, points), current
    columns = (np.array(column) for column in zip(*rows, strict=True))
    return KltResult((width, height), np.array(frame_indices), *columns)


def _predict_shift_px(displacement_x_px: Numbers) -> float:
    """Return the median of a step's horizontal displacements if it is large, and else 0."""
    shift_px = float(np.median(displacement_x_px)) if len(displacement_x_px) else 0.0
    return shift_px if abs(shift_px) > _MIN_PREDICTED_SHIFT_PX else 0.0


def _build_pyramid(image: Image) -> _Pyramid:
    coarse = np.asarray(cv2.pyrDown(cv2.pyrDown(image)), np.uint8)
    return _Pyramid(_apply_high_pass(image), _apply_high_pass(coarse))


def _apply_high_pass(image: Image) -> Image:
    """Remove headlight and vignetting gradients, which move with the camera and bias flow low."""
    low_pass = cv2.blur(image, (_HIGH_PASS_PX, _HIGH_PASS_PX))
    return np.asarray(cv2.addWeighted(image, 1, low_pass, -1, 128), np.uint8)


def _track_points(
    previous: _Pyramid, current: _Pyramid, points: Numbers, shift_px: float
) -> tuple[Numbers, Numbers]:
    """Return the positions of `points` in `current`, and their patch errors, coarse to fine."""
    initial_ends = (points + np.array((shift_px, 0), np.float32)) / 4
    coarse_ends, _ = _run_lucas_kanade(previous.coarse, current.coarse, points / 4, initial_ends)
    return _run_lucas_kanade(previous.fine, current.fine, points, 4 * coarse_ends)


def _run_lucas_kanade(
    previous: Image, current: Image, points: Numbers, initial_ends: Numbers
) -> tuple[Numbers, Numbers]:
    ends, status, errors = cv2.calcOpticalFlowPyrLK(
        previous,
        current,
        points,
        initial_ends.copy(),
        winSize=(_WINDOW_PX, _WINDOW_PX),
        maxLevel=1,
        criteria=(cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 0.02),
        flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
        minEigThreshold=1e-6,  # The default rejects most features of a night scene.
    )
    return np.asarray(ends, np.float32), np.where(status == 1, errors, np.inf).ravel()


class _StructureTensor:
    """The locally averaged products of the image gradients, at each pixel."""

    def __init__(self, image: Image) -> None:
        dx, dy = (cv2.Sobel(image, cv2.CV_32F, order, 1 - order, scale=1 / 8) for order in (1, 0))
        self._dx, self._dy = np.asarray(dx, np.float32), np.asarray(dy, np.float32)
        window = (_WINDOW_PX - 2, _WINDOW_PX - 2)
        self._xx, self._xy, self._yy = (
            np.asarray(cv2.blur(product, window), np.float32)
            for product in (dx * dx, dx * dy, dy * dy)
        )

    def measure_quality(self, points: Numbers) -> tuple[Numbers, Numbers]:
        """Return `KltResult.gradient` and `KltResult.isotropy` at `points`."""
        pixels = self._to_flat_indices(points)
        xx, xy, yy = (component.take(pixels) for component in (self._xx, self._xy, self._yy))
        determinant = np.maximum(xx * yy - xy * xy, 1e-4)
        gradient = np.sqrt(determinant[:, None] / (np.column_stack((yy, xx)) + 1e-2))
        return gradient, gradient.min(axis=1) / np.sqrt((xx + yy) / 2 + 1e-2)

    def locate_corners(self, points: Numbers) -> Numbers:
        """Return the offset from each of `points` to where its patch's edges meet (Förstner).

        In expanding flow, Lucas-Kanade measures the displacement of that point.
        """
        radius = _WINDOW_PX // 2
        row, column = np.mgrid[-radius : radius + 1, -radius : radius + 1].reshape(2, -1)
        pixels = self._to_flat_indices(points)[:, None] + row * self._dx.shape[1] + column
        gradients = np.stack([image.take(pixels, mode="clip") for image in (self._dx, self._dy)], 1)
        moments = gradients[:, 0] * column + gradients[:, 1] * row
        tensors = gradients @ gradients.swapaxes(1, 2) + np.eye(2)
        offsets = np.linalg.solve(tensors, gradients @ moments[..., None])[..., 0]
        return np.asarray(offsets.clip(-radius, radius), np.float32)

    def detect_features(self, points: Numbers, is_tracked: Bools) -> tuple[Numbers, Bools, Bools]:
        """Select the best corners by non-maximum suppression, keeping each survivor's column.

        Return their positions, the mask of survivors, and the mask of occupied columns.
        """
        scores, tracked_columns = self._compute_scores(), np.flatnonzero(is_tracked)
        pixels, first = np.unique(self._to_flat_indices(points[tracked_columns]), return_index=True)
        scores.flat[pixels] *= _RETENTION_FACTOR
        local_maxima = cv2.dilate(scores, np.ones((2 * _MIN_SPACING_PX - 1,) * 2, np.uint8))
        peaks = np.flatnonzero((scores == local_maxima) & (scores > 0))
        selected = peaks[np.argsort(-scores.take(peaks))[:_FEATURE_COUNT]]
        is_continued = np.zeros_like(is_tracked)
        is_continued[tracked_columns[first]] = np.isin(pixels, selected)
        new_pixels = np.setdiff1d(selected, pixels)
        columns = np.flatnonzero(~is_continued)[: len(new_pixels)]
        points, is_active = points.copy(), is_continued.copy()
        points[columns, 1], points[columns, 0] = np.unravel_index(new_pixels, scores.shape)
        is_active[columns] = True
        return points, is_continued, is_active

    def _compute_scores(self) -> Numbers:
        """Return the Shi-Tomasi response (root of the smaller eigenvalue), locally normalized."""
        xx, xy, yy = self._xx, self._xy, self._yy
        response = np.sqrt(np.maximum((xx + yy) / 2 - np.sqrt((xx - yy) ** 2 / 4 + xy * xy), 0))
        # Without normalization, a burnt-in clock or one lorry would take every feature.
        local_mean = cv2.blur(response, (_NORMALIZATION_PX,) * 2) + _MIN_CORNER_RESPONSE
        scores = response / np.sqrt(local_mean) * (response > _MIN_CORNER_RESPONSE)
        margin = _WINDOW_PX // 2
        return np.pad(scores[margin:-margin, margin:-margin], margin)

    def _to_flat_indices(self, points: Numbers) -> Ints:
        column, row = np.rint(points).astype(np.int64).T
        return np.asarray(row * self._xx.shape[1] + column)
