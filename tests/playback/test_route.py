import numpy as np
import pytest

import canfuse
from canfuse.playback.route import Route, load_route
from tests.support import write_table

TIME_S = np.arange(100.0)


def load_table_route(tmp_path, time_s=TIME_S, **columns):
    table = write_table(tmp_path / "log.csv", time_s=time_s, **columns)
    return load_route(canfuse.import_files("route", [table]).drive)


def test_a_gps_route_is_true_to_scale_and_skips_samples_without_a_fix(tmp_path):
    has_fix = TIME_S >= 10
    longitude_deg = (179.995 + TIME_S / 1e4 + 180) % 360 - 180  # Crosses the antimeridian.
    route = load_table_route(
        tmp_path, latitude_deg=has_fix * (60 + TIME_S / 1e9), longitude_deg=has_fix * longitude_deg
    )
    assert route.is_georeferenced
    assert route.interpolate_point(2) is None
    length_m = np.abs(np.diff(route.points)).sum() * route.get_metres_per_unit(route.points[0])
    assert length_m == pytest.approx(89e-4 * 111_320 / 2, rel=0.01)


def test_without_gps_a_left_turn_is_dead_reckoned_to_the_left(tmp_path):
    time_s = np.arange(91) / 10
    constant = np.full(len(time_s), 10.0)
    route = load_table_route(tmp_path, time_s, speed_mps=constant, yaw_rate_dps=constant)
    radius_m = 10 / np.radians(10)
    assert not route.is_georeferenced
    assert route.interpolate_point(9) == pytest.approx(complex(-radius_m, radius_m), abs=2.5)


def test_a_point_that_is_passed_twice_gives_the_nearer_time():
    route = Route(TIME_S, 50 - np.abs(TIME_S - 50) + 0j, 3, is_georeferenced=False)
    assert route.find_time_s(20.5 + 1j, 4, current_s=0) == pytest.approx(20.5)
    assert route.find_time_s(20.5 + 1j, 4, current_s=99) == pytest.approx(79.5)
    assert route.find_time_s(20.5 + 9j, 4, current_s=0) is None
