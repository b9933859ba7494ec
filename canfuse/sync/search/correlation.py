"""Normalized cross-correlation of video and log, scored at every offset on a 10 Hz grid.

The score approximates the log-likelihood ratio of a true match against chance. It is the sum of a
term for each band of each channel, and one for the stops.
"""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import maximum_filter1d, minimum_filter1d

from canfuse.arrays import Bools, Floats
from canfuse.errors import InputError
from canfuse.odometry.motion import VideoMotion
from canfuse.sync.channels import Channel, VideoSeries
from canfuse.sync.search.bands import (
    STEP_S,
    CrossCorrelator,
    NormalizedBand,
    build_grid,
    normalize_band,
    resample_to_grid,
    score_band,
)
from canfuse.sync.stops import (
    STATIONARY_FLOW_PX_PER_S,
    STATIONARY_SPEED_MPS,
    filter_flow_magnitude,
    find_video_stops,
)

_MAX_LOG_DAYS = 31
_MAX_BLOCK_LAG_COUNT = 14_000  # Bounds memory, and keeps each FFT within the CPU cache.
_MIN_OVERLAP_S = 3.0
_PEAK_SPACING_S = 1.5
_STOP_SCORE = 3.5
_CONFLICT_PENALTY_PER_S = 4.0
_SIGN_FLIP_PENALTY = 4.0
_MOVING_MPS = 1.5
_MOVING_PX_PER_S = 6.0


@dataclass(frozen=True)
class Peak:
    offset_s: float  # Log time minus video time.
    score: float
    overlap_s: float


@dataclass(frozen=True)
class OffsetScores:
    offsets_s: Floats
    score: Floats
    overlap_s: Floats

    def get_score_at(self, offset_s: float) -> float:
        """Return the maximum score within one step of `offset_s`, or 0 if out of range."""
        nearby_scores = self.score[np.abs(self.offsets_s - offset_s) <= STEP_S]
        return float(nearby_scores.max()) if len(nearby_scores) else 0.0

    def find_peaks(self, max_count: int = 8) -> list[Peak]:
        """Return the local maxima after non-maximum suppression, by descending score."""
        if not len(score := self.score):
            return []
        is_peak = score == maximum_filter1d(score, 2 * int(_PEAK_SPACING_S / STEP_S) + 1)
        is_peak[[0, -1]] = False
        peak_indices = np.flatnonzero(is_peak & (score > 0) & (self.overlap_s >= _MIN_OVERLAP_S))
        top_indices = peak_indices[np.argsort(-score[peak_indices])[:max_count]]
        columns = (self.offsets_s, score, self.overlap_s)
        return [
            Peak(*row)
            for row in zip(*(column[top_indices].tolist() for column in columns), strict=True)
        ]


