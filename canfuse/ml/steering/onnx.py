"""ONNX export of a steering model with its preprocessing, verified against torch."""

import logging
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import override

import numpy as np
import torch
from torch import Tensor, nn

from canfuse.arrays import Numbers
from canfuse.errors import InputError
from canfuse.hints import Option
from canfuse.ml.model import BaseModel
from canfuse.ml.steering.model import Model, load_steering_model
from canfuse.ml.steering.networks.base import SteeringNet
from canfuse.ml.steering.networks.external import OnnxNet
from canfuse.ml.steering.onnx_file import SPEC_PROPERTY, TRAINED_ON_PROPERTY
from canfuse.progress import Progress
from canfuse.storage.atomic import require_absent, write_file_atomically
from canfuse.storage.documents import to_json
from canfuse.storage.home import PathLike

_MAX_DIFFERENCE = 0.002  # In standard deviations of each target.


@dataclass(frozen=True)
class OnnxExport:
    path: Path
    inputs: dict[str, list[int | str]]  # Shapes, by name.
    outputs: dict[str, list[int | str]]
    difference_deg: float  # The maximum difference from torch, on synthetic frames of two sizes.


class PreprocessingWrapper(nn.Module):
    """`preprocess_frame` followed by the network, for one window of frames of any size."""

    def __init__(self, network: SteeringNet) -> None:
        super().__init__()
        self.network = network

    @override
    def forward(self, frames: Tensor, time_s: Tensor, signals: Tensor) -> tuple[Tensor, ...]:
        crop = self.network.spec.crop
        full_height, top = crop.rows
        row_weights = _build_resize_matrix(full_height, frames.shape[1])[top : top + crop.height]
        column_weights = _build_resize_matrix(crop.width, frames.shape[2])
        resized = row_weights @ frames.permute(0, 3, 1, 2).float() @ column_weights.T
        images = resized.permute(0, 2, 3, 1)
        relative_time_s = (time_s - time_s[-1]).float()
        predicted = self.network(images[None], relative_time_s[None], signals[None])
        return tuple(predicted[0].unbind(1))


def _build_resize_matrix(output_px: int, input_px: int) -> Tensor:
    """Return the (output_px, input_px) matrix of area interpolation."""
    positions = torch.arange(input_px, dtype=torch.float32)
    edges = torch.arange(output_px + 1)[:, None] * ((positions[-1] + 1) / output_px)
    starts, ends = torch.maximum(positions, edges[:-1]), torch.minimum(positions + 1, edges[1:])
    overlaps = (ends - starts).clamp(min=0)
    return overlaps / overlaps.sum(1, keepdim=True)


def convert_network(network: SteeringNet) -> torch.onnx.ONNXProgram:
    """Return the ONNX program of `network`, which is on the CPU, with its preprocessing."""
    spec, dynamic_axes = network.spec, {1: torch.export.Dim("height"), 2: torch.export.Dim("width")}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # They concern torch's internals.
        try:
            program = torch.onnx.export(
                PreprocessingWrapper(network).eval(),
                tuple(map(torch.from_numpy, _make_test_window(network, 270, 480).values())),
                input_names=["frames", "time_s", "signals"],
                output_names=spec.targets,
                dynamic_shapes=(dynamic_axes, None, None),
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            raise InputError(
                f"torch cannot export the {spec.backbone} network to ONNX.",
                hint="Use a network whose control flow does not depend on its input.",
            ) from error
    assert program
    program.model.metadata_props[SPEC_PROPERTY] = to_json(spec).decode()
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, which contain local paths.
    return program


def export_onnx(
    model: PathLike | Model,
    out: PathLike,
    *,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> OnnxExport:
    """Export a steering model as one ONNX file that takes full video frames.

    Args:
        model: A model directory, a bare name in the home directory, or a loaded model.
        out: The file to write, ending in `.onnx`.
        overwrite: Replace `out` if it exists.
        progress: Receives progress updates, and can cancel the job.

    Returns:
        The path, the input and output shapes, and the maximum difference from torch.

    Raises:
        InputError: `out` exists, the network cannot be exported, or ONNX Runtime disagrees with
            torch.
    """
    import onnxruntime

    (progress := progress or Progress()).start_stage("Converting to ONNX", 1)
    path = Path(out).expanduser()
    if path.suffix.lower() != ".onnx":
        raise InputError(f"The output file name '{path.name}' must end in .onnx.")
    if not overwrite:
        require_absent(path, hint=t"Choose another name, or use {Option('overwrite')}")
    model = load_steering_model(model.directory if isinstance(model, BaseModel) else model, "cpu")
    if isinstance(model.network, OnnxNet):
        raise InputError(f"{model.name} is stored as ONNX already.", f"Copy {model.network.path}.")
    network, spec = model.network, model.metadata.network
    wrapper, program = PreprocessingWrapper(network).eval(), convert_network(network)
    trained_on = to_json(model.metadata.split.trained_on).decode()
    program.model.metadata_props[TRAINED_ON_PROPERTY] = trained_on
    with write_file_atomically(path, overwrite=overwrite) as temporary_path:
        program.save(temporary_path, external_data=False)
        session = onnxruntime.InferenceSession(temporary_path, providers=["CPUExecutionProvider"])
        inputs = {argument.name: argument.shape for argument in session.get_inputs()}
        outputs = {argument.name: argument.shape for argument in session.get_outputs()}
        differences = []
        for size in ((360, 640), (481, 643)):
            window = _make_test_window(network, *size)
            with torch.inference_mode():
                expected = torch.stack(wrapper(*map(torch.from_numpy, window.values()))).numpy()
            actual = session.run(None, {name: window[name] for name in inputs})
            errors: Numbers = np.array(actual) - expected
            differences.append(np.abs(errors).max(axis=1))
        del session  # Windows cannot move a file that is open.
        max_differences = np.max(differences, axis=0)
        if not (max_differences <= _MAX_DIFFERENCE * model.network.target_stds.numpy()).all():
            raise InputError(
                f"In ONNX Runtime, {model.name} differs from torch by {max_differences[0]:.3g}"
                f"{spec.target_unit}, so nothing was written.",
                hint="Upgrade onnxruntime, or use another network.",
            )
        progress.add_progress()
    return OnnxExport(path, inputs, outputs, float(max_differences[0]))


def _make_test_window(network: SteeringNet, height: int, width: int) -> dict[str, Numbers]:
    """Return the ONNX inputs for a smooth panning texture and normally distributed signals."""
    spec, rng = network.spec, np.random.default_rng(height)
    noise = torch.from_numpy(rng.uniform(0, 255, (1, 3 + spec.depth, 24, 48)))
    scene = nn.functional.interpolate(noise, (height, 2 * width), mode="bilinear")[0].byte()
    frames = [
        scene[..., 5 * index : 5 * index + width].permute(1, 2, 0) for index in range(spec.frames)
    ]
    signals = rng.normal(network.input_mean, network.input_std, (spec.frames, len(spec.inputs)))
    return {
        "frames": np.stack(frames),
        "time_s": np.arange(spec.frames) * spec.step_s,
        "signals": signals.astype(np.float32),
    }
