"""The vectorized candump parser gives the general parser's frames, or declines the block."""

from dataclasses import astuple
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from canfuse.logs.readers import candump
from canfuse.logs.readers.candump_blocks import parse_regular_block
from canfuse.logs.source import LogSource

LINES = st.builds(
    "({}.{:06d}) {} {}#{}".format,
    st.sampled_from([1533226487, 1533226488, 4000000000]),
    st.integers(0, 999_999),
    st.sampled_from(["can0", "can1", "vcan10", "slcan0", "a"]),
    st.integers(0, 0xFFF).map("{:03X}".format) | st.integers(0, 0x1FFFFFFF).map("{:08x}".format),
    st.binary(max_size=8).map(bytes.hex),
)


@pytest.fixture(scope="module")
def log_path(tmp_path_factory):
    return tmp_path_factory.mktemp("candump") / "can.log"


def assert_matches_general_parser(frames, block, path):
    path.write_bytes(block)
    with patch.object(candump, "parse_regular_block", None):
        (expected,) = candump.read_candump_log(LogSource(path))
    for column, expected_column in zip(astuple(frames), astuple(expected), strict=True):
        np.testing.assert_array_equal(column, expected_column, strict=True)


@given(st.lists(LINES, min_size=1, max_size=12), st.sampled_from(["", " R", " T"]))
def test_regular_block_matches_the_general_parser(log_path, lines, direction):
    block = "".join(f"{line}{direction}\n" for line in lines).encode()
    assert_matches_general_parser(parse_regular_block(block), block, log_path)


@settings(max_examples=300)
@given(st.lists(LINES, min_size=2, max_size=4), st.data())
def test_corrupt_block_is_declined_or_matches_the_general_parser(log_path, lines, data):
    block = bytearray("".join(f"{line}\n" for line in lines).encode())
    offset = data.draw(st.integers(0, len(block) - 1))
    characters = data.draw(st.text("09:/aFgR#()., \t\n-", max_size=2))
    block[offset : offset + data.draw(st.integers(0, 2))] = characters.encode()
    if frames := parse_regular_block(bytes(block)):
        assert_matches_general_parser(frames, bytes(block), log_path)


@pytest.mark.parametrize(
    "line",
    [
        "(1533226487.000002) can0 123#R\n",
        "(1533226487.000002) can0 123##1AABB\n",
        "(1533226487.000002) can0 20000080#0000000000000000\n",
        "(1533226487.000002) can0 123#AABB",
        "(9999999999.000002) can0 123#AABB\n",
        "\n",
    ],
)
def test_block_with_another_kind_of_line_is_declined(line):
    assert parse_regular_block(f"(1533226487.000001) can0 123#AA\n{line}".encode()) is None
