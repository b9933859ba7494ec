"""Checking that the video and the log agree on the direction of a turn.

Sync stores the log times of a left and a right turn of each clip. They are compared with the
current signals and camera, so negating a signal or setting `mirrored` needs no second sync.
"""

from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np

from canfuse.arrays import Floats
from canfuse.drive.derived.store import load_logged_signals
from canfuse.drive.drive import Drive
from canfuse.drive.video.clips import Clip
from canfuse.errors import InputError
from canfuse.hints import Command, Message, Option
from canfuse.signals.heading import derive_yaw_rate
from canfuse.signals.resample import resample
from canfuse.signals.series import Signal

TURN_HALF_WINDOW_S = 0.75
# A smaller difference between the left and the right turn does not determine a signal's sign.
_MIN_DIFFERENCES = {"steering_deg": 1.0, "yaw_rate_dps": 0.3, "heading_deg": 1.0}
_RESULT_FILE = "reversed.json"
_REFERENCE_STEP_S = 0.5
_MIN_PAIR_COUNT = 30
_MIN_CORRELATION = 0.7


def find_reversed_signals(drive: Drive) -> dict[str, list[Clip]]:
    """Return each turning signal whose sign contradicts the video, with the clips concerned."""
    if not any(clip.entry.sync and clip.entry.sync.turn_times_s for clip in drive.clips):
        return {}

    def build_entry(directory: Path) -> None:
        (directory / _RESULT_FILE).write_bytes(msgspec.json.encode(_compare_turns(drive)))

    # Cached, so that `info` does not load the signal store.
    key = (
        drive.inputs.get_signal_cache_key(),
        drive.manifest.clips,
        drive.manifest.camera.mirrored,
    )
    path = drive.inputs.cache.get_or_build("orientation", key, build_entry) / _RESULT_FILE
    indices = msgspec.json.decode(path.read_bytes(), type=dict[str, list[int]])
    return {name: [drive.clips[index] for index in indices[name]] for name in indices}


def _compare_turns(drive: Drive) -> dict[str, list[int]]:
    """Return, by signal name, the indices of the clips that turn against that signal."""
    video_sign = -1 if drive.manifest.camera.mirrored else 1
    reversed_signals: dict[str, list[int]] = {}
    for name, signal in _load_turning_signals(drive).items():
        for index, clip in enumerate(drive.clips):
            if not (clip.entry.sync and clip.entry.sync.turn_times_s):
                continue
            left, right = (
                signal.slice_time(time_s - TURN_HALF_WINDOW_S, time_s + TURN_HALF_WINDOW_S).values
                for time_s in clip.entry.sync.turn_times_s
            )
            difference = left.mean() - right.mean() if len(left) and len(right) else 0
            if video_sign * difference < -_MIN_DIFFERENCES[name]:
                reversed_signals.setdefault(name, []).append(index)
    return reversed_signals


def _load_turning_signals(drive: Drive) -> dict[str, Signal]:
    """Return the logged steering and yaw rate or, without both, the heading as a yaw rate."""
    signals = load_logged_signals(drive.inputs, (*_MIN_DIFFERENCES, "speed_mps"))
    speed, heading = signals.pop("speed_mps", None), signals.pop("heading_deg", None)
    if not signals and heading and (yaw_rate := derive_yaw_rate(heading, speed)):
        return {"heading_deg": yaw_rate}
    return signals


def find_mirroring_evidence(drive: Drive) -> str | None:
    """Return the signal which proves that the video is mirrored, or None if nothing does.

    Every clip must turn against the log, and the log's sign must agree with a quantity that has
    no sign convention: the difference of the rear wheel speeds, or a compass heading.
    """
    reversed_signals = find_reversed_signals(drive)
    clip_count = sum(bool(clip.entry.sync and clip.entry.sync.turn_times_s) for clip in drive.clips)
    if drive.manifest.camera.mirrored or not reversed_signals:
        return None
    if any(len(clips) < clip_count for clips in reversed_signals.values()):
        return None
    if "heading_deg" in reversed_signals:  # Only a GPS course is certain to run clockwise.
        return "the GPS track" if "latitude_deg" in drive.catalog.signals else None
    signals = [drive.signal(name) for name in reversed_signals]
    time_s = np.arange(signals[0].time_s[0], signals[0].time_s[-1], _REFERENCE_STEP_S)
    for reference_name, reference in _compute_turn_references(drive, time_s):
        correlations = [
            _compute_correlation(resample(signal, time_s), reference) for signal in signals
        ]
        if min(correlations) > _MIN_CORRELATION:
            return reference_name
    return None


def _compute_turn_references(drive: Drive, time_s: Floats) -> Iterator[tuple[str, Floats]]:
    """Yield the name and values of each quantity that is positive in a left turn."""
    left, right = (drive.find_signal(f"wheel_speed_{side}_mps") for side in ("rl", "rr"))
    if left and right:
        yield "the rear wheel speeds", resample(right, time_s) - resample(left, time_s)
    if heading := drive.find_signal("heading_deg"):
        change_deg = np.diff(resample(heading, time_s), prepend=np.nan)
        yield "heading_deg", 180 - (change_deg + 180) % 360


def _compute_correlation(first: Floats, second: Floats) -> float:
    """Return Pearson's correlation over the finite pairs, or 0 if it is undefined."""
    pairs = np.array((first, second))[:, np.isfinite(first + second)]
    if pairs.shape[1] < _MIN_PAIR_COUNT or not np.ptp(pairs, axis=1).all():
        return 0.0
    return float(np.asarray(np.corrcoef(pairs))[0, 1])


def describe_turn_conflict(drive: Drive) -> str | None:
    """Return the conflict between video and log with the options that resolve it, or None."""
    if not (reversed_signals := find_reversed_signals(drive)):
        return None
    clip_names = list(
        dict.fromkeys(clip.name for clips in reversed_signals.values() for clip in clips)
    )
    subject = clip_names[0] + (f" and {len(clip_names) - 1} more" if clip_names[1:] else "")
    map_options = Message(*(t" {Option('map', f'{name}=-{name}')}" for name in reversed_signals))
    state, option = (
        ("is not mirrored", Option("no-mirrored"))
        if drive.manifest.camera.mirrored
        else ("is mirrored", Option("mirrored"))
    )
    return Message(
        t"The video of drive '{drive.name}' ({subject}) turns in the opposite direction "
        t"to {' and '.join(reversed_signals)}; left must be positive. If the video "
        t"{state}, run {Command('camera')} with {option}. If the sign is wrong, run "
        t"{Command('import')} with{map_options}."
    )


def validate_turn_direction(drive: Drive) -> None:
    """Raise InputError if the video turns against `steering_deg` or `yaw_rate_dps`."""
    if message := describe_turn_conflict(drive):
        raise InputError(message)
