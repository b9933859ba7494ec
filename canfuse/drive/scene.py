"""Loading a drive's tracks, road map and ego-motion."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from canfuse.drive.drive import Drive, open_drive
from canfuse.drive.objects import (
    OBJECTS_FILE,
    build_light_ahead,
    build_tracks,
    compute_geometry_digest,
    read_objects,
)
from canfuse.drive.video.camera_settings import get_steering_model
from canfuse.hints import SerializedMessages, deserialize_messages, serialize_messages
from canfuse.logs.source import LogSource
from canfuse.progress import Progress
from canfuse.scene.poses import Odometry
from canfuse.scene.scene import Scene
from canfuse.scene.tracks import Tracks, iter_merged_tracks
from canfuse.signals.resample import sample_zero_order_hold
from canfuse.signals.series import Signal
from canfuse.storage.cache import get_file_signature
from canfuse.storage.home import PathLike
from canfuse.vehicle.profile import RadarConfig, list_builtin_profiles, load_profile

if TYPE_CHECKING:
    from canfuse.scene.road_map import RoadMap

_SUMMARY_FILE = "summary.json"
_WARNINGS_FILE = "warnings.json"


class TrackSummary(msgspec.Struct, frozen=True):
    count: int = 0
    spans_s: dict[str, tuple[float, float]] = {}  # Of each table, by its file.
    warnings: list[str] = []
    estimated_count: int = 0  # Those of `count` that `perceive` made.


def load_scene(drive: Drive, progress: Progress | None = None) -> Scene:
    objects = read_objects(drive)
    light_ahead = build_light_ahead(objects) if objects else None
    return Scene(load_odometry(drive), load_tracks(drive, progress), load_map(drive), light_ahead)


def load_tracks(drive: PathLike | Drive, progress: Progress | None = None) -> Tracks:
    """Load the tracks of other road users, from track tables, radar and `perceive_drive`.

    Args:
        drive: The drive, its directory or its name.
        progress: Receives decoding progress, and can cancel.

    Returns:
        The tracks, memory-mapped from the cache. Empty if the drive has none.

    Raises:
        InputError: The drive cannot be opened, or a track table is invalid.
    """
    drive = drive if isinstance(drive, Drive) else open_drive(drive, progress)
    return _map_tracks(_get_or_build_tracks(drive, progress or Progress()))


def load_measured_tracks(drive: Drive, progress: Progress) -> Tracks:
    """Return the tracks from tables and radar alone."""
    return _map_tracks(_get_or_build_measured_tracks(drive, progress))


def _map_tracks(directory: Path | None) -> Tracks:
    if not directory:
        return Tracks.from_parts()
    return Tracks(
        *(np.asarray(np.load(directory / f"{name}.npy", "r")) for name in ("time", "rows"))
    )


def summarize_tracks(drive: Drive, progress: Progress | None = None) -> TrackSummary:
    return _read_summary(_get_or_build_tracks(drive, progress or Progress()))


def _read_summary(directory: Path | None) -> TrackSummary:
    if not directory:
        return TrackSummary()
    summary = msgspec.json.decode((directory / _SUMMARY_FILE).read_bytes(), type=TrackSummary)
    warnings = msgspec.json.decode(
        (directory / _WARNINGS_FILE).read_bytes(), type=SerializedMessages
    )
    return msgspec.structs.replace(summary, warnings=deserialize_messages(warnings))


def load_map(drive: Drive) -> RoadMap | None:
    from canfuse.scene.map_file import read_map

    if not (entry := drive.manifest.map):
        return None
    path = drive.inputs.resolve_path(entry.file)
    get_file_signature(path)  # Raises InputError with a hint if the file is missing.
    return read_map(LogSource(path), entry.start_s)


def load_odometry(drive: Drive) -> Odometry | None:
    """Integrate speed and yaw rate. Without a yaw rate, derive it from the steering angle."""
    if not (speed := drive.find_signal("speed_mps")):
        return None
    if not (yaw_rate := drive.find_signal("yaw_rate_dps") or _derive_yaw_rate(drive, speed)):
        return None
    odometry = Odometry.from_signals(speed, yaw_rate)
    odometry = replace(odometry, accelerometer=drive.find_signal("accel_long_mps2"))
    return odometry if len(odometry.time_s) else None


def _derive_yaw_rate(drive: Drive, speed: Signal) -> Signal | None:
    if not (steering := drive.find_signal("steering_deg")):
        return None
    steering = steering.drop_invalid()
    speed_mps = sample_zero_order_hold(speed, steering.time_s)
    curvature = get_steering_model(drive).compute_curvature(steering.values, speed_mps)
    return replace(steering, values=np.degrees(speed_mps * curvature), choices={})


def _find_radar_configs(drive: Drive) -> tuple[RadarConfig, ...]:
    if not (drive.catalog.can_frames and (name := drive.catalog.vehicle.name)):
        return ()
    paths = (
        [path]
        if (path := drive.inputs.resolve_profile_path())
        else list_builtin_profiles().values()
    )
    return next((profile.radar for profile in map(load_profile, paths) if profile.name == name), ())


def _get_or_build_tracks(drive: Drive, progress: Progress) -> Path | None:
    """Merge the perceived tracks with the measured ones, so that no object occurs twice."""
    measured_directory = _get_or_build_measured_tracks(drive, progress)
    if not (objects_path := drive.directory / OBJECTS_FILE).is_file():
        return measured_directory

    def build_entry(directory: Path) -> None:
        measured, perceived = _map_tracks(measured_directory), Tracks.from_parts()
        if objects := read_objects(drive):
            road_users = objects.select_road_users()
            if drive.manifest.tracks:  # A table's sizes and lights are measured too.
                road_users = road_users.filter(is_fused=False)
                perceived = build_tracks(road_users).drop_duplicates(measured)
            else:  # A fused track has the radar's range, and adds the size and the lights.
                perceived = build_tracks(road_users)
                measured = measured.drop_duplicates(perceived)
        parts = [measured, perceived]
        counts = [len(np.unique(part.rows["id"])) for part in parts]
        summary = msgspec.structs.replace(
            _read_summary(measured_directory), count=sum(counts), estimated_count=counts[1]
        )
        _write_tracks(directory, parts, summary)

    cache_key = (
        measured_directory and measured_directory.name,
        get_file_signature(objects_path),
        compute_geometry_digest(drive),
    )
    return drive.inputs.cache.get_or_build("merged-tracks", cache_key, build_entry)


def _write_tracks(directory: Path, parts: Sequence[Tracks], summary: TrackSummary) -> None:
    """Write `parts` merged by time, a block at a time, since hours of radar are large."""
    empty = Tracks.from_parts()
    shape = (sum(map(len, parts)),)
    with (directory / "time.npy").open("wb") as times, (directory / "rows.npy").open("wb") as rows:
        for file, column in ((times, empty.time_s), (rows, empty.rows)):
            header = np.lib.format.header_data_from_array_1_0(column) | {"shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
        for block in iter_merged_tracks(parts):
            times.write(block.time_s.tobytes())
            rows.write(block.rows.tobytes())
    warnings = serialize_messages(summary.warnings)
    (directory / _WARNINGS_FILE).write_bytes(msgspec.json.encode(warnings))
    summary = msgspec.structs.replace(summary, warnings=[])
    (directory / _SUMMARY_FILE).write_bytes(msgspec.json.encode(summary))


def _get_or_build_measured_tracks(drive: Drive, progress: Progress) -> Path | None:
    inputs, radars = drive.inputs, _find_radar_configs(drive)
    if not ((tables := drive.manifest.tracks) or radars):
        return None

    def build_entry(directory: Path) -> None:
        from canfuse.drive.decoding.parsed_log import open_log_source
        from canfuse.drive.decoding.radar import decode_radar_tracks
        from canfuse.logs.tables.layout import normalize_name
        from canfuse.scene.track_table import read_tracks

        units = {normalize_name(name): unit for name, unit in drive.manifest.units.items()}
        parts, spans_s, warnings = [], {}, []
        for entry in tables:
            source = open_log_source(inputs, entry, progress)
            parts.append(read_tracks(source, units, entry.start_s, drive.find_signal))
            spans_s[entry.file] = (float(parts[-1].time_s[0]), float(parts[-1].time_s[-1]))
            warnings += source.warnings
        if radars:
            parts += decode_radar_tracks(inputs, radars, drive.find_signal("speed_mps"), progress)
        count = sum(part.id_count for part in parts)
        _write_tracks(directory, parts, TrackSummary(count, spans_s, warnings))

    signatures = [get_file_signature(inputs.resolve_path(entry.file)) for entry in tables]
    return inputs.cache.get_or_build(
        "tracks", (inputs.get_signal_cache_key(), tables, signatures), build_entry
    )
