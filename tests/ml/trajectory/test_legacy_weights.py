import torch
from safetensors.torch import load_file

from canfuse.ml.model import WEIGHTS_FILE, load_weights
from canfuse.ml.training.checkpoint import write_tensors
from canfuse.ml.trajectory.network import LEGACY_WEIGHT_NAMES, SiChauffeurNet
from tests.support import ROOT

# The keys that only a GAN has in model format 2, and their shapes.
LEGACY_GAN_SHAPES = {
    "noise.weight": (128, 8),
    "judge.condition.weight": (16, 128),
    "judge.condition.bias": (16,),
    "judge.classifier.weight_ih_l0": (192, 20),
    "judge.classifier.weight_hh_l0": (192, 48),
    "judge.classifier.bias_ih_l0": (192,),
    "judge.classifier.bias_hh_l0": (192,),
    "judge.decision.0.weight": (32, 48),
    "judge.decision.0.bias": (32,),
    "judge.decision.2.weight": (1, 32),
    "judge.decision.2.bias": (1,),
}


def test_gan_weights_of_format_2_load_under_current_names(tmp_path):
    tensors = load_file(ROOT / "tests/fixtures/v2/path" / WEIGHTS_FILE)
    tensors |= {key: torch.rand(shape) for key, shape in LEGACY_GAN_SHAPES.items()}
    write_tensors(path := tmp_path / WEIGHTS_FILE, tensors)
    network = SiChauffeurNet(is_gan=True)
    load_weights(network, path, torch.device("cpu"), LEGACY_WEIGHT_NAMES)
    assert torch.equal(network.noise_embedding.weight, tensors["noise.weight"])
    assert torch.equal(network.fusion[0].weight, tensors["mix.0.weight"])
    assert torch.equal(
        network.discriminator.lstm.bias_hh_l0, tensors["judge.classifier.bias_hh_l0"]
    )
