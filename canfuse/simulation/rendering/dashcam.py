"""The simulated dashcam: clock error, clip splitting, occlusions and video encoding."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from pathlib import Path

import av
import cv2
import numpy as np
from av.container import OutputContainer
from av.video.reformatter import ColorRange
from av.video.stream import VideoStream

from canfuse.arrays import Floats, Image
from canfuse.progress import Progress
from canfuse.simulation.rendering.lens import Lens
from canfuse.simulation.rendering.renderer import Renderer
from canfuse.simulation.scenario import Scenario

_TIME_BASE_S = Fraction(1, 90_000)
_WIPE_PERIOD_S = 1.4
_DEPTH_WIDTH_PX = 160


@dataclass(frozen=True)
class ClipPlan:
    start_s: float  # Trip time of the first frame.
    rate: float
    video_time_s: Floats
    is_duplicate: np.ndarray  # The frame repeats the previous image.


def schedule_clips(scenario: Scenario) -> list[ClipPlan]:
    """Return each clip's timing, with a start offset of 2 to 7 s and a drift up to 80 ppm."""
    rng = scenario.create_rng("clock")
    start_s, rate = rng.uniform(2, 7), 1 + rng.uniform(-80e-6, 80e-6)
    frame_count = round(scenario.seconds * scenario.frame_rate_hz)
    frames_per_clip = round(scenario.clip_s * scenario.frame_rate_hz)
    plans = []
    for first in range(0, frame_count, frames_per_clip):
        count = min(frames_per_clip, frame_count - first)
        steps = np.arange(count) + scenario.frame_jitter * rng.uniform(-0.5, 0.5, count)
        is_captured = rng.random(count) >= scenario.dropped_share
        steps[0], is_captured[0] = 0, True
        video_time_s = np.rint(steps[is_captured] / scenario.frame_rate_hz / float(_TIME_BASE_S))
        is_duplicate = rng.random(int(is_captured.sum())) < scenario.doubled_share
        offset_s = rate * first / scenario.frame_rate_hz + scenario.save_gap_s * (first > 0)
        plans.append(
            ClipPlan(start_s + offset_s, rate, video_time_s * float(_TIME_BASE_S), is_duplicate)
        )
    return plans


class Dashcam:
    def __init__(self, scenario: Scenario, create_renderer: Callable[[Scenario], Renderer]) -> None:
        self._scenario = scenario
        self._lens = Lens(scenario)
        self._renderer = create_renderer(self._lens.view_scenario)
        self._rng = scenario.create_rng("sensor")
        width, height = scenario.width, scenario.height
        if scenario.night:
            u, v = np.meshgrid(np.linspace(-1, 1, width), np.linspace(-1, 1, height))
            gain = 0.13 + 0.8 * np.exp(-((u / 0.7) ** 2) - ((v - 0.5) / 0.38) ** 2)
            rgb_gain = np.dstack((gain, gain * 0.97, gain * 0.85 + 0.04))
            self._headlight_gain = (255 * rgb_gain).astype(np.uint8)
            self._sensor_noise = self._rng.normal(0, 3, (2 * height, width, 3)).astype(np.int8)

    def render_frame(self, time_s: float) -> Image:
        scenario = self._scenario
        width, height = scenario.width, scenario.height
        image = self._lens.render_frame(self._renderer, time_s)
        if scenario.bonnet:
            axes = (int(0.62 * width), int(0.19 * height))
            cv2.ellipse(image, (width // 2, height), axes, 0, 0, 360, (58, 70, 96), -1, cv2.LINE_AA)
            for side in (-1, 1):
                crease = (int(width * (0.5 + side * 0.13)), int(0.83 * height))
                end = (int(width * (0.5 + side * 0.22)), height)
                cv2.line(image, crease, end, (140, 152, 176), 2, cv2.LINE_AA)
        if scenario.wipers:
            angle = math.pi / 2 * (1 - math.cos(math.tau * time_s / _WIPE_PERIOD_S)) * 0.8
            pivot = np.array((0.4 * width, 1.2 * height))
            tip = pivot + 1.3 * height * np.array((math.cos(angle), -math.sin(angle)))
            ends = (end.astype(int).tolist() for end in (pivot, tip))
            cv2.line(image, next(ends), next(ends), (18, 18, 20), width // 45, cv2.LINE_AA)
        if scenario.night:
            cv2.multiply(image, self._headlight_gain, image, 1 / 255)
            first = self._rng.integers(height)
            cv2.add(image, self._sensor_noise[first : first + height], image, dtype=cv2.CV_8U)
        if scenario.burnt_in_clock:
            text = f"2024-05-04 10:{int(time_s) // 60 % 60:02}:{int(time_s) % 60:02}  DASHCAM HD"
            font, origin = cv2.FontFace("sans"), (width // 40, height - height // 30)
            cv2.putText(image, text, origin, (255, 255, 255), font, height // 20, 600)
        return image

    def write_clip(self, path: Path, plan: ClipPlan, progress: Progress) -> None:
        with av.open(f"file:{path}", "w", format="mp4") as container:
            rate_hz = round(self._scenario.frame_rate_hz)
            options = {"preset": "veryfast", "crf": "23", "g": str(rate_hz), "bf": "0"}
            stream = container.add_stream("libx264", rate=rate_hz, options=options)
            codec = stream.codec_context
            codec.width, codec.height = self._scenario.width, self._scenario.height
            stream.time_base = codec.time_base = _TIME_BASE_S
            codec.thread_type = "FRAME"

            def render_yuv_planes(time_s: float) -> Image:
                image = self.render_frame(time_s)
                return np.asarray(cv2.cvtColor(image, cv2.COLOR_RGB2YUV_I420), np.uint8)

            _encode_frames(container, stream, plan, render_yuv_planes, progress)

    def write_depth(self, path: Path, plan: ClipPlan, progress: Progress) -> None:
        """Write a lossless greyscale depth video with the same timestamps as the clip."""
        scenario = self._scenario
        width = min(_DEPTH_WIDTH_PX, scenario.width)
        height = round(scenario.height * width / scenario.width)
        with av.open(f"file:{path}", "w", format="matroska") as container:
            stream = container.add_stream("ffv1", rate=round(scenario.frame_rate_hz))
            assert isinstance(stream, VideoStream)
            codec = stream.codec_context
            codec.width, codec.height, codec.pix_fmt = width, height, "gray"
            stream.time_base = codec.time_base = _TIME_BASE_S
            codec.color_range = ColorRange.JPEG
            depth = partial(self._renderer.render_depth, width=width, height=height)
            _encode_frames(container, stream, plan, depth, progress)


def _encode_frames(
    container: OutputContainer,
    stream: VideoStream,
    plan: ClipPlan,
    render_planes: Callable[[float], Image],
    progress: Progress,
) -> None:
    planes = None
    for video_time_s, is_duplicate in zip(plan.video_time_s, plan.is_duplicate, strict=True):
        if planes is None or not is_duplicate:
            planes = render_planes(plan.start_s + plan.rate * video_time_s)
        frame = av.VideoFrame.from_ndarray(planes, format=stream.codec_context.pix_fmt or "yuv420p")
        frame.pts, frame.time_base = round(video_time_s / _TIME_BASE_S), _TIME_BASE_S
        container.mux(stream.encode(frame))
        progress.add_progress()
    container.mux(stream.encode())
