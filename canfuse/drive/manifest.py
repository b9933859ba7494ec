"""The schema of `drive.json`: a drive's inputs, and the state that cannot be recomputed."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct, field, structs

from canfuse.drive.video.calibration import Calibration
from canfuse.drive.video.clock_mapping import ClockMapping, ClockRate, Seconds
from canfuse.errors import InputError
from canfuse.hints import Command
from canfuse.storage.documents import read_document, write_document
from canfuse.storage.home import MANIFEST_FILE
from canfuse.video.camera import Camera

FORMAT_VERSION = 3
NO_VEHICLE = "none"  # A `Manifest.vehicle` that disables profiles and their recognition.


class _Entry(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """A `file` is relative to the drive directory, or absolute if it was linked."""


class LogEntry(_Entry, frozen=True, kw_only=True):
    file: str
    format: str
    start_s: Seconds = 0.0  # Log time = start_s + rate * the time written in the file.
    rate: ClockRate = 1.0
    reader_version: int = 1  # 1: timestamps as written, as releases up to 0.2.1 read them.


class DbcEntry(_Entry, frozen=True, kw_only=True):
    file: str
    bus: str | None = None  # None: the bus whose frames it matches.


class ClipEntry(_Entry, frozen=True, kw_only=True):
    file: str
    fingerprint: str  # Hash of the size and both ends. Identifies a model's training clips.
    sync: ClockMapping | None = None
    captured_s: float | None = None  # Log time at which the recorder captured its first frame.
    named_s: float | None = None  # The file name's timestamp: camera clock, 1 s resolution.
    has_telemetry: bool = False
    depth: str | None = None  # A greyscale inverse-depth video with the same frame count.
    camera: str | None = None  # None: recorded by canfuse, packed from frames, or not yet grouped.
    source: str | None = None  # The last components of its imported path, for camera grouping.
    created_s: float | None = None  # The container's creation time, as a Unix time.


class FileFingerprint(_Entry, frozen=True, kw_only=True):
    size_bytes: Annotated[int, Meta(ge=0)]
    sha256: str  # Of the first `size_bytes`, so that a log may be appended to.
    is_sampled: bool = False  # The hash covers evenly spaced blocks only. Used for clips.


class Formula(_Entry, frozen=True, kw_only=True):
    """A signal that the user defined as an expression of other signals."""

    name: str
    expression: str
    unit: str = ""


class Trim(_Entry, frozen=True, kw_only=True):
    start_s: float | None = None
    end_s: float | None = None
    signals: tuple[str, ...] = ()

    def format_summary(self, origin_s: float) -> str:
        start = "the start" if self.start_s is None else f"{self.start_s - origin_s:+.3f} s"
        end = "the end" if self.end_s is None else f"{self.end_s - origin_s:+.3f} s"
        return f"{', '.join(self.signals) or 'all signals'}, from {start} to {end}"


class Manifest(_Entry, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    logs: tuple[LogEntry, ...] = ()
    dbcs: tuple[DbcEntry, ...] = ()
    vehicle: str | None = None  # The name of a built-in profile, or a file.
    vehicle_dbc: str | None = None  # The DBC that a profile file names.
    dbc_imports: dict[str, dict[str, str]] = {}  # By DBC, the file for each name it imports.
    units: dict[str, str] = {}  # Signal name to unit, where the user has stated it.
    mapping: dict[str, str] = {}  # Standard signal to its source; a leading minus negates.
    encoding: str | None = None  # Codec of text logs and DBCs, where the user has stated it.
    clips: tuple[ClipEntry, ...] = ()  # Of the forward camera.
    other_clips: tuple[ClipEntry, ...] = ()  # Of the other cameras; never on the timeline.
    selected_cameras: tuple[str, ...] = ()  # The user's forward camera. Empty: automatic.
    tracks: tuple[LogEntry, ...] = ()  # Tables of other road users.
    map: LogEntry | None = None
    camera: Camera = field(default_factory=Camera)  # Mirroring, and the geometry set by hand.
    manual_camera_fields: tuple[str, ...] = ()  # Set by hand even if equal to their default.
    calibration: Calibration = field(default_factory=Calibration)
    trim: Trim = field(default_factory=Trim)
    formulas: tuple[Formula, ...] = ()  # Each may read the earlier ones.
    fingerprints: dict[str, FileFingerprint] = {}  # By file.

    @property
    def recorded_files(self) -> list[str]:
        """The logs, tracks, map, clips and depth videos: the files that can be linked."""
        entries = (*self.logs, *self.tracks, self.map, *self.clips)
        depths = [clip.depth for clip in self.clips if clip.depth]
        return [entry.file for entry in entries if entry] + depths


def read_manifest(directory: Path) -> Manifest:
    path = directory / MANIFEST_FILE
    if not path.is_file():
        raise InputError(f"{directory} is not a drive.", t"Create one with {Command('import')}.")
    return read_document(path, Manifest, FORMAT_VERSION, "import the files in raw/ as a new drive")


def write_manifest(directory: Path, manifest: Manifest) -> None:
    # Versions 2 and 3 only added fields, so an older manifest is valid under the current version.
    write_document(
        directory / MANIFEST_FILE, structs.replace(manifest, format_version=FORMAT_VERSION)
    )
