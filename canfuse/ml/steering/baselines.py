"""The predictions of a model and of its baselines, on the same samples."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from canfuse.arrays import Floats, Numbers
from canfuse.ml.spec import SPEED, STEERING
from canfuse.ml.steering.networks.base import SteeringNet

_SHUFFLE_POOL_SIZE = 512  # The size of the random feature sample of the shuffled-images baseline.
_BATCH_SIZE = 256
_REPEAT_NAMES = {STEERING: "repeat_last_angle", SPEED: "repeat_last_speed"}

LinearFit = tuple[float, float]  # Slope in degrees per image width per second, and intercept.


@dataclass(frozen=True)
class EvaluationBatch:
    features: Tensor
    inputs: Tensor
    shift: Tensor | None  # Horizontal image widths per second; None for a single-frame model.


@dataclass(frozen=True)
class Predictions:
    """Arrays that broadcast to (samples, horizons, targets). NaN means no prediction."""

    model: Numbers
    baselines: dict[str, Numbers]


def fit_shift_lines(shift: Floats, steering_deg: Floats) -> list[LinearFit]:
    """Fit steering against image shift by least squares, for each horizon."""
    lines = []
    for true_deg in steering_deg.T:
        is_finite = np.isfinite(true_deg)
        design_matrix = np.column_stack((shift[is_finite], np.ones(is_finite.sum())))
        slope, offset = np.linalg.lstsq(design_matrix, true_deg[is_finite])[0].tolist()
        lines.append((slope, offset))
    return lines


@torch.inference_mode()
def predict_with_baselines(
    network: SteeringNet,
    can_only: SteeringNet | None,
    lines: list[LinearFit],
    batches: Iterable[EvaluationBatch],
    sample_count: int,
) -> Predictions:
    """Run `network` and every applicable baseline on `batches` of `sample_count` samples."""
    spec, rng = network.spec, np.random.default_rng(0)
    is_in_pool = np.zeros(sample_count, bool)
    is_in_pool[rng.permutation(sample_count)[:_SHUFFLE_POOL_SIZE]] = True
    # Preallocated: many small results between large temporaries fragment the heap.
    predicted = np.empty((sample_count, len(spec.horizons_s), len(spec.targets)), np.float32)
    inputs = np.empty((sample_count, spec.timestep_count, len(spec.inputs)), np.float32)
    shift, shuffle_pool, start = np.zeros(sample_count, np.float32), [], 0
    for batch in batches:
        rows = slice(start, start := start + len(batch.inputs))
        predicted[rows] = network.forward_head(batch.features, batch.inputs).cpu().numpy()
        inputs[rows] = batch.inputs.cpu().numpy()
        shuffle_pool.append(batch.features[torch.from_numpy(is_in_pool[rows])])
        if batch.shift is not None:
            shift[rows] = batch.shift.cpu().numpy()

    def predict_shuffled(head_network: SteeringNet, features: Tensor) -> Numbers:
        outputs, timestep_count = [], head_network.spec.timestep_count
        for input_batch in torch.from_numpy(inputs[:, -timestep_count:]).split(_BATCH_SIZE):
            sampled = features[torch.from_numpy(rng.integers(len(features), size=len(input_batch)))]
            outputs.append(head_network.forward_head(sampled, input_batch.to(head_network.device)))
        return torch.cat(outputs).cpu().numpy()

    masks = {
        target: np.where(np.array(spec.targets) == target, np.float32(1), np.float32("nan"))
        for target in spec.targets
    }
    constant_name = "always_zero" if spec.predicts_steering else "training_mean"
    baselines = {constant_name: float(network.target_mean) * masks[spec.target]}
    if network.is_opaque and not spec.predicts_steering:
        baselines = {"always_zero": 0 * masks[spec.target]}  # The file holds no training mean.
    if lines:
        slopes, offsets = np.array(lines, np.float32).T[..., None]
        baselines["image_shift_line"] = (shift[:, None, None] * slopes + offsets) * masks[
            spec.target
        ]
    if can_only:
        empty_features = torch.empty(1, can_only.spec.timestep_count, 0, device=can_only.device)
        baselines["can_only"] = predict_shuffled(can_only, empty_features)
    if spec.inputs and spec.uses_images and not network.is_opaque:
        baselines["shuffled_images"] = predict_shuffled(network, torch.cat(shuffle_pool))
    for target in spec.targets:
        if target in spec.inputs:
            name = _REPEAT_NAMES.get(target, "repeat_last_value")
            baselines[name] = inputs[:, -1, spec.inputs.index(target), None, None] * masks[target]
    return Predictions(predicted, baselines)
