"""A spatially indexed map of roads, traffic lights and the route, with ego position fixes."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from scipy.spatial import KDTree

from canfuse.arrays import Floats, Ints, Numbers
from canfuse.scene.poses import Poses

LightState = Literal["green", "amber", "red", "unknown"]

SEGMENT_LENGTH_M = 40.0
_POINTS_PER_SEGMENT = 9


def compute_arc_length_m(line_m: Numbers) -> Floats:
    """Return the cumulative arc length at each point of the polyline `line_m`."""
    return np.append(0, np.cumsum(np.abs(np.diff(line_m))))


@dataclass(frozen=True)
class StripIndex:
    """Polylines with a width, split into short segments and indexed by a k-d tree."""

    polyline_index: Ints  # The polyline index of each segment.
    centreline_m: Numbers  # The centreline, shaped (segments, points).
    left_offset_m: Numbers  # The offset from the centreline to the left edge.
    tree: KDTree

    @classmethod
    def from_polylines(cls, lines_m: Sequence[Numbers], widths_m: Sequence[float]) -> Self:
        polyline_indices: list[int] = []
        segments = [np.empty((2, 0, _POINTS_PER_SEGMENT), complex)]
        for polyline_index, (line_m, width_m) in enumerate(zip(lines_m, widths_m, strict=True)):
            arc_length_m = compute_arc_length_m(line_m)
            segment_count = int(arc_length_m[-1] / SEGMENT_LENGTH_M) + 1
            uniform_arc_length_m = np.linspace(
                0, arc_length_m[-1], segment_count * (_POINTS_PER_SEGMENT - 1) + 1
            )
            middle_m = np.interp(uniform_arc_length_m, arc_length_m, line_m)
            forward = np.exp(1j * np.angle(np.gradient(middle_m, edge_order=2)))
            rows = np.arange(segment_count)[:, None] * (_POINTS_PER_SEGMENT - 1) + np.arange(
                _POINTS_PER_SEGMENT
            )
            segments.append(np.stack((middle_m[rows], 0.5j * width_m * forward[rows])))
            polyline_indices += [polyline_index] * segment_count
        middle_m, leftward_m = np.concatenate(segments, axis=1)
        centres_m = middle_m[:, _POINTS_PER_SEGMENT // 2]
        tree = KDTree(np.column_stack((centres_m.real, centres_m.imag)))
        return cls(np.array(polyline_indices, int), middle_m, leftward_m, tree)

    def query_segments(self, viewer: Poses, ahead_m: float, radius_m: float) -> StripSegments:
        """Return the segments within `radius_m` of a point `ahead_m` ahead, in `viewer`'s frame."""
        forward = np.exp(1j * viewer.heading_rad)
        centre_m = viewer.position_m + ahead_m * forward
        indices = self.tree.query_ball_point(
            (centre_m.real, centre_m.imag), radius_m + SEGMENT_LENGTH_M / 2, return_sorted=True
        )
        middle_m = viewer.to_local_points(self.centreline_m[indices])
        return StripSegments(
            self.polyline_index[indices], middle_m, self.left_offset_m[indices] / forward
        )


@dataclass(frozen=True)
class StripSegments:
    polyline_index: Ints
    centreline_m: Numbers
    left_offset_m: Numbers

    @property
    def outlines_m(self) -> Numbers:
        right_m = self.centreline_m - self.left_offset_m
        return np.hstack((self.centreline_m + self.left_offset_m, right_m[:, ::-1]))

    def compute_lane_dividers_m(self, lanes: Ints) -> Numbers:
        """Return the polylines between lanes. `lanes` is the lane count of each segment."""
        segment_index, divider_index = np.nonzero(
            np.arange(1, lanes.max(initial=1)) < lanes[:, None]
        )
        offset_fraction = 2 * (divider_index + 1) / lanes[segment_index] - 1
        return (
            self.centreline_m[segment_index]
            + offset_fraction[:, None] * self.left_offset_m[segment_index]
        )


@dataclass(frozen=True)
class RoadMap:
    roads: StripIndex
    limit_mps: Floats  # The speed limit of each road; 0 if unknown.
    lanes: Ints
    route: StripIndex
    lights: StripIndex  # The road up to each stop line.
    light_changes: Sequence[Sequence[tuple[float, LightState]]]  # Per light, sorted by time.
    fix_time_s: Floats
    fixes: Poses  # Poses of the ego vehicle's centre.

    def get_light_state(self, light_index: int, time_s: float) -> LightState:
        change_count = bisect_right(
            self.light_changes[light_index], time_s, key=lambda change: change[0]
        )
        return self.light_changes[light_index][change_count - 1][1] if change_count else "unknown"
