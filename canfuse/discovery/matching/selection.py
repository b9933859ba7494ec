"""Screening many fields cheaply, and the result of matching one to a standard signal."""

from dataclasses import dataclass, replace

import numpy as np

from canfuse.arrays import Floats
from canfuse.discovery.candidates import Candidates
from canfuse.discovery.matching.regression import compute_correlation, sum_blocks
from canfuse.discovery.segmentation.fields import Field

_SCREENING_BLOCK_CELLS = 5
_CHUNK_ROW_COUNT = 128
_MIN_MARGIN = 3.0
_MIN_MARGIN_FRACTION = 0.04  # Model errors are correlated, so the margin grows with the evidence.


@dataclass(frozen=True)
class Match:
    """A field as a standard signal: its value is `gain * (raw - zero)`, in the standard unit."""

    field: Field
    raw: Floats  # On the grid.
    gain: float
    zero: float
    source: str  # Of the scale.
    scale_sigma: float  # The standard deviation of the logarithm of `gain`, before snapping.
    evidence: float
    reference: Floats  # What it was compared with, in the standard unit, on the grid.
    is_snapped: bool = False
    video_evidence: float = 0.0  # The part of `evidence` from the video.

    @property
    def values(self) -> Floats:
        return self.gain * (self.raw - self.zero)

    @property
    def is_video_scaled(self) -> bool:
        return self.source.startswith("video")

    def with_gain(self, gain: float) -> Match:
        """Return the match with `gain`. Its reference follows, so that the two still overlay."""
        return replace(self, gain=gain, reference=self.reference * (gain / self.gain))


def select_correlated_fields(
    candidates: Candidates, targets: list[Floats], count: int
) -> list[int]:
    """Return the `count` fields that correlate best with each target, and with its changes."""
    block_targets = [sum_blocks(target, _SCREENING_BLOCK_CELLS) for target in targets]
    scores = np.zeros((len(targets), 2, len(candidates.fields)))
    for start in range(0, len(candidates.fields), _CHUNK_ROW_COUNT):
        chunk = slice(start, start + _CHUNK_ROW_COUNT)
        rows = sum_blocks(candidates.values[chunk].astype(np.float64), _SCREENING_BLOCK_CELLS)
        changes = rows[:, 4:-1] - rows[:, :-5]
        for index, target in enumerate(block_targets):
            scores[index, 0, chunk] = _correlate_rows(rows[:, :-1], target[:-1])
            scores[index, 1, chunk] = _correlate_rows(changes, target[4:-1] - target[:-5])
    return sorted(set(np.argsort(-scores, axis=2, kind="stable")[..., :count].ravel().tolist()))


def _correlate_rows(rows: Floats, target: Floats) -> Floats:
    is_valid = np.isfinite(target)
    if is_valid.sum() < 3:
        return np.zeros(len(rows))
    rows, target = rows[:, is_valid], target[is_valid]
    target = np.clip(target, *np.quantile(target, (0.01, 0.99)))
    rows, target = rows - rows.mean(axis=1, keepdims=True), target - target.mean()
    norms = np.linalg.norm(rows, axis=1) * np.linalg.norm(target)
    return np.asarray(np.abs(rows @ target) / (norms + 1e-12))


def compute_margin(evidence: float) -> float:
    """Return by how much a hypothesis with `evidence` must exceed another to exclude it."""
    return max(_MIN_MARGIN, _MIN_MARGIN_FRACTION * evidence)


def list_tied_fields(
    candidates: Candidates, evidence_by_index: dict[int, float], min_correlation: float
) -> list[int]:
    """Return the fields within the margin of the best, or none if they are not the same signal."""
    ranked = sorted(evidence_by_index, key=lambda index: -evidence_by_index[index])
    if not ranked:
        return []
    best_evidence, best = evidence_by_index[ranked[0]], candidates.get_values(ranked[0])
    threshold = best_evidence - compute_margin(best_evidence)
    tied = [index for index in ranked if evidence_by_index[index] >= threshold]
    correlations = (compute_correlation(best, candidates.get_values(index), 3) for index in tied)
    return tied if all(abs(value) >= min_correlation for value in correlations) else []
