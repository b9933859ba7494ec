"""Frame tables in any dialect, headers in mid-file, grouped numbers, states and encodings."""

import asammdf
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import canfuse
from canfuse.hints import Option, list_controls
from canfuse.logs.encoding import decode_text
from canfuse.logs.formats import detect_format
from canfuse.logs.frames import EXTENDED, FD, FD_LENGTHS
from canfuse.logs.source import LogSource
from canfuse.logs.tables.reader import read_table
from tests.support import read_frames


def write_file(tmp_path, text, name="log.csv", encoding="utf-8"):
    (path := tmp_path / name).write_bytes(text.encode(encoding))
    return path


def read_columns(path):
    return {column.name: column for column in read_table(LogSource(path), {}).columns}


@pytest.mark.parametrize(
    ("header", "template"),
    [
        ("Time;ID;Len;D0;D1;D2;D3;Period", "{};0x1A0;3;0A;FF;10;;0.5"),
        ("Time;ID;Len;D0;D1;D2;D3;Period", "{};1A0;3;A;FF;10;0;0,5"),
        ("B0,B1,B2,B3,DLC,CAN ID,Timestamp", "0x0A,0xFF,0x10,0x00,3,01A0,{}"),
        ("Time,D2,D1,ID,D0,Len", "{},10,FF,1A0,0A,3"),
        ("Timestamp\tIdentifier\tPayload", "{}\t1A0\t0A FF 10"),
        ("time_s,id_dec,dlc,data,comment", "{},416,3,0aff10,none"),
        ("Time (s),Arbitration ID (hex),Data", "{},1A0,0A-FF-10"),
    ],
)
def test_a_table_of_frames_is_read_as_frames(tmp_path, header, template):
    text = "\n".join([header, *(template.format(n / 2) for n in range(5)), ""])
    frames, warnings = read_frames(write_file(tmp_path, text))
    assert frames == [(n / 2, "can0", 0x1A0, 0, b"\x0a\xff\x10") for n in range(5)]
    assert not warnings


@pytest.mark.parametrize(
    ("header", "template", "message"),
    [
        ("Time,ID,DLC,D0,D1,D2,D3", "{},416,4,10,255,16,0", "id 416 in line 2 may be"),
        ("Time,ID,Data", "{},416,0A FF 10", "id 416 in line 2 may be"),
    ],
)
def test_ambiguous_frame_table_raises(tmp_path, header, template, message):
    text = "\n".join([header, *(template.format(n / 2) for n in range(5)), ""])
    with pytest.raises(canfuse.InputError, match=message):
        canfuse.import_files("d", [write_file(tmp_path, text)])


@pytest.mark.parametrize(
    ("header", "template"),
    [
        ("Time,ID,Data", '{},0x1A0,"[10, 255, 16]"'),
        ("Time,Kennung,Nutzdaten", "{},1A0,0A FF 10"),
        ("Time,Kennung,w,x,y", "{},1A0,0A,FF,10"),
        ("Time,ID,Data", "00:00:0{},1A0,0A FF 10"),
    ],
)
def test_frame_table_in_an_inferred_dialect(tmp_path, header, template):
    text = "\n".join([header, *(template.format(n / 2) for n in range(5)), ""])
    frames, _ = read_frames(write_file(tmp_path, text))
    assert frames == [(n / 2, "can0", 0x1A0, 0, b"\x0a\xff\x10") for n in range(5)]


@pytest.mark.parametrize(
    "text",
    [
        "time,id,x,y,length,width\n0.5,7,10,2,4,2\n",
        "time,id,length,message\n0.5,7,10,door open\n",
        "time,d1,d2,d3,d4\n0.5,10,11,12,13\n",
        "time,id,data\n0.5,7,12.5\n",
        "time,id,data\n0.5,7,10\n",
        "time,id,speed,device\n0.5,7,12.5,0a1b2c3d4e5f\n",
        "time,speed,gear,mode,a,b\n0.5,12,D,E,1,0\n",
    ],
)
def test_signal_table_is_not_detected_as_frames(tmp_path, text):
    assert detect_format(LogSource(write_file(tmp_path, text))) == "table"


