"""The fields of `model.json` that every kind of model has. No torch is loaded."""

from dataclasses import dataclass, field

from canfuse.ml.reports.scores import EpochRecord
from canfuse.ml.spec import Recipe
from canfuse.ml.training.signature import Signature
from canfuse.ml.training.split import Intervals

FORMAT_VERSION = 4


@dataclass(frozen=True)
class SplitRecord:
    """The training set. `trained_on` and `signatures` include those of the parent model."""

    method: str
    drives: list[str]
    train_frames: int
    trained_on: Intervals
    signatures: list[Signature] = field(default_factory=list)  # Since format version 3.


@dataclass(frozen=True, kw_only=True)
class BaseMetadata:
    """The training config and history of a model."""

    format_version: int = FORMAT_VERSION
    recipe: Recipe
    history: list[EpochRecord]
    device: str
    notices: list[str] = field(default_factory=list)
    started_from: str | None = None

    def __post_init__(self) -> None:
        if not self.history:
            raise ValueError("history is empty")

    @property
    def saved_epoch(self) -> EpochRecord:
        """The epoch whose weights were saved: the best with early stopping, otherwise the last."""
        if self.recipe.patience:
            return min(self.history, key=lambda epoch: epoch.validation_error)
        return self.history[-1]
