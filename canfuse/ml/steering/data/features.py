"""A cache of a frozen backbone's features, stored beside the cached images."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from canfuse.arrays import Ints
from canfuse.ml.spec import EGOMOTION_BACKBONE, ROAD
from canfuse.ml.steering.data.samples import ArrayStore, Samples
from canfuse.ml.steering.networks.base import SteeringNet, join_features
from canfuse.progress import Progress
from canfuse.storage.atomic import is_nonempty_file, write_file_atomically

_VERSION = 1  # Increment when the same images and weights would give different features.


@dataclass(frozen=True)
class CachedFeatures:
    """Each item of a store is the (original, flipped) features of one frame."""

    timesteps: ArrayStore | None  # The results of `encode`.
    scenes: ArrayStore | None  # The results of `encode_scene`.

    def preload_if_small(self, device: torch.device) -> None:
        for store in filter(None, (self.timesteps, self.scenes)):
            store.preload_if_small(device)

    def gather_windows(self, rows: Ints, flip_count: int, device: torch.device) -> Tensor:
        """Return the features of (batch, timesteps) `rows`, the first `flip_count` mirrored."""

        def gather_sides(store: ArrayStore, store_rows: Ints) -> Tensor:
            items = store.gather_rows(store_rows, device)
            return torch.cat((items[:flip_count, :, 1], items[flip_count:, :, 0]))

        scene = gather_sides(self.scenes, rows[:, -1:]) if self.scenes else None
        if self.timesteps:
            return join_features(gather_sides(self.timesteps, rows), scene)
        assert scene is not None
        return scene.flatten(1)


@torch.inference_mode()
def load_cached_features(
    network: SteeringNet, samples: Samples, progress: Progress
) -> CachedFeatures:
    """Return the features of the samples' frames, computing those not yet cached."""
    spec, windows = network.spec, samples.windows
    sample_rows = np.unique(np.concatenate((samples.train, samples.validation, samples.test)))

    def encode_timesteps(pairs: Ints) -> tuple[Tensor, Tensor]:
        previous, current, dt_s = samples.gather_image_pairs(pairs, network.device)
        features = network.encode(previous, current, dt_s)
        if (mirrored := network.mirror_features(features)) is None:
            mirrored = network.encode(previous.flip(2), current.flip(2), dt_s)
        return features, mirrored

    def encode_scenes(pairs: Ints) -> tuple[Tensor, Tensor]:
        assert samples.images
        images = samples.images.gather_rows(pairs[:, 1], network.device)
        features = network.encode_scene(torch.cat((images, images.flip(2))))
        assert features is not None
        return features[: len(images)], features[len(images) :]

    def load_store(
        encode: Callable[[Ints], tuple[Tensor, Tensor]], rows: Ints, *, is_flow: bool
    ) -> ArrayStore:
        # Encoding all frames lets runs with other windows and splits share the files.
        row_count = len(samples.time_s)
        rows = np.arange(row_count) if 2 * len(rows) > row_count else rows
        name = EGOMOTION_BACKBONE if is_flow and spec.arch == ROAD else spec.backbone
        settings = (_VERSION, name, spec.edges, *[ROAD] * (spec.arch == ROAD))
        key = hashlib.sha256(repr(settings).encode())
        for weights in (
            network.backbone.state_dict().values() if network.backbone and not is_flow else ()
        ):
            key.update(weights.cpu().numpy().tobytes())
        pairs = np.stack((windows.previous_rows[rows] if is_flow else rows, rows), axis=1)
        progress.start_stage(
            "Computing optical flow" if is_flow else "Extracting features", len(rows)
        )
        # Small batches fit in the CPU caches.
        batch_size = 128 if network.device.type == "cuda" else 8
        return _fill_store(encode, samples, pairs, key.digest(), batch_size, progress)

    timesteps = None
    if spec.uses_flow or spec.arch != ROAD:
        timestep_rows = np.unique(windows.get_timestep_rows(sample_rows))
        timesteps = load_store(encode_timesteps, timestep_rows, is_flow=spec.uses_flow)
    scenes = load_store(encode_scenes, sample_rows, is_flow=False) if spec.arch == ROAD else None
    return CachedFeatures(timesteps, scenes)


def _fill_store(
    encode: Callable[[Ints], tuple[Tensor, Tensor]],
    samples: Samples,
    pairs: Ints,
    encoder_digest: bytes,
    batch_size: int,
    progress: Progress,
) -> ArrayStore:
    """Encode the (previous row, row) `pairs` into one file per file of images."""
    images = samples.images
    assert images
    files: list[Path] = []
    file_index, item_index = np.zeros((2, len(samples.time_s)), int)
    edges = np.flatnonzero(np.diff(images.file_index[pairs[:, 1]])) + 1
    for file_pairs in np.split(pairs, edges):
        rows, times_s = file_pairs[:, 1], samples.compute_relative_times_s(file_pairs).round(4)
        key = encoder_digest + images.item_index[file_pairs].tobytes() + times_s.tobytes()
        first_row = int(rows[0])
        source_index = int(images.file_index[first_row])
        source = images.files[source_index]
        file_index[rows], item_index[rows] = len(files), np.arange(len(rows))
        files.append(source.with_suffix(f".{hashlib.sha256(key).hexdigest()[:16]}.npy"))
        if is_nonempty_file(files[-1]):
            progress.add_progress(len(rows))
            continue
        batches = []
        for start in range(0, len(rows), batch_size):
            features = torch.stack(encode(file_pairs[start : start + batch_size]), dim=1)
            batches.append(features.clamp(-6e4, 6e4).half())
            progress.add_progress(len(features))
        with write_file_atomically(files[-1], durable=False) as temporary_path:
            np.save(temporary_path, torch.cat(batches).cpu().numpy())
    return ArrayStore(files, file_index, item_index)
