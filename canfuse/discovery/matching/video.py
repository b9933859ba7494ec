"""The joint search for a clip's clock offset and the fields that follow its motion."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft
from scipy.ndimage import uniform_filter1d

from canfuse.arrays import Bools, Floats, Numbers
from canfuse.discovery.candidates import STEP_S, Candidates
from canfuse.discovery.matching.regression import sum_blocks
from canfuse.odometry.motion import VideoMotion
from canfuse.progress import Progress
from canfuse.sync.stops import STATIONARY_FLOW_PX_PER_S, filter_flow_magnitude

_SEARCH_BLOCK_CELLS = 2
_SEARCH_STEP_S = _SEARCH_BLOCK_CELLS * STEP_S
_MAX_SEGMENT_S = 150.0
_MIN_SEGMENT_S = 10.0
_SURVEY_SEGMENT_COUNT = 4  # These are compared with every field; the others with the best fields.
_SHORTLIST_COUNT = 4
_CHUNK_ROW_COUNT = 64
_MIN_SEGMENT_SCORE = 22.0  # Added to the logarithm of the seconds searched.
_PEAK_SPACING_S = 2.0
_PEAK_COUNT = 3
_MOVING_FLOW_PX_PER_S = 3.0
_MAX_LOG_SPEED_RATE_PER_S = 2.5
# Each band: the widths of its two box filters, and the seconds per independent sample.
_BANDS_S = ((0.6, 3.0, 1.5), (2.2, 14.0, 5.0))


@dataclass(frozen=True)
class VideoSeries:
    """The motion of a clip, or of all clips on the log's grid, with NaN where it is unknown."""

    time_s: Floats
    yaw_rate_dps: Floats
    log_speed: Floats  # While moving. It drifts, and restarts at each stop.
    speed_over_depth_per_s: Floats
    flow_px_per_s: Floats
    speed_mps: Floats  # A rough absolute speed.

    @classmethod
    def from_motion(cls, motion: VideoMotion, speed_mps: Floats | None = None) -> VideoSeries:
        flow_px_per_s = filter_flow_magnitude(motion)
        flow_px_per_s[np.isnan(motion.low_quantile_flow_px_per_s)] = np.nan
        max_changes = _MAX_LOG_SPEED_RATE_PER_S * (motion.end_s - motion.begin_s)
        is_moving = flow_px_per_s > _MOVING_FLOW_PX_PER_S
        is_measured = is_moving & (np.abs(motion.log_speed_ratio) < max_changes)
        log_speed = np.cumsum(np.where(is_measured, motion.log_speed_ratio, 0))
        return cls(
            motion.middle_s,
            motion.yaw_rate_dps,
            np.where(is_moving, log_speed, np.nan),
            motion.speed_over_depth_per_s,
            flow_px_per_s,
            np.full(len(log_speed), np.nan) if speed_mps is None else speed_mps,
        )

    @property
    def columns(self) -> Floats:
        return np.array(list(vars(self).values())[1:])

    @property
    def is_stationary(self) -> Bools:
        return self.flow_px_per_s < STATIONARY_FLOW_PX_PER_S

    @property
    def log_flow(self) -> Floats:
        """The logarithm of the speed over depth, which is noisy but does not drift."""
        return np.log(np.maximum(self.speed_over_depth_per_s, 0) + 1 / 30)

    def with_times(self, time_s: Floats) -> VideoSeries:
        return VideoSeries(time_s, *self.columns)

    def interpolate_at(self, time_s: Floats) -> VideoSeries:
        columns = (np.interp(time_s, self.time_s, row, np.nan, np.nan) for row in self.columns)
        return VideoSeries(time_s, *columns)


def merge_series(parts: Sequence[VideoSeries], candidates: Candidates) -> VideoSeries:
    """Return `parts`, which are on log time, on the grid. A later part replaces an earlier one."""
    time_s = candidates.time_s
    columns = np.full((5, len(time_s)), np.nan)
    for part in parts:
        start, end = np.searchsorted(time_s, part.time_s[[0, -1]]).tolist()
        columns[:, start:end] = part.interpolate_at(time_s[start:end]).columns
        if (is_finite := np.isfinite(columns[1, start:end])).any():
            # Continue the previous part's logarithm of speed, whose level is arbitrary.
            earlier: Floats = columns[1, :start]
            previous = earlier[np.isfinite(earlier)]
            first = columns[1, start:end][is_finite][0]
            columns[1, start:end] += previous[-1] - first if len(previous) else 0
    columns[:, ~candidates.is_logged] = np.nan
    return VideoSeries(time_s, *columns)


