"""Trajectory metrics (displacement error, collision and off-road rates) and the baselines."""

from dataclasses import dataclass

import numpy as np

from canfuse.arrays import Bools, Floats, Numbers
from canfuse.ml.trajectory import grid
from canfuse.ml.trajectory.batches import Timesteps
from canfuse.ml.trajectory.metadata import CTRA, TrajectoryScore
from canfuse.ml.trajectory.rasterizer import EGO_BOX_M, SceneRasterizer
from canfuse.progress import Progress
from canfuse.scene.poses import CAR_LENGTH_M, CAR_WIDTH_M, Poses, predict_ctrv
from canfuse.scene.road_map import StripSegments, compute_arc_length_m
from canfuse.scene.scene import Scene
from canfuse.scene.tracks import LEFT, RIGHT, Agents

_NEIGHBOUR_M = (40.0, 5.5)  # Ahead, and to either side: the next lane, but not the one beyond.
_ROUTE_RADIUS_M = 140.0
_MAX_JOIN_GAP_M = 2.0
_ROAD_MARGIN_M = 0.1  # Covers hairline gaps between a map's road strips.
_CTRA_LAG_INDEX = 2  # Into grid.MOTION_S: 0.4 s, which averages out the speed quantization.
_CTRA_SUBSTEPS = 10


@dataclass(frozen=True)
class SceneMetrics:
    """Per-scene metrics, with NaN where the tracks or the map are missing."""

    displacement_errors_m: Floats  # (scenes, STEPS)
    collides: Floats
    leaves_road: Floats
    is_near_signal: Bools

    def compute_score(self) -> TrajectoryScore:
        def compute_finite_mean(values: Floats) -> float | None:
            return (
                float(finite_values.mean())
                if len(finite_values := values[np.isfinite(values)])
                else None
            )

        near_signal_m = compute_finite_mean(self.displacement_errors_m[self.is_near_signal])
        rates = compute_finite_mean(self.collides), compute_finite_mean(self.leaves_road)
        ade_m = float(self.displacement_errors_m.mean())
        fde_m = float(self.displacement_errors_m[:, -1].mean())
        return TrajectoryScore(ade_m, fde_m, *rates, near_signal_m)


def get_true_trajectories(timesteps: Timesteps) -> Poses:
    """Return the ground-truth trajectories, shaped (scenes, STEPS)."""
    return _stack_poses(
        [scene.get_ego_trajectory(now_s, grid.FUTURE_S) for scene, now_s in timesteps]
    )


def predict_baselines(timesteps: Timesteps, progress: Progress) -> dict[str, Poses]:
    """Return the CTRV, CTRA and route baselines. Without a route, a scene falls back to CTRV."""
    ctrv, ctra, routes = [], [], []
    for scene, now_s in timesteps:
        motion = SceneRasterizer(scene, now_s).get_ego_motion()
        ctrv.append(predict_ctrv(motion[:1], motion[1:2], grid.FUTURE_S))
        ctra.append(predict_ctra(motion))
        view = scene.get_map_view(now_s, 0, _ROUTE_RADIUS_M)
        routes.append(predict_along_route(view.route, motion[0] * grid.FUTURE_S) if view else None)
        progress.raise_if_cancelled()
    paths = {"constant_turn": _stack_poses(ctrv), CTRA: _stack_poses(ctra)}
    if any(routes):
        paths["route"] = _stack_poses(
            [route or fallback for route, fallback in zip(routes, ctrv, strict=True)]
        )
    return paths


def predict_ctra(motion: Floats) -> Poses:
    """Extrapolate ego `motion` (..., MOTION_SIZE) at constant turn rate and acceleration.

    Acceleration is the backward difference of speed. A car that brakes to a stop stays there.
    """
    speed_mps, yaw_rate_rps = motion[..., :1], motion[..., 1:2]
    lag_s = grid.MOTION_S[_CTRA_LAG_INDEX]
    acceleration_mps2 = motion[..., 2 * _CTRA_LAG_INDEX, None] / lag_s
    step_s = grid.STEP_S / _CTRA_SUBSTEPS
    midpoints_s = step_s * (np.arange(grid.STEPS * _CTRA_SUBSTEPS) + 0.5)
    speeds_mps = speed_mps + acceleration_mps2 * midpoints_s
    increments = predict_ctrv(speeds_mps, yaw_rate_rps, step_s * (speeds_mps * speed_mps > 0))
    heading_rad = increments.heading_rad.cumsum(-1)
    directions = np.exp(1j * (heading_rad - increments.heading_rad))
    position_m = (increments.position_m * directions).cumsum(-1)
    waypoints = slice(_CTRA_SUBSTEPS - 1, None, _CTRA_SUBSTEPS)
    return Poses(position_m[..., waypoints], heading_rad[..., waypoints])


