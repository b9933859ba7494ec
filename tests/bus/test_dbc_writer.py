from dataclasses import replace

import cantools
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from canfuse.bus.dbc import load_dbc
from canfuse.bus.dbc_writer import format_dbc, patch_dbc
from canfuse.bus.specs import MessageSpec, SignalSpec
from canfuse.drive.decoding.buses import BusBinding
from canfuse.errors import InputError
from canfuse.exploration.editor import DbcEditor
from canfuse.logs.frames import EXTENDED, MessageKey

SIGNALS = st.builds(
    SignalSpec,
    name=st.from_regex(r"[A-Z][a-z0-9]{1,12}", fullmatch=True),
    start_bit=st.integers(0, 440),
    length=st.integers(1, 64),
    byte_order=st.sampled_from(("little_endian", "big_endian")),
    is_signed=st.booleans(),
    scale=st.floats(1e-9, 1e9),
    offset=st.floats(-1e9, 1e9),
    unit=st.sampled_from(("", "°/s", "m;s")),
    value_names=st.dictionaries(st.integers(0, 1), st.sampled_from(("On", 'a "b"', "x; y"))),
)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(SIGNALS, SIGNALS)
def test_written_and_patched_signals_read_back(first, second):
    def parse_signals(text):
        (message,) = cantools.database.load_string(text, "dbc").messages
        return tuple(map(SignalSpec.from_layout, message.signals))

    message = MessageSpec(0x1234 | EXTENDED, "M", 64, (first,))
    assert parse_signals(text := format_dbc([message])) == (first,)
    edited = replace(message, signals=(replace(second, source_name=first.name),))
    assert parse_signals(patch_dbc(text, [(message, edited)])) == (second,)


def test_an_edit_leaves_the_other_bytes_of_a_malformed_dbc(tmp_path):
    content = (
        b'\xef\xbb\xbfBO_ 1 A: 8 X\r\n SG_ 0_BAD : 0|8@1+ (.5,0) [0|1] "" X\r\n'
        b' SG_ SHORT : 8|8@1+ (1,0) [0|9] "" X\r\n\r\nCM_ SG_ 1 SHORT "Gr\xf6\xdfe";\r\n'
        b'BA_ "SystemSignalLongSymbol" SG_ 1 SHORT "LONG_NAME";\r\nCM_ "no semicolon"\r\n'
    )
    (tmp_path / "a.dbc").write_bytes(content)
    editor = DbcEditor([BusBinding("can0", [dbc := load_dbc(tmp_path / "a.dbc")])])
    assert editor.encode_dbc("can0", dbc) == content
    message = editor.find_message(key := MessageKey("can0", 1))
    signals = (message.signals[0], replace(message.signals[1], name="NEW"))
    editor.set_message(key, replace(message, signals=signals))
    expected = content.replace(b'BA_ "SystemSignalLongSymbol" SG_ 1 SHORT "LONG_NAME";\r\n', b"")
    assert editor.encode_dbc("can0", dbc) == expected.replace(b"SHORT", b"NEW")


@pytest.mark.parametrize(
    "fields",
    [{"name": "1st"}, {"name": "BO_"}, {"start_bit": 60}, {"scale": 0}, {"unit": '" X\nBO_'}],
)
def test_a_signal_that_a_dbc_cannot_hold_is_refused(fields):
    with pytest.raises(InputError):
        format_dbc([MessageSpec(1, "M", 8, (replace(SignalSpec("S", 0, 8), **fields),))])
