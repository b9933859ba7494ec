"""Sample selection and the train/test split for trajectory models. It does not import torch."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from canfuse.arrays import Bools, Floats, find_true_runs
from canfuse.drive.drive import Drive
from canfuse.drive.scene import load_scene
from canfuse.errors import InputError
from canfuse.hints import Command, Option
from canfuse.labels.store import EXCLUDE_TAG, compute_tag_mask, list_labels
from canfuse.ml.metadata import SplitRecord
from canfuse.ml.spec import STEERING, Recipe
from canfuse.ml.training.signature import Signature, compute_signatures, match_signatures
from canfuse.ml.training.split import Intervals, TooFewSamplesError, merge_intervals, split_frames
from canfuse.ml.trajectory import grid
from canfuse.ml.trajectory.batches import Timesteps
from canfuse.progress import Progress
from canfuse.scene.scene import Scene
from canfuse.signals.series import Signal
from canfuse.storage.cache import compute_partial_fingerprint

_HORIZON_S = float(grid.FUTURE_S[-1])
_PAST_S = 1.7
TICK_S = 0.1
_EVALUATION_STRIDE = 5
_TARGET_TRAIN_COUNT = 14_000  # Beyond this, adjacent samples add little.
_MIN_TRAIN_COUNT = 20


def load_scene_with_odometry(drive: Drive, progress: Progress | None = None) -> Scene:
    if not (scene := load_scene(drive, progress)).odometry:
        raise InputError(
            f"Trajectory prediction needs speed_mps, with yaw_rate_dps or steering_deg, and "
            f"{drive.name} does not have them.",
            hint=t"Import again with {Option('vehicle')}, or with "
            t"{Option('map', 'STANDARD=SIGNAL')}.",
        )
    return scene


def has_estimated_odometry(drive: Drive) -> bool:
    """Return whether the ground-truth trajectory integrates a signal that canfuse estimated."""
    turn_name = "yaw_rate_dps" if "yaw_rate_dps" in drive.catalog.signals else STEERING
    return not {"speed_mps", turn_name}.isdisjoint(drive.estimated_signals)


def compute_sample_times_s(scene: Scene, before_s: float = 0, after_s: float = 0) -> Floats:
    """Return the 10 Hz times at which odometry covers `before_s` before to `after_s` after."""
    assert scene.odometry
    ends_s = np.add(scene.odometry.intervals_s, (before_s, -after_s))
    ticks = [
        np.arange(math.ceil(start_s / TICK_S), math.floor(end_s / TICK_S) + 1)
        for start_s, end_s in ends_s
    ]
    return np.concatenate(ticks) * TICK_S


def list_scene_times_s(drive: Drive, scene: Scene) -> tuple[Floats, Bools]:
    """Return the times with a known past and future, and which lie within the drive's trim."""
    time_s, (start_s, end_s) = (
        compute_sample_times_s(scene, _PAST_S, _HORIZON_S),
        drive.trim_range_s,
    )
    return time_s, (time_s >= start_s) & (time_s + _HORIZON_S <= end_s)


@dataclass(frozen=True)
class DriveScenes:
    drive: Drive
    scene: Scene
    time_s: Floats  # Each has a known past and future.

    @classmethod
    def from_drive(
        cls, drive: Drive, recipe: Recipe, progress: Progress | None = None
    ) -> DriveScenes:
        """Select by the trim and the recipe's labels and minimum speed, minus `exclude` labels."""
        scene, labels = load_scene_with_odometry(drive, progress), list_labels(drive)
        assert scene.odometry
        time_s, is_selected = list_scene_times_s(drive, scene)
        for after_s in np.arange(0, _HORIZON_S + TICK_S / 2, TICK_S) if labels else ():
            is_selected &= ~compute_tag_mask(labels, [EXCLUDE_TAG], time_s + after_s)
        is_selected &= compute_tag_mask(labels, recipe.labels, time_s) | (not recipe.labels)
        is_selected &= scene.odometry.interpolate_speed(time_s) >= (
            recipe.min_speed_mps or -math.inf
        )
        if not is_selected.any():
            raise TooFewSamplesError(
                f"{drive.name} has no five consecutive seconds of speed and yaw rate within its "
                "trim, its labels and the training options.",
                hint=t"Check it with {Command('info')}.",
            )
        return cls(drive, scene, time_s[is_selected])

    @cached_property
    def log_spans_s(self) -> dict[str, tuple[float, float]]:
        """The time span of each log, keyed by its fingerprint."""
        spans_s, inputs = self.drive.catalog.spans_s, self.drive.inputs
        return {
            compute_partial_fingerprint(inputs.resolve_path(file)): span_s
            for file, span_s in spans_s.items()
        }

    def find_intervals(self, mask: Bools) -> Intervals:
        """Return the intervals of `mask` by log, padded by the horizon so no target overlaps."""
        intervals_s = [
            (self.time_s[first] - _HORIZON_S, self.time_s[last - 1] + _HORIZON_S)
            for first, last in find_true_runs(mask)
        ]
        return {
            fingerprint: [
                (float(first - start_s), float(last - start_s))
                for first, last in intervals_s
                if first < end_s and last > start_s
            ]
            for fingerprint, (start_s, end_s) in self.log_spans_s.items()
        }

    def compute_signatures(self, is_trained: Bools) -> list[Signature]:
        signals = self._load_turn_signals(*self.drive.trim_range_s)
        return compute_signatures(signals, self.log_spans_s, self.time_s, is_trained)

    def _load_turn_signals(self, *range_s: float) -> Iterator[Signal]:
        """Load steering and yaw rate. Speed is omitted: with yaw rate it reveals the route."""
        names = (STEERING, "yaw_rate_dps")
        return filter(None, (self.drive.find_signal(name, *range_s) for name in names))

    def is_seen(self, trained_intervals: Intervals, signatures: Sequence[Signature]) -> Bools:
        """Return which scenes are trained scenes or copies of them, or lie next to such."""
        is_trained = match_signatures(
            signatures, self._load_turn_signals(), self.log_spans_s, self.time_s
        )
        for fingerprint, (start_s, _) in self.log_spans_s.items():
            for ends_s in trained_intervals.get(fingerprint, ()):
                is_trained[slice(*self.time_s.searchsorted(np.add(ends_s, start_s)))] = True
        return is_trained

    def is_scored(self) -> Bools:
        return np.rint(self.time_s / TICK_S) % _EVALUATION_STRIDE == 0


