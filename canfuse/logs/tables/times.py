"""Parsing of timestamp cells: numbers, times of day and dates."""

from typing import NamedTuple

import numpy as np
import polars as pl

from canfuse.arrays import Bools, Floats
from canfuse.logs.clock_options import ClockOptions
from canfuse.logs.source import LogSource
from canfuse.logs.tables.cells import to_numbers
from canfuse.logs.tables.dates import find_zone_offset_s, parse_epoch_days
from canfuse.units import get_conversion_factor

_DAY_S = 86_400
_MAX_ZONE_COUNT = 8
MAX_TIME_S = 1e10  # In Unix time, the year 2286.
CLOCK_JUMP_S = 7 * _DAY_S  # A longer step is taken as a clock change.
_TIME_OF_DAY = (
    r"(?P<h>[0-9]{1,3}):(?P<m>[0-9]{2}):(?P<s>[0-9]{2}(?:[.,][0-9]+|:[0-9]{3})?)\s*"
    r"(?:(?P<half>[ap])\.? ?m\b\.?)?"
)
_SHORT_TIME = r"^([0-9]{1,4}):([0-9]{2}(?:[.,][0-9]+)?)$"
_UTC_OFFSET = r"(?P<zone>[+-][0-9]{2}(?::?[0-9]{2})?)"
_ZONE_NAME = r"\(?\[?(?P<name>[a-z]{2,5}|[a-z_]+(?:/[a-z_-]+)+)\]?\)?"
# Java writes the year last: Sat May 04 10:15:30 GMT+02:00 2024.
_DATE_TIME = (
    rf"^(?P<date>.*?)[\s,_]*{_TIME_OF_DAY}\s*(?P<utc>z|utc|gmt)?\s*{_UTC_OFFSET}?"
    rf"(?:\s*{_ZONE_NAME})?(?P<year>\s*[0-9]{{4}})?$"
)
_LEADING_HALVES = {"am": "上午|午前|오전", "pm": "下午|午後|오후"}


class ParsedTimes(NamedTuple):
    time_s: Floats  # NaN where a cell does not parse.
    is_time_of_day: bool = False
    has_local_dates: bool = False  # They do not show a change of daylight saving time.
    is_unit_assumed: bool = False


def parse_times(
    source: LogSource,
    name: str,
    text: pl.Series,
    unit: str,
    options: ClockOptions,
    has_decimal_comma: bool,
) -> ParsedTimes:
    """Return the timestamps of the column `name` as written, in seconds."""
    numbers, non_numeric = to_numbers(text, decimal_comma=has_decimal_comma)
    if non_numeric.count() > numbers.count():
        if options.unit_s:
            source.add_warning(
                f"its '{name}' column is not numeric, so its stated unit has no effect."
            )
        return parse_date_times(
            source, name, _expand_short_times(source, name, non_numeric, options), options
        )
    values = numbers.set(numbers.abs().gt(1e20).fill_null(False), None).to_numpy()
    finite_values = values[np.isfinite(values)]
    unit_s = options.unit_s or get_conversion_factor(unit, "s")
    if not source.is_legacy and (
        options.notation == "hhmmss" or (not unit_s and _is_hhmmss(finite_values))
    ):
        return ParsedTimes(convert_hhmmss_s(values), is_time_of_day=True)
    is_unit_assumed = not unit_s
    unit_s = unit_s or (
        1.0
        if options.rate_hz and not infer_unix_unit_s(np.nanmax(values, initial=0))
        else _infer_unit_s(finite_values)
    )
    if unit_s is None:
        raise source.make_error(
            f"the unit of its '{name}' column is not stated.",
            hint=t"Import with {options.make_option('s')}, or with ms, min or days instead of s.",
        )
    ticks_per_s = round(1 / unit_s, 3)
    time_s = values / ticks_per_s if unit_s < 1 and ticks_per_s.is_integer() else values * unit_s
    is_unit_assumed &= not (len(finite_values) and infer_unix_unit_s(finite_values[0]))
    return ParsedTimes(time_s, is_unit_assumed=is_unit_assumed)


