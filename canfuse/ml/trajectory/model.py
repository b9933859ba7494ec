"""A trained trajectory model, and inference."""

from pathlib import Path
from typing import Self

import numpy as np
import torch

from canfuse.arrays import Floats, Numbers
from canfuse.ml.model import WEIGHTS_FILE, BaseModel, load_weights
from canfuse.ml.spec import PATH_GAN
from canfuse.ml.trajectory import grid
from canfuse.ml.trajectory.batches import Timesteps
from canfuse.ml.trajectory.metadata import TrajectoryMetadata, TrajectorySpec
from canfuse.ml.trajectory.network import (
    LEGACY_WEIGHT_NAMES,
    NOISE_SIZE,
    EncodedScenes,
    SiChauffeurNet,
)
from canfuse.ml.trajectory.rasterizer import SceneRasterizer
from canfuse.progress import Progress
from canfuse.scene.poses import Poses
from canfuse.scene.scene import Scene

SAMPLE_COUNT = 6
_BATCH_SIZE = 64
_CURVE_POINT_COUNT = 37


def build_trajectory_network(spec: TrajectorySpec) -> SiChauffeurNet:
    return SiChauffeurNet(
        is_gan=spec.arch == PATH_GAN,
        uses_signals=spec.uses_signals,
        has_damped_prior=spec.has_damped_prior,
        unmapped_residual_weight=spec.unmapped_residual_weight,
        car_following_gain=spec.car_following_gain,
    )


@torch.inference_mode()
def predict_trajectories(
    network: SiChauffeurNet, timesteps: Timesteps, progress: Progress
) -> Poses:
    """Return (scenes, samples, STEPS) poses: the zero-noise path, then a GAN's six samples."""
    # Fixed noise, so that the samples do not flicker between frames.
    noise = torch.randn(1 + SAMPLE_COUNT, NOISE_SIZE, generator=torch.Generator().manual_seed(0))
    noise[0] = 0
    noise = noise[: 1 + SAMPLE_COUNT * bool(network.discriminator)].to(network.device)
    states = np.empty((len(timesteps), len(noise), grid.STEPS, 4), np.float32)
    for start in range(0, len(timesteps), _BATCH_SIZE):
        batch = timesteps.select_rows(rows := slice(start, start + _BATCH_SIZE))
        paths = network.decode_trajectories(
            _encode_timesteps(network, batch), noise.expand(len(batch), -1, -1)
        )
        states[rows] = paths.to_states().unflatten(0, (len(batch), -1)).cpu().numpy()
        progress.add_progress(len(batch))
    heading_rad: Numbers = states[..., 2]
    return Poses(states[..., 0] + 1j * states[..., 1], heading_rad)


def _encode_timesteps(network: SiChauffeurNet, timesteps: Timesteps) -> EncodedScenes:
    rasterizers = [SceneRasterizer(*timestep) for timestep in timesteps]
    inputs = (
        np.array([rasterizer.rasterize_inputs() for rasterizer in rasterizers]),
        np.array([rasterizer.get_ego_motion() for rasterizer in rasterizers]),
    )
    return network.encode(*(torch.from_numpy(array).to(network.device) for array in inputs))


class PathModel(BaseModel[TrajectoryMetadata, SiChauffeurNet]):
    """A trained Si-ChauffeurNet, as `train` and `load_model` return it for a path architecture.

    Pass it to `predict_path` or `evaluate`.

    Attributes:
        directory: The model directory.
        metadata: The contents of `model.json`: architecture, recipe, split and test scores.
        network: The torch module.
    """

    @classmethod
    def from_metadata(
        cls, directory: Path, metadata: TrajectoryMetadata, device: torch.device
    ) -> Self:
        """Build the network of `metadata`, and load its weights from `directory` onto `device`.

        Raises:
            InputError: The weights file is missing, corrupt or of another architecture.
        """
        network = build_trajectory_network(metadata.network)
        network = load_weights(network, directory / WEIGHTS_FILE, device, LEGACY_WEIGHT_NAMES)
        return cls(directory, metadata, network)

    def predict_curves(self, scene: Scene, now_s: float) -> Poses:
        """Predict trajectories for drawing, as cubic splines through the waypoints.

        Args:
            scene: The drive's odometry, tracks and map.
            now_s: A log time that the odometry covers.

        Returns:
            Poses in the ego frame, shaped (samples, points) and starting at the origin.
        """
        from scipy.interpolate import CubicSpline

        timesteps = Timesteps.from_scene(scene, now_s)
        paths = predict_trajectories(self.network, timesteps, Progress()).select_rows(0)
        knots_s = np.append(0, grid.FUTURE_S)
        query_s = np.linspace(0, grid.FUTURE_S[-1], _CURVE_POINT_COUNT)
        return Poses(
            *(CubicSpline(knots_s, np.pad(c, ((0, 0), (1, 0))), 1)(query_s) for c in paths)
        )

    @torch.inference_mode()
    def compute_heatmap(self, scene: Scene, now_s: float) -> Floats:
        """Predict the occupancy of the ego vehicle and the agents, maximized over waypoints.

        Args:
            scene: The drive's odometry, tracks and map.
            now_s: A log time that the odometry covers.

        Returns:
            Values from 0 to 1 on the BEV grid, shaped (ROWS, COLUMNS).
        """
        network = self.network
        scenes = _encode_timesteps(network, Timesteps.from_scene(scene, now_s))
        rows, columns = (
            log_probability[0] - log_probability[0].amax(1, True)
            for log_probability in network.compute_position_log_probabilities(
                network.decode_trajectories(scenes)
            )
        )
        ego = (rows[:, :, None] + columns[:, None]).exp().amax(0)
        agents = (
            network.compute_agent_logits(scenes.features, scenes.context).sigmoid().amax(1, True)
        )
        agents = torch.nn.functional.interpolate(agents, ego.shape, mode="bilinear")[0, 0]
        return torch.maximum(ego, agents).cpu().numpy()
