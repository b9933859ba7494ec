"""Random simulated cameras, for the calibration benchmark."""

import math
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.simulated import render_cached
from canfuse.drive.drive import Drive
from canfuse.estimation.estimate import estimate_drive
from canfuse.importing.importer import import_files
from canfuse.simulation.scenario import Scenario
from canfuse.video.camera import Camera

_WIDTH, _HEIGHT = 480, 270


def sample_camera_scenario(seed: int) -> Scenario:
    """Return a minute's drive with a lens of 50° to 130°, pitched and yawed by up to 8°."""
    rng = np.random.default_rng([seed, 17])
    pitch_deg, yaw_deg = rng.uniform(-8, 8, 2).tolist()
    camera = Camera(
        field_of_view_deg=rng.uniform(50, 130), yaw_deg=yaw_deg, distortion=rng.uniform(0, 0.35)
    )
    horizon = 0.5 + math.tan(math.radians(pitch_deg)) * camera.compute_focal_px(_WIDTH) / _HEIGHT
    return Scenario(
        seconds=60,
        seed=seed,
        width=_WIDTH,
        height=_HEIGHT,
        frame_rate_hz=10,
        shake_deg=0.08 * (rng.random() < 0.3),
        bonnet=rng.random() < 0.4,
        burnt_in_clock=rng.random() < 0.4,
        camera=replace(camera, horizon=horizon),
    )


def measure_camera_errors(drive: Drive, truth: Camera) -> dict[str, float]:
    """Return the absolute errors of the camera that `estimate_drive` finds."""
    camera = estimate_drive(drive).camera
    return {
        "field_of_view_deg": abs(camera.field_of_view_deg - truth.field_of_view_deg),
        "pitch_deg": abs(camera.pitch_deg - truth.compute_pitch_deg(_WIDTH, _HEIGHT)),
        "yaw_deg": abs(camera.yaw_deg - truth.yaw_deg),
        "distortion": abs(camera.distortion - truth.distortion),
    }


def evaluate_simulated_camera(seed: int) -> dict[str, float]:
    scenario = sample_camera_scenario(seed)
    with tempfile.TemporaryDirectory() as name:
        clips = sorted(render_cached(scenario).glob("*.mp4"))
        drive = import_files(Path(name) / "drive", clips, link=True).drive
        return measure_camera_errors(drive, scenario.camera)
