"""A DAVE-2 epoch on the CPU, beside a plain DataLoader over JPEGs and the bare network."""

import os
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import cv2
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from benchmarks.frame_samples import build_samples, build_task, read_jpeg_frame, write_jpeg_frames
from benchmarks.harness import LowerBound
from canfuse.arrays import Image
from canfuse.ml.presets import get_default_spec
from canfuse.ml.spec import NetworkSpec, Recipe
from canfuse.ml.steering.data.samples import Samples
from canfuse.ml.training.devices import enable_mixed_precision
from canfuse.ml.training.loop import run_training_loop
from canfuse.ml.training.step import TrainingStep
from canfuse.progress import Progress

TARGETS = {
    "epoch_speedup_over_jpeg_loader": LowerBound(3),
    "epoch_fraction_of_bare_network": LowerBound(0.9),
}
_WARMUP_STEPS = 6


class JpegDataset(Dataset[list[Image]]):
    """Decodes each frame of a sample's window from a JPEG file, as the main paper's code does."""

    def __init__(self, directory: Path, spec: NetworkSpec, sample_count: int) -> None:
        self._directory, self._spec, self._sample_count = directory, spec, sample_count

    def __len__(self) -> int:
        return self._sample_count

    def __getitem__(self, index: int) -> list[Image]:
        indices = range(index, index + self._spec.frames)
        return [read_jpeg_frame(self._directory, row, self._spec.crop) for row in indices]


def run_benchmark(seed: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as name:
        write_jpeg_frames(directory := Path(name), seed)
        samples = build_samples(directory, get_default_spec("dave2"), 2048)
        metrics = measure_epoch(directory, samples, 32, 1024, torch.device("cpu"), round_count=3)
    return {f"epoch_{name}": value for name, value in metrics.items()}


def measure_epoch(
    directory: Path,
    samples: Samples,
    batch_size: int,
    loader_sample_count: int,
    device: torch.device,
    round_count: int,
) -> dict[str, float]:
    """Return the best samples per second of each method over `round_count` rounds, and ratios."""
    loader = DataLoader(
        JpegDataset(directory, samples.windows.spec, loader_sample_count),
        batch_size,
        shuffle=True,
        num_workers=os.process_cpu_count() or 1,
        persistent_workers=True,
        pin_memory=device.type == "cuda",
        worker_init_fn=_disable_opencv_threads,
    )
    recipe = Recipe(epochs=2, batch_size=batch_size, learning_rate=1e-4, augment=())
    augmented_recipe = Recipe(epochs=2, batch_size=batch_size, learning_rate=1e-4)
    methods: dict[str, Callable[[], float]] = {
        "jpeg_loader": lambda: _measure_plain_loop_hz(loader, samples, recipe, device),
        "bare_network": lambda: _measure_bare_network_hz(samples, recipe, device),
        "canfuse": lambda: _measure_canfuse_hz(samples, recipe, device),
        "augmented": lambda: _measure_canfuse_hz(samples, augmented_recipe, device),
    }
    rounds = [{name: measure() for name, measure in methods.items()} for _ in range(round_count)]
    rates_hz = {name: max(rates_hz[name] for rates_hz in rounds) for name in methods}
    return {
        **{f"{name}_samples_per_s": rate_hz for name, rate_hz in rates_hz.items()},
        "speedup_over_jpeg_loader": rates_hz["canfuse"] / rates_hz["jpeg_loader"],
        "fraction_of_bare_network": rates_hz["canfuse"] / rates_hz["bare_network"],
    }


def _disable_opencv_threads(_worker_index: int) -> None:
    cv2.setNumThreads(0)


def _measure_canfuse_hz(samples: Samples, recipe: Recipe, device: torch.device) -> float:
    history = run_training_loop(build_task(samples, recipe, device), recipe, None, Progress())
    return max(epoch.samples_per_s for epoch in history)


def _measure_plain_loop_hz(
    batches: Iterable[list[Tensor]], samples: Samples, recipe: Recipe, device: torch.device
) -> float:
    task = build_task(samples, recipe, device)
    network, (_, time_s, inputs, *_) = task.network, task.load_batch(samples.train[-1:])
    optimiser = torch.optim.Adam(network.parameters(), recipe.learning_rate, fused=True)
    started_s, sample_count = time.perf_counter(), 0
    for frames in batches:
        images = torch.stack([frame.to(device, non_blocking=True) for frame in frames], dim=1)
        with enable_mixed_precision(device):
            arguments = (time_s.expand(len(images), -1), inputs.expand(len(images), -1, -1))
            loss = (network(images, *arguments) - 1).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        sample_count += len(images)
    loss.item()
    return sample_count / (time.perf_counter() - started_s)


def _measure_bare_network_hz(samples: Samples, recipe: Recipe, device: torch.device) -> float:
    """Measure steps on one batch that is already on the device, as a CUDA graph on a GPU."""
    task = build_task(samples, recipe, device)
    batch = task.load_batch(samples.train[-recipe.batch_size :])
    step_count = task.sample_count // recipe.batch_size
    if device.type != "cuda":
        batches = [list(batch[0].unbind(1))] * step_count
        return _measure_plain_loop_hz(batches, samples, recipe, device)
    training_step = TrainingStep(task, recipe)
    for count in (_WARMUP_STEPS, step_count):
        started_s = time.perf_counter()
        for step_index in range(count):
            training_step.step(batch, recipe.learning_rate, step_index)
        training_step.compute_mean_metric()
    return step_count * recipe.batch_size / (time.perf_counter() - started_s)
