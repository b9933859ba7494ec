"""The presentation timestamps and keyframes of a video."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import msgspec
import numpy as np

from canfuse.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class VideoIndex:
    pts: Ints  # Strictly increasing presentation timestamps, in units of `time_base_s`.
    keyframes: Ints  # Indices of the frames that decoding can start from.
    time_base_s: float
    width: int  # After the display rotation.
    height: int
    period_s: float  # The measured frame period. The container's frame rate is often wrong.

    def __len__(self) -> int:
        return len(self.pts)

    @cached_property
    def time_s(self) -> Floats:
        """Video time, counted from the first frame."""
        return (self.pts - self.pts[0]) * self.time_base_s

    @property
    def duration_s(self) -> float:
        return (int(self.pts[-1]) - int(self.pts[0])) * self.time_base_s + self.period_s

    def to_bytes(self) -> bytes:
        """Serialize as MessagePack, which loads ten times faster than NumPy's file format."""
        arrays = [array.astype("<i8").tobytes() for array in (self.pts, self.keyframes)]
        return msgspec.msgpack.encode(
            (*arrays, self.time_base_s, self.width, self.height, self.period_s)
        )

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        pts, keyframes, *scalars = msgspec.msgpack.decode(data)
        return cls(np.frombuffer(pts, "<i8"), np.frombuffer(keyframes, "<i8"), *scalars)


def estimate_frame_period_s(time_s: Floats) -> float:
    """Return the mean frame interval, excluding dropped frames; 1/30 for a single frame."""
    intervals_s = np.diff(time_s)
    return (
        float(intervals_s[intervals_s < 1.5 * np.median(intervals_s)].mean())
        if len(intervals_s)
        else 1 / 30
    )
