"""Exporting a drive, in the format that the output's suffix selects."""

from __future__ import annotations  # So that `inspect.signature` needs no `AnyModel`.

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from canfuse.arguments import to_list
from canfuse.drive.drive import Drive, open_drive
from canfuse.drive.trim import describe_applied_trim, resolve_range_s
from canfuse.errors import InputError
from canfuse.export import tables
from canfuse.export.job import CATEGORY_NOUNS, ExportJob
from canfuse.export.labels import find_label_range_s
from canfuse.export.video.options import VideoOptions
from canfuse.hints import Message, Option
from canfuse.logs.frames import MessageKey, format_id
from canfuse.logs.timestamps import is_unix_time
from canfuse.privacy.frame_rule import Category
from canfuse.privacy.signals import find_private_data
from canfuse.progress import Progress
from canfuse.storage.atomic import write_directory_atomically, write_file_atomically
from canfuse.storage.home import PathLike
from canfuse.vehicle.positions import POSITION_SIGNALS

if TYPE_CHECKING:
    from canfuse.ml.registry import AnyModel


@dataclass(frozen=True)
class ExportResult:
    file: Path
    count: int
    of: str  # The unit of `count`: rows, frames, records, messages or points.
    warnings: list[str]
    trim: str | None = None  # Which settings of the drive's trim applied, if any.
    # By category: the signals, CAN ids and tags that were not exported.
    withheld: dict[Category, list[str]] = field(default_factory=dict)


