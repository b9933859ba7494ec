"""Network specifications and training hyperparameters. No torch is loaded."""

import math
from collections.abc import Collection
from dataclasses import dataclass

from canfuse.errors import InputError

STEERING = "steering_deg"
NORMALIZED_STEERING = "steering_normalized"
SPEED = "speed_mps"
NO_BACKBONE = "none"
FLOW_BACKBONE = "flow"  # Of the `motion` models of releases up to 0.2.1.
EGOMOTION_BACKBONE = "egomotion"
FLOW_BACKBONES = (FLOW_BACKBONE, EGOMOTION_BACKBONE)
MOTION, ROAD = "motion", "road"
CUSTOM, ONNX = "custom", "onnx"  # A user's torch module, and an ONNX file.
MIN_MOVING_SPEED_MPS = 3.0
# The steering magnitude from which a sample counts as a curve, by target.
CURVE_THRESHOLDS = {STEERING: 5.0, NORMALIZED_STEERING: 0.05}
AUGMENTATIONS = ("mirror", "light", "shadow", "shift")
PATH_AUGMENTATIONS = ("perturb", "history", "maps", "noise")
PATH_NET, PATH_GAN = PATH_ARCHITECTURES = ("si-chauffeurnet", "si-chauffeurnet-gan")
TRACK_SIGNALS = "track_signals"  # A path model's one optional input.
FUSIONS = ("la-ffm", "sum", "mean")
MAX_FRAMES = 20
MAX_HORIZON_S = 10.0


@dataclass(frozen=True)
class Crop:
    """The range of image rows that a network receives, and the size that it is resized to."""

    width: int
    height: int
    top: float  # `top` and `bottom` are fractions of the image height.
    bottom: float

    def __post_init__(self) -> None:
        is_valid_range = 0 <= self.top <= self.bottom - 0.1 and self.bottom <= 1
        if not (
            is_valid_range and all(32 <= size_px <= 1024 for size_px in (self.width, self.height))
        ):
            raise InputError(f"{self} must span at least 0.1 of the image, at 32 to 1024 pixels.")

    @property
    def rows(self) -> tuple[int, int]:
        """The height that the full image is resized to, and the index of the crop's first row."""
        full_height = round(self.height / (self.bottom - self.top))
        return full_height, min(round(self.top * full_height), full_height - self.height)


@dataclass(frozen=True)
class NetworkSpec:
    """The architecture, inputs and outputs of a steering network."""

    arch: str
    crop: Crop
    backbone: str
    inputs: tuple[str, ...] = ()  # The CAN branch's signals.
    frames: int = 1  # The window length: the current frame and its predecessors.
    step_s: float = 0.05  # The time between the frames of a window.
    horizons_s: tuple[float, ...] = (0.0,)  # Playback and exports use the first.
    predicts_speed: bool = False
    frozen: bool = False
    fusion: str = FUSIONS[0]
    edges: bool = False
    depth: bool = False
    target: str = STEERING  # The predicted signal.
    target_unit: str = "°"  # As a suffix of a number.
    is_target_estimated: bool = False  # Whether any training drive lacked a measured target.

    def __post_init__(self) -> None:
        _validate_choice("fusion", self.fusion, FUSIONS)
        if not self.images_per_timestep <= self.frames <= MAX_FRAMES:
            raise InputError(
                f"{self.arch} takes {self.images_per_timestep} to {MAX_FRAMES} frames, "
                f"not {self.frames}."
            )
        if not 0 < self.step_s < math.inf:
            raise InputError(f"step_s must be positive and finite, not {self.step_s}.")
        if not 0 < len(self.horizons_s) <= MAX_FRAMES or not all(
            0 <= horizon_s <= MAX_HORIZON_S for horizon_s in self.horizons_s
        ):
            raise InputError(
                f"horizons_s={self.horizons_s} must hold 1 to {MAX_FRAMES} horizons, each of "
                f"0 to {MAX_HORIZON_S:g} seconds."
            )

    @property
    def uses_images(self) -> bool:
        return self.backbone != NO_BACKBONE

    @property
    def can_be_pretrained(self) -> bool:
        """Whether the backbone is one of timm's."""
        return self.backbone not in ("dave2", *FLOW_BACKBONES, NO_BACKBONE, CUSTOM, ONNX)

    @property
    def uses_flow(self) -> bool:
        return self.backbone in FLOW_BACKBONES or (self.arch == ROAD and self.frames > 1)

    @property
    def predicts_steering(self) -> bool:
        return self.target in CURVE_THRESHOLDS

    @property
    def stored_target_unit(self) -> str:
        """The unit of the target, spelled as in `Signal.unit`."""
        return "deg" if self.target_unit == "°" else self.target_unit.strip()

    @property
    def images_per_timestep(self) -> int:
        return 2 if self.uses_flow else 1

    @property
    def timestep_count(self) -> int:
        """The number of backbone outputs per prediction."""
        return self.frames - self.images_per_timestep + 1

    @property
    def history_s(self) -> float:
        """An upper bound on the duration of a window, allowing for irregular frame times."""
        return 2 * self.step_s * self.frames

    @property
    def targets(self) -> tuple[str, ...]:
        return (self.target, SPEED) if self.predicts_speed else (self.target,)


