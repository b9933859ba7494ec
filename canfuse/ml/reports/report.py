"""A self-contained HTML evaluation report for a model of any kind."""

import base64
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import cv2
import jinja2
import numpy as np

from canfuse.arrays import Image
from canfuse.ml.notices import remove_hints
from canfuse.ml.protocol import ReportSection, format_error_name
from canfuse.ml.registry import AnyModel
from canfuse.ml.reports.charts import render_line_chart
from canfuse.ml.reports.summary import ResultSummary
from canfuse.storage.atomic import write_file_atomically


def write_report(
    path: Path,
    models: Mapping[str, AnyModel],
    drive_names: Sequence[str],
    sample_count: int,
    summary: ResultSummary,
    sections: Iterable[ReportSection],
) -> None:
    """Write the tables of `summary`, then `sections`, then each model's training history."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["encode_jpeg"] = _encode_jpeg
    histories = [
        _render_history(model, f"Training of {name}" if len(models) > 1 else "Training")
        for name, model in models.items()
        if model.metadata.history
    ]
    page = environment.get_template("report.html").render(
        models=models,
        drive_names=drive_names,
        sample_count=sample_count,
        notices=remove_hints(summary.notices),
        tables=summary.tables,
        sections=[*sections, *histories],
    )
    with write_file_atomically(path, overwrite=False) as temporary_path:
        temporary_path.write_text(page, "utf-8")


def _encode_jpeg(rgb: Image) -> str:
    jpeg = cv2.imencode(".jpg", rgb[..., ::-1], (cv2.IMWRITE_JPEG_QUALITY, 80))[1]
    return base64.b64encode(jpeg.tobytes()).decode()


def _render_history(model: AnyModel, title: str) -> ReportSection:
    steps, training, validation = np.array(
        [
            (epoch.step, epoch.train_error, epoch.validation_error)
            for epoch in model.metadata.history
        ]
    ).T
    error_name = format_error_name(model.kind, model.kind.summarize_metadata(model.metadata).unit)
    lines = {f"training {error_name}": training, f"validation {error_name}": validation}
    return ReportSection(
        title, " ".join(model.metadata.notices), render_line_chart(steps, lines, "Step")
    )
