"""A normalized Gaussian radial basis function (RBF) network: the paper's fuzzy network."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from canfuse.arrays import Floats


@dataclass(frozen=True)
class RbfNetwork:
    weights: Floats  # (neurons,)
    centres: Floats  # (neurons, inputs)
    # The reciprocals of the paper's widths, so that an ignored input needs 0 rather than infinity.
    inverse_widths: Floats  # (neurons, inputs)

    def __len__(self) -> int:
        return len(self.weights)

    def __call__(self, inputs: Floats) -> Floats:
        return self.compute_firing_strengths(inputs) @ self.weights

    def compute_firing_strengths(self, inputs: Floats) -> Floats:
        """Return the normalized firing strengths, (samples, neurons). Each row sums to 1."""
        precisions = self.inverse_widths**2
        exponents = inputs @ (precisions * self.centres).T - inputs**2 @ precisions.T / 2
        exponents -= (precisions * self.centres**2).sum(axis=1) / 2
        strengths = np.exp(exponents - exponents.max(axis=1, keepdims=True))
        return strengths / strengths.sum(axis=1, keepdims=True)

    def compute_jacobian(self, inputs: Floats) -> Floats:
        """Return the output's Jacobian, (samples, parameters), in the order of `apply_step`."""
        strengths = self.compute_firing_strengths(inputs)
        sensitivity = (strengths * (self.weights - (strengths @ self.weights)[:, None]))[:, :, None]
        offsets = inputs[:, None] - self.centres
        centre_jacobian = sensitivity * offsets * self.inverse_widths**2
        width_jacobian = -sensitivity * offsets**2 * self.inverse_widths
        return np.hstack(
            [
                block.reshape(len(inputs), -1)
                for block in (strengths, centre_jacobian, width_jacobian)
            ]
        )

    def apply_step(self, step: Floats) -> Self:
        centres, inverse_widths = step[len(self) :].reshape(2, *self.centres.shape)
        return type(self)(
            self.weights + step[: len(self)],
            self.centres + centres,
            self.inverse_widths + inverse_widths,
        )

    def select_neurons(self, indices: list[int]) -> Self:
        return type(self)(
            self.weights[indices], self.centres[indices], self.inverse_widths[indices]
        )
