"""Inference over a sequence of frames, caching the features that overlapping windows share."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from canfuse.arrays import Floats, Image, Ints
from canfuse.ml.steering.baselines import EvaluationBatch
from canfuse.ml.steering.data.windows import FrameWindows
from canfuse.ml.steering.networks.base import SteeringNet, join_features
from canfuse.ml.steering.networks.flow import compute_image_shift, compute_optical_flow
from canfuse.ml.steering.networks.road import RoadNet

_MAX_PREFETCHED_IMAGES = 1024


class StreamingPredictor:
    """Predicts on one thread at a time. Another thread may add to `images`."""

    def __init__(
        self,
        network: SteeringNet,
        time_s: Floats,
        run_indices: Ints,
        inputs: Floats,
        read_image: Callable[[int], Image],
    ) -> None:
        self.network = network
        self.windows = FrameWindows.from_times(network.spec, time_s, run_indices)
        self.images: dict[int, Image] = {}  # By row. A missing image is decoded with `read_image`.
        self._time_s, self._inputs, self._read_image = time_s, inputs, read_image
        self._features: dict[int, Tensor] = {}

    def has_images(self, row: int) -> bool:
        """Return whether predicting `row` would need no decoding."""
        uncached_rows = self._list_uncached_rows(self.windows.get_timestep_rows(np.array([row])))
        return all(index in self.images for index in self._list_required_rows(uncached_rows))

    @torch.inference_mode()
    def predict(self, rows: Ints) -> Floats:
        """Return (rows, targets) at the first horizon; NaN without an input or a previous frame."""
        batch = self.encode_batch(rows, is_first_horizon_only=True)
        predicted = self.network.forward_head(batch.features, batch.inputs)[:, 0].cpu().numpy()
        predicted[~self.windows.has_features(rows)] = np.nan
        return predicted

    @torch.inference_mode()
    def encode_batch(
        self, rows: Ints, *, with_shift: bool = False, is_first_horizon_only: bool = False
    ) -> EvaluationBatch:
        """Return the head inputs of `rows`, encoding the frames that are not cached."""
        timestep_rows = self.windows.get_timestep_rows(rows)
        if self.network.is_opaque:
            features = self.network(*self._load_windows(rows))
        else:
            if len(uncached_rows := self._list_uncached_rows(timestep_rows)):
                encoded = self.network.encode(*self._load_image_pairs(uncached_rows))
                self._features |= zip(uncached_rows.tolist(), encoded, strict=True)
            features = torch.stack([self._features[row] for row in timestep_rows.ravel().tolist()])
            features = features.unflatten(0, timestep_rows.shape)
            if isinstance(self.network, RoadNet):
                if is_first_horizon_only and not self.network.uses_scene_at_first_horizon:
                    scene = features.new_zeros(len(rows), self.network.scene_size)
                else:
                    scene = self.network.encode_scene(self._to_tensor(self._stack_images(rows)))
                features = join_features(features, scene)
        shift = None
        if with_shift:
            if (flow := self.network.get_latest_flow(features)) is None:
                flow = compute_optical_flow(*self._load_image_pairs(rows, 2))
            shift = compute_image_shift(flow)
        self._evict_outside(timestep_rows)
        return EvaluationBatch(features, self._to_tensor(self._inputs[timestep_rows]), shift)

    def compute_saliency(self, row: int) -> Floats:
        """Return the gradient magnitude of the steering with respect to each pixel of `row`."""
        images, time_s, inputs = self._load_windows(np.array([row]))
        self._evict_outside(self.windows.get_frame_rows(np.array([row])))
        images.requires_grad_()
        with torch.backends.cudnn.flags(enabled=False):  # Its LSTM has no backward in eval mode.
            steering_deg = self.network(images, time_s, inputs.nan_to_num())[0, :, 0].sum()
        return torch.autograd.grad(steering_deg, images)[0][0, -1].abs().sum(dim=2).cpu().numpy()

    def _load_windows(self, rows: Ints) -> tuple[Tensor, Tensor, Tensor]:
        """Return the arguments of the network's `forward`."""
        frame_rows = self.windows.get_frame_rows(rows)
        self._stack_images(np.unique(frame_rows))  # Decodes in ascending order.
        images = self._to_tensor(self._stack_images(frame_rows.ravel()))
        time_s = self._to_tensor(self._time_s[frame_rows] - self._time_s[rows, None])
        inputs = self._to_tensor(self._inputs[frame_rows])
        return images.unflatten(0, frame_rows.shape), time_s, inputs

    def _evict_outside(self, rows: Ints) -> None:
        start, last_row = int(self.windows.previous_rows[rows.min()]), int(rows.max())
        for cache, lookahead in ((self._features, 0), (self.images, _MAX_PREFETCHED_IMAGES)):
            for row in [row for row in list(cache) if not start <= row <= last_row + lookahead]:
                del cache[row]

    def _list_uncached_rows(self, timestep_rows: Ints) -> Ints:
        return np.array(sorted(set(timestep_rows.ravel().tolist()) - self._features.keys()), int)

    def _list_required_rows(self, rows: Ints, image_count: int | None = None) -> list[int]:
        if not self.network.spec.uses_images:
            return []
        is_pair = (image_count or self.network.spec.images_per_timestep) == 2
        return np.union1d(rows, self.windows.previous_rows[rows] if is_pair else rows).tolist()

    def _load_image_pairs(
        self, rows: Ints, image_count: int | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the arguments of `encode`. Previous images are read only if `image_count` is 2."""
        previous_rows = self.windows.previous_rows[rows]
        dt_s = self._to_tensor(self._time_s[rows] - self._time_s[previous_rows])
        if not (required_rows := self._list_required_rows(rows, image_count)):
            return dt_s, dt_s, dt_s
        images = self._to_tensor(self._stack_images(np.array(required_rows)))
        previous, current = (
            images[np.searchsorted(required_rows, indices)] for indices in (previous_rows, rows)
        )
        return previous, current, dt_s

    def _stack_images(self, rows: Ints) -> Image:
        for row in rows.tolist():
            if row not in self.images:
                self.images[row] = self._read_image(row)
        return np.stack([self.images[row] for row in rows.tolist()])

    def _to_tensor(self, values: Floats | Image) -> Tensor:
        return torch.as_tensor(values, dtype=torch.float32, device=self.network.device)
