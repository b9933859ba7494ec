import json
from dataclasses import replace

import cantools
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import canfuse
from canfuse.bus.specs import SignalSpec
from canfuse.drive.raw_frames import open_raw_frames
from canfuse.errors import InputError
from canfuse.exploration.bits import select_bits, set_byte_order
from canfuse.exploration.drives import (
    apply_dbc_edits,
    explore_bus,
    find_changed_bits,
    list_messages,
)
from canfuse.exploration.fields import parse_number, parse_value_names
from canfuse.exploration.live import WINDOW_S, LiveFrames
from canfuse.logs.frames import EXTENDED, MessageKey
from tests.exploration.logs import BRAKE_INTERVALS_S, DBC, PAGES, RAMP, START_S, import_log
from tests.support import run_canfuse

BITS = st.integers(0, 511)


def test_read_frames_keeps_payloads_and_sorts_across_logs(tmp_path):
    payload = bytes(range(12))
    (tmp_path / "a.log").write_text("(20.0) can0 123#0100\n(20.1) can0 123#\n(20.2) can0 123#R\n")
    (tmp_path / "b.log").write_text(
        f"(10.0) can0 123#AABBCC\n(10.1) can1 00000123##1{payload.hex()}\n"
    )
    canfuse.import_files(tmp_path / "drive", tmp_path / "a.log")
    drive = canfuse.import_files(tmp_path / "drive", tmp_path / "b.log").drive
    assert drive.read_frames().rows() == [
        (10.0, "can0", 0x123, False, False, b"\xaa\xbb\xcc"),
        (10.1, "can1", 0x123, True, True, payload),
        (20.0, "can0", 0x123, False, False, b"\x01\x00"),
        (20.1, "can0", 0x123, False, False, b""),
    ]
    assert drive.read_frames(0x123, bus="can0", start_s=15, end_s=20)["time_s"].to_list() == [20]
    assert list(open_raw_frames(drive.inputs))[1] == ("can1", 0x123 | EXTENDED)
    with pytest.raises(InputError, match="0x124"):
        drive.read_frames(0x124)


def test_messages_have_rate_changing_bytes_and_values_at_a_time(tmp_path):
    drive = import_log(tmp_path, has_dbc=True)
    ramp, switches, _ = list_messages(drive, START_S + 15.01)
    assert (ramp.name, ramp.frame_count, ramp.changing_bytes) == ("MOTION", 1200, [0, 1, 4, 5])
    assert (ramp.data, ramp.values) == ("012C00002C010000", {"SPEED": "3 km/h", "GEAR": "Park"})
    assert (switches.name, switches.length, switches.rate_hz) == ("", 2, pytest.approx(20))
    result = run_canfuse(
        "info", drive.directory, "--messages", "--changes", "--at", "+40", "--json"
    )
    fields = json.loads(result.stdout)
    assert fields["messages"][0]["values"]["SPEED"] == "8 km/h"
    assert (fields["changes"][0]["frame_id"], fields["changes"][0]["bit"]) == (0x202, 13)


def test_changes_rank_the_bit_that_follows_every_label_first(tmp_path):
    drive = import_log(tmp_path)
    for start_s, end_s in BRAKE_INTERVALS_S:
        canfuse.add_label(drive, "brake", START_S + start_s, START_S + end_s)
    changes = find_changed_bits(drive, tag="brake")
    brake = changes[0]
    assert (brake.frame_id, brake.bit, brake.change_count, brake.other_change_count) == (
        0x202,
        13,
        4,
        0,
    )
    assert not [change for change in changes if change.frame_id == 0x202 and change.bit < 4]
    with pytest.raises(InputError, match="outside"):
        find_changed_bits(drive, 5.0)


def test_multiplexed_pages_are_decoded_and_compared_separately(tmp_path):
    drive = import_log(tmp_path)
    assert PAGES not in [change.key for change in find_changed_bits(drive, START_S + 50)]
    explorer = explore_bus(drive)
    explorer.set_signal(PAGES, SignalSpec("PAGE", 0, 1, is_multiplexer=True))
    lamp = SignalSpec("LAMP", 10, 1, multiplexer_name="PAGE", multiplexer_values=(0,))
    explorer.set_signal(PAGES, lamp)
    assert explorer.decode_signal(PAGES, lamp).values.tolist() == [0] * 500 + [1] * 100
    explorer.editor.store_autosave(drive.directory)
    assert find_changed_bits(drive, START_S + 50)[0].signal == "MSG_303.LAMP"
    with pytest.raises(InputError, match="not a multiplexer"):
        explorer.remove_signal(PAGES, "PAGE")


