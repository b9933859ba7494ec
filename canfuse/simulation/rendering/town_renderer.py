"""The renderer for the town: roads, markings, traffic lights and other vehicles."""

import math
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from canfuse.arrays import Floats, Image, Numbers
from canfuse.scene.poses import Poses
from canfuse.scene.road_map import StripIndex, StripSegments
from canfuse.scene.tracks import BRAKE
from canfuse.simulation.rendering import renderer
from canfuse.simulation.rendering.meshes import Patch, build_car_mesh, build_traffic_light_mesh
from canfuse.simulation.rendering.renderer import Renderer, fill_ground
from canfuse.simulation.rendering.scenery import VIEW_DISTANCE_M, Scenery
from canfuse.simulation.rendering.sprites import Colour
from canfuse.simulation.road import LANE_M
from canfuse.simulation.scenario import Scenario
from canfuse.simulation.town.layout import RIGHT_TURN, STOP_LINE_OFFSET_M, STRAIGHT, Junction
from canfuse.simulation.town.traffic import Traffic

_BLINKS_HZ = 1.5
_MARKING_RADIUS_M = 130.0


class TownRenderer(Renderer):
    def __init__(self, scenario: Scenario, traffic: Traffic) -> None:
        self._traffic = traffic
        lines_m = [carriageway.line_m for carriageway in traffic.carriageways]
        self._carriageway_count = len(lines_m)
        lines_m += [
            junction.compute_turn_curve_m(arm, turn)
            for junction in traffic.junctions
            for arm in range(4)
            for turn in (RIGHT_TURN, STRAIGHT)
        ]
        # A width of 2 m makes `left_offset_m` a unit normal.
        self._strips = StripIndex.from_polylines(lines_m, [2.0] * len(lines_m))
        self._centres_m = np.array([junction.centre_m for junction in traffic.junctions])
        scenery = Scenery(scenario, traffic.reference_path, traffic.trip, np.concatenate(lines_m))
        super().__init__(scenario, traffic.reference_path, traffic.trip, scenery)

    def _draw_road(self, image: Image, homography: Floats, along_m: float) -> None:
        line = self._road
        road_index = int(along_m)
        ego_m = complex(line.x_m[road_index], line.y_m[road_index])
        forward = np.exp(1j * line.heading_rad[road_index])
        segments = self._strips.query_segments(
            Poses(np.array(ego_m), np.array(0.0)), 0, 2 * _MARKING_RADIUS_M
        )
        middle_m = segments.centreline_m + ego_m
        is_ahead = (segments.centreline_m / forward).real.max(axis=1) > -10
        is_marked = is_ahead & (segments.polyline_index < self._carriageway_count)
        is_marked &= np.abs(segments.centreline_m).min(axis=1) < _MARKING_RADIUS_M

        def fill_polygons(colour: Colour, shapes_m: Numbers) -> None:
            corners_m = np.stack((shapes_m.real, shapes_m.imag), axis=-1)
            fill_ground(image, homography, corners_m, colour, may_overlap=True)

        def shift_segments(rows: Numbers, left_m: float, half_m: float) -> StripSegments:
            leftward_m = segments.left_offset_m[rows]
            return StripSegments(rows, middle_m[rows] + left_m * leftward_m, half_m * leftward_m)

        fill_polygons(renderer.VERGE, shift_segments(is_ahead, 0, LANE_M + 0.95).outlines_m)
        fill_polygons(renderer.ASPHALT, shift_segments(is_ahead, 0, LANE_M + 0.45).outlines_m)
        fill_polygons(renderer.WHITE, shift_segments(is_marked, -LANE_M, 0.06).outlines_m)
        fill_polygons(renderer.YELLOW, shift_segments(is_marked, LANE_M - 0.14, 0.05).outlines_m)
        dashed = shift_segments(is_marked, 0, 0.06)
        dashes = (
            values[:, :-1].reshape(-1, 2) for values in (dashed.centreline_m, dashed.left_offset_m)
        )
        fill_polygons(renderer.WHITE, StripSegments(is_marked, *dashes).outlines_m)
        for junction in self._find_nearby_junctions(ego_m):
            fill_polygons(renderer.WHITE, _compute_stop_lines_m(junction))

    def _iter_patches(
        self,
        projection: Floats,
        camera_m: Floats,
        along_m: float,
        time_s: float,
        size: tuple[int, int],
    ) -> Iterator[tuple[float, Patch]]:
        yield from super()._iter_patches(projection, camera_m, along_m, time_s, size)
        cars, ego_m = self._traffic.agents.interpolate_states(time_s), complex(*camera_m[:2])
        is_blinker_off = (time_s * _BLINKS_HZ + 0.37 * cars.id) % 1 > 0.55
        lit = np.where(is_blinker_off, cars.lights & BRAKE, cars.lights)
        shapes = zip(
            *(c.tolist() for c in (cars.id, cars.length_m, cars.width_m, lit)), strict=True
        )
        meshes = list(zip((build_car_mesh(*shape) for shape in shapes), *cars.poses, strict=True))
        for junction in self._find_nearby_junctions(ego_m):
            for arm in range(4):
                # On the far side of the junction, so that it is visible from the stop line.
                origin_m = junction.to_world_m(arm, STOP_LINE_OFFSET_M + 2 - 1j * (2 * LANE_M + 1))
                heading_rad = np.angle(junction.forward) + arm * math.pi / 2
                meshes.append(
                    (
                        build_traffic_light_mesh(junction.get_light_state(arm, time_s)),
                        origin_m,
                        heading_rad,
                    )
                )
        for mesh, position_m, heading_rad in meshes:
            origin_m = np.array((position_m.real, position_m.imag, 0)) - camera_m
            distance_m = abs(position_m - ego_m)
            is_near = distance_m < VIEW_DISTANCE_M and origin_m @ projection[2] > 0
            if is_near and (patch := mesh.rasterize_faces(projection, origin_m, heading_rad, size)):
                yield distance_m, patch

    def _find_nearby_junctions(self, ego_m: complex) -> list[Junction]:
        near = np.flatnonzero(np.abs(self._centres_m - ego_m) < VIEW_DISTANCE_M)
        return [self._traffic.junctions[index] for index in near]


@lru_cache(maxsize=4)
def _compute_stop_lines_m(junction: Junction) -> Numbers:
    across_m = np.array((0, -0.5, -0.5 - 2j * LANE_M, -2j * LANE_M)) - STOP_LINE_OFFSET_M
    return np.array([junction.to_world_m(arm, across_m) for arm in range(4)])
