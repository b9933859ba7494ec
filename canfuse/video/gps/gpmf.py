"""GPS in GoPro's metadata track, in the key-length-value format of gopro/gpmf-parser."""

import math
import struct
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

import av
import numpy as np
from av.container import InputContainer

from canfuse.arrays import Floats
from canfuse.logs.gps.fixes import Fix

_HEADER = struct.Struct(">4scBH")  # Key, type, bytes per sample and sample count.
_NUMBER_TYPES = {b"l": ">i4", b"L": ">u4", b"s": ">i2", b"S": ">u2", b"f": ">f4"}
# Latitude, longitude, altitude, ground speed and 3D speed. GPS9 adds the days since 2000, the
# seconds since midnight, the dilution of precision and the type of fix.
_SAMPLE_FORMATS = {b"GPS9": struct.Struct(">7i2H"), b"GPS5": struct.Struct(">5i")}
_YEAR_2000_S = 946_684_800
_MIN_FIX_DIMENSION = 2
_MAX_DILUTION = 20  # Before a lock, cameras repeat the last position with 99.99.


def read_gpmf_fixes(container: InputContainer) -> Iterator[tuple[float, Fix]]:
    """Yield the container time and content of each sample that has a lock."""
    streams = [
        s for s in container.streams.data if "GoPro MET" in s.metadata.get("handler_name", "")
    ]
    with suppress(av.FFmpegError):
        for packet in container.demux(streams[0]) if streams else ():
            if packet.pts is None or not packet.duration or not packet.time_base:
                continue
            duration_s = float(packet.duration * packet.time_base)
            start_s = float(packet.pts * packet.time_base)
            with suppress(KeyError, ValueError, IndexError), np.errstate(all="ignore"):
                for offset_s, fix in parse_payload(bytes(packet), duration_s):
                    yield start_s + offset_s, fix


def parse_payload(payload: bytes, duration_s: float) -> Iterator[tuple[float, Fix]]:
    """Yield the samples of one packet, which are evenly spaced over its `duration_s`."""
    streams = [
        {key: (value_type, value) for key, value_type, value in _iter_items(stream)}
        for _, _, device in _iter_items(payload)
        for stream_key, _, stream in _iter_items(device)
        if stream_key == b"STRM"
    ]
    matches = ((key, items) for key in _SAMPLE_FORMATS for items in streams if key in items)
    if not (match := next(matches, None)):
        return
    key, items = match
    data, sample_format = items[key][1], _SAMPLE_FORMATS[key]
    data = data[: len(data) - len(data) % sample_format.size]
    samples = np.array(list(sample_format.iter_unpack(data))) / _to_numbers(*items[b"SCAL"])
    offsets_s = np.arange(len(samples)) * duration_s / max(len(samples), 1)
    if key == b"GPS9":
        utc_s = _YEAR_2000_S + 86_400 * samples[:, 5] + samples[:, 6]
        dilution, dimension = samples[:, 7], samples[:, 8]
    else:
        start = datetime.strptime(items[b"GPSU"][1].decode(), "%y%m%d%H%M%S.%f")
        utc_s = start.replace(tzinfo=UTC).timestamp() + offsets_s
        dilution = _to_numbers(*items[b"GPSP"])[:1] / 100 if b"GPSP" in items else np.zeros(1)
        dimension = _to_numbers(*items[b"GPSF"])[:1]
    has_lock = (dimension >= _MIN_FIX_DIMENSION) & (dilution < _MAX_DILUTION)
    for row in np.flatnonzero(np.broadcast_to(has_lock, len(samples))):
        latitude, longitude, altitude, speed = samples[row, :4]
        yield offsets_s[row], Fix(utc_s[row], latitude, longitude, speed, math.nan, altitude)


def _iter_items(data: bytes) -> Iterator[tuple[bytes, bytes, bytes]]:
    """Yield each item's key, type and value. Values are padded to four bytes."""
    offset = 0
    while offset + _HEADER.size <= len(data):
        key, value_type, sample_bytes, sample_count = _HEADER.unpack_from(data, offset)
        start, size_bytes = offset + _HEADER.size, sample_bytes * sample_count
        yield key, value_type, data[start : start + size_bytes]
        offset = start + size_bytes + -size_bytes % 4


def _to_numbers(value_type: bytes, value: bytes) -> Floats:
    return np.frombuffer(value, _NUMBER_TYPES[value_type]).astype(np.float64)
