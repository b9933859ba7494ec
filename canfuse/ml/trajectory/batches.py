"""Training batches of lazily rasterized timesteps."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from canfuse.arrays import Floats, Image, Ints, Numbers
from canfuse.ml.trajectory import grid
from canfuse.ml.trajectory.rasterizer import PosePerturbation, SceneRasterizer
from canfuse.scene.scene import Scene

PERTURBED_FRACTION, PERTURBED_WEIGHT = 0.1, 0.1
_MAX_CACHE_BYTES = 512 << 20
_INPUT_SHAPE = (grid.LAYERS, grid.ROWS, grid.COLUMNS)
_TARGET_SHAPE = (grid.TRUE_LAYERS, grid.ROWS // 2, grid.COLUMNS // 2)


@dataclass(frozen=True)
class Timesteps:
    """Samples as (scene, log time) pairs. `scene_index` indexes `scenes`."""

    scenes: Sequence[Scene]
    scene_index: Ints
    time_s: Floats

    @classmethod
    def from_scene(cls, scene: Scene, time_s: float) -> Timesteps:
        return cls([scene], np.zeros(1, int), np.array([time_s]))

    def __len__(self) -> int:
        return len(self.time_s)

    def __iter__(self) -> Iterator[tuple[Scene, float]]:
        return map(self.get_timestep, range(len(self)))

    def select_rows(self, rows: Numbers | slice) -> Timesteps:
        return Timesteps(self.scenes, self.scene_index[rows], self.time_s[rows])

    def downsample_to(self, max_count: int) -> Timesteps:
        return self.select_rows(slice(None, None, -(-len(self) // max_count)))

    def get_timestep(self, row: int) -> tuple[Scene, float]:
        return self.scenes[self.scene_index[row]], float(self.time_s[row])


class TrajectoryBatchSource:
    """Rasterizing is slower than a training step, so up to 512 MB are cached, compressed."""

    def __init__(self, timesteps: Timesteps, augment: tuple[str, ...] = ()) -> None:
        self.timesteps, self.augment = timesteps, augment
        self._cache: dict[int, tuple[bytes, bytes, Floats, Floats, bool, float]] = {}
        self._cache_bytes = 0

    def __len__(self) -> int:
        return len(self.timesteps)

    def build_batch(self, rows: Ints) -> list[Numbers]:
        """Return the fields of `losses.TrajectoryBatch` for the samples at `rows`."""
        compressed_inputs, compressed_targets, *rest = zip(
            *map(self._get_example, rows.tolist()), strict=True
        )
        bev = _decompress_rasters(compressed_inputs, _INPUT_SHAPE)
        targets = _decompress_rasters(compressed_targets, _TARGET_SHAPE)
        motion, future, has_map, weight = (np.array(column, np.float32) for column in rest)
        return [bev, motion, future, targets, has_map, weight]

    def _get_example(self, row: int) -> tuple[bytes, bytes, Floats, Floats, bool, float]:
        if example := self._cache.get(row):
            return example
        scene, now_s = self.timesteps.get_timestep(row)
        perturbation = (
            _sample_perturbation(scene, now_s, row) if "perturb" in self.augment else None
        )
        rasterizer = SceneRasterizer(scene, now_s, perturbation)
        bev, targets = (
            zlib.compress(raster.data, 1)
            for raster in (rasterizer.rasterize_inputs(), rasterizer.rasterize_targets())
        )
        weight = PERTURBED_WEIGHT if perturbation else 1.0
        example = (
            bev,
            targets,
            rasterizer.get_ego_motion(),
            rasterizer.get_future_states(),
            rasterizer.has_map,
            weight,
        )
        if self._cache_bytes < _MAX_CACHE_BYTES:
            self._cache[row] = example
            self._cache_bytes += len(bev) + len(targets) + 1000
        return example


def _decompress_rasters(compressed: Sequence[bytes], shape: tuple[int, ...]) -> Image:
    buffer = bytearray().join(map(zlib.decompress, compressed))
    return np.frombuffer(buffer, np.uint8).reshape(-1, *shape)


def _sample_perturbation(scene: Scene, now_s: float, row: int) -> PosePerturbation | None:
    """Return a perturbation or None, seeded by `row` so that a resumed run gets the same data."""
    draw, left, drift = np.random.default_rng(row).random(3)
    assert scene.odometry
    if (
        draw > PERTURBED_FRACTION
        or scene.odometry.interpolate_speed(now_s + grid.FUTURE_S).min() < 3
    ):
        return None
    return PosePerturbation(left - 0.5, 1.6 * (drift - 0.5))
