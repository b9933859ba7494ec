"""The registry of model kinds, and reading the metadata of any kind. No torch is loaded."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from canfuse.errors import InputError
from canfuse.hints import Command
from canfuse.ml.metadata import FORMAT_VERSION
from canfuse.ml.presets import get_kind_name
from canfuse.ml.protocol import ModelKind
from canfuse.ml.reports.scores import Evaluation
from canfuse.ml.steering.kind import SteeringKind
from canfuse.ml.steering.metadata import SteeringMetadata
from canfuse.ml.steering.onnx_file import read_onnx_metadata
from canfuse.ml.trajectory.kind import TrajectoryKind
from canfuse.ml.trajectory.metadata import TrajectoryEvaluation, TrajectoryMetadata
from canfuse.storage.documents import read_document
from canfuse.storage.home import MODEL_FILE

if TYPE_CHECKING:
    from canfuse.ml.steering.model import Model
    from canfuse.ml.trajectory.model import PathModel

type AnyKind = ModelKind[Any, Any, Any]
type AnyModel = Model | PathModel
type AnyMetadata = SteeringMetadata | TrajectoryMetadata
type AnyEvaluation = Evaluation | TrajectoryEvaluation

KINDS: dict[str, AnyKind] = {"steering": SteeringKind(), "path": TrajectoryKind()}


def get_kind(arch: str) -> AnyKind:
    """Return the kind of architecture `arch`. An unlisted name may be any timm network."""
    return KINDS[get_kind_name(arch)]


def get_evaluation_kind(scores: AnyEvaluation) -> AnyKind:
    """Return the kind of model that produced `scores`."""
    return next(kind for kind in KINDS.values() if isinstance(scores, kind.evaluation_type))


@dataclass(frozen=True)
class _NetworkHeader:
    arch: str


@dataclass(frozen=True)
class _MetadataHeader:
    network: _NetworkHeader


def read_metadata(directory: Path) -> AnyMetadata:
    """Return the metadata of the model in `directory`, upgraded to the current format."""
    if directory.suffix.lower() == ".onnx" and not directory.is_dir():
        return read_onnx_metadata(directory)
    if not (path := directory / MODEL_FILE).is_file():
        raise InputError(
            f"{directory} is not a model: it has no {MODEL_FILE}.",
            hint=t"Create one with {Command('train')}.",
        )
    hint = "train the model again"
    kind = get_kind(read_document(path, _MetadataHeader, FORMAT_VERSION, hint).network.arch)
    return read_document(path, kind.metadata_type, FORMAT_VERSION, hint, kind.upgrade_metadata)
