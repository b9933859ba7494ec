"""Decoding on NVIDIA's NVDEC, for streams on which it gives the CPU decoder's exact pixels."""

import logging
import threading
from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path

import av
import numpy as np
from av.codec.hwaccel import HWDevice, hwdevices_available

from canfuse.errors import InputError
from canfuse.video.index import VideoIndex
from canfuse.video.reader import VideoReader

_CHECKED_FRAME_COUNT = 8  # Enough for I, P and B frames.
# A GPU has one to three decoding engines. Further workers are faster on their own cores.
_sessions = threading.BoundedSemaphore(2)
_logger = logging.getLogger(__name__)


def try_on_gpu(path: Path, index: VideoIndex, decode: Callable[[], None]) -> bool:
    """Call `decode` if a GPU session is free and verified for `path`. Return whether it did."""
    if not (_has_cuda_device() and _sessions.acquire(blocking=False)):
        return False
    try:
        if is_verified := _matches_cpu_decoder(path, index):
            decode()
        return is_verified
    except (av.FFmpegError, InputError) as error:
        _logger.info("Decoding %s on the GPU failed: %s", path.name, error)
        return False
    finally:
        _sessions.release()


@cache
def _has_cuda_device() -> bool:
    try:
        return "cuda" in hwdevices_available() and bool(HWDevice("cuda"))
    except av.FFmpegError:
        return False


@lru_cache(maxsize=8)
def _matches_cpu_decoder(path: Path, index: VideoIndex) -> bool:
    size, frame_indices = (index.width, index.height), range(min(_CHECKED_FRAME_COUNT, len(index)))
    with VideoReader(path, index) as cpu_reader, VideoReader(path, index, on_gpu=True) as reader:
        return all(
            np.array_equal(reader.read(row).to_rgb(*size), cpu_reader.read(row).to_rgb(*size))
            for row in frame_indices
        )
