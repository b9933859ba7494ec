"""Thumbnails of a clip, for the library and for scrubbing."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from canfuse.arrays import Image, Ints
from canfuse.drive.video.chunks import Chunk, FrameExtractor, run_extractors, split_into_chunks
from canfuse.drive.video.clips import Clip
from canfuse.progress import Progress

if TYPE_CHECKING:
    from canfuse.video.reader import VideoFrame

_WIDTH = 160
_SPACING_S = 2.0


def _select_keyframes(chunk: Chunk) -> Ints:
    """Return one keyframe index per `_SPACING_S`, since keyframes decode independently."""
    index = chunk.clip.index
    keyframes = index.keyframes[
        (index.keyframes > chunk.start_index) & (index.keyframes < chunk.end_index)
    ]
    frame_indices = np.append(chunk.start_index, keyframes)
    return frame_indices[np.unique(index.time_s[frame_indices] // _SPACING_S, return_index=True)[1]]


def _resize_frame(chunk: Chunk, frame: VideoFrame) -> Image:
    index = chunk.clip.index
    return frame.to_rgb(_WIDTH, min(max(_WIDTH * index.height // index.width, 2), 2 * _WIDTH))


THUMBNAIL_EXTRACTOR = FrameExtractor(
    "thumbnails", (_WIDTH, _SPACING_S), _select_keyframes, _resize_frame
)


class Thumbnails:
    def __init__(self, clip: Clip) -> None:
        self._clip = clip

    @cached_property
    def _chunks(self) -> list[Chunk]:
        return split_into_chunks(self._clip)

    def extract_thumbnails(self, progress: Progress, *, first_only: bool = False) -> None:
        run_extractors(
            self._chunks[: 1 if first_only else None],
            THUMBNAIL_EXTRACTOR,
            "Extracting thumbnails",
            progress,
        )

    def find_thumbnail(self, frame: int) -> Image | None:
        """Return the last thumbnail at or before frame index `frame`, or None if not cached."""
        chunk = next(chunk for chunk in self._chunks if frame < chunk.end_index)
        if not THUMBNAIL_EXTRACTOR.is_cached(chunk):
            return None
        images = np.load(THUMBNAIL_EXTRACTOR.get_path(chunk), "r")
        return np.array(images[_select_keyframes(chunk).searchsorted(frame, side="right") - 1])
