"""Time alignment of a signal excerpt with a long reference, by RMS error over all lags."""

import numpy as np

from canfuse.arrays import Floats
from canfuse.signals.resample import resample
from canfuse.signals.series import Signal, find_contiguous_intervals_s

OFFSET_RESOLUTION_S = 0.02
_SEARCH_STEP_S = 0.2
_MIN_EXCERPT_S = 10.0
_MAX_GAP_S = 1200.0
_PEAK_RADIUS_S = 2.0
_PRIOR_RADIUS_S = 600.0
_MAX_RELATIVE_ERROR = 0.2  # RMS error over the excerpt's standard deviation.
_MIN_ERROR_RATIO = 3.0  # Of the second-best minimum to the best.


class SignalMatcher:
    def __init__(self, reference: Signal) -> None:
        self._reference = reference
        # Gaps are shortened to a length that no clip spans, since a clock may jump by years.
        self._time_s = np.concatenate(
            [
                np.arange(start_s - _MAX_GAP_S / 2, end_s + _MAX_GAP_S / 2, _SEARCH_STEP_S)
                for start_s, end_s in find_contiguous_intervals_s(reference.time_s, _MAX_GAP_S)
            ]
        )
        self._values = resample(reference, self._time_s)

    def find_offset_s(self, excerpt: Signal, expected_s: float | None = None) -> float | None:
        """Return the offset to add to the times of `excerpt`, or None without a unique match.

        The whole reference is searched only if nothing matches within `_PRIOR_RADIUS_S` of
        `expected_s`.
        """
        time_s = np.arange(excerpt.time_s[0], excerpt.time_s[-1], _SEARCH_STEP_S)
        values = resample(excerpt, time_s)
        if np.isfinite(values).sum() < _MIN_EXCERPT_S / _SEARCH_STEP_S or not np.nanstd(values):
            return None
        search_ranges = [slice(None)]
        if expected_s is not None:
            bounds_s = expected_s + time_s[[0, -1]] + (-_PRIOR_RADIUS_S, _PRIOR_RADIUS_S)
            search_ranges.insert(0, slice(*self._time_s.searchsorted(bounds_s)))
        for rows in search_ranges:
            if len(self._time_s[rows]) > 1 and (
                match := self._find_best_match(rows, time_s, values)
            ):
                offset_s, is_unique = match
                return offset_s if is_unique else None
        return None

    def _find_best_match(
        self, rows: slice, time_s: Floats, values: Floats
    ) -> tuple[float, bool] | None:
        """Return the best offset within `rows` and whether it is unique, or None if it is poor."""
        errors, reference_s = _compute_rms_errors(self._values[rows], values), self._time_s[rows]
        overhang_s = reference_s[-1] + _SEARCH_STEP_S * np.arange(1, len(time_s))
        offsets_s = np.append(reference_s, overhang_s) - time_s[-1]
        coarse_offset_s = offsets_s[errors.argmin()]
        fine_offsets_s = coarse_offset_s + np.arange(
            -_SEARCH_STEP_S, _SEARCH_STEP_S, OFFSET_RESOLUTION_S
        )
        reference = self._reference.slice_time(
            time_s[0] + coarse_offset_s - 5, time_s[-1] + coarse_offset_s + 5
        )
        squared_errors = np.ma.masked_invalid(
            [(resample(reference, time_s + offset_s) - values) ** 2 for offset_s in fine_offsets_s]
        )
        fine_errors = np.sqrt(squared_errors.mean(axis=1).filled(np.inf))
        second_error = errors[np.abs(offsets_s - coarse_offset_s) > _PEAK_RADIUS_S].min(
            initial=np.inf
        )
        is_close = max(fine_errors.min(), errors.min()) < _MAX_RELATIVE_ERROR * np.nanstd(values)
        is_unique = bool(second_error > _MIN_ERROR_RATIO * errors.min())
        return (float(fine_offsets_s[fine_errors.argmin()]), is_unique) if is_close else None


def _compute_rms_errors(reference: Floats, excerpt: Floats) -> Floats:
    """Return the RMS error at each lag; infinite where at most half of `excerpt` overlaps."""
    from scipy.signal import correlate

    reference_mask, excerpt_mask = (
        np.isfinite(values).astype(float) for values in (reference, excerpt)
    )
    reference, excerpt = np.nan_to_num(reference), np.nan_to_num(excerpt)
    overlap_counts = correlate(reference_mask, excerpt_mask)
    squared_errors = correlate(reference**2, excerpt_mask) + correlate(reference_mask, excerpt**2)
    squared_errors = np.maximum(squared_errors - 2 * correlate(reference, excerpt), 0) / np.maximum(
        overlap_counts, 1
    )
    return np.where(overlap_counts > excerpt_mask.sum() / 2, np.sqrt(squared_errors), np.inf)
