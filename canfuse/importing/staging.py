"""Staging copies of raw files in a temporary directory until the import commits."""

import filecmp
import os
import shutil
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from canfuse.drive.manifest import Manifest, read_manifest, write_manifest
from canfuse.errors import InputError
from canfuse.hints import Message
from canfuse.progress import Progress
from canfuse.storage.atomic import flush_to_disk
from canfuse.storage.home import MANIFEST_FILE


@dataclass
class StagingArea:
    directory: Path
    temporary_directory: Path
    progress: Progress
    incoming: dict[str, Path] = field(default_factory=dict)
    linked_files: set[str] = field(default_factory=set)  # Linked by this import.
    replaced_links: Collection[str] = ()  # These stay linked, whatever the `link` option.
    work_directory: Path | None = None  # Its files are temporary, so they are never linked.

    def find_duplicate(self, path: Path, files: list[str]) -> str | None:
        for file in files:
            stored_path = self.incoming.get(file) or self.directory / file
            if stored_path.is_file() and filecmp.cmp(path, stored_path, shallow=False):
                return file
        return None

    def add(self, path: Path, *, link: bool = False) -> str:
        is_temporary = self.work_directory in path.parents
        if (link and not is_temporary) or str(path.resolve()) in self.replaced_links:
            self.linked_files.add(str(path.resolve()))
            return str(path.resolve())
        names = (
            f"{path.stem}-{index}{path.suffix}" if index > 1 else path.name for index in count(1)
        )
        staged_files = {file.casefold() for file in self.incoming}
        name = next(
            name
            for name in names
            if f"raw/{name}".casefold() not in staged_files
            and not (self.directory / "raw" / name).exists()
        )
        self.incoming[f"raw/{name}"] = staged_path = self.temporary_directory / name
        if is_temporary:
            with suppress(OSError):  # A hard link spares the disk a second copy.
                staged_path.hardlink_to(path)
                return f"raw/{name}"
        self.progress.start_stage(f"Copying {path.name}", path.stat().st_size)
        with path.open("rb") as original, staged_path.open("wb") as copy:
            while block := original.read(8 << 20):
                self.progress.add_progress(copy.write(block))
        status = path.stat()
        os.utime(staged_path, ns=(status.st_atime_ns, status.st_mtime_ns))
        return f"raw/{name}"

    def try_add(self, add: Callable[[], None], warnings: list[str], *, is_required: bool) -> None:
        """Call `add`. Unless `is_required`, an InputError discards its copies and is a warning."""
        previous_files = set(self.incoming)
        try:
            add()
        except InputError as error:
            if is_required:
                raise
            warnings.append(Message(t"Skipped: {error}"))
            for file in self.incoming.keys() - previous_files:
                self.incoming.pop(file).unlink()

    def flush_files(self) -> None:
        for staged_path in self.incoming.values():
            flush_to_disk(staged_path)

    def commit_files(self, manifest: Manifest) -> None:
        """Move the files into the drive, after `flush_files`, and write `manifest`."""
        raw_directory = self.directory / "raw"
        raw_directory.mkdir(exist_ok=True)
        try:
            for file, staged_path in self.incoming.items():
                shutil.move(staged_path, self.directory / file)
            flush_to_disk(raw_directory)
            write_manifest(self.directory, manifest)
        except BaseException:
            is_stored = (self.directory / MANIFEST_FILE).exists()
            if not is_stored or read_manifest(self.directory) != manifest:
                for file in self.incoming:
                    (self.directory / file).unlink(missing_ok=True)
            raise
