"""Discovered signals as a DBC and a vehicle profile, on top of the profile that a drive has."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from canfuse.bus.dbc import Dbc, FrameLengthHistograms
from canfuse.bus.dbc_writer import format_dbc
from canfuse.bus.specs import MessageSpec, SignalSpec
from canfuse.bus.transport import is_diagnostic
from canfuse.discovery.matching.secondary import BLINKER_HOLD_S
from canfuse.discovery.report import DiscoveredSignal
from canfuse.drive.decoding.parsed_log import load_parsed_logs, merge_length_histograms
from canfuse.drive.decoding.vehicle import select_profile
from canfuse.drive.drive import Drive
from canfuse.errors import InputError
from canfuse.logs.frames import format_id
from canfuse.progress import Progress
from canfuse.storage.atomic import write_directory_atomically
from canfuse.storage.cache import compute_digest
from canfuse.storage.home import find_unused_path
from canfuse.vehicle.fingerprint import find_profile_buses, list_derivable_signals
from canfuse.vehicle.profile import SignalRule, VehicleProfile, get_saved_directory

_DBC_FILE, _PROFILE_FILE = "discovered.dbc", "discovered.toml"
# From the least to the most reliable. A scale is never replaced by a less reliable one.
_SOURCE_RANKS = {
    "video_typical_speed": -1,
    "video": 0,
    "steering_ratio": 0,
    "track_width": 1,
    "dbc_library": 3,
    "wheel_angle": 4,
}
_MEASURED_RANK = 2
_MIN_FRAME_COUNT = 3
_WHEELS = tuple(f"wheel_speed_{wheel}_mps" for wheel in ("fl", "fr", "rl", "rr"))


@dataclass(frozen=True)
class ProfileFiles:
    dbc_text: str
    profile_text: str
    added_names: list[str]  # The discovered signals that the profile uses.

    def write_directory(self, directory: Path) -> list[Path]:
        """Write the DBC and the profile to the new `directory`, and return their paths."""
        with write_directory_atomically(directory) as temporary_directory:
            (temporary_directory / _DBC_FILE).write_text(self.dbc_text, "utf-8")
            (temporary_directory / _PROFILE_FILE).write_text(self.profile_text, "utf-8")
        return [directory / _DBC_FILE, directory / _PROFILE_FILE]

    def save_for_recognition(self) -> Path:
        """Write to the home directory, and return the profile's path. Nothing is overwritten."""
        directory = get_saved_directory() / compute_digest((self.dbc_text, self.profile_text))[:8]
        path = directory / _PROFILE_FILE
        with suppress(InputError):  # It exists, from an earlier or a concurrent run.
            return self.write_directory(directory)[1]
        if path.is_file() and path.read_text("utf-8", "replace") == self.profile_text:
            path.touch()  # The most recently saved profile of a vehicle is the one recognised.
            return path
        return self.write_directory(find_unused_path(directory))[1]


def build_profile_files(drive: Drive, signals: Mapping[str, DiscoveredSignal]) -> ProfileFiles:
    """Return the drive's profile with `signals` added, where it has none or a less reliable one."""
    histograms = merge_length_histograms(load_parsed_logs(drive.inputs, Progress()))
    base, base_dbc = select_profile(drive.inputs, histograms, [])
    base = base or VehicleProfile(f"Discovered in {drive.name}", {})
    present = list_derivable_signals(base, base_dbc, histograms) if base_dbc else list(base.signals)

    def is_added(name: str) -> bool:
        if name not in present:
            return True
        if name in base.scale_sources:
            previous_rank = _rank_source(base.scale_sources[name])
            return _rank_source(signals[name].scale_source) >= previous_rank
        return base.get_rules(name)[0].terms[0].endswith(f".{name.upper()}")  # A discovered state.

    added = {name: signal for name, signal in signals.items() if is_added(name)}
    messages = _list_messages(base_dbc, histograms, added)
    rules = dict(base.signals)
    wheel_fields = [added[name].format_field() for name in _WHEELS if name in added]
    for name, signal in added.items():
        if name == "speed_mps" and signal.format_field() in wheel_fields:
            rules[name] = SignalRule(mean=_WHEELS)  # One wheel alone is off in every turn.
            continue
        message = messages[signal.key.can_id]
        specs = _create_specs(name.upper(), signal)
        other_specs = (
            spec for spec in message.signals if all(spec.name != new.name for new in specs)
        )
        messages[message.can_id] = replace(message, signals=(*other_specs, *specs))
        source = f"{message.name}.{name.upper()}"
        rules[name] = SignalRule(
            signal=source,
            negative_when=None if signal.sign_bit is None else f"{source}_IS_NEGATIVE",
            hold_s=BLINKER_HOLD_S * name.startswith("blinker"),
        )
    sources = {name: signal.scale_source for name, signal in added.items() if signal.unit}
    profile = msgspec.structs.replace(
        base, dbc=_DBC_FILE, signals=rules, scale_sources=base.scale_sources | sources
    )
    dbc_text = format_dbc(messages[can_id] for can_id in sorted(messages))
    return ProfileFiles(dbc_text, _format_profile(profile), list(added))


