"""Previewing import settings without changing the drive."""

from pathlib import Path
from typing import Any

from msgspec.structs import replace

from canfuse.drive.drive import Drive
from canfuse.drive.manifest import NO_VEHICLE, Trim, write_manifest
from canfuse.progress import Progress
from canfuse.vehicle.profile import list_builtin_profiles


def preview_import_settings(
    drive: Drive, directory: Path, progress: Progress, **options: Any
) -> Drive:
    """Return the result of `import_files(**options)` on a linked copy of `drive` in `directory`."""
    from canfuse.importing.importer import import_files

    def to_absolute(file: str) -> str:
        return str(drive.directory / file)

    original, vehicle = drive.manifest, drive.manifest.vehicle
    preview_manifest = replace(
        original,
        logs=tuple(replace(log, file=to_absolute(log.file)) for log in original.logs),
        dbcs=tuple(replace(dbc, file=to_absolute(dbc.file)) for dbc in original.dbcs),
        vehicle=vehicle
        if not vehicle or vehicle in (NO_VEHICLE, *list_builtin_profiles())
        else to_absolute(vehicle),
        vehicle_dbc=original.vehicle_dbc and to_absolute(original.vehicle_dbc),
        dbc_imports={
            to_absolute(dbc): {name: to_absolute(file) for name, file in imports.items()}
            for dbc, imports in original.dbc_imports.items()
        },
        clips=tuple(
            replace(clip, file=to_absolute(clip.file))
            for clip in original.clips
            if clip.has_telemetry
        ),
        other_clips=(),
        fingerprints={to_absolute(file): value for file, value in original.fingerprints.items()},
        tracks=(),
        map=None,
        trim=Trim(),
    )
    write_manifest(directory, preview_manifest)
    return import_files(directory, **options, progress=progress).drive
