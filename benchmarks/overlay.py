"""An overlay video with every gauge, against ffmpeg's transcode with the same encoder settings."""

import sys
import tempfile
from pathlib import Path

import numpy as np

import canfuse
from benchmarks.harness import UpperBound, run_measured
from benchmarks.real_drives import get_original_pair, run_ffmpeg
from canfuse.export.video.rendering import ENCODER_OPTIONS

TARGETS = {"overlay_video_over_ffmpeg": UpperBound(1.3)}
_DURATION_S = 40
_RATE_HZ = 36


def run_benchmark(seed: int, duration_s: float = _DURATION_S) -> dict[str, float]:
    """Time both as whole commands. The drive is estimated beforehand, as after its first use."""
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        video, drive = directory / "dashcam.mp4", directory / "drive"
        # A Tesla camera's resolution, frame rate and bit rate.
        run_ffmpeg(
            *("-i", get_original_pair("udacity-hills").clips[0], "-t", duration_s, "-r", _RATE_HZ),
            *("-vf", f"setpts=PTS*20/{_RATE_HZ},scale=1280:960", "-preset", "superfast"),
            *("-b:v", "5M", "-g", _RATE_HZ, "-bf", 0, video),
        )
        log = _write_signals(directory / "signals.csv", duration_s, seed)
        canfuse.pin_clip(canfuse.import_files(drive, [log, video], link=True).drive, 0)
        canfuse.estimate_drive(drive)
        export_s, export_mb = run_measured(
            *(sys.executable, "-m", "canfuse", "export", drive, directory / "overlay.mp4"),
            *("--gauges", "all", "--location"),
        )
        options = [part for key, value in ENCODER_OPTIONS.items() for part in (f"-{key}", value)]
        ffmpeg_s, _ = run_measured(
            "ffmpeg", "-v", "error", "-nostdin", "-i", video, *options, directory / "plain.mp4"
        )
    return {
        "overlay_video_s": export_s,
        "overlay_video_peak_mb": export_mb,
        "overlay_ffmpeg_s": ffmpeg_s,
        "overlay_video_over_ffmpeg": export_s / ffmpeg_s,
    }


def _write_signals(path: Path, duration_s: float, seed: int) -> Path:
    """Write sine waves: only the drawing effort matters here."""
    time_s = np.arange(0, duration_s + 1, 0.02)
    wave = np.sin(0.4 * time_s + seed)
    columns = {
        "speed_mps": 15 + 5 * wave,
        "steering_deg": 40 * wave,
        "yaw_rate_dps": 10 * wave,
        "accelerator_pct": 30 + 30 * wave,
        "engine_rpm": 2500 + 1000 * wave,
        "brake_pressed": wave < -0.5,
        "blinker_left": wave > 0.8,
        "blinker_right": wave < -0.8,
    }
    table = np.column_stack([time_s, *columns.values()])
    np.savetxt(path, table, "%.4f", ",", header=",".join(["time_s", *columns]), comments="")
    return path
