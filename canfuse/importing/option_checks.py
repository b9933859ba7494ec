"""Finding import options that have no effect."""

import re
from collections.abc import Iterable, Iterator

from canfuse.drive.drive import Drive
from canfuse.drive.manifest import Manifest
from canfuse.errors import InputError
from canfuse.hints import Command, Message, Option
from canfuse.importing.request import ImportRequest
from canfuse.logs.formats import FORMATS, FrameFormat
from canfuse.logs.source import LogSource
from canfuse.logs.tables.layout import normalize_name
from canfuse.signals.standard import STANDARD_SIGNALS

_BINARY_FORMATS = ("blf", "mf4", "mf4-signals", "pcap", "mcap", "gpx")
_CELL_SEPARATOR = re.compile(r"[,;\t|]")
_UNIT_SUFFIX = re.compile(r"[(\[].*")


def check_file_options(request: ImportRequest) -> None:
    classified = request.classified
    has_times = bool(classified.logs or classified.tracks or classified.maps or classified.images)
    if request.log_offset_s and not has_times:
        raise InputError(
            t"{Option('log-offset')} applies to the logs of the same command, and none is given.",
            t"Name the log, even if it is already in the drive. To shift the video, use "
            t"{Command('sync')} with {Option('nudge')}.",
        )
    if request.link and classified.work_directory:
        classified.warnings.append(
            Message(t"{Option('link')} does not apply to archives and tubs, which are copied.")
        )
    elif request.link and not (
        classified.logs
        or classified.tracks
        or classified.maps
        or classified.clips
        or classified.depths
    ):
        classified.warnings.append(
            Message(
                t"{Option('link')} has no effect: only logs, clips, tracks and maps are linked."
            )
        )


def warn_of_unused_options(
    drive: Drive, previous_manifest: Manifest, request: ImportRequest
) -> None:
    warnings = request.classified.warnings
    units = request.units
    warnings += _describe_unused_units(drive, [name for name, unit in units.items() if unit])
    unit_keys = set(map(normalize_name, previous_manifest.units))
    for name in (
        name for name, unit in units.items() if not unit and normalize_name(name) not in unit_keys
    ):
        warnings.append(
            Message(t"{Option('unit', f'{name}=')} has no effect: no unit was set for {name}.")
        )
    for name, source in request.mapping.items():
        if not source and name not in previous_manifest.mapping:
            warnings.append(
                Message(t"{Option('map', f'{name}=')} has no effect: {name} was not mapped.")
            )
    if request.encoding and not _has_text_input(drive):
        warnings.append(
            Message(t"{Option('encoding')} has no effect yet: the drive has no text log or DBC.")
        )
    if request.dbcs and not drive.catalog.can_frames:
        warnings.append("The DBCs have no effect yet: the drive has no CAN frames.")
    if request.cameras and not drive.clips:
        warnings.append(Message(t"{Option('camera')} has no effect: the drive has no clips."))


def _describe_unused_units(drive: Drive, names: Iterable[str]) -> Iterator[str]:
    """Yield a warning for each of `names` that is not a signal, a column or a log of `drive`."""
    signal_keys = {
        normalize_name(name) for name in drive.catalog.signals if name not in STANDARD_SIGNALS
    }
    known_keys = signal_keys | {*drive.catalog.time_unit_keys}
    unknown_names = [name for name in names if normalize_name(name) not in known_keys]
    column_keys = _read_column_keys(drive) if unknown_names else set()
    for name in (name for name in unknown_names if normalize_name(name) not in column_keys):
        try:
            full_name = drive.catalog.resolve_name(name)
            hint = f"Give the signal's full name, {full_name}."
            if full_name in STANDARD_SIGNALS:
                hint = "A standard signal's unit is fixed. Name the signal that it comes from."
        except InputError as error:
            hint = Message(t"{error}")
        yield Message(t"{Option('unit', name)} has no effect. {hint}")


def _has_text_input(drive: Drive) -> bool:
    manifest = drive.manifest
    has_text_log = any(log.format not in _BINARY_FORMATS for log in manifest.logs)
    return has_text_log or bool(manifest.dbcs or manifest.vehicle_dbc or manifest.tracks)


def _read_column_keys(drive: Drive) -> set[str]:
    """Return the normalized header cells, including time, track and standard-name columns."""
    manifest, keys = drive.manifest, set()
    for entry in (*manifest.logs, *manifest.tracks):
        if entry.format in ("mf4-signals", "mcap"):
            keys |= set(map(normalize_name, drive.catalog.signals))
        if entry.format in _BINARY_FORMATS or isinstance(FORMATS.get(entry.format), FrameFormat):
            continue
        for line in LogSource(
            drive.inputs.resolve_path(entry.file), encoding=manifest.encoding
        ).head_lines:
            for cell in _CELL_SEPARATOR.split(line):
                keys |= {normalize_name(cell), normalize_name(_UNIT_SUFFIX.sub("", cell))}
    return keys
