"""Text frame logs in inferred dialects are read exactly or refused, and tables are left alone."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import canfuse
from canfuse.logs.formats import FORMATS, detect_format
from canfuse.logs.frames import EXTENDED, FD, REMOTE
from canfuse.logs.source import LogSource
from tests.support import get_shared_path, read_frames

IDS = (0x0AA, 0x1A0, 0x25, 0x4B0, 0x7E8, 0x3D9, 0x100, 0x545)


def generate_frames(rng, frame_count=60, ids=IDS, lengths=(8, 8, 8, 6, 3)):
    """Return (microseconds, id, payload) of ids that repeat about every 20 ms."""
    length_by_id = {can_id: rng.choice(lengths) for can_id in ids} | {ids[0]: max(lengths)}
    time_us, frames = rng.randrange(1_000, 40_000) * 1000, []
    for index in range(frame_count):
        time_us += 1000 * rng.randint(10 // len(ids) + 1, 30 // len(ids) + 1)
        can_id = ids[index % len(ids)]
        data = bytes(rng.choice((0, rng.randrange(256))) for _ in range(length_by_id[can_id]))
        frames.append((time_us, can_id, data))
    return frames


def format_log(template, frames, header=""):
    lines = []
    for index, (time_us, can_id, data) in enumerate(frames):
        whole_s, ms = divmod(time_us // 1000, 1000)
        fields = {
            "n": index + 1,
            "s": time_us / 1e6,
            "ms": time_us // 1000,
            "us": time_us,
            "sec": whole_s,
            "milli": ms,
            "clock": f"00:{whole_s // 60:02}:{whole_s % 60:02}",
            "id": can_id,
            "len": len(data),
            "packed": data.hex(),
            "hex": data.hex(" ").upper(),
            "colons": data.hex(":"),
            "commas": data.hex(",").upper(),
            "cells": ",".join([*(f"{byte:02X}" for byte in data), *[""] * (8 - len(data))]),
            "padded": data.ljust(8, b"\0").hex(" "),
            "prefixed": " ".join(f"0x{byte:02X}" for byte in data),
            "semicolons": ";".join(f"0x{byte:02X}" for byte in data.ljust(8, b"\0")),
            "short": " ".join(f"{byte:X}" for byte in data),
            "decimal": "".join(f"{byte:4}" for byte in data),
            "decimals": ",".join(map(str, data)),
            "list": list(data),
            "ascii": "".join(chr(byte) if 32 <= byte < 127 else "." for byte in data),
        }
        lines.append(template.format(**fields))
    return header + "\n".join(lines) + "\n"


def write_log(tmp_path, text):
    (path := tmp_path / "log.txt").write_text(text, "utf-8")
    return path


def assert_frames_equal(actual, expected, origin_s=0):
    assert [(can_id & ~EXTENDED, data) for _, _, can_id, _, data in actual] == [
        (can_id, data) for _, can_id, data in expected
    ]
    assert [frame[0] - origin_s for frame in actual] == pytest.approx(
        [frame[0] / 1e6 for frame in expected], abs=1e-5
    )


KVASER = "Chn Identifier Flg   DLC  D0...1...2...3...4...5...6..D7       Time     Dir\n"
CLX000 = '# Time: 19700101T000000\n# Time and date separator: "T"\n'
SPY = "Line,Abs Time(Sec),Status,Tx,Description,Network,Arb ID,Xtd,B1,B2,B3,B4,B5,B6,B7,B8,Value\n"
DIALECTS = [
    (KVASER, " 0    {id:08X}         {len}  {hex:32}  {s:.6f} R"),
    (KVASER, " 0    {id:8}         {len} {decimal:32}  {s:.6f} R"),
    ("1.000 CXX OVMS 123\n", "{s:.3f} R11 {id:03X} {hex}"),
    ("//---\nMicrochip Technology Inc.\n//---\n", "{ms};RX;0x{id:X};{len};{semicolons}"),
    ("", "{s:.4f};RX;0x{id:X};{len};{semicolons};"),
    (
        "@ TEXT @ 2 @ 64 @\n",
        "{sec},{milli:03}\t1\t0004\t{id:03X}\t{len}\t{hex}\t00000000\t{ascii}\t",
    ),
    (
        "Time   ID     DLC Data                    Comment\n",
        "{sec},{milli:03} {id:03X} {len} {hex} ",
    ),
    (
        "***BUSMASTER Ver 3.2.2***\n***HEX***\n",
        "{clock}:{milli:03}0 Rx 1 0x{id:03X} s {len} {hex} ",
    ),
    ("***BUSMASTER Ver 3.2.2***\n***DEC***\n", "{clock}:{milli} Rx 1 {id} s {len} {decimal} "),
    (
        CLX000 + "Timestamp;Lost;Type;ID;Length;Data\n",
        "{clock}{milli:03};0;0;{id:x};{len};{packed}",
    ),
    (
        '"No.","Time","Source","Destination","Protocol","Length","Info"\n',
        '"{n}","{s:.6f}","","","CAN","16","STD: 0x{id:08x}   {hex}"',
    ),
    ("", "  {n} {s:.6f} -> CAN 16 STD: 0x{id:08x} {hex}"),
    ("", " ({s:.6f})  can0  {id:3X}   [{len}]  {hex}"),
    ("", "{ms} can0 {id:X} [{len}] {hex}   '{ascii}'"),
    ("MCP2515 Initialized!\n", "{ms} Standard ID: 0x{id:03X}       DLC: {len}  Data: {prefixed}"),
    ("CAN init ok at 500 kbps\n", "{clock}.{milli:03} -> {id:X} {len} {short} "),
    ("", "{clock}.{milli:03}: {id:04x}: {hex}"),
    ("", "1970-01-01 {clock}.{milli:03} RX {id:03X}#{packed}"),
    ("", "Timestamp: {s:15.6f}    ID: {id:04x}    S Rx      DL:  {len}    {hex}     Channel: can0"),
    ("", "I ({ms}) twai: ID=0x{id:x} RTR=0 len={len} data={colons}"),
    ("", '{{"t": {us}, "id": {id}, "data": "0x{packed}"}}'),
    ("", "{us},{id:X},{len},{commas}"),
    ("", "{s:.6f},{id:04x},{len},{commas},R"),
    ("", "{ms} {id:X} {len} {padded}"),
    ("", "ID: {id:X} Data: {hex} Time: {us}us"),
    ("millis,id,len,d0,d1,d2,d3,d4,d5,d6,d7\n", "{ms},{id},{len},{decimals}"),
    ("Time,ID,Data\n", '{s:.3f},0x{id:X},"{list}"'),
    ("Zeit;Kennung;Nutzdaten\n", "{sec},{milli:03};{id:X};{hex}"),
    (
        '"Time";"Identifier (hex)";"Format";"Data (hex)"\n',
        '"{clock}.{milli:03}";"{id:X}";"Std";"{hex} "',
    ),
    (SPY, "{n},{s:.6f},67371008,F,HS CAN ${id:X},HS CAN,{id:X},F,{cells},"),
    ("", "[{s:12.6f}] <{id:X}> ({len}) {hex}"),
]


@pytest.mark.parametrize(("header", "template"), DIALECTS)
def test_dialect_is_read_exactly(tmp_path, header, template):
    expected = generate_frames(random.Random(1))
    actual, warnings = read_frames(write_log(tmp_path, format_log(template, expected, header)))
    assert_frames_equal(actual, expected)
    assert not any("skipped" in warning for warning in warnings)


def generate_template(rng):
    separator = rng.choice([" ", " ", "  ", "\t", ",", ";", ", ", " | "])
    time = rng.choice(["{ms}", "{us}", "{s:.3f}", "({s:.6f})", "{clock}.{milli:03}", "t={ms}"])
    can_id = rng.choice(["{id:X}", "{id:03X}", "{id:08x}", "0x{id:X}", "ID: {id:03X}", "{id}"])
    data = rng.choice(
        ["hex", "short", "packed", "prefixed", "decimal", "colons", "commas", "decimals", "padded"]
    )
    fields = [can_id]
    if data == "padded" or rng.random() < 0.6:
        fields.append(rng.choice(["{len}", "[{len}]", "DLC: {len}"]))
    for extra in rng.sample(["Rx", "can0", "0", "{n}"], rng.randrange(3)):
        fields.insert(0, extra)
    if rng.random() < 0.15:
        return separator.join([*fields, f"{{{data}}}", time])
    fields.insert(rng.choice([0, 0, len(fields) - 1]), time)
    return separator.join([*fields, f"{{{data}}}"])


def read_random_log(directory, seed):
    """Return whether the log of `seed` was read. Fail if it was misread."""
    rng = random.Random(seed)
    ids = [rng.randrange(0x10, 0x800) for _ in range(rng.choice([1, 3, 8, 14]))]
    ids += [0x18FEF100] * (rng.random() < 0.2)
    expected = generate_frames(rng, 50, ids, rng.choice([(8,), (8, 8, 5, 2), (1, 4, 7, 8)]))
    path = write_log(directory, format_log(generate_template(rng), expected))
    try:
        if (name := detect_format(LogSource(path))) is None:
            return False
        assert name != "table"
        actual, _ = read_frames(path)
    except canfuse.InputError:
        return False
    assert_frames_equal(actual, expected)
    return True


@settings(max_examples=10)
@given(seed=st.integers(30, 10**6))
def test_random_dialect_is_read_exactly_or_refused(tmp_path_factory, seed):
    read_random_log(tmp_path_factory.getbasetemp(), seed)


def test_majority_of_random_dialects_is_read(tmp_path):
    assert sum(read_random_log(tmp_path, seed) for seed in range(30)) >= 22


def format_random_table(seed):
    rng = random.Random(seed)
    generators = [
        lambda row: f"{rng.uniform(0, 200):.2f}",
        lambda row: str(rng.randrange(256)),
        lambda row: str(rng.randrange(100)),
        lambda row: str(rng.randrange(800, 2000)),
        lambda row: str(rng.randrange(2)),
        lambda row: rng.choice("DDDEBPRN"),
        lambda row: f"{48.1 + row / 1e5:.6f}",
        lambda row: str(rng.choice([8, 4]) if row == 0 else 8),
    ]
    columns = rng.choices(generators, [rng.random() ** 3 for _ in generators], k=rng.randint(2, 12))
    names = rng.sample(
        [
            "speed",
            "rpm",
            "gear",
            "lat",
            "lon",
            "sats",
            "id",
            "temp",
            "load",
            "x",
            "y",
            "status",
            "length",
            "channel",
        ],
        len(columns),
    )
    time = rng.choice(["{0}", "{0}.5", "{0}000", "10:15:{0:02}", "2024-05-04 10:15:{0:02}"])
    separator = rng.choice(",;\t")
    rows = [[time.format(row), *(column(row) for column in columns)] for row in range(40)]
    return "".join(separator.join(row) + "\n" for row in [["time", *names], *rows])


@settings(max_examples=30, deadline=None, derandomize=True)
@given(seed=st.integers(0, 10**6))
def test_signal_table_is_never_frames(tmp_path_factory, seed):
    path = write_log(tmp_path_factory.getbasetemp(), format_random_table(seed))
    assert not FORMATS["text-frames"].detect(LogSource(path))


@pytest.mark.parametrize(
    ("template", "ids", "message", "setting"),
    [
        ("{ms} {id:X} {hex}", (0x100, 0x245), "id 100 in line 1 .*id:hex", "id:hex"),
        ("{ms} {id} {hex}", (0x100, 0x245), "id 256 in line 1 .*id:dec", "id:dec"),
        ("{ms} 1F{len} {id:X} {hex}", (0x1A0,), "column 2 or 3.*id:3", "id:3"),
    ],
)
def test_ambiguity_names_the_option_that_settles_it(tmp_path, template, ids, message, setting):
    expected = generate_frames(random.Random(2), ids=ids)
    path = write_log(tmp_path, format_log(template, expected))
    with pytest.raises(canfuse.InputError, match=message):
        canfuse.import_files(tmp_path / "refused", [path])
    drive = canfuse.import_files(tmp_path / "drive", [path], units={"log.txt": setting}).drive
    assert drive.catalog.can_frames == len(expected)


@pytest.mark.parametrize(
    ("template", "message", "setting", "duration_s"),
    [
        ("{0}000 0x1A0: 1A 6F 00 2B", "unit of the time", "us", 0.019),
        ("{0}000 0x1A0: 1A 6F 00 2B", "unit of the time", "ms", 19),
        ("ID: 0x1A0 DLC: 4 1A 6F 00 2B", "no timestamps", "10Hz", 1.9),
        ("{0}.250000 7E8 03 41 0D 2B", "data in line 1 may be column 4 or 3", "data:3", 19),
        ("04/05/2024 10:15:{0:02}.5 1A0 1A 6F 00 2B", "day first", "dmy", 19),
    ],
)
def test_stated_option_sets_the_duration(tmp_path, template, message, setting, duration_s):
    path = write_log(tmp_path, "".join(template.format(n) + "\n" for n in range(10, 30)))
    with pytest.raises(canfuse.InputError, match=message):
        canfuse.import_files(tmp_path / "refused", [path])
    drive = canfuse.import_files(tmp_path / "drive", [path], units={"log.txt": setting}).drive
    ((start_s, end_s),) = drive.catalog.spans_s.values()
    assert end_s - start_s == pytest.approx(duration_s)


def test_flags_buses_and_corrupt_lines(tmp_path):
    lines = [f"{1 + n / 100:.4f} can{n % 2} 1A0 8 00 11 22 33 44 55 66 7F" for n in range(40)]
    lines += [
        "2.0000 can0 1A0 X 2 00 1F",
        "2.1000 can0 1A0 4 RTR",
        "2.2000 can0 1A0 8 00 11 2",
        "2.3000 can0 1A0 8 00 11 22 3G 44 55 66 7F",
        "2.4000 can0 1A0 12" + " 5A" * 12,
    ]
    frames, warnings = read_frames(write_log(tmp_path, "\n".join(lines) + "\n"))
    assert [frame[1] for frame in frames[:2]] == ["can0", "can1"]
    assert [frame[2:] for frame in frames[40:]] == [
        (0x1A0 | EXTENDED, 0, b"\0\x1f"),
        (0x1A0, REMOTE, b""),
        (0x1A0, FD, b"\x5a" * 12),
    ]
    assert "1 time (s), 2 id (hexadecimal), 3 length, 4 data (hexadecimal)" in warnings[0]
    assert "2 lines are truncated" in warnings[1]


def test_corrupt_first_frame_is_reported(tmp_path):
    expected = generate_frames(random.Random(1))
    text = format_log("{ms} 0x{id:03X}: {hex}", expected).replace(" 0x0AA", " 0x?", 1)
    actual, warnings = read_frames(write_log(tmp_path, text))
    assert_frames_equal(actual, expected[1:])
    assert "line 1 is truncated" in warnings[1]


def test_real_busmaster_log_equals_its_savvycan_copy():
    actual, warnings = read_frames(get_shared_path("logs/other-tools/BusMasterLog.log"))
    expected, _ = read_frames(get_shared_path("logs/savvycan/GVRET_Log.csv"))
    assert [frame[2:] for frame in actual] == [frame[2:] for frame in expected]
    assert actual[-1][0] - actual[0][0] == pytest.approx(expected[-1][0] - expected[0][0], abs=0.01)
    assert not warnings
