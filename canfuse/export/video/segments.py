"""Frame-accurate cuts of one clip: stream copy where possible, re-encoding at the cuts."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice
from typing import Any

import av
import numpy as np
from av.bitstream import BitStreamFilterContext
from av.container import InputContainer
from av.video.frame import PictureType

from canfuse.drive.video.clips import Clip
from canfuse.video.bitstream import NAL_CODECS, is_idr, split_nal_units
from canfuse.video.container import open_video

_ENCODERS = {"h264": "libx264", "hevc": "libx265"}
_CONSTANT_RATE_FACTOR = "16"
_COLOR_ATTRIBUTES = ("color_range", "color_primaries", "color_trc", "colorspace")


@dataclass(frozen=True)
class Segment:
    """Frames of one clip that decode without any other frame."""

    clip: Clip
    frame_indices: list[int]  # In decoding order.
    packet_indices: list[int] | None = None  # The packets to copy, or None to re-encode.


def split_segments(clip: Clip, first: int, last: int, *, starts_output: bool) -> list[Segment]:
    """Return segments that hold exactly the frames `first` to `last` of `clip`.

    The copied segment starts at an IDR frame, since other keyframes cannot follow another
    encoder's output. It is the longest prefix in decoding order that has no missing frame.
    """
    frame_pts = clip.index.pts
    frame_indices: list[int] = []
    packet_indices: list[int] = []
    copy_count, distinct_frames, max_frame_index = 0, set(), -1
    with open_video(clip.path) as source:
        packets = () if _has_unknown_frame_order(source) else _demux_packets(source)
        for packet_index, packet in enumerate(packets):
            pts = packet.dts if packet.pts is None else packet.pts
            if pts is None or packet.is_corrupt or pts < frame_pts[first]:
                continue
            if pts > frame_pts[last]:
                break
            frame_index = int(np.searchsorted(frame_pts, pts))
            if not frame_indices:
                is_stream_start = starts_output and frame_index == 0
                if not (packet.is_keyframe and (is_stream_start or _is_splice_point(packet))):
                    continue
            elif frame_index < frame_indices[0]:  # A leading frame of an open GOP.
                continue
            frame_indices.append(frame_index)
            packet_indices.append(packet_index)
            distinct_frames.add(frame_index)
            max_frame_index = max(max_frame_index, frame_index)
            if len(distinct_frames) == max_frame_index - frame_indices[0] + 1:
                copy_count = len(frame_indices)
    if not (copied := frame_indices[:copy_count]):
        return [Segment(clip, list(range(first, last + 1)))]
    segments = (
        Segment(clip, list(range(first, copied[0]))),
        Segment(clip, copied, packet_indices[:copy_count]),
        Segment(clip, list(range(max(copied) + 1, last + 1))),
    )
    return [segment for segment in segments if segment.frame_indices]


def read_segment(segment: Segment, codec: str) -> Iterator[tuple[bytes, bool]]:
    """Yield each packet's data (Annex B for H.264 and HEVC) and keyframe flag, in decoding order.

    `codec` is the codec of a re-encoded segment.
    """
    if segment.packet_indices is None:
        yield from (
            (bytes(packet), packet.is_keyframe) for packet in _encode_segment(segment, codec)
        )
        return
    selected = set(segment.packet_indices)
    with open_video(segment.clip.path) as source:
        converter = _create_annex_b_converter(source.streams.video[0])
        packets = islice(_demux_packets(source), segment.packet_indices[-1] + 1)
        for packet_index, packet in enumerate(packets):
            if packet_index in selected:
                is_keyframe = packet.is_keyframe
                converted = converter.filter(packet) if converter else [packet]
                yield b"".join(map(bytes, converted)), is_keyframe


def _has_unknown_frame_order(source: InputContainer) -> bool:
    """AVI has no presentation timestamps, so only the decoder can order its B-frames."""
    return source.format.name == "avi" and source.streams.video[0].codec_context.has_b_frames


def _demux_packets(source: InputContainer) -> Iterator[av.Packet[Any]]:
    with suppress(av.FFmpegError):  # A truncated file yields the packets that it holds.
        yield from source.demux(source.streams.video[0])


def _create_annex_b_converter(stream: av.VideoStream) -> BitStreamFilterContext | None:
    codec = stream.codec_context.name
    return BitStreamFilterContext(f"{codec}_mp4toannexb", stream) if codec in NAL_CODECS else None


def _is_splice_point(keyframe: av.Packet[av.VideoStream]) -> bool:
    assert keyframe.stream
    if not (converter := _create_annex_b_converter(keyframe.stream)):
        return True
    annex_b = b"".join(map(bytes, converter.filter(av.Packet(bytes(keyframe)))))
    return any(is_idr(keyframe.stream.codec_context.name, u) for u in split_nal_units(annex_b))


def _encode_segment(segment: Segment, codec: str) -> Iterator[av.Packet[Any]]:
    """Yield one packet for each frame, in presentation order: the encoder uses no B-frames."""
    clip, encoder = segment.clip, None
    first_pts = clip.index.pts[segment.frame_indices[0]]
    with clip.open() as reader:
        for output_index, decoded in enumerate(reader.iter_frames(segment.frame_indices)):
            frame, source_pts = decoded.frame, decoded.frame.pts
            encoder = encoder or _create_encoder(clip, frame, codec)
            # The reader replaces a damaged frame by an earlier one, which may precede the cut.
            if source_pts is not None and source_pts < first_pts:
                black = np.zeros((encoder.height, encoder.width, 3), np.uint8)
                frame = av.VideoFrame.from_ndarray(black)
            frame.pts, frame.time_base = output_index, encoder.time_base
            frame.pict_type = PictureType.NONE
            packets = encoder.encode(frame)
            decoded.frame.pts = source_pts  # The reader still uses this frame.
            yield from packets
    assert encoder
    yield from encoder.encode(None)


def _create_encoder(clip: Clip, frame: av.VideoFrame, codec: str) -> av.VideoCodecContext:
    encoder = av.CodecContext.create(_ENCODERS[codec], "w")
    assert isinstance(encoder, av.VideoCodecContext)
    encoder.width, encoder.height = (max(size & ~1, 2) for size in (frame.width, frame.height))
    supported_formats = {video_format.name for video_format in encoder.codec.video_formats or ()}
    encoder.pix_fmt = frame.format.name if frame.format.name in supported_formats else "yuv420p"
    encoder.framerate = Fraction(1 / clip.index.period_s).limit_denominator(1001)
    encoder.time_base, encoder.max_b_frames = 1 / encoder.framerate, 0
    encoder.gop_size = max(round(2 / clip.index.period_s), 1)
    with open_video(clip.path) as source:
        decoder = source.streams.video[0].codec_context
        if decoder.sample_aspect_ratio:
            encoder.sample_aspect_ratio = decoder.sample_aspect_ratio
        for attribute in _COLOR_ATTRIBUTES:
            setattr(encoder, attribute, getattr(decoder, attribute))
    # udu_sei passes on the source's user data SEI (telemetry), which the caller may strip.
    options = {"preset": "veryfast", "crf": _CONSTANT_RATE_FACTOR, "udu_sei": "1"}
    if codec == "hevc":
        options["x265-params"] = "bframes=0:open-gop=0:repeat-headers=1:info=0:log-level=none"
    encoder.options = {**options}
    return encoder
