"""Writes camera frames as Matroska clips, which remain playable when truncated."""

import logging
import os
import threading
from collections import deque
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
from av.video.reformatter import VideoReformatter
from msgspec.structs import replace

from canfuse.drive.drive import update_manifest
from canfuse.drive.manifest import ClipEntry, Manifest
from canfuse.drive.video.clock_mapping import ClockMapping
from canfuse.errors import InputError
from canfuse.recording.camera.frame_queue import FrameQueue
from canfuse.recording.camera.sources import CapturedFrame
from canfuse.recording.log_writer import SYNC_PERIOD_S
from canfuse.recording.source_monitor import SourceMonitor
from canfuse.recording.source_thread import READ_TIMEOUT_S
from canfuse.storage.atomic import flush_to_disk
from canfuse.storage.cache import compute_partial_fingerprint

MAX_CLIP_BYTES = 1 << 30  # Below FAT32's file size limit of 4 GB.

_TIME_BASE = Fraction(1, 1000)
_MAX_REORDER_MS = 2000
_KEYFRAME_INTERVAL_MS = 1000
# The muxer buffers a cluster until it is complete, so clusters are limited to 100 ms.
_MUXER_OPTIONS = {"cluster_time_limit": "100", "flush_packets": "1"}
_ENCODER_OPTIONS = {"preset": "ultrafast", "tune": "zerolatency", "crf": "23"}

_logger = logging.getLogger(__name__)


class ClipWriter:
    def __init__(self, directory: Path, file: str, first_frame: CapturedFrame) -> None:
        self.connection_token = first_frame.connection_token
        self._directory = directory
        self._relative_path = file
        self._start_s = first_frame.time_s
        self._file = (directory / file).open("xb")
        self._container = av.open(
            self._file, "w", format="matroska", container_options=_MUXER_OPTIONS
        )
        if first_frame.codec:
            self._stream = self._container.add_stream_from_template(
                first_frame.codec.template, True
            )
        else:
            assert first_frame.frame
            self._stream = self._container.add_stream("libx264", rate=30, options=_ENCODER_OPTIONS)
            codec = self._stream.codec_context
            codec.width, codec.height = first_frame.frame.width & ~1, first_frame.frame.height & ~1
            codec.time_base = _TIME_BASE
        self._stream.time_base = _TIME_BASE
        self._scaler = VideoReformatter()
        self._recent_pts: deque[int] = deque(maxlen=32)
        self._dts = self._keyframe_pts = -_MAX_REORDER_MS
        self._header_bytes = self._synced_bytes = 0
        self._is_in_manifest = False

    @property
    def size_bytes(self) -> int:
        return self._file.tell()

    def write(self, captured: CapturedFrame) -> bool:
        pts = round((captured.time_s - self._start_s) / _TIME_BASE)
        if captured.frame:
            pts = max(pts, self._recent_pts[-1] if self._recent_pts else 0)
        elif pts < 0:
            return False  # A leading frame, which references the previous GOP.
        while pts in self._recent_pts:
            pts += 1
        self._recent_pts.append(pts)
        self._container.mux(
            self._encode(captured.frame, pts)
            if captured.frame
            else self._create_packets(captured, pts)
        )
        self._header_bytes = self._header_bytes or self.size_bytes
        return True

    def flush(self) -> None:
        """Sync the file, and add the clip to the manifest once a frame is on the disk."""
        if self.size_bytes == self._synced_bytes:
            return
        self._file.flush()
        os.fsync(self._file.fileno())
        self._synced_bytes = self.size_bytes
        if not self._is_in_manifest and self.size_bytes > self._header_bytes:
            with suppress(InputError):  # The drive is locked; the next flush retries.
                self._add_to_manifest()

    def close(self) -> None:
        with self._file:
            try:
                if self._stream.codec_context.is_encoder:
                    self._container.mux(self._stream.encode())
            finally:
                self._container.close()
            self._file.flush()
            os.fsync(self._file.fileno())
        self._add_to_manifest()

    def _encode(self, frame: av.VideoFrame, pts: int) -> list[av.Packet[Any]]:
        codec = self._stream.codec_context
        frame = self._scaler.reformat(frame, codec.width, codec.height, "yuv420p")
        frame.pts, frame.time_base = pts, _TIME_BASE
        is_keyframe = pts - self._keyframe_pts >= _KEYFRAME_INTERVAL_MS
        self._keyframe_pts = pts if is_keyframe else self._keyframe_pts
        frame_types = av.video.frame.PictureType
        frame.pict_type = frame_types.I if is_keyframe else frame_types.NONE
        return self._stream.encode(frame)

    def _create_packets(self, captured: CapturedFrame, pts: int) -> list[av.Packet[Any]]:
        packet: av.Packet[Any] = av.Packet(captured.data)
        packet.stream, packet.time_base = self._stream, _TIME_BASE
        packet.is_keyframe = (
            captured.is_keyframe
        )  # Matroska stores no DTS, but the muxer requires it to be monotonic.
        self._dts = max(self._dts, pts - _MAX_REORDER_MS)
        packet.pts, packet.dts = max(pts, self._dts), self._dts
        return [packet]

    def _add_to_manifest(self) -> None:
        path = self._directory / self._relative_path
        flush_to_disk(path.parent)
        fingerprint = compute_partial_fingerprint(path)
        clock_mapping = ClockMapping(start_s=self._start_s, method="recorded")
        entry = ClipEntry(
            file=self._relative_path,
            fingerprint=fingerprint,
            sync=clock_mapping,
            captured_s=self._start_s,
        )

        def add_clip(manifest: Manifest) -> Manifest:
            clips = {clip.file: clip for clip in manifest.clips}
            clips[entry.file] = replace(clips.get(entry.file, entry), fingerprint=fingerprint)
            return replace(manifest, clips=tuple(clips.values()))

        update_manifest(self._directory, add_clip)
        self._is_in_manifest = True


