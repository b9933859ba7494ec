"""Networks that canfuse did not define: a user's torch module, and an ONNX file."""

import inspect
from pathlib import Path
from typing import override

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from canfuse.errors import InputError
from canfuse.ml.spec import NetworkSpec
from canfuse.ml.steering.networks.base import SteeringNet
from canfuse.ml.steering.onnx_file import NUMPY_TYPES, open_session
from canfuse.threads import map_in_threads


def to_module_images(windows: Tensor) -> Tensor:
    """Convert (..., frames, height, width, 3) to (..., 3 * frames, height, width) in 0..1."""
    return windows.movedim(-1, -3).flatten(-4, -3) / 255


def has_signals_parameter(module: nn.Module) -> bool:
    """Return whether `module.forward` accepts a second argument."""
    try:
        inspect.signature(module.forward).bind(None, None)
    except TypeError:
        return False
    return True


class ModuleNet(SteeringNet):
    """Calls `module(images)` or `module(images, signals)`, and scales its output."""

    def __init__(self, spec: NetworkSpec, module: nn.Module) -> None:
        super().__init__(spec)
        self.module, self._has_signals_parameter = module, has_signals_parameter(module)

    def validate_module(self) -> None:
        """Run one batch, which also materializes lazy layers. Raise InputError if that fails."""
        spec, was_training = self.spec, self.training
        image_shape = (3 * spec.frames, spec.crop.height, spec.crop.width)
        output_size = len(spec.targets) * len(spec.horizons_s)
        images = torch.zeros(2, spec.frames, spec.crop.height, spec.crop.width, 3)
        try:
            with torch.no_grad():
                outputs = self.eval()._call_module(images, torch.zeros(2, len(spec.inputs)))
        except (RuntimeError, TypeError, ValueError) as error:
            raise InputError(
                f"module fails on images shaped (batch, {', '.join(map(str, image_shape))}) and "
                f"{len(spec.inputs)} signals: {error}"
            ) from error
        self.train(was_training)
        if not isinstance(outputs, Tensor) or outputs.numel() != 2 * output_size:
            raise InputError(f"module must return one tensor shaped (batch, {output_size}).")
        if not any(parameter.requires_grad for parameter in self.module.parameters()):
            raise InputError("module has no parameter to train.")

    @override
    def encode(self, previous: Tensor, current: Tensor, dt_s: Tensor) -> Tensor:
        return current

    @override
    def compute_outputs(self, features: Tensor, inputs: Tensor) -> Tensor:
        return self._call_module(features, inputs[:, -1]).reshape(features.shape[0], -1)

    def _call_module(self, windows: Tensor, signals: Tensor) -> Tensor:
        images = to_module_images(windows).contiguous()
        outputs: Tensor = self.module(
            *((images, signals) if self._has_signals_parameter else (images,))
        )
        return outputs


class OnnxNet(SteeringNet):
    """Runs an ONNX file in ONNX Runtime, one window per call."""

    is_opaque = True

    def __init__(self, spec: NetworkSpec, path: Path) -> None:
        super().__init__(spec)
        self.path, self._session = path, open_session(path)
        self._arguments = {argument.name: argument for argument in self._session.get_inputs()}

    @override
    def forward(self, images: Tensor, time_s: Tensor, inputs: Tensor) -> Tensor:
        size = self._arguments["frames"].shape[1:3]
        if all(isinstance(size_px, int) for size_px in size) and size != [*images.shape[2:4]]:
            planes = functional.interpolate(images.flatten(0, 1).movedim(3, 1), size, mode="area")
            images = planes.movedim(1, 3).unflatten(0, images.shape[:2])
        windows = list(zip(images, time_s, inputs, strict=True))
        outputs = map_in_threads(lambda window: self._run_window(*window), windows)
        return torch.stack(outputs).to(images.device)

    @override
    def forward_head(self, features: Tensor, inputs: Tensor) -> Tensor:
        return features

    def _run_window(self, frames: Tensor, time_s: Tensor, signals: Tensor) -> Tensor:
        values = {"frames": frames, "time_s": time_s, "signals": signals}
        feed = {
            name: values[name].cpu().numpy().astype(NUMPY_TYPES[argument.type])
            for name, argument in self._arguments.items()
        }
        shape = (len(self.spec.targets), len(self.spec.horizons_s))
        try:
            outputs = np.array(self._session.run(self.spec.targets, feed), np.float32)
            return torch.from_numpy(outputs.reshape(shape).T)
        except Exception as error:  # ONNX Runtime's errors share no narrower base class.
            raise InputError(
                f"{self.path.name} gives no output for {shape[1]} horizons from frames shaped "
                f"{tuple(frames.shape)}: {error}"
            ) from error
