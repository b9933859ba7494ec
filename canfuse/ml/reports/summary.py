"""Evaluations and comparisons as text, for the terminal and the window. No torch is loaded."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from canfuse.ml.notices import describe_coverage
from canfuse.ml.registry import AnyEvaluation, get_evaluation_kind
from canfuse.ml.reports.leaderboard import Leaderboard, format_leaderboard
from canfuse.ml.reports.scores import Evaluation
from canfuse.ml.reports.tables import TextTable
from canfuse.ml.spec import CURVE_THRESHOLDS
from canfuse.ml.steering.kind import format_signal_title
from canfuse.ml.trajectory.kind import format_trajectory_table

_MAX_HORIZONS = 4
_COMPARISON_HEADER = (
    "Network",
    "Inputs",
    "Training",
    "Test",
    "Change %",
    "CAN only",
    "Shuffled",
    "Shift line",
)


@dataclass(frozen=True)
class ResultSummary:
    headline: str
    tables: list[TextTable]
    notices: list[str]


def summarize_evaluation(name: str, scores: AnyEvaluation) -> ResultSummary:
    """Format what `evaluate` returns for model `name`."""
    kind = get_evaluation_kind(scores)
    return ResultSummary(
        f"Scored on {scores.frames:,} {kind.sample_name}",
        kind.format_tables(name, scores, _MAX_HORIZONS),
        describe_coverage(kind, scores),
    )


def summarize_leaderboard(leaderboard: Leaderboard) -> ResultSummary:
    """Format what `evaluate` returns for several models."""
    notices = (
        notice
        for scores in leaderboard.scores.values()
        for notice in describe_coverage(get_evaluation_kind(scores), scores)
    )
    first_scores = next(iter(leaderboard.scores.values()))
    sample_name = get_evaluation_kind(first_scores).sample_name
    format_table = (
        format_leaderboard if isinstance(first_scores, Evaluation) else format_trajectory_table
    )
    return ResultSummary(
        f"Scored on the same {leaderboard.frames:,} {sample_name}",
        [format_table(leaderboard.scores)],
        list(dict.fromkeys(notices)),
    )


def summarize_comparison(comparison: Mapping[str, Any]) -> ResultSummary:
    """Format the fields of what `compare` returns. Its own types would import torch."""
    rows = comparison["rows"]
    run_count, zero_rmse_deg = rows[0]["runs"], rows[0]["always_zero_rmse_deg"]
    runs = f"over {run_count} runs each, with the standard deviation"
    aggregation = runs if run_count > 1 else "of one run each"
    table = [_COMPARISON_HEADER, *map(_format_comparison_row, rows)]
    target, unit = comparison["target"], comparison["unit"]
    title = format_signal_title(target, is_estimated=comparison["is_target_estimated"])
    baseline = "Always zero" if target in CURVE_THRESHOLDS else "The training mean"
    has_shift_line = any(row[-1] for row in table[1:])
    return ResultSummary(
        f"{title} RMSE{unit} {aggregation}\n"
        f"{baseline} gives {zero_rmse_deg:.2f}{unit} on the test set",
        [table if has_shift_line else [row[:-1] for row in table]],
        comparison["notices"],
    )


def _format_comparison_row(row: Mapping[str, Any]) -> tuple[str, ...]:
    def format_cell(mean: float | None, std: float | None = None, format_spec: str = ".2f") -> str:
        text = "" if mean is None else format(mean, format_spec)
        return text if std is None else f"{text} ± {std:{format_spec.lstrip('+')}}"

    return (
        row["arch"],
        row["inputs"],
        format_cell(row["train_rmse_deg"]),
        format_cell(row["rmse_deg"], row["spread_deg"]),
        format_cell(row["change_pct"], row["change_spread_pct"], "+.0f"),
        format_cell(row["can_only_rmse_deg"]),
        format_cell(row["shuffled_images_rmse_deg"]),
        format_cell(row["image_shift_line_rmse_deg"]),
    )
