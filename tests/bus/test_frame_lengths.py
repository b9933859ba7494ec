"""Frames whose modal length differs from the DBC's, and OBD-II value lengths."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cantools.database.can import Message, Signal
from hypothesis import given, settings
from hypothesis import strategies as st

import canfuse
from canfuse.bus.dbc import Dbc
from canfuse.bus.decode import decode_message
from canfuse.bus.obd import get_decoded_pids, get_pid_lengths
from canfuse.drive.decoding.buses import BusBinding, decode_buses
from canfuse.drive.decoding.obd import ObdDecoder
from canfuse.drive.decoding.store import SignalStoreWriter, load_signal
from tests.support import build_frames, get_shared_path

# SAE J1979 mode 01: the PIDs by value length. The others up to 0x63 have one byte.
TWO_BYTE_PIDS = {0x02, 0x03, 0x0C, 0x10, *range(0x14, 0x1C), 0x1F, 0x21, 0x22, 0x23, 0x31, 0x32}
TWO_BYTE_PIDS |= {*range(0x3C, 0x40), 0x42, 0x43, 0x44, 0x4D, 0x4E, *range(0x53, 0x5A)}
TWO_BYTE_PIDS |= {0x5D, 0x5E, 0x63}
FOUR_BYTE_PIDS = {0x00, 0x01, 0x20, *range(0x24, 0x2C), *range(0x34, 0x3C), 0x40, 0x41, 0x4F, 0x50}
FOUR_BYTE_PIDS |= {0x60, 0x80, 0xA0, 0xA6, 0xC0}
PLAIN = Message(0, "M", 4, [Signal("first", 0, 8), Signal("last", 24, 8)])
PAGED = Message(
    0,
    "M",
    8,
    [
        Signal("page", 0, 8, is_multiplexer=True),
        Signal("short", 8, 8, multiplexer_signal="page", multiplexer_ids=[0]),
        Signal("both", 16, 8, multiplexer_signal="page", multiplexer_ids=[0, 1]),
        Signal("long", 56, 8, multiplexer_signal="page", multiplexer_ids=[1]),
    ],
)


def import_frames(tmp_path, frames, **options):
    lines = (f"({index / 50:.6f}) can0 {frame}\n" for index, frame in enumerate(frames))
    (tmp_path / "can.log").write_text("".join(lines))
    return canfuse.import_files("drive", [tmp_path / "can.log"], **options).drive


def count_samples(message, payloads, histograms=None):
    decoded = decode_message(message, build_frames(payloads), np.arange(len(payloads)), histograms)
    counts = {name: len(group.time_s) for group in decoded.groups for name in group.values}
    return counts, decoded.wrong_length_count


def test_pid_lengths_equal_sae_j1979():
    expected = dict.fromkeys(range(0x64), 1)
    expected |= dict.fromkeys(TWO_BYTE_PIDS, 2) | dict.fromkeys(FOUR_BYTE_PIDS, 4)
    assert get_pid_lengths() == expected


def test_obd_decodes_speed_after_every_pid(tmp_path):
    frames, lengths = [], get_pid_lengths()
    for pid in lengths.keys() - {0x0D}:
        reply = bytes([0x41, pid, *[0x0C] * lengths[pid], 0x0D, 72])
        if len(reply) < 8:
            frames.append(f"7E8#{len(reply):02X}{reply.hex()}")
        else:
            frames += [f"7E8#1008{reply[:6].hex()}", f"7E8#21{reply[6:].hex()}"]
    drive = import_frames(tmp_path, frames)
    np.testing.assert_allclose(drive.signal("speed_mps").values, [20] * (len(lengths) - 1))
    assert len(drive.signal("engine_rpm")) == 1
    assert sum("." in name for name in drive.signal_names) == len(get_decoded_pids())


def test_obd_decodes_the_shared_air_flow_log():
    drive = canfuse.import_files("drive", get_shared_path("cases/obd_air_flow.log")).drive
    np.testing.assert_allclose(drive.signal("AIR_FLOW").values, 2.68)
    np.testing.assert_allclose(drive.signal("speed_mps").values, 20)
    assert "engine_rpm" not in drive.signal_names


@pytest.mark.parametrize(
    ("make", "frame", "name", "expected"),
    [
        ("hyundai", "2B0#2C0100070000", "steering_deg", 30),
        ("hyundai", "220#63E47F0000FF0F", "accel_lat_mps2", 1),
        ("gm", "140#00000400", "blinker_left", 1),
        ("gm", "0C9#000FA0000000", "engine_rpm", 1000),
        ("toyota", "226#0000000020000000", "brake_pressed", 1),
        ("toyota", "245#0000640000", "accelerator_pct", 50),
        ("honda", "294#2000000000000000", "blinker_left", 1),
        ("honda", "294#4000000000000000", "blinker_right", 1),
    ],
)
def test_model_variants_decode_and_truncated_frames_do_not(tmp_path, make, frame, name, expected):
    drive = import_frames(tmp_path, [frame] * 9 + [frame[:-2]] + [frame] * 9, vehicle=make)
    np.testing.assert_allclose(drive.signal(name).values, [expected] * 18)
    assert "1 frame(s) have the wrong length" in drive.catalog.warnings[0]


@pytest.mark.parametrize(
    ("lengths", "expected"),
    [
        ([2] * 9, ({"first": 9}, 0)),
        ([5] * 9 + [4], ({"first": 9, "last": 9}, 1)),
        ([4] * 3 + [2] * 7, ({"first": 3, "last": 3}, 7)),  # Two messages share the id.
        ([2], ({}, 1)),
        ([1, 2, 3], ({}, 3)),
        ([0] * 5, ({}, 5)),
    ],
)
def test_decode_message_selects_valid_lengths(lengths, expected):
    assert count_samples(PLAIN, [bytes(length) for length in lengths]) == expected


def test_decode_message_validates_lengths_per_page():
    payloads = [b"\0\1\2"] * 5 + [b"\1" * 8] * 50 + [b"\0\1", b"\1\1\1", b""]
    assert count_samples(PAGED, payloads) == ({"page": 55, "short": 5, "both": 55, "long": 50}, 3)


@settings(max_examples=50, derandomize=True)
@given(st.integers(1, 8), st.lists(st.integers(0, 7), min_size=1, max_size=4))
def test_decode_message_rejects_a_batch_of_truncated_frames(length, truncated_lengths):
    histograms, payloads = {}, [bytes(min(n, length - 1)) for n in truncated_lengths]
    assert count_samples(PLAIN, [bytes(length)] * 30, histograms)[0]["first"] == 30
    assert count_samples(PLAIN, payloads, histograms) == ({}, len(payloads))


def test_decode_buses_merges_pages_across_blocks(tmp_path):
    blocks = [build_frames([b"\0\1\2"] * 5), build_frames([b"\0\1\2", b"\1" * 8] * 5)]
    binding = BusBinding("can0", [Dbc("paged", {0: PAGED})])
    with ThreadPoolExecutor(2) as executor:
        store = SignalStoreWriter(tmp_path, executor)
        decode_buses(blocks, [binding], ObdDecoder(store), store, canfuse.Progress())
    counts = {
        name: len(load_signal(tmp_path, name, info)) for name, info in binding.signals.items()
    }
    assert counts == {"M.page": 15, "M.short": 10, "M.both": 15, "M.long": 5}


def test_import_decodes_the_shared_short_page_log():
    log, dbc = get_shared_path("cases/mux_short_page.log"), get_shared_path("cases/mux_pages.dbc")
    drive = canfuse.import_files("drive", log, dbcs=dbc).drive
    np.testing.assert_allclose(
        drive.signal("PAGED.SPEED").values, np.linspace(0, 72, 21), atol=1e-9
    )
