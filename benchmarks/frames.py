"""From dashcam-sized video to frames that are ready to train on, beside ffmpeg writing JPEGs."""

import shutil
import tempfile
from pathlib import Path

from benchmarks.harness import LowerBound, measure_best_time_s
from benchmarks.real_drives import run_ffmpeg
from benchmarks.sync_speed import import_dashcam_drive, write_dashcam_video
from canfuse.drive.drive import open_drive
from canfuse.drive.video.chunks import run_extractors, split_into_chunks
from canfuse.ml.presets import get_default_spec, preset_recipe
from canfuse.ml.steering.data.frames import create_frame_extractor
from canfuse.progress import Progress

TARGETS = {"frames_speedup_over_ffmpeg_jpeg": LowerBound(2.3)}
_UNLIMITED_RATE_HZ = 1000.0


def run_benchmark(seed: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as name:
        video = write_dashcam_video(temporary_directory := Path(name))
        directory = import_dashcam_drive(temporary_directory / "car", video, (1.0,))
        frame_count = len(open_drive(directory).clips[0].index)

        def extract_frames(rate_hz: float) -> None:
            for cached in directory.glob("cache/images-*"):
                shutil.rmtree(cached)
            chunks = split_into_chunks(open_drive(directory).clips[0])
            run_extractors(
                chunks, create_frame_extractor(get_default_spec("dave2"), rate_hz), "", Progress()
            )

        rates_hz = (preset_recipe("dave2").frame_rate_hz, _UNLIMITED_RATE_HZ)
        default_rate_s, full_rate_s = (
            measure_best_time_s(lambda hz=hz: extract_frames(hz), 2) for hz in rates_hz
        )
        peer_s = measure_best_time_s(
            lambda: run_ffmpeg("-i", video, "-q:v", 2, temporary_directory / "%06d.jpg"), 1
        )
    return {
        "frames_per_s": frame_count / full_rate_s,
        "frames_ffmpeg_jpeg_per_s": frame_count / peer_s,
        "frames_speedup_over_ffmpeg_jpeg": peer_s / full_rate_s,
        "frames_speedup_at_default_rate": peer_s / default_rate_s,
    }
