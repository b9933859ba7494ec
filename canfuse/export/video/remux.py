"""Clips joined and trimmed into an MP4 that holds no frame outside the range.

Packets are copied through PyAV, and only the frames at the cuts are re-encoded. Each encoder's
parameter sets are stored both in a sample description and on every keyframe, since players
differ in which of the two they read.
"""

import io
from collections.abc import Iterator
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import OutputContainer
from av.packet import PacketSideData, packet_sidedata_type_from_literal

from canfuse.arrays import Floats, Ints
from canfuse.drive.video.clips import Clip, Timeline
from canfuse.errors import InputError
from canfuse.export.video.segments import Segment, read_segment, split_segments
from canfuse.export.video.sound import SoundWriter
from canfuse.hints import Option
from canfuse.progress import Progress
from canfuse.video.bitstream import (
    NAL_CODECS,
    START_CODE,
    MetadataFilter,
    is_parameter_set,
    split_nal_units,
    strip_jpeg_metadata,
    strip_nal_metadata,
)
from canfuse.video.container import open_video

MAX_PAUSE_S = 1.0  # A longer gap in the video is cut out.
_TIMESCALE_HZ = 90_000
_CODECS = ("h264", "hevc", "mjpeg", "mpeg4", "av1", "vp9")


def write_video_copy(
    frames: Timeline,
    path: Path,
    progress: Progress,
    keep_metadata: MetadataFilter,
    *,
    with_sound: bool,
) -> int:
    """Write `frames` to the MP4 at `path`, and return the frame count."""
    source_codec = _get_common_codec([clip for clip, _ in frames.group_by_clip()])
    codec, segments, time_s = _build_output_segments(frames, source_codec)
    pts, dts = _compute_timestamps(time_s)
    durations = [round(segment.clip.index.period_s * _TIMESCALE_HZ) for segment in segments]
    durations = np.repeat(durations, [len(segment.frame_indices) for segment in segments]).tolist()
    progress.start_stage("Copying the video", len(pts))
    packets = _build_packets(segments, codec, keep_metadata)
    options = {"movflags": "+faststart", "video_track_timescale": str(_TIMESCALE_HZ)}
    with av.open(f"file:{path}", "w", "mp4", options=options) as output:
        stream = sound = None
        for packet_index, packet in enumerate(packets):
            if stream is None:
                stream = _add_stream(output, segments[0].clip, codec, packet)
                sound = _add_sound(output, segments, time_s) if with_sound else None
            packet.stream, packet.time_base = stream, Fraction(1, _TIMESCALE_HZ)
            packet.pts, packet.dts = int(pts[packet_index]), int(dts[packet_index])
            packet.duration = durations[packet_index]
            output.mux(packet)
            if sound:
                sound.write_until(dts[packet_index] / _TIMESCALE_HZ)
            progress.add_progress()
        if sound:
            sound.write_remainder()
    return len(np.unique(time_s))


def _add_sound(output: OutputContainer, segments: list[Segment], time_s: Floats) -> SoundWriter:
    """`time_s` is each packet's presentation time, in decoding order."""
    clips = [segment.clip for segment in segments for _ in segment.frame_indices]
    video_time_s = np.concatenate(
        [segment.clip.index.time_s[segment.frame_indices] for segment in segments]
    )
    order = np.argsort(time_s)
    return SoundWriter(output, [clips[row] for row in order], video_time_s[order], time_s[order])


def _build_output_segments(
    frames: Timeline, source_codec: str
) -> tuple[str, list[Segment], Floats]:
    """Return the output's codec, its segments, and each packet's time in decoding order."""
    segments: list[Segment] = []
    offsets_s: list[float] = []
    end_s = 0.0
    for clip, rows in frames.group_by_clip():
        index = clip.index
        first, last = map(int, frames.frame_index[rows[[0, -1]]])
        if segments:
            pause_s = frames.time_s[rows[0]] - frames.time_s[rows[0] - 1] - index.period_s
            end_s += pause_s if index.period_s / 2 < pause_s < MAX_PAUSE_S else 0
        clip_segments = split_segments(clip, first, last, starts_output=not segments)
        segments += clip_segments
        offsets_s += [end_s - index.time_s[first]] * len(clip_segments)
        end_s = offsets_s[-1] + index.time_s[last] + index.period_s
    codec = source_codec
    if codec not in NAL_CODECS and any(segment.packet_indices is None for segment in segments):
        # Other codecs cannot mix two encoders' output in one track.
        codec = "h264"
        segments = [Segment(old.clip, sorted(set(old.frame_indices))) for old in segments]
    times_s = [
        offset_s + segment.clip.index.time_s[segment.frame_indices]
        for offset_s, segment in zip(offsets_s, segments, strict=True)
    ]
    return codec, segments, np.concatenate(times_s)


