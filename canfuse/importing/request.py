"""The arguments of an import, and the manifest that results from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from canfuse.bus.dbc import find_imported_files
from canfuse.drive.manifest import NO_VEHICLE, DbcEntry, Manifest
from canfuse.errors import InputError
from canfuse.hints import Option
from canfuse.importing.file_types import (
    ClassifiedFiles,
)
from canfuse.importing.manifest_builder import ManifestBuilder
from canfuse.importing.staging import StagingArea
from canfuse.logs.tables.layout import normalize_name
from canfuse.vehicle.profile import find_profile, list_builtin_profiles, load_profile

_AUTOMATIC_VEHICLE = ("auto", "")


@dataclass(frozen=True)
class ImportRequest:
    classified: ClassifiedFiles
    dbcs: list[tuple[str | None, Path]]
    removed_dbcs: list[str]
    vehicle: str | None
    units: Mapping[str, str]
    mapping: Mapping[str, str]
    log_offset_s: float | None
    link: bool
    encoding: str | None
    cameras: list[str]

    @property
    def may_remove_signals(self) -> bool:
        return bool(self.removed_dbcs) or self.vehicle in (*_AUTOMATIC_VEHICLE, NO_VEHICLE)


def apply_request(manifest: Manifest, request: ImportRequest, staging: StagingArea) -> Manifest:
    manifest = replace(
        _remove_dbcs(manifest, request.removed_dbcs),
        encoding=manifest.encoding if request.encoding is None else request.encoding or None,
        units=_merge_units(manifest.units, request.units),
        mapping=_merge_mapping(manifest.mapping, request.mapping),
    )
    manifest = ManifestBuilder(
        manifest, request.classified, staging, request.log_offset_s, request.link, request.cameras
    ).build_manifest()
    dbcs = list(manifest.dbcs)
    for bus, path in request.dbcs:
        file = staging.find_duplicate(path, [entry.file for entry in dbcs]) or staging.add(path)
        # A stated bus replaces an earlier automatic binding.
        dbcs = [
            entry for entry in dbcs if entry.file != file or (bus and entry.bus not in (None, bus))
        ]
        dbcs.append(DbcEntry(file=file, bus=bus))
        manifest = _add_dbc_imports(manifest, path, file, staging)
    if request.vehicle is not None:
        manifest = _set_vehicle(manifest, request.vehicle, staging)
    used_files = {manifest.vehicle_dbc, *(entry.file for entry in dbcs)}
    imports = {file: names for file, names in manifest.dbc_imports.items() if file in used_files}
    return replace(manifest, dbcs=tuple(dbcs), dbc_imports=imports)


def _merge_units(stored: Mapping[str, str], requested: Mapping[str, str]) -> dict[str, str]:
    requested_keys = set(map(normalize_name, requested))
    units = {
        name: unit for name, unit in stored.items() if normalize_name(name) not in requested_keys
    }
    return units | {name: unit for name, unit in requested.items() if unit}


def _merge_mapping(stored: Mapping[str, str], requested: Mapping[str, str]) -> dict[str, str]:
    """Merge `requested` into `stored`. `NAME=-NAME` negates the current source of NAME."""
    mapping = dict(stored)
    for name, source in requested.items():
        previous = stored.get(name)
        if previous and source.casefold() == f"-{name}":
            mapping[name] = previous[1:] if previous.startswith("-") else f"-{previous}"
        elif not (previous and source.casefold() == name):
            mapping[name] = source
    return {name: source for name, source in mapping.items() if source}


def _remove_dbcs(manifest: Manifest, names: Sequence[str]) -> Manifest:
    """Remove DBCs from the manifest. Their files stay in `raw/`, which may hold the only copy."""
    stored_names = [Path(entry.file).name for entry in manifest.dbcs]
    removed_names = {Path(name).name.casefold() for name in names}
    if unknown_names := removed_names - {name.casefold() for name in stored_names}:
        raise InputError(
            t"{Option('remove-dbc', min(unknown_names))} names no DBC of this drive.",
            f"Its DBCs are: {', '.join(dict.fromkeys(stored_names)) or 'none'}.",
        )
    dbcs = (dbc for dbc in manifest.dbcs if Path(dbc.file).name.casefold() not in removed_names)
    return replace(manifest, dbcs=tuple(dbcs))


def _add_dbc_imports(manifest: Manifest, dbc: Path, file: str, staging: StagingArea) -> Manifest:
    """Stage the files that `dbc` imports, and list them in `dbc_imports`."""
    stored_files = [
        imported_file
        for imports in manifest.dbc_imports.values()
        for imported_file in imports.values()
    ]
    imports = {
        name: staging.find_duplicate(path, stored_files) or staging.add(path)
        for name, path in find_imported_files(dbc, manifest.encoding).items()
    }
    return replace(
        manifest, dbc_imports=manifest.dbc_imports | ({file: imports} if imports else {})
    )


def _set_vehicle(manifest: Manifest, vehicle: str, staging: StagingArea) -> Manifest:
    if vehicle in (*_AUTOMATIC_VEHICLE, NO_VEHICLE):
        stored_name = NO_VEHICLE if vehicle == NO_VEHICLE else None
        return replace(manifest, vehicle=stored_name, vehicle_dbc=None)
    path = find_profile(vehicle)
    if path in list_builtin_profiles().values():
        return replace(manifest, vehicle=path.stem, vehicle_dbc=None)
    dbc = load_profile(path).dbc
    if dbc and not (path.parent / dbc).is_file():
        raise InputError(f"{path.name} names the DBC {dbc}, which is not beside it. Put it there.")
    dbc_file = None
    if dbc:
        dbc_file = staging.add(path.parent / dbc)
        manifest = _add_dbc_imports(manifest, path.parent / dbc, dbc_file, staging)
    return replace(manifest, vehicle=staging.add(path), vehicle_dbc=dbc_file)
