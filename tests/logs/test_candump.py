import gzip

import can
import pytest
from hypothesis import given
from hypothesis import strategies as st

from canfuse.logs.frames import (
    BITRATE_SWITCH,
    ERROR,
    EXTENDED,
    FD,
    FD_LENGTHS,
    REMOTE,
    format_candump_line,
)
from tests.support import get_shared_path, read_frames

ids = st.integers(0, 0x7FF) | st.integers(EXTENDED, EXTENDED | 0x1FFFFFFF)
fd_payloads = st.sampled_from(FD_LENGTHS).flatmap(
    lambda size: st.binary(min_size=size, max_size=size)
)
bodies = (
    st.tuples(st.just(0), st.binary(max_size=8))
    | st.tuples(st.sampled_from([FD, FD | BITRATE_SWITCH]), fd_payloads)
    | st.just((REMOTE, b""))
)
times = st.integers(0, 2 * 10**15).map(lambda micros: micros / 1e6)
frames = st.builds(
    lambda time_s, bus, can_id, body: (time_s, bus, can_id, *body),
    times,
    st.sampled_from(["can0", "vcan12"]),
    ids,
    bodies,
)


@given(st.lists(frames, min_size=1, max_size=30))
def test_candump_lines_round_trip(tmp_path, expected_frames):
    path = tmp_path / "can.log"
    path.write_text("".join(format_candump_line(*frame) for frame in expected_frames))
    assert read_frames(path) == (expected_frames, [])


@given(st.lists(frames, min_size=2, max_size=6), st.integers(1, 25))
def test_truncation_never_gives_an_incorrect_frame(tmp_path, expected_frames, truncated_bytes):
    path = tmp_path / "can.log"
    path.write_text(
        "".join(format_candump_line(*frame) for frame in expected_frames)[:-truncated_bytes]
    )
    actual_frames, _ = read_frames(path)
    assert actual_frames == expected_frames[: len(actual_frames)]
    assert len(actual_frames) >= len(expected_frames) - 2


@pytest.mark.parametrize(("last_payload", "frame_count"), [("112233", 3), ("1122", 2)])
def test_unterminated_last_line_needs_the_length_of_its_id(tmp_path, last_payload, frame_count):
    path = tmp_path / "can.log"
    path.write_text(f"(1.0) can0 123#112233\n(1.1) can0 123#112233\n(1.2) can0 123#{last_payload}")
    actual_frames, warnings = read_frames(path)
    assert (len(actual_frames), len(warnings)) == (frame_count, 3 - frame_count)


def test_real_log_matches_python_can_across_block_boundaries(monkeypatch):
    path = get_shared_path("drives/rav4-highway/can.log")
    monkeypatch.setattr("canfuse.logs.readers.text._NUMPY_BLOCK_BYTES", 100_003)
    expected = [
        (message.timestamp, message.channel, message.arbitration_id, 0, bytes(message.data))
        for message in can.LogReader(path)
    ]
    assert read_frames(path) == (expected, [])


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff(1.5) can0 0AA#01ff\r\n\r\n",
        "  (1,500000)   can0\t0aa#01FF R \n",
        "(0001.500000) can0 0AA#01FF T\n",
    ],
)
def test_line_variants_give_the_same_frame(tmp_path, text):
    (tmp_path / "x").write_bytes(text.encode())
    assert read_frames(tmp_path / "x") == ([(1.5, "can0", 0xAA, 0, b"\x01\xff")], [])


@pytest.mark.parametrize(
    "invalid_line",
    [
        "(2.0) can0 0AA#1",
        "(2.0) can0 0AA#+1",
        "(nan) can0 0AA#01",
        "(2) can0 0AA#" + "00" * 9,
        "\0\0",
    ],
)
def test_invalid_line_is_reported_with_its_line_number(tmp_path, invalid_line):
    (tmp_path / "x").write_text(
        f"(1.0) can0 0AA#01\n{invalid_line}\n(3.0) can0 20000004#0004000000000000\n"
    )
    actual_frames, warnings = read_frames(tmp_path / "x")
    assert [(time_s, flags) for time_s, _, _, flags, _ in actual_frames] == [(1.0, 0), (3.0, ERROR)]
    assert "line 2 " in warnings[0]


def test_truncated_gzip_gives_its_leading_frames(tmp_path):
    text = "".join(
        format_candump_line(n, "can0", n % 2000, 0, n.to_bytes(8)) for n in range(20_000)
    )
    compressed = gzip.compress(text.encode())
    (tmp_path / "x").write_bytes(compressed[: len(compressed) // 2])
    actual_frames, warnings = read_frames(tmp_path / "x")
    assert len(actual_frames) > 9000
    assert all(data == int(time_s).to_bytes(8) for time_s, *_, data in actual_frames)
    assert any("gzip stream is truncated" in warning for warning in warnings)
