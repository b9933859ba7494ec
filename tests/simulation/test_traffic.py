import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import canfuse
from canfuse.arrays import find_true_runs
from canfuse.scene.tracks import BRAKE, LEFT, RIGHT
from canfuse.simulation.rendering.meshes import build_car_mesh
from canfuse.simulation.town.idm_driver import IdmDriver
from canfuse.simulation.town.layout import STOP_LINE_OFFSET_M, STRAIGHT, build_town
from canfuse.simulation.town.traffic import simulate_traffic


def simulate_town(seed, seconds):
    return simulate_traffic(canfuse.Scenario(seconds, seed), seconds, canfuse.Progress())


@settings(max_examples=3)
@given(st.integers(0, 999))
def test_ego_avoids_collisions_and_stops_at_red(seed):
    traffic = simulate_town(seed, 120)
    trip = traffic.trip
    position_m = trip.x_m + 1j * trip.y_m
    step = np.minimum(traffic.agents.tick * 20, len(position_m) - 1)
    offset_m = (traffic.agents.poses.position_m - position_m[step]) * np.exp(
        -1j * trip.heading_rad[step]
    )
    assert not ((np.abs(offset_m.real) < 4.5) & (np.abs(offset_m.imag) < 1.8)).any()
    entered = [
        (junction, np.abs(position_m - junction.centre_m) < STOP_LINE_OFFSET_M - 3)
        for junction in traffic.junctions
    ]
    entered = [
        (junction, trip.time_s[inside.argmax()]) for junction, inside in entered if inside.any()
    ]
    assert entered
    for junction, entry_s in entered:
        assert {junction.get_light_state(0, entry_s - 2), junction.get_light_state(0, entry_s)} != {
            "red"
        }


def test_turn_signals_correlate_with_manoeuvres(monkeypatch):
    logs, original_step = {}, IdmDriver.step

    def record_step(car):
        is_turning = car.course.turn != STRAIGHT and car.along_m > car.course.carriageway.length_m
        logs.setdefault(car.id, []).append(
            (car.blinker != 0, car.change_remaining > 0 or is_turning)
        )
        return original_step(car)

    monkeypatch.setattr(IdmDriver, "step", record_step)
    simulate_town(1, 240)
    signalled, is_followed_by_manoeuvre = [], []
    for blinks, manoeuvres in (np.array(log).T for log in logs.values()):
        signalled += [blinks[start - 1] for start, _ in find_true_runs(manoeuvres)]
        is_followed_by_manoeuvre += [
            manoeuvres[start:end].any()
            for start, end in find_true_runs(blinks)
            if end < len(blinks)
        ]
    assert 0.7 < np.mean(signalled) < 0.97
    assert 0.5 < np.mean(is_followed_by_manoeuvre) < 0.95


@pytest.mark.parametrize(("blinker", "yields"), [(0, False), (1, True), (-1, False)])
def test_driver_yields_to_blinker_toward_its_lane(blinker, yields):
    carriageway = build_town(canfuse.Scenario(), 500)[0].entries[0]
    ego = IdmDriver(0, carriageway.get_course(STRAIGHT), 10, 1, 10.0)
    neighbour = IdmDriver(1, carriageway.get_course(STRAIGHT), 22, -1, 10.0, blinker=blinker)
    ego.update_acceleration(ego.find_neighbours({carriageway: [ego, neighbour]}), 0)
    assert (ego.accel_mps2 < 0) == yields


def test_car_mesh_lamps_have_expected_positions():
    projection = np.array([[100.0, -300, 0], [60, 0, -300], [1, 0, 0]])

    def render_rear(lights):
        mesh = build_car_mesh(0, 4.5, 1.8, lights)
        return mesh.rasterize_faces(projection, np.array([9, 0, -1.3]), 0, (200, 120))[1]

    def find_lit_columns(lights):
        return (
            np.nonzero((render_rear(lights) != render_rear(0)).any(axis=2))[1]
            / render_rear(0).shape[1]
        )

    assert (
        find_lit_columns(LEFT).max()
        < 0.25
        < find_lit_columns(BRAKE).mean()
        < 0.75
        < find_lit_columns(RIGHT).min()
    )
