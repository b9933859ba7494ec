"""Bundle adjustment of camera motion, feature inverse depths and lens terms over many steps.

A feature that is tracked for a second has one unknown depth and about a dozen flow vectors. So near
features, whose flow is mostly parallax, also constrain rotation, and every track relates the speed
of one step to the next. Lengths are in units of the scene's typical depth.
"""

from dataclasses import replace

import numpy as np
from scipy.ndimage import gaussian_filter1d, median_filter

from canfuse.arrays import Floats, Numbers
from canfuse.odometry.egomotion import EgoMotion
from canfuse.odometry.flow import SparseFlow
from canfuse.odometry.gauss_newton import (
    FeatureTracks,
    LinearizedResiduals,
    ParameterBlocks,
    solve_gauss_newton_step,
    solve_track_updates,
)
from canfuse.odometry.reconstruction import Reconstruction

# Graduated non-convexity: a narrow kernel would reject inliers of a poor initial estimate.
_KERNEL_SCALES = (8, 4, 2, 1.5, 1, 1)
_NOISE_FLOOR_PX = 0.02
_INTENSITY_NOISE = 0.5
_LOW_CONTRAST_NOISE = 0.3
_NOISE_PER_PATCH_ERROR = 0.03
_NOISE_PER_PARALLAX = 0.03
_TRACK_RESIDUAL_GAIN = 3.0  # Of a track's mean squared residual over its expected variance.
_HALF_WEIGHT_GRADIENT = 0.65  # Weaker corners are mostly compression artefacts.
_HALF_WEIGHT_RESIDUAL_PX = 0.07
_OUTLIER_SIGMAS = 10.0
_SLOW_FLOW_PX_PER_S = 3.0  # Video compression biases slower flow toward zero.
_SLOW_FLOW_PENALTY = 2.5
_MIN_ROAD_INVERSE_DEPTH = 4.0  # Per focal length below the horizon; a level road has 10 to 25.
_INVERSE_DEPTH_SIGMA = 3.0  # With a tighter prior, the speed would follow the scene's depth.
_TRANSLATION_STEP_FRACTION = 0.3  # The trust region of a step's translation, per iteration.
_SIDESLIP_SIGMA = 0.02  # Of the focus of expansion, in focal lengths: about one degree.
_SIDESLIP_PER_RAD = 0.015  # Lateral translation per radian of yaw.

# The prior mean and standard deviation of each shared parameter.
_SHARED_PRIORS = np.array(
    (
        (0, 0.1),  # Focus of expansion, x.
        (0, 0.1),  # Focus of expansion, y.
        (1, 0.5),  # Perspective gain: (assumed / true focal length)².
        (0, 0.1),  # Its asymmetry in x, from an off-centre principal point.
        (0, 0.2),  # Distortion: vertical flow under yaw, beyond that of a pinhole.
        (0, 0.05),  # Its asymmetry in y.
        (0, 0.1),  # Lever arm: the camera's distance ahead of the car's centre of rotation.
    )
)


def run_bundle_adjustment(flow: SparseFlow, initial: EgoMotion, time_s: Floats) -> Reconstruction:
    """Refine `initial`, the motion between the frames at `time_s`. Yaw is positive to the left."""
    flow, step_s = replace(flow, is_valid=flow.is_valid & initial.is_inlier), np.diff(time_s)
    speed = median_filter(np.nan_to_num(initial.speed_over_depth) / step_s, 7, mode="nearest")
    forward = np.maximum(gaussian_filter1d(speed, 15, mode="nearest"), 0) * step_s
    motion = np.column_stack((initial.rotation_rad, forward, np.zeros((len(forward), 2))))
    inverse_depth = np.ones(flow.is_valid.shape, np.float32)
    adjuster = BundleAdjuster(
        Reconstruction(flow, time_s, motion, initial.focus_of_expansion, inverse_depth)
    )
    for _ in range(2):
        adjuster.fit_depths()
    for kernel_scale in _KERNEL_SCALES:
        adjuster.fit_all_parameters(kernel_scale)
    return adjuster.get_reconstruction()


