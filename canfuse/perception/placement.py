"""Placing tracks on the road: distance, fusion with measured tracks, position and heading."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from canfuse.arrays import Bools, Floats, Numbers
from canfuse.drive.objects import BOX_COLUMNS
from canfuse.drive.video.calibration import ValueSource
from canfuse.perception.boxes import find_cut_edges
from canfuse.perception.ranging import Bearings, GroundModel, estimate_distance_m, fit_local_lines
from canfuse.scene.objects import CATEGORIES, CATEGORY_NAMES, Category
from canfuse.scene.poses import CAMERA_AHEAD_M, Odometry
from canfuse.scene.tracks import Tracks
from canfuse.video.camera import Camera

_COLUMNS = ("distance_m", "ahead_m", "left_m", "heading_rad", "is_fused", "is_moving")
_BORDER = 0.01  # A box edge this near the image's edge is cut by it.
_BONNET_TOLERANCE = 0.02
_MIN_BONNET_ROW = 0.65
_DETECTOR_WIDTH_PX = 1000
_CALIBRATED_SIGMAS = (0.05, math.radians(1))  # Of the camera's height and of its pitch.
_DEFAULT_SIGMAS = (0.2, math.radians(4))
_MIN_TRUCK_HEIGHT_M = 2.0  # Detectors take boxy cars for trucks, so the measured height decides.
_MIN_HEADING_SPEED_MPS = 2.5
_HEADING_SIGMA_S = 0.5
_MAX_RANGE_RATIO = 1.45  # Between a measured range and the camera's, for the same object.
_BEARING_MARGIN_M = 0.4
_MIN_FUSED_FRACTION = 0.25
_FUSION_BLOCK_ROWS = 20


@dataclass(frozen=True)
class PlacementContext:
    camera: Camera
    sources: dict[str, ValueSource]
    clip_sizes_px: Sequence[tuple[int, int]]
    odometry: Odometry | None
    measured_tracks: Tracks


def locate_tracks(table: pl.DataFrame, context: PlacementContext) -> pl.DataFrame:
    """Add `_COLUMNS` to `table`, which is sorted by track and time.

    `distance_m` is from the camera to the nearest face. `ahead_m` and `left_m` are from the ego
    centre to the object's centre.
    """
    boxes, time_s = table.select(BOX_COLUMNS).to_numpy(), table["time_s"].to_numpy()
    tangents, pixel_size = _compute_tangents(boxes, table["clip_index"].to_numpy(), context)
    categories, is_aligned = table["category"].to_numpy().copy(), table["is_aligned"].to_numpy()
    is_cut = find_cut_edges(boxes, _BORDER)
    is_cut[:, 3] |= _find_bonnet_contacts(boxes, tangents)
    height_sigma, pitch_sigma_rad = (
        (_DEFAULT_SIGMAS if context.sources[name] == "default" else _CALIBRATED_SIGMAS)[index]
        for index, name in enumerate(("height_m", "horizon"))
    )
    ground = GroundModel(context.camera.height_m, height_sigma, pitch_sigma_rad)
    results = np.zeros((len(table), len(_COLUMNS)))
    starts = np.flatnonzero(np.diff(table["track_id"].to_numpy(), prepend=-1, append=-1))
    for rows in map(slice, starts[:-1], starts[1:], strict=True):
        category = CATEGORIES[CATEGORY_NAMES[categories[rows][0]]]
        left, top, right, bottom = tangents[rows].T
        bearings = Bearings(time_s[rows], left, top, right, bottom, is_cut[rows], pixel_size[rows])
        distance_m = estimate_distance_m(bearings, category, ground)
        if category is CATEGORIES["truck"] and _is_below_truck_height(bearings, distance_m):
            category, categories[rows] = CATEGORIES["car"], CATEGORY_NAMES.index("car")
            distance_m = estimate_distance_m(bearings, category, ground)
        is_fused, odometry = np.zeros(len(distance_m), bool), None
        if is_aligned[rows].any() and category.kind != "traffic_light":
            distance_m, is_fused = _fuse_ranges(bearings, distance_m, context.measured_tracks)
            odometry = context.odometry
        heading_rad, is_moving = _estimate_heading_rad(bearings, distance_m, category, odometry)
        centre_m = _locate_centre_m(bearings, distance_m, heading_rad, category)
        results[rows] = np.column_stack(
            (distance_m, centre_m.real, centre_m.imag, heading_rad, is_fused, is_moving)
        )
    result = table.with_columns(**dict(zip(_COLUMNS, map(pl.Series, results.T), strict=True)))
    return result.with_columns(pl.col("is_fused", "is_moving") > 0, category=categories)


def _compute_tangents(
    boxes: Floats, clip_indices: Numbers, context: PlacementContext
) -> tuple[Floats, Floats]:
    """Return the leftward or upward tangent of the midpoint of each edge, and that of a pixel."""
    left, top, right, bottom = boxes.T
    x, y = (left + right) / 2, (top + bottom) / 2
    midpoints = np.array(((left, y), (x, top), (right, y), (x, bottom))).transpose(2, 0, 1)
    tangents = np.empty_like(boxes)
    for clip_index, size_px in enumerate(context.clip_sizes_px):
        rows = clip_indices == clip_index
        rays = context.camera.compute_rays(midpoints[rows] * size_px, *size_px)
        ahead, leftward, upward = np.unstack(rays, axis=-1)
        across: Floats = np.where([True, False, True, False], leftward, upward)
        tangents[rows] = across / ahead.clip(0.05)
    return tangents, np.full(len(boxes), 1 / context.camera.compute_focal_px(_DETECTOR_WIDTH_PX))


def _find_bonnet_contacts(boxes: Floats, tangents: Floats) -> Bools:
    """Return the boxes straight ahead that end at the lowest row which any of those reaches.

    That row may be the edge of the ego bonnet, which hides the wheels of a near vehicle.
    """
    is_ahead = (tangents[:, 0] > 0) & (tangents[:, 2] < 0)
    lowest_row = boxes[is_ahead, 3].max(initial=0)
    return is_ahead & (boxes[:, 3] > max(lowest_row - _BONNET_TOLERANCE, _MIN_BONNET_ROW))


def _is_below_truck_height(bearings: Bearings, distance_m: Floats) -> bool:
    heights_m = (distance_m * (bearings.top - bearings.bottom))[~bearings.is_cut.any(axis=1)]
    return len(heights_m) > 0 and float(np.median(heights_m)) < _MIN_TRUCK_HEIGHT_M


def _fuse_ranges(bearings: Bearings, distance_m: Floats, measured: Tracks) -> tuple[Floats, Bools]:
    """Take the range of the measured object within the box, and carry its scale across gaps."""
    time_s = bearings.time_s
    log_ratio = np.full(len(time_s), np.inf)
    for start in range(0, len(time_s) if len(measured) else 0, _FUSION_BLOCK_ROWS):
        agents = measured.sample_agents(time_s[start : start + _FUSION_BLOCK_ROWS])
        rows = start + agents.timestep
        range_m = np.maximum(agents.corners_m.real.min(axis=1) - CAMERA_AHEAD_M, 1e-3)
        left_m = agents.poses.position_m.imag
        is_in_box = left_m < bearings.left[rows] * range_m + _BEARING_MARGIN_M
        is_in_box &= left_m > bearings.right[rows] * range_m - _BEARING_MARGIN_M
        candidates = np.where(is_in_box, np.log(range_m / distance_m[rows]), np.inf)
        order = np.argsort(-np.abs(candidates))
        log_ratio[rows[order]] = candidates[order]  # The closest match is assigned last.
    is_fused = np.abs(log_ratio) < math.log(_MAX_RANGE_RATIO)
    if is_fused.mean() < _MIN_FUSED_FRACTION:
        return distance_m, np.zeros(len(time_s), bool)
    fused_time_s: Floats = time_s[is_fused]
    fused_log_ratio: Floats = log_ratio[is_fused]
    scale: Floats = np.exp(np.interp(time_s, fused_time_s, fused_log_ratio))
    return distance_m * scale, is_fused


def _estimate_heading_rad(
    bearings: Bearings, distance_m: Floats, category: Category, odometry: Odometry | None
) -> tuple[Floats, Bools]:
    """Return the direction of motion over the ground, and where the object clearly moves.

    The direction is held through stops, and is 0 if the object never moves.
    """
    time_s, zeros = bearings.time_s, np.zeros(len(distance_m))
    if not odometry:
        return zeros, zeros > 0
    position_m = _locate_centre_m(bearings, distance_m, zeros, category)
    ego = odometry.interpolate_poses(time_s)
    world_m = ego.to_global_points(position_m[:, None])[:, 0]
    east_mps, north_mps = (
        fit_local_lines(time_s, axis_m - axis_m[0], _HEADING_SIGMA_S)[1]
        for axis_m in (world_m.real, world_m.imag)
    )
    # A range error of 20% gives a parked car a fifth of the ego speed.
    min_speed_mps = _MIN_HEADING_SPEED_MPS + 0.2 * np.abs(odometry.interpolate_speed(time_s))
    is_moving = np.hypot(east_mps, north_mps) > min_speed_mps
    is_moving &= odometry.contains_interval(time_s, time_s) & ~bearings.is_cut[:, ::2].any(axis=1)
    if not is_moving.any():
        return zeros, is_moving
    course_rad = np.unwrap(np.arctan2(north_mps, east_mps)[is_moving])
    held_course_rad: Floats = np.interp(time_s, time_s[is_moving], course_rad)
    heading_rad: Floats = held_course_rad - ego.heading_rad
    return np.angle(np.exp(1j * heading_rad)), is_moving


def _locate_centre_m(
    bearings: Bearings, distance_m: Floats, heading_rad: Floats, category: Category
) -> Numbers:
    """Return the centre of the footprint. A box's inner edge is the object's far corner."""
    cos, sin = np.abs(np.cos(heading_rad)), np.abs(np.sin(heading_rad))
    depth_m = category.length_m * cos + category.width_m * sin
    half_span_m = (category.length_m * sin + category.width_m * cos) / 2
    near_m, far_m = distance_m + category.overhang_m, distance_m + depth_m - category.overhang_m
    left_m = bearings.left * np.where(bearings.left < 0, far_m, near_m)
    right_m = bearings.right * np.where(bearings.right > 0, far_m, near_m)
    is_left_cut, is_right_cut = bearings.is_cut[:, 0], bearings.is_cut[:, 2]
    lateral_m = np.select(
        (is_left_cut & ~is_right_cut, is_right_cut & ~is_left_cut),
        (right_m + half_span_m, left_m - half_span_m),
        (left_m + right_m) / 2,
    )
    lateral_m, _ = fit_local_lines(bearings.time_s, lateral_m, 0.2)
    return CAMERA_AHEAD_M + distance_m + depth_m / 2 + 1j * lateral_m
