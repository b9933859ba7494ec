"""Causal evaluation of a profile's rule: no sample depends on a later one."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from canfuse.arrays import Floats
from canfuse.errors import InputError
from canfuse.hints import Option
from canfuse.signals.series import Signal
from canfuse.signals.standard import STANDARD_SIGNALS
from canfuse.units import get_conversion_factor, list_compatible_units
from canfuse.vehicle.profile import SignalRule

_DIFFERENCE_SPAN_S = 0.1
_TIMEOUT_PERIODS = 4.5
_MIN_TIMEOUT_S = 0.2
_FIRST_TIMEOUT_S = 1.0  # For a signal's first sample, when its period is not yet known.


class UnknownUnitError(InputError):
    """The source of a standard signal has no convertible unit. A unit is never assumed."""


def apply_rule(name: str, rule: SignalRule, load_source: Callable[[str], Signal]) -> Signal:
    """Return the standard signal `name`, sampled at the times of the rule's first term."""
    standard = STANDARD_SIGNALS[name]
    terms = [load_source(term).drop_invalid() for term in rule.terms]
    time_s = terms[0].time_s

    def align_signal(signal: Signal) -> Floats:
        return sample_causal_hold(signal.drop_invalid(), time_s)

    if rule.product:
        values = np.prod([align_signal(term) for term in terms], axis=0)
        values *= _get_unit_factor(name, rule, rule.unit or "", terms[0])
    else:
        values = np.zeros(len(time_s))
        for term in terms:
            values += align_signal(term) * _get_unit_factor(
                name, rule, rule.unit or term.unit, term
            )
        values /= len(rule.mean) or 1
    values *= -rule.scale if rule.negate else rule.scale
    if rule.negative_when:
        values *= 1 - 2 * np.sign(np.abs(align_signal(load_source(rule.negative_when))))
    for flag in rule.missing_when:
        values[align_signal(load_source(flag)) != 0] = np.nan
    if rule.differentiate:
        values = _compute_backward_difference(time_s, values)
    signal = replace(
        terms[0], name=name, values=values + 0.0, unit=standard.unit, kind=standard.kind, choices={}
    ).drop_invalid()
    return _to_state(signal, rule, terms[0].choices) if standard.kind == "state" else signal


def sample_causal_hold(signal: Signal, time_s: Floats) -> Floats:
    """Return the zero-order hold of `signal` at the sorted `time_s`; NaN once it has timed out."""
    if np.array_equal(signal.time_s, time_s):
        return signal.values.astype(np.float64)
    if not len(signal):
        return np.full(len(time_s), np.nan)
    indices = np.searchsorted(signal.time_s, time_s, side="right") - 1
    # Signals of one message pair up by index, also where several frames share a timestamp.
    count = min(len(signal), len(time_s))
    paired = np.flatnonzero(np.logical_and.accumulate(signal.time_s[:count] == time_s[:count]))
    indices[paired] = paired
    is_fresh = time_s - signal.time_s[indices] <= _compute_timeouts_s(signal.time_s)[indices]
    return np.where((indices >= 0) & is_fresh, signal.values[indices], np.nan)


def _compute_timeouts_s(time_s: Floats) -> Floats:
    """Return how long each sample is valid, from the shorter of the two intervals before it."""
    intervals_s: Floats = np.diff(time_s, prepend=[np.nan, np.nan])
    periods_s: Floats = np.fmin(intervals_s[1:], intervals_s[:-1])
    timeouts_s: Floats = _TIMEOUT_PERIODS * periods_s
    return np.maximum(np.nan_to_num(timeouts_s, nan=_FIRST_TIMEOUT_S), _MIN_TIMEOUT_S)


def _get_unit_factor(name: str, rule: SignalRule, unit: str, term: Signal) -> float:
    to_unit = rule.get_source_unit(name)
    factor = get_conversion_factor(unit, to_unit) if to_unit else 1.0
    if factor is None:
        cause = f"has the unit '{unit}'" if unit else "has no unit"
        option = Option("unit", f"{term.name}=UNIT")
        compatible_units = " or ".join(list_compatible_units(to_unit))
        raise UnknownUnitError(
            f"'{term.name}' {cause}, so it cannot give {name}.",
            hint=t"Import with {option}, where UNIT is {compatible_units}.",
        )
    return factor


def _compute_backward_difference(time_s: Floats, values: Floats) -> Floats:
    """Return the slope over the preceding span. Timestamp jitter would swamp a one-sample step."""
    slopes, is_finite = np.full(len(values), np.nan), np.isfinite(values)
    time_s, values = time_s[is_finite], values[is_finite]
    if len(time_s) > 1:
        start_s = time_s - _DIFFERENCE_SPAN_S
        previous_indices = np.searchsorted(time_s, start_s, side="right") - 1
        is_bridged = (
            time_s[previous_indices + 1] - time_s[previous_indices]
            <= _compute_timeouts_s(time_s)[previous_indices]
        )
        differences = (values - np.interp(start_s, time_s, values)) / _DIFFERENCE_SPAN_S
        slopes[is_finite] = np.where((previous_indices >= 0) & is_bridged, differences, np.nan)
    return slopes


def _to_state(signal: Signal, rule: SignalRule, choices: dict[float, str]) -> Signal:
    """Binarize `signal` by `rule.equals`, and extend each on-state by `rule.hold_s`."""
    on_values = {item.lower() if isinstance(item, str) else item for item in rule.equals}
    on_codes = [item for item in on_values if not isinstance(item, str)]
    on_codes += [value for value, label in choices.items() if label.lower() in on_values]
    is_on = np.isin(signal.values, on_codes) if rule.equals else signal.values != 0
    if rule.hold_s:
        last_on_s = np.maximum.accumulate(np.where(is_on, signal.time_s, -np.inf))
        is_on = signal.time_s - last_on_s <= rule.hold_s
    return replace(signal, values=is_on.astype(np.int64))
