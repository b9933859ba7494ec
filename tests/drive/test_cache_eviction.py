"""A slow build from old inputs does not evict the entry that another job has just built."""

import time

from canfuse.storage.cache import DriveCache


def test_slow_build_keeps_an_entry_that_was_built_meanwhile(tmp_path):
    def write_entry(directory):
        (directory / "data").write_text("content")

    newer_entries = []

    def build_slowly(directory):
        time.sleep(0.05)  # Longer than the resolution of file times.
        newer_entries.append(DriveCache(tmp_path).get_or_build("frames", "new", write_entry))
        write_entry(directory)

    old_entry = DriveCache(tmp_path).get_or_build("frames", "old", build_slowly)
    assert (newer_entries[0] / "data").exists()
    DriveCache(tmp_path).get_or_build("frames", "latest", write_entry)
    assert not old_entry.exists()
    assert not newer_entries[0].exists()
