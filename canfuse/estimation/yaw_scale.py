"""The scale of the video's yaw rate, by robust regression against a logged yaw rate."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from canfuse.arrays import Floats
from canfuse.signals.resample import resample
from canfuse.signals.series import Signal

_BLOCK_SAMPLE_COUNT = 40  # Means over 4 s remove vibration and the smoothing of a GPS heading.
_MIN_BLOCK_COUNT = 4  # Without overlap.
_MIN_CORRELATION = 0.9
_SIGMA_FLOOR, _MAX_SIGMA = 0.003, 0.1


@dataclass(frozen=True)
class YawScale:
    scale: float  # The logged over the video's yaw rate. Negative if their signs are opposed.
    relative_sigma: float


def fit_yaw_scale(video: Signal, logged: Signal, rate_hz: float) -> YawScale | None:
    """Return the scale, or None if the drive turns too little. `video` is sampled at `rate_hz`."""
    pairs = np.array((video.values, resample(logged, video.time_s, rate_hz)))
    pairs = pairs[:, np.isfinite(pairs).all(axis=0)]
    if (block_count := pairs.shape[1] / _BLOCK_SAMPLE_COUNT) < _MIN_BLOCK_COUNT:
        return None
    windows = sliding_window_view(pairs, _BLOCK_SAMPLE_COUNT, axis=1)
    blocks: Floats = windows[:, :: _BLOCK_SAMPLE_COUNT // 4].mean(axis=2)
    weights: Floats = np.ones(blocks.shape[1])
    for _ in range(6):
        # Centring removes the gyro's bias.
        centred: Floats = blocks - np.average(blocks, axis=1, weights=weights)[:, None]
        (video_power, cross_power), (_, logged_power) = (weights * centred) @ centred.T
        if not video_power * logged_power > 0:
            return None
        scale = float(cross_power / video_power)
        residual: Floats = centred[1] - scale * centred[0]
        # An error in proportion to the yaw rate is no outlier.
        tolerance: Floats = 4 * np.median(np.abs(residual)) + 0.05 * np.abs(centred[1]) + 1e-9
        weights = 1 / (1 + (residual / tolerance) ** 2)
    correlation = abs(cross_power) / math.sqrt(video_power * logged_power)
    sigma = math.hypot(2 * math.sqrt(max(1 - correlation**2, 0) / block_count), _SIGMA_FLOOR)
    return YawScale(scale, sigma) if correlation > _MIN_CORRELATION and sigma < _MAX_SIGMA else None
