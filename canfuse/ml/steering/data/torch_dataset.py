"""A torch dataset of the samples and split that `train` uses, for a user's own training loop."""

from collections.abc import Sequence
from typing import Literal, override

import numpy as np
import torch
from torch import Tensor
from torch.utils import data

from canfuse.arrays import Floats
from canfuse.drive.drive import Drive, open_drives
from canfuse.errors import InputError
from canfuse.ml.presets import get_default_spec
from canfuse.ml.spec import CUSTOM, NetworkOptions, Recipe
from canfuse.ml.steering.data.dataset import build_dataset
from canfuse.ml.steering.networks.external import to_module_images
from canfuse.ml.steering.resolution import (
    estimate_missing_steering,
    resolve_network_spec,
    select_target,
)
from canfuse.progress import Progress
from canfuse.storage.home import PathLike


class Dataset(data.Dataset[tuple[Tensor, Tensor, Tensor]]):
    """The training or test samples of drives, split by drive or by block, as `train` splits them.

    An item is three float32 tensors: the images, shaped (3 * frames, height, width), in RGB from
    0 to 1 and oldest first; the latest value of each input signal, standardized by the training
    set; and the target at each horizon, in its own unit. No window or horizon crosses the split.

    Args:
        drives: One or more drives with aligned video.
        split: "train" or "test".
        signals: The input signals. By default, those that do not leak the steering.
        network: Sets `target`, `frames`, `horizons_s` and `image_size`. By default, the steering
            now, from one whole frame at 160 by 120 pixels.
        recipe: Selects frames by `labels`, `min_speed_mps` and `frame_rate_hz`.
        progress: Receives progress updates while the frames are cached, and can cancel that.

    Attributes:
        signals: The names of the input signals.
        target: The name of the target signal.
        horizons_s: The horizon of each target value.
        time_s: The log time of each item's last frame, on the clock of its own drive.
        signal_means, signal_stds: The statistics that standardize the signals.
        notices: What was estimated or left out.

    Raises:
        InputError: A drive is not aligned or lacks a signal, or there are too few samples.
    """

    def __init__(
        self,
        drives: Sequence[PathLike | Drive] | PathLike | Drive,
        split: Literal["train", "test"] = "train",
        *,
        signals: Sequence[str] | None = None,
        network: NetworkOptions | None = None,
        recipe: Recipe | None = None,
        progress: Progress | None = None,
    ) -> None:
        if split not in ("train", "test"):
            raise InputError(f"split must be 'train' or 'test', not {split!r}.")
        options, progress = network or NetworkOptions(), progress or Progress()
        opened = open_drives(drives, progress)
        opened = estimate_missing_steering(opened, select_target(opened, options.target), progress)
        spec = get_default_spec(CUSTOM)
        spec, self.notices = resolve_network_spec(opened, spec, options, signals, None)
        self._samples = samples = build_dataset(opened, spec, recipe or Recipe(), progress).samples
        rows = samples.train if split == "train" else samples.test
        self._rows = rows[np.isfinite(samples.targets[rows]).all(axis=(1, 2))]
        self.signals, self.target, self.horizons_s = spec.inputs, spec.target, spec.horizons_s
        self.time_s: Floats = samples.time_s[self._rows]
        self.signal_means, self.signal_stds = samples.compute_input_statistics()

    def __len__(self) -> int:
        return len(self._rows)

    @override
    def __getitem__(self, index: int) -> tuple[Tensor, Tensor, Tensor]:
        samples, row = self._samples, self._rows[index]
        assert samples.images
        (frame_rows,) = samples.windows.get_frame_rows(np.array([row]))
        images = to_module_images(samples.images.gather_rows(frame_rows, torch.device("cpu")))
        signals = ((samples.inputs[row] - self.signal_means) / self.signal_stds).clip(-6, 6)
        targets = samples.targets[row].T.flatten()
        return images, torch.tensor(signals, dtype=torch.float32), torch.tensor(targets)
