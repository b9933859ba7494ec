import random

import numpy as np
import pytest

import canfuse
from canfuse.video.container import scan_video
from canfuse.video.reader import VideoReader
from tests.support import run_ffmpeg

# Each frame's brightness encodes its index.
NUMBERED_SOURCE = ("-f", "lavfi", "-i", "color=s=64x48:r=25:d=2,geq=lum=20+4*N:cb=128:cr=128")
H264 = ("-c:v", "libx264", "-g", "12", "-bf", "2", "-qp", "4", "-sc_threshold", "0")


def decode_frame_index(frame):
    return round((frame.to_grey(64, 48).mean() * 219 / 255 - 4) / 4)


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("b-frames.mp4", H264),
        ("late start.ts", H264),
        ("-a:b.mkv", H264),
        ("hevc.mp4", ("-c:v", "libx265", "-x265-params", "keyint=12:qp=4:log-level=none")),
        ("mjpeg.avi", ("-c:v", "mjpeg", "-q:v", "1")),
        ("h264.avi", ("-c:v", "libx264", "-g", "12", "-bf", "0", "-qp", "4")),
        ("b-frames.avi", H264),
        ("mpeg4.avi", ("-c:v", "mpeg4", "-g", "12", "-bf", "2", "-q:v", "1")),
    ],
)
def test_reader_returns_exact_frames_in_any_order(tmp_path, name, codec):
    run_ffmpeg(*NUMBERED_SOURCE, *codec, tmp_path / name)
    index = scan_video(tmp_path / name)
    np.testing.assert_allclose(index.time_s, np.arange(50) / 25, atol=1e-6)
    frame_indices = [*range(50), *random.Random(0).sample(range(50), 50)]
    with VideoReader(tmp_path / name, index) as reader:
        assert [
            decode_frame_index(frame) for frame in reader.iter_frames(frame_indices)
        ] == frame_indices


def test_scan_video_preserves_variable_frame_times(tmp_path):
    drop_options = ("-vf", "select='not(between(n,10,19))'", "-fps_mode", "passthrough")
    run_ffmpeg(*NUMBERED_SOURCE, *drop_options, *H264, tmp_path / "v.mp4")
    index = scan_video(tmp_path / "v.mp4")
    with VideoReader(tmp_path / "v.mp4", index) as reader:
        assert (index.time_s[10], decode_frame_index(reader.read(10))) == (pytest.approx(0.8), 20)
    assert index.period_s == pytest.approx(0.04)


def test_scan_video_excludes_frames_hidden_by_an_edit_list(tmp_path):
    run_ffmpeg(*NUMBERED_SOURCE, *H264, tmp_path / "whole.mp4")
    run_ffmpeg("-ss", "0.2", "-i", tmp_path / "whole.mp4", "-c", "copy", tmp_path / "cut.mp4")
    index = scan_video(tmp_path / "cut.mp4")
    with VideoReader(tmp_path / "cut.mp4", index) as reader:
        assert len(index) == 45
        assert [decode_frame_index(reader.read(frame_index)) for frame_index in (0, 30, 1)] == [
            5,
            35,
            6,
        ]


def test_reader_rotates_like_ffmpeg(tmp_path):
    original, rotated, upright = (
        tmp_path / f"{name}.mp4" for name in ("plain", "turned", "upright")
    )
    run_ffmpeg("-f", "lavfi", "-i", "testsrc=s=64x48:d=0.2", "-pix_fmt", "yuv420p", original)
    data = bytearray(original.read_bytes())
    offset = data.index(b"tkhd") + 44
    data[offset : offset + 20] = np.array([0, 1 << 16, 0, -1 << 16, 0], ">i4").tobytes()
    rotated.write_bytes(data)
    run_ffmpeg("-i", rotated, "-qp", "0", upright)
    images = []
    for path in (rotated, upright):
        index = scan_video(path)
        assert (index.width, index.height) == (48, 64)
        with VideoReader(path, index) as reader:
            images.append(reader.read(0).to_grey(48, 64).astype(int))
    assert np.abs(images[0] - images[1]).max() <= 2


def test_scan_video_rejects_a_playlist(tmp_path):
    run_ffmpeg(*NUMBERED_SOURCE, *H264, tmp_path / "other.mp4")
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(canfuse.InputError, match="cannot be read as video"):
        scan_video(tmp_path / "list.mp4")
