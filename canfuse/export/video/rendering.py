"""Rendered videos, encoded by the system's ffmpeg. No other module calls it."""

import os
import shutil
import sys
import tempfile
from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from subprocess import PIPE, Popen
from typing import Any

import av
import cv2
import ffmpeg
import numpy as np

from canfuse.arrays import Floats, Image, Ints, find_nearest_indices
from canfuse.drawing.mosaic import Tile, build_mosaic
from canfuse.errors import DISK_FULL_ERRNOS, InputError
from canfuse.export.video.remux import MAX_PAUSE_S
from canfuse.export.video.sound import SoundWriter
from canfuse.playback.composition import Composition
from canfuse.playback.renderer import Playback
from canfuse.progress import Progress
from canfuse.threads import iter_in_threads

ENCODER_OPTIONS = {"vcodec": "libx264", "preset": "veryfast", "crf": 21}
# OpenCV converts to YUV with the BT.601 matrix. The colours stay those of BT.709.
_COLOUR_TAGS = {"colorspace": "smpte170m", "color_primaries": "bt709", "color_trc": "bt709"}
_MIN_WIDTH_PX = 640  # Keeps the overlay's text legible.
_MAX_GRID_WIDTH_PX = 2560  # Unless the forward camera alone is wider.
_MAX_HEIGHT_PX = 1 << 14
_PIPE_SIZE_BYTES = 1 << 20


def write_rendered_video(
    playback: Playback,
    path: Path,
    range_s: tuple[float, float],
    progress: Progress,
    *,
    with_sound: bool,
) -> int:
    """Write the player's images as an H.264 MP4 without metadata, and return the frame count."""
    indices, lags_s = _resample_timeline(playback, range_s)
    width, height = size = _select_size(playback, int(indices[0]))
    video_format = {"pix_fmt": "yuv420p", "s": f"{width}x{height}"}
    rate_hz = playback.frames.rate_hz
    streams = [ffmpeg.input("pipe:", format="rawvideo", framerate=rate_hz, **video_format)]
    options = {**ENCODER_OPTIONS, **_COLOUR_TAGS, "movflags": "+faststart"}
    with tempfile.TemporaryDirectory() as temporary_directory:
        if with_sound:
            sound_path = Path(temporary_directory, "sound.m4a")
            _write_sound(playback, indices, lags_s, sound_path, progress)
            streams.append(ffmpeg.input(f"file:{sound_path}"))
            options["acodec"] = "copy"
        with closing(_render_frames(playback, indices, size, progress)) as raw_frames:
            _run_ffmpeg(ffmpeg.output(*streams, f"file:{path}", **options), raw_frames)
    return len(indices)


def _select_size(playback: Playback, index: int) -> tuple[int, int]:
    video, style = playback.locate_frame(index)[0].index, playback.style
    frame_size, camera_count = (video.width, video.height), 1 + len(style.cameras)
    width = max(video.width, _MIN_WIDTH_PX)
    if style.layout == "grid":
        full_size = (video.width * camera_count, _MAX_HEIGHT_PX)
        mosaic = build_mosaic(frame_size, full_size, camera_count, "grid")
        column_count = mosaic.width // mosaic.tiles[0].width
        width = max(width, min(column_count * video.width, _MAX_GRID_WIDTH_PX))
    mosaic = build_mosaic(frame_size, (width, _MAX_HEIGHT_PX), camera_count, style.layout)
    return mosaic.width, mosaic.height


