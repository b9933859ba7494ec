"""Creation of a recording's empty drive, and monitoring of its disk space."""

import shutil
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from canfuse.bus.dbc import load_dbc
from canfuse.drive.events import EVENTS_FILE
from canfuse.drive.manifest import LogEntry, Manifest, write_manifest
from canfuse.errors import InputError
from canfuse.importing.importer import import_files, parse_dbc_spec
from canfuse.recording.live.vehicle import LiveVehicle
from canfuse.recording.log_writer import LOG_FILE
from canfuse.recording.settings import RecordSettings
from canfuse.storage.atomic import flush_to_disk, require_absent, write_directory_atomically
from canfuse.storage.home import find_unused_path, get_drives_directory, resolve_drive_path
from canfuse.vehicle.profile import find_profile


def resolve_output_directory(drive: str | None) -> Path:
    if drive is None:
        # A Raspberry Pi has no real-time clock, so two boots may report the same time.
        return find_unused_path(get_drives_directory() / time.strftime("%Y-%m-%d_%H-%M-%S"))
    directory = resolve_drive_path(drive)
    require_absent(directory, hint="Choose another name, or give none to get a new one")
    return directory


def load_vehicle(settings: RecordSettings) -> LiveVehicle:
    dbc_specs, bus_names = (
        [parse_dbc_spec(spec) for spec in settings.dbcs],
        settings.list_bus_names(),
    )
    # A replay's buses are named by its log.
    if settings.can and not settings.can[0].startswith("replay:"):
        for bus, path in dbc_specs:
            if bus and bus not in bus_names:
                raise InputError(
                    f"{path.name} is assigned to bus '{bus}', but this recording has "
                    f"{', '.join(bus_names)}.",
                    hint=f"Name one of those buses, or omit '{bus}='.",
                )
    # The last DBC takes precedence, as in the drive.
    vehicle = LiveVehicle(None, tuple((bus, load_dbc(path)) for bus, path in reversed(dbc_specs)))
    return vehicle.with_profile(find_profile(settings.vehicle)) if settings.vehicle else vehicle


@contextmanager
def create_drive(directory: Path, settings: RecordSettings) -> Iterator[None]:
    """Create the drive atomically if the block raises no exception."""
    with write_directory_atomically(directory) as temporary_path:
        log_path = temporary_path / LOG_FILE
        log_path.parent.mkdir()
        log_path.touch()
        flush_to_disk(log_path)
        (temporary_path / EVENTS_FILE).touch()
        write_manifest(temporary_path, Manifest(logs=(LogEntry(file=LOG_FILE, format="candump"),)))
        if settings.vehicle or settings.dbcs:
            import_files(temporary_path, dbcs=settings.dbcs, vehicle=settings.vehicle)
        yield


# The free space at which writing stops: the minimum of (bytes, fraction of the disk).
_VIDEO_RESERVE = (512 << 20, 0.10)
_LOG_RESERVE = (64 << 20, 0.02)
_RATE_WINDOW_S = 20.0
_MIN_RATE_WINDOW_S = 2.0


class DiskSpaceMonitor:
    """Estimates the remaining recording time. Video stops before CAN, whose data rate is lower."""

    def __init__(self, directory: Path) -> None:
        self._directory = next(path for path in (directory, *directory.parents) if path.exists())
        self._samples: deque[tuple[float, int, int]] = deque()
        self.has_space_for_video = self.has_space_for_log = True
        self.remaining_s: float | None = None
        self.update(0.0, 0, 0, is_writing_video=False)
        self._samples.clear()
        if not self.has_space_for_log:
            raise InputError(
                f"The disk of {self._directory} is full.",
                hint="Free some space, or use another disk.",
            )

    def update(
        self, now_s: float, log_bytes: int, video_bytes: int, *, is_writing_video: bool
    ) -> None:
        usage = shutil.disk_usage(self._directory)
        # The log's size is also reserved, since opening the drive decodes it to disk.
        video_space_bytes, log_space_bytes = (
            usage.free - log_bytes - min(max_bytes, fraction * usage.total)
            for max_bytes, fraction in (_VIDEO_RESERVE, _LOG_RESERVE)
        )
        self.has_space_for_video, self.has_space_for_log = (
            video_space_bytes > 0,
            log_space_bytes > 0,
        )
        self._samples.append((now_s, log_bytes, video_bytes))
        while now_s - self._samples[0][0] > _RATE_WINDOW_S:
            self._samples.popleft()
        start_s, start_log_bytes, start_video_bytes = self._samples[0]
        used_bytes = 2 * (log_bytes - start_log_bytes) + is_writing_video * (
            video_bytes - start_video_bytes
        )
        is_known = used_bytes > 0 and now_s - start_s >= _MIN_RATE_WINDOW_S
        space_bytes = max(video_space_bytes if is_writing_video else log_space_bytes, 0)
        self.remaining_s = space_bytes / used_bytes * (now_s - start_s) if is_known else None
