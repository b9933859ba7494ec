"""The SEI telemetry in Tesla dashcam video, as teslamotors/dashcam defines it."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import av
import numpy as np

from canfuse.arrays import Floats
from canfuse.video.bitstream import NAL_CODECS, is_slice
from canfuse.video.container import open_video
from canfuse.video.index import VideoIndex

# The protobuf message's fields, numbered from 1.
TELEMETRY_FIELDS = {
    "version": "UINT32",
    "gear": "UINT32",
    "frame_number": "UINT64",
    "speed": "FLOAT",
    "accelerator": "FLOAT",
    "steering_angle": "FLOAT",
    "blinker_left": "BOOL",
    "blinker_right": "BOOL",
    "brake": "BOOL",
    "autopilot": "UINT32",
    "latitude": "DOUBLE",
    "longitude": "DOUBLE",
    "heading": "DOUBLE",
    "accel_x": "DOUBLE",
    "accel_y": "DOUBLE",
    "accel_z": "DOUBLE",
}
# An SEI unit of H.264 or H.265, of type "user data", then its size and Tesla's signature.
_SEI_HEADER = re.compile(rb"(?:[\x06\x26\x46\x66]|\x4e\x01)\x05.B+i", re.DOTALL)


def read_telemetry(path: Path, index: VideoIndex) -> Floats:
    """Return the values shaped (frames, FIELDS); NaN where a frame has no message."""
    table = np.full((len(index), len(TELEMETRY_FIELDS)), np.nan)
    rows = {pts: row for row, pts in enumerate(index.pts.tolist())}
    pending_values = None  # An SEI message applies to the next slice.
    with open_video(path) as container, suppress(av.FFmpegError):
        stream = container.streams.video[0]
        codec = stream.codec_context
        if codec.name not in NAL_CODECS or (codec.extradata or b"")[:1] != b"\1":
            return table
        for packet in container.demux(stream):
            for unit in _iter_nal_units(memoryview(packet) if packet.size else memoryview(b"")):
                if header := _SEI_HEADER.match(unit):
                    pending_values = _parse_telemetry(
                        bytes(unit[header.end() : -1]).replace(b"\0\0\3", b"\0\0")
                    )
                elif pending_values and is_slice(codec.name, unit):
                    if packet.pts in rows:
                        table[rows[packet.pts]] = pending_values
                    pending_values = None
    return table


def _iter_nal_units(packet: memoryview) -> Iterator[memoryview]:
    offset = 0
    while offset + 4 < len(packet) and (size := int.from_bytes(packet[offset : offset + 4])):
        yield packet[offset + 4 : offset + 4 + size]
        offset += 4 + size


def _parse_telemetry(payload: bytes) -> list[float] | None:
    from google.protobuf.message import DecodeError

    try:
        message = _build_message_class().FromString(payload)
    except DecodeError:
        return None
    return [float(getattr(message, name)) for name in TELEMETRY_FIELDS]


@cache
def _build_message_class() -> Any:
    from google.protobuf import descriptor_pb2, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="telemetry.proto", syntax="proto3")
    message = file.message_type.add(name="Telemetry")
    for field_number, (name, field_type) in enumerate(TELEMETRY_FIELDS.items(), 1):
        message.field.add(name=name, number=field_number, type=f"TYPE_{field_type}")
    return message_factory.GetMessages([file])["Telemetry"]
