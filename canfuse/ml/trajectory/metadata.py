"""The schema of a trajectory model's `model.json` and scores. It does not import torch."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from canfuse.drive.drive import open_drive
from canfuse.ml.metadata import BaseMetadata, SplitRecord
from canfuse.ml.reports.scores import Coverage, Score
from canfuse.ml.spec import TRACK_SIGNALS

CTRA = "constant_turn_acceleration"
# A residual learned with maps transfers only in part to drives without one.
_UNMAPPED_RESIDUAL_WEIGHT = 0.3
# Per second: the mean driver sensitivity that Chandler, Herman and Montroll measured (1958).
_CAR_FOLLOWING_GAIN = 0.37


@dataclass(frozen=True)
class TrajectorySpec:
    arch: str
    uses_signals: bool = True  # If false, the channel of the agents' signals is zeroed.
    # The next defaults describe stored models without these fields, whose prior is CTRV.
    has_damped_prior: bool = False
    # Scales the residual in scenes with no map. It is 1 for a model trained on such scenes.
    unmapped_residual_weight: float = 1.0
    # The sensitivity, in 1/s, of the car-following model that replaces the rest of the residual.
    car_following_gain: float = 0.0

    @classmethod
    def create_default(cls, arch: str, *, uses_signals: bool = True) -> TrajectorySpec:
        return cls(arch, uses_signals, True, _UNMAPPED_RESIDUAL_WEIGHT, _CAR_FOLLOWING_GAIN)

    @property
    def inputs(self) -> tuple[str, ...]:
        return (TRACK_SIGNALS,) if self.uses_signals else ()


@dataclass(frozen=True)
class TrajectoryScore:
    ade_m: float  # Average displacement error over the six waypoints.
    fde_m: float  # Final displacement error.
    # None if no scene has the required tracks, map or signalling neighbour.
    collision_rate: float | None
    off_road_rate: float | None
    ade_near_signal_m: float | None


@dataclass(frozen=True)
class WorstScene:
    drive: str
    log_time_s: float
    after_s: float  # From the start of the drive.
    error_m: float  # At the last waypoint.

    def matches_drive(self, name: str, start_s: float) -> bool:
        return name == self.drive and abs(self.log_time_s - self.after_s - start_s) < 0.01

    def format_cells(self, format_time: Callable[[float], str]) -> tuple[str, str]:
        return f"{self.drive}, at {format_time(self.after_s)}", f"{self.error_m:.1f} m"

    def find_log_time_s(self, drive_directory: Path) -> float | None:
        """Return the log time of this scene, or None if it is from another drive."""
        if drive_directory.name != self.drive:
            return None
        start_s = open_drive(drive_directory).span_s[0]
        return self.log_time_s if self.matches_drive(self.drive, start_s) else None


@dataclass(frozen=True)
class TrajectoryEvaluation(Coverage):
    frames: int  # Scenes.
    frames_near_signal: int
    path: TrajectoryScore
    best_of_six: TrajectoryScore | None  # Of a GAN.
    path_baselines: dict[str, TrajectoryScore]
    driven: TrajectoryScore  # The ground truth's rates: the noise floor of the tracks and the map.
    # The steering angle that the path implies, `horizon_s` ahead. None without a steering signal.
    horizon_s: float
    steering_deg: Score | None
    baselines: dict[str, Score]
    worst: list[WorstScene]
    # The ground truth is from an estimated speed or yaw rate.
    is_target_estimated: bool = field(default=False, kw_only=True)


@dataclass(frozen=True, kw_only=True)
class TrajectoryMetadata(BaseMetadata):
    network: TrajectorySpec
    split: SplitRecord
    scores: TrajectoryEvaluation  # On the test set.

    @property
    def worst(self) -> list[WorstScene]:
        return self.scores.worst
