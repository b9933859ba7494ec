"""The stored mapping from a clip's video time to log time."""

from typing import Annotated, Literal

import msgspec
import numpy as np
from msgspec import Struct

from canfuse.arrays import Bools, Floats

ClockRate = Annotated[float, msgspec.Meta(gt=0.01, lt=100)]
Seconds = Annotated[float, msgspec.Meta(ge=-1e15, le=1e15)]


class ClockMapping(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """Log time = `start_s` + `rate` * video time + the preceding `jumps`."""

    start_s: Seconds
    rate: ClockRate = 1.0
    uncertainty_s: float | None = None
    # "recorded" uses capture timestamps, which sync corrects for camera latency.
    # "embedded" uses the clip's telemetry or frame timestamps, which sync does not change.
    # "gps" matches the clip's GPS to a log. Receivers lag by up to a second, so sync refines it.
    # "video" is the first clip's clock, in a drive without a log. It is never stored.
    method: Literal["motion", "manual", "recorded", "embedded", "gps", "video"] = "motion"
    jumps: tuple[tuple[float, Seconds], ...] = ()  # Video time, and the seconds dropped before it.
    # Video time intervals [begin, end) whose offset is not verified. Their frames are not aligned.
    unverified_s: tuple[tuple[float, float], ...] = ()
    # Log times of the strongest left and right turn of the video as stored, without mirroring.
    turn_times_s: tuple[Seconds, Seconds] | None = None

    def to_log_time_s[Time: (float, Floats)](self, video_time_s: Time) -> Time:
        log_time_s = self.start_s + self.rate * video_time_s
        for jump_time_s, dropped_s in self.jumps:
            log_time_s = log_time_s + dropped_s * (video_time_s >= jump_time_s)
        return log_time_s

    def is_verified(self, video_time_s: Floats) -> Bools:
        """Return, for each video time, whether it lies outside every interval of `unverified_s`."""
        mask = np.ones(len(video_time_s), bool)
        for begin_s, end_s in self.unverified_s:
            mask &= (video_time_s < begin_s) | (video_time_s >= end_s)
        return mask

    def format_summary(self) -> str:
        method_texts = {"motion": "", "manual": " by hand", "gps": " by its GPS"}
        method_text = method_texts.get(self.method, " by its own times")
        text = f"aligned{method_text} at {self.start_s:.3f} s"
        if self.uncertainty_s:
            text += f" ± {1000 * self.uncertainty_s:.0f} ms, drift {1e6 * (self.rate - 1):+.0f} ppm"
        for jump_time_s, dropped_s in self.jumps:
            text += f", {dropped_s:.2f} s dropped at {jump_time_s:.1f} s"
        for begin_s, end_s in self.unverified_s:
            text += f", not aligned from {begin_s:.1f} to {end_s:.1f} s"
        return text