def _compute_timestamps(time_s: Floats) -> tuple[Ints, Ints]:
    """Return the pts and the strictly increasing dts of packets with these presentation times."""
    pts = np.rint(time_s * _TIMESCALE_HZ).astype(np.int64)
    order, ramp = np.argsort(pts, kind="stable"), np.arange(len(pts))
    pts[order] = sorted_pts = np.maximum.accumulate(pts[order] - ramp) + ramp
    reorder_depth = int((order - ramp).max())
    period = int(np.median(np.diff(sorted_pts))) if reorder_depth else 0
    initial_dts = sorted_pts[0] + period * np.arange(-reorder_depth, 0)
    return pts, np.concatenate((initial_dts, sorted_pts))[: len(pts)]


def _build_packets(
    segments: list[Segment], codec: str, keep_metadata: MetadataFilter
) -> Iterator[av.Packet[Any]]:
    """Yield packets without timestamps. One that changes the parameter sets has new extradata."""
    current_parameter_sets: list[bytes] = []
    samples = chain.from_iterable(read_segment(segment, codec) for segment in segments)
    for data, is_keyframe in samples:
        extradata = None
        if codec in NAL_CODECS:
            units = strip_nal_metadata(codec, split_nal_units(data), keep_metadata)
            packet = av.Packet(b"".join(len(unit).to_bytes(4) + unit for unit in units))
            parameter_sets = [unit for unit in units if is_parameter_set(codec, unit)]
            if is_keyframe and len(parameter_sets) > 1 and parameter_sets != current_parameter_sets:
                current_parameter_sets = parameter_sets
                extradata = _build_configuration_record(codec, units)
        else:
            packet = av.Packet(
                strip_jpeg_metadata(data, keep_metadata) if codec == "mjpeg" else data
            )
        if extradata:
            side_data_type = packet_sidedata_type_from_literal("new_extradata")
            side_data = PacketSideData(side_data_type, len(extradata))  # type: ignore[call-arg]
            side_data.update(extradata)
            packet.set_sidedata(side_data)
        packet.is_keyframe = is_keyframe
        yield packet


def _build_configuration_record(codec: str, keyframe_units: list[bytes]) -> bytes | None:
    """Return the avcC or hvcC record that the MP4 muxer derives from a keyframe."""
    buffer = io.BytesIO()
    with av.open(buffer, "w", "mp4") as output:
        units = strip_nal_metadata(codec, keyframe_units, lambda _: False)
        packet: av.Packet[Any] = av.Packet(b"".join(START_CODE + u for u in dict.fromkeys(units)))
        packet.stream = output.add_mux_stream(codec, width=16, height=16)
        packet.pts, packet.dts, packet.duration = 0, 0, 1
        packet.time_base, packet.is_keyframe = Fraction(1, 30), True
        output.mux(packet)
    buffer.seek(0)
    with av.open(buffer, "r", "mp4") as result:
        return result.streams.video[0].codec_context.extradata


def _add_stream(
    output: OutputContainer, clip: Clip, codec: str, first_packet: av.Packet[Any]
) -> av.VideoStream:
    with open_video(clip.path) as source:
        original = source.streams.video[0]
        context = original.codec_context
        if context.codec.canonical_name != codec:
            stream = output.add_stream(codec, width=context.width & ~1, height=context.height & ~1)
            assert isinstance(stream, av.VideoStream)
            with clip.open() as reader:
                stream.set_display_rotation(reader.read(0).frame.rotation)
        else:
            stream = output.add_stream_from_template(original, opaque=True)
    stream.metadata.clear()
    if first_packet.has_sidedata("new_extradata"):
        stream.codec_context.extradata = bytes(first_packet.get_sidedata("new_extradata"))
    if codec == "hevc":
        stream.codec_context.codec_tag = "hvc1"  # The only tag that Apple's players accept.
    return stream


def _get_common_codec(clips: list[Clip]) -> str:
    """Return the codec of `clips`, or raise InputError if one MP4 track cannot hold them."""

    def describe_format(clip: Clip) -> tuple[str, str]:
        with open_video(clip.path) as source:
            context = source.streams.video[0].codec_context
            codec = context.codec.canonical_name
            rotation = " rotated" * (context.width != clip.index.width)
            return codec, f"{codec} at {context.width}x{context.height}{rotation}"

    codec, first_format = describe_format(clips[0])
    if codec not in _CODECS:
        raise InputError(
            f"{clips[0].name} is {codec}, which cannot be copied to MP4.",
            hint=t"Add {Option('overlay')}.",
        )
    for clip in clips[1:]:
        if (clip_format := describe_format(clip)[1]) != first_format:
            raise InputError(
                f"{clips[0].name} is {first_format} and {clip.name} is {clip_format}, so they "
                f"cannot be joined as they are.",
                hint=t"Export a part with {Option('start')} and {Option('end')}, "
                t"or add {Option('overlay')}, which re-encodes.",
            )
    return codec