def convert_hhmmss_s(values: Floats) -> Floats:
    return values // 10_000 * 3600 + values // 100 % 100 * 60 + values % 100


def _is_hhmmss(values: Floats) -> bool:
    """Return whether these are NMEA times, which step from 101559 to 101600 in one period."""
    is_valid = (values >= 0) & (values < 240_000) & (values % 100 < 60) & (values % 10_000 < 6000)
    if len(values) < 3 or not is_valid.all():
        return False
    steps_s = np.diff(convert_hhmmss_s(values)) % _DAY_S
    is_new_minute = np.diff(values // 100) != 0
    inner_steps_s = steps_s[~is_new_minute & (steps_s > 0)]
    if not len(inner_steps_s) or is_new_minute.sum() < (1 if values[0] >= 100 else 2):
        return False
    return bool(np.median(steps_s[is_new_minute]) <= 2 * np.median(inner_steps_s) <= 20)


def _expand_short_times(
    source: LogSource, name: str, text: pl.Series, options: ClockOptions
) -> pl.Series:
    """Rewrite `mm:ss.f`, as spreadsheets show a time, as `h:mm:ss.f`."""
    is_short = text.str.contains(_SHORT_TIME).fill_null(False)
    if source.is_legacy or is_short.sum() <= text.count() / 2:
        return text
    if options.notation == "hh:mm":
        return (text + ":00").zip_with(is_short, text)
    if options.notation != "mm:ss" and not text.filter(is_short).str.contains("[.,]").any():
        raise source.make_error(
            f"'{text.filter(is_short)[0]}' in its '{name}' column may be minutes and seconds, or "
            "hours and minutes.",
            hint=t"Import with {options.make_option('mm:ss')} or {options.make_option('hh:mm')}.",
        )
    parts = text.str.extract_groups(_SHORT_TIME).struct.unnest()
    minutes = pl.col("1").cast(pl.Int64)
    expanded = pl.format(
        "{}:{}:{}", minutes // 60, (minutes % 60).cast(pl.String).str.zfill(2), "2"
    )
    return parts.select(expanded).to_series().zip_with(is_short, text)


def is_corrupt_time(time_s: Floats) -> Bools:
    """Mask the times beyond `MAX_TIME_S`, and rare outliers between two close neighbours."""
    if np.abs(time_s).max(initial=0) < MAX_TIME_S and not (len(time_s) and np.ptp(time_s) > _DAY_S):
        return np.zeros(len(time_s), bool)
    is_corrupt = np.abs(time_s) >= MAX_TIME_S
    rows = np.flatnonzero(np.abs(time_s) < MAX_TIME_S)
    before_s, current_s, after_s = time_s[rows[:-2]], time_s[rows[1:-1]], time_s[rows[2:]]
    outlier_rows = rows[1:-1][
        (np.abs(current_s - before_s) > _DAY_S) & (np.abs(after_s - before_s) < 60)
    ]
    # Frequent outliers indicate unsorted rows instead.
    is_corrupt[outlier_rows] = len(outlier_rows) <= max(len(rows) / 100, 2)
    return is_corrupt


def infer_unix_unit_s(value: float) -> float | None:
    """Return the unit in which `value` is a Unix time from 1989 to 2096, or None."""
    return next((unit_s for unit_s in (1.0, 1e-3, 1e-6, 1e-9) if 6e8 < value * unit_s < 4e9), None)


def compute_date_origin_s(first_s: float) -> int:
    """Return the origin for a file with a start date: 0, unless `first_s` is a Unix time."""
    return int(first_s) if infer_unix_unit_s(first_s) == 1 else 0


def _infer_unit_s(values: Floats) -> float | None:
    if len(values) and (unit_s := infer_unix_unit_s(float(np.median(values)))):
        return unit_s
    if len(values) < 2:
        return 1.0
    steps = np.abs(np.diff(values))
    if 30_000 < values[0] < 60_000 and 0 < np.median(steps) < 5e-4 and np.ptp(values) < 1:
        return None  # A spreadsheet's serial date, in days.
    # Samples are at most a few seconds apart. Repeating integers may be milliseconds.
    has_repeated_integers = (values == np.rint(values)).all() and np.mean(steps == 0) > 0.1
    return 1.0 if np.median(steps) < 2 and not has_repeated_integers else None


def parse_date_times(
    source: LogSource, name: str, text: pl.Series, options: ClockOptions | None = None
) -> ParsedTimes:
    """Parse lower-case cells that hold a time of day, with a date and a zone or without."""
    for half, words in _LEADING_HALVES.items():
        text = text.str.replace(rf"(?:{words})\s*([0-9:.]+)", f" $1 {half}")
    parts = text.str.extract_groups(_DATE_TIME).struct.unnest()
    year = (" " + pl.col("year")).fill_null("")
    hour = pl.col("h").cast(pl.Int64)
    zone = pl.col("zone").str.replace(":", "").str.pad_end(5, "0").cast(pl.Int64)
    zone_s = zone.sign() * (zone.abs() // 100 * 3600 + zone.abs() % 100 * 60)
    afternoon = 12 * (pl.col("half") == "p").cast(pl.Int64)
    parts = parts.select(
        "name",
        date=pl.col("date").str.replace(r"([0-9])\s*t$", "$1") + year,
        zone_s=zone_s.fill_null(pl.when(pl.col("utc").is_not_null()).then(0)),
        clock_s=pl.when(pl.col("half").is_null()).then(hour).otherwise(hour % 12 + afternoon) * 3600
        + pl.col("m").cast(pl.Int64) * 60
        + pl.col("s").str.replace("[,:]", ".").cast(pl.Float64),
    )
    dates = parts["date"].drop_nulls().unique(maintain_order=True)
    if dates.is_empty():
        raise source.make_error(
            f"'{text.drop_nulls()[0][:40]}' in its '{name}' column is not a time.",
            hint="Write seconds, or times like 2024-05-04 10:15:30.250.",
        )
    if dates.to_list() == [""]:
        time_of_day_s = parts["clock_s"] - parts["zone_s"].fill_null(0)
        return ParsedTimes(time_of_day_s.to_numpy(), is_time_of_day=True)
    midnight_s = parts["date"].replace_strict(
        dates, parse_epoch_days(source, dates, options) * _DAY_S, default=None
    )
    local_s = midnight_s + parts["clock_s"]
    offsets_s = _resolve_zone_names_s(source, parts, local_s)
    time_s = local_s - offsets_s.fill_null(0)
    # A zone such as Europe/Berlin keeps its name when daylight saving time starts or ends.
    has_local_dates = not parts["zone_s"].count() and (
        not offsets_s.count() or parts["name"].str.contains("/", literal=True).any()
    )
    return ParsedTimes(time_s.to_numpy(), has_local_dates=has_local_dates)


def _resolve_zone_names_s(source: LogSource, parts: pl.DataFrame, local_s: pl.Series) -> pl.Series:
    """Return each row's UTC offset. A zone's rules are evaluated once, at its first row."""
    offsets_s = parts["zone_s"].cast(pl.Float64)
    is_in_range = (local_s < MAX_TIME_S).fill_null(False)
    names = parts["name"].set(offsets_s.is_not_null() | ~is_in_range, None)
    first_rows = (names.is_first_distinct() & names.is_not_null()).arg_true()[:_MAX_ZONE_COUNT]
    offset_by_name = {
        names[row]: find_zone_offset_s(source, names[row], local_s[row]) for row in first_rows
    }
    if not offset_by_name:
        return offsets_s
    named_offsets_s = names.replace_strict(offset_by_name, default=None, return_dtype=pl.Float64)
    return offsets_s.zip_with(offsets_s.is_not_null(), named_offsets_s)
