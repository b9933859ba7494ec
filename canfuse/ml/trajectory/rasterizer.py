"""Rasterization of one timestep into the BEV input channels and the target channels."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import repeat
from typing import TYPE_CHECKING

import cv2
import numpy as np

from canfuse.arrays import Floats, Image, Ints, Numbers
from canfuse.ml.trajectory import grid, kinematics
from canfuse.scene.poses import CAR_LENGTH_M, CAR_WIDTH_M, Poses, compute_box_corners
from canfuse.scene.scene import ORIGIN, Scene
from canfuse.scene.tracks import BRAKE, LEFT, REVERSE, RIGHT, Agents

if TYPE_CHECKING:
    from canfuse.scene.scene import MapView

EGO_BOX_M = compute_box_corners(CAR_LENGTH_M, CAR_WIDTH_M)
_SUBPIXEL_BITS = 4
_CELLS_PER_M = 1 / np.array((grid.COLUMN_M, grid.ROW_M))
_EGO_CELL = _CELLS_PER_M * (grid.ASIDE_M, grid.BEHIND_M)
_LIGHT_LEVELS = {"red": 255, "amber": 170, "green": 85, "unknown": 0}
_SIGNAL_LEVELS = {BRAKE: 110, REVERSE: 180, LEFT: 255, RIGHT: 255}
_FULL_LIMIT_MPS = 40.0
_HISTORY_S = np.linspace(-1.5, 0, 7)
_YAW_RATE_WINDOW_S = 0.15  # A single yaw rate sample is noisy.
_PATH_MARGIN_M = 0.3
_RECOVERY_S = 2.5
_MAP_AHEAD_M = (grid.AHEAD_M - grid.BEHIND_M) / 2
_MAP_RADIUS_M = math.hypot(grid.ROWS * grid.ROW_M / 2, grid.ASIDE_M) + 4


@dataclass(frozen=True)
class PosePerturbation:
    """ChauffeurNet's trajectory perturbation: a lateral offset that decays smoothly to zero."""

    left_m: float = 0.0
    drift_mps: float = 0.0

    def compute_offset_m(self, after_s: Floats) -> Floats:
        envelope = np.cos(np.pi / 2 * np.clip(after_s / _RECOVERY_S, -1, 1)) ** 2
        return (self.left_m + self.drift_mps * after_s) * envelope


