"""Writers of GPS files, independent of the readers, for a car that drives a circle."""

import struct
from datetime import UTC, datetime
from functools import reduce
from operator import xor
from typing import NamedTuple

import numpy as np

START_S = 1714817730
KNOT_MPS = 1852 / 3600
METRES_PER_DEGREE = 111_132.0, 78_847.0  # Of latitude and longitude, at 45 degrees.


class Point(NamedTuple):
    time: datetime
    latitude: float
    longitude: float
    speed_mps: float
    course_deg: float


def make_point(time_s, start_s=START_S):
    """Return the state on a clockwise circle of 200 m around 45 S, 70 W, at a varying speed."""
    angle = (10 * time_s - 20 * np.cos(time_s / 4) + 20) / 200
    return Point(
        datetime.fromtimestamp(start_s + time_s, UTC),
        -45 + 200 * np.cos(angle) / METRES_PER_DEGREE[0],
        -70 + 200 * np.sin(angle) / METRES_PER_DEGREE[1],
        10 + 5 * np.sin(time_s / 4),
        (90 + np.degrees(angle)) % 360,
    )


def to_ddmm(degrees):
    return int(abs(degrees)) * 100 + abs(degrees) % 1 * 60


def format_sentence(body):
    return f"${body}*{reduce(xor, body.encode()):02X}\r\n"


def format_rmc(point):
    return format_sentence(
        f"GNRMC,{point.time:%H%M%S}.00,A,{to_ddmm(point.latitude):010.5f},S,"
        f"{to_ddmm(point.longitude):011.5f},W,{point.speed_mps / KNOT_MPS:.3f},"
        f"{point.course_deg:.2f},{point.time:%d%m%y},,,A"
    )


def format_gga(point):
    return format_sentence(
        f"GPGGA,{point.time:%H%M%S}.00,{to_ddmm(point.latitude):010.5f},S,"
        f"{to_ddmm(point.longitude):011.5f},W,1,09,0.9,512.3,M,4.0,M,,"
    )


def format_blackvue(points, first_fix_index=0):
    """The camera's clock is 2 h ahead, and each sentence comes 0.2 s after its full second."""
    no_fix = format_sentence("GPRMC,,V,,,,,,,,,,N")
    return "".join(
        f"[{round(1000 * point.time.timestamp()) + 7_200_200}]"
        f"{format_rmc(point) if index >= first_fix_index else no_fix}\n"
        for index, point in enumerate(points)
    )


def format_gpx(points, extension=""):
    rows = "".join(
        f'<trkpt lat="{point.latitude:.8f}" lon="{point.longitude:.8f}"><ele>3</ele>'
        f"<time>{point.time:%Y-%m-%dT%H:%M:%S}Z</time>{extension.format(point)}</trkpt>\n"
        for point in points
    )
    return (
        '<?xml version="1.0"?>\n<gpx xmlns="http://www.topografix.com/GPX/1/1" xmlns:x="urn:x">'
        f"<metadata><time>2001-01-01T00:00:00Z</time></metadata><trk><trkseg>{rows}"
        "</trkseg></trk></gpx>"
    )


def format_vbo(points):
    rows = "".join(
        f"137 {point.time:%H%M%S}.00 {60 * point.latitude:+012.5f} {-60 * point.longitude:+012.5f} "
        f"{point.speed_mps / 0.44704:07.3f} {point.course_deg:06.2f} +1.5E+03\r\n"
        for point in points
    )
    return (
        f"File created on {points[0].time:%d/%m/%Y @ %H:%M}\r\n\r\n[header]\r\nsatellites\r\n"
        "time\r\nlatitude\r\nlongitude\r\nvelocity mph\r\nheading\r\nEngine_Speed\r\n\r\n"
        "[channel units]\r\nrpm\r\n\r\n[column names]\r\n"
        f"sats time lat long velocity heading Engine_Speed\r\n\r\n[data]\r\n{rows}"
    )


def pack_box(box_type, content):
    return struct.pack(">I4s", 8 + len(content), box_type) + content


def pack_novatek(point, layout="float", padding=36):
    time, latitude, longitude = point.time, to_ddmm(point.latitude), to_ddmm(point.longitude)
    clock = struct.pack("<3I", time.hour, time.minute, time.second)
    date = struct.pack("<3I", time.year - 2000, time.month, time.day)
    motion = point.speed_mps / KNOT_MPS, point.course_deg
    record = {
        "float": clock + date + b"ASW\0" + struct.pack("<4f", latitude, longitude, *motion),
        "double": clock
        + struct.pack("<4sd8sd8s2d", b"A", latitude, b"S", longitude, b"W", *motion)
        + date,
        "km/h": clock
        + struct.pack("<4sf4sf4s", b"A", latitude, b"S", longitude, b"W")
        + struct.pack("<2f", 3.6 * point.speed_mps, point.course_deg)
        + date,
        "scrambled": clock + date + b"ASW\0" + struct.pack("<4f", -3 * point.latitude, 5, *motion),
        "text": format_rmc(point).encode(),
    }[layout]
    return pack_box(b"free", (b"GPS " + bytes(padding) + record).ljust(248, b"\0"))


def append_novatek(path, records, *, has_index=True):
    """Append `records` to an MP4 that ends in its `moov` box, which gets their index."""
    content = path.read_bytes()
    moov_offset = content.rindex(b"moov") - 4
    offsets = moov_offset + np.cumsum([0, *map(len, records)])
    entries = (
        struct.pack(">II", *entry) for entry in zip(offsets, map(len, records), strict=False)
    )
    index = pack_box(b"gps ", struct.pack(">II", 0x101, len(records)) + b"".join(entries))
    moov = pack_box(b"moov", content[moov_offset + 8 :] + index * has_index)
    path.write_bytes(content[:moov_offset] + b"".join(records) + moov)
    return path
