"""A drive's odometry, tracks and map, queried in the ego frame at one time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from canfuse.arrays import Floats, Ints, Numbers
from canfuse.scene.poses import Odometry, Poses
from canfuse.scene.tracks import Agents, Tracks

if TYPE_CHECKING:
    from canfuse.scene.road_map import LightState, RoadMap, StripSegments

ORIGIN = Poses(np.array(0j), np.array(0.0))
_MAX_FIX_AGE_S = 2.5
_MAX_LIGHT_AGE_S = 1.0
# The road up to a perceived traffic light, from that light: 30 m long and two lanes wide.
_LIGHT_STRIP_M = np.array((3.5j, -30 + 3.5j, -30 - 3.5j, -3.5j))


@dataclass(frozen=True)
class LightAhead:
    """The traffic light that the camera sees over the ego lane, sorted by time."""

    time_s: Floats
    ahead_m: Floats
    states: Sequence[LightState]


@dataclass(frozen=True)
class MapView:
    roads: StripSegments
    limit_mps: Floats  # Per segment.
    lanes: Ints
    route: StripSegments
    lights: StripSegments


@dataclass(frozen=True)
class Scene:
    """A drive's surroundings, of which any part may be absent, in the ego frame at `now_s`.

    `viewer` replaces that frame by a pose relative to it.
    """

    odometry: Odometry | None
    tracks: Tracks
    road_map: RoadMap | None = None
    light_ahead: LightAhead | None = None

    def get_ego_trajectory(self, now_s: float, offsets_s: Floats) -> Poses:
        """Return the ego poses at the offsets `offsets_s` from `now_s`."""
        assert self.odometry
        poses = self.odometry.interpolate_poses(now_s + np.append(0, offsets_s))
        return poses.select_rows(slice(1, None)).to_local_frame(poses.select_rows(0))

    def get_agents(self, now_s: float, offsets_s: Floats, viewer: Poses = ORIGIN) -> Agents:
        """Return the other road users at the offsets `offsets_s` from `now_s`."""
        agents = self.tracks.sample_agents(now_s + offsets_s)
        if not (offsets_s.any() and len(agents.timestep)):
            return replace(agents, poses=agents.poses.to_local_frame(viewer))
        ego_poses = self.get_ego_trajectory(now_s, offsets_s).to_local_frame(viewer)
        return replace(
            agents, poses=agents.poses.to_global_frame(ego_poses.select_rows(agents.timestep))
        )

    def get_perceived_light(
        self, now_s: float, offset_s: float = 0.0, viewer: Poses = ORIGIN
    ) -> tuple[Numbers, LightState] | None:
        """Return the outline of the road up to the light ahead, and its state at `offset_s`.

        The outline's first and last corner are at the light. None if no light is in view, or if
        the map has the states of its own lights, which take precedence.
        """
        has_mapped_lights = self.road_map and any(self.road_map.light_changes)
        if has_mapped_lights or not (light := self.light_ahead):
            return None
        times_s = now_s + np.array((0, offset_s))
        now_index, state_index = indices = np.searchsorted(light.time_s, times_s, "right") - 1
        if (indices < 0).any() or (times_s - light.time_s[indices] > _MAX_LIGHT_AGE_S).any():
            return None
        outline_m = viewer.to_local_points(light.ahead_m[now_index] + _LIGHT_STRIP_M)
        return outline_m, light.states[state_index]

    def get_map_view(
        self, now_s: float, ahead_m: float, radius_m: float, viewer: Poses = ORIGIN
    ) -> MapView | None:
        """Return the map within `radius_m` of a point ahead, or None without a recent fix."""
        if not (road_map := self.road_map):
            return None
        fix_index = int(np.searchsorted(road_map.fix_time_s, now_s, side="right")) - 1
        if fix_index < 0 or now_s - (fix_s := road_map.fix_time_s[fix_index]) > _MAX_FIX_AGE_S:
            return None
        if self.odometry and self.odometry.contains_interval(fix_s, now_s):
            viewer = viewer.to_local_frame(
                self.get_ego_trajectory(now_s, np.array([fix_s - now_s])).select_rows(0)
            )
        viewer = viewer.to_global_frame(road_map.fixes.select_rows(fix_index))
        roads, route, lights = (
            strips.query_segments(viewer, ahead_m, radius_m)
            for strips in (road_map.roads, road_map.route, road_map.lights)
        )
        limit_mps, lanes = (
            road_map.limit_mps[roads.polyline_index],
            road_map.lanes[roads.polyline_index],
        )
        return MapView(roads, limit_mps, lanes, route, lights)
