"""The sections of a steering model's report."""

from collections.abc import Iterator, Mapping

import numpy as np

from canfuse.arrays import Floats, Image
from canfuse.ml.protocol import ReportSection
from canfuse.ml.reports.charts import render_box_plot, render_line_chart
from canfuse.ml.reports.scores import Evaluation
from canfuse.ml.reports.tables import format_baseline_name
from canfuse.ml.steering.evaluation_frames import EvaluationFrames
from canfuse.ml.steering.kind import format_target_title

_IMAGE_WIDTH = 440
_MAX_GAP_S = 1.0
_ERROR_TITLE = "Predicted minus true. Whiskers hold 90% of the frames."


def render_sections(
    evaluated: EvaluationFrames,
    scores: Evaluation,
    others: Mapping[str, EvaluationFrames] | None = None,
) -> Iterator[ReportSection]:
    """Render one model or, with `others`, several that were scored on the same frames."""
    title = format_target_title(scores)
    unit = f" ({scores.unit.strip()})" if scores.unit else ""
    yield from _render_curves(evaluated, title + unit, others or {"model": evaluated})
    if others:
        errors = {name: other.errors_deg for name, other in others.items()}
        yield ReportSection(f"{title} errors", svg=render_box_plot(errors, _ERROR_TITLE))
        return
    yield ReportSection(f"{title} errors", svg=_render_errors(evaluated))
    yield ReportSection("Worst frames", figures=list(_render_worst_frames(evaluated)))


def _render_curves(
    evaluated: EvaluationFrames, target_title: str, models: Mapping[str, EvaluationFrames]
) -> Iterator[ReportSection]:
    time_s = np.concatenate([frames.time_s for _, frames in evaluated.frames])
    periods_s = np.abs(np.diff(time_s, prepend=time_s[0]))
    gap_indices = np.flatnonzero(periods_s > _MAX_GAP_S)
    axis_s = np.minimum(periods_s, _MAX_GAP_S).cumsum()

    def insert_gaps(values: Floats) -> Floats:
        return np.insert(values, gap_indices, np.nan)

    for target, title in enumerate((target_title, "Speed (m/s)")[: evaluated.targets.shape[2]]):
        true_name = "estimate" if evaluated.spec.is_target_estimated else "driver"
        lines = {true_name: insert_gaps(evaluated.targets[:, 0, target])}
        lines |= {
            name: insert_gaps(model.predictions.model[:, 0, target])
            for name, model in models.items()
            if model.spec.horizons_s[0] == evaluated.spec.horizons_s[0]
            if target < len(model.spec.targets)
        }
        yield ReportSection(
            title,
            svg=render_line_chart(
                insert_gaps(axis_s), lines, "Seconds of scored video, end to end"
            ),
        )


def _render_errors(evaluated: EvaluationFrames) -> str:
    true_deg, errors_deg = evaluated.targets[:, :, 0], evaluated.errors_deg
    groups = {"model": errors_deg, "model, on curves": errors_deg[evaluated.is_curve()]}
    groups |= {f"model, {tag}": errors_deg[mask] for tag, mask in evaluated.get_tag_masks().items()}
    if (horizons_s := evaluated.spec.horizons_s)[1:]:
        last_horizon_errors_deg = evaluated.predictions.model[:, -1, 0] - true_deg[:, -1]
        groups[f"model, {horizons_s[-1]:g} s ahead"] = last_horizon_errors_deg
    for name in evaluated.predictions.baselines:
        groups[format_baseline_name(name)] = evaluated.get_baseline(name)[:, 0, 0] - true_deg[:, 0]
    finite_groups = {name: values[np.isfinite(values)] for name, values in groups.items()}
    return render_box_plot(
        {name: values for name, values in finite_groups.items() if len(values)},
        _ERROR_TITLE,
    )


def _render_worst_frames(evaluated: EvaluationFrames) -> Iterator[tuple[Image, str, str]]:
    for sample, worst_frame in evaluated.find_worst_frames().items():
        drive, frames, row = evaluated.locate_sample(sample)
        clip = frames.clips[frames.clip_index[row]]
        height = round(_IMAGE_WIDTH * clip.index.height / clip.index.width)
        with clip.open() as reader:
            rgb = reader.read(int(frames.frame_index[row])).to_display_rgb(_IMAGE_WIDTH, height)
        true_deg = evaluated.targets[sample, 0, 0]
        caption = f"{drive.name}, {worst_frame.video_time_s:.1f} s into {clip.name}"
        unit, values = worst_frame.unit, (true_deg + worst_frame.error_deg, true_deg)
        yield rgb, " for ".join(f"{value:.{1 if unit else 2}f}{unit}" for value in values), caption
