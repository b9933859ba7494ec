"""SocketCAN captures."""

import gzip

import pytest

import canfuse
from canfuse.logs.frames import BITRATE_SWITCH, EXTENDED, FD, REMOTE
from tests.logs.capture_files import pack_can_frame, pack_pcap, pack_pcapng
from tests.support import read_frames

LINK_HEADERS = {227: b"", 113: b"\0\1\1\x18" + bytes(10) + b"\0\x0c", 276: b"\0\x0c" + bytes(18)}


def read_capture(tmp_path, content):
    (path := tmp_path / "capture").write_bytes(content)
    return read_frames(path)


@pytest.mark.parametrize("id_byte_order", "<>")
@pytest.mark.parametrize("link_type", LINK_HEADERS)
def test_pcap_frames_in_each_link_type(tmp_path, link_type, id_byte_order):
    contents = [
        pack_can_frame(0x1A5, b"\1\2\3", id_byte_order),
        pack_can_frame(0x18FEF100 | EXTENDED, bytes(8), id_byte_order),
        pack_can_frame(0x123 | 1 << 30, b"", id_byte_order),
        pack_can_frame(0x124, b"\7" * 12, id_byte_order, fd_flags=5),
    ]
    packets = [(n * 10**9 // 2, LINK_HEADERS[link_type] + data) for n, data in enumerate(contents)]
    assert read_capture(tmp_path, gzip.compress(pack_pcap(packets, link_type))) == (
        [
            (0, "can0", 0x1A5, 0, b"\1\2\3"),
            (0.5, "can0", 0x18FEF100 | EXTENDED, 0, bytes(8)),
            (1, "can0", 0x123, REMOTE, b""),
            (1.5, "can0", 0x124, FD | BITRATE_SWITCH, b"\7" * 12),
        ],
        [],
    )


@pytest.mark.parametrize("byte_order", "<>")
def test_truncated_pcapng_has_one_bus_per_interface(tmp_path, byte_order):
    packets = [(n * 10**9, n % 2, pack_can_frame(0xAA, bytes([n]))) for n in range(3)]
    content = pack_pcapng(packets, [b"can2", b"can0"], byte_order)
    frames, (warning,) = read_capture(tmp_path, content[:-5])
    assert frames == [(0, "can2", 0xAA, 0, b"\0"), (1, "can0", 0xAA, 0, b"\1")]
    assert "truncated" in warning


def test_ethernet_capture_is_refused(tmp_path):
    with pytest.raises(canfuse.InputError, match="none of its 1 packets is a SocketCAN frame"):
        read_capture(tmp_path, pack_pcap([(0, bytes(60))], link_type=1))
