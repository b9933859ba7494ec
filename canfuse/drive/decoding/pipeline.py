"""Decoding a drive's raw logs into its catalog and Parquet files."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import chain
from pathlib import Path

import msgspec

from canfuse.bus.dbc import FrameLengthHistograms
from canfuse.bus.obd import is_reply
from canfuse.drive.decoding.buses import (
    BusBinding,
    collect_rule_sources,
    decode_buses,
    list_bus_signals,
)
from canfuse.drive.decoding.gnss import bind_gnss, create_gnss_source
from canfuse.drive.decoding.obd import ObdDecoder
from canfuse.drive.decoding.parsed_log import (
    ParsedLog,
    load_parsed_logs,
    merge_length_histograms,
)
from canfuse.drive.decoding.store import SignalStoreWriter, load_signal
from canfuse.drive.decoding.tables import TableDecoder
from canfuse.drive.decoding.vehicle import bind_dbcs, select_profile, summarize_vehicle
from canfuse.drive.inputs import DriveInputs
from canfuse.hints import Message, Option
from canfuse.logs.tables.layout import normalize_name
from canfuse.logs.tables.times import CLOCK_JUMP_S
from canfuse.memory import release_free_memory
from canfuse.progress import Progress
from canfuse.signals.catalog import Catalog, SignalInfo, write_catalog
from canfuse.signals.series import Signal
from canfuse.signals.standard import STANDARD_SIGNALS
from canfuse.vehicle.profile import SignalRule, VehicleProfile
from canfuse.vehicle.signs import SignChecker
from canfuse.vehicle.standardize import (
    SignalSource,
    apply_mapping,
    derive_standard_signals,
    parse_mapping,
)


def decode_drive(inputs: DriveInputs, directory: Path, progress: Progress) -> None:
    # Another process that opens a growing log must not evict the frames that are being decoded.
    with inputs.cache.acquire_lease(), ThreadPoolExecutor(os.process_cpu_count()) as executor:
        _DriveDecoder(inputs, SignalStoreWriter(directory, executor), progress).run()
    release_free_memory()


class _DriveDecoder:
    def __init__(self, inputs: DriveInputs, store: SignalStoreWriter, progress: Progress) -> None:
        self._inputs = inputs
        self._manifest = inputs.manifest
        self._progress = progress
        self._store = store
        self._units = {normalize_name(name): unit for name, unit in self._manifest.units.items()}
        self._warnings: list[str] = []
        self._spans_s: dict[str, tuple[float, float]] = {}
        self._sources: list[SignalSource] = []
        self._clip_position_sources: list[SignalSource] = []
        self._imported_estimates: list[str] = []
        self._time_unit_keys: set[str] = set()

    def run(self) -> None:
        logs = load_parsed_logs(self._inputs, self._progress)
        for log in logs:
            self._warnings += log.warnings
            self._time_unit_keys.update(log.time_unit_keys)
            if log.span_s:
                self._spans_s[log.entry.file] = log.span_s
        histograms = merge_length_histograms(logs)
        profile, profile_dbc = select_profile(self._inputs, histograms, self._warnings)
        bindings = bind_dbcs(self._inputs, histograms, profile_dbc, self._warnings)
        bindings += bind_gnss(histograms)
        signals = self._decode_frames(logs, histograms, profile, bindings)
        release_free_memory()
        bus_sources = list(self._sources)
        signals |= self._read_tables()
        self._add_gnss_sources(bus_sources)
        # Motion derived from a clip's positions would let sync validate its own result.
        is_clip_position = bool(self._clip_position_sources) and not (
            self._has_source("latitude_deg") or "latitude_deg" in self._manifest.mapping
        )
        self._sources += self._clip_position_sources * is_clip_position
        self._warnings += _describe_clock_jumps(self._spans_s)
        vehicle = summarize_vehicle(profile)
        sign_checker = SignChecker(vehicle.wheelbase_m * vehicle.steering_ratio, self._warnings)
        catalog = Catalog(
            signals,
            sum(log.frame_count for log in logs),
            sorted({bus for log in logs for bus in log.bus_names.values()}),
            self._spans_s,
            vehicle,
            self._warnings,
            sign_checker.unchecked_names,
            time_unit_keys=sorted(self._time_unit_keys),
        )
        mapped_source = self._create_stored_source(
            Message(Option("map")), catalog.signals, parse_mapping(self._manifest.mapping, catalog)
        )
        sources = apply_mapping(mapped_source, self._sources, sign_checker.steering_m)
        standard_signals = derive_standard_signals(
            sources,
            self._warnings,
            sign_checker,
            position_estimates=None if is_clip_position else catalog.position_estimates,
        )
        info_by_name = dict(self._store.add_signals(standard_signals))
        standard_infos = {
            name: info_by_name[name] for name in STANDARD_SIGNALS if name in info_by_name
        }
        if unchecked_names := ", ".join(sign_checker.unchecked_names):
            self._warnings.append(
                Message(
                    t"The sign of {unchecked_names} could not be checked on this drive. "
                    t"Left and forward should be positive: {Option('map', 'NAME=NAME')} confirms a "
                    t"sign, and {Option('map', 'NAME=-NAME')} reverses it."
                )
            )
        if profile and histograms and not standard_infos:
            self._warnings.append(
                Message(
                    t"The log has none of the readings that the {profile.name} profile uses. "
                    t"Import with another {Option('vehicle')}, or with {Option('dbc')} and "
                    t"{Option('map')}."
                )
            )
        signals = standard_infos | signals
        estimates = [name for name in self._imported_estimates if name in signals]
        catalog = msgspec.structs.replace(catalog, signals=signals, imported_estimates=estimates)
        write_catalog(self._store.directory, catalog)

    def _decode_frames(
        self,
        logs: list[ParsedLog],
        histograms: FrameLengthHistograms,
        profile: VehicleProfile | None,
        bindings: list[BusBinding],
    ) -> dict[str, SignalInfo]:
        if not (bindings or any(is_reply(stream.can_id) for stream in histograms)):
            return {}
        obd_decoder = ObdDecoder(self._store)
        self._progress.start_stage("Decoding", sum(log.frame_count for log in logs))
        blocks = chain.from_iterable(log.iter_blocks() for log in logs)
        self._warnings += decode_buses(blocks, bindings, obd_decoder, self._store, self._progress)
        rules = profile.get_all_rules() if profile else {}
        by_bus = collect_rule_sources(bindings)
        self._sources += [
            self._create_stored_source(bus, signals, rules) for bus, signals in by_bus.items()
        ]
        self._sources += [
            self._create_stored_source(bus, signals, obd_decoder.profile.get_all_rules())
            for (bus, _), signals in obd_decoder.group_by_ecu().items()
        ]
        return {
            name: msgspec.structs.replace(
                info, unit=self._units.get(normalize_name(name), info.unit)
            )
            for name, info in (list_bus_signals(bindings) | obd_decoder.list_signals()).items()
        }

    def _read_tables(self) -> dict[str, SignalInfo]:
        decoder = TableDecoder(self._inputs, self._store, self._warnings)
        signals = decoder.decode_tables(self._progress)
        self._sources += decoder.sources
        # A measured signal wins over an imported estimate.
        measured_names = {
            *self._manifest.mapping,
            *filter(self._has_source, decoder.estimated_names),
        }
        self._imported_estimates = sorted(decoder.estimated_names - measured_names)
        for source in decoder.estimate_sources:
            rules = {name: source.rules[name] for name in source.rules.keys() - measured_names}
            self._sources.append(replace(source, rules=rules))
        self._clip_position_sources = decoder.clip_position_sources
        if not (self._has_source("speed_mps") or "speed_mps" in self._manifest.mapping):
            self._warnings += decoder.speed_advice[:1]
        self._spans_s |= decoder.spans_s
        self._time_unit_keys |= decoder.time_unit_keys
        return signals

    def _has_source(self, name: str) -> bool:
        return any(source.find_rule(name) for source in self._sources)

    def _add_gnss_sources(self, bus_sources: list[SignalSource]) -> None:
        """Add each bus's GNSS receiver. Its speed is not mixed into the car's own."""
        excluded = ["speed_mps"] * self._has_source("speed_mps")
        self._sources += filter(None, (create_gnss_source(bus, excluded) for bus in bus_sources))

    def _create_stored_source(
        self, title: str, signals: dict[str, SignalInfo], rules: dict[str, list[SignalRule]]
    ) -> SignalSource:
        def load_source_signal(name: str) -> Signal:
            signal = load_signal(self._store.directory, name, signals[name])
            return replace(signal, unit=self._units.get(normalize_name(name), signal.unit))

        return SignalSource(title, signals, load_source_signal, rules)


def _describe_clock_jumps(spans_s: dict[str, tuple[float, float]]) -> Iterator[str]:
    for file, (start_s, end_s) in spans_s.items():
        if end_s - start_s > CLOCK_JUMP_S:
            yield (
                f"{Path(file).name} runs from {start_s:.3f} to {end_s:.3f} s, so its clock may "
                "have been set during the drive. If so, split the file and import one part."
            )
