"""Bundle adjustment under the division model of the lens, for self-calibration.

Coordinates are in assumed focal lengths from the principal point. The pixel (x, y) sees the ray
(s x, s y, 1 - k (x² + y²)), where s is the assumed over the true focal length. Yaw and pitch are
expressed as flow at the principal point, which makes the flow linear in the perspective gain s².
"""

import math
from dataclasses import replace
from typing import NamedTuple, override

import numpy as np

from canfuse.arrays import Numbers
from canfuse.odometry.bundle_adjustment import BundleAdjuster, stack_jacobian
from canfuse.odometry.gauss_newton import LinearizedResiduals, ReducedSystem, reduce_system
from canfuse.odometry.reconstruction import Reconstruction

_LEVER_ARM_PRECISION = 100.0
_MIN_PARALLAX_PX = 0.5
_MIN_TRACK_STEPS = 3
_FULL_WEIGHT_ISOTROPY = 0.6
_HALF_WEIGHT_GRADIENT = 2.0  # In grey levels per pixel.
_MAX_RELATIVE_RESIDUAL = 0.25  # Of the parallax, for a triangulated point.


class LensParameters(NamedTuple):
    """The parameters that all chunks of a drive share."""

    travel_x: float = 0.0  # The direction of travel is the ray (s travel_x, s travel_y, 1).
    travel_y: float = 0.0
    gain: float = 1.0  # s²
    distortion: float = 0.0  # k
    centre_x: float = 0.0  # The principal point, from the image centre.
    centre_y: float = 0.0

    @property
    def scale(self) -> float:
        """The assumed over the true focal length."""
        return math.sqrt(self.gain)


class TriangulatedPoints(NamedTuple):
    """Rays relative to the direction of travel, with their depths. Arrays are (steps, features)."""

    right: Numbers
    down: Numbers
    inverse_depth: Numbers  # The point is at the ray over this, in the unit of the translation.
    weight: Numbers  # From 0 for an unreliable depth to 1.


class _Geometry(NamedTuple):
    position: Numbers  # (2, steps, features)
    ray_z: Numbers
    normalizer: Numbers  # 1 / (1 + k (x² + y²))
    inverse_depth: Numbers
    lateral_translation: Numbers  # (2, steps, 1)
    rotation_dot_position: Numbers
    translation_expansion: Numbers  # Per unit of inverse depth.
    expansion: Numbers  # The logarithmic increment of the inverse depth in the step.


