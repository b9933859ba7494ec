"""Grouping simultaneous clips into cameras, and selecting the forward camera."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from functools import cached_property
from itertools import pairwise
from pathlib import Path, PurePath

from canfuse.progress import Progress
from canfuse.storage.filenames import get_natural_sort_key
from canfuse.video.camera_names import FORWARD_CAMERA, ClipName, read_camera_markers
from canfuse.video.container import VideoHeader, read_header

_UNMARKED_CAMERA = "main"
# The forward channel of makers that index their cameras, in order of precedence.
_CONVENTIONAL_CAMERAS = (
    *(_UNMARKED_CAMERA, "a", "f", "l", "s", "fcamera", "road"),
    *(f"{prefix}{index}" for index in ("0", "00", "1", "01") for prefix in ("ch", "cam", "camera")),
)
_PART_WORDS = ("part", "pt", "seg", "segment", "chapter")
_MAX_START_DIFFERENCE_S = 3.0
_MAX_SAMPLED_GROUPS = 3
_EXPANDING = {"forward", "oblique"}
_MIN_PATTERN_SIMILARITY = 0.75


@dataclass(eq=False)
class CameraClip:
    source: PurePath  # The original path, which holds the name pattern.
    path: Path  # The current location of the file.
    camera: str | None = None

    @cached_property
    def name(self) -> ClipName:
        return ClipName.from_path(self.source)

    @cached_property
    def header(self) -> VideoHeader:
        return read_header(self.path)

    @cached_property
    def pattern(self) -> str:
        """The directory and name, without timestamps and counters."""
        text = f"{self.source.parent.name}/{self.source.stem}".casefold()
        return re.sub(r"[0-9]{4}(?:[-_ t.]?[0-9]{2}){5}|[0-9]{3,}", "#", text)


type _Group = dict[CameraClip, str]  # Simultaneous clips, with the channel of each.


@dataclass
class CameraGrouping:
    forward_cameras: set[str] = field(default_factory=set)
    undecided_cameras: set[str] = field(default_factory=set)
    reasons: list[str] = field(default_factory=list)  # For choices that no name marks.


def group_cameras(
    clips: Sequence[CameraClip],
    progress: Progress,
    *,
    known_cameras: Collection[str] = (),
    current_cameras: Collection[str] = (),
) -> CameraGrouping:
    """Set the `camera` of each of `clips`, and return which cameras point forward.

    `known_cameras` were separated by an earlier import, which selected `current_cameras`.
    """
    for clip, camera in zip(clips, read_camera_markers([c.name for c in clips]), strict=True):
        clip.camera = camera
    grouping = CameraGrouping({FORWARD_CAMERA})
    candidates = [clip for clip in clips if clip.camera in (None, FORWARD_CAMERA)]
    grouped_clips: list[CameraClip] = []
    for groups in _join_groups(list(_find_groups(candidates))):
        rig = _Rig(groups, progress)
        is_known = rig.channels <= {*known_cameras}
        if not (is_known or rig.has_several_cameras()):
            continue
        for group in groups:
            for clip, channel in group.items():
                clip.camera = channel
                grouped_clips.append(clip)
        current = rig.channels & {*current_cameras}
        if FORWARD_CAMERA in rig.channels:
            continue
        if is_known and current:
            grouping.forward_cameras |= current
        elif selection := rig.select_forward_channel(current):
            grouping.forward_cameras.add(selection[0])
            grouping.reasons.append(f"Camera '{selection[0]}' is the forward one {selection[1]}.")
        else:
            grouping.undecided_cameras |= rig.channels
    _assign_unpaired_clips(clips, grouped_clips, grouping.forward_cameras)
    grouping.forward_cameras &= {clip.camera for clip in clips}
    if not (grouping.forward_cameras or grouping.undecided_cameras):
        _select_without_front(clips, grouping, current_cameras, progress)
    return grouping


class _Rig:
    """Groups of clips that may be simultaneous and that share their channel names."""

    def __init__(self, groups: list[_Group], progress: Progress) -> None:
        self._groups = groups
        self._progress = progress
        self.channels = {channel for group in groups for channel in group.values()}
        self._sampled_groups = groups[:: -(-len(groups) // _MAX_SAMPLED_GROUPS)]

    def has_several_cameras(self) -> bool:
        """Return False if the channels may be consecutive parts, copies or trips of one camera."""
        clips = [clip for group in self._groups for clip in group]
        has_timestamps = all(clip.name.has_timestamp for clip in clips)
        is_numbered = all(channel.isdigit() for channel in self.channels - {_UNMARKED_CAMERA})
        if has_timestamps and FORWARD_CAMERA in self.channels:
            return True
        if all(re.fullmatch(r"(ch|cam|channel|camera)[0-9]+", name) for name in self.channels):
            return has_timestamps or any(map(_has_equal_durations, self._sampled_groups))
        is_repeated = len(self._groups) > 1
        has_channel_names = has_timestamps and not is_numbered
        has_equal_durations = any(map(_has_equal_durations, self._sampled_groups))
        if not (has_equal_durations or (has_channel_names and is_repeated)):
            return False
        directions = set(self._directions.values())
        is_expanding = bool(directions & _EXPANDING)
        if is_expanding and "backward" in directions:
            return True
        is_timed = has_timestamps or all(map(_has_equal_creation_times, self._groups))
        has_other_view = is_expanding and bool(directions & {"lateral", "static"})
        has_file_channels = any(len({c.name.words for c in group}) > 1 for group in self._groups)
        is_named = has_channel_names and (
            has_file_channels or bool(self.channels & {*_CONVENTIONAL_CAMERAS})
        )
        if not (is_named or (has_other_view and (is_timed or is_repeated))):
            return False
        return not all(map(_is_consecutive, self._sampled_groups))

    def select_forward_channel(self, current_channels: set[str]) -> tuple[str, str] | None:
        """Return the forward channel and the evidence for it, or None if it is undecided."""
        directions = self._directions
        candidates = {name for name in directions if directions[name] in _EXPANDING}
        if len(candidates) == 1:
            return candidates.pop(), "by its optical flow"
        candidates = candidates or {
            name for name in directions if directions[name] not in ("backward", "lateral")
        }
        if channel := next((name for name in _CONVENTIONAL_CAMERAS if name in candidates), None):
            return channel, "by naming convention"
        if len(centred := {name for name in candidates if directions[name] == "forward"}) == 1:
            return centred.pop(), "by its optical flow"
        if len(current := candidates & current_channels) == 1:
            return current.pop(), "as it was imported first"
        return None

    @cached_property
    def _directions(self) -> dict[str, str]:
        return {
            channel: _estimate_direction(
                [clip for group in self._groups for clip in group if group[clip] == channel],
                self._progress,
            )
            for channel in sorted(self.channels)
        }


def _estimate_direction(clips: Sequence[CameraClip], progress: Progress) -> str:
    from canfuse.video.view_direction import estimate_view_direction

    sampled_clips = clips[:: -(-len(clips) // _MAX_SAMPLED_GROUPS)]
    return estimate_view_direction([clip.path for clip in sampled_clips], progress)


def _find_groups(clips: Sequence[CameraClip]) -> Iterator[_Group]:
    """Yield clips that start together by name, else by sequence number or creation time."""
    if all(clip.camera for clip in clips):
        return
    timed_clips = [(clip.name.time_s, clip) for clip in clips if clip.name.time_s is not None]
    clusters = _cluster_by_start(timed_clips)
    by_numbers: dict[tuple[str, ...], list[CameraClip]] = {}
    for clip in clips:
        if clip.name.time_s is None:
            by_numbers.setdefault(clip.name.numbers, []).append(clip)
    clusters += [cluster for cluster in by_numbers.values() if len(cluster) > 1]
    unpaired = [cluster[0] for cluster in by_numbers.values() if len(cluster) == 1]
    if len(unpaired) > 1:
        clusters += _cluster_by_start([(s, c) for c in unpaired if (s := c.header.created_s)])
    for cluster in clusters:
        group = _infer_channel_names(
            sorted(cluster, key=lambda clip: get_natural_sort_key(Path(clip.source)))
        )
        if len(set(group.values())) > 1:
            yield group


def _cluster_by_start(timed_clips: list[tuple[float, CameraClip]]) -> list[list[CameraClip]]:
    clusters: list[list[CameraClip]] = []
    cluster_start_s = -float("inf")
    for start_s, clip in sorted(timed_clips, key=lambda item: item[0]):
        lag_s = start_s - cluster_start_s
        is_near = 0 < lag_s <= _MAX_START_DIFFERENCE_S
        if lag_s and not (is_near and lag_s < clusters[-1][0].header.duration_s / 2):
            clusters.append([])
            cluster_start_s = start_s
        clusters[-1].append(clip)
    return [cluster for cluster in clusters if len(cluster) > 1]


def _infer_channel_names(clips: Sequence[CameraClip]) -> _Group:
    """Name each clip by the last word that not all of them share, or else by its rank."""
    for word_lists in ([c.name.words for c in clips], [c.name.directory_words for c in clips]):
        counters = [Counter(w for w in words if w not in _PART_WORDS) for words in word_lists]
        shared = Counter({word: min(c[word] for c in counters) for word in counters[0]})
        channels = [next(reversed(counter - shared), "") for counter in counters]
        if any(channels):
            break
    else:
        channels = [str(rank) for rank in range(1, len(clips) + 1)]
    prefix = os.path.commonprefix(channels)  # noqa: RUF071 - these are words, not paths.
    if all(channel.isalpha() and len(channel) == len(prefix) + 1 for channel in channels):
        channels = [channel[-1] for channel in channels]  # MOVA and MOVB are a and b.
    return {
        clip: clip.camera or channel or _UNMARKED_CAMERA
        for clip, channel in zip(clips, channels, strict=True)
    }


def _join_groups(groups: list[_Group]) -> list[list[_Group]]:
    """Return the connected components of `groups`, where a shared channel is an edge."""
    components: list[tuple[set[str], list[_Group]]] = []
    for group in groups:
        channels, members = set(group.values()), [group]
        for component in [c for c in components if c[0] & channels]:
            components.remove(component)
            channels, members = channels | component[0], component[1] + members
        components.append((channels, members))
    return [members for _, members in components]


def _has_equal_durations(group: _Group) -> bool:
    durations_s = [clip.header.duration_s for clip in group]
    return max(durations_s) - min(durations_s) <= max(2, 0.1 * max(durations_s))


def _has_equal_creation_times(group: _Group) -> bool:
    times_s = [time_s for clip in group if (time_s := clip.header.created_s)]
    return len(times_s) == len(group) and max(times_s) - min(times_s) <= _MAX_START_DIFFERENCE_S


def _is_consecutive(group: _Group) -> bool:
    from canfuse.video.view_direction import is_continuation

    def is_next(earlier: CameraClip, later: CameraClip) -> bool:
        first, second = earlier.header, later.header
        if first.created_s and second.created_s:
            lag_s = second.created_s - first.created_s
            if abs(lag_s - first.duration_s) < min(_MAX_START_DIFFERENCE_S, first.duration_s / 2):
                return True
        return is_continuation(earlier.path, later.path)

    return all(is_next(earlier, later) for earlier, later in pairwise(group))


def _assign_unpaired_clips(
    clips: Sequence[CameraClip], grouped_clips: Sequence[CameraClip], forward_cameras: set[str]
) -> None:
    """Assign each clip without a simultaneous peer to the camera of the closest name pattern."""
    examples = {(clip.pattern, clip.camera or "") for clip in grouped_clips}
    camera_by_pattern: dict[str, str] = {}
    for clip in clips:
        if clip.camera is None and clip.pattern not in camera_by_pattern:
            scores = [
                (
                    SequenceMatcher(None, clip.pattern, pattern).ratio(),
                    name in forward_cameras,
                    name,
                )
                for pattern, name in examples
            ]
            similarity, _, camera = max(scores, default=(0, True, FORWARD_CAMERA))
            is_similar = similarity >= _MIN_PATTERN_SIMILARITY
            camera_by_pattern[clip.pattern] = camera if is_similar else FORWARD_CAMERA
        clip.camera = clip.camera or camera_by_pattern[clip.pattern]


def _select_without_front(
    clips: Sequence[CameraClip],
    grouping: CameraGrouping,
    current_cameras: Collection[str],
    progress: Progress,
) -> None:
    """Handle clips whose names all mark other cameras. A sole camera is used as it is."""
    cameras = {clip.camera for clip in clips if clip.camera}
    candidates = cameras if len(cameras) == 1 else cameras & {f"{FORWARD_CAMERA}_low"}
    candidates = candidates or {
        camera
        for camera in cameras
        if _estimate_direction([c for c in clips if c.camera == camera], progress) == "forward"
    }
    candidates = candidates if len(candidates) == 1 else cameras & {*current_cameras}
    if len(candidates) == 1:
        grouping.forward_cameras = candidates
        grouping.reasons.append(f"No clip is named as front, so '{min(candidates)}' is used.")
    else:
        grouping.undecided_cameras = cameras
