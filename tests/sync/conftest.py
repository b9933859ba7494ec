import pytest

from tests.sync.drives import import_tracked_drive


@pytest.fixture
def import_tracked(build_once, aligned):
    """Return a function that imports files, without tracking any video a second time."""

    def import_drive(*paths, name="d", **options):
        return import_tracked_drive(build_once, name, paths, tracked_clips=aligned.clips, **options)

    return import_drive
