"""The public perception API: find the road users in a drive's video, and store them."""

import csv
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import numpy as np
import polars as pl

from canfuse.arrays import Floats
from canfuse.drive.derived.derivations import PERCEPTION_DERIVATION
from canfuse.drive.derived.store import create_provenance, write_derived_signals
from canfuse.drive.drive import Drive, lock_drive, open_drive, remove_derived_files
from canfuse.drive.objects import (
    OBJECTS_FILE,
    TRACKING_RATE_HZ,
    FrameObjects,
    ObjectsMetadata,
    PerceptionOptions,
    StoredObjects,
    compute_geometry_digest,
    read_objects,
    write_objects,
)
from canfuse.drive.scene import load_measured_tracks, load_odometry
from canfuse.drive.video.calibration import get_camera_sources
from canfuse.drive.video.camera_settings import get_camera
from canfuse.drive.video.chunks import split_into_chunks
from canfuse.errors import InputError
from canfuse.estimation.estimate import is_estimate_needed, update_estimates
from canfuse.hints import Command, Message, Option
from canfuse.perception.lead import compute_lead_signals
from canfuse.perception.linking import link_tracks
from canfuse.perception.placement import PlacementContext, locate_tracks
from canfuse.perception.states.names import add_state_names
from canfuse.progress import Progress
from canfuse.storage.atomic import require_absent, write_file_atomically
from canfuse.storage.cache import compute_digest
from canfuse.storage.home import PathLike

if TYPE_CHECKING:
    from canfuse.perception.passes import PassSettings

DEFAULT_DETECTOR = "facebook/detr-resnet-50"
_CPU_RATE_HZ, _ACCELERATOR_RATE_HZ = 2.0, 5.0
_MIN_RATE_HZ = 1.0
_BOXES_HEADER = "frame_index,track_id,category,left,top,right,bottom,distance_m,state"


@dataclass(frozen=True)
class PerceptionReport:
    drive: str
    detector: str
    tracks: dict[str, int]  # The number of tracks by category.
    signals: list[str]  # The names of the derived signals that have samples.
    boxes: str | None  # The file that was written.
    summary: str
    warnings: list[str]


