"""A trimmed video holds no frame outside its range, even with edit lists ignored."""

import subprocess

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcap.reader import make_reader
from mcap_protobuf.decoder import DecoderFactory

import canfuse
from canfuse.export.video.remux import _compute_timestamps
from tests.support import run_ffmpeg

FRAME_COUNT, BIT_COUNT, HEIGHT = 50, 6, 64
GOP = "keyint=10:min-keyint=10:scenecut=0:b-adapt=0"
X265 = f"{GOP}:log-level=none:pools=none"
ENCODERS = {
    "h264": ("mp4", "libx264", "-x264-params", f"{GOP}:bframes=0", "-profile:v", "baseline"),
    "h264_b_frames": ("mp4", "libx264", "-x264-params", f"{GOP}:bframes=3"),
    "h264_open_gop": ("mp4", "libx264", "-x264-params", f"{GOP}:bframes=3:open-gop=1"),
    "h264_ts": ("ts", "libx264", "-x264-params", f"{GOP}:bframes=3"),
    "h264_avi": ("avi", "libx264", "-x264-params", f"{GOP}:bframes=3"),
    "hevc_b_frames": ("mp4", "libx265", "-x265-params", f"{X265}:bframes=3:open-gop=0"),
    "hevc_open_gop": ("mkv", "libx265", "-x265-params", f"{X265}:bframes=3:open-gop=1"),
    "mpeg4": ("mp4", "mpeg4", "-g", 10, "-bf", 2),
    "vp9": ("webm", "libvpx-vp9", "-g", 10),
    "mjpeg": ("avi", "mjpeg"),
}


def import_numbered_clip(directory, encoder):
    """Import a 10 fps clip whose frames show their index as vertical binary stripes."""
    suffix, *options = ENCODERS[encoder]
    bits = np.arange(FRAME_COUNT)[:, None] >> np.arange(BIT_COUNT) & 1
    frames = np.repeat(np.repeat(40 + 170 * bits[:, None], 16, axis=2), HEIGHT, axis=1)
    (raw_path := directory / "frames.raw").write_bytes(frames.astype(np.uint8).tobytes())
    raw_format = f"-f rawvideo -pix_fmt gray -s {16 * BIT_COUNT}x{HEIGHT} -r 10".split()
    pixel_format = "yuvj420p" if encoder == "mjpeg" else "yuv420p"
    path = directory / f"clip.{suffix}"
    run_ffmpeg(*raw_format, "-i", raw_path, "-pix_fmt", pixel_format, "-c:v", *options, path)
    return canfuse.import_files("numbered", [path]).drive


def read_frame_index(gray):
    return int((gray[HEIGHT // 2, 8::16] > 128) @ (1 << np.arange(BIT_COUNT)))


def decode_with_ffmpeg(*paths, input_options=("-ignore_editlist", "1")):
    """Return the frame indices of each file. One process decodes all, since it starts slowly."""
    command, raw_paths = ["ffmpeg", "-v", "error"], [path.with_suffix(".gray") for path in paths]
    for path in paths:
        command += [*input_options, "-i", path]
    for index, raw_path in enumerate(raw_paths):
        command += [
            "-map",
            str(index),
            "-vsync",
            "0",
            "-pix_fmt",
            "gray",
            "-f",
            "rawvideo",
            raw_path,
        ]
    assert not subprocess.run(command, capture_output=True, check=True).stderr
    videos = [np.fromfile(path, np.uint8).reshape(-1, HEIGHT, 16 * BIT_COUNT) for path in raw_paths]
    return [[read_frame_index(frame) for frame in frames] for frames in videos]


def export_frames(drive, path, first, last):
    range_s = {"start_s": first / 10 - 0.05, "end_s": last / 10 + 0.05}
    return canfuse.export_drive(drive, path, **range_s)


@pytest.mark.parametrize("encoder", ENCODERS)
def test_copy_holds_exactly_the_frames_in_range(tmp_path, encoder):
    drive = import_numbered_clip(tmp_path, encoder)
    ranges = ((13, 36), (0, 25), (10, 29), (23, 23), (0, 49))
    results = [export_frames(drive, tmp_path / f"{a}-{b}.mp4", a, b) for a, b in ranges]
    decoded = decode_with_ffmpeg(*(result.file for result in results))
    assert decoded == [list(range(first, last + 1)) for first, last in ranges]
    for result, expected in zip(results, decoded, strict=True):
        with av.open(str(result.file)) as container:
            assert container.streams.video[0].frames == result.count == len(expected)
            frames = list(container.decode(video=0))
        assert [read_frame_index(f.to_ndarray(format="gray")) for f in frames] == expected
        assert [f.time for f in frames] == pytest.approx(np.arange(len(expected)) / 10, abs=1e-3)


@pytest.mark.parametrize("encoder", ["h264_b_frames", "hevc_b_frames"])
def test_complete_gops_are_copied_and_the_copy_can_be_trimmed_again(tmp_path, encoder):
    drive = import_numbered_clip(tmp_path, encoder)
    path = export_frames(drive, tmp_path / "first.mp4", 3, 46).file
    with av.open(str(drive.clips[0].path)) as source:
        packets = [bytes(packet) for packet in source.demux()]
    assert all(packet[-12:] in path.read_bytes() for packet in packets[10:40])
    # One sample description for each encoder, for players that ignore in-band parameter sets.
    assert path.read_bytes().count(b"avcC" if "h264" in encoder else b"hvcC") >= 2
    assert decode_with_ffmpeg(path, input_options=("-ss", "2")) == [list(range(23, 47))]
    reimported = canfuse.import_files("reimported", [path]).drive
    second_path = export_frames(reimported, tmp_path / "second.mp4", 2, 42).file
    assert decode_with_ffmpeg(second_path) == [list(range(5, 46))]


def test_frames_hidden_by_the_edit_list_of_the_source_are_not_copied(tmp_path):
    source_path = import_numbered_clip(tmp_path, "h264_b_frames").clips[0].path
    run_ffmpeg("-ss", 1.5, "-i", source_path, "-c", "copy", tmp_path / "cut.mp4")
    drive = canfuse.import_files("cut", [tmp_path / "cut.mp4"]).drive
    path = canfuse.export_drive(drive, tmp_path / "out.mp4").file
    assert decode_with_ffmpeg(path) == [list(range(15, 50))]


def test_mcap_video_holds_exactly_the_frames_in_range(tmp_path):
    drive = import_numbered_clip(tmp_path, "hevc_open_gop")
    canfuse.pin_clip(drive, 0.0)
    path = export_frames(canfuse.open_drive(drive), tmp_path / "out.mcap", 13, 36).file
    decoder = av.CodecContext.create("h264", "r")
    with path.open("rb") as file:
        reader = make_reader(file, decoder_factories=[DecoderFactory()])
        messages = list(reader.iter_decoded_messages(["/camera/front"]))
    frames = [decoder.decode(av.Packet(message.decoded_message.data)) for message in messages]
    indices = [read_frame_index(frame.to_ndarray(format="gray")) for (frame,) in frames]
    assert indices == list(range(13, 37))


@given(st.permutations(range(12)))
def test_dts_increases_and_never_exceeds_pts(decoding_order):
    pts, dts = _compute_timestamps(np.array(decoding_order) / 30)
    assert pts.tolist() == [3000 * frame_index for frame_index in decoding_order]
    assert (np.diff(dts) > 0).all()
    assert (dts <= pts).all()
