"""Building the manifest entries for the logs, clips and image sequences of one import."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from canfuse.drive.decoding.parsed_log import load_parsed_log, open_log_source
from canfuse.drive.decoding.telemetry import align_by_own_clock, is_aligned_by_filename
from canfuse.drive.inputs import DriveInputs
from canfuse.drive.manifest import LogEntry, Manifest, Trim
from canfuse.drive.video.clips import Clip
from canfuse.drive.video.clock_mapping import ClockMapping
from canfuse.errors import InputError
from canfuse.hints import Command, Message, Option
from canfuse.importing.clip_importer import ClipImporter
from canfuse.importing.file_types import ClassifiedFiles, format_file_names
from canfuse.importing.image_files import find_referenced_images, find_timestamped_images
from canfuse.importing.replacements import clear_sync
from canfuse.importing.staging import StagingArea
from canfuse.labels.store import LABELS_FILE
from canfuse.logs.formats import FORMATS, FrameFormat, TableFormat
from canfuse.logs.source import READER_VERSION, LogSource
from canfuse.logs.tables.layout import normalize_name
from canfuse.logs.text_frames.reader import validate_inference
from canfuse.progress import Progress


@dataclass
class ManifestBuilder:
    manifest: Manifest
    classified: ClassifiedFiles
    staging: StagingArea
    log_offset_s: float | None
    link: bool
    cameras: Sequence[str] = ()

    def __post_init__(self) -> None:
        self._logs = list(self.manifest.logs)
        self._inputs = DriveInputs(self.staging.directory, self.manifest, self.staging.incoming)
        self._clip_importer = ClipImporter(
            self._inputs, self.classified, self.staging, link=self.link
        )
        self._units = {normalize_name(name): unit for name, unit in self.manifest.units.items()}
        self._image_sequences: dict[Path, dict[Path, float]] = {}
        self._offset_s = self.log_offset_s or 0.0

    def build_manifest(self) -> Manifest:
        """Return the new manifest.

        A corrupt file is skipped with a warning, unless it is a named log.
        """
        classified = self.classified
        for path, log_format in classified.logs:
            add_file = partial(self._add_log, path, log_format)
            self.staging.try_add(
                add_file, classified.warnings, is_required=path in classified.named
            )
        self._clip_importer.add_clips(self.cameras)
        self._add_image_sequences()
        for path in classified.depths:
            self._clip_importer.add_depth(path)
        manifest = replace(
            self._clip_importer.update_manifest(self.manifest),
            logs=tuple(self._logs),
            tracks=self._add_entries(self.manifest.tracks, classified.tracks, "tracks"),
            map=self._build_map_entry(),
        )
        if self._logs:
            return self._clear_filename_alignment(self._update_after_shift(manifest))
        if any(entry.has_telemetry for entry in manifest.clips):
            aligned_entries = align_by_own_clock(
                [Clip(self._inputs, entry) for entry in manifest.clips]
            )
            return replace(manifest, clips=tuple(aligned_entries))
        return manifest

    def _update_after_shift(self, manifest: Manifest) -> Manifest:
        """Handle stored logs whose offset this import changes."""
        pairs = zip(self.manifest.logs, manifest.logs, strict=False)
        if not (
            shifted_logs := [
                previous for previous, updated in pairs if previous.start_s != updated.start_s
            ]
        ):
            return manifest
        trim = manifest.trim
        has_log_times = any(clip.sync for clip in self.manifest.clips) or any(
            (
                trim.start_s is not None,
                trim.end_s is not None,
                (self.staging.directory / LABELS_FILE).exists(),
            )
        )
        if has_log_times and shifted_logs[0] is self.manifest.logs[0]:
            raise InputError(
                t"{Option('log-offset')} cannot shift {Path(shifted_logs[0].file).name}: it "
                t"defines the log time of the drive's sync, trim and labels.",
                t"Shift the other logs, or shift the video with {Command('sync')} and "
                t"{Option('nudge')}.",
            )
        return clear_sync(manifest, self.classified.warnings)

    def _create_source(self, path: Path) -> LogSource:
        return LogSource(path, encoding=self.manifest.encoding)

    def _find_imported_file(self, path: Path, files: list[str]) -> str | None:
        if file := self.staging.find_duplicate(path, files):
            offset_text = (
                "" if self.log_offset_s is None else f" Its offset is now {self._offset_s:g} s."
            )
            self.classified.warnings.append(f"{path.name} is already in the drive.{offset_text}")
        return file

    def _apply_offset(self, entry: LogEntry, file: str) -> LogEntry:
        is_shifted = entry.file == file and self.log_offset_s is not None
        return replace(entry, start_s=self._offset_s) if is_shifted else entry

    def _add_log(self, path: Path, log_format: str) -> None:
        if file := self._find_imported_file(path, [entry.file for entry in self._logs]):
            self._logs = [self._apply_offset(entry, file) for entry in self._logs]
            return
        file = self.staging.add(path, link=self.link)
        entry = LogEntry(
            file=file,
            format=log_format,
            start_s=self._compute_start_s(path, log_format),
            reader_version=READER_VERSION,
        )
        if log_format == "text-frames":
            validate_inference(open_log_source(self._inputs, entry, Progress()))
        if path not in self.classified.named:  # A named log is read later, and may fail the import.
            self._validate_log(entry)
        self._logs.append(entry)
        table_format, source = FORMATS[log_format], self._create_source(path)
        if isinstance(table_format, TableFormat) and table_format.has_images(source):
            images = table_format.read(source, self._units).images
            self._add_timed_images(find_referenced_images(path.parent, images), entry.start_s)

    def _add_timed_images(self, times_s: Mapping[Path, float], offset_s: float) -> None:
        for path, time_s in times_s.items():
            self._image_sequences.setdefault(path.parent, {})[path] = offset_s + time_s

    def _add_entries(
        self, entries: tuple[LogEntry, ...], paths: list[Path], log_format: str
    ) -> tuple[LogEntry, ...]:
        for path in paths:
            if file := self._find_imported_file(path, [entry.file for entry in entries]):
                entries = tuple(self._apply_offset(entry, file) for entry in entries)
            else:
                file = self.staging.add(path, link=self.link)
                entries += (
                    LogEntry(
                        file=file,
                        format=log_format,
                        start_s=self._offset_s,
                        reader_version=READER_VERSION,
                    ),
                )
        return entries

    def _build_map_entry(self) -> LogEntry | None:
        previous = self.manifest.map
        maps = self._add_entries((previous,) if previous else (), self.classified.maps, "map")
        if len(maps) > 1:
            raise InputError(
                f"{format_file_names([Path(entry.file) for entry in maps])} are different maps, "
                "and a drive holds one.",
                "Merge them into one file, and import that as a new drive.",
            )
        return maps[0] if maps else None

    def _compute_start_s(self, path: Path, log_format: str) -> float:
        """Return a log's offset. Logs with relative timestamps are offset by their header dates."""
        read_origin_s = FORMATS[log_format].read_origin_s
        if (
            self.log_offset_s
            or not read_origin_s
            or (origin_s := read_origin_s(self._create_source(path))) is None
        ):
            return self._offset_s
        for entry in (entry for entry in self._logs if entry.format == log_format):
            if (
                reference_origin_s := read_origin_s(
                    self._create_source(self._inputs.resolve_path(entry.file))
                )
            ) is not None:
                return entry.start_s + origin_s - reference_origin_s
        return 0.0

    def _validate_log(self, entry: LogEntry) -> None:
        progress = self.staging.progress
        if isinstance(log_format := FORMATS[entry.format], FrameFormat):
            count = load_parsed_log(self._inputs, entry, log_format, progress).frame_count
        else:
            table = log_format.read(open_log_source(self._inputs, entry, progress), self._units)
            count = next(iter(table.columns), None) is not None
        if not count:
            raise InputError(f"{Path(entry.file).name} holds no frames or samples.")

    def _add_image_sequences(self) -> None:
        self._add_timed_images(self.classified.image_times_s, self._offset_s)
        unreferenced_images = [
            path for path in self.classified.images if path.parent not in self._image_sequences
        ]
        timestamped_images = find_timestamped_images(unreferenced_images)
        for directory, times_s in timestamped_images.items():
            if not self._image_sequences or directory.name.lower() not in ("left", "right"):
                self._image_sequences[directory] = {
                    path: time_s + self._offset_s for path, time_s in times_s.items()
                }
        if unreferenced_images and not timestamped_images:
            self.classified.warnings.append(
                "Ignored images without a timestamp in a table or file name: "
                f"{format_file_names(unreferenced_images)}."
            )
        if self._image_sequences:
            self._mux_image_sequences()

    def _mux_image_sequences(self) -> None:
        from canfuse.video.image_sequence import mux_image_sequence, split_at_gaps  # Imports PyAV.

        (video_directory := self.staging.temporary_directory / ".frames").mkdir()
        for directory, times_s in self._image_sequences.items():
            for images in split_at_gaps(times_s):
                video_path = video_directory / f"{directory.resolve().name or 'frames'}.mov"
                muxed_images = mux_image_sequence(images, video_path, self.staging.progress)
                if corrupt_paths := sorted(path for _, path in set(images) - set(muxed_images)):
                    self.classified.warnings.append(
                        f"Skipped damaged frames: {format_file_names(corrupt_paths)}."
                    )
                if muxed_images:
                    sync = ClockMapping(start_s=muxed_images[0][0], method="embedded")
                    add_file = partial(self._clip_importer.add_image_sequence, video_path, sync)
                    self.staging.try_add(add_file, self.classified.warnings, is_required=False)

    def _clear_filename_alignment(self, manifest: Manifest) -> Manifest:
        """Clear times on the camera's clock, which can differ from the first log's by hours."""
        has_aligned_clips = any(map(is_aligned_by_filename, manifest.clips))
        had_video_clock = not self.manifest.logs and not any(c.sync for c in self.manifest.clips)
        has_trim_times = (manifest.trim.start_s, manifest.trim.end_s) != (None, None)
        if not (has_aligned_clips or (had_video_clock and has_trim_times)):
            return manifest
        self.classified.warnings.append(
            Message(
                t"The drive now keeps the log's time. Log times that were set before no longer "
                t"apply, and clips whose speed does not match the log's need {Command('sync')}."
            )
        )
        clips, other_clips = (
            tuple(
                replace(entry, sync=None) if is_aligned_by_filename(entry) else entry
                for entry in entries
            )
            for entries in (manifest.clips, manifest.other_clips)
        )
        trim = Trim(signals=manifest.trim.signals)
        return replace(manifest, clips=clips, other_clips=other_clips, trim=trim)