class BundleAdjuster:
    """The adjustment of one chunk. Its lens terms are loose, since sync needs no calibration."""

    def __init__(self, initial: Reconstruction) -> None:
        self._flow = flow = initial.flow
        self._time_s = initial.time_s
        self._step_s = np.diff(initial.time_s)[:, None].astype(np.float32)
        is_valid = flow.is_valid
        self._tracks = FeatureTracks(flow.is_continued, is_valid)
        average = self._tracks.average_per_track
        self.motion = initial.motion.copy()
        self._typical_forward = max(float(np.quantile(self.motion[:, 3], 0.7)), 1e-3)
        self._shared = np.concatenate((initial.focus_of_expansion, _SHARED_PRIORS[2:, 0]))
        # The inverse depth at each track's midpoint, and its ratio to that along the track.
        self._inverse_depth = initial.inverse_depth
        self._depth_ratio: Numbers = np.ones_like(initial.inverse_depth)
        self._below_horizon = average(flow.position[1]) - float(initial.focus_of_expansion[1])

        min_gradient = flow.gradient.min(axis=0)
        noise = _INTENSITY_NOISE + _NOISE_PER_PATCH_ERROR * flow.patch_error
        noise = noise + _LOW_CONTRAST_NOISE / min_gradient
        self._variance = ((_NOISE_FLOOR_PX + average(noise / min_gradient)) / flow.focal_px) ** 2
        # Anisotropic weights: a tree trunk is localized better in x than in y.
        gradient = np.array([average(component) for component in flow.gradient]) + 1e-3
        self._axis_weights = np.minimum(gradient / gradient.min(axis=0), 4) ** 2 * is_valid
        # Edge features suffer from the aperture problem, and the weakest are encoder artefacts.
        artefact_penalty = 1 + (_HALF_WEIGHT_GRADIENT / gradient.min(axis=0)) ** 4
        self._axis_weights *= average(flow.isotropy) / artefact_penalty

    def get_reconstruction(self) -> Reconstruction:
        focus_of_expansion = self._shared[:2]
        return Reconstruction(
            self._flow, self._time_s, self.motion, focus_of_expansion, self._inverse_depth
        )

    def fit_depths(self) -> None:
        """Update the inverse depths alone, with a practically quadratic loss."""
        precision = np.full_like(self._inverse_depth, _INVERSE_DEPTH_SIGMA**-2)
        system = self._linearize_residuals(1e3)
        update = solve_track_updates(self._tracks, system, precision, 1 - self._inverse_depth)
        self._update_depths(update)

    def fit_all_parameters(self, kernel_scale: float) -> None:
        """Take one iteratively reweighted Gauss-Newton step."""
        system = self._linearize_residuals(kernel_scale)
        self.apply_update(solve_gauss_newton_step(self._tracks, system, *self._build_priors()))

    def apply_update(self, update: ParameterBlocks) -> None:
        self.motion += update.per_step
        self._shared += update.shared
        self._update_depths(update.per_track)

    def _build_priors(self) -> tuple[ParameterBlocks, ParameterBlocks]:
        """Return the precision and the mean of the prior on the next update."""
        yaw, forward = np.abs(self.motion[:, [0, 3]].T)
        sideslip_sigma = _SIDESLIP_SIGMA * forward + 1e-5
        # The first four columns only damp the update of a step that has few features.
        sigmas = np.column_stack(
            (
                np.full((len(yaw), 3), 0.02),
                _TRANSLATION_STEP_FRACTION * (forward + 0.1 * self._typical_forward),
                sideslip_sigma + _SIDESLIP_PER_RAD * yaw,
                sideslip_sigma,
            )
        )
        shared_mean, shared_sigma = _SHARED_PRIORS.T
        depth_precision = np.full_like(self._inverse_depth, _INVERSE_DEPTH_SIGMA**-2)
        precision = ParameterBlocks(sigmas**-2.0, depth_precision, shared_sigma**-2)
        mean = ParameterBlocks(
            self.motion * (0, 0, 0, 0, -1, -1), 1 - self._inverse_depth, shared_mean - self._shared
        )
        return precision, mean

    def _update_depths(self, update: Numbers) -> None:
        self._inverse_depth = np.clip(self._inverse_depth + update, -0.3, 30, dtype=np.float32)
        yaw, forward = self.motion.T[[0, 3], :, None].astype(np.float32)
        gain, asymmetry_x = self._shared[2:4].tolist()
        # A feature's depth shrinks by forward translation, and by yaw away from it.
        log_increment = forward * self._inverse_depth * self._depth_ratio
        log_increment += (gain * self._flow.position[0] + asymmetry_x) * yaw
        self._depth_ratio = np.exp(self._tracks.integrate_from_midpoint(log_increment).clip(-1, 1))

    def _linearize_residuals(self, kernel_scale: float) -> LinearizedResiduals:
        motion = self.motion.astype(np.float32)
        yaw, pitch, _, forward, slip_x, slip_y = motion.T[..., None]
        foe_x, foe_y, gain, asymmetry_x, distortion, asymmetry_y, lever = self._shared.tolist()
        x, y = position = self._flow.position
        inverse_depth, zeros = self._inverse_depth * self._depth_ratio, np.zeros_like(x)
        yaw_gain = gain * x + asymmetry_x
        ray = np.array((x - foe_x, y - foe_y))
        translation = forward * ray + np.array((slip_x + lever * yaw, slip_y))
        yaw_flow_y = (yaw_gain + distortion * x) * y + asymmetry_y * x
        step_jacobian = stack_jacobian(
            (1 + yaw_gain * x + inverse_depth * lever, yaw_flow_y),
            (gain * x * y, 1 + gain * y * y),
            (-y, x),
            inverse_depth * ray,
            (inverse_depth, zeros),
            (zeros, inverse_depth),
        )
        predicted = (motion[:, None] @ step_jacobian)[:, :, 0]
        integrate, parallax = self._tracks.integrate_from_midpoint, inverse_depth * translation
        shared_jacobian = stack_jacobian(
            (-inverse_depth * forward, zeros),
            (zeros, -inverse_depth * forward),
            (yaw * x + pitch * y) * position + integrate(yaw * x) * parallax,
            yaw * position + integrate(yaw + zeros) * parallax,
            (zeros, yaw * x * y),
            (zeros, yaw * x),
            (inverse_depth * yaw, zeros),
        )
        residual = self._flow.displacement - predicted
        weight = self._compute_weights(residual, predicted[0], parallax, kernel_scale)
        track_jacobian = self._depth_ratio * translation
        return LinearizedResiduals(step_jacobian, shared_jacobian, track_jacobian, residual, weight)

    def _compute_weights(
        self, residual: Numbers, flow_x: Numbers, parallax: Numbers, kernel_scale: float
    ) -> Numbers:
        """Return robust weights that are nearly constant along each track.

        Compression makes a feature stall and then jump, so only its summed flow is unbiased.
        """
        average, focal_px = self._tracks.average_per_track, self._flow.focal_px
        squared_error = (residual**2).mean(axis=0) / kernel_scale**2
        track_error = average(squared_error)
        variance = self._variance + _NOISE_PER_PARALLAX**2 * average((parallax**2).sum(axis=0))
        # Fitting the track's depth has used one of its degrees of freedom, half of one step's.
        excess = _TRACK_RESIDUAL_GAIN * track_error / (1 - 0.5 / self._tracks.lengths) / variance
        weight = 1 / (variance * (1 + excess) * (1 + excess / 4))
        # A strong corner has a small expected variance, but keeps its weight only if it fits.
        weight /= (1 + np.sqrt(track_error) * focal_px / _HALF_WEIGHT_RESIDUAL_PX) / 2
        weight /= (1 + squared_error / (variance * _OUTLIER_SIGMAS**2)) ** 2
        # A point below the road plane is a lane line, a headlight beam or the car ahead.
        is_below_road = self._inverse_depth < _MIN_ROAD_INVERSE_DEPTH * self._below_horizon
        weight[is_below_road & (self._below_horizon > 0.01)] *= 0.001
        weights = weight * self._axis_weights
        # An encoder freezes slow features, so one whose flow reverses lags behind.
        flow_px_per_s = gaussian_filter1d(flow_x, 1, axis=0) * focal_px / self._step_s
        slow_fraction = average(1 / (1 + (flow_px_per_s / _SLOW_FLOW_PX_PER_S) ** 2))
        weights[0] /= 1 + _SLOW_FLOW_PENALTY * slow_fraction
        return weights


def stack_jacobian(*columns: Numbers | tuple[Numbers, Numbers]) -> Numbers:
    """Stack each parameter's flow derivative in x and y into (2, steps, parameters, features)."""
    return np.array(columns).transpose(1, 2, 0, 3)
