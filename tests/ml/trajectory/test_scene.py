from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import canfuse
from canfuse.ml.trajectory import grid, losses
from canfuse.ml.trajectory.batches import Timesteps, TrajectoryBatchSource
from canfuse.ml.trajectory.network import Trajectories
from canfuse.ml.trajectory.rasterizer import PosePerturbation, SceneRasterizer
from canfuse.ml.trajectory.scores import (
    compute_scene_metrics,
    get_true_trajectories,
    predict_baselines,
)
from canfuse.scene.poses import Odometry, Poses
from canfuse.scene.scene import Scene
from canfuse.scene.tracks import BRAKE, LEFT, REVERSE, RIGHT, Tracks


def create_straight_scene(position_m, lights=0):
    """Return a scene at 10 m/s with one agent at the constant relative `position_m`."""
    time_s = np.arange(100) / 10
    signals = (canfuse.Signal("", time_s, np.full(100, value)) for value in (10.0, 0.0))
    poses = Poses(np.full(100, position_m, complex), np.zeros(100))
    tracks = Tracks.from_arrays(time_s, np.zeros(100, int), poses, 4, 2, lights)
    return Scene(Odometry.from_signals(*signals), tracks)


def compute_centroid_m(layer):
    rows, columns = (np.average(index + 0.5, weights=layer) for index in np.indices(layer.shape))
    return complex(rows * grid.ROW_M - grid.BEHIND_M, columns * grid.COLUMN_M - grid.ASIDE_M)


@settings(max_examples=15)
@given(st.floats(3, 140))
def test_rasterized_inputs_are_causal(town, town_scene, after_s):
    now_s = town.span_s[0] + after_s
    signals = (town.signal(name).slice_time(0, now_s) for name in ("speed_mps", "yaw_rate_dps"))
    road_map, is_past = town_scene.road_map, town_scene.tracks.time_s <= now_s + 1e-6
    is_fixed = road_map.fix_time_s <= now_s
    accelerometer = town.signal("accel_long_mps2").slice_time(0, now_s)
    truncated_scene = Scene(
        replace(Odometry.from_signals(*signals), accelerometer=accelerometer),
        Tracks(town_scene.tracks.time_s[is_past], town_scene.tracks.rows[is_past]),
        replace(
            road_map,
            fix_time_s=road_map.fix_time_s[is_fixed],
            fixes=road_map.fixes.select_rows(is_fixed),
            light_changes=[
                [c for c in changes if c[0] <= now_s] for changes in road_map.light_changes
            ],
        ),
    )
    # The truncated log ends just before `now_s`, which would otherwise count as a gap.
    truncated_scene.odometry.intervals_s[-1, 1] = now_s
    full, truncated = SceneRasterizer(town_scene, now_s), SceneRasterizer(truncated_scene, now_s)
    assert (full.rasterize_inputs() == truncated.rasterize_inputs()).all()
    assert full.get_ego_motion() == pytest.approx(truncated.get_ego_motion())
    assert (
        full.rasterize_inputs()[[grid.ROAD, grid.LIMIT, grid.ROUTE, grid.BOX]]
        .any(axis=(1, 2))
        .all()
    )


@given(st.floats(-10, 70), st.floats(-12, 12))
def test_agent_is_rasterized_at_its_position(ahead_m, left_m):
    position_m = complex(ahead_m, left_m)
    bev = SceneRasterizer(create_straight_scene(position_m), 5).rasterize_inputs()
    errors_m = [abs(compute_centroid_m(layer) - position_m) for layer in bev[grid.AGENTS]]
    assert [error_m < 0.2 for error_m in errors_m] == [True] * 3
    assert not bev[[grid.ROAD, grid.ROUTE, grid.SIGNALS]].any()


@pytest.mark.parametrize(
    ("lights", "expected_m"), [(LEFT, 25 + 2.5j), (RIGHT, 25 - 2.5j), (BRAKE, 15), (REVERSE, 14)]
)
def test_each_light_has_its_intent_region(lights, expected_m):
    layer = SceneRasterizer(create_straight_scene(20, lights), 5).rasterize_inputs()[grid.SIGNALS]
    assert compute_centroid_m(layer) == pytest.approx(expected_m, abs=0.3)


def test_perturbed_trajectory_converges_to_ground_truth():
    future = SceneRasterizer(
        create_straight_scene(20), 5, PosePerturbation(0.5, 0)
    ).get_future_states()
    assert future[-1, :3] == pytest.approx([30, -0.5, 0], abs=0.02)
    assert -0.2 < future[0, 1] < 0


@pytest.mark.parametrize(
    ("lights", "left_m", "expected_loss"), [(0, 0, 0), (0, 6, 1), (RIGHT, 3.2, 0.3)]
)
def test_collision_loss_weights_intent_regions(lights, left_m, expected_loss):
    scene = create_straight_scene(6j, lights)
    scene.tracks.rows["length_m"] = 12
    scene.tracks.rows["width_m"] = 2 if lights else 4
    batch = losses.TrajectoryBatch(
        *map(
            torch.from_numpy,
            TrajectoryBatchSource(Timesteps.from_scene(scene, 5)).build_batch(np.zeros(1, int)),
        )
    )
    position_m = batch.future[..., :2] + torch.tensor([0, left_m])
    paths = Trajectories(position_m, batch.future[..., 2], None, None)
    terms = losses.compute_environment_losses(paths, batch, uses_signals=True)
    assert float(terms["collision"]) == pytest.approx(expected_loss, abs=0.03)
    assert float(terms["geometry"]) == pytest.approx(min(left_m, 1), abs=0.15)
    assert float(terms["on_road"]) == 0  # There is no map.


@pytest.mark.parametrize(("left_m", "collides"), [(0, 0), (2.05, 0), (2.15, 1), (6, 0)])
def test_collision_requires_box_overlap(left_m, collides):
    timesteps = Timesteps.from_scene(create_straight_scene(4j), 5)
    path = Poses(10 * grid.FUTURE_S[None] + 1j * left_m, np.zeros((1, 6)))
    score = compute_scene_metrics(timesteps, [path], canfuse.Progress())[0].compute_score()
    assert (score.collision_rate, score.off_road_rate) == (collides, None)
    assert score.ade_m == pytest.approx(left_m, abs=1e-3)


def test_off_road_rate_is_zero_for_ground_truth_and_route_but_not_ctrv(town, town_scene):
    time_s = town.span_s[0] + np.arange(3, 145.0)
    timesteps = Timesteps([town_scene], np.zeros(len(time_s), int), time_s)
    paths = [
        get_true_trajectories(timesteps),
        *predict_baselines(timesteps, canfuse.Progress()).values(),
    ]
    metrics = compute_scene_metrics(timesteps, paths, canfuse.Progress())
    driven, ctrv, _, route = (scene_metrics.compute_score() for scene_metrics in metrics)
    assert (driven.collision_rate, driven.off_road_rate, route.off_road_rate) == (0, 0, 0)
    assert ctrv.off_road_rate > 0.02
    assert route.fde_m < ctrv.fde_m
