"""A drive: one directory of raw logs and clips, and the data derived from them."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from canfuse.arguments import to_list
from canfuse.arrays import Image
from canfuse.drive.derived.store import open_signal_store
from canfuse.drive.inputs import DriveInputs
from canfuse.drive.integrity import add_fingerprints, verify_inputs
from canfuse.drive.manifest import Manifest, read_manifest, write_manifest
from canfuse.drive.video.clips import MAX_FRAME_DISTANCE_S, Clip, Timeline
from canfuse.drive.video.video_clock import apply_video_clock
from canfuse.errors import InputError
from canfuse.hints import Command
from canfuse.progress import Progress
from canfuse.signals.catalog import Catalog
from canfuse.signals.series import Signal
from canfuse.storage.atomic import acquire_file_lock
from canfuse.storage.home import PathLike, resolve_drive_path

if TYPE_CHECKING:
    import polars as pl

_LOCK_TIMEOUT_S = 10


class Drive:
    """A snapshot of a drive, from `open_drive`. Functions that modify a drive return a new one.

    Attributes:
        directory: The drive's directory.
        manifest: The content of its `drive.json`.
        clips: The forward camera's clips that contain frames.
    """

    def __init__(self, inputs: DriveInputs, progress: Progress | None = None) -> None:
        verify_inputs(inputs)
        self.inputs = inputs = apply_video_clock(inputs)
        self.directory = inputs.directory
        self.manifest = inputs.manifest
        clips = [Clip(inputs, entry) for entry in inputs.manifest.clips]
        self.empty_clips = [clip for clip in clips if clip.is_empty()]
        self.clips = [clip for clip in clips if clip not in self.empty_clips]
        self._progress = progress or Progress()
        self._store = open_signal_store(inputs, self._progress)

    def __repr__(self) -> str:
        return f"Drive({str(self.directory)!r})"

    @property
    def name(self) -> str:
        """The name of the drive's directory."""
        return self.directory.name

    @property
    def catalog(self) -> Catalog:
        """The metadata of the decoded and derived signals."""
        return self._store.catalog

    @property
    def signal_names(self) -> list[str]:
        """The names of all signals, standard signals first."""
        return list(self.catalog.signals)

    @property
    def estimated_signals(self) -> list[str]:
        """The names of the signals that canfuse derived. All others are measured."""
        return list(self._store.derived_directories)

    def signal(self, name: str, start_s: float = -math.inf, end_s: float = math.inf) -> Signal:
        """Load a signal's samples, without resampling. The drive's trim does not apply.

        Args:
            name: A standard signal, `MESSAGE.SIGNAL` or a table column.
            start_s: Start of the interval to load, in log time.
            end_s: End of the interval to load, in log time.

        Returns:
            The signal, sorted by time.

        Raises:
            InputError: `name` matches no signal, or is ambiguous.
        """
        name = self.catalog.resolve_name(name)
        if not self._store.get_directory(name).is_dir():  # The cache may be deleted at any time.
            self._store = open_signal_store(self.inputs, self._progress)
            name = self.catalog.resolve_name(name)
        return self._store.load_signal(name, start_s, end_s)

    def find_signal(
        self, name: str, start_s: float = -math.inf, end_s: float = math.inf
    ) -> Signal | None:
        """Return `signal(name, start_s, end_s)`, or None if no signal has exactly that name."""
        return self.signal(name, start_s, end_s) if name in self.catalog.signals else None

    def find_clip(self, name: str) -> Clip:
        """Return the clip whose file name or 1-based index is `name`, or raise InputError."""
        for index, clip in enumerate(self.clips, 1):
            if name.casefold() in (clip.name.casefold(), clip.entry.file.casefold(), str(index)):
                return clip
        raise InputError(f"{self.name} has no clip '{name}'.", t"{Command('info')} lists them.")

    @cached_property
    def timeline(self) -> Timeline:
        """The frames of the aligned clips. The drive's trim does not apply."""
        aligned_clips = [clip for clip in self.clips if clip.entry.sync]
        times_s = [clip.log_time_s for clip in aligned_clips]
        return Timeline.from_clips(aligned_clips, times_s, verified_only=True)

    def read_frames(
        self,
        frame_id: int | None = None,
        *,
        bus: str | None = None,
        start_s: float = -math.inf,
        end_s: float = math.inf,
    ) -> pl.DataFrame:
        """Load raw CAN data frames. The drive's trim does not apply.

        Args:
            frame_id: The id to load. The default is all ids.
            bus: The bus to load, such as `can0`. The default is all buses.
            start_s: Start of the interval to load, in log time.
            end_s: End of the interval to load, in log time.

        Returns:
            One row per frame, sorted by time, with the columns `time_s`, `bus`, `frame_id`,
            `is_extended`, `is_fd` and `data` (bytes).

        Raises:
            InputError: No frame has `frame_id`, or is on `bus`.
        """
        from canfuse.drive.raw_frames import read_frame_table

        return read_frame_table(self.inputs, frame_id, bus, start_s, end_s)

    def read_video_frame(self, time_s: float) -> Image:
        """Decode the forward camera's frame that is nearest to a time.

        Args:
            time_s: A log time.

        Returns:
            A uint8 RGB array shaped (height, width, 3), upright and unmirrored.

        Raises:
            InputError: No aligned frame lies within a second of `time_s`.
        """
        if not len(timeline := self.timeline):
            raise InputError(f"{self.name} has no aligned video.", t"Run {Command('sync')}.")
        row = timeline.find_nearest_index(time_s)
        if not abs(timeline.time_s[row] - time_s) <= MAX_FRAME_DISTANCE_S:
            raise InputError(
                f"{self.name} has no frame at time_s={time_s:.3f}. Its video runs from "
                f"{timeline.time_s[0]:.3f} to {timeline.time_s[-1]:.3f} s of log time."
            )
        clip = timeline.clips[timeline.clip_index[row]]
        with clip.open() as reader:
            frame = reader.read(int(timeline.frame_index[row]))
            return frame.to_rgb(clip.index.width, clip.index.height)

    def to_dataframe(
        self,
        signals: Sequence[str] | None = None,
        rate: float | Literal["video", "raw"] | None = None,
        start_s: float | None = None,
        end_s: float | None = None,
    ) -> pl.DataFrame:
        """Resample signals into one table, with the rows and values of a Parquet export.

        Args:
            signals: The columns. Default: the trim's, or all but positions and VINs.
            rate: Rows per second, "video" for one row per aligned frame, or "raw" for the
                original samples. Default: "video" if there is aligned video, and else 10.
            start_s: Start of the interval, in log time. Default: the trim's.
            end_s: End of the interval, in log time. Default: the trim's.

        Returns:
            A polars DataFrame with `time_s` first, and nulls where a signal has no value.

        Raises:
            InputError: A signal is unknown, or the interval has no row.
        """
        import polars as pl

        from canfuse.export.tables import iter_tables, select_signals

        selection = select_signals(self, signals and to_list(signals), rate, start_s, end_s)
        return pl.concat(iter_tables(selection, Progress()))

    @property
    def span_s(self) -> tuple[float, float]:
        """The first and last log time of the logs or, if there are none, of the video."""
        bounds_s = [bound_s for span_s in self.catalog.spans_s.values() for bound_s in span_s]
        bounds_s = bounds_s or [0.0, sum(clip.index.duration_s for clip in self.clips)]
        return min(bounds_s), max(bounds_s)

    @property
    def trim_range_s(self) -> tuple[float, float]:
        """The trim's interval in log time. An unset bound is infinite."""
        start_s, end_s = self.manifest.trim.start_s, self.manifest.trim.end_s
        return -math.inf if start_s is None else start_s, math.inf if end_s is None else end_s

    def update_manifest(self, change: Callable[[Manifest], Manifest]) -> Drive:
        """Store `change(manifest)` under the drive's lock, and return the reopened drive."""
        return Drive(DriveInputs(self.directory, update_manifest(self.directory, change)))


