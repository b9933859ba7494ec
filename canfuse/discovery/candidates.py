"""The fields of a log as time series on one grid."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from canfuse.arrays import Bools, Floats, Ints, Numbers
from canfuse.bus.transport import is_diagnostic
from canfuse.discovery.segmentation.fields import Field, Payloads, find_sentinel, select_frames
from canfuse.discovery.segmentation.messages import segment_message
from canfuse.logs.frames import Frames, MessageKey
from canfuse.progress import Progress
from canfuse.signals.series import find_contiguous_intervals_s
from canfuse.threads import map_in_threads

type _SampledFields = list[tuple[Field, Numbers]]

STEP_S = 0.1
_MAX_PERIOD_S = 1.2  # A slower message cannot carry a usable motion signal.
_GAP_PADDING_S = 30.0  # The grid skips the rest of a longer gap.
_MIN_RAW_RANGE = 7
_MIN_AUTOCORRELATION = 0.5
_MAX_STATE_LENGTH = 2
_MAX_STATE_CHANGE_RATE_HZ = 4.0
_MAX_EXTENDED_LENGTH = 24


@dataclass(frozen=True)
class Candidates:
    """The smooth fields and the flags of a log, in raw units, on cells of STEP_S."""

    messages: Mapping[MessageKey, Frames]
    time_s: Floats  # Cell centres. Not uniform across long gaps.
    is_logged: Bools
    fields: list[Field]
    values: NDArray[np.float32]  # (fields, cells): the mean over each cell.
    flag_fields: list[Field]
    flags: Bools  # (flag fields, cells)

    def get_values(self, indices: int | list[int]) -> Floats:
        return self.values[indices].astype(np.float64)

    def read_payloads(self, field: Field) -> tuple[Floats, Payloads]:
        return select_frames(self.messages[field.key], field.frame_length, field.page)

    def list_constant_high_bits(self, field: Field) -> list[int]:
        """Return the values of the constant bits above `field`, which may belong to it."""
        _, payloads = self.read_payloads(field)
        values = []
        for significance in range(field.bit_range.length, _MAX_EXTENDED_LENGTH):
            byte_index, bit = divmod(field.bit_range.get_bit(significance), 8)
            if not 0 <= byte_index < field.frame_length:
                break
            if np.ptp(column := payloads[:, byte_index] >> bit & 1):
                break
            values.append(int(column[0]))
        return values

    def list_natural_zeros(self, index: int) -> list[int]:
        """Return the values at which field `index` reads 0, with each count of its high bits."""
        field, zeros = self.fields[index], [0]
        high_bits = [] if field.is_signed else self.list_constant_high_bits(field)
        for significance, value in enumerate(high_bits, field.bit_range.length):
            if value and significance < 16:
                zeros.append(zeros[-1] - (1 << significance))
        return zeros


def build_candidates(messages: Mapping[MessageKey, Frames], progress: Progress) -> Candidates:
    """Segment each broadcast message, and keep the fields that could describe the vehicle."""
    messages = {
        key: frames
        for key, frames in messages.items()
        if not is_diagnostic(key.can_id)
        and len(frames) > 1
        and np.quantile(np.diff(frames.time_s[:1000]), 0.75) < _MAX_PERIOD_S
    }
    time_s, is_logged = _build_grid(messages)
    edges_s = np.append(time_s, time_s[-1:] + STEP_S) - STEP_S / 2
    progress.start_stage("Segmenting messages", len(messages))

    def sample_message(key: MessageKey) -> tuple[_SampledFields, _SampledFields]:
        progress.add_progress()
        return _sample_message(key, messages[key], edges_s)

    results = map_in_threads(sample_message, messages)
    rows = [pair for message_rows, _ in results for pair in message_rows]
    flags = [pair for _, message_flags in results for pair in message_flags]
    return Candidates(
        messages,
        time_s,
        is_logged,
        [field for field, _ in rows],
        np.array([row for _, row in rows], np.float32).reshape(len(rows), len(time_s)),
        [field for field, _ in flags],
        np.array([flag for _, flag in flags], bool).reshape(len(flags), len(time_s)),
    )


def _sample_message(
    key: MessageKey, frames: Frames, edges_s: Floats
) -> tuple[_SampledFields, _SampledFields]:
    """Return the smooth fields and the flags of one message, on the cells between `edges_s`."""
    rows: _SampledFields = []
    flags: _SampledFields = []
    unmultiplexed_bits: set[int] = set()
    groups = groupby(segment_message(key, frames), lambda field: (field.frame_length, field.page))
    for (length, page), group in groups:
        frame_time_s, payloads = select_frames(frames, length, page)
        averager = _CellAverager(frame_time_s, edges_s)
        for field in group:
            if field.bit_range.length <= _MAX_STATE_LENGTH:
                flags += _sample_flags(field, payloads[averager.rows[1:]])
            elif field.bit_range.start_bit in unmultiplexed_bits and page:
                continue
            elif (row := _sample_field(field, payloads, averager)) is not None:
                unmultiplexed_bits.update(() if page else field.bit_range.bits)
                rows.append((field, row))
    return rows, flags


def _build_grid(messages: Mapping[MessageKey, Frames]) -> tuple[Floats, Bools]:
    """Return cell centres that cover the frames, and whether each has frames near it."""
    if not messages:
        return np.empty(0), np.empty(0, bool)
    intervals_s = np.array(
        sorted(
            interval_s
            for frames in messages.values()
            for interval_s in find_contiguous_intervals_s(frames.time_s, _MAX_PERIOD_S)
        )
    )
    starts_s, ends_s = intervals_s[:, 0], np.maximum.accumulate(intervals_s[:, 1])
    breaks = np.flatnonzero(starts_s[1:] > ends_s[:-1] + _GAP_PADDING_S + 1)
    run_ends_s = np.append(ends_s[breaks] + _GAP_PADDING_S, ends_s[-1] + STEP_S)
    runs_s = zip(starts_s[np.append(0, breaks + 1)], run_ends_s, strict=True)
    time_s = np.concatenate(
        [start_s + np.arange(0, end_s - start_s, STEP_S) for start_s, end_s in runs_s]
    )
    return time_s, time_s <= ends_s[np.searchsorted(starts_s, time_s, side="right") - 1]


class _CellAverager:
    """Means of a message's linearly interpolated values between `edges_s`."""

    def __init__(self, time_s: Floats, edges_s: Floats) -> None:
        self.time_s = time_s
        self.rows: Ints = np.maximum(np.searchsorted(time_s, edges_s, side="right") - 1, 0)
        self._steps_s = np.diff(time_s, append=np.inf)
        self._elapsed_s = edges_s - time_s[self.rows]
        self._fractions = np.maximum(self._elapsed_s, 0) / np.maximum(
            self._steps_s[self.rows], 1e-9
        )
        self._widths_s = np.diff(edges_s)

    def compute_means(self, values: Floats) -> Floats:
        areas = np.append(0, np.cumsum(self._steps_s[:-1] * (values[1:] + values[:-1]) / 2))
        previous, following = values[self.rows], values.take(self.rows + 1, mode="clip")
        partial_means = previous + (following - previous) * self._fractions / 2
        return np.diff(areas[self.rows] + self._elapsed_s * partial_means) / self._widths_s


