"""Selecting a drive's vehicle profile, and binding each DBC to its buses."""

from collections.abc import Callable, Sequence
from functools import cache
from string import digits

from msgspec.structs import asdict, replace

from canfuse.bus.dbc import Dbc, FrameLengthHistograms, load_dbc
from canfuse.bus.obd import is_reply
from canfuse.bus.transport import is_diagnostic
from canfuse.drive.decoding.buffered_decoder import BufferedDecoder
from canfuse.drive.decoding.buses import BusBinding
from canfuse.drive.decoding.parsed_log import load_parsed_logs
from canfuse.drive.inputs import DriveInputs
from canfuse.drive.manifest import NO_VEHICLE, DbcEntry
from canfuse.errors import InputError
from canfuse.hints import Command, Message, Option
from canfuse.logs.frames import Frames, MessageKey, format_channel_name
from canfuse.progress import Progress
from canfuse.signals.catalog import VehicleSummary
from canfuse.vehicle.fingerprint import (
    count_shared_messages,
    find_profile_buses,
    find_saved_vehicles,
    fingerprint_vehicle,
    identify_dbc_make,
    load_builtin_makes,
    matches_bus,
)
from canfuse.vehicle.plausibility import find_implausibility
from canfuse.vehicle.profile import (
    DEFAULT_STEERING_RATIO,
    DEFAULT_WHEELBASE_M,
    OBD_PROFILE,
    VehicleProfile,
    list_builtin_profiles,
    load_obd_profile,
    load_profile,
)
from canfuse.vehicle.standardize import derive_standard_signals

_SAMPLE_COUNT = 3  # Per log, evenly spaced.
_SAMPLE_FRAME_COUNT = 100_000
_MIN_SHARED_MESSAGES = 3  # A DBC that shares this many with a profile's is for the same make.


def select_profile(
    inputs: DriveInputs, histograms: FrameLengthHistograms, warnings: list[str]
) -> tuple[VehicleProfile | None, Dbc | None]:
    """Return the stated or recognised profile, and its DBC if it has one for these frames."""
    path, manifest = inputs.resolve_profile_path(), inputs.manifest
    if manifest.vehicle == NO_VEHICLE or (path is None and not histograms):
        return None, None
    if path is None:
        dbcs = [inputs.load_dbc(entry.file) for entry in manifest.dbcs]
        profile, dbc = identify_vehicle(histograms, dbcs, lambda: _sample_frames(inputs), warnings)
        if profile is None and not manifest.mapping:
            warnings.append(_describe_unrecognised(histograms, has_dbcs=bool(dbcs)))
        return profile, dbc
    if manifest.vehicle in load_builtin_makes():
        warnings += _check_stated_make(inputs, str(manifest.vehicle), histograms)
    profile = load_profile(path)
    if "\ufffd" in repr(profile):
        warnings.append(f"{path.name} is not valid UTF-8. Save it as UTF-8 and import it again.")
    if manifest.vehicle_dbc:
        return profile, inputs.load_dbc(manifest.vehicle_dbc)
    # OBD-II replies are decoded separately, whatever the profile.
    if not (profile.dbc and histograms) or path == list_builtin_profiles()[OBD_PROFILE]:
        return profile, None
    return profile, load_dbc(path.parent / profile.dbc)


def identify_vehicle(
    histograms: FrameLengthHistograms,
    user_dbcs: Sequence[Dbc],
    sample_frames: Callable[[], Sequence[Frames]],
    warnings: list[str],
) -> tuple[VehicleProfile | None, Dbc | None]:
    """Return the saved or built-in profile with the log's ids and plausible values.

    Implausible speed or steering rejects the make. Other implausible signals are removed from the
    returned profile, since one model may use an id differently from the rest of its make.
    """
    can_ids = [stream.can_id for stream in histograms]
    if any(map(is_reply, can_ids)) and all(map(is_diagnostic, can_ids)):
        return load_obd_profile(), None
    match = fingerprint_vehicle(histograms)
    names = [match.profile] if match and match.is_confident else []
    names = names or [name for dbc in user_dbcs if (name := identify_dbc_make(dbc, histograms))]
    sample_frames = cache(sample_frames)
    makes = [load_builtin_makes()[name] for name in dict.fromkeys(names)]
    for profile, dbc in (*find_saved_vehicles(histograms), *makes):
        checks = _check_values(profile, dbc, histograms, sample_frames())
        failures = {signal: cause for signal, cause in checks.items() if cause}
        causes = "; ".join(failures.values())
        if failures.keys() & {"speed_mps", "steering_deg"} or 2 * len(failures) > len(checks):
            warnings.append(f"The ids resemble {profile.name}, but the values do not: {causes}.")
            continue
        if failures:
            warnings.append(f"Implausible signals were left out: {causes}.")
        signals = {key: rules for key, rules in profile.signals.items() if key not in failures}
        return replace(profile, signals=signals), dbc
    return None, None


