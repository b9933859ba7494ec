"""Self-calibration: one lens and direction of travel, fitted jointly to several chunks.

Each chunk's bundle adjustment is reduced to the lens parameters, and the reduced systems are added.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from canfuse.arrays import Floats
from canfuse.estimation.yaw_scale import YawScale
from canfuse.odometry.gauss_newton import ReducedSystem
from canfuse.odometry.lens_adjustment import LensAdjuster, LensParameters
from canfuse.odometry.reconstruction import Reconstruction
from canfuse.progress import Progress
from canfuse.threads import map_in_threads
from canfuse.video.camera import GEOMETRY_RANGES, Camera

_KERNEL_SCALES = (4, 2, 1.5, 1, 1, 1, 1, 1)
_FREE_ITERATION_COUNT = 3  # Before a logged yaw rate is compared with the self-calibration.
_TOLERANCE = 0.004  # Of an update. For the gain it is 0.2% of the focal length.
_GAIN_RANGE = (0.005, 40.0)
_TYPICAL_DISTORTION, _DISTORTION_SIGMA = 0.12, 0.2
_CENTRE_SIGMA = 0.03  # In assumed focal lengths.
_FIXED_SIGMA = 1e-4
_MAX_FOCAL_SIGMA = 0.15  # Relative. Above these three limits, a value counts as undetermined.
_MAX_DISTORTION_SIGMA = 0.12
_MAX_TRAVEL_SIGMA = 0.01
_MAX_REFERENCE_LOG_RATIO = 0.3  # Between the logged and the self-calibrated scale.
_OUTLIER_CHI_SQUARED = 12.0


@dataclass(frozen=True)
class LensFit:
    """The result of `fit_lens`.

    Attributes:
        camera_fields: The `Camera` fields that the video determines, without mirroring.
        yaw_scale: The true yaw rate over that of `VideoMotion`, or None if undetermined.
        uses_reference: The logged yaw rate has constrained `yaw_scale`.
        rejects_reference: The logged yaw rate contradicts the video, and was not used.
        adjusters: The adjustment of each reconstruction under `parameters`.
    """

    parameters: LensParameters
    camera_fields: dict[str, float]
    yaw_scale: float | None
    uses_reference: bool
    rejects_reference: bool
    adjusters: Sequence[LensAdjuster]


class _LinearSystem:
    """Normal equations for the update of `lens`, to which Gaussian priors are added."""

    def __init__(self, lens: LensParameters, hessian: Floats, gradient: Floats) -> None:
        self._lens, self.hessian, self.gradient = lens, hessian, gradient

    def add_prior(self, mean: float, sigma: float, **coefficients: float) -> None:
        """Constrain the linear combination of the parameters that `coefficients` names."""
        row = np.array([coefficients.get(name, 0.0) for name in LensParameters._fields])
        self.hessian = self.hessian + np.outer(row, row) / sigma**2
        self.gradient = self.gradient + row * (mean - row @ np.array(self._lens)) / sigma**2

    def compute_sigma(self, **coefficients: float) -> float:
        row = np.array([coefficients.get(name, 0.0) for name in LensParameters._fields])
        return math.sqrt(max(float(row @ np.linalg.solve(self.hessian, row)), 0))


def fit_lens(
    reconstructions: Sequence[Reconstruction],
    size_px: tuple[int, int],
    manual_fields: Mapping[str, float],
    reference: YawScale | None,
    progress: Progress,
) -> LensFit:
    """Fit the lens to `reconstructions`, whose frames were tracked at `size_px`.

    The field of view and distortion in `manual_fields` are held fixed. Otherwise `reference`
    constrains the focal length, unless the video contradicts it.
    """
    focal_px = reconstructions[0].flow.focal_px
    travel = np.median([item.focus_of_expansion for item in reconstructions], axis=0)
    lens = LensParameters(float(travel[0]), float(travel[1]), distortion=_TYPICAL_DISTORTION)
    adjusters = map_in_threads(partial(LensAdjuster, lens=lens), reconstructions)
    initial_yaw = np.concatenate([item.motion[:, 0] for item in reconstructions])
    progress.start_stage("Calibrating the camera", len(_KERNEL_SCALES))

    def compute_yaw_factor() -> float:
        """Return `LensFit.yaw_scale` over `lens.scale`. A pitched camera sees less of the yaw."""
        yaw = np.concatenate([adjuster.motion[:, 0] for adjuster in adjusters])
        ratio = (yaw @ initial_yaw + 1e-12) / (initial_yaw @ initial_yaw + 1e-12)
        return float(np.clip(ratio, 0.8, 1.25)) * math.hypot(1, lens.scale * lens.travel_y)

    is_fixed, rejects_reference = "field_of_view_deg" in manual_fields, False
    for iteration, kernel_scale in enumerate(_KERNEL_SCALES):
        reduced = map_in_threads(
            partial(LensAdjuster.reduce_to_lens, kernel_scale=kernel_scale), adjusters
        )
        system = _pool_systems(lens, reduced, is_robust=iteration >= _FREE_ITERATION_COUNT)
        _add_priors(system, lens, manual_fields, size_px[0] / focal_px)
        if reference and not is_fixed and iteration >= _FREE_ITERATION_COUNT:
            gain = (abs(reference.scale) / compute_yaw_factor()) ** 2
            if iteration == _FREE_ITERATION_COUNT:
                rejects_reference = _is_contradicted(gain, lens, system.compute_sigma(gain=1))
            if not rejects_reference:
                system.add_prior(gain, 2 * gain * reference.relative_sigma, gain=1)
        update = np.linalg.solve(system.hessian, system.gradient)
        # A trust region keeps the gain positive, and within its range.
        new_gain = float(np.clip(lens.gain + update[2], lens.gain / 20, lens.gain * 4))
        new_gain = min(max(new_gain, _GAIN_RANGE[0]), _GAIN_RANGE[1])
        if not math.isclose(new_gain, lens.gain + update[2]):
            update *= (new_gain - lens.gain) / update[2]
        lens = LensParameters(*(np.array(lens) + update).tolist())
        for adjuster, chunk_system in zip(adjusters, reduced, strict=True):
            adjuster.apply_update(chunk_system.compute_updates(update))
        progress.add_progress()
        units = (1, 1, lens.gain, lens.gain, 1, 1)
        if iteration > _FREE_ITERATION_COUNT and np.abs(update / units).max() < _TOLERANCE:
            break

    fields = _select_camera_fields(lens, system, size_px, focal_px)
    yaw_scale = lens.scale * compute_yaw_factor() if "field_of_view_deg" in fields else None
    uses_reference = bool(reference) and not rejects_reference
    if reference and uses_reference and (is_fixed or not yaw_scale):
        yaw_scale = abs(reference.scale)
    return LensFit(lens, fields, yaw_scale, uses_reference, rejects_reference, adjusters)


def _pool_systems(
    lens: LensParameters, systems: Sequence[ReducedSystem], *, is_robust: bool
) -> _LinearSystem:
    """Add the systems. If `is_robust`, down-weight a chunk whose own optimum is far from `lens`."""
    hessians = np.array([system.hessian for system in systems])
    gradients = np.array([system.gradient for system in systems])
    weights = np.ones(len(systems))
    if is_robust:
        updates = np.linalg.solve(hessians + np.eye(len(lens)), gradients[..., None])[..., 0]
        chi_squared: Floats = np.abs(updates * gradients).sum(axis=1)
        weights = 1 / (1 + chi_squared / (_OUTLIER_CHI_SQUARED + 4 * np.median(chi_squared)))
    return _LinearSystem(lens, np.tensordot(weights, hessians, 1), weights @ gradients)


def _add_priors(
    system: _LinearSystem, lens: LensParameters, manual_fields: Mapping[str, float], width: float
) -> None:
    """`width` is the image's, in assumed focal lengths."""
    for name in ("travel_x", "travel_y"):
        system.add_prior(0, 0.3, **{name: 1})
    for name in ("centre_x", "centre_y"):
        system.add_prior(0, _CENTRE_SIGMA, **{name: 1})
    system.add_prior(1, 5, gain=1)
    # `Camera.distortion` is `lens.distortion / lens.gain`.
    distortion = manual_fields.get("distortion", _TYPICAL_DISTORTION)
    sigma = _FIXED_SIGMA if "distortion" in manual_fields else _DISTORTION_SIGMA
    system.add_prior(0, sigma * lens.gain, distortion=1, gain=-distortion)
    if field_of_view_deg := manual_fields.get("field_of_view_deg"):
        camera = Camera(field_of_view_deg=field_of_view_deg, distortion=_get_distortion(lens))
        gain = (camera.compute_focal_px(1) * width) ** -2
        system.add_prior(gain, _FIXED_SIGMA * gain, gain=1)


