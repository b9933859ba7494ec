"""Deriving the standard signals from a drive's buses and tables, in order of precedence."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from canfuse.arrays import Bools
from canfuse.errors import InputError
from canfuse.hints import Command, Message, Option
from canfuse.signals.catalog import Catalog
from canfuse.signals.series import Signal
from canfuse.signals.standard import STANDARD_SIGNALS
from canfuse.vehicle.plausibility import is_stuck
from canfuse.vehicle.positions import POSITION_SIGNALS, GroundVelocity
from canfuse.vehicle.profile import SignalRule
from canfuse.vehicle.rules import UnknownUnitError, apply_rule
from canfuse.vehicle.signs import REFERENCE_SIGNALS, SignChecker


@dataclass(frozen=True)
class SignalSource:
    """One bus or table: the signals that it has, and the rules that may apply to them."""

    title: str
    names: Collection[str]
    load: Callable[[str], Signal]
    rules: dict[str, list[SignalRule]]
    is_explicit: bool = False  # The user chose these sources, so a constant one is not replaced.

    def find_rules(self, name: str, ancestors: tuple[str, ...] = ()) -> Iterator[SignalRule]:
        """Yield the applicable rules. A rule may read other standard signals, without a cycle."""

        def has_input(input_name: str) -> bool:
            if input_name in self.names or input_name in (*ancestors, name):
                return input_name in self.names
            return self.find_rule(input_name, (*ancestors, name)) is not None

        return (rule for rule in self.rules.get(name, []) if all(map(has_input, rule.sources)))

    def find_rule(self, name: str, ancestors: tuple[str, ...] = ()) -> SignalRule | None:
        return next(self.find_rules(name, ancestors), None)

    def apply_rule(self, name: str, rule: SignalRule, ancestors: tuple[str, ...] = ()) -> Signal:
        def load_input(input_name: str) -> Signal:
            if input_name in self.names:
                return self.load(input_name)
            input_rule = self.find_rule(input_name, (*ancestors, name))
            assert input_rule
            return self.apply_rule(input_name, input_rule, (*ancestors, name))

        return apply_rule(name, rule, load_input)

    def is_sign_known(self, name: str, rule: SignalRule, ancestors: tuple[str, ...] = ()) -> bool:
        """Return whether the signs of `rule` and of all rules that it reads are known."""
        path = (*ancestors, name)
        return rule.sign_known and all(
            self.is_sign_known(term, term_rule, path)
            for term in rule.terms
            if term not in self.names and (term_rule := self.find_rule(term, path))
        )

    def with_signals(self, signals: Mapping[str, Signal]) -> SignalSource:
        """Return a copy whose rules read `signals` in place of its sources of the same names."""

        def load_signal(name: str) -> Signal:
            return signals[name] if name in signals else self.load(name)

        return replace(self, names={*self.names, *signals}, load=load_signal)


def parse_mapping(mapping: Mapping[str, str], catalog: Catalog) -> dict[str, list[SignalRule]]:
    """Return the rules of `mapping`. An input is a signal of `catalog` or a standard signal."""

    def resolve_input(input_name: str) -> str:
        try:
            return catalog.resolve_name(input_name)
        except InputError:
            if (name := input_name.strip().casefold()) in STANDARD_SIGNALS:
                return name
            raise

    return {
        name: [SignalRule(signal=resolve_input(text.removeprefix("-")), negate=text[0] == "-")]
        for name, text in mapping.items()
    }


def apply_mapping(
    mapped: SignalSource, sources: list[SignalSource], steering_m: float
) -> list[SignalSource]:
    """Return `mapped`, which has the user's rules, and `sources`, in order of precedence.

    An input that is a standard signal means that signal as it is without such mappings, after the
    sign check. Profile rules that read a mapped standard signal get the mapped values.
    """
    if not mapped.rules:
        return sources
    mapped = replace(mapped, is_explicit=True)
    input_names = {name: rule.terms[0] for name, (rule,) in mapped.rules.items()}
    if required := set(input_names.values()).difference(mapped.names):
        rules = {
            name: mapped.rules[name] for name in input_names if input_names[name] not in required
        }
        warnings: list[str] = []
        baseline = derive_standard_signals(
            apply_mapping(replace(mapped, rules=rules), sources, steering_m),
            warnings,
            SignChecker(steering_m, []),
        )
        available = {signal.name: signal for signal in baseline if signal.name in required}
        if missing := sorted(required - available.keys()):
            cause = t"The drive has no signal '{missing[0]}' for {Option('map')} to read."
            raise InputError(
                Message(cause, *(t" {warning}" for warning in warnings)),
                hint=t"{Command('info')} lists the signals.",
            )
        mapped = mapped.with_signals(available)
    results = {}
    for name, (rule,) in mapped.rules.items():
        with suppress(UnknownUnitError):  # `derive_standard_signals` reports it.
            results[name] = mapped.apply_rule(name, rule)
    return [mapped, *(_replace_inputs(source, results) for source in sources)]


def _replace_inputs(source: SignalSource, signals: Mapping[str, Signal]) -> SignalSource:
    """Return `source` reading `signals`, except where it has a column of the same name."""
    return source.with_signals({name: signals[name] for name in signals.keys() - set(source.names)})


def derive_standard_signals(
    sources: list[SignalSource],
    warnings: list[str],
    sign_checker: SignChecker | None = None,
    *,
    fill_gaps: bool = True,
    position_estimates: list[str] | None = None,
) -> Iterator[Signal]:
    """Yield the standard signals, in the order that the sign check requires.

    With `fill_gaps`, later sources supply the intervals in which earlier ones have no samples.
    With `position_estimates`, a missing speed or heading is derived from the positions, and its
    name is appended to that list.
    """

    def get_rank(name: str) -> tuple[int, int]:
        rules = ((source, rule) for source in sources if (rule := source.find_rule(name)))
        is_known = all(source.is_sign_known(name, rule) for source, rule in rules)
        if name in POSITION_SIGNALS:
            return 0, POSITION_SIGNALS.index(name)
        return 1 if name in REFERENCE_SIGNALS else 2, not is_known

    def correct_sign(signal: Signal, *, sign_known: bool = True) -> Signal:
        return sign_checker.correct_sign(signal, sign_known=sign_known) if sign_checker else signal

    coordinates: list[Signal] = []
    velocity = None
    for name in sorted(STANDARD_SIGNALS, key=get_rank):
        merged = None
        estimate = velocity.estimate_signal(name) if velocity else None
        is_mapped = any(source.is_explicit and source.find_rule(name) for source in sources)
        for signal, sign_known in _select_sources(sources, name, warnings):
            if velocity and estimate and not is_mapped and velocity.is_inconsistent_with(signal):
                warnings.append(f"A logged {name} contradicts the positions, and is not used.")
            elif not merged or _is_in_gap(merged, signal).any():
                corrected = correct_sign(signal, sign_known=sign_known)
                merged = merge_signals([merged, corrected]) if merged else corrected
            if not fill_gaps:
                break
        if position_estimates is not None:
            if not merged and estimate:
                merged = correct_sign(estimate)
                position_estimates.append(name)
            elif merged and name in POSITION_SIGNALS:
                coordinates.append(merged)
                if len(coordinates) == len(POSITION_SIGNALS):
                    velocity = GroundVelocity.from_positions(*coordinates)
        if merged:
            yield merged


def _select_sources(
    sources: list[SignalSource], name: str, warnings: list[str]
) -> Iterator[tuple[Signal, bool]]:
    """Yield each source's first signal that is neither empty nor stuck, with its sign_known."""
    rules = [list(source.find_rules(name)) for source in sources]

    @cache
    def compute_signal(index: int, rule: SignalRule) -> Signal:
        return sources[index].apply_rule(name, rule)

    def compute_alternatives(signal: Signal) -> Iterator[Signal]:
        for index, source_rules in enumerate(rules):
            for rule in source_rules:
                with suppress(UnknownUnitError):
                    if (alternative := compute_signal(index, rule)) is not signal:
                        yield alternative

    has_source = False
    for index, source in enumerate(sources):
        for rule in rules[index]:
            try:
                signal = compute_signal(index, rule)
            except UnknownUnitError as error:
                warnings += [] if has_source else [Message(t"{source.title}: {error}")]
                break
            if not source.is_explicit and is_stuck(signal, compute_alternatives(signal)):
                option = Option("map", f"{name}=SIGNAL")
                warnings.append(
                    Message(
                        t"{source.title}: {', '.join(rule.terms)} is stuck while another source of "
                        t"{name} changes, so it is not used. {option} selects a source."
                    )
                )
            elif len(signal):
                has_source = True
                yield signal, source.is_sign_known(name, rule)
                break


def merge_signals(signals: list[Signal]) -> Signal:
    """Merge `signals` by precedence: a later one supplies samples only in gaps of earlier ones."""
    merged = signals[0]
    for signal in signals[1:]:
        is_in_gap = _is_in_gap(merged, signal)
        time_s = np.concatenate((merged.time_s, signal.time_s[is_in_gap]))
        values = np.concatenate((merged.values, signal.values[is_in_gap]))
        gap_s = max(merged.gap_s, signal.gap_s) if is_in_gap.sum() > 1 else merged.gap_s
        merged = replace(merged, time_s=time_s, values=values, gap_s=gap_s).sort_by_time()
    return merged


def _is_in_gap(known: Signal, signal: Signal) -> Bools:
    """Return which samples of `signal` fall in a gap of `known`, or outside its time range."""
    next_indices = np.searchsorted(known.time_s, signal.time_s)
    intervals_s = np.diff(known.time_s, prepend=-np.inf, append=np.inf)[next_indices]
    return (intervals_s > known.gap_s) & (
        np.append(known.time_s, np.inf)[next_indices] != signal.time_s
    )