@pytest.mark.parametrize("format_dlc", ["{code:X}", "{code}", "{length}", "{length:X}"])
def test_asc_fd_lengths_in_classic_lines(tmp_path, format_dlc):
    lines = [
        f"0.{code:02} 1 7B Rx d {format_dlc.format(code=code, length=length)}{' 5A' * length}\n"
        for code, length in enumerate(FD_LENGTHS)
    ]
    frames, _ = read_frames(
        write_file(tmp_path, "".join([*lines, f"1.0 1 7B Rx d F{' 5A' * 8}\n"]))
    )
    expected = [(FD * (length > 8), b"Z" * length) for length in (*FD_LENGTHS, 8)]
    assert [frame[3:] for frame in frames] == expected


def test_asc_message_names_resolve_to_ids(tmp_path):
    lines = [
        f"0.1 1 {name} Rx d 1 00  Length = 1 BitCount = 60 ID = {stated_id}\n"
        for name, stated_id in (("Engine_1", "256"), ("ACC", "300"), ("EEC1", "217056510x"))
    ]
    frames, _ = read_frames(write_file(tmp_path, "".join(lines)))
    assert [frame[2] for frame in frames] == [256, 300, 217056510 | EXTENDED]


def test_a_dlc_column_gives_the_length(tmp_path):
    text = "Time Stamp,ID,Bus,DLC,D1,D2,D3,D4,D5,D6,D7,D8\n0,7B,0,3,1,2,3,0,0,0,0,0\n"
    assert read_frames(write_file(tmp_path, text))[0][0][4] == b"\1\2\3"


def test_color_codes_are_not_part_of_a_bus_name(tmp_path):
    text = "\x1b[1m (1.000000)  \x1b[34mvcan1\x1b[0m  07B   [1]  5A\x1b[0m\n"
    assert read_frames(write_file(tmp_path, text)) == ([(1.0, "vcan1", 0x7B, 0, b"Z")], [])


@settings(max_examples=20)
@given(
    st.lists(st.lists(st.sampled_from("abcd"), min_size=1, unique=True), min_size=2, max_size=4),
    st.data(),
)
def test_mid_file_headers_apply_to_the_following_rows(tmp_path, sections, data):
    lines, expected = [], {}
    for index, names in enumerate(sections):
        header = data.draw(st.permutations(["Time (s)", *names])) if index else ["Time (s)", *names]
        lines.append(",".join(header))
        for time_s in range(3 * index, 3 * index + 3):
            lines.append(",".join(str(ord(name) if name in names else time_s) for name in header))
            for name in names:
                expected.setdefault(name, []).append((time_s, ord(name)))
    columns = read_columns(write_file(tmp_path, "\n".join([*lines, ""])))
    assert {
        name: [*zip(column.time_s, column.values, strict=True)] for name, column in columns.items()
    } == expected


def test_a_later_header_may_change_a_unit(tmp_path):
    text = "time_s,Speed (km/h)\n0,36\n1,36\ntime_s,Speed (m/s)\n2,10\n"
    np.testing.assert_allclose(read_columns(write_file(tmp_path, text))["Speed"].values, [36] * 3)


def test_rows_that_start_with_text_are_read_before_a_repeated_header(tmp_path):
    rows = [f"Mon,{n}.5,1,2\n" for n in range(6)]
    text = "".join(["Day,Time,a,b\n", *rows[:3], "Day,Time,a,b\n", *rows[3:]])
    assert len(read_columns(write_file(tmp_path, text))["a"].values) == 6


def test_each_value_may_have_its_own_time_column(tmp_path):
    text = "Time (s),a,Time (s),b\n0.1,1,0.3,5\n0.6,2,0.8,6\n,,1.3,7\n"
    columns = read_columns(write_file(tmp_path, text))
    assert {name: column.time_s.tolist() for name, column in columns.items()} == {
        "a": [0.1, 0.6],
        "b": [0.3, 0.8, 1.3],
    }


def test_vcds_names_are_below_its_header(tmp_path):
    text = (
        "Monday,01,July,2024,08:00:00\n\nMarker,TIME,Group 1 - Field 0,TIME,Group 1 - Field 1,,,\n"
        ",STAMP,Oil,STAMP,Vehicle Speed - (actual),,,\n,, °C,, km/h,,,\n"
        ",0.10,90,0.30,36.0,,,\n,0.60,91,0.80,72.0,,,\n"
    )
    drive = canfuse.import_files("d", [write_file(tmp_path, text, encoding="cp1252")]).drive
    speed = drive.signal("speed_mps")
    assert (speed.time_s.tolist(), speed.values.round(6).tolist()) == ([0.3, 0.8], [10, 20])
    assert drive.signal("Oil").unit == "°C"


