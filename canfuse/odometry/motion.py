"""A clip's camera motion as time series, measured per chunk and cached."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from canfuse.arrays import Bools, Floats, Image, Ints
from canfuse.drive.manifest import ClipEntry
from canfuse.drive.video.chunks import Chunk, FrameExtractor, run_extractors, split_into_chunks
from canfuse.drive.video.clips import Clip
from canfuse.progress import Progress
from canfuse.video.index import VideoIndex

if TYPE_CHECKING:
    from canfuse.odometry.klt import KltResult
    from canfuse.video.reader import VideoFrame

_STEPS_PER_S = 11  # Faster video is subsampled: longer steps have a higher signal-to-noise ratio.
_ALGORITHM_VERSION = 5  # Increment when the same frames would give different motion.
_MIN_FEATURE_COUNT = 10
_STALE_PERIOD_FRACTION = 0.4


@dataclass(frozen=True)
class VideoMotion:
    """One row per step between two frames, in video time. NaN where too few features exist."""

    begin_s: Floats
    end_s: Floats
    yaw_rate_dps: Floats  # Left positive, up to the scale of the unknown focal length.
    low_quantile_flow_px_per_s: Floats  # Near zero at standstill, even with crossing traffic.
    speed_over_depth_per_s: Floats  # Speed over the scene's depth.
    log_speed_ratio: Floats  # The logarithm of this step's speed over the previous step's.

    @property
    def middle_s(self) -> Floats:
        return (self.begin_s + self.end_s) / 2

    def slice_time(self, begin_s: float, end_s: float) -> VideoMotion:
        return self.select_rows(slice(*np.searchsorted(self.middle_s, (begin_s, end_s))))

    def select_rows(self, steps: Ints | slice) -> VideoMotion:
        return VideoMotion(*(getattr(self, field.name)[steps] for field in fields(self)))

    def mask_intervals(self, intervals_s: Sequence[tuple[float, float]]) -> VideoMotion:
        """Return this motion with NaN for the steps within `intervals_s`."""
        values = np.array([getattr(self, field.name) for field in fields(self)])
        for begin_s, end_s in intervals_s:
            values[2:, (self.end_s > begin_s) & (self.begin_s < end_s)] = np.nan
        return VideoMotion(*values)

    def shift_time(self, offset_s: float) -> VideoMotion:
        return replace(self, begin_s=self.begin_s + offset_s, end_s=self.end_s + offset_s)


@dataclass(frozen=True)
class MeasuredClip:
    """All that alignment needs of a clip. `motion` is empty if the clip was not decoded."""

    entry: ClipEntry
    index: VideoIndex
    motion: VideoMotion


def measure_clips(
    clips: Sequence[Clip], extra_extractors: Sequence[FrameExtractor], progress: Progress
) -> list[MeasuredClip]:
    """Return the motion of each unaligned clip. The same pass feeds `extra_extractors`."""
    chunks = [
        [] if clip.entry.sync or len(clip.index) < 2 else split_into_chunks(clip) for clip in clips
    ]
    run_extractors(
        [chunk for group in chunks for chunk in group],
        MOTION_EXTRACTOR,
        "Measuring motion",
        progress,
        extra_extractors,
    )
    return [
        MeasuredClip(clip.entry, clip.index, load_motion(group))
        for clip, group in zip(clips, chunks, strict=True)
    ]


def load_motion(chunks: Sequence[Chunk]) -> VideoMotion:
    return concatenate_motion(
        [VideoMotion(*np.load(MOTION_EXTRACTOR.get_path(chunk))) for chunk in chunks]
    )


def concatenate_motion(parts: Sequence[VideoMotion]) -> VideoMotion:
    if not parts:
        return VideoMotion(*np.empty((len(fields(VideoMotion)), 0)))
    columns = ([getattr(part, field.name) for part in parts] for field in fields(VideoMotion))
    return VideoMotion(*map(np.concatenate, columns))


def compute_stride(period_s: float) -> int:
    """Return the number of frames in one motion step, for frames `period_s` apart."""
    return max(round(1 / period_s / _STEPS_PER_S), 1)


def get_reconstruction_path(chunk: Chunk) -> Path:
    return MOTION_EXTRACTOR.get_path(chunk).with_suffix(".npz")


def estimate_motion(
    tracks: KltResult, time_s: Floats, period_s: float, reconstruction_path: Path | None = None
) -> VideoMotion:
    """Return the motion between the tracked frames at `time_s`. `period_s` is the clip's.

    If `reconstruction_path` is given, the tracks and their depths are written there.
    """
    from canfuse.odometry.bundle_adjustment import run_bundle_adjustment
    from canfuse.odometry.egomotion import estimate_ego_motion
    from canfuse.odometry.flow import normalize_flow
    from canfuse.odometry.reconstruction import write_reconstruction

    flow, step_s = normalize_flow(tracks), np.diff(time_s)
    initial = estimate_ego_motion(flow)
    reconstruction = run_bundle_adjustment(flow, initial, time_s)
    if reconstruction_path:
        write_reconstruction(reconstruction_path, reconstruction)
    yaw_rad, forward = reconstruction.motion.T[[0, 3]]
    increments = np.array(
        (np.degrees(yaw_rad), initial.low_quantile_flow_px, initial.speed_over_depth, forward)
    )
    increments[:, flow.is_valid.sum(axis=1) < _MIN_FEATURE_COUNT] = np.nan
    indices = np.flatnonzero(~_is_stale_frame(forward, step_s, period_s))
    rates = np.add.reduceat(increments, indices[:-1], axis=1) / np.diff(time_s[indices])
    yaw_rate_dps, flow_px_per_s, speed_over_depth, speed = rates
    log_ratio = np.diff(np.log(np.where(speed > 0, speed, np.nan)), prepend=np.nan)
    begin_s, end_s = time_s[indices[:-1]], time_s[indices[1:]]
    return VideoMotion(begin_s, end_s, yaw_rate_dps, flow_px_per_s, speed_over_depth, log_ratio)


def _is_stale_frame(forward: Floats, step_s: Floats, period_s: float) -> Bools:
    """Mask the frames that duplicate an untracked predecessor, and so show an earlier time.

    The translation then has a deficit in the step before the frame, and a surplus after it.
    """
    from scipy.ndimage import median_filter

    speed = median_filter(forward / step_s, 7, mode="mirror")
    surplus, threshold = forward - speed * step_s, _STALE_PERIOD_FRACTION * period_s * speed
    is_moving = speed > 0.1 * speed.max()
    return np.pad((surplus < -threshold)[:-1] & (surplus > threshold)[1:] & is_moving[1:], 1)


def _select_frames(chunk: Chunk) -> Ints:
    """Include the next chunk's first frame, so that no step is lost between chunks."""
    index = chunk.clip.index
    last = min(chunk.end_index, len(index) - 1)
    return np.append(np.arange(chunk.start_index, last, compute_stride(index.period_s)), last)


def _convert_frame(chunk: Chunk, frame: VideoFrame) -> Image:
    from canfuse.odometry.klt import compute_working_size

    size = compute_working_size(chunk.clip.index.width, chunk.clip.index.height)
    return replace(frame, mirrored=False).to_grey(*size)


def _measure_chunk(chunk: Chunk, images: list[Image]) -> Floats:
    from canfuse.odometry.klt import track_features

    tracks, index = track_features(images), chunk.clip.index
    time_s = index.time_s[_select_frames(chunk)[tracks.frame_indices]]
    motion = estimate_motion(tracks, time_s, index.period_s, get_reconstruction_path(chunk))
    return np.array(astuple(motion))


MOTION_EXTRACTOR = FrameExtractor(
    "motion",
    (_ALGORITHM_VERSION, _STEPS_PER_S),
    _select_frames,
    _convert_frame,
    _measure_chunk,
    applies_mirroring=False,
)
