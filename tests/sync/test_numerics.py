"""The optimized numerical routines, against direct implementations."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter1d

from canfuse.odometry.motion import VideoMotion
from canfuse.signals.series import Signal
from canfuse.sync.channels import build_channels
from canfuse.sync.fitting.filters import MaskedGaussianFilter
from canfuse.sync.search import correlation


@settings(max_examples=20)
@given(st.integers(1, 80), st.floats(0.1, 30), st.sampled_from((np.float32, np.float64)))
def test_masked_filter_equals_normalized_convolution(sample_count, sigma, dtype):
    rng = np.random.default_rng(sample_count)
    values, mask = rng.normal(size=(2, sample_count)), rng.random(sample_count) > 0.2
    total, weight = (
        gaussian_filter1d(series, sigma, mode="constant", truncate=3)
        for series in (values * mask, 1.0 * mask)
    )
    actual = MaskedGaussianFilter(mask, 1).apply_low_pass(values.astype(dtype), sigma)
    assert actual.dtype == dtype
    np.testing.assert_allclose(actual, total / (weight + 1e-9), atol=1e-5)


def test_interval_means_are_exact_and_nan_outside_the_log():
    time_s = np.r_[0:10:0.5, 30:40:0.5]
    (channel,) = build_channels({"yaw_rate_dps": Signal("yaw_rate_dps", time_s, 2 * time_s)})
    begin_s = np.array((-1, 0, 3.1, 9, 15, 31.3, 39, np.nan, 8))
    end_s = begin_s + np.append(np.full(8, 0.8), 25)
    is_logged = np.array((0, 1, 1, 0, 0, 1, 0, 0, 0), bool)
    expected = np.where(is_logged, begin_s + end_s, np.nan)
    np.testing.assert_allclose(channel.compute_interval_means(begin_s, end_s), expected)


def test_scores_do_not_depend_on_the_block_size(monkeypatch):
    time_s = np.r_[0:100:0.1, 300:400:0.1]
    values = gaussian_filter1d(np.random.default_rng(0).normal(size=len(time_s)), 5)
    channels = build_channels({"yaw_rate_dps": Signal("yaw_rate_dps", time_s, values)})
    motion = VideoMotion(time_s[:300], time_s[1:301], *[values[1200:1500]] * 4)
    expected = correlation.OffsetCorrelator(channels).score_offsets(motion)
    monkeypatch.setattr(correlation, "_MAX_BLOCK_LAG_COUNT", 333)
    actual = correlation.OffsetCorrelator(channels).score_offsets(motion)
    np.testing.assert_allclose(actual.score, expected.score, atol=1e-6)
    assert actual.find_peaks(1)[0].offset_s == pytest.approx(320, abs=0.11)
