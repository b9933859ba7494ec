"""Write the small drive and models that every later version must open.

Run it once for each new format version: .venv/bin/python scripts/make_fixture.py
"""

import shutil
import tempfile
from pathlib import Path

import canfuse
from canfuse.drive import manifest
from canfuse.drive.objects import read_objects
from canfuse.ml import metadata
from canfuse.storage.atomic import write_directory_atomically
from canfuse.storage.documents import to_json


def make_fixture(output_directory: Path, temporary_directory: Path) -> None:
    scenario = canfuse.Scenario(
        8, seed=2, width=160, height=90, frame_rate_hz=10, clip_s=4, traffic=True, depth=True
    )
    drive = canfuse.import_files(
        output_directory / "drive", canfuse.simulate(temporary_directory / "car", scenario)
    ).drive
    (rear_directory := temporary_directory / "Rear").mkdir()
    shutil.copy(drive.clips[0].path, rear_directory / "rear.mp4")
    drive = canfuse.import_files(drive, rear_directory).drive
    start_s = drive.span_s[0] + 3
    for index, clip in enumerate(drive.clips):
        drive = canfuse.pin_clip(drive, start_s + 4 * index, clip=clip.name)
    canfuse.add_label(drive, "on video", start_s + 0.5, start_s + 2.5, "a note")
    canfuse.add_label(drive, "at log time", start_s - 2, start_s - 1)
    canfuse.set_camera(drive, canfuse.Camera(0.48, 1.3, 65))
    drive = canfuse.trim_drive(drive, start_s=start_s - 2.5)
    model = canfuse.train(
        drive, output_directory / "model", recipe=canfuse.preset_recipe(epochs=30)
    )
    traffic_scenario = canfuse.Scenario(60, traffic=True, video=False)
    training_drive = canfuse.import_files(
        temporary_directory / "town",
        canfuse.simulate(temporary_directory / "logs", traffic_scenario),
    ).drive
    short_recipe = canfuse.preset_recipe("si-chauffeurnet", max_steps=20)
    trajectory_model = canfuse.train(
        training_drive, output_directory / "path", arch="si-chauffeurnet", recipe=short_recipe
    )
    canfuse.estimate_drive(drive)
    canfuse.perceive_drive(drive)
    canfuse.estimate_friction(drive)
    canfuse.add_formula(drive, "speed_kph", "3.6 * speed_mps", "km/h")
    drive = canfuse.open_drive(drive.directory)
    info = canfuse.drive_info(drive)
    expected = {
        "can_frames": info.can_frames,
        "frame_time_s": drive.timeline.time_s,
        "trim_start_s": info.trim.start_s,
        "labels": canfuse.list_labels(drive),
        "speed_mps": canfuse.resample(drive.signal("speed_mps"), drive.timeline.time_s),
        "predicted_deg": canfuse.predict(model, drive).values,
        "signals": drive.signal_names,
        "tracks": info.tracks,
        "cameras": info.cameras,
        "estimated_signals": drive.estimated_signals,
        "boxes": len(read_objects(drive).table),
        "predicted_ahead_m": canfuse.predict_path(trajectory_model, drive)[
            "predicted_ahead_3s_m"
        ].values,
    }
    (output_directory / "expected.json").write_bytes(to_json(expected) + b"\n")
    shutil.rmtree(drive.directory / "cache")


if __name__ == "__main__":
    version = max(manifest.FORMAT_VERSION, metadata.FORMAT_VERSION)
    fixture_directory = Path(__file__).resolve().parents[1] / "tests" / "fixtures" / f"v{version}"
    with (
        write_directory_atomically(fixture_directory) as staging_directory,
        tempfile.TemporaryDirectory() as name,
    ):
        make_fixture(staging_directory, Path(name))
