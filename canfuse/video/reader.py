"""Frame-exact decoding by presentation timestamp, sequential or random access."""

import heapq
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import av
import numpy as np
from av.codec.hwaccel import HWAccel
from av.video.reformatter import VideoReformatter

from canfuse.arrays import Image
from canfuse.video.container import make_unreadable_error, open_video
from canfuse.video.index import VideoIndex
from canfuse.video.tone_mapping import is_hdr, map_to_sdr

_MAX_SCALER_COUNT = 32

type _Scalers = dict[tuple[int, int, str, int], VideoReformatter]


@dataclass(frozen=True)
class VideoFrame:
    """A decoded frame, which is scaled, converted and tone-mapped on demand, on any thread."""

    frame: av.VideoFrame
    scalers: _Scalers
    mirrored: bool = False  # Flip horizontally, after the display rotation.
    # PyAV may change a frame's colour tags while it converts the frame.
    lock: threading.Lock = field(default_factory=threading.Lock, compare=False)

    def to_rgb(self, width: int, height: int) -> Image:
        return self._convert_pixels(width, height, "rgb24")

    def to_display_rgb(self, width: int, height: int) -> Image:
        """Return RGB scaled bilinearly, which is faster than the area filter of `to_rgb`."""
        return self._convert_pixels(width, height, "rgb24", "BILINEAR")

    def to_grey(self, width: int, height: int) -> Image:
        return self._convert_pixels(width, height, "gray")

    def _convert_pixels(
        self, width: int, height: int, pixel_format: str, interpolation: str = "AREA"
    ) -> Image:
        quarter_turns = round(self.frame.rotation / 90) % 4
        if quarter_turns % 2:
            width, height = height, width
        if len(self.scalers) > _MAX_SCALER_COUNT:
            self.scalers.clear()
        # Creating a scaler costs more than using it, so one is cached per output and thread.
        key = (width, height, pixel_format, threading.get_ident())
        scaler = self.scalers.setdefault(key, VideoReformatter())
        with self.lock:
            scaled = scaler.reformat(
                self.frame, width, height, pixel_format, interpolation=interpolation, threads=1
            )
            pixels = np.asarray(scaled.to_ndarray(), np.uint8)
            if is_hdr(self.frame):
                pixels = map_to_sdr(pixels, self.frame)
        pixels = np.rot90(pixels, quarter_turns)
        if self.mirrored:
            return np.array(pixels[:, ::-1], np.uint8, order="C")
        return np.array(pixels, np.uint8, order="C", copy=True if scaled is self.frame else None)


class VideoReader:
    """Decodes forward where that is faster than seeking. Not thread-safe."""

    def __init__(
        self,
        path: Path,
        index: VideoIndex,
        *,
        threads: int = 0,
        mirrored: bool = False,
        on_gpu: bool = False,
    ) -> None:
        self._on_gpu = on_gpu
        self._mirrored = mirrored
        self._path = path
        self._index = index
        self._container = open_video(path, HWAccel("cuda") if on_gpu else None)
        self._stream = self._container.streams.video[0]
        self._pixel_format = self._stream.codec_context.pix_fmt
        self._stream.codec_context.thread_type = "AUTO"
        self._stream.codec_context.thread_count = threads
        self._scalers: _Scalers = {}
        self._frames: Iterator[av.VideoFrame] = self._decode_frames()
        self._current: av.VideoFrame | None = None
        self._lookahead: av.VideoFrame | None = None
        self._position = -1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        # Break the reference cycle with the generator, so that the decoder is freed at once.
        self._frames = iter(())
        self._current = self._lookahead = None
        self._container.close()

    def find_decoding_start(self, frame_index: int) -> int:
        """Return the index of the first frame that `read(frame_index)` would decode."""
        if self._needs_seek(frame_index):
            return min(
                int(self._index.keyframes[self._find_keyframe_rank(frame_index)]), frame_index
            )
        return min(self._position + 1, frame_index)

    def read(self, frame_index: int) -> VideoFrame:
        """Return frame `frame_index` or, if it is corrupt, the last decodable one before it."""
        if self._needs_seek(frame_index):
            self._seek_keyframe(self._find_keyframe_rank(frame_index), frame_index)
        target_pts = self._index.pts[frame_index]
        while self._current is None or self._current.pts < target_pts:
            self._lookahead = self._lookahead or next(self._frames, None)
            if self._lookahead is None or (self._current and self._lookahead.pts > target_pts):
                break
            self._current, self._lookahead = self._lookahead, None
        if self._current is None:
            raise make_unreadable_error(self._path, f"frame {frame_index} does not decode")
        self._position = frame_index
        if self._on_gpu:  # swscale upsamples the chroma of NVDEC's NV12 differently.
            self._current = self._current.reformat(format=self._pixel_format)
        return VideoFrame(self._current, self._scalers, self._mirrored)

    def iter_frames(self, frame_indices: Iterable[int]) -> Iterator[VideoFrame]:
        return (self.read(int(frame_index)) for frame_index in frame_indices)

    def _find_keyframe_rank(self, frame_index: int) -> int:
        return max(int(self._index.keyframes.searchsorted(frame_index, side="right")) - 1, 0)

    def _needs_seek(self, frame_index: int) -> bool:
        keyframe_index = int(self._index.keyframes[self._find_keyframe_rank(frame_index)])
        return frame_index < self._position or keyframe_index > self._position + 1

    def _seek_keyframe(self, keyframe_rank: int, frame_index: int) -> None:
        frame_pts, keyframes = self._index.pts, self._index.keyframes
        # Some demuxers seek past the requested keyframe, so earlier ones are tried in turn.
        for target in (
            *frame_pts[keyframes[max(keyframe_rank - 2, 0) : keyframe_rank + 1]][::-1],
            None,
        ):
            if target is None:
                self._container.seek(min(0, int(frame_pts[0])))
            else:
                self._container.seek(int(target), stream=self._stream)
            self._frames = self._decode_frames()
            self._current, self._lookahead = None, next(self._frames, None)
            if self._lookahead and self._lookahead.pts <= frame_pts[frame_index]:
                return

    def _decode_frames(self) -> Iterator[av.VideoFrame]:
        packets = self._container.demux(self._stream)
        # AVI stores no presentation times, and FFmpeg infers them only for older codecs. For
        # these two, the pts of a stream with B-frames is in decoding order.
        codec_name = self._stream.codec_context.name
        is_unordered = self._container.format.name == "avi" and codec_name in ("h264", "hevc")
        pending_pts: list[int] = []
        while True:
            try:
                packet = next(packets)
            except StopIteration, av.FFmpegError:
                return
            if packet.pts is None:
                packet.pts = packet.dts
            try:
                frames = packet.decode()
            except av.FFmpegError:
                if self._on_gpu:  # The cause may be the GPU, so the caller repeats on the CPU.
                    raise
                continue  # A damaged packet loses its own frame only.
            if is_unordered and self._stream.codec_context.has_b_frames:
                if packet.size and packet.pts is not None:
                    heapq.heappush(pending_pts, packet.pts)
                for frame in frames[: len(pending_pts)]:
                    frame.pts = heapq.heappop(pending_pts)
            yield from (frame for frame in frames if frame.pts is not None)
