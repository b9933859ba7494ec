"""Fingerprinting: identifying the make, and its buses, from the ids and lengths in a log."""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from canfuse.bus.dbc import Dbc, FrameLengthHistograms, is_decodable, load_dbc
from canfuse.bus.transport import is_diagnostic
from canfuse.errors import InputError
from canfuse.logs.frames import EXTENDED, MessageKey
from canfuse.vehicle.profile import (
    OBD_PROFILE,
    VehicleProfile,
    list_builtin_profiles,
    list_saved_profiles,
    load_profile,
)

_MIN_MATCH_COUNT = 3
_ID_SPACE_SIZE = 800  # Most broadcast ids fall among about this many.
_RARE_LENGTH_PROBABILITY = 0.3  # Most frames have eight bytes, so other lengths are rarer.
_MAX_P_VALUE = 2e-4
_MAX_P_VALUE_WITH_DBC = 0.01  # A user's DBC names one make, so fewer hypotheses are tested.
_MIN_P_VALUE_RATIO = 30  # Of the second-best make to the best.
_MIN_COVERAGE = 0.8  # A DBC that describes this fraction of a bus's ids needs no other evidence.
_MIN_SAVED_FRACTION = 0.4  # Of a saved DBC's ids, which may be those of two buses.


@dataclass(frozen=True)
class FingerprintMatch:
    profile: str
    matched_count: int
    message_count: int
    is_confident: bool


@dataclass(frozen=True, order=True)
class _BusMatch:
    p_value: float  # Probability that a bus with as many ids matches as well by chance.
    bus: str
    match_count: int

    @property
    def is_significant(self) -> bool:
        return self.match_count >= _MIN_MATCH_COUNT and self.p_value < _MAX_P_VALUE


def fingerprint_vehicle(histograms: FrameLengthHistograms) -> FingerprintMatch | None:
    """Return the best built-in profile. Makes reuse ids, so confidence requires significance."""
    ranked = sorted(
        (min(matches), name)
        for name, (profile, dbc) in load_builtin_makes().items()
        if (matches := _match_profile(profile, dbc, histograms))
    )
    if not ranked:
        return None
    best, name = ranked[0]
    profile, dbc = load_builtin_makes()[name]
    names = _find_message_names(dbc, _select_bus(histograms, best.bus))
    has_margin = all(match.p_value > _MIN_P_VALUE_RATIO * best.p_value for match, _ in ranked[1:])
    is_confident = best.is_significant and has_margin and _can_derive_motion(profile, names)
    return FingerprintMatch(name, len(names), len(dbc.messages), is_confident)


def identify_dbc_make(user_dbc: Dbc, histograms: FrameLengthHistograms) -> str | None:
    """Return the make whose messages a user's DBC has, if the frames are evidence for it too."""
    for name, (profile, dbc) in load_builtin_makes().items():
        if count_shared_messages(user_dbc, dbc) < max(_MIN_MATCH_COUNT, len(dbc.messages) / 3):
            continue
        for bus in user_dbc.find_matching_buses(histograms):
            bus_histograms = _select_bus(histograms, bus)
            names = _find_message_names(dbc, bus_histograms)
            if names and _compute_coverage(user_dbc, bus_histograms) >= _MIN_COVERAGE:
                return name
            matches = _match_profile(profile, dbc, bus_histograms)
            is_likely = any(match.p_value < _MAX_P_VALUE_WITH_DBC for match in matches)
            if is_likely and len(names) > 1 and _can_derive_motion(profile, names):
                return name
    return None


def count_shared_messages(first: Dbc, second: Dbc) -> int:
    """Return how many messages have the same id and name in both DBCs."""
    return sum(
        can_id in first.messages and first.messages[can_id].name == message.name
        for can_id, message in second.messages.items()
    )


def matches_bus(dbc: Dbc, histograms: FrameLengthHistograms, bus: str) -> bool:
    """Return whether `dbc` covers most ids of `bus`, or more of them than chance explains."""
    bus_histograms = _select_bus(histograms, bus)
    matches = _match_buses(_collect_lengths(dbc), bus_histograms)
    return _compute_coverage(dbc, bus_histograms) >= _MIN_COVERAGE or any(
        match.is_significant for match in matches
    )


def find_profile_buses(dbc: Dbc, histograms: FrameLengthHistograms) -> list[str]:
    """Return the buses to decode with a profile's DBC. Its messages may be on several."""
    matches = _match_buses(_collect_lengths(dbc), histograms)
    significant = {match.bus for match in matches if match.is_significant}
    return sorted(significant | set(dbc.find_matching_buses(histograms)))


def list_derivable_signals(
    profile: VehicleProfile, dbc: Dbc, histograms: FrameLengthHistograms
) -> list[str]:
    """Return the profile's standard signals whose messages are in the log."""
    messages = _find_message_names(dbc, histograms)
    return [name for name in profile.signals if _can_derive_signal(profile, name, messages)]


