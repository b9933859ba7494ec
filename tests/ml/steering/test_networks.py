from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from canfuse.ml.presets import ARCHITECTURES, get_default_spec
from canfuse.ml.steering.networks.architectures import build_network
from canfuse.ml.steering.networks.backbones import compute_sobel_edges
from canfuse.ml.steering.networks.egomotion import _suppress_outliers
from canfuse.ml.steering.networks.flow import (
    compute_image_shift,
    compute_matched_flow,
    compute_optical_flow,
    mirror_flow,
)


def test_dave2_has_the_published_size():
    network = build_network(get_default_spec("dave2"))
    assert sum(weights.numel() for weights in network.parameters()) == 252_219


@pytest.mark.parametrize("arch", [*ARCHITECTURES, "vit_tiny_patch16_224"])
def test_network_output_has_expected_shape(arch):
    spec = replace(get_default_spec(arch), inputs=("a", "b"))
    with torch.device("meta"):  # Shapes only: the largest network would take a minute.
        size = (spec.crop.height, spec.crop.width, 3 + spec.depth)
        inputs = [torch.zeros(2, spec.frames, *shape) for shape in (size, (), (2,))]
        assert build_network(spec)(*inputs).shape == (2, len(spec.horizons_s), len(spec.targets))


@settings(max_examples=15)
@given(st.integers(-14, 14), st.floats(0.6, 1.4), st.integers(0, 1000))
def test_optical_flow_recovers_shift_at_any_exposure(shift_px, gain, seed):
    generator = torch.Generator().manual_seed(seed)
    layers = (torch.rand(1, 3, 2 * size, 4 * size, generator=generator) for size in (3, 6, 12))
    scene = sum(55 * functional.interpolate(layer, (96, 200), mode="bicubic") for layer in layers)
    previous, current = (scene[..., x : x + 160].permute(0, 2, 3, 1) for x in (20, 20 - shift_px))
    dt_s = torch.tensor([0.1])
    flow = compute_optical_flow(previous, current * gain, dt_s)
    assert compute_image_shift(flow).item() * 16 == pytest.approx(shift_px, abs=0.3, rel=0.05)
    mirrored = compute_optical_flow(previous.flip(2), current.flip(2) * gain, dt_s)
    torch.testing.assert_close(mirror_flow(flow), mirrored, atol=0.02, rtol=0)


@settings(max_examples=10)
@given(st.integers(-40, 40), st.integers(0, 1000))
def test_matched_flow_recovers_large_shift_above_static_rows(shift_px, seed):
    generator = torch.Generator().manual_seed(seed)
    noise = torch.rand(1, 3, 24, 60, generator=generator)
    scene = 200 * functional.interpolate(noise, (96, 240), mode="bilinear").permute(0, 2, 3, 1)
    previous, current = (scene[:, :, x : x + 160].clone() for x in (40, 40 - shift_px))
    current[:, 56:] = previous[:, 56:]  # A bonnet, or lane markings in a steady turn.
    flow = compute_matched_flow(previous, current, torch.tensor([0.1]))
    assert flow[0, 0, :5, 6:14].median().item() * 16 == pytest.approx(shift_px, abs=0.1)


def test_matched_flow_is_zero_for_textureless_images():
    images = torch.full((1, 96, 160, 3), 30)
    assert compute_matched_flow(images, images, torch.tensor([0.1]))[:, :2].abs().max() < 1e-3


def test_sobel_edges_match_opencv():
    import cv2

    images = torch.rand(1, 1, 20, 30, generator=torch.Generator().manual_seed(0))
    gradients = (
        cv2.Sobel(images[0, 0].numpy(), -1, x, 1 - x, borderType=cv2.BORDER_REPLICATE)
        for x in (0, 1)
    )
    magnitude = torch.from_numpy(cv2.magnitude(*gradients))
    expected = (magnitude - magnitude.mean()) / magnitude.std()
    torch.testing.assert_close(compute_sobel_edges(images)[0, 0], expected, atol=0.02, rtol=0)


@given(st.floats(2.5, 6), st.integers(0, 3))
def test_outlier_filter_removes_repeated_frame_and_keeps_steering_input(yaw_rate, index):
    scale, repeated = torch.tensor(1.0), torch.full((1, 5), yaw_rate)
    repeated[0, index : index + 2] = torch.tensor((0, 2 * yaw_rate))
    assert (_suppress_outliers(repeated, scale) - yaw_rate).abs().max() < 0.12 * yaw_rate
    ramp = yaw_rate + 0.2 * torch.arange(5.0)[None]
    torch.testing.assert_close(_suppress_outliers(ramp, scale), ramp, atol=0.01, rtol=0)
