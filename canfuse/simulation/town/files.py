"""The town's output files: the tracks of the other vehicles, and the map."""

from pathlib import Path

import numpy as np
import polars as pl

from canfuse.arrays import Bools, Floats, Numbers
from canfuse.scene.map_file import LightStrip, MapFile, MapStrip, RoadStrip, serialize_map
from canfuse.scene.poses import Poses
from canfuse.scene.tracks import LIGHTS
from canfuse.simulation.road import LANE_M
from canfuse.simulation.scenario import Scenario
from canfuse.simulation.town.idm_driver import TICK_S
from canfuse.simulation.town.layout import LEFT_TURN, RIGHT_TURN, STRAIGHT, Junction
from canfuse.simulation.town.traffic import Traffic
from canfuse.vehicle.dynamics import STEP_S

_AHEAD_M, _AROUND_M = 120, 50  # The range of the tracks.
_POSITION_NOISE_M, _HEADING_NOISE_DEG = 0.05, 0.5
_LIGHT_RANGE_M = 250
_LIGHT_STRIP_M = 30
_WIDTH_M = 2 * LANE_M


def _get_ego_poses(traffic: Traffic) -> Poses:
    """Return the ego pose at each traffic tick."""
    trip, ticks = traffic.trip, slice(None, None, round(TICK_S / STEP_S))
    return Poses(trip.x_m[ticks] + 1j * trip.y_m[ticks], trip.heading_rad[ticks])


def write_tracks(path: Path, scenario: Scenario, traffic: Traffic, epoch_s: float) -> None:
    """Write noisy tracks in the ego frame, without occlusion, as V2X would report them."""
    ego = _get_ego_poses(traffic)
    cars = traffic.agents.select_rows(np.flatnonzero(traffic.agents.tick < len(ego.position_m)))
    position_m, heading_rad = cars.poses.to_local_frame(ego.select_rows(cars.tick))
    noise = scenario.create_rng("tracks").normal(size=(3, len(position_m)))
    heading_deg = np.degrees(heading_rad) + _HEADING_NOISE_DEG * noise[2]
    measured_ahead_m: Floats = position_m.real + _POSITION_NOISE_M * noise[0]
    measured_left_m: Floats = position_m.imag + _POSITION_NOISE_M * noise[1]
    time_s: Floats = epoch_s + cars.tick * TICK_S
    columns: dict[str, Numbers] = {
        "time_s": time_s.round(3),
        "id": cars.id,
        "ahead_m": measured_ahead_m.round(2),
        "left_m": measured_left_m.round(2),
        "length_m": np.round(cars.length_m, 2),
        "width_m": np.round(cars.width_m, 2),
        "heading_deg": np.round((heading_deg + 180) % 360 - 180, 1),
        **{name: np.sign(cars.lights & bit) for name, bit in LIGHTS.items()},
    }
    is_ahead: Bools = position_m.real > 0
    max_range_m = np.where(is_ahead, _AHEAD_M, _AROUND_M)
    range_m: Floats = np.abs(position_m)
    is_in_range: Bools = range_m < max_range_m
    pl.DataFrame(columns).filter(is_in_range).write_csv(path)


def write_map(path: Path, traffic: Traffic, epoch_s: float) -> None:
    """Write the map file. The route covers whole carriageways, so it does not leak the lane."""
    ego = _get_ego_poses(traffic)
    time_s = np.arange(len(ego.position_m)) * TICK_S
    roads, route, lights = [], [], []
    for carriageway in traffic.carriageways:
        limits_mps = carriageway.limits_mps
        for part in np.split(np.arange(len(limits_mps)), np.flatnonzero(np.diff(limits_mps)) + 1):
            line_m = carriageway.line_m[part[0] : part[-1] + 2]
            roads.append(
                RoadStrip(_downsample_polyline(line_m), _WIDTH_M, 2, float(limits_mps[part[0]]))
            )
    for junction in traffic.junctions:
        carriageway = junction.entries[0]
        route += [
            MapStrip(_downsample_polyline(m), _WIDTH_M)
            for m in (carriageway.line_m, junction.compute_turn_curve_m(0, carriageway.route_turn))
        ]
        roads += build_junction_strips(junction)
        near_s = time_s[np.abs(ego.position_m - junction.centre_m) < _LIGHT_RANGE_M]
        for arm, entry in enumerate(junction.entries if len(near_s) else ()):
            changes = junction.list_light_changes(arm, near_s[0], near_s[-1])
            changes = [(round(epoch_s + change_s, 3), state) for change_s, state in changes]
            lights.append(
                LightStrip(_downsample_polyline(entry.line_m[-_LIGHT_STRIP_M:]), _WIDTH_M, changes)
            )
    columns = (
        epoch_s + time_s,
        ego.position_m.real,
        ego.position_m.imag,
        np.degrees(ego.heading_rad),
    )
    poses = np.column_stack(columns).round(3).tolist()
    path.write_bytes(serialize_map(MapFile(roads=roads, route=route, lights=lights, poses=poses)))


def build_junction_strips(junction: Junction) -> list[RoadStrip]:
    """Return one road strip per permitted turn. Their union covers the junction."""
    turns = [(arm, turn) for arm in range(4) for turn in (RIGHT_TURN, STRAIGHT)]
    turns += [(arm, LEFT_TURN) for arm in range(4) if junction.can_turn_left(arm)]
    return [
        RoadStrip(
            _downsample_polyline(junction.compute_turn_curve_m(arm, turn)),
            _WIDTH_M,
            1,
            junction.entries[0].limit_mps,
        )
        for arm, turn in turns
    ]


def _downsample_polyline(line_m: Numbers) -> list[tuple[float, float]]:
    vertices_m = np.append(line_m[:-1:2], line_m[-1]).round(2)
    return list(zip(vertices_m.real.tolist(), vertices_m.imag.tolist(), strict=True))
