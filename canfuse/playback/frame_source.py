"""Decoded frames of a drive's cameras, with an LRU cache for scrubbing."""

from collections import Counter, OrderedDict
from collections.abc import Iterator
from dataclasses import replace

from canfuse.drive.drive import Drive
from canfuse.drive.video.clips import Clip
from canfuse.drive.video.other_cameras import load_other_cameras
from canfuse.errors import InputError
from canfuse.playback.composition import CameraImage
from canfuse.video.reader import VideoFrame, VideoReader

_BYTES_PER_PIXEL = 1.5  # Of 8-bit 4:2:0 video.
_MAX_PREFETCH_COUNT = 48  # To each side of a frame.


class FrameSource:
    """Keeps one clip open. Not thread-safe.

    A seek decodes from the preceding keyframe. Up to `cache_bytes` of those frames are cached, so
    that a drag or step backward decodes each group of pictures once.
    """

    def __init__(self, *, is_forward: bool = True) -> None:
        self.cache_bytes = 0
        self._is_forward = is_forward
        self._open_clip: tuple[Clip, VideoReader] | None = None
        self._frames = OrderedDict[tuple[str, int], VideoFrame]()

    def close(self) -> None:
        self._frames.clear()
        self._close_clip()

    def is_cached(self, clip: Clip, frame_index: int) -> bool:
        return (clip.entry.file, frame_index) in self._frames

    def read_frame(self, clip: Clip, frame_index: int) -> VideoFrame:
        if not self.is_cached(clip, frame_index):
            for _ in self._decode_until(clip, frame_index):
                pass
        self._frames.move_to_end(key := (clip.entry.file, frame_index))
        return self._frames[key]

    def prefetch_frames(self, clip: Clip, frame_index: int) -> Iterator[None]:
        """Cache `frame_index` and its neighbours, and yield after each decoded frame.

        The caller may abandon the iterator, but must not resume it after another call.
        """
        radius = min(self._compute_capacity(clip) // 3, _MAX_PREFETCH_COUNT)
        following = range(frame_index, min(frame_index + radius + 1, len(clip.index)))
        preceding = range(frame_index - 1, max(frame_index - radius, 0) - 1, -1)
        for index in (*following, *preceding):
            if not self.is_cached(clip, index):
                yield from self._decode_until(clip, index)
            self._frames.move_to_end((clip.entry.file, index))
        # Playback then continues after the cached frames without a seek.
        yield from self._decode_until(clip, following[-1])

    def _decode_until(self, clip: Clip, frame_index: int) -> Iterator[None]:
        if not self._open_clip or self._open_clip[0] is not clip:
            self._close_clip()
            self._open_clip = (clip, clip.open())
        reader, capacity = self._open_clip[1], self._compute_capacity(clip)
        first_index = reader.find_decoding_start(frame_index)
        for index in range(first_index if capacity > 1 else frame_index, frame_index + 1):
            frame = reader.read(index)
            # In a long group of pictures, the early frames would evict nearer ones.
            if frame_index - index <= capacity // 3:
                # The mirroring setting describes the forward camera.
                frame = frame if self._is_forward else replace(frame, mirrored=False)
                self._frames[clip.entry.file, index] = frame
                self._frames.move_to_end((clip.entry.file, index))
            while len(self._frames) > capacity:
                self._frames.popitem(last=False)
            yield

    def _compute_capacity(self, clip: Clip) -> int:
        frame_bytes = _BYTES_PER_PIXEL * clip.index.width * clip.index.height
        return min(max(int(self.cache_bytes / frame_bytes), 1), 8 * _MAX_PREFETCH_COUNT)

    def _close_clip(self) -> None:
        if self._open_clip:
            self._open_clip[1].close()
        self._open_clip = None


class CameraFrames:
    """The frame source of each camera. Not thread-safe."""

    def __init__(self, drive: Drive) -> None:
        self.forward = FrameSource()
        self.others = load_other_cameras(drive)
        self.missing_counts = Counter[str]()  # By camera, the reads that found no frame.
        self._sources = {name: FrameSource(is_forward=False) for name in self.others}

    def close(self) -> None:
        for source in (self.forward, *self._sources.values()):
            source.close()

    def set_cache_size(self, size_bytes: int) -> None:
        """Give the forward camera `size_bytes`, and the others as much between them."""
        self.forward.cache_bytes = size_bytes
        for source in self._sources.values():
            source.cache_bytes = size_bytes // len(self._sources)

    def read_image(self, name: str, forward_clip: Clip, frame_index: int) -> CameraImage | None:
        """Return what camera `name` recorded with that forward frame, or None if nothing."""
        camera, video_time_s = self.others[name], float(forward_clip.index.time_s[frame_index])
        if match := camera.find_frame(forward_clip, video_time_s):
            clip, other_index = match
            try:
                frame = self._sources[name].read_frame(clip, other_index)
            except InputError as error:
                camera.errors[clip.entry.file] = error
            else:
                return CameraImage((clip.index.width, clip.index.height), frame.to_display_rgb)
        self.missing_counts[name] += 1
        return None
