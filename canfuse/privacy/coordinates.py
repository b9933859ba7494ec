"""Recognizing coordinates among numeric series by their values."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np

from canfuse.arrays import Floats
from canfuse.privacy.motion import Intervals, find_orthogonal_pairs
from canfuse.privacy.names import is_angle_unit, is_word_order_name
from canfuse.signals.series import Signal

# Degrees, radians, arc minutes, seconds and milliseconds, scaled integers, and semicircles.
DEGREES_PER_UNIT = (
    1,
    180 / math.pi,
    1 / 60,
    1 / 3600,
    1 / 3.6e6,
    1e-4,
    1e-5,
    1e-6,
    1e-7,
    180 / 2**31,
)
_METRES_PER_DEGREE = 111_320
_MAX_SPEED_MPS = 120
_MAX_SAMPLE_COUNT = 20_000
_MIN_SCALED_MAGNITUDE = 1e5
_MAX_RELATIVE_DRIFT = 1e-3


@dataclass(frozen=True)
class Series:
    """The decimated samples of a signal, without the values that mark a missing fix."""

    names: tuple[str, ...]  # One signal, or the two words of a 32-bit integer.
    time_s: Floats
    values: Floats
    group: str  # The message, or "" for a table column.
    column_index: float  # The position within `group`.
    is_angle: bool = False
    is_narrow: bool = False  # Its DBC field has too few bits for a whole coordinate.

    @cached_property
    def magnitude(self) -> float:
        return float(np.abs(np.median(self.values)))

    @cached_property
    def span(self) -> float:
        return float(np.ptp(self.values))

    @cached_property
    def is_integer(self) -> bool:
        return bool((self.values == np.rint(self.values)).all())

    @cached_property
    def rates(self) -> Floats:
        """The change per second, over steps of about 2 s."""
        _, rows = np.unique((self.time_s - self.time_s[0]) // 2, return_index=True)
        rows = rows if len(rows) > 1 else np.array([0, -1])
        changes: Floats = np.diff(self.values[rows])
        steps_s: Floats = np.diff(self.time_s[rows])
        return changes / steps_s.clip(min=1)

    @cached_property
    def max_rate(self) -> float:
        return float(np.quantile(np.abs(self.rates), 0.9))

    @cached_property
    def encoding(self) -> str | None:
        """How the values could hold one whole coordinate: decimal, nmea, scaled, or None."""
        max_rate_deg = _MAX_SPEED_MPS / _METRES_PER_DEGREE
        # A parked receiver drifts by metres, so wider oscillation is the noise of another sensor.
        is_noise = len(self.rates) > 10 and self.rates[1:] @ self.rates[:-1] < 0
        if self.is_narrow or (is_noise and self.span > self.magnitude * _MAX_RELATIVE_DRIFT):
            return None
        if self.magnitude <= 360 and self.span < 20 and self.max_rate < max_rate_deg:
            return "decimal" if _has_decimals(self.values, 3 if self.is_angle else 4) else None
        is_minutes = (np.abs(self.values) % 100 < 60).all() and self.max_rate < 60 * max_rate_deg
        if self.magnitude <= 18_000 and is_minutes and _has_decimals(self.values, 3):
            return "nmea"
        is_sentinel = not self.span and (
            self.magnitude % 1000 == 0 or _is_bit_pattern(self.magnitude)
        )
        is_slow = self.span < self.magnitude / 10 and self.max_rate < max_rate_deg / min(
            DEGREES_PER_UNIT
        )
        is_scaled = _MIN_SCALED_MAGNITUDE <= self.magnitude < 2**32 and is_slow and not is_sentinel
        return "scaled" if is_scaled and not _is_round_rate(self.rates) else None


def create_series(
    signal: Signal, group: str, column_index: int, *, is_narrow: bool = False
) -> Series | None:
    """Return None if `signal` has no value other than zero."""
    signal = signal.drop_invalid()
    rows = np.flatnonzero(signal.values)
    rows = rows[:: len(rows) // _MAX_SAMPLE_COUNT + 1]
    time_s, values = signal.time_s[rows], signal.values[rows].astype(np.float64)
    if len(distinct := np.unique(values)) > 3:
        # An isolated extreme, such as 0x7FFFFFFF or -90, marks a missing fix.
        low, high = distinct[1], distinct[-2]
        margin = max(10 * (high - low), abs(low) / 100)
        is_fix = (values >= low - margin) & (values <= high + margin)
        time_s, values = time_s[is_fix], values[is_fix]
    if not len(values):
        return None
    return Series(
        (signal.name,), time_s, values, group, column_index, is_angle_unit(signal.unit), is_narrow
    )


def find_coordinates(series: Sequence[Series], intervals: Intervals) -> set[str]:
    """Return the names of the series that hold a coordinate or a part of one."""
    candidates = [*series, *_join_words(series)]
    slopes = np.array([_compute_slopes(candidate, intervals) for candidate in candidates])
    slopes = slopes.reshape(len(candidates), len(intervals))
    matches = {i for pair in find_orthogonal_pairs(slopes[: len(series)], 8) for i in pair}
    encoded = [
        index
        for index, candidate in enumerate(candidates)
        if candidate.encoding and not _is_round_rate(slopes[index])
    ]
    matches |= {
        index for index in encoded if _is_single_coordinate(candidates[index], slopes[index])
    }
    magnitudes = np.array([candidates[index].magnitude for index in encoded])
    for first, second in combinations(encoded, 2):
        if _is_sensor_array(candidates[first], candidates[second], magnitudes):
            continue
        if _is_coordinate_pair(candidates[first], candidates[second], slopes[[first, second]]):
            matches |= {first, second}
    return {name for index in matches for name in candidates[index].names}


def is_high_word(candidate: Series, coordinate: Series) -> bool:
    """Return whether `candidate` can be the integer part or the high word of `coordinate`."""
    is_partial = coordinate.encoding is None or coordinate.magnitude < 1
    is_partial |= coordinate.is_integer and coordinate.magnitude < 1e7
    is_near = _is_adjacent_pair(candidate, coordinate, max_distance=2)
    is_slow = candidate.is_integer and candidate.max_rate <= 0.5 and candidate.magnitude > 1
    return is_partial and is_near and is_slow and candidate.magnitude < 2**16


def is_duplicate(candidate: Series, coordinate: Series, *, exact: bool) -> bool:
    """Return whether `candidate` is `coordinate` in another unit or, unless `exact`, rounded."""
    is_covered = (candidate.time_s >= coordinate.time_s[0] - 1) & (
        candidate.time_s <= coordinate.time_s[-1] + 1
    )
    if not is_covered.any() or (coordinate.encoding is None and coordinate.is_integer):
        return False
    time_s, values = candidate.time_s[is_covered][:2000], candidate.values[is_covered][:2000]
    expected = np.interp(time_s, coordinate.time_s, coordinate.values)
    if 0.1 < coordinate.magnitude <= 360:
        conversions = [abs(values) * scale for scale in DEGREES_PER_UNIT]
        conversions.append(abs(values) // 100 + abs(values) % 100 / 60)  # NMEA's ddmm.mmmm.
        errors = np.median(abs(np.array(conversions) - abs(expected)), axis=1)
        # Among many series and units, some agree roughly by chance.
        is_rounded = not (exact or candidate.is_integer) and errors[0] < 0.006
        if is_rounded or errors.min() < (1e-5 if exact else 3e-4):
            return True
    if len(np.unique(expected)) < 10 or not np.ptp(values):
        return False
    # An affine copy. On a straight road that proves nothing, since the odometer is one too.
    is_monotonic = np.abs(np.diff(expected)).sum() < 1.2 * np.ptp(expected)
    return not (exact or is_monotonic) and abs(np.corrcoef(values, expected)[0, 1]) > 0.9999


def _is_sensor_array(first: Series, second: Series, magnitudes: Floats) -> bool:
    """Return whether both are among several series of similar size, such as cell voltages."""
    tolerance = 0.03 * first.magnitude
    if abs(first.magnitude - second.magnitude) > tolerance:
        return False
    return bool((abs(magnitudes - first.magnitude) <= tolerance).sum() > 2)


def _is_single_coordinate(series: Series, slopes: Floats) -> bool:
    if series.encoding != "decimal" or series.magnitude < max(20 * series.span, 0.1):
        return False
    if series.is_angle and _has_decimals(series.values, 4):
        return True
    cosines = np.abs(slopes[np.isfinite(slopes)]) * _METRES_PER_DEGREE
    is_testable = len(cosines) >= 5 and series.magnitude > 1
    return is_testable and 0.3 < float(np.quantile(cosines, 0.9)) < 2.2


def _is_coordinate_pair(first: Series, second: Series, slopes: Floats) -> bool:
    encodings = {first.encoding, second.encoding}
    # Within 3.6 degrees of the equator or Greenwich, an NMEA value resembles decimal degrees.
    if len(encodings) > 1 and encodings != {"decimal", "nmea"}:
        return False
    if {*first.names} & {*second.names} or first.magnitude == second.magnitude:
        return False
    if "nmea" in encodings and max(first.magnitude, second.magnitude) <= 360:
        return False
    if not any(
        candidate.magnitude > max(20 * candidate.span, 0.1) for candidate in (first, second)
    ):
        return False
    is_joined = len(first.names) > 1 or len(second.names) > 1
    is_adjacent = _is_adjacent_pair(first, second, 2 if is_joined else 1)
    # A trip total starts at zero, and a coordinate rarely does.
    is_offset = all(candidate.magnitude > candidate.span for candidate in (first, second))
    is_plausible = is_adjacent or (is_offset and first.span and second.span)
    if is_plausible and _matches_speed(slopes, str(first.encoding), 0 if is_adjacent else 0.1):
        return True
    # Parked, or without a speed: two adjacent values with the precision of a position.
    if is_joined and not all(map(is_word_order_name, (*first.names, *second.names))):
        return False
    is_large = encodings != {"scaled"} or max(first.magnitude, second.magnitude) > 1e6
    is_alike = bool(first.span) == bool(second.span) or min(first.magnitude, second.magnitude) > 1
    if "nmea" in encodings and not all(
        _has_decimals(candidate.values, 4) for candidate in (first, second)
    ):
        return False
    return is_adjacent and is_offset and is_large and is_alike


def _matches_speed(slopes: Floats, encoding: str, min_fraction: float) -> bool:
    """Return whether two rows of `slopes` add up to the distance in a common coordinate unit.

    Each row must contribute at least `min_fraction` of it.
    """
    slopes = np.abs(slopes[:, np.isfinite(slopes).all(axis=0)])
    if slopes.shape[1] < 3 or slopes.mean(axis=1).min() < min_fraction * slopes.mean(axis=1).max():
        return False
    scales = {"decimal": DEGREES_PER_UNIT[:2], "nmea": DEGREES_PER_UNIT[2:3]}.get(
        encoding, (*DEGREES_PER_UNIT[3:], 1 / _METRES_PER_DEGREE)
    )
    low, high = np.quantile(np.hypot(*slopes), (0.25, 0.75)) * _METRES_PER_DEGREE
    # A degree of longitude shrinks with the cosine of the latitude.
    return high < 1.6 * low and any(low * scale > 0.85 and high * scale < 2.2 for scale in scales)


def _join_words(series: Sequence[Series]) -> Iterator[Series]:
    """Yield the signed 32-bit integers that two adjacent 16-bit series could form."""
    words = [
        candidate
        for candidate in series
        if candidate.is_integer and abs(candidate.values).max() < 2**16
    ]
    for high in (word for word in words if word.max_rate <= 0.5 and word.magnitude > 1):
        for low in words:
            if low is high or low.values.max() < 256 or not _is_adjacent_pair(high, low, 1):
                continue
            rows = np.maximum(np.searchsorted(high.time_s, low.time_s, side="right") - 1, 0)
            values = ((high.values[rows] + 2**15) % 2**16 - 2**15) * 2**16 + low.values % 2**16
            column_index = (high.column_index + low.column_index) / 2
            yield replace(
                low,
                names=high.names + low.names,
                values=values,
                column_index=column_index,
                is_narrow=False,
            )


def _compute_slopes(series: Series, intervals: Intervals) -> Floats:
    """Return the change per metre, without the wraparound of a low word or of NMEA minutes."""
    steps = np.diff(series.values, prepend=series.values[0])
    if len(steps) > 10:
        is_wraparound = np.abs(steps) > series.span / 2
        steps = np.where(is_wraparound, np.roll(np.where(is_wraparound, 0, steps), 1), steps)
    # A receiver updates more slowly than its frames repeat.
    is_update = steps != 0
    is_update[[0, -1]] = True
    is_update |= np.diff(series.time_s // 2, prepend=0) > 0 if is_update.mean() < 0.02 else False
    return intervals.compute_slopes(series.time_s[is_update], np.cumsum(steps)[is_update])


def _is_adjacent_pair(first: Series, second: Series, max_distance: int) -> bool:
    distance = abs(first.column_index - second.column_index)
    return first.group == second.group and distance <= max_distance


def _has_decimals(values: Floats, min_count: int) -> bool:
    """Return whether `values` need `min_count` decimals, and not as a result of a conversion."""
    distinct = np.unique(values)
    tolerance = (
        np.abs(distinct) * 2**-24 if (distinct == distinct.astype(np.float32)).all() else 1e-9
    )
    # Short decimals; binary fractions; n/255 and Fahrenheit or km/h conversions.
    denominators = (10 ** (min_count - 1), 256, 255, 90, 36)
    for denominator in denominators:
        scaled: Floats = distinct * denominator
        errors: Floats = abs(scaled - scaled.round()) / denominator
        if (errors <= tolerance).all():
            return False
    return True


def _is_round_rate(rates: Floats) -> bool:
    """Return whether `rates` is a constant power of ten, as that of a clock or an odometer is."""
    rates = rates[np.isfinite(rates)]
    if len(rates) < 3 or (low := np.quantile(rates, 0.25)) <= 0:
        return False
    exponents = math.log10(low), math.log10(np.quantile(rates, 0.75))
    return all(abs(exponent - round(exponents[0])) < 0.015 for exponent in exponents)


def _is_bit_pattern(value: float) -> bool:
    return value.is_integer() and len(set(f"{int(value):x}"[1:-1])) <= 1
