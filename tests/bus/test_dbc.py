import re

import cantools
import numpy as np
import pytest

import canfuse
from canfuse.bus.dbc import describe_signal, load_dbc
from canfuse.bus.decode import decode_message
from tests.support import build_frames, get_shared_path, list_shared_files

MALFORMED_DBC = """VERSION ""
BO_ 4096 1ST: 8 X
 SG_ PAGE m : 0|8@1+ (1,0) [0|0] "" X
 SG_ 2ND m1 : 8|8@1+ (.5,-.5) [0|0] "km/h" X
 SG_ BROKEN : 8|8@ (1,0) [0|0] "" X
 SG_ OUTSIDE : 60|8@1+ (1,0) [0|0] "" X
 SG_ REAL m2 : 32|32@1- (1,0) [0|0] "" X
CM_ SG_ 4096 "no signal is named";
CM_ "It mentions
BO_ 5 NOT_A_MESSAGE: 8 X";
CM_ BO_ 4096 "never closed;
VAL_ 4096 GONE 0 "a";
VAL_ 4096 PAGE 1 "one; first" 2 "two"
SIG_VALTYPE_ 4096 REAL : 1;
"""


def collect_layouts(messages):
    return {
        (m.frame_id, m.name, m.length, s.name): (
            (s.start, s.length, s.byte_order, s.is_signed, s.is_float, s.scale, s.offset),
            (s.multiplexer_signal, s.multiplexer_ids),
            {raw: str(name) for raw, name in (s.choices or {}).items()},
        )
        for m in messages
        for s in m.signals
    }


@pytest.mark.parametrize(
    "path", [*list_shared_files("dbc/opendbc/*"), *list_shared_files("dbc/tesla/*")]
)
def test_load_dbc_keeps_every_signal_of_public_dbcs(path):
    dbc, text = load_dbc(path), path.read_text("utf-8", "replace").split("VECTOR__INDEPENDENT")
    dbc_text = "".join([text[0], *(part.partition("\n\n")[2] for part in text[1:])])
    missing_count = len(re.findall(r"^\s*SG_ \w+ ", dbc_text, re.MULTILINE)) - len(
        collect_layouts(dbc.messages.values())
    )
    assert missing_count == ("does not fit" in "".join(dbc.warnings))
    for message in dbc.messages.values():
        payload = bytes(message.length)
        groups = decode_message(message, build_frames([payload]), np.arange(1)).groups
        decoded = {name: values[0] for group in groups for name, values in group.values.items()}
        try:
            assert decoded == pytest.approx(message.decode(payload, decode_choices=False))
        except cantools.database.DecodeError as error:
            assert not decoded or "unpacking" in str(error)  # cantools cannot overlap signals.


def test_load_dbc_equals_cantools_on_valid_dbcs():
    for path in get_shared_path("dbc/cantools").iterdir():
        try:
            reference = cantools.database.load_file(path, database_format="dbc", encoding="utf-8")
        except cantools.database.errors.Error:
            continue
        assert collect_layouts(load_dbc(path).messages.values()) == collect_layouts(
            reference.messages
        ), path.name


def test_load_dbc_repairs_and_reports_only_malformed_statements(tmp_path):
    (tmp_path / "a.dbc").write_text(MALFORMED_DBC)
    dbc = load_dbc(tmp_path / "a.dbc")
    (message,) = dbc.messages.values()
    assert (message.name, message.frame_id, message.is_extended_frame) == ("_1ST", 4096, True)
    assert message.decode(b"\1\3" + bytes(6)) == {"PAGE": "one; first", "_2ND": 1}
    assert message.decode(b"\2\0\0\0\0\0\xc0\x3f") == {"PAGE": "two", "REAL": 1.5}
    for part in ("cannot be read (line 5)", "comment (line 8 and 1 more)", "OUTSIDE", "(line 12)"):
        assert part in dbc.warnings[0]


def test_describe_signal_converts_unsigned_keys_of_a_signed_signal():
    signal = cantools.database.can.Signal("s", 0, 8, is_signed=True)
    signal.choices = {128: "SNA", 1: "one"}
    assert describe_signal(signal)[2] == {-128: "SNA", 1: "one"}


def test_import_stores_transitive_dbc_imports(tmp_path):
    (input_directory := tmp_path / "inputs").mkdir()
    (input_directory / "car.dbc").write_text('CM_ "IMPORT _a.dbc";\nCM_ "IMPORT _gone.dbc";\n')
    (input_directory / "_a.dbc").write_text('CM_ "IMPORT _b.dbc";\nVAL_ 1 S 7 "seven";\n')
    (input_directory / "_b.dbc").write_text(
        'CM_ "IMPORT _a.dbc";\nBO_ 1 M: 1 X\n SG_ S : 0|8@1+ (1,0) [0|0] "" X'
    )
    (input_directory / "can.log").write_text("(0.0) can0 001#07\n")
    directory = canfuse.import_files("d", [input_directory]).drive.directory
    for path in (*input_directory.iterdir(), *directory.glob("cache/signals-*/*")):
        path.unlink()
    next(directory.glob("cache/signals-*")).rmdir()
    drive = canfuse.open_drive(directory)
    assert drive.signal("M.S").format_value_at(0) == "seven"
    assert "_gone.dbc" in " ".join(drive.catalog.warnings)


@pytest.mark.parametrize("format_name", ["kcd", "sym"])
def test_import_reads_kcd_and_sym(tmp_path, format_name):
    database = cantools.database.load_file(get_shared_path("dbc/cantools/motohawk.dbc"))
    (tmp_path / "car").write_text(getattr(database, f"as_{format_name}_string")())
    (tmp_path / "can.log").write_text("(0.0) can0 1F0#C006E00000000000\n")
    drive = canfuse.import_files("d", [tmp_path / "can.log", tmp_path / "car"]).drive
    assert drive.signal("Temperature").values.tolist() == [250.55]


def test_j1939_matches_by_pgn(tmp_path):
    log, dbc = (
        get_shared_path("logs/canedge/j1939_truck.MF4"),
        next(get_shared_path("logs/canedge").glob("CSS*")),
    )
    assert len(canfuse.import_files("truck", [log, dbc]).drive.signal("EEC1.EngineSpeed")) == 3993
    frames = ("18F00421#000000401F000000", "18F00421#000000FFFF000000", "18F00521#000000FF00000000")
    (tmp_path / "a.log").write_text("".join(f"(0.0) can0 {frame}\n" for frame in frames))
    drive = canfuse.import_files("d", [tmp_path / "a.log", dbc]).drive
    assert drive.signal("EEC1.EngineSpeed").drop_invalid().values.tolist() == [1000]
