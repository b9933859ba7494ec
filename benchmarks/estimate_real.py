"""`estimate` on real drives and altered copies, with the signal in question withheld."""

import math
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from scipy.signal import lfilter

from benchmarks.real_drives import SyncPair, create_obd_speed_pair, get_original_pair, run_ffmpeg
from canfuse.arrays import Floats
from canfuse.drive.drive import Drive, open_drive
from canfuse.drive.video.camera_settings import set_camera
from canfuse.estimation.estimate import estimate_drive
from canfuse.importing.importer import import_files
from canfuse.signals.resample import resample
from canfuse.sync.align import pin_clip, sync_drive

VARIANTS = ("original", "cropped", "mirrored", "darkened")
_KITTI_FOCAL_TO_WIDTH, _KITTI_HEIGHT_M = 707 / 1226, 1.65
_CROP_FRACTION = 0.85
_METRES_PER_DEG = 111_195.0
# The position error is a Gauss-Markov process. These are its steps per second, by metric suffix.
_GPS_VELOCITY_SIGMAS_MPS = {"gps": 0.05, "noisy_gps": 0.15}
_GPS_CORRELATION_TIME_S = 200.0


@dataclass(frozen=True)
class VideoVariant:
    """One version of a real drive's video. Its drives share the measured motion."""

    directory: Path
    name: str
    pair: SyncPair
    truth: pl.DataFrame

    def import_drive(self, name: str, *logs: Path) -> Drive:
        drive = import_files(self.directory / name, [*logs, *self.pair.clips], link=True).drive
        for source in self.directory.glob("*/cache/motion-*"):
            if not (target := drive.directory / "cache" / source.name).exists():
                shutil.copytree(source, target)
        return drive

    def set_mirroring(self, drive: Drive) -> Drive:
        """Speed has no left and right, so nothing but the user can reveal a mirrored video."""
        return set_camera(drive, mirrored=self.name == "mirrored")

    def compare_signal(self, drive: Drive, name: str, offset_s: float = 0) -> tuple[Floats, Floats]:
        """Return the estimate and the truth at the truth's times, with NaN for no estimate."""
        time_s, signal = (
            self.truth["time_s"].to_numpy() - offset_s,
            open_drive(drive).find_signal(name),
        )
        estimate = resample(signal, time_s) if signal else np.full(len(time_s), np.nan)
        return estimate, self.truth[name].to_numpy()


def create_variant(drive_name: str, name: str, directory: Path, seed: int) -> VideoVariant:
    pair, (left, top) = get_original_pair(drive_name), np.random.default_rng(seed).random(2)
    size = f"2*trunc(iw*{_CROP_FRACTION}/2):2*trunc(ih*{_CROP_FRACTION}/2)"
    filters = {
        "cropped": f"crop={size}:(iw-ow)*{left}:(ih-oh)*{top}",
        "mirrored": "hflip",
        "darkened": "lutyuv=y=16+(val-16)*0.4",
    }
    (directory := directory / f"{drive_name}-{name}").mkdir()
    if name in filters:
        timing = ("-fps_mode", "passthrough", "-enc_time_base", "1/90000")
        path = directory / "video.mp4"
        run_ffmpeg("-i", pair.clips[0], "-vf", filters[name], *timing, "-preset", "veryfast", path)
        pair = SyncPair(pair.log, [path], pair.truths)
    return VideoVariant(directory, name, pair, pl.read_csv(pair.log))


