import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from canfuse.recording.clock import (
    DeviceClockOffsetEstimator,
    RecordingClock,
    SystemTimestampMapper,
)


class FakeClock:
    def __init__(self):
        self.time_s, self.offset_s = 100.0, 0.0

    def get_time_s(self):
        return self.time_s

    def get_wall_offset_s(self):
        return self.offset_s


def test_system_clock_step_does_not_move_log_time(monkeypatch):
    clock = RecordingClock()
    before_s, get_real_time = clock.get_time_s(), time.time
    monkeypatch.setattr(time, "time", lambda: get_real_time() - 86_400)
    assert clock.get_time_s() >= before_s
    assert clock.get_wall_offset_s() == pytest.approx(86_400, abs=0.01)


@given(st.floats(1, 1e8) | st.floats(-1e8, -1), st.integers(0, 10))
def test_timestamp_mapper_handles_a_step_within_a_batch(step_s, step_index):
    clock = FakeClock()
    mapper = SystemTimestampMapper(clock)
    true_s = 100 + 0.01 * np.arange(10)
    clock.time_s, clock.offset_s = 100.1, -step_s
    mapped_s = mapper.to_log_times_s(true_s + step_s * (np.arange(10) >= step_index), since_s=100)
    assert mapped_s == pytest.approx(true_s, abs=1e-6)


@given(st.floats(-1e9, 1e9), st.floats(-100e-6, 100e-6), st.integers(0, 99))
def test_offset_estimator_tracks_drift_delay_and_restart(origin_s, drift, seed):
    true_s = 0.1 * np.arange(3000)
    timestamps_s = origin_s + true_s * (1 + drift) - 500 * (true_s > 150)
    arrived_s = true_s + np.random.default_rng(seed).exponential(0.005, len(true_s))
    mapper, errors_s = DeviceClockOffsetEstimator(), []
    for exact_s, timestamp_s, arrival_s in zip(true_s, timestamps_s, arrived_s, strict=True):
        mapper.update(timestamp_s, arrival_s, arrival_s - 1)
        errors_s.append(timestamp_s + mapper.offset_s - exact_s)
    assert np.abs([*errors_s[50:1500], *errors_s[1550:]]).max() < 0.003
