import math

import numpy as np

from canfuse.signals.series import Signal
from canfuse.signals.statistics import IntervalStatistics, compute_statistics


def test_statistics_use_the_valid_samples_of_the_closed_interval():
    signal = Signal("level", np.arange(5.0), np.array([9, 1, np.nan, 3, 9]))
    assert compute_statistics(signal, 1, 3) == IntervalStatistics(2, 1, 3, 2, 1)
    assert compute_statistics(signal, 1.2, 1.8).sample_count == 0


def test_a_heading_has_no_linear_mean():
    signal = Signal("heading_deg", np.arange(2.0), np.array([359.0, 1]), "deg", "heading")
    assert math.isnan(compute_statistics(signal, 0, 1).mean)
