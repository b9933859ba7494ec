"""Window start-up latency and responsiveness, at 1280x720."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import canfuse
from benchmarks.decode import write_repeated_rav4
from benchmarks.harness import DISPLAY_WRAPPER, ROOT, UpperBound, run_measured
from benchmarks.real_drives import run_ffmpeg
from benchmarks.sync_speed import import_dashcam_drive, write_dashcam_video

TARGETS = {
    "window_up_s": UpperBound(1.5),
    "window_hour_drive_open_s": UpperBound(1),
    "window_dropped_frames_share": UpperBound(0.01),
    "window_scrub_picture_ms": UpperBound(20),
    "window_exact_frame_over_opencv": UpperBound(0.5),
    "window_longest_pause_ms": UpperBound(100),
}


def run_benchmark(seed: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        video = write_dashcam_video(directory)
        import_dashcam_drive(directory / "stick", video, (1.0,))
        short_drive = _create_aligned_drive(
            directory / "short", [video], write_repeated_rav4(directory / "2.log", 2)
        )
        canfuse.train(
            short_drive, directory / "model", recipe=canfuse.Recipe(max_steps=1, frame_rate_hz=1)
        )
        minute_path = directory / "minute.mp4"
        encoder_arguments = ("-vf", "scale=160:120", "-preset", "ultrafast", "-g", 36)
        run_ffmpeg("-i", video, "-t", 60, *encoder_arguments, minute_path)
        clips = [directory / f"minute-{index}.mp4" for index in range(60)]
        for clip in clips:  # A distinct title prevents deduplication.
            run_ffmpeg("-i", minute_path, "-c", "copy", "-metadata", f"title={clip.stem}", clip)
        _create_aligned_drive(
            directory / "hour", clips, write_repeated_rav4(directory / "60.log", 60)
        )

        probe_command = [
            *DISPLAY_WRAPPER,
            sys.executable,
            "-m",
            "benchmarks.window_probe",
            directory,
            str(seed),
        ]
        env = os.environ | {"CANFUSE_HOME": str(directory / "home")}
        output = subprocess.run(
            probe_command, cwd=ROOT, env=env, stdout=subprocess.PIPE, check=True
        ).stdout
    metrics = json.loads(output)
    # `canfuse` starts the window as a second process.
    metrics["window_up_s"] += run_measured(sys.executable, "-m", "canfuse", "--help")[0]
    return metrics


def _create_aligned_drive(directory: Path, clips: list[Path], log: Path) -> Path:
    """Pair the RAV4's log with unrelated video: only the data volume matters here."""
    drive = canfuse.import_files(directory, [log, *clips], link=True).drive
    for index, clip in enumerate(drive.clips):
        canfuse.pin_clip(drive, drive.span_s[0] + 60 * index, clip=clip.name)
    return directory
