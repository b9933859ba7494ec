"""Round tick positions and their labels, for value axes and time axes."""

import math

from canfuse.signals.display import format_clock_time

type Tick = tuple[float, str]

_CLOCK_STEPS_S = (10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600)
_MAX_FIXED_POINT_STEP = 5e5


def round_step_up(min_step: float) -> float:
    """Return the least of 1, 2 and 5 times a power of ten that is at least `min_step`."""
    magnitude = 10.0 ** math.floor(math.log10(min_step))
    return next(factor * magnitude for factor in (1, 2, 5, 10) if factor * magnitude >= min_step)


def compute_value_ticks(low: float, high: float, max_count: float) -> list[Tick]:
    """Return at least two ticks, so that the scale can be read."""
    step = round_step_up((high - low) / max(max_count, 2))
    while len(_list_multiples(low, high, step)) < 2:
        step = round_step_up(0.39 * step)  # The next smaller round step.
    is_large = step >= _MAX_FIXED_POINT_STEP and max(abs(low), abs(high)) < 100 * step
    format_spec = ".3g" if is_large else f".{_count_decimals(step)}f"
    return [(value, format(value, format_spec)) for value in _list_multiples(low, high, step)]


def compute_time_ticks(
    start_s: float, end_s: float, origin_s: float, max_count: float
) -> list[Tick]:
    """Return ticks in log time, labelled with the time since `origin_s`."""
    min_step_s = max((end_s - start_s) / max(max_count, 1), 1e-6)
    step_s = round_step_up(min_step_s)
    if min_step_s > _CLOCK_STEPS_S[0]:
        step_s = next((step for step in _CLOCK_STEPS_S if step >= min_step_s), step_s)
    return [
        (origin_s + offset_s, format_clock_time(offset_s, _count_decimals(step_s)))
        for offset_s in _list_multiples(start_s - origin_s, end_s - origin_s, step_s)
    ]


def _list_multiples(low: float, high: float, step: float) -> list[float]:
    return [index * step for index in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _count_decimals(step: float) -> int:
    return max(math.ceil(-math.log10(step) - 1e-9), 0)
