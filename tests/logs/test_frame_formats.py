"""python-can is the reference wherever it reads a file correctly."""

import gzip
import random

import can
import numpy as np
import pytest

import canfuse
from canfuse.logs.frames import ERROR, EXTENDED, FD, REMOTE
from canfuse.logs.readers import blf
from tests.support import get_shared_path, list_shared_files, read_frames

SYNTHETIC_LOG_NAMES = (
    "relative_times.asc negative_times.asc candump_named.asc cut_last_line.log candump_ta.txt "
    "cabana.csv"
)


def assert_frames_equal(rows, messages):
    actual = sorted(
        (row[2], row[4], bool(row[3] & REMOTE), row[0]) for row in rows if not row[3] & ERROR
    )
    expected = sorted(
        (
            message.arbitration_id
            | EXTENDED * (message.is_extended_id or message.arbitration_id > 0x7FF),
            bytes(message.data),
            message.is_remote_frame,
            message.timestamp,
        )
        for message in messages
        if not message.is_error_frame
    )
    assert len(rows) == len(messages)
    assert [row[:3] for row in actual] == [row[:3] for row in expected]
    np.testing.assert_allclose(
        [row[3] for row in actual], [row[3] for row in expected], rtol=0, atol=1e-5
    )


def generate_messages(count, *, fd):
    rng = random.Random(count)
    for index in range(count):
        extended, is_fd = rng.random() < 0.3, fd and rng.random() < 0.3
        is_remote = fd and not is_fd and rng.random() < 0.1
        data = rng.randbytes(rng.choice([1, 12, 64]) if is_fd else rng.randrange(9))
        yield can.Message(
            timestamp=index / 8,
            arbitration_id=rng.getrandbits(29 if extended else 11),
            is_extended_id=extended,
            is_fd=is_fd,
            is_remote_frame=is_remote,
            data=b"LOBJ" * 2 if index % 50 == 9 and not is_remote else data * (not is_remote),
            channel=rng.randrange(2),
        )


def write_log(path, messages):
    with can.Logger(path) as writer:
        for message in messages:
            writer(message)
    return path


@pytest.mark.parametrize(
    "path",
    [
        *list_shared_files("logs/python-can/*"),
        *list_shared_files("logs/canedge/[02]*.MF4"),
        *list_shared_files("logs/other-tools/*.asc"),
    ],
)
def test_public_logs_match_python_can(path):
    original_bytes = path.read_bytes()
    rows, warnings = read_frames(path)
    assert (warnings, path.read_bytes()) == ([], original_bytes)
    if path.name == "single_frame.asc":  # python-can keeps eight of the 64 bytes that it wrote.
        assert [row[3:] for row in rows] == [(FD, bytes(range(64)))]
    else:
        assert_frames_equal(rows, list(can.LogReader(path)))


@pytest.mark.parametrize("suffix", ["asc", "blf", "csv", "trc", "mf4"])
def test_python_can_output_is_read_gzipped_under_any_name(tmp_path, suffix):
    path = write_log(
        tmp_path / f"a.{suffix}", generate_messages(300, fd=suffix in ("asc", "blf", "csv"))
    )
    (tmp_path / "b.txt").write_bytes(gzip.compress(path.read_bytes()))
    rows, warnings = read_frames(tmp_path / "b.txt")
    assert_frames_equal(rows, list(can.LogReader(path)))
    assert warnings == []


