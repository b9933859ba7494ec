"""The signals and frames of a drive that hold its position or its VIN.

The evidence is, in order: provenance, names and DBC layouts, raw payloads, and decoded values.
"""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np

from canfuse.bus.multi_frame import decode_replies, decode_transfers
from canfuse.bus.obd import is_reply
from canfuse.bus.transport import Transfer, get_parameter_group
from canfuse.drive.decoding.gnss import bind_gnss
from canfuse.drive.decoding.parsed_log import load_parsed_logs, merge_length_histograms
from canfuse.drive.decoding.vehicle import bind_dbcs, select_profile
from canfuse.drive.derived.formula_signals import propagate_to_formulas
from canfuse.drive.drive import Drive
from canfuse.logs.frames import MessageKey
from canfuse.privacy import text
from canfuse.privacy.coordinates import (
    Series,
    create_series,
    find_coordinates,
    is_duplicate,
    is_high_word,
)
from canfuse.privacy.frame_rule import Category, FrameRule
from canfuse.privacy.frames import find_standard_frames, scan_frames
from canfuse.privacy.layouts import DbcSignal, list_dbc_signals
from canfuse.privacy.motion import Intervals
from canfuse.privacy.names import is_angle_unit, is_ordinary_name, is_ordinary_unit, is_vin_name
from canfuse.privacy.position_frames import PositionScanner
from canfuse.privacy.vin_transport import J1939_VIN_PGN, TransportScanner
from canfuse.progress import Progress
from canfuse.signals.catalog import SignalInfo
from canfuse.signals.standard import STANDARD_SIGNALS, is_coordinate_name, is_location
from canfuse.vehicle.positions import POSITION_SIGNALS

_DETECTOR_VERSION = 6
_MIN_COORDINATE_BITS = 17
_RESULT_FILE = "private.json"


class PrivateData(msgspec.Struct, frozen=True):
    signals: dict[str, Category]
    frame_rules: list[FrameRule]
    has_undescribed_frames: bool  # Some ids are in no DBC.


def find_private_signals(drive: Drive, progress: Progress | None = None) -> dict[str, Category]:
    """Return the category of each signal that holds a position or a part of a VIN."""
    signals = find_private_data(drive, progress).signals
    return propagate_to_formulas(drive.manifest, drive.catalog, signals)


def find_private_data(drive: Drive, progress: Progress | None = None) -> PrivateData:
    """Scan the whole drive, whatever its trim. The result is cached."""

    def write_result(directory: Path) -> None:
        result = _Detector(drive, progress or Progress()).run()
        (directory / _RESULT_FILE).write_bytes(msgspec.json.encode(result))

    names = [name for name in drive.signal_names if name not in STANDARD_SIGNALS]
    cache_key = (
        _DETECTOR_VERSION,
        drive.inputs.get_signal_cache_key(),
        names,
        drive.manifest.formulas,
    )
    directory = drive.inputs.cache.get_or_build("privacy", cache_key, write_result)
    return msgspec.json.decode((directory / _RESULT_FILE).read_bytes(), type=PrivateData)


def classify_text(content: str) -> Category | None:
    """Return the category of the private data that a cell, a header or a tag spells out."""
    if text.contains_vin(content):
        return "vin"
    return "location" if text.contains_position(content) else None


