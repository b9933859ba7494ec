from itertools import islice

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import canfuse
from canfuse.playback.frame_source import FrameSource
from tests.support import write_clip

FRAME_BYTES = 64 * 48 * 3 // 2


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    directory = tmp_path_factory.mktemp("frames")
    path = write_clip(directory / "clip.mp4", range(60))
    return canfuse.import_files(directory / "drive", [path]).drive.clips[0]


@settings(max_examples=30)
@given(st.integers(0, 40), st.lists(st.tuples(st.integers(0, 59), st.integers(0, 25)), max_size=8))
def test_frames_are_exact_after_any_interrupted_prefetch(clip, capacity, requests):
    source = FrameSource()
    source.cache_bytes = capacity * FRAME_BYTES
    for frame_index, prefetch_count in requests:
        assert source.read_frame(clip, frame_index).frame.pts == clip.index.pts[frame_index]
        list(islice(source.prefetch_frames(clip, 59 - frame_index), prefetch_count))
    assert sum(source.is_cached(clip, index) for index in range(60)) <= max(capacity, 1)
    source.close()


def test_prefetch_caches_both_sides_of_a_frame(clip):
    source = FrameSource()
    source.cache_bytes = 30 * FRAME_BYTES
    list(source.prefetch_frames(clip, 33))
    assert all(source.is_cached(clip, index) for index in range(23, 44))
    source.close()
