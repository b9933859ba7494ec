import shutil

import pytest

import canfuse


@pytest.fixture(scope="session")
def short_drive(aligned, build_once):
    """The first 14 s of `aligned`. Tests share it and its caches, so it must not be changed."""

    def build_drive(directory):
        ignore = shutil.ignore_patterns("images-*")
        drive = shutil.copytree(aligned.directory, directory / "drive", ignore=ignore)
        canfuse.trim_drive(drive, end_s=aligned.timeline.time_s[0] + 14)

    return canfuse.open_drive(build_once("short-drive", build_drive) / "drive")
