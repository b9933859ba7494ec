"""The library's entries, which follow the changes that any program makes to the drives."""

from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtCore import QFileSystemWatcher, QObject, QTimer, Signal

from canfuse.progress import Progress
from canfuse.storage.home import get_drives_directory, list_drives, read_file_versions
from canfuse_ui.common.jobs import JobThread

if TYPE_CHECKING:
    from canfuse.library import DriveEntry

_CHANGE_DELAY_MS = 300
_RECORDING_POLL_MS = 3000
_BATCH_SIZE = 50  # A large library is displayed while it is still being read.

type _VersionedEntries = dict[Path, tuple[object, DriveEntry]]


class LibraryMonitor(QObject):
    entries_changed = Signal()

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.entries: list[DriveEntry] = []  # In order of name.
        self.is_empty = not list_drives()
        self._cache: _VersionedEntries = {}
        self._outdated: set[Path] = set()
        self._is_listing = self._is_stale = False
        self._timer = QTimer(self, singleShot=True)
        self._timer.timeout.connect(self.refresh_entries)
        self._watcher = QFileSystemWatcher(self)
        self._watcher.directoryChanged.connect(self._on_directory_changed)

    def refresh_entries(self, *, reads_all: bool = False) -> None:
        """Read the drives whose own files have changed. `reads_all` also checks linked files."""
        self._outdated |= self._cache.keys() if reads_all else set()
        # One listing at a time: a drive without its cache may take minutes to open.
        self._is_stale = self._is_listing
        if self._is_listing:
            return
        self._is_listing = True
        self._update_watched_directories()
        cache, outdated, self._outdated = self._cache, self._outdated, set()

        def read_entries(progress: Progress) -> _VersionedEntries:
            from canfuse.library import read_drive_entry

            entries: _VersionedEntries = {}
            new_count = 0
            for directory in list_drives():
                progress.raise_if_cancelled()
                versions, cached = read_file_versions(directory), cache.get(directory)
                new_count += cached is None
                if cached is None and new_count > _BATCH_SIZE:
                    self._is_stale = True
                elif cached and cached[0] == versions and directory not in outdated:
                    entries[directory] = cached
                else:
                    entries[directory] = (versions, read_drive_entry(directory, progress))
            return entries

        job = JobThread(self, read_entries)
        job.succeeded.connect(self._store_entries)
        job.finished.connect(self._on_listing_ended)
        job.start()

    def _update_watched_directories(self) -> None:
        """Watch the drives, and the nearest existing ancestor of their parent."""
        parent = get_drives_directory()
        directories = {str(next(filter(Path.is_dir, (parent, *parent.parents))))}
        directories |= set(map(str, parent.glob("[!.]*/")))
        watched = set(self._watcher.directories())
        if added := directories - watched:
            self._watcher.addPaths(list(added))
        if removed := watched - directories:
            self._watcher.removePaths(list(removed))

    def _on_directory_changed(self) -> None:
        if not self._timer.isActive():
            self._timer.start(_CHANGE_DELAY_MS)

    def _store_entries(self, cache: _VersionedEntries) -> None:
        previous_entries, self._cache = self.entries, cache
        self.entries, self.is_empty = [entry for _, entry in cache.values()], not cache
        if recording := {entry.directory for entry in self.entries if entry.state == "recording"}:
            self._outdated |= recording
            self._timer.start(_RECORDING_POLL_MS)
        if list(map(id, previous_entries)) != list(map(id, self.entries)):
            self.entries_changed.emit()

    def _on_listing_ended(self) -> None:
        self._is_listing = False
        if self._is_stale:
            self.refresh_entries()
