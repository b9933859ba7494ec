"""The playback position and its rules, independent of any GUI toolkit and of the wall clock."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from canfuse.playback.renderer import Playback

_MIN_RANGE_S = 0.1
_STEP_WITHOUT_VIDEO_S = 0.1
_EVENT_TOLERANCE_S = 0.05
_REWIND_TOLERANCE_S = 1.0  # While playing, "previous" skips an event that has only just passed.


class PlaybackClock:
    """The playback position in log time. Views call `advance_time` and override `_on_*` hooks."""

    def __init__(self, playback: Playback) -> None:
        self.speed = 1.0
        self.is_looping = False
        self.is_playing = False
        self._selected_range_s: tuple[float, float] | None = None
        self.set_playback(playback, playback.span_s[0])

    def set_playback(self, playback: Playback, time_s: float) -> None:
        """Switch to a reloaded `playback` of the same drive, at `time_s`."""
        self._playback = playback
        self.frames, self.span_s, self.time_s = playback.frames, playback.span_s, time_s

    @property
    def has_selection(self) -> bool:
        return self._selected_range_s is not None

    @property
    def range_s(self) -> tuple[float, float]:
        """The range that plays, loops and is exported: the selection, or else the drive's trim."""
        return self._selected_range_s or self._playback.trim_range_s

    @property
    def frame_index(self) -> int | None:
        """The index in `frames` of the displayed frame, or None in a video gap."""
        return self._playback.find_frame_index(self.time_s)

    def select_range(self, *, start_s: float | None = None, end_s: float | None = None) -> None:
        """Move one or both ends of `range_s`. Nothing is stored in the drive.

        If an end is moved past the other one, the other one goes to the end of the drive.
        """
        old_start_s, old_end_s = self.range_s
        if start_s is not None:
            start_s = min(start_s, self.span_s[1] - _MIN_RANGE_S)
        else:
            is_crossed = end_s is not None and end_s <= old_start_s
            start_s = self.span_s[0] if is_crossed else old_start_s
        if end_s is None:
            end_s = self.span_s[1] if old_end_s <= start_s else old_end_s
        self._selected_range_s = (start_s, max(end_s, start_s + _MIN_RANGE_S))
        self._on_range_changed()

    def clear_selection(self) -> None:
        self._selected_range_s = None
        self._on_range_changed()

    def seek(self, time_s: float) -> None:
        self.time_s = min(max(time_s, self.span_s[0]), self.span_s[1])
        self._on_position_changed()

    def step(self, frame_count: int) -> None:
        """Pause, and move by `frame_count` frames."""
        self.set_playing(False)
        if not len(self.frames):
            self.seek(self.time_s + _STEP_WITHOUT_VIDEO_S * frame_count)
            return
        index = min(
            max(self.frames.find_nearest_index(self.time_s) + frame_count, 0), len(self.frames) - 1
        )
        self.seek(float(self.frames.time_s[index]))

    def seek_event(self, event_times_s: Iterable[float], *, is_forward: bool) -> None:
        """Seek to the next or previous of `event_times_s`, if there is one. NaN is ignored."""
        if is_forward:
            later_s = [
                time_s for time_s in event_times_s if time_s > self.time_s + _EVENT_TOLERANCE_S
            ]
            self.seek(min(later_s, default=self.time_s))
            return
        limit_s = self.time_s - (_REWIND_TOLERANCE_S if self.is_playing else _EVENT_TOLERANCE_S)
        self.seek(
            max((time_s for time_s in event_times_s if time_s < limit_s), default=self.time_s)
        )

    def set_playing(self, is_playing: bool) -> None:
        if is_playing == self.is_playing:
            return
        if is_playing and self.time_s >= self._get_end_s():
            self.seek(self.range_s[0])
        self.is_playing = is_playing
        self._on_playing_changed()

    def advance_time(self, elapsed_s: float) -> None:
        """Play for `elapsed_s` of real time, skipping gaps in the video."""
        self.time_s += elapsed_s * self.speed
        if self.time_s >= self._get_end_s():
            self.time_s = self.range_s[0] if self.is_looping else self._get_end_s()
            self.set_playing(self.is_looping)
        elif len(self.frames) and self.frame_index is None:
            self.time_s = float(self.frames.time_s[self.frames.time_s.searchsorted(self.time_s)])
        self._on_position_changed()

    def _get_end_s(self) -> float:
        return min(self.range_s[1], self.frames.time_s[-1]) if len(self.frames) else self.range_s[1]

    def _on_position_changed(self) -> None:
        """Called after `time_s` has changed."""

    def _on_playing_changed(self) -> None:
        """Called after `is_playing` has changed."""

    def _on_range_changed(self) -> None:
        """Called after the selection has changed."""
