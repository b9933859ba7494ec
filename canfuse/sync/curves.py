"""The video and log series of one clip on a common time axis, for plotting an alignment."""

from dataclasses import dataclass

import numpy as np

from canfuse.arrays import Floats
from canfuse.drive.derived.store import find_logged_signal
from canfuse.drive.drive import Drive
from canfuse.drive.video.chunks import run_extractors, split_into_chunks
from canfuse.drive.video.clips import Clip
from canfuse.drive.video.clock_mapping import ClockMapping
from canfuse.odometry.motion import MOTION_EXTRACTOR, load_motion
from canfuse.progress import Progress
from canfuse.sync.channels import Channel, load_channels
from canfuse.sync.fitting.filters import MaskedGaussianFilter
from canfuse.sync.stops import TimeInterval, find_log_stops, find_video_stops

_SMOOTHING_S = 0.15


@dataclass(frozen=True)
class SyncCurves:
    """Series at log times `time_s`. `video` is scaled to the log's unit, and NaN if unmeasured."""

    clip: str
    channel: str
    time_s: Floats
    video: Floats
    log: Floats
    video_stops: list[TimeInterval]
    log_stops: list[TimeInterval]


def measure_sync_curves(
    drive: Drive, clip: Clip, mapping: ClockMapping, progress: Progress
) -> SyncCurves:
    """Return the curves of `clip`, after measuring its motion if none is cached."""
    chunks = split_into_chunks(clip) if len(clip.index) > 1 else []
    if not any(MOTION_EXTRACTOR.get_path(chunk).exists() for chunk in chunks):
        run_extractors(chunks, MOTION_EXTRACTOR, "Measuring motion", progress)
    return build_sync_curves(drive, clip, mapping, load_channels(drive))


def build_sync_curves(
    drive: Drive, clip: Clip, mapping: ClockMapping | None, channels: list[Channel]
) -> SyncCurves:
    """Return the curves of `clip` from cached motion, without decoding."""
    chunks = [
        chunk for chunk in split_into_chunks(clip) if MOTION_EXTRACTOR.get_path(chunk).exists()
    ]
    if not (chunks and channels and mapping):
        return SyncCurves(clip.name, "", np.empty(0), np.empty(0), np.empty(0), [], [])
    motion, channel = load_motion(chunks), channels[0]
    video_series = channel.extract_video_series(motion)
    begin_s = mapping.to_log_time_s(video_series.begin_s)
    end_s = begin_s + video_series.end_s - video_series.begin_s
    log_means = channel.compute_interval_means(begin_s, end_s)
    step_s = float(np.median(end_s - begin_s))
    video, log = (
        np.where(
            np.isfinite(values),
            MaskedGaussianFilter(np.isfinite(values), step_s).apply_low_pass(values, _SMOOTHING_S),
            np.nan,
        )
        for values in (video_series.values, log_means)
    )
    is_shared = np.isfinite(video + log)
    # Scale by the ratio of norms: a regression gain would vanish at a wrong offset.
    if is_shared.any() and (video_norm := np.linalg.norm(video[is_shared])):
        video *= np.copysign(
            np.linalg.norm(log[is_shared]) / video_norm, video[is_shared] @ log[is_shared]
        )
    follows_gap = np.append(False, video_series.begin_s[1:] - video_series.end_s[:-1] > step_s)
    video[follows_gap] = log[follows_gap] = np.nan
    speed = find_logged_signal(drive, "speed_mps", begin_s[0], end_s[-1])
    return SyncCurves(
        clip.name,
        channel.name,
        (begin_s + end_s) / 2,
        video,
        log,
        [
            (mapping.to_log_time_s(stop_begin_s), mapping.to_log_time_s(stop_end_s))
            for stop_begin_s, stop_end_s in find_video_stops(motion)
        ],
        find_log_stops(speed) if speed else [],
    )
