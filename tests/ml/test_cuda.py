"""Tests that need a CUDA GPU. The other ml tests also use one if it is available."""

from dataclasses import replace

import pytest
import torch

import canfuse
from benchmarks import gpu
from benchmarks.frame_samples import write_jpeg_frames
from canfuse.video.gpu_decoding import try_on_gpu

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")


def read_weights(model):
    return (model.directory / "weights.safetensors").read_bytes()


@pytest.mark.parametrize("arch", gpu.EPOCH_SIZES)
def test_cuda_graph_matches_eager_resumed_and_cpu_runs(arch, tmp_path):
    write_jpeg_frames(tmp_path, seed=0)
    for name, value in gpu.check_network(tmp_path, arch).items():
        assert gpu.TARGETS[f"gpu_{arch}_{name}"].format_verdict(value).startswith("met"), name


def test_list_gpus_names_a_usable_device():
    assert canfuse.list_gpus()[0].device == "cuda:0"


def test_nvdec_gives_the_cpu_decoder_pixels(aligned):
    assert try_on_gpu(aligned.clips[0].path, aligned.clips[0].index, lambda: None)


def test_mixed_precision_matches_cpu_accuracy(aligned, model, tmp_path):
    on_gpu = canfuse.train(aligned, "m")
    assert on_gpu.metadata.scores.steering_deg.rmse < 1.2 * model.metadata.scores.steering_deg.rmse
    assert canfuse.export_onnx(on_gpu, tmp_path / "m.onnx").path.stat().st_size


@pytest.mark.parametrize("arch", ["si-chauffeurnet", "si-chauffeurnet-gan"])
def test_trajectory_training_is_reproducible(arch, tmp_path):
    files = canfuse.simulate(tmp_path / "car", canfuse.Scenario(100, traffic=True, video=False))
    town = canfuse.import_files("town", files).drive
    recipe = canfuse.preset_recipe(arch, max_steps=12, batch_size=8)
    first_model, second_model = (
        canfuse.train(town, name, arch=arch, recipe=recipe) for name in "ab"
    )
    assert canfuse.evaluate(first_model, town)
    is_identical = read_weights(first_model) == read_weights(second_model)
    assert is_identical


def test_train_reports_out_of_memory_and_releases_gpu(aligned):
    recipe = canfuse.Recipe(max_steps=6, batch_size=512, pretrained=False, frame_rate_hz=10)
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(2e9 / torch.cuda.mem_get_info()[1])
    try:
        with pytest.raises(canfuse.InputError, match=r"memory of cuda.*batch_size"):
            canfuse.train(aligned, "m", arch="resnet50", recipe=recipe)
        assert canfuse.train(aligned, "m", arch="resnet50", recipe=replace(recipe, batch_size=4))
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
