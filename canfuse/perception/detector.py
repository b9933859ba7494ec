"""A pretrained object detector of the DETR family, from transformers."""

from collections.abc import Sequence
from contextlib import nullcontext
from itertools import pairwise
from threading import Lock

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from canfuse.arrays import Floats, Image
from canfuse.errors import InputError
from canfuse.hints import Option
from canfuse.perception.detections import LABELS
from canfuse.perception.hub import load_pretrained


class Detector:
    """Returns calibrated class probabilities and boxes. Threads may share an instance."""

    def __init__(self, name: str, device: torch.device) -> None:
        network, self._processor = load_pretrained(
            "AutoModelForObjectDetection", name, Option("detector")
        )
        labels = [
            "".join(filter(str.isalpha, network.config.id2label[index].lower()))
            for index in range(network.config.num_labels)
        ]
        self._membership = torch.tensor(
            [[label in spellings for spellings in LABELS.values()] for label in labels]
        ).float()
        if not self._membership.any():
            raise InputError(
                f"The detector '{name}' has none of the classes {', '.join(LABELS)}.",
                t"Give {Option('detector')} a model that was trained on COCO.",
            )
        _merge_batch_norms(network)
        self._network = network.to(device, memory_format=torch.channels_last)
        self._device = device
        # An accelerator holds one batch at a time, so its memory does not limit the thread count.
        self._lock = nullcontext() if device.type == "cpu" else Lock()

    @torch.inference_mode()
    def detect_objects(self, images: Sequence[Image]) -> Floats:
        """Detect objects in RGB `images` of one size.

        Returns:
            An array shaped (images, queries, 4 + classes): left, top, right and bottom as
            fractions of the image, then the probability of each class of `LABELS`.
        """
        inputs = self._processor(
            images=list(images),
            do_resize="shortest_edge" not in dict(self._processor.size),  # A fixed input size.
            input_data_format="channels_last",
            return_tensors="pt",
        )
        device = self._device
        with self._lock, torch.autocast(device.type, torch.float16, enabled=device.type == "cuda"):
            pixels = inputs["pixel_values"].to(device, memory_format=torch.channels_last)
            outputs = self._network(pixel_values=pixels)
        centres, sizes = outputs.pred_boxes.float().cpu().chunk(2, dim=-1)
        boxes = torch.cat((centres - sizes / 2, centres + sizes / 2), dim=-1).clamp(0, 1)
        probabilities = self._compute_probabilities(outputs.logits.float().cpu())
        return torch.cat((boxes, probabilities), dim=-1).numpy().astype(np.float64)

    def _compute_probabilities(self, logits: Tensor) -> Tensor:
        if logits.shape[-1] == len(self._membership):  # Focal loss: one sigmoid per class.
            return (logits.sigmoid()[..., None] * self._membership).amax(dim=-2)
        # Training weights the no-object class by `eos_coefficient`, which inflates the odds of
        # every object by its inverse. Undoing that lets one threshold serve all detectors.
        logits[..., -1] -= np.log(getattr(self._network.config, "eos_coefficient", 1.0))
        return logits.softmax(dim=-1)[..., :-1] @ self._membership


def _merge_batch_norms(network: nn.Module) -> None:
    """Fold each frozen batch normalization into the convolution before it."""
    for parent in list(network.modules()):
        for (_, convolution), (name, norm) in pairwise(list(parent.named_children())):
            if isinstance(convolution, nn.Conv2d) and "FrozenBatchNorm" in type(norm).__name__:
                state = norm.state_dict()
                convolution.weight, convolution.bias = fuse_conv_bn_weights(
                    convolution.weight,
                    convolution.bias,
                    state["running_mean"],
                    state["running_var"],
                    1e-5,
                    state["weight"],
                    state["bias"],
                )
                setattr(parent, name, nn.Identity())
