"""Robust two-frame ego-motion, which initializes the bundle adjustment.

Translation moves each feature radially from the focus of expansion (FOE), by an amount that
depends on its unknown depth. Tangential flow can only come from rotation, so rotation is fitted to
that component, which neither parallax nor a crossing vehicle biases.
"""

from dataclasses import dataclass

import numpy as np

from canfuse.arrays import Bools, Floats, Numbers
from canfuse.odometry.flow import SparseFlow, compute_masked_quantile

_PERSPECTIVE_GAIN = 0.7  # Of the quadratic rotational flow: 1 for a pinhole, 0 for a fisheye.
_NOISE_FLOOR_PX = 0.02
_INTENSITY_NOISE = 0.8
_NOISE_PER_PATCH_ERROR = 0.03
_NOISE_PER_RADIAL_FLOW = 0.08
_INLIER_SIGMAS = 4.0
_ROAD_WEIGHT = 0.01
_STEP_FOE_PRECISION = np.array((0.01, 0.005)) ** -2  # From its sigma in x and y, in focal lengths.
_MEAN_FOE_PRECISION = 10.0  # Per step.
_KERNEL_SCALES = (30, 15, 8, 4, 2.5, 1.5, 1, 1, 1)  # Graduated non-convexity, one per iteration.


@dataclass(frozen=True)
class EgoMotion:
    """The camera's motion in each step."""

    rotation_rad: Numbers  # (steps, 3): yaw to the left, pitch and roll.
    focus_of_expansion: Floats  # (2,): the mean over the steps.
    low_quantile_flow_px: Numbers  # Of the derotated flow magnitude.
    speed_over_depth: Numbers  # Translation over scene depth.
    is_inlier: Bools  # (steps, features): the flow is consistent with a static point.


def estimate_ego_motion(flow: SparseFlow) -> EgoMotion:
    """Estimate each step's rotation and relative translation from `flow`."""
    # Compression freezes faint texture, and a patch that has changed is localized less well.
    intensity_noise = _INTENSITY_NOISE + _NOISE_PER_PATCH_ERROR * flow.patch_error
    min_sigma_px = _NOISE_FLOOR_PX + intensity_noise / flow.gradient.min(axis=0)
    solver = _RotationSolver(flow, min_sigma_px / flow.focal_px)
    solver.fit()
    radial, tangential, sigma = solver.radial, solver.tangential, solver.sigma
    is_peripheral = flow.is_valid & (np.abs(tangential) < 3 * sigma) & (solver.radius > 0.15)
    return EgoMotion(
        solver.rotation,
        solver.mean_foe,
        compute_masked_quantile(np.hypot(radial, tangential), flow.is_valid, 0.35) * flow.focal_px,
        # The upper quartile, because the median feature may lie on a cloud.
        compute_masked_quantile(radial / solver.radius, is_peripheral, 0.75),
        (np.abs(tangential) < _INLIER_SIGMAS * sigma) & (radial > -_INLIER_SIGMAS * sigma),
    )


