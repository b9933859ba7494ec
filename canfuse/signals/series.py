"""`Signal`, an irregularly sampled time series, and estimators of its sample rate."""

import re
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np

from canfuse.arrays import Bools, Floats, Ints, Numbers

# How a signal is resampled: filtered, held, or filtered after unwrapping.
SignalKind = Literal["measurement", "state", "heading"]

_GAP_PERIODS = 4.5
_MIN_GAP_S = 0.2
_INVALID_VALUE_NAME = re.compile(
    r"sna\b|invalid|error|fault|fehler|init|not.?avail|no.?data|unknown", re.IGNORECASE
)


@dataclass(frozen=True)
class Signal:
    """An immutable time series. `len(signal)` is its sample count.

    Attributes:
        name: The standard name, `MESSAGE.SIGNAL` or the table's column name.
        time_s: Non-decreasing log time of each sample, in seconds.
        values: One value per sample.
        unit: The unit of `values`, or an empty string.
        kind: `measurement`, `state` or `heading`, which selects the resampling method.
        choices: The names of enumerated values.
        gap_s: A longer interval between samples is a gap, and is never interpolated.
        rate_hz: The mean sample rate outside gaps. If `gap_s` is 0, both are estimated from
            `time_s`; a slice keeps its source's.
    """

    name: str
    time_s: Floats
    values: Numbers
    unit: str = ""
    kind: SignalKind = "measurement"
    choices: dict[float, str] = field(default_factory=dict)
    gap_s: float = 0.0
    rate_hz: float = 0.0

    def __post_init__(self) -> None:
        if not self.gap_s:
            object.__setattr__(self, "gap_s", estimate_gap_threshold_s(self.time_s))
            object.__setattr__(self, "rate_hz", estimate_sample_rate_hz(self.time_s, self.gap_s))

    def __len__(self) -> int:
        return len(self.time_s)

    def select_rows(self, rows: Ints | Bools | slice) -> Self:
        """Return the signal with only the samples at `rows` (indices, a mask or a slice)."""
        return replace(self, time_s=self.time_s[rows], values=self.values[rows])

    def slice_time(self, start_s: float, end_s: float) -> Self:
        """Return the signal from log time `start_s` to `end_s`, both inclusive."""
        start = np.searchsorted(self.time_s, start_s)
        return self.select_rows(slice(start, np.searchsorted(self.time_s, end_s, side="right")))

    def sort_by_time(self) -> Self:
        """Return the signal with its samples stably sorted by time."""
        if (self.time_s[1:] >= self.time_s[:-1]).all():
            return self
        return self.select_rows(np.argsort(self.time_s, kind="stable"))

    def format_value_at(self, time_s: float) -> str:
        """Format the latest sample at `time_s` as its name, or value and unit; else `no data`."""
        index = int(np.searchsorted(self.time_s, time_s, side="right")) - 1
        if index < 0 or time_s - self.time_s[index] > self.gap_s:
            return "no data"
        value = float(self.values[index])
        return self.choices.get(value) or f"{round(value, 3):g} {self.unit}".strip()

    def drop_invalid(self) -> Self:
        """Return the signal without non-finite values and sentinels such as `SNA`."""
        is_valid = np.isfinite(self.values)
        sentinels = [
            value for value, name in self.choices.items() if _INVALID_VALUE_NAME.search(name)
        ]
        if sentinels and self.kind != "state":
            is_valid &= ~np.isin(self.values, sentinels)
        return self if is_valid.all() else self.select_rows(is_valid)


def merge_state_codes(signal: Signal, choices: dict[float, str]) -> Signal:
    """Return `signal` with the codes of `choices`, to which its other states are added.

    Earlier codes never change, so a name has one code across a drive's files.
    """
    if not signal.choices:
        return signal
    codes = {name.casefold(): code for code, name in choices.items()}
    values = np.array(signal.values, np.float64)
    for code, name in signal.choices.items():
        new_code = code if choices.get(code) == name else codes.get(name.casefold())
        if new_code is None:
            new_code = max(choices) + 1 if code in choices else code
            choices[new_code] = name
        values[signal.values == code] = new_code
    return replace(signal, values=values, choices=dict(choices))


def find_contiguous_intervals_s(time_s: Floats, max_gap_s: float) -> list[tuple[float, float]]:
    """Return the first and last of each run of sorted `time_s` without gaps over `max_gap_s`."""
    edges = np.flatnonzero(np.diff(time_s, prepend=-np.inf, append=np.inf) > max_gap_s)
    return list(zip(time_s[edges[:-1]].tolist(), time_s[edges[1:] - 1].tolist(), strict=True))


def estimate_gap_threshold_s(time_s: Floats) -> float:
    steps_s = np.diff(time_s)
    steps_s = steps_s[steps_s > 0]
    if not len(steps_s):
        return _MIN_GAP_S
    # The upper quartile, since adapters deliver samples in bursts.
    period_s = float(np.quantile(steps_s, 0.75, method="lower"))
    return max(_GAP_PERIODS * period_s, _MIN_GAP_S)


def estimate_sample_rate_hz(time_s: Floats, gap_s: float | None = None) -> float:
    steps_s = np.diff(time_s)
    steps_s = steps_s[steps_s <= (gap_s or estimate_gap_threshold_s(time_s))]
    return len(steps_s) / total_s if (total_s := float(steps_s.sum())) > 0 else 0.0
