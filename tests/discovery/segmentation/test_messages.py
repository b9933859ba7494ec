import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from canfuse.bus.decode import decode_message
from canfuse.bus.specs import MessageSpec, SignalSpec
from canfuse.discovery.segmentation.fields import BitRange, find_sentinel
from canfuse.discovery.segmentation.messages import segment_message
from canfuse.logs.frames import MessageKey
from tests.support import build_frames

KEY = MessageKey("can0", 0)
PHASES = np.linspace(0, 9, 600)
NOISE = np.random.default_rng(0).normal(0, 2, len(PHASES))
byte_orders = st.sampled_from(("little_endian", "big_endian"))


def create_range(position, length, byte_order, byte_count):
    """Return the range that starts `position` bits above the payload's least significant one."""
    lowest = BitRange(8 * (byte_count - 1) if byte_order == "big_endian" else 0, 1, byte_order)
    return BitRange(lowest.get_bit(position), length, byte_order)


def encode_payloads(byte_count, *fields):
    bits = np.zeros((len(PHASES), 8 * byte_count), np.uint8)
    for bit_range, values in fields:
        raw = np.rint(values).astype(int)
        bits[:, bit_range.bits] = raw[:, None] >> np.arange(bit_range.length) & 1
    return np.packbits(bits, axis=1, bitorder="little")


@given(st.integers(0, 480), st.integers(1, 24), byte_orders, st.booleans())
def test_extract_values_equals_the_dbc_decoder(position, length, byte_order, is_signed):
    payloads = np.random.default_rng(position).integers(0, 256, (5, 64), np.uint8)
    bit_range = create_range(position, length, byte_order, 64)
    spec = SignalSpec("S", bit_range.start_bit, length, byte_order, is_signed)
    message = MessageSpec(0, "M", 64, (spec,)).to_message()
    (group,) = decode_message(message, build_frames([*map(bytes, payloads)]), np.arange(5)).groups
    actual = bit_range.extract_values(payloads, is_signed=is_signed)
    assert actual.tolist() == group.values["S"].tolist()


@settings(max_examples=25)
@given(st.integers(8, 20), st.integers(7, 11), byte_orders, st.sampled_from((8, 24)))
def test_adjacent_fields_are_split_without_counter_and_checksum(
    position, length, byte_order, byte_count
):
    unsigned = create_range(position, length, byte_order, byte_count)
    signed = create_range(position + length, 13, byte_order, byte_count)
    is_big = byte_order == "big_endian"
    payloads = encode_payloads(
        byte_count,
        (unsigned, (0.5 + 0.4 * np.sin(PHASES)) * 2**length - NOISE[::-1]),
        (signed, 200 * np.sin(1.7 * PHASES + 1) + NOISE),
        (BitRange(0, 4), np.arange(len(PHASES))),
    )
    payloads[:, -1] = payloads.sum(axis=1) + is_big
    fields = segment_message(KEY, build_frames([*map(bytes, payloads)]))
    actual = {(frozenset(field.bit_range.bits), field.is_signed) for field in fields}
    assert actual == {(frozenset(unsigned.bits), False), (frozenset(signed.bits), True)}


def test_each_page_of_a_multiplexed_message_has_its_own_fields():
    pages = np.arange(len(PHASES)) % 3
    values = np.choose(pages, (2000 + 200 * np.sin(PHASES), 2300 - 60 * PHASES, 0x555)) + NOISE * (
        pages < 2
    )
    payloads = encode_payloads(8, (BitRange(0, 2), pages), (BitRange(16, 12), values))
    fields = segment_message(KEY, build_frames([*map(bytes, payloads)]))
    actual = [(field.page and field.page.value, field.bit_range) for field in fields]
    assert actual == [(0, BitRange(16, 12)), (1, BitRange(16, 12))]


def test_find_sentinel_reports_only_an_isolated_maximum():
    assert find_sentinel(np.array([0xFFFF, *range(100)]), 16) == 0xFFFF
    assert find_sentinel(np.arange(256), 8) is None
