"""A drive's cameras: which clips belong to each, and which one is on the timeline."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from canfuse.drive.inputs import DriveInputs
from canfuse.drive.manifest import ClipEntry, Manifest
from canfuse.errors import InputError
from canfuse.hints import Option
from canfuse.progress import Progress
from canfuse.video.camera_names import FORWARD_CAMERA

AUTOMATIC_CAMERA = "auto"
# The listed name of a camera that is named front while the user has selected another.
_UNSELECTED_FRONT = "named_front"
_SOURCE_COMPONENT_COUNT = 3


def count_camera_clips(manifest: Manifest, forward_clip_count: int) -> dict[str, int]:
    """Return the clip count of each camera. The one on the timeline is listed as `front`."""
    counts = Counter(clip.camera for clip in manifest.other_clips if clip.camera)
    other_counts = {get_listed_name(camera): count for camera, count in sorted(counts.items())}
    return ({FORWARD_CAMERA: forward_clip_count} if forward_clip_count else {}) | other_counts


def get_listed_name(camera: str) -> str:
    """Return the name under which `camera`, which is not on the timeline, is listed."""
    return _UNSELECTED_FRONT if camera == FORWARD_CAMERA else camera


def format_source(path: Path) -> str:
    """Return the part of `path` that can name a camera."""
    return str(PurePosixPath(*path.absolute().parts[1:][-_SOURCE_COMPONENT_COUNT:]))


def is_groupable(entry: ClipEntry) -> bool:
    """Return False for recorded clips and image sequences, which are always forward-facing."""
    if entry.source:
        return True
    is_image_sequence = entry.sync is not None and entry.sync.method == "embedded"
    is_image_sequence = is_image_sequence and not entry.has_telemetry and entry.named_s is None
    return entry.captured_s is None and not is_image_sequence


class CameraSelection:
    """Groups the drive's clips together with `new_paths`, and selects the forward camera.

    `requested_cameras` names the forward camera. If it is empty, the stored selection applies.
    """

    def __init__(
        self,
        inputs: DriveInputs,
        new_paths: Sequence[Path],
        requested_cameras: Sequence[str],
        progress: Progress,
    ) -> None:
        from canfuse.video.camera_groups import CameraClip, group_cameras

        manifest = inputs.manifest
        stored_clips = {
            entry.file: CameraClip(
                PurePosixPath(entry.source or Path(entry.file).name),
                inputs.resolve_path(entry.file),
            )
            for entry in (*manifest.clips, *manifest.other_clips)
            if is_groupable(entry)
        }
        new_clips = {
            path: CameraClip(PurePosixPath(format_source(path)), path) for path in new_paths
        }
        current_cameras = {entry.camera for entry in manifest.clips if entry.camera}
        other_cameras = {entry.camera for entry in manifest.other_clips if entry.camera}
        is_reset = list(requested_cameras) == [AUTOMATIC_CAMERA]
        clips = [*stored_clips.values(), *new_clips.values()]
        grouping = group_cameras(
            clips,
            progress,
            known_cameras=other_cameras and other_cameras | current_cameras,
            current_cameras=() if is_reset else current_cameras,
        )
        if not manifest.other_clips and grouping.undecided_cameras and stored_clips:
            # The drive's only camera so far stays on the timeline.
            previous_cameras = {clip.camera for clip in stored_clips.values() if clip.camera}
            if len(previous_cameras) == 1:
                grouping.forward_cameras |= previous_cameras
        self.camera_by_file = {file: clip.camera for file, clip in stored_clips.items()}
        self.camera_by_path = {path: clip.camera for path, clip in new_clips.items()}
        cameras = {clip.camera for clip in clips if clip.camera}
        self.selected_cameras = () if is_reset else manifest.selected_cameras
        if requested_cameras and not is_reset:
            automatic_cameras = current_cameras & cameras or grouping.forward_cameras
            self.selected_cameras = _resolve_names(requested_cameras, cameras, automatic_cameras)
        selected_cameras = cameras & {*self.selected_cameras}
        self.forward_cameras = selected_cameras or grouping.forward_cameras
        self.warnings = [] if selected_cameras else grouping.reasons
        if cameras and not self.forward_cameras:
            examples = {clip.camera: clip.source.name for clip in reversed(clips)}
            camera_list = ", ".join(
                f"'{camera}' ({examples[camera]})" for camera in sorted(cameras)
            )
            raise InputError(
                f"The clips are from several cameras: {camera_list}. Neither their names nor "
                "their optical flow identify the forward one.",
                t"Select it with {Option('camera', 'NAME')}.",
            )

    def is_forward(self, camera: str | None) -> bool:
        return camera is None or camera in self.forward_cameras


def _resolve_names(
    names: Sequence[str], cameras: set[str], automatic_cameras: set[str]
) -> tuple[str, ...]:
    selected: set[str] = set()
    for name in (name.casefold() for name in names):
        name = FORWARD_CAMERA if name == _UNSELECTED_FRONT else name
        if name in cameras:
            selected.add(name)
        elif name == FORWARD_CAMERA and automatic_cameras:
            selected |= automatic_cameras
        else:
            raise InputError(
                t"{Option('camera', name)} names no camera of this drive.",
                f"Its imported cameras are: {', '.join(sorted(cameras)) or 'none'}.",
            )
    return tuple(sorted(selected))
