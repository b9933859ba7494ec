"""GPU decoding is used only where it gives the CPU's pixels. NVDEC is simulated on the CPU."""

import av
import numpy as np
import pytest

from canfuse.video import gpu_decoding, reader
from canfuse.video.container import open_video, scan_video
from tests.support import write_clip


@pytest.fixture
def clip(tmp_path, monkeypatch):
    monkeypatch.setattr(gpu_decoding, "_has_cuda_device", lambda: True)
    monkeypatch.setattr(reader, "open_video", lambda path, _hwaccel: open_video(path))
    path = write_clip(tmp_path / "clip.mp4", range(12))
    return path, scan_video(path)


def replace_gpu_frames(monkeypatch, convert):
    decode_frames = reader.VideoReader._decode_frames
    monkeypatch.setattr(
        reader.VideoReader,
        "_decode_frames",
        lambda self: map(convert, decode_frames(self)) if self._on_gpu else decode_frames(self),
    )


def test_nv12_frames_pass_the_check(clip, monkeypatch):
    replace_gpu_frames(monkeypatch, lambda frame: frame.reformat(format="nv12"))
    calls = []
    assert gpu_decoding.try_on_gpu(*clip, lambda: calls.append("decoded"))
    assert calls == ["decoded"]


def test_different_pixels_fail_the_check(clip, monkeypatch):
    def blacken_frame(frame):
        black = av.VideoFrame.from_ndarray(np.zeros((48, 64, 3), np.uint8))
        black.pts = frame.pts
        return black

    replace_gpu_frames(monkeypatch, blacken_frame)
    assert not gpu_decoding.try_on_gpu(*clip, pytest.fail)


def test_decoder_error_falls_back_and_releases_its_session(clip):
    def raise_decoder_error():
        raise av.error.MemoryError(12, "Cannot allocate memory")

    assert not any(gpu_decoding.try_on_gpu(*clip, raise_decoder_error) for _ in range(3))
    assert gpu_decoding.try_on_gpu(*clip, lambda: None)
