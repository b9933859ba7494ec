"""The behaviour of every driver in the town: car following, lane changes and turns.

Speed follows the Intelligent Driver Model of Treiber, Hennecke and Helbing (2000).
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from random import Random

from canfuse.scene.poses import CAR_LENGTH_M, CAR_WIDTH_M
from canfuse.scene.tracks import BRAKE, LEFT, RIGHT
from canfuse.simulation.road import LANE_M, STEP_M
from canfuse.simulation.town.layout import (
    LEFT_TURN,
    RIGHT_TURN,
    STOP_LINE_OFFSET_M,
    STRAIGHT,
    Carriageway,
    Course,
)

TICK_S = 0.1
SIGNAL_PROBABILITY = 0.85  # Of lane changes and turns.
FALSE_SIGNAL_INTERVAL_S = 120.0
_RANDOM_CHANGE_INTERVAL_S = 20.0  # Between unmotivated lane changes, which the ego omits.
_ACCEL_MPS2, _COMFORT_MPS2, _MAX_BRAKING_MPS2 = 1.8, 2.0, 7.0
_YIELD_MPS2 = 1.5  # The maximum deceleration to let another car merge.
_AMBER_MPS2 = 3.0  # A driver who would have to brake harder runs the amber light.
_JAM_GAP_M = 2.5
_PEDAL_LAG_S = 0.4
_LATERAL_CONFLICT_M = 2.9  # Between two cars' centres.
_PERCEPTION_RANGE_M = 110.0
_YIELD_RANGE_M = 35.0
_CHOOSE_TURN_M, _KEEP_LANE_M = 50.0, 30.0  # Before the stop line.

type Neighbours = list[tuple[float, IdmDriver]]  # Longitudinal offsets between centres.


@dataclass(eq=False, slots=True)
class IdmDriver:
    id: int
    course: Course
    along_m: float
    lane: int  # 1 is the left one and -1 the right. During a change, the one being entered.
    speed_mps: float
    speed_factor: float = 1.0  # Desired speed over the speed limit.
    headway_s: float = 1.3
    length_m: float = CAR_LENGTH_M
    width_m: float = CAR_WIDTH_M
    is_ego: bool = False
    accel_mps2: float = 0.0
    blinker: int = 0  # 1 is left and -1 right.
    change_remaining: float = 0.0  # The remaining fraction of a lane change.
    change_length_m: float = 1.0
    lane_change_request_s: float = math.inf  # The earliest start of a requested lane change.
    # The request is cancelled then, and the blinker switched off.
    request_expiry_s: float = math.inf
    has_selected_turn: bool = False  # For the next junction.
    left_m: float = 0.0

    def __post_init__(self) -> None:
        self.left_m = self.lane * LANE_M / 2

    @property
    def lights(self) -> int:
        is_braking = self.accel_mps2 < -0.6 or self.speed_mps < 0.1
        return (0, LEFT, RIGHT)[self.blinker] | BRAKE * is_braking

    @property
    def slope(self) -> float:
        """The lateral slope of the path relative to the road, positive to the left."""
        return (
            self.lane
            * LANE_M
            / self.change_length_m
            * (1 - math.cos(math.tau * self.change_remaining))
        )

    def find_neighbours(
        self, cars_by_carriageway: Mapping[Carriageway, list[IdmDriver]]
    ) -> Neighbours:
        course = self.course
        divergence_m = course.carriageway.length_m + STOP_LINE_OFFSET_M
        neighbours = [
            (car.along_m - self.along_m, car)
            for car in cars_by_carriageway[course.carriageway]
            if car is not self and (car.course is course or car.along_m < divergence_m)
        ]
        if course.exit and (remaining_m := course.length_m - self.along_m) < _PERCEPTION_RANGE_M:
            neighbours += [
                (remaining_m + car.along_m, car) for car in cars_by_carriageway.get(course.exit, ())
            ]
        return neighbours

    def select_manoeuvre(self, neighbours: Neighbours, time_s: float, rng: Random) -> None:
        """Select turns, lane changes and turn signals."""
        carriageway = self.course.carriageway
        to_line_m = carriageway.length_m - self.along_m
        if self.change_remaining or self.has_selected_turn:
            return
        is_in_wrong_lane = self._is_in_wrong_lane()
        if to_line_m < _CHOOSE_TURN_M and not is_in_wrong_lane:
            self._choose_turn(rng)
        elif time_s > self.request_expiry_s:
            self.blinker, self.lane_change_request_s, self.request_expiry_s = 0, math.inf, math.inf
        elif time_s > self.lane_change_request_s:
            length_m = max(self.speed_mps * rng.uniform(3.8, 5), 16)
            if (is_in_wrong_lane or to_line_m > length_m + 10) and self._has_safe_gap(neighbours):
                self.lane, self.change_remaining = -self.lane, 1.0
                self.change_length_m = min(length_m, max(to_line_m - 5, 16))
                self.lane_change_request_s = self.request_expiry_s = math.inf
        # Before 25 m, cars in the junction behind are not among the neighbours.
        elif self.request_expiry_s == math.inf and self.along_m > 25:
            scaled_sample = rng.random() / TICK_S
            if scaled_sample < self._compute_lane_change_rate_hz(
                neighbours, is_in_wrong_lane, to_line_m
            ):
                self.blinker = -self.lane * (rng.random() < SIGNAL_PROBABILITY)
                self.lane_change_request_s = time_s + rng.uniform(1.5, 3)
                self.request_expiry_s = self.lane_change_request_s + (
                    600 if is_in_wrong_lane else 5
                )
            elif not self.is_ego and scaled_sample > 1 / TICK_S - 1 / FALSE_SIGNAL_INTERVAL_S:
                self.blinker, self.request_expiry_s = -self.lane, time_s + rng.uniform(3, 7)

    def update_acceleration(self, neighbours: Neighbours, time_s: float) -> None:
        course, speed_mps = self.course, self.speed_mps
        preview_index = min(
            int((self.along_m + 1.5 * speed_mps) / STEP_M), len(course.planned_mps) - 1
        )
        index = int(self.along_m / STEP_M)
        desired_mps = self.speed_factor * min(
            course.planned_mps[index], course.planned_mps[preview_index]
        )
        free_mps2 = max(_ACCEL_MPS2 * (1 - (speed_mps / desired_mps) ** 4), -2.5)
        braking_mps2, target_left_m = 0.0, self.lane * LANE_M / 2
        for ahead_m, car in neighbours:
            if not 0 < ahead_m < _PERCEPTION_RANGE_M:
                continue
            gap_m = ahead_m - (self.length_m + car.length_m) / 2
            # Brake lights make a driver expect the car ahead to slow down.
            expected_mps = max(car.speed_mps - 1.0 * (car.accel_mps2 < -0.6), 0)
            if (
                min(abs(car.left_m - self.left_m), abs(car.left_m - target_left_m))
                < _LATERAL_CONFLICT_M
            ):
                braking_mps2 = max(
                    braking_mps2, self._compute_interaction_mps2(gap_m, expected_mps)
                )
            elif car.blinker == self.lane and _JAM_GAP_M < gap_m < _YIELD_RANGE_M:
                yielding_mps2 = self._compute_interaction_mps2(gap_m, expected_mps)
                braking_mps2 = max(braking_mps2, min(yielding_mps2, free_mps2 + _YIELD_MPS2))
        if (stop_distance_m := self._compute_stop_distance_m(time_s)) < _PERCEPTION_RANGE_M:
            braking_mps2 = max(
                braking_mps2, self._compute_interaction_mps2(stop_distance_m + 1.5, 0)
            )
        target_mps2 = max(free_mps2 - braking_mps2, -_MAX_BRAKING_MPS2)
        self.accel_mps2 += (target_mps2 - self.accel_mps2) * TICK_S / _PEDAL_LAG_S

    def step(self) -> bool:
        """Advance by TICK_S, and return False if the car has left the road network."""
        self.accel_mps2 = max(self.accel_mps2, -self.speed_mps / TICK_S)
        step_m = (self.speed_mps + self.accel_mps2 * TICK_S / 2) * TICK_S
        self.speed_mps = max(self.speed_mps + self.accel_mps2 * TICK_S, 0)
        course = self.course
        self.along_m += step_m / (1 - course.curvature[int(self.along_m / STEP_M)] * self.left_m)
        if self.change_remaining:
            self.change_remaining = remaining = max(
                self.change_remaining - step_m / self.change_length_m, 0
            )
            eased = remaining - math.sin(math.tau * remaining) / math.tau
            self.left_m = self.lane * LANE_M * (0.5 - eased)
            self.blinker *= remaining > 0.3
        if self.along_m >= course.length_m:
            if not course.exit:
                return False
            self.along_m -= course.length_m
            self.course = course.exit.get_course(
                course.exit.route_turn if self.is_ego else STRAIGHT
            )
            self.blinker, self.has_selected_turn = 0, False
        return True

    def _is_in_wrong_lane(self) -> bool:
        """Return whether the planned turn requires the other lane."""
        return self.lane == STRAIGHT - self.course.turn

    def _choose_turn(self, rng: Random) -> None:
        carriageway, self.has_selected_turn = self.course.carriageway, True
        self.lane_change_request_s = self.request_expiry_s = math.inf
        if carriageway.junction and not self.is_ego and rng.random() < 0.35:
            if self.lane < 0:
                self.course = carriageway.get_course(RIGHT_TURN)
            elif carriageway.junction.can_turn_left(carriageway.arm):
                self.course = carriageway.get_course(LEFT_TURN)
        self.blinker = (self.course.turn - STRAIGHT) * (rng.random() < SIGNAL_PROBABILITY)

    def _compute_lane_change_rate_hz(
        self, neighbours: Neighbours, is_in_wrong_lane: bool, to_line_m: float
    ) -> float:
        if is_in_wrong_lane:
            return 0.5 if to_line_m < 14 * max(self.speed_mps, 15) else 0.0
        if self.speed_mps < 4 or to_line_m < (300 if self.course.turn != STRAIGHT else 90):
            return 0.0
        desired_mps = self.speed_factor * self.course.planned_mps[int(self.along_m / STEP_M)]
        near = [(m, car) for m, car in neighbours if 0 < m < 10 + 2.5 * self.speed_mps]
        slow_lanes = {car.lane for _, car in near if car.speed_mps < desired_mps - 1.5}
        return 0.2 * (slow_lanes == {self.lane}) + (not self.is_ego) / _RANDOM_CHANGE_INTERVAL_S

    def _has_safe_gap(self, neighbours: Neighbours) -> bool:
        for ahead_m, car in neighbours:
            if car.lane != self.lane or car.change_remaining:
                front, back = (car, self) if ahead_m > 0 else (self, car)
                closing_mps = max(back.speed_mps - front.speed_mps, 0)
                required_gap_m = 2 + 0.35 * back.speed_mps + closing_mps * (1.5 + closing_mps / 4)
                if abs(ahead_m) - (self.length_m + car.length_m) / 2 < required_gap_m:
                    return False
        return True

    def _compute_interaction_mps2(self, gap_m: float, leader_mps: float) -> float:
        """Return the IDM interaction term, a * (s* / s)², as a positive deceleration."""
        closing_s = (self.speed_mps - leader_mps) / (2 * math.sqrt(_ACCEL_MPS2 * _COMFORT_MPS2))
        desired_gap_m = _JAM_GAP_M + self.speed_mps * max(self.headway_s + closing_s, 0)
        return _ACCEL_MPS2 * (desired_gap_m / max(gap_m, 0.1)) ** 2

    def _compute_stop_distance_m(self, time_s: float) -> float:
        carriageway = self.course.carriageway
        stop_distance_m = carriageway.length_m - self.along_m - self.length_m / 2
        if self._is_in_wrong_lane():
            return stop_distance_m - _KEEP_LANE_M
        if (
            not carriageway.junction
            or (light := carriageway.junction.get_light_state(carriageway.arm, time_s)) == "green"
        ):
            return math.inf
        max_braking_mps2 = _AMBER_MPS2 if light == "amber" else _MAX_BRAKING_MPS2
        return (
            stop_distance_m
            if self.speed_mps**2 < 2 * max_braking_mps2 * (stop_distance_m + 1)
            else math.inf
        )
