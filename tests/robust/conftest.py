import shutil

import pytest

import canfuse
from tests.support import write_clip


@pytest.fixture(scope="session")
def input_directory(tmp_path_factory):
    """A table and a clip: the minimal input of every command but training."""
    directory = tmp_path_factory.mktemp("files")
    rows = "".join(f"{n / 100},{n**0.5},{n % 7 / 3}\n" for n in range(3000))
    (directory / "log.csv").write_text(f"time_s,speed_mps,steering_deg\n{rows}")
    write_clip(directory / "clip.mp4", range(30))
    return directory


@pytest.fixture(scope="session")
def original_drive(input_directory, tmp_path_factory):
    drive = canfuse.import_files(
        tmp_path_factory.mktemp("small") / "drive", [input_directory]
    ).drive
    canfuse.pin_clip(drive, 1.0)
    canfuse.add_label(drive.directory, "wet", 1.5, 2.5)
    return drive.directory


@pytest.fixture
def small_drive(original_drive, tmp_path):
    return shutil.copytree(original_drive, tmp_path / "drive")
