"""Importing files into a drive, as one transaction."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from canfuse.arguments import to_list
from canfuse.drive.decoding.parsed_log import load_parsed_logs, merge_length_histograms
from canfuse.drive.decoding.telemetry import align_to_logs
from canfuse.drive.decoding.vehicle import validate_bus_names, validate_dbc_encodings
from canfuse.drive.drive import Drive, lock_drive, open_drive
from canfuse.drive.inputs import DriveInputs
from canfuse.drive.integrity import add_fingerprints
from canfuse.drive.manifest import Manifest, read_manifest
from canfuse.errors import InputError
from canfuse.hints import Message, Option
from canfuse.importing.clock_checks import validate_logs, validate_scene_clocks
from canfuse.importing.file_types import (
    classify_files,
    describe_supported_formats,
    join_messages,
)
from canfuse.importing.option_checks import check_file_options, warn_of_unused_options
from canfuse.importing.replacements import find_replaced_files, remove_replaced_files
from canfuse.importing.request import ImportRequest, apply_request
from canfuse.importing.staging import StagingArea
from canfuse.labels.store import relink_labels
from canfuse.logs.encoding import validate_encoding
from canfuse.logs.tables.times import MAX_TIME_S
from canfuse.progress import Progress
from canfuse.signals.standard import STANDARD_SIGNALS
from canfuse.storage.atomic import (
    create_temporary_directory,
    require_absent,
    write_directory_atomically,
)
from canfuse.storage.home import MANIFEST_FILE, PathLike, resolve_drive_path


@dataclass(frozen=True)
class ImportResult:
    drive: Drive
    warnings: list[str]  # About this import. Decoding warnings are in the drive's catalog.


def import_files(
    drive: PathLike | Drive,
    paths: Sequence[PathLike] | PathLike = (),
    *,
    dbcs: Sequence[PathLike] | PathLike = (),
    remove_dbcs: Sequence[PathLike] | PathLike = (),
    vehicle: PathLike | None = None,
    units: Mapping[str, str] | None = None,
    mapping: Mapping[str, str] | None = None,
    log_offset_s: float | None = None,
    link: bool = False,
    encoding: str | None = None,
    camera: Sequence[str] | str | None = None,
    progress: Progress | None = None,
) -> ImportResult:
    """Create a drive, add files to it, or change how its files are decoded.

    Args:
        drive: The drive, or its directory or name. It is created if it does not exist.
        paths: Logs, clips, DBCs, images, tracks and maps, or directories and ZIP archives
            that hold them.
        dbcs: DBC files, each as `FILE` or `BUS=FILE`.
        remove_dbcs: File names of DBCs to stop using.
        vehicle: A profile name or file, "auto" to recognise the vehicle, or "none".
        units: Unit by signal name. An empty unit removes the entry.
        mapping: Source signal by standard signal. A leading minus negates the source, and an
            empty source removes the entry.
        log_offset_s: Offset added to the timestamps of the logs in `paths`.
        link: Refer to logs, clips, tracks and maps in place instead of copying them.
        encoding: The codec of text files that are not UTF-8.
        camera: The name of the forward camera, or "auto".
        progress: Receives progress, and can cancel.

    Returns:
        The drive, and warnings about skipped files and ineffective arguments.

    Raises:
        InputError: A file or argument is invalid or ambiguous. The drive is then unchanged.
    """
    if not abs(log_offset_s or 0) <= MAX_TIME_S:
        raise InputError(t"{Option('log-offset')} is in seconds, and at most {MAX_TIME_S:,.0f}.")
    progress = progress or Progress()
    directory = drive.directory if isinstance(drive, Drive) else resolve_drive_path(drive)
    is_existing = (directory / MANIFEST_FILE).exists()
    if encoding:
        validate_encoding(encoding)
    codec = read_manifest(directory).encoding if encoding is None and is_existing else encoding
    with ExitStack() as stack:

        def create_work_directory() -> Path:
            parent = directory / "cache" if is_existing else directory.parent
            return stack.enter_context(create_temporary_directory(parent, "unpacked"))

        input_paths = [Path(path).expanduser() for path in to_list(paths)]
        classified = classify_files(input_paths, codec or None, create_work_directory, progress)
        request = ImportRequest(
            classified,
            [*((None, path) for path in classified.dbcs), *map(parse_dbc_spec, to_list(dbcs))],
            [os.fspath(name) for name in to_list(remove_dbcs)],
            None if vehicle is None else os.fspath(vehicle),
            units or {},
            {_normalize_standard_name(name): source for name, source in (mapping or {}).items()},
            log_offset_s,
            link,
            encoding,
            [] if camera is None else to_list(camera),
        )
        check_file_options(request)
        if is_existing:
            with lock_drive(directory):
                _run_import(directory, read_manifest(directory), request, progress)
        else:
            require_absent(
                directory, hint="It is not a drive, so name a new or empty directory first"
            )
            with write_directory_atomically(directory) as temporary_directory:
                _run_import(temporary_directory, Manifest(), request, progress)
    return ImportResult(open_drive(directory, progress), classified.warnings)


def _run_import(
    directory: Path, stored: Manifest, request: ImportRequest, progress: Progress
) -> None:
    from canfuse.labels.column import import_frame_labels

    warnings, stored_inputs = request.classified.warnings, DriveInputs(directory, stored)
    replaced_files = find_replaced_files(stored_inputs, request.classified)
    previous_manifest = remove_replaced_files(stored_inputs, replaced_files, warnings)
    with create_temporary_directory(directory / "cache", "incoming") as staging_directory:
        staging = StagingArea(
            directory,
            staging_directory,
            progress,
            replaced_links=replaced_files,
            work_directory=request.classified.work_directory,
        )
        manifest = apply_request(previous_manifest, request, staging)
        if not (manifest.logs or manifest.clips):
            causes = [*warnings[:10], "A drive needs a log or a clip."]
            raise InputError(join_messages(causes), describe_supported_formats())
        manifest = _fingerprint_and_parse(
            DriveInputs(directory, manifest, staging.incoming), staging, progress
        )
        inputs = DriveInputs(directory, manifest, staging.incoming)
        if bound_dbcs := [
            entry for entry in manifest.dbcs if entry.bus and entry not in previous_manifest.dbcs
        ]:
            validate_bus_names(
                inputs, bound_dbcs, merge_length_histograms(load_parsed_logs(inputs, progress))
            )
        dbc_files = [entry.file for entry in manifest.dbcs if entry not in previous_manifest.dbcs]
        if manifest.vehicle_dbc and manifest.vehicle_dbc != previous_manifest.vehicle_dbc:
            dbc_files.append(manifest.vehicle_dbc)
        if dbc_files:
            validate_dbc_encodings(
                inputs, dbc_files, merge_length_histograms(load_parsed_logs(inputs, progress))
            )
        drive = _decode_drive(inputs, request, progress)
        validate_logs(drive, previous_manifest, has_offset=request.log_offset_s is not None)
        validate_scene_clocks(drive, previous_manifest, progress)
        warn_of_unused_options(drive, previous_manifest, request)
        if manifest.logs and not all(clip.sync for clip in manifest.clips):
            manifest = replace(manifest, clips=tuple(align_to_logs(drive, progress)))
        progress.add_progress(0)
        if replaced_files:  # Labels on the old content must not attach to the new.
            relink_labels(directory, {file: f"{file} (replaced)" for file in replaced_files})
        staging.commit_files(manifest)
        import_frame_labels(DriveInputs(directory, manifest), previous_manifest)


def _fingerprint_and_parse(
    inputs: DriveInputs, staging: StagingArea, progress: Progress
) -> Manifest:
    """Return the manifest with fingerprints. Hashing and flushing overlap with parsing the logs."""
    with ThreadPoolExecutor(2) as executor:
        manifest = executor.submit(add_fingerprints, inputs, staging.linked_files)
        flush = executor.submit(staging.flush_files)
        load_parsed_logs(inputs, progress)
    flush.result()
    return manifest.result()


def _decode_drive(inputs: DriveInputs, request: ImportRequest, progress: Progress) -> Drive:
    try:
        return Drive(inputs, progress)
    except InputError as error:
        if not (request.may_remove_signals and inputs.manifest.mapping):
            raise
        options = Message(*(t" {Option('map', f'{name}=')}" for name in inputs.manifest.mapping))
        raise InputError(t"{error}", t"If a mapping uses it, remove that too:{options}") from error


def parse_dbc_spec(spec: PathLike) -> tuple[str | None, Path]:
    text = os.fspath(spec)
    bus, separator, file = text.partition("=")
    has_bus = separator and not Path(text).exists()
    path = Path(file if has_bus else text).expanduser()
    if not path.is_file():
        raise InputError(f"The DBC {path} does not exist.", "Check the name.")
    return bus if has_bus else None, path


def _normalize_standard_name(name: str) -> str:
    if name.lower() not in STANDARD_SIGNALS:
        raise InputError(
            f"'{name}' is none of the standard signals: {', '.join(STANDARD_SIGNALS)}."
        )
    return name.lower()
