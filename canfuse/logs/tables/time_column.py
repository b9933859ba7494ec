"""Selection of a table's time column by name and monotonicity, and the time of each row."""

import re
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from canfuse.arrays import Floats, Ints
from canfuse.errors import InputError
from canfuse.hints import Option
from canfuse.logs.clock import correct_clock
from canfuse.logs.clock_options import ClockOptions, read_clock_options
from canfuse.logs.source import LogSource
from canfuse.logs.tables.cells import to_numbers
from canfuse.logs.tables.dialects import COMMON_ALIASES, GENERIC_DIALECT
from canfuse.logs.tables.grid import SparseColumn
from canfuse.logs.tables.header import TableHeader, is_time_key
from canfuse.logs.tables.layout import normalize_name
from canfuse.logs.tables.times import ParsedTimes, is_corrupt_time, parse_times
from canfuse.logs.timestamps import Timestamps
from canfuse.units import split_unit_suffix

# Columns that identify the signal, ECU or track of a row.
_STREAM_KEY = re.compile(
    r"\w*id|(\w+_)?(name|signal|channel|parameter|sensor|source|ecu|bus|track|object|topic)"
)
# Columns that are row or run counters, not measurements.
_COUNTER_KEY = re.compile(
    r"|(lap|run|trip|session|fragment|segment|file|route|drive|log)(_?\w+)?"
    r"|date|index|n[or]|row|sample|unnamed_0"
)
_MAX_LONG_FORMAT_COLUMN_COUNT = 5
_OTHER_CLOCK_KEY = re.compile(
    r"(gps|device|session|system|local|logger|total|abs\w*)_?time(stamp)?"
)
_SPEED_KEYS = {alias.key for alias in COMMON_ALIASES["speed_mps"]}
_MIN_1_KHZ_ROW_COUNT = 100  # At 1 kHz, a shorter table would last under 0.1 s.
_MAX_SPEED_CHANGE = 5  # In 0.1 s and any unit of speed; 5 km/h would take 1.4 g.


