"""Training samples for any steering network, built without a drive or a video decoder."""

from pathlib import Path

import cv2
import numpy as np
import torch

from canfuse.arrays import Image
from canfuse.ml.spec import Crop, NetworkSpec, Recipe
from canfuse.ml.steering.data.features import load_cached_features
from canfuse.ml.steering.data.samples import ArrayStore, MirrorTransform, Samples
from canfuse.ml.steering.data.windows import FrameWindows
from canfuse.ml.steering.networks.architectures import build_network
from canfuse.ml.steering.task import SteeringTask
from canfuse.ml.training.devices import move_to_device
from canfuse.progress import Progress

FRAME_COUNT = 512
_FRAME_SIZE = (1280, 960)
_JPEG_OPTIONS = (cv2.IMWRITE_JPEG_QUALITY, 60)  # About 100 kB a frame, as a dashcam's are.


def write_jpeg_frames(directory: Path, seed: int) -> None:
    """Write `FRAME_COUNT` frames of smoothed noise, named by their index."""
    rng = np.random.default_rng(seed)
    for index in range(FRAME_COUNT):
        noise = rng.integers(256, size=(54, 72, 3), dtype=np.uint8)
        frame = cv2.resize(noise, _FRAME_SIZE, interpolation=cv2.INTER_CUBIC)
        cv2.imwrite(str(directory / f"{index}.jpg"), frame, _JPEG_OPTIONS)


def read_jpeg_frame(directory: Path, index: int, crop: Crop) -> Image:
    frame = cv2.imread(str(directory / f"{index % FRAME_COUNT}.jpg"))
    rows = frame[round(crop.top * len(frame)) : round(crop.bottom * len(frame))]
    return cv2.resize(rows, (crop.width, crop.height))


def build_samples(directory: Path, spec: NetworkSpec, sample_count: int) -> Samples:
    """Return samples that cycle through the JPEG frames of `directory`, with random targets."""
    path = directory / f"{spec.arch}.npy"
    if not path.exists():
        np.save(path, [read_jpeg_frame(directory, row, spec.crop) for row in range(FRAME_COUNT)])
    rows = np.arange(sample_count)
    target_shape = (sample_count, len(spec.horizons_s), len(spec.targets))
    return Samples(
        ArrayStore([path], 0 * rows, rows % FRAME_COUNT),
        rows / 20,
        FrameWindows.from_times(spec, rows / 20, 0 * rows),
        np.empty((sample_count, 0), np.float32),
        np.random.default_rng(0).normal(size=target_shape).astype(np.float32),
        rows,
        rows[-32:],
        rows[-32:],
        MirrorTransform(np.empty(0, int), np.empty(0, np.float32)),
    )


def build_task(samples: Samples, recipe: Recipe, device: torch.device) -> SteeringTask:
    """Return a task whose network has the same initial weights at each call."""
    torch.manual_seed(0)
    network = move_to_device(build_network(spec := samples.windows.spec), device)
    features = load_cached_features(network, samples, Progress()) if spec.frozen else None
    return SteeringTask(network, samples, recipe, features)