def predict_along_route(route: StripSegments, distances_m: Floats) -> Poses | None:
    """Follow `route` for `distances_m` at the current lateral offset, which keeps the lane."""
    if not len(route.polyline_index):
        return None
    first = int(np.abs(route.centreline_m).min(axis=1).argmin())
    is_discontinuous = (
        np.abs(route.centreline_m[1:, 0] - route.centreline_m[:-1, -1]) > _MAX_JOIN_GAP_M
    )
    component_ids = np.append(0, np.cumsum(is_discontinuous))
    middle_m, leftward_m = (
        m[component_ids == component_ids[first]].ravel()
        for m in (route.centreline_m, route.left_offset_m)
    )
    leftward = np.exp(1j * np.angle(leftward_m))
    nearest_index = int(np.abs(middle_m).argmin())
    ego_offset_m = -middle_m[nearest_index] * 1j / leftward[nearest_index]
    lane_m = middle_m + ego_offset_m.imag * leftward
    lane_m = np.append(lane_m, lane_m[-1] - 1j * leftward[-1] * 2 * _ROUTE_RADIUS_M)
    along_m = compute_arc_length_m(lane_m)
    query_m = along_m[nearest_index] + ego_offset_m.real + distances_m
    heading_rad = np.angle(np.interp(query_m, along_m[:-1], leftward) / 1j)
    return Poses(np.interp(query_m, along_m, lane_m), heading_rad)


def select_best_samples(samples: Poses, driven: Poses) -> Poses:
    """Return the minimum-ADE sample of each scene from (scenes, samples, STEPS): an oracle."""
    best = np.abs(samples.position_m - driven.position_m[:, None]).mean(axis=2).argmin(axis=1)
    return Poses(*(column[np.arange(len(best)), best] for column in samples))


def compute_scene_metrics(
    timesteps: Timesteps, paths: list[Poses], progress: Progress
) -> list[SceneMetrics]:
    """Score each of `paths` in open loop. Agents do not react, so a slow path can be hit."""
    stacked_paths, driven = _stack_poses(paths), get_true_trajectories(timesteps)
    collides, leaves_road = np.full((2, len(paths), len(timesteps)), np.nan)
    is_near_signal = np.zeros(len(timesteps), bool)
    progress.start_stage("Scoring", len(timesteps))
    for row, (scene, now_s) in enumerate(timesteps):
        poses = Poses(stacked_paths.position_m[:, row], stacked_paths.heading_rad[:, row])
        if len(scene.tracks):
            collides[:, row] = _detect_collisions(poses, scene.get_agents(now_s, grid.FUTURE_S))
            is_near_signal[row] = _has_signalling_neighbour(scene, now_s)
        radius_m = float(np.abs(poses.position_m).max()) / 2
        if (view := scene.get_map_view(now_s, radius_m, radius_m + 30)) and len(
            view.roads.polyline_index
        ):
            leaves_road[:, row] = ~_is_on_road(view.roads, poses.to_global_points(EGO_BOX_M)).all(
                axis=(1, 2)
            )
        progress.add_progress()
    errors_m = np.abs(stacked_paths.position_m - driven.position_m)
    return [
        SceneMetrics(errors_m[n], collides[n], leaves_road[n], is_near_signal)
        for n in range(len(paths))
    ]


def _stack_poses(paths: list[Poses]) -> Poses:
    return Poses(*map(np.array, zip(*paths, strict=True)))


def _has_signalling_neighbour(scene: Scene, now_s: float) -> bool:
    agents = scene.get_agents(now_s, np.zeros(1))
    position_m, heading_rad = agents.poses
    is_near = (position_m.real > 0) & (position_m.real < _NEIGHBOUR_M[0])
    is_near &= (np.abs(position_m.imag) < _NEIGHBOUR_M[1]) & (np.cos(heading_rad) > 0.7)
    return bool((agents.rows["lights"][is_near] & (LEFT | RIGHT)).any())


def _detect_collisions(paths: Poses, agents: Agents) -> Bools:
    """Test each path's boxes against the agents' with the separating axis theorem."""

    def has_separating_edge(
        box: Poses, length_m: Floats | float, width_m: Floats | float, corners_m: Numbers
    ) -> Bools:
        local_m = box.to_local_points(np.moveaxis(corners_m, -1, 0))
        sides = ((local_m.real, length_m / 2), (local_m.imag, width_m / 2))
        beyond = [sign * m > half_m for m, half_m in sides for sign in (1, -1)]
        return np.asarray(np.all(beyond, axis=1).any(axis=0))

    ego = Poses(*(column[:, agents.timestep] for column in paths))
    sizes_m = agents.rows["length_m"], agents.rows["width_m"]
    is_separated = has_separating_edge(ego, CAR_LENGTH_M, CAR_WIDTH_M, agents.corners_m[None])
    is_separated |= has_separating_edge(agents.poses, *sizes_m, ego.to_global_points(EGO_BOX_M))
    return np.asarray(~is_separated.all(axis=1))


def _is_on_road(roads: StripSegments, points_m: Numbers) -> Bools:
    steps_m = np.diff(roads.centreline_m).ravel()
    half_m = np.abs(roads.left_offset_m[:, 1:]).ravel()
    from_start_m = points_m[..., None] - roads.centreline_m[:, :-1].ravel()
    fraction = (from_start_m * (steps_m.conj() / (np.abs(steps_m) ** 2 + 1e-9))).real.clip(0, 1)
    return (np.abs(from_start_m - fraction * steps_m) <= half_m + _ROAD_MARGIN_M).any(axis=-1)