@dataclass(frozen=True)
class TimeColumnReader:
    source: LogSource
    header: TableHeader
    names: list[tuple[str, str]]
    cells: list[SparseColumn]
    row_count: int
    has_decimal_comma: bool
    is_track_table: bool

    def select_column(self) -> tuple[int, ParsedTimes]:
        """Return the index and times of the first time column, unless another scores far higher."""
        default_index = self.header.time_column_index
        if self.source.is_legacy or self.header.dialect != GENERIC_DIALECT:
            return default_index, self.parse_column(default_index)
        candidates = [default_index] + [
            index
            for index, (name, _) in enumerate(self.names)
            if index != default_index
            and (
                is_time_key(normalize_name(name))
                or _OTHER_CLOCK_KEY.fullmatch(normalize_name(name))
            )
        ]
        for index in candidates:  # Stating a clock's unit selects it.
            if normalize_name(self.names[index][0]) in self.source.stated_units:
                times = self.parse_column(index)
                if index == default_index or _score_clock(times.time_s) > 0.8:
                    return index, times
        parsed_times = {}
        for index in candidates:
            with suppress(InputError):
                parsed_times[index] = self.parse_column(index)
            if (
                default_index in parsed_times
                and _score_clock(parsed_times[default_index].time_s) > 0.95
            ):
                return default_index, parsed_times[default_index]
        scores = {index: _score_clock(times.time_s) for index, times in parsed_times.items()}
        if default_index not in scores:  # Its unit may be all that is missing.
            scores[default_index] = _score_clock(self._parse_numbers(default_index))
        best_index = max(scores, key=scores.__getitem__)
        if scores[best_index] < scores[default_index] + 0.2:
            return default_index, parsed_times.get(default_index) or self.parse_column(
                default_index
            )
        default_name = self.names[default_index][0]
        self.source.add_warning(
            t"its '{default_name}' column repeats or goes back, so '{self.names[best_index][0]}' "
            t"is the clock. {Option('unit', f'{default_name}=s')} selects the former."
        )
        return best_index, parsed_times[best_index]

    def parse_column(self, index: int) -> ParsedTimes:
        name, unit = self.names[index]
        unit = self.header.dialect.time_unit or unit or normalize_name(name).rpartition("_")[2]
        text = self.cells[index].to_dense(self.row_count)
        # A `Date` column goes with a `Time` column that has only the time of day.
        date_index = self.header.find_column("date")
        if date_index is not None and text.str.contains(r"^\s*\d+:").any():
            text = self.cells[date_index].to_dense(self.row_count) + " " + text
        return parse_times(
            self.source, name, text, unit, self._read_options(index), self.has_decimal_comma
        )

    def correct_times(self, index: int, times: ParsedTimes) -> Floats:
        """Return the time of each row, NaN where it has none."""
        options, time_s = self._read_options(index), times.time_s.copy()
        time_s[is_corrupt_time(time_s)] = np.nan
        if (lap_key := self.header.dialect.lap_column) and not options.rate_hz:
            laps = self.cells[self.header.layout.keys.index(lap_key)].to_dense(self.row_count)
            _join_laps(self.source, time_s, laps.rle_id().to_numpy())
        rows = np.flatnonzero(np.isfinite(time_s))
        first_line = self.header.layout.header_line_index + 2
        timestamps = Timestamps(
            time_s[rows],
            lambda: iter([self._compute_stream_keys()[rows]]),
            lambda row: [column.get_cell(int(rows[row])) for column in self.cells],
            lambda row: f"line {first_line + rows[row]}",
            is_track_table=self.is_track_table,
            is_time_of_day=times.is_time_of_day or self.header.dialect.is_time_of_day,
            has_local_dates=times.has_local_dates,
        )
        correct_clock(self.source, timestamps, options)
        if times.is_unit_assumed and not (self.source.is_legacy or options.rate_hz):
            self._validate_assumed_seconds(index, timestamps.time_s, options)
        time_s[rows] = timestamps.time_s
        return time_s

    def _read_options(self, index: int) -> ClockOptions:
        return read_clock_options(self.source, self.names[index][0])

    def _parse_numbers(self, index: int) -> Floats:
        numbers, _ = to_numbers(self.cells[index].text, decimal_comma=self.has_decimal_comma)
        return numbers.to_numpy()

    def _compute_stream_keys(self) -> Ints:
        """Return a key per row: a hash of its identifier cells and its first non-empty column."""
        keys = np.zeros(self.row_count, np.uint64)
        first_columns = np.zeros(self.row_count, np.int64)
        is_narrow = len(self.names) <= _MAX_LONG_FORMAT_COLUMN_COUNT
        for index in reversed(range(len(self.names))):
            name, column = normalize_name(self.names[index][0]), self.cells[index]
            if (
                is_time_key(name)
                or index == self.header.time_column_index
                or _COUNTER_KEY.fullmatch(name)
            ):
                continue
            has_words = is_narrow and column.text.head(10).str.contains(r"^\s*\p{L}").all()
            if not (has_words or _STREAM_KEY.fullmatch(name)):
                first_columns[column.read_all_rows()] = index
            elif column.text.n_unique() < 0.75 * len(column.text):  # Otherwise it numbers the rows.
                keys[column.rows] += column.text.hash(index).to_numpy()
        return keys.view(np.int64) + first_columns

    def _validate_assumed_seconds(self, index: int, time_s: Floats, options: ClockOptions) -> None:
        """Raise InputError if steps of 1 may be seconds at 1 Hz or milliseconds at 1 kHz."""
        steps_s = np.diff(time_s)
        if len(time_s) < _MIN_1_KHZ_ROW_COUNT or np.median(steps_s) != 1 or (time_s % 1).any():
            return
        for column_index, (name, _) in enumerate(self.names):
            if split_unit_suffix(normalize_name(name))[0] in _SPEED_KEYS:
                speeds = self._parse_numbers(column_index)
                speeds = speeds[np.isfinite(speeds)]
                windows = np.array_split(speeds, max(len(speeds) // _MIN_1_KHZ_ROW_COUNT, 1))
                if len(speeds) and np.quantile([*map(np.ptp, windows)], 0.75) > _MAX_SPEED_CHANGE:
                    return
        raise self.source.make_error(
            f"its '{self.names[index][0]}' column counts in steps of 1 from line "
            f"{self.header.layout.header_line_index + 2} on, which may be seconds or milliseconds.",
            hint=t"Import with {options.make_option('s')} or {options.make_option('ms')}.",
        )


def list_text_columns(header: TableHeader) -> set[int]:
    """Return the columns that may time or identify a row, and so must be loaded as text."""
    patterns = (_STREAM_KEY, _OTHER_CLOCK_KEY)
    keys, dialect = header.layout.keys, header.dialect
    fixed_keys = {keys[header.time_column_index], "date", dialect.lap_column}
    fixed_keys |= {*dialect.image_columns, *(dialect.long_format_columns or ())}
    indices = set()
    for index, (name, _) in enumerate(header.names):
        key = normalize_name(name)
        if keys[index] in fixed_keys or is_time_key(key) or any(p.fullmatch(key) for p in patterns):
            indices.add(index)
    return indices


def _join_laps(source: LogSource, time_s: Floats, laps: Ints) -> None:
    """Turn lap times into session times, in place. The timer stands still outside timed laps."""
    rows = np.flatnonzero(np.isfinite(time_s))
    steps_s, is_new_lap = np.diff(time_s[rows]), np.diff(laps[rows]) != 0
    if not (is_running := (steps_s > 0) & ~is_new_lap).any():
        return
    # Rows share the timer's ticks, so the period is a mean over the laps in which it advances.
    lap_indices = np.cumsum(is_new_lap)
    is_timed = (
        (np.bincount(lap_indices, is_running) > 0)[lap_indices] & ~is_new_lap & (steps_s >= 0)
    )
    period_s = float(steps_s[is_timed].mean())
    is_known = is_timed | (is_new_lap & (steps_s > 0))
    if untimed_count := np.count_nonzero(~is_timed & ~is_new_lap & (steps_s == 0)):
        source.add_warning(
            f"{untimed_count:,} row(s) outside the timed laps have no time, and were spaced by "
            f"{1000 * period_s:.1f} ms like the others. Their times are estimates."
        )
    time_s[rows[1:]] = time_s[rows[0]] + np.cumsum(np.where(is_known, steps_s, period_s))


def _score_clock(time_s: Floats) -> float:
    """Return the fraction of rows at which time advances, halved if it ever goes back."""
    steps_s = np.diff(time_s[np.isfinite(time_s)])
    fraction = np.count_nonzero(steps_s > 0) / max(len(time_s) - 1, 1)
    return fraction / 2 if (steps_s < -1).any() else fraction