@dataclass(frozen=True)
class NetworkOptions:
    """Overrides of a steering architecture's settings. None keeps the default.

    Attributes:
        backbone: A timm model name, or "none". Only for road, mfe-ssnet and edgenet.
        frames: The number of frames per input window, up to 20.
        horizons_s: The prediction horizons, each of 0 to 10 s.
        predicts_speed: Also predict `speed_mps`.
        frozen: Freeze the timm backbone and cache its features.
        fusion: "la-ffm", "sum" or "mean". Only for mfe-ssnet.
        edges: Apply a Sobel filter before the timm backbone.
        depth: Use depth as a fourth input channel.
        target: The signal to predict. By default, the steering.
        image_size: The (width, height) of the images that a custom `module` receives.
    """

    backbone: str | None = None
    frames: int | None = None
    horizons_s: tuple[float, ...] | None = None
    predicts_speed: bool | None = None
    frozen: bool | None = None
    fusion: str | None = None
    edges: bool | None = None
    depth: bool | None = None
    target: str | None = None
    image_size: tuple[int, int] | None = None


@dataclass(frozen=True)
class Recipe:
    """The training config: hyperparameters and sample selection. See also `preset_recipe`.

    Attributes:
        epochs: The maximum number of epochs.
        max_steps: The maximum number of optimiser steps.
        batch_size: The global batch size, over all torchrun processes.
        learning_rate: The constant rate, or the peak of the one-cycle schedule.
        augment: The names of the augmentations.
        pretrained: Initialize a timm backbone with its published weights.
        seed: The seed of initialization, shuffling and augmentation.
        frame_rate_hz: The rate of the frame cache, halved until the cache fits `cache_gb`.
        cache_gb: The size limit of the frame cache.
        labels: If not empty, only samples with one of these tags are used.
        optimiser: "adamw", "adam" or "rmsprop".
        schedule: "cycle" (linear warmup, then cosine decay) or "constant".
        loss: "mse", "rmse", "huber" or "log-mse", which weights horizons by their precision.
        balance: Resample so that straight driving is at most half of an epoch.
        patience: Stop after this many epochs without improvement, and restore the best weights.
        folds: The number of cross-validation folds, 2 to 20.
        min_speed_mps: Exclude samples below this speed.
        only_with: Exclude frames at which any of these signals is missing.

    Raises:
        InputError: A value is out of range or not among its choices.
    """

    epochs: int = 10
    max_steps: int | None = None
    batch_size: int = 32
    learning_rate: float = 1e-3
    augment: tuple[str, ...] = AUGMENTATIONS
    pretrained: bool = True
    seed: int = 0
    frame_rate_hz: float = 20.0
    cache_gb: float = 20.0
    labels: tuple[str, ...] = ()
    optimiser: str = "adamw"
    schedule: str = "cycle"
    loss: str = "mse"
    balance: bool = False
    patience: int | None = None
    folds: int | None = None
    min_speed_mps: float | None = None
    only_with: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if type(value) in (int, float) and not 0 < value + (name == "seed") < 2**63:
                raise InputError(f"{name} cannot be {value}: it must be above 0.")
        if self.folds is not None and not 2 <= self.folds <= 20:
            raise InputError(f"folds cannot be {self.folds}: it must be 2 to 20.")
        for name in self.augment:
            _validate_choice("augmentation", name, (*AUGMENTATIONS, *PATH_AUGMENTATIONS))
        _validate_choice("optimiser", self.optimiser, ("adamw", "adam", "rmsprop"))
        _validate_choice("schedule", self.schedule, ("cycle", "constant"))
        _validate_choice("loss", self.loss, ("mse", "rmse", "huber", "log-mse"))


def _validate_choice(parameter: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(f"There is no {parameter} '{value}'. Choose {', '.join(choices)}.")
