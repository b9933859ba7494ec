"""The loading code, on the default detector and on a tiny pose model with random weights."""

import av
import numpy as np
import pytest
import torch
from huggingface_hub import hf_hub_download

from canfuse.errors import InputError
from canfuse.perception.boxes import compute_iou
from canfuse.perception.detections import OBSERVATION_DTYPE, select_objects
from canfuse.perception.detector import Detector
from canfuse.perception.drives import DEFAULT_DETECTOR
from canfuse.perception.states.pose import PoseEstimator
from canfuse.perception.states.reader import UNKNOWN_STATE, StateReader
from canfuse.scene.objects import CATEGORY_NAMES
from tests.support import get_shared_path

CPU = torch.device("cpu")


def test_default_detector_finds_the_lead_car():
    with av.open(get_shared_path("perception/kitti-lead-car/video.mp4")) as container:
        image = next(container.decode(video=0)).to_ndarray(format="rgb24")[120:344, 460:780]
    try:
        hf_hub_download(DEFAULT_DETECTOR, "model.safetensors")
    except OSError as error:
        pytest.skip(f"{DEFAULT_DETECTOR} cannot be downloaded: {error}")
    [queries] = Detector(DEFAULT_DETECTOR, CPU).detect_objects([image.copy()])
    objects = select_objects(queries, 0, 320 / 224)
    iou = compute_iou(objects["box"] * (320, 224, 320, 224), np.array((95, 68, 242, 195)))
    assert iou.max() > 0.75
    assert CATEGORY_NAMES[objects["category"][iou.argmax()]] == "car"


def test_directory_without_a_model_is_refused(tmp_path):
    with pytest.raises(InputError, match="cannot be loaded"):
        Detector(str(tmp_path), CPU)


def test_pose_model_loads_from_a_directory(tmp_path):
    import transformers

    backbone = transformers.VitPoseBackboneConfig(
        hidden_size=16, num_hidden_layers=1, num_attention_heads=1, out_indices=[1]
    )
    config = transformers.VitPoseConfig(backbone_config=backbone, num_labels=17)
    transformers.VitPoseForPoseEstimation(config).save_pretrained(tmp_path)
    transformers.VitPoseImageProcessor().save_pretrained(tmp_path)
    estimator = PoseEstimator(str(tmp_path), CPU)
    image, people = np.zeros((180, 320, 3), np.uint8), np.zeros(2, OBSERVATION_DTYPE)
    people["box"] = (0.4, 0.1, 0.6, 0.9), (0.1, 0.4, 0.12, 0.5)
    people["track_id"], people["confidence"] = (0, 1), 0.9
    people["category"] = CATEGORY_NAMES.index("pedestrian")
    assert estimator.estimate_keypoints(image, people["box"]).shape == (2, 6, 3)
    reader = StateReader(estimator, "right")
    reader.add_frame(image, people, 0.0)
    assert reader.classify_states().tolist() == [0, UNKNOWN_STATE]  # The second is too small.
