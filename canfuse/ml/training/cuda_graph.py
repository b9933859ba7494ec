"""Capture and replay of a training step as a CUDA graph."""

import warnings
from collections.abc import Callable, Sequence

import torch
from torch import Tensor


class StepGraph:
    """The kernels of `step(*batch)`, replayable for any batch of the same shapes."""

    def __init__(self, step: Callable[..., None], batch: Sequence[Tensor]) -> None:
        # Zeros, so that a value that the capture copied from the batch fails the gradient check.
        self._static_batch = [torch.zeros_like(tensor) for tensor in batch]
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, capture_error_mode="thread_local"):
            step(*self._static_batch)

    def replay(self, batch: Sequence[Tensor]) -> None:
        for static_tensor, tensor in zip(self._static_batch, batch, strict=True):
            static_tensor.copy_(tensor)
        self._graph.replay()


def run_without_synchronization(step: Callable[..., None], batch: Sequence[Tensor]) -> None:
    """Run `step(*batch)` on a side stream, as torch requires before a capture.

    Raises RuntimeError if it waits for the GPU. During a capture that would invalidate the stream
    and the random number generator.
    """
    torch.cuda.synchronize()
    try:
        with warnings.catch_warnings(action="ignore"):  # torch calls this mode a prototype.
            torch.cuda.set_sync_debug_mode("error")
        with torch.cuda.stream(torch.cuda.Stream()):
            step(*batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
        torch.cuda.synchronize()
