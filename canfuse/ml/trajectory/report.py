"""The sections of a path model's report."""

from collections.abc import Iterator, Sequence

from canfuse.drawing.birdseye import draw_birdseye
from canfuse.drawing.overlay import get_model_colour
from canfuse.ml.protocol import ReportSection
from canfuse.ml.trajectory.dataset import DriveScenes
from canfuse.ml.trajectory.metadata import WorstScene
from canfuse.ml.trajectory.model import PathModel
from canfuse.ml.trajectory.predictor import TrajectoryPredictor

_IMAGE_SIZE = (420, 700)


def render_sections(
    model: PathModel, drives: Sequence[DriveScenes], worst: Sequence[WorstScene]
) -> Iterator[ReportSection]:
    figures = []
    for scenes in drives:
        predictor = TrajectoryPredictor(model, scenes.scene, get_model_colour(0))
        for scene in worst:
            if scene.matches_drive(scenes.drive.name, scenes.drive.span_s[0]):
                paths = [predictor.predict_trajectory(scene.log_time_s)]
                rgb = draw_birdseye(scenes.scene, scene.log_time_s, *_IMAGE_SIZE, paths)
                caption = f"{scene.drive}, after {scene.after_s:.1f} s"
                figures.append((rgb, f"{scene.error_m:.1f} m error after 3 s", caption))
    text = "Green was driven, and orange was predicted."
    yield ReportSection("Largest errors", text, figures=figures)