def open_drive(drive: PathLike | Drive, progress: Progress | None = None) -> Drive:
    """Open a drive, and decode its logs if the cache is out of date.

    Args:
        drive: A drive directory, the name of a drive in the home directory, or a drive to reopen.
        progress: Receives decoding progress, and can cancel.

    Returns:
        A snapshot of the drive.

    Raises:
        InputError: `drive` is not a drive, or one of its files is missing or has changed.
    """
    directory = drive.directory if isinstance(drive, Drive) else resolve_drive_path(drive)
    return Drive(DriveInputs(directory, read_manifest(directory)), progress)


def open_drives(
    drives: Sequence[PathLike | Drive] | PathLike | Drive, progress: Progress | None = None
) -> list[Drive]:
    """Open one or more drives, without duplicates."""
    opened_drives = (open_drive(drive, progress) for drive in to_list(drives))
    if not (drive_by_directory := {drive.directory: drive for drive in opened_drives}):
        raise InputError("No drive was given.", "Name at least one.")
    return list(drive_by_directory.values())


def update_manifest(directory: Path, change: Callable[[Manifest], Manifest]) -> Manifest:
    """Read, modify and write the manifest under the lock, so that no concurrent update is lost."""
    with lock_drive(directory):
        manifest = add_fingerprints(DriveInputs(directory, change(read_manifest(directory))))
        write_manifest(directory, manifest)
    return manifest


def remove_derived_files(drive: PathLike | Drive, *file_names: str) -> Drive:
    """Delete those of `file_names` that exist in the drive's directory, and reopen the drive."""
    directory = open_drive(drive).directory
    with lock_drive(directory):
        for file_name in file_names:
            (directory / file_name).unlink(missing_ok=True)
    return open_drive(directory)


@contextmanager
def lock_drive(directory: Path) -> Iterator[None]:
    """Hold the exclusive write lock of the drive in `directory`. Readers do not take it."""
    if directory.is_dir() and not os.access(directory, os.W_OK):
        raise InputError(f"{directory} is read-only.", "Change its permissions, or work on a copy.")
    (directory / "cache").mkdir(exist_ok=True)
    try:
        with acquire_file_lock(directory / "cache" / "lock", _LOCK_TIMEOUT_S):
            yield
    except TimeoutError as error:
        raise InputError(
            f"Another command is changing {directory}.", "Try again when it has finished."
        ) from error
