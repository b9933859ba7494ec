"""The time and memory of `sync`, and from files to training frames, at 1280x960 and 36 fps."""

import sys
import tempfile
from pathlib import Path

import av
import numpy as np
import polars as pl

from benchmarks import dense_flow
from benchmarks.harness import LowerBound, UpperBound, measure_best_time_s, run_measured
from benchmarks.real_drives import get_original_pair, run_ffmpeg
from canfuse.importing.importer import import_files

TARGETS = {
    "sync_speedup_over_dense_flow": LowerBound(4),
    # Verification decodes every frame, so the target is time linear in the video's duration.
    "sync_time_per_frame_long_over_short": UpperBound(1.25),
    "sync_memory_long_over_short": UpperBound(1.25),
    "files_to_training_frames_over_one_decode": UpperBound(1.3),
}
_SPEEDUP_FACTOR = 1.8  # From 20 frames a second to 36.
_TIME_SCALES = (1.0, 0.88, 1.12, 0.94, 1.06, 1.18)
_BASELINE_FRAME_COUNT = 1000


def write_dashcam_video(directory: Path) -> Path:
    """Write the Udacity video at the resolution, frame rate and bit rate of a Tesla camera."""
    path = directory / "dashcam.mp4"
    filters = ("-vf", f"setpts=PTS/{_SPEEDUP_FACTOR},scale=1280:960", "-r", 20 * _SPEEDUP_FACTOR)
    codec = ("-preset", "veryfast", "-b:v", "5M", "-g", 36, "-bf", 0)
    run_ffmpeg("-i", get_original_pair("udacity-hills").clips[0], *filters, *codec, path)
    return path


def import_dashcam_drive(directory: Path, video: Path, time_scales: tuple[float, ...]) -> Path:
    """Import a drive with one time-scaled copy of `video` per scale, each with a unique match."""
    table = pl.read_csv(get_original_pair("udacity-hills").log)
    time_s = (table["time_s"] - table["time_s"][0]).to_numpy() / _SPEEDUP_FACTOR
    starts_s = 200 / _SPEEDUP_FACTOR * np.cumsum((0, *time_scales))
    directory.mkdir()
    for index, time_scale in enumerate(time_scales):
        run_ffmpeg(
            "-itsscale", time_scale, "-i", video, "-c", "copy", directory / f"clip-{index}.mp4"
        )
    log_s = np.concatenate(
        [start_s + scale * time_s for start_s, scale in zip(starts_s, time_scales, strict=False)]
    )
    steering_deg = np.tile(table["steering_deg"], len(time_scales))
    pl.DataFrame({"time_s": log_s, "steering_deg": steering_deg}).write_csv(directory / "log.csv")
    return import_files(directory.with_suffix(".drive"), [directory], link=True).drive.directory


def run_benchmark(seed: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as name:
        video = write_dashcam_video(Path(name))
        short_drive, long_drive = (
            import_dashcam_drive(Path(name) / f"{count}", video, _TIME_SCALES[:count])
            for count in (1, 6)
        )
        (short_s, short_mb), (long_s, long_mb), (cached_s, _) = (
            run_measured(sys.executable, "-m", "canfuse", "sync", drive)
            for drive in (short_drive, long_drive, long_drive)
        )
        caching_s = _measure_command_s("sync", long_drive, "--prepare", "motion")
        new_drive = Path(name) / "new"
        import_s = _measure_command_s("import", new_drive, long_drive.with_suffix(""))
        single_pass_s = _measure_command_s("sync", new_drive, "--prepare", "motion")
        estimate_s = _measure_command_s("estimate", new_drive)
        decode_s = measure_best_time_s(lambda: _decode_video(video), 2)
        baseline_hz = _BASELINE_FRAME_COUNT / measure_best_time_s(
            lambda: dense_flow.compute_mean_flow(video, _BASELINE_FRAME_COUNT), 1
        )
    long_decode_s = len(_TIME_SCALES) * decode_s
    return {
        "files_to_training_frames_over_one_decode": (import_s + single_pass_s + estimate_s)
        / long_decode_s,
        "the_same_without_prepare_over_one_decode": (import_s + long_s + estimate_s + caching_s)
        / long_decode_s,
        "import_over_one_decode": import_s / long_decode_s,
        "estimate_over_one_decode": estimate_s / long_decode_s,
        "sync_frames_per_s": 4000 / short_s,
        "sync_dense_flow_frames_per_s": baseline_hz,
        "sync_decode_only_frames_per_s": 4000 / decode_s,
        "sync_speedup_over_dense_flow": 4000 / short_s / baseline_hz,
        "sync_long_drive_time_over_one_decode": long_s / long_decode_s,
        "sync_time_per_frame_long_over_short": long_s / (len(_TIME_SCALES) * short_s),
        "sync_second_run_s": cached_s,
        "sync_long_drive_peak_mb": long_mb,
        "sync_memory_long_over_short": long_mb / short_mb,
    }


def _measure_command_s(*arguments: object) -> float:
    return run_measured(sys.executable, "-m", "canfuse", *arguments)[0]


def _decode_video(path: Path) -> None:
    with av.open(str(path)) as container:
        container.streams.video[0].codec_context.thread_type = "AUTO"
        for _ in container.decode(video=0):
            pass