class LensAdjuster(BundleAdjuster):
    """The adjustment of one chunk. Its shared parameters are `LensParameters` and a lever arm."""

    def __init__(self, initial: Reconstruction, lens: LensParameters) -> None:
        flow = replace(initial.flow, position=initial.flow.position + initial.flow.corner_offset)
        super().__init__(replace(initial, flow=flow))
        self._shared = np.array((*lens, 0))
        for _ in range(2):
            self._update_depths(np.zeros(1))

    def reduce_to_lens(self, kernel_scale: float) -> ReducedSystem:
        """Return the normal equations of `LensParameters`, with all else eliminated."""
        system = self._linearize_residuals(kernel_scale)
        reduced = reduce_system(self._tracks, system, *self._build_priors())
        coupling = reduced.hessian[-1, :-1]
        lever_hessian = reduced.hessian[-1, -1] + _LEVER_ARM_PRECISION
        lever_gradient = reduced.gradient[-1] - _LEVER_ARM_PRECISION * self._shared[-1]
        return ReducedSystem(
            reduced.hessian[:-1, :-1] - np.outer(coupling, coupling) / lever_hessian,
            reduced.gradient[:-1] - coupling * lever_gradient / lever_hessian,
            lambda update: reduced.compute_updates(
                np.append(update, (lever_gradient - coupling @ update) / lever_hessian)
            ),
        )

    def triangulate_points(self) -> TriangulatedPoints:
        lens, geometry = LensParameters(*self._shared[:-1].tolist()), self._compute_geometry()
        system = self._linearize_residuals(1)
        parallax = np.hypot(*system.track_jacobian) * self._inverse_depth
        is_reliable = self._flow.is_valid & (parallax * self._flow.focal_px > _MIN_PARALLAX_PX)
        is_reliable &= np.hypot(*system.residual) < _MAX_RELATIVE_RESIDUAL * parallax
        is_reliable &= self._tracks.lengths >= _MIN_TRACK_STEPS
        # A point on a lane line slides along it, and compression freezes faint texture.
        weight = np.minimum(self._flow.isotropy / _FULL_WEIGHT_ISOTROPY, 1) ** 2
        weight /= 1 + (_HALF_WEIGHT_GRADIENT / self._flow.gradient.min(axis=0)) ** 4
        x, y = geometry.position
        return TriangulatedPoints(
            lens.scale * (x - lens.travel_x * geometry.ray_z),
            lens.scale * (y - lens.travel_y * geometry.ray_z),
            geometry.inverse_depth,
            is_reliable * weight,
        )

    def _compute_geometry(self) -> _Geometry:
        yaw, pitch, _, forward, slip_x, slip_y = self.motion.astype(np.float32).T[..., None]
        travel_x, travel_y, gain, k, centre_x, centre_y, lever = self._shared.tolist()
        x, y = position = self._flow.position - np.float32((centre_x, centre_y))[:, None, None]
        radius_squared = x * x + y * y
        ray_z, normalizer = 1 - k * radius_squared, 1 / (1 + k * radius_squared)
        lateral = np.array((slip_x + lever * yaw - forward * travel_x, slip_y - forward * travel_y))
        inverse_depth, dot = self._inverse_depth * self._depth_ratio, yaw * x + pitch * y
        by_translation = (forward - 2 * k * (x * lateral[0] + y * lateral[1])) * normalizer
        expansion = inverse_depth * by_translation + (gain - 2 * k * ray_z) * normalizer * dot
        return _Geometry(
            position, ray_z, normalizer, inverse_depth, lateral, dot, by_translation, expansion
        )

    @override
    def _update_depths(self, update: Numbers) -> None:
        self._inverse_depth = np.clip(self._inverse_depth + update, -0.3, 30, dtype=np.float32)
        log_ratio = self._tracks.integrate_from_midpoint(self._compute_geometry().expansion)
        self._depth_ratio = np.exp(log_ratio.clip(-1, 1))

    @override
    def _linearize_residuals(self, kernel_scale: float) -> LinearizedResiduals:
        motion = self.motion.astype(np.float32)
        yaw, pitch, roll, forward = motion.T[:4, :, None]
        travel_x, travel_y, gain, k, _, _, lever = self._shared.tolist()
        position, ray_z, normalizer, inverse_depth, lateral, dot, by_translation, expansion = (
            self._compute_geometry()
        )
        x, y = position
        radius_squared, bend = x * x + y * y, 2 * k * normalizer
        # The flow per unit change of each component of the ray.
        flow_x = np.array((1 - bend * x * x, -bend * x * y))
        flow_y = np.array((-bend * x * y, 1 - bend * y * y))
        flow_z = normalizer * position
        step_jacobian = stack_jacobian(
            (ray_z + inverse_depth * lever) * flow_x + gain * x * flow_z,
            ray_z * flow_y + gain * y * flow_z,
            (-y, x),
            inverse_depth * (flow_z - travel_x * flow_x - travel_y * flow_y),
            inverse_depth * flow_x,
            inverse_depth * flow_y,
        )
        predicted = (motion[:, None] @ step_jacobian)[:, :, 0]
        translation = lateral + by_translation * position
        parallax = inverse_depth * translation

        def propagate_expansion(derivative: Numbers) -> Numbers:
            """Return the flow from a change of `expansion`: directly, and through the depth."""
            integral = self._tracks.integrate_from_midpoint(derivative)
            return derivative * position + integral * parallax

        radial_shift = ray_z * dot + inverse_depth * (lateral * position).sum(axis=0)
        expansion_by_k = radius_squared * (2 * k * dot - expansion) - 2 * radial_shift
        shared_jacobian = stack_jacobian(
            -inverse_depth * forward * flow_x,
            -inverse_depth * forward * flow_y,
            propagate_expansion(normalizer * dot),
            propagate_expansion(normalizer * expansion_by_k)
            - radius_squared * np.array((yaw, pitch)),
            propagate_expansion(bend * x * expansion - (gain - 2 * k) * yaw)
            + np.array((2 * k * x * yaw - expansion, 2 * k * x * pitch - roll)),
            propagate_expansion(bend * y * expansion - (gain - 2 * k) * pitch)
            + np.array((2 * k * y * yaw + roll, 2 * k * y * pitch - expansion)),
            inverse_depth * yaw * flow_x,
        )
        residual = self._flow.displacement - predicted
        weight = self._compute_weights(residual, predicted[0], parallax, kernel_scale)
        track_jacobian = self._depth_ratio * translation
        return LinearizedResiduals(step_jacobian, shared_jacobian, track_jacobian, residual, weight)