def _is_contradicted(reference_gain: float, lens: LensParameters, gain_sigma: float) -> bool:
    """Detect a logged yaw rate in another unit than its stated one."""
    if not _GAIN_RANGE[0] < reference_gain < _GAIN_RANGE[1]:
        return True
    is_far = abs(math.log(reference_gain / lens.gain)) / 2 > _MAX_REFERENCE_LOG_RATIO
    return is_far and abs(reference_gain - lens.gain) > 6 * gain_sigma


def _get_distortion(lens: LensParameters) -> float:
    low, high = GEOMETRY_RANGES["distortion"]
    return min(max(lens.distortion / lens.gain, low), high)


def _select_camera_fields(
    lens: LensParameters, system: _LinearSystem, size_px: tuple[int, int], focal_px: float
) -> dict[str, float]:
    """Convert `lens` to the `Camera` fields that are determined and within their ranges."""
    fields: dict[str, float] = {}
    distortion, scale = _get_distortion(lens), lens.scale
    if system.compute_sigma(gain=1) / lens.gain / 2 < _MAX_FOCAL_SIGMA:
        distortion_sigma = system.compute_sigma(distortion=1, gain=-distortion) / lens.gain
        if distortion_sigma < _MAX_DISTORTION_SIGMA:
            fields["distortion"] = round(distortion, 3)
        radius = scale * size_px[0] / 2 / focal_px
        half_rad = math.atan2(radius, 1 - fields.get("distortion", 0) * radius**2)
        fields["field_of_view_deg"] = round(2 * math.degrees(half_rad), 1)

    # The pixel of the direction of travel. Tracked coordinates count from the first pixel's centre.
    radius_squared = lens.travel_x**2 + lens.travel_y**2
    shrink = 2 / (1 + math.sqrt(max(1 + 4 * lens.distortion * radius_squared, 0)))
    x = shrink * lens.travel_x + lens.centre_x + 0.5 / focal_px
    y = shrink * lens.travel_y + lens.centre_y + 0.5 / focal_px
    if system.compute_sigma(travel_y=1, centre_y=1) < _MAX_TRAVEL_SIGMA:
        fields["horizon"] = round(0.5 + y * focal_px / size_px[1], 4)
    if system.compute_sigma(travel_x=1, centre_x=1) < _MAX_TRAVEL_SIGMA:
        if "field_of_view_deg" not in fields:  # The yaw must match the default field of view.
            distortion, scale = 0, focal_px / Camera().compute_focal_px(size_px[0])
        ray_z = 1 - distortion * scale**2 * (x * x + y * y)
        yaw_rad = math.atan2(scale * x, math.hypot(scale * y, ray_z))
        fields["yaw_deg"] = round(math.degrees(yaw_rad), 2)
    return {
        name: value
        for name, value in fields.items()
        if GEOMETRY_RANGES[name][0] <= value <= GEOMETRY_RANGES[name][1]
    }
