"""The drives and models in the home directory: summaries, renaming and deletion."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from canfuse.arrays import Floats, Image
from canfuse.drive.drive import Drive, lock_drive, open_drive
from canfuse.drive.events import read_events, summarize_events
from canfuse.drive.inputs import DriveInputs
from canfuse.drive.manifest import read_manifest
from canfuse.drive.video.orientation import describe_turn_conflict
from canfuse.drive.video.thumbnails import Thumbnails
from canfuse.errors import USER_ERRORS, InputError, describe_error
from canfuse.hints import Command
from canfuse.importing.relink import find_broken_links
from canfuse.labels.store import read_stored_labels
from canfuse.ml.registry import KINDS, AnyMetadata, get_kind, read_metadata
from canfuse.ml.steering.metadata import WorstFrame
from canfuse.ml.trajectory.metadata import WorstScene
from canfuse.progress import Progress
from canfuse.recording.remote import Recording
from canfuse.signals.display import SpeedUnit, format_distance
from canfuse.signals.standard import STANDARD_SIGNALS
from canfuse.storage.atomic import flush_to_disk
from canfuse.storage.cache import DriveCache
from canfuse.storage.filenames import get_natural_sort_key, parse_filename_time_s
from canfuse.storage.home import (
    MANIFEST_FILE,
    PathLike,
    list_drives,
    list_models,
    resolve_drive_path,
)

MAX_NAME_BYTES = 200
_LEASE_TIMEOUT_S = 1.0
_UNIX_TIME_RANGE_S = (946_684_800, 4_102_444_800)  # The years 2000 to 2100.


@dataclass(frozen=True)
class DriveSummary:
    """A drive of the library. The fields are those of `canfuse list --json`.

    Attributes:
        name: The name of the drive's directory.
        directory: That directory.
        state: `aligned`, `not aligned`, `2 of 3 clips aligned`, `no video`, `video only`,
            `not decoded`, `recording`, `files missing` or `cannot be opened`.
        date: The local time of the start, or None if neither the log nor a file states it.
        duration_s: The duration, without regard to the trim.
        distance_m: The integral of the speed, or None without a speed signal.
        is_distance_estimated: Whether that speed is an estimate.
        vehicle: The name of the vehicle profile, or an empty string.
        tags: The tags of the labels.
        error_message: Why the drive cannot be opened, or an empty string.
    """

    name: str
    directory: Path
    state: str
    date: datetime | None = None
    duration_s: float | None = None
    distance_m: float | None = None
    is_distance_estimated: bool = False
    vehicle: str = ""
    tags: tuple[str, ...] = ()
    error_message: str = ""

    def format_date(self) -> str:
        """Return the date to the minute, or an empty string."""
        return f"{self.date:%Y-%m-%d %H:%M}" if self.date else ""

    def format_distance(self, speed_unit: SpeedUnit) -> str:
        """Return the distance in kilometres or miles, or an empty string."""
        suffix = " (estimated)" if self.is_distance_estimated else ""
        distance_m = self.distance_m
        return "" if distance_m is None else format_distance(distance_m, speed_unit) + suffix

    def matches_filter(self, text: str) -> bool:
        """Return whether each word of `text` is in the name, date, state, vehicle or tags."""
        fields = (self.name, str(self.date or ""), self.state, self.vehicle, *self.tags)
        return all(word in " ".join(fields).casefold() for word in text.casefold().split())


@dataclass(frozen=True)
class DriveEntry(DriveSummary):
    """A summary with the details that only the window shows."""

    trainable_kinds: frozenset[str] = frozenset()  # Names of model kinds.
    standard_signals: frozenset[str] = frozenset()
    thumbnail: Image | None = None
    warnings: tuple[str, ...] = ()


def list_library(progress: Progress | None = None) -> list[DriveSummary]:
    """Summarize the drives in the home directory, as `canfuse list` does.

    Args:
        progress: Receives progress reports, and can cancel.

    Returns:
        One summary per drive, in order of name, including drives that cannot be opened.

    Raises:
        CancelledError: `progress` was cancelled.
    """
    progress, directories, summaries = progress or Progress(), list_drives(), []
    progress.start_stage("Reading drives", len(directories))
    for directory in directories:
        summaries.append(_summarize_directory(directory, progress)[0])
        progress.add_progress()
    return summaries


def sort_summaries[Summary: DriveSummary](
    summaries: Sequence[Summary], attribute: str, *, is_descending: bool = False
) -> list[Summary]:
    """Sort by `attribute`, text in natural order. Drives without a value come last."""

    def get_key(summary: Summary) -> Any:
        value = getattr(summary, attribute)
        return get_natural_sort_key(Path(value)) if isinstance(value, str) else value

    known = [summary for summary in summaries if getattr(summary, attribute) is not None]
    unknown = [summary for summary in summaries if getattr(summary, attribute) is None]
    return sorted(known, key=get_key, reverse=is_descending) + unknown


def read_drive_entry(directory: Path, progress: Progress) -> DriveEntry:
    """Open the drive, which rebuilds a missing cache, and return its entry or its error."""
    summary, drive = _summarize_directory(directory, progress)
    if drive is None:
        return DriveEntry(**vars(summary))
    try:
        return DriveEntry(
            **vars(summary),
            trainable_kinds=frozenset(
                kind.name for kind in KINDS.values() if kind.is_trainable(drive)
            ),
            standard_signals=frozenset(drive.catalog.signals.keys() & STANDARD_SIGNALS.keys()),
            thumbnail=_load_thumbnail(drive, progress),
            warnings=(
                *drive.catalog.warnings,
                *summarize_events(read_events(directory)),
                *filter(None, [describe_turn_conflict(drive)]),
            ),
        )
    except USER_ERRORS as error:
        return DriveEntry(**vars(summary), warnings=(describe_error(error),))


def rename_drive(drive: PathLike | Drive, name: str) -> Path:
    """Rename a drive's directory. Its labels, cache and the models trained on it stay valid.

    Args:
        drive: The drive, its directory or its name.
        name: The new name, without a directory.

    Returns:
        The new directory.

    Raises:
        InputError: `name` is invalid or in use, or the drive is being recorded or used.
    """
    name = name.strip()
    if not name.isprintable() or re.search(r'^$|^[.~-]|[/\\:*?"<>|]', name):
        raise InputError(
            f"'{name}' cannot be a drive's name.",
            'A name has one or more characters, no leading . ~ -, and none of / \\ : * ? " < > |.',
        )
    if len(name.encode()) > MAX_NAME_BYTES:
        raise InputError(f"A drive's name has at most {MAX_NAME_BYTES} bytes.")
    directory = _resolve_idle_drive(drive)
    target = directory.with_name(name)
    # Where the file system ignores letter case, the target may be the drive itself.
    if target.exists() and (
        name.casefold() != directory.name.casefold() or not target.samefile(directory)
    ):
        raise InputError(f"{target} already exists.", "Choose another name.")
    directory.rename(target)
    flush_to_disk(target.parent)
    return target


def delete_drive(drive: PathLike | Drive) -> None:
    """Move a drive's directory to the system's trash. Linked files stay where they are.

    Args:
        drive: The drive, its directory or its name.

    Raises:
        InputError: The drive is being recorded or used, or its disk has no trash. It is
            never deleted permanently.
    """
    from send2trash import send2trash

    directory = _resolve_idle_drive(drive)
    try:
        send2trash(directory)
    except OSError as error:
        raise InputError(
            f"{directory} could not be moved to the trash ({error.strerror or error}).",
            "Delete the directory with a file manager.",
        ) from error


def _resolve_idle_drive(drive: PathLike | Drive) -> Path:
    """Return the directory, or a symbolic link to it. Raise InputError if it is in use."""
    directory = drive.directory if isinstance(drive, Drive) else resolve_drive_path(drive)
    if isinstance(drive, Path) and drive.is_symlink():
        directory = drive.absolute()
    if not (directory / MANIFEST_FILE).is_file():
        raise InputError(f"{directory} is not a drive.", t"{Command('list')} shows the drives.")
    if Recording(directory).is_running():
        raise InputError(f"{directory.name} is being recorded.", "Stop the recording first.")
    if DriveCache(directory.resolve()).is_leased(_LEASE_TIMEOUT_S):
        raise InputError(
            f"Another command is using {directory.name}.", "Try again when it has finished."
        )
    with lock_drive(directory):  # Released first: Windows cannot move an open file.
        return directory


def _summarize_directory(directory: Path, progress: Progress) -> tuple[DriveSummary, Drive | None]:
    name, state = directory.name, "cannot be opened"
    try:
        if Recording(directory).is_running():
            return DriveSummary(name, directory, "recording"), None
        if find_broken_links(DriveInputs(directory, read_manifest(directory))):
            state = "files missing"
        drive = open_drive(directory, Progress(lambda *_: progress.raise_if_cancelled()))
        start_s, end_s = drive.span_s
        summary = DriveSummary(
            name,
            directory,
            state if state == "files missing" else _get_state(drive),
            _find_start_date(drive),
            end_s - start_s,
            _compute_distance_m(drive),
            "speed_mps" in drive.estimated_signals,
            drive.catalog.vehicle.name or "",
            tuple(sorted({label.tag for label in read_stored_labels(drive)})),
        )
    except USER_ERRORS as error:
        return DriveSummary(name, directory, state, error_message=describe_error(error)), None
    return summary, drive


def _get_state(drive: Drive) -> str:
    measured_names = drive.catalog.signals.keys() - drive.estimated_signals
    if drive.catalog.can_frames and not measured_names:
        return "not decoded"
    if not drive.clips:
        return "no video"
    if not (drive.manifest.logs or measured_names):
        return "video only"
    aligned_count = sum(clip.entry.sync is not None for clip in drive.clips)
    if 0 < aligned_count < len(drive.clips):
        return f"{aligned_count} of {len(drive.clips)} clips aligned"
    return "aligned" if aligned_count else "not aligned"


def _find_start_date(drive: Drive) -> datetime | None:
    """Return the log's Unix time, else a file name's timestamp, else a clip's creation time."""
    manifest = drive.manifest
    named_times_s = [clip.named_s for clip in manifest.clips]
    named_times_s += [parse_filename_time_s(Path(log.file).name) for log in manifest.logs]
    # A file name states local time, and is parsed as UTC.
    for times_s, zone in (
        ([drive.span_s[0]], None),
        (named_times_s, UTC),
        ([clip.created_s for clip in manifest.clips], None),
    ):
        low_s, high_s = _UNIX_TIME_RANGE_S
        if valid_s := [time_s for time_s in times_s if time_s and low_s < time_s < high_s]:
            return datetime.fromtimestamp(int(min(valid_s)), zone).replace(tzinfo=None)
    return None


