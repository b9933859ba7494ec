import http.server
import threading
import time
from contextlib import contextmanager, suppress
from itertools import pairwise
from typing import override

import av
import can
import numpy as np
import pytest

import canfuse
from canfuse.recording.camera import writer
from canfuse.recording.camera.sources import redact_camera_spec
from canfuse.recording.remote import Recording
from tests.recording.rig import make_video, run_recorder, wait_until
from tests.support import read_stored_files

BUS = "virtual:quiet"


def decode_images(path):
    with av.open(path) as container:
        return [frame.to_ndarray(format="gray") for frame in container.decode(video=0)]


def record_video_file(path):
    with run_recorder(BUS, camera=str(path)) as run:
        wait_until(lambda: run.status.camera.frames and not run.status.camera.is_live)
    return run, canfuse.open_drive(run.directory)


@pytest.mark.parametrize(
    "name, options",
    [
        ("reordered.mp4", ("-g", 10, "-bf", 2)),
        ("stream.ts", ("-c:v", "libx264", "-g", 10)),
        ("webcam.avi", ("-c:v", "mjpeg")),
    ],
)
def test_compressed_stream_is_copied(tmp_path, name, options):
    source = make_video(tmp_path / name, *options)
    run, drive = record_video_file(source)
    (clip,) = drive.clips
    assert np.array_equal(decode_images(clip.path), decode_images(source))
    assert clip.index.time_s == pytest.approx(np.arange(30) / 20, abs=0.001)
    assert (clip.entry.sync.method, clip.entry.sync.start_s) == ("recorded", clip.entry.captured_s)
    assert run.result.duration_s > 1.2  # In real time, and not as fast as it can be read.
    with clip.open() as reader:
        assert reader.read(25).frame.pts == clip.index.pts[25]


def test_late_subscriber_needs_no_new_keyframe(tmp_path):
    source = make_video(tmp_path / "one-keyframe.mp4", "-g", 999, "-bf", 0, seconds=20)
    with run_recorder(BUS, camera=str(source)) as run:
        wait_until(lambda: run.status.camera.frames > 3)
        client = Recording(run.directory)
        assert wait_until(lambda: client.status() and client.picture()).rgb.shape == (120, 160, 3)


def test_raw_frames_are_encoded_and_split_into_clips(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "MAX_CLIP_BYTES", 20_000)
    source = make_video(tmp_path / "raw.nut", "-c:v", "rawvideo", "-pix_fmt", "yuyv422")
    run, drive = record_video_file(source)
    assert len(drive.clips) > 1
    assert len(drive.timeline) + run.result.dropped == 30
    frame_indices = (drive.timeline.time_s - drive.timeline.time_s[0]) * 20
    assert frame_indices == pytest.approx(np.rint(frame_indices), abs=0.03)
    assert np.abs(decode_images(drive.clips[0].path)[0] - 1.0 * decode_images(source)[0]).mean() < 4


def test_blocked_encoder_drops_video_but_no_can_frames(tmp_path, monkeypatch):
    release, write = threading.Event(), writer.ClipWriter.write
    monkeypatch.setattr(writer.ClipWriter, "write", lambda *args: release.wait() and write(*args))
    source = make_video(tmp_path / "raw.nut", "-c:v", "rawvideo")
    with can.Bus("car", "virtual") as car, run_recorder("virtual:car", camera=str(source)) as run:
        try:
            for index in range(3000):
                car.send(can.Message(arbitration_id=1, data=index.to_bytes(2)))
            run.wait_for_warning("the encoder or the disk was too slow")
            wait_until(lambda: (run.directory / "raw/can.log").read_text().count("\n") == 3000)
        finally:
            release.set()
    assert [int.from_bytes(frame[3]) for frame in run.read_frames()] == list(range(3000))
    assert run.result.dropped > 0


@contextmanager
def serve_camera_stream(content_type, chunks, delays_s):
    """Serve `chunks` over HTTP on loopback, and then disconnect like a camera that loses power."""

    class Handler(http.server.BaseHTTPRequestHandler):
        @override
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", content_type)
            self.end_headers()
            with suppress(OSError):
                for chunk, delay_s in zip(chunks, delays_s, strict=True):
                    self.wfile.write(chunk)
                    time.sleep(delay_s)

        @override
        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.05])
        thread.start()
        try:
            yield f"http://admin:hunter2@127.0.0.1:{server.server_port}/hunter2?key=hunter2"
        finally:
            server.shutdown()
            thread.join()


def test_stream_reconnects_without_leaking_its_password(tmp_path):
    jpeg = make_video(tmp_path / "frame.jpg", "-frames:v", 1).read_bytes()
    head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg)
    content_type, parts = "multipart/x-mixed-replace; boundary=frame", 12 * [head + jpeg + b"\r\n"]
    with (
        serve_camera_stream(content_type, parts, 12 * [0.1]) as url,
        run_recorder(BUS, camera=url) as run,
    ):
        wait_until(lambda: any(gap.end_s for gap in run.read_gaps()))
    first, second = canfuse.open_drive(run.directory).clips
    # FFmpeg assumes 25 fps for this format.
    assert first.index.time_s[-1] / (len(first.index) - 1) > 0.06
    (gap, *_) = [gap for gap in run.read_gaps() if gap.source.startswith("camera")]
    assert gap.start_s == pytest.approx(first.log_time_s[-1], abs=0.002)
    assert gap.end_s == pytest.approx(second.log_time_s[0], abs=0.002)
    assert not any(b"hunter2" in content for content in read_stored_files(run.directory).values())
    with pytest.raises(canfuse.InputError, match="refused") as error, run_recorder(BUS, camera=url):
        pass
    assert "hunter2" not in f"{error.value} {run.status} {run.result}"


def test_stream_timestamps_survive_bursty_delivery(tmp_path):
    source = make_video(tmp_path / "stream.ts", "-c:v", "libx264", "-g", 10, "-bf", 0, seconds=3)
    with av.open(source) as container:
        starts = [packet.pos for packet in container.demux(video=0) if packet.size]
    content, edges = source.read_bytes(), [0, *starts[20::4], None]
    # A second that the camera had buffered, and then four frames at a time.
    chunks = [content[start:end] for start, end in pairwise(edges)]
    with (
        serve_camera_stream("video/mp2t", chunks, len(chunks) * [0.2]) as url,
        run_recorder(BUS, camera=url) as run,
    ):
        wait_until(lambda: any(gap.source.startswith("camera") for gap in run.read_gaps()))
    clip = canfuse.open_drive(run.directory).clips[0]
    assert np.array_equal(decode_images(clip.path), decode_images(source))
    assert np.mean(np.abs(np.diff(clip.index.time_s) - 0.05) < 0.002) > 0.8


@pytest.mark.parametrize("secret", ["a@b", "a/b", "a?b@c", "a#b", "a:b/c@d"])
def test_camera_name_omits_passwords_with_delimiters(secret):
    for url in (f"rtsp://user:Q{secret}Q@cam/live", f"rtsp://cam/live?key=Q{secret}Q"):
        assert "Q" not in redact_camera_spec(url)


@pytest.mark.parametrize("size_bytes", [0, 30, 700])
def test_drive_opens_without_its_empty_last_clip(tmp_path, size_bytes):
    _, drive = record_video_file(make_video(tmp_path / "short.mp4", seconds=0.2))
    path = drive.clips[0].path
    path.write_bytes(path.read_bytes()[:size_bytes])
    info = canfuse.drive_info(drive.directory)
    assert info.clips == []
    assert any(f"{path.name} is missing or " in text for text in info.warnings)