def search_offsets(
    candidates: Candidates, clips: Sequence[VideoSeries], progress: Progress
) -> list[list[VideoSeries]]:
    """Return hypotheses, each a list of segments of `clips` that are shifted to log time.

    One hypothesis has all segments that match some field significantly. Without any, each is one
    peak of the best segment, so that many chance matches cannot add up.
    """
    segments = [segment for clip in clips for segment in _split_clip(clip)]
    if not segments or not candidates.fields:
        return []
    segments.sort(key=lambda segment: -float(np.nansum(np.sqrt(np.abs(segment.yaw_rate_dps)))))
    indices = list(range(len(candidates.fields)))
    progress.start_stage("Searching clock offsets", len(segments))
    scores = []
    for group in (segments[:_SURVEY_SEGMENT_COUNT], segments[_SURVEY_SEGMENT_COUNT:]):
        if group:
            group_scores, field_scores = _score_offsets(candidates, indices, group, progress)
            best_indices = np.argsort(-field_scores, axis=1)[:, :_SHORTLIST_COUNT]
            indices = sorted({indices[index] for index in best_indices.ravel().tolist()})
            scores += group_scores

    def shift_segment(index: int, lag: int) -> VideoSeries:
        segment = segments[index]
        first_cell = _SEARCH_BLOCK_CELLS * (lag + 1 - len(segment.time_s))
        cells = first_cell + _SEARCH_BLOCK_CELLS * np.arange(len(segment.time_s)) + 0.5
        grid_cells = np.arange(len(candidates.time_s))
        middle_cell = float(np.clip(np.median(cells), 0, grid_cells[-1]))
        middle_s = float(np.interp(middle_cell, grid_cells, candidates.time_s))
        return segment.with_times(middle_s + STEP_S * (cells - middle_cell))

    ranked = sorted(range(len(segments)), key=lambda index: float(scores[index].max()))
    threshold = _MIN_SEGMENT_SCORE + math.log(max(len(candidates.time_s) * STEP_S, 1))
    if significant := [index for index in ranked if scores[index].max() > threshold]:
        return [[shift_segment(index, int(scores[index].argmax())) for index in significant]]
    hypotheses, score = [], scores[ranked[-1]]
    for _ in range(_PEAK_COUNT):
        lag, radius = int(score.argmax()), round(_PEAK_SPACING_S / _SEARCH_STEP_S)
        hypotheses.append([shift_segment(ranked[-1], lag)])
        score[max(lag - radius, 0) : lag + radius] = 0
    return hypotheses


def _split_clip(clip: VideoSeries) -> list[VideoSeries]:
    """Return segments short enough for clock drift not to matter, as means over search steps."""
    if len(clip.time_s) < 2 or (duration_s := float(np.ptp(clip.time_s))) < _MIN_SEGMENT_S:
        return []
    step_count = int(duration_s / _SEARCH_STEP_S)
    time_s = clip.time_s[0] + _SEARCH_STEP_S * (np.arange(step_count) + 0.5)
    columns = sum(
        clip.interpolate_at(time_s + shift_s).columns for shift_s in (-STEP_S / 2, STEP_S / 2)
    )
    table = np.vstack((time_s, np.asarray(columns) / 2))
    parts = np.array_split(table, math.ceil(duration_s / _MAX_SEGMENT_S), axis=1)
    return [VideoSeries(*part) for part in parts]