def perceive_drive(
    drive: PathLike | Drive,
    *,
    boxes: PathLike | None = None,
    detector: PathLike | None = None,
    detection_rate_hz: float | None = None,
    pose_model: PathLike | None = None,
    left_hand_traffic: bool = False,
    device: str | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> PerceptionReport:
    """Find the road users and traffic lights in the forward camera's video, and store them.

    The drive gains estimated tracks, and the estimated signals `lead_distance_m` and
    `time_headway_s`. `estimate_drive` runs too if the camera's field of view or a motion signal
    is missing. Video that an earlier or a cancelled call processed with the same settings is not
    processed again.

    Args:
        drive: A drive, its directory, or its name in the home directory.
        boxes: A CSV file to write, with one row per object and frame.
        detector: A transformers object detector: its name on the model hub, or its directory.
        detection_rate_hz: The detector's runs per second of video, from 1 to 10. The default is 2
            on a CPU and 5 on a GPU.
        pose_model: A ViTPose model, by name or directory. Hand signals are read only with one.
        left_hand_traffic: Read hand signals as they are given where traffic keeps left.
        device: "cpu", "cuda" or "mps". The default is a GPU if there is one.
        overwrite: Replace the file `boxes`, and results from other selected settings.
        progress: Receives progress updates, and can cancel.

    Returns:
        The track counts, the names of the added signals, a summary sentence and any warnings.

    Raises:
        InputError: The drive has no video, a model cannot be loaded, an argument is out of range,
            or replacing `boxes` or the stored results requires `overwrite`.
    """
    progress = progress or Progress()
    drive = open_drive(drive, progress)
    if not drive.clips:
        raise InputError(f"{drive.name} has no video.", t"Add a clip with {Command('import')}.")
    options = PerceptionOptions(
        _resolve_model_name(detector),
        detection_rate_hz,
        _resolve_model_name(pose_model),
        left_hand_traffic,
    )
    _validate_options(drive, options, overwrite=overwrite)
    boxes_path = None if boxes is None else _validate_boxes_path(drive, boxes, overwrite=overwrite)
    with lock_drive(drive.directory):  # A read-only drive fails before the slow part.
        pass
    settings = _create_settings(options, device)
    from canfuse.perception.passes import compute_observations  # Imports torch.

    with drive.inputs.cache.acquire_lease():
        chunks = [chunk for clip in drive.clips for chunk in split_into_chunks(clip)]
        table = link_tracks(drive, chunks, compute_observations(chunks, settings, progress))
    has_default_lens = get_camera_sources(drive.manifest)["field_of_view_deg"] == "default"
    if has_default_lens or is_estimate_needed(drive):
        drive = update_estimates(drive, progress)
    progress.start_stage("Placing objects on the road", 1)
    objects, signal_names = _store_objects(drive, table, options, progress)
    if boxes_path:
        _write_boxes(boxes_path, drive, objects, progress, overwrite=overwrite)
    return PerceptionReport(
        str(drive.directory),
        settings.detector,
        objects.count_tracks(),
        signal_names,
        str(boxes_path) if boxes_path else None,
        objects.format_summary(),
        _list_warnings(drive),
    )


def remove_perception(drive: PathLike | Drive) -> Drive:
    """Delete the objects, tracks and signals that `perceive_drive` stored, if any.

    Args:
        drive: A drive, its directory, or its name in the home directory.

    Returns:
        The reopened drive.

    Raises:
        InputError: The drive cannot be opened or locked.
    """
    return remove_derived_files(drive, PERCEPTION_DERIVATION.file_name, OBJECTS_FILE)


def _store_objects(
    drive: Drive, table: pl.DataFrame, options: PerceptionOptions, progress: Progress
) -> tuple[StoredObjects, list[str]]:
    """Place the tracks of `link_tracks`, and store them with the lead vehicle's signals."""
    odometry = load_odometry(drive)
    context = PlacementContext(
        get_camera(drive),
        get_camera_sources(drive.manifest),
        [(clip.index.width, clip.index.height) for clip in drive.clips],
        odometry,
        load_measured_tracks(drive, progress),
    )
    table = add_state_names(locate_tracks(table, context))
    table = table.with_columns(time_s=pl.when("is_aligned").then("time_s"))
    metadata = ObjectsMetadata(
        [clip.entry.fingerprint for clip in drive.clips],
        drive.manifest.camera.mirrored,
        compute_geometry_digest(drive),
        options,
        has_field_of_view=context.sources["field_of_view_deg"] != "default",
    )
    objects = StoredObjects(table.sort("clip_index", "frame_index", "track_id"), metadata, True)
    values: dict[str, Floats] = {}
    with lock_drive(drive.directory):
        write_objects(drive.directory, objects)
        if len(drive.timeline) and objects.has_positions:
            time_s, values, period_s = compute_lead_signals(
                drive, objects.select_road_users(), odometry
            )
            provenance = create_provenance(
                drive.inputs,
                PERCEPTION_DERIVATION,
                method_digest=compute_digest(options),
                period_s=period_s,
            )
            write_derived_signals(
                drive.directory, PERCEPTION_DERIVATION, time_s, values, provenance
            )
        else:
            (drive.directory / PERCEPTION_DERIVATION.file_name).unlink(missing_ok=True)
    return objects, [name for name, samples in values.items() if np.isfinite(samples).any()]


def _resolve_model_name(name: PathLike | None) -> str | None:
    if name is None:
        return None
    if not str(name).strip():
        raise InputError(t"{Option('detector')} and {Option('pose-model')} must not be empty.")
    directory = Path(name).expanduser()
    return str(directory.resolve() if directory.is_dir() else name)


def _validate_options(drive: Drive, options: PerceptionOptions, *, overwrite: bool) -> None:
    if options.left_hand_traffic and not options.pose_model:
        raise InputError(t"{Option('left-hand-traffic')} requires {Option('pose-model')}.")
    rate_hz = options.detection_rate_hz
    if rate_hz is not None and not _MIN_RATE_HZ <= rate_hz <= TRACKING_RATE_HZ:
        bounds = f"{_MIN_RATE_HZ:g} to {TRACKING_RATE_HZ:g}"
        raise InputError(t"{Option('detection-rate')} must be from {bounds}, not {rate_hz:g}.")
    stored = None if overwrite else read_objects(drive)
    if stored and stored.metadata.options not in (options, PerceptionOptions()):
        values = msgspec.structs.asdict(stored.metadata.options).items()
        settings = ", ".join(f"{name}={value}" for name, value in values if value)
        raise InputError(
            f"The results in {drive.name} were made with {settings}.",
            t"Give those settings again, or add {Option('overwrite')} to replace the results.",
        )


def _validate_boxes_path(drive: Drive, boxes: PathLike, *, overwrite: bool) -> Path:
    path = Path(boxes).expanduser().resolve()
    if path.is_dir() or path.suffix.lower() != ".csv":
        raise InputError(t"{Option('boxes')} must name a .csv file, not {path}.")
    inputs = {drive.inputs.resolve_path(file).resolve() for file in drive.manifest.recorded_files}
    if path in inputs or path.is_relative_to(drive.directory.resolve() / "raw"):
        raise InputError(f"{path} is among the drive's raw inputs.", "Choose another name.")
    if not overwrite:
        require_absent(path, hint=t"Choose another name, or add {Option('overwrite')}")
    return path


def _create_settings(options: PerceptionOptions, device_name: str | None) -> PassSettings:
    from canfuse.ml.training.devices import select_device
    from canfuse.perception.passes import PassSettings

    device = select_device(device_name)
    default_rate_hz = _CPU_RATE_HZ if device.type == "cpu" else _ACCELERATOR_RATE_HZ
    return PassSettings(
        options.detector or DEFAULT_DETECTOR,
        float(options.detection_rate_hz or default_rate_hz),
        device,
        options.pose_model,
        "left" if options.left_hand_traffic else "right",
    )


def _write_boxes(
    path: Path, drive: Drive, objects: StoredObjects, progress: Progress, *, overwrite: bool
) -> None:
    """Write boxes in the pixels of the files as stored. Frame indices continue across clips."""
    frames, first_index = FrameObjects(objects, is_mirrored=False), 0
    progress.start_stage("Writing boxes", sum(len(clip.index) for clip in drive.clips))
    with (
        write_file_atomically(path, overwrite=overwrite) as temporary_path,
        temporary_path.open("w", newline="", encoding="utf-8") as file,
    ):
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(_BOXES_HEADER.split(","))
        for clip in drive.clips:
            size_px = (clip.index.width, clip.index.height) * 2
            for frame_index in range(len(clip.index)):
                rows = zip(*frames.get_boxes(clip, frame_index), strict=True)
                for track_id, category, box, distance_m, state, is_confirmed in rows:
                    if is_confirmed and category != "occupant":
                        distance = round(distance_m, 2) if np.isfinite(distance_m) else ""
                        numbers = [*(box * size_px).round(1), distance]
                        index = first_index + frame_index
                        writer.writerow((index, track_id, category, *numbers, state))
                progress.add_progress()
            first_index += len(clip.index)


def _list_warnings(drive: Drive) -> list[str]:
    warnings: list[str] = []
    if get_camera_sources(drive.manifest)["field_of_view_deg"] == "default":
        warnings.append(
            Message(
                t"The camera's field of view is unknown, so there are boxes but no distances or "
                t"tracks. Set it with {Command('camera')}, and run {Command('perceive')} again."
            )
        )
    if unaligned_names := ", ".join(clip.name for clip in drive.clips if not clip.entry.sync):
        warnings.append(
            Message(
                t"Unaligned clips give boxes, but no tracks or signals: {unaligned_names}. Run "
                t"{Command('sync')}, and then {Command('perceive')} again."
            )
        )
    return warnings
