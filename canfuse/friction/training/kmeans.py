"""The paper's baseline: a radial basis network with centres from K-means."""

import warnings
from collections.abc import Callable

import numpy as np

from canfuse.arrays import Floats

_WIDTHS = (0.5, 1.0, 2.0, 4.0)  # In mean distances from a centre to its nearest neighbour.


def compute_kmeans_centres(inputs: Floats, cluster_count: int, rng: np.random.Generator) -> Floats:
    from scipy.cluster.vq import kmeans2

    with warnings.catch_warnings(action="ignore"):  # An empty cluster keeps its centre.
        return kmeans2(inputs, cluster_count, iter=20, minit="++", rng=rng)[0]


def fit_kmeans(
    inputs: Floats, targets: Floats, neuron_count: int, rng: np.random.Generator
) -> Callable[[Floats], Floats]:
    """Fit the output weights by least squares, and return the model of the best width."""
    from scipy.spatial.distance import cdist

    centres = compute_kmeans_centres(inputs, max(neuron_count, 2), rng)
    spacing = np.sort(cdist(centres, centres), axis=1)[:, 1].mean()

    def fit_weights(width: float) -> Callable[[Floats], Floats]:
        def compute_design_matrix(rows: Floats) -> Floats:
            strengths = np.exp(-cdist(rows, centres, "sqeuclidean") / (2 * (width * spacing) ** 2))
            return np.column_stack((strengths, np.ones(len(rows))))

        weights = np.linalg.lstsq(compute_design_matrix(inputs), targets)[0]
        return lambda rows: compute_design_matrix(rows) @ weights

    return min(
        map(fit_weights, _WIDTHS), key=lambda model: float(np.square(model(inputs) - targets).sum())
    )
