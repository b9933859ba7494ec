"""Storing derived signals with their provenance, and adding the current ones to a catalog.

A stored estimate is used only while its inputs are unchanged, and never replaces a measured signal.
"""

import hashlib
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from canfuse.arrays import Floats
from canfuse.drive.derived.derivations import DERIVATIONS, MOTION_DERIVATION, Derivation
from canfuse.drive.inputs import DriveInputs
from canfuse.errors import InputError
from canfuse.hints import Command, Message, Option
from canfuse.progress import Progress
from canfuse.signals.catalog import Catalog, SignalInfo, SignalPartition, read_catalog
from canfuse.signals.series import Signal
from canfuse.signals.standard import STANDARD_SIGNALS
from canfuse.storage.atomic import write_file_atomically
from canfuse.storage.cache import get_file_signature
from canfuse.storage.parquet import METADATA_KEY, read_parquet_document

if TYPE_CHECKING:
    import polars as pl

    from canfuse.drive.drive import Drive

_FORMAT_VERSION = 1
_SUMMARY_FILE = "summary.json"


class Provenance(msgspec.Struct, frozen=True):
    """The inputs and method of a stored estimate, kept in its Parquet metadata."""

    input_digest: str = msgspec.field(name="sources")
    method_digest: str = msgspec.field(name="estimator")
    is_user_method: bool = msgspec.field(name="is_chosen")  # The user selected the method.
    period_s: float
    format_version: int = _FORMAT_VERSION


class _CacheSummary(msgspec.Struct, frozen=True):
    is_readable: bool
    signals: dict[str, SignalInfo] = {}  # Empty if the estimate is stale.


@dataclass
class SignalStore:
    """A drive's catalog, and the cache directories that hold its samples."""

    catalog: Catalog
    decoded_directory: Path
    derived_directories: dict[str, Path] = field(default_factory=dict)  # By signal name.

    def get_directory(self, name: str) -> Path:
        return self.derived_directories.get(name, self.decoded_directory)

    def load_signal(self, name: str, start_s: float = -math.inf, end_s: float = math.inf) -> Signal:
        from canfuse.drive.decoding.store import load_signal

        info = self.catalog.signals[name]
        return load_signal(self.get_directory(name), name, info, start_s, end_s)


def open_signal_store(
    inputs: DriveInputs, progress: Progress, *, before: Derivation | None = None
) -> SignalStore:
    """Return the decoded signals and the derived ones, building missing cache entries.

    With `before`, apply only the derivations that precede it in the registry.
    """

    def build_entry(directory: Path) -> None:
        from canfuse.drive.decoding.pipeline import decode_drive

        decode_drive(inputs, directory, progress)

    directory = inputs.cache.get_or_build("signals", inputs.get_signal_cache_key(), build_entry)
    catalog = read_catalog(directory)
    estimated_names = (*catalog.position_estimates, *catalog.imported_estimates)
    store = SignalStore(catalog, directory, dict.fromkeys(estimated_names, directory))
    for derivation in takewhile(lambda derivation: derivation is not before, DERIVATIONS):
        if (inputs.directory / derivation.file_name).is_file():
            _add_derived_signals(store, inputs, derivation)
    if before is None and inputs.manifest.formulas:
        from canfuse.drive.derived.formula_signals import add_formula_signals  # Imports polars.

        add_formula_signals(store, inputs)
    return store


def load_logged_signals(inputs: DriveInputs, names: Iterable[str]) -> dict[str, Signal]:
    """Return those of `names` that exist without `estimate`, and so are independent of the video.

    Only these may serve as evidence for sync, or as a reference for an estimate.
    """
    store = open_signal_store(inputs, Progress(), before=MOTION_DERIVATION)
    logged_names = store.catalog.signals.keys() - store.catalog.imported_estimates
    return {name: store.load_signal(name) for name in names if name in logged_names}


def find_logged_signal(
    drive: Drive, name: str, start_s: float = -math.inf, end_s: float = math.inf
) -> Signal | None:
    """Return `drive.find_signal(name, start_s, end_s)`, or None for a result of `estimate`."""
    if name in drive.estimated_signals and not load_logged_signals(drive.inputs, [name]):
        return None
    return drive.find_signal(name, start_s, end_s)


def create_provenance(
    inputs: DriveInputs,
    derivation: Derivation,
    *,
    method_digest: str,
    is_user_method: bool = False,
    period_s: float,
) -> Provenance:
    """Return the provenance of an estimate from the current inputs, sampled every `period_s`."""
    store = open_signal_store(inputs, Progress(), before=derivation)
    input_digest = _compute_input_digest(store, inputs, derivation)
    return Provenance(input_digest, method_digest, is_user_method, period_s)


def validate_replacement(
    drive_directory: Path, derivation: Derivation, provenance: Provenance
) -> None:
    """Raise InputError if the stored estimate is unreadable, or current and from another method
    that the user selected. Any other can be reproduced, so it may be replaced.
    """
    if not (path := drive_directory / derivation.file_name).exists():
        return
    hint = t"Add {Option('overwrite')} to replace it."
    if not (stored := read_derived_signals(drive_directory, derivation)):
        raise InputError(f"{path} is damaged or from a newer canfuse.", hint)
    _, previous = stored
    if (
        previous.is_user_method
        and previous.input_digest == provenance.input_digest
        and previous.method_digest != provenance.method_digest
    ):
        raise InputError(f"{path} was made with another estimator.", hint)


