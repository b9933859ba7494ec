"""The calibrated video of a set of clips, as a sensor of yaw rate and speed."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.ndimage import median_filter

from canfuse.arrays import Bools, Floats
from canfuse.drive.video.chunks import Chunk, run_extractors, split_into_chunks
from canfuse.drive.video.clips import Clip
from canfuse.drive.video.thumbnails import THUMBNAIL_EXTRACTOR
from canfuse.estimation.lens import LensFit, fit_lens
from canfuse.estimation.road_plane import adjust_to_lens, measure_road_steps
from canfuse.estimation.series import RATE_HZ, join_samples, smooth_finite_runs
from canfuse.estimation.yaw_scale import YawScale, fit_yaw_scale
from canfuse.odometry.klt import compute_working_size
from canfuse.odometry.motion import (
    MOTION_EXTRACTOR,
    VideoMotion,
    get_reconstruction_path,
    load_motion,
)
from canfuse.odometry.reconstruction import Reconstruction, read_reconstruction
from canfuse.progress import Progress
from canfuse.signals.series import Signal
from canfuse.sync.stops import STATIONARY_FLOW_PX_PER_S, filter_flow_magnitude
from canfuse.threads import map_in_threads

_MAX_CALIBRATION_CHUNKS = 16  # The time and memory of calibration do not grow beyond these.
_MIN_MOVING_S = 3.0
_MIN_MATCH_COUNT, _MIN_MATCH_FRACTION = 25, 0.35  # The fraction is of the chunk's median.
_STATIONARY_EXPANSION_PER_S = 0.01
_SPIKE_WINDOW = 7  # In samples.
_SPIKE_FRACTION = 1.5  # Of the RMS yaw rate, between one step and its neighbours' median.
_SPEED_SMOOTHING_S = 0.3


class VideoSensor:
    """Times are log times. An unaligned clip counts in its own video time.

    Attributes:
        chunks: Those with measured motion, of the clips that have the most common frame shape.
        calibration_chunks: The ones that turn most, which determine the lens best.
        skipped_clips: The clips with another aspect ratio, and so with another lens model.
    """

    def __init__(self, clips: Sequence[Clip], progress: Progress, *, decodes_all: bool) -> None:
        """Measure the motion that is not cached; unless `decodes_all`, only of a sample."""
        clips = [clip for clip in clips if len(clip.index) > 1]
        durations_s: Counter[float] = Counter()
        for clip in clips:
            durations_s[_get_aspect_ratio(clip)] += round(clip.index.duration_s)
        aspect_ratio = max(durations_s, key=durations_s.__getitem__, default=0)
        self.skipped_clips = [clip for clip in clips if _get_aspect_ratio(clip) != aspect_ratio]
        clips = [clip for clip in clips if _get_aspect_ratio(clip) == aspect_ratio]
        chunks = [chunk for clip in clips for chunk in split_into_chunks(clip)]
        stride = 1 if decodes_all else max(len(chunks) // _MAX_CALIBRATION_CHUNKS, 1)
        run_extractors(
            chunks[::stride], MOTION_EXTRACTOR, "Measuring motion", progress, [THUMBNAIL_EXTRACTOR]
        )
        self._progress = progress
        self.chunks = [chunk for chunk in chunks if MOTION_EXTRACTOR.is_cached(chunk)]
        scores = np.array([_score_turning(chunk) for chunk in self.chunks])
        best_indices = np.sort(np.argsort(-scores)[: min(_MAX_CALIBRATION_CHUNKS, sum(scores > 0))])
        self.calibration_chunks = [self.chunks[index] for index in best_indices]
        paths = map(get_reconstruction_path, self.calibration_chunks)
        self._reconstructions = {path: read_reconstruction(path) for path in paths}

    def calibrate_lens(
        self, manual_fields: Mapping[str, float], logged_yaw_rate: Signal | None = None
    ) -> LensFit | None:
        """Return the lens, or None if the car never moves. See `fit_lens`."""
        if not self.calibration_chunks:
            return None
        reference: YawScale | None = None
        if logged_yaw_rate and (video_yaw_rate := self.measure_yaw_rate(1)):
            reference = fit_yaw_scale(video_yaw_rate, logged_yaw_rate, RATE_HZ)
        reconstructions = list(self._reconstructions.values())
        index = self.calibration_chunks[0].clip.index
        size_px = compute_working_size(index.width, index.height)
        try:
            return fit_lens(reconstructions, size_px, manual_fields, reference, self._progress)
        except np.linalg.LinAlgError:  # The flow is not that of a moving camera.
            return None

    def measure_yaw_rate(self, scale: float) -> Signal:
        """Return `scale` times the yaw rate of the video as stored, without mirroring."""
        signal = self._unscaled_yaw_rate
        return replace(signal, values=scale * signal.values)

    def measure_speed(self, lens: LensFit, height_m: float, chunks: Sequence[Chunk]) -> Signal:
        """Return the speed in `chunks` for a camera at `height_m`, with gaps if no road shows."""

        adjusters = dict(zip(self._reconstructions, lens.adjusters, strict=True))

        def measure_chunk(chunk: Chunk) -> Floats:
            self._progress.add_progress()
            reconstruction, motion = self._load_reconstruction(chunk), load_motion([chunk])
            steps_s = np.diff(reconstruction.time_s)
            middle_s = reconstruction.time_s[1:] - steps_s / 2
            speed_mps = np.zeros(len(steps_s))
            is_moving = np.interp(middle_s, motion.middle_s, _is_stationary(motion)) < 0.5
            if is_moving.any():
                adjuster = adjusters.get(get_reconstruction_path(chunk))
                adjuster = adjuster or adjust_to_lens(reconstruction, lens.parameters)
                steps_m = np.full(len(steps_s), np.nan)
                if adjuster:
                    step_s = float(np.median(steps_s))
                    steps_m = height_m * measure_road_steps(adjuster, step_s, is_moving)
                sigma_steps = _SPEED_SMOOTHING_S / steps_s.mean()
                speed_mps = smooth_finite_runs(steps_m / steps_s, sigma_steps)
            return _to_log_time(chunk, middle_s, np.where(is_moving, np.maximum(speed_mps, 0), 0))

        self._progress.start_stage("Measuring speed", len(chunks))
        return join_samples("speed_mps", map_in_threads(measure_chunk, chunks))

    def measure_expansion(self) -> Signal:
        """Return the speed over the scene's depth in 1/s, which is near or below 0 in reverse."""

        def measure_chunk(chunk: Chunk) -> Floats:
            motion = load_motion([chunk])
            return _to_log_time(chunk, motion.middle_s, motion.speed_over_depth_per_s)

        signal = join_samples("expansion_per_s", map(measure_chunk, self.chunks))
        return replace(signal, values=median_filter(signal.values, RATE_HZ + 1, mode="nearest"))

    @cached_property
    def _unscaled_yaw_rate(self) -> Signal:
        def measure_chunk(chunk: Chunk) -> Floats:
            self._progress.raise_if_cancelled()
            motion = load_motion([chunk])
            is_lost = _is_tracking_lost(self._load_reconstruction(chunk), motion)
            values = np.where(is_lost, np.nan, motion.yaw_rate_dps)
            return _to_log_time(chunk, motion.middle_s, np.where(_is_stationary(motion), 0, values))

        if not (signal := join_samples("yaw_rate_dps", map_in_threads(measure_chunk, self.chunks))):
            return signal
        median = median_filter(signal.values, _SPIKE_WINDOW, mode="nearest")
        is_spike = np.abs(signal.values - median) > _SPIKE_FRACTION * np.sqrt(np.mean(median**2))
        return replace(signal, values=np.where(is_spike, median, signal.values))

    def _load_reconstruction(self, chunk: Chunk) -> Reconstruction:
        path = get_reconstruction_path(chunk)
        return self._reconstructions.get(path) or read_reconstruction(path)