def _sample_field(
    field: Field, payloads: Payloads, averager: _CellAverager
) -> NDArray[np.float32] | None:
    """Return the cell means of `field`, or None if it is almost constant or is noise."""
    raw = field.extract_values(payloads)
    values = raw.astype(np.float64)
    if (sentinel := find_sentinel(raw, field.bit_range.length)) is not None:
        is_valid = raw != sentinel
        values = np.interp(averager.time_s, averager.time_s[is_valid], values[is_valid])
    if np.ptp(values) < _MIN_RAW_RANGE:
        return None
    means = averager.compute_means(values)
    is_smooth = np.diff(means).var() < 2 * (1 - _MIN_AUTOCORRELATION) * means.var()
    return means.astype(np.float32) if is_smooth else None


def _sample_flags(field: Field, payloads: Payloads) -> list[tuple[Field, Bools]]:
    """Return each bit of `field` that changes, but slowly enough to be a state."""
    flags = []
    for bit in field.bit_range.bits:
        flag_field = replace(field, bit_range=replace(field.bit_range, lsb=bit, length=1))
        flag = flag_field.extract_values(payloads).astype(bool)
        is_changed: Bools = flag[1:] != flag[:-1]
        if 0 < float(is_changed.mean()) < _MAX_STATE_CHANGE_RATE_HZ * STEP_S:
            flags.append((flag_field, flag))
    return flags
