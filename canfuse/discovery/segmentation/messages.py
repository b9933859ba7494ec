"""Splitting one message into the fields that may carry measurements or states."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from canfuse.discovery.segmentation.boundaries import find_segments
from canfuse.discovery.segmentation.fields import BitRange, Field, Page, Payloads, select_frames
from canfuse.discovery.segmentation.framing import find_checksum_bits, find_multiplexer, is_counter
from canfuse.logs.frames import Frames, MessageKey

_MIN_FRAME_COUNT = 12
_FRAMING_RUN_COUNT = 8
_FRAMING_RUN_LENGTH = 256
_MIN_MAGNITUDE_LENGTH = 5


def segment_message(key: MessageKey, frames: Frames) -> list[Field]:
    """Return the fields of `frames`, without counters, checksums and constants.

    The fields of each page of a multiplexed message follow those of the whole message.
    """
    fields = []
    length_counts = np.bincount(frames.length)
    min_count = max(_MIN_FRAME_COUNT, len(frames) / 20)
    for length in np.flatnonzero(length_counts[1:] >= min_count) + 1:
        template = Field(key, int(length), BitRange(0, 0))
        _, payloads = select_frames(frames, template.frame_length, None)
        sample = _sample_runs(payloads)
        excluded_bits = find_checksum_bits(sample)
        whole_fields = _find_fields(template, payloads, excluded_bits)
        if not (multiplexer := find_multiplexer(sample, excluded_bits)):
            fields += whole_fields
            continue
        fields += [field for field in whole_fields if _is_on_all_pages(field, multiplexer, sample)]
        values = multiplexer.extract_values(payloads)
        for value in np.flatnonzero(np.bincount(values) >= _MIN_FRAME_COUNT).tolist():
            fields += _find_fields(
                replace(template, page=Page(multiplexer, value)),
                payloads[values == value],
                excluded_bits | set(multiplexer.bits),
            )
    return fields


def _is_on_all_pages(field: Field, multiplexer: BitRange, payloads: Payloads) -> bool:
    """Return whether `field` is about as steady from frame to frame as within each page."""
    values = field.extract_values(payloads)
    grouped = values[np.argsort(multiplexer.extract_values(payloads), kind="stable")]
    return bool(np.abs(np.diff(values)).mean() <= 1.5 * np.abs(np.diff(grouped)).mean())


def _sample_runs(payloads: Payloads) -> Payloads:
    """Return evenly spaced runs of consecutive frames."""
    if len(payloads) <= _FRAMING_RUN_COUNT * _FRAMING_RUN_LENGTH:
        return payloads
    starts = np.linspace(0, len(payloads) - _FRAMING_RUN_LENGTH, _FRAMING_RUN_COUNT).astype(int)
    return payloads[(starts[:, None] + np.arange(_FRAMING_RUN_LENGTH)).ravel()]


def _find_fields(template: Field, payloads: Payloads, excluded_bits: set[int]) -> list[Field]:
    sample = _sample_runs(payloads)
    fields = [
        replace(template, bit_range=segment.bit_range, is_signed=segment.is_signed)
        for segment in find_segments(payloads, excluded_bits)
        if not is_counter(segment.bit_range.extract_values(sample), segment.bit_range.length)
    ]
    return [*fields, *_find_sign_bits(fields, payloads)]


def _find_sign_bits(fields: list[Field], payloads: Payloads) -> Iterator[Field]:
    """Yield each magnitude with each flag that flips only while that magnitude is near zero."""
    flip_rows = {
        field.bit_range.lsb: np.flatnonzero(np.diff(field.extract_values(payloads)))
        for field in fields
        if field.bit_range.length == 1
    }
    for field in fields if flip_rows else ():
        if field.is_signed or field.bit_range.length < _MIN_MAGNITUDE_LENGTH:
            continue
        values = field.extract_values(payloads)
        if values.min() > values.max() / 16:
            continue
        max_step = 2 + 2 * int(np.abs(np.diff(values)).max())
        for bit, rows in flip_rows.items():
            crossing_steps = values[rows] + values[rows + 1]
            if crossing_steps.max() <= max_step and np.median(crossing_steps) < values.max() / 8:
                yield replace(field, sign_bit=bit)
