"""An MP4 copy of mirrored clips stays mirrored, and sync detects that after an import."""

import numpy as np

import canfuse
from canfuse.drive.video.orientation import validate_turn_direction
from canfuse.hints import Option, list_controls
from tests.support import run_ffmpeg


def read_first_frame(drive):
    with drive.clips[0].open() as reader:
        return reader.read(0).to_rgb(160, 90)


def test_sync_detects_mirroring_in_an_imported_copy(simulated, tmp_path):
    video_path = tmp_path / "mirrored.mp4"
    encoder_options = ("-preset", "ultrafast", "-crf", 18)
    run_ffmpeg("-i", simulated.clips[0], "-vf", "hflip", *encoder_options, video_path)
    original = canfuse.import_files("original", [video_path]).drive
    original = canfuse.set_camera(original, canfuse.Camera(mirrored=True))
    result = canfuse.export_drive(original, tmp_path / "copy.mp4")
    assert Option("mirrored") in list_controls(result.warnings[0])

    canfuse.sync_drive(canfuse.import_files("copy", [simulated.log, result.file]).drive)
    reimported = canfuse.open_drive("copy")
    assert reimported.manifest.camera.mirrored
    validate_turn_direction(reimported)
    np.testing.assert_array_equal(read_first_frame(reimported), read_first_frame(original))
