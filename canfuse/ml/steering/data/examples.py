"""Selection of a drive's usable frames, with the inputs and targets of each."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from canfuse.arrays import Bools, Floats, Ints, Numbers, find_true_runs
from canfuse.drive.drive import Drive
from canfuse.drive.video.clips import Timeline
from canfuse.drive.video.orientation import validate_turn_direction
from canfuse.errors import InputError
from canfuse.hints import Command, Option
from canfuse.labels.store import EXCLUDE_TAG, compute_tag_mask, list_labels
from canfuse.ml.spec import SPEED, STEERING, Recipe
from canfuse.ml.steering.data.windows import compute_run_indices
from canfuse.ml.training.signature import Signature, compute_signatures, match_signatures
from canfuse.ml.training.split import Intervals, TooFewSamplesError, is_within_gap
from canfuse.signals.resample import resample, sample_zero_order_hold
from canfuse.signals.standard import STANDARD_SIGNALS, is_location, is_steering_proxy

_MIN_FRAME_COUNT = 10
_MIN_COVERAGE = 0.9


@dataclass(frozen=True)
class DriveExamples:
    """The frames of a drive that have every target and input."""

    drive: Drive
    frames: Timeline
    run_indices: Ints  # The index of each frame's contiguous run.
    inputs: Numbers  # (frames, signals)
    target_values: Numbers  # (frames, targets)
    target: str = STEERING  # The name of the first target.

    def select_rows(self, mask: Bools) -> DriveExamples:
        run_indices = (self.run_indices + (~mask).cumsum())[mask]
        inputs, targets = self.inputs[mask], self.target_values[mask]
        frames = self.frames.select_rows(mask)
        return DriveExamples(self.drive, frames, run_indices, inputs, targets, self.target)

    @property
    def fingerprints(self) -> list[str]:
        return [clip.entry.fingerprint for clip, _ in self.frames.group_by_clip()]

    def is_seen(self, trained_on: Intervals, signatures: Sequence[Signature]) -> Bools:
        """Return which frames are training frames, copies of them, or adjacent to either."""
        timeline, time_s = self.drive.timeline, self.frames.time_s
        is_seen = is_within_gap(time_s, timeline.time_s[is_in_training_set(timeline, trained_on)])
        signals = [self.drive.signal(self.target)]
        return is_seen | match_signatures(signatures, signals, self.fingerprints, time_s)

    def compute_signatures(self, is_trained: Bools) -> list[Signature]:
        signals = [self.drive.signal(self.target, *self.drive.trim_range_s)]
        return compute_signatures(signals, self.fingerprints, self.frames.time_s, is_trained)

    def compute_targets(self, rows: Ints, horizons_s: Sequence[float]) -> Numbers:
        """Return (rows, horizons, targets); NaN where the horizon lies beyond the row's run."""
        time_s = self.frames.time_s
        end_s = time_s[np.searchsorted(self.run_indices, self.run_indices[rows], side="right") - 1]
        shape = (len(rows), len(horizons_s), self.target_values.shape[1])
        values = np.full(shape, np.nan, np.float32)
        for horizon_index, horizon_s in enumerate(horizons_s if len(rows) else ()):
            is_within_run = (target_time_s := time_s[rows] + horizon_s) <= end_s + 1e-4
            for target_index, series in enumerate(self.target_values.T):
                interpolated = np.interp(target_time_s[is_within_run], time_s, series)
                values[is_within_run, horizon_index, target_index] = interpolated
        return values


def get_usable_frames(drive: Drive) -> Timeline:
    """Return the aligned frames within the trim. Raise InputError without aligned video."""
    if not drive.clips:
        raise InputError(f"{drive.name} has no video.", hint="Import its clips first.")
    if not len(drive.timeline):
        raise InputError(
            f"{drive.name} is not aligned, so its frames would get incorrect targets.",
            hint=t"Run {Command('sync')} on it first.",
        )
    return drive.timeline.slice_time(*drive.trim_range_s)


def sample_inputs(drive: Drive, names: Sequence[str], time_s: Floats) -> Numbers:
    """Return (times, names) values by zero-order hold, which keeps the inputs causal."""
    values = np.empty((len(time_s), len(names)), np.float32)
    for column, name in enumerate(names):
        try:
            values[:, column] = sample_zero_order_hold(drive.signal(name), time_s)
        except InputError as error:
            raise InputError(
                t"Drive '{drive.name}' lacks an input that the model requires. {error}"
            ) from error
    return values


def sample_speed_mps(drive: Drive, time_s: Floats) -> Floats:
    """Return the speed at `time_s`, or NaN where the drive has none."""
    speed = drive.find_signal(SPEED)
    return sample_zero_order_hold(speed, time_s) if speed else np.full(len(time_s), np.nan)