class SceneRasterizer:
    """Inputs are causal: only `get_future_states` and `rasterize_targets` read past `now_s`."""

    def __init__(
        self, scene: Scene, now_s: float, perturbation: PosePerturbation | None = None
    ) -> None:
        assert scene.odometry
        self._scene, self._odometry, self._now_s = scene, scene.odometry, now_s
        self._perturbation = perturbation
        self._reference_pose = (
            self._compute_ego_trajectory(np.zeros(1)).select_rows(0) if perturbation else ORIGIN
        )
        self._map = scene.get_map_view(now_s, _MAP_AHEAD_M, _MAP_RADIUS_M, self._reference_pose)
        self._has_past = self._odometry.contains_interval(
            now_s + _HISTORY_S[0] - _YAW_RATE_WINDOW_S, now_s
        )

    @property
    def has_map(self) -> bool:
        return self._map is not None

    def get_ego_motion(self) -> Floats:
        """Return the (MOTION_SIZE,) ego motion vector, in m/s, rad/s and m/s²."""
        speed_mps = self._odometry.interpolate_speed(self._now_s + grid.MOTION_S)
        window_ends_s = np.append(grid.MOTION_S, 0)
        windows_s = np.full(len(window_ends_s), _YAW_RATE_WINDOW_S)
        windows_s[-1] = kinematics.YAW_RATE_WINDOW_S
        bounds_s = np.append(window_ends_s, window_ends_s - windows_s)
        bounds_rad = self._compute_ego_trajectory(bounds_s).heading_rad
        yaw_rates_rps = np.subtract(*bounds_rad.reshape(2, -1)) / windows_s
        rates = np.column_stack((speed_mps, yaw_rates_rps[:-1]))
        rates[1:] = (rates[1:] - rates[0]) * self._has_past
        filtered_mps, accel_mps2 = (
            kinematics.estimate_speed_and_acceleration(self._odometry, self._now_s)
            if self._has_past
            else (speed_mps[0], 0.0)
        )
        yaw_rps, lead_mps = yaw_rates_rps[-1], 0.0
        if not self.has_map:
            lead_mps = kinematics.estimate_lead_speed_mps(
                self._scene.tracks, self._now_s, filtered_mps, yaw_rps
            )
        state = np.array((self._has_past, filtered_mps, yaw_rps, accel_mps2, lead_mps), float)
        return np.append(rates, state).astype(np.float32)

    def get_future_states(self) -> Floats:
        """Return the true (STEPS, 4) states: ahead, left, heading and speed."""
        position_m, heading_rad = self._compute_ego_trajectory(grid.FUTURE_S).to_local_frame(
            self._reference_pose
        )
        speed_mps = self._odometry.interpolate_speed(self._now_s + grid.FUTURE_S)
        return np.column_stack((position_m.real, position_m.imag, heading_rad, speed_mps)).astype(
            "f4"
        )

    def rasterize_inputs(self) -> Image:
        """Return (LAYERS, ROWS, COLUMNS) uint8 channels, zero where the drive has no data."""
        bev = np.zeros((grid.LAYERS, 4 * grid.ROWS, 4 * grid.COLUMNS), np.uint8)
        for layer, after_s in zip(bev[grid.LIGHTS], grid.LIGHTS_S, strict=True):
            if light := self._scene.get_perceived_light(self._now_s, after_s, self._reference_pose):
                _fill_polygons(layer, light[0][None], [_LIGHT_LEVELS[light[1]]])
        if self._map:
            self._draw_map(bev, self._map)
        _fill_polygons(bev[grid.BOX], EGO_BOX_M[None])
        if self._has_past:
            past_m = (
                self._compute_ego_trajectory(_HISTORY_S)
                .to_local_frame(self._reference_pose)
                .position_m
            )
            _fill_polygons(bev[grid.HISTORY], past_m[:, None] + compute_box_corners(1.0, 0.5))
        agents = self._scene.get_agents(self._now_s, grid.AGENTS_S, self._reference_pose)
        # Past channels move with the ego, so an agent at a constant distance stays in its cell.
        travelled_m = self._scene.get_ego_trajectory(self._now_s, grid.AGENTS_S).position_m
        corners_m = agents.corners_m - travelled_m[agents.timestep, None]
        _fill_layers(bev[grid.AGENTS], agents.timestep, corners_m)
        _draw_signals(bev[grid.SIGNALS][None], agents)
        return _downsample_4x(bev)

    def rasterize_targets(self) -> Image:
        """Return (TRUE_LAYERS, ROWS / 2, COLUMNS / 2) uint8 channels."""
        bev = np.zeros((grid.TRUE_LAYERS, 2 * grid.ROWS, 2 * grid.COLUMNS), np.uint8)
        agents = self._scene.get_agents(self._now_s, grid.FUTURE_S, self._reference_pose)
        _fill_layers(bev[grid.TRUE_AGENTS], agents.timestep, agents.corners_m)
        _draw_signals(bev[grid.TRUE_SIGNALS], agents)
        if self._map:
            _fill_polygons(bev[grid.TRUE_ROAD], self._map.roads.outlines_m)
        path = self._compute_ego_trajectory(np.append(0, grid.FUTURE_S)).to_local_frame(
            self._reference_pose
        )
        boxes_m = path.to_global_points(
            EGO_BOX_M + compute_box_corners(2 * _PATH_MARGIN_M, 2 * _PATH_MARGIN_M)
        )
        swept_m = np.hstack((boxes_m[1:, [3, 0]], boxes_m[:-1, [1, 2]]))
        _fill_polygons(bev[grid.TRUE_PATH], np.vstack((boxes_m, swept_m)))
        return _downsample_4x(bev)

    def _compute_ego_trajectory(self, after_s: Floats) -> Poses:
        path = self._scene.get_ego_trajectory(self._now_s, after_s)
        if not self._perturbation:
            return path
        offset_m, next_offset_m = (
            self._perturbation.compute_offset_m(after_s + delta_s) for delta_s in (0, 0.01)
        )
        speed_mps = np.maximum(self._odometry.interpolate_speed(self._now_s + after_s), 3)
        heading_rad = np.arctan((next_offset_m - offset_m) / 0.01 / speed_mps)
        return Poses(1j * offset_m, heading_rad).to_global_frame(path)

    def _draw_map(self, bev: Image, view: MapView) -> None:
        roads_m = view.roads.outlines_m
        _fill_polygons(bev[grid.ROAD], roads_m)
        dividers = list(_to_fixed_point_pixels(view.roads.compute_lane_dividers_m(view.lanes), bev))
        cv2.polylines(bev[grid.ROAD], dividers, False, (0,), 4, cv2.LINE_8, _SUBPIXEL_BITS)
        _fill_polygons(
            bev[grid.LIMIT], roads_m, np.minimum(view.limit_mps / _FULL_LIMIT_MPS, 1) * 255
        )
        _fill_polygons(bev[grid.ROUTE], view.route.outlines_m)
        road_map = self._scene.road_map
        assert road_map
        for layer, after_s in zip(bev[grid.LIGHTS], grid.LIGHTS_S, strict=True):
            states = (
                road_map.get_light_state(n, self._now_s + after_s)
                for n in view.lights.polyline_index
            )
            _fill_polygons(
                layer, view.lights.outlines_m, (_LIGHT_LEVELS[state] for state in states)
            )


