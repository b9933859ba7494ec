"""Estimation of a camera's nominal frame clock from jittered timestamps."""

import numpy as np

from canfuse.arrays import Floats
from canfuse.video.index import VideoIndex

_BLOCK_SIZES = (1, 4, 16, 64, 256)
_MIN_BLOCK_COUNT = 3


def predict_contiguous_start_s(before: VideoIndex, after: VideoIndex) -> tuple[float, float]:
    """Return the start of `after` in the video time of `before`, and its standard deviation.

    It assumes that no frame is lost between the two clips.
    """
    last_jitter_s, last_sigma_s = _estimate_last_jitter_s(before.time_s, before.period_s)
    first_jitter_s, first_sigma_s = _estimate_last_jitter_s(-after.time_s[::-1], before.period_s)
    sigma_s = float(np.hypot(last_sigma_s, first_sigma_s))
    return before.duration_s - last_jitter_s - first_jitter_s, sigma_s


def _estimate_last_jitter_s(time_s: Floats, period_s: float) -> tuple[float, float]:
    """Return the last frame's delay against the nominal frame clock, and its standard deviation.

    Averaging removes jitter but not frequency drift, so the block size is the one that minimises
    the mean difference of consecutive block means, as in an Allan deviation.
    """
    time_s = time_s[-(_MIN_BLOCK_COUNT + 1) * _BLOCK_SIZES[-1] :]
    if len(time_s) < _MIN_BLOCK_COUNT:
        return 0.0, 0.0
    ticks = np.append(0, np.maximum(np.rint(np.diff(time_s) / period_s), 1).cumsum())
    residuals_s = (time_s - np.polyval(np.polyfit(ticks, time_s, 1), ticks))[::-1]
    estimates = []
    for block_size in _BLOCK_SIZES:
        if (block_count := len(residuals_s) // block_size) >= _MIN_BLOCK_COUNT:
            means_s = (
                residuals_s[: block_count * block_size]
                .reshape(block_count, block_size)
                .mean(axis=1)
            )
            estimates.append((np.abs(np.diff(means_s)).mean(), residuals_s[0] - means_s[0]))
    sigma_s, jitter_s = min(estimates)
    return float(jitter_s), float(sigma_s)
