"""Metrics as rows of text, for the terminal and for reports. The first row is the header."""

from canfuse.ml.reports.scores import Score

TextTable = list[tuple[str, ...]]
_BASELINE_TITLES = {
    "can_only": "CAN only",
    "constant_turn_acceleration": "constant turn and acceleration",
}


def format_baseline_name(baseline: str) -> str:
    return _BASELINE_TITLES.get(baseline, baseline.replace("_", " "))


def format_error(value: float, unit: str) -> str:
    """Format `value` without its `unit`. A unitless one is small, so gets three decimals."""
    return f"{value:.{2 if unit else 3}f}"


def build_score_table(title: str, unit: str, scores: dict[str, Score]) -> TextTable:
    def format_cell(value: float | None) -> str:
        return "" if value is None else f"{value:.2f}"

    header = (title, f"RMSE{unit}", f"MAE{unit}", "R²", "MAPE %")
    rows = (
        (
            name,
            *(format_error(value, unit) for value in (score.rmse, score.mae)),
            *map(format_cell, (score.r2, score.mape)),
        )
        for name, score in scores.items()
    )
    return [header, *rows]