def select_examples(
    drive: Drive, inputs: Sequence[str], targets: Sequence[str], recipe: Recipe
) -> DriveExamples:
    """Select frames by the trim, `exclude` labels, and the labels and speed of `recipe`."""
    frames, labels = get_usable_frames(drive), list_labels(drive)
    validate_turn_direction(drive)
    time_s = frames.time_s
    target_values = np.empty((len(frames), len(targets)), np.float32)
    for column, name in enumerate(targets):
        if name not in drive.catalog.signals:
            raise _create_missing_target_error(drive, name)
        target_values[:, column] = resample(drive.signal(name), time_s, frames.rate_hz)
    values = sample_inputs(drive, inputs, time_s)
    is_selected = np.isfinite(target_values).all(axis=1) & np.isfinite(values).all(axis=1)
    is_selected &= np.isfinite(sample_inputs(drive, recipe.only_with, time_s)).all(axis=1)
    if is_selected.sum() < _MIN_FRAME_COUNT:
        required_names = ", ".join((*targets, *inputs))
        raise TooFewSamplesError(
            f"Only {is_selected.sum()} frames of {drive.name} have {required_names}.",
            hint=t"Check its alignment with {Command('info')}.",
        )
    is_selected &= ~compute_tag_mask(labels, [EXCLUDE_TAG], time_s)
    is_selected &= compute_tag_mask(labels, recipe.labels, time_s) | (not recipe.labels)
    filters = "labels"
    if recipe.min_speed_mps and (speed := drive.find_signal(SPEED)):
        is_selected &= sample_zero_order_hold(speed, time_s) >= recipe.min_speed_mps
        filters = f"labels and the minimum speed of {recipe.min_speed_mps:g} m/s"
    if is_selected.sum() < _MIN_FRAME_COUNT:
        raise TooFewSamplesError(
            f"The {filters} leave {is_selected.sum()} frames of {drive.name}.",
            hint="Omit that drive.",
        )
    run_indices = compute_run_indices(time_s, 1 / frames.rate_hz)
    examples = DriveExamples(drive, frames, run_indices, values, target_values, targets[0])
    return examples.select_rows(is_selected)


def _create_missing_target_error(drive: Drive, target: str) -> InputError:
    if target == STEERING:
        return InputError(
            f"{drive.name} has no {target}: its logs hold none, and none could be estimated.",
            hint=t"{Command('estimate')} gives the cause. If a log has the angle, import again "
            t"with {Option('vehicle')}, {Option('dbc')} or {Option('map', f'{target}=SIGNAL')}.",
        )
    return InputError(
        f"{drive.name} has no {target}.",
        hint=t"Import again with {Option('vehicle')}, or {Option('map', f'{target}=SIGNAL')}.",
    )


def is_non_causal(drive: Drive, name: str) -> bool:
    """Return whether `name` is estimated, which uses later samples, and so is no valid input."""
    return name in STANDARD_SIGNALS and name in drive.estimated_signals


def find_common_signals(drives: Sequence[Drive], names: Sequence[str]) -> tuple[str, ...]:
    """Return the `names` that vary in every drive and cover 90% of its frames with steering."""
    for drive in drives:
        signals, trim_signals = drive.catalog.signals, drive.manifest.trim.signals
        names = [name for name in names if name in signals and signals[name].is_varying]
        names = [name for name in names if not is_non_causal(drive, name)]
        time_s = get_usable_frames(drive).time_s
        if steering := drive.find_signal(STEERING):
            time_s = time_s[np.isfinite(sample_zero_order_hold(steering, time_s))]
        names = [
            name
            for name in names
            if (not trim_signals or name in trim_signals)
            and np.isfinite(sample_zero_order_hold(drive.signal(name), time_s)).sum()
            >= _MIN_COVERAGE * len(time_s)
        ]
    return tuple(names)


def select_default_inputs(drives: Sequence[Drive]) -> tuple[str, ...]:
    """Return the common standard signals, except steering proxies and location."""
    candidates = [
        name for name in STANDARD_SIGNALS if not (is_steering_proxy(name) or is_location(name))
    ]
    return find_common_signals(drives, candidates)


def find_clip_intervals(frames: Timeline, mask: Bools) -> Intervals:
    """Return the video time intervals of the frames in `mask`, by clip fingerprint."""
    intervals: Intervals = {}
    for clip, rows in frames.group_by_clip():
        time_s = clip.index.time_s[frames.frame_index[rows]]
        intervals[clip.entry.fingerprint] = [
            (float(time_s[start]), float(time_s[end - 1]))
            for start, end in find_true_runs(mask[rows])
        ]
    return intervals


def is_in_training_set(frames: Timeline, trained_on: Intervals) -> Bools:
    is_seen = np.zeros(len(frames), bool)
    for clip, rows in frames.group_by_clip():
        time_s = clip.index.time_s[frames.frame_index[rows]]
        for start_s, end_s in trained_on.get(clip.entry.fingerprint, ()):
            is_seen[rows] |= (time_s >= start_s) & (time_s <= end_s)
    return is_seen
