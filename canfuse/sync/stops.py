"""Detection of stationary intervals, from logged speed and from optical flow."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from canfuse.arrays import Bools, Floats, find_true_runs
from canfuse.odometry.motion import VideoMotion
from canfuse.signals.series import Signal

TimeInterval = tuple[float, float]

STATIONARY_SPEED_MPS = 0.1
STATIONARY_FLOW_PX_PER_S = 1.0
MIN_STOP_S = 0.8


def find_log_stops(speed: Signal) -> list[TimeInterval]:
    follows_gap = np.diff(speed.time_s, prepend=speed.time_s[0]) > speed.gap_s
    is_stationary = (np.abs(speed.values) < STATIONARY_SPEED_MPS) & ~follows_gap
    return _find_stop_intervals(is_stationary, speed.time_s, speed.time_s)


def find_video_stops(motion: VideoMotion) -> list[TimeInterval]:
    return _find_stop_intervals(
        filter_flow_magnitude(motion) < STATIONARY_FLOW_PX_PER_S, motion.begin_s, motion.end_s
    )


def filter_flow_magnitude(motion: VideoMotion) -> Floats:
    """Return the median-filtered flow magnitude, which removes wiper and keyframe spikes.

    A step without tracks counts as moving.
    """
    flow_px_per_s = np.pad(
        np.nan_to_num(motion.low_quantile_flow_px_per_s, nan=1e3), 2, mode="edge"
    )
    return np.median(sliding_window_view(flow_px_per_s, 5), axis=1)


def _find_stop_intervals(
    is_stationary: Bools, begin_s: Floats, end_s: Floats
) -> list[TimeInterval]:
    intervals_s = (
        (float(begin_s[start]), float(end_s[end - 1]))
        for start, end in find_true_runs(is_stationary)
    )
    return [(start_s, end_s) for start_s, end_s in intervals_s if end_s - start_s >= MIN_STOP_S]
