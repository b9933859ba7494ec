"""MDF files that are truncated or have invalid links."""

import struct

import asammdf
import can
import numpy as np
import pytest

import canfuse
from tests.support import get_shared_path, read_frames

_FIRST_LINK = 24
_DATA_LINK = _FIRST_LINK + 16  # Of a data group.


def write_uint64(content, offset, value):
    content[offset : offset + 8] = struct.pack("<Q", value)


@pytest.fixture
def log_path(tmp_path):
    with can.MF4Writer(tmp_path / "a.mf4", compression_level=0) as writer:
        for n in range(100):
            writer(can.Message(1.7e9 + n / 10, 0xAA, False, channel=0, data=[n] * 8))
    return tmp_path / "a.mf4"


def write_signal_file(path, time_s):
    with asammdf.MDF(version="4.10") as mdf:
        mdf.append([asammdf.Signal(np.arange(len(time_s)), np.array(time_s), name="speed_mps")])
        return mdf.save(path)


def test_truncated_file_with_leading_metadata_gives_its_frames(log_path):
    content, (all_rows, _) = bytearray(log_path.read_bytes()), read_frames(log_path)
    offset = content.find(b"##DT")
    records = content[offset : offset + struct.unpack_from("<Q", content, offset + 8)[0]]
    write_uint64(content, content.find(b"##DG") + _DATA_LINK, len(content))
    log_path.write_bytes(truncated := content + records[: len(records) // 2])
    rows, warnings = read_frames(log_path)
    assert (rows, log_path.read_bytes()) == (all_rows[:49], truncated)
    assert "is truncated" in warnings[0]


def test_frame_with_a_truncated_payload_is_skipped(tmp_path):
    path = get_shared_path("logs/canedge/2F6913DB_00000001.MF4")
    content, all_rows = bytearray(path.read_bytes()), set(read_frames(path)[0])
    content[:8], content[60:62], offset = b"MDF     ", bytes(2), content.find(b"##DT")
    write_uint64(content, offset + 8, len(content) - offset)
    for size in range(20_000, 20_036, 6):
        (tmp_path / "cut.mf4").write_bytes(content[:size])
        rows = read_frames(tmp_path / "cut.mf4")[0]
        assert len(rows) > 100
        assert set(rows) < all_rows


@pytest.mark.parametrize("block_id", [b"##DG", b"##CG", b"##CN", b"##FH", None])
def test_link_cycle_or_missing_metadata_raises(log_path, block_id):
    content = bytearray(log_path.read_bytes())
    if block_id:
        write_uint64(content, content.find(block_id) + _FIRST_LINK, content.find(block_id))
    log_path.write_bytes(content if block_id else content[: content.find(b"##CN")])
    with pytest.raises(canfuse.InputError, match="without its index"):
        canfuse.import_files("d", [log_path])


@pytest.mark.parametrize(
    ("signature", "flags", "missing_offset"), [(b"UnFinMF ", 0x14, 0), (b"MDF", 0, 10**6)]
)
def test_linked_data_lists_are_read_up_to_a_missing_block(
    log_path, signature, flags, missing_offset
):
    content, (all_rows, _) = bytearray(log_path.read_bytes()), read_frames(log_path)
    list_offset, data_list = len(content), struct.Struct("<4s4xQQQQB3xIQ")
    write_uint64(content, content.find(b"##DG") + _DATA_LINK, list_offset)
    for links in ((list_offset + data_list.size, content.find(b"##DT")), (0, missing_offset)):
        content += data_list.pack(b"##DL", data_list.size, 2, *links, 0, 1, 0)
    content[: len(signature)], content[60] = signature, flags
    log_path.write_bytes(content)
    assert read_frames(log_path)[0] == all_rows


def test_sample_with_a_corrupt_time_is_skipped(tmp_path):
    path = write_signal_file(tmp_path / "a.mf4", [0, 1, 2, 1e300])
    drive = canfuse.import_files("d", [path]).drive
    assert drive.signal("speed_mps").values.tolist() == [0, 1, 2]
    assert "1 sample(s) with an invalid timestamp" in drive.catalog.warnings[0]


def test_asammdf_failure_prints_nothing(tmp_path, capsys):
    path = write_signal_file(tmp_path / "a.mf4", [0.0, 1.0])
    content = bytearray(path.read_bytes())
    write_uint64(content, content.rfind(b"##CN") + _FIRST_LINK + 16, 0)  # Its name.
    path.write_bytes(content)
    with pytest.raises(canfuse.InputError, match="damaged"):
        canfuse.import_files("d", [path])
    assert capsys.readouterr() == ("", "")
