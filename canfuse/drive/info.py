"""A summary of a drive, as `canfuse info --json` prints it."""

from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from canfuse.drive.drive import Drive, open_drive
from canfuse.drive.events import Event, Gap, find_gaps, read_events, summarize_events
from canfuse.drive.manifest import Trim
from canfuse.drive.scene import summarize_tracks
from canfuse.drive.video.cameras import count_camera_clips
from canfuse.drive.video.clips import Clip
from canfuse.drive.video.orientation import describe_turn_conflict
from canfuse.progress import Progress
from canfuse.signals.catalog import SignalInfo, VehicleSummary
from canfuse.signals.standard import STANDARD_SIGNALS, is_location
from canfuse.storage.cache import get_file_signature
from canfuse.storage.home import PathLike

_PROTOCOL_FIELD_WORDS = ("checksum", "chksum", "counter", "crc", "alive")
_ClipShape = tuple[int, float, int, int]  # Frame count, duration in seconds, width, height.


@dataclass(frozen=True)
class SignalSummary:
    unit: str
    kind: str
    count: int
    rate_hz: float
    minimum: float | None
    maximum: float | None
    changes: bool


@dataclass(frozen=True)
class ClipSummary:
    file: str
    frames: int
    duration_s: float
    width: int
    height: int
    status: str
    start_s: float | None
    rate: float | None
    uncertainty_s: float | None
    unverified_frames: int = 0  # Of an aligned clip; they are not on the timeline.


@dataclass(frozen=True)
class DriveInfo:
    folder: str
    vehicle: VehicleSummary
    can_frames: int
    buses: list[str]
    video_frames: int
    start_s: float
    duration_s: float
    clips: list[ClipSummary]
    signals: list[str]
    signal_details: dict[str, SignalSummary]
    suggested_signals: list[str]
    trim: Trim
    gaps: list[Gap]
    markers: list[Event]
    warnings: list[str]
    tracks: int = 0
    has_map: bool = False
    # Clip count by camera. `front` is the forward camera.
    cameras: dict[str, int] = field(default_factory=dict)
    dbcs: list[str] = field(default_factory=list)
    estimated_signals: list[str] = field(default_factory=list)
    estimated_tracks: int = 0  # Those of `tracks` that were estimated from the video.


def drive_info(drive: PathLike | Drive, progress: Progress | None = None) -> DriveInfo:
    """Summarize a drive, as `canfuse info --json` does.

    Args:
        drive: The drive, its directory or its name.
        progress: Receives decoding progress, and can cancel.

    Returns:
        Its vehicle, signals, clips, trim, recording gaps and warnings.

    Raises:
        InputError: The drive cannot be opened.
    """
    drive = open_drive(drive, progress)
    catalog = drive.catalog
    clips = list(
        map(
            _summarize_clip,
            drive.clips,
            _load_clip_shapes(drive, progress or Progress()),
            strict=True,
        )
    )
    start_s, end_s = drive.span_s
    events, tracks = read_events(drive.directory), summarize_tracks(drive, progress)
    empty_clip_warnings = [
        f"{clip.name} is missing or has no video frames." for clip in drive.empty_clips
    ]
    conflicts = [conflict] if (conflict := describe_turn_conflict(drive)) else []
    return DriveInfo(
        str(drive.directory),
        catalog.vehicle,
        catalog.can_frames,
        catalog.buses,
        sum(clip.frames for clip in clips),
        start_s,
        end_s - start_s,
        clips,
        drive.signal_names,
        {name: _summarize_signal(info) for name, info in catalog.signals.items()},
        suggest_signals(drive),
        drive.manifest.trim,
        find_gaps(events),
        [event for event in events if event.kind == "marker"],
        [
            *catalog.warnings,
            *tracks.warnings,
            *summarize_events(events),
            *empty_clip_warnings,
            *conflicts,
        ],
        tracks.count,
        drive.manifest.map is not None,
        count_camera_clips(drive.manifest, len(clips)),
        list(dict.fromkeys(Path(dbc.file).name for dbc in drive.manifest.dbcs)),
        drive.estimated_signals,
        tracks.estimated_count,
    )


def suggest_signals(drive: Drive) -> list[str]:
    """Return the non-constant standard signals or, without any, the non-constant measurements."""
    varying_signals = {
        name: info
        for name, info in drive.catalog.signals.items()
        if info.is_varying and not is_location(name, info.unit)
    }
    return [name for name in varying_signals if name in STANDARD_SIGNALS] or [
        name
        for name, info in varying_signals.items()
        if info.kind != "state" and not any(word in name.lower() for word in _PROTOCOL_FIELD_WORDS)
    ]


def is_undecoded(drive: Drive) -> bool:
    """Return whether `drive` has CAN frames, but neither a measured speed nor a steering angle."""
    measured_names = drive.catalog.signals.keys() - set(drive.estimated_signals)
    return bool(drive.catalog.can_frames) and not measured_names & {"speed_mps", "steering_deg"}


def _summarize_signal(info: SignalInfo) -> SignalSummary:
    return SignalSummary(
        info.unit, info.kind, info.count, info.rate_hz, info.minimum, info.maximum, info.is_varying
    )


def _load_clip_shapes(drive: Drive, progress: Progress) -> list[_ClipShape]:
    """Return each clip's shape from one cache entry, to avoid loading hundreds of indexes."""

    def build_entry(directory: Path) -> None:
        progress.start_stage("Indexing clips", len(drive.clips))
        shapes = []
        for index in (clip.index for clip in drive.clips):
            shapes.append((len(index), index.duration_s, index.width, index.height))
            progress.add_progress()
        (directory / "shapes.json").write_bytes(msgspec.json.encode(shapes))

    cache_key = [
        (clip.entry.file, clip.entry.fingerprint, get_file_signature(clip.path))
        for clip in drive.clips
    ]
    content = (
        drive.inputs.cache.get_or_build("clips", cache_key, build_entry) / "shapes.json"
    ).read_bytes()
    return msgspec.json.decode(content, type=list[_ClipShape])


def _summarize_clip(clip: Clip, shape: _ClipShape) -> ClipSummary:
    sync = clip.entry.sync
    start_s, rate, uncertainty_s = (
        (sync.start_s, sync.rate, sync.uncertainty_s) if sync else (None, None, None)
    )
    unverified_count = 0
    if sync and sync.unverified_s:
        unverified_count = int((~sync.is_verified(clip.index.time_s)).sum())
    status = "aligned" if sync else "not aligned"
    return ClipSummary(clip.name, *shape, status, start_s, rate, uncertainty_s, unverified_count)
