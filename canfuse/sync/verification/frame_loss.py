"""Losses of one or two frames, which keep the tracks intact and which a fitted rate can absorb."""

import numpy as np

from canfuse.arrays import Bools, Floats, Numbers
from canfuse.odometry.motion import VideoMotion
from canfuse.sync.stops import STATIONARY_FLOW_PX_PER_S, filter_flow_magnitude
from canfuse.sync.verification.discontinuities import measure_travel_surplus
from canfuse.sync.verification.residual import SHIFTS_S, ZERO_SHIFT_INDEX, is_past_evidence_median

_MAX_FRAME_COUNT = 2
_UNMEASURED_ODDS = 0.002  # Of a loss in a step whose distance is too noisy to show it.
_MAX_POSTERIOR_ODDS = 0.05
_MAX_QUARTZ_DRIFT = 300e-6


class FrameLossTest:
    """Tests the video between two jumps, whose frames are `period_s` apart.

    Attributes:
        visible_losses_s: The time that each step has lost according to its distance, or 0.
    """

    def __init__(self, motion: VideoMotion, period_s: float) -> None:
        self._motion, self._period_s = motion, period_s
        travel = measure_travel_surplus(motion, period_s)
        self._threshold_s = travel.threshold_s
        frame_counts: Floats = np.rint(travel.surplus_s / period_s)
        is_short_loss: Bools = travel.is_lost_time & (frame_counts <= _MAX_FRAME_COUNT)
        self.visible_losses_s: Floats = np.where(is_short_loss, frame_counts * period_s, 0)

    def compute_bound_s(self, log_likelihood_ratio: Numbers, rate: float, mask: Bools) -> float:
        """Return the lost time within `mask` that the video shows, or that nothing excludes.

        `log_likelihood_ratio` is that of a `Residual`, under a mapping with `rate`.
        """
        hidden_s = 0.0
        drift_s = (rate - 1) * float(np.ptp(self._motion.middle_s))
        is_moving = filter_flow_magnitude(self._motion) > 3 * STATIONARY_FLOW_PX_PER_S
        for frame_count in range(1, _MAX_FRAME_COUNT + 1):
            lost_s = frame_count * self._period_s
            is_unmeasured: Bools = mask & (self._threshold_s > lost_s)
            is_absorbed = rate - 1 > _MAX_QUARTZ_DRIFT and drift_s > lost_s - self._period_s / 2
            odds: Floats = _UNMEASURED_ODDS * (is_unmeasured & is_moving)
            if (is_absorbed and is_unmeasured.any()) or (
                _compute_posterior_odds(log_likelihood_ratio, mask, odds, lost_s)
                > _MAX_POSTERIOR_ODDS
            ):
                hidden_s = lost_s
        return max(hidden_s, float(self.visible_losses_s[mask].max(initial=0)))


def _compute_posterior_odds(
    log_likelihood_ratio: Numbers, mask: Bools, prior_odds: Floats, lost_s: float
) -> float:
    """Return the odds that a loss of `lost_s` at any step displaces the nearer end of `mask`."""
    posterior_odds = 0.0
    for direction in (1, -1):
        order = slice(None, None, direction)
        state = int(np.abs(SHIFTS_S + direction * lost_s).argmin())
        gains: Numbers = log_likelihood_ratio[:, state] - log_likelihood_ratio[:, ZERO_SHIFT_INDEX]
        log_bayes_factors: Numbers = (mask * gains)[order].cumsum()
        log_bayes_factors[is_past_evidence_median(log_likelihood_ratio[order])] = -np.inf
        posterior_odds += float(prior_odds[order] @ np.exp(log_bayes_factors.clip(max=50)))
    return posterior_odds
