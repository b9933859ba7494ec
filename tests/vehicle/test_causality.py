"""Changing the future never changes a standard signal's past."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from canfuse.signals.series import Signal
from canfuse.signals.standard import STANDARD_SIGNALS
from canfuse.vehicle.profile import SignalRule, list_builtin_profiles, load_profile
from canfuse.vehicle.rules import apply_rule
from canfuse.vehicle.standardize import SignalSource

SPLIT_S = 2.0


def generate_samples(rng, start_s):
    """Irregular times with duplicates and gaps, at a random rate."""
    intervals_s = rng.choice([0, 1, 1, 1, 1.3, 2, 40], 60) * rng.choice([0.01, 0.3])
    return start_s + np.cumsum(intervals_s)


def generate_sources(names, past_seed, future_seed):
    sources = {}
    for name in names:
        message_seed, signal_seed = (sum(text.encode()) for text in (name.split(".")[0], name))
        past_s = generate_samples(np.random.default_rng([past_seed, message_seed]), 0)
        future_s = generate_samples(np.random.default_rng([future_seed, message_seed]), SPLIT_S)
        past_s, future_s = past_s[past_s < SPLIT_S], future_s[: future_seed % 61]
        values = [
            np.random.default_rng([seed, signal_seed]).choice([0.0, 0, 0, 1, 2, 9], len(time_s))
            for seed, time_s in ((past_seed, past_s), (future_seed, future_s))
        ]
        sources[name] = Signal(name, np.append(past_s, future_s), np.concatenate(values))
    return sources


@pytest.mark.parametrize("make", list_builtin_profiles())
@settings(max_examples=8, derandomize=True, deadline=None)
@given(seeds=st.tuples(*[st.integers(0, 9999)] * 3))
def test_builtin_rules_are_causal(make, seeds):
    rules = load_profile(list_builtin_profiles()[make]).get_all_rules()
    units = {
        source: rule.get_source_unit(name)
        for name, group in rules.items()
        for rule in group
        for source in rule.sources
        if source not in STANDARD_SIGNALS and not rule.product
    }

    def compute_past(future_seed):
        sources = {
            name: Signal(name, signal.time_s, signal.values, units[name])
            for name, signal in generate_sources(units, seeds[0], future_seed).items()
        }
        signal_source = SignalSource("", sources, sources.__getitem__, rules)
        signals = [signal_source.apply_rule(name, rule) for name in rules for rule in rules[name]]
        return [np.stack([s.time_s, s.values])[:, s.time_s < SPLIT_S].tolist() for s in signals]

    assert compute_past(seeds[1]) == compute_past(seeds[2])


def test_apply_rule_differentiates_by_backward_difference():
    time_s = np.arange(100) / 50
    angle = Signal("angle", time_s, 30 * np.maximum(time_s - 1, 0), "deg")
    rate = apply_rule("steering_rate_dps", SignalRule("angle", differentiate=True), lambda _: angle)
    assert not rate.slice_time(0, 1).values.any()
    np.testing.assert_allclose(rate.slice_time(1.11, 2).values, 30)


def test_apply_rule_holds_terms_until_their_timeout():
    time_s = np.arange(20) / 10
    sources = {
        "front": Signal("front", time_s + 0.05, np.zeros(20), "m/s"),
        "rear": Signal("rear", time_s[:5], np.arange(5.0), "m/s"),
    }
    total = apply_rule("speed_mps", SignalRule(sum=("front", "rear")), sources.__getitem__)
    assert total.values.tolist()[:6] == [0, 1, 2, 3, 4, 4]
    assert total.time_s[-1] < 1
