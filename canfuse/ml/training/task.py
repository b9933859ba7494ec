"""The interface between the training loop and a kind of model."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import override

import numpy as np
from torch import Tensor, nn

from canfuse.arrays import Floats, Ints
from canfuse.progress import Progress


@dataclass(frozen=True)
class ValidationResult:
    error: float
    targets: Floats  # One value per sample, for the scatter plot.
    predicted: Floats


class TrainingTask(nn.Module, ABC):
    """A network, already on its device, with its training data and its loss.

    Draw random numbers from torch's default generators: the loop seeds them at each step.
    """

    network: nn.Module
    unit: str  # Of the errors.
    baseline_name: str
    baseline_error: float  # On the validation set.
    # CUDA graph capture needs static shapes and no host synchronization in `forward`.
    supports_cuda_graph = False

    @property
    @abstractmethod
    def sample_count(self) -> int:
        """The number of training samples."""

    def sample_epoch_order(self, rng: np.random.Generator) -> Ints:
        """Return the sample indices of one epoch, in training order."""
        return rng.permutation(self.sample_count)

    @abstractmethod
    def load_batch(self, samples: Ints) -> tuple[Tensor, ...]:
        """Return the arguments of `forward` for `samples`, on the device."""

    @abstractmethod
    @override
    def forward(self, *batch: Tensor) -> tuple[Tensor, Tensor]:
        """Return the loss, and a metric whose epoch mean is passed to `convert_training_error`."""

    def convert_training_error(self, mean: float) -> float:
        return math.sqrt(mean)

    def has_diverged(self, training_error: float) -> bool:
        return not math.isfinite(training_error)

    @abstractmethod
    def validate(self, progress: Progress) -> ValidationResult:
        """Evaluate the validation set. The loop calls this in eval and inference mode."""
