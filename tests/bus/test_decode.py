"""Differential tests: each frame decodes to cantools' values, or is rejected as by cantools."""

import math
import random

import cantools
import numpy as np
import pytest
from cantools.database.can import Message, Signal
from cantools.database.conversion import BaseConversion
from hypothesis import given, settings
from hypothesis import strategies as st

from canfuse.bus.dbc import load_dbc
from canfuse.bus.decode import decode_message, get_start_bit
from canfuse.logs.frames import FD_LENGTHS
from tests.support import build_frames, list_shared_files


def assert_equals_cantools(message, payloads):
    decoded = decode_message(message, build_frames(payloads), np.arange(len(payloads)))
    decoded_rows = [{} for _ in payloads]
    for group in decoded.groups:
        for name, values in group.values.items():
            for row, value in zip(group.time_s.astype(int), values.tolist(), strict=True):
                decoded_rows[row][name] = value
    rejected_count = 0
    for payload, actual in zip(payloads, decoded_rows, strict=True):
        try:
            expected = message.decode(payload, decode_choices=False)
        except cantools.database.DecodeError:
            expected = {}
            rejected_count += 1
        assert actual.keys() == expected.keys()
        for name, value in expected.items():
            if isinstance(actual[name], int) and isinstance(value, int):
                assert actual[name] == value
            else:
                assert actual[name] == pytest.approx(value, rel=1e-12, nan_ok=True), name
    assert decoded.unknown_multiplexer_count == rejected_count


def generate_payloads(message, seed, count):
    """Yield random payloads; 90% get a defined multiplexer value, so that pages are covered."""
    rng = random.Random(seed)
    for _ in range(count):
        payload = rng.randbytes(message.length)
        for multiplexer in (signal for signal in message.signals if signal.is_multiplexer):
            pages = [
                page
                for signal in message.signals
                if signal.multiplexer_signal == multiplexer.name
                for page in signal.multiplexer_ids or ()
            ]
            if pages and rng.random() < 0.9:
                order = multiplexer.byte_order.removesuffix("_endian")
                shift = get_start_bit(multiplexer)
                shift = (
                    shift if order == "little" else 8 * message.length - shift - multiplexer.length
                )
                mask = (1 << multiplexer.length) - 1
                bits = int.from_bytes(payload, order) & ~(mask << shift)
                bits |= (rng.choice(pages) & mask) << shift
                payload = bits.to_bytes(message.length, order)
        yield payload


@pytest.mark.parametrize("path", list_shared_files("dbc/cantools/*"))
def test_decode_message_equals_cantools_on_public_dbcs(path):
    try:
        reference = cantools.database.load_file(path, database_format="dbc")
    except cantools.database.errors.Error:
        pytest.skip("cantools rejects this file, so there is no reference")
    dbc = load_dbc(path)
    assert {m.name for m in dbc.messages.values()} <= {m.name for m in reference.messages}
    for message in dbc.messages.values():
        if message.length <= 64:
            assert_equals_cantools(message, list(generate_payloads(message, path.name, 40)))


@st.composite
def generate_messages(draw):
    length = draw(st.sampled_from(FD_LENGTHS[1:]))
    order = draw(st.sampled_from(["little_endian", "big_endian"]))
    signals = []

    def add_signals(bit, depth, multiplexer=None, pages=None):
        while bit < 8 * length and len(signals) < 25:
            free_bit_count = 8 * length - bit
            is_multiplexer = depth < 2 and free_bit_count > 3 and draw(st.integers(0, 4)) == 0
            is_float = not is_multiplexer and free_bit_count >= 64 and draw(st.integers(0, 4)) == 0
            sizes = (
                st.sampled_from([32, 64]) if is_float else st.integers(1, min(free_bit_count, 64))
            )
            size = 3 if is_multiplexer else draw(sizes)
            scales = st.sampled_from([(1, 0), (-2, 7), (0.01, -67.67), (1e9, 0)])
            scale, offset = (1, 0) if is_multiplexer else draw(scales)
            signal = Signal(
                f"s{len(signals)}",
                bit if order == "little_endian" else 8 * (bit // 8) + 7 - bit % 8,
                size,
                order,
                is_signed=not is_multiplexer and draw(st.booleans()),
                conversion=BaseConversion.factory(scale, offset, None, is_float),
                is_multiplexer=is_multiplexer,
                multiplexer_signal=multiplexer,
                multiplexer_ids=pages,
            )
            signals.append(signal)
            bit += size + draw(st.integers(0, 5))
            if is_multiplexer:
                for page_values in ([0], [1, 2, 5]):
                    add_signals(bit, depth + 1, signal.name, page_values)
                return

    add_signals(draw(st.integers(0, 7)), 0)
    return Message(1, "M", length, signals, is_fd=length > 8)


@settings(max_examples=250)
@given(generate_messages(), st.integers(0, 99))
def test_decode_message_equals_cantools_on_generated_messages(message, seed):
    assert_equals_cantools(message, list(generate_payloads(message, seed, 20)))


def test_decode_message_counts_and_skips_wrong_lengths():
    message = Message(1, "M", 2, [Signal("s", 0, 8)])
    decoded = decode_message(message, build_frames([b"\1", b"\2\0", b"\3\0\0"]), np.arange(3))
    assert decoded.wrong_length_count == 2
    assert decoded.groups[0].values["s"].tolist() == [2]


def test_decode_message_accepts_fd_padding():
    message = Message(1, "M", 10, [Signal("s", 72, 8)], is_fd=True)
    decoded = decode_message(message, build_frames([bytes(range(12))]), np.arange(1))
    assert math.isclose(decoded.groups[0].values["s"][0], 9)