def export_drive(
    drive: PathLike | Drive,
    out: PathLike,
    *,
    signals: Sequence[str] | None = None,
    rate: tables.ExportRate | None = None,
    start_s: float | None = None,
    end_s: float | None = None,
    label: int | None = None,
    model: Sequence[PathLike | AnyModel] | PathLike | AnyModel | None = None,
    overlay: bool = False,
    gauges: Sequence[str] | None = None,
    speed_unit: str | None = None,
    cameras: Sequence[str] | None = None,
    layout: str | None = None,
    sound: bool = False,
    blur: bool = False,
    boxes: bool = True,
    location: bool = False,
    vin: bool = False,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> ExportResult:
    """Export a drive as a table, a CAN log, a video or a directory of frames.

    Args:
        drive: A drive, or its name or directory.
        out: The output path. Its suffix selects the format: .csv, .parquet, .mf4, .mcap, .log,
            .asc, .blf, .gpx or .mp4. Without a suffix, it is a directory of JPEG frames.
        signals: The signal names. The default is the trim's, or else all. A signal that is named
            here is never withheld.
        rate: The row rate in Hz, "video" for a row per frame, or "raw" for the original samples.
            The default is "video" if any clip is aligned, and otherwise 10.
        start_s: The start in log time. The default is the trim's, which is never changed.
        end_s: The end in log time, with the same default.
        label: The id of a label whose interval is exported, in place of `start_s` and `end_s`.
        model: One or several models, whose predictions are added as columns or drawn on an MP4.
        overlay: Whether to draw the overlay on an MP4, as `model` and `gauges` also do. The
            drive's estimates are first updated, as in the player.
        gauges: The overlay's parts: "path", "speed", "steering", "pedals", "blinkers", "rpm",
            "g-meter" and, with `location`, "map"; or "all", "default" or "none". The default is
            all but the map.
        speed_unit: The overlay's "km/h" (the default) or "mph".
        cameras: The other cameras to show in an MP4, or "all".
        layout: "pip" (picture in picture, the default) or "grid". Alone, it shows all cameras.
        sound: Whether an MP4 keeps the forward camera's sound.
        blur: Whether to blur, in an MP4, the road users that `perceive_drive` has found.
        boxes: Whether the overlay outlines those road users.
        location: Whether to export positions, which are otherwise withheld.
        vin: Whether to export the VIN, which is otherwise withheld.
        overwrite: Whether to replace an existing file. A raw input or directory is never replaced.
        progress: Receives progress updates, and can cancel the export.

    Returns:
        The output path, the count of items written, the warnings, the applied trim, and the names
        of withheld data.

    Raises:
        InputError: The output exists, the format cannot use an argument, or the selection is empty.
        CancelledError: `progress` was cancelled. No partial output remains.
    """
    progress = progress or Progress()
    drive, path = open_drive(drive, progress), Path(out).expanduser().resolve()
    if path.suffix.lower() not in _WRITERS:
        raise InputError(
            f"{path.name}: the suffix selects the format.",
            hint=f"Use {', '.join(filter(None, _WRITERS))}, or none for a directory of frames.",
        )
    write, count_unit = _WRITERS[path.suffix.lower()]
    _validate_output_path(drive, path, overwrite=overwrite)
    if signals is not None and not to_list(signals):
        raise InputError(t"{Option('signals')} names no signal.", "Name at least one, or omit it.")
    models = []
    if model is not None:
        from canfuse.export.predictions import load_models

        models = load_models(to_list(model))
    if label is not None:
        if start_s is not None or end_s is not None:
            raise InputError(
                t"{Option('label')} sets the range.",
                t"Leave out {Option('start')} and {Option('end')}.",
            )
        start_s, end_s = find_label_range_s(drive, label)
    range_s = resolve_range_s(drive, start_s, end_s)
    requested: dict[Category, bool] = {"location": location, "vin": vin}
    allowed = frozenset(category for category, is_allowed in requested.items() if is_allowed)
    video = VideoOptions(overlay, gauges, speed_unit, cameras, layout, sound, blur, boxes)
    job = ExportJob(drive, signals, rate, range_s, allowed, video, models, progress)
    if write is not _write_video:
        job.reject_options("anything but an MP4", **video.list_provided())
    with (
        write_file_atomically(path, overwrite=overwrite)
        if path.suffix
        else write_directory_atomically(path) as temporary_path
    ):
        count = write(job, temporary_path)
    uses_signals = signals is None and write not in (_write_video, _write_frame_log, _write_gpx)
    trim = describe_applied_trim(drive, start_s, end_s, uses_signals=uses_signals)
    return ExportResult(path, count, count_unit, job.warnings, trim, job.withheld)


def _validate_output_path(drive: Drive, path: Path, *, overwrite: bool) -> None:
    if not (path.suffix and path.exists()):  # A frame directory is never replaced.
        return
    if path.is_dir():
        raise InputError(f"{path} is a directory.", "Choose another name.")
    files = (drive.directory / file for file in drive.manifest.recorded_files)
    if any(file.exists() and path.samefile(file) for file in files):
        raise InputError(f"{path} is one of the drive's raw files.", "Choose another name.")
    if not overwrite:
        raise InputError(
            f"{path} already exists.", t"Choose another name, or add {Option('overwrite')}."
        )


def _write_csv(job: ExportJob, path: Path) -> int:
    return tables.write_csv(job.generate_rows(job.select_signals(), for_spreadsheet=True), path)


def _write_parquet(job: ExportJob, path: Path) -> int:
    selection = job.select_signals()
    return tables.write_parquet(
        job.generate_rows(selection, for_spreadsheet=False), selection, path
    )


def _write_mf4(job: ExportJob, path: Path) -> int:
    from canfuse.export.mdf import write_mf4

    return write_mf4(job.add_label_signals(job.select_signals()), path, job.progress)


def _write_mcap(job: ExportJob, path: Path) -> int:
    from canfuse.export.mcap import write_mcap

    frames = job.select_frames()
    selection = job.select_signals(may_be_empty=len(frames) > 0)
    first_s = min([max(job.drive.span_s[0], job.range_s[0]), *frames.time_s[:1]])
    if shift_s := max(math.ceil(-first_s), 0):
        job.warnings.append(f"MCAP has no negative times, so {shift_s} s were added to all.")
    return write_mcap(job.add_label_signals(selection), frames, shift_s, path, job.progress)


def _write_gpx(job: ExportJob, path: Path) -> int:
    from canfuse.export.gpx import write_gpx

    job.reject_options(
        "a GPX track", signals=job.signals, model=job.models, vin="vin" in job.allowed
    )
    if not set(POSITION_SIGNALS) <= set(job.drive.signal_names):
        raise InputError(
            f"{job.drive.name} has no {' and '.join(POSITION_SIGNALS)}.",
            t"Import a GPS log, or select their sources with {Option('map')}.",
        )
    if "location" not in job.allowed:
        raise InputError("A GPX track holds the drive's location.", t"Add {Option('location')}.")
    if not is_unix_time(job.drive.span_s[0]):
        job.warnings.append("The log has no date, so the track's times count from 1970-01-01.")
    selection = tables.select_signals(
        job.drive, POSITION_SIGNALS, "raw" if job.rate is None else job.rate, *job.range_s
    )
    return write_gpx(selection, path, job.progress)


def _write_frame_directory(job: ExportJob, output_directory: Path) -> int:
    from canfuse.export.image_sequence import write_image_sequence

    frames = job.require_frames()
    if job.rate == "raw":
        raise InputError(
            "A frame directory has a row for each frame.",
            t"Give {Option('rate', 'video')} or a rate in Hz.",
        )
    selection = job.select_signals(may_be_empty=True)
    if not isinstance(selection.rate, str) and selection.rate > 1.01 * frames.rate_hz:
        job.warnings.append(
            Message(
                t"{Option('rate', f'{selection.rate:g}')} exceeds the video's "
                t"{frames.rate_hz:.3g} Hz, so each frame was written once."
            )
        )
    return write_image_sequence(
        selection, frames, job.select_labels(), output_directory, job.progress
    )


def _write_frame_log(job: ExportJob, path: Path) -> int:
    from canfuse.drive.decoding.parsed_log import load_parsed_logs
    from canfuse.export import raw

    has_rate = job.rate not in (None, "raw")
    job.reject_options("a log of raw frames", signals=job.signals, rate=has_rate, model=job.models)
    rules, has_undescribed_frames = [], False
    if job.allowed != CATEGORY_NOUNS.keys():
        private = find_private_data(job.drive, job.progress)
        rules = [rule for rule in private.frame_rules if rule.category not in job.allowed]
        has_undescribed_frames = private.has_undescribed_frames
    withheld_counts: Counter[tuple[Category, MessageKey]] = Counter()
    logs = load_parsed_logs(job.drive.inputs, job.progress)
    rows = raw.iter_frame_tables(logs, job.range_s, rules, withheld_counts, job.progress)
    if path.suffix.lower() == ".log":
        count = raw.write_candump(rows, path)
    else:
        count = raw.write_vector_log(rows, job.drive.catalog.buses, path)
    withheld_counts = +withheld_counts
    categories = sorted({category for category, _ in withheld_counts})
    if not count and categories:
        raise InputError(
            f"Every frame of {job.drive.name} in that range holds its location or its VIN.",
            hint=t"Add {tables.join_options(categories, ' or ')}.",
        )
    if not count:
        raise InputError(
            f"{job.drive.name} has no CAN frames in that range.", "Export a table instead."
        )
    for category in categories:
        counts = {key[1]: value for key, value in withheld_counts.items() if key[0] == category}
        names = [f"{bus} {format_id(can_id)}" for bus, can_id in sorted(counts)]
        job.record_withheld(f"{sum(counts.values()):,} frames", dict.fromkeys(names, category))
    if has_undescribed_frames and "location" not in job.allowed:
        job.warnings.append(
            "In frames that no DBC describes, a position is found only where it follows the "
            "drive's speed or equals its known position."
        )
    return count


def _write_video(job: ExportJob, path: Path) -> int:
    from canfuse.export.video.writer import write_video

    return write_video(job, path)


_WRITERS: dict[str, tuple[Callable[[ExportJob, Path], int], str]] = {
    ".csv": (_write_csv, "rows"),
    ".parquet": (_write_parquet, "rows"),
    ".mf4": (_write_mf4, "records"),
    ".mcap": (_write_mcap, "messages"),
    ".gpx": (_write_gpx, "points"),
    ".log": (_write_frame_log, "frames"),
    ".asc": (_write_frame_log, "frames"),
    ".blf": (_write_frame_log, "frames"),
    ".mp4": (_write_video, "frames"),
    "": (_write_frame_directory, "frames"),
}
