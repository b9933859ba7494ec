"""The simulator's configuration."""

from dataclasses import dataclass, field
from typing import Literal, get_args

import numpy as np

from canfuse.errors import InputError
from canfuse.hints import Option
from canfuse.video.camera import Camera

MAX_SECONDS = 4 * 3600
RoadKind = Literal["country", "motorway", "blocks", "parked"]


@dataclass(frozen=True)
class Scenario:
    """The settings of `simulate`. Equal scenarios produce identical drives.

    Attributes:
        seconds: The video duration, from 2 s to 4 hours.
        seed: A non-negative random seed.
        road: "country", "motorway", "blocks" (straight, with evenly spaced stops) or "parked".
        width, height: The frame size in pixels. Both must be even.
        frame_rate_hz: The nominal frame rate, at least 1.
        clip_s: The duration of each clip.
        save_gap_s: The duration of video lost after the first clip.
        dropped_share, doubled_share: The fractions of frames dropped and duplicated.
        frame_jitter: The range of the timestamp jitter, in frame periods.
        shake_deg: The standard deviation of the camera's vibration at speed.
        night, wipers, bonnet, burnt_in_clock: Image degradations of real dashcams.
        queues: The vehicle creeps toward each junction in stop-and-go traffic.
        traffic: Simulate a town instead of `road`, and write tracks and a map.
        video: Write the clips.
        depth: Write a depth video beside each clip.
        camera: The lens and its direction. `height_m` and `mirrored` keep their defaults.

    Raises:
        InputError: A value is out of range, or `depth` is set without `video` or with `camera`.
    """

    seconds: float = 180.0
    seed: int = 0
    road: RoadKind = "country"
    width: int = 640
    height: int = 360
    frame_rate_hz: float = 20.0
    clip_s: float = 60.0
    save_gap_s: float = 0.0
    dropped_share: float = 0.0
    doubled_share: float = 0.0
    frame_jitter: float = 0.0
    shake_deg: float = 0.0
    night: bool = False
    wipers: bool = False
    bonnet: bool = False
    burnt_in_clock: bool = False
    queues: bool = False
    traffic: bool = False
    video: bool = True
    depth: bool = False
    camera: Camera = field(default_factory=Camera)

    def __post_init__(self) -> None:
        if not 2 <= self.seconds <= MAX_SECONDS:
            raise InputError(
                f"A simulated drive lasts from 2 to {MAX_SECONDS:,} seconds, not {self.seconds:g}."
            )
        if self.depth and not self.video:
            raise InputError(
                "Depth requires video.", hint=t"Omit {Option('no-video')} or {Option('depth')}."
            )
        if self.camera.height_m != Camera.height_m or self.camera.mirrored:
            raise InputError(f"A simulated camera is {Camera.height_m} m high and not mirrored.")
        if self.depth and self.camera != Camera():
            raise InputError("Depth is simulated only for the default camera.")
        if self.road not in (roads := get_args(RoadKind)):
            raise InputError(f"There is no road '{self.road}'. Choose {', '.join(roads)}.")
        if any(side < 2 or side % 2 for side in (self.width, self.height)):
            raise InputError(
                f"H.264 needs an even width and height, not {self.width}x{self.height}."
            )
        if not (self.frame_rate_hz >= 1 and self.clip_s * self.frame_rate_hz >= 1):
            raise InputError(
                f"frame_rate_hz={self.frame_rate_hz} must be at least 1, and "
                f"clip_s={self.clip_s} must give each clip at least one frame."
            )
        if self.seed < 0:
            raise InputError(f"The seed must be 0 or more, not {self.seed}.")

    def create_rng(self, stream_name: str) -> np.random.Generator:
        """Return an independent random generator for `stream_name`, derived from `seed`.

        With one stream per component, changing a component does not affect the others.
        """
        return np.random.default_rng([self.seed, *stream_name.encode()])