def collect_timesteps(scenes: Sequence[DriveScenes], masks: Sequence[Bools]) -> Timesteps:
    times_s = [drive_scenes.time_s[mask] for drive_scenes, mask in zip(scenes, masks, strict=True)]
    scene_indices = np.repeat(np.arange(len(scenes)), [*map(len, times_s)])
    return Timesteps(
        [drive_scenes.scene for drive_scenes in scenes], scene_indices, np.concatenate(times_s)
    )


@dataclass(frozen=True)
class TrajectoryDataset:
    scenes: list[DriveScenes]
    split_method: str
    train: Timesteps
    test: Timesteps
    trained_on: Intervals
    signatures: list[Signature]

    @classmethod
    def from_scenes(
        cls, scenes: list[DriveScenes], parent_split: SplitRecord | None = None
    ) -> TrajectoryDataset:
        """Scenes trained on in `parent_split`, or as a copy in another drive, are never scored."""
        fingerprints = [
            fingerprint for drive_scenes in scenes for fingerprint in drive_scenes.log_spans_s
        ]
        if len(set(fingerprints)) < len(fingerprints):
            raise InputError(
                "These drives share a log, which would leak training data into the test set.",
                hint="Specify each log once.",
            )
        split = split_frames([drive_scenes.time_s for drive_scenes in scenes])
        trained_on = dict(parent_split.trained_on) if parent_split else {}
        signatures = list(parent_split.signatures) if parent_split else []
        for drive_scenes, mask in zip(scenes, split.train, strict=True):
            merge_intervals(trained_on, drive_scenes.find_intervals(mask))
            signatures += drive_scenes.compute_signatures(mask)
        test_masks = [
            mask & drive_scenes.is_scored() & ~drive_scenes.is_seen(trained_on, signatures)
            for drive_scenes, mask in zip(scenes, split.test, strict=True)
        ]
        train = collect_timesteps(scenes, split.train)
        test = collect_timesteps(scenes, test_masks)
        if len(train) < _MIN_TRAIN_COUNT or not len(test):
            raise TooFewSamplesError(
                f"Too few scenes are left to train on ({len(train)}) and to score ({len(test)}).",
                hint="Provide at least 20 seconds of driving that is new to the model.",
            )
        stride = min(len(train) // _TARGET_TRAIN_COUNT or 1, _EVALUATION_STRIDE)
        return cls(
            scenes,
            split.method,
            train.select_rows(slice(None, None, stride)),
            test,
            trained_on,
            signatures,
        )


def describe_missing_maps(scenes: Sequence[DriveScenes]) -> list[str]:
    """Return warnings about empty BEV channels. They are stored, so they name no option."""
    warnings = []
    for drive_scenes in scenes:
        if not len(drive_scenes.scene.tracks):
            warnings.append(
                f"{drive_scenes.drive.name} has no tracks, so the channels of other road users and "
                "their signals were empty. Import a table of tracks or a log with radar, or "
                "simulate a drive with traffic and import its whole directory."
            )
        if not drive_scenes.scene.road_map:
            warnings.append(
                f"{drive_scenes.drive.name} has no map, so the road, lights, limit and route "
                "were empty."
            )
    return warnings