def find_saved_vehicles(histograms: FrameLengthHistograms) -> list[tuple[VehicleProfile, Dbc]]:
    """Return the profiles that discovery saved for the vehicle of this log, the newest first.

    Their DBCs list every id of the vehicle's buses. One bus of the log must have almost only such
    ids, and most of them, among them each discovered signal's.
    """
    vehicles = []
    for path in sorted(list_saved_profiles(), key=lambda path: -path.stat().st_mtime_ns):
        with suppress(InputError, OSError):  # A damaged profile must not block every import.
            profile = load_profile(path)
            dbc = load_dbc(path.parent / (profile.dbc or ""))
            matched_keys = dbc.match_messages(histograms)
            has_bus = any(
                count >= max(_MIN_SAVED_FRACTION * len(dbc.messages), 1)
                and _compute_coverage(dbc, _select_bus(histograms, bus), matched_keys)
                >= _MIN_COVERAGE
                for bus, count in Counter(key.bus for key in matched_keys).items()
            )
            derivable_names = list_derivable_signals(profile, dbc, histograms)
            if has_bus and profile.scale_sources.keys() <= set(derivable_names):
                vehicles.append((profile, dbc))
    return vehicles


@cache
def load_builtin_makes() -> dict[str, tuple[VehicleProfile, Dbc]]:
    return {
        name: (profile, load_dbc(path.parent / profile.dbc))
        for name, path in list_builtin_profiles().items()
        if name != OBD_PROFILE and (profile := load_profile(path)).dbc
    }


def _match_profile(
    profile: VehicleProfile, dbc: Dbc, histograms: FrameLengthHistograms
) -> list[_BusMatch]:
    """Test the DBC's ids alone, as a filtered log has only those, then the whole fingerprint."""
    lengths = _collect_lengths(dbc)
    for can_id, length in profile.fingerprint:
        lengths.setdefault(can_id, set()).add(length)
    dbc_lengths = {can_id: lengths[can_id] for can_id in dbc.messages}
    dbc_matches = _match_buses(dbc_lengths, histograms)
    buses = {match.bus for match in dbc_matches}
    return dbc_matches + [
        match for match in _match_buses(lengths, histograms) if match.bus in buses
    ]


def _collect_lengths(dbc: Dbc) -> dict[int, set[int]]:
    return {can_id: {message.length} for can_id, message in dbc.messages.items()}


def _match_buses(
    expected: Mapping[int, Collection[int]], histograms: FrameLengthHistograms
) -> list[_BusMatch]:
    """Compare each bus with `expected`, the known lengths by id, using a binomial tail bound."""
    id_counts = Counter(
        bus for bus, can_id in histograms if not (is_diagnostic(can_id) or can_id & EXTENDED)
    )
    matched_lengths: dict[str, list[int]] = {}
    mismatch_counts: Counter[str] = Counter()
    for (bus, can_id), histogram in histograms.items():
        if can_id in expected:
            if (length := histogram.most_common(1)[0][0]) in expected[can_id]:
                matched_lengths.setdefault(bus, []).append(length)
            else:
                mismatch_counts[bus] += 1
    matches = []
    for bus, lengths in matched_lengths.items():
        # Each id that is present with another length cancels half a match.
        count = max(math.ceil(len(lengths) - mismatch_counts[bus] / 2), 0)
        density = min(max(id_counts[bus], 1) / _ID_SPACE_SIZE, 1)
        log_p = math.log(math.comb(len(expected), count)) + count * math.log(density)
        log_p += math.log(_RARE_LENGTH_PROBABILITY) * sum(length != 8 for length in lengths)
        matches.append(_BusMatch(math.exp(min(log_p, 0)), bus, len(lengths)))
    return matches


def _select_bus(histograms: FrameLengthHistograms, bus: str) -> FrameLengthHistograms:
    return {key: lengths for key, lengths in histograms.items() if key.bus == bus}


def _compute_coverage(
    dbc: Dbc, histograms: FrameLengthHistograms, keys: Collection[MessageKey] | None = None
) -> float:
    """Return the fraction of the broadcast streams that `dbc` decodes, or that are in `keys`."""
    broadcast: dict[MessageKey, Counter[int]] = {
        key: lengths for key, lengths in histograms.items() if not is_diagnostic(key.can_id)
    }
    keys = dbc.find_decodable_keys(broadcast) if keys is None else broadcast.keys() & keys
    return len(keys) / max(len(broadcast), 1)


def _find_message_names(dbc: Dbc, histograms: FrameLengthHistograms) -> frozenset[str]:
    return frozenset(
        message.name
        for key, lengths in histograms.items()
        if (message := dbc.find_message(key.can_id)) and is_decodable(message, lengths)
    )


def _can_derive_motion(profile: VehicleProfile, messages: frozenset[str]) -> bool:
    """Return whether `messages` suffice for the profile's speed or steering angle."""
    return any(
        _can_derive_signal(profile, name, messages) for name in ("speed_mps", "steering_deg")
    )


def _can_derive_signal(profile: VehicleProfile, name: str, messages: frozenset[str]) -> bool:
    if name not in profile.signals:
        return name.partition(".")[0] in messages
    rules = profile.get_rules(name)
    return any(
        all(_can_derive_signal(profile, term, messages) for term in rule.terms) for rule in rules
    )
