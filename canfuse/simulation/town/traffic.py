"""Microscopic traffic simulation. Vehicles spawn and despawn around the ego, out of its view."""

import cmath
import math
from array import array
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from random import Random

import numpy as np
from scipy.ndimage import gaussian_filter1d

from canfuse.arrays import Floats, Ints
from canfuse.progress import Progress
from canfuse.scene.poses import Poses
from canfuse.scene.road_map import compute_arc_length_m
from canfuse.simulation.driver import Trip, generate_bandlimited_noise, track_reference_path
from canfuse.simulation.road import STEP_M, Road
from canfuse.simulation.scenario import Scenario
from canfuse.simulation.town.idm_driver import TICK_S, IdmDriver
from canfuse.simulation.town.layout import (
    STRAIGHT,
    Carriageway,
    Junction,
    build_road_from_polyline,
    build_town,
    list_carriageways,
)
from canfuse.vehicle.dynamics import STEP_S

_MAX_SPEED_MPS = 33
_SPAWN_RANGE_M, _DESPAWN_M = (160, 200), 220
_REAR_SPAWN_RANGE_M = (60, 110)  # Nearer, since the camera does not see behind the ego.
_CARS_ON_ROUTE = (6, 18)
_CARS_ELSEWHERE = 9
_START_M = 60.0
_RUN_OUT_M = 400


@dataclass(frozen=True)
class CarStates:
    """One row for each car at each tick, in order of time."""

    tick: Ints
    id: Ints
    poses: Poses
    length_m: Floats
    width_m: Floats
    lights: Ints

    def select_rows(self, rows: slice | Ints) -> CarStates:
        rest = (self.length_m[rows], self.width_m[rows], self.lights[rows])
        return CarStates(self.tick[rows], self.id[rows], self.poses.select_rows(rows), *rest)

    def interpolate_states(self, time_s: float) -> CarStates:
        """Interpolate between the two adjacent ticks the cars that exist at both."""
        tick, fraction = divmod(time_s / TICK_S, 1)
        first, middle, end = np.searchsorted(self.tick, int(tick) + np.arange(3)).tolist()
        _, previous_rows, next_rows = np.intersect1d(
            self.id[first:middle], self.id[middle:end], True, True
        )
        cars, next_poses = (
            self.select_rows(first + previous_rows),
            self.poses.select_rows(middle + next_rows),
        )
        relative = next_poses.to_local_frame(cars.poses)
        turned_rad = np.angle(np.exp(1j * relative.heading_rad))
        displacement = Poses(fraction * relative.position_m, fraction * turned_rad)
        poses = displacement.to_global_frame(cars.poses)
        return CarStates(cars.tick, cars.id, poses, cars.length_m, cars.width_m, cars.lights)


@dataclass(frozen=True)
class Traffic:
    junctions: list[Junction]  # Up to the last one that is visible.
    agents: CarStates
    reference_path: Road  # The path that the ego vehicle tracks.
    trip: Trip

    @cached_property
    def carriageways(self) -> list[Carriageway]:
        return list_carriageways(self.junctions)


def simulate_traffic(scenario: Scenario, seconds: float, progress: Progress) -> Traffic:
    junctions = build_town(scenario, _MAX_SPEED_MPS * seconds + 2500)
    simulation = _TrafficSimulation(
        junctions, Random(int(scenario.create_rng("traffic").integers(1 << 62)))
    )
    ticks = math.ceil(seconds / TICK_S) + 3
    log = array("d")
    progress.start_stage("Simulating traffic", ticks)
    for tick in range(ticks):
        if tick % 10 == 0:
            simulation.update_population(is_initial=tick == 0)
            progress.add_progress(10)
        for car in simulation.cars:
            position_m, heading_rad = _compute_pose(car)
            log.extend((tick, car.id, position_m.real, position_m.imag, heading_rad))
            log.extend((car.length_m, car.width_m, car.lights))
        simulation.step(tick * TICK_S)
    rows = np.frombuffer(log).reshape(-1, 8)
    tick_column, ids, x_m, y_m, headings_rad, length_m, width_m, lights = rows.T
    poses = Poses(x_m + 1j * y_m, headings_rad)
    cars = CarStates(
        tick_column.astype(int), ids.astype(int), poses, length_m, width_m, lights.astype(int)
    )
    reference_path, trip = _track_planned_trajectory(
        scenario, cars.select_rows(np.flatnonzero(ids == 0)), progress
    )
    visible_junctions = junctions[: junctions.index(simulation.next_junction) + 2]
    return Traffic(
        visible_junctions, cars.select_rows(np.flatnonzero(ids != 0)), reference_path, trip
    )


