import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from canfuse.signals.pyramid import MinMaxPyramid
from canfuse.signals.series import Signal


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(1, 20_000), st.integers(100, 400), st.floats(0, 0.5), st.floats(0.5, 1))
def test_decimation_is_bounded_and_keeps_the_extremes(sample_count, point_count, start, end):
    values = np.random.default_rng(sample_count).normal(size=sample_count)
    signal = Signal("noise", np.arange(sample_count) / 100, values)
    start_s, end_s = start * sample_count / 100, end * sample_count / 100
    (indices,) = MinMaxPyramid(signal).select_runs(start_s, end_s, point_count)
    assert len(indices) <= point_count + 6
    assert (np.diff(indices) > 0).all()
    assert signal.time_s[indices[0]] <= start_s
    assert signal.time_s[indices[-1]] >= min(end_s, signal.time_s[-1])
    margin_s = 4 * (end_s - start_s) / point_count  # The partial block at each edge.
    if len(inner := signal.slice_time(start_s + margin_s, end_s - margin_s)):
        assert values[indices].min() <= inner.values.min()
        assert values[indices].max() >= inner.values.max()


def test_a_gap_splits_the_runs_at_its_exact_samples():
    time_s = np.r_[np.arange(5001) / 100, 80 + np.arange(5000) / 100]
    pyramid = MinMaxPyramid(Signal("ramp", time_s, time_s))
    runs = pyramid.select_runs(0, 130, 200)
    assert [(run[0], run[-1]) for run in runs] == [(0, 5000), (5001, 10_000)]
    assert [run.tolist() for run in pyramid.select_runs(60, 70, 200)] == [[5000], [5001]]


def test_an_empty_signal_has_no_runs():
    assert MinMaxPyramid(Signal("empty", np.empty(0), np.empty(0))).select_runs(0, 1, 10) == []
