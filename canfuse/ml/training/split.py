"""Train/test splits by drive or by contiguous block, with a gap against temporal leakage."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from canfuse.arrays import Bools, Floats
from canfuse.errors import InputError

GAP_S = 3.0
_DEFAULT_FOLD_COUNT = 5
_MAX_PERIOD_S = 600.0

Intervals = dict[str, list[tuple[float, float]]]  # Seconds into a clip or log, by its fingerprint.


class TooFewSamplesError(InputError):
    """The selection leaves too few samples. Callers add the trims that contributed."""


@dataclass(frozen=True)
class Split:
    method: str
    train: list[Bools]  # One mask per drive.
    test: list[Bools]


def merge_intervals(target: Intervals, source: Intervals) -> None:
    """Add the intervals of `source` to `target`, in place."""
    for fingerprint, intervals in source.items():
        target[fingerprint] = sorted({*target.get(fingerprint, ()), *intervals})


def split_frames(times_s: Sequence[Floats], fold: tuple[int, int] | None = None) -> Split:
    """Split samples, given each drive's sample times. `fold` is (1-based index, fold count).

    Without `fold`, the last drives form the test set if they hold 10% to 35% of the samples.
    """
    sizes = np.array([len(time_s) for time_s in times_s])
    suffix_fractions = sizes[::-1].cumsum()[::-1] / sizes.sum()
    first_test_index = int(np.abs(suffix_fractions - 1 / _DEFAULT_FOLD_COUNT).argmin())
    if not fold and 0.1 <= suffix_fractions[first_test_index] <= 0.35:
        test = [np.full(size, index >= first_test_index) for index, size in enumerate(sizes)]
        return Split("by drive", [~mask for mask in test], test)
    fold = fold or (_DEFAULT_FOLD_COUNT, _DEFAULT_FOLD_COUNT)
    masks = [_split_by_blocks(time_s, *fold) for time_s in times_s]
    return Split("by blocks", [train for train, _ in masks], [test for _, test in masks])


def _split_by_blocks(time_s: Floats, fold: int, fold_count: int) -> tuple[Bools, Bools]:
    """Return the train and test masks, holding out one block per period of up to ten minutes."""
    if not len(time_s):
        return np.zeros(0, bool), np.zeros(0, bool)
    period_count = int(np.ceil(_compute_duration_s(time_s) / _MAX_PERIOD_S)) or 1
    block_indices = np.arange(len(time_s)) * period_count * fold_count // len(time_s)
    is_test = block_indices % fold_count == fold - 1
    return ~is_within_gap(time_s, time_s[is_test]), is_test


def is_within_gap(time_s: Floats, reference_s: Floats) -> Bools:
    """Return which `time_s` are within GAP_S of any `reference_s`; less in a very short drive."""
    reference_s = np.concatenate(([-np.inf], reference_s, [np.inf]))
    indices = np.searchsorted(reference_s, time_s)
    distance_s = np.minimum(reference_s[indices] - time_s, time_s - reference_s[indices - 1])
    return distance_s <= min(GAP_S, _compute_duration_s(time_s) / 5)


def _compute_duration_s(time_s: Floats) -> float:
    """Return the duration that `time_s` covers, counting at most 1 s for a gap."""
    return float(np.minimum(np.diff(time_s), 1).sum())
