"""A bounded, non-blocking queue between a camera and the video writer."""

from collections import deque

from canfuse.recording.camera.sources import CapturedFrame
from canfuse.recording.clock import wait_until

_MAX_RAW_FRAMES = 12  # A raw frame takes megabytes, and queued frames are lost in a power cut.


class FrameQueue:
    """Drops frames when full, and resumes at a keyframe so that the stream stays decodable."""

    def __init__(self, max_compressed_frames: int) -> None:
        self._max_compressed_frames = max_compressed_frames
        self._queue: deque[CapturedFrame] = deque()
        self._needs_keyframe = False

    def put(self, captured: CapturedFrame) -> bool:
        is_full = len(self._queue) >= (
            self._max_compressed_frames if captured.codec else _MAX_RAW_FRAMES
        )
        self._needs_keyframe = is_full or (self._needs_keyframe and not captured.is_keyframe)
        if not self._needs_keyframe:
            self._queue.append(captured)
        return not self._needs_keyframe

    def get(self, timeout_s: float) -> CapturedFrame | None:
        """Return the oldest frame, or None after `timeout_s`. There must be a single consumer."""
        return self._queue.popleft() if wait_until(self._queue.__len__, timeout_s) else None
