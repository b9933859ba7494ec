"""SocketCAN captures in pcap and pcapng files, as Wireshark, tcpdump and dumpcap write them.

dpkt parses the records. Its pcapng reader merges all interfaces, so blocks are iterated here.
"""

import gzip
import struct
import zlib
from collections.abc import Iterator
from io import BufferedIOBase
from itertools import batched
from typing import Any, NamedTuple

import numpy as np

from canfuse.logs.frames import (
    BITRATE_SWITCH,
    ERROR,
    ERROR_ID_BIT,
    EXTENDED,
    FD,
    MAX_BUSES,
    MAX_EXTENDED_ID,
    REMOTE,
    Frames,
    build_frames,
)
from canfuse.logs.source import LogSource

_PCAP_MAGICS = (b"\xa1\xb2\xc3\xd4", b"\xa1\xb2\x3c\x4d")  # Microseconds and nanoseconds.
_PCAPNG_MAGIC = b"\n\r\r\n"
_SOCKETCAN, _LINUX_SLL, _LINUX_SLL2 = 227, 113, 276  # Link types.
_CAN_PROTOCOLS = (b"\0\x0c", b"\0\x0d")  # ETH_P_CAN and ETH_P_CANFD.
_OUTGOING = 4  # A sent frame is captured twice: as outgoing, and from the loopback.
_REMOTE_ID_BIT = 1 << 30
_FD_FLAG, _XL_FLAG = 0x04, 0x80
_FD_FRAME_BYTES = 72
_MAX_RECORD_BYTES = 1 << 24
_BLOCK_FRAME_COUNT = 1 << 16


class _Packet(NamedTuple):
    time_s: float
    channel: int
    link_type: int
    content: bytes


def is_pcap(source: LogSource) -> bool:
    magic = source.head[:4]
    is_pcapng = magic == _PCAPNG_MAGIC and b"\x1a\x2b\x3c\x4d" in (
        source.head[8:12],
        source.head[11:7:-1],
    )
    return is_pcapng or magic in _PCAP_MAGICS or magic[::-1] in _PCAP_MAGICS


def read_pcap(source: LogSource) -> Iterator[Frames]:
    frame_count = packet_count = 0
    for packets in batched(_iter_packets(source), _BLOCK_FRAME_COUNT, strict=False):
        packet_count += len(packets)
        if can_packets := list(filter(None, map(_remove_link_header, packets))):
            frame_count += len(can_packets)
            yield _parse_frames(source, can_packets)
    if packet_count and not frame_count:
        raise source.make_error(
            f"none of its {packet_count:,} packets is a SocketCAN frame.",
            hint="Capture on a CAN interface, such as can0.",
        )


class _BoundedFile:
    """Counts the bytes read, and rejects the length of a corrupt record before allocating it."""

    def __init__(self, file: BufferedIOBase) -> None:
        self._file = file
        self.offset = 0

    def read(self, size_bytes: int) -> bytes:
        if not 0 <= size_bytes <= _MAX_RECORD_BYTES:
            raise ValueError(f"a record has {size_bytes} bytes")
        content = self._file.read(size_bytes)
        if 0 < len(content) < size_bytes:
            raise EOFError
        self.offset += len(content)
        return content


def _iter_packets(source: LogSource) -> Iterator[_Packet]:
    import dpkt

    iterate = _iter_pcapng_packets if source.head.startswith(_PCAPNG_MAGIC) else _iter_pcap_packets
    with gzip.open(source.path) if source.is_compressed else source.path.open("rb") as stream:
        file, reported_offset = _BoundedFile(stream), 0
        try:
            for packet in iterate(file):
                yield packet
                if file.offset - reported_offset > 1 << 20:
                    source.progress.add_progress(
                        0 if source.is_compressed else file.offset - reported_offset
                    )
                    reported_offset = file.offset
        except (
            dpkt.Error,
            ValueError,
            LookupError,
            EOFError,
            struct.error,
            zlib.error,
            gzip.BadGzipFile,
        ):
            source.add_warning(
                f"it is truncated or corrupt at byte {file.offset:,}. Earlier frames were read."
            )


def _iter_pcap_packets(file: _BoundedFile) -> Iterator[_Packet]:
    from dpkt import pcap

    reader = pcap.Reader(file)
    link_type = reader.datalink()
    return (_Packet(float(time_s), 0, link_type, content) for time_s, content in reader)