def _compute_pose(car: IdmDriver) -> tuple[complex, float]:
    line_m = car.course.line_m
    index, fraction = divmod(car.along_m / STEP_M, 1)
    start_m, end_m = line_m[int(index) : int(index) + 2]
    heading_rad = cmath.phase(end_m - start_m) + (fraction - 0.5) * car.course.curvature[int(index)]
    position_m = start_m + fraction * (end_m - start_m) + cmath.rect(car.left_m, heading_rad) * 1j
    return position_m, heading_rad + math.atan(car.slope)


def _track_planned_trajectory(
    scenario: Scenario, plan: CarStates, progress: Progress
) -> tuple[Road, Trip]:
    """Track the ego driver's kinematic `plan` with the dynamic vehicle model."""
    position_m, heading_rad = plan.poses
    driven_m = np.append(position_m, position_m[-1] + _RUN_OUT_M * np.exp(1j * heading_rad[-1]))
    along_m = compute_arc_length_m(driven_m)
    line_m = np.interp(np.arange(0, along_m[-1], STEP_M), along_m, driven_m)
    line_m[8:-8] = gaussian_filter1d(line_m, 2.0)[8:-8]  # Keeps the curvature continuous.
    reference_path = build_road_from_polyline(line_m, np.zeros(len(line_m)))

    tick_s = plan.tick * TICK_S
    time_s = np.arange(0, tick_s[-2], STEP_S)
    speed_mps = np.gradient(along_m[:-1], TICK_S)
    accel_mps2 = np.gradient(gaussian_filter1d(speed_mps, 1.5, mode="nearest"), TICK_S)
    targets_m, speeds_mps = (
        np.interp(time_s, tick_s, c).tolist() for c in (along_m[:-1], speed_mps)
    )
    accels_mps2 = np.interp(time_s + 0.3, tick_s, accel_mps2).tolist()  # Compensates the pedal lag.

    def compute_target_accel(step: int, _: int, actual_m: float, actual_mps: float) -> float:
        if speeds_mps[step] < 0.05 and accels_mps2[step] < 0.1:
            return -0.7
        return (
            accels_mps2[step]
            + 1.2 * (speeds_mps[step] - actual_mps)
            + 0.4 * (targets_m[step] - actual_m)
        )

    rng = scenario.create_rng("driver")
    lane_offset_m = 0.12 * generate_bandlimited_noise(rng, time_s, 0.03, 0.2)
    steering_noise_deg = 0.5 * generate_bandlimited_noise(rng, time_s, 0.2, 1.2)
    start = (0.0, 0.0, float(speed_mps[0]))
    trip = track_reference_path(
        reference_path, start, lane_offset_m, steering_noise_deg, compute_target_accel, progress
    )
    trip.blinker[:] = plan.lights[(time_s / TICK_S).astype(int)] & 3
    return reference_path, trip


