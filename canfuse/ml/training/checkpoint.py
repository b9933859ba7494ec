"""Checkpoints of the network and optimiser state, from which an interrupted run resumes."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save_file
from torch import Tensor

from canfuse.errors import InputError
from canfuse.ml.reports.scores import EpochRecord
from canfuse.ml.training.devices import broadcast_bytes, get_rank_and_world_size, to_byte_tensor
from canfuse.storage.atomic import write_file_atomically


@dataclass
class TrainingState:
    network: torch.nn.Module
    optimiser: torch.optim.Optimizer
    step: int = 0
    history: list[EpochRecord] = field(default_factory=list)
    best_weights: dict[str, Tensor] = field(default_factory=dict)  # For early stopping.
    # The training error and samples per second of an epoch whose validation has not finished.
    unvalidated_epoch: tuple[float, float] | None = None


@dataclass(frozen=True)
class Checkpoint:
    """A safetensors file of a `TrainingState`. Under torchrun, only rank 0 accesses it."""

    path: Path
    run_key: str  # A digest of the settings and data, which a resumed run must match.

    def save(self, state: TrainingState) -> None:
        if get_rank_and_world_size()[0]:
            return
        metadata = {
            "run": self.run_key,
            "step": state.step,
            "history": [*map(asdict, state.history)],
            "unvalidated_epoch": state.unvalidated_epoch,
        }
        tensors = {"metadata": to_byte_tensor(json.dumps(metadata).encode())}
        tensors |= {f"network/{name}": value for name, value in state.network.state_dict().items()}
        tensors |= {f"best/{name}": value for name, value in state.best_weights.items()}
        for index, parameter_state in state.optimiser.state_dict()["state"].items():
            tensors |= {
                f"optimiser/{index}/{name}": value for name, value in parameter_state.items()
            }
        with write_file_atomically(self.path) as temporary_path:
            write_tensors(temporary_path, tensors)

    def restore_state(self, state: TrainingState) -> None:
        """Load the checkpoint into `state`, if the file exists."""
        has_file = get_rank_and_world_size()[0] == 0 and self.path.exists()
        if not (data := broadcast_bytes(self.path.read_bytes() if has_file else b"")):
            return
        try:
            tensors = load(data)
            metadata = json.loads(tensors.pop("metadata").numpy().tobytes())
        except SafetensorError, KeyError, ValueError:
            metadata = {}
        if metadata.get("run") != self.run_key:
            raise InputError(
                "An unfinished run with other settings, data or canfuse version has this name.",
                hint=f"Repeat its settings to resume, choose another name, or delete {self.path}.",
            )
        weights: dict[str, Tensor] = {}
        optimiser_state = state.optimiser.state_dict()
        parameters = state.optimiser.param_groups[0]["params"]
        for key, value in tensors.items():
            prefix, _, name = key.partition("/")
            if prefix == "optimiser":
                index, _, name = name.partition("/")
                # A fused optimiser needs its state in the memory format of the parameter.
                parameter = parameters[int(index)]
                tensor = torch.empty_like(parameter).copy_(value) if name != "step" else value
                optimiser_state["state"].setdefault(int(index), {})[name] = tensor
            else:
                (weights if prefix == "network" else state.best_weights)[name] = value
        state.network.load_state_dict(weights)
        state.optimiser.load_state_dict(optimiser_state)
        state.step = metadata["step"]
        state.history = [EpochRecord(**epoch) for epoch in metadata["history"]]
        state.unvalidated_epoch = metadata.get("unvalidated_epoch")

    def delete_file(self) -> None:
        if get_rank_and_world_size()[0] == 0:
            self.path.unlink(missing_ok=True)


def write_tensors(path: Path, tensors: dict[str, Tensor]) -> None:
    # safetensors rejects shared storage, in which cuDNN keeps an LSTM's weights, so copy them.
    copies = {
        name: tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    save_file(copies, path)
