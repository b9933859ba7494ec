"""The timeline of a drive with video alone, which takes its first clip's clock."""

from dataclasses import replace
from itertools import accumulate, pairwise
from pathlib import Path

import msgspec
from msgspec import structs

from canfuse.drive.inputs import DriveInputs
from canfuse.drive.video.clips import Clip, compute_contiguous_start_s
from canfuse.drive.video.clock_mapping import ClockMapping
from canfuse.storage.cache import get_file_signature
from canfuse.threads import map_in_threads

# File names have a resolution of 1 s, and dashcams repeat up to 2 s at the start of a clip.
_CONTIGUOUS_TOLERANCE_S = 3.0


def apply_video_clock(inputs: DriveInputs) -> DriveInputs:
    """Return `inputs` with its clips aligned to the first, if nothing else defines log time.

    The mappings are never stored, so they end when a log is imported.
    """
    manifest = inputs.manifest
    if manifest.logs or manifest.tracks or any(entry.sync for entry in manifest.clips):
        return inputs
    clips = [clip for entry in manifest.clips if not (clip := Clip(inputs, entry)).is_empty()]
    if not clips:
        return inputs

    def build_entry(directory: Path) -> None:
        (directory / "starts.json").write_bytes(msgspec.json.encode(_compute_starts_s(clips)))

    cache_key = [(clip.entry, get_file_signature(clip.path)) for clip in clips]
    path = inputs.cache.get_or_build("video-clock", cache_key, build_entry) / "starts.json"
    mappings = {
        file: ClockMapping(start_s=start_s, method="video")
        for file, start_s in msgspec.json.decode(path.read_bytes(), type=dict[str, float]).items()
    }
    entries = (structs.replace(entry, sync=mappings.get(entry.file)) for entry in manifest.clips)
    return replace(inputs, manifest=structs.replace(manifest, clips=tuple(entries)))


def _compute_starts_s(clips: list[Clip]) -> dict[str, float]:
    """Return each clip's start, by file: end to end, except where the file names show a gap."""

    def compute_interval_s(pair: tuple[Clip, Clip]) -> float:
        previous, clip = pair
        previous_named_s, named_s = previous.entry.named_s, clip.entry.named_s
        interval_s = named_s - previous_named_s if named_s and previous_named_s else 0.0
        if interval_s < previous.index.duration_s + _CONTIGUOUS_TOLERANCE_S:
            return compute_contiguous_start_s(previous, clip)
        return interval_s

    starts_s = accumulate(map_in_threads(compute_interval_s, list(pairwise(clips))), initial=0.0)
    return {clip.entry.file: start_s for clip, start_s in zip(clips, starts_s, strict=True)}
