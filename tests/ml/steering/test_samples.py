from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import canfuse
from canfuse.ml.presets import get_default_spec
from canfuse.ml.spec import AUGMENTATIONS
from canfuse.ml.steering.data import selection
from canfuse.ml.steering.data.augment import augment_images
from canfuse.ml.steering.data.dataset import build_dataset
from canfuse.ml.steering.data.examples import is_in_training_set
from canfuse.ml.steering.data.features import load_cached_features
from canfuse.ml.steering.data.windows import FrameWindows, compute_run_indices
from canfuse.ml.steering.networks.architectures import build_network
from canfuse.ml.steering.task import SteeringTask
from canfuse.ml.training.split import GAP_S, split_frames

CAN_ONLY_SPEC = get_default_spec("can-only")


@given(st.lists(st.integers(200, 30_000), min_size=1, max_size=6))
def test_split_separates_train_and_test_by_gap(sizes):
    times_s = [np.arange(size) / 10 for size in sizes]
    split = split_frames(times_s)
    assert 0.09 < sum(test.sum() for test in split.test) / sum(sizes) < 0.36
    for time_s, train, test in zip(times_s, split.train, split.test, strict=True):
        is_used = train | test
        assert not (train & test).any()
        assert (np.diff(time_s[is_used])[np.diff(test[is_used])] >= GAP_S).all()


@given(st.integers(200, 30_000), st.integers(2, 20))
def test_split_tests_each_frame_in_exactly_one_fold(size, folds):
    splits = [split_frames([np.arange(size) / 10], (index + 1, folds)) for index in range(folds)]
    assert (sum(split.test[0].astype(int) for split in splits) == 1).all()


@given(st.lists(st.sampled_from([0.03, 0.033, 0.066, 2.0]), min_size=1), st.integers(2, 20))
def test_window_contains_only_earlier_frames_of_its_run(periods_s, frames):
    time_s = np.cumsum(periods_s)
    run_indices, rows = compute_run_indices(time_s, 0.033), np.arange(len(time_s))
    windows = FrameWindows.from_times(
        replace(get_default_spec("motion"), frames=frames), time_s, run_indices
    )
    window_rows = windows.get_frame_rows(rows)
    assert (window_rows[:, -1] == rows).all() and (
        run_indices[window_rows] == run_indices[:, None]
    ).all()
    assert (np.diff(time_s[window_rows]) < 0.15).all()
    assert ((np.diff(window_rows) > 0).all(axis=1) == windows.has_full_history()).all()
    assert windows.has_features(windows.get_timestep_rows(rows)[windows.has_features(rows)]).all()


def test_window_and_horizon_cross_no_exclusion_or_split(drive):
    start_s = drive.timeline.time_s[200]
    canfuse.add_label(drive, "exclude", start_s - 0.01, start_s + 0.01)
    spec = replace(CAN_ONLY_SPEC, inputs=("steering_deg",), frames=5, horizons_s=(0.1, 4.0))
    recipe = canfuse.Recipe(patience=2)
    samples = build_dataset([drive], spec, recipe, canfuse.Progress()).samples
    spans = []
    for rows in (samples.train, samples.validation, samples.test):
        first_s = samples.time_s[samples.windows.get_frame_rows(rows)[:, 0]]
        last_s = samples.time_s[rows] + np.where(np.isnan(samples.targets[rows, 1, 0]), 0.1, 4)
        assert not ((first_s <= start_s) & (start_s <= last_s)).any()
        spans += [first_s.min(), last_s.max()]
    assert (np.diff(spans) > 2.9).all()


def test_mirror_transform_negates_and_swaps_lateral_signals(aligned):
    def get_mirror_transform(*inputs):
        spec = replace(CAN_ONLY_SPEC, inputs=inputs)
        return build_dataset([aligned], spec, canfuse.Recipe(), canfuse.Progress()).samples.mirror

    transform = get_mirror_transform(
        "wheel_speed_fl_mps", "yaw_rate_dps", "speed_mps", "wheel_speed_fr_mps"
    )
    assert (np.array([1, 2, 3, 4])[transform.sources] * transform.signs).tolist() == [4, -2, 3, 1]
    assert get_mirror_transform("wheel_speed_fl_mps") is None


def test_balance_samples_curves_half_of_the_time(aligned):
    spec, recipe = replace(CAN_ONLY_SPEC, inputs=("speed_mps",)), canfuse.Recipe(balance=True)
    samples = build_dataset([aligned], spec, recipe, canfuse.Progress()).samples
    samples.targets[:] = 20 * (np.arange(len(samples.targets)) % 10 == 0)[:, None, None]
    order = SteeringTask(build_network(spec), samples, recipe).sample_epoch_order(
        np.random.default_rng(0)
    )
    assert (samples.targets[order] > 0).mean() == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("augmentation", AUGMENTATIONS)
def test_augmentation_is_identical_for_all_frames_of_sample(augmentation):
    torch.manual_seed(0)
    images = torch.randint(256, (8, 1, 30, 50, 4), dtype=torch.uint8).repeat(1, 2, 1, 1, 1)
    augmented = augment_images(images, [augmentation]).float()
    assert torch.equal(augmented[:, 0], augmented[:, 1]) and not torch.equal(
        augmented, images.float()
    )
    assert augmented.min() >= 0 and augmented.max() <= 255
    if augmentation == "mirror":
        assert torch.equal(augmented, torch.cat((images[:4].flip(3), images[4:])).float())
    elif augmentation != "shift":
        assert torch.equal(augmented[..., 3], images[..., 3].float())


def test_dataset_subsamples_blocks_evenly_for_short_run(aligned, monkeypatch):
    monkeypatch.setattr(selection, "_BLOCK_S", 2)
    monkeypatch.setattr(selection, "_MIN_DECODED_S", 30)
    spec, recipe = replace(CAN_ONLY_SPEC, inputs=("speed_mps",)), canfuse.Recipe(max_steps=1)
    data = build_dataset([aligned], spec, recipe, canfuse.Progress())
    samples = data.samples
    assert len(samples.train) == pytest.approx(690 / 3, abs=20) and len(samples.test) >= 50
    assert np.ptp(samples.time_s[samples.train]) > 60
    assert is_in_training_set(aligned.timeline, data.trained_on).sum() == len(samples.train)


@pytest.mark.parametrize("arch", ["motion", "dave2", "can-only"])
def test_forward_needs_no_host_synchronization(aligned, arch):
    """The meta device rejects host transfers and synchronization, as CUDA graph capture does."""
    spec, progress = replace(get_default_spec(arch), inputs=("yaw_rate_dps",)), canfuse.Progress()
    recipe = canfuse.Recipe(frame_rate_hz=10, loss="huber")
    samples = build_dataset([aligned], spec, recipe, progress).samples
    network = build_network(spec)
    features = load_cached_features(network, samples, progress) if spec.frozen else None
    task = SteeringTask(network, samples, recipe, features)
    batch = [tensor.to("meta") for tensor in task.load_batch(samples.train[:4])]
    loss, _ = task.to("meta")(*batch)
    loss.backward()
    assert task.supports_cuda_graph and all(
        parameter.grad.is_meta for parameter in task.parameters()
    )
