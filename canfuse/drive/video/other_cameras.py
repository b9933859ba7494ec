"""The frames of a drive's other cameras, aligned through the forward camera's clips."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

import numpy as np

from canfuse.arrays import find_nearest_indices
from canfuse.drive.video.cameras import get_listed_name
from canfuse.drive.video.clips import Clip
from canfuse.errors import InputError
from canfuse.hints import Option
from canfuse.storage.filenames import get_natural_sort_key
from canfuse.video.camera_names import FORWARD_CAMERA, ClipName

if TYPE_CHECKING:
    from canfuse.drive.drive import Drive

ALL_CAMERAS = "all"
_TIMESTAMP_RESOLUTION_S = 1.0  # Timestamps that differ by no more may denote the same instant.
_MAX_EDGE_DISTANCE_S = 0.5  # A camera's first or last frame is held for this long.

type _Candidates = list[tuple[Clip, float]]  # Clips, with their start in forward video time.


class OtherCamera:
    """One camera's clips. A clip is opened only when one of its frames is looked up."""

    def __init__(self, forward_clips: Sequence[Clip], clips: Sequence[Clip]) -> None:
        self._forward_clips, self._clips = forward_clips, clips
        self.errors: dict[str, InputError] = {}  # Of the unreadable clips, by file.

    def find_frame(self, forward_clip: Clip, video_time_s: float) -> tuple[Clip, int] | None:
        """Return the clip and frame index at `video_time_s` of `forward_clip`, or None."""
        held_frame = None
        for clip, start_s in self._candidates.get(forward_clip.entry.file, ()):
            time_s = video_time_s - start_s
            if time_s < -_MAX_EDGE_DISTANCE_S or clip.entry.file in self.errors:
                continue
            try:
                index = clip.index
            except InputError as error:
                self.errors[clip.entry.file] = error
                continue
            frame_index = int(find_nearest_indices(index.time_s, np.array([time_s]))[0])
            if -index.period_s / 2 <= time_s < index.duration_s:
                return clip, frame_index
            if time_s < index.duration_s + _MAX_EDGE_DISTANCE_S:
                held_frame = (clip, frame_index)
        return held_frame

    @cached_property
    def _candidates(self) -> dict[str, _Candidates]:
        """By forward file, from the first kind of evidence that the clips have."""
        return (
            self._match_clips_by_time(lambda clip: _parse_name(clip).time_s)
            or self._match_clips_by_key(
                lambda clip: (_get_source(clip).parent, _parse_name(clip).numbers)
            )
            or self._match_clips_by_key(lambda clip: _parse_name(clip).numbers or None)
            or self._match_clips_by_time(_read_creation_time_s)
            or self._match_clips_by_rank()
        )

    def _match_clips_by_time(
        self, get_start_s: Callable[[Clip], float | None]
    ) -> dict[str, _Candidates]:
        origins = [(start_s, c) for c in self._forward_clips if (start_s := get_start_s(c))]
        if not origins:
            return {}
        origins_s = np.sort([origin_s for origin_s, _ in origins])

        def snap_to_forward_clip(start_s: float) -> float:
            nearest_s = float(origins_s[find_nearest_indices(origins_s, np.array([start_s]))[0]])
            return nearest_s if abs(nearest_s - start_s) <= _TIMESTAMP_RESOLUTION_S else start_s

        timed_clips = sorted(
            (
                (snap_to_forward_clip(start_s), c)
                for c in self._clips
                if (start_s := get_start_s(c))
            ),
            key=lambda item: item[0],
        )
        starts_s, result = [start_s for start_s, _ in timed_clips], {}
        for origin_s, forward_clip in origins if timed_clips else ():
            first = max(bisect_left(starts_s, origin_s) - 1, 0)
            end = bisect_left(starts_s, origin_s + forward_clip.index.duration_s)
            candidates = [(clip, start_s - origin_s) for start_s, clip in timed_clips[first:end]]
            result[forward_clip.entry.file] = sorted(candidates, key=lambda item: abs(item[1]))
        return result

    def _match_clips_by_key(self, get_key: Callable[[Clip], Hashable]) -> dict[str, _Candidates]:
        """Pair the clips whose key is unique within each of the two cameras."""
        groups = defaultdict[Hashable, tuple[list[Clip], list[Clip]]](lambda: ([], []))
        for side, clips in enumerate((self._forward_clips, self._clips)):
            for clip in clips:
                groups[get_key(clip)][side].append(clip)
        return {
            forward_clips[0].entry.file: [(clips[0], 0.0)]
            for key, (forward_clips, clips) in groups.items()
            if key is not None and len(forward_clips) == len(clips) == 1
        }

    def _match_clips_by_rank(self) -> dict[str, _Candidates]:
        """Pair equally many clips in order, unless their names differ only in their numbers."""
        if len(self._forward_clips) != len(self._clips):
            return {}
        widths = {tuple(map(len, _parse_name(clip).numbers)) for clip in self._forward_clips}
        if any(widths) and tuple(map(len, _parse_name(self._clips[0]).numbers)) in widths:
            return {}
        forward_clips, clips = (
            sorted(clips, key=lambda clip: get_natural_sort_key(Path(_get_source(clip))))
            for clips in (self._forward_clips, self._clips)
        )
        pairs = zip(forward_clips, clips, strict=True)
        return {forward_clip.entry.file: [(clip, 0.0)] for forward_clip, clip in pairs}


def load_other_cameras(drive: Drive) -> dict[str, OtherCamera]:
    """Return the cameras other than the forward one, by the names that `drive_info` lists."""
    clips_by_camera = defaultdict[str, list[Clip]](list)
    for entry in drive.manifest.other_clips:
        if entry.camera:
            clips_by_camera[get_listed_name(entry.camera)].append(Clip(drive.inputs, entry))
    return {
        name: OtherCamera(drive.clips, clips) for name, clips in sorted(clips_by_camera.items())
    }


def resolve_camera_names(drive: Drive, names: Sequence[str]) -> tuple[str, ...]:
    """Return the other cameras among `names`, where `all` stands for each of them."""
    available = list(load_other_cameras(drive))
    resolved: list[str] = []
    for name in (name.casefold() for name in names):
        if name not in (ALL_CAMERAS, FORWARD_CAMERA, *available):
            raise InputError(
                t"{Option('cameras', name)} names no camera of {drive.name}.",
                f"Its cameras are: {', '.join([FORWARD_CAMERA, *available])}.",
            )
        resolved += available if name == ALL_CAMERAS else [name] * (name in available)
    return tuple(dict.fromkeys(resolved))


def _get_source(clip: Clip) -> PurePosixPath:
    return PurePosixPath(clip.entry.source or clip.name)


def _parse_name(clip: Clip) -> ClipName:
    return ClipName.from_path(_get_source(clip))


def _read_creation_time_s(clip: Clip) -> float | None:
    from canfuse.video.container import read_header

    return read_header(clip.path).created_s
