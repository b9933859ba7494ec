"""The bird's-eye view of a scene, for the player's panel and for overlay videos."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from canfuse.arrays import Floats, Image, Numbers
from canfuse.drawing.canvas import SHIFT, Colour, to_fixed_point
from canfuse.drawing.overlay import GROUND_TRUTH_COLOUR, PredictedTrajectory
from canfuse.scene.poses import CAR_LENGTH_M, CAR_WIDTH_M, compute_box_corners
from canfuse.scene.scene import MapView, Scene
from canfuse.scene.tracks import BRAKE, LEFT, REVERSE, RIGHT, Agents

_BEHIND_M, _AHEAD_M = 14.0, 86.0
_MIN_GRID_HEIGHT_PX = 260  # In a smaller image, the labels would cover the road.
_GROUND_COLOUR, _GRID_COLOUR, _TEXT_COLOUR = (22, 26, 28), (48, 54, 58), (150, 158, 164)
_ROAD_COLOUR, _ROUTE_COLOUR, _MARKING_COLOUR = (58, 61, 67), (56, 76, 104), (128, 132, 138)
_AGENT_COLOUR: Colour = (196, 208, 222)
_AMBER, _RED = (255, 190, 40), (250, 70, 60)
TRAFFIC_LIGHT_COLOURS = {"red": _RED, "amber": _AMBER, "green": (60, 220, 130)}
_INTENT_COLOURS = {BRAKE: _RED, REVERSE: (250, 250, 250), LEFT: _AMBER, RIGHT: _AMBER}
_GROUND_TRUTH_OFFSETS_S = np.linspace(0, 3, 19)


@dataclass(frozen=True)
class Heatmap:
    values: Floats  # From 0 to 1. Rows run forward and columns leftward.
    corner_m: complex  # The outer corner of cell (0, 0).
    row_m: float
    column_m: float


def draw_birdseye(
    scene: Scene,
    now_s: float,
    width: int,
    height: int,
    trajectories: Sequence[PredictedTrajectory] = (),
    heatmap: Heatmap | None = None,
) -> Image:
    """Return an RGB image with forward up, showing `trajectories` and the ground truth."""
    canvas = _BirdseyeCanvas(width, height)
    radius_m = abs(complex(width, height)) / 2 / canvas.px_per_m + 4
    if view := scene.get_map_view(now_s, (_AHEAD_M - _BEHIND_M) / 2, radius_m):
        _draw_map(canvas, view, scene, now_s)
    for ahead_m in range(0, int(_AHEAD_M), 20) if height >= _MIN_GRID_HEIGHT_PX else ():
        canvas.draw_grid_line(ahead_m, is_full_width=view is None)
    if light := scene.get_perceived_light(now_s):
        outline_m, state = light
        canvas.draw_polylines(outline_m[None, [0, -1]], TRAFFIC_LIGHT_COLOURS[state], 0.7)
    _draw_agents(canvas, scene.get_agents(now_s, np.zeros(1)))
    if heatmap:
        canvas.draw_heatmap(heatmap)
    if scene.odometry and len(
        offsets_s := _GROUND_TRUTH_OFFSETS_S[
            scene.odometry.contains_interval(now_s, now_s + _GROUND_TRUTH_OFFSETS_S)
        ]
    ):
        canvas.draw_polylines(
            scene.get_ego_trajectory(now_s, offsets_s).position_m[None], GROUND_TRUTH_COLOUR, 0.9
        )
    for trajectory in trajectories:
        canvas.draw_polylines(trajectory.position_m[1:], trajectory.colour, 0.1)
        canvas.draw_polylines(trajectory.position_m[:1], trajectory.colour, 0.45)
        for sample_index, line_m in enumerate(trajectory.position_m):
            canvas.draw_point(line_m[-1], trajectory.colour, 0.35 if sample_index else 0.7)
    canvas.fill_polygons(compute_box_corners(CAR_LENGTH_M, CAR_WIDTH_M)[None], GROUND_TRUTH_COLOUR)
    return canvas.image


class _BirdseyeCanvas:
    def __init__(self, width: int, height: int) -> None:
        self.image = np.empty((height, width, 3), np.uint8)
        cv2.rectangle(self.image, (0, 0), (width, height), _GROUND_COLOUR, -1)
        self.px_per_m = height / (_BEHIND_M + _AHEAD_M)

    def _to_pixels(self, points_m: Numbers) -> NDArray[np.int32]:
        column = self.image.shape[1] / 2 - self.px_per_m * points_m.imag
        row = self.px_per_m * (_AHEAD_M - points_m.real)
        return to_fixed_point(np.stack((column, row), -1))

    def fill_polygons(self, polygons_m: Numbers, colour: Colour, opacity: float = 1.0) -> None:
        layer = self.image.copy() if opacity < 1 and len(polygons_m) else self.image
        for polygon in self._to_pixels(polygons_m):
            cv2.fillPoly(layer, [polygon], colour, cv2.LINE_AA, SHIFT)
        if layer is not self.image:
            cv2.addWeighted(layer, opacity, self.image, 1 - opacity, 0, self.image)

    def draw_polylines(self, lines_m: Numbers, colour: Colour, width_m: float) -> None:
        points, thickness = list(self._to_pixels(lines_m)), max(round(width_m * self.px_per_m), 1)
        cv2.polylines(self.image, points, False, colour, thickness, cv2.LINE_AA, SHIFT)

    def draw_point(self, position_m: complex, colour: Colour, radius_m: float) -> None:
        centre, radius = (
            self._to_pixels(np.array(position_m)),
            radius_m * self.px_per_m * (1 << SHIFT),
        )
        cv2.circle(self.image, centre.tolist(), round(radius), colour, -1, cv2.LINE_AA, SHIFT)

    def draw_heatmap(self, heatmap: Heatmap) -> None:
        cells_m = np.array((0, 1j * heatmap.column_m, heatmap.row_m))
        first_m = heatmap.corner_m + cells_m.sum() / 2
        origin_px, *axes_px = self._to_pixels(first_m + cells_m) / (1 << SHIFT)
        affine = np.column_stack((*(axes_px - origin_px), origin_px))
        intensity = cv2.warpAffine(
            (255 * heatmap.values).astype(np.uint8), affine, self.image.shape[1::-1]
        )
        cv2.add(self.image, cv2.merge((intensity, intensity // 4, intensity)), self.image)

    def draw_grid_line(self, ahead_m: int, *, is_full_width: bool) -> None:
        row, size = round(self.px_per_m * (_AHEAD_M - ahead_m)), max(round(2.4 * self.px_per_m), 9)
        cv2.line(
            self.image,
            (0, row),
            (self.image.shape[1] if is_full_width else size, row),
            _GRID_COLOUR,
        )
        cv2.putText(
            self.image, f"{ahead_m} m", (4, row - 4), _TEXT_COLOUR, cv2.FontFace("sans"), size
        )


def _draw_map(canvas: _BirdseyeCanvas, view: MapView, scene: Scene, now_s: float) -> None:
    canvas.fill_polygons(view.roads.outlines_m, _ROAD_COLOUR)
    canvas.fill_polygons(view.route.outlines_m, _ROUTE_COLOUR)
    edges_m = view.roads.outlines_m[view.lanes > 1]
    canvas.draw_polylines(np.vstack(np.hsplit(edges_m, 2)), _MARKING_COLOUR, 0.1)
    canvas.draw_polylines(
        view.roads.compute_lane_dividers_m(view.lanes)[:, :-1].reshape(-1, 2), _MARKING_COLOUR, 0.1
    )
    assert scene.road_map
    lights = view.lights
    centre_m: Numbers = lights.centreline_m[:, -1]
    half_line_m: Numbers = 0.9 * lights.left_offset_m[:, -1]
    stop_lines_m = np.column_stack((centre_m + half_line_m, centre_m - half_line_m))
    # The dict keeps each light's last segment, which ends at the stop line.
    for light, line_m in dict(zip(lights.polyline_index, stop_lines_m, strict=True)).items():
        if colour := TRAFFIC_LIGHT_COLOURS.get(scene.road_map.get_light_state(light, now_s)):
            canvas.draw_polylines(line_m[None], colour, 0.7)


def _draw_agents(canvas: _BirdseyeCanvas, agents: Agents) -> None:
    for light, colour in _INTENT_COLOURS.items():
        canvas.fill_polygons(agents.compute_intent_regions_m(light)[1], colour, 0.3)
    corners_m = agents.corners_m
    canvas.fill_polygons(corners_m, _AGENT_COLOUR)
    for light, corners in ((BRAKE, [1, 2]), (REVERSE, [1, 2]), (LEFT, [0, 1]), (RIGHT, [2, 3])):
        canvas.draw_polylines(
            corners_m[agents.rows["lights"] & light > 0][:, corners], _INTENT_COLOURS[light], 0.4
        )