def _compute_distance_m(drive: Drive) -> float | None:
    """Integrate the absolute speed by the trapezoidal rule, skipping gaps."""
    if not (signal := drive.find_signal("speed_mps")):
        return None
    signal = signal.drop_invalid()
    speed_mps, steps_s = np.abs(signal.values.astype(np.float64)), np.diff(signal.time_s)
    sums_mps: Floats = speed_mps[1:] + speed_mps[:-1]
    distances_m: Floats = steps_s * sums_mps
    return float(distances_m[steps_s <= signal.gap_s].sum()) / 2


def _load_thumbnail(drive: Drive, progress: Progress) -> Image | None:
    if not drive.clips:
        return None
    thumbnails = Thumbnails(drive.clips[0])
    thumbnails.extract_thumbnails(progress, first_only=True)
    return thumbnails.find_thumbnail(0)


def read_all_model_metadata() -> dict[Path, AnyMetadata | str]:
    """Return each model's metadata, or the error message if it cannot be read."""
    metadata_by_directory: dict[Path, AnyMetadata | str] = {}
    for directory in list_models():
        try:
            metadata_by_directory[directory] = read_metadata(directory)
        except USER_ERRORS as error:
            metadata_by_directory[directory] = describe_error(error)
    return metadata_by_directory


def list_drawable_models(*, requires_video: bool = False) -> list[Path]:
    """Return the readable models that predict a path or the steering angle."""
    return [
        directory
        for directory, metadata in read_all_model_metadata().items()
        if not isinstance(metadata, str)
        and getattr(metadata.network, "target", "steering_deg") == "steering_deg"
        and (get_kind(metadata.network.arch).uses_video or not requires_video)
    ]


def list_steering_models() -> list[Path]:
    return list_drawable_models(requires_video=True)


def locate_frame(sample: WorstFrame | WorstScene) -> tuple[Path, float]:
    """Return the drive that contains `sample`, even if it was renamed, and the log time."""
    for directory in sorted(list_drives(), key=lambda path: path.name != sample.drive):
        with suppress(InputError):
            if (time_s := sample.find_log_time_s(directory)) is not None:
                return directory, time_s
    raise InputError(f"Drive '{sample.drive}' is not in the library. Move it there to play it.")
