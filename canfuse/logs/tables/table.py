"""`SignalTable`, the output of every reader of signals."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from canfuse.arrays import Floats
from canfuse.logs.clock import correct_clock
from canfuse.logs.clock_options import read_clock_options, validate_fixed_time_unit
from canfuse.logs.source import LogSource
from canfuse.logs.tables.dialects import Dialect
from canfuse.logs.tables.layout import normalize_name
from canfuse.logs.tables.times import is_corrupt_time
from canfuse.logs.timestamps import Timestamps

MAX_STATE_COUNT = 64  # A column with more distinct words is free text.
MAX_SAMPLE_VALUE = 1e38  # Loggers write the float32 maximum for a missing sample.


@dataclass(frozen=True)
class Column:
    name: str
    unit: str
    time_s: Floats
    values: Floats
    choices: dict[float, str] = field(default_factory=dict)


@dataclass(frozen=True)
class SignalTable:
    dialect: Dialect
    columns: Iterable[Column]  # Iterate once: a large table loads one column at a time.
    images: dict[str, float] = field(default_factory=dict)  # Time by image name.
    estimated_names: Collection[str] = ()  # Columns that an export of canfuse marks as estimated.


def build_columns(
    time_s: Floats,
    values_by_name: Mapping[str, Floats],
    units: Mapping[str, str],
    stated_units: Mapping[str, str],
) -> list[Column]:
    """Return a column of the valid samples of each array that has any."""
    columns = (
        build_column(name, units.get(name, ""), time_s, values, stated_units)
        for name, values in values_by_name.items()
    )
    return list(filter(None, columns))


def build_column(
    name: str, unit: str, time_s: Floats, values: Floats, stated_units: Mapping[str, str]
) -> Column | None:
    """Return the valid samples, or None if there are none. A stated unit replaces `unit`."""
    is_valid = np.isfinite(time_s) & (np.abs(values) < MAX_SAMPLE_VALUE)
    if not is_valid.all():
        time_s, values = time_s[is_valid], values[is_valid]
    unit = stated_units.get(normalize_name(name), unit)
    return Column(name, unit, time_s, values) if len(values) else None


def correct_record_times(
    source: LogSource, time_s: Floats, noun: str, *, is_time_of_day: bool = False
) -> Floats:
    """Return the corrected times of one stream of records, with NaN for invalid ones.

    `noun` names a record in messages. The format defines the time unit.
    """
    validate_fixed_time_unit(source)
    rows = np.flatnonzero(np.isfinite(time_s))
    rows = rows[~is_corrupt_time(time_s[rows])]
    if invalid_count := len(time_s) - len(rows):
        source.add_warning(f"{invalid_count:,} {noun}(s) without a valid time were skipped.")
    timestamps = Timestamps(
        time_s[rows],
        lambda: iter([np.zeros(len(rows), np.int64)]),
        lambda row: time_s[rows[row]],
        lambda row: f"{noun} {rows[row] + 1:,}",
        is_time_of_day=is_time_of_day,
    )
    correct_clock(source, timestamps, read_clock_options(source))
    corrected_s = np.full(len(time_s), np.nan)
    corrected_s[rows] = timestamps.time_s
    return corrected_s
