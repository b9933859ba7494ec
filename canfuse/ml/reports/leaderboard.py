"""The scores of several models on the same frames. No torch is loaded."""

from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from canfuse.ml.reports.scores import Evaluation
from canfuse.ml.reports.tables import TextTable, format_baseline_name, format_error
from canfuse.ml.steering.kind import SIMPLE_BASELINES, format_target_title

_MAX_HORIZONS = 4


@dataclass(frozen=True)
class Leaderboard:
    """What `evaluate` returns for several models.

    Attributes:
        frames: The number of frames on which every model was scored.
        scores: Each model's metrics by its name, best first. Steering models are ranked by their
            RMSE at the shortest horizon that all predict or, without one, by horizon first.
    """

    frames: int
    scores: dict[str, Any]  # `Evaluation`s, or all `TrajectoryEvaluation`s.


def rank_scores(scores: dict[str, Evaluation]) -> dict[str, Evaluation]:
    errors = {name: _get_errors_by_horizon(evaluation) for name, evaluation in scores.items()}
    common_horizons_s = set.intersection(*(set(by_horizon) for by_horizon in errors.values()))

    def get_rank_key(name: str) -> tuple[float, float]:
        horizon_s = min(common_horizons_s or errors[name])
        return horizon_s, errors[name][horizon_s]

    return {name: scores[name] for name in sorted(scores, key=get_rank_key)}


def format_leaderboard(scores_by_name: dict[str, Evaluation]) -> TextTable:
    """Return the RMSE of each model, and of each baseline that needs no network, by horizon."""
    rows = {name: _get_errors_by_horizon(scores) for name, scores in scores_by_name.items()}
    evaluations = list(scores_by_name.values())
    # A horizon that only one model predicts compares nothing, unless it is that model's first.
    first_horizons_s = {scores.horizon_s for scores in evaluations}
    shared_horizons_s = sorted(
        {
            h
            for errors in rows.values()
            for h in errors
            if sum(h in row for row in rows.values()) >= min(2, len(rows))
        }
        - first_horizons_s
    )
    horizons_s = sorted({*first_horizons_s, *shared_horizons_s[-_MAX_HORIZONS:]})
    baselines: dict[str, dict[float, float]] = {}
    for subset in (subset for scores in evaluations for subset in scores.by_horizon):
        for name in sorted(SIMPLE_BASELINES & subset.baselines.keys()):
            errors, rmse = baselines.setdefault(name, {}), subset.baselines[name].rmse
            errors[subset.horizon_s] = min(errors.get(subset.horizon_s, rmse), rmse)
    unit = evaluations[0].unit
    title = format_target_title(max(evaluations, key=lambda scores: scores.is_target_estimated))
    header = [f"{title} RMSE{unit}", *(f"{h:g} s ahead" if h else "now" for h in horizons_s)]
    named_errors = [*rows.items(), *((format_baseline_name(k), v) for k, v in baselines.items())]
    table = [
        [name, *(format_error(errors[h], unit) if h in errors else "" for h in horizons_s)]
        for name, errors in named_errors
    ]
    if len(first_horizons_s) == 1 and evaluations[0].moving and evaluations[0].standing:
        header += ["moving", "standing"]
        for row, scores in zip_longest(table, evaluations):
            subsets = (scores.moving, scores.standing) if scores else (None, None)
            row += [format_error(part.steering_deg.rmse, unit) if part else "" for part in subsets]
    return [tuple(row) for row in (header, *table)]


def _get_errors_by_horizon(scores: Evaluation) -> dict[float, float]:
    return {subset.horizon_s: subset.steering_deg.rmse for subset in scores.by_horizon}
