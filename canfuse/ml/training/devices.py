"""Device selection, mixed precision and torch.distributed helpers."""

import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import timedelta

import torch
from torch import Tensor, distributed, nn

from canfuse.errors import InputError
from canfuse.hints import Option
from canfuse.ml import HAS_DEFAULT_SPIN_COUNT
from canfuse.ml.spec import Recipe

_COLLECTIVE_TIMEOUT = timedelta(hours=6)  # Other ranks wait while one fills the frame cache.
_MIN_SCALED_STEP_COUNT = 5000  # A larger batch must leave this many optimiser steps.
_MAX_BATCH_SCALE = 4
_GPU_BYTES_PER_BATCH_SCALE = 7 << 30


def select_device(name: str | None = None) -> torch.device:
    """Return device `name`, or by default the available accelerator or else the CPU.

    Under torchrun, "cuda" is the GPU of this process's LOCAL_RANK.
    """
    if name in (None, "auto"):
        if accelerator := torch.accelerator.current_accelerator(check_available=True):
            with suppress(InputError):
                return select_device(accelerator.type)
        name = "cpu"
    name = name.lower()
    if name == "cuda":
        name += f":{os.environ.get('LOCAL_RANK', 0)}"
    try:
        # A torch build without code for the GPU's architecture fails only at its first kernel.
        return (torch.zeros(1, device=name) + 1).cpu().to(name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(
            f"Device '{name}' cannot be used on this machine.",
            hint="Choose cpu, cuda or mps, or omit the device.",
        ) from error


def scale_batch_size(recipe: Recipe, device: torch.device, sample_count: int) -> Recipe:
    """Return `recipe` with a batch up to four times larger, where a GPU and the data allow it.

    The learning rate grows with the square root of the batch size, as suits Adam.
    """
    if device.type != "cuda" or recipe.max_steps:
        return recipe
    memory_scale = torch.cuda.mem_get_info(device)[1] / _GPU_BYTES_PER_BATCH_SCALE
    data_scale = recipe.epochs * sample_count / recipe.batch_size / _MIN_SCALED_STEP_COUNT
    scale = 2 ** int(math.log2(max(min(memory_scale, data_scale, _MAX_BATCH_SCALE), 1)))
    return replace(
        recipe,
        batch_size=recipe.batch_size * scale,
        learning_rate=recipe.learning_rate * math.sqrt(scale),
    )


def move_to_device[Network: nn.Module](network: Network, device: torch.device) -> Network:
    return network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def enable_mixed_precision(device: torch.device) -> torch.autocast:
    supports_bf16 = device.type == "cuda" and torch.cuda.is_bf16_supported(
        including_emulation=False
    )
    # CUDA graph capture is incompatible with autocast's weight cache.
    return torch.autocast(device.type, torch.bfloat16, enabled=supports_bf16, cache_enabled=False)


@contextmanager
def translate_memory_errors(model_name: str, device: torch.device) -> Iterator[None]:
    """Convert an out-of-memory error in the block to an InputError."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        # Only CUDA has a dedicated exception class.
        patterns = ("out of memory", "can't allocate memory", "not enough memory", "bad_alloc")
        if isinstance(error, RuntimeError) and not any(
            pattern in str(error) for pattern in patterns
        ):
            raise
        raise InputError(
            f"{model_name} does not fit in the memory of {device}.",
            hint=t"Lower {Option('batch-size')}, or choose a smaller network or "
            t"{Option('frozen')}.",
        ) from error


@contextmanager
def throttle_openmp_spinning() -> Iterator[None]:
    """Shorten libgomp's busy wait in a program that imported torch before `canfuse.ml`.

    GOMP_SPINCOUNT has been read by then. libgomp also cuts the spin count to 100 while it manages
    more threads than there are CPUs, so this holds enough idle thread pools to exceed that number.
    """
    worker_count, is_finished = torch.get_num_threads() - 1, threading.Event()

    def create_idle_thread_pool() -> None:
        torch.ones(1 << 20).sum()  # Each calling thread gets its own pool.
        is_finished.wait()

    if HAS_DEFAULT_SPIN_COUNT and worker_count:
        for _ in range((os.cpu_count() or 1) // worker_count):
            threading.Thread(target=create_idle_thread_pool, daemon=True).start()
    try:
        yield
    finally:
        is_finished.set()


def get_rank_and_world_size() -> tuple[int, int]:
    """Return the torch.distributed rank and world size, or (0, 1) without a process group."""
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 1


@contextmanager
def init_process_group(device: torch.device) -> Iterator[None]:
    """Hold a process group during the block. Do nothing outside torchrun."""
    if "TORCHELASTIC_RUN_ID" not in os.environ or distributed.is_initialized():
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" and os.name != "nt" else "gloo"
    distributed.init_process_group(backend, timeout=_COLLECTIVE_TIMEOUT)
    try:
        yield
    finally:
        distributed.destroy_process_group()


@contextmanager
def run_local_rank_zero_first() -> Iterator[None]:
    """Run the block on local rank 0 before the other ranks, which then hit its caches."""
    is_local_rank_zero = os.environ.get("LOCAL_RANK", "0") == "0"
    if not is_local_rank_zero:
        all_reduce_mean(0.0)
    yield
    if is_local_rank_zero:
        all_reduce_mean(0.0)


def all_reduce_mean(value: float) -> float:
    if (world_size := get_rank_and_world_size()[1]) == 1:
        return value
    total = torch.tensor(value, dtype=torch.float64)
    distributed.all_reduce(total)
    return total.item() / world_size


def broadcast_bytes(data: bytes) -> bytes:
    """Return the `data` of rank 0. The nodes need not share a file system."""
    if get_rank_and_world_size()[1] == 1:
        return data
    length = torch.tensor(len(data))
    distributed.broadcast(length, 0)
    buffer = torch.zeros(int(length), dtype=torch.uint8)
    if get_rank_and_world_size()[0] == 0 and data:
        buffer = to_byte_tensor(data)
    distributed.broadcast(buffer, 0)
    return buffer.numpy().tobytes()


def to_byte_tensor(data: bytes) -> Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)
