"""The accuracy of `estimate`. A real drive's figure is the worst of four versions of it."""

import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import cv2
import numpy as np

from benchmarks import estimate_speed
from benchmarks.estimate_cameras import evaluate_simulated_camera
from benchmarks.estimate_real import VARIANTS, evaluate_kitti, evaluate_thunderhill
from benchmarks.harness import LowerBound, UpperBound

TARGETS = {
    "estimate_kitti_yaw_obd_correlation": LowerBound(0.995),
    "estimate_kitti_yaw_obd_scale_error": UpperBound(0.08),
    "estimate_kitti_yaw_gps_scale_error": UpperBound(0.03),
    "estimate_kitti_sync_gps_error_ms": UpperBound(50),
    "estimate_kitti_speed_median_error": UpperBound(0.15),
    "estimate_kitti_field_of_view_error_deg": UpperBound(3),
    "estimate_thunderhill_steering_correlation": LowerBound(0.95),
    "estimate_thunderhill_steering_rmse_over_zero": UpperBound(1 / 3),
    "estimate_simulated_field_of_view_deg_median": UpperBound(2),
    "estimate_simulated_pitch_deg_median": UpperBound(0.3),
    "estimate_simulated_yaw_deg_median": UpperBound(0.3),
    **estimate_speed.TARGETS,
}
_CAMERA_COUNT = 30


def run_benchmark(seed: int) -> dict[str, float]:
    metrics = {}
    with (
        tempfile.TemporaryDirectory() as name,
        ProcessPoolExecutor(
            mp_context=get_context("spawn"), initializer=cv2.setNumThreads, initargs=(1,)
        ) as pool,
    ):
        for evaluate in (evaluate_kitti, evaluate_thunderhill):
            results = list(pool.map(partial(evaluate, directory=Path(name), seed=seed), VARIANTS))
            for key in results[0]:
                select_worst = np.min if key.endswith("correlation") else np.max
                metrics[f"estimate_{key}"] = select_worst([result[key] for result in results])
        seeds = range(seed * _CAMERA_COUNT, (seed + 1) * _CAMERA_COUNT)
        results = list(pool.map(evaluate_simulated_camera, seeds))
    for key in results[0]:
        errors = [result[key] for result in results]
        metrics[f"estimate_simulated_{key}_median"] = np.median(errors)
        metrics[f"estimate_simulated_{key}_worst"] = np.max(errors)
    return metrics | estimate_speed.run_benchmark(seed)
