"""Telemetry embedded in clips: its signals, and clip alignment by their own clock or speed."""

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
from msgspec.structs import replace

from canfuse.arrays import Floats
from canfuse.drive.decoding.clip_gps import (
    compute_utc_start_s,
    find_side_file_mapping,
    find_utc_mapping,
    load_clip_gps,
)
from canfuse.drive.manifest import ClipEntry
from canfuse.drive.video.clips import Clip, Timeline
from canfuse.drive.video.clock_mapping import ClockMapping
from canfuse.logs.tables.dialects import Alias, Dialect
from canfuse.logs.tables.layout import normalize_name
from canfuse.logs.tables.table import Column, SignalTable
from canfuse.progress import Progress
from canfuse.signals.match import OFFSET_RESOLUTION_S, SignalMatcher
from canfuse.signals.series import Signal

if TYPE_CHECKING:
    from canfuse.drive.drive import Drive

_PREFIX = "TESLACAM"
_NAME_TOLERANCE_S = 2.0  # Names have 1 s resolution, so contiguous clips may appear to overlap.
_GPS_TOLERANCE_S = 0.75  # Dashcams store whole seconds of GPS time.
_UNITS = {"speed": "m/s", "steering_angle": "deg", "heading": "deg"}
_UNITS |= {"latitude": "deg", "longitude": "deg"} | {f"accel_{axis}": "m/s^2" for axis in "xyz"}
_CHOICES = {
    "gear": ("park", "drive", "reverse", "neutral"),
    "autopilot": ("none", "self-driving", "autosteer", "cruise"),
}
_FIELD_BY_STANDARD_SIGNAL = {
    "speed_mps": "speed",
    "brake_pressed": "brake",
    "blinker_left": "blinker_left",
    "blinker_right": "blinker_right",
    "heading_deg": "heading",
    "latitude_deg": "latitude",
    "longitude_deg": "longitude",
}
_DIALECT = Dialect(
    "TeslaCam",
    aliases={
        name: (Alias(normalize_name(f"{_PREFIX}.{field}")),)
        for name, field in _FIELD_BY_STANDARD_SIGNAL.items()
    }
    # Tesla states no sign. On its buses, a turn to the right is positive.
    | {
        "steering_deg": (
            Alias(normalize_name(f"{_PREFIX}.steering_angle"), negate=True, sign_known=False),
        )
    },
)


def load_clip_telemetry(clip: Clip) -> Floats:
    """Return the cached result of `read_telemetry`, with no rows if the clip has none."""

    def build_entry(directory: Path) -> None:
        from canfuse.video.tesla import read_telemetry

        table = read_telemetry(clip.path, clip.index)
        np.save(directory / "telemetry.npy", table if np.isfinite(table).any() else table[:0])

    return np.load(clip.get_cache_entry("telemetry", None, build_entry) / "telemetry.npy")


def build_telemetry_table(clips: Sequence[Clip], stated_units: Mapping[str, str]) -> SignalTable:
    """Return the telemetry of aligned `clips` as one table, in log time."""
    from canfuse.video.tesla import TELEMETRY_FIELDS

    frames = Timeline.from_clips(clips, [clip.log_time_s for clip in clips])
    parts = [
        load_clip_telemetry(clip)[frames.frame_index[rows]] for clip, rows in frames.group_by_clip()
    ]
    fields = dict(zip(TELEMETRY_FIELDS, np.concatenate(parts).T, strict=True))
    lacks_fix = (fields["latitude"] == 0) & (fields["longitude"] == 0)
    fields["heading"][lacks_fix & (fields["heading"] == 0)] = np.nan
    fields["latitude"][lacks_fix] = fields["longitude"][lacks_fix] = np.nan
    columns = []
    for field, values in fields.items():
        if field != "version" and (is_finite := np.isfinite(values)).any():
            name = f"{_PREFIX}.{field}"
            unit = stated_units.get(normalize_name(name), _UNITS.get(field, ""))
            choices = {float(code): label for code, label in enumerate(_CHOICES.get(field, ()))}
            columns.append(Column(name, unit, frames.time_s[is_finite], values[is_finite], choices))
    return SignalTable(_DIALECT, columns)


