"""The `freeGPS` records of dashcams with a Novatek chip.

Each firmware puts one of a few layouts at its own offset, so they are found by their status
letters. The layouts are those that ExifTool and Sergei Franco's nvtk_mp42gpx describe.
"""

import math
import re
import struct
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import BinaryIO

from canfuse.logs.gps.fixes import KNOT_MPS, Fix
from canfuse.logs.gps.nmea import parse_nmea
from canfuse.video.gps.boxes import read_box

_MARKER = b"freeGPS "
_STREAM_MARKER = b"\x47\x43\x00"  # The start of a transport stream packet with PID 0x300.
_STREAM_PACKET_BYTES = 188
_RECORD_BYTES = 512
_BLOCK_BYTES = 16 << 20
_MAX_RECORD_COUNT = 500_000
_CLOCK = rb"(?P<clock>[\0-\x17]\0{3}[\0-\x3b]\0{3}[\0-\x3c]\0{3})"
_DATE = rb"(?P<date>..\0\0[\1-\x0c]\0{3}[\1-\x1f]\0{3})"
# The number format of latitude, longitude, speed in knots and course, and the record's pattern.
_LAYOUTS = [
    (number_format, re.compile(pattern, re.DOTALL))
    for number_format, pattern in (
        ("f", _CLOCK + _DATE + rb"A(?P<ns>[NS])(?P<ew>[EW]).(?P<lat>.{4})(?P<lon>.{4})(?P<v>.{8})"),
        (
            "f",
            _CLOCK
            + rb"A\0{3}(?P<lat>.{4})(?P<ns>[NS])\0{3}(?P<lon>.{4})(?P<ew>[EW])\0{3}(?P<v>.{8})"
            + _DATE,
        ),
        (
            "d",
            _CLOCK
            + rb"A.{3}(?P<lat>.{8})(?P<ns>[NS]).{7}(?P<lon>.{8})(?P<ew>[EW]).{7}(?P<v>.{16})"
            + _DATE,
        ),
        (
            "f",
            rb"A(?P<ns>[NS])(?P<ew>[EW])\0"
            + _DATE
            + _CLOCK
            + rb"(?P<lon>.{4})(?P<lat>.{4})(?P<v>.{8})",
        ),
    )
]
_SHIFTED_TEXT = bytes((code - 16) % 256 for code in range(256))
_XOR_TEXT = bytes(code ^ 0xAA for code in range(256))
_XOR_LAYOUT = re.compile(
    rb"XKZD..([0-9]{14}).{16}([NS])([0-9]{8})([EW])([0-9]{9})[-+0-9]{5}([0-9]{3})", re.DOTALL
)


def read_novatek_records(file: BinaryIO) -> list[Fix | None]:
    """Return the evenly spaced records of a clip, with None where one has no readable fix."""
    index = read_box(file, b"moov", b"gps ")[8:]
    entries = struct.iter_unpack(">II", index[: min(len(index) // 8, _MAX_RECORD_COUNT) * 8])
    offsets = [offset for offset, _ in entries] or list(_scan_offsets(file))
    records = []
    for offset in offsets:
        file.seek(offset)
        data = file.read(_RECORD_BYTES)
        if data.startswith(_STREAM_MARKER):
            data = data[:_STREAM_PACKET_BYTES]
        elif data[4:12] == _MARKER:
            data = data[: int.from_bytes(data[:4])]
        records.append(parse_record(data) if offset else None)
    return records


def _scan_offsets(file: BinaryIO) -> Iterator[int]:
    """Search a file that has no index. One without a record in its first block has none."""
    file.seek(0)
    is_stream = file.read(1) == _STREAM_MARKER[:1]
    pattern = re.compile(re.escape(_STREAM_MARKER if is_stream else _MARKER))
    start, record_count = 0, 0
    while not start or 0 < record_count < _MAX_RECORD_COUNT:
        file.seek(start)
        if not (block := file.read(_BLOCK_BYTES + len(pattern.pattern))):
            return
        for match in pattern.finditer(block):
            offset = start + match.start()
            is_aligned = offset % _STREAM_PACKET_BYTES == 0 if is_stream else offset >= 4
            if is_aligned and match.start() < _BLOCK_BYTES and record_count < _MAX_RECORD_COUNT:
                record_count += 1
                yield offset if is_stream else offset - 4
        start += _BLOCK_BYTES


def parse_record(data: bytes) -> Fix | None:
    """Return the fix in one record, or None if it has none or is encrypted."""
    try:
        for text in (data, data.translate(_SHIFTED_TEXT)):
            if b"RMC," in text and (epochs := parse_nmea([text]).epochs):
                return Fix(*(epochs[0].get(name, math.nan) for name in Fix._fields))
        for number_format, layout in _LAYOUTS:
            if match := layout.search(data):
                return _parse_binary(match, number_format, is_integer=data[16:19] == b"IQS")
        if match := _XOR_LAYOUT.search(data.translate(_XOR_TEXT)):
            time = datetime.strptime(match[1].decode(), "%Y%m%d%H%M%S").replace(tzinfo=UTC)
            latitude = _to_degrees(int(match[3]) / 1e4, match[2])
            longitude = _to_degrees(int(match[5]) / 1e4, match[4])
            return Fix(time.timestamp(), latitude, longitude, int(match[6]) / 3.6)
    except ValueError:  # The date is invalid.
        pass
    return None


def _parse_binary(match: re.Match[bytes], number_format: str, *, is_integer: bool) -> Fix | None:
    year, month, day = struct.unpack("<3I", match["date"])
    hour, minute, second = struct.unpack("<3I", match["clock"])
    time = datetime(year if year > 99 else 2000 + year, month, day, hour, minute, tzinfo=UTC)
    utc_s, numbers = time.timestamp() + second, match["lat"] + match["lon"] + match["v"]
    if is_integer:  # Degrees times 1e7, and centimetres per second.
        latitude, longitude, speed = map(abs, struct.unpack_from("<3i", numbers))
        latitude_deg, longitude_deg = latitude / 1e7, longitude / 1e7
        return Fix(
            utc_s,
            _apply_hemisphere(latitude_deg, match["ns"]),
            _apply_hemisphere(longitude_deg, match["ew"]),
            speed / 100,
        )
    latitude, longitude, speed, course = struct.unpack(f"<4{number_format}", numbers)
    if not (latitude and 0 <= speed < 300 and 0 <= course <= 360):  # It is encrypted.
        return None
    latitude, longitude = _to_degrees(latitude, match["ns"]), _to_degrees(longitude, match["ew"])
    return Fix(utc_s, latitude, longitude, speed * KNOT_MPS, course)


def _to_degrees(ddmm: float, hemisphere: bytes) -> float:
    """Convert NMEA's degrees times 100 plus minutes."""
    degrees, minutes = divmod(abs(ddmm), 100)
    return _apply_hemisphere(degrees + minutes / 60, hemisphere) if minutes <= 60 else math.nan


def _apply_hemisphere(degrees: float, hemisphere: bytes) -> float:
    return -degrees if hemisphere in b"SW" else degrees
