"""The manifest entries for the clips and depth videos of one import."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from canfuse.drive.decoding.clip_gps import load_clip_gps
from canfuse.drive.decoding.telemetry import is_aligned_by_filename, load_clip_telemetry
from canfuse.drive.inputs import DriveInputs
from canfuse.drive.manifest import ClipEntry, Manifest
from canfuse.drive.video.cameras import CameraSelection, count_camera_clips, format_source
from canfuse.drive.video.clips import Clip
from canfuse.drive.video.clock_mapping import ClockMapping
from canfuse.errors import InputError
from canfuse.hints import Message, Option
from canfuse.importing.clock_checks import correct_name_times
from canfuse.importing.file_types import ClassifiedFiles, get_depth_clip_stem, join_messages
from canfuse.importing.staging import StagingArea
from canfuse.storage.cache import compute_partial_fingerprint
from canfuse.storage.filenames import parse_filename_time_s


class ClipImporter:
    """Only the forward camera's clips are decoded. The others are stored for later selection."""

    def __init__(
        self, inputs: DriveInputs, classified: ClassifiedFiles, staging: StagingArea, *, link: bool
    ) -> None:
        self._inputs, self._classified, self._staging, self._link = (
            inputs,
            classified,
            staging,
            link,
        )
        self._clips = list(inputs.manifest.clips)
        self._other_clips = list(inputs.manifest.other_clips)
        self._selected_cameras = inputs.manifest.selected_cameras
        self._file_by_stem: dict[Path, str] = {}  # By the imported path without its suffix.

    def add_clips(self, requested_cameras: Sequence[str]) -> None:
        classified = self._classified
        paths = [path for path in classified.clips if not self._is_imported(path)]
        if not (paths or requested_cameras):
            return
        selection = CameraSelection(self._inputs, paths, requested_cameras, self._staging.progress)
        self._selected_cameras = selection.selected_cameras
        self._assign_stored_clips(selection)
        stored_count, other_count = len(self._clips), len(self._other_clips)
        for path in paths:
            camera = selection.camera_by_path[path]
            add_file = partial(
                self._add_clip, path, camera, is_forward=selection.is_forward(camera)
            )
            is_required = len(classified.clips) == 1 and path in classified.named
            self._staging.try_add(add_file, classified.warnings, is_required=is_required)
        self._correct_name_times()
        self._clips[stored_count:] = _sort_by_name_time(self._clips[stored_count:])
        classified.warnings += selection.warnings
        if len(self._other_clips) > other_count:
            cameras = count_camera_clips(self.update_manifest(self._inputs.manifest), 0)
            classified.warnings.append(
                Message(
                    t"{len(self._other_clips)} clip(s) of other cameras ({', '.join(cameras)}) are "
                    t"not on the timeline. {Option('camera', 'NAME')} selects another forward "
                    t"camera."
                )
            )

    def add_image_sequence(self, path: Path, sync: ClockMapping) -> None:
        content_fingerprint = compute_partial_fingerprint(path)
        if not self._check_duplicate(path, content_fingerprint, self._clips):
            file = self._staging.add(path)
            entry = ClipEntry(file=file, fingerprint=content_fingerprint, sync=sync)
            self._clips.append(self._scan_clip(entry))

    def add_depth(self, path: Path) -> None:
        name, entries = get_depth_clip_stem(path), [*self._clips, *self._other_clips]
        # A clip is renamed in the drive on a name collision, so the sibling file takes precedence.
        sibling_file = self._file_by_stem.get(path.parent / name)
        matching_clips = [entry for entry in entries if entry.file == sibling_file] or [
            entry for entry in entries if Path(entry.file).stem.casefold() == name.casefold()
        ]
        if len(matching_clips) != 1:
            raise InputError(
                f"{path.name} is the depth of a clip called {name}, and the drive has "
                f"{len(matching_clips) or 'none'}.",
                "Import it together with its clip, from the same directory.",
            )
        (entry,) = matching_clips
        if entry.depth:
            if self._staging.find_duplicate(path, [entry.depth]):
                self._classified.warnings.append(f"{path.name} is already in the drive.")
                return
            raise InputError(
                f"{path.name} is for {name}, which already has another depth video. "
                "Import the clip with this one as a new drive."
            )
        clip = Clip(self._inputs, replace(entry, depth=self._staging.add(path, link=self._link)))
        assert clip.depth
        if len(clip.depth.index) != len(clip.index):
            raise InputError(
                f"{path.name} has {len(clip.depth.index):,} frames and {clip.name} has "
                f"{len(clip.index):,}. Make the depth video again, with a frame for each."
            )
        entries = self._clips if entry in self._clips else self._other_clips
        entries[entries.index(entry)] = clip.entry

    def update_manifest(self, manifest: Manifest) -> Manifest:
        return replace(
            manifest,
            clips=tuple(self._clips),
            other_clips=tuple(self._other_clips),
            selected_cameras=self._selected_cameras,
        )

    def _is_imported(self, path: Path) -> bool:
        same_name_entries = [
            entry
            for entry in (*self._clips, *self._other_clips)
            if (entry.source or entry.file).endswith(path.name)
        ]
        return bool(same_name_entries) and self._check_duplicate(
            path, compute_partial_fingerprint(path), same_name_entries
        )

    def _check_duplicate(
        self, path: Path, content_fingerprint: str, entries: Sequence[ClipEntry]
    ) -> bool:
        files = [entry.file for entry in entries if entry.fingerprint == content_fingerprint]
        if file := self._staging.find_duplicate(path, files):
            self._classified.warnings.append(f"{path.name} is already in the drive.")
            self._file_by_stem[path.with_suffix("")] = file
        return file is not None

    def _assign_stored_clips(self, selection: CameraSelection) -> None:
        previous_files = {entry.file for entry in self._clips}
        entries = [
            replace(entry, camera=selection.camera_by_file.get(entry.file))
            for entry in (*self._clips, *self._other_clips)
        ]
        self._clips, self._other_clips = [], []
        for entry in entries:
            if not selection.is_forward(entry.camera):
                self._other_clips.append(entry)
            elif entry.file in previous_files:
                self._clips.append(entry)
            else:
                try:
                    self._clips.append(self._scan_clip(entry))
                except InputError as error:
                    self._classified.warnings.append(Message(t"Skipped: {error}"))
                    self._other_clips.append(entry)
        if previous_files and not self._clips and not selection.camera_by_path:
            raise InputError(
                join_messages(
                    ["The selected camera has no readable clip.", *self._classified.warnings[:1]]
                )
            )
        if removed_count := sum(entry.file in previous_files for entry in self._other_clips):
            self._classified.warnings.append(
                f"{removed_count} clip(s) are now of another camera, and have left the timeline. "
                "Their sync and labels apply again if that camera is selected."
            )
        if {entry.file for entry in self._clips} - previous_files:
            self._clips = _sort_by_name_time(self._clips)

    def _add_clip(self, path: Path, camera: str | None, *, is_forward: bool) -> None:
        if not path.stat().st_size:
            raise InputError(f"{path.name} is empty. Copy it from the card again.")
        content_fingerprint = compute_partial_fingerprint(path)
        entries = self._clips if is_forward else self._other_clips
        camera_entries = [entry for entry in entries if is_forward or entry.camera == camera]
        if self._check_duplicate(path, content_fingerprint, camera_entries):
            return
        entry = ClipEntry(
            file=self._staging.add(path, link=self._link),
            fingerprint=content_fingerprint,
            named_s=parse_filename_time_s(path.name),
            camera=camera,
            source=format_source(path),
        )
        # A linked clip that was missing or overwritten may be replaced under its old path.
        self._other_clips[:] = [stored for stored in self._other_clips if stored.file != entry.file]
        entries.append(self._scan_clip(entry) if is_forward else entry)
        self._file_by_stem[path.with_suffix("")] = entry.file

    def _scan_clip(self, entry: ClipEntry) -> ClipEntry:
        """Return `entry` with the fields that come from its content. Raises if it is unreadable."""
        from canfuse.video.container import read_header  # Imports PyAV.

        clip = Clip(self._inputs, entry)
        has_telemetry = len(load_clip_telemetry(clip)) > 0 or bool(load_clip_gps(clip))
        created_s = None if entry.named_s is None else read_header(clip.path).created_s
        return replace(entry, has_telemetry=has_telemetry, created_s=created_s)

    def _correct_name_times(self) -> None:
        from canfuse.video.container import VideoHeader

        indices = [index for index, entry in enumerate(self._clips) if entry.created_s]
        clips = [Clip(self._inputs, self._clips[index]) for index in indices]
        name_times_s = [
            parse_filename_time_s(Path(clip.entry.source or clip.name).name) for clip in clips
        ]
        headers = [VideoHeader(clip.index.duration_s, clip.entry.created_s) for clip in clips]
        corrected_s = correct_name_times(name_times_s, headers)
        for index, clip, time_s in zip(indices, clips, corrected_s, strict=True):
            entry = clip.entry
            if time_s is None or entry.named_s is None or time_s == entry.named_s:
                continue
            self._classified.warnings.append(
                f"The time in the name of {clip.name} is off by {entry.named_s - time_s:+.0f} s "
                "from its creation time and the adjacent clips. The creation time is used."
            )
            sync = None if is_aligned_by_filename(entry) else entry.sync
            self._clips[index] = replace(entry, named_s=time_s, sync=sync)


def _sort_by_name_time(entries: list[ClipEntry]) -> list[ClipEntry]:
    if all(entry.named_s for entry in entries):
        return sorted(entries, key=lambda entry: entry.named_s or 0)
    return entries
