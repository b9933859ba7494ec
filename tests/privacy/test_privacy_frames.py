"""Frames that hold a position or a VIN are withheld, with or without a DBC."""

import re
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import canfuse
from canfuse.logs.frames import MessageKey, format_id
from canfuse.privacy.signals import find_private_data
from canfuse.privacy.vin_broadcast import BroadcastScanner
from tests.privacy.tracks import VIN, generate_track
from tests.support import get_shared_path, read_frames

VIN_BYTES = VIN.encode()
SPEED_REPLY = ("7E8", bytes.fromhex("03410D48AAAAAAAA"))


def split_bytes(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


def segment_iso_tp(can_id, message, address=b""):
    first_size = 6 - len(address)
    payloads = [address + bytes([0x10, len(message)]) + message[:first_size]]
    for index, chunk in enumerate(split_bytes(message[first_size:], first_size + 1), 1):
        payloads.append((address + bytes([0x20 + index]) + chunk).ljust(8, b"\xaa"))
    return [(can_id, payload) for payload in payloads]


def segment_j1939(message):
    chunks = enumerate(split_bytes(message, 7), 1)
    return [("1CEBFF00", (bytes([index]) + chunk).ljust(8, b"\xff")) for index, chunk in chunks]


def split_pages(size, build_payload, repeat_count=3):
    pages = list(enumerate(split_bytes(VIN_BYTES, size))) * repeat_count
    return [
        ("3C1", build_payload(page, chunk.ljust(size, b"\0"), count))
        for count, (page, chunk) in enumerate(pages)
    ]


# By case: the frames that hold the VIN, and other frames that precede them.
VIN_CASES = {
    "obd_mode_09": (segment_iso_tp("7E8", b"\x49\x02\x01" + VIN_BYTES), [SPEED_REPLY]),
    "first_frame_missing": (segment_iso_tp("7E8", b"\x49\x02\x01" + VIN_BYTES)[1:], [SPEED_REPLY]),
    "uds_29_bit": (segment_iso_tp("18DAF110", b"\x62\xf1\x90" + VIN_BYTES), []),
    "uds_extended_address": (segment_iso_tp("612", b"\x62\xf1\x90" + VIN_BYTES, b"\xf1"), []),
    "other_identifier": (
        segment_iso_tp("7EC", b"\x61\x81" + VIN_BYTES),
        segment_iso_tp("7EC", b"\x62\x01\x01" + bytes(range(17))),
    ),
    "can_fd": ([("7E8", (b"\0\x14\x62\xf1\x90" + VIN_BYTES).ljust(24, b"\xcc"))], [SPEED_REPLY]),
    "j1939_broadcast": (
        segment_j1939(VIN_BYTES + b"*"),
        [
            ("1CECFF00", bytes.fromhex("200E0002FFCAFE00")),
            *segment_j1939(bytes(range(14))),
            ("1CECFF00", bytes.fromhex("20120003FFECFE00")),
        ],
    ),
    "multiplexed": (
        split_pages(7, lambda page, chunk, _: bytes([page]) + chunk),
        [("3C1", b"\x09\x01\x02\x03\x04\x05\x06\x07")],
    ),
    "counter_and_checksum": (
        split_pages(6, lambda page, chunk, n: bytes([n << 4 | page, *chunk, n * 37 % 256])),
        [],
    ),
    "one_character_a_frame": (
        split_pages(1, lambda page, chunk, n: bytes([n, 7 * n % 256, page]) + chunk),
        [],
    ),
    "no_multiplexer": (split_pages(8, lambda _, chunk, __: chunk), []),
    "three_ids": ([(f"58{i}", chunk) for i, chunk in enumerate(split_bytes(VIN_BYTES, 8))] * 3, []),
}


def write_log(path, timed_frames):
    lines = (
        f"({1.7e9 + time_s:.6f}) can0 {can_id}#{'#0' * (len(data) > 8)}{data.hex().upper()}\n"
        for time_s, (can_id, data) in timed_frames
    )
    path.write_text("".join(lines))
    return path


def write_dbc(path, *lines):
    path.write_text("\n".join(('VERSION ""', "BU_: E", *lines, "")))
    return path


def export_frames(drive, path, **options):
    rows, _ = read_frames(canfuse.export_drive(drive, path, **options).file)
    return [(format_id(can_id), payload) for _, _, can_id, _, payload in rows]


@pytest.mark.parametrize("case", VIN_CASES)
def test_exactly_the_vin_frames_are_withheld(tmp_path, case):
    vin_frames, other_frames = VIN_CASES[case]
    other_frames = [("123", b"\x01\x02"), *other_frames]
    frames = [*other_frames, *vin_frames]
    log_path = write_log(tmp_path / "in.log", ((i / 50, frame) for i, frame in enumerate(frames)))
    drive = canfuse.import_files("drive", [log_path]).drive
    assert export_frames(drive, tmp_path / "default.log", location=True) == other_frames
    assert export_frames(drive, tmp_path / "requested.log", vin=True) == frames


def test_signals_that_decode_vin_bytes_are_withheld_whatever_their_names(tmp_path):
    vin_frames, other_frames = VIN_CASES["multiplexed"]
    log_path = write_log(tmp_path / "in.log", enumerate([*other_frames, *vin_frames]))
    layouts = (f' SG_ S{page} m{page} : 8|56@1+ (1,0) [0|0] "" E' for page in (0, 1, 2, 9))
    multiplexer = ' SG_ PAGE M : 0|8@1+ (1,0) [0|0] "" E'
    dbc_path = write_dbc(tmp_path / "a.dbc", "BO_ 961 M: 8 E", multiplexer, *layouts)
    drive = canfuse.import_files("drive", [log_path], dbcs=[dbc_path]).drive
    result = canfuse.export_drive(drive, tmp_path / "out.csv")
    assert result.withheld == {"vin": ["M.S0", "M.S1", "M.S2"]}


def pack_unaligned(latitude_deg, longitude_deg):
    latitude, longitude = round((latitude_deg + 90) * 1e6), round((longitude_deg + 180) * 1e6)
    return (1 | latitude << 1 | longitude << 29).to_bytes(8, "little")


@pytest.mark.parametrize("suffix", ["log", "asc", "blf"])
@pytest.mark.parametrize(
    ("motion", "pack"),
    [
        ("winding", pack_unaligned),
        ("parked", lambda lat, lon: struct.pack(">ii", round(lat * 1e7), round(lon * 1e7))),
    ],
)
def test_position_frames_are_withheld_without_a_dbc(tmp_path, motion, pack, suffix):
    track, frames = generate_track(motion), []
    distance_m = np.cumsum(track.speed_mps) * 0.2
    for index, time_s in enumerate(track.time_s):
        frames += [
            (
                time_s,
                ("7E8", bytes([3, 0x41, 0x0D, round(track.speed_mps[index] * 3.6), 0, 0, 0, 0])),
            ),
            (time_s, ("321", pack(track.latitude_deg[index], track.longitude_deg[index]))),
            (time_s, ("322", struct.pack("<II", round(distance_m[index] * 10), index * 200))),
        ]
    paths = [write_log(tmp_path / "in.log", frames)]
    if motion == "parked":  # Only a position from another source identifies constant frames.
        row = f"{track.latitude_deg[0]},{track.longitude_deg[0]}"
        paths.append(tmp_path / "gps.csv")
        paths[1].write_text(
            f"time_s,latitude_deg,longitude_deg\n1700000000,{row}\n1700000001,{row}\n"
        )
    drive = canfuse.import_files("drive", paths).drive
    assert {can_id for can_id, _ in export_frames(drive, tmp_path / f"out.{suffix}")} == {
        "7E8",
        "322",
    }


def test_counters_in_a_long_drive_are_not_a_position(tmp_path):
    lines = get_shared_path("drives/rav4-highway/can.log").read_text().splitlines()
    rows = [line.split(" ", 1) for line in lines if re.search(r"can0 (0AA|4[9A].)#", line)]
    (log_path := tmp_path / "in.log").write_text(
        "".join(f"({float(t[1:-1]) + 60 * n:.6f}) {rest}\n" for n in range(8) for t, rest in rows)
    )
    drive = canfuse.import_files("drive", [log_path], vehicle="toyota").drive
    assert not find_private_data(drive).frame_rules


def test_sources_of_a_profile_position_are_withheld(tmp_path):
    layouts = [f' SG_ {name} : {8 * i}|8@1+ (1,0) [0|0] "deg" E' for i, name in enumerate("ABC")]
    write_dbc(tmp_path / "a.dbc", "BO_ 256 M: 3 E", *layouts)
    (profile_path := tmp_path / "car.toml").write_text(
        'name = "Car"\ndbc = "a.dbc"\n[signals]\nlatitude_deg = { sum = ["M.A", "M.B"] }\n'
    )
    log_path = write_log(
        tmp_path / "in.log", enumerate([("100", b"\x28\x08\x05"), ("123", b"")] * 2)
    )
    drive = canfuse.import_files("drive", [log_path], vehicle=profile_path).drive
    result = canfuse.export_drive(drive, tmp_path / "out.csv")
    assert result.withheld == {"location": ["latitude_deg", "M.A", "M.B"]}
    assert {can_id for can_id, _ in export_frames(drive, tmp_path / "out.log")} == {"123"}


@given(st.integers(0, 65_000), st.integers(0, 400), st.integers(0, 40), st.integers(5, 300))
def test_wheel_speeds_in_the_ascii_range_are_not_a_vin(start, step, wheel_offset, frame_count):
    words = (
        0x3000
        + start % 0x2B00
        + step * np.arange(frame_count)[:, None]
        + wheel_offset * np.arange(4)
    )
    scanner = BroadcastScanner()
    payloads = words.astype(">u2").view(np.uint8)
    scanner.add_frames(MessageKey("can0", 0xAA), payloads, np.full(frame_count, 8))
    assert not scanner.build_rules()


@pytest.mark.parametrize(
    ("log", "dbc", "expected"),
    [
        ("cases/tesla_vin.log", "dbc/tesla/Model3CAN.dbc", {("vin", 0x405)}),
        ("cases/vw_position.log", "cases/vw_position.dbc", {("location", 0x3E8)}),
        ("drives/rav4-highway/can.log", None, {("vin", 0x580), ("vin", 0x581), ("vin", 0x582)}),
        ("logs/cars/honda-civic-carpark.log", None, {("vin", 0x40C)}),
        ("logs/canedge/obd_drive.MF4", None, {("vin", 0x7E8), ("location", 0x67)}),
        ("logs/cars/nissan-xterra-road.trc", None, set()),
        ("logs/savvycan/kona_two_buses.csv", None, set()),
    ],
)
def test_frame_rules_of_shared_logs_match_expected_ids(log, dbc, expected):
    drive = canfuse.import_files(
        "drive", [get_shared_path(log)], dbcs=[get_shared_path(dbc)] if dbc else []
    ).drive
    rules = find_private_data(drive).frame_rules
    assert {(rule.category, rule.can_id) for rule in rules} == expected