def bind_dbcs(
    inputs: DriveInputs,
    histograms: FrameLengthHistograms,
    profile_dbc: Dbc | None,
    warnings: list[str],
) -> list[BusBinding]:
    """Return the bindings of a drive's DBCs. The DBC that was added last wins."""
    entries = reversed(inputs.manifest.dbcs)
    dbcs = [(entry.bus, inputs.load_dbc(entry.file)) for entry in entries]
    return create_bindings(dbcs, profile_dbc, histograms, warnings)


def create_bindings(
    user_dbcs: Sequence[tuple[str | None, Dbc]],
    profile_dbc: Dbc | None,
    histograms: FrameLengthHistograms,
    warnings: list[str],
) -> list[BusBinding]:
    """Bind each DBC to its stated bus, or to those that it matches. The profile's comes last."""
    buses = sorted({stream.bus for stream in histograms})
    by_bus: dict[str, list[Dbc]] = {}
    for stated_bus, dbc in user_dbcs:
        warnings += filter(None, (*dbc.warnings, dbc.find_encoding_error(histograms)))
        resolved_bus = _resolve_bus(stated_bus, buses)
        if histograms and resolved_bus and resolved_bus not in buses:
            warnings.append(
                Message(
                    t"{dbc.name} is for the bus '{stated_bus}', which has no frames, so it decodes "
                    t"nothing. The logs have {', '.join(buses)}; {Option('dbc', 'BUS=FILE')} names "
                    t"another."
                )
            )
            continue
        selected = [resolved_bus] if resolved_bus else dbc.find_matching_buses(histograms)
        if histograms:
            warnings += _describe_mismatch(dbc, histograms, selected)
        for bus in selected:
            by_bus.setdefault(bus, []).append(dbc)
    bindings = [BusBinding(bus, dbcs) for bus, dbcs in sorted(by_bus.items())]
    if profile_dbc:
        warnings += filter(
            None, (*profile_dbc.warnings, profile_dbc.find_encoding_error(histograms))
        )
        for binding in bindings:
            binding.foreign_ids = _find_foreign_ids(binding, profile_dbc, histograms)
        selected = find_profile_buses(profile_dbc, histograms)
        bindings += [BusBinding(bus, [profile_dbc], is_profile_dbc=True) for bus in selected]
    return bindings


def validate_dbc_encodings(
    inputs: DriveInputs, files: Sequence[str], histograms: FrameLengthHistograms
) -> None:
    """Raise InputError if invalid bytes in one of `files` would reach a unit, state or name."""
    for file in files:
        if error := inputs.load_dbc(file).find_encoding_error(histograms):
            raise InputError(error)


def _describe_mismatch(
    dbc: Dbc, histograms: FrameLengthHistograms, buses: Sequence[str]
) -> list[str]:
    streams = {stream: lengths for stream, lengths in histograms.items() if stream.bus in buses}
    decodable_count = len(dbc.find_decodable_keys(streams))
    mismatch_count = decodable_count - len(dbc.match_messages(streams))
    if not decodable_count:
        return [f"{dbc.name} describes none of the frames in the logs."]
    if mismatch_count > 1 and 3 * mismatch_count > decodable_count:
        return [
            Message(
                t"{mismatch_count} of the {decodable_count} messages that {dbc.name} decodes have "
                t"another length in the logs, so it may be for another vehicle. "
                t"{Option('remove-dbc')} removes it."
            )
        ]
    return []


def _find_foreign_ids(
    binding: BusBinding, profile_dbc: Dbc, histograms: FrameLengthHistograms
) -> set[int]:
    """Return the ids at which another make's DBC has a message named like one of the profile's."""
    names = {message.name for message in profile_dbc.messages.values()}
    return {
        can_id
        for dbc in binding.dbcs
        if count_shared_messages(dbc, profile_dbc) < _MIN_SHARED_MESSAGES
        and not matches_bus(dbc, histograms, binding.bus)
        for can_id, message in dbc.messages.items()
        if message.name in names
        and binding.find_message(MessageKey(binding.bus, can_id)) is message
    }


