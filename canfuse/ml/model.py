"""Saving and loading a trained model of any kind."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from canfuse.errors import InputError
from canfuse.ml.registry import AnyKind, AnyMetadata, AnyModel, get_kind, read_metadata
from canfuse.ml.training.checkpoint import write_tensors
from canfuse.ml.training.devices import move_to_device, select_device
from canfuse.storage.atomic import write_directory_atomically
from canfuse.storage.documents import write_document
from canfuse.storage.home import MODEL_FILE, PathLike, resolve_model_path

WEIGHTS_FILE = "weights.safetensors"


@dataclass(frozen=True, eq=False, repr=False)
class BaseModel[Metadata: AnyMetadata, Network: nn.Module]:
    """A trained network, with its metadata and the directory that stores both."""

    directory: Path
    metadata: Metadata
    network: Network

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self.directory)!r})"

    @property
    def name(self) -> str:
        """The name of the model directory."""
        return self.directory.name

    @property
    def kind(self) -> AnyKind:
        """The registry entry that trains and evaluates this model."""
        return get_kind(self.metadata.network.arch)

    @property
    def networks_by_file(self) -> dict[str, nn.Module]:
        """The networks to save, by safetensors file name."""
        return {WEIGHTS_FILE: self.network}

    def save(self) -> None:
        """Write the weights and `model.json` to `directory`, atomically."""
        with write_directory_atomically(self.directory) as directory:
            self._write_files(directory)

    def _write_files(self, directory: Path) -> None:
        for file_name, network in self.networks_by_file.items():
            write_tensors(directory / file_name, network.state_dict())
        write_document(directory / MODEL_FILE, self.metadata)


def load_model(model: PathLike | AnyModel, device: str | None = None) -> AnyModel:
    """Load a trained model, in eval mode.

    Args:
        model: A model directory, a bare name in the home directory, an ONNX file or a loaded model.
            The last is returned unchanged, unless it is on another device than `device`.
        device: "cpu", "cuda" or "mps". By default, the available accelerator.

    Returns:
        A `Model` for steering, or a `PathModel`.

    Raises:
        InputError: The model is missing or corrupt, or `device` is unavailable.
    """
    if isinstance(model, BaseModel):
        if device is None or select_device(device) == model.network.device:
            return model
        model = model.directory
    metadata = read_metadata(directory := resolve_model_path(model))
    return get_kind(metadata.network.arch).load_model(directory, metadata, select_device(device))


def load_model_of_kind(
    model: PathLike | AnyModel, kind_name: str, device: str | None = None
) -> Any:
    """Like `load_model`, but raise InputError for a model of another kind."""
    loaded = load_model(model, device)
    if loaded.kind.name != kind_name:
        raise InputError(
            f"{loaded.name} predicts the {loaded.kind.name}. A {kind_name} model is required."
        )
    return loaded


def load_weights[Network: nn.Module](
    network: Network,
    path: Path,
    device: torch.device,
    legacy_names: Mapping[str, str] | None = None,
    default_weights: Mapping[str, Tensor] | None = None,
) -> Network:
    """Load the safetensors file `path` into `network`, and return it in eval mode on `device`.

    `legacy_names` maps the attribute names of model formats 1 and 2 to the current ones. It applies
    to each component of a key that `network` lacks, so timm's own keys are never changed.
    `default_weights` supplies the tensors that an older file lacks.
    """
    current_keys, renames = network.state_dict().keys(), legacy_names or {}

    def migrate_key(key: str) -> str:
        if key in current_keys:
            return key
        return ".".join(renames.get(name, name) for name in key.split("."))

    try:
        stored = {migrate_key(key): value for key, value in load_file(path).items()}
        network.load_state_dict({**(default_weights or {}), **stored})
    except (OSError, SafetensorError, RuntimeError) as error:
        raise InputError(
            f"{path} is missing, damaged or from another model.",
            hint="Copy the whole model directory again.",
        ) from error
    return move_to_device(network, device).eval()
