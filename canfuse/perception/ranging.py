"""Monocular ranging of one track, from its ground contact, its size and its growth."""

import math
from dataclasses import dataclass

import numpy as np

from canfuse.arrays import Bools, Floats
from canfuse.scene.objects import Category

_EDGE_SIGMA_PX = 1.5
_HEIGHT_SIGMA = 0.05  # Of the logarithm of a box's height: posture, and the detector's error.
_WIDTH_SIGMA = 0.04
_WIDTH_PRIOR_SIGMA = 0.08
_CORRELATION_S = 2.0  # A track gains one independent measurement in this time,
_MAX_INDEPENDENT_COUNT = 3.0  # up to this number, since calibration errors never average out.
_MAX_END_ON_ASPECT = 1.25  # Times the nominal ratio of width to height.
_CUT_OFF_WEIGHT = 1.0
_CUT_OFF_RATIO = 0.8  # Of the upper bound on the distance, for a box that is cut off.
_SMOOTHING_S = 0.25
_RANGE_M = (0.5, 250.0)


@dataclass(frozen=True)
class Bearings:
    """The edges of a track's boxes as tangents in the car's axes, left and up being positive."""

    time_s: Floats
    left: Floats
    top: Floats
    right: Floats
    bottom: Floats
    is_cut: Bools  # Shaped (rows, 4): the left, top, right or bottom edge is not the object's own.
    pixel_size: Floats  # The tangent of one pixel of the detector's image.


@dataclass(frozen=True)
class GroundModel:
    camera_height_m: float
    height_sigma: float  # Of the logarithm of `camera_height_m`.
    pitch_sigma_rad: float  # The calibration's error, the body's pitch and the road's slope.


def estimate_distance_m(bearings: Bearings, category: Category, ground: GroundModel) -> Floats:
    """Return the distance ahead of the camera to the object's nearest face.

    Weighted least squares on logarithms solves for the distance in each frame, and for the
    object's constant height and width. So sizes that were measured while the wheels showed still
    give the distance when they do not.
    """
    is_left_cut, is_top_cut, is_right_cut, is_bottom_cut = bearings.is_cut.T
    height, width, depression = (
        np.maximum(tangent, bearings.pixel_size)
        for tangent in (
            bearings.top - bearings.bottom,
            bearings.left - bearings.right,
            -bearings.bottom,
        )
    )
    noise = _EDGE_SIGMA_PX * bearings.pixel_size
    has_height = ~is_top_cut & ~is_bottom_cut
    is_end_on = (bearings.left > 0) & (bearings.right < 0) & ~is_left_cut & ~is_right_cut
    is_end_on &= category.kind == "vehicle"
    aspect = (
        np.median((width / height)[is_end_on & has_height]) if any(is_end_on & has_height) else 0
    )
    is_end_on &= aspect < _MAX_END_ON_ASPECT * category.width_m / category.height_m
    has_contact = ~is_bottom_cut & (depression > 2 * noise) & (category.kind != "traffic_light")
    # Columns: the distance of an object 1 m tall, of one 1 m wide, and that of the contact point.
    log_distances = -np.log(np.column_stack((height, width, depression / ground.camera_height_m)))
    weights = np.column_stack(
        (
            has_height / (_HEIGHT_SIGMA**2 + 2 * (noise / height) ** 2),
            is_end_on / (_WIDTH_SIGMA**2 + 2 * (noise / width) ** 2),
            has_contact
            / (ground.height_sigma**2 + (ground.pitch_sigma_rad**2 + noise**2) / depression**2),
        )
    )
    log_distances += _solve_log_sizes(bearings.time_s, log_distances, weights, category)
    # Without any cue, the visible part still bounds the distance from above.
    by_height, _, by_contact = log_distances.T
    bound: Floats = np.minimum(by_height, np.where(is_bottom_cut, by_contact, np.inf))
    total_weights = weights.sum(axis=1) + _CUT_OFF_WEIGHT
    sums = (weights * log_distances).sum(axis=1)
    sums += _CUT_OFF_WEIGHT * (bound + math.log(_CUT_OFF_RATIO))
    log_distance, _ = fit_local_lines(
        bearings.time_s, sums / total_weights, _SMOOTHING_S, total_weights
    )
    return (np.exp(log_distance) - category.overhang_m).clip(*_RANGE_M)


def _solve_log_sizes(
    time_s: Floats, log_distances: Floats, weights: Floats, category: Category
) -> Floats:
    """Return the logarithms of the object's height and width, and 0 for the ground contact."""
    independent_count = min(1 + np.ptp(time_s) / _CORRELATION_S, _MAX_INDEPENDENT_COUNT)
    scaled = weights * independent_count / len(weights)
    fractions = weights / (weights.sum(axis=1, keepdims=True) + 1e-12)
    # The Schur complement eliminates each frame's distance from the normal equations.
    hessian = np.diag(scaled.sum(axis=0)) - scaled.T @ fractions
    residuals = (fractions * log_distances).sum(axis=1, keepdims=True) - log_distances
    gradient = (scaled * residuals).sum(axis=0)
    precision = 1 / np.square((category.size_sigma, _WIDTH_PRIOR_SIGMA))
    prior = precision * np.log((category.height_m, category.width_m))
    return np.append(np.linalg.solve(hessian[:2, :2] + np.diag(precision), gradient[:2] + prior), 0)


def fit_local_lines(
    time_s: Floats, values: Floats, sigma_s: float, weights: Floats | None = None
) -> tuple[Floats, Floats]:
    """Return the value and slope of a Gaussian-weighted line fit around each of `time_s`."""
    starts = np.searchsorted(time_s, time_s - 2.5 * sigma_s)
    ends = np.searchsorted(time_s, time_s + 2.5 * sigma_s)
    indices = starts[:, None] + np.arange((ends - starts).max())
    is_inside, indices = indices < ends[:, None], np.minimum(indices, len(time_s) - 1)
    lag_s: Floats = time_s[indices] - time_s[:, None]
    kernel: Floats = is_inside * np.exp(-0.5 * (lag_s / sigma_s) ** 2)
    kernel *= 1 if weights is None else weights[indices]
    kernel /= kernel.sum(axis=1, keepdims=True)
    mean_lag_s, mean = (kernel * lag_s).sum(axis=1), (kernel * values[indices]).sum(axis=1)
    lag_s -= mean_lag_s[:, None]
    variance = (kernel * lag_s**2).sum(axis=1) + (0.05 * sigma_s) ** 2
    slope = (kernel * lag_s * values[indices]).sum(axis=1) / variance
    return mean - slope * mean_lag_s, slope
