"""The paper's feature selection: Spearman correlation, and PCA of the rank correlations."""

import numpy as np
from msgspec import Struct

from canfuse.arrays import Floats
from canfuse.friction.filter.outputs import CANDIDATES

_EXPLAINED_VARIANCE = 0.9


class InputRank(Struct, frozen=True):
    name: str
    spearman: float  # Of the magnitude with friction, since left and right turns cancel otherwise.
    loading: float  # In the principal components that explain 90% of the variance.


def rank_candidates(candidates: Floats, friction: Floats) -> list[InputRank]:
    """Rank the columns of `candidates`, (samples, CANDIDATES), by decreasing relevance."""
    from scipy.stats import spearmanr

    correlations = np.nan_to_num(spearmanr(np.abs(candidates), friction).statistic)
    variances, components = np.linalg.eigh(correlations[:-1, :-1])
    variance_ratios, components = variances[::-1] / variances.sum(), components[:, ::-1]
    component_count = int(np.searchsorted(np.cumsum(variance_ratios), _EXPLAINED_VARIANCE)) + 1
    loadings = np.abs(components[:, :component_count]) @ variance_ratios[:component_count]
    ranks = [
        InputRank(name, round(float(spearman), 3), round(float(loading), 3))
        for name, spearman, loading in zip(CANDIDATES, correlations[-1], loadings, strict=False)
    ]
    return sorted(ranks, key=lambda rank: -abs(rank.spearman) * rank.loading)
