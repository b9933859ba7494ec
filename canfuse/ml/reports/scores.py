"""Regression metrics, and the records of evaluations and training epochs."""

from dataclasses import dataclass, field

import numpy as np

from canfuse.arrays import Floats


@dataclass(frozen=True)
class Score:
    rmse: float
    mae: float
    r2: float | None  # None if the target is constant.
    mape: float | None = None  # The MAE, in percent of the target's range.


@dataclass(frozen=True)
class Scores:
    """The metrics of a model and its baselines, on the same frames and at the same horizon."""

    frames: int
    steering_deg: Score
    baselines: dict[str, Score]
    horizon_s: float = 0.0
    speed_mps: Score | None = None
    speed_baselines: dict[str, Score] = field(default_factory=dict)


@dataclass(frozen=True)
class TrimCount:
    """The number of a drive's samples within its trim, and in total."""

    drive: str
    frames: int
    total_frames: int


@dataclass(frozen=True, kw_only=True)
class Coverage:
    """The samples that an evaluation of any kind of model omits."""

    frames_seen_in_training: int = 0
    seen_frames_scored: bool = False
    recognises_copies: bool = True  # False for a model stored without signatures.
    trims: list[TrimCount] = field(default_factory=list)  # Only those that omit samples.


@dataclass(frozen=True)
class Evaluation(Scores, Coverage):
    """A steering model's metrics at the first horizon, and by subset and horizon.

    The `steering_deg` scores are those of `target`, in `unit`, whichever signal that is.
    """

    curves: Scores | None = None
    by_label: dict[str, Scores] = field(default_factory=dict)
    by_horizon: list[Scores] = field(default_factory=list)
    moving: Scores | None = None  # At 3 m/s or more. None without a speed.
    standing: Scores | None = None  # The slower frames.
    target: str = "steering_deg"
    unit: str = "°"
    is_target_estimated: bool = False  # In the training drives or the scored ones.


@dataclass(frozen=True)
class EpochRecord:
    """The metrics of one epoch. A steering model's errors are RMSEs in degrees."""

    step: int
    train_error: float
    validation_error: float
    samples_per_s: float


@dataclass(frozen=True)
class TrainingSnapshot:
    """The state of a run, for live plots."""

    history: list[EpochRecord]
    steps: int
    unit: str
    baseline_name: str
    baseline_error: float
    true: list[float]  # Validation targets, downsampled to at most 3,000.
    predicted: list[float]
    # The step and training error of each interval of about a second.
    recent_errors: list[tuple[int, float]] = field(default_factory=list)
    is_epoch_end: bool = True


def compute_score(predicted: Floats, targets: Floats) -> Score:
    errors = predicted.astype(np.float64) - targets
    mse, mae = float(np.mean(errors**2)), float(np.abs(errors).mean())
    if (variance := float(np.var(targets, dtype=float))) <= 1e-12:
        return Score(mse**0.5, mae, None)
    return Score(mse**0.5, mae, 1 - mse / variance, 100 * mae / float(np.ptp(targets)))