def _iter_pcapng_packets(file: _BoundedFile) -> Iterator[_Packet]:
    from dpkt import pcapng

    byte_order = "<"
    interfaces: list[tuple[int, int, float, int]] = []
    while header := file.read(12):
        if header.startswith(_PCAPNG_MAGIC):  # Each section has its own byte order and interfaces.
            byte_order, interfaces = ">" if header[8] == 0x1A else "<", []
        block_type, size_bytes = struct.unpack_from(f"{byte_order}II", header)
        block, is_little_endian = header + file.read(size_bytes - 12), byte_order == "<"
        if block_type == pcapng.PCAPNG_BT_IDB and len(interfaces) < MAX_BUSES:
            parse = (
                pcapng.InterfaceDescriptionBlockLE
                if is_little_endian
                else pcapng.InterfaceDescriptionBlock
            )
            interfaces.append(
                _describe_interface(
                    parse(block), byte_order, {interface[0] for interface in interfaces}
                )
            )
        elif block_type == pcapng.PCAPNG_BT_EPB:
            packet = (
                pcapng.EnhancedPacketBlockLE if is_little_endian else pcapng.EnhancedPacketBlock
            )(block)
            channel, link_type, ticks_per_s, offset_s = interfaces[packet.iface_id]
            time_s = offset_s + (packet.ts_high << 32 | packet.ts_low) / ticks_per_s
            yield _Packet(time_s, channel, link_type, packet.pkt_data)


def _describe_interface(
    block: Any, byte_order: str, used_channels: set[int]
) -> tuple[int, int, float, int]:
    """Return the channel number, link type, ticks per second and time offset in seconds."""
    from dpkt import pcapng

    options = {option.code: option.data for option in block.opts}
    resolution = options.get(pcapng.PCAPNG_OPT_IF_TSRESOL, b"\6")[0]
    ticks_per_s = (2 if resolution & 0x80 else 10) ** (resolution & 0x7F)
    (offset_s,) = struct.unpack(
        f"{byte_order}q", options.get(pcapng.PCAPNG_OPT_IF_TSOFFSET, bytes(8))
    )
    number = options.get(pcapng.PCAPNG_OPT_IF_NAME, b"").rstrip(b"\0").removeprefix(b"can")
    channel = int(number) if number.isdigit() and len(number) < 3 else len(used_channels)
    while channel in used_channels:
        channel += 1
    return channel, block.linktype, ticks_per_s, offset_s


def _remove_link_header(packet: _Packet) -> _Packet | None:
    """Return the packet with a `can_frame` or `canfd_frame` as its content, or None."""
    time_s, channel, link_type, content = packet
    if link_type == _LINUX_SLL and content[14:16] in _CAN_PROTOCOLS and content[1] != _OUTGOING:
        content = content[16:]
    elif (
        link_type == _LINUX_SLL2
        and content[:2] in _CAN_PROTOCOLS
        and content[10:11] != bytes([_OUTGOING])
    ):
        channel, content = int.from_bytes(content[4:8]), content[20:]
    elif link_type != _SOCKETCAN:
        return None
    is_frame = len(content) >= 8 and not content[4] & _XL_FLAG
    return _Packet(time_s, channel, link_type, content) if is_frame else None


def _parse_frames(source: LogSource, packets: list[_Packet]) -> Frames:
    time_s, channels, link_types, contents = zip(*packets, strict=True)
    padded = b"".join(
        content[:_FD_FRAME_BYTES].ljust(_FD_FRAME_BYTES, b"\0") for content in contents
    )
    records = np.frombuffer(padded, np.uint8).reshape(-1, _FD_FRAME_BYTES)
    sizes = np.array(list(map(len, contents)))
    id_bytes = records[:, :4].copy()
    big, little = (id_bytes.view(dtype)[:, 0].astype(np.int64) for dtype in (">u4", "<u4"))
    # The id is big-endian in LINKTYPE_CAN_SOCKETCAN and little-endian after a Linux header, but
    # some versions of libpcap swap it. A swapped 11-bit id has high bits without the extended flag.
    big_count, little_count = (
        np.count_nonzero((ids > 0x7FF) & (ids & EXTENDED == 0) & (ids & ~0x600007FF != 0))
        for ids in (big, little)
    )
    is_big_endian = big_count < little_count or (
        big_count == little_count and link_types[0] == _SOCKETCAN
    )
    ids = big if is_big_endian else little
    is_fd = (sizes == _FD_FRAME_BYTES) | (
        (records[:, 5] & ~np.uint8(3) == _FD_FLAG) & (records[:, 6] == 0)
    )
    flags = FD * is_fd | BITRATE_SWITCH * (is_fd & (records[:, 5] & 1 != 0))
    flags |= REMOTE * (ids & _REMOTE_ID_BIT != 0) | ERROR * (ids & ERROR_ID_BIT != 0)
    lengths = records[:, 4].astype(np.int64)
    is_complete = (sizes >= 8 + lengths) | (flags & REMOTE != 0)
    return build_frames(
        source,
        np.where(is_complete, time_s, np.nan),
        np.array(channels),
        ids & (EXTENDED | MAX_EXTENDED_ID),
        flags,
        lengths,
        records[:, 8:],
    )
