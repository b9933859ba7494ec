"""The result types of an alignment."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from canfuse.drive.video.clock_mapping import ClockMapping

SyncStatus = Literal["aligned", "undecided"]


@dataclass(frozen=True)
class Candidate:
    """A peak of the offset search. `evidence` is its score, an approximate log-likelihood ratio."""

    start_s: float
    evidence: float


@dataclass(frozen=True)
class ClipAlignment:
    """The estimated mapping of one clip, or the `reason` that it is undecided."""

    mapping: ClockMapping | None
    reason: str = ""
    candidates: tuple[Candidate, ...] = ()
    # From exposure until the recorder received the frame.
    camera_delay_s: float | None = None
    is_refuted: bool = False  # It matches the log coarsely, but fails verification.

    def format_summary(self) -> str:
        if self.mapping and self.camera_delay_s is not None:
            return (
                f"{self.mapping.format_summary()}, camera delay {1000 * self.camera_delay_s:.0f} ms"
            )
        return self.mapping.format_summary() if self.mapping else f"undecided, since {self.reason}"


@dataclass(frozen=True)
class DriveAlignment:
    clips: dict[str, ClipAlignment]  # By file.
    stops: list[tuple[float, float]]


@dataclass(frozen=True)
class ClipSync:
    """The alignment of one clip: log time = `start_s` + `rate` * video time + earlier `jumps`."""

    file: str
    status: SyncStatus
    # The next five fields are the stored mapping, which an undecided run keeps unless it refutes
    # it.
    start_s: float | None
    rate: float | None
    uncertainty_s: float | None
    method: str | None
    jumps: tuple[tuple[float, float], ...]
    camera_delay_s: float | None
    summary: str
    candidates: tuple[Candidate, ...]
    unverified_s: tuple[tuple[float, float], ...] = ()  # Video time that is not aligned.


@dataclass(frozen=True)
class SyncReport:
    """The result of `sync_drive`.

    Attributes:
        status: "aligned" if every clip is aligned, and otherwise "undecided".
        clips: The result for each clip.
        stops: Intervals of log time in which the car is stationary.
        warnings: Messages about mirrored video or an inverted signal.
        picture: The path of the diagnostic plot, a PNG file in the drive's cache.
    """

    status: SyncStatus
    clips: list[ClipSync]
    stops: list[tuple[float, float]]
    warnings: list[str]
    picture: Path
