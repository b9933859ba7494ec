"""The GNSS receiver of CSS Electronics' CANedge and CANmod.gps, which need no DBC or profile."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

import numpy as np

from canfuse.bus.dbc import FrameLengthHistograms, load_dbc
from canfuse.drive.decoding.buses import BusBinding
from canfuse.logs.frames import MessageKey
from canfuse.signals.series import Signal
from canfuse.vehicle.profile import SignalRule, get_builtin_directory
from canfuse.vehicle.rules import sample_causal_hold
from canfuse.vehicle.standardize import SignalSource

# By DBC, the id of the status message. The time, position and speed messages follow it.
_FIRST_IDS = {"gnss-canedge.dbc": 101, "gnss-canmod.dbc": 1}
_LENGTH_BY_ID_OFFSET = {0: 1, 1: 6, 2: 8, 6: 5}
# The signal of each standard signal, and the validity flag in the same message.
_SIGNAL_NAMES = {
    "latitude_deg": ("Latitude", "PositionValid"),
    "longitude_deg": ("Longitude", "PositionValid"),
    "speed_mps": ("Speed", "SpeedValid"),
    "heading_deg": ("Heading", "AttitudeValid"),
}


def bind_gnss(histograms: FrameLengthHistograms) -> Iterator[BusBinding]:
    """Yield a binding for each bus that has the receiver's ids, with their lengths."""
    for bus in sorted({key.bus for key in histograms}):
        for file_name, first_id in _FIRST_IDS.items():
            if all(
                set(histograms.get(MessageKey(bus, first_id + id_offset), ())) == {length}
                for id_offset, length in _LENGTH_BY_ID_OFFSET.items()
            ):
                dbc = load_dbc(get_builtin_directory() / file_name)
                yield BusBinding(bus, [dbc], is_profile_dbc=True)


def create_gnss_source(source: SignalSource, excluded: Collection[str]) -> SignalSource | None:
    """Return the receiver's valid samples among the signals of `source`, a bus, if it has any.

    They are found by name, so that the maker's DBC works with any ids. The result has no rules for
    the standard signals in `excluded`.
    """
    rules: dict[str, list[SignalRule]] = {}
    flags = {}
    for standard_name, (signal_name, flag_name) in _SIGNAL_NAMES.items():
        for flag in source.names:
            message, _, suffix = flag.rpartition(".")
            if suffix == flag_name and (name := f"{message}.{signal_name}") in source.names:
                flags[name] = flag
                rules.setdefault(standard_name, []).append(SignalRule(signal=name))
    if "latitude_deg" not in rules:
        return None
    rules = {name: rule_list for name, rule_list in rules.items() if name not in excluded}
    return replace(source, load=_filter_valid(source.load, flags), rules=rules)


def _filter_valid(load: Callable[[str], Signal], flags: dict[str, str]) -> Callable[[str], Signal]:
    def load_valid_samples(name: str) -> Signal:
        signal = load(name)
        is_valid = sample_causal_hold(load(flags[name]), signal.time_s) == 1
        return signal.select_rows(np.flatnonzero(is_valid))

    return load_valid_samples