class _Detector:
    def __init__(self, drive: Drive, progress: Progress) -> None:
        self._drive, self._progress = drive, progress
        self._infos = drive.catalog.signals
        self._logs = load_parsed_logs(drive.inputs, progress)
        histograms = merge_length_histograms(self._logs)
        self._intervals = Intervals.from_speed(drive.find_signal("speed_mps"))
        self._transport = TransportScanner()
        self._payload_rules = self._scan_payloads()
        self._message_keys = sorted({*histograms, *self._transport.j1939_carriers})
        self._profile, profile_dbc = select_profile(drive.inputs, histograms, [])
        bindings = bind_dbcs(drive.inputs, histograms, profile_dbc, [])
        bindings += bind_gnss(histograms)
        self._dbc_signals = list(list_dbc_signals(self._message_keys, bindings))
        self._sources: dict[str, list[DbcSignal]] = defaultdict(list)
        for dbc_signal in self._dbc_signals:
            for name in filter(self._infos.__contains__, dbc_signal.catalog_names):
                self._sources[name].append(dbc_signal)

    def run(self) -> PrivateData:
        signals: dict[str, Category] = dict.fromkeys(self._find_position_sources(), "location")
        for name, info in self._infos.items():
            if name not in STANDARD_SIGNALS and (category := self._classify_metadata(name, info)):
                signals.setdefault(name, category)
        signals |= dict.fromkeys(
            (*self._find_vin_columns(), *self._find_vin_transfer_signals()), "vin"
        )
        signals |= dict.fromkeys(self._find_coordinates(signals), "location")
        rules = [*find_standard_frames(self._message_keys, self._profile), *self._payload_rules]
        rules_by_key = defaultdict(list)
        for rule in rules:
            rules_by_key[MessageKey(rule.bus, rule.can_id)].append(rule)
        source_rules = [
            FrameRule(category, *source.message_key)
            for source, category in self._find_private_sources(signals)
            # A multiplexed or ISO-TP id keeps the frames that the payload scan found harmless.
            if not any(rule.category == category for rule in rules_by_key[source.message_key])
            and not (
                category == "vin"
                and is_reply(source.message_key.can_id)
                and source.message.length <= 8
            )
        ]
        for name, sources in self._sources.items():
            for source in sources:
                for rule in filter(source.overlaps_private_bytes, rules_by_key[source.message_key]):
                    signals.setdefault(name, rule.category)
        # With the speed, a course that was derived from the positions would retrace them.
        catalog = self._drive.catalog
        if "heading_deg" in (*catalog.position_estimates, *catalog.imported_estimates):
            signals["heading_deg"] = "location"
        described = {dbc_signal.message_key for dbc_signal in self._dbc_signals}
        return PrivateData(
            signals,
            list(dict.fromkeys(self._add_carrier_rules([*rules, *source_rules]))),
            any(s not in described and not is_reply(s.can_id) for s in self._message_keys),
        )

    def _find_vin_transfer_signals(self) -> Iterator[str]:
        """Yield the signals that are decoded from a reassembled transfer that holds a VIN."""
        transfers: dict[MessageKey, list[Transfer]] = defaultdict(list)
        for transfer in self._transport.vin_transfers.values():
            transfers[transfer.key].append(transfer)
        decoded_names: dict[tuple[MessageKey, int], set[str]] = {}
        for name, sources in self._sources.items():
            for source in (source for source in sources if source.message_key in transfers):
                key, message = source.message_key, source.message
                if (key, id(message)) not in decoded_names:
                    is_j1939 = key in self._transport.j1939_carriers
                    decode = decode_transfers if is_j1939 else decode_replies
                    groups = decode(message, transfers[key]).groups
                    decoded_names[key, id(message)] = {n for group in groups for n in group.values}
                is_decoded = source.layout.name in decoded_names[key, id(message)]
                if is_decoded and not source.layout.is_multiplexer:
                    yield name

    def _add_carrier_rules(self, rules: list[FrameRule]) -> Iterator[FrameRule]:
        """Yield `rules`, and for a private J1939 message, rules for the frames that carry it."""
        vin_keys = {key for key, _ in self._transport.vin_transfers}
        for rule in rules:
            yield rule
            key = MessageKey(rule.bus, rule.can_id)
            is_scanned = key in vin_keys or get_parameter_group(key.can_id) == J1939_VIN_PGN
            if rule.category == "location" or not is_scanned:
                carriers = self._transport.j1939_carriers.get(key, ())
                yield from (FrameRule(rule.category, *carrier) for carrier in sorted(carriers))

    def _find_position_sources(self) -> set[str]:
        """Return the position signals, and their transitive inputs in the mapping and profile."""
        rules = self._profile.get_all_rules() if self._profile else {}
        mapping = self._drive.manifest.mapping
        names, pending = set(POSITION_SIGNALS), list(POSITION_SIGNALS)
        while pending:
            name = pending.pop()
            terms = {term for rule in rules.get(name, ()) for term in rule.terms}
            if name in mapping:
                terms.add(mapping[name].removeprefix("-").strip())
            pending += terms - names
            names |= terms
        suffixes = tuple(f"{separator}{name}".casefold() for name in names for separator in ".:")
        names = {name.casefold() for name in names}
        names |= {name.partition(":")[2] for name in names if ":" in name}
        return {
            name
            for name in self._infos
            if name.casefold() in names
            or name.casefold().endswith(suffixes)
            or any(source.name.casefold() in names for source in self._sources.get(name, ()))
        }

    def _classify_metadata(self, name: str, info: SignalInfo) -> Category | None:
        if sources := self._sources.get(name):
            return _classify_layout(sources[0])
        cells = list(info.choices.values())
        if category := next(filter(None, map(classify_text, (name, *cells))), None):
            return category
        if cells and text.is_geohash_track(cells):
            return "location"
        if is_ordinary_unit(info.unit):
            return None
        # Vin is also an input voltage, which is not an integer in the ASCII range or above it.
        is_code = float(info.maximum or 0).is_integer() and (info.maximum or 0) >= ord("0")
        if is_vin_name(name) and (cells or is_code):
            return "vin"
        return "location" if _has_position_name(name, info.unit) else None

    def _find_vin_columns(self) -> Iterator[str]:
        """Yield the constant signals that spell a VIN, as ASCII codes or as text fragments."""
        fragments: dict[str, bytes] = {}
        for name, info in self._infos.items():
            value = info.maximum or 0
            if name in self._sources or name in STANDARD_SIGNALS:
                continue
            if info.is_varying or not (info.choices or (value > 0 and float(value).is_integer())):
                fragments[name] = b"\0"
            elif info.choices:
                cell = info.choices.get(value, "").upper().encode()
                is_fragment = len(cell) < text.VIN_LENGTH and text.VIN_CHARACTER_RUN.fullmatch(cell)
                fragments[name] = cell if is_fragment else b"\0"
            else:
                fragments[name] = int(value).to_bytes(16).lstrip(b"\0")
                # A float64 holds only the six high bytes exactly.
                if text.VIN_CHARACTER_RUN.fullmatch(fragments[name][:6]) and value > 2**40:
                    yield name
        ends = np.cumsum([len(fragment) for fragment in fragments.values()])
        for start, end in text.find_vins(b"".join(fragments.values())):
            first, last = np.searchsorted(ends, (start, end - 1), side="right")
            yield from list(fragments)[first : last + 1]

    def _find_coordinates(self, known: dict[str, Category]) -> set[str]:
        positions = [name for name, category in known.items() if category == "location"]
        candidates = [
            name
            for name, info in self._infos.items()
            if name not in known
            and name not in STANDARD_SIGNALS
            and self._can_hold_coordinate(name, info)
        ]
        unidentified = {
            name
            for name in candidates
            if not (is_ordinary_name(name) or is_ordinary_unit(self._infos[name].unit))
        }
        # A signal with another quantity's name or unit counts only as an exact copy.
        ranges = [(self._infos[name].minimum, self._infos[name].maximum) for name in positions]
        copies = [
            name
            for name in candidates
            if name not in unidentified
            and (self._infos[name].minimum, self._infos[name].maximum) in ranges
        ]
        series = self._load_series([*positions, *sorted(unidentified), *copies])
        tested = [candidate for name, candidate in series.items() if name not in copies]
        names = find_coordinates(tested, self._intervals) - known.keys()
        coordinates = [
            candidate for name, candidate in series.items() if name in names or name in known
        ]
        return names | {
            name
            for name, candidate in series.items()
            if name not in known
            and any(
                is_duplicate(candidate, coordinate, exact=name in copies)
                or (
                    name not in copies
                    and coordinate.names[0] in names
                    and is_high_word(candidate, coordinate)
                )
                for coordinate in coordinates
            )
        }

    def _can_hold_coordinate(self, name: str, info: SignalInfo) -> bool:
        if sources := self._sources.get(name):
            return sources[0].layout.length >= 7 and bool(info.minimum or info.maximum)
        return not info.choices and bool(info.minimum or info.maximum)

    def _load_series(self, names: list[str]) -> dict[str, Series]:
        self._progress.start_stage("Searching the signals for positions", len(names))
        column_indices = {name: index for index, name in enumerate(self._infos)}
        loaded = {}
        for name in names:
            signal, group, column_index = self._drive.signal(name), "", column_indices[name]
            if sources := self._sources.get(name):
                group, column_index = str(sources[0].message_key), sources[0].field_index
            elif name in STANDARD_SIGNALS:
                group = name
            is_narrow = bool(sources and sources[0].layout.length < _MIN_COORDINATE_BITS)
            if series := create_series(signal, group, column_index, is_narrow=is_narrow):
                loaded[name] = series
            self._progress.add_progress()
        return loaded

    def _scan_payloads(self) -> list[FrameRule]:
        references = [self._drive.find_signal(name) for name in POSITION_SIGNALS]
        series = [create_series(signal, "", 0) for signal in references if signal]
        ranges_deg = [
            (float(axis.values.min()), float(axis.values.max())) for axis in series if axis
        ]
        scanner = PositionScanner(self._intervals, ranges_deg if len(ranges_deg) == 2 else [])
        frame_count = sum(log.frame_count for log in self._logs)
        self._progress.start_stage("Searching the frames for positions and VINs", frame_count)
        blocks = (block for log in self._logs for block in log.iter_blocks())
        return scan_frames(blocks, scanner, self._transport, self._progress)

    def _find_private_sources(
        self, signals: dict[str, Category]
    ) -> Iterator[tuple[DbcSignal, Category]]:
        """Yield the DBC signals that are private, even if none of their frames could be decoded."""
        for name, category in signals.items():
            yield from ((source, category) for source in self._sources.get(name, ()))
        for source in self._dbc_signals:
            if layout_category := _classify_layout(source):
                yield source, layout_category


def _classify_layout(source: DbcSignal) -> Category | None:
    layout, unit = source.layout, source.layout.unit or ""
    if layout.length <= 4 or layout.is_multiplexer or is_ordinary_unit(unit):
        return None
    is_vin = is_vin_name(layout.name) or (
        is_vin_name(source.name) and not is_ordinary_name(source.name)
    )
    if is_vin and layout.scale == 1 and layout.length >= 6:
        return "vin"
    is_wide = (
        layout.length >= _MIN_COORDINATE_BITS
        or is_coordinate_name(source.name)
        or is_angle_unit(unit)
    )
    if source.has_coordinate_layout or (is_wide and _has_position_name(source.name, unit)):
        return "location"
    return None


def _has_position_name(name: str, unit: str) -> bool:
    """A position word in the message name does not outweigh the signal's own name."""
    is_coordinate = is_coordinate_name(name.rpartition(".")[2])
    return is_coordinate or (is_location(name, unit) and not is_ordinary_name(name))
