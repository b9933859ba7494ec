"""`model.json` of a steering model. No torch is loaded."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from canfuse.drive.manifest import read_manifest
from canfuse.ml.metadata import BaseMetadata, SplitRecord
from canfuse.ml.reports.scores import Evaluation, Scores
from canfuse.ml.spec import ONNX, NetworkSpec


@dataclass(frozen=True, kw_only=True)
class FrameSplitRecord(SplitRecord):
    frame_rate_hz: float


@dataclass(frozen=True)
class WorstFrame:
    """A test frame with one of the largest steering errors."""

    drive: str
    clip: str  # The clip's fingerprint.
    video_time_s: float
    error_deg: float
    unit: str = "°"  # Of `error_deg`, which is in degrees only for the steering angle.

    def format_cells(self, format_time: Callable[[float], str]) -> tuple[str, str]:
        position = f"{self.drive}, {format_time(self.video_time_s)} into its clip"
        return position, f"{abs(self.error_deg):.{1 if self.unit else 2}f}{self.unit}"

    def find_log_time_s(self, drive_directory: Path) -> float | None:
        """Return the log time of this frame, or None if the drive lacks its aligned clip."""
        for clip in read_manifest(drive_directory).clips:
            if clip.fingerprint == self.clip and clip.sync:
                return clip.sync.to_log_time_s(self.video_time_s)
        return None


@dataclass(frozen=True, kw_only=True)
class SteeringMetadata(BaseMetadata):
    network: NetworkSpec
    split: FrameSplitRecord
    scores: Evaluation  # On the test set.
    worst: list[WorstFrame]
    shift_lines: list[tuple[float, float]] = field(default_factory=list)  # One fit per horizon.
    folds: list[Scores] = field(default_factory=list)  # The last fold produced this model.

    def __post_init__(self) -> None:
        if self.network.arch != ONNX:  # An ONNX file has no history.
            super().__post_init__()
        has_valid_count = len(self.shift_lines) in (0, len(self.network.horizons_s))
        is_finite = all(abs(slope) + abs(offset) < 1e30 for slope, offset in self.shift_lines)
        if not (has_valid_count and is_finite):
            raise ValueError("shift_lines needs one finite line for each horizon, or none")
