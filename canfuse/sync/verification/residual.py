"""The residual offset between video and log at each step, relative to a clock mapping.

Video and log are compared in octave bands at every shift of a grid. That gives a log-likelihood
ratio per step and shift, against the hypothesis that the log is unrelated to the video. The
Viterbi algorithm then finds the piecewise constant shift that explains the clip best.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from canfuse.arrays import Bools, Floats, Ints, Numbers
from canfuse.odometry.motion import VideoMotion
from canfuse.sync.channels import Channel
from canfuse.sync.fitting.filters import MaskedGaussianFilter
from canfuse.sync.stops import STATIONARY_FLOW_PX_PER_S, filter_flow_magnitude
from canfuse.sync.verification.discontinuities import DISCONTINUITY_ODDS

SHIFTS_S = 0.12 * np.sinh(np.arange(-45, 46) / 12)  # 10 ms apart at zero, and up to ±2.5 s.
ZERO_SHIFT_INDEX = len(SHIFTS_S) // 2
UNMATCHED = len(SHIFTS_S)  # The state in which no shift of the grid fits.

_YAW_SIGMAS_S = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)  # Gaussian sigmas at the band edges.
_SPEED_SIGMAS_S = (0.2, 0.4, 0.8, 1.6, 3.2)
_DEGREES_OF_FREEDOM = 4.0
_MIN_SAMPLE_COUNT = 25
_GAIN_SIGMA_S = 4.0
_DERIVATIVE_STEP_S = 0.02
_MAX_BLOCK_SIZE = 200_000  # Elements of one (shift, step) array, which bounds memory.
# Viterbi transition costs, in nats.
_SWITCH_COST = 10.0
_CALIBRATION_SWITCH_COST = 3.0
_CUT_COST = 1.0  # Of a later shift at a discontinuity.


@dataclass(frozen=True)
class Residual:
    log_likelihood_ratio: Numbers  # (steps, states); the column UNMATCHED is zero.
    states: Ints  # The Viterbi path: an index into SHIFTS_S, or UNMATCHED.


def estimate_residual(
    motion: VideoMotion, offset_s: Floats, channels: list[Channel], cut_odds: Floats
) -> Residual:
    """Decode the residual shift. `offset_s` (log minus video time) and `cut_odds` are per step."""
    is_cut = cut_odds >= DISCONTINUITY_ODDS
    comparisons = [BandComparison(channel, motion, offset_s, is_cut) for channel in channels]
    states = np.full(len(offset_s), ZERO_SHIFT_INDEX)
    # Gains and noise are fitted along the previous path, so that a time warp cannot pass as noise.
    for switch_cost in (_CALIBRATION_SWITCH_COST, _SWITCH_COST):
        shift_s = np.append(SHIFTS_S, np.nan)[states]
        log_likelihood_ratio = np.zeros((len(offset_s), UNMATCHED + 1), np.float32)
        for comparison in comparisons:
            comparison.add_log_likelihood_ratio(log_likelihood_ratio, shift_s)
        states = _decode_states(log_likelihood_ratio, is_cut, switch_cost)
    return Residual(log_likelihood_ratio, states)


def is_past_evidence_median(log_likelihood_ratio: Numbers) -> Bools:
    """Mask the rows after half of the evidence: no cut there displaces the earlier rows."""
    scores: Numbers = log_likelihood_ratio[:, ZERO_SHIFT_INDEX].clip(min=0) + 1e-6
    cumulative_scores: Numbers = scores.cumsum()
    return np.greater(cumulative_scores, float(cumulative_scores[-1]) / 2)


@dataclass(frozen=True)
class _BandModel:
    """video = gain * log + Student-t noise, with a gain and a variance per step."""

    gain: Floats
    variance: Floats
    unmatched_cost: Floats
    sample_weight: float  # The fraction of the band's samples that are independent.


class BandComparison:
    """One channel of the video in octave bands, and the same bands of the shifted log."""

    def __init__(
        self, channel: Channel, motion: VideoMotion, offset_s: Floats, is_cut: Bools
    ) -> None:
        self._channel = channel
        series = channel.extract_video_series(motion)
        self._steps = slice(len(offset_s) - len(series.values), None)
        self._begin_s = series.begin_s + offset_s[self._steps]
        self._end_s = series.end_s + offset_s[self._steps]
        # A rate of change is also wrong in the step after a cut.
        self._is_valid = np.isfinite(series.values) & ~(is_cut | np.roll(is_cut, 1))[self._steps]
        if channel.has_varying_gain:  # A stationary car does not turn, wherever it steers.
            self._is_valid &= filter_flow_magnitude(motion) > STATIONARY_FLOW_PX_PER_S
        self._sigmas_s = _YAW_SIGMAS_S if channel.allows_sign_flip else _SPEED_SIGMAS_S
        self._step_s = float(np.median(motion.end_s - motion.begin_s))
        self._filter = MaskedGaussianFilter(self._is_valid, self._step_s)
        self._video_bands = self._split_bands(series.values)
        self._grid_bands: tuple[list[Numbers], Bools] | None = None  # Cached if it is one block.

    def fit_models(self, shift_s: Floats) -> tuple[list[_BandModel | None], Bools]:
        """Return a model per band, and the samples used. NaN in `shift_s` excludes a step."""
        shift_s = shift_s[None, self._steps]
        log_bands, is_valid = self._compute_log_bands(self._channel, np.nan_to_num(shift_s))
        mask = (is_valid & np.isfinite(shift_s))[0]
        if mask.sum() < _MIN_SAMPLE_COUNT:
            return [], mask
        bands = zip(self._video_bands, log_bands, self._sigmas_s, strict=False)
        return [self._fit_band(video, log[0], mask, sigma_s) for video, log, sigma_s in bands], mask

    def fit_shared_gain(
        self, channel: Channel, models: list[_BandModel | None], mask: Bools, shift_s: float
    ) -> float:
        """Return the cost of `channel` with one gain for all bands, after Gauss-Newton steps."""
        indices = [index for index, model in enumerate(models) if model]
        variance = np.array([model.variance for model in models if model])
        sample_weight = mask * np.array([[model.sample_weight] for model in models if model])
        video, weight = np.array(self._video_bands)[indices], sample_weight / variance
        for _ in range(4):
            shifts_s = shift_s + _DERIVATIVE_STEP_S * np.array([[-1], [0], [1]])
            bands = np.array(self._compute_log_bands(channel, shifts_s)[0])[indices]
            jacobian = np.array(
                (bands[:, 1], (bands[:, 2] - bands[:, 0]) / (2 * _DERIVATIVE_STEP_S))
            )
            design = (jacobian * np.sqrt(weight)).reshape(2, -1).T
            gain, slope = np.linalg.lstsq(design, (video * np.sqrt(weight)).ravel())[0]
            residual = video - gain * jacobian[0] - slope * jacobian[1]
            weight = sample_weight / (variance + residual**2 / _DEGREES_OF_FREEDOM)
            shift_s += float(np.clip(slope / gain, -0.1, 0.1)) if gain else 0.0
        return float((sample_weight * _compute_cost(residual, variance)).sum())

    def add_log_likelihood_ratio(
        self, log_likelihood_ratio: Numbers, calibration_shift_s: Floats
    ) -> None:
        """Add this channel's terms, with models fitted at `calibration_shift_s`."""
        models, mask = self.fit_models(calibration_shift_s)
        if not any(models):
            return
        block_count = min(len(SHIFTS_S) * len(mask) // _MAX_BLOCK_SIZE + 1, len(SHIFTS_S))
        for columns in np.array_split(np.arange(len(SHIFTS_S)), block_count):
            log_bands, is_valid = self._grid_bands or self._compute_log_bands(
                self._channel, SHIFTS_S[columns, None]
            )
            if block_count == 1:
                self._grid_bands = log_bands, is_valid
            total = np.zeros(is_valid.shape, np.float32)
            for model, video, log in zip(models, self._video_bands, log_bands, strict=True):
                if model:
                    gain, variance = (
                        model.gain.astype(np.float32),
                        model.variance.astype(np.float32),
                    )
                    cost = _compute_cost(video - gain * log, variance)
                    total += model.sample_weight * (model.unmatched_cost.astype(np.float32) - cost)
            log_likelihood_ratio[self._steps, columns] += (
                self._channel.weight * total * is_valid
            ).T

    def _compute_log_bands(self, channel: Channel, shift_s: Floats) -> tuple[list[Numbers], Bools]:
        """Return the bands at `shift_s`, shaped (shifts, steps or 1), and where they are valid."""
        values = channel.compute_interval_means(self._begin_s + shift_s, self._end_s + shift_s)
        is_logged = np.isfinite(values)
        indices = np.arange(values.shape[1])
        for row_index in np.flatnonzero(~is_logged.all(axis=1)):
            row, mask = values[row_index], is_logged[row_index]
            row[:] = np.interp(indices, indices[mask], row[mask]) if mask.any() else 0
        return self._split_bands(values), is_logged & self._is_valid

    def _split_bands(self, values: Floats) -> list[Numbers]:
        """Return float32 bands. Subtracting one sample makes those of a constant exactly zero."""
        first = int(self._is_valid.argmax()) if self._is_valid.size else 0
        centred = (values - values[..., first : first + 1]).astype(np.float32)
        means = (self._filter.apply_low_pass(centred, sigma_s) for sigma_s in self._sigmas_s)
        return [fine - coarse for fine, coarse in pairwise(means)]

    def _fit_gain(self, products: Floats, squares: Floats) -> Floats:
        """Return the regression coefficient per step. A local one keeps the sign of the global."""
        gain = products.sum() / squares.sum()
        if not (self._channel.has_varying_gain and gain):
            return np.full(len(products), gain)
        local = self._filter.apply_low_pass(np.array((products, squares)), _GAIN_SIGMA_S)
        prior_weight = 0.1 * squares.mean()
        ratio = (local[0] / gain + prior_weight) / (local[1] + prior_weight)
        return np.asarray(gain * np.maximum(ratio, 0))

    def _fit_band(
        self, video: Floats, log: Floats, mask: Bools, sigma_s: float
    ) -> _BandModel | None:
        """Fit by iteratively reweighted least squares. Return None if the band is constant."""
        if not (video[mask].any() and log[mask].any()):
            return None
        power = self._filter.apply_low_pass(video**2, max(2 * sigma_s, 1.0))
        min_variance = 1e-4 * float(power[mask].mean())
        is_active = mask & (power >= np.quantile(power[mask], 0.7))
        weight = mask / (power + power[mask].mean())
        for _ in range(3):
            gain = self._fit_gain(weight * log * video, weight * log * log)
            squares = (video - gain * log) ** 2
            # Noise has a constant part, and a part proportional to the signal.
            variance_floor = max(1.8 * float(np.median(squares[mask])), min_variance)
            ratio = 1.8 * float(np.median(squares[is_active] / (power[is_active] + min_variance)))
            variance = np.maximum(variance_floor, min(ratio, 1) * power)
            weight = mask / (variance + squares / _DEGREES_OF_FREEDOM)
        unmatched_cost = _compute_cost(video, np.maximum(power, variance))
        return _BandModel(gain, variance, unmatched_cost, min(self._step_s / (4 * sigma_s), 1))


def _compute_cost(residual: Numbers, variance: Numbers) -> Numbers:
    """Return the negative log density of Student's t, without its constant."""
    tail: Numbers = np.log(1 + residual**2 / (_DEGREES_OF_FREEDOM * variance))
    return np.asarray((_DEGREES_OF_FREEDOM + 1) / 2 * tail + np.log(variance) / 2)


def _decode_states(log_likelihood_ratio: Numbers, is_cut: Bools, switch_cost: float) -> Ints:
    """Return the Viterbi path through the columns of `log_likelihood_ratio`."""
    scores = np.zeros((len(log_likelihood_ratio) + 1, log_likelihood_ratio.shape[1]))
    scores[1:] = log_likelihood_ratio
    best_states, cuts = [], is_cut.tolist()
    for score, next_score, has_cut in zip(scores, scores[1:], cuts, strict=False):
        best_states.append(best_state := score.argmax())
        entry_score = np.maximum(score, score[best_state] - switch_cost)
        if has_cut:
            entry_score = np.maximum(entry_score, np.maximum.accumulate(score) - _CUT_COST)
        np.add(next_score, entry_score, out=next_score)
    states = np.empty(len(log_likelihood_ratio), int)
    # Without any evidence all shifts tie, and the one nearest to zero is selected.
    state = int((scores[-1] - 1e-6 * np.append(np.abs(SHIFTS_S), 10)).argmax())
    for step in reversed(range(len(log_likelihood_ratio))):
        states[step] = state
        if not cuts[step] and scores[step, state] > scores[step, best_states[step]] - switch_cost:
            continue
        candidates = scores[step] - switch_cost
        if cuts[step]:
            candidates[:state] = scores[step, :state] - _CUT_COST
        candidates[state] = scores[step, state]
        state = int(candidates.argmax())
    return states