def _rank_source(source: str) -> int:
    return _SOURCE_RANKS.get(source, _MEASURED_RANK)


def _list_messages(
    base_dbc: Dbc | None, histograms: FrameLengthHistograms, added: Mapping[str, DiscoveredSignal]
) -> dict[int, MessageSpec]:
    """Return the messages of `base_dbc`, and an empty one for each other id on the used buses.

    Those ids and lengths are the fingerprint by which the vehicle and its buses are recognised.
    """
    buses = {signal.bus for signal in added.values()}
    buses.update(find_profile_buses(base_dbc, histograms) if base_dbc else ())
    lengths = {
        key.can_id: histogram.most_common(1)[0][0]
        for key, histogram in histograms.items()
        if key.bus in buses
        and not is_diagnostic(key.can_id)
        and histogram.total() >= _MIN_FRAME_COUNT
    }
    messages = {
        can_id: MessageSpec(can_id, f"CAN_{format_id(can_id)}", length)
        for can_id, length in lengths.items()
    }
    for can_id, base in base_dbc.messages.items() if base_dbc else ():
        specs = tuple(map(SignalSpec.from_layout, base.signals))
        messages[can_id] = MessageSpec(can_id, base.name, base.length, specs)
    for signal in added.values():
        message = messages[signal.key.can_id]
        length = max(signal.frame_length, message.length if message.signals else 0)
        messages[message.can_id] = replace(message, length=length)
    return messages


def _create_specs(name: str, signal: DiscoveredSignal) -> list[SignalSpec]:
    """Return the DBC signals of `signal`: its value, and any sign bit and multiplexer."""
    specs = [signal.to_spec(name)]
    if signal.sign_bit is not None:
        specs.append(SignalSpec(f"{name}_IS_NEGATIVE", signal.sign_bit, 1))
    if not (page := signal.multiplexer):
        return specs
    multiplexer = SignalSpec("PAGE", page.start_bit, page.length, is_multiplexer=True)
    return [
        multiplexer,
        *(replace(s, multiplexer_name="PAGE", multiplexer_values=(page.value,)) for s in specs),
    ]


def _format_profile(profile: VehicleProfile) -> str:
    """Return `profile` as TOML, without the fields that have their defaults."""
    fields = _get_explicit_fields(profile)
    tables = {name: fields.pop(name, {}) for name in ("signals", "scale_sources")}
    lines = ["# Written by canfuse discover.", *_format_pairs(fields)]
    for name, table in tables.items():
        assert isinstance(table, dict)
        lines += ["", f"[{name}]", *_format_pairs(table)]
    return "\n".join(lines) + "\n"


def _get_explicit_fields(struct: msgspec.Struct) -> dict[str, object]:
    def get_default(field: msgspec.structs.FieldInfo) -> object:
        factory = field.default_factory
        return factory() if callable(factory) else field.default

    return {
        field.name: getattr(struct, field.name)
        for field in msgspec.structs.fields(struct)
        if getattr(struct, field.name) != get_default(field)
    }


def _format_pairs(fields: Mapping[str, object]) -> list[str]:
    return [f"{name} = {_format_value(value)}" for name, value in fields.items()]


def _format_value(value: object) -> str:
    if isinstance(value, msgspec.Struct):
        return f"{{ {', '.join(_format_pairs(_get_explicit_fields(value)))} }}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_format_value, value))}]"
    return json.dumps(value, ensure_ascii=False)  # TOML's scalars are JSON's.
