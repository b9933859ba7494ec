"""Multi-frame messages through a DBC: ISO-TP replies and J1939 transfers, and their privacy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import canfuse
from canfuse.bus.transport import Reassembler
from canfuse.logs.frames import MessageKey
from tests.support import build_frames

VIN = b"1HGCM82633A004352"
UDS_DBC = """BO_ 2028 BMS: {length} X
 SG_ SERVICE M : {service}|8@0+ (1,0) [0|0] "" X
 SG_ DID m98M : {did}|16@0+ (1,0) [0|0] "" X
 SG_ SOC m257 : {first}|8@0+ (0.5,0) [0|0] "%" X
 SG_ VOLTAGE m257 : {last}|16@0+ (0.1,0) [0|0] "V" X
 SG_ SOH m261 : {first}|8@0+ (1,0) [0|0] "%" X
 SG_ TEXT m61840 : {first}|32@0+ (1,0) [0|0] "" X
SG_MUL_VAL_ 2028 DID SERVICE 98-98;
SG_MUL_VAL_ 2028 SOC DID 257-257;
SG_MUL_VAL_ 2028 VOLTAGE DID 257-257;
SG_MUL_VAL_ 2028 SOH DID 261-261;
SG_MUL_VAL_ 2028 TEXT DID 61840-61840;
"""
J1939_DBC = """BO_ 2566841342 CONFIG: 39 X
 SG_ TORQUE : 152|16@1+ (1,0) [0|0] "Nm" X
BO_ 2566843646 VI: 200 X
 SG_ TEXT : 0|32@1+ (1,0) [0|0] "" X
BO_ 2566852862 FIX: 16 X
 SG_ Latitude : 64|32@1- (1E-007,0) [-90|90] "deg" X
BA_ "ProtocolType" "J1939";
"""


def segment_iso_tp(payload):
    if len(payload) < 8:
        return [bytes([len(payload), *payload]).ljust(8, b"\xaa")]
    chunks = [payload[start : start + 7] for start in range(6, len(payload), 7)]
    return [(0x1000 | len(payload)).to_bytes(2) + payload[:6]] + [
        bytes([0x20 | number % 16, *chunk]).ljust(8, b"\xaa")
        for number, chunk in enumerate(chunks, 1)
    ]


def segment_j1939(pgn, payload, source=0, destination=0xFF):
    chunks = [payload[start : start + 7] for start in range(0, len(payload), 7)]
    control = bytes([0x20 if destination == 0xFF else 0x10, len(payload), 0, len(chunks), 0xFF])
    addresses = f"{destination:02X}{source:02X}"
    return [(f"1CEC{addresses}", control + pgn.to_bytes(3, "little"))] + [
        (f"1CEB{addresses}", bytes([number, *chunk]).ljust(8, b"\xff"))
        for number, chunk in enumerate(chunks, 1)
    ]


def import_frames(directory, frames, dbc):
    lines = (f"({n / 100:.6f}) can0 {id_}#{data.hex()}\n" for n, (id_, data) in enumerate(frames))
    (directory / "can.log").write_text("".join(lines))
    (directory / "car.dbc").write_text(dbc)
    return canfuse.import_files(directory / "drive", [directory / "can.log", directory / "car.dbc"])


def export_texts(drive, directory):
    for name in ("out.csv", "out.log"):
        canfuse.export_drive(drive, directory / name)
    return (directory / "out.csv").read_text(), (directory / "out.log").read_text()


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.binary(min_size=1, max_size=150), min_size=1, max_size=4), st.integers(0, 40))
def test_lost_frame_drops_only_its_transfer(payloads, lost_index):
    indexed = [
        (n, frame) for n, payload in enumerate(payloads) for frame in segment_iso_tp(payload)
    ]
    lost_transfer = indexed.pop(lost_index)[0] if lost_index < len(indexed) - 1 else None
    frames, reassembler = build_frames([frame for _, frame in indexed]), Reassembler()
    frames.time_s[:] = 0
    actual = [
        transfer.payload
        for rows in np.array_split(np.arange(len(frames)), 3)
        for transfer in reassembler.add_iso_tp(MessageKey("can0", 0x7EC), frames, rows)
        if transfer.is_complete
    ]
    assert actual == [payload for n, payload in enumerate(payloads) if n != lost_transfer]


@pytest.mark.parametrize(("shift", "length", "size"), [(0, 62, 62), (8, 62, 62), (8, 301, 300)])
def test_uds_replies_are_decoded_and_the_vin_stays_private(tmp_path, shift, length, size):
    starts = {"service": 7, "did": 15, "first": 31, "last": 8 * size - 9}
    dbc = UDS_DBC.format(length=length, **{name: bit + shift for name, bit in starts.items()})
    replies = [b"\x62\x01\x01" + bytes([150 + n]) + bytes(size - 6) + b"\x0e\x74" for n in range(3)]
    replies += [b"\x7f\x22\x78", b"\x62\x01\x05\x63", b"\x62\xf1\x90" + VIN]
    frames = [("7EC", frame) for reply in replies for frame in segment_iso_tp(reply)]
    result = import_frames(tmp_path, frames, dbc)
    drive = result.drive
    assert drive.signal("BMS.SOC").values.tolist() == [75, 75.5, 76]
    assert drive.signal("BMS.VOLTAGE").values == pytest.approx([370] * 3)
    assert drive.signal("BMS.SOH").values.tolist() == [99]
    assert drive.signal("BMS.TEXT").values.tolist() == [int.from_bytes(VIN[:4])]
    assert not [warning for warning in result.warnings if "decoded" in warning or "dbc" in warning]
    table, log = export_texts(drive, tmp_path)
    assert "BMS.SOC" in table
    assert "BMS.TEXT" not in table
    assert VIN[3:10].hex().upper() not in log
    assert "62010563" in log


def test_j1939_transfers_are_decoded_and_private_ones_stay_private(tmp_path):
    def build_config(torque):
        return bytes(19) + torque.to_bytes(2, "little") + bytes(18)

    broadcast = segment_j1939(0xFEE3, build_config(2100))
    request, *packets = segment_j1939(0xFEE3, build_config(2200), destination=0xF9)
    clear_to_send = ("1CEC00F9", b"\x11\x04\x03\xff\xff\xe3\xfe\0")
    retransmitted = [request, *packets[:2], *packets[3:], clear_to_send, *packets[2:]]
    incomplete = segment_j1939(0xFEE3, build_config(9))
    position = bytes(8) + (481_234_567).to_bytes(4, "little") + bytes(4)
    frames = [
        *broadcast[:3],
        *retransmitted,
        *broadcast[3:],
        *incomplete[:2],
        *incomplete[3:],
        *segment_j1939(0xFEEC, VIN + b"*"),
        *segment_j1939(0xFF10, position, source=0x1C),
    ]
    drive = import_frames(tmp_path, frames, J1939_DBC).drive
    assert drive.signal("CONFIG.TORQUE").values.tolist() == [2100, 2200]
    assert drive.signal("FIX.Latitude").values == pytest.approx([48.1234567])
    assert "VI.TEXT" in drive.signal_names
    table, log = export_texts(drive, tmp_path)
    assert "CONFIG.TORQUE" in table
    assert "VI.TEXT" not in table
    assert "Latitude" not in table
    assert VIN[:7].hex().upper() not in log
    assert position[8:12].hex().upper() not in log
    assert "1CEBFF00#03" in log
