"""The GPS of a drive's clips: its signals, and the alignment that it gives."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from canfuse.arrays import Floats
from canfuse.drive.inputs import DriveInputs
from canfuse.drive.video.clips import Clip
from canfuse.drive.video.clock_mapping import ClockMapping
from canfuse.logs.gps.fixes import Fix, build_gps_table
from canfuse.logs.gps.nmea import parse_nmea
from canfuse.logs.source import LogSource
from canfuse.logs.tables.table import SignalTable
from canfuse.signals.resample import resample
from canfuse.signals.series import Signal
from canfuse.storage.filenames import parse_filename_time_s

_FIELDS = ("video_time_s", *Fix._fields)
_MAX_SPEED_ERROR_MPS = 1.5


def load_clip_gps(clip: Clip) -> dict[str, Floats]:
    """Return the cached `video_time_s` and `Fix` fields, or nothing if the clip has no fix."""

    def build_entry(directory: Path) -> None:
        from canfuse.video.gps.track import read_clip_track

        np.save(directory / "gps.npy", read_clip_track(clip.path, clip.index))

    track = np.load(clip.get_cache_entry("gps", None, build_entry) / "gps.npy")
    return dict(zip(_FIELDS, track.T, strict=True)) if len(track) else {}


def compute_utc_start_s(clip: Clip) -> float | None:
    """Return the Unix time of the clip's first frame by its GPS, or None."""
    gps = load_clip_gps(clip) if clip.entry.has_telemetry else {}
    return float(np.median(gps["utc_s"] - gps["video_time_s"])) if gps else None


def build_clip_gps_table(clips: Sequence[Clip], stated_units: Mapping[str, str]) -> SignalTable:
    """Return the fixes of aligned `clips` as one table, in log time, without those repeated."""
    parts = []
    for clip in clips:
        assert clip.entry.sync
        gps = load_clip_gps(clip)
        parts.append(gps | {"time_s": clip.entry.sync.to_log_time_s(gps["video_time_s"])})
    parts.sort(key=lambda part: part["time_s"][0])
    fields = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    time_s = fields["time_s"]
    is_new = np.diff(np.maximum.accumulate(time_s), prepend=-np.inf) > 0
    if len(parts) > 1:
        is_new &= np.diff(fields["utc_s"], prepend=np.inf) != 0
    fields = {name: fields[name][is_new] for name in Fix._fields[1:]}
    return build_gps_table(time_s[is_new], fields, stated_units, "CLIP_GPS")


def find_side_file_mapping(inputs: DriveInputs, clip: Clip) -> ClockMapping | None:
    """Return the alignment with the NMEA log that the camera wrote beside `clip`, if any."""
    clip_name = Path(clip.entry.source or clip.name)
    for entry in inputs.manifest.logs:
        name, named_s = Path(entry.file), parse_filename_time_s(clip_name.name)
        is_side_file = name.stem.casefold() == clip_name.stem.casefold() or (
            name.suffix.lower() == ".gps"
            and named_s
            and parse_filename_time_s(name.name) == named_s
        )
        if entry.format == "nmea" and is_side_file:
            source = LogSource(inputs.resolve_path(entry.file), encoding=inputs.manifest.encoding)
            parser = parse_nmea(source.iter_text_blocks())
            video_time_s = parser.compute_video_times_s()
            # A longer log that merely shares the name says nothing about the clip's start.
            if len(video_time_s) and video_time_s[-1] < clip.index.duration_s + 5:
                start_s = parser.compute_times_s()[0] - video_time_s[0]
                return ClockMapping(start_s=entry.start_s + float(start_s), method="gps")
    return None


def find_utc_mapping(
    clip: Clip, span_s: tuple[float, float], speed: Signal | None
) -> ClockMapping | None:
    """Return the alignment by GPS time, if the log covers that time and `speed` agrees there."""
    if (start_s := compute_utc_start_s(clip)) is None:
        return None
    if start_s > span_s[1] or start_s + clip.index.duration_s < span_s[0]:
        return None
    if speed:
        gps = load_clip_gps(clip)
        errors_mps = np.abs(resample(speed, start_s + gps["video_time_s"]) - gps["speed"])
        errors_mps = errors_mps[np.isfinite(errors_mps)]
        if not len(errors_mps) or np.median(errors_mps) > _MAX_SPEED_ERROR_MPS:
            return None
    return ClockMapping(start_s=start_s, method="gps")
