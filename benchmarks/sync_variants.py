"""Random versions of the real drives with injected timing faults, for `sync_faults`.

Each video is encoded and measured once per seed. Faults are then applied to the log or to the
motion series. Only the seconds around lost frames are tracked again, from the real pixels.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy.signal import lfilter

from benchmarks.real_drives import create_degraded_pair
from canfuse.arrays import Floats
from canfuse.drive.drive import open_drive
from canfuse.drive.video.clips import Clip
from canfuse.importing.importer import import_files
from canfuse.odometry.klt import compute_working_size, track_features
from canfuse.odometry.motion import (
    MeasuredClip,
    compute_stride,
    concatenate_motion,
    estimate_motion,
    measure_clips,
)
from canfuse.progress import Progress
from canfuse.signals.series import Signal
from canfuse.storage.home import get_home_directory
from canfuse.sync.channels import SIGNAL_NAMES
from canfuse.sync.stops import find_log_stops

_RETRACKED_S = 4.0  # On each side of lost frames.


@dataclass(frozen=True)
class Variant:
    """A clip, its log, and the true log time of each frame."""

    source: Clip
    first_frame: int  # Index in `source` of this clip's first frame.
    clip: MeasuredClip
    signals: dict[str, Signal]
    true_time_s: Floats


@cache
def load_variant(name: str, seed: int) -> Variant:
    """Return drive `name`, cropped, rescaled, darkened and encoded again according to `seed`."""
    directory = get_home_directory() / "cache" / "benchmarks" / f"sync-faults-{name}-{seed}"
    truth_path = directory / "truth.txt"
    if not truth_path.exists():
        directory.mkdir(parents=True, exist_ok=True)
        pair = create_degraded_pair(
            name, directory / "video.mp4", np.random.default_rng([seed, *name.encode()])
        )
        import_files(directory / "drive", [pair.log, *pair.clips], link=True)
        np.savetxt(truth_path, pair.truths[0])
    drive = open_drive(directory / "drive")
    start_s, rate = np.loadtxt(truth_path)
    (clip,) = measure_clips(drive.clips, (), Progress())
    signals = {key: drive.signal(key) for key in SIGNAL_NAMES if key in drive.signal_names}
    return Variant(drive.clips[0], 0, clip, signals, start_s + rate * clip.index.time_s)


def slice_clip(variant: Variant, begin_s: float, end_s: float) -> Variant:
    """Return the part of the clip between two video times, with the whole log."""
    index, motion = variant.clip.index, variant.clip.motion.slice_time(begin_s, end_s)
    first, last = index.time_s.searchsorted((motion.begin_s[0], motion.end_s[-1]))
    clip = replace(
        variant.clip,
        index=replace(index, pts=index.pts[first : last + 1]),
        motion=motion.shift_time(-motion.begin_s[0]),
    )
    true_time_s = variant.true_time_s[first : last + 1]
    first_frame = variant.first_frame + int(first)
    return replace(variant, first_frame=first_frame, clip=clip, true_time_s=true_time_s)


def drop_frames(variant: Variant, cut_time_s: float, frame_count: int) -> Variant:
    """Remove `frame_count` frames at `cut_time_s`, and close the gap in the timestamps."""
    index, motion = variant.clip.index, variant.clip.motion
    cut = int(index.time_s.searchsorted(cut_time_s))
    source_frames = np.delete(np.arange(len(index)), slice(cut, cut + frame_count))
    lost_s = index.time_s[cut + frame_count] - index.time_s[cut]
    lost_ticks = index.pts[cut + frame_count] - index.pts[cut]
    ticks = index.pts[source_frames] - lost_ticks * (source_frames >= cut)
    new_index = replace(index, pts=ticks)

    before = motion.slice_time(-np.inf, cut_time_s - _RETRACKED_S)
    after = motion.slice_time(cut_time_s + lost_s + _RETRACKED_S, np.inf).shift_time(-lost_s)
    begin_s = before.end_s[-1] if len(before.end_s) else 0.0
    end_s = after.begin_s[0] if len(after.begin_s) else new_index.time_s[-1]
    first, last = new_index.time_s.searchsorted(np.array((begin_s, end_s)) - index.period_s / 4)
    frames = np.append(np.arange(first, last, compute_stride(index.period_s)), last)
    size = compute_working_size(index.width, index.height)
    with variant.source.open(threads=1) as reader:
        video_frames = reader.iter_frames(variant.first_frame + source_frames[frames])
        tracks = track_features([frame.to_grey(*size) for frame in video_frames])
    middle = estimate_motion(tracks, new_index.time_s[frames[tracks.frame_indices]], index.period_s)
    clip = replace(
        variant.clip, index=new_index, motion=concatenate_motion([before, middle, after])
    )
    return replace(variant, clip=clip, true_time_s=variant.true_time_s[source_frames])


def simulate_stabilisation(variant: Variant, time_constant_s: float) -> Variant:
    """Pass the video's heading through a causal first-order low-pass filter."""
    motion = variant.clip.motion
    step_s = variant.clip.index.period_s / 10
    time_s = np.arange(motion.begin_s[0], motion.end_s[-1] + step_s, step_s)
    heading_change_deg = np.nan_to_num(motion.yaw_rate_dps) * (motion.end_s - motion.begin_s)
    heading_deg = np.interp(
        time_s, np.append(0, motion.end_s), np.append(0, heading_change_deg.cumsum())
    )
    decay = time_constant_s / (time_constant_s + step_s)
    heading_deg = lfilter([1 - decay], [1, -decay], heading_deg)
    begin_deg, end_deg = np.interp((motion.begin_s, motion.end_s), time_s, heading_deg)
    yaw_rate_dps = (end_deg - begin_deg) / (motion.end_s - motion.begin_s) + 0 * motion.yaw_rate_dps
    return replace(
        variant, clip=replace(variant.clip, motion=replace(motion, yaw_rate_dps=yaw_rate_dps))
    )


