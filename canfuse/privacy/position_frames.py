"""Positions in raw frames, found without a DBC."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from canfuse.arrays import Floats, Image
from canfuse.logs.frames import MessageKey
from canfuse.privacy.coordinates import DEGREES_PER_UNIT
from canfuse.privacy.frame_rule import FrameRule
from canfuse.privacy.motion import Intervals, find_orthogonal_pairs

_MAX_SAMPLE_AGE_S = 1.5
_MAX_PAGE_COUNT = 4
_MAX_ID_DISTANCE = 16  # Between the frames of latitude and longitude.
_MATCH_TOLERANCE_DEG = 0.002
_PAYLOAD_BYTES = 64


class PositionScanner:
    """Keeps each id's latest payload at the ends of `intervals`, and searches their fields."""

    def __init__(
        self, intervals: Intervals, reference_ranges_deg: list[tuple[float, float]]
    ) -> None:
        """`reference_ranges_deg` bounds the known latitude and longitude, or is empty."""
        self._intervals = intervals
        self._reference_ranges_deg = reference_ranges_deg
        self._sample_times_s = np.r_[intervals.start_s, intervals.end_s]
        # By id and multiplexer value (-1 for all frames): the samples' times and payloads.
        self._samples: dict[tuple[MessageKey, int], tuple[Floats, Image]] = {}
        self._last_payloads: dict[MessageKey, Image] = {}

    def add_frames(self, message_key: MessageKey, time_s: Floats, payloads: Image) -> None:
        self._last_payloads[message_key] = payloads[-1].copy()
        if not len(self._intervals):
            return
        self._update_samples((message_key, -1), time_s, payloads)
        first_bytes = payloads[:, 0]
        page_values = np.flatnonzero(np.bincount(first_bytes))
        is_cyclic = np.count_nonzero(first_bytes[1:] != first_bytes[:-1]) > len(first_bytes) / 2
        for value in (
            page_values.tolist() if is_cyclic and len(page_values) <= _MAX_PAGE_COUNT else ()
        ):
            is_page = first_bytes == value
            self._update_samples((message_key, value), time_s[is_page], payloads[is_page])

    def build_rules(self) -> list[FrameRule]:
        fields = {*self._match_speed(), *self._match_reference()}
        byte_indices: dict[MessageKey, set[int]] = {}
        for message_key, start, end in fields:
            byte_indices.setdefault(message_key, set()).update(range(start, end))
        return [
            FrameRule("location", *message_key, byte_indices=tuple(sorted(indices)))
            for message_key, indices in sorted(byte_indices.items())
        ]

    def _update_samples(self, key: tuple[MessageKey, int], time_s: Floats, payloads: Image) -> None:
        sample_count, width = len(self._sample_times_s), payloads.shape[1]
        empty = np.full(sample_count, -np.inf), np.zeros((sample_count, width), np.uint8)
        sampled_s, sampled = self._samples.get(key, empty)
        sampled = np.pad(sampled, ((0, 0), (0, max(width - sampled.shape[1], 0))))
        rows = np.searchsorted(time_s, self._sample_times_s, side="right") - 1
        is_newer = (rows >= 0) & (time_s[rows] > sampled_s)
        sampled_s[is_newer] = time_s[rows[is_newer]]
        sampled[is_newer, :width] = payloads[rows[is_newer]]
        self._samples[key] = sampled_s, sampled

    def _match_speed(self) -> Iterator[tuple[MessageKey, int, int]]:
        """Yield the byte ranges of field pairs whose changes add up to the distance covered.

        Any coordinate of 24 bits or more covers an aligned 16-bit word, whose change modulo
        2**16 is proportional to that of the coordinate.
        """
        fields: list[tuple[MessageKey, int, int]] = []
        slopes: list[Floats] = []
        for (message_key, _), (sampled_s, payloads) in self._samples.items():
            is_fresh = (self._sample_times_s - sampled_s < _MAX_SAMPLE_AGE_S).reshape(2, -1)
            data = payloads.astype(np.uint16)
            for words in (data[:, :-1] << 8 | data[:, 1:], data[:, 1:] << 8 | data[:, :-1]):
                start, end = np.split(words, 2)
                changes = np.where(is_fresh.all(axis=0), (end - start).view(np.int16).T, np.nan)
                # A word that changes by a few counts is too coarse, and one that wraps too fine.
                finite_changes: Floats = np.nan_to_num(changes)
                magnitudes: Floats = np.quantile(abs(finite_changes), 0.9, axis=1)
                for index in np.flatnonzero((magnitudes > 8) & (magnitudes < 20_000)).tolist():
                    fields.append((message_key, max(index - 1, 0), min(index + 3, _PAYLOAD_BYTES)))
                    slopes.append(changes[index] / self._intervals.distance_m)
        for first, second in find_orthogonal_pairs(np.array(slopes)) if slopes else ():
            if _is_related_id_pair(fields[first][0], fields[second][0]):
                yield from (fields[first], fields[second])

    def _match_reference(self) -> Iterator[tuple[MessageKey, int, int]]:
        """Yield the byte ranges of 32-bit fields that equal the known latitude and longitude."""
        if not self._reference_ranges_deg:
            return
        matches: dict[tuple[str, float, int], list[tuple[MessageKey, int, int]]] = {}
        encodings = [("f4", 1.0), *(("i4", scale) for scale in DEGREES_PER_UNIT if scale < 2e-5)]
        for message_key, payload in self._last_payloads.items():
            windows = np.lib.stride_tricks.sliding_window_view(payload, 4).copy()
            for byte_order, (dtype, scale) in product("<>", encodings):
                with np.errstate(all="ignore"):
                    degrees = windows.view(byte_order + dtype)[:, 0].astype(np.float64) * scale
                for axis, (low, high) in enumerate(self._reference_ranges_deg):
                    is_match = (
                        abs(degrees - (low + high) / 2) < (high - low) / 2 + _MATCH_TOLERANCE_DEG
                    )
                    for index in np.flatnonzero(is_match & (abs(degrees) > 0.01)).tolist():
                        key = (byte_order + dtype, scale, axis)
                        matches.setdefault(key, []).append((message_key, index, index + 4))
        for (dtype, scale, axis), fields in matches.items():
            for field, partner in product(fields, matches.get((dtype, scale, 1 - axis), ())):
                if field != partner and _is_related_id_pair(field[0], partner[0]):
                    yield field


def _is_related_id_pair(first: MessageKey, second: MessageKey) -> bool:
    # The low byte of a 29-bit id is usually a source address.
    shift = 8 if first.can_id > 0x7FF and (first.can_id ^ second.can_id) & 0xFF == 0 else 0
    return (
        first.bus == second.bus and abs(first.can_id - second.can_id) >> shift <= _MAX_ID_DISTANCE
    )
