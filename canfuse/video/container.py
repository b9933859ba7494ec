"""Opening a video container, and indexing its frames."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import av
import numpy as np
from av.codec.hwaccel import HWAccel
from av.container import InputContainer

from canfuse.errors import InputError
from canfuse.video.index import VideoIndex, estimate_frame_period_s

MAX_PIXELS = 8192 * 8192
# Playlist formats are excluded: they would make the decoder open other files or hosts.
CONTAINERS = "mov,mp4,matroska,webm,avi,mpegts,mpeg,flv,asf,nut"


def open_video(path: Path, hwaccel: HWAccel | None = None) -> InputContainer:
    """Open a local file in one of CONTAINERS. Raise InputError if it has no video stream."""
    options = {"format_whitelist": CONTAINERS, "protocol_whitelist": "file"}
    try:
        container = av.open(f"file:{path.absolute()}", container_options=options, hwaccel=hwaccel)
    except av.FFmpegError as error:
        raise make_unreadable_error(path, error.strerror or "unknown error") from error
    if not container.streams.video or container.streams.video[0].codec_context is None:
        container.close()
        raise make_unreadable_error(path, "it has no video stream")
    return container


@dataclass(frozen=True)
class VideoHeader:
    duration_s: float = 0.0
    created_s: float | None = None  # The container's creation time, as a Unix time.


def read_header(path: Path) -> VideoHeader:
    """Return what the container states, without decoding. An unreadable file states nothing."""
    duration_s, created_s = 0.0, None
    with suppress(InputError, ValueError), open_video(path) as container:
        duration_s = (container.duration or 0) / av.time_base
        created = datetime.fromisoformat(container.metadata.get("creation_time", ""))
        created_s = created.replace(tzinfo=created.tzinfo or UTC).timestamp()
    return VideoHeader(duration_s, created_s)


def make_unreadable_error(path: Path, cause: str) -> InputError:
    return InputError(
        f"{path.name} cannot be read as video ({cause}).", hint="Copy it from the card again."
    )


def scan_video(path: Path, *, first_frame_only: bool = False) -> VideoIndex:
    """Index all frames, or the first only, from packet headers. Decode only the first frame."""
    frame_pts, keyframe_pts, first_frame = [], [], None
    with open_video(path) as container:
        stream = container.streams.video[0]
        if stream.codec_context.width * stream.codec_context.height > MAX_PIXELS:
            raise make_unreadable_error(path, "its frames exceed 8192 by 8192 pixels")
        try:
            for packet in container.demux(stream):
                pts = packet.dts if packet.pts is None else packet.pts
                if packet.is_keyframe and pts is not None:
                    keyframe_pts.append(pts)
                if not keyframe_pts:
                    continue  # Nothing before the first keyframe can be decoded.
                if first_frame is None:
                    first_frame = next(iter(packet.decode()), None)
                if pts is not None and not (packet.is_discard or packet.is_corrupt):
                    frame_pts.append(pts)
                if first_frame_only and first_frame and frame_pts:
                    break
        except av.FFmpegError:
            pass  # A truncated file yields the frames that it holds.
        if first_frame is None or not frame_pts or max(frame_pts) < keyframe_pts[0]:
            raise make_unreadable_error(path, "no frame decodes")
        assert stream.time_base
        time_base_s = float(stream.time_base)
    sorted_pts = np.unique(np.array([pts for pts in frame_pts if pts >= keyframe_pts[0]], np.int64))
    # A file may be truncated within its last keyframe.
    keyframes = np.unique(
        np.searchsorted(sorted_pts, [pts for pts in keyframe_pts if pts <= sorted_pts[-1]])
    )
    size = (
        (first_frame.height, first_frame.width)
        if first_frame.rotation % 180
        else (first_frame.width, first_frame.height)
    )
    return VideoIndex(
        sorted_pts,
        keyframes,
        time_base_s,
        *size,
        estimate_frame_period_s((sorted_pts - sorted_pts[0]) * time_base_s),
    )
