"""Logs that resemble another dialect are read exactly or refused."""

import random

import pytest

import canfuse
from canfuse.logs.formats import detect_format
from canfuse.logs.frames import EXTENDED
from canfuse.logs.source import LogSource
from tests.logs.test_text_frames import (
    IDS,
    assert_frames_equal,
    format_log,
    generate_frames,
    write_log,
)
from tests.support import read_frames

MAY_4_2024_S = 1_714_780_800


def generate_long_log(ids=IDS):
    """Return frames that span more than one second."""
    return generate_frames(random.Random(3), 500, ids)


def format_ticks(frames, tick_us, header="", separator=" "):
    rows = (
        (str(int(time_us // tick_us)), f"0x{can_id:X}", data.hex(" "))
        for time_us, can_id, data in frames
    )
    return header + "".join(separator.join(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("header", "template", "origin_s"),
    [
        ("", "{sec} {milli} {id:X} {len} {hex}", 0),
        ("", "{sec},{milli:03},{id:X},{len},{commas}", 0),
        ("", "{sec}:{milli:03}000 0x{id:X} {hex}", 0),
        ("", "{clock} {milli} {id:X} [{len}] {hex}", 0),
        ("", "2024-05-04 {clock},{milli:03},{id:X},{packed}", MAY_4_2024_S),
        ("", "2024-05-04, {clock}.{milli:03} {id:X} {hex}", MAY_4_2024_S),
        ("sec,usec,id,data\n", "{sec},{milli}000,{id:X},{packed}", 0),
        ("time,millis,id,dlc,data\n", "{sec},{milli},{id:X},{len},{hex}", 0),
        ("Date;Time;ID;Data\n", "2024-05-04;{clock}.{milli:03};{id:X};{hex}", MAY_4_2024_S),
        ("Datum;Zeit;ms;Kennung;Inhalt\n", "2024-05-04;{clock};{milli};{id:X};{hex}", MAY_4_2024_S),
    ],
)
def test_split_time_is_joined(tmp_path, header, template, origin_s):
    expected = generate_long_log()
    actual, _ = read_frames(write_log(tmp_path, format_log(template, expected, header)))
    assert_frames_equal(actual, expected, origin_s)


def test_microseconds_complete_milliseconds(tmp_path):
    rng = random.Random(4)
    expected = [(time_us + rng.randrange(1000), *rest) for time_us, *rest in generate_long_log()]
    lines = [f"{us // 1000},{us % 1000},{can_id:X},{data.hex()}\n" for us, can_id, data in expected]
    actual, _ = read_frames(write_log(tmp_path, "time_ms,micros,id,data\n" + "".join(lines)))
    assert_frames_equal(actual, expected)


def test_binary_fraction_is_refused(tmp_path):
    lines = [
        f"{us // 10**6} {us % 10**6 * 65536 // 10**6} {can_id:X} {data.hex(' ')}\n"
        for us, can_id, data in generate_long_log()
    ]
    with pytest.raises(canfuse.InputError, match=r"column 2 .* unknown unit"):
        read_frames(write_log(tmp_path, "".join(lines)))


def test_ascending_decimal_ids_are_not_a_fraction(tmp_path):
    expected = [
        (20_000 * cycle, can_id, b"\x1a\x6f\0\x2b")
        for cycle in range(1, 20)
        for can_id in (170, 416, 985)
    ]
    actual, _ = read_frames(write_log(tmp_path, format_log("{ms} {id} {len} {hex}", expected)))
    assert_frames_equal(actual, expected)


@pytest.mark.parametrize("ids", [IDS[:1], IDS, range(0x1A0, 0x1AA)])
@pytest.mark.parametrize("tick_us", [100, 10])
def test_unusual_tick_must_be_stated(tmp_path, ids, tick_us):
    frames = generate_frames(random.Random(3), ids=ids)
    path = write_log(tmp_path, format_ticks(frames, tick_us))
    with pytest.raises(canfuse.InputError, match=r"unit of the time.*100us"):
        canfuse.import_files(tmp_path / "refused", [path])
    drive = canfuse.import_files(tmp_path / "d", [path], units={"log.txt": f"{tick_us}us"}).drive
    ((start_s, end_s),) = drive.catalog.spans_s.values()
    assert end_s - start_s == pytest.approx((frames[-1][0] - frames[0][0]) / 1e6)


def generate_cyclic_frames(periods_ms, duration_ms=3000, first_id=0x1A0):
    return sorted(
        (1000 * time_ms + 250 * index, first_id + index, b"\x1a\x6f\0\x2b")
        for index, period_ms in enumerate(periods_ms)
        for time_ms in range(5000, 5000 + duration_ms, period_ms)
    )


POWERTRAIN_PERIODS_MS = (10, 20, 50, 100, 100, 100, 200, 500, 1000, 1000)
BODY_PERIODS_MS = (100, 100, 100, 100, 200, 200, 200, 500, 1000, 1000)


@pytest.mark.parametrize("tick_us", [1000, 1])
def test_ms_and_us_of_a_full_bus_are_inferred(tmp_path, tick_us):
    path = write_log(tmp_path, format_ticks(generate_cyclic_frames(POWERTRAIN_PERIODS_MS), tick_us))
    ((start_s, end_s),) = canfuse.import_files("d", path).drive.catalog.spans_s.values()
    assert (start_s, end_s) == pytest.approx((5, 7.99))


@pytest.mark.parametrize(
    ("periods_ms", "first_id", "tick_us"),
    [
        (BODY_PERIODS_MS, 0x1A0, 10_000),
        (BODY_PERIODS_MS, 0x1A0, 10),
        (POWERTRAIN_PERIODS_MS, 0x1A0, 2),
        (POWERTRAIN_PERIODS_MS, 0x1A0, 1e6 / 1024),
        ((20,), 0x1A0, 1e6 / 32768),
        ((200,), 0x7E8, 10_000),
        ((100,), 0x7E8, 10),
    ],
)
def test_tick_that_resembles_ms_or_us_must_be_stated(tmp_path, periods_ms, first_id, tick_us):
    frames = generate_cyclic_frames(periods_ms, first_id=first_id)
    with pytest.raises(canfuse.InputError, match="unit of the time"):
        canfuse.import_files("d", write_log(tmp_path, format_ticks(frames, tick_us)))


@pytest.mark.parametrize("name", ["Time (100us)", "time_100us", "Time [0.1 ms]", "Zeit 100 us"])
def test_header_states_unusual_tick(tmp_path, name):
    expected = generate_frames(random.Random(3))
    text = format_ticks(expected, 100, f"{name},ID,Data\n", ",")
    assert_frames_equal(read_frames(write_log(tmp_path, text))[0], expected)


def test_stored_log_needs_no_confirmed_unit(tmp_path):
    expected = generate_cyclic_frames(POWERTRAIN_PERIODS_MS[:5] * 2, 200)
    path = write_log(tmp_path, format_ticks(expected, 1))
    with pytest.raises(canfuse.InputError, match="unit of the time"):
        canfuse.import_files("d", path)
    assert_frames_equal(read_frames(path)[0], expected)


def test_grouped_milliseconds_must_be_stated(tmp_path):
    text = format_log("{s:.3f}ms 0x{id:X} {hex}", generate_frames(random.Random(1)))
    with pytest.raises(canfuse.InputError, match="unit of the time"):
        canfuse.import_files("d", write_log(tmp_path, text))


def test_poll_in_milliseconds_is_read(tmp_path):
    expected = [(100_000 * n, 0x7E8, b"\3\x41\x0d\x2b\0\0\0\0") for n in range(1, 40)]
    assert_frames_equal(read_frames(write_log(tmp_path, format_ticks(expected, 1000)))[0], expected)


@pytest.mark.parametrize(
    ("header", "template"),
    [
        ("Inhalt,Anzahl,Kennung,Zeit\n", "{hex},{len},{id:X},{s:.3f}"),
        ("Données;Temps;Identifiant\n", "{packed};{s:.6f};{id:X}"),
        ("数据,标识,时刻\n", "{hex},{id},{s:.6f}"),
        ("Zeit,Inhalt,Kennung\n", "{s:.3f},{hex},{id:X}"),
        ("Hetki,Sisus,Tunnus\n", "{clock}.{milli:03},{packed},{id:X}"),
        ("a,b,c,d,e,f,g,h,Tunnus,Hetki\n", "{cells},{id:X},{s:.3f}"),
        ("Hetki,a,b,c,d,e,f,g,h,Tunnus\n", "{s:.3f},{cells},{id:X}"),
        ("Inhalt;Kennung;Zeit\n", "{decimal};{id:X};{s:.3f}"),
    ],
)
def test_table_with_leading_payload_is_read(tmp_path, header, template):
    expected = generate_frames(random.Random(1))
    actual, _ = read_frames(write_log(tmp_path, format_log(template, expected, header)))
    assert_frames_equal(actual, expected)


@pytest.mark.parametrize(
    "template", ["{s:.3f},{hex},{id}", "{s:.3f},{decimal},{id}", "{s:.3f},{colons},{id}"]
)
def test_unreadable_frame_table_is_not_a_signal_table(tmp_path, template):
    text = format_log(template, generate_frames(random.Random(1)), "Zeit,Inhalt,Nr\n")
    with pytest.raises(canfuse.InputError, match="raw CAN frames"):
        detect_format(LogSource(write_log(tmp_path, text)))


def test_table_with_leading_device_address_stays_a_table(tmp_path):
    rows = "".join(f"AA:1B:2C:3D:4E:5F,{n / 10},{800 + n % 7}\n" for n in range(40))
    assert detect_format(LogSource(write_log(tmp_path, "device,time,rpm\n" + rows))) == "table"


@pytest.mark.parametrize(
    "template", ["({s:.6f}) can0 {id}#{packed}", " ({s:.6f})  can0  {id:3}   [{len}]  {hex}"]
)
def test_decimal_ids_in_candump_syntax(tmp_path, template):
    expected = generate_frames(random.Random(1))
    actual, _ = read_frames(write_log(tmp_path, format_log(template, expected)))
    assert_frames_equal(actual, expected)


@pytest.mark.parametrize(
    "ids",
    [(137, 164, 283, 342, 399, 426, 571, 658), (256, 288, 512), (208, 209, 210), (37, 48, 64, 256)],
)
def test_decimal_ids_below_800_in_candump_syntax_must_be_stated(tmp_path, ids):
    expected = generate_frames(random.Random(1), ids=ids)
    path = write_log(tmp_path, format_log("({s:.6f}) can0 {id:03}#{packed}", expected))
    with pytest.raises(canfuse.InputError, match=r"id:hex.*id:dec"):
        canfuse.import_files("refused", path)
    drive = canfuse.import_files("d", path, units={"log.txt": "id:dec"}).drive
    assert set(drive.read_frames()["frame_id"]) == set(ids)


def test_candump_ids_without_letters_stay_hexadecimal(tmp_path):
    expected = generate_frames(random.Random(1), ids=(0x25, 0x100, 0x545, 0x799))
    path = write_log(tmp_path, format_log("({s:.6f}) can0 {id:03X}#{packed}", expected))
    assert detect_format(LogSource(path)) == "candump"
    assert_frames_equal(read_frames(path)[0], expected)


def test_usbcan_log_keeps_channels_and_id_widths(tmp_path):
    expected = generate_frames(random.Random(1))
    template = '{n},="{clock}.{milli:03}",ch1,0x{id:X},数据帧,标准帧,0x0{len},x| {hex}'
    *lines, last_line = format_log(template, expected).splitlines(keepends=True)
    text = "".join(lines) + last_line.replace("ch1", "ch2").replace("标准帧", "扩展帧")
    actual, _ = read_frames(write_log(tmp_path, text))
    assert_frames_equal(actual, expected)
    assert {(bus, can_id & EXTENDED) for _, bus, can_id, *_ in actual[:-1]} == {("can1", 0)}
    assert (actual[-1][1], actual[-1][2] & EXTENDED) == ("can2", EXTENDED)