def warp_log(variant: Variant, amplitude_s: float, rng: np.random.Generator) -> Variant:
    """Shift the log's times by a smooth random curve that spans ±`amplitude_s` within the clip."""
    periods_s = np.exp(rng.uniform(np.log(25), np.log(200), (3, 1)))
    phases = rng.uniform(0, 2 * np.pi, (3, 1))

    def compute_curve(time_s: Floats) -> Floats:
        angles = 2 * np.pi * (time_s - variant.true_time_s[0]) / periods_s + phases
        return np.asarray((np.sqrt(periods_s) * np.sin(angles)).sum(axis=0))

    scale = 2 * amplitude_s / np.ptp(compute_curve(variant.true_time_s))
    signals = {
        name: replace(signal, time_s=signal.time_s + scale * compute_curve(signal.time_s))
        for name, signal in variant.signals.items()
    }
    return replace(variant, signals=signals)


def extend_stop(variant: Variant, added_s: float) -> Variant:
    """Make the log's last stop within the clip `added_s` longer; without one, change nothing."""
    speed = variant.signals.get("speed_mps")
    stops = find_log_stops(speed.slice_time(*variant.true_time_s[[0, -1]])) if speed else []
    if not stops:
        return variant
    middle_s = float(np.mean(stops[-1]))

    def extend_signal(signal: Signal) -> Signal:
        index = int(signal.time_s.searchsorted(middle_s))
        inserted_s = signal.time_s[index] + np.arange(0, added_s - 1e-3, 1 / signal.rate_hz)
        time_s = np.r_[signal.time_s[:index], inserted_s, signal.time_s[index:] + added_s]
        values = np.insert(signal.values, index, np.full(len(inserted_s), signal.values[index]))
        return replace(signal, time_s=time_s, values=values)

    return replace(
        variant, signals={name: extend_signal(signal) for name, signal in variant.signals.items()}
    )


def remove_own_lap(variant: Variant) -> Variant:
    """Delete the clip's own interval from the log, which leaves other laps of the same track."""
    begin_s, end_s = variant.true_time_s[[0, -1]]
    signals = {
        name: signal.select_rows((signal.time_s < begin_s) | (signal.time_s > end_s))
        for name, signal in variant.signals.items()
    }
    return replace(variant, signals=signals)


def reduce_to_obd_speed(variant: Variant, rng: np.random.Generator) -> Variant:
    """Reduce the log to speed, in whole km/h at 2 Hz."""
    speed = variant.signals["speed_mps"]
    time_s = np.arange(speed.time_s[0] + rng.uniform(0, 0.5), speed.time_s[-1], 0.5)
    speed_mps = np.rint(3.6 * np.interp(time_s, speed.time_s, speed.values)) / 3.6
    return replace(variant, signals={"speed_mps": Signal("speed_mps", time_s, speed_mps)})
