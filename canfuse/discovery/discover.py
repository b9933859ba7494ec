"""The public API for finding a vehicle's signals in frames that no DBC describes."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from canfuse.discovery.advice import list_advice
from canfuse.discovery.calibration import calibrate_steering, describe_match, validate_wheel_angle
from canfuse.discovery.candidates import build_candidates
from canfuse.discovery.library import list_library_files, rank_library
from canfuse.discovery.matching.turning import STEERING
from canfuse.discovery.profiles import build_profile_files
from canfuse.discovery.references import load_reference_signals, measure_video
from canfuse.discovery.report import DiscoveredSignal, DiscoveryReport, MatchCurves
from canfuse.discovery.search import search_signals
from canfuse.drive.drive import Drive, open_drive
from canfuse.drive.raw_frames import open_raw_frames, slice_frames
from canfuse.errors import InputError
from canfuse.hints import Command, Message, Option
from canfuse.importing.importer import import_files
from canfuse.progress import Progress
from canfuse.signals.standard import STANDARD_SIGNALS
from canfuse.storage.atomic import require_absent
from canfuse.storage.home import PathLike
from canfuse.sync.align import sync_drive


def discover_signals(
    drive: PathLike | Drive,
    *,
    apply: bool = False,
    output_directory: PathLike | None = None,
    dbc_library: PathLike | None = None,
    wheel_angle_deg: float | None = None,
    wheel_angle_time_s: float | None = None,
    progress: Progress | None = None,
) -> DiscoveryReport:
    """Find speed, steering and related signals by comparing the frames with the car's motion.

    The motion comes from OBD-II speed, a GPS track, a table or the video, and never from a DBC or
    a vehicle profile. Only the drive's trim is searched.

    Args:
        drive: A drive, or its directory or name.
        apply: Add the signals to the drive, and sync its unaligned clips.
        output_directory: A new directory for the DBC and the vehicle profile. With this or
            `apply`, the profile is also saved in the home directory, so that other drives of the
            vehicle are recognised.
        dbc_library: A directory of DBCs to rank. The best one supplies exact scales.
        wheel_angle_deg: An angle at which the steering wheel was held, to fix steering's scale.
        wheel_angle_time_s: The log time of that hold. Defaults to the largest held angle.
        progress: Receives progress, and can cancel.

    Returns:
        The signals that the evidence identifies, with advice on those that it does not.

    Raises:
        InputError: The drive has no CAN frames, `output_directory` exists, `dbc_library` has no
            DBC, or the wheel was not held near `wheel_angle_deg`.
    """
    progress = progress or Progress()
    validate_wheel_angle(wheel_angle_deg, wheel_angle_time_s)
    if output_directory is not None:
        require_absent(Path(output_directory).expanduser())
    library_paths = (
        [] if dbc_library is None else list_library_files(Path(dbc_library).expanduser())
    )
    drive = open_drive(drive, progress)
    if not drive.catalog.can_frames:
        raise InputError(
            f"{drive.name} has no CAN frames.", t"Add a frame log with {Command('import')}."
        )
    references, speed_source = load_reference_signals(drive, progress)
    frames = open_raw_frames(drive.inputs, progress)
    messages = {key: slice_frames(frames[key], *drive.trim_range_s) for key in frames}
    candidates = build_candidates(messages, progress)
    load_video = partial(measure_video, drive, progress) if drive.clips else None
    matches = search_signals(candidates, references, speed_source, load_video, progress)

    warnings: list[str] = []
    rankings, matches = (
        rank_library(library_paths, frames.histograms, candidates, matches, warnings, progress)
        if library_paths
        else ([], matches)
    )
    if wheel_angle_deg is not None and STEERING in matches:
        matches |= calibrate_steering(candidates, matches, wheel_angle_deg, wheel_angle_time_s)
    elif wheel_angle_deg is not None:
        warnings.append(Message(t"{Option('wheel-angle')} has no effect: steering is undecided."))
    matches = {name: matches[name] for name in STANDARD_SIGNALS if name in matches}
    report = DiscoveryReport(
        "found" if matches else "undecided",
        {name: describe_match(candidates, name, match) for name, match in matches.items()},
        list_advice(candidates, matches, references, has_video=bool(drive.clips)),
        rankings,
        warnings=warnings,
        curves={
            name: MatchCurves(candidates.time_s, match.values, match.reference)
            for name, match in matches.items()
        },
    )
    if not matches:
        if apply or output_directory is not None:
            warnings.append("Nothing was applied or written, since no signal was found.")
        return report
    if output_directory is not None:
        files = write_discovered_profile(drive, report.signals, output_directory)
        report = replace(report, files=files)
    return apply_discovery(drive, report, progress) if apply else report


def write_discovered_profile(
    drive: PathLike | Drive, signals: Mapping[str, DiscoveredSignal], output_directory: PathLike
) -> list[Path]:
    """Write discovered signals as a DBC and a vehicle profile, and save it for recognition.

    Args:
        drive: The drive in which they were found. The files also hold its profile's signals.
        signals: The `signals` of a `DiscoveryReport`.
        output_directory: A directory that is absent or empty.

    Returns:
        The paths of the DBC and the profile.

    Raises:
        InputError: `output_directory` holds files.
    """
    files = build_profile_files(open_drive(drive), signals)
    paths = files.write_directory(Path(output_directory).expanduser().absolute())
    if files.added_names:
        files.save_for_recognition()
    return paths


def apply_discovery(
    drive: PathLike | Drive, report: DiscoveryReport, progress: Progress | None = None
) -> DiscoveryReport:
    """Add the signals of `report` to the drive, save them for recognition, and sync its clips.

    A signal that the drive's profile already gives is kept, unless an earlier discovery scaled it
    less reliably.

    Args:
        drive: The drive in which they were found.
        report: The result of `discover_signals`.
        progress: Receives progress, and can cancel.

    Returns:
        `report` with `applied` and `sync_status` set.

    Raises:
        InputError: The drive is read-only, or another command is changing it.
    """
    drive = open_drive(drive, progress)
    files = build_profile_files(drive, report.signals)
    warnings = list(report.warnings)
    if existing_names := [name for name in report.signals if name not in files.added_names]:
        warnings.append(f"The drive keeps its profile's {', '.join(existing_names)}.")
    if files.added_names:
        drive = import_files(drive, vehicle=files.save_for_recognition(), progress=progress).drive
    sync_status = None
    if report.signals and not all(clip.entry.sync for clip in drive.clips):
        sync = sync_drive(drive, progress=progress)
        sync_status, warnings = sync.status, warnings + sync.warnings
    return replace(report, applied=files.added_names, sync_status=sync_status, warnings=warnings)
