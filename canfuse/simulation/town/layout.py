"""Roads with two lanes each way, joined by signalized junctions. Positions are complex, in m.

The town is generated along the route, before the simulation starts. A junction's arms are numbered
anticlockwise from the one by which the route arrives, so arm 1 is a right turn from arm 0.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from canfuse.arrays import Floats, Numbers
from canfuse.scene.road_map import LightState, compute_arc_length_m
from canfuse.simulation.driver import compute_speed_profile
from canfuse.simulation.road import LANE_M, STEP_M, Road
from canfuse.simulation.scenario import Scenario

RIGHT_TURN, STRAIGHT, LEFT_TURN = 1, 2, 3  # The exit arm minus the entry arm, modulo 4.
STOP_LINE_OFFSET_M = 14.0  # From a junction's centre.
AMBER_S = 3.0
_ALL_RED_S = 3.0
_SIDE_ROAD_M = 160
_TOWN_LIMITS_MPS = (11.1, 13.9, 16.7)
_OPEN_LIMITS_MPS = (22.2, 27.8, 30.6)
_OPEN_ROAD_PROBABILITY = 0.2
_APPROACH_M = 140  # An open road has a town's limit this far before a junction.
_MAX_HEADING_RAD = 1.8  # So that the route never comes back to itself.


def build_road_from_polyline(line_m: Numbers, limit_mps: Floats) -> Road:
    """`line_m` is sampled every STEP_M."""
    heading_rad = np.unwrap(np.angle(np.gradient(line_m)))
    curvature = np.gradient(heading_rad, STEP_M)
    return Road(line_m.real, line_m.imag, heading_rad, curvature, np.empty(0), limit_mps)


def resample_polyline(line_m: Numbers) -> Numbers:
    """Resample `line_m` uniformly, at the spacing closest to STEP_M that divides its length."""
    along_m = compute_arc_length_m(line_m)
    return np.interp(np.linspace(0, along_m[-1], round(along_m[-1] / STEP_M) + 1), along_m, line_m)


@dataclass(eq=False)
class Carriageway:
    """One side of a road. Its line runs between its two lanes, in the direction of travel."""

    line_m: Numbers
    open_limit_mps: float
    limit_mps: float  # On the approach to its end.
    junction: Junction | None = None
    arm: int = 0
    route_turn: int = 0  # At its end, if it is part of the route.
    _courses: dict[int, Course] = field(default_factory=dict)

    @cached_property
    def length_m(self) -> float:
        return (len(self.line_m) - 1) * STEP_M

    @property
    def limits_mps(self) -> Floats:
        remaining_m = self.length_m - np.arange(len(self.line_m)) * STEP_M
        return np.where(remaining_m > _APPROACH_M, self.open_limit_mps, self.limit_mps)

    def get_course(self, turn: int) -> Course:
        if turn not in self._courses:
            self._courses[turn] = Course(self, turn)
        return self._courses[turn]


class Course:
    """A carriageway, extended by the curve of `turn` through its junction."""

    def __init__(self, carriageway: Carriageway, turn: int) -> None:
        self.carriageway, self.turn = carriageway, turn
        self.exit = (
            carriageway.junction.exits[(carriageway.arm + turn) % 4]
            if carriageway.junction
            else None
        )
        line_m = carriageway.line_m
        if carriageway.junction:
            line_m = np.append(
                line_m, carriageway.junction.compute_turn_curve_m(carriageway.arm, turn)[1:]
            )
        limits_mps = np.pad(
            carriageway.limits_mps, (0, len(line_m) - len(carriageway.line_m)), "edge"
        )
        self.road = build_road_from_polyline(line_m, limits_mps)
        self.length_m = (len(line_m) - 1) * STEP_M
        # Lists, because scalar indexing is faster than with arrays.
        self.line_m: list[complex] = line_m.tolist()
        self.curvature: list[float] = self.road.curvature.tolist()
        self.planned_mps: list[float] = compute_speed_profile(self.road).tolist()


@dataclass(eq=False)
class Junction:
    centre_m: complex
    forward: complex  # The direction in which the route arrives.
    phases: list[tuple[tuple[int, ...], float]]  # The arms that have green, and for how long.
    offset_s: float
    entries: list[Carriageway] = field(default_factory=list)  # By arm.
    exits: list[Carriageway] = field(default_factory=list)

    def to_world_m(self, arm: int, local_m: Numbers | complex) -> Numbers:
        """Transform `local_m`, ahead and left of the centre when entering by `arm`, to world."""
        return self.centre_m + np.asarray(local_m) * self.forward * 1j**arm

    def compute_turn_curve_m(self, arm: int, turn: int) -> Numbers:
        fraction = np.linspace(0, 1, 60)
        if turn == STRAIGHT:
            return resample_polyline(
                self.to_world_m(arm, STOP_LINE_OFFSET_M * (2 * fraction - 1) - 1j * LANE_M)
            )
        side = turn - STRAIGHT
        radial_m = (
            -1j * (side * STOP_LINE_OFFSET_M + LANE_M) * np.exp(0.5j * math.pi * side * fraction)
        )
        return resample_polyline(
            self.to_world_m(arm, STOP_LINE_OFFSET_M * (1j * side - 1) + radial_m)
        )

    def can_turn_left(self, arm: int) -> bool:
        """Return whether `arm` has a protected phase. Unprotected turns are not simulated."""
        return any(arms == (arm,) for arms, _ in self.phases)

    def get_light_state(self, arm: int, time_s: float) -> LightState:
        start_s, green_s, cycle_s = self._timings_s[arm]
        elapsed_s = (time_s - start_s) % cycle_s
        return (
            "green" if elapsed_s < green_s else "amber" if elapsed_s < green_s + AMBER_S else "red"
        )

    def list_light_changes(
        self, arm: int, from_s: float, to_s: float
    ) -> list[tuple[float, LightState]]:
        start_s, green_s, cycle_s = self._timings_s[arm]
        first_s = from_s - (from_s - start_s) % cycle_s
        after_s: dict[LightState, float] = {"green": 0, "amber": green_s, "red": green_s + AMBER_S}
        return [
            (cycle_start_s + elapsed_s, state)
            for cycle_start_s in np.arange(first_s, to_s, cycle_s).tolist()
            for state, elapsed_s in after_s.items()
        ]

    @cached_property
    def _timings_s(self) -> dict[int, tuple[float, float, float]]:
        """By arm: the start of a green phase, its duration and the cycle time."""
        ends_s = np.cumsum([0, *(green_s + AMBER_S + _ALL_RED_S for _, green_s in self.phases)])
        return {
            arm: (self.offset_s + float(start_s), green_s, float(ends_s[-1]))
            for (arms, green_s), start_s in zip(self.phases, ends_s, strict=False)
            for arm in arms
        }


def build_town(scenario: Scenario, length_m: float) -> list[Junction]:
    """Return the junctions, in driving order, of a random route of at least `length_m`."""
    rng = scenario.create_rng("town")
    junctions: list[Junction] = []
    start_m, heading_rad, turn = 0j, 0.0, STRAIGHT
    while length_m > 0 or len(junctions) < 3:
        is_open = bool(junctions) and rng.random() < _OPEN_ROAD_PROBABILITY
        centre_m, headings_rad = _sample_link_road(rng, start_m, heading_rad, is_open)
        limit_mps = float(rng.choice(_TOWN_LIMITS_MPS[2 * is_open :]))
        open_mps = float(rng.choice(_OPEN_LIMITS_MPS)) if is_open else limit_mps
        onward, back = _build_carriageways(centre_m, open_mps, limit_mps)
        if junctions:
            junctions[-1].exits[turn], junctions[-1].entries[turn] = onward, back
            back.junction, back.arm = junctions[-1], turn
        heading_rad = float(headings_rad[-1])
        turns = [
            candidate
            for candidate in (RIGHT_TURN, LEFT_TURN)
            if candidate != turn
            and abs(heading_rad + _get_turn_angle_rad(candidate)) < _MAX_HEADING_RAD
        ]
        turn = int(rng.choice(turns)) if turns and rng.random() < 0.55 else STRAIGHT
        forward = complex(np.exp(1j * heading_rad))
        junction = _build_junction(rng, centre_m[-1] + STOP_LINE_OFFSET_M * forward, forward, turn)
        junction.entries[0], junction.exits[0] = onward, back
        onward.junction, onward.route_turn = junction, turn
        junctions.append(junction)
        start_m = complex(junction.to_world_m(turn, -STOP_LINE_OFFSET_M))
        heading_rad += _get_turn_angle_rad(turn)
        length_m -= onward.length_m
    return junctions


def _get_turn_angle_rad(turn: int) -> float:
    return (turn - STRAIGHT) * math.pi / 2


def _sample_link_road(
    rng: np.random.Generator, start_m: complex, heading_rad: float, is_open: bool
) -> tuple[Numbers, Floats]:
    """Return the centre line and headings of a road with straight ends between junctions."""
    curvatures, turned_rad = [np.zeros(35)], heading_rad
    for _ in range(rng.integers(3, 6) if is_open else rng.integers(2, 5)):
        length_m = int(rng.uniform(150, 300) if is_open else rng.uniform(50, 110))
        radius_m = math.exp(rng.uniform(*np.log((500, 4000) if is_open else (90, 700))))
        curvature = rng.choice((-1, 0, 1)) / radius_m
        if abs(turned_rad + curvature * length_m) > _MAX_HEADING_RAD:
            curvature = -curvature
        turned_rad += curvature * length_m
        curvatures.append(np.full(length_m, curvature))
    kernel = np.hanning(25)
    smoothed_curvature = np.convolve(
        np.concatenate([*curvatures, np.zeros(55)]), kernel / kernel.sum(), "same"
    )
    headings_rad = heading_rad + np.cumsum(smoothed_curvature)
    return start_m + np.append(0, np.cumsum(np.exp(1j * headings_rad))), headings_rad


def _build_carriageways(
    centre_m: Numbers, open_limit_mps: float, limit_mps: float
) -> tuple[Carriageway, Carriageway]:
    """Return the forward and the reverse carriageway of the centre line `centre_m`."""
    right_m = -1j * LANE_M * np.exp(1j * np.angle(np.gradient(centre_m)))
    onward_m = resample_polyline(centre_m + right_m)
    back_m = resample_polyline((centre_m - right_m)[::-1])
    return Carriageway(onward_m, open_limit_mps, limit_mps), Carriageway(
        back_m, open_limit_mps, limit_mps
    )


def _build_junction(
    rng: np.random.Generator, centre_m: complex, forward: complex, turn: int
) -> Junction:
    """Return a junction with a side road on each arm. The route later replaces two of them."""
    is_split = turn == LEFT_TURN or rng.random() < 0.25
    main_s, side_s = rng.uniform(20, 34), rng.uniform(6, 11)
    phases: list[tuple[tuple[int, ...], float]] = (
        [((0,), main_s), ((2,), 6.0)] if is_split else [((0, 2), main_s)]
    )
    junction = Junction(centre_m, forward, [*phases, ((1, 3), side_s)], rng.uniform(0, 60))
    for arm in range(4):
        limit_mps = float(rng.choice(_TOWN_LIMITS_MPS))
        side_m = junction.to_world_m(arm, np.arange(-_SIDE_ROAD_M, 1) - STOP_LINE_OFFSET_M)
        inbound, outbound = _build_carriageways(side_m, limit_mps, limit_mps)
        inbound.junction, inbound.arm = junction, arm
        junction.entries.append(inbound)
        junction.exits.append(outbound)
    return junction


def list_carriageways(junctions: list[Junction]) -> list[Carriageway]:
    return list(
        dict.fromkeys(
            carriageway
            for junction in junctions
            for carriageway in (*junction.entries, *junction.exits)
        )
    )