def test_undecodable_bus_name_has_no_replacement_character(tmp_path):
    path = write_file(tmp_path, "(1.0) K\x81che 07B#5A\n", encoding="latin-1")
    frames, warnings = read_frames(path)
    assert frames == [(1.0, "K_che", 0x7B, 0, b"Z")]
    assert list_controls(warnings[0]) == [Option("encoding", "cp1252")]


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("Pressure", ["980", "995", "1.012"], [980, 995, 1012]),
        ("Engine (rpm)", ["1.250", "2.100", "2.300"], [1250, 2100, 2300]),
        ("Lambda", ["1", "1.012", "1.125"], [1, 1.012, 1.125]),
        ("Voltage", ["12.250", "12.100", "0.500"], [12.25, 12.1, 0.5]),
    ],
)
def test_points_group_thousands_only_on_evidence(tmp_path, name, cells, expected):
    text = f"time_s;{name}\n" + "".join(f"{n};{cell}\n" for n, cell in enumerate(cells))
    (column,) = read_columns(write_file(tmp_path, text)).values()
    assert column.values.tolist() == expected


@settings(max_examples=10)
@given(
    st.lists(
        st.lists(st.sampled_from(["P", "R", "N", "Eco"]), min_size=1, max_size=5),
        min_size=2,
        max_size=3,
    )
)
def test_a_state_has_one_code_across_files(tmp_path_factory, files):
    directory = tmp_path_factory.mktemp("states")
    paths = [
        write_file(
            directory,
            "time_s,Gear\n"
            + "".join(f"{100 * index + n},{name}\n" for n, name in enumerate(names)),
            f"{index}.csv",
        )
        for index, names in enumerate(files)
    ]
    gear = canfuse.import_files(directory / "d", paths).drive.signal("Gear")
    assert [gear.choices[code] for code in gear.values] == [
        name for names in files for name in names
    ]
    assert len(set(gear.choices.values())) == len(gear.choices)


def test_mf4_preserves_state_names_and_run_order(tmp_path):
    conversion = {"val_0": 0, "text_0": b"P", "val_1": 3, "text_1": b"D"}
    time_s, codes = np.tile(np.arange(4.0), 2), np.repeat([0, 3], 4)
    with asammdf.MDF(version="4.10") as mdf:
        mdf.append([asammdf.Signal(codes, time_s, name="Gear", conversion=conversion)])
        path = mdf.save(tmp_path / "a.mf4")
    gear = canfuse.import_files("d", [path]).drive.signal("Gear")
    assert "".join(gear.choices[code] for code in gear.values) == "PPPPDDDD"


def test_an_apostrophe_marks_a_state_named_like_a_number(tmp_path):
    text = "time_s,Gear\n0,P\n1,'1\n2,'2\n3,'2\n4,'-\n"
    gear = read_columns(write_file(tmp_path, text))["Gear"]
    assert [gear.choices[code] for code in gear.values] == ["P", "1", "2", "2", "-"]


@pytest.mark.parametrize(("encoding", "name"), [("gbk", "水温"), ("big5", "水溫")])
def test_too_few_characters_need_the_encoding_option(tmp_path, encoding, name):
    path = write_file(tmp_path, f"time_s,{name} (°C)\n0,1\n1,2\n", encoding=encoding)
    with pytest.raises(canfuse.InputError) as caught:
        canfuse.import_files("d", [path])
    assert "encoding" in [control.name for control in list_controls(caught.value)]
    assert canfuse.import_files("d", [path], encoding=encoding).drive.signal(name).unit == "°C"


def test_undecodable_state_name_raises(tmp_path):
    path = write_file(tmp_path, "time_s,Gang\n0,vor\n1,后退\n", encoding="gbk")
    with pytest.raises(canfuse.InputError, match="line 3 is not valid UTF-8"):
        read_columns(path)


@given(
    st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff")),
    st.sampled_from([None, "cp1252", "gbk", "utf-16"]),
)
def test_valid_utf8_is_always_read_as_utf8(text, encoding):
    assert decode_text(text.encode(), encoding) == text


def test_an_invalid_byte_is_reported_with_its_line():
    with pytest.raises(canfuse.InputError, match=r"line 2 .*0xB0") as caught:
        decode_text(b"a\n\xb0C", None)
    assert Option("encoding", "cp1252") in caught.value.hint.parts
    assert decode_text(b"a\n\xb0C", "cp1252") == "a\n°C"
