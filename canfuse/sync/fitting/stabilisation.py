"""The delay that electronic image stabilisation may add to the video's yaw rate.

A causal low-pass filter on the heading delays the video by up to its time constant, which a clock
offset absorbs. It still shows as a gain and a delay that both fall with frequency. A zero-phase
filter is the competing hypothesis: noise in the log lowers the gain too, but delays nothing.
"""

from dataclasses import replace

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft, rfftfreq
from scipy.special import softmax

from canfuse.arrays import Bools, Floats
from canfuse.odometry.motion import VideoMotion
from canfuse.sync.channels import Channel
from canfuse.sync.verification.residual import BandComparison

_TIME_CONSTANTS_S = (0.1, 0.15, 0.22, 0.32, 0.45, 0.7)
# Odometry and compression smooth like these time constants, so a causal filter this short cannot
# be detected. They fill the grid below 0.1 s, or the shortest causal filter would win by default.
_SMOOTHING_TIME_CONSTANTS_S = (0.0, 0.05, 0.075)
# Time constant, and whether the filter is causal.
_HYPOTHESES = (
    *((tau_s, False) for tau_s in _SMOOTHING_TIME_CONSTANTS_S),
    *((tau_s, is_causal) for is_causal in (False, True) for tau_s in _TIME_CONSTANTS_S),
)
_PRIORS = np.array((0.3, 0.15, 0.15, *[0.2 / len(_TIME_CONSTANTS_S)] * 2 * len(_TIME_CONSTANTS_S)))
_CONFIDENCE = 0.95
_STEP_S = 0.02
_MARGIN_S = 5.0


def compute_filter_costs(
    motion: VideoMotion, offset_s: Floats, channel: Channel, is_cut: Bools
) -> Floats:
    """Return the negative log-likelihood of each filter hypothesis, at its own best offset."""
    comparison = BandComparison(channel, motion, offset_s, is_cut)
    time_s = np.arange(
        motion.begin_s[0] + offset_s[0] - _MARGIN_S,
        motion.end_s[-1] + offset_s[-1] + _MARGIN_S,
        _STEP_S,
    )
    values = channel.compute_interval_means(time_s - _STEP_S / 2, time_s + _STEP_S / 2)
    models, mask = comparison.fit_models(np.zeros(len(offset_s)))
    if not any(models):
        return np.zeros(len(_HYPOTHESES))
    is_logged = np.isfinite(values)
    fft_size = next_fast_len(len(time_s), real=True)
    spectrum = rfft(np.interp(time_s, time_s[is_logged], values[is_logged]), fft_size)
    costs = []
    for tau_s, is_causal in _HYPOTHESES:
        response = 1 / (1 + 2j * np.pi * rfftfreq(fft_size, _STEP_S) * tau_s)
        filtered = irfft(spectrum * (response if is_causal else np.abs(response)), fft_size)
        filtered_channel = replace(channel, time_s=time_s, values=filtered[: len(time_s)])
        initial_shift_s = 0.7 * tau_s * is_causal
        costs.append(comparison.fit_shared_gain(filtered_channel, models, mask, initial_shift_s))
    return np.array(costs)


def estimate_delay_bound_s(costs: Floats) -> float:
    """Return the 95% posterior quantile of the delay, given summed `compute_filter_costs`."""
    delays_s = np.array([tau_s * is_causal for tau_s, is_causal in _HYPOTHESES])
    posterior = softmax(np.log(_PRIORS) - costs)
    return float(np.quantile(delays_s, _CONFIDENCE, weights=posterior, method="inverted_cdf"))