def _draw_signals(layers: Image, agents: Agents) -> None:
    for light, level in _SIGNAL_LEVELS.items():
        if (agents.rows["lights"] & light).any():
            _fill_layers(layers, *agents.compute_intent_regions_m(light), repeat(level))


def _downsample_4x(layers: Image) -> Image:
    """Downsample by area averaging. The antialiased edges encode sub-cell positions."""
    stacked = layers.reshape(-1, layers.shape[2])
    for _ in range(2):  # Two 2x resizes are far faster in OpenCV than one 4x.
        stacked = np.asarray(
            cv2.resize(stacked, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        )
    return stacked.reshape(len(layers), -1, stacked.shape[1])


def _to_fixed_point_pixels(points_m: Numbers, layers: Image) -> Ints:
    """Return (column, row) with _SUBPIXEL_BITS fractional bits, as OpenCV draws them."""
    ahead_and_left_m = points_m.astype(complex, order="C")[..., None].view(float)
    cells = ahead_and_left_m[..., ::-1] * _CELLS_PER_M + _EGO_CELL
    pixels = (cells * (layers.shape[1] / grid.ROWS) - 0.5) * (1 << _SUBPIXEL_BITS)
    return np.rint(pixels.clip(-1e6, 1e6)).astype(np.int32, order="C")


def _fill_polygons(layer: Image, shapes_m: Numbers, levels: Iterable[float] = repeat(255)) -> None:
    _fill_layers(layer[None], repeat(0), shapes_m, levels)


def _fill_layers(
    layers: Image,
    layer_indices: Iterable[int],
    shapes_m: Numbers,
    levels: Iterable[float] = repeat(255),
) -> None:
    for layer_index, shape, level in zip(
        layer_indices, _to_fixed_point_pixels(shapes_m, layers), levels, strict=False
    ):
        if layer_index < len(layers):
            cv2.fillPoly(layers[layer_index], [shape], (float(level),), cv2.LINE_8, _SUBPIXEL_BITS)
