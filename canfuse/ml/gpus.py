"""The machine's GPUs, and whether torch can train on them. Without a GPU, no torch is loaded."""

import platform
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from canfuse.errors import InputError

_QUERY_TIMEOUT_S = 10
_PCI_VENDORS = {"0x10de": "NVIDIA", "0x1002": "AMD"}
_PCI_DISPLAY_CLASS = "0x03"


@dataclass(frozen=True)
class Gpu:
    """A graphics processor.

    Attributes:
        name: Its model, or its vendor if no driver reports the model.
        device: The `device` to train with, or None if torch cannot use it.
        description: Its memory, or the reason that torch cannot use it.
    """

    name: str
    device: str | None
    description: str


def list_gpus() -> list[Gpu]:
    """List the GPUs, after running a kernel on each. With a GPU, this takes a few seconds.

    Returns:
        The GPUs that torch finds or, if it finds none, those that the system reports.
    """
    if not (names := _find_gpu_names()):
        return []
    if not find_spec("torch"):  # An install for recording only.
        return [Gpu(name, None, "torch is not installed") for name in names]
    import torch

    if torch.cuda.is_available():
        properties = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
        return [
            _probe_gpu(gpu.name, f"cuda:{index}", f"{gpu.total_memory / 2**30:.0f} GiB")
            for index, gpu in enumerate(properties)
        ]
    if torch.backends.mps.is_available():
        return [_probe_gpu(names[0], "mps", "shared memory")]
    backend = "ROCm" if torch.version.hip else "CUDA" if torch.version.cuda else None
    cause = f"finds no {backend} driver for it" if backend else "is a build for the CPU only"
    return [Gpu(name, None, f"torch {torch.__version__} {cause}") for name in names]


def _probe_gpu(name: str, device: str, description: str) -> Gpu:
    from canfuse.ml.training.devices import select_device

    try:
        select_device(device)
    except InputError as error:
        return Gpu(name, None, str(error.__cause__).partition("\n")[0])
    return Gpu(name, device, description)


def _find_gpu_names() -> list[str]:
    if sys.platform == "darwin":
        return ["Apple silicon"] if platform.machine() == "arm64" else []
    command = ("nvidia-smi", "--query-gpu=name", "--format=csv,noheader")
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.check_output(command, text=True, timeout=_QUERY_TIMEOUT_S).splitlines()
    vendors = (
        _PCI_VENDORS.get((path / "vendor").read_text().strip())
        for path in Path("/sys/bus/pci/devices").glob("*")
        if (path / "class").read_text().startswith(_PCI_DISPLAY_CLASS)
    )
    return [f"{vendor} GPU" for vendor in vendors if vendor]
