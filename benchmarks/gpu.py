"""The GPU check: each steering network's correctness and training rate on CUDA.

It needs only torch, timm, numpy, safetensors and OpenCV, and no data or network access.
"""

import tempfile
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from benchmarks.epoch import measure_epoch
from benchmarks.frame_samples import build_samples, build_task, write_jpeg_frames
from benchmarks.harness import LowerBound, MissingDataError, UpperBound
from canfuse.errors import CancelledError
from canfuse.ml.presets import get_default_spec
from canfuse.ml.spec import Recipe
from canfuse.ml.steering.data.samples import Samples
from canfuse.ml.training.checkpoint import Checkpoint
from canfuse.ml.training.loop import run_training_loop
from canfuse.ml.training.step import TrainingStep
from canfuse.progress import Progress

# By architecture: the batch size, the samples of an epoch, and those of the DataLoader's epoch.
EPOCH_SIZES = {
    "dave2": (128, 65536, 4096),
    "resnet50": (128, 8192, 4096),
    "motion": (32, 4096, 512),
    "road": (32, 2048, 256),
    "edgenet": (20, 2000, 600),
    "mfe-ssnet": (8, 128, 64),
}
TARGETS = {
    "gpu_dave2_speedup_over_jpeg_loader": LowerBound(10),
    "gpu_dave2_fraction_of_bare_network": LowerBound(0.9),
    "gpu_resnet50_fraction_of_bare_network": LowerBound(0.9),
    **{f"gpu_{arch}_uses_cuda_graph": LowerBound(1) for arch in EPOCH_SIZES},
    **{f"gpu_{arch}_resumed_weight_difference": UpperBound(0) for arch in EPOCH_SIZES},
    **{f"gpu_{arch}_eager_weight_difference": UpperBound(0) for arch in EPOCH_SIZES},
    **{f"gpu_{arch}_cpu_prediction_difference": UpperBound(0.05) for arch in EPOCH_SIZES},
}
_CHECK_RECIPE = Recipe(max_steps=12, batch_size=8, learning_rate=1e-4)


def run_benchmark(seed: int) -> dict[str, float]:
    if not torch.cuda.is_available():
        raise MissingDataError("torch has no usable CUDA GPU.")
    metrics = {}
    with tempfile.TemporaryDirectory() as name:
        write_jpeg_frames(directory := Path(name), seed)
        for arch in EPOCH_SIZES:
            results = check_network(directory, arch) | measure_network(directory, arch)
            metrics |= {f"gpu_{arch}_{key}": value for key, value in results.items()}
    return metrics


def measure_network(directory: Path, arch: str) -> dict[str, float]:
    batch_size, sample_count, loader_sample_count = EPOCH_SIZES[arch]
    samples, device = _build_samples(directory, arch, sample_count), torch.device("cuda", 0)
    return measure_epoch(directory, samples, batch_size, loader_sample_count, device, 2)


def check_network(directory: Path, arch: str) -> dict[str, float]:
    """Compare a short run with a resumed one and an eager one, and its output with the CPU's."""
    samples, device = _build_samples(directory, arch, 128), torch.device("cuda", 0)
    checkpoint = Checkpoint(directory / f"{arch}.safetensors", arch)

    def train_weights(
        progress: Progress, checkpoint: Checkpoint | None = None, *, is_eager: bool = False
    ) -> Tensor:
        task = build_task(samples, _CHECK_RECIPE, device)
        task.supports_cuda_graph &= not is_eager
        run_training_loop(task, _CHECK_RECIPE, checkpoint, progress)
        return torch.cat([parameter.detach().flatten() for parameter in task.parameters()])

    weights = train_weights(Progress())
    eager_weights = train_weights(Progress(), is_eager=True)
    progress = Progress(lambda _title, step, _total: progress.cancel() if step == 6 else None)
    try:
        train_weights(progress, checkpoint)
    except CancelledError:
        resumed_weights = train_weights(Progress(), checkpoint)

    task = build_task(samples, _CHECK_RECIPE, device)
    training_step = TrainingStep(task, _CHECK_RECIPE)
    for step_index in range(5):
        training_step.step(task.load_batch(samples.train[-8:]), 1e-4, step_index)
    with torch.no_grad():
        _, features, inputs = next(task.eval().iter_encoded_batches(samples.test[:4], Progress()))
        on_gpu = task.network.forward_head(features, inputs).cpu()
        cpu_task = build_task(_build_samples(directory, arch, 128), _CHECK_RECIPE, on_gpu.device)
        cpu_task.load_state_dict(task.state_dict())
        batches = cpu_task.eval().iter_encoded_batches(samples.test[:4], Progress())
        on_cpu = cpu_task.network.forward_head(*next(batches)[1:])
    return {
        "uses_cuda_graph": training_step.uses_cuda_graph,
        "resumed_weight_difference": float((resumed_weights - weights).abs().max()),
        "eager_weight_difference": float((eager_weights - weights).abs().max()),
        "cpu_prediction_difference": float((on_gpu - on_cpu).abs().max()),
    }


def _build_samples(directory: Path, arch: str, sample_count: int) -> Samples:
    return build_samples(directory, replace(get_default_spec(arch), depth=False), sample_count)
