"""The intervals of a drive's timeline that have aligned video, and those with unaligned video."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from canfuse.drive.video.clips import MAX_FRAME_DISTANCE_S
from canfuse.signals.series import find_contiguous_intervals_s

if TYPE_CHECKING:
    from canfuse.playback.renderer import Playback

type Interval = tuple[float, float]


@dataclass(frozen=True)
class VideoCoverage:
    aligned_s: list[Interval]
    unaligned_s: list[Interval]  # Approximate, since their offset is unknown.
    unaligned_clip_count: int


def compute_video_coverage(playback: Playback) -> VideoCoverage:
    """Locate each clip. An unaligned one is assumed to adjoin its neighbour in recording order."""
    frames, clips = playback.frames, playback.drive.clips
    played_s = [
        interval
        for _, indices in frames.group_by_clip()
        for interval in find_contiguous_intervals_s(
            frames.time_s[indices], 2 * MAX_FRAME_DISTANCE_S
        )
    ]
    if not playback.is_aligned:
        return VideoCoverage([], played_s, len(clips))
    first_index, first_sync = next(
        (index, clip.entry.sync) for index, clip in enumerate(clips) if clip.entry.sync
    )
    end_s = first_sync.start_s - sum(clip.index.duration_s for clip in clips[:first_index])
    unaligned_s: list[Interval] = []
    for clip in clips:
        if sync := clip.entry.sync:
            unaligned_s += [
                (sync.to_log_time_s(start), sync.to_log_time_s(min(end, clip.index.duration_s)))
                for start, end in sync.unverified_s
            ]
            end_s = sync.to_log_time_s(clip.index.duration_s)
        else:
            unaligned_s.append((end_s, end_s := end_s + clip.index.duration_s))
    return VideoCoverage(played_s, unaligned_s, sum(not clip.entry.sync for clip in clips))
