"""Reversible edits of a drive's manifest: its sync, trim, camera and formulas."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from canfuse.drive.drive import update_manifest
from canfuse.drive.manifest import ClipEntry, Manifest, read_manifest
from canfuse.errors import USER_ERRORS, InputError

# The user's name for each reversible manifest field.
_FIELD_TITLES = {
    "trim": "trim",
    "camera": "camera",
    "manual_camera_fields": "camera",
    "formulas": "formula",
}


class _Key(NamedTuple):
    title: str
    name: str  # A manifest field, or the file of a clip if `title` is "sync".


type _Snapshot = dict[_Key, object]


class ManifestEdit:
    """A stored change. `invert_edit` reverts it, and applies it again when called a second time."""

    def __init__(self, recorder: ManifestEditRecorder, before: _Snapshot, after: _Snapshot) -> None:
        self._recorder, self._before, self._after = recorder, before, after
        self.title = f"{' and '.join(sorted({key.title for key in after}))} change"

    def invert_edit(self) -> None:
        """Raise InputError, and change nothing, if another command has changed the same values."""
        self._recorder.restore_values(self._before, expected=self._after)
        self._before, self._after = self._after, self._before


class ManifestEditRecorder:
    """Passes each change made inside `record_edit` to `on_edit`. Any thread may use it."""

    def __init__(self, drive_directory: Path, on_edit: Callable[[ManifestEdit], None]) -> None:
        self._drive_directory, self._on_edit = drive_directory, on_edit
        self._lock = threading.Lock()
        self._active_count = 0
        self._baseline: _Snapshot = {}  # Shared by overlapping edits: no change is recorded twice.

    @contextmanager
    def record_edit(self) -> Iterator[None]:
        with self._lock:
            if not self._active_count:
                self._baseline = _create_snapshot(read_manifest(self._drive_directory))
            self._active_count += 1
        try:
            yield
        finally:
            with self._lock, suppress(*USER_ERRORS):
                self._active_count -= 1
                before, after = (
                    self._baseline,
                    _create_snapshot(read_manifest(self._drive_directory)),
                )
                self._baseline = after
                if keys := [key for key in after if before.get(key, after[key]) != after[key]]:
                    before, after = ({key: state[key] for key in keys} for state in (before, after))
                    self._on_edit(ManifestEdit(self, before, after))

    def restore_values(self, values: _Snapshot, *, expected: _Snapshot) -> None:
        def restore_clip(clip: ClipEntry) -> ClipEntry:
            return replace(clip, sync=values.get(_Key("sync", clip.file), clip.sync))

        def restore_manifest(manifest: Manifest) -> Manifest:
            current = _create_snapshot(manifest)
            for key, value in expected.items():
                if key not in current or current[key] != value:
                    raise InputError(
                        f"Another command has changed the {key.title} since this edit, so the edit "
                        "is not reverted."
                    )
            return replace(
                manifest,
                clips=tuple(map(restore_clip, manifest.clips)),
                other_clips=tuple(map(restore_clip, manifest.other_clips)),
                **{key.name: value for key, value in values.items() if key.title != "sync"},
            )

        with self._lock:
            update_manifest(self._drive_directory, restore_manifest)
            self._baseline = self._baseline | values


def _create_snapshot(manifest: Manifest) -> _Snapshot:
    clips = (*manifest.clips, *manifest.other_clips)
    snapshot: _Snapshot = {_Key("sync", clip.file): clip.sync for clip in clips}
    return snapshot | {
        _Key(title, name): getattr(manifest, name, None) for name, title in _FIELD_TITLES.items()
    }
