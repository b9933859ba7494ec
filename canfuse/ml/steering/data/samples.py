"""Training samples: rows of the frame cache, with their CAN inputs and targets."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from canfuse.arrays import Floats, Ints, Numbers
from canfuse.ml.steering.data.windows import FrameWindows

_MAX_PRELOAD_BYTES = 64 << 20  # On a CPU. Above it, the OS page cache is as fast.
_MAX_GPU_PRELOAD_FRACTION = 0.5  # Of the free memory; the network needs the rest.


class ArrayStore:
    """Random access to equally shaped arrays that are stored in `.npy` files.

    The files are read rather than memory-mapped, so that resident memory is independent of the
    dataset size.
    """

    def __init__(self, files: list[Path], file_index: Ints, item_index: Ints) -> None:
        self.files, self.file_index, self.item_index = files, file_index, item_index
        with files[0].open("rb") as file:
            np.lib.format.read_magic(file)
            shape, _, self._dtype = np.lib.format.read_array_header_1_0(file)
            self._header_bytes = file.tell()  # Padded by numpy, so equal in all files.
        self._shape = shape[1:]
        self._item_bytes = int(np.prod(self._shape)) * self._dtype.itemsize
        self._preloaded: Tensor | None = None

    def preload_if_small(self, device: torch.device) -> None:
        count, max_bytes = len(self.file_index), float(_MAX_PRELOAD_BYTES)
        if device.type == "cuda":
            max_bytes = _MAX_GPU_PRELOAD_FRACTION * torch.cuda.mem_get_info(device)[0]
        if self._preloaded is None and count * self._item_bytes <= max_bytes:
            first_item = self.gather_rows(np.arange(1), device)
            preloaded = first_item.new_empty((count, *self._shape))
            for start in range(0, count, 256):
                rows = np.arange(start, min(start + 256, count))
                preloaded[start : start + 256] = self.gather_rows(rows, device)
            self._preloaded = preloaded

    def gather_rows(self, rows: Ints, device: torch.device) -> Tensor:
        """Return the items at `rows`, with shape (*rows.shape, *item_shape)."""
        if self._preloaded is None:
            items = to_device(self._read_rows(rows.ravel()), device)
        else:
            items = self._preloaded.index_select(0, to_device(rows.ravel(), device))
        return items.unflatten(0, rows.shape)

    def _read_rows(self, rows: Ints) -> Numbers:
        items = np.empty((len(rows), *self._shape), self._dtype)
        file_indices = self.file_index[rows]
        for file_index in np.unique(file_indices):
            with self.files[file_index].open("rb", buffering=0) as file:
                for position in np.flatnonzero(file_indices == file_index):
                    item_index = int(self.item_index[rows[position]])
                    file.seek(self._header_bytes + item_index * self._item_bytes)
                    if file.readinto(items[position].data) != self._item_bytes:
                        raise OSError(
                            f"{file.name} is truncated. Delete the drive's cache directory."
                        )
        return items


def to_device(values: Numbers, device: torch.device) -> Tensor:
    """Copy `values` to `device`, asynchronously on CUDA."""
    return torch.from_numpy(values).to(device, non_blocking=device.type == "cuda")


@dataclass(frozen=True)
class MirrorTransform:
    """Under a horizontal flip, the inputs become `inputs[..., sources] * signs`."""

    sources: Ints
    signs: Numbers
    target_sign: float = -1.0


@dataclass(frozen=True)
class Samples:
    """One row per cached frame. A sample is the row index of its current frame."""

    images: ArrayStore | None  # uint8 RGB, and depth if the network takes it.
    time_s: Floats
    windows: FrameWindows
    inputs: Floats  # (rows, signals), float32
    targets: Floats  # (rows, horizons, targets), float32; NaN beyond the end of a row's run.
    train: Ints
    validation: Ints  # Evaluated after each epoch. Equal to `test` without early stopping.
    test: Ints
    mirror: MirrorTransform | None  # None if an input has no mirrored counterpart.
    speed_mps: Floats | None = None  # Weights the loss, whether or not it is an input.

    def compute_input_statistics(self) -> tuple[Floats, Floats]:
        """Return the mean and standard deviation of each input over the training set."""
        inputs = self.inputs[self.train]
        std = inputs.std(axis=0, dtype=float)
        return inputs.mean(axis=0, dtype=float), np.where(std > 1e-6, std, 1)

    def compute_relative_times_s(self, frames: Ints) -> Floats:
        """Return times relative to each window's last frame, which float32 can represent."""
        return (self.time_s[frames] - self.time_s[frames[:, -1:]]).astype(np.float32)

    def gather_image_pairs(
        self, pairs: Ints, device: torch.device
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the previous image, current image and time delta of each pair of rows."""
        assert self.images
        previous, current = self.images.gather_rows(pairs.T, device)
        return previous, current, -to_device(self.compute_relative_times_s(pairs)[:, 0], device)
