"""Selection of the train, validation and test samples of drives. No torch is loaded."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from canfuse.arrays import Bools, Floats, Ints, Numbers
from canfuse.drive.drive import Drive
from canfuse.drive.video.chunks import Chunk, split_into_chunks
from canfuse.drive.video.clips import Timeline
from canfuse.errors import InputError
from canfuse.hints import Option
from canfuse.ml.metadata import SplitRecord
from canfuse.ml.spec import NetworkSpec, Recipe
from canfuse.ml.steering.data.examples import (
    DriveExamples,
    find_clip_intervals,
    sample_speed_mps,
    select_examples,
)
from canfuse.ml.steering.data.frames import select_cache_rate_hz
from canfuse.ml.steering.data.windows import FrameWindows
from canfuse.ml.training.signature import Signature
from canfuse.ml.training.split import Intervals, TooFewSamplesError, merge_intervals, split_frames

_BLOCK_S = 60.0
_MIN_DECODED_S = 1200.0
_MIN_TRIAL_SCORED_COUNT = 4
_UNUSED, _TRAIN, _VALIDATION, _TEST = range(4)


@dataclass(frozen=True)
class SampleSelection:
    """Arrays have one row per cached frame. `subset_rows` and `test` index those rows."""

    spec: NetworkSpec  # With `step_s` raised to the frame period of the video and the cache.
    chunks: list[Chunk]
    file_index: Ints  # Into `chunks`.
    item_index: Ints
    time_s: Floats
    speed_mps: Floats
    inputs: Numbers
    targets: Numbers
    windows: FrameWindows
    subset_rows: tuple[Ints, Ints, Ints]  # Train, validation and test.
    test: list[tuple[Drive, Timeline]]  # The frames of the test samples, by drive.
    split_method: str
    trained_on: Intervals
    signatures: list[Signature]
    rate_hz: float
    fraction: float  # The fraction of the usable video that is decoded.
    is_trial: bool  # Whether samples were left out, since `max_steps` cannot use them.


def select_samples(
    drives: Sequence[Drive],
    spec: NetworkSpec,
    recipe: Recipe,
    fold: tuple[int, int] | None = None,
    parent_split: SplitRecord | None = None,
) -> SampleSelection:
    """Split `drives` into train, validation and test samples.

    The test set excludes frames trained on in `parent_split`, and copies of training frames.
    """
    examples = [select_examples(drive, spec.inputs, spec.targets, recipe) for drive in drives]
    clips = [clip for source in examples for clip, _ in source.frames.group_by_clip()]
    if len({clip.entry.fingerprint for clip in clips}) < len(clips):
        raise InputError(
            "These drives share a clip, which would leak across the split.",
            hint="Pass only one of them.",
        )
    rate_hz = select_cache_rate_hz(clips, spec, recipe)
    max_period_s = max(1 / rate_hz, *(1 / source.frames.rate_hz for source in examples))
    spec = replace(spec, step_s=max(spec.step_s, round(max_period_s, 4)))
    method, subsets = _assign_subsets(examples, recipe, fold)
    fraction = _compute_required_fraction(examples, recipe, rate_hz)
    for source, subset in zip(examples, subsets, strict=True):
        _downsample_blocks(subset, fraction, _BLOCK_S * source.frames.rate_hz)
    trained_on = dict(parent_split.trained_on) if parent_split else {}
    signatures = list(parent_split.signatures) if parent_split else []
    masks = [(subset == _TRAIN) | (subset == _VALIDATION) for subset in subsets]
    for source, is_trained in zip(examples, masks, strict=True):
        signatures += source.compute_signatures(is_trained)
    for source, subset, is_trained in zip(examples, subsets, masks, strict=True):
        subset[(subset == _TEST) & source.is_seen(trained_on, signatures)] = _UNUSED
        merge_intervals(trained_on, find_clip_intervals(source.frames, is_trained))

    chunks: list[Chunk] = []
    columns, cached_frames, run_offset = [], [], 0
    for source, subset in zip(examples, subsets, strict=True):
        # A change of subset ends a run, so that no window or horizon crosses the split.
        subset_changes = (np.diff(subset, prepend=subset[0]) != 0).cumsum()
        source = replace(source, run_indices=source.run_indices + subset_changes)
        cache_indices = _locate_in_cache(source.frames, subset != _UNUSED, rate_hz, chunks)
        rows = np.flatnonzero(cache_indices[1] >= 0)
        cached_frames.append(source.frames.select_rows(rows))
        speed_mps = sample_speed_mps(source.drive, source.frames.time_s)
        run_indices = source.run_indices + run_offset
        frame_columns = (*cache_indices, subset, run_indices, speed_mps, source.inputs)
        drive_targets = source.compute_targets(rows, spec.horizons_s)
        columns.append([*(column[rows] for column in frame_columns), drive_targets])
        run_offset += int(source.run_indices[-1]) + 1
    file_index, item_index, subset, run_indices, speed_mps, inputs, targets = map(
        np.concatenate, zip(*columns, strict=True)
    )
    time_s = np.concatenate([frames.time_s for frames in cached_frames])
    windows = FrameWindows.from_times(spec, time_s, run_indices)
    target_values: Numbers = targets[:, :, 0]
    is_missing: Bools = np.isnan(target_values)  # (rows, horizons)
    subset[~windows.has_full_history() | is_missing[:, 0]] = _UNUSED
    is_trial = _limit_trial_samples(subset, spec, recipe)
    train, validation, test = (
        np.flatnonzero(subset == code) for code in (_TRAIN, _VALIDATION, _TEST)
    )
    if len(train) < 2 or not len(test) or (recipe.patience and not len(validation)):
        raise TooFewSamplesError(
            f"Too few frames are left to train on ({len(train)}) and to score ({len(test)}).",
            hint=t"Add video that is new to the model, or lower {Option('frames')} or "
            t"{Option('horizon')}.",
        )
    for index, horizon_s in enumerate(spec.horizons_s):
        if is_missing[train, index].all():
            raise InputError(
                f"No contiguous interval is long enough for a horizon of {horizon_s:g} s.",
                hint=t"Lower {Option('horizon')}.",
            )

    subset_rows = (train, validation if recipe.patience else test, test)
    masks = np.split(subset == _TEST, np.cumsum([*map(len, cached_frames)])[:-1])
    test_frames = [
        frames.select_rows(mask) for frames, mask in zip(cached_frames, masks, strict=True)
    ]
    return SampleSelection(
        spec,
        chunks,
        file_index,
        item_index,
        time_s,
        speed_mps,
        inputs,
        targets,
        windows,
        subset_rows,
        list(zip(drives, test_frames, strict=True)),
        method,
        trained_on,
        signatures,
        rate_hz,
        fraction,
        is_trial,
    )


def _limit_trial_samples(subset: Ints, spec: NetworkSpec, recipe: Recipe) -> bool:
    """Thin each subset evenly if a timm network trains for less than half an epoch.

    Scoring or encoding every frame would otherwise take far longer than the training.
    """
    sampled_count = (recipe.max_steps or len(subset)) * recipe.batch_size
    if not spec.can_be_pretrained or 2 * sampled_count > (subset == _TRAIN).sum():
        return False
    scored_count = max(sampled_count // 2, _MIN_TRIAL_SCORED_COUNT)
    for code in (_TRAIN, _VALIDATION, _TEST):
        rows = np.flatnonzero(subset == code)
        count = min(max(sampled_count, 2) if code == _TRAIN else scored_count, len(rows))
        subset[rows] = _UNUSED
        subset[rows[np.linspace(0, len(rows), count, endpoint=False, dtype=int)]] = code
    return True


def _assign_subsets(
    examples: list[DriveExamples], recipe: Recipe, fold: tuple[int, int] | None
) -> tuple[str, list[Ints]]:
    """Return the split method, and for each drive the subset code of each frame."""

    def encode_subsets(is_train: Bools, is_held_out: Bools, code: int) -> Ints:
        return (_TRAIN * is_train + code * is_held_out).astype(np.int8)

    times_s = [source.frames.time_s for source in examples]
    split = split_frames(times_s, fold)
    subsets = [encode_subsets(*masks, _TEST) for masks in zip(split.train, split.test, strict=True)]
    if recipe.patience:
        # Early stopping on the test set would bias its score, so split off a validation set.
        train_times_s = [time_s[mask] for time_s, mask in zip(times_s, split.train, strict=True)]
        inner_split = split_frames(train_times_s)
        for subset, *masks in zip(subsets, inner_split.train, inner_split.test, strict=True):
            subset[subset == _TRAIN] = encode_subsets(masks[0], masks[1], _VALIDATION)
    return split.method, subsets


def _compute_required_fraction(
    examples: list[DriveExamples], recipe: Recipe, rate_hz: float
) -> float:
    """Return the fraction of the video that `recipe.max_steps` can sample, with a margin."""
    if not recipe.max_steps:
        return 1.0
    total_s = sum(len(source.frames) / source.frames.rate_hz for source in examples)
    sampled_s = recipe.max_steps * recipe.batch_size / min(rate_hz, examples[0].frames.rate_hz)
    return min(max(1.5 * sampled_s, _MIN_DECODED_S) / total_s, 1.0)


def _downsample_blocks(subset: Ints, fraction: float, block_frames: float) -> None:
    """Keep `fraction` of each subset, in evenly spaced blocks, and mark the rest as unused."""
    for code in (_TRAIN, _VALIDATION, _TEST):
        rows = np.flatnonzero(subset == code)
        block = np.arange(len(rows)) // block_frames
        subset[rows[np.floor(block * fraction) == np.floor((block - 1) * fraction)]] = _UNUSED


def _locate_in_cache(
    frames: Timeline, is_used: Bools, rate_hz: float, chunks: list[Chunk]
) -> tuple[Ints, Ints]:
    """Return each frame's index into `chunks`, which is extended, and its index in that chunk.

    The second is -1 for a frame that is not cached.
    """
    file_index, item_index = np.full((2, len(frames)), -1, np.int32)
    for clip, rows in frames.group_by_clip():
        rows = rows[is_used[rows]]
        frame_indices = frames.frame_index[rows]
        for chunk in split_into_chunks(clip):
            chunk_rows = slice(*frame_indices.searchsorted((chunk.start_index, chunk.end_index)))
            cached = chunk.select_frame_indices(rate_hz)
            if (is_cached := np.isin(frame_indices[chunk_rows], cached)).any():
                cached_rows: Ints = rows[chunk_rows]
                positions: Ints = cached.searchsorted(frame_indices[chunk_rows])
                file_index[cached_rows] = len(chunks)
                item_index[cached_rows] = np.where(is_cached, positions, -1)
                chunks.append(chunk)
    return file_index, item_index