def _score_offsets(
    candidates: Candidates, indices: list[int], segments: list[VideoSeries], progress: Progress
) -> tuple[list[Floats], Floats]:
    """Return each segment's score at every lag, and each field's total as turning and as speed.

    A score is that of the best turning field plus that of the best speed field at that lag.
    """
    is_logged = candidates.is_logged[::_SEARCH_BLOCK_CELLS]
    correlators = [_SegmentCorrelator(segment, is_logged) for segment in segments]
    scores = [np.zeros((2, correlator.lag_count)) for correlator in correlators]
    field_scores = np.zeros((2, len(indices)))
    for start in range(0, len(indices), _CHUNK_ROW_COUNT):
        chunk = slice(start, start + _CHUNK_ROW_COUNT)
        values = candidates.get_values(indices[chunk])
        values = np.pad(values, ((0, 0), (0, values.shape[1] % _SEARCH_BLOCK_CELLS)), mode="edge")
        rows = sum_blocks(values - values.min(axis=1, keepdims=True), _SEARCH_BLOCK_CELLS)
        rows = (rows / (rows.max(axis=1, keepdims=True) + 1e-9)).astype(np.float32)
        bands = _normalize_bands(rows, is_logged), _normalize_bands(np.log(rows + 0.1), is_logged)
        for score, correlator in zip(scores, correlators, strict=True):
            for role, row_scores in enumerate(correlator.score_rows(*bands)):
                role_scores: Floats = score[role]
                max_scores: Numbers = row_scores.max(axis=0)
                np.maximum(role_scores, max_scores, out=role_scores)
                field_scores[role, chunk] += row_scores.max(axis=1)
        progress.add_progress(len(segments) * len(rows) / len(indices))
    return [score.sum(axis=0) for score in scores], field_scores


def _normalize_bands(rows: Numbers, is_valid: Bools) -> list[Numbers]:
    """Return each band of `rows` divided by its local RMS, so that no single event dominates."""
    weights = is_valid.astype(np.float32)

    def apply_box_filter(values: Numbers, width_s: float) -> Numbers:
        size = round(width_s / _SEARCH_STEP_S) | 1
        total: Numbers = uniform_filter1d(values * weights, size, mode="constant")
        return total / np.maximum(uniform_filter1d(weights, size, mode="constant"), 1e-3)

    bands = []
    for fine_s, coarse_s, _ in _BANDS_S:
        band = (apply_box_filter(rows, fine_s) - apply_box_filter(rows, coarse_s)) * weights
        power = band**2
        floor = 0.1 * power.mean(axis=-1, keepdims=True) + 1e-10
        bands.append(band / np.sqrt(np.abs(apply_box_filter(power, max(coarse_s, 7))) + floor))
    return bands


class _SegmentCorrelator:
    """Normalized cross-correlation of one segment with fields, at every lag with any overlap."""

    def __init__(self, segment: VideoSeries, is_logged: Bools) -> None:
        self._length = len(segment.time_s)
        self.lag_count = len(is_logged) + self._length - 1
        self._fft_size = next_fast_len(self.lag_count, real=True)

        def split_bands(values: Floats) -> list[Numbers]:
            return _normalize_bands(np.nan_to_num(values).astype(np.float32), np.isfinite(values))

        pairs = zip(split_bands(segment.log_speed), split_bands(segment.log_flow), strict=True)
        speed_bands: list[Numbers] = [(speed + flow) / 1.6 for speed, flow in pairs]
        self._bands = split_bands(segment.yaw_rate_dps), speed_bands
        self._powers = [
            [
                self._compute_cross_correlation(is_logged.astype(np.float32), band**2)
                for band in bands
            ]
            for bands in self._bands
        ]

    def score_rows(
        self, turn_bands: list[Numbers], speed_bands: list[Numbers]
    ) -> tuple[Numbers, Numbers]:
        """Return each row's log-likelihood ratio as turning, of either sign, and as speed."""
        return np.abs(self._score_role(0, turn_bands)), self._score_role(1, speed_bands)

    def _score_role(self, role: int, bands: list[Numbers]) -> Numbers:
        total = np.zeros((len(bands[0]), self.lag_count), np.float32)
        terms = zip(bands, self._bands[role], self._powers[role], _BANDS_S, strict=True)
        for rows, video, video_power, (_, _, sample_s) in terms:
            sums = np.cumsum(np.pad(rows**2, ((0, 0), (self._length, self._length - 1))), axis=1)
            row_power = sums[:, self._length :] - sums[:, : -self._length]
            product = (np.abs(row_power) + 2) * (np.abs(video_power) + 2)
            correlation = np.clip(
                self._compute_cross_correlation(rows, video) / np.sqrt(product), -0.985, 0.985
            )
            sample_count = 1.5 * np.minimum(row_power, video_power) * (_SEARCH_STEP_S / sample_s)
            total -= np.sign(correlation) * sample_count / 2 * np.log1p(-(correlation**2))
        return total

    def _compute_cross_correlation(self, rows: Numbers, video: Numbers) -> Numbers:
        spectrum = rfft(rows, self._fft_size) * rfft(video[::-1], self._fft_size)
        correlation: Numbers = irfft(spectrum, self._fft_size)[..., : self.lag_count]
        return correlation
