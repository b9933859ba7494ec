"""Array type aliases and index searches."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]
Numbers = NDArray[Any]
Image = NDArray[np.uint8]
# A structured array. numpy's stubs cannot type its fields, and mypy can take minutes trying.
type Records = Any


def find_true_runs(mask: Bools) -> list[tuple[int, int]]:
    """Return the half-open `(start, end)` index range of each run of True in `mask`."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def find_nearest_indices(sorted_values: Floats, query_values: Floats) -> Ints:
    """Return the index of the nearest of `sorted_values` for each of `query_values`."""
    return np.searchsorted((sorted_values[1:] + sorted_values[:-1]) / 2, query_values)