class _RotationSolver:
    """Gauss-Newton with Cauchy weights, vectorized over steps.

    The parameters are yaw, pitch, roll and an FOE offset for each step, and one mean FOE.
    """

    def __init__(self, flow: SparseFlow, min_sigma: Numbers) -> None:
        self._flow, self._min_sigma = flow, min_sigma
        x, y = flow.position
        gain = _PERSPECTIVE_GAIN
        # (2, 3, steps, features): the flow per radian of each rotation.
        self._rotation_jacobian = np.array(
            ((1 + gain * x * x, gain * x * y, -y), (gain * x * y, 1 + gain * y * y, x))
        )
        median_flow_x = compute_masked_quantile(flow.displacement[0], flow.is_valid, 0.5)
        self.rotation = np.zeros((len(x), 3), np.float32)
        self.rotation[:, 0] = np.nan_to_num(median_flow_x)
        self._foe_offset = np.zeros((len(x), 2))
        self.mean_foe = np.zeros(2)

    def fit(self) -> None:
        for kernel_scale in _KERNEL_SCALES:
            hessian, gradient = self._linearize_residuals(kernel_scale)
            step_hessian = hessian + np.diag((1, 1, 1, *_STEP_FOE_PRECISION))
            prior_gradient = np.pad(self._foe_offset * _STEP_FOE_PRECISION, ((0, 0), (3, 0)))
            # Schur complement: eliminate each step's parameters, and solve for the mean FOE.
            coupling = hessian[..., 3:]
            solved = np.linalg.solve(step_hessian, np.dstack((coupling, gradient - prior_gradient)))
            eliminated = (coupling.transpose(0, 2, 1) @ solved).sum(axis=0)
            precision = _MEAN_FOE_PRECISION * len(step_hessian)
            foe_update = np.linalg.solve(
                coupling[:, 3:].sum(axis=0) - eliminated[:, :2] + precision * np.eye(2),
                gradient[:, 3:].sum(axis=0) - eliminated[:, 2] - precision * self.mean_foe,
            ).clip(-0.15, 0.15)
            step_update = solved[..., 2] - solved[..., :2] @ foe_update
            self.mean_foe += foe_update
            self.rotation += step_update[:, :3]
            self._foe_offset = np.clip(self._foe_offset + step_update[:, 3:], -0.1, 0.1)
        self._linearize_residuals(1)

    def _linearize_residuals(self, kernel_scale: float) -> tuple[Floats, Floats]:
        """Update the radial and tangential residuals; return each step's Hessian and gradient."""
        foe = (self._foe_offset + self.mean_foe).astype(np.float32)
        ray = self._flow.position - foe.T[..., None]
        self.radius = np.hypot(*ray) + np.float32(1e-6)
        is_road = ray[1] > -0.01
        unit_x, unit_y = ray / self.radius
        jacobian_x, jacobian_y = self._rotation_jacobian
        rotational_flow = np.einsum("ajsc,sj->asc", self._rotation_jacobian, self.rotation)
        derotated_x, derotated_y = self._flow.displacement - rotational_flow
        self.radial = unit_x * derotated_x + unit_y * derotated_y
        self.tangential = unit_x * derotated_y - unit_y * derotated_x
        self.sigma = self._min_sigma + _NOISE_PER_RADIAL_FLOW * np.abs(self.radial)
        # A static point never moves toward the FOE.
        squared_error = self.tangential**2 + np.minimum(self.radial, 0) ** 2
        weight = self._flow.is_valid / (self.sigma**2 + squared_error / (2 * kernel_scale) ** 2)
        # Lane lines suffer from the aperture problem, and curve ahead of the car.
        weight[is_road] *= _ROAD_WEIGHT
        expansion = np.maximum(self.radial, 0) / np.maximum(self.radius, 0.05)
        jacobian = np.concatenate(
            (unit_x * jacobian_y - unit_y * jacobian_x, (expansion * unit_y, -expansion * unit_x))
        )
        hessian, gradient = _build_normal_equations(jacobian, weight, self.tangential)
        # Distant features have almost no parallax, so their radial flow constrains rotation too.
        weight /= (1 + (self.radial / (kernel_scale * self._min_sigma)) ** 2) ** 2
        far_hessian, far_gradient = _build_normal_equations(
            unit_x * jacobian_x + unit_y * jacobian_y, weight, self.radial
        )
        hessian[:, :3, :3] += far_hessian
        gradient[:, :3] += far_gradient
        return hessian, gradient


def _build_normal_equations(
    jacobian: Numbers, weight: Numbers, residual: Numbers
) -> tuple[Floats, Floats]:
    """Return J'WJ and J'Wr for each step. `jacobian` is (parameters, steps, features)."""
    weighted = (jacobian * weight).transpose(1, 0, 2)
    hessian, gradient = weighted @ jacobian.transpose(1, 2, 0), weighted @ residual[..., None]
    return hessian.astype(np.float64), gradient[..., 0].astype(np.float64)
