"""A manifest, with the paths that its file names resolve to."""

from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from canfuse.drive.manifest import NO_VEHICLE, ClipEntry, Manifest
from canfuse.storage.cache import DriveCache, compute_digest, get_file_signature
from canfuse.vehicle.profile import (
    compute_saved_profiles_digest,
    get_builtin_directory,
    list_builtin_profiles,
)

if TYPE_CHECKING:
    from canfuse.bus.dbc import Dbc


@dataclass(frozen=True)
class DriveInputs:
    directory: Path
    manifest: Manifest
    # Staged files of an import. They move to `raw/` after all of them have been validated.
    incoming: dict[str, Path] = field(default_factory=dict)

    @cached_property
    def cache(self) -> DriveCache:
        return DriveCache(self.directory)

    def resolve_path(self, file: str) -> Path:
        return self.incoming.get(file) or self.directory / file

    def resolve_profile_path(self) -> Path | None:
        vehicle = self.manifest.vehicle
        if not vehicle or vehicle == NO_VEHICLE:
            return None
        return list_builtin_profiles().get(vehicle, self.resolve_path(vehicle))

    def load_dbc(self, file: str) -> Dbc:
        imports = self.manifest.dbc_imports.get(file, {})
        paths = {name: self.resolve_path(imported_file) for name, imported_file in imports.items()}
        path = self.resolve_path(file)
        signatures = tuple(map(get_file_signature, (path, *paths.values())))
        return _load_dbc_cached(path, tuple(paths.items()), self.manifest.encoding, signatures)

    @property
    def timed_clips(self) -> list[ClipEntry]:
        """The aligned clips that have telemetry, or all of them if the drive has no log."""
        clips = (clip for clip in self.manifest.clips if clip.sync)
        return [clip for clip in clips if clip.has_telemetry or not self.manifest.logs]

    def get_signal_cache_key(self) -> object:
        """Return every input of the decoded signals."""
        manifest = self.manifest
        files = [log.file for log in manifest.logs] + [dbc.file for dbc in manifest.dbcs]
        files += [file for imports in manifest.dbc_imports.values() for file in imports.values()]
        files += [clip.file for clip in self.timed_clips]
        profile_file = (
            None
            if manifest.vehicle in (NO_VEHICLE, *_compute_builtin_digests())
            else manifest.vehicle
        )
        signatures = [
            get_file_signature(self.resolve_path(file))
            for file in (*files, manifest.vehicle_dbc, profile_file)
            if file
        ]
        return (
            manifest.logs,
            manifest.dbcs,
            manifest.vehicle,
            manifest.units,
            manifest.mapping,
            manifest.encoding,
            self.timed_clips,
            signatures,
            [manifest.fingerprints.get(log.file) for log in manifest.logs],
            _compute_builtin_digests(),
            None if manifest.vehicle else compute_saved_profiles_digest(),
        )


@cache
def _compute_builtin_digests() -> dict[str, str]:
    """Hash the built-in profiles and DBCs, so that a reinstall invalidates no cache."""
    dbcs = {path.name: path for path in sorted(get_builtin_directory().glob("*.dbc"))}
    return {
        name: compute_digest(path.read_bytes())
        for name, path in (list_builtin_profiles() | dbcs).items()
    }


@lru_cache(maxsize=8)
def _load_dbc_cached(
    path: Path, imports: tuple[tuple[str, Path], ...], encoding: str | None, _signatures: object
) -> Dbc:
    """Parse each DBC once per import. `_signatures` invalidates the entry of an edited file."""
    from canfuse.bus.dbc import load_dbc

    return load_dbc(path, dict(imports), encoding=encoding)