def write_derived_signals(
    drive_directory: Path,
    derivation: Derivation,
    time_s: Floats,
    values: Mapping[str, Floats],
    provenance: Provenance,
) -> None:
    """Store `values` for some or all outputs, with NaN where unknown. The caller holds the lock."""
    import polars as pl

    columns = {name: values[name] for name in derivation.output_units if name in values}
    table = pl.DataFrame({"time_s": time_s, **columns}, nan_to_null=True)
    metadata = {METADATA_KEY: msgspec.json.encode(provenance).decode()}
    with (
        write_file_atomically(drive_directory / derivation.file_name) as temporary_path,
        temporary_path.open("wb") as file,
    ):
        table.write_parquet(file, metadata=metadata)


def read_derived_signals(
    drive_directory: Path, derivation: Derivation
) -> tuple[pl.DataFrame, Provenance] | None:
    """Return the stored estimate, or None if it is absent, corrupt or of a newer format."""
    if not (stored := read_parquet_document(drive_directory / derivation.file_name, Provenance)):
        return None
    table, provenance = stored
    names = [name for name in ("time_s", *derivation.output_units) if name in table.columns]
    if "time_s" not in names or not all(table.schema[name].is_numeric() for name in names):
        return None
    table = table.select(table[name].cast(float) for name in names)
    is_valid = provenance.format_version <= _FORMAT_VERSION and provenance.period_s > 0
    return (table, provenance) if is_valid and table.height and table.width > 1 else None


def _compute_input_digest(store: SignalStore, inputs: DriveInputs, derivation: Derivation) -> str:
    """Hash the samples, not the files, so that copying the drive or adding a clip has no effect."""
    parameters = derivation.get_parameters(inputs.manifest, store.catalog.vehicle)
    hasher = hashlib.sha256(repr(parameters).encode())
    for name in sorted(store.catalog.signals.keys() & derivation.input_names):
        signal = store.load_signal(name)
        hasher.update(name.encode())
        hasher.update(np.rint(signal.time_s * 1e6).astype("<i8").tobytes())
        hasher.update(signal.values.astype("<f4").tobytes())
    return hasher.hexdigest()[:16]


def _add_derived_signals(store: SignalStore, inputs: DriveInputs, derivation: Derivation) -> None:
    """Add the outputs of `derivation` that the store lacks, or a warning on why they are absent."""
    catalog = store.catalog
    cache_key = (
        store.decoded_directory.name,
        [store.get_directory(name).name for name in derivation.input_names],
        derivation.get_parameters(inputs.manifest, catalog.vehicle),
        get_file_signature(inputs.directory / derivation.file_name),
    )
    build = partial(_build_cache_entry, store, inputs, derivation)
    directory = inputs.cache.get_or_build(derivation.name, cache_key, build)
    summary = msgspec.json.decode((directory / _SUMMARY_FILE).read_bytes(), type=_CacheSummary)
    prefix, command = f"{derivation.name.capitalize()} is left out", Command(derivation.command)
    if not summary.is_readable:
        cause = f"{derivation.file_name} is damaged, or from a newer canfuse"
        warning = Message(t"{prefix}, since {cause}. Run {command} with {Option('overwrite')}.")
        catalog.warnings.append(warning)
    elif not summary.signals:
        cause = "its input signals or parameters have changed since it was estimated"
        catalog.warnings.append(Message(t"{prefix}, since {cause}. Run {command} again."))
    signals = dict(catalog.signals)
    for name, info in summary.signals.items():
        if (
            name not in signals
            or signals[name].minimum is None
            or name in catalog.imported_estimates
        ):
            signals[name], store.derived_directories[name] = info, directory
        elif info.count and name not in store.derived_directories:
            catalog.warnings.append(f"{name} is measured, so its estimate is not used.")
    standard_signals = {name: signals[name] for name in STANDARD_SIGNALS if name in signals}
    store.catalog = msgspec.structs.replace(catalog, signals=standard_signals | signals)


def _build_cache_entry(
    store: SignalStore, inputs: DriveInputs, derivation: Derivation, directory: Path
) -> None:
    """Write one partition per output unless the estimate is stale, and the summary."""
    signals = {}
    if stored := read_derived_signals(inputs.directory, derivation):
        table, provenance = stored
        if provenance.input_digest == _compute_input_digest(store, inputs, derivation):
            for name in table.columns[1:]:
                unit = derivation.output_units[name]
                signals[name] = _write_partition(directory, table, name, unit, provenance.period_s)
    summary = _CacheSummary(is_readable=stored is not None, signals=signals)
    (directory / _SUMMARY_FILE).write_bytes(msgspec.json.encode(summary))


def _write_partition(
    directory: Path, table: pl.DataFrame, name: str, unit: str, period_s: float
) -> SignalInfo:
    """Write the non-null samples of column `name`. A single null sample is a gap."""
    partition = SignalPartition(f"{name}.parquet", table["time_s"][0], table["time_s"][-1])
    samples = table.select("time_s", name).drop_nulls()
    with (directory / partition.file).open("wb") as file:
        samples.write_parquet(file)
    values = samples[name].to_numpy()
    kind = STANDARD_SIGNALS[name].kind if name in STANDARD_SIGNALS else "measurement"
    low, high = (float(values.min()), float(values.max())) if len(values) else (None, None)
    rate_hz, gap_s = 1 / period_s, 1.5 * period_s
    return SignalInfo(unit, kind, {}, len(values), rate_hz, gap_s, low, high, name, [partition])
