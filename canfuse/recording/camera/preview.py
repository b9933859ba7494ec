"""Encodes the latest camera frame as JPEG while a client is subscribed."""

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from fractions import Fraction

import av
from av.video.reformatter import VideoReformatter

from canfuse.recording.camera.sources import CapturedFrame
from canfuse.recording.clock import wait_until
from canfuse.recording.source_thread import READ_TIMEOUT_S

MAX_WIDTH = 960

_PERIOD_S = 1 / 16
_MAX_GOP_FRAMES = 1000  # About 30 s of video.
_TIME_BASE = Fraction(1, 1000)


class PreviewEncoder:
    """Buffers the current group of pictures (GOP), since keyframes may be 10 s apart.

    A new subscriber catches up from the buffer, and a slow decoder skips to each keyframe.
    """

    def __init__(self, publish_preview: Callable[[float, bytes], None]) -> None:
        self.has_subscriber = False
        self._publish_preview = publish_preview
        self._gop: deque[CapturedFrame] = deque()  # Its frames that are not yet decoded.
        self._is_gop_decodable = False
        self._frame_added = threading.Event()
        self._scaler = VideoReformatter()
        self._connection: object = None
        self._published_s = 0.0
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="preview")

    def add(self, captured: CapturedFrame) -> None:
        if captured.is_keyframe:
            self._gop, self._is_gop_decodable = deque(), True
        if self._is_gop_decodable:
            self._gop.append(captured)
            # After a dropped frame, nothing is decodable before the next keyframe.
            self._is_gop_decodable = len(self._gop) < _MAX_GOP_FRAMES
        if self.has_subscriber:
            self._frame_added.set()

    def open(self) -> None:
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def _run(self) -> None:
        while not self._closing.is_set():
            self._frame_added.clear()
            if not (self.has_subscriber and (gop := self._gop)):
                wait_until(self._frame_added.is_set, READ_TIMEOUT_S, _PERIOD_S / 4)
                continue
            with suppress(av.FFmpegError):  # A corrupt frame is skipped.
                for time_s, frame in self._decode(gop.popleft()):
                    if self._is_due():
                        self._published_s = time.monotonic()
                        self._publish_preview(time_s, self._to_jpeg(frame))

    def _is_due(self) -> bool:
        return time.monotonic() - self._published_s >= _PERIOD_S

    def _decode(self, captured: CapturedFrame) -> list[tuple[float, av.VideoFrame]]:
        if captured.frame:
            return [(captured.time_s, captured.frame)]
        assert captured.codec
        if captured.codec.name == "mjpeg" and not self._is_due():
            return []
        if captured.connection_token is not self._connection:
            self._connection = captured.connection_token
            self._decoder = av.CodecContext.create(captured.codec.name, "r")
            self._decoder.extradata = captured.codec.extradata
        assert isinstance(self._decoder, av.VideoCodecContext)
        packet = av.Packet(captured.data)
        packet.pts = round(captured.time_s / _TIME_BASE)
        return [
            (float((frame.pts or 0) * _TIME_BASE), frame) for frame in self._decoder.decode(packet)
        ]

    def _to_jpeg(self, frame: av.VideoFrame) -> bytes:
        width = min(frame.width, MAX_WIDTH)
        encoder = av.CodecContext.create("mjpeg", "w")
        encoder.width, encoder.height = width, max(round(frame.height * width / frame.width), 2)
        encoder.pix_fmt, encoder.time_base, encoder.thread_count = "yuvj420p", _TIME_BASE, 1
        encoder.options = {"qmin": "4", "qmax": "4"}
        scaled = self._scaler.reformat(frame, encoder.width, encoder.height, "yuvj420p", threads=1)
        return b"".join(map(bytes, (*encoder.encode(scaled), *encoder.encode(None))))
