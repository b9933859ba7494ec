import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from canfuse import Signal, resample
from canfuse.signals.standard import is_location

EPOCH_S = 1.7e9


def make_jittered_times_s(rate_hz, duration_s, seed=0):
    steps = np.arange(int(rate_hz * duration_s) + 1)
    return (steps + np.random.default_rng(seed).uniform(-0.2, 0.2, len(steps))) / rate_hz


@given(st.floats(6, 20), st.integers(0, 9))
def test_filter_removes_the_stopband_and_preserves_the_passband(fast_hz, seed):
    time_s, query_s = make_jittered_times_s(200, 20, seed), np.arange(2, 18, 0.1)
    values = np.sin(2 * np.pi * time_s) + np.sin(2 * np.pi * fast_hz * time_s)
    result = resample(Signal("x", EPOCH_S + time_s, values), EPOCH_S + query_s, 10)
    assert np.abs(result - np.sin(2 * np.pi * query_s)).max() < 0.02


@given(st.floats(-50, 50), st.sampled_from([0.5, 3, 10, 500]))
def test_ramp_is_preserved_at_the_boundaries(slope, rate_hz):
    time_s, query_s = np.arange(1001) / 100, np.arange(0, 10.0001, 1 / rate_hz)
    result = resample(Signal("x", time_s, 3 + slope * time_s), query_s, rate_hz)
    np.testing.assert_allclose(result, 3 + slope * query_s, atol=1e-6)


@pytest.mark.parametrize("kind", ["measurement", "state", "heading"])
def test_gaps_are_nan_and_isolate_their_neighbours(kind):
    time_s = np.append(np.arange(0, 5, 0.01), np.arange(7, 12, 0.01))
    signal = Signal("x", time_s, np.where(time_s < 6, 10.0, 90.0), "deg", kind)
    result = resample(signal, np.array([-1, 4.9, 5.1, 6, 6.9, 7.1, 13]), 2)
    np.testing.assert_array_equal(result, [np.nan, 10, np.nan, np.nan, np.nan, 90, np.nan])


@given(st.lists(st.integers(0, 5), min_size=2, max_size=50))
def test_state_uses_zero_order_hold(gears):
    time_s = np.arange(len(gears)) / 10
    signal = Signal("gear", time_s, np.array(gears), kind="state")
    assert resample(signal, time_s + 0.07, 1).tolist() == gears


@pytest.mark.parametrize(("unit", "period"), [("deg", 360), ("rad", 2 * np.pi)])
def test_heading_is_unwrapped(unit, period):
    time_s, query_s = np.arange(0, 20, 0.02), np.arange(1.01, 19, 0.5)
    signal = Signal("heading", time_s, (0.9 + time_s / 40) % 1 * period, unit, "heading")
    np.testing.assert_allclose(
        resample(signal, query_s, 2), (0.9 + query_s / 40) % 1 * period, atol=1e-6
    )


def test_sentinel_value_is_ignored():
    signal = Signal("x", np.arange(5.0), np.array([1, 2, 255, 4, 5]), choices={255: "SNA"})
    assert resample(signal, np.array([2.0])).tolist() == [3]


def test_is_location_excludes_acceleration_names():
    location_names = [
        "latitude_deg",
        "GPS.Lat",
        "gnss_pos.Longitude",
        "LONGTITUDE",
        "GPSLatitude04F",
        "lon",
    ]
    motion_names = [
        "accel_lat_mps2",
        "ESP12.LONG_ACCEL",
        "longitudinal_acc",
        "T.LAT_DIST",
        "speed_mps",
    ]
    assert [name for name in location_names + motion_names if is_location(name)] == location_names


def test_result_is_independent_of_fft_block_boundaries():
    time_s = np.arange(100_000) / 100
    signal, query_s = (
        Signal("x", time_s, np.sin(time_s) + np.sin(170 * time_s)),
        time_s[300:-300:10],
    )
    full_result = resample(signal, query_s, 10)
    np.testing.assert_allclose(full_result, np.sin(query_s), atol=2e-3)
    np.testing.assert_allclose(
        resample(signal, query_s[5000:5003], 10), full_result[5000:5003], atol=1e-9
    )
