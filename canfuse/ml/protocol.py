"""The interface that each kind of model implements. No torch is loaded."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from canfuse.arrays import Floats, Image
from canfuse.drive.drive import Drive
from canfuse.ml.reports.scores import TrainingSnapshot
from canfuse.ml.reports.tables import TextTable
from canfuse.ml.spec import NetworkOptions, Recipe
from canfuse.progress import Progress
from canfuse.signals.series import Signal
from canfuse.storage.home import PathLike

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class TrainingRequest[Model]:
    """The arguments of `train`, with the preset applied."""

    directory: Path
    arch: str
    signals: Sequence[str] | None
    preset_signals: Sequence[str] | None
    network: NetworkOptions
    recipe: Recipe
    parent: Model | None
    weights: PathLike | None
    device: torch.device
    progress: Progress
    on_epoch: Callable[[TrainingSnapshot], None] | None  # Also called about once a second.
    module: torch.nn.Module | None = None
    is_arch_automatic: bool = False  # The caller named no network, so `arch` may be replaced.


@dataclass(frozen=True)
class InputOption:
    """A signal that can be selected as a model input."""

    name: str
    is_default: bool
    reveals_steering: bool


@dataclass(frozen=True)
class ModelSummary:
    """A model's test error, and that of its strongest baseline that needs no network."""

    error: float
    baseline_name: str
    baseline_error: float
    r2: float | None = None
    tables: list[TextTable] = field(default_factory=list)  # Shown after training only.
    unit: str | None = None  # If it differs from the kind's.


@dataclass(frozen=True)
class ReportSection:
    """One titled part of an HTML report."""

    title: str
    text: str = ""
    svg: str = ""
    figures: Sequence[tuple[Image, str, str]] = ()  # RGB image, title and caption.


def format_error_name(kind: ModelKind[Any, Any, Any], unit: str | None) -> str:
    """Return the name of `kind`'s error metric, for a model whose target has `unit`."""
    if unit is None or unit == kind.unit:
        return kind.error_name
    return kind.error_name.removesuffix(kind.unit) + unit


class ModelKind[Model, Metadata, Result](Protocol):
    """The behaviour that differs between kinds of model. Methods import torch lazily."""

    name: str  # The predicted quantity, and the key in `KINDS`.
    metadata_type: type[Metadata]
    evaluation_type: type[Result]
    augmentations: tuple[str, ...]
    uses_video: bool  # It predicts from aligned frames, so it can also run on a live camera.
    supports_onnx: bool
    sample_name: str  # Plural.
    inputs_title: str
    error_name: str
    unit: str  # Of its errors, as a suffix.
    preview_title: str  # Of the values from `load_sample_preview`.
    target_title: str  # Of the values in a `TrainingSnapshot`, with the unit.
    drive_requirement: str

    def upgrade_metadata(self, fields: dict[str, Any]) -> None:
        """Convert the JSON fields of an older format version in place."""

    def get_unsupported_options(self, arch: str, backbone: str | None) -> set[str]:
        """Return the names of the training options that would have no effect."""

    def is_trainable(self, drive: Drive) -> bool:
        """Return whether `drive` has `drive_requirement`, from its manifest and catalog only."""

    def validate_drive(self, drive: Drive) -> None:
        """Raise InputError if `drive` lacks what predictions need."""

    def count_samples(self, drive: Drive) -> tuple[int, int]:
        """Return the number of samples within the drive's trim, and without a trim."""

    def list_inputs(self, drives: Sequence[Drive]) -> list[InputOption]:
        """Return the optional inputs that all `drives` have."""

    def load_sample_preview(self, drive: Drive, recipe: Recipe) -> tuple[Floats, Floats]:
        """Return the log time and one plottable value of each sample that `recipe` selects."""

    def train_model(self, request: TrainingRequest[Model], drives: Sequence[Drive]) -> Model:
        """Return the trained and evaluated model, not yet saved."""

    def load_model(self, directory: Path, metadata: Metadata, device: torch.device) -> Model:
        """Build the networks of `metadata` and load their weights."""

    def evaluate_model(
        self, model: Model, drives: Sequence[Drive], progress: Progress, *, include_seen: bool
    ) -> tuple[Result, Iterable[ReportSection]]:
        """Return the scores, and report sections that are rendered on iteration."""

    def predict_signals(
        self, model: Model, drive: Drive, start_s: float, end_s: float, progress: Progress
    ) -> dict[str, Signal]:
        """Return the predictions to export, by column name."""

    def format_tables(self, name: str, scores: Result, max_horizons: int) -> list[TextTable]:
        """Return the scores of model `name` beside its baselines."""

    def summarize_metadata(self, metadata: Metadata) -> ModelSummary:
        """Return the metrics that a list of models shows."""
