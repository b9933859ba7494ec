"""Inference of the time unit of a text frame log from its names and its message periods."""

import math
import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from canfuse.arrays import Floats, Ints
from canfuse.logs.frames import MAX_STANDARD_ID
from canfuse.logs.tables.times import infer_unix_unit_s
from canfuse.logs.text_frames.payload import is_majority

UNITS_S = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_UNIT_WORDS = {
    "ms": r"ms|msecs?|millis\w*",
    "us": r"[uμµ]s|usecs?|micros\w*",
    "ns": r"ns|nanos\w*",
    "s": r"s|secs?|seconds?",
}
# The period of a log's fastest id. Cyclic messages repeat every 1 ms at most. A whole bus has an id
# of 100 ms or less, while a filtered log or a poll may be slow.
_MIN_PERIOD_S, _MAX_BUS_PERIOD_S, _MAX_PERIOD_S = 0.0008, 0.25, 5.5
_MAX_DECIMAL_PERIOD_S = 60
_MIN_BUS_ID_COUNT = 10
_MAX_FRAME_RATE_HZ = 35_000
# The fastest id of most cars repeats every 10 to 40 ms, and a poll is slower.
_MIN_TYPICAL_PERIOD_S, _MAX_TYPICAL_PERIOD_S = 0.009, 0.045
_STATUS_PERIOD_S = 1.0  # Most buses have several ids with this period.
_MIN_STATUS_ID_COUNT = 2
_ROUND_MANTISSAS = (1, 1.2, 1.25, 1.5, 2, 2.4, 2.5, 3, 4, 5, 6, 7.5, 8, 10)
_PERIOD_TOLERANCE = 0.02  # Relative. A tick of 1/1024 s differs from 1 ms by 2.4%.


def find_stated_unit_s(text: str) -> float | None:
    """Return the time unit that is a word of `text`, such as a column name or a suffix."""
    # A normalized name spells `0.1 ms` as `0_1_ms`.
    quantities = re.findall(r"(?:(0[._,][0-9]+|[1-9][0-9]+)[ _]?)?([^\W\d_]+)", text.lower())
    units_s = (
        float(re.sub("[_,]", ".", multiplier or "1")) * UNITS_S[unit]
        for unit, pattern in _UNIT_WORDS.items()
        for multiplier, word in quantities
        if re.fullmatch(pattern, word)
    )
    return next(units_s, None)


def is_diagnostic_id(can_id: int) -> bool:
    """Return whether `can_id` is that of an OBD-II or UDS request or reply."""
    return 0x700 <= can_id <= MAX_STANDARD_ID or can_id >> 16 in (0x18DA, 0x18DB)


@dataclass(frozen=True)
class SampleTiming:
    """The timestamps of a log's first frames. A stream is one id on one bus."""

    ticks: Floats
    stream_keys: Ints
    decimal_count: int
    is_poll: bool  # All ids are diagnostic, so the logger chose their period.

    def infer_unit_s(self) -> float | None:
        """Return the only one of `UNITS_S` in which the frame rates are those of a CAN bus."""
        if unit_s := self._unix_unit_s:
            return unit_s
        has_deltas = not is_majority(np.diff(self.ticks) >= 0, 0.75)
        if self.decimal_count >= 4 or (self.decimal_count and has_deltas):
            return 1.0  # Four decimals are finer than any CAN timestamp in milliseconds.
        if not self._period:
            return 1.0 if self.decimal_count else None
        units_s = list(filter(self._is_plausible, UNITS_S.values()))
        return units_s[0] if len(units_s) == 1 else None

    def is_confirmed(self, unit_s: float) -> bool:
        """Return whether the periods support `unit_s` over a tick such as 100 us or 1/32768 s."""
        if self.decimal_count or self._unix_unit_s:
            return True
        period_s = self._period * unit_s
        if self.is_poll:
            return period_s >= _MAX_TYPICAL_PERIOD_S
        is_typical = _MIN_TYPICAL_PERIOD_S <= period_s < _MAX_TYPICAL_PERIOD_S
        if self._is_bus:
            periods_s = (unit_s * _compute_median(steps) for steps in self._stream_steps)
            status_count = sum(_is_near(value, _STATUS_PERIOD_S) for value in periods_s)
            return is_typical and status_count >= _MIN_STATUS_ID_COUNT
        # A few slow ids are plausible unless a tenth of the tick would make them typical.
        is_slow = period_s >= 10 * _MAX_TYPICAL_PERIOD_S
        return (is_typical or is_slow) and not self._has_unround_period()

    @cached_property
    def _unix_unit_s(self) -> float | None:
        return infer_unix_unit_s(_compute_median(self.ticks))

    @cached_property
    def _stream_steps(self) -> list[Floats]:
        """The intervals within each stream, for the stream with the most frames first."""
        order = np.argsort(self.stream_keys, kind="stable")
        starts = np.flatnonzero(np.diff(self.stream_keys[order])) + 1
        streams: list[Floats] = np.split(self.ticks[order], starts)
        return sorted(map(np.diff, streams), key=len, reverse=True)

    @property
    def _is_bus(self) -> bool:
        return len(self._stream_steps) >= _MIN_BUS_ID_COUNT

    @cached_property
    def _period(self) -> float:
        """The period of the fastest stream in ticks, or 0 if its time does not advance."""
        steps = self._stream_steps[0]
        # The mean is right for bursts and coarse timestamps, and the median despite pauses.
        max_step = 100 * _compute_median(steps[steps > 0])
        return float(steps[steps >= 0].clip(max=max_step).mean()) if max_step else 0.0

    def _is_plausible(self, unit_s: float) -> bool:
        period_s = self._period * unit_s
        frame_period_s = period_s * (len(self._stream_steps[0]) + 1) / len(self.ticks)
        max_period_s = _MAX_BUS_PERIOD_S if self._is_bus else _MAX_PERIOD_S
        if self.decimal_count and unit_s == 1:
            # Slow ids in seconds are more likely than fractional milliseconds.
            max_period_s = 2 if self._is_bus else _MAX_DECIMAL_PERIOD_S
        is_carried = frame_period_s * _MAX_FRAME_RATE_HZ >= 1
        return is_carried and _MIN_PERIOD_S <= period_s <= max_period_s

    def _has_unround_period(self) -> bool:
        """Return whether the fastest stream is periodic, but not at a round number of ticks."""
        steps = self._stream_steps[0]
        period = _compute_median(steps)
        if period <= 0 or _compute_median(abs(steps - period)) > _PERIOD_TOLERANCE * period:
            return False
        mantissa = 10 ** (math.log10(period) % 1)
        return not any(_is_near(mantissa, nominal) for nominal in _ROUND_MANTISSAS)


def _compute_median(values: Floats) -> float:
    return float(np.median(values)) if len(values) else 0.0


def _is_near(value: float, nominal: float) -> bool:
    return abs(value / nominal - 1) <= _PERIOD_TOLERANCE