def align_by_own_clock(clips: Sequence[Clip]) -> list[ClipEntry]:
    """Start each clip at its GPS time, its file name's time, or else the previous clip's end."""
    entries, end_s = [], 0.0
    for clip, start_s in zip(clips, _estimate_starts_s(clips), strict=True):
        entry = clip.entry
        if not entry.sync and (entry.has_telemetry or start_s is not None):
            start_s = end_s if start_s is None else start_s
            if compute_utc_start_s(clip) is None:
                is_contiguous = 0 < end_s - start_s < _NAME_TOLERANCE_S
            else:
                is_contiguous = abs(end_s - start_s) < _GPS_TOLERANCE_S
            sync = ClockMapping(start_s=end_s if is_contiguous else start_s, method="embedded")
            entry = replace(entry, sync=sync)
        if entry.sync:
            end_s = entry.sync.to_log_time_s(clip.index.duration_s)
        entries.append(entry)
    return entries


def _estimate_starts_s(clips: Sequence[Clip]) -> list[float | None]:
    """Return each clip's start. If any has GPS, the others are timed relative to the nearest."""
    utc_starts_s = {
        index: start_s
        for index, clip in enumerate(clips)
        if (start_s := compute_utc_start_s(clip)) is not None
    }
    if not utc_starts_s:
        return [clip.entry.named_s for clip in clips]
    elapsed_s = list(accumulate((clip.index.duration_s for clip in clips), initial=0.0))
    starts_s: list[float | None] = []
    for index, clip in enumerate(clips):
        nearest = index
        if index not in utc_starts_s:
            nearest = min(utc_starts_s, key=lambda other: abs(other - index))
        named_s, nearest_named_s = clip.entry.named_s, clips[nearest].entry.named_s
        interval_s = elapsed_s[index] - elapsed_s[nearest]
        if named_s and nearest_named_s:
            interval_s = named_s - nearest_named_s
        starts_s.append(utc_starts_s[nearest] + interval_s)
    return starts_s


def align_to_logs(drive: Drive, progress: Progress) -> list[ClipEntry]:
    """Align clips by a side file, by their own speed, or by GPS time. Sync handles the rest."""
    speed = drive.find_signal("speed_mps")
    matcher, entries = cache(lambda: speed and SignalMatcher(speed)), []
    clock_offset_s: float | None = None  # Log time minus camera time at the last match.
    progress.start_stage("Matching the clips to the log", len(drive.manifest.clips))
    for entry in drive.manifest.clips:
        clip, named_s = Clip(drive.inputs, entry), entry.named_s
        sync = entry.sync or find_side_file_mapping(drive.inputs, clip)
        if entry.has_telemetry and not sync:
            clip_speed, method = _load_clip_speed(clip)
            expected_s = (
                None if clock_offset_s is None or named_s is None else named_s + clock_offset_s
            )
            if (
                clip_speed
                and (speed_matcher := matcher())
                and (start_s := speed_matcher.find_offset_s(clip_speed, expected_s)) is not None
            ):
                uncertainty_s = OFFSET_RESOLUTION_S if method == "embedded" else None
                sync = ClockMapping(start_s=start_s, uncertainty_s=uncertainty_s, method=method)
                clock_offset_s = clock_offset_s if named_s is None else start_s - named_s
            sync = sync or find_utc_mapping(clip, drive.span_s, speed)
        entries.append(replace(entry, sync=sync))
        progress.add_progress()
    return entries


def _load_clip_speed(clip: Clip) -> tuple[Signal | None, Literal["embedded", "gps"]]:
    """Return the clip's own speed in video time, and the method of an alignment by it."""
    from canfuse.video.tesla import TELEMETRY_FIELDS

    if len(telemetry := load_clip_telemetry(clip)):
        speed_mps = telemetry[:, list(TELEMETRY_FIELDS).index("speed")]
        return Signal("", clip.index.time_s, speed_mps), "embedded"
    gps = load_clip_gps(clip)
    return Signal("", gps["video_time_s"], gps["speed"]) if gps else None, "gps"


def is_aligned_by_filename(entry: ClipEntry) -> bool:
    sync = entry.sync
    is_embedded = sync is not None and sync.method == "embedded" and sync.uncertainty_s is None
    return is_embedded and (entry.has_telemetry or entry.named_s is not None)
