"""Steps of a clip at which the video itself suggests that the recorder lost time."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import maximum_filter, median_filter, minimum_filter1d, percentile_filter

from canfuse.arrays import Bools, Floats, find_true_runs
from canfuse.odometry.motion import VideoMotion
from canfuse.sync.stops import STATIONARY_FLOW_PX_PER_S, filter_flow_magnitude

# Prior odds that time was lost within one step.
LOST_FRAMES_ODDS = 20.0  # The step covers the distance of at least one extra frame.
DISCONTINUITY_ODDS = 1.0
_UNTRACKED_ODDS = 0.01  # At the first step of an interval without tracks.
_WEAK_SPIKE_ODDS = 0.002
_STATIONARY_ODDS = 5e-5  # A stationary scene hides a cut.
MOVING_ODDS = 1e-6

_MIN_MOVING_PX_PER_S = 3.0
_MEDIAN_STEP_COUNT = 7
_MIN_SURPLUS_FRAMES = 0.6
_MIN_SURPLUS_OVER_NOISE = 3.0  # Relative to the 90th percentile of the absolute surplus.
_LOST_FRAMES_SCORE = 1.3  # Surplus over its threshold. One lost frame gives 1.67 at most.
_NOISE_STEP_COUNT = 21
_MIN_SURPLUS_OVER_LOCAL_NOISE = 6.0  # Relative to the 80th percentile in that many steps.
_MIN_FLOW_RATIO = 3.0


@dataclass(frozen=True)
class TravelSurplus:
    """The distance that each step covers beyond its neighbours', as seconds of driving."""

    surplus_s: Floats
    threshold_s: Floats  # The smallest surplus that is not noise. Infinite if speed is unknown.
    is_lost_time: Bools  # The surplus is far above the noise of the clip and of the nearby steps.


def compute_cut_odds(motion: VideoMotion, period_s: float) -> Floats:
    """Return the prior odds of lost time for each step; `period_s` is the frame period."""
    filtered_flow_px_per_s = filter_flow_magnitude(motion)
    odds = np.where(
        filtered_flow_px_per_s < 2 * STATIONARY_FLOW_PX_PER_S, _STATIONARY_ODDS, MOVING_ODDS
    )
    travel = measure_travel_surplus(motion, period_s)
    travel_score: Floats = travel.surplus_s / travel.threshold_s
    score: Floats = np.maximum(travel_score, _score_flow_spikes(motion))
    odds[score > 0.5] = _WEAK_SPIKE_ODDS
    odds[np.diff(1 * np.isnan(motion.yaw_rate_dps), prepend=1) > 0] = _UNTRACKED_ODDS
    odds[score > 1] = DISCONTINUITY_ODDS
    odds[travel.is_lost_time] = LOST_FRAMES_ODDS
    return odds


def measure_travel_surplus(motion: VideoMotion, period_s: float) -> TravelSurplus:
    surplus_s = np.full(len(motion.begin_s), np.inf)
    for first, end in find_true_runs(np.isfinite(motion.log_speed_ratio)):
        # Speeds share one scale from the step before a run of known growth to its end.
        steps = slice(max(first - 1, 0), end)
        log_speed = np.nan_to_num(motion.log_speed_ratio[steps]).cumsum()
        excess = log_speed - median_filter(log_speed, _MEDIAN_STEP_COUNT, mode="mirror")
        excess = np.minimum(excess, 10)
        surplus_s[steps] = np.expm1(excess) * (motion.end_s - motion.begin_s)[steps]
    is_measured = np.isfinite(surplus_s)
    magnitude_s: Floats = np.abs(surplus_s)
    surplus_s[~is_measured] = 0
    # A frame with a wrong timestamp gives one step what it takes from the adjacent one.
    deficit_s: Floats = np.pad(np.minimum(surplus_s, 0), 1)
    net_surplus_s: Floats = surplus_s + deficit_s[:-2] + deficit_s[2:]
    local_noise_s: Floats = percentile_filter(magnitude_s, 80, _NOISE_STEP_COUNT, mode="mirror")
    local_threshold_s: Floats = _MIN_SURPLUS_OVER_LOCAL_NOISE * local_noise_s
    # The flow of a distant scene is slow too, but only a moving car gives a steady speed.
    min_threshold_s = _MIN_SURPLUS_FRAMES * period_s
    threshold_s: Floats = np.where(local_threshold_s < min_threshold_s, min_threshold_s, np.inf)
    is_moving = minimum_filter1d(filter_flow_magnitude(motion), 5) > _MIN_MOVING_PX_PER_S
    if is_moving.any():
        noise_s = float(np.quantile(np.abs(surplus_s[is_moving]), 0.9))
        threshold_s[is_moving] = max(min_threshold_s, _MIN_SURPLUS_OVER_NOISE * noise_s)
    threshold_s[~is_measured] = np.inf
    is_lost_time = net_surplus_s > np.maximum(_LOST_FRAMES_SCORE * threshold_s, local_threshold_s)
    return TravelSurplus(net_surplus_s, threshold_s, is_lost_time)


def _score_flow_spikes(motion: VideoMotion) -> Floats:
    """Return each step's residual flow over its detection threshold: a scene change adds some."""
    flow_px_per_s = np.nan_to_num(motion.low_quantile_flow_px_per_s)
    adjacent: Floats = maximum_filter(flow_px_per_s, footprint=(1, 1, 0, 1, 1), mode="constant")
    threshold_px_per_s: Floats = _MIN_FLOW_RATIO * (adjacent + _MIN_MOVING_PX_PER_S)
    return np.asarray(flow_px_per_s / threshold_px_per_s)