class _TrafficSimulation:
    def __init__(self, junctions: list[Junction], rng: Random) -> None:
        self._junctions, self._rng, self._ids = junctions, rng, count(1)
        carriageway = junctions[0].entries[0]
        self._ego = IdmDriver(
            0,
            carriageway.get_course(carriageway.route_turn),
            _START_M,
            rng.choice((-1, 1)),
            speed_mps=0.8 * carriageway.limit_mps,
            speed_factor=rng.uniform(0.96, 1.04),
            headway_s=rng.uniform(1.1, 1.5),
            is_ego=True,
        )
        self.cars = [self._ego]
        self._junction_index = -1
        self._nearby_carriageways: list[Carriageway] = []
        self._target_route_count = 0

    @property
    def next_junction(self) -> Junction:
        assert self._ego.course.carriageway.junction
        return self._ego.course.carriageway.junction

    def step(self, time_s: float) -> None:
        cars_by_carriageway: dict[Carriageway, list[IdmDriver]] = {}
        for car in self.cars:
            cars_by_carriageway.setdefault(car.course.carriageway, []).append(car)
        for car in self.cars:
            neighbours = car.find_neighbours(cars_by_carriageway)
            car.select_manoeuvre(neighbours, time_s, self._rng)
            car.update_acceleration(neighbours, time_s)
        self.cars = [car for car in self.cars if car.step()]

    def update_population(self, *, is_initial: bool) -> None:
        rng = self._rng
        if (
            not self._nearby_carriageways
            or self._junctions[self._junction_index] is not self.next_junction
        ):
            self._junction_index += 1
            self._nearby_carriageways = list_carriageways(
                self._junctions[max(self._junction_index - 1, 0) : self._junction_index + 2]
            )
            self._target_route_count = rng.randint(*_CARS_ON_ROUTE)
        ego_m, heading_rad = _compute_pose(self._ego)

        def locate_position(position_m: complex) -> tuple[float, bool]:
            relative_m = (position_m - ego_m) * cmath.rect(1, -heading_rad)
            return abs(relative_m), relative_m.real < -abs(relative_m.imag)

        locations = [locate_position(_compute_pose(car)[0]) for car in self.cars]
        self.cars = [
            car
            for car, (distance_m, is_behind) in zip(self.cars, locations, strict=True)
            if distance_m < (_REAR_SPAWN_RANGE_M[1] if is_behind else _DESPAWN_M)
        ]
        for carriageway in rng.choices(
            self._nearby_carriageways,
            [w.length_m for w in self._nearby_carriageways],
            k=40 + 600 * is_initial,
        ):
            along_m = rng.uniform(0, carriageway.length_m - 45)
            distance_m, is_behind = locate_position(carriageway.line_m[int(along_m / STEP_M)])
            min_distance_m, max_distance_m = _REAR_SPAWN_RANGE_M if is_behind else _SPAWN_RANGE_M
            if min_distance_m * (not is_initial) < distance_m < max_distance_m and along_m > 30:
                self._try_spawn_car(carriageway, along_m)

    def _try_spawn_car(self, carriageway: Carriageway, along_m: float) -> None:
        rng, is_on_route = self._rng, bool(carriageway.route_turn)
        car_count = sum(bool(car.course.carriageway.route_turn) == is_on_route for car in self.cars)
        lane = rng.choice((-1, 1))
        speed_factor = rng.uniform(0.72, 1.15)
        course = carriageway.get_course(STRAIGHT)
        speed_mps = speed_factor * course.planned_mps[int(along_m / STEP_M)]
        speed_mps = min(speed_mps, math.sqrt(3 * (carriageway.length_m - along_m)))
        for car in self.cars:
            if car.course.carriageway is carriageway and (car.lane == lane or car.change_remaining):
                ahead_m = car.along_m - along_m
                closing = math.copysign(1, ahead_m) * (speed_mps**2 - car.speed_mps**2)
                if abs(ahead_m) < 10 + speed_mps + max(closing, 0) / 3:
                    return
        if car_count < (self._target_route_count if is_on_route else _CARS_ELSEWHERE):
            length_m = rng.uniform(3.9, 5.2)
            driver_parameters = (
                speed_factor,
                rng.uniform(1, 1.7),
                length_m,
                1.25 + 0.125 * length_m,
            )
            self.cars.append(
                IdmDriver(next(self._ids), course, along_m, lane, speed_mps, *driver_parameters)
            )
