import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from canfuse.sync.fitting.frame_clock import predict_contiguous_start_s
from canfuse.video.index import VideoIndex, estimate_frame_period_s

TICK_S = 1e-6
PERIOD_S = 1 / 15


def build_index(time_s):
    ticks = np.rint(time_s / TICK_S).astype(int)
    return VideoIndex(ticks, np.array([0]), TICK_S, 64, 48, estimate_frame_period_s(time_s))


def measure_start_error_s(time_s, cut):
    start_s, sigma_s = predict_contiguous_start_s(
        build_index(time_s[:cut]), build_index(time_s[cut:])
    )
    return start_s - (time_s[cut] - time_s[0]), sigma_s


@given(st.integers(2, 2000), st.integers(1, 2000))
def test_uniform_timestamps_predict_exact_start(before_count, after_count):
    assert measure_start_error_s(
        PERIOD_S * np.arange(before_count + after_count), before_count
    ) == pytest.approx((0, 0), abs=1e-5)


@given(st.integers(0, 1000))
def test_predicted_start_is_robust_to_jitter_and_dropped_frames(seed):
    rng = np.random.default_rng(seed)
    clock_ticks = np.arange(1800)
    clock_ticks = clock_ticks[(rng.random(1800) > 0.02) | (np.abs(clock_ticks - 900) < 2)]
    time_s = PERIOD_S * (clock_ticks + rng.uniform(-0.24, 0.24, len(clock_ticks)))
    error_s, sigma_s = measure_start_error_s(time_s, clock_ticks.searchsorted(900))
    assert abs(error_s) < 0.08 * PERIOD_S and sigma_s < 0.05 * PERIOD_S


def test_predicted_start_tracks_frequency_drift():
    time_s = np.cumsum(PERIOD_S * (1 + 0.03 * np.sin(np.arange(1800) / 100)))
    error_s, sigma_s = measure_start_error_s(time_s, 900)
    assert abs(error_s) < 2 * sigma_s < 0.1 * PERIOD_S