def _render_frames(
    playback: Playback, indices: Ints, size: tuple[int, int], progress: Progress
) -> Generator[memoryview]:
    """Yield YUV 4:2:0 frames. This thread decodes, and a pool draws and converts."""

    def draw_frame(frame: tuple[Composition, int]) -> memoryview:
        composition, index = frame
        image = composition.draw_image(*size)
        if image.shape[1::-1] != size:  # A clip with another aspect ratio.
            padded = np.zeros((size[1], size[0], 3), np.uint8)
            height, width = image.shape[:2]
            tile = Tile((size[0] - width) // 2, (size[1] - height) // 2, width, height)
            tile.get_region(padded)[:] = image
            image = padded
        if playback.trajectory_predictors:
            _draw_scene_inset(image, playback, index)
        return cv2.cvtColor(image, cv2.COLOR_RGB2YUV_I420).data

    progress.start_stage("Rendering the video", len(indices))
    thread_count = max((os.process_cpu_count() or 1) // 2, 1)  # The codecs need the other cores.
    frames = zip(playback.iter_compositions(indices.tolist()), indices.tolist(), strict=True)
    for raw_frame in iter_in_threads(draw_frame, frames, thread_count, items_per_worker=2):
        progress.add_progress()
        yield raw_frame


def _draw_scene_inset(image: Image, playback: Playback, timeline_index: int) -> None:
    """Draw the bird's-eye view at the right edge, between the cameras' insets and the gauges."""
    margin = len(image) // 36
    top = len(image) * 3 // 10 if playback.style.cameras else margin
    height = len(image) * 2 // 3 + margin - top
    inset = image[top : top + height, -margin - height * 2 // 5 : -margin]
    inset[:] = playback.render_scene(
        float(playback.frames.time_s[timeline_index]), inset.shape[1], height
    )


def _write_sound(
    playback: Playback, indices: Ints, lags_s: Floats, path: Path, progress: Progress
) -> None:
    clips, video_times_s = zip(*map(playback.locate_frame, indices.tolist()), strict=True)
    output_time_s: Floats = np.arange(len(indices)) / playback.frames.rate_hz
    progress.start_stage("Encoding the sound", second_count := int(output_time_s[-1]))
    with av.open(f"file:{path}", "w", "mp4") as output:
        writer = SoundWriter(output, clips, np.array(video_times_s) + lags_s, output_time_s)
        for time_s in range(second_count):
            writer.write_until(time_s)
            progress.add_progress()
        writer.write_remainder()


def _resample_timeline(playback: Playback, range_s: tuple[float, float]) -> tuple[Ints, Floats]:
    """Return the timeline index of each frame of a constant frame rate, and its lag behind it."""
    time_s, period_s = playback.frames.time_s, 1 / playback.frames.rate_hz
    indices = np.flatnonzero((time_s >= range_s[0]) & (time_s <= range_s[1]))
    selected_s: Floats = time_s.take(indices)
    steps_s: Floats = np.diff(selected_s, prepend=selected_s.item(0))
    output_time_s = np.where(steps_s > MAX_PAUSE_S, period_s, steps_s).cumsum()
    grid_s: Floats = np.arange(round(output_time_s[-1] / period_s) + 1) * period_s
    rows = find_nearest_indices(output_time_s, grid_s)
    return indices[rows], grid_s - output_time_s[rows]


def _run_ffmpeg(command: Any, raw_frames: Iterable[memoryview]) -> None:
    if not (program := shutil.which("ffmpeg")):
        raise InputError(
            "Overlay videos are encoded by ffmpeg, which is not installed.",
            "Install it: `sudo apt install ffmpeg`, `brew install ffmpeg` or "
            "`winget install ffmpeg`.",
        )
    arguments = command.global_args("-v", "error", "-nostdin").compile(program)
    with ThreadPoolExecutor(1) as pool:
        # With SIGXFSZ still ignored, ffmpeg reports EFBIG instead of being killed.
        process = Popen(arguments, stdin=PIPE, stderr=PIPE, restore_signals=False)
        assert process.stdin
        assert process.stderr
        output = pool.submit(process.stderr.read)  # A log file would stay empty on a full disk.
        if sys.platform == "linux":  # A larger pipe takes fewer context switches for each frame.
            import fcntl

            with suppress(OSError):
                fcntl.fcntl(process.stdin, fcntl.F_SETPIPE_SZ, _PIPE_SIZE_BYTES)
        try:
            with suppress(BrokenPipeError), process.stdin:  # ffmpeg's stderr states the cause.
                process.stdin.writelines(raw_frames)
        except BaseException:
            process.kill()
            raise
        finally:
            status = process.wait()
    process.stderr.close()
    log = output.result().decode(errors="replace").strip()
    # ffmpeg 5 exits with status 0 if only the trailer could not be written.
    if code := next((code for code in DISK_FULL_ERRNOS if os.strerror(code) in log), None):
        raise OSError(code, os.strerror(code))
    if status or "Error writing trailer" in log or "Error closing file" in log:
        raise InputError(f"ffmpeg failed: {log[:600]}")
