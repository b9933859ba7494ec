"""A pretrained top-down pose model of the ViTPose family, from transformers."""

import numpy as np
import torch

from canfuse.arrays import Floats, Image
from canfuse.hints import Option
from canfuse.perception.hub import load_pretrained

_COCO_ARM_KEYPOINTS = slice(5, 11)


class PoseEstimator:
    def __init__(self, name: str, device: torch.device) -> None:
        network, self._processor = load_pretrained(
            "VitPoseForPoseEstimation", name, Option("pose-model")
        )
        self._network, self._device = network.to(device), device

    @torch.inference_mode()
    def estimate_keypoints(self, image: Image, boxes: Floats) -> Floats:
        """Return the `hand_signals.KEYPOINT_NAMES` of the person in each of `boxes`.

        `boxes` are fractions of the RGB `image`. The result is shaped (boxes, keypoints, 3), with
        x and y in pixels, and the confidence.
        """
        corners_px = boxes * np.tile(image.shape[1::-1], 2)
        regions = [np.hstack((corners_px[:, :2], corners_px[:, 2:] - corners_px[:, :2])).tolist()]
        pixels = self._processor(images=[image], boxes=regions, return_tensors="pt")["pixel_values"]
        # ViTPose+ has one expert per data set, of which COCO's is the first.
        expert_indices = torch.zeros(len(boxes), dtype=torch.long, device=self._device)
        outputs = self._network(pixels.to(self._device), dataset_index=expert_indices)
        [poses] = self._processor.post_process_pose_estimation(outputs, boxes=regions)
        keypoints = [np.column_stack((pose["keypoints"], pose["scores"])) for pose in poses]
        return np.array(keypoints, np.float64)[:, _COCO_ARM_KEYPOINTS]
