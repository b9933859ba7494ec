"""Normalized convolution: Gaussian filtering of series with missing samples."""

import cv2
import numpy as np

from canfuse.arrays import Bools, Floats, Numbers

_RADIUS_SIGMAS = 3


class MaskedGaussianFilter:
    """A Gaussian filter over the samples where `is_valid` is set, spaced `step_s` apart."""

    def __init__(self, is_valid: Bools, step_s: float) -> None:
        self.is_valid = is_valid
        self._step_s = step_s
        self._kernels_and_gains: dict[float, tuple[Floats, Floats]] = {}  # By sigma.

    def apply_low_pass(self, values: Numbers, sigma_s: float) -> Numbers:
        """Return the Gaussian-weighted mean of the valid samples, along the last axis.

        The result has the dtype of `values`.
        """
        if not values.size:
            return values
        if sigma_s not in self._kernels_and_gains:
            sigma_samples = sigma_s / self._step_s
            radius = int(_RADIUS_SIGMAS * sigma_samples + 0.5)
            kernel: Floats = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma_samples) ** 2)
            kernel /= kernel.sum()
            gain: Floats = 1 / (_convolve_rows(self.is_valid.astype(float), kernel) + 1e-9)
            self._kernels_and_gains[sigma_s] = kernel, gain
        kernel, gain = self._kernels_and_gains[sigma_s]
        means = _convolve_rows(np.where(self.is_valid, values, 0), kernel)
        means *= gain.astype(means.dtype, copy=False)
        return means

    def apply_band_pass(self, values: Floats, fine_sigma_s: float, coarse_sigma_s: float) -> Floats:
        """Return the difference of Gaussians, with zero at invalid samples."""
        return (
            self.apply_low_pass(values, fine_sigma_s) - self.apply_low_pass(values, coarse_sigma_s)
        ) * self.is_valid


def _convolve_rows(values: Numbers, kernel: Floats) -> Numbers:
    """Convolve with zero padding. Either method is 2 to 4 times as fast as `scipy.ndimage`."""
    rows, radius = np.atleast_2d(values), len(kernel) // 2
    if values.dtype == np.float32:  # OpenCV uses SIMD instructions only in single precision.
        result = cv2.sepFilter2D(rows, -1, kernel, np.ones(1), borderType=cv2.BORDER_CONSTANT)
    else:
        result = np.array([np.convolve(row, kernel)[radius : radius + len(row)] for row in rows])
    return result.reshape(values.shape)