def test_saved_dbc_keeps_comments_and_attributes_and_no_input_changes(tmp_path):
    drive = import_log(tmp_path, has_dbc=True)
    explorer = explore_bus(drive)
    speed = explorer.get_message(RAMP).signals[0]
    explorer.set_signal(RAMP, replace(speed, name="VELOCITY", unit="mph"), "SPEED")
    explorer.remove_signal(RAMP, "GEAR")
    explorer.set_signal(RAMP, SignalSpec("SPEED", 32, 16, value_names={1: 'A "b"'}))
    explorer.editor.save_dbc(tmp_path / "new.dbc", "can0")
    message = cantools.database.load_file(tmp_path / "new.dbc").get_message_by_name("MOTION")
    velocity, added = message.signals
    assert (message.comment, message.cycle_time) == ("Sent by the ABS", 50)
    assert (velocity.comment, velocity.raw_initial) == ("Mean of\nthe wheels", 7)
    assert (velocity.unit, velocity.maximum, velocity.receivers) == ("mph", 250, ["DASH"])
    assert (added.comment, added.raw_initial, added.choices) == (None, None, {1: 'A "b"'})
    assert message.signal_groups[0].signal_names == ["VELOCITY"]
    assert "// Written by hand." in (tmp_path / "new.dbc").read_text()

    with pytest.raises(InputError, match="already exists"):
        explorer.editor.save_dbc(tmp_path / "new.dbc", "can0")
    (tmp_path / "link.dbc").symlink_to(drive.directory / "raw/car.dbc")
    for path in (drive.directory / "raw/car.dbc", tmp_path / "link.dbc", tmp_path / "car.log"):
        with pytest.raises(InputError):
            explorer.editor.save_dbc(path, "can0", overwrite=True)

    drive = apply_dbc_edits(drive, explorer)
    assert drive.signal("MOTION.SPEED").values.tolist() == list(range(1200))
    assert [entry.file for entry in drive.manifest.dbcs] == ["raw/car-edited.dbc"]
    assert (drive.directory / "raw/car.dbc").read_text() == DBC


def test_autosaves_of_two_writers_are_merged(tmp_path):
    drive = import_log(tmp_path)
    for explorer, key in zip((explore_bus(drive), explore_bus(drive)), (RAMP, PAGES), strict=True):
        explorer.set_signal(key, SignalSpec("VALUE", 0, 8, value_names={3: "Three"}))
        explorer.editor.store_autosave(drive.directory)
    explorer = explore_bus(drive)
    assert list(explorer.editor.edits) == [RAMP, PAGES]
    assert explorer.get_message(RAMP).signals[0].value_names == {3: "Three"}
    apply_dbc_edits(drive, explorer)
    assert not explore_bus(canfuse.open_drive(drive)).editor.edits


def test_live_frames_keep_a_bounded_window(tmp_path):
    frames, live = explore_bus(import_log(tmp_path)).frames[RAMP], LiveFrames()
    for index in range(4):
        live.add_frames(replace(frames, time_s=frames.time_s + 60 * index))
    assert np.ptp(live[MessageKey(*RAMP)].time_s) == pytest.approx(WINDOW_S, abs=0.1)
    assert (live[RAMP].data[-1200:] == frames.data).all()


@settings(max_examples=100, derandomize=True, deadline=None)
@given(BITS, BITS)
def test_a_drag_runs_from_msb_to_lsb(first_bit, last_bit):
    signal = select_bits(SignalSpec("A", 0, 1), first_bit, last_bit)
    bits = signal.bits
    assert bits[0] == first_bit or first_bit // 8 == last_bit // 8
    assert last_bit in (bits[0], bits[-1]) or signal.length == 64
    other_order = "big_endian" if signal.byte_order == "little_endian" else "little_endian"
    assert {bit // 8 for bit in set_byte_order(signal, other_order).bits} == {
        bit // 8 for bit in bits
    }


def test_typed_fields_accept_common_spellings_and_reject_ambiguous_ones():
    assert parse_value_names(" 0: Off, hard ,0x10 = On; ") == {0: "Off, hard", 16: "On"}
    assert parse_number(" 1/128", "scale") == 1 / 128
    with pytest.raises(InputError, match="scale '1,000'"):
        parse_number("1,000", "scale")
