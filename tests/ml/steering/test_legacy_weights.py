"""The weights keys of model formats 1 and 2, for the layers that tests/fixtures does not cover."""

from dataclasses import replace

import pytest
import torch

from canfuse.errors import InputError
from canfuse.ml.model import load_weights
from canfuse.ml.presets import get_default_spec
from canfuse.ml.steering.networks.architectures import build_network
from canfuse.ml.steering.networks.base import LEGACY_WEIGHT_NAMES
from canfuse.ml.training.checkpoint import write_tensors

# The key prefixes that release 0.2.1 writes, by current prefix. The first match applies.
LEGACY_PREFIXES = {
    "attention_mlp.": "trust.",
    "backbone.std": "backbone.spread",
    "can_branch.0.lstm.": "can.0.memory.",
    "can_branch.": "can.",
    "image_branch.lstm.": "image.memory.",
    "image_branch.": "image.",
    "input_std": "input_spread",
    "linear_skip.": "line.",
    "projections.": "widen.",
    "speed_mean_std": "speed_scale",
    "steering_rms": "target_spread",
    "value_weights": "mix",
}


def to_legacy_key(key):
    for prefix, legacy_prefix in LEGACY_PREFIXES.items():
        if key.startswith(prefix):
            return legacy_prefix + key.removeprefix(prefix)
    return key


@pytest.mark.parametrize(
    ("arch", "options"),
    [
        ("motion", {"backbone": "flow"}),
        ("dave2", {}),
        ("mfe-ssnet", {"backbone": "test_resnet", "fusion": "sum"}),
        ("mfe-ssnet", {"backbone": "none"}),
        ("edgenet", {"backbone": "test_efficientnet"}),
    ],
)
def test_load_weights_migrates_legacy_keys(arch, options, tmp_path):
    spec = replace(get_default_spec(arch), inputs=("yaw_rate_dps",), **options)
    expected = {key: value + 1 for key, value in build_network(spec).state_dict().items()}
    path, device = tmp_path / "weights.safetensors", torch.device("cpu")
    write_tensors(path, {to_legacy_key(key): value for key, value in expected.items()})
    network = load_weights(build_network(spec), path, device, LEGACY_WEIGHT_NAMES)
    torch.testing.assert_close(dict(network.state_dict()), expected, rtol=0, atol=0)
    with pytest.raises(InputError, match="from another model"):
        load_weights(build_network(spec), path, device)


def test_road_model_of_release_0_3_0_keeps_the_sum_of_its_branches(tmp_path):
    spec = replace(get_default_spec("road"), backbone="test_vit", horizons_s=(0.0, 0.25, 1.0))
    added_names = ("trend", "log_outlier_scale", "road_weights", "road_fractions")
    stored = {
        key: value + 0.01
        for key, value in build_network(spec).state_dict().items()
        if not any(name in key for name in added_names)
    }
    write_tensors(path := tmp_path / "weights.safetensors", stored)
    network = build_network(spec)
    load_weights(network, path, torch.device("cpu"), {}, network.get_default_weights())
    assert network.road_weights.tolist() == [0, 0.5, 1] and not network.road_fractions.any()
    assert not network.motion_head.trend.weight.any()
    assert network.motion_head.log_outlier_scale.exp() > 1e6
