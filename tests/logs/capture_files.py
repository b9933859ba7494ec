"""Writers of pcap and pcapng files that follow the IETF drafts and tcpdump's link types."""

import struct


def pack_can_frame(can_id, data, byte_order=">", fd_flags=0):
    header = struct.pack(f"{byte_order}IBB2x", can_id, len(data), fd_flags)
    return header + data.ljust(64 if fd_flags else 8, b"\0")


def pack_pcap(packets, link_type=227, byte_order="<"):
    """Pack (nanoseconds, content) pairs."""
    records = (
        struct.pack(f"{byte_order}4I", *divmod(time_ns, 10**9), len(content), len(content))
        + content
        for time_ns, content in packets
    )
    header = struct.pack(f"{byte_order}IHH4I", 0xA1B23C4D, 2, 4, 0, 0, 65535, link_type)
    return header + b"".join(records)


def pack_pcapng(packets, interface_names, byte_order="<"):
    """Pack (nanoseconds, interface index, content) triples. Names have four characters."""

    def pack_block(block_type, body):
        size = struct.pack(f"{byte_order}I", len(body) + 12)
        return struct.pack(f"{byte_order}I", block_type) + size + body + size

    blocks = [pack_block(0x0A0D0D0A, struct.pack(f"{byte_order}IHHq", 0x1A2B3C4D, 1, 0, -1))]
    for name in interface_names:
        body = struct.pack(f"{byte_order}H2xIHH4sHHB7x", 227, 65535, 2, 4, name, 9, 1, 9)
        blocks.append(pack_block(1, body))
    for time_ns, index, content in packets:
        fields = (index, *divmod(time_ns, 1 << 32), len(content), len(content))
        blocks.append(pack_block(6, struct.pack(f"{byte_order}5I", *fields) + content))
    return b"".join(blocks)
