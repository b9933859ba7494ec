"""The catalog of a drive's decoded signals: their metadata, without their samples."""

import difflib
from pathlib import Path

import msgspec
from msgspec import Struct

from canfuse.errors import InputError
from canfuse.hints import Command, SerializedMessages, deserialize_messages, serialize_messages
from canfuse.signals.series import SignalKind

CATALOG_FILE = "catalog.json"
_WARNINGS_FILE = "warnings.json"


class SignalPartition(Struct, frozen=True, array_like=True):
    file: str
    start_s: float
    end_s: float


class SignalInfo(Struct, frozen=True):
    unit: str
    kind: SignalKind
    choices: dict[float, str]
    count: int
    rate_hz: float
    gap_s: float
    minimum: float | None
    maximum: float | None
    column: str
    partitions: list[SignalPartition]

    @property
    def is_varying(self) -> bool:
        return self.minimum != self.maximum


class VehicleSummary(Struct, frozen=True):
    name: str | None
    wheelbase_m: float
    steering_ratio: float
    defaults: list[str]  # The parameters that the profile does not define.
    chassis: dict[str, float] = {}  # The profile's overrides of the vehicle model.
    # By standard signal that discovery found: the measurement that its scale was fitted to.
    scale_sources: dict[str, str] = {}


class Catalog(Struct, frozen=True):
    signals: dict[str, SignalInfo]  # Standard signals come first.
    can_frames: int
    buses: list[str]
    spans_s: dict[str, tuple[float, float]]  # Time range of each non-empty log, by file.
    vehicle: VehicleSummary
    warnings: list[str]
    unchecked_signs: list[str] = []  # Standard signals whose sign is not verified.
    time_unit_keys: list[str] = []  # Normalized names that accept a time unit.
    position_estimates: list[str] = []  # Standard signals derived from latitude and longitude.
    imported_estimates: list[str] = []  # Signals that their file marks as estimated.

    def resolve_name(self, name: str) -> str:
        """Return the full name for `name`, ignoring case and an omitted bus or message prefix."""
        if name in self.signals:
            return name
        query = name.strip().casefold()
        bus, _, unprefixed = query.partition(":")
        spellings = {query, unprefixed} if bus in map(str.casefold, self.buses) else {query}
        matches = [
            candidate for candidate in self.signals if candidate.casefold() in spellings
        ] or [
            candidate
            for candidate in self.signals
            if candidate.casefold().endswith((f".{query}", f":{query}"))
        ]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise InputError(
                f"'{name}' could be any of {', '.join(matches[:8])}.", hint="Give one in full."
            )
        suggestions = difflib.get_close_matches(name, self.signals, n=3)
        raise InputError(
            f"The drive has no signal '{name}'.",
            hint=f"Did you mean {' or '.join(suggestions)}?"
            if suggestions
            else t"{Command('info')} lists them.",
        )


def write_catalog(directory: Path, catalog: Catalog) -> None:
    """Write `catalog` to a cache entry, keeping the option references of its warnings."""
    warnings = serialize_messages(catalog.warnings)
    (directory / _WARNINGS_FILE).write_bytes(msgspec.json.encode(warnings))
    catalog = msgspec.structs.replace(catalog, warnings=[])
    (directory / CATALOG_FILE).write_bytes(msgspec.json.encode(catalog))


def read_catalog(directory: Path) -> Catalog:
    catalog = msgspec.json.decode((directory / CATALOG_FILE).read_bytes(), type=Catalog)
    text = (directory / _WARNINGS_FILE).read_bytes()
    warnings = deserialize_messages(msgspec.json.decode(text, type=SerializedMessages))
    return msgspec.structs.replace(catalog, warnings=warnings)