@pytest.mark.parametrize("suffix", ["asc", "blf", "csv", "trc"])
def test_truncation_never_gives_an_incorrect_frame(tmp_path, suffix):
    path = write_log(tmp_path / f"a.{suffix}", generate_messages(200, fd=False))
    content, (all_rows, _) = path.read_bytes(), read_frames(path)
    for size in range(len(content) // 2, len(content) // 2 + 70, 3):
        path.write_bytes(content[:size])
        rows, warnings = read_frames(path)
        assert 50 < len(rows) < 150
        assert rows == all_rows[: len(rows)]
        last_line = content[:size].rpartition(b"\n")[2].strip()
        assert warnings or not last_line or content[size:].lstrip(b" ")[:1] in b"\r\n"


def test_blf_is_read_across_blocks_and_past_corruption(tmp_path, monkeypatch):
    monkeypatch.setattr(blf, "BLOCK_BYTES", 1000)
    with can.BLFWriter(tmp_path / "a.blf", max_container_size=999) as writer:
        for message in (messages := list(generate_messages(400, fd=True))):
            writer(message)
    all_rows, _ = read_frames(tmp_path / "a.blf")
    assert_frames_equal(all_rows, messages)
    content = bytearray((tmp_path / "a.blf").read_bytes())
    content[3000:3600] = bytes(600)
    (tmp_path / "a.blf").write_bytes(content)
    rows, warnings = read_frames(tmp_path / "a.blf")
    assert set(all_rows[:20] + all_rows[-200:]) < set(rows) < set(all_rows)
    assert "corrupt at byte" in warnings[0]


@pytest.mark.parametrize("name", ["2F6913DB_00000001.MF4", "00000001-63BEF5CD.MF4"])
def test_truncated_canedge_file_gives_its_leading_frames(tmp_path, name):
    path = get_shared_path(f"logs/canedge/{name}")
    all_rows, warning_count = set(read_frames(path)[0]), 0
    for size in range(160_000, 160_036, 3):
        (tmp_path / "cut.MF4").write_bytes(path.read_bytes()[:size])
        rows, warnings = read_frames(tmp_path / "cut.MF4")
        assert len(rows) > 3000
        assert set(rows) < all_rows
        warning_count += f"truncated at byte {size:,}" in "".join(warnings)
    assert warning_count >= 11  # Truncation between two frames is undetectable.


@pytest.mark.parametrize("name", SYNTHETIC_LOG_NAMES.split())
def test_synthetic_logs_give_the_speed_ramp(name):
    drive = canfuse.import_files(
        "d", [get_shared_path(f"logs/made/{name}")], vehicle="toyota"
    ).drive
    speed = drive.signal("speed_mps")
    np.testing.assert_allclose(speed.values, np.arange(21), atol=1e-9)
    np.testing.assert_allclose(speed.time_s - speed.time_s[0], np.arange(21) / 2)


def test_savvycan_log_matches_its_candump_conversion():
    rows, warnings = read_frames(get_shared_path("logs/savvycan/GVRET_Log.csv"))
    candump_rows, _ = read_frames(get_shared_path("logs/savvycan/GVRET_Log_as_candump.log"))
    assert ([row[2:] for row in rows], warnings) == ([row[2:] for row in candump_rows], [])
    assert rows[0][0] == 166.064


@pytest.mark.parametrize(
    "text",
    [
        "Time Stamp,ID,Extended,Dir,Bus,LEN,D1,D2,D3\n1500000,000000AA,false,Rx,1,2,05,F0,00,\n",
        "My log\r\rTIME STAMP;ID;EXTENDED;BUS;LEN;D1;D2;D3\r;;;;\r1500000;AA;FALSE;1;2;5;F0;\r",
        '"time","addr","bus","data"\r\n"1,5","0xaa","1","0x05F0"\r\n',
        "time,addr,bus,data\n1.5,170,1,05f0\n",
        "Bus,MessageID,Message,MessageLength,Time\n1,0xaa,0x05f0,2,1.5\n",
        " (1.500000)  can1  RX - -  0AA   [2]  05 F0   '..'\n",
        " (1970-01-01 00:00:01.500000)  can1  0AA   [2]  05 F0\n",
        "base dec  timestamps absolute\n 1.5 1  170  Rx  d 2 5 240\n 1.6 1 170 TxRq d 2 5 240\n",
        ";$FILEVERSION=1.2\n 1) 1500.0 1 Rx 00AA 2 05 F0\n",
    ],
)
def test_format_variants_give_the_same_frame(tmp_path, text):
    (tmp_path / "log").write_bytes(text.encode())
    assert read_frames(tmp_path / "log") == ([(1.5, "can1", 0xAA, 0, b"\5\xf0")], [])


def test_candump_screen_accumulates_deltas_and_requires_timestamps(tmp_path):
    (tmp_path / "log").write_text(
        "".join(f" (000.{n}) can0 0AA [1] 00\n" for n in (0, 5, 25, 5, 25))
    )
    assert [row[0] for row in read_frames(tmp_path / "log")[0]] == [0, 0.5, 0.75, 1.25, 1.5]
    (tmp_path / "log").write_text("  can0  0AA   [1]  00\n")
    with pytest.raises(canfuse.InputError, match="no timestamps"):
        read_frames(tmp_path / "log")


def test_real_tesla_raw_log_needs_no_option():
    path = get_shared_path("logs/scan-my-tesla/RawLog 2025-03-03 00-13-18.txt")
    drive = canfuse.import_files("d", [path]).drive
    steering, speed = drive.signal("steering_deg"), drive.signal("speed_mps")
    lines = [line for line in path.read_text().split() if len(line) == 19 and line[:3] == "129"]
    raw = np.array([int.from_bytes(bytes.fromhex(line[7:11]), "little") for line in lines])
    np.testing.assert_allclose(steering.values, 819.2 - 0.1 * (raw & 0x3FFF), atol=1e-9)
    assert (len(speed), speed.rate_hz) == (4734, pytest.approx(50, rel=0.01))
    assert "estimated" in drive.catalog.warnings[0]


def test_split_log_files_form_one_drive(tmp_path):
    drive = canfuse.import_files(
        "edge", sorted(get_shared_path("logs/canedge").glob("0*.MF4"))
    ).drive
    assert (drive.catalog.can_frames, drive.catalog.buses) == (4024 + 3587, ["can1", "can2"])
    for part in range(2):  # The timestamps of each file start at zero.
        frames = (can.Message(1.7e9 + 5 * part + n, 0xB4, False, data=bytes(8)) for n in range(5))
        write_log(tmp_path / f"part{part}.asc", frames)
    drive = canfuse.import_files("d", sorted(tmp_path.glob("*.asc")), vehicle="toyota").drive
    assert drive.signal("speed_mps").time_s.tolist() == list(range(10))


@pytest.mark.parametrize(
    ("name", "frame_count"), [("BusMasterLog.log", 12974), ("CarBusAnalyzer.trc", 55)]
)
def test_logs_of_other_tools_import(name, frame_count):
    drive = canfuse.import_files("d", [get_shared_path(f"logs/other-tools/{name}")]).drive
    assert drive.catalog.can_frames == frame_count


def test_corrupt_log_in_a_directory_is_skipped_with_a_warning(tmp_path):
    (directory := tmp_path / "stick").mkdir()
    write_log(directory / "good.blf", generate_messages(9, fd=False))
    (directory / "cut.mf4").write_bytes(b"MDF     4.10    " + bytes(99))
    (directory / "none.csv").write_text("time,addr,bus,data\n")
    result = canfuse.import_files("d", [directory])
    assert [path.name for path in (result.drive.directory / "raw").iterdir()] == ["good.blf"]
    assert [warning.split()[1] for warning in result.warnings] == ["cut.mf4:", "none.csv"]


def test_milliseconds_with_grouped_thousands_are_not_read_as_fractions(tmp_path):
    rows = (f"{820_000 + 10 * index:,};1A0;2;0A FF".replace(",", ".") for index in range(200))
    (path := tmp_path / "frames.csv").write_text("\n".join(("millis;id;len;data", *rows, "")))
    with pytest.raises(canfuse.InputError, match="'millis' column"):
        canfuse.import_files("drive", path)