class OffsetCorrelator:
    """Holds the band-passed log, and correlates video segments against it."""

    def __init__(self, channels: list[Channel]) -> None:
        self.channels = channels
        self._origin_s = min(float(channel.time_s[0]) for channel in channels)
        end_s = max(float(channel.time_s[-1]) for channel in channels)
        if (days := (end_s - self._origin_s) / 86_400) > _MAX_LOG_DAYS:
            raise InputError(
                f"The log spans {days:,.0f} days, and sync searches at most {_MAX_LOG_DAYS}.",
                hint="If its clock was set while recording, split it there and import one part.",
            )
        self._sample_count = int((end_s - self._origin_s) / STEP_S) + 1
        begin_s = self._origin_s + STEP_S * np.arange(self._sample_count)
        means = {
            channel.name: channel.compute_interval_means(begin_s, begin_s + STEP_S)
            for channel in channels
        }
        self._bands = [
            (channel, normalize_band(means[channel.name], band))
            for channel in channels
            for band in channel.bands_s
        ]
        primary_means = means[channels[0].name]
        self._yaw_channel = (channels[0], primary_means) if channels[0].allows_sign_flip else None
        self._speed_mps = means.get("speed")
        self._is_logged: Bools = np.any([band.is_valid for _, band in self._bands], axis=0)

    def score_offsets(
        self, motion: VideoMotion, offset_range_s: tuple[float, float] | None = None
    ) -> OffsetScores:
        """Score the offsets in `offset_range_s`, or by default all that overlap the log."""
        first_cell, edges_s = build_grid(motion)
        sample_count = len(edges_s) - 1
        first_lag, last_lag = 1 - sample_count, self._sample_count - 1
        if offset_range_s:
            low, high = (
                round((end_s - self._origin_s) / STEP_S) + first_cell for end_s in offset_range_s
            )
            first_lag, last_lag = max(first_lag, low - 1), min(last_lag, high + 1)
        if sample_count * STEP_S < _MIN_OVERLAP_S or last_lag - first_lag < 2:
            return OffsetScores(np.empty(0), np.empty(0), np.empty(0))
        video_bands = self._normalize_video_bands(motion, edges_s)
        total, overlap = np.zeros((2, last_lag - first_lag + 1))
        for start in range(first_lag, last_lag + 1, _MAX_BLOCK_LAG_COUNT):
            end = min(start + _MAX_BLOCK_LAG_COUNT, last_lag + 1)
            cross_correlator = CrossCorrelator(start, end - 1, sample_count)
            if cross_correlator.slice_log(self._is_logged, 0).any():
                block = slice(start - first_lag, end - first_lag)
                total[block], overlap[block] = self._score_bands(video_bands, cross_correlator)
                total[block] += self._score_stops(motion, edges_s, cross_correlator)
        offsets_s = self._origin_s + STEP_S * (np.arange(first_lag, last_lag + 1) - first_cell)
        return OffsetScores(offsets_s, total, overlap)

    def compute_local_agreement(
        self, motion: VideoMotion, offset_s: float
    ) -> tuple[Floats, Floats]:
        """Return video times, and the negative truncated squared error at each for `offset_s`."""
        first_cell, edges_s = build_grid(motion)
        first_lag = round((offset_s - self._origin_s) / STEP_S) + first_cell
        cross_correlator = CrossCorrelator(first_lag, first_lag, len(edges_s) - 1)
        total = np.zeros(cross_correlator.sample_count)
        video_bands = self._normalize_video_bands(motion, edges_s)
        for (channel, log_band), video_band in zip(self._bands, video_bands, strict=True):
            values = cross_correlator.slice_log(log_band.values, 0)
            sign = float(np.sign(video_band.values @ values)) if channel.allows_sign_flip else 1.0
            error: Floats = video_band.values - sign * values
            truncated_squares: Floats = np.square(error).clip(max=2)
            total -= channel.weight * truncated_squares
        return edges_s[1:], total

    def compute_yaw_rate_mse(
        self, motion: VideoMotion, reference_motion: VideoMotion, offset_s: float
    ) -> tuple[Floats, Floats]:
        """Return every offset, and the mean squared error of the yaw rate of `motion` at each.

        Gain and bias are regressed on `reference_motion`, which is aligned at `offset_s`, so
        `motion` may be as short as one second.
        """
        if self._yaw_channel is None:
            return np.empty(0), np.empty(0)
        channel, log_series = self._yaw_channel
        video_series = channel.extract_video_series(reference_motion)
        pairs = np.array(
            (
                video_series.values,
                channel.compute_interval_means(
                    video_series.begin_s + offset_s, video_series.end_s + offset_s
                ),
            )
        )
        pairs = pairs[:, np.isfinite(pairs).all(axis=0)]
        first_cell, edges_s = build_grid(motion)
        values = resample_to_grid(channel.extract_video_series(motion), edges_s)
        if pairs.shape[1] < 50 or (is_valid := np.isfinite(values)).sum() < 5:
            return np.empty(0), np.empty(0)
        gain, bias = np.polyfit(pairs[1], pairs[0], 1)
        cross_correlator = CrossCorrelator(0, max(self._sample_count - len(values), 0), len(values))
        expected = cross_correlator.slice_log(gain * log_series + bias, np.nan)
        is_logged, expected = np.isfinite(expected), np.nan_to_num(expected)
        values = np.nan_to_num(values)
        squared_error = (
            values @ values
            - 2 * cross_correlator.correlate_series(values, expected)
            + cross_correlator.correlate_series(is_valid, expected**2)
        )
        is_complete = cross_correlator.correlate_series(is_valid, is_logged) > is_valid.sum() - 0.5
        offsets_s = self._origin_s + STEP_S * (
            np.arange(cross_correlator.last_lag + 1) - first_cell
        )
        return offsets_s[is_complete], squared_error[is_complete] / is_valid.sum()

    def _normalize_video_bands(self, motion: VideoMotion, edges_s: Floats) -> list[NormalizedBand]:
        """Return the video's counterpart of each of `self._bands`."""
        return [
            normalize_band(values, band_s)
            for channel in self.channels
            for values in [resample_to_grid(channel.extract_video_series(motion), edges_s)]
            for band_s in channel.bands_s
        ]

    def _score_bands(
        self, video_bands: list[NormalizedBand], cross_correlator: CrossCorrelator
    ) -> tuple[Floats, Floats]:
        """Return the weighted sum of the bands' scores, and the overlap in seconds, at each lag."""
        lag_count = cross_correlator.last_lag - cross_correlator.first_lag + 1
        signed_score, flippable_score, overlap_s = (np.zeros(lag_count) for _ in range(3))
        for (channel, log_band), video_band in zip(self._bands, video_bands, strict=True):
            score, overlap_count = score_band(video_band, log_band, cross_correlator)
            total = flippable_score if channel.allows_sign_flip else signed_score
            total += channel.weight * score
            overlap_s = np.maximum(overlap_s, overlap_count * STEP_S)
        flipped_score: Floats = -flippable_score - _SIGN_FLIP_PENALTY
        best_score: Floats = np.maximum(flippable_score, flipped_score)
        return signed_score + best_score, overlap_s

    def _score_stops(
        self, motion: VideoMotion, edges_s: Floats, cross_correlator: CrossCorrelator
    ) -> Floats | float:
        """Reward the intersection over union of stops, and penalise conflicting motion."""
        if self._speed_mps is None:
            return 0.0
        filtered_flow = np.where(
            np.isnan(motion.low_quantile_flow_px_per_s), np.nan, filter_flow_magnitude(motion)
        )
        flow_px_per_s = resample_to_grid(
            VideoSeries(motion.begin_s, motion.end_s, filtered_flow), edges_s
        )
        speed_mps = cross_correlator.slice_log(self._speed_mps, np.nan)
        is_video_stationary, is_log_stationary = (
            flow_px_per_s < STATIONARY_FLOW_PX_PER_S,
            speed_mps < STATIONARY_SPEED_MPS,
        )

        def erode_mask(mask: Bools) -> Bools:
            return minimum_filter1d(mask, 7)

        conflict = cross_correlator.correlate_series(
            erode_mask(is_video_stationary), erode_mask(speed_mps > _MOVING_MPS)
        )
        conflict += cross_correlator.correlate_series(
            erode_mask(flow_px_per_s > _MOVING_PX_PER_S), erode_mask(is_log_stationary)
        )
        intersection = cross_correlator.correlate_series(is_video_stationary, is_log_stationary)
        union = (
            cross_correlator.correlate_series(is_video_stationary, np.isfinite(speed_mps))
            - intersection
        )
        union += cross_correlator.correlate_series(np.isfinite(flow_px_per_s), is_log_stationary)
        # A stop that is truncated by an end of the video has no duration to compare.
        complete_stops = [
            stop
            for stop in find_video_stops(motion)
            if edges_s[1] < stop[0] and stop[1] < edges_s[-2]
        ]
        reward = _STOP_SCORE * len(complete_stops) * (intersection / np.maximum(union, 1)) ** 4
        return reward - _CONFLICT_PENALTY_PER_S * STEP_S * conflict
