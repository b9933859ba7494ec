"""The placement of billboard sprites: roadside objects, oncoming cars and crossing cars."""

from dataclasses import dataclass

import numpy as np

from canfuse.arrays import Floats, Ints, Numbers
from canfuse.simulation.driver import Trip
from canfuse.simulation.rendering import sprites
from canfuse.simulation.road import LANE_M, STEP_M, STOP_LINE_M, Road
from canfuse.simulation.scenario import Scenario

VIEW_DISTANCE_M = 170.0
_TREE_COUNT, _HOUSE_COUNT, _CAR_COUNT = 8, 4, 4
_CROSSING_MPS = 9.0
_ONCOMING_MPS = 14.0


@dataclass(frozen=True)
class SpriteInstances:
    position_m: Floats  # (instances, 2)
    sprite: Ints
    scale: Floats


class Scenery:
    def __init__(
        self, scenario: Scenario, road: Road, trip: Trip, streets_m: Numbers | None = None
    ) -> None:
        """With a town's `streets_m`, keep those points clear and add no cars or signs."""
        rng = scenario.create_rng("scenery")
        self._road = road
        self.sprites = [
            *(sprites.paint_tree(rng, is_conifer=index < 3) for index in range(_TREE_COUNT)),
            *(sprites.paint_house(rng, index) for index in range(_HOUSE_COUNT)),
            sprites.paint_post(),
            sprites.paint_stop_sign(),
            *(sprites.paint_car_front(index) for index in range(_CAR_COUNT)),
            *(
                sprites.paint_car_side(n, faces_right=right)
                for right in (False, True)
                for n in range(_CAR_COUNT)
            ),
        ]
        post_sprite = _TREE_COUNT + _HOUSE_COUNT
        self._first_car_sprite = post_sprite + 2
        length_m = len(road.x_m) * STEP_M

        def sample_positions(
            spacing_m: float, min_offset_m: float, depth_m: float
        ) -> tuple[Floats, Floats]:
            along_m = rng.uniform(0, length_m, int(length_m / spacing_m))
            offset_m = min_offset_m + depth_m * rng.random(len(along_m)) ** 1.5
            return along_m, offset_m * rng.choice((-1, 1), len(along_m))

        trees, houses = sample_positions(4.5, 9.5, 45), sample_positions(75, 19, 20)
        posts_m = np.repeat(np.arange(0, length_m, 30), 2)
        groups = (
            (*trees, rng.integers(_TREE_COUNT, size=len(trees[0]))),
            (*houses, _TREE_COUNT + rng.integers(_HOUSE_COUNT, size=len(houses[0]))),
            (posts_m, np.resize((LANE_M + 1.2, -LANE_M - 1.2), len(posts_m)), post_sprite),
            (road.junctions_m - STOP_LINE_M - 0.5, -LANE_M - 1.1, post_sprite + 1),
        )
        along_m, left_m, sprite = (
            np.concatenate(column)
            for column in zip(*(np.broadcast_arrays(*g) for g in groups), strict=True)
        )
        crossing_m = np.concatenate(([-np.inf], road.junctions_m, [np.inf]))
        after = np.searchsorted(crossing_m, along_m)
        is_clear = np.minimum(crossing_m[after] - along_m, along_m - crossing_m[after - 1]) > 8.2
        if streets_m is not None:
            from scipy.spatial import KDTree

            streets = KDTree(np.column_stack((streets_m.real, streets_m.imag)))
            clearance_m = np.where(sprite < _TREE_COUNT, 7.5, 13)
            is_clear = (streets.query(road.to_world_points(along_m, left_m))[0] > clearance_m) & (
                sprite < post_sprite
            )
        order = np.flatnonzero(is_clear)[np.argsort(along_m[is_clear])]
        self._along_m = along_m[order]
        scale = np.where(sprite < _TREE_COUNT, rng.uniform(0.6, 1.2, len(sprite)), 1)
        self._static = SpriteInstances(
            road.to_world_points(along_m, left_m)[order], sprite[order], scale[order]
        )

        end_m = length_m + _ONCOMING_MPS * trip.time_s[-1]
        self._oncoming_m = np.sort(rng.uniform(0, end_m, int(end_m / 420) * (streets_m is None)))
        # Cars cross while the ego vehicle waits: (junction arc length, time, direction).
        self._crossings = [
            (float(junction_m), float(crossing_s), int(rng.choice((-1, 1))))
            for junction_m in road.junctions_m
            if len(waiting_s := trip.time_s[self._is_waiting(trip, junction_m)])
            for crossing_s in np.arange(
                waiting_s[0] + rng.uniform(0, 1.5), waiting_s[-1] - 0.5, 2.6
            )
        ]

    @staticmethod
    def _is_waiting(trip: Trip, junction_m: float) -> np.ndarray:
        return (trip.speed_mps < 0.1) & (np.abs(junction_m - 12 - trip.along_m) < 5)

    def find_trees(self, along_m: float, range_m: float) -> Floats:
        """Return (trees, 3): x, y and shadow radius, in metres."""
        nearby = self._find_static_slice(along_m, range_m)
        is_tree = self._static.sprite[nearby] < _TREE_COUNT
        return np.column_stack((self._static.position_m[nearby], 3 * self._static.scale[nearby]))[
            is_tree
        ]

    def find_visible_sprites(self, along_m: float, time_s: float) -> SpriteInstances:
        nearby = self._find_static_slice(along_m, VIEW_DISTANCE_M + 30)
        oncoming_m = self._oncoming_m - _ONCOMING_MPS * time_s
        cars = np.flatnonzero((oncoming_m > along_m) & (oncoming_m < along_m + VIEW_DISTANCE_M))
        moving: list[tuple[float, float, float]] = [
            (oncoming_m[car], LANE_M / 2, self._first_car_sprite + car % _CAR_COUNT)
            for car in cars.tolist()
        ]
        for index, (junction_m, crossing_s, leftward) in enumerate(self._crossings):
            if abs(time_s - crossing_s) < 9:
                sprite = (
                    self._first_car_sprite + _CAR_COUNT * (1 + (leftward < 0)) + index % _CAR_COUNT
                )
                left_m = leftward * _CROSSING_MPS * (time_s - crossing_s)
                moving.append((junction_m + leftward * LANE_M / 2, left_m, sprite))
        alongs_m, lefts_m, sprite_indices = np.array(moving).reshape(-1, 3).T
        return SpriteInstances(
            np.concatenate(
                (self._static.position_m[nearby], self._road.to_world_points(alongs_m, lefts_m))
            ),
            np.concatenate((self._static.sprite[nearby], sprite_indices.astype(int))),
            np.concatenate((self._static.scale[nearby], np.ones(len(moving)))),
        )

    def _find_static_slice(self, along_m: float, range_m: float) -> slice:
        return slice(*np.searchsorted(self._along_m, (along_m - 15, along_m + range_m)))
