"""Scan My Tesla's raw log: three hex digits of id and the payload, without timestamp or DLC."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from canfuse.arrays import Floats, Ints
from canfuse.logs.frames import Frames
from canfuse.logs.readers.text import LINE, FrameHeader, TextFormat, read_text_frames
from canfuse.logs.source import LogSource

# Periods of cyclic Model 3/Y messages. Each has a counter in the low nibble of byte 1.
_CLOCK_PERIODS_S = {0x129: 0.01, 0x118: 0.01, 0x257: 0.02}
_COUNTER_MODULUS = 16
_FRAME = re.compile(r"[0-7][0-9A-F]{2}(?:[0-9A-F]{2}){1,8}", re.IGNORECASE)
_FILTER = re.compile(r"STF(?:AP|PA) ?([0-9A-F]{3}),", re.IGNORECASE)
_MIN_UNLISTED_COUNT = 3  # Two concatenated fragments can form an id that does not exist.


def is_raw_log(source: LogSource) -> bool:
    lines = [line.strip() for line in source.head_lines if line.strip() and not _FILTER.match(line)]
    frames = [line for line in lines if _FRAME.fullmatch(line)]
    return len(frames) > len(lines) / 2 and not all(map(str.isdigit, frames))


@dataclass
class _LogStatistics:
    """First-pass statistics. A frame index counts the lines that parse as frames."""

    lengths: dict[int, Counter[int]] = field(default_factory=dict)
    ticks: dict[int, list[tuple[Ints, Ints]]] = field(default_factory=dict)  # Index, counter.
    frame_count: int = 0

    def add(self, frames: Frames) -> None:
        for (_, can_id), rows in frames.group_by_message():
            self.lengths.setdefault(can_id, Counter()).update(frames.length[rows].tolist())
            if can_id in _CLOCK_PERIODS_S and len(complete_rows := rows[frames.length[rows] == 8]):
                tick = (self.frame_count + complete_rows, frames.data[complete_rows, 1].astype(int))
                self.ticks.setdefault(can_id, []).append(tick)
        self.frame_count += len(frames)

    def compute_modal_lengths(self, filter_ids: set[int]) -> Ints:
        """Return the most frequent payload length by id, or -1. Fragments are shorter and rarer."""
        modal_lengths = np.full(0x800, -1)
        for can_id, lengths in self.lengths.items():
            count, length = max((count, length) for length, count in lengths.items())
            if can_id in filter_ids or count >= _MIN_UNLISTED_COUNT or not filter_ids:
                modal_lengths[can_id] = length
        return modal_lengths

    def estimate_clock(self, source: LogSource) -> tuple[int, Ints, Floats]:
        """Return the clock message's id, and frame indices with times that span the whole log."""
        for can_id, period_s in _CLOCK_PERIODS_S.items():
            if can_id not in self.ticks:
                continue
            frame_indices, counters = map(np.concatenate, zip(*self.ticks[can_id], strict=True))
            steps = np.diff(counters) % _COUNTER_MODULUS
            if len(steps) and np.mean(steps == 1) > 0.5:
                time_s = period_s * np.append(0, np.cumsum(steps))
                frame_period_s = time_s[-1] / (frame_indices[-1] - frame_indices[0])
                end_s = time_s[-1] + (self.frame_count - frame_indices[-1]) * frame_period_s
                time_s = np.array([-(frame_indices[0] + 1) * frame_period_s, *time_s, end_s])
                return (
                    can_id,
                    np.array([-1, *frame_indices, self.frame_count]),
                    time_s + frame_indices[0] * frame_period_s,
                )
        raise source.make_error(
            "a Scan My Tesla raw log has no timestamps, and this one lacks the Model 3/Y messages "
            "from which they are reconstructed.",
            hint="Record on a tab that shows steering or speed, or as CSV.",
        )


def read_raw_log(source: LogSource) -> Iterator[Frames]:
    text_format = TextFormat(
        _split_fields, _parse_header, ~LINE.str.contains(r"^\s*[0-9A-Fa-f]+\s*$")
    )
    statistics = _LogStatistics()
    for frames in read_text_frames(LogSource(source.path), text_format):
        statistics.add(frames)
    can_id, frame_indices, time_s = statistics.estimate_clock(source)
    modal_lengths = statistics.compute_modal_lengths(
        {int(text, 16) for text in _FILTER.findall(source.head_text)}
    )
    overflow_count = sum(
        block.count(b"BUFFER FULL") for block in LogSource(source.path).iter_blocks()
    )
    source.add_warning(
        f"it has no timestamps, so time is estimated from the counter of message {can_id:03X}."
        + f" Time lost at {overflow_count} overflow(s) of the adapter is not counted."
        * bool(overflow_count)
    )
    start_index, valid_count = 0, 0
    unreported_source = LogSource(source.path, source.progress)
    for frames in read_text_frames(unreported_source, text_format):
        rows = np.flatnonzero(frames.length == modal_lengths[frames.can_id])
        if len(rows):
            frame_time_s = np.interp(start_index + rows, frame_indices, time_s).round(6) + 0.0
            yield replace(frames.select_rows(rows), time_s=frame_time_s)
        start_index, valid_count = start_index + len(frames), valid_count + len(rows)
    if fragment_count := start_index - valid_count + unreported_source.invalid_line_count:
        source.add_warning(f"{fragment_count:,} fragment(s) of frames were skipped.")


def _split_fields(lines: pl.LazyFrame) -> pl.LazyFrame:
    line = LINE.str.strip_chars()
    return lines.select(header=line.str.slice(0, 3), hex=line.str.slice(3), time_s=0.0)


def _parse_header(text: str) -> FrameHeader | None:
    return (
        FrameHeader("can0", int(text, 16)) if _FRAME.fullmatch(f"{text}00") and text[2:] else None
    )