def evaluate_kitti(name: str, directory: Path, seed: int) -> dict[str, float]:
    variant, rng = (
        create_variant("kitti-07", name, directory, seed),
        np.random.default_rng([seed, *name.encode()]),
    )
    start_s, metrics = variant.pair.truths[0][0], {}

    obd_log = create_obd_speed_pair(variant.pair, variant.directory / "obd.csv", rng).log
    estimate_drive(drive := variant.set_mirroring(variant.import_drive("obd", obd_log)))
    estimate, truth = _drop_unknown(*variant.compare_signal(drive, "yaw_rate_dps"))
    metrics["yaw_obd_correlation"] = np.corrcoef(estimate, truth)[0, 1]
    metrics["yaw_obd_scale_error"] = abs(estimate @ truth / (truth @ truth) - 1)

    for case, sigma_mps in _GPS_VELOCITY_SIGMAS_MPS.items():
        drive = variant.import_drive(case, write_gps_track(variant, rng, sigma_mps))
        clip, ends_s = sync_drive(drive).clips[0], drive.clips[0].index.time_s[[0, -1]]
        metrics[f"sync_{case}_error_ms"] = metrics[f"yaw_{case}_scale_error"] = math.inf
        if clip.rate:
            errors_s = clip.start_s - start_s + (clip.rate - 1) * ends_s
            metrics[f"sync_{case}_error_ms"] = 1000 * np.abs(errors_s).max()
            estimate_drive(drive)
            estimate, truth = _drop_unknown(*variant.compare_signal(drive, "yaw_rate_dps"))
            metrics[f"yaw_{case}_scale_error"] = abs(estimate @ truth / (truth @ truth) - 1)

    drive = variant.set_mirroring(variant.import_drive("video"))
    estimate_drive(set_camera(drive, height_m=_KITTI_HEIGHT_M))
    estimate, truth = variant.compare_signal(drive, "speed_mps", start_s)
    is_moving = truth > 1
    errors = np.nan_to_num(np.abs(estimate / truth - 1), nan=np.inf)  # A gap counts as a miss.
    metrics["speed_median_error"] = np.median(errors[is_moving])
    constant_errors = np.abs(np.median(truth[is_moving]) / truth[is_moving] - 1)
    metrics["speed_true_median_baseline_error"] = np.median(constant_errors)

    camera = estimate_drive(variant.import_drive("full", variant.pair.log)).camera
    width = _CROP_FRACTION if name == "cropped" else 1
    true_deg = 2 * math.degrees(math.atan(width / 2 / _KITTI_FOCAL_TO_WIDTH))
    metrics["field_of_view_error_deg"] = abs(camera.field_of_view_deg - true_deg)
    metrics["height_error_m"] = abs(camera.height_m - _KITTI_HEIGHT_M)
    return {f"kitti_{key}": float(value) for key, value in metrics.items()}


def evaluate_thunderhill(name: str, directory: Path, seed: int) -> dict[str, float]:
    variant = create_variant("thunderhill", name, directory, seed)
    variant.truth.select("time_s", "speed_mps").write_csv(log := variant.directory / "speed.csv")
    drive = variant.set_mirroring(variant.import_drive("speed", log))
    is_synchronized = sync_drive(drive).status == "aligned"
    if not is_synchronized:  # The laps repeat, which can leave speed alone ambiguous.
        pin_clip(drive, variant.pair.truths[0][0])
    estimate_drive(drive)
    estimate, truth = variant.compare_signal(drive, "steering_deg")
    is_fast = variant.truth["speed_mps"].to_numpy() > 3
    coverage = np.isfinite(estimate[is_fast]).mean()
    estimate, truth = _drop_unknown(estimate[is_fast], truth[is_fast])
    metrics = {
        "steering_correlation": np.corrcoef(estimate, truth)[0, 1],
        "steering_rmse_over_zero": np.linalg.norm(estimate - truth) / np.linalg.norm(truth),
        "steering_uncovered_fraction": 1 - coverage,
        "pinned_by_hand": not is_synchronized,
    }
    return {f"thunderhill_{key}": float(value) for key, value in metrics.items()}


def write_gps_track(variant: VideoVariant, rng: np.random.Generator, sigma_mps: float) -> Path:
    """Write simulated 1 Hz fixes along the route that the true speed and yaw rate give.

    The receiver is 0 to 2 m ahead of the rear axle.
    """
    time_s, speed_mps, yaw_rate_dps = variant.truth.to_numpy().T

    def integrate_over_time(values: Floats) -> Floats:
        return np.append(0, np.cumsum(np.diff(time_s) * (values[1:] + values[:-1]) / 2))

    heading_rad = rng.uniform(0, math.tau) + np.radians(integrate_over_time(yaw_rate_dps))
    fix_time_s = np.arange(math.ceil(time_s[0]), time_s[-1])
    lever_arm_m = rng.uniform(0, 2)
    decay = math.exp(-1 / _GPS_CORRELATION_TIME_S)
    innovations_m = rng.normal(0, sigma_mps, (2, len(fix_time_s)))
    east_m, north_m = lfilter([1], [1, -decay], innovations_m) + [
        np.interp(
            fix_time_s, time_s, integrate_over_time(speed_mps * component) + lever_arm_m * component
        )
        for component in (np.cos(heading_rad), np.sin(heading_rad))
    ]
    columns = {
        "time_s": fix_time_s,
        "latitude": 49 + north_m / _METRES_PER_DEG,
        "longitude": 8 + east_m / _METRES_PER_DEG / math.cos(math.radians(49)),
    }
    pl.DataFrame(columns).write_csv(
        path := variant.directory / f"{sigma_mps}.csv", float_precision=7
    )
    return path


def _drop_unknown(estimate: Floats, truth: Floats) -> tuple[Floats, Floats]:
    is_known = np.isfinite(estimate)
    return estimate[is_known], truth[is_known]