def _check_stated_make(
    inputs: DriveInputs, name: str, histograms: FrameLengthHistograms
) -> list[str]:
    """Return a warning if the frames contradict the stated make, which is used regardless."""
    match = fingerprint_vehicle(histograms)
    if match and match.is_confident:
        return [
            Message(
                t"The vehicle is set to {name}, but the frames match {match.profile}. Makes reuse "
                t"ids, so the signals may be invalid. If so, import again with "
                t"{Option('vehicle', match.profile)}."
            )
        ] * (match.profile != name)
    checks = _check_values(*load_builtin_makes()[name], histograms, _sample_frames(inputs))
    causes = "; ".join(filter(None, checks.values()))
    return [
        Message(
            t"The vehicle is set to {name}, but the values are implausible: {causes}. "
            t"{Option('vehicle', 'auto')} recognises the make from the frames."
        )
    ] * bool(causes)


def _sample_frames(inputs: DriveInputs) -> list[Frames]:
    """Return the ends of a few equal parts of each log, where start-up values are least likely."""
    samples: list[Frames] = []
    for log in load_parsed_logs(inputs, Progress()):
        part_count = min(-(-log.frame_count // (2 * _SAMPLE_FRAME_COUNT)), _SAMPLE_COUNT)
        for part in range(1, part_count + 1):
            end = log.frame_count * part // part_count
            samples += log.iter_rows(max(end - _SAMPLE_FRAME_COUNT, 0), end)
    return samples


def _check_values(
    profile: VehicleProfile, dbc: Dbc, histograms: FrameLengthHistograms, blocks: Sequence[Frames]
) -> dict[str, str | None]:
    """Return, for each measured standard signal in `blocks`, why it is implausible, or None."""
    decoder = BufferedDecoder(profile, create_bindings([], dbc, histograms, []))
    for frames in blocks:
        for stream, rows in frames.group_by_message():
            if not is_reply(stream.can_id):
                decoder.decode_stream(stream, frames, rows)
    signals = derive_standard_signals(decoder.build_sources(), [])
    return {
        signal.name: find_implausibility(signal) for signal in signals if signal.kind != "state"
    }


def _describe_unrecognised(histograms: FrameLengthHistograms, *, has_dbcs: bool) -> str:
    match = fingerprint_vehicle(histograms)
    closest = match and (
        f" (the closest is {match.profile}, "
        f"with {match.matched_count} of its {match.message_count} messages)"
    )
    alternative = (
        Option("map", "STANDARD=SIGNAL") if has_dbcs else t"{Option('dbc')} and {Option('map')}"
    )
    return Message(
        t"The vehicle was not recognised{closest or ''}. The frames are kept: run "
        t"{Command('discover')}, or import again with {Option('vehicle')}, or with {alternative}."
    )


def validate_bus_names(
    inputs: DriveInputs, entries: Sequence[DbcEntry], histograms: FrameLengthHistograms
) -> None:
    """Raise InputError if a DBC's stated bus has no frames and is probably misnamed.

    A bus may be idle, so the DBC must also match frames on a bus that has no DBC or another name
    prefix.
    """
    buses = sorted({stream.bus for stream in histograms})
    bound_buses = {_resolve_bus(entry.bus, buses) for entry in inputs.manifest.dbcs}
    bus_prefixes = {bus.rstrip(digits) for bus in buses}
    for entry in entries:
        if buses and (resolved_bus := _resolve_bus(entry.bus, buses)) and resolved_bus not in buses:
            dbc = inputs.load_dbc(entry.file)
            matching_buses = {stream.bus for stream in dbc.match_messages(histograms)}
            if matching_buses - bound_buses or (
                matching_buses and resolved_bus.rstrip(digits) not in bus_prefixes
            ):
                raise InputError(
                    f"{dbc.name} is for the bus '{entry.bus}', which has no frames, but it "
                    f"describes some on {', '.join(sorted(matching_buses))}.",
                    t"Name that bus in {Option('dbc', 'BUS=FILE')}, or omit this DBC.",
                )


def _resolve_bus(stated: str | None, buses: Sequence[str]) -> str | None:
    return stated if stated in (None, *buses) else format_channel_name(stated or "")


def summarize_vehicle(profile: VehicleProfile | None) -> VehicleSummary:
    wheelbase_m = profile.wheelbase_m if profile else None
    ratio = profile.steering_ratio if profile else None
    dimensions = {"wheelbase_m": wheelbase_m, "steering_ratio": ratio}
    chassis = asdict(profile.chassis) if profile else {}
    return VehicleSummary(
        profile.name if profile else None,
        wheelbase_m or DEFAULT_WHEELBASE_M,
        ratio or DEFAULT_STEERING_RATIO,
        [name for name, value in dimensions.items() if value is None],
        {name: value for name, value in chassis.items() if value is not None},
        profile.scale_sources if profile else {},
    )
