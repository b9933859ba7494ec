from collections import Counter
from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import canfuse
from canfuse.drive.decoding.parsed_log import load_parsed_logs
from canfuse.logs.frame_blocks import iter_coalesced_blocks
from canfuse.logs.frames import ERROR, EXTENDED, FD, FD_LENGTHS, REMOTE, build_frames
from canfuse.logs.source import LogSource

SOURCE = LogSource(Path("can.log"))
ROWS = st.tuples(
    st.sampled_from([0, 1, 10]),
    st.sampled_from([0, 0x25, 0x7FF, EXTENDED | 0x25, EXTENDED | 0x1FFFFFFF]),
    st.sampled_from([0, 0, FD, REMOTE, ERROR]),
    st.sampled_from(FD_LENGTHS),
)


def build_block(rows):
    channel, can_id, flags, length = np.array(rows).T
    data = np.full((len(rows), 64), 0xAB, np.uint8)
    return build_frames(SOURCE, np.arange(len(rows)) / 10, channel, can_id, flags, length, data)


def list_frames(blocks):
    return [
        (time_s, frames.buses[bus], can_id, flags, length, data.tobytes().rstrip(b"\0"))
        for frames in blocks
        for time_s, bus, can_id, flags, length, data in zip(
            *(frames.time_s, frames.bus, frames.can_id, frames.flags, frames.length, frames.data),
            strict=True,
        )
    ]


@given(st.lists(st.lists(ROWS, min_size=1, max_size=6), max_size=6), st.integers(1, 400))
def test_coalescing_preserves_every_frame(block_rows, min_bytes):
    blocks = list(map(build_block, block_rows))
    coalesced = list(iter_coalesced_blocks(SOURCE, blocks, min_bytes))
    assert list_frames(coalesced) == list_frames(blocks)
    assert all(frames.data.size >= min_bytes for frames in coalesced[:-1])
    assert all(payload == b"\xab" * length for *_, length, payload in list_frames(coalesced))


@given(st.lists(ROWS, min_size=1, max_size=30))
def test_message_index_groups_the_data_frames_in_file_order(rows):
    frames, expected = build_block(rows), {}
    lengths = Counter()
    for row, (channel, can_id, flags, length) in enumerate(rows):
        if not flags & (REMOTE | ERROR):
            expected.setdefault((f"can{channel}", can_id), []).append(row)
            lengths[(f"can{channel}", can_id), length] += 1
    assert {key: indices.tolist() for key, indices in frames.group_by_message()} == expected
    assert {(key, length): count for key, length, count in frames.count_lengths()} == lengths


def test_parsed_log_reads_rows_across_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr("canfuse.logs.readers.text._NUMPY_BLOCK_BYTES", 500)
    monkeypatch.setattr(iter_coalesced_blocks, "__defaults__", (240,))
    path = tmp_path / "can.log"
    path.write_text("".join(f"({row / 100:.6f}) can0 {row:03X}#11\n" for row in range(200)))
    (log,) = load_parsed_logs(canfuse.import_files("d", path).drive.inputs, canfuse.Progress())
    parts = list(log.iter_rows(35, 150))
    assert len(parts) > 2
    assert np.concatenate([frames.can_id for frames in parts]).tolist() == list(range(35, 150))
    assert sum(len(list(frames.group_by_message())) for frames in log.iter_blocks()) == 200