def _is_stationary(motion: VideoMotion) -> Bools:
    """Low flow alone is not enough: most features of a moving car may lie on clouds."""
    expansion = median_filter(np.nan_to_num(motion.speed_over_depth_per_s), 5, mode="nearest")
    has_low_flow = filter_flow_magnitude(motion) < STATIONARY_FLOW_PX_PER_S
    return has_low_flow & (np.abs(expansion) < _STATIONARY_EXPANSION_PER_S)


def _get_aspect_ratio(clip: Clip) -> float:
    return round(clip.index.width / clip.index.height, 1)


def _score_turning(chunk: Chunk) -> float:
    """Return how well `chunk` constrains the lens, or 0 if it hardly moves.

    At a constant curvature, the focal length trades off against the scene's depths, so the
    variation of the yaw rate counts. A range between quantiles ignores tracking errors.
    """
    motion = load_motion([chunk])
    is_moving = np.isfinite(motion.yaw_rate_dps) & ~_is_stationary(motion)
    if (moving_s := float((motion.end_s - motion.begin_s)[is_moving].sum())) < _MIN_MOVING_S:
        return 0.0
    low, high = np.quantile(motion.yaw_rate_dps[is_moving], (0.15, 0.85))
    return moving_s * (0.1 + float(high - low))


def _is_tracking_lost(reconstruction: Reconstruction, motion: VideoMotion) -> Bools:
    """Mask the steps with few matching patches, as in glare or a turn that is too fast to track."""
    flow = reconstruction.flow
    # A patch matches if its error is below that of a shift by one pixel.
    match_counts = (flow.is_valid & (flow.patch_error < flow.gradient.min(axis=0))).sum(axis=1)
    is_lost = match_counts < min(_MIN_MATCH_COUNT, _MIN_MATCH_FRACTION * np.median(match_counts))
    return np.asarray(is_lost[np.searchsorted(reconstruction.time_s, motion.middle_s) - 1])


def _to_log_time(chunk: Chunk, video_time_s: Floats, values: Floats) -> Floats:
    """Return the finite and verified samples, as rows of times and values."""
    is_valid = np.isfinite(values)
    if sync := chunk.clip.entry.sync:
        is_valid &= sync.is_verified(video_time_s)
    time_s = sync.to_log_time_s(video_time_s) if sync else video_time_s
    return np.array((time_s, values))[:, is_valid]
