"""A two-lane road on level ground. x and y are metres, and angles are anticlockwise."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from canfuse.arrays import Floats, Numbers
from canfuse.simulation.scenario import Scenario

STEP_M = 1.0
LANE_M = 3.6
STOP_LINE_M = 8.0  # Before the centre of a junction.
_MAX_HEADING_RAD = 1.3  # So that the road never crosses itself.
_SMOOTHING_M = 25


@dataclass(frozen=True)
class Road:
    """The centre line, sampled every STEP_M."""

    x_m: Floats
    y_m: Floats
    heading_rad: Floats
    curvature: Floats  # Per metre.
    junctions_m: Floats
    limit_mps: Floats

    def to_world_points(self, along_m: Floats, left_m: Floats | float) -> Floats:
        """Convert Frenet coordinates to world positions, shaped (..., 2)."""
        sampled_m, centres, normals = self._samples
        centre = np.interp(along_m, sampled_m, centres)
        normal = np.interp(along_m, sampled_m, normals)
        return (centre + left_m * normal)[..., None].view(np.float64)

    @cached_property
    def _samples(self) -> tuple[Floats, Numbers, Numbers]:
        """The arc length, then the position and the left normal as complex numbers."""
        along_m = np.arange(len(self.x_m)) * STEP_M
        return along_m, self.x_m + 1j * self.y_m, 1j * np.exp(1j * self.heading_rad)


def build_road(scenario: Scenario) -> Road:
    rng = scenario.create_rng("road")
    is_motorway = scenario.road == "motorway"
    curvature: list[float] = [0.0] * 60
    limit_mps: list[float] = [14.0] * 60
    junctions_m: list[float] = []
    next_junction_m, heading_rad = rng.uniform(120, 260), 0.0
    while len(curvature) * STEP_M < 36 * (scenario.seconds + scenario.save_gap_s) + 900:
        if scenario.road == "blocks":
            junctions_m.append(len(curvature) * STEP_M + 80)
            length_m, segment_curvature = 160.0, 0.0
        elif not is_motorway and len(curvature) * STEP_M > next_junction_m:
            junctions_m.append(len(curvature) * STEP_M + 50)
            next_junction_m = junctions_m[-1] + rng.uniform(280, 620)
            length_m, segment_curvature = 90.0, 0.0
        elif rng.random() < 0.25:
            length_m, segment_curvature = rng.uniform(30, 80) * (4 if is_motorway else 1), 0.0
        else:
            min_radius_m, max_radius_m = (500, 2500) if is_motorway else (45, 260)
            segment_curvature = 1 / math.exp(
                rng.uniform(math.log(min_radius_m), math.log(max_radius_m))
            )
            length_m = min(
                rng.uniform(40, 110) * (4 if is_motorway else 1), 1.2 / segment_curvature
            )
            segment_curvature *= rng.choice((-1, 1))
            if abs(heading_rad + segment_curvature * length_m) > _MAX_HEADING_RAD:
                segment_curvature = -segment_curvature
        heading_rad += segment_curvature * length_m
        segment_limit_mps = rng.uniform(26, 33) if is_motorway else rng.uniform(13, 19)
        curvature += [segment_curvature] * int(length_m / STEP_M)
        limit_mps += [14.0 if scenario.road == "blocks" else segment_limit_mps] * int(
            length_m / STEP_M
        )
    kernel = np.hanning(int(_SMOOTHING_M / STEP_M))
    smoothed_curvature = np.convolve(curvature, kernel / kernel.sum(), "same")
    heading = np.cumsum(smoothed_curvature) * STEP_M
    x_m, y_m = (np.cumsum(step) * STEP_M for step in (np.cos(heading), np.sin(heading)))
    return Road(x_m, y_m, heading, smoothed_curvature, np.array(junctions_m), np.array(limit_mps))
