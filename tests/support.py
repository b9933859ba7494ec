"""Helpers that several test files share."""

import re
import struct
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import av
import numpy as np
import pytest

from canfuse.logs.formats import FORMATS, detect_format
from canfuse.logs.frames import Frames
from canfuse.logs.source import LogSource

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"


def get_shared_path(relative):
    path = SHARED / "data" / relative
    if not path.exists():
        pytest.skip(f"the public test file {relative} is not beside the checkout")
    return path


def list_shared_files(pattern):
    """Return parameters for `parametrize`; an empty list skips the test."""
    return [pytest.param(path, id=path.name) for path in sorted((SHARED / "data").glob(pattern))]


def run_canfuse(*arguments, **options):
    command = [sys.executable, "-m", "canfuse", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


@contextmanager
def limit_file_size(size_bytes):
    resource = pytest.importorskip("resource")
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True  # A .pyc would be truncated.
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        sys.dont_write_bytecode = before


def run_ffmpeg(*arguments):
    subprocess.run(["ffmpeg", "-v", "error", "-y", *map(str, arguments)], check=True)


def read_frames(path):
    """Return each frame as (time, bus, id, flags, payload), and the reader's warnings."""
    source = LogSource(path)
    rows = [
        (float(time_s), block.buses[bus], int(can_id), int(flags), bytes(data[:length]))
        for block in FORMATS[detect_format(source)].read(source)
        for time_s, bus, can_id, flags, length, data in zip(
            block.time_s,
            block.bus,
            block.can_id,
            block.flags,
            block.length,
            block.data,
            strict=True,
        )
    ]
    return rows, source.warnings


def build_frames(payloads):
    data = np.array([list(payload.ljust(64, b"\0")) for payload in payloads], np.uint8)
    zeros = np.zeros(len(payloads), np.uint8)
    lengths = np.array([len(payload) for payload in payloads], np.uint8)
    time_s = np.arange(len(payloads), dtype=float)
    return Frames(time_s, zeros, zeros.astype(np.uint32), zeros, lengths, data, ("can0",))


def write_table(path, **columns):
    rows = (",".join(map(repr, map(float, row))) for row in zip(*columns.values(), strict=True))
    path.write_text("\n".join((",".join(columns), *rows, "")))
    return path


def write_clip(
    path, numbers, *, codec="libx264", telemetry=None, ticks=None, quality=2, b_frames=2
):
    """Write a 10 fps clip in which each frame's brightness is four times its entry of `numbers`.

    `telemetry` gives a frame's Tesla message as {field number: value}, or None.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=10, width=64, height=48)
        settings = f"keyint=10:min-keyint=10:scenecut=0:bframes={b_frames}:b-adapt=0"
        stream.codec_context.options = {"x264-params": settings, "qp": str(quality)}
        if codec == "libx265":
            stream.codec_context.options = {
                "x265-params": f"{settings}:qp=2:log-level=none:pools=none"
            }
        number_by_pts = dict(zip(ticks or range(len(numbers)), numbers, strict=True))
        packets = []
        for pts, number in number_by_pts.items():
            frame = av.VideoFrame.from_ndarray(np.full((48, 64, 3), 4 * number, np.uint8))
            frame.pts = pts
            packets += stream.encode(frame)
        for packet in packets + stream.encode(None):
            if telemetry and (fields := telemetry(number_by_pts[packet.pts])):
                old, packet = packet, av.Packet(_encode_tesla_sei(fields) + bytes(packet))
                packet.pts, packet.dts, packet.time_base = old.pts, old.dts, old.time_base
                packet.stream, packet.is_keyframe = stream, old.is_keyframe
            container.mux(packet)
    return path


def _encode_tesla_sei(fields):
    """Encode the SEI's protobuf manually, independently of the reader's schema."""
    body = b""
    for number, value in fields.items():
        wire_type, struct_format = (
            (1, "<d") if number > 10 else (5, "<f") if 4 <= number <= 6 else (0, "B")
        )
        tag = bytes([number << 3 | wire_type]) + b"\1" * (number > 15)
        body += (tag + struct.pack(struct_format, value)) * bool(value)
    body = re.sub(rb"\0\0(?=[\0-\3])", b"\0\0\3", body)
    return b"\0\0\0\1\6\5" + bytes([len(body) + 4]) + b"BBBi" + body + b"\x80"


def decode_frame_numbers(path):
    """Recover `write_clip`'s numbers from a video, decoded by the system's ffmpeg."""
    command = ["ffmpeg", "-v", "error", "-i", path, "-vsync", "0", "-s", "2x2", "-pix_fmt", "gray"]
    result = subprocess.run([*command, "-f", "rawvideo", "-"], capture_output=True, check=True)
    assert not result.stderr, result.stderr
    return [round(value / 4) for value in result.stdout[::4]]


def read_stored_files(directory):
    """Return the content of each file of a drive, except its cache."""
    return {
        path.relative_to(directory): path.read_bytes()
        for path in directory.rglob("*")
        if path.is_file() and "cache" not in path.relative_to(directory).parts
    }
