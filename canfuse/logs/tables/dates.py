"""Dates with month names in any common language, and the UTC offsets of named time zones."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import polars as pl

from canfuse.logs.clock_options import ClockOptions
from canfuse.logs.source import LogSource

# By number of drivers. The first language that has a name decides its month.
_LANGUAGES = re.split(
    " ",
    "en de de_AT fr es pt it ru nl pl uk tr cs sk sv da nb fi hu ro el bg hr sr sr_Latn sl lt lv "
    "et ca id ms vi th he ar fa hi be kk az ka hy is sq mk bs af",
)
_MAX_NAMED_COUNT = 1000
_DAY_S = 86_400
_YEAR_FIRST = ("%Y %m %d", "%Y m%m %d")
_NAMED_MONTH = ("%d m%m %Y", "m%m %d %Y")
_FORMAT_BY_ORDER = {"dmy": "%d %m %Y", "mdy": "%m %d %Y"}


def parse_epoch_days(
    source: LogSource, dates: pl.Series, options: ClockOptions | None
) -> pl.Series:
    """Return days since 1970. Raise InputError if the order of day and month is ambiguous."""
    is_named = dates.str.contains(r"[\p{L}\x{FFFD}]")
    if is_named.sum() <= _MAX_NAMED_COUNT:  # Otherwise the cells are not a drive's dates.
        named_dates = dates.filter(is_named)
        replacements = pl.Series(
            [_replace_month_name(date) for date in named_dates], dtype=pl.String
        )
        normalized = dates.replace(named_dates, replacements)
    else:
        normalized = dates
    normalized = normalized.str.replace_all(r"[\s/,.-]+", " ").str.strip_chars()
    normalized = normalized.str.replace(r"^(20\d\d)(\d\d)(\d\d)$", "$1 $2 $3")
    order = options.notation if options and options.notation in _FORMAT_BY_ORDER else ""
    order = order or "dmy" * bool(dates.str.contains(r"^\d\d?\.\s?\d\d?\.").all())
    numeric_formats = [_FORMAT_BY_ORDER[order]] if order else _FORMAT_BY_ORDER.values()
    formats = [*_YEAR_FIRST, *_NAMED_MONTH, *numeric_formats]
    short_formats = [text.replace("%Y", "%y") for text in formats if text not in _YEAR_FIRST]
    attempts = (
        normalized.str.to_date(date_format, strict=False).cast(pl.Int64)
        for date_format in (*formats, *short_formats)
    )
    candidates = [days for days in attempts if not days.has_nulls() and days.to_numpy().min() >= 0]
    if not candidates:
        raise source.make_error(
            f"the date '{dates[0][:40]}' is not in a known format.",
            hint="Write dates like 2024-05-04.",
        )
    # A drive that passes midnight shows which of the two numbers is the day, as may its file name.
    min_span = min(int(np.ptp(days.to_numpy())) for days in candidates)
    candidates = [days for days in candidates if np.ptp(days.to_numpy()) == min_span]
    if (named_s := source.filename_time_s) is not None:
        candidates = [
            days for days in candidates if abs(days[0] - named_s // _DAY_S) <= 1
        ] or candidates
    if all(days.equals(candidates[0]) for days in candidates):
        return candidates[0]
    raise source.make_error(
        f"the date '{dates[0][:40]}' could be day first or month first.",
        hint=t"Import with {options.make_option('dmy')} or {options.make_option('mdy')}."
        if options
        else "Write dates like 2024-05-04.",
    )


def _replace_month_name(date: str) -> str:
    """Return the numbers of `date`, with its month name as `m5`. Other words are removed."""
    date = date[:100].replace("mrz", "märz")
    for language in _LANGUAGES:
        names = _load_month_names(language)
        # The last match, since a weekday comes first and may be spelled like a month.
        for word in reversed([*re.finditer(r"(?:[^\W\d_]|[\u0900-\u0e7f\ufffd])+", date)]):
            pattern = re.sub("\ufffd+", ".{1,2}", word[0]) + ".*" * (len(word[0]) >= 3)
            months = {month for name, month in names.items() if re.fullmatch(pattern, name)}
            if len(months) == 1 and word[0].strip("\ufffd"):
                parts = (date[: word.start()], date[word.end() :])
                before, after = (re.sub(r"\D+", " ", part) for part in parts)
                return f"{before} m{months.pop()} {after}"
        # East Asian and Vietnamese months are numbered, as in 04-5月-2024.
        if match := re.search(r"(\d\d?) ?[月월]|(?:thg|tháng) ?(\d\d?)", date):
            parts = (date[: match.start()], date[match.end() :])
            before, after = (re.sub(r"\D+", " ", part) for part in parts)
            return f"{before} m{match[1] or match[2]} {after}"
    return re.sub(r"[^\W\d]+", " ", date) if len(re.findall(r"\d+", date)) == 3 else date


@cache
def _load_month_names(language: str) -> dict[str, int]:
    from babel import Locale

    months = Locale.parse(language).months
    return {
        unicodedata.normalize("NFKC", name).lower().replace(".", ""): month
        for context in ("format", "stand-alone")
        for width in ("wide", "abbreviated")
        for month, name in months[context][width].items()
    }


def find_zone_offset_s(source: LogSource, name: str, local_time_s: float) -> float | None:
    """Return the UTC offset of a lower-case zone name or abbreviation at a local time, or None."""
    time = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=local_time_s)
    if key := _list_zone_keys().get(name) if "/" in name else None:
        offset = time.replace(tzinfo=ZoneInfo(key)).utcoffset()
        return offset.total_seconds() if offset is not None else None
    counts = _count_zone_offsets(time.year).get(name) or _count_localized_offsets(name, time.year)
    # PST is also Manila's time, but CST and IST each have several large regions.
    offset_s, count = counts.most_common(1)[0] if counts else (None, 0)
    if counts and count >= 0.9 * counts.total():
        return offset_s
    cause = "has several meanings" if counts else "is unknown"
    source.add_warning(f"the time zone '{name.upper()}' {cause}, so its times are read as written.")
    return None


@cache
def _list_zone_keys() -> dict[str, str]:
    return {key.lower(): key for key in available_timezones()}


def _iter_seasons(key: str, year: int) -> Iterator[tuple[str, float]]:
    """Yield the abbreviation and offset of zone `key` in January and in July."""
    zone = ZoneInfo(key)
    for month in (1, 7):
        time = datetime(year, month, 1, tzinfo=zone)
        yield (time.tzname() or "").lower(), (time.utcoffset() or timedelta()).total_seconds()


@cache
def _count_zone_offsets(year: int) -> dict[str, Counter[float]]:
    counts: dict[str, Counter[float]] = {}
    for key in _list_zone_keys().values():
        for name, offset_s in set(_iter_seasons(key, year)):
            counts.setdefault(name, Counter())[offset_s] += 1
    return counts


@cache
def _count_localized_offsets(name: str, year: int) -> Counter[float]:
    """Look up an abbreviation of another language, such as MESZ."""
    from babel import Locale
    from babel.core import get_global

    counts: Counter[float] = Counter()
    for language in _LANGUAGES:
        for group, names in Locale.parse(language).meta_zones.items():
            variants = [key for key, text in names.get("short", {}).items() if text.lower() == name]
            for key, zone_group in get_global("meta_zones").items() if variants else ():
                if zone_group == group and key.lower() in _list_zone_keys():
                    offsets_s = [offset_s for _, offset_s in _iter_seasons(key, year)]
                    is_daylight = variants == ["daylight"]
                    if not is_daylight or offsets_s[0] != offsets_s[1]:
                        counts[max(offsets_s) if is_daylight else min(offsets_s)] += 1
        if counts:
            break
    return counts
