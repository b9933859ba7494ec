"""The tyre models of the simulated runs, as `VehicleModel.tyre_saturation` functions.

Each returns the fraction of the linear force (`long_n`, `lateral_n`) that `limit_n` allows.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from canfuse.vehicle.dynamics import compute_dugoff_saturation

type TyreModel = Callable[[float, float, float], float]


def compute_pacejka_saturation(
    long_n: float, lateral_n: float, limit_n: float, shape: float = 1.4, curvature: float = 0.0
) -> float:
    """Evaluate Pacejka's magic formula, with the `shape` factor C and the `curvature` factor E."""
    demand_n = math.hypot(long_n, lateral_n) + 1e-9
    slip = demand_n / (shape * limit_n + 1e-9)
    slip -= curvature * (slip - math.atan(slip))
    return limit_n * math.sin(shape * math.atan(slip)) / demand_n


def compute_brush_saturation(long_n: float, lateral_n: float, limit_n: float) -> float:
    """Evaluate Fiala's brush model, which has a parabolic pressure distribution."""
    demand_n = math.hypot(long_n, lateral_n) + 1e-9
    sliding_fraction = min(demand_n / (3 * limit_n + 1e-9), 1)
    return limit_n * (1 - (1 - sliding_fraction) ** 3) / demand_n


def sample_tyre_model(rng: np.random.Generator) -> TyreModel:
    """Return Dugoff's model (25%), the brush model (25%) or a random magic formula (50%)."""
    pacejka = partial(
        compute_pacejka_saturation, shape=rng.uniform(1.2, 1.7), curvature=rng.uniform(-1, 0.5)
    )
    models: list[TyreModel] = [
        compute_dugoff_saturation,
        compute_brush_saturation,
        pacejka,
        pacejka,
    ]
    return models[int(rng.integers(len(models)))]
