"""The end-to-end demo: simulate, import, sync, train and export."""

import json
from dataclasses import dataclass
from pathlib import Path

from canfuse.drive.drive import Drive, open_drive
from canfuse.export.formats import export_drive
from canfuse.importing.importer import import_files
from canfuse.ml.presets import preset_recipe
from canfuse.ml.reports.scores import Evaluation
from canfuse.ml.spec import MOTION, Recipe
from canfuse.ml.steering.data.frames import get_default_frame_extractor
from canfuse.progress import Progress
from canfuse.simulation.scenario import Scenario
from canfuse.simulation.simulate import simulate
from canfuse.storage.atomic import create_temporary_directory
from canfuse.storage.home import (
    PathLike,
    find_unused_path,
    get_drives_directory,
    get_models_directory,
    resolve_drive_path,
)
from canfuse.sync.align import sync_drive

SCENARIO = Scenario(seconds=180, seed=1)
RECIPE = preset_recipe(MOTION)
_OVERLAY_VIDEO_S = 30.0


@dataclass(frozen=True)
class DemoResult:
    """The fields are those of the demo command's JSON output."""

    drive: Path
    sync_error_s: float
    models: list[Path]
    scores: dict[str, Evaluation]
    movie: Path | None


def demo_drive(
    folder: PathLike,
    scenario: Scenario = SCENARIO,
    recipe: Recipe = RECIPE,
    progress: Progress | None = None,
) -> tuple[Drive, float]:
    """Simulate a drive, import it and align its clips.

    Args:
        folder: The drive directory to create, or a bare name in the home directory.
        scenario: The simulation settings.
        recipe: The training config whose frame cache is extracted during the sync.
        progress: Receives progress reports, and can cancel the job.

    Returns:
        The drive, and the maximum error of a clip's start time against the ground truth in
        seconds, which is infinite if a clip was not aligned.

    Raises:
        InputError: `scenario` or `folder` is invalid.
        CancelledError: `progress` was cancelled.
    """
    directory = resolve_drive_path(folder)
    with create_temporary_directory(directory.parent, "simulation") as temporary_directory:
        files = simulate(temporary_directory / "car", scenario, progress)
        ground_truth = json.loads((temporary_directory / "car" / "truth.json").read_text())
        drive = import_files(directory, files, progress=progress).drive
    frame_extractor = get_default_frame_extractor(drive, MOTION, recipe)
    alignments = sync_drive(drive, also=[frame_extractor], progress=progress).clips
    errors_s = (
        abs(clip.start_s - true_clip["start_s"]) if clip.start_s is not None else float("inf")
        for clip, true_clip in zip(alignments, ground_truth["clips"], strict=True)
    )
    return open_drive(directory), max(errors_s)


def run_demo(
    output_directory: PathLike | None = None,
    *,
    write_video: bool = True,
    compares_inputs: bool = True,
    scenario: Scenario = SCENARIO,
    recipe: Recipe = RECIPE,
    progress: Progress | None = None,
) -> DemoResult:
    """Run the demo, writing under unused names in `output_directory` or the home directory.

    Without `compares_inputs`, only the model with CAN inputs is trained.
    """
    root = None if output_directory is None else Path(output_directory).expanduser().resolve()
    progress, step_count = progress or Progress(), 2 + compares_inputs + write_video
    progress.start_step(1, step_count, "Simulating a drive")
    drive, error_s = demo_drive(
        find_unused_path((root or get_drives_directory()) / "demo"), scenario, recipe, progress
    )

    # Deferred, so that importing torch does not delay the first progress report.
    from canfuse.ml.steering.model import Model, load_steering_model
    from canfuse.ml.train import train

    model_variants = {"video alone": ("video", ()), "video and CAN": ("video-can", None)}
    models: dict[str, Model] = {}
    for title, (suffix, signals) in list(model_variants.items())[not compares_inputs :]:
        progress.start_step(2 + len(models), step_count, f"Training on {title}")
        path = find_unused_path((root or get_models_directory()) / f"{drive.name}-{suffix}")
        # `motion` needs no download, so the demo runs offline.
        model = train(drive, path, arch=MOTION, signals=signals, recipe=recipe, progress=progress)
        models[title] = load_steering_model(model)
    video_path = (
        find_unused_path(drive.directory.with_name(f"{drive.name}-overlay.mp4"))
        if write_video
        else None
    )
    if video_path:
        progress.start_step(step_count, step_count, "Exporting")
        start_s = drive.span_s[1] - min(_OVERLAY_VIDEO_S, scenario.seconds / 5) - 3
        export_drive(
            drive, video_path, model=models["video and CAN"], start_s=start_s, progress=progress
        )
    scores = {title: model.metadata.scores for title, model in models.items()}
    return DemoResult(
        drive.directory, error_s, [model.directory for model in models.values()], scores, video_path
    )
