"""Detecting logs and clip names whose clocks disagree."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import combinations, pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from canfuse.arrays import Floats
from canfuse.drive.drive import Drive
from canfuse.drive.manifest import LogEntry, Manifest
from canfuse.drive.scene import load_map, summarize_tracks
from canfuse.errors import InputError
from canfuse.hints import Option
from canfuse.importing.file_types import join_messages
from canfuse.logs.tables.times import CLOCK_JUMP_S
from canfuse.progress import Progress

if TYPE_CHECKING:
    from canfuse.video.container import VideoHeader

type _Span = tuple[float, float]

_ZONE_STEP_S = 900
_MAX_ZONE_OFFSET_S = 14 * 3600
_ZONE_OFFSETS_S = [
    offset_s
    for offset_s in range(-_MAX_ZONE_OFFSET_S, _MAX_ZONE_OFFSET_S + 1, _ZONE_STEP_S)
    if abs(offset_s) >= 3600
]
_MIN_UNIX_TIME_S = 1e8
_MAX_CONSECUTIVE_GAP_S = 600.0
_CLIP_TOLERANCE_S = 120.0  # A creation time may be that of the clip's end.


def validate_logs(drive: Drive, previous_manifest: Manifest, *, has_offset: bool) -> None:
    logs, spans_s = drive.manifest.logs, drive.catalog.spans_s
    for entry in logs:
        name = Path(entry.file).name
        if entry not in previous_manifest.logs and entry.file not in spans_s:
            log_warnings = [
                warning for warning in drive.catalog.warnings if warning.startswith(name)
            ]
            raise InputError(join_messages([f"{name} holds no frames or samples.", *log_warnings]))
    if logs != previous_manifest.logs:
        _validate_log_gaps(spans_s)
        new_files = {log.file for log in logs} - {log.file for log in previous_manifest.logs}
        # An offset shifts all logs of one import alike, so it cannot resolve a conflict among them.
        if not (has_offset and previous_manifest.logs):
            _validate_time_zones(logs, new_files, spans_s)


def validate_scene_clocks(drive: Drive, previous_manifest: Manifest, progress: Progress) -> None:
    spans_s = dict(summarize_tracks(drive, progress).spans_s)
    if (
        (entry := drive.manifest.map)
        and entry != previous_manifest.map
        and (road_map := load_map(drive))
    ):
        spans_s[entry.file] = (road_map.fix_time_s[0], road_map.fix_time_s[-1])
    first_s, last_s = drive.span_s
    for file, (start_s, end_s) in spans_s.items():
        is_new = all(entry.file != file for entry in previous_manifest.tracks)
        if is_new and drive.manifest.logs and (start_s > last_s or end_s < first_s):
            raise InputError(
                f"{Path(file).name} runs from {start_s:.3f} to {end_s:.3f} s and the log from "
                f"{first_s:.3f} to {last_s:.3f} s, so they are on different clocks.",
                t"Import it after the log, with {Option('log-offset', 'SECONDS')} to add to its "
                t"times.",
            )


def _validate_log_gaps(spans_s: Mapping[str, _Span]) -> None:
    """Raise InputError if two logs are too far apart to share a clock."""
    ordered_spans = sorted(spans_s.items(), key=lambda item: item[1])
    for (earlier_file, (_, end_s)), (later_file, (start_s, _)) in pairwise(ordered_spans):
        if start_s - end_s > CLOCK_JUMP_S:
            raise InputError(
                f"{Path(earlier_file).name} ends at {end_s:.3f} s and {Path(later_file).name} "
                f"starts at {start_s:.3f} s, so they are on different clocks or from different "
                "drives.",
                t"Import them as two drives, or add the second with "
                t"{Option('log-offset', 'SECONDS')}.",
            )


def _validate_time_zones(
    logs: Sequence[LogEntry], new_files: set[str], spans_s: Mapping[str, _Span]
) -> None:
    """Raise InputError if a new log would coincide with another tool's in another time zone.

    Many formats hold local time and do not state the zone. Logs of one format share a clock.
    """
    files_by_format: dict[str, list[str]] = {}
    for log in logs:
        if log.file in spans_s and spans_s[log.file][0] > _MIN_UNIX_TIME_S:
            files_by_format.setdefault(log.format, []).append(log.file)
    for pair in combinations(files_by_format.values(), 2):
        # Unix time is the reference, and candump always writes it.
        candump_files = files_by_format.get("candump")
        reference_files, files = sorted(
            pair, key=lambda files: (files[0] in new_files, files is not candump_files)
        )
        if not new_files.issuperset(files):
            continue
        reference_s = np.array([spans_s[file] for file in reference_files])
        candidate_s = np.array([spans_s[file] for file in files])
        if _compute_overlaps_s(reference_s, candidate_s).max() > -_MAX_CONSECUTIVE_GAP_S:
            continue
        overlaps_s = {
            offset_s: _compute_overlaps_s(reference_s, candidate_s + offset_s).clip(0).sum()
            for offset_s in _ZONE_OFFSETS_S
        }
        offset_s = max(
            overlaps_s, key=lambda shift_s: (round(overlaps_s[shift_s], 3), shift_s % 3600 == 0)
        )
        if overlaps_s[offset_s] > min(np.diff(reference_s).sum(), np.diff(candidate_s).sum()) / 2:
            name, reference_name = Path(files[0]).name, Path(reference_files[0]).name
            raise InputError(
                f"{name} (from {candidate_s.min():.3f} s) does not overlap {reference_name} (from "
                f"{reference_s.min():.3f} s), but would if shifted by {offset_s / 3600:+g} h, so "
                "one of them may be in local time.",
                t"Import {reference_name} first. Then add {name} with "
                t"{Option('log-offset', str(offset_s))} if they are simultaneous, or with "
                t"{Option('log-offset', '0')} if its times are correct.",
            )


def correct_name_times(
    name_times_s: Sequence[float | None], headers: Sequence[VideoHeader]
) -> list[float | None]:
    """Return `name_times_s`, corrected where the creation times of consecutive clips disagree.

    Name time minus creation time is the camera's UTC offset, so it is constant within a
    recording. Creation times that are not consecutive may be a transcoder's, and are ignored.
    """
    clips = sorted(
        (header.created_s, header.duration_s, name_time_s - header.created_s, index)
        for index, (name_time_s, header) in enumerate(zip(name_times_s, headers, strict=True))
        if name_time_s is not None and header.created_s
    )
    runs: list[list[tuple[float, float, float, int]]] = []
    for clip in clips:
        previous_s, duration_s, *_ = runs[-1][-1] if runs else (-np.inf, 0)
        min_duration_s, max_duration_s = sorted((duration_s, clip[1]))
        if (
            not 0.8 * min_duration_s
            <= clip[0] - previous_s
            <= max_duration_s + _CLIP_TOLERANCE_S / 4
        ):
            runs.append([])
        runs[-1].append(clip)
    zone_counts = Counter(_find_zone_offset_s(offset_s) for _, _, offset_s, _ in clips)
    del zone_counts[None]
    corrected_s = list(name_times_s)
    for run in runs:
        offsets_s = [offset_s for _, _, offset_s, _ in run]
        reference_s = max(offsets_s, key=lambda shift_s: zone_counts[_find_zone_offset_s(shift_s)])
        if _find_zone_offset_s(reference_s) is None:
            continue
        for created_s, _, offset_s, index in run:
            if abs(offset_s - reference_s) > _CLIP_TOLERANCE_S:
                corrected_s[index] = created_s + reference_s
    return corrected_s


def _find_zone_offset_s(offset_s: float) -> int | None:
    zone_s = round(offset_s / _ZONE_STEP_S) * _ZONE_STEP_S
    is_zone = abs(zone_s) <= _MAX_ZONE_OFFSET_S and abs(offset_s - zone_s) <= _CLIP_TOLERANCE_S
    return zone_s if is_zone else None


def _compute_overlaps_s(first_s: Floats, second_s: Floats) -> Floats:
    """Return the (n, m) overlaps of spans of shape (n, 2) and (m, 2). A gap is negative."""
    starts_s: Floats = first_s[:, :1].clip(min=second_s[:, 0])
    ends_s: Floats = first_s[:, 1:].clip(max=second_s[:, 1])
    return ends_s - starts_s
