"""Running frame extractors over a clip in one parallel decoding pass, with cached results.

Clips are split into chunks at keyframes, so that chunks decode independently, a cancelled job
keeps its completed chunks, and memory does not grow with the video's duration.
"""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from canfuse.arrays import Image, Ints, Numbers
from canfuse.drive.video.clips import Clip
from canfuse.progress import Progress
from canfuse.storage.atomic import is_nonempty_file, write_file_atomically
from canfuse.threads import map_in_threads

if TYPE_CHECKING:
    from canfuse.video.reader import VideoFrame, VideoReader

_CHUNK_S = 15.0


@dataclass(frozen=True)
class Chunk:
    """The frame index range of a clip, with an exclusive end."""

    clip: Clip
    start_index: int
    end_index: int

    @property
    def span_s(self) -> tuple[float, float]:
        time_s = self.clip.index.time_s
        return float(time_s[self.start_index]), float(time_s[min(self.end_index, len(time_s) - 1)])

    def select_frame_indices(self, rate_hz: float) -> Ints:
        """Return the index of the first frame in each period of `rate_hz`."""
        index, previous_index = self.clip.index, max(self.start_index - 1, 0)
        periods = np.floor(
            (index.time_s[previous_index : self.end_index] + index.period_s / 2) * rate_hz
        )
        starts = previous_index + 1 + np.flatnonzero(np.diff(periods))
        return starts if self.start_index else np.append(0, starts)


@dataclass(frozen=True)
class FrameExtractor:
    """Computes one cached array per chunk from selected frames."""

    name: str
    settings: object  # Part of the cache key.
    select_frames: Callable[[Chunk], Ints]
    convert_frame: Callable[[Chunk, VideoFrame], Image]
    combine_images: Callable[[Chunk, list[Image]], Numbers] = lambda _, images: np.array(images)
    applies_mirroring: bool = True  # If False, the result ignores `Camera.mirrored`.

    def get_path(self, chunk: Chunk) -> Path:
        is_flipped = self.applies_mirroring and chunk.clip.inputs.manifest.camera.mirrored
        name = f"{self.name}-mirrored" if is_flipped else self.name
        return (
            chunk.clip.get_cache_entry(name, self.settings, lambda _: None)
            / f"{chunk.start_index}.npy"
        )

    def is_cached(self, chunk: Chunk) -> bool:
        return is_nonempty_file(self.get_path(chunk))


def split_into_chunks(clip: Clip) -> list[Chunk]:
    index = clip.index
    keyframe_times_s = index.time_s[index.keyframes]
    boundaries = [0]
    while (target_s := index.time_s[boundaries[-1]] + _CHUNK_S) < index.time_s[-1] - _CHUNK_S / 3:
        nearest_index = np.abs(keyframe_times_s - target_s).argmin()
        is_near = abs(keyframe_times_s[nearest_index] - target_s) < _CHUNK_S / 3
        boundaries.append(
            int(index.keyframes[nearest_index] if is_near else index.time_s.searchsorted(target_s))
        )
    boundaries = [boundary for boundary in boundaries if boundary < max(len(index) - 1, 1)]
    return [
        Chunk(clip, *bounds)
        for bounds in zip(boundaries, [*boundaries[1:], len(index)], strict=True)
    ]


def run_extractors(
    chunks: Sequence[Chunk],
    extractor: FrameExtractor,
    title: str,
    progress: Progress,
    extra_extractors: Sequence[FrameExtractor] = (),
) -> None:
    """Run `extractor` on uncached chunks, and `extra_extractors` on the same decoded frames."""
    if not (uncached_chunks := [chunk for chunk in chunks if not extractor.is_cached(chunk)]):
        return
    progress.start_stage(
        title, sum(chunk.end_index - chunk.start_index for chunk in uncached_chunks)
    )
    core_count = os.process_cpu_count() or 1
    worker_count = min(core_count, len(uncached_chunks))
    thread_count = math.ceil(core_count / worker_count)
    extractors = (extractor, *extra_extractors)
    map_in_threads(
        lambda chunk: _extract_chunk(chunk, extractors, thread_count, progress), uncached_chunks
    )


def _extract_chunk(
    chunk: Chunk, extractors: Sequence[FrameExtractor], thread_count: int, progress: Progress
) -> None:
    from canfuse.video.gpu_decoding import try_on_gpu  # Imports PyAV.

    def run_extraction(*, on_gpu: bool) -> None:
        with chunk.clip.open(threads=thread_count, on_gpu=on_gpu) as reader:
            _extract_frames(chunk, extractors, reader, progress)

    if not try_on_gpu(chunk.clip.path, chunk.clip.index, partial(run_extraction, on_gpu=True)):
        run_extraction(on_gpu=False)


def _extract_frames(
    chunk: Chunk, extractors: Sequence[FrameExtractor], reader: VideoReader, progress: Progress
) -> None:
    tasks: list[tuple[FrameExtractor, set[int], list[Image]]] = [
        (extractor, set(extractor.select_frames(chunk).tolist()), [])
        for extractor in extractors
        if not extractor.is_cached(chunk)
    ]
    previous_frame_index = chunk.start_index
    for frame_index in sorted(set().union(*(frame_indices for _, frame_indices, _ in tasks))):
        frame = reader.read(frame_index)
        for extractor, frame_indices, images in tasks:
            if frame_index in frame_indices:
                images.append(extractor.convert_frame(chunk, frame))
        progress.add_progress(frame_index - previous_frame_index)
        previous_frame_index = frame_index
    for extractor, _, images in tasks:
        with write_file_atomically(extractor.get_path(chunk), durable=False) as temporary_path:
            np.save(temporary_path, extractor.combine_images(chunk, images))