class VideoWriter:
    """Encodes and writes on its own thread. Each connection of the camera is a new clip."""

    def __init__(self, monitor: SourceMonitor) -> None:
        self.has_failed = False
        self._monitor = monitor
        self._queue = FrameQueue(max_compressed_frames=300)
        self._clip: ClipWriter | None = None
        self._clip_count = 0
        self._closed_bytes = self.bytes_written = self.frames_written = 0
        self._closing = threading.Event()

    def add(self, captured: CapturedFrame) -> None:
        if not (self._closing.is_set() or self._queue.put(captured)):
            self._monitor.record_drops(1, "the encoder or the disk was too slow")

    def open(self, directory: Path) -> None:
        self._directory = directory
        self._thread = threading.Thread(target=self._run, name="video-writer")
        self._thread.start()

    def stop(self) -> None:
        self._closing.set()

    def close(self) -> None:
        self.stop()
        self._thread.join()

    def _run(self) -> None:
        clock = self._monitor.clock
        synced_s = clock.get_time_s()
        try:
            while (captured := self._queue.get(READ_TIMEOUT_S)) or not self._closing.is_set():
                if captured:
                    self._write(captured)
                if self._clip and clock.get_time_s() - synced_s >= SYNC_PERIOD_S:
                    synced_s = clock.get_time_s()
                    self._clip.flush()
            self._close_clip()
        except Exception as error:  # CAN recording continues after any video error.
            self._closing.set()
            self.has_failed = True
            _logger.error("The video writer failed", exc_info=error)
            cause = getattr(error, "strerror", None) or error
            self._monitor.add_warning(
                f"Video stopped early, since it could not be written ({cause})."
            )
            with suppress(Exception):
                self._close_clip()

    def _write(self, captured: CapturedFrame) -> None:
        clip = self._clip
        is_full = clip and captured.is_keyframe and clip.size_bytes > MAX_CLIP_BYTES
        if is_full or (clip and clip.connection_token is not captured.connection_token):
            self._close_clip()
        if self._clip is None:
            if not captured.is_keyframe:
                return
            self._clip_count += 1
            self._clip = ClipWriter(
                self._directory, f"raw/camera-{self._clip_count:03}.mkv", captured
            )
        self.frames_written += self._clip.write(captured)
        self.bytes_written = self._closed_bytes + self._clip.size_bytes

    def _close_clip(self) -> None:
        clip, self._clip, self._closed_bytes = self._clip, None, self.bytes_written
        if clip:
            clip.close()
