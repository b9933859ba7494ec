"""Preprocessing of video frames into network input images, and its on-disk cache."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from canfuse.arrays import Image
from canfuse.drive.drive import Drive
from canfuse.drive.video.chunks import Chunk, FrameExtractor
from canfuse.drive.video.clips import Clip, Timeline
from canfuse.errors import InputError
from canfuse.hints import Option
from canfuse.ml.presets import get_default_spec, resolve_preset
from canfuse.ml.spec import ROAD, Crop, NetworkSpec, Recipe

if TYPE_CHECKING:
    from canfuse.video.reader import VideoFrame, VideoReader

_PATCH_FEATURE_BYTES = 2 * 8 * 16 * 384 * 2  # Of one frame and its mirror image, in float16.


def preprocess_frame(frame: VideoFrame, crop: Crop) -> Image:
    """Resize and crop `frame` to a uint8 RGB image of the size of `crop`."""
    full_height, top = crop.rows
    return frame.to_rgb(crop.width, full_height)[top : top + crop.height]


def _append_depth(rgb: Image, depth: VideoFrame, crop: Crop) -> Image:
    full_height, top = crop.rows
    return np.dstack((rgb, depth.to_grey(crop.width, full_height)[top : top + crop.height]))


def _require_depth_clip(clip: Clip) -> Clip:
    if not clip.depth:
        raise InputError(
            f"The model takes depth, and {clip.name} has none.",
            hint=t"Import NAME.depth.mkv with it, or use a model trained with "
            t"{Option('no-depth')}.",
        )
    return clip.depth


class InputImageReader:
    """Decodes and preprocesses any row of a timeline, bypassing the cache."""

    def __init__(self, frames: Timeline, spec: NetworkSpec) -> None:
        self._frames, self._spec = frames, spec
        self._exit_stack = ExitStack()
        self._clip: Clip | None = None
        self._readers: list[VideoReader] = []
        for clip, _ in frames.group_by_clip() if spec.depth else ():
            _require_depth_clip(clip)

    def close(self) -> None:
        self._exit_stack.close()
        self._clip = None

    def read(self, row: int) -> Image:
        if (clip := self._frames.clips[self._frames.clip_index[row]]) is not self._clip:
            self.close()
            videos = (clip, _require_depth_clip(clip)) if self._spec.depth else (clip,)
            self._readers = [self._exit_stack.enter_context(video.open()) for video in videos]
            self._clip = clip
        colour, *depth = (
            reader.read(int(self._frames.frame_index[row])) for reader in self._readers
        )
        rgb = preprocess_frame(colour, self._spec.crop)
        return _append_depth(rgb, depth[0], self._spec.crop) if depth else rgb


def create_frame_extractor(spec: NetworkSpec, rate_hz: float) -> FrameExtractor:
    """Return the extractor that caches the input images of `spec` at `rate_hz`."""
    crop = spec.crop

    def stack_images(chunk: Chunk, images: list[Image]) -> Image:
        if not spec.depth:
            return np.array(images)
        with _require_depth_clip(chunk.clip).open() as reader:
            pairs = zip(
                images, reader.iter_frames(chunk.select_frame_indices(rate_hz)), strict=True
            )
            return np.array([_append_depth(rgb, depth, crop) for rgb, depth in pairs])

    return FrameExtractor(
        f"images-{crop.width}x{crop.height}{'-depth' * spec.depth}",
        (crop, float(rate_hz)),
        lambda chunk: chunk.select_frame_indices(rate_hz),
        lambda _, frame: preprocess_frame(frame, crop),
        stack_images,
    )


def get_default_frame_extractor(
    drive: Drive, arch: str | None, recipe: Recipe | None = None
) -> FrameExtractor:
    """Return the extractor that training `arch` on `drive` will use."""
    preset = resolve_preset(arch)
    spec = disable_missing_depth(get_default_spec(preset.arch), drive.clips)
    return create_frame_extractor(
        spec, select_cache_rate_hz(drive.clips, spec, recipe or preset.recipe)
    )


def disable_missing_depth(spec: NetworkSpec, clips: Sequence[Clip]) -> NetworkSpec:
    return spec if all(clip.depth for clip in clips) else replace(spec, depth=False)


def select_cache_rate_hz(clips: Sequence[Clip], spec: NetworkSpec, recipe: Recipe) -> float:
    """Return `recipe.frame_rate_hz`, halved until the cache fits `recipe.cache_gb`."""
    image_bytes = spec.crop.width * spec.crop.height * (3 + spec.depth) * spec.uses_images
    image_bytes += _PATCH_FEATURE_BYTES * (spec.arch == ROAD)
    bytes_per_hz = sum(clip.index.duration_s for clip in clips) * image_bytes
    rate_hz = recipe.frame_rate_hz
    while bytes_per_hz * rate_hz > recipe.cache_gb * 1e9:
        rate_hz /= 2
    return rate_hz
