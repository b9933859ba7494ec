"""A drive's video clips, and timelines of their frames."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from canfuse.arrays import Bools, Floats, Ints, find_nearest_indices
from canfuse.drive.inputs import DriveInputs
from canfuse.drive.manifest import ClipEntry
from canfuse.errors import InputError
from canfuse.storage.cache import compute_digest, get_file_signature
from canfuse.video.index import VideoIndex

if TYPE_CHECKING:
    from canfuse.drive.drive import Drive
    from canfuse.video.reader import VideoReader

MAX_FRAME_DISTANCE_S = 1.0  # Further from any frame, a time lies in a gap of the video.
_INDEX_VERSION = 2


@dataclass(frozen=True)
class Clip:
    inputs: DriveInputs
    entry: ClipEntry

    @cached_property
    def path(self) -> Path:
        return self.inputs.resolve_path(self.entry.file)

    @property
    def name(self) -> str:
        return Path(self.entry.file).name

    @cached_property
    def index(self) -> VideoIndex:
        def build_entry(entry_directory: Path) -> None:
            from canfuse.video.container import scan_video

            (entry_directory / "index").write_bytes(scan_video(self.path).to_bytes())

        directory = self.get_cache_entry("index", _INDEX_VERSION, build_entry)
        return VideoIndex.from_bytes((directory / "index").read_bytes())

    @cached_property
    def depth(self) -> Clip | None:
        """The depth video, if one was imported. Its frame indices are this clip's."""
        if self.entry.depth is None:
            return None
        entry = ClipEntry(file=self.entry.depth, fingerprint=f"{self.entry.fingerprint}-depth")
        return Clip(self.inputs, entry)

    def is_empty(self) -> bool:
        """Return whether a recorded clip has no frames, as after a power loss.

        An import rejects such a file, so no other clip is probed.
        """

        def probe_video(_: Path) -> None:
            from canfuse.video.container import scan_video

            scan_video(self.path, first_frame_only=True)

        if self.entry.captured_s is None:
            return False
        try:
            self.get_cache_entry("probe", None, probe_video)
        except InputError:
            return True
        return False

    @property
    def log_time_s(self) -> Floats:
        """The log time of each frame. The clip must be aligned."""
        assert self.entry.sync
        return self.entry.sync.to_log_time_s(self.index.time_s)

    def get_cache_entry(self, kind: str, settings: object, build: Callable[[Path], None]) -> Path:
        """Return the cache directory of data derived from this clip, calling `build` on a miss."""
        key_prefix = f"{kind}-{compute_digest(self.entry.file)}"
        return self.inputs.cache.get_or_build(
            key_prefix, (get_file_signature(self.path), settings), build
        )

    def open(self, *, threads: int = 0, on_gpu: bool = False) -> VideoReader:
        from canfuse.video.reader import VideoReader

        is_mirrored = self.inputs.manifest.camera.mirrored
        return VideoReader(
            self.path, self.index, threads=threads, mirrored=is_mirrored, on_gpu=on_gpu
        )


@dataclass(frozen=True)
class Timeline:
    """Frames sorted by time. Where clips overlap, the one that starts first is used."""

    clips: Sequence[Clip]
    time_s: Floats
    clip_index: Ints
    frame_index: Ints

    @classmethod
    def from_clips(
        cls, clips: Sequence[Clip], times_s: Sequence[Floats], *, verified_only: bool = False
    ) -> Timeline:
        parts: list[tuple[Floats, Ints, Ints]] = [(np.empty(0), np.empty(0, int), np.empty(0, int))]
        covered_until_s = -np.inf
        for position in sorted(range(len(clips)), key=lambda position: times_s[position][0]):
            running_max_s = np.maximum.accumulate(
                np.append(covered_until_s, times_s[position][:-1])
            )
            frame_indices = np.flatnonzero(times_s[position] > running_max_s)
            index, sync = clips[position].index, clips[position].entry.sync
            if verified_only and sync:
                frame_indices = frame_indices[sync.is_verified(index.time_s[frame_indices])]
            parts.append(
                (
                    times_s[position][frame_indices],
                    np.full(len(frame_indices), position),
                    frame_indices,
                )
            )
            if len(frame_indices):
                covered_until_s = times_s[position][frame_indices[-1]] + index.period_s / 4
        return cls(clips, *(np.concatenate(column) for column in zip(*parts, strict=True)))

    def __len__(self) -> int:
        return len(self.time_s)

    @cached_property
    def rate_hz(self) -> float:
        return 1 / float(np.median([clip.index.period_s for clip in self.clips]))

    def select_rows(self, rows: Ints | Bools) -> Timeline:
        columns = (self.time_s[rows], self.clip_index[rows], self.frame_index[rows])
        return Timeline(self.clips, *columns)

    def slice_time(self, start_s: float, end_s: float) -> Timeline:
        return self.select_rows((self.time_s >= start_s) & (self.time_s <= end_s))

    def find_nearest_index(self, time_s: float) -> int:
        """Return the timeline index of the frame nearest to `time_s`."""
        start_index = max(int(np.searchsorted(self.time_s, time_s)) - 1, 0)
        return start_index + int(
            find_nearest_indices(self.time_s[start_index : start_index + 2], np.array([time_s]))[0]
        )

    def group_by_clip(self) -> Iterator[tuple[Clip, Ints]]:
        """Yield each clip in time order, with its timeline indices."""
        boundaries = np.flatnonzero(np.diff(self.clip_index)) + 1
        for rows in np.split(np.arange(len(self)), boundaries) if len(self) else ():
            yield self.clips[self.clip_index[rows[0]]], rows


def compute_contiguous_start_s(previous_clip: Clip, clip: Clip) -> float:
    """Return the video time of `previous_clip` at which `clip`, which continues it, starts.

    This decodes their boundary, because dashcams repeat frames at the start of a clip.
    """
    from canfuse.video.overlap import count_overlapping_frames  # Imports PyAV.

    index = previous_clip.index
    overlap_count = count_overlapping_frames(previous_clip.path, index, clip.path, clip.index)
    return float(index.time_s[-overlap_count]) if overlap_count else index.duration_s


def concatenate_clips(drive: Drive, *, keep_overlap: bool = False) -> Timeline:
    """Return a timeline of the clips end to end, without alignment.

    Unless `keep_overlap`, frames that consecutive clips share are dropped.
    """
    intervals_s = (
        previous.index.duration_s if keep_overlap else compute_contiguous_start_s(previous, clip)
        for previous, clip in pairwise(drive.clips)
    )
    starts_s = accumulate(intervals_s, initial=drive.span_s[0])
    times_s = [s + clip.index.time_s for s, clip in zip(starts_s, drive.clips, strict=False)]
    return Timeline.from_clips(drive.clips, times_s)
